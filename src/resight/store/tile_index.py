"""The cells of a library's key frames, its tile encoder, and the index of tile codes.

A *tile* is a rectangle of grid cells. The tile encoder converts the cells of a key frame to one
VLAD vector for each tile, and projects that to a short *code*. An adapted encoder is stored in the
setting "view"; without it, the library uses the encoder of its recipe.
"""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import batched

import numpy as np

from resight.errors import translate_unpack_errors
from resight.features.cells import Cells
from resight.features.registry import load_parameters
from resight.features.tile_encoding import TileEncoder
from resight.numerics.arrays import Floats, Ints
from resight.runtime.threads import map_in_threads
from resight.store.database import IN_LIST, Database, encode_id_list
from resight.store.index_segments import SegmentTable
from resight.store.vector_index import VectorIndex
from resight.vlad.tiles import TILES

TILE_STRIDE = 16  # tile id = frame id * TILE_STRIDE + the tile's index in TILES
_BATCH_FRAMES = 32


class TileIndex:
    """The tile index of one library. An instance is valid for one `version` of the encoder."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.version: int = database.get_setting("view version") or 0
        self.index = VectorIndex(SegmentTable(database, "cells"), self._iter_codes, TILE_STRIDE)

    @cached_property
    def tile_encoder(self) -> TileEncoder:
        if packed_encoder := self._database.get_setting("view"):
            with translate_unpack_errors("the adaptation"):
                return TileEncoder.from_bytes(packed_encoder)
        return TileEncoder.from_parameters(load_parameters(self._database.get_setting("recipe")))

    @cached_property
    def encoder_key(self) -> str:
        """A digest that is equal in libraries of one recipe that have the same tile encoder."""
        return "view " + hashlib.sha256(self._database.get_setting("view") or b"").hexdigest()

    def is_adapted(self) -> bool:
        return self._database.has_setting("view")

    def list_key_frame_ids(self) -> list[int]:
        return self._database.fetch_column("SELECT id FROM cells")

    def select_packed_cells(self, frame_ids: Iterable[int]) -> sqlite3.Cursor:
        """Return rows of (frame id, packed cells) for the key frames among `frame_ids`."""
        query = f"SELECT id, data FROM cells WHERE id {IN_LIST}"
        return self._database.execute(query, encode_id_list(frame_ids))

    def iter_cells(self, frame_ids: Iterable[int]) -> Iterator[Cells]:
        return (Cells.from_bytes(packed) for _, packed in self.select_packed_cells(frame_ids))

    def replace_cells(self, frame_id: int, packed_cells: bytes) -> None:
        """Overwrite a key frame's cells. `switch_tile_encoder` must follow in this transaction."""
        self._database.execute("UPDATE cells SET data = ? WHERE id = ?", packed_cells, frame_id)

    def _iter_codes(self, frame_ids: list[int]) -> Iterator[tuple[Ints, Floats]]:
        """Yield batches of tile ids and their codes."""
        rows = self.select_packed_cells(frame_ids)
        encoder = self.tile_encoder

        def encode_batch(batch: tuple[tuple[int, bytes], ...]) -> tuple[Ints, Floats]:
            tile_vectors = [encoder.encode_tiles(Cells.from_bytes(packed)) for _, packed in batch]
            batch_ids = np.array([frame_id for frame_id, _ in batch])
            tile_ids = batch_ids[:, None] * TILE_STRIDE + np.arange(len(TILES))
            return tile_ids.ravel(), encoder.code_projection(np.vstack(tile_vectors))

        return map_in_threads(encode_batch, batched(rows, _BATCH_FRAMES, strict=False))


def switch_tile_encoder(database: Database, encoder: TileEncoder) -> int:
    """Store `encoder`, rebuild the tile index and commit. Return the encoder's version."""
    version = TileIndex(database).version + 1
    database.set_setting("view", encoder.to_bytes())
    database.set_setting("view version", version)
    SegmentTable(database, "cells").clear_segments()
    TileIndex(database).index.update_segments()
    return version
