"""Detect a letterbox: the bars around a frame's content, either of one colour or blurred.

The private functions find horizontal bars; vertical bars are found on the transposed frame. Their
`rows` parameter is an int16 array of grey levels, of shape (height, sampled columns).
"""

import numpy as np

from resight.media.scaling import to_grayscale
from resight.numerics.arrays import Pixels

_MIN_SIDE_PIXELS = 32  # a smaller image is an icon, which has no letterbox
_SAMPLES_PER_ROW = 48
_MAX_BAR_FRACTION = 0.42  # of the frame's height, for one bar

# A flat bar. The match fraction of a row is the fraction of its samples with the bar's colour.
_NOISE_TOLERANCE_LEVELS = 10  # grey levels of compression noise
_MAX_OUTLIER_FRACTION = 0.1  # in the outermost row
_EDGE_WIDTH_PIXELS = 2
_MIN_MATCH_BEFORE_EDGE = 0.97
_MAX_MATCH_AFTER_EDGE = 0.6
_MIN_MEAN_MATCH_IN_BAR = 0.55  # allows for a caption
_MAX_MATCH_IN_CONTENT = 0.9

# A blurred bar. Curvature is the absolute second difference of the grey levels between rows.
_MAX_BLURRED_CURVATURE = 2  # the mean over the bar
_MIN_SHARP_CURVATURE = 8
_MIN_SHARPNESS_STEP = 0.25  # the increase, at the bar's edge, in the fraction of sharp samples
_BLURRED_EDGE_OFFSET_PIXELS = 6  # from the index of that step to the first row of the content
_MIN_BLURRED_TO_FLAT_RATIO = 0.9  # of the heights, for blurred bars to replace a single flat one


def find_content_region(pixels: Pixels) -> tuple[slice, slice]:
    """Return the rows and the columns of `pixels` inside its letterbox.

    The result depends only on this frame, not on other frames of the same video.
    """
    grayscale = to_grayscale(pixels)
    height, width = grayscale.shape
    if min(height, width) < _MIN_SIDE_PIXELS:
        return slice(0, height), slice(0, width)
    rows = _find_content_rows(grayscale)
    columns = _find_content_rows(grayscale[rows].T)
    if columns.stop - columns.start < width:  # vertical bars hide the ends of horizontal ones
        rows = _find_content_rows(grayscale[:, columns])
    return rows, columns


def _find_content_rows(grayscale: Pixels) -> slice:
    column_stride = max(1, grayscale.shape[1] // _SAMPLES_PER_ROW)
    rows = grayscale[:, ::column_stride].astype(np.int16)
    top_height = _measure_flat_bar(rows)
    bottom_height = _measure_flat_bar(rows[::-1])
    if not (top_height and bottom_height):
        blurred_height = _measure_blurred_bars(rows)
        if blurred_height > _MIN_BLURRED_TO_FLAT_RATIO * max(top_height, bottom_height):
            top_height = bottom_height = blurred_height
    return slice(top_height, len(rows) - bottom_height)


def _measure_flat_bar(rows: Pixels) -> int:
    """Return the height of the single-colour bar at the top of `rows`, or 0 if there is none.

    The bar may contain a caption, and must end at a straight edge.
    """
    height, sample_count = rows.shape
    bar_level = int(np.sort(rows[0])[sample_count // 2])
    outlier_count = np.count_nonzero(np.abs(rows[0] - bar_level) > _NOISE_TOLERANCE_LEVELS)
    if outlier_count > _MAX_OUTLIER_FRACTION * sample_count:
        return 0
    max_bar_height = int(_MAX_BAR_FRACTION * height)
    lookahead = height // 8
    searched_rows = rows[: max_bar_height + _EDGE_WIDTH_PIXELS + lookahead]
    match_fractions = (np.abs(searched_rows - bar_level) <= _NOISE_TOLERANCE_LEVELS).mean(axis=1)
    before_edge = match_fractions[:max_bar_height]
    after_edge = match_fractions[_EDGE_WIDTH_PIXELS : max_bar_height + _EDGE_WIDTH_PIXELS]
    is_edge = (before_edge >= _MIN_MATCH_BEFORE_EDGE) & (after_edge <= _MAX_MATCH_AFTER_EDGE)
    for edge in np.flatnonzero(is_edge)[::-1]:
        content_start = int(edge) + _EDGE_WIDTH_PIXELS
        in_bar = match_fractions[: edge + 1]
        in_content = match_fractions[content_start : content_start + lookahead]
        # The bar's colour returns after a line of a caption, but not after the end of the bar.
        if in_bar.mean() >= _MIN_MEAN_MATCH_IN_BAR and in_content.max() < _MAX_MATCH_IN_CONTENT:
            return content_start
    return 0


def _measure_blurred_bars(rows: Pixels) -> int:
    """Return the height of two equal blurred bars at the top and bottom of `rows`, or 0.

    Each bar must end at a straight edge, where many columns become sharp at once.
    """
    min_bar_height = len(rows) // 12
    max_bar_height = int(_MAX_BAR_FRACTION * len(rows))
    curvature = np.abs(rows[2:] + rows[:-2] - 2 * rows[1:-1])
    border_curvature = max(curvature[:min_bar_height].mean(), curvature[-min_bar_height:].mean())
    if border_curvature > _MAX_BLURRED_CURVATURE:
        return 0
    # Shape (2, depth, samples): the top and the bottom, each from the border inwards.
    borders = np.stack([curvature[:max_bar_height], curvature[::-1][:max_bar_height]])
    cumulative_curvature = np.cumsum(borders.mean(axis=2), axis=1)
    mean_bar_curvature = (cumulative_curvature / np.arange(1, max_bar_height + 1)).max(axis=0)

    dilated = np.maximum(borders[:, 1:], borders[:, :-1])
    sharp_fractions = (dilated > _MIN_SHARP_CURVATURE).mean(axis=2)
    # Compare each row with those 3 and 4 rows further in, and require the step on both borders.
    inner_fractions = np.maximum(sharp_fractions[:, 4:], sharp_fractions[:, 3:-1])
    steps = (inner_fractions - sharp_fractions[:, :-4]).min(axis=0)
    steps[:min_bar_height] = 0
    steps[mean_bar_curvature[: len(steps)] > _MAX_BLURRED_CURVATURE] = 0
    if steps.max() < _MIN_SHARPNESS_STEP:
        return 0
    return int(steps.argmax()) + _BLURRED_EDGE_OFFSET_PIXELS
