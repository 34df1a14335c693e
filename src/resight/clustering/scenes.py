"""Group contents by scene, with the scene model on their stored vectors and thumbnails."""

import math

import numpy as np

from resight.clustering.average_linkage import AverageLinkage, cluster_owners
from resight.duplicates.content_rows import ContentRows
from resight.duplicates.neighbour_join import NeighbourJoin
from resight.numerics.arrays import Floats, Ints, unpack_vectors
from resight.numerics.disjoint_set import DisjointSet
from resight.records import Progress, ProgressCallback
from resight.runtime.threads import map_in_threads
from resight.store.frames import Thumbnail
from resight.verification.scene_appearance import COLOUR_DIMENSIONS
from resight.verification.scene_model import MIN_COLOUR_SIMILARITY, Appearance, SceneModel

_EDGES_PER_BLOCK = 2048


def group_by_scene(
    rows: ContentRows, join: NeighbourJoin, model: SceneModel, progress: ProgressCallback
) -> DisjointSet[int]:
    """Return sets of indices into `rows.contents`. `join` has the targets `rows.vectors`."""
    min_margin = model.compute_cluster_margin(len(rows.vectors))
    table = _DescriptorTable(rows, model, progress)
    return cluster_owners(
        rows.vectors,
        rows.content_indices,
        join,
        model.compute_min_similarity(min_margin),
        AverageLinkage(table.descriptors, table.offsets, min_margin),
        table.filter_edges,
    )


class _DescriptorTable:
    """Descriptors and offsets whose linkage score is the margin of `model`, filled on demand."""

    def __init__(self, rows: ContentRows, model: SceneModel, progress: ProgressCallback) -> None:
        self._rows = rows
        self._model = model
        self._progress = progress
        row_count, dimensions = rows.vectors.shape
        self.descriptors: Floats = np.zeros((row_count, dimensions + COLOUR_DIMENSIONS), np.float16)
        self.offsets: Floats = np.full(row_count, np.nan)

    def filter_edges(self, edges: Ints) -> Ints:
        """Describe the rows of the (edges, 2) `edges`, and keep the edges with similar colours."""
        self._describe_rows(np.unique(edges))
        colour_parts = self.descriptors[:, -COLOUR_DIMENSIONS:]
        min_product = MIN_COLOUR_SIMILARITY * self._model.colour_weight
        kept_blocks = []
        for block in np.array_split(edges, 1 + len(edges) // _EDGES_PER_BLOCK):
            first, second = colour_parts[block.T].astype(np.float32)
            kept_blocks.append(block[np.einsum("ij,ij->i", first, second) >= min_product])
        return np.concatenate(kept_blocks)

    def _describe_rows(self, row_indices: Ints) -> None:
        """Decode the thumbnails of those of `row_indices` that have no descriptor yet."""
        new_rows: list[int] = row_indices[np.isnan(self.offsets[row_indices])].tolist()
        tasks = ((row, self._read_thumbnail(row)) for row in new_rows)
        for done_count, _ in enumerate(map_in_threads(self._describe_row, tasks), 1):
            self._progress(Progress(done_count, len(new_rows), unit="frames"))

    def _read_thumbnail(self, row: int) -> Thumbnail:
        content = self._rows.contents[int(self._rows.content_indices[row])]
        return content.read_thumbnail(float(self._rows.times[row]))

    def _describe_row(self, task: tuple[int, Thumbnail]) -> None:
        row, thumbnail = task
        appearance = Appearance(thumbnail.decode_picture().pixels)
        if appearance.is_graphic:  # its descriptor stays zero, so it has no edges
            self.offsets[row] = 0
            return
        model, colour_vector = self._model, appearance.colour_vector
        base_part = unpack_vectors(self._rows.vectors[row]) * math.sqrt(model.similarity_weight)
        colour_part = colour_vector * math.sqrt(model.colour_weight)
        self.descriptors[row] = np.concatenate([base_part, colour_part])
        self.offsets[row] = model.compute_offset(colour_vector)
