"""Find the regions of a picture that least resemble their background, such as a pasted figure.

This needs no network pass: it uses the picture's colours and its map of local descriptors. A
*window* is a rectangle of map elements, as (x, y, width, height).
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from resight.features.base import Features
from resight.media.letterbox import Picture
from resight.media.scaling import get_size, resize_pixels
from resight.numerics.arrays import Floats, Ints, Mask, Pixels, l2_normalise
from resight.numerics.geometry import overlap
from resight.records import Box

# `benchmarks/cutouts.py --split fit --only choices` prints the measurement behind this value.
REGION_COUNT = 4

_MIN_PICTURE_SIDE_PIXELS = 64
_WINDOW_AREA_FRACTIONS = 0.1, 0.17, 0.28
_WINDOW_ASPECT_RATIOS = 0.5, 1.0, 2.0
_SURROUND_ELEMENTS = 2  # the width of the ring around a window
_MAX_WINDOW_OVERLAP = 0.2  # intersection over union of two selected windows
_COLOUR_PIXELS_PER_ELEMENT = 4  # along each axis
_COLOUR_BIN_SIZES = 52, 10, 10  # of 8-bit Y, Cr and Cb
_COLOUR_BIN_OFFSETS = 0, 7, 7  # puts grey at the centre of a bin
_OPAQUE_QUANTILE = 0.6  # of a window's pixels, by how specific their colour is to the window
_MIN_MASK_PIXELS = 20
_CROP_MARGIN_FRACTION = 0.08
_CROP_SIZE = 160, 160  # crops of one size share a network pass
_BACKGROUND_LEVEL = 120


class SalientRegion(NamedTuple):
    box: Box  # in the pixels of the upright full-resolution frame
    pixels: Pixels  # the region resized to a square, with its background replaced by grey


def find_salient_regions(picture: Picture, features: Features) -> list[SalientRegion]:
    """Return up to `REGION_COUNT` distinct regions of `picture`, the most salient first.

    `features` are those of `picture`. Without a dense feature map, there are no regions.
    """
    rows, columns = features.grid_shape
    if not rows or min(get_size(picture.pixels)) < _MIN_PICTURE_SIDE_PIXELS:
        return []
    windows = _list_windows(rows, columns)
    colour_bins = _quantise_colours(picture.pixels, rows, columns)
    histograms = _sum_windows(_count_colours(colour_bins, rows, columns), windows)
    total_histogram = np.bincount(colour_bins.ravel())
    # (windows, bins): the fraction of each colour's pixels that are inside each window.
    colour_fractions = histograms / total_histogram
    pixel_counts = histograms.sum(axis=1)
    colour_specificity = (histograms * colour_fractions).sum(axis=1) / pixel_counts
    cues = [
        colour_specificity - pixel_counts / colour_bins.size,  # less its value by chance
        *_measure_feature_contrast(features.descriptors.reshape(rows, columns, -1), windows),
    ]
    scores = np.sum([(cue - cue.mean()) / (cue.std() + 1e-6) for cue in cues], axis=0)

    regions: list[SalientRegion] = []
    while len(regions) < REGION_COUNT and np.isfinite(scores).any():
        index = int(scores.argmax())
        scores[overlap(windows, windows[index]) > _MAX_WINDOW_OVERLAP] = -np.inf
        opacity = _estimate_opacity(colour_fractions[index][colour_bins], windows[index])
        if np.count_nonzero(is_opaque := opacity > 0.5) >= _MIN_MASK_PIXELS:
            regions.append(_extract_region(picture, opacity, is_opaque))
    return regions


@cache
def _list_windows(rows: int, columns: int) -> Ints:
    """Return the (windows, 4) windows of every size, at every position in the map."""
    sizes = {
        (
            min(columns, max(1, round((fraction * rows * columns * ratio) ** 0.5))),
            min(rows, max(1, round((fraction * rows * columns / ratio) ** 0.5))),
        )
        for fraction in _WINDOW_AREA_FRACTIONS
        for ratio in _WINDOW_ASPECT_RATIOS
    }
    return np.array(
        [
            (x, y, width, height)
            for width, height in sorted(sizes)
            for y in range(rows - height + 1)
            for x in range(columns - width + 1)
        ]
    )


def _sum_windows(values: Floats, windows: Ints) -> Floats:
    """Sum the (rows, columns, channels) `values` over each of `windows`, clipped to the map."""
    rows, columns, channels = values.shape
    integral = np.zeros((rows + 1, columns + 1, channels), np.float32)
    integral[1:, 1:] = values.cumsum(axis=0).cumsum(axis=1)
    left, top = windows[:, :2].clip(0).T
    right, bottom = np.minimum(windows[:, :2] + windows[:, 2:], (columns, rows)).T
    sums: Floats = integral[bottom, right] - integral[top, right]
    sums -= integral[bottom, left] - integral[top, left]
    return sums


def _quantise_colours(pixels: Pixels, rows: int, columns: int) -> Ints:
    """Return a small image of colour bin indices. Every index up to the largest one occurs."""
    size = _COLOUR_PIXELS_PER_ELEMENT * columns, _COLOUR_PIXELS_PER_ELEMENT * rows
    colours = cv2.cvtColor(resize_pixels(pixels, size), cv2.COLOR_RGB2YCrCb).astype(np.intp)
    codes = (colours + _COLOUR_BIN_OFFSETS) // _COLOUR_BIN_SIZES @ (1 << 16, 1 << 8, 1)
    _, bin_indices = np.unique(codes, return_inverse=True)
    return bin_indices


def _count_colours(colour_bins: Ints, rows: int, columns: int) -> Floats:
    """Return the (rows, columns, bins) colour histogram of each map element."""
    bin_count = int(colour_bins.max()) + 1
    row_indices, column_indices = np.indices(colour_bins.shape) // _COLOUR_PIXELS_PER_ELEMENT
    slots = (row_indices * columns + column_indices) * bin_count + colour_bins
    counts = np.bincount(slots.ravel(), minlength=rows * columns * bin_count)
    return counts.reshape(rows, columns, bin_count).astype(np.float32)


def _measure_feature_contrast(feature_map: Floats, windows: Ints) -> list[Floats]:
    """Return the cosine distance of each window to its surround, and to the rest of the map."""
    inner_sums = _sum_windows(feature_map, windows)
    outer_windows = windows + _SURROUND_ELEMENTS * np.array([-1, -1, 2, 2])
    outer_sums = _sum_windows(feature_map, outer_windows), feature_map.sum(axis=(0, 1))
    inner_vectors = l2_normalise(inner_sums)
    return [
        1 - np.einsum("ij,ij->i", inner_vectors, l2_normalise(sums - inner_sums))
        for sums in outer_sums
    ]


def _estimate_opacity(colour_fractions: Floats, window: Ints) -> Floats:
    """Return how certainly each pixel belongs to the figure in `window`, from 0 to 1.

    `colour_fractions` is an image that gives, for each pixel, the fraction of all pixels of its
    colour that are inside `window`.
    """
    x, y, width, height = window * _COLOUR_PIXELS_PER_ELEMENT
    sorted_fractions = np.sort(colour_fractions[y : y + height, x : x + width], axis=None)
    opaque_fraction = sorted_fractions[int(_OPAQUE_QUANTILE * len(sorted_fractions))]
    by_colour = cv2.GaussianBlur((colour_fractions / opaque_fraction).clip(0, 1), (0, 0), 1.2)
    padding = _COLOUR_PIXELS_PER_ELEMENT // 2
    by_position = np.zeros_like(by_colour)
    top, left = max(0, y - padding), max(0, x - padding)
    by_position[top : y + height + padding, left : x + width + padding] = 1.6
    by_position = cv2.GaussianBlur(by_position, (0, 0), _COLOUR_PIXELS_PER_ELEMENT).clip(0, 1)
    return np.asarray(by_colour * by_position, np.float32)


def _extract_region(picture: Picture, opacity: Floats, is_opaque: Mask) -> SalientRegion:
    """Crop `picture` around `is_opaque`, and blend it with grey by `opacity`."""
    height, width = opacity.shape
    bounds = Box(*cv2.boundingRect(is_opaque.astype(np.uint8))).scale_by(1 / width, 1 / height)
    margin = _CROP_MARGIN_FRACTION
    box = Box(-margin, -margin, 1 + 2 * margin, 1 + 2 * margin).inside(bounds)
    # Widen the mask and sharpen its edge, so that the figure keeps its outline.
    alpha = cv2.resize(cv2.dilate(opacity, np.ones((3, 3))), get_size(picture.pixels))
    alpha_crop = Picture(picture.time, alpha, picture.region).crop_to(box.inside(picture.region))
    crop = picture.crop_to(box.inside(picture.region))
    weights = (2.5 * resize_pixels(alpha_crop.pixels, _CROP_SIZE) - 0.25).clip(0, 1)
    figure = resize_pixels(crop.pixels, _CROP_SIZE)
    background = np.full_like(figure, _BACKGROUND_LEVEL)
    return SalientRegion(crop.region, cv2.blendLinear(figure, background, weights, 1 - weights))
