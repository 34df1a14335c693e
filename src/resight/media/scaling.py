"""Resize images quickly and without aliasing.

A size is (width, height) in pixels, and an area is a number of pixels.
"""

import math

import cv2

from resight.numerics.arrays import Pixels

_MAX_UNSCALED_AREA_RATIO = 2.1  # a smaller reduction of the area is not worth its time


def get_size(pixels: Pixels) -> tuple[int, int]:
    """Return the (width, height) of `pixels`."""
    return pixels.shape[1], pixels.shape[0]


def scale_size_to_area(size: tuple[float, float], area: float) -> tuple[int, int]:
    """Return the size that has the aspect ratio of `size` and about `area` pixels."""
    width, height = size
    scale = math.sqrt(area / (width * height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def fit_size_within_area(size: tuple[float, float], area: float) -> tuple[int, int]:
    """Scale `size` down to about `area` pixels. A smaller size is not scaled up."""
    width, height = size
    return scale_size_to_area(size, min(area, width * height))


def compute_working_size(size: tuple[int, int], area: float) -> tuple[int, int]:
    """Scale `size` down to about `area` pixels, unless it has at most about twice that area."""
    width, height = size
    if width * height <= _MAX_UNSCALED_AREA_RATIO * area:
        return size
    return scale_size_to_area(size, area)


def resize_pixels(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Return `pixels` resized to `size`, or `pixels` itself if it already has that size."""
    # OpenCV's area filter is fast only at integer factors, so halve with it and finish bilinearly.
    target_width, target_height = size
    while True:
        width, height = get_size(pixels)
        factor_x = 2 if width >= 2 * target_width else 1
        factor_y = 2 if height >= 2 * target_height else 1
        if factor_x == factor_y == 1:
            return pixels if (width, height) == size else cv2.resize(pixels, size)
        reduced_width, reduced_height = width // factor_x, height // factor_y
        trimmed = pixels[: reduced_height * factor_y, : reduced_width * factor_x]
        pixels = cv2.resize(trimmed, (reduced_width, reduced_height), interpolation=cv2.INTER_AREA)


def compute_retained_fraction(length: int, resized_length: int) -> float:
    """Return the fraction of a side of `length` pixels that survives `resize_pixels`.

    Each halving on the way to `resized_length` drops the last pixel of an odd length.
    """
    factor = 1
    while length // factor >= 2 * resized_length:
        factor *= 2
    return length // factor * factor / length


def shrink_to_area(pixels: Pixels, area: float) -> Pixels:
    """Downscale `pixels` to about `area` pixels. A smaller image is returned unchanged."""
    return resize_pixels(pixels, fit_size_within_area(get_size(pixels), area))


def resize_to_working_size(pixels: Pixels, area: float) -> Pixels:
    """Downscale `pixels` to the size that `compute_working_size` gives for `area`."""
    return resize_pixels(pixels, compute_working_size(get_size(pixels), area))


def to_grayscale(pixels: Pixels) -> Pixels:
    """Convert RGB `pixels` to shape (height, width). Grayscale input is returned unchanged."""
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
