"""Features that say how well a plain resize and re-encode of one file reproduces another.

Tiles of the other file are resampled with common kernels and, if the candidate is a JPEG, quantised
with its table. A plain re-encode matches that prediction. A sharpened export exceeds it at edges,
a denoised export falls short of it in flat areas, and an original has detail that it cannot give.
"""

import math

import cv2
import numpy as np
from PIL import Image

from resight.media.scaling import get_size
from resight.numerics.arrays import Floats, Pixels
from resight.redundancy.generation import DCT_BASIS, FREQUENCIES, ROUNDING_VARIANCE, compute_energy
from resight.redundancy.source_file import JpegGrid

TILE_SIZE = 64
# The last kernel has the flattest passband, so gains are measured against it.
KERNELS = (
    Image.Resampling.BOX,
    Image.Resampling.BILINEAR,
    Image.Resampling.HAMMING,
    Image.Resampling.BICUBIC,
    Image.Resampling.LANCZOS,
)
KERNEL_RADIUS = 3
BAND_MASKS = [np.digitize(FREQUENCIES, (1, 3, 5, 8)) == band for band in range(1, 5)]
LOW_BAND_GAIN_INDEX = len(KERNELS) + 2  # in the result of `compute_resampling_features`
ACTIVITY_EDGES = 2, 5, 12  # root mean square of a block's AC coefficients
MAGNITUDE_EDGES = 3, 6, 12, 24, 48, 96  # of a single coefficient


def sample_tiles(
    candidate: Pixels, other: Pixels, grid: JpegGrid | None, tile_count: int, seed: int
) -> Floats:
    """Return luma DCT coefficients of up to `tile_count` tiles on the block grid of `candidate`.

    The shape is (1 + len(KERNELS), blocks, 64): `candidate`, then `other` through each kernel.
    """
    width, height = get_size(candidate)
    left, top = grid[1:] if grid else (0, 0)
    columns, rows = (width - left) // TILE_SIZE, (height - top) // TILE_SIZE
    tile_indices = np.random.default_rng(seed).permutation(columns * rows)[:tile_count]
    tiles = np.empty((1 + len(KERNELS), len(tile_indices), TILE_SIZE, TILE_SIZE), np.float32)
    scale = np.divide(get_size(other), (width, height))
    for index, tile_index in enumerate(tile_indices):
        x, y = left + tile_index % columns * TILE_SIZE, top + tile_index // columns * TILE_SIZE
        tiles[0, index] = _convert_to_luma(candidate[y : y + TILE_SIZE, x : x + TILE_SIZE])
        tiles[1:, index] = _resample_tile(other, scale * (x, y), scale)
    blocks = tiles.reshape(len(tiles), -1, 8, TILE_SIZE // 8, 8).swapaxes(2, 3)
    return np.asarray((blocks.reshape(len(tiles), -1, 64) - 128) @ DCT_BASIS)


def _resample_tile(pixels: Pixels, origin: Floats, scale: Floats) -> list[Floats]:
    """Resample the tile at `origin` (x, y), with `scale` source pixels for each output pixel."""
    margin = KERNEL_RADIUS * scale.clip(min=1) + 1
    end = np.minimum(origin + TILE_SIZE * scale, get_size(pixels))
    left, top = start = (origin - margin).clip(min=0).astype(int)
    right, bottom = (end + margin).astype(int)
    crop = Image.fromarray(_convert_to_luma(pixels[top:bottom, left:right]))
    box = (*(origin - start), *(end - start))
    kernels = KERNELS if (scale != 1).any() else KERNELS[:1]  # all are equal without a resize
    return [np.asarray(crop.resize((TILE_SIZE, TILE_SIZE), kernel, box)) for kernel in kernels]


def _convert_to_luma(pixels: Pixels) -> Floats:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.float32)


def compute_resampling_features(coefficients: Floats, grid: JpegGrid | None) -> list[float]:
    """Return the features of the candidate, from `coefficients` as `sample_tiles` returns them."""
    actual, predictions = coefficients[0], coefficients[1:]
    errors = np.log([compute_energy(actual - prediction) for prediction in predictions])
    source, reference = predictions[errors.argmin()], predictions[-1]
    steps = grid.steps.ravel() if grid else np.ones(64, np.float32)
    expected = np.rint(source / steps) * steps if grid else source
    features = [errors.min(), *(errors - errors.min())]
    features.append(math.log(compute_energy(actual[:, 0] - expected[:, 0])))
    activity_levels = np.digitize(np.sqrt(np.square(source[:, 1:]).mean(axis=1)), ACTIVITY_EDGES)
    for band in BAND_MASKS:
        actual_band, expected_band = actual[:, band], expected[:, band]
        step_errors = (actual_band - source[:, band]) / steps[band]
        features.append(_compute_gain(actual_band, reference[:, band]))
        features.append(_compute_gain(reference[:, band], actual_band))
        for level in range(len(ACTIVITY_EDGES) + 1):
            rows = activity_levels == level
            features += _compare_blocks(actual_band[rows], expected_band[rows], step_errors[rows])
    for band in (BAND_MASKS[0], BAND_MASKS[1] | BAND_MASKS[2]):
        actual_band, expected_band = actual[:, band], expected[:, band]
        magnitude_levels = np.digitize(np.abs(source[:, band]), MAGNITUDE_EDGES)
        for level in range(len(MAGNITUDE_EDGES) + 1):
            mask = magnitude_levels == level
            features.append(_compute_gain(actual_band[mask], expected_band[mask]))
    return features


def _compare_blocks(actual: Floats, expected: Floats, step_errors: Floats) -> list[float]:
    return [
        _compute_gain(actual, expected),
        math.log(compute_energy(actual) / compute_energy(expected)),
        math.log(compute_energy(actual - expected)),
        math.log(compute_energy(10 * step_errors)),
    ]


def _compute_gain(output: Floats, signal: Floats) -> float:
    """Return the least-squares gain from `signal` to `output`, minus 1; 0 without a signal."""
    damping = ROUNDING_VARIANCE * signal.size + 1
    return float(((output - signal) * signal).sum() / (np.square(signal).sum() + damping))
