"""Estimate an object's bounding box from its similarity to the 14 tiles of an image.

The similarity to a tile is roughly proportional to the object's overlap (intersection over union)
with that tile. The box whose 14 overlaps best fit the 14 similarities is therefore a more precise
estimate than the most similar tile.
"""

from functools import cache

import numpy as np

from resight.numerics.arrays import Floats, l2_normalise
from resight.records import Box
from resight.vlad.tiles import TILES

_GRID_STEPS = 30  # per axis; the edges of candidate boxes lie on this grid


def localise(similarities: Floats) -> Box:
    """Return the box in the unit square that best fits the (14,) tile `similarities`.

    The least-squares fit of similarities = scale * overlaps has the smallest residual where the
    cosine between the two vectors is largest.
    """
    boxes, unit_overlaps = _build_candidates()
    best_index = (similarities.astype(np.float32) @ unit_overlaps).argmax()
    return Box(*boxes[best_index].tolist())


@cache
def _build_candidates() -> tuple[Floats, Floats]:
    """Return all (count, 4) boxes on the grid, and their (14, count) L2-normalised overlaps."""
    # A box is a pair of intervals. Intersecting each axis separately avoids comparing all
    # 216,225 boxes with each tile.
    interval_ends = np.array(np.triu_indices(_GRID_STEPS + 1, 1)) / _GRID_STEPS
    starts, ends = interval_ends.astype(np.float32)
    lengths = ends - starts
    tile_starts = TILES[:, :2].T[..., None]  # (2, 14, 1)
    tile_sizes = TILES[:, 2:].T[..., None]
    shared_lengths = np.minimum(ends, tile_starts + tile_sizes) - np.maximum(starts, tile_starts)
    shared_widths, shared_heights = shared_lengths.clip(0)

    # The axes are (tile, x interval, y interval).
    intersections = shared_widths[:, :, None] * shared_heights[:, None, :]
    tile_areas = (tile_sizes[0] * tile_sizes[1])[..., None]
    overlaps = intersections / (np.outer(lengths, lengths) + tile_areas - intersections)

    box_fields = np.broadcast_arrays(starts[:, None], starts, lengths[:, None], lengths)
    boxes = np.stack(box_fields, axis=-1).reshape(-1, 4)
    return boxes, l2_normalise(overlaps.reshape(len(TILES), -1).T).T
