"""Locate the differences between two related images, on their decoded files.

Verification sees thumbnails, in which the figures of two bills on one form look the same.
"""

import cv2
import numpy as np

from resight.numerics.arrays import Floats, Mask
from resight.numerics.geometry import compute_bounding_box, get_corners, project_points
from resight.records import IMAGE_SPAN, Alteration, Box
from resight.verification.canvas import Canvas, Registration, blur_gaussian

CANVAS_AREA_PIXELS = 1024 * 768

_FLOW_WINDOW_PIXELS = 81  # so that the flow corrects the alignment, but not the content
_MIN_FLOW_SIDE_PIXELS = 64
_SHIFT_TOLERANCE_PIXELS = 1
_MIN_DIFFERENCE_GREY_LEVELS = 24
_SHARPNESS_TOLERANCE = 0.15  # of the local contrast
_JOIN_DISTANCE_PIXELS = 15  # nearer differences form one region
_MIN_REGION_PIXEL_COUNT = 6
_MAX_REGION_COUNT = 20


def compute_difference_mask(canvas: Canvas, pair: Registration) -> Mask:
    """Return the (height, width) pixels of `canvas` in which the pictures of `pair` differ.

    Exposure, sharpness and shifts of about a pixel, do not count.
    """
    query, target = (blur_gaussian(image, 0.7) for image in canvas.warp_pair(pair))
    if not canvas.mask.any():
        return canvas.mask
    query_levels, target_levels = query[canvas.mask], target[canvas.mask]
    gain = float((target_levels.std() + 1) / (query_levels.std() + 1))
    query = (gain * (query - query_levels.mean()) + target_levels.mean()).clip(0, 255)
    query = _correct_alignment(query, target)
    kernel = np.ones((2 * _SHIFT_TOLERANCE_PIXELS + 1,) * 2, np.uint8)
    is_different = np.zeros_like(canvas.mask)
    for image, other in ((query, target), (target, query)):
        minima, maxima = cv2.erode(other, kernel), cv2.dilate(other, kernel)
        margins = _MIN_DIFFERENCE_GREY_LEVELS + _SHARPNESS_TOLERANCE * (maxima - minima)
        is_different |= (image > maxima + margins) | (image < minima - margins)
    return is_different & canvas.mask


def _correct_alignment(query: Floats, target: Floats) -> Floats:
    """Warp `query` onto `target` by their smoothed optical flow."""
    if min(query.shape) < _MIN_FLOW_SIDE_PIXELS:
        return query
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    initial_flow = np.zeros((*query.shape, 2), np.float32)
    flow = estimator.calc(target.astype(np.uint8), query.astype(np.uint8), initial_flow)
    # Each component of the flow is known only where the picture has a gradient along its axis.
    gradients = [np.gradient(target, axis=axis) for axis in (1, 0)]
    weights = np.dstack(gradients) ** 2 + 1e-3
    smoothed_flow = _smooth_field(flow * weights) / _smooth_field(weights)
    rows, columns = np.indices(query.shape, np.float32)
    positions = np.dstack([columns, rows]) + smoothed_flow
    warped = cv2.remap(
        query,
        positions[..., 0],
        positions[..., 1],
        cv2.INTER_CUBIC,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return np.asarray(warped, np.float32)


def _smooth_field(field: Floats) -> Floats:
    window = _FLOW_WINDOW_PIXELS, _FLOW_WINDOW_PIXELS
    return np.asarray(cv2.blur(cv2.blur(field, window), window), np.float32)


def find_differing_regions(canvas: Canvas, is_different: Mask) -> tuple[Alteration, ...]:
    """Return the largest regions of `is_different`, as boxes in the query's pixels."""
    kernel = np.ones((_JOIN_DISTANCE_PIXELS, _JOIN_DISTANCE_PIXELS), np.uint8)
    joined = cv2.dilate(is_different.view(np.uint8), kernel)
    label_count, labels = cv2.connectedComponents(joined)
    rows, columns = np.nonzero(is_different)
    pixel_labels = labels[rows, columns].astype(np.intp)
    pixel_counts = np.bincount(pixel_labels, minlength=label_count)
    canvas_to_query = np.linalg.inv(canvas.target_to_canvas @ canvas.matrix)
    boxes = []
    for label in np.argsort(-pixel_counts, kind="stable")[:_MAX_REGION_COUNT]:
        if pixel_counts[label] >= _MIN_REGION_PIXEL_COUNT:
            points = np.column_stack([columns, rows])[pixel_labels == label]
            corners = get_corners(Box(*cv2.boundingRect(points.astype(np.int32)))) - 0.5
            box = compute_bounding_box(project_points(canvas_to_query, corners).clip(0))
            boxes.append(Box(*map(round, box)))
    return tuple(
        Alteration(IMAGE_SPAN, box) for box in sorted(boxes, key=lambda box: (box.y, box.x))
    )
