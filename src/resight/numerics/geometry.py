"""Boxes, their corners, and perspective transforms of points.

A point is (x, y), with x to the right and y downwards. A box is (x, y, width, height), from its
top left corner. A transform is a (3, 3) homography that multiplies column vectors (x, y, 1).
"""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from resight.numerics.arrays import Floats
from resight.records import Box


def overlap(first: ArrayLike, second: ArrayLike) -> Floats:
    """Return the intersection over union of two (..., 4) arrays of boxes, which broadcast."""
    first_boxes = np.asarray(first, np.float32)
    second_boxes = np.asarray(second, np.float32)
    first_starts, first_sizes = first_boxes[..., :2], first_boxes[..., 2:]
    second_starts, second_sizes = second_boxes[..., :2], second_boxes[..., 2:]
    starts = np.maximum(first_starts, second_starts)
    ends = np.minimum(first_starts + first_sizes, second_starts + second_sizes)
    intersection = _compute_areas((ends - starts).clip(0))
    union = _compute_areas(first_sizes) + _compute_areas(second_sizes) - intersection
    return np.asarray(intersection / np.maximum(union, 1e-12))


def _compute_areas(sizes: Floats) -> Floats:
    areas: Floats = sizes[..., 0] * sizes[..., 1]
    return areas


def get_corners(box: Box) -> Floats:
    """Return the (4, 2) corners of `box`, clockwise from the top left."""
    left, right = box.x, box.x + box.width
    top, bottom = box.y, box.y + box.height
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.float32)


def project_points(matrix: Floats, points: Floats) -> Floats:
    """Apply the (3, 3) transform `matrix` to (count, 2) `points`. The result is float32."""
    projected = cv2.perspectiveTransform(points[None].astype(np.float32), matrix)[0]
    return np.asarray(projected, np.float32)


def project_image_corners(matrix: Floats, size: tuple[int, int]) -> Floats:
    """Apply `matrix` to the (4, 2) corners of an image whose (width, height) is `size`."""
    return project_points(matrix, get_corners(Box(0, 0, *size)))


def compute_bounding_box(points: Floats) -> Box:
    """Return the smallest axis-aligned box that contains the (count, 2) `points`."""
    return Box(*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist())


def compute_relative_box(points: Floats, size: tuple[int, int]) -> Box:
    """Return the bounding box of `points`, clipped to an image of `size`, in fractions of it."""
    return compute_bounding_box((points / size).clip(0, 1))
