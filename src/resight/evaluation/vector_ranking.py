"""Score a benchmark as papers do: compare every query with every file, without verification.

A file or a query is an array of unit vectors with shape (rows, dimensions). Its rows are frames,
tiles or one global vector. Files are ranked by Chamfer similarity. For a query with one row, this
is the cosine similarity of the file's best row.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from resight.errors import UsageError
from resight.evaluation.benchmark import RetrievedFile
from resight.evaluation.runner import PreparedBenchmark, run_benchmark
from resight.features.base import Recipe
from resight.features.cells import Cells
from resight.features.tile_encoding import TileEncoder
from resight.media.frame_access import read_crop
from resight.numerics.arrays import Floats
from resight.numerics.batching import batch_by_weight
from resight.records import Box, Evaluation, ProgressCallback, Similarity, ignore_progress
from resight.store.sharded_store import ShardedStore
from resight.temporal.chamfer import compute_chamfer_matrix
from resight.temporal.encoder import TemporalEncoder
from resight.vlad.adaptation import centre_shift

_WHOLE_IMAGE_TILE = slice(-1, None)  # the last row of `TileEncoder.encode_tiles`
_ALL_TILES = slice(None)


def evaluate_vectors(
    prepared: PreparedBenchmark,
    file_vectors: Iterable[tuple[Path, Floats]],
    get_query_vectors: Callable[[Path, Box | None], Floats],
    *,
    symmetric: bool = False,
    depth: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Rank all files for each query of `prepared`, and score the rankings.

    Args:
        prepared: The benchmark.
        file_vectors: The path and the vectors of each file. It is consumed once, in batches.
        get_query_vectors: Returns the vectors for a query's path and box.
        symmetric: Average the Chamfer similarities of both directions.
        depth: The maximum length of a ranking, or None to rank every file.
        progress: Receives the number of scored queries.
    """
    row_by_query = {query: row for row, query in enumerate(prepared.get_queries())}
    query_vectors = [get_query_vectors(path, box) for path, box in row_by_query]
    file_names: list[str] = []
    similarity_blocks: list[Floats] = []  # each has the shape (queries, files in the batch)
    if query_vectors:
        for batch in batch_by_weight(file_vectors, _count_elements):
            file_names.extend(prepared.get_name(path) for path, _ in batch)
            batch_vectors = [vectors for _, vectors in batch]
            block = compute_chamfer_matrix(query_vectors, batch_vectors)
            if symmetric:
                block = (block + compute_chamfer_matrix(batch_vectors, query_vectors).T) / 2
            similarity_blocks.append(block)

    def rank_files(query_path: Path, box: Box | None) -> Iterator[RetrievedFile]:
        row = row_by_query[query_path, box]
        similarities = np.concatenate([block[row] for block in similarity_blocks])
        for index in np.argsort(-similarities, kind="stable")[:depth]:
            yield RetrievedFile(file_names[index], float(similarities[index]))

    return run_benchmark(prepared, rank_files, progress)


def _count_elements(file: tuple[Path, Floats]) -> int:
    _, vectors = file
    return vectors.size


@dataclass(frozen=True, slots=True)
class RankingMethod:
    """The options that select which vectors are compared.

    Attributes:
        similarity: The similarity measure. None selects Chamfer.
        encoder: Apply the library's temporal encoder, if the library contains videos.
        adapt: Adapt the VLAD centres to the library's local descriptors.
        tiles: Represent each file by all of its tiles (MultiVLAD), not only by the whole image.
    """

    similarity: Similarity | None = None
    encoder: bool = True
    adapt: bool = False
    tiles: bool = False


class StoredVectors:
    """Provide the vectors of a library's files and of queries, as `method` specifies.

    The store is only read. Create and use this object within `store.open_snapshot()`.
    """

    def __init__(self, store: ShardedStore, recipe: Recipe, method: RankingMethod) -> None:
        self._store = store
        self._recipe = recipe
        self._method = method
        files = [file for copies in store.get_files_by_hash().values() for file in copies]
        files.sort(key=lambda file: file.path)
        self._content_ids_by_path = {file.path: file.content_id for file in files}
        has_videos = any(file.metadata.kind == "video" for file in files)
        self._temporal_encoder = (
            store.get_temporal_encoder() if method.encoder and has_videos else TemporalEncoder()
        )
        self._tile_encoder: TileEncoder | None = None
        if method.adapt or method.tiles or (recipe.ranks_by_adapted_vlad and not has_videos):
            self._tile_encoder = self._create_tile_encoder()

    def iter_file_vectors(self) -> Iterator[tuple[Path, Floats]]:
        """Yield the path and the vectors of each library file, in path order."""
        tiles = _ALL_TILES if self._method.tiles else _WHOLE_IMAGE_TILE
        for path in self._content_ids_by_path:
            yield path, self._load_vectors(path, tiles)

    def get_query_vectors(self, path: Path, box: Box | None) -> Floats:
        """Return the stored vectors of the library file `path`, or embed its crop to `box`."""
        if box is None:
            return self._load_vectors(path, _WHOLE_IMAGE_TILE)
        features = self._recipe.extract_features(read_crop(path, 0, box, self._recipe.working_area))
        if self._tile_encoder:
            cells = self._recipe.compute_cells(features, self._tile_encoder.vocabulary)
            return self._tile_encoder.encode_tiles(cells)[_WHOLE_IMAGE_TILE]
        return self._encode_frames(self._recipe.compute_base_vectors([features]))

    def _create_tile_encoder(self) -> TileEncoder:
        if not self._recipe.supports_object_search:
            raise UsageError(
                "--adapt and --tiles require local descriptors, which this recipe does not "
                "store. Use a recipe that supports object search, such as 'vlad'."
            )
        tile_encoder = self._store.get_tile_encoder()
        if not self._method.adapt:
            return tile_encoder
        frame_residuals = (
            cells.residuals.total()
            for path in self._content_ids_by_path
            for cells in self._iter_frame_cells(path)
        )
        return replace(tile_encoder, shift=centre_shift(frame_residuals))

    def _load_vectors(self, path: Path, tiles: slice) -> Floats:
        """Return the `tiles` of each frame or, without a tile encoder, one vector per frame."""
        if encoder := self._tile_encoder:
            return np.vstack(
                [encoder.encode_tiles(cells)[tiles] for cells in self._iter_frame_cells(path)]
            )
        return self._encode_frames(self._store.get_frames(self._content_ids_by_path[path]).vectors)

    def _iter_frame_cells(self, path: Path) -> Iterator[Cells]:
        frame_times = self._store.get_frame_times(self._content_ids_by_path[path])
        frame_ids = (frame_id for frame_id, _ in frame_times)
        return (cells for _, cells in self._store.iter_cells(frame_ids))

    def _encode_frames(self, vectors: Floats) -> Floats:
        return self._temporal_encoder.encode_for_similarity(vectors, self._method.similarity)
