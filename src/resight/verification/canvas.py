"""Warp two registered pictures onto one pixel grid, where they can be compared pixel by pixel.

A *registration* is two pictures and the transform between them. Their *overlap* is the polygon
that both show. A *canvas* is a grid over the bounding box of the overlap, oriented like the target.
The package docstring defines the coordinate systems.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from resight.media.letterbox import Picture
from resight.media.scaling import compute_retained_fraction, get_size
from resight.numerics.arrays import Floats, Mask
from resight.numerics.geometry import compute_bounding_box, get_corners, project_points
from resight.records import Box

_MIN_OVERLAP_FRACTION = 0.03  # of the larger picture
_MAX_DEPTH_RATIO = 4  # between the query's corners; more is no plausible perspective
_MIN_CANVAS_SIDE_PIXELS = 24
_MIN_DOWNSAMPLING_FACTOR = 1.3  # a smaller reduction is left to the warp
_BLANK_DEVIATION = 0.08  # of a contrast-normalised image that holds only noise
_MIN_BLANK_COMPONENT = 0.7  # last component of the unit vector of a blank image
_MAX_FLAT_MAGNITUDE = 0.2  # of a flat pixel's component, relative to the root mean square


def build_pixel_to_frame_matrix(size: tuple[int, int], region: Box) -> Floats:
    """Return the transform from pixel to frame coordinates, for `size` pixels showing `region`."""
    scale_x = region.width / size[0]
    scale_y = region.height / size[1]
    return np.array(
        [[scale_x, 0, region.x + scale_x / 2], [0, scale_y, region.y + scale_y / 2], [0, 0, 1]],
        np.float64,
    )


def compute_retained_region(
    region: Box, size: tuple[int, int], resized_size: tuple[int, int]
) -> Box:
    """Return the part of `region` that is left when its pixels are resized from `size`.

    `resize_pixels` drops an odd last row or column each time that it halves an image.
    """
    width_fraction = compute_retained_fraction(size[0], resized_size[0])
    height_fraction = compute_retained_fraction(size[1], resized_size[1])
    return Box(0, 0, width_fraction, height_fraction).inside(region)


def warp_picture(picture: Picture, frame_to_grid: Floats, size: tuple[int, int]) -> Floats:
    """Return `picture` as (height, width) float32 grey levels on a grid of `size`.

    `frame_to_grid` maps the picture's frame coordinates to the grid's pixel coordinates.
    """
    reduced_size, pixel_to_grid = _plan_warp(
        get_size(picture.pixels), picture.region, frame_to_grid.tobytes()
    )
    warped = cv2.warpPerspective(
        picture.resize_grayscale(reduced_size),
        pixel_to_grid,
        size,
        flags=cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return warped.astype(np.float32)


@lru_cache(64)
def _plan_warp(
    size: tuple[int, int], region: Box, matrix_bytes: bytes
) -> tuple[tuple[int, int], Floats]:
    """Return the size to reduce a picture to, and the transform from those pixels to the grid.

    Warping does not low-pass filter, so a picture that is finer than the grid would alias.
    `matrix_bytes` is the float64 frame-to-grid transform, as bytes because arrays are unhashable.
    """
    frame_to_grid = np.frombuffer(matrix_bytes).reshape(3, 3)
    top_left, top_right, _, bottom_left = project_points(frame_to_grid, get_corners(region))
    reduced_size = (
        _choose_reduced_length(size[0], np.hypot(*(top_right - top_left))),
        _choose_reduced_length(size[1], np.hypot(*(bottom_left - top_left))),
    )
    retained_region = compute_retained_region(region, size, reduced_size)
    return reduced_size, frame_to_grid @ build_pixel_to_frame_matrix(reduced_size, retained_region)


def _choose_reduced_length(length: int, length_on_grid: float) -> int:
    if length >= _MIN_DOWNSAMPLING_FACTOR * length_on_grid:
        return max(1, round(length_on_grid))
    return length


@lru_cache(256)
def _compute_overlap_outline(
    matrix_bytes: bytes, query_region: Box, target_region: Box
) -> Floats | None:
    matrix = np.frombuffer(matrix_bytes).reshape(3, 3)
    query_corners = get_corners(query_region)
    query_outline = project_points(matrix, query_corners)
    if not np.isfinite(query_outline).all():
        return None
    # The homogeneous coordinate of a projected point is proportional to its depth.
    depths = query_corners @ matrix[2, :2] + matrix[2, 2]
    if depths.min() <= 0 or depths.min() * _MAX_DEPTH_RATIO < depths.max():
        return None
    area, outline = cv2.intersectConvexConvex(query_outline, get_corners(target_region))
    if area < _MIN_OVERLAP_FRACTION * max(target_region.area, cv2.contourArea(query_outline)):
        return None
    return np.asarray(outline, np.float32).reshape(-1, 2)


class Registration(NamedTuple):
    """Two pictures, and the transform from the query's frame coordinates to the target's."""

    matrix: Floats  # (3, 3)
    query: Picture
    target: Picture

    @property
    def outline(self) -> Floats | None:
        """The (vertices, 2) polygon of the overlap, in the target's frame coordinates.

        It is None if the overlap is too small or the transform is degenerate.
        """
        matrix_bytes = self.matrix.astype(np.float64).tobytes()
        return _compute_overlap_outline(matrix_bytes, self.query.region, self.target.region)

    def swap_sides(self) -> Registration:
        return Registration(np.linalg.inv(self.matrix), self.target, self.query)


class Canvas:
    """A pixel grid over the overlap of a registration, whose `outline` must not be None.

    The grid has at most about `area` pixels, and is no finer than either picture.

    Attributes:
        matrix: The registration's transform.
        outline: The overlap, in the target's frame coordinates.
        query_coverage: The fraction of the query's region that is in the overlap.
        target_coverage: The fraction of the target's region that is in the overlap.
        size: The grid's (width, height).
        target_to_canvas: The transform from the target's frame coordinates to the grid.
        mask: (height, width), true for pixels that are at least two pixels inside the overlap.
    """

    def __init__(self, registration: Registration, area: int) -> None:
        matrix, query, target = registration
        outline = registration.outline
        assert outline is not None
        self.matrix = matrix
        self.outline = outline

        # These areas are in the target's frame coordinates.
        overlap_area = cv2.contourArea(outline)
        query_area = cv2.contourArea(project_points(matrix, get_corners(query.region)))
        self.query_coverage = overlap_area / query_area
        self.target_coverage = overlap_area / target.region.area

        box = compute_bounding_box(outline)
        pixel_density = min(
            math.prod(get_size(query.pixels)) / query_area,
            math.prod(get_size(target.pixels)) / target.region.area,
            area / box.area,
        )
        scale = pixel_density**0.5
        width = max(_MIN_CANVAS_SIDE_PIXELS, round(box.width * scale))
        height = max(_MIN_CANVAS_SIDE_PIXELS, round(box.height * scale))
        self.size = width, height
        self.target_to_canvas = np.linalg.inv(build_pixel_to_frame_matrix(self.size, box))

        polygon = np.rint(project_points(self.target_to_canvas, outline)).astype(np.int32)
        filled = np.zeros((height, width), np.uint8)
        cv2.fillConvexPoly(filled, polygon, 1)
        self.mask: Mask = cv2.erode(filled, np.ones((5, 5), np.uint8), borderValue=0).astype(bool)

    def warp_query(self, picture: Picture, matrix: Floats | None = None) -> Floats:
        """Warp a frame of the query. `matrix` replaces the canvas's transform if that drifts."""
        query_to_target = self.matrix if matrix is None else matrix
        return warp_picture(picture, self.target_to_canvas @ query_to_target, self.size)

    def warp_target(self, picture: Picture) -> Floats:
        return warp_picture(picture, self.target_to_canvas, self.size)

    def warp_pair(self, pair: Registration) -> tuple[Floats, Floats]:
        """Warp the query and the target of `pair`, using the transform of `pair`."""
        return self.warp_query(pair.query, pair.matrix), self.warp_target(pair.target)

    def to_unit_vector(self, image: Floats) -> Floats:
        """Convert a warped `image` to a (masked pixels + 1,) unit vector.

        The dot product of two such vectors is their normalised cross-correlation. The last
        component is a constant that dominates only in blank images. Two blank images therefore
        correlate, and an alignment continues through blank frames.
        """
        values = normalise_contrast(image, 13)[self.mask]
        blank_component = np.float32(_BLANK_DEVIATION * (len(values) + 1) ** 0.5)
        vector: Floats = np.append(values, blank_component)
        return vector / math.sqrt(vector @ vector)

    def encode_query(self, picture: Picture, matrix: Floats | None = None) -> Floats:
        """Return the unit vector of a frame of the query. See `warp_query` for `matrix`."""
        return self.to_unit_vector(self.warp_query(picture, matrix))

    def encode_target(self, picture: Picture) -> Floats:
        """Return the unit vector of a frame of the target."""
        return self.to_unit_vector(self.warp_target(picture))

    def correlate_pair(self, pair: Registration) -> float:
        """Return the normalised cross-correlation of the pictures of `pair`, from -1 to 1."""
        return float(self.encode_query(pair.query, pair.matrix) @ self.encode_target(pair.target))


def compute_similarities(query_vectors: Floats, target_vectors: Floats) -> Floats:
    """Return the (queries, targets) correlations of two stacks of a canvas's unit vectors.

    Against a blank target, a query scores at least the fraction of its pixels that are flat, so
    that a blank frame still matches after a caption is added.
    """
    magnitudes = np.abs(query_vectors) * query_vectors.shape[1] ** 0.5
    flat_fractions = (magnitudes < _MAX_FLAT_MAGNITUDE).mean(axis=1)
    # Keep these typed steps: in one nested expression, NumPy's overloads cost mypy two minutes.
    correlations: Floats = query_vectors @ target_vectors.T
    is_blank_target: Mask = target_vectors[:, -1] > _MIN_BLANK_COMPONENT
    lower_bounds: Floats = np.where(is_blank_target, flat_fractions[:, None], -1)
    return np.asarray(np.maximum(correlations, lower_bounds))


def blur_gaussian(image: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def compute_local_mean(image: Floats, window_size: int) -> Floats:
    """Return the mean of the square window of `window_size` pixels around each pixel."""
    return np.asarray(cv2.blur(image, (window_size, window_size)), np.float32)


def extract_detail(image: Floats, sigma: float, window_size: int) -> Floats:
    """Band-pass filter `image`: blur noise by `sigma` pixels, and subtract the local mean."""
    return blur_gaussian(image, sigma) - compute_local_mean(image, window_size)


def normalise_contrast(image: Floats, window_size: int) -> Floats:
    """Remove local brightness and contrast, which edits change freely, from grey `levels`.

    Both are measured in a square window of `side` pixels. The shape stays (height, width).
    """
    detail = extract_detail(image, 0.7, window_size)
    energy = compute_local_mean(detail * detail, window_size)
    energy += 0.15 * cv2.mean(energy)[0] + 0.5  # keeps noise in flat areas from being amplified
    detail /= np.sqrt(energy)
    return detail
