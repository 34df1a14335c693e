"""Find the regions of a copy whose colour was changed, which grey levels cannot show."""

import cv2
import numpy as np

from resight.media.letterbox import Picture
from resight.numerics.arrays import Floats, Mask
from resight.verification.canvas import Canvas, Registration, blur_gaussian, warp_picture
from resight.verification.clip import Clip

_GRID_AREA_PIXELS = 60 * 40
_NEUTRAL_LEVEL = 128
_FIT_ROUNDS = 2
_INLIER_QUANTILE = 0.8  # of the pixels; the rest may be altered
_RIDGE_LEVELS = 3.0  # a channel that varies less is not amplified to explain a difference
_MIN_ALTERED_LEVELS = 11.0  # the distance in Cb and Cr
_NOISE_FACTOR = 2.5  # times the error at `_INLIER_QUANTILE`
_GRADIENT_FACTOR = 0.8  # a slight misregistration causes an error in proportion to the gradient


def compute_recoloured_mask(canvas: Canvas, pair: Registration, clips: tuple[Clip, Clip]) -> Mask:
    """Return the (height, width) pixels of `canvas` whose colour differs between the pictures.

    A change to the whole picture, such as saturation, a tint or monochrome, does not count.
    `clips` are the clips of the query and the target of `pair`.
    """
    query_chroma = clips[0].read_chroma(pair.query.time)
    target_chroma = clips[1].read_chroma(pair.target.time)
    grid = Canvas(pair, _GRID_AREA_PIXELS)
    if query_chroma is None or target_chroma is None or not grid.mask.any():
        return np.zeros_like(canvas.mask)
    query = _warp_channels(pair.query, query_chroma, grid.target_to_canvas @ pair.matrix, grid)
    target = _warp_channels(pair.target, target_chroma, grid.target_to_canvas, grid)
    differences = (target - query)[grid.mask][:, :2]
    if np.hypot(*(differences - differences.mean(axis=0)).T).max() < _MIN_ALTERED_LEVELS:
        return np.zeros_like(canvas.mask)
    # Monochrome can be predicted from colour but not the reverse, so both directions must fail.
    excess = np.zeros(grid.mask.shape, np.float32)
    excess[grid.mask] = np.minimum(
        _measure_excess_error(query[grid.mask], target[grid.mask]),
        _measure_excess_error(target[grid.mask], query[grid.mask]),
    )
    excess -= _GRADIENT_FACTOR * np.minimum(*map(_measure_chroma_gradient, (query, target)))
    grid_to_canvas = canvas.target_to_canvas @ np.linalg.inv(grid.target_to_canvas)
    return np.asarray((cv2.warpPerspective(excess, grid_to_canvas, canvas.size) > 0) & canvas.mask)


def _warp_channels(picture: Picture, chroma: Picture, to_grid: Floats, grid: Canvas) -> Floats:
    """Return the (height, width, 3) Cb, Cr and grey level on `grid`, centred on 0."""
    planes = [Picture(0, plane, chroma.region) for plane in cv2.split(chroma.pixels)]
    warped = [warp_picture(plane, to_grid, grid.size) for plane in (*planes, picture)]
    return blur_gaussian(np.dstack(warped) - np.float32(_NEUTRAL_LEVEL), 0.8)


def _measure_excess_error(source: Floats, expected: Floats) -> Floats:
    """Predict the chroma of `expected` from `source`, and return the error less its tolerance.

    Both are (pixels, 3), as from `_warp_channels`. The prediction is a robust affine map.
    """
    inputs = np.column_stack([source, np.full(len(source), _NEUTRAL_LEVEL, np.float32)])
    differences = expected[:, :2] - source[:, :2]
    errors = np.hypot(*(differences - np.median(differences, axis=0)).T)
    inlier_count = 1 + int(_INLIER_QUANTILE * (len(errors) - 1))
    ridge = inlier_count * _RIDGE_LEVELS**2 * np.eye(4, dtype=np.float32)
    for _ in range(_FIT_ROUNDS):
        inliers = np.argpartition(errors, inlier_count - 1)[:inlier_count]
        rows = inputs[inliers]
        weights = np.linalg.solve(rows.T @ rows + ridge, rows.T @ differences[inliers])
        errors = np.hypot(*(differences - inputs @ weights).T)
    noise = np.partition(errors, inlier_count - 1)[inlier_count - 1]
    return np.asarray(errors - _MIN_ALTERED_LEVELS - _NOISE_FACTOR * noise, np.float32)


def _measure_chroma_gradient(channels: Floats) -> Floats:
    """Return the (height, width) largest change of Cb or Cr per pixel."""
    ranges = cv2.morphologyEx(channels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.asarray(np.maximum(ranges[..., 0], ranges[..., 1]) / 2)
