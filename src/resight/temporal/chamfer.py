"""Chamfer similarity, which compares two videos regardless of the order of their frames.

A video is a (frames, dims) array of unit vectors.
"""

import numpy as np

from resight.numerics.arrays import Floats, Ints
from resight.numerics.batching import MAX_BLOCK_ELEMENTS, batch_by_weight


def find_best_matches(query: Floats, target: Floats) -> tuple[Ints, Floats]:
    """Return the index and the similarity of the nearest `target` row for each `query` row.

    `query` is (m, dims) and `target` is (n, dims), both of unit vectors. Both results are (m,).
    """
    rows_per_block = max(1, MAX_BLOCK_ELEMENTS // len(target))
    indices, similarities = [], []
    for start in range(0, len(query), rows_per_block):
        block = query[start : start + rows_per_block] @ target.T
        best_columns = block.argmax(axis=1)
        indices.append(best_columns)
        similarities.append(block[np.arange(len(block)), best_columns])
    return np.concatenate(indices), np.concatenate(similarities)


def compute_chamfer(query: Floats, target: Floats) -> float:
    """Return the mean, over the frames of `query`, of the best similarity to a `target` frame."""
    _, similarities = find_best_matches(query, target)
    return float(similarities.mean())


def compute_symmetric_chamfer(first: Floats, second: Floats) -> float:
    """Return the mean of the Chamfer similarities in both directions."""
    return (compute_chamfer(first, second) + compute_chamfer(second, first)) / 2


def compute_chamfer_matrix(queries: list[Floats], targets: list[Floats]) -> Floats:
    """Return the (len(queries), len(targets)) Chamfer similarities of all pairs of videos."""
    target_frames = np.vstack(targets)
    target_starts = _compute_start_rows(targets)
    blocks = []
    for batch in batch_by_weight(queries, lambda query: len(query) * len(target_frames)):
        best_similarities = np.maximum.reduceat(
            np.vstack(batch) @ target_frames.T, target_starts, axis=1
        )
        frame_counts = np.array([[len(query)] for query in batch], np.float32)
        blocks.append(np.add.reduceat(best_similarities, _compute_start_rows(batch)) / frame_counts)
    return np.vstack(blocks)


def _compute_start_rows(videos: list[Floats]) -> Ints:
    """Return the row at which each video starts in `np.vstack(videos)`."""
    return np.cumsum([0, *map(len, videos[:-1])])
