"""MultiVLAD: an image is stored as 3 x 3 cells, and compared as 14 tiles.

A tile is a square group of cells: the nine single cells, the four 2 x 2 groups, and the whole
grid, in that order. Cells, and tiles of one size, are numbered row by row.
"""

import numpy as np

from resight.numerics.arrays import Floats, Ints
from resight.numerics.geometry import compute_bounding_box
from resight.records import Box
from resight.vlad.encoding import Residuals

GRID_SIDE = 3
CELL_COUNT = GRID_SIDE * GRID_SIDE
UNIT_SQUARE = Box(0.0, 0.0, 1.0, 1.0)
_MIN_EXTENT_SIDE = 1e-6  # `cell_of` divides by the width and height

# The (column, row, side) of each tile, in cells.
_TILE_SQUARES = [
    (column, row, side)
    for side in range(1, GRID_SIDE + 1)
    for row in range(GRID_SIDE - side + 1)
    for column in range(GRID_SIDE - side + 1)
]
# (14, 4) the x, y, width and height of each tile in the unit square.
TILES = np.array([(x, y, side, side) for x, y, side in _TILE_SQUARES], np.float32) / GRID_SIDE


def _build_membership_matrix() -> Floats:
    """Return a (14, 9) matrix that is 1 where the tile contains the cell, and 0 elsewhere."""
    membership = np.zeros((len(TILES), GRID_SIDE, GRID_SIDE), np.float32)
    for tile_index, (column, row, side) in enumerate(_TILE_SQUARES):
        membership[tile_index, row : row + side, column : column + side] = 1
    return membership.reshape(len(TILES), CELL_COUNT)


_TILE_MEMBERSHIP = _build_membership_matrix()


def bounding_box(positions: Floats) -> Box:
    """Return the extent of the cell grid: the bounding box of the (count, 2) `positions`.

    Its width and height are never zero. If `positions` is empty, it is the unit square.
    """
    if not len(positions):
        return UNIT_SQUARE
    box = compute_bounding_box(positions)
    size = np.maximum(np.array([box.width, box.height], positions.dtype), _MIN_EXTENT_SIDE)
    return Box(box.x, box.y, *size.tolist())


def cell_of(positions: Floats, extent: Box) -> Ints:
    """Return the (count,) cell indices of (count, 2) `positions`, in a grid that covers `extent`.

    A position outside `extent` belongs to the nearest cell.
    """
    x, y, width, height = extent
    fractions = (positions - (x, y)) / (width, height)
    columns, rows = (fractions * GRID_SIDE).astype(np.intp).clip(0, GRID_SIDE - 1).T
    cell_indices: Ints = rows * GRID_SIDE + columns
    return cell_indices


def sum_over_tiles(cells: Floats) -> Floats:
    """Sum the (9, ...) values of `cells` over each tile, which gives (14, ...)."""
    tile_sums: Floats = _TILE_MEMBERSHIP @ cells.reshape(CELL_COUNT, -1)
    return tile_sums.reshape(len(TILES), *cells.shape[1:])


def tile_residuals(cells: Residuals) -> Residuals:
    """Combine the residuals of the nine `cells` to those of the 14 tiles."""
    return Residuals(sum_over_tiles(cells.sums), sum_over_tiles(cells.counts))
