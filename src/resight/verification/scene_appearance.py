"""Measure the colours and the texture of a thumbnail, for the scene model.

Neither measure depends on the position of a pixel, so both tolerate a pan or a rotation.
"""

from functools import cache

import cv2
import numpy as np

from resight.media.scaling import resize_pixels, to_grayscale
from resight.numerics.arrays import Floats, Ints, Pixels, l2_normalise

_LUMA_BIN_COUNT = 6
_CHROMA_BIN_COUNT = 13  # odd, so that grey is the centre of a bin
COLOUR_DIMENSIONS = _LUMA_BIN_COUNT * _CHROMA_BIN_COUNT**2
_COLOUR_SIZE = 48, 36  # width and height in pixels
# Chroma bins are narrow within about this many levels of grey, where most pixels are.
_LINEAR_CHROMA_LEVELS = 8
_MAX_CHROMA_LEVELS = 100
_BIN_SMOOTHING_SIGMA = 0.5  # in bins

_TEXTURE_SIZE = 96, 72  # fits within the smallest thumbnails
_CONTRAST_LIMITS = [1, 3, 7, 15, 31, 63]  # grey levels within 3 x 3 pixels
_STROKE_FILTER_SIDE = 7  # a median filter of this size removes text and lines


def compute_colour_vector(pixels: Pixels) -> Floats:
    """Return the square root of the YCrCb histogram of RGB `pixels`, as a unit vector.

    The dot product of two such (COLOUR_DIMENSIONS,) vectors is the Bhattacharyya coefficient.
    """
    converted: Pixels = cv2.cvtColor(resize_pixels(pixels, _COLOUR_SIZE), cv2.COLOR_RGB2YCrCb)
    levels: Ints = converted.reshape(-1, 3).astype(np.intp)
    luma_weights, chroma_weights = _build_bin_weights()
    luma, red, blue = levels.T
    luma_and_red = luma_weights[luma, :, None] * chroma_weights[red, None, :]
    histogram = luma_and_red.reshape(len(levels), -1).T @ chroma_weights[blue]
    return l2_normalise(np.sqrt(histogram.ravel()))


@cache
def _build_bin_weights() -> tuple[Floats, Floats]:
    """Return the (256, bins) weights with which a luma level and a chroma level enter each bin."""
    levels = np.arange(256)
    chroma_range = np.arcsinh(_MAX_CHROMA_LEVELS / _LINEAR_CHROMA_LEVELS)
    chroma = np.arcsinh((levels - 128) / _LINEAR_CHROMA_LEVELS) / chroma_range

    def compute_weights(positions: Floats, bin_count: int) -> Floats:
        distances = positions[:, None] * bin_count - (np.arange(bin_count) + 0.5)
        weights = np.exp(-0.5 * (distances / _BIN_SMOOTHING_SIGMA) ** 2)
        weights[weights < 1e-4] = 0  # subnormal products are slow
        normalised: Floats = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        return normalised

    return (
        compute_weights(levels / 255, _LUMA_BIN_COUNT),
        compute_weights((chroma.clip(-1, 1) + 1) / 2, _CHROMA_BIN_COUNT),
    )


def measure_graphic_features(pixels: Pixels, colour_vector: Floats) -> Floats:
    """Return the features that separate documents, slides and icons from camera pictures.

    A graphic consists of flat areas and sharp edges, whereas a camera records gradual shading.
    `colour_vector` is the result of `compute_colour_vector` for the RGB `pixels`.
    """
    grayscale = resize_pixels(to_grayscale(pixels), _TEXTURE_SIZE)
    background: Pixels = cv2.medianBlur(grayscale, _STROKE_FILTER_SIDE)
    colour_fractions = np.square(colour_vector).reshape(_LUMA_BIN_COUNT, -1)
    level_counts = np.bincount(background.ravel().astype(np.intp) // 4, minlength=3)
    colour_features = colour_vector.sum(), colour_fractions.sum(axis=0).max(), background.mean()
    parts: list[Floats] = [
        _compute_contrast_fractions(grayscale),
        _compute_contrast_fractions(background),
        np.sort(level_counts)[-3:] / background.size,
        np.array(colour_features, np.float64),
    ]
    features: Floats = np.concatenate(parts)
    return features


def _compute_contrast_fractions(grayscale: Pixels) -> Floats:
    """Return the fraction of the pixels whose local contrast is at most each limit."""
    contrasts: Pixels = cv2.morphologyEx(grayscale, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    cumulative_counts = np.bincount(contrasts.ravel().astype(np.intp), minlength=256).cumsum()
    fractions: Floats = cumulative_counts[_CONTRAST_LIMITS] / contrasts.size
    return fractions
