"""A library's temporal encoder, and the index of the one vector that it computes for each video."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np

from resight.errors import UsageError, translate_unpack_errors
from resight.media.source import FULL_SPAN
from resight.numerics.arrays import Floats, Ints, pack_vectors
from resight.numerics.batching import batch_by_weight
from resight.store.database import IN_LIST, Database, encode_id_list
from resight.store.frames import FrameTable
from resight.store.index_segments import SegmentTable, VectorSource, list_videos_without_vector
from resight.store.vector_index import VectorIndex
from resight.temporal.encoder import TemporalEncoder

_BATCH_FRAMES = 1024


class VideoIndex:
    """The video index of one library. An instance is valid for one `version` of the encoder."""

    table: ClassVar[VectorSource] = "videos"
    setting: ClassVar[str] = "encoder"  # also names "previous encoder" and "encoder version"
    is_whitened: ClassVar[bool] = True

    def __init__(self, database: Database) -> None:
        self._database = database
        self._frame_table = FrameTable(database)
        self.version: int = database.get_setting(f"{self.setting} version") or 0
        self.index = VectorIndex(
            SegmentTable(database, self.table),
            self._iter_vector_batches,
            is_whitened=self.is_whitened,
        )

    @cached_property
    def encoder(self) -> TemporalEncoder:
        packed_encoder = self._database.get_setting(self.setting)
        with translate_unpack_errors(f"the {self.setting}"):
            return TemporalEncoder.from_bytes(packed_encoder)

    @cached_property
    def encoder_key(self) -> str:
        """A digest that is equal in libraries that have the same temporal encoder."""
        packed_encoder = self._database.get_setting(self.setting) or b""
        return "encoder " + hashlib.sha256(packed_encoder).hexdigest()

    def load_validation_encoder(self) -> TemporalEncoder:
        """Return the version of `encoder` that was trained without the held-out videos."""
        packed_encoder = self._database.get_setting(self.setting)
        with translate_unpack_errors(f"the {self.setting}"):
            return TemporalEncoder.load_validation_encoder(packed_encoder)

    def search_videos(self, vector: Floats, count: int) -> list[tuple[float, int]]:
        """Return (similarity, content id) for the `count` videos nearest to `vector`.

        Videos that have no vector yet are added with infinite similarity, so that none is missed.
        """
        similarities, row_ids = self.index.search_vectors(vector[None], count)
        similarity_by_id = dict(zip(row_ids[0].tolist(), similarities[0].tolist(), strict=True))
        query = f"SELECT id, content FROM {self.table} WHERE id {IN_LIST}"
        rows = self._database.execute(query, encode_id_list(similarity_by_id))
        matches = [(similarity_by_id[row_id], content_id) for row_id, content_id in rows]
        pending_ids = list_videos_without_vector(self._database, self.table)
        return matches + [(np.inf, content_id) for content_id in pending_ids]

    def get_vector(self, content_id: int) -> Floats:
        """Return the stored vector of a video, or compute it from the frames if there is none."""
        query = f"SELECT id FROM {self.table} WHERE content = ?"
        row_id = self._database.fetch_value(query, content_id)
        if row_id is None:
            [frame_vectors] = self._read_clips([content_id])
            return self.encoder.encode_video(frame_vectors)
        _, vectors = next(self._iter_vector_batches([row_id]))
        vector: Floats = vectors[0]
        return vector

    def compute_missing_vectors(self) -> None:
        """Store a vector for each video that lacks one. The caller must be the library's writer."""
        content_ids = list_videos_without_vector(self._database, self.table)
        clips = zip(content_ids, self._read_clips(content_ids), strict=True)
        query = f"INSERT INTO {self.table} VALUES (NULL, ?, ?)"
        for batch in batch_by_weight(clips, lambda item: len(item[1]), _BATCH_FRAMES):
            _, vectors = self.encoder.encode_clips([clip for _, clip in batch])
            for (content_id, _), packed_vector in zip(batch, pack_vectors(vectors), strict=True):
                self._database.execute(query, content_id, packed_vector)

    def _read_clips(self, content_ids: Iterable[int]) -> Iterable[Floats]:
        """Return the encoder's (frames, dims) input for each content, lazily."""
        return (self._frame_table.get_frames(id, FULL_SPAN).vectors for id in content_ids)

    def _iter_vector_batches(self, row_ids: list[int]) -> Iterator[tuple[Ints, Floats]]:
        return self._frame_table.iter_vector_batches(row_ids, self.table)


def switch_encoder(
    database: Database, packed_encoder: bytes, index_type: type[VideoIndex] = VideoIndex
) -> None:
    """Store a temporal encoder and encode every video's stored frames again, in one transaction.

    The replaced encoder is kept for `undo_encoder_switch`.
    """
    setting = index_type.setting
    database.set_setting(f"previous {setting}", database.get_setting(setting) or b"")
    database.set_setting(setting, packed_encoder)
    database.set_setting("last switched", setting)
    database.set_setting(f"{setting} version", index_type(database).version + 1)
    SegmentTable(database, index_type.table).clear_segments()
    database.execute(f"DELETE FROM {index_type.table}")
    video_index = index_type(database)
    video_index.compute_missing_vectors()
    video_index.index.update_segments()


def undo_encoder_switch(database: Database, index_type: type[VideoIndex]) -> None:
    """Swap the current temporal encoder of `index_type` with the previous one."""
    previous_encoder = database.get_setting(f"previous {index_type.setting}")
    if previous_encoder is None:
        raise UsageError(
            "There is nothing to undo: this library has never been switched to another encoder."
        )
    switch_encoder(database, previous_encoder, index_type)
