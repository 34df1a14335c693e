"""Features that tell which of two encodings of one image is the later generation.

File size and pixel count do not tell: an enlargement has more of both. But a codec drops weak
coefficients, an enlargement adds no high frequencies, and a JPEG's coefficients lie within half a
quantiser step of its source's. So the features compare 8 x 8 block DCTs, for boosted trees.

The *candidate* is the file whose features are computed, and the *reference* is the other file.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from resight.media.scaling import get_size
from resight.numerics.arrays import Floats, Mask, Pixels
from resight.redundancy.frame_pairs import TimedFrame
from resight.redundancy.residuals import resample_image
from resight.redundancy.source_file import JpegGrid, SourceFile

FREQUENCIES = np.add.outer(np.arange(8), np.arange(8)).ravel()  # u + v of each coefficient
_BAND_MASKS = [np.digitize(FREQUENCIES, (1, 3, 5, 8, 11)) == band for band in range(6)]
_COSINES = np.array(cv2.dct(np.eye(8, dtype=np.float32), flags=cv2.DCT_ROWS))
DCT_BASIS = np.kron(_COSINES, _COSINES)
ROUNDING_VARIANCE = 0.1  # of a coefficient, from rounding pixels to 8 bits
_QUANTISATION_FEATURES = "step", "kept error", "dropped error", "within a tenth", "beyond a half"


class BlockSample(NamedTuple):
    """DCT coefficients, of shape (2, blocks, 64): the candidate's, then the reference's."""

    luma: Floats
    chroma: Floats
    change: Floats  # of the luma, since the previous frame


def sample_blocks(
    frames: Sequence[TimedFrame],
    previous_frames: Sequence[TimedFrame],
    grid: JpegGrid | None,
    block_count: int,
) -> BlockSample:
    """Sample up to `block_count` blocks on the candidate's `grid`, at the candidate's size.

    `frames` holds the candidate's frame and the reference's. `previous_frames` may be empty.
    """
    size = get_size(frames[0].pixels)
    width, height = size
    left, top = (grid.left, grid.top) if grid else (0, 0)
    column_count = max(1, (width - left) // 8)
    row_count = max(1, (height - top) // 8)
    rng = np.random.default_rng(frames[0].index)
    block_indices = rng.permutation(column_count * row_count)[:block_count, None]
    rows = (top + block_indices // column_count * 8 + np.arange(64) // 8).clip(max=height - 1)
    columns = (left + block_indices % column_count * 8 + np.arange(64) % 8).clip(max=width - 1)
    pixel_indices = rows * width + columns

    def compute_coefficients(pixels: Pixels) -> Floats:
        rgb = resample_image(pixels, size).reshape(-1, 3).take(pixel_indices, 0).astype(np.float32)
        planes = np.asarray(cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)))
        coefficients: Floats = planes @ DCT_BASIS
        return coefficients

    coefficients = np.stack([compute_coefficients(frame.pixels) for frame in frames])
    luma = coefficients[:, 0]
    previous_luma = [compute_coefficients(frame.pixels)[0] for frame in previous_frames]
    change = luma - (previous_luma or luma)
    luma[:, :, 0] -= 128 * 8  # JPEG's level shift, in the DC coefficient
    chroma = np.concatenate([coefficients[:, 1], coefficients[:, 2]], axis=1)
    return BlockSample(luma, chroma, change)


def compute_generation_features(
    samples: list[BlockSample], candidate: SourceFile, pixel_count: int
) -> dict[str, float]:
    """Return the features of `candidate`, whose frames have `pixel_count` pixels in total."""
    blocks = BlockSample(*(np.concatenate(parts, axis=1) for parts in zip(*samples, strict=True)))
    features = {
        "bits a pixel": math.log(8 * candidate.coded_byte_count / pixel_count),
        "lossless": float(candidate.is_lossless),
        "palette": float(candidate.has_palette),
        "jpeg": float(candidate.grid is not None),
    }
    for plane, (actual, reference) in blocks._asdict().items():
        for index, band in enumerate(_BAND_MASKS):
            for name, value in _compare_spectra(actual[:, band], reference[:, band]).items():
                features[f"{plane} {name} {index}"] = value
    for index, band in enumerate(_BAND_MASKS[:5]):
        values = _measure_quantisation(blocks.luma, candidate.grid, band)
        for name, value in zip(_QUANTISATION_FEATURES, values, strict=True):
            features[f"{name} {index}"] = value
    return features


def _compare_spectra(actual: Floats, reference: Floats) -> dict[str, float]:
    equalised = reference * _estimate_gains(actual, reference)
    error = compute_energy(actual - equalised)
    is_weak = np.square(actual + equalised) < 16 * error
    return {
        "energy": math.log(compute_energy(actual)),
        "gain": math.log(compute_energy(actual) / compute_energy(reference)),
        "error": math.log(error),
        "weak gain": math.log(compute_energy(actual[is_weak]) / compute_energy(equalised[is_weak])),
        "zeros": float(np.mean(np.abs(actual) < 0.7) - np.mean(np.abs(reference) < 0.7)),
    }


def _measure_quantisation(luma: Floats, grid: JpegGrid | None, band: Mask) -> list[float]:
    """Return the values of `_QUANTISATION_FEATURES`, which are 0 unless the candidate is a JPEG.

    In quantiser steps, the error against a JPEG's source is uniform up to 0.5. The error against
    a file that was made from the JPEG is not.
    """
    if grid is None:
        return [0.0] * len(_QUANTISATION_FEATURES)
    steps = grid.steps.ravel()[band]
    actual, reference = luma[0][:, band], luma[1][:, band]
    errors = np.abs(actual - reference * _estimate_gains(actual, reference)) / steps
    is_nonzero = np.abs(actual) > steps / 2
    uniform_energy = 100 / 12
    return [
        math.log(steps.mean()),
        math.log(compute_energy(10 * errors[is_nonzero]) / uniform_energy),
        math.log(compute_energy(10 * errors[~is_nonzero]) / uniform_energy),
        float(np.sum((errors < 0.1) & is_nonzero) / (is_nonzero.sum() + 1)),
        float(np.sum((errors > 0.55) & is_nonzero) / (is_nonzero.sum() + 1)),
    ]


def _estimate_gains(actual: Floats, reference: Floats) -> Floats:
    """Return the gain of a resampler or blur at each frequency, from the strong coefficients."""
    weights = np.abs(actual * reference) + 1e-3
    actual_energy = (weights * (actual**2 + ROUNDING_VARIANCE)).sum(axis=0)
    reference_energy = (weights * (reference**2 + ROUNDING_VARIANCE)).sum(axis=0)
    return np.asarray(np.sqrt(actual_energy / reference_energy).clip(0.25, 4))


def compute_energy(values: Floats) -> float:
    """Return the mean square of `values`, plus the variance that rounding gives."""
    return float(np.square(values).sum()) / max(values.size, 1) + ROUNDING_VARIANCE
