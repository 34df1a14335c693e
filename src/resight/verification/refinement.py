"""Refine a rough transform to sub-pixel accuracy.

Both pictures are warped onto a canvas with the rough transform. Corners of the target are tracked
into the query with Lucas-Kanade optical flow, and a new transform is fitted to those tracks.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from resight.numerics.arrays import Floats, Mask, Pixels
from resight.numerics.geometry import project_points
from resight.verification.canvas import Canvas, Registration, normalise_contrast

_REFINEMENT_AREA_PIXELS = 208 * 156
_TRANSLATION_AREA_PIXELS = 96 * 72
_CONTRAST_WINDOW_PIXELS = 15
_MIN_PHASE_CORRELATION_PEAK = 0.2  # a lower peak can be chance
_MIN_TRANSLATION_PIXELS = 2  # a smaller shift is left to corner tracking
_MAX_CORNER_COUNT = 120
_MIN_CORNER_COUNT = 10
_MIN_INLIER_COUNT = 8
_MIN_INLIER_FRACTION = 0.3
_TOLERANCE_PIXELS = 1.0  # on the canvas
_RANSAC_ITERATIONS = 200  # OpenCV uses a fixed seed, so the result is deterministic
_MIN_SPREAD_FRACTION = 0.3  # of the canvas, which corners must span to determine perspective
# A simpler transform is preferred if its error is within this factor and margin of the lowest.
_SIMPLER_ERROR_FACTOR = 1.25
_SIMPLER_ERROR_MARGIN_PIXELS = 0.1


def refine_registration(
    pairs: Sequence[Registration], rounds: int = 3, area: int = _REFINEMENT_AREA_PIXELS
) -> Registration:
    """Return the first of `pairs` with the simplest transform that fits all of them.

    Refinement starts from the first pair's transform, on a canvas of `area` pixels. It ends after
    `rounds` iterations, on convergence, or on failure, which keeps the last valid transform.
    """
    current = pairs[0]
    if current.outline is None:
        return current
    for _ in range(rounds):
        canvas = Canvas(current, area)
        warped_points, target_points = _track_pairs(canvas, pairs)
        if len(warped_points) < _MIN_CORNER_COUNT:
            break
        query_to_canvas = canvas.target_to_canvas @ current.matrix
        query_points = project_points(np.linalg.inv(query_to_canvas), warped_points)
        fitted = _fit_simplest_transform(
            query_points, target_points, query_to_canvas, canvas.mask.size
        )
        if fitted is None:
            break
        refined = current._replace(matrix=np.linalg.inv(canvas.target_to_canvas) @ fitted)
        if refined.outline is None:
            break
        current = refined
        max_correction = np.abs(project_points(fitted, query_points) - warped_points).max()
        if max_correction < _TOLERANCE_PIXELS:
            break
    return current


def _track_pairs(canvas: Canvas, pairs: Sequence[Registration]) -> tuple[Floats, Floats]:
    """Concatenate `track_corners` of all `pairs`, each warped with the transform of `canvas`."""
    tracks = [
        track_corners(canvas, canvas.warp_query(pair.query), canvas.warp_target(pair.target))
        for pair in pairs
    ]
    query_points, target_points = zip(*tracks, strict=True)
    return np.vstack(query_points), np.vstack(target_points)


def correct_translation(pair: Registration) -> Registration:
    """Correct the transform of `pair` for a pan, which may be too large for corner tracking."""
    if pair.outline is None:
        return pair
    canvas = Canvas(pair, _TRANSLATION_AREA_PIXELS)
    query_image, target_image = canvas.warp_pair(pair)
    (shift_x, shift_y), peak = cv2.phaseCorrelate(
        normalise_contrast(query_image, _CONTRAST_WINDOW_PIXELS),
        normalise_contrast(target_image, _CONTRAST_WINDOW_PIXELS),
    )
    if peak > _MIN_PHASE_CORRELATION_PEAK and np.hypot(shift_x, shift_y) > _MIN_TRANSLATION_PIXELS:
        translation = np.array([[1, 0, shift_x], [0, 1, shift_y], [0, 0, 1]])
        canvas_to_target = np.linalg.inv(canvas.target_to_canvas)
        correction = canvas_to_target @ translation @ canvas.target_to_canvas
        return pair._replace(matrix=correction @ pair.matrix)
    return pair


def _fit_simplest_transform(
    query_points: Floats, target_points: Floats, rough_transform: Floats, canvas_area: int
) -> Floats | None:
    """Fit a transform from the query's frame coordinates to canvas coordinates, or return None.

    `query_points` are (corners, 2) in the former and `target_points` in the latter, and
    `rough_transform` is the current estimate. RANSAC selects the inliers. The models are, in order
    of preference: scale and translation, affine, and the RANSAC correction of `rough_transform`.
    """
    warped_points = project_points(rough_transform, query_points)
    is_well_spread = (
        len(target_points) >= 2 * _MIN_CORNER_COUNT
        and cv2.contourArea(cv2.convexHull(target_points)) > _MIN_SPREAD_FRACTION * canvas_area
    )
    ransac_result = _estimate_correction(warped_points, target_points, is_well_spread)
    if ransac_result is None:
        return None
    correction, is_inlier = ransac_result
    query_points = query_points[is_inlier].astype(np.float64)
    target_points = target_points[is_inlier].astype(np.float64)

    design_matrix = np.column_stack([query_points, np.ones(len(query_points))])
    swaps_axes = abs(rough_transform[0, 1]) > abs(rough_transform[0, 0])
    candidates = [_fit_axis_aligned(design_matrix, target_points, swaps_axes)]
    if is_well_spread:
        affine = np.eye(3)
        affine[:2] = np.linalg.lstsq(design_matrix, target_points)[0].T
        candidates.append(affine)
    candidates.append(correction @ rough_transform)

    errors = [
        np.linalg.norm(project_points(candidate, query_points) - target_points, axis=1).mean()
        for candidate in candidates
    ]
    max_error = _SIMPLER_ERROR_FACTOR * min(errors) + _SIMPLER_ERROR_MARGIN_PIXELS
    simplest = next(
        candidate for candidate, error in zip(candidates, errors, strict=True) if error <= max_error
    )
    return np.asarray(simplest / simplest[2, 2])


def _estimate_correction(
    warped_points: Floats, target_points: Floats, allow_perspective: bool
) -> tuple[Floats, Mask] | None:
    """Fit a homography or a similarity with RANSAC; return it as (3, 3), and the inlier mask."""
    if allow_perspective:
        matrix, inlier_flags = cv2.findHomography(
            warped_points,
            target_points,
            cv2.USAC_FAST,
            _TOLERANCE_PIXELS,
            maxIters=_RANSAC_ITERATIONS,
        )
    else:
        matrix, inlier_flags = cv2.estimateAffinePartial2D(
            warped_points,
            target_points,
            method=cv2.RANSAC,
            ransacReprojThreshold=_TOLERANCE_PIXELS,
            maxIters=_RANSAC_ITERATIONS,
        )
    min_inlier_count = max(_MIN_INLIER_COUNT, _MIN_INLIER_FRACTION * len(target_points))
    if matrix is None or inlier_flags.sum() < min_inlier_count:
        return None
    if not allow_perspective:
        matrix = np.vstack([matrix, [0, 0, 1]])
    return np.asarray(matrix, np.float64), inlier_flags.ravel() == 1


def _fit_axis_aligned(design_matrix: Floats, target_points: Floats, swaps_axes: bool) -> Floats:
    """Fit a scale and a translation per axis. Rows of `design_matrix` are query (x, y, 1).

    With `swaps_axes`, as after a rotation by 90 degrees, x is fitted from y and y from x.
    """
    matrix = np.diag([0.0, 0.0, 1.0])
    for axis in (0, 1):
        source_axis = 1 - axis if swaps_axes else axis
        columns = [source_axis, 2]
        solution = np.linalg.lstsq(design_matrix[:, columns], target_points[:, axis])[0]
        matrix[axis, columns] = solution
    return matrix


def track_corners(canvas: Canvas, query: Floats, target: Floats) -> tuple[Floats, Floats]:
    """Detect corners in `target` and track them into `query`; both are warped onto `canvas`.

    Return their (corners, 2) canvas coordinates in `query`, and those in `target`.
    """
    target_image = _to_tracking_image(target)
    query_image = _to_tracking_image(query)
    corners = cv2.goodFeaturesToTrack(
        target_image,
        maxCorners=_MAX_CORNER_COUNT,
        qualityLevel=0.03,
        minDistance=max(3, min(canvas.size) // 14),
        mask=canvas.mask.view(np.uint8),
    )
    if corners is None:
        return np.zeros((0, 2), np.float32), np.zeros((0, 2), np.float32)
    tracked_corners, status, _ = cv2.calcOpticalFlowPyrLK(
        target_image,
        query_image,
        corners,
        corners.copy(),
        winSize=(13, 13),
        maxLevel=2,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
    )
    is_tracked = status.ravel() == 1
    query_points = np.asarray(tracked_corners, np.float32).reshape(-1, 2)
    target_points = np.asarray(corners, np.float32).reshape(-1, 2)
    return query_points[is_tracked], target_points[is_tracked]


def _to_tracking_image(image: Floats) -> Pixels:
    """Normalise the contrast of `image`, and scale it to the uint8 that optical flow requires."""
    normalised = normalise_contrast(image, _CONTRAST_WINDOW_PIXELS)
    return cv2.convertScaleAbs(normalised, alpha=40, beta=128)
