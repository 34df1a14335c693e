"""The Hessian-Affine region detector.

A region is a local maximum of the Hessian determinant over position and scale, with the ellipse
in which its gradients are isotropic. Scale space is divided into octaves, each at half the
resolution of the previous one, and an octave into levels of increasing Gaussian blur. The regions
of one level are processed together, as arrays.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from resight.numerics.arrays import Floats, Pixels

_LEVELS_PER_OCTAVE = 3
_BASE_SIGMA_PIXELS = 1.6  # the blur of an octave's first level
_CAMERA_SIGMA_PIXELS = 0.5  # the blur that the input is assumed to have
_MIN_OCTAVE_SIDE_PIXELS = 13
_BORDER_PIXELS = 3  # maxima in this border are ignored
_MIN_RESPONSE = 16.0  # of the scale-normalised determinant, for intensities up to 255
_MAX_REGIONS_PER_LEVEL = 1200
_SHAPE_PATCH_SIDE = 13  # samples per side of the patch from which the ellipse is estimated
_SHAPE_PATCH_RADIUS_SIGMAS = 3.5
_SHAPE_ITERATIONS = 3
_MAX_AXIS_RATIO = 6  # a more elongated ellipse is an edge, and is discarded


class Regions(NamedTuple):
    """The regions of one level. Coordinates are in pixels of `image`."""

    image: Floats  # (height, width), blurred to suit the regions' scale
    pixel_size: float  # pixels of the original image per pixel of `image`
    centres: Floats  # (count, 2) x and y
    shapes: Floats  # (count, 2, 2) matrices that map the unit circle to the one-sigma ellipse

    def sample_patches(self, side: int, radius_sigmas: float) -> Floats:
        """Return (count, side, side) patches in which each ellipse is warped to a circle."""
        transforms = np.concatenate([self.shapes * radius_sigmas, self.centres[..., None]], axis=2)
        grid = _build_sampling_grid(side)
        x = transforms[:, 0].astype(np.float32) @ grid
        y = transforms[:, 1].astype(np.float32) @ grid
        samples = cv2.remap(self.image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(samples, np.float32).reshape(-1, side, side)


def find_regions(grayscale: Pixels) -> Iterator[Regions]:
    """Yield the regions of a (height, width) image, one level at a time.

    Orientation is not estimated: the image is assumed to be upright.
    """
    sigmas = _BASE_SIGMA_PIXELS * 2 ** (np.arange(_LEVELS_PER_OCTAVE + 2) / _LEVELS_PER_OCTAVE)
    image = grayscale.astype(np.float32)
    first_level = _blur_to_sigma(image, _CAMERA_SIGMA_PIXELS, _BASE_SIGMA_PIXELS)
    pixel_size = 1
    # Patches are sampled from the previous octave, which has more detail. The first octave has
    # no predecessor, so it uses the same resolution with half the blur.
    sampling_octave = [_blur_to_sigma(image, _CAMERA_SIGMA_PIXELS, sigma / 2) for sigma in sigmas]
    sampling_zoom = 1
    while min(first_level.shape) >= _MIN_OCTAVE_SIDE_PIXELS:
        octave = [first_level]
        for current_sigma, target_sigma in pairwise(sigmas):
            octave.append(_blur_to_sigma(octave[-1], current_sigma, target_sigma))
        for level, centres, level_offsets in _iter_octave_maxima(octave, sigmas):
            radii = sampling_zoom * sigmas[level] * 2 ** (level_offsets / _LEVELS_PER_OCTAVE)
            circular_regions = Regions(
                image=sampling_octave[level],
                pixel_size=pixel_size / sampling_zoom,
                centres=sampling_zoom * centres,
                shapes=radii[:, None, None] * np.eye(2),
            )
            yield _adapt_shapes(circular_regions)
        sampling_octave = octave
        sampling_zoom = 2
        first_level = np.ascontiguousarray(octave[_LEVELS_PER_OCTAVE][::2, ::2])
        pixel_size *= 2


def _blur_to_sigma(image: Floats, current_sigma: float, target_sigma: float) -> Floats:
    sigma = (target_sigma**2 - current_sigma**2) ** 0.5
    kernel_side = 2 * round(3 * sigma) + 1
    return np.asarray(cv2.GaussianBlur(image, (kernel_side, kernel_side), sigma), np.float32)


def _iter_octave_maxima(
    octave: list[Floats], sigmas: Floats
) -> Iterator[tuple[int, Floats, Floats]]:
    """Yield (level, centres, level offsets) for each inner level of `octave` that has maxima."""
    responses = list(map(_compute_response, octave, sigmas, strict=True))
    dilated = [cv2.dilate(response, np.ones((3, 3), np.uint8)) for response in responses]
    for level in range(1, _LEVELS_PER_OCTAVE + 1):
        adjacent_max = np.maximum(dilated[level - 1], dilated[level + 1])
        neighbourhood_max = np.maximum(adjacent_max, dilated[level])
        centres, level_offsets = _locate_maxima(responses[level - 1 : level + 2], neighbourhood_max)
        if len(centres):
            yield level, centres, level_offsets


def _compute_response(image: Floats, sigma: float) -> Floats:
    """Return the absolute, scale-normalised Hessian determinant: high at blobs and saddles."""
    scale = float(sigma) ** 2
    xx = cv2.Sobel(image, -1, 2, 0, ksize=1, scale=scale)
    yy = cv2.Sobel(image, -1, 0, 2, ksize=1, scale=scale)
    xy = cv2.Sobel(image, -1, 1, 1, ksize=1, scale=scale / 4)
    return np.asarray(cv2.absdiff(cv2.multiply(xx, yy), cv2.multiply(xy, xy)), np.float32)


def _locate_maxima(responses: list[Floats], neighbourhood_max: Floats) -> tuple[Floats, Floats]:
    """Locate the strongest maxima of the middle one of three consecutive `responses`.

    `neighbourhood_max` is the maximum over 3 x 3 pixels of all three. The results are the
    (count, 2) subpixel positions, and the (count,) offsets from the middle level, in levels.
    """
    below, middle, above = responses
    is_maximum = middle >= np.maximum(neighbourhood_max, _MIN_RESPONSE)
    interior = is_maximum[_BORDER_PIXELS:-_BORDER_PIXELS, _BORDER_PIXELS:-_BORDER_PIXELS]
    y, x = np.array(np.divmod(np.flatnonzero(interior), interior.shape[1])) + _BORDER_PIXELS
    strongest = np.argsort(-middle[y, x])[:_MAX_REGIONS_PER_LEVEL]
    y, x = y[strongest], x[strongest]
    peaks = middle[y, x]
    x_offsets = _interpolate_peak(middle[y, x - 1], peaks, middle[y, x + 1])
    y_offsets = _interpolate_peak(middle[y - 1, x], peaks, middle[y + 1, x])
    level_offsets = _interpolate_peak(below[y, x], peaks, above[y, x])
    return np.stack([x + x_offsets, y + y_offsets], axis=1), level_offsets


def _interpolate_peak(before: Floats, peak: Floats, after: Floats) -> Floats:
    """Return the vertex of the parabola through three samples at -1, 0 and 1."""
    return np.asarray((after - before) / (2 * (2 * peak - before - after) + 1e-6))


def _adapt_shapes(regions: Regions) -> Regions:
    """Fit each region's ellipse, and discard the regions that are edges.

    This is Baumberg's iteration: whiten the second moments of the gradients, at constant area.
    """
    x, y, _ = _build_sampling_grid(_SHAPE_PATCH_SIDE - 2)
    window = np.exp(-2 * (x * x + y * y))
    for _ in range(_SHAPE_ITERATIONS):
        patches = regions.sample_patches(_SHAPE_PATCH_SIDE, _SHAPE_PATCH_RADIUS_SIGMAS)
        regions = regions._replace(shapes=regions.shapes @ _compute_whitening(patches, window))
    shapes = regions.shapes
    # For an axis ratio r, the squared Frobenius norm over the determinant is r + 1 / r.
    elongation = np.square(shapes).sum(axis=(1, 2)) / (shapes[:, 0, 0] * shapes[:, 1, 1])
    is_blob = elongation < _MAX_AXIS_RATIO + 1 / _MAX_AXIS_RATIO
    return regions._replace(centres=regions.centres[is_blob], shapes=shapes[is_blob])


def _compute_whitening(patches: Floats, window: Floats) -> Floats:
    """Return (count, 2, 2) square roots of the inverse second-moment matrices of `patches`.

    Each has determinant 1 and is lower triangular, which preserves the vertical direction.
    """
    dx, dy = compute_gradients(patches)
    xx = (dx * dx) @ window + 1e-2
    xy = (dx * dy) @ window
    yy = (dy * dy) @ window + 1e-2
    root_determinant = np.sqrt(np.maximum(xx * yy - xy * xy, 1e-6 * xx * yy))
    stretch = np.sqrt(yy / root_determinant)
    shear = -xy / yy * stretch
    elements: Floats = np.stack([stretch, np.zeros_like(stretch), shear, 1 / stretch], axis=1)
    return elements.reshape(-1, 2, 2)


def compute_gradients(patches: Floats) -> tuple[Floats, Floats]:
    """Return the x and y central differences of (count, side, side) `patches`.

    The border has none, so both results are (count, (side - 2) ** 2).
    """
    dx = patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]
    dy = patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]
    return dx.reshape(len(patches), -1), dy.reshape(len(patches), -1)


@cache
def _build_sampling_grid(side: int) -> Floats:
    """Return (3, side * side) homogeneous points that cover [-1, 1] x [-1, 1], row by row."""
    coordinates = np.linspace(-1, 1, side)
    x, y = np.meshgrid(coordinates, coordinates)
    return np.stack([x, y, np.ones_like(x)]).reshape(3, -1).astype(np.float32)
