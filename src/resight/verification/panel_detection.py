"""Find the panels of a composite frame, such as a split screen, a grid, an inset or an app.

A *seam* is a straight horizontal or vertical edge that stays in position over several frames. A
*panel* is a rectangle whose sides are seams or borders of the picture. The *support* of a line is
the fraction of its length that lies on such an edge; a border has a support of 1.
"""

import numpy as np

from resight.media.letterbox import Picture
from resight.media.scaling import fit_size_within_area, get_size
from resight.numerics.arrays import Floats, Ints
from resight.numerics.geometry import overlap
from resight.records import Box
from resight.verification.canvas import build_pixel_to_frame_matrix, warp_picture

_GRID_AREA_PIXELS = 256 * 160
_MIN_GRID_SIDE_PIXELS = 32
_FULL_EDGE_GREY_LEVELS = 10  # by which the gradient on a clear seam exceeds the gradient beside it
_MAX_SEAM_COUNT = 7  # in each orientation
_SEAM_SPACING_PIXELS = 3  # a seam suppresses weaker ones within this distance
_MIN_SUPPORT = 0.42  # of each side of a panel
_MIN_AREA_FRACTION = 0.04  # of the picture
_MAX_AREA_FRACTION = 0.85
_MAX_ASPECT_RATIO = 2.7
_MAX_PANEL_OVERLAP = 0.75  # intersection over union of two distinct panels
_MAX_PANEL_COUNT = 5


def find_panels(picture: Picture, nearby_frames: list[Picture]) -> list[Box]:
    """Return the panels of `picture` in frame coordinates, best first.

    `around` holds the frames near `picture` in time, including `picture` itself.
    """
    size = fit_size_within_area(get_size(picture.pixels), _GRID_AREA_PIXELS)
    if min(size) < _MIN_GRID_SIDE_PIXELS:
        return []
    width, height = size
    frame_to_grid = np.linalg.inv(build_pixel_to_frame_matrix(size, picture.region))
    frames = np.stack([warp_picture(frame, frame_to_grid, size) for frame in nearby_frames])
    panels: list[Box] = []
    for grid_box in _rank_candidate_boxes(frames):
        box = Box(*grid_box.tolist()).scale_by(1 / width, 1 / height).inside(picture.region)
        if all(overlap(box, panel) < _MAX_PANEL_OVERLAP for panel in panels):
            panels.append(box)
        if len(panels) == _MAX_PANEL_COUNT:
            break
    return panels


def _rank_candidate_boxes(frames: Floats) -> Ints:
    """Return the plausible panels of (count, height, width) `frames` as (boxes, 4), best first."""
    _, height, width = frames.shape
    xs, vertical_sums = _find_vertical_seams(frames)
    ys, horizontal_sums = _find_vertical_seams(frames.swapaxes(1, 2))

    # Combine every two vertical seams with every two horizontal ones. These index `xs` and `ys`.
    x_pairs = np.array(np.triu_indices(len(xs), 1))
    y_pairs = np.array(np.triu_indices(len(ys), 1))
    left, right = np.repeat(x_pairs, y_pairs.shape[1], axis=1)
    top, bottom = np.tile(y_pairs, x_pairs.shape[1])
    widths = xs[right] - xs[left]
    heights = ys[bottom] - ys[top]

    # (boxes, seams): the support of every seam along the extent of each box.
    vertical_support = (vertical_sums[ys[bottom]] - vertical_sums[ys[top]]) / heights[:, None]
    horizontal_support = (horizontal_sums[xs[right]] - horizontal_sums[xs[left]]) / widths[:, None]
    vertical_sides, vertical_interior = _measure_support(vertical_support, left, right)
    horizontal_sides, horizontal_interior = _measure_support(horizontal_support, top, bottom)
    side_support = np.minimum(vertical_sides, horizontal_sides)
    interior_support = np.maximum(vertical_interior, horizontal_interior)
    # A seam through a box means that it is two adjacent panels, not a third one.
    scores = side_support - 0.5 * interior_support**2

    area_fractions = widths * heights / (width * height)
    aspect_ratios = widths / heights
    is_plausible = (
        (side_support > _MIN_SUPPORT)
        & (area_fractions > _MIN_AREA_FRACTION)
        & (area_fractions < _MAX_AREA_FRACTION)
        & (np.maximum(aspect_ratios, 1 / aspect_ratios) < _MAX_ASPECT_RATIO)
    )
    boxes: Ints = np.stack([xs[left], ys[top], widths, heights], axis=1)[is_plausible]
    ranking: Ints = np.argsort(-scores[is_plausible], kind="stable")
    return boxes[ranking]


def _find_vertical_seams(frames: Floats) -> tuple[Ints, Floats]:
    """Return the columns of the strongest seams and of both borders, and their edge sums.

    The columns are (seams,) and ascending. The sums are (height + 1, seams): the edge strength of
    each column, from 0 to 1 per pixel, accumulated from the top.
    """
    _, height, width = frames.shape
    gradients = np.abs(frames[..., 2:] - frames[..., :-2])
    gradients = np.pad(gradients, ((0, 0), (0, 0), (3, 3)), "edge")
    # A seam is sharper than the texture two pixels to its left or right, in most frames.
    neighbour_gradients = np.minimum(gradients[..., :-4], gradients[..., 4:])
    sharpness = (gradients[..., 2:-2] - neighbour_gradients) / _FULL_EDGE_GREY_LEVELS
    edge_strengths = _compute_median(sharpness.clip(0, 1))
    edge_sums = np.cumsum(np.pad(edge_strengths, ((1, 0), (0, 0))), axis=0)

    # The side of an inset is short, so the best quarter of a column counts as well as all of it.
    quarter = height // 4
    best_quarter_support = (edge_sums[quarter:] - edge_sums[:-quarter]).max(axis=0) / quarter
    column_scores = best_quarter_support + edge_sums[-1] / height
    column_scores[:_SEAM_SPACING_PIXELS] = 0
    column_scores[-_SEAM_SPACING_PIXELS:] = 0
    columns: list[int] = []
    while len(columns) < _MAX_SEAM_COUNT and column_scores.max() > _MIN_SUPPORT:
        column = int(column_scores.argmax())
        columns.append(column)
        column_scores[max(0, column - _SEAM_SPACING_PIXELS) : column + _SEAM_SPACING_PIXELS + 1] = 0
    columns.sort()
    border_sums = np.arange(height + 1.0)[:, None]
    seam_sums = np.hstack([border_sums, edge_sums[:, columns], border_sums])
    return np.array([0, *columns, width]), seam_sums


def _compute_median(stack: Floats) -> Floats:
    """Return the median over the short first axis of `stack`, much faster than `np.median`."""
    layers = list(stack)
    for end in range(len(layers) - 1, 0, -1):  # bubble sort
        for index in range(end):
            pair = layers[index : index + 2]
            layers[index : index + 2] = np.minimum(*pair), np.maximum(*pair)
    median: Floats = (layers[(len(layers) - 1) // 2] + layers[len(layers) // 2]) / 2
    return median


def _measure_support(support: Floats, first_seams: Ints, last_seams: Ints) -> tuple[Floats, Floats]:
    """Return the support of each box's weaker side, and of the strongest seam between its sides.

    `support` is (boxes, seams). `first_seams` and `last_seams` are the (boxes,) sides' indices.
    """
    box_indices = np.arange(len(support))
    seam_indices = np.arange(support.shape[1])
    is_interior = (seam_indices > first_seams[:, None]) & (seam_indices < last_seams[:, None])
    weaker_side = np.minimum(support[box_indices, first_seams], support[box_indices, last_seams])
    return weaker_side, (support * is_interior).max(axis=1)
