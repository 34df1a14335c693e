"""Find a filmed screen in a picture: a bright quadrilateral inside a darker bezel."""

import cv2
import numpy as np

from resight.media.letterbox import Picture
from resight.media.scaling import get_size, to_grayscale
from resight.numerics.arrays import Floats
from resight.numerics.geometry import get_corners, project_points
from resight.verification.canvas import build_pixel_to_frame_matrix

_THRESHOLDS_GREY_LEVELS = 20, 32, 48, 68, 95, 130  # one of them separates screen from bezel
_MIN_AREA_FRACTION = 0.12  # of the picture
_MAX_AREA_FRACTION = 0.9
_OUTLINE_TOLERANCE = 0.02  # of the perimeter
_MIN_FILLED_FRACTION = 0.85  # of the quadrilateral, by the bright area


def estimate_screen_transforms(filmed: Picture, source: Picture) -> list[Floats]:
    """Return a transform from `filmed` to `source` for each outline that could be its screen.

    The outlines are not compared with `source`, so the caller has to check them.
    """
    grayscale = to_grayscale(filmed.pixels)
    pixel_to_frame = build_pixel_to_frame_matrix(get_size(grayscale), filmed.region)
    transforms: list[Floats] = []
    for threshold in _THRESHOLDS_GREY_LEVELS:
        is_bright = (grayscale > threshold).view(np.uint8)
        opened = cv2.morphologyEx(is_bright, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        contours, _ = cv2.findContours(opened, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        for contour in contours:
            area = cv2.contourArea(contour)
            if not _MIN_AREA_FRACTION < area / grayscale.size < _MAX_AREA_FRACTION:
                continue
            hull = cv2.convexHull(contour)
            outline = cv2.approxPolyDP(hull, _OUTLINE_TOLERANCE * cv2.arcLength(hull, True), True)
            if len(outline) == 4 and area > _MIN_FILLED_FRACTION * cv2.contourArea(outline):
                corners = _order_corners(np.asarray(outline, np.float32).reshape(4, 2))
                frame_corners = project_points(pixel_to_frame, corners).astype(np.float32)
                matrix = cv2.getPerspectiveTransform(frame_corners, get_corners(source.region))
                transforms.append(np.asarray(matrix, np.float64))
    return transforms


def _order_corners(corners: Floats) -> Floats:
    """Sort (4, 2) `corners` clockwise from the top left."""
    x, y = (corners - corners.mean(axis=0)).T
    ordered: Floats = corners[np.argsort(np.arctan2(y, x))]
    return ordered
