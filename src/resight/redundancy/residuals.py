"""Measure the differences between two images of the same size, without registration.

Compression causes small errors everywhere, and larger ones where the *activity* (edge height plus
motion) is high. An edit causes a large error in a few blocks, or a biased error everywhere.
Errors are in 8-bit levels.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from resight.media.scaling import get_size
from resight.numerics.arrays import Floats, Pixels

_BLOCK_SIZE = (3, 3)  # in pixels of a plane, each 2 image pixels wide, or 4 for chroma
_GRADIENT_KERNEL = np.ones((3, 3), np.uint8)
_EDGE_TOLERANCE = 0.2  # fraction of an edge's height by which resamplers differ
_SAMPLE_COUNT = 6000  # blocks from which a frame's statistics are estimated
_HIGH_ACTIVITY_FRACTION = 0.03  # of the blocks
_MIN_NOISE_LEVELS = 0.25  # caused by rounding alone
_WEAK_EDGE_LEVELS = 10
_MIN_CONTRAST_LEVELS = 40
_FULL_CONTRAST_LEVELS = 160


class Planes(NamedTuple):
    """Y, Cr and Cb, blurred and downsampled so that the noise of single pixels averages out."""

    luma: Pixels
    red: Floats
    blue: Floats


class Residual(NamedTuple):
    """The mean absolute error and the common activity of two planes, for each block."""

    error: Floats
    activity: Floats


def resample_image(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize to `size` with the borders aligned exactly, which `scaling.resize` does not ensure."""
    if get_size(pixels) == size:
        return pixels
    method = cv2.INTER_AREA if size[0] < pixels.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(pixels, size, interpolation=method)


def compute_planes(pixels: Pixels, size: tuple[int, int]) -> Planes:
    """Return the luma at half of `size` and the chroma at a quarter, from RGB `pixels`."""
    half_size = cv2.cvtColor(cv2.pyrDown(resample_image(pixels, size)), cv2.COLOR_RGB2YCrCb)
    luma, *chroma = cv2.split(half_size)
    red, blue = (np.asarray(cv2.pyrDown(plane.astype(np.float32)), np.float32) for plane in chroma)
    return Planes(luma, red, blue)


def compute_residual(first: Pixels, second: Pixels, motion: Pixels | float = 0.0) -> Residual:
    """Compare two uint8 or float32 planes. An edge counts as activity only if both have it."""
    first_edges = cv2.morphologyEx(first, cv2.MORPH_GRADIENT, _GRADIENT_KERNEL)
    second_edges = cv2.morphologyEx(second, cv2.MORPH_GRADIENT, _GRADIENT_KERNEL)
    error = cv2.boxFilter(cv2.absdiff(first, second), cv2.CV_32F, _BLOCK_SIZE)
    edges = np.minimum(first_edges, second_edges)
    activity = cv2.blur(np.add(edges, motion, dtype=np.float32), _BLOCK_SIZE)
    return Residual(np.asarray(error, np.float32), np.asarray(activity, np.float32))


def measure_block_error(residual: Residual) -> float:
    """Return the largest error of a block, less the part that its activity explains."""
    return float(cv2.scaleAdd(residual.activity, -_EDGE_TOLERANCE, residual.error).max())


def measure_outlier_ratio(residual: Residual) -> float:
    """Return the largest error as a multiple of the noise, overall or in the most active blocks."""
    error, activity = map(_subsample_plane, residual)
    is_active = activity >= _compute_quantile(activity, 1 - _HIGH_ACTIVITY_FRACTION)
    noise = max(_compute_quantile(error, 0.9), _compute_quantile(error[is_active], 0.75))
    return float(residual.error.max()) / (noise + _MIN_NOISE_LEVELS)


def measure_contrast(luma: Pixels) -> float:
    """Return the contrast, from 0.25 for a night scene, where small errors matter, to 1."""
    luma_range = max(float(np.ptp(luma)), _MIN_CONTRAST_LEVELS)
    return min(luma_range / _FULL_CONTRAST_LEVELS, 1.0)


def measure_tint(first: Planes, second: Planes) -> float:
    """Return the RMS difference that a pixel's colour predicts: exposure, contrast or hue."""
    first_colours, second_colours = _sample_colours(first), _sample_colours(second)
    mean_colours = (first_colours + second_colours) / 256 - 1
    design = np.column_stack([np.ones(len(mean_colours)), mean_colours, mean_colours[:, 0] ** 2])
    weights = np.linalg.lstsq(design, first_colours - second_colours, rcond=1e-4)[0]
    return float(np.sqrt(np.square(design @ weights).sum(axis=1).mean()))


def measure_sharpening(first: Pixels, second: Pixels) -> float:
    """Return the absolute log gain between strong edges, which compression preserves."""
    edges = [_subsample_plane(cv2.Laplacian(plane, cv2.CV_32F)) for plane in (first, second)]
    weights = np.abs(edges[0] * edges[1]) + 1e-3
    energies = [float(weights @ (values**2 + _WEAK_EDGE_LEVELS**2)) for values in edges]
    return abs(math.log(energies[0] / energies[1])) / 2


def measure_colourfulness(planes: Planes) -> float:
    """Return the largest distance of the chroma from grey."""
    return max(float(np.abs(plane - 128).max()) for plane in (planes.red, planes.blue))


def measure_shift(first: Pixels, second: Pixels) -> float:
    """Return the largest displacement of a border in image pixels, as after a slight crop.

    This is one Lucas-Kanade iteration, for a translation and a scale along each axis.
    """
    height, width = first.shape
    total = np.add(first, second, dtype=np.float32)
    gradient_x = _subsample_plane(cv2.Sobel(total, -1, 1, 0)) / 16
    gradient_y = _subsample_plane(cv2.Sobel(total, -1, 0, 1)) / 16
    difference = np.subtract(_subsample_plane(first), _subsample_plane(second), dtype=np.float32)
    x = _subsample_plane(np.broadcast_to(np.arange(width) / width, first.shape))
    y = _subsample_plane(np.broadcast_to(np.arange(height)[:, None] / height, first.shape))
    jacobian = np.stack(
        [gradient_x * x, gradient_x * (1 - x), gradient_y * y, gradient_y * (1 - y)], axis=1
    )
    hessian = jacobian.T @ jacobian
    # Damping, because the displacement of a border far from all detail is undetermined.
    hessian += np.eye(4) * (0.02 * np.trace(hessian) + len(jacobian) * 0.1)
    displacements = np.linalg.solve(hessian, jacobian.T @ difference)
    return 2 * float(np.abs(displacements).max())


def _sample_colours(planes: Planes) -> Floats:
    """Return (samples, 3) values of Y, Cr and Cb at the resolution of the chroma."""
    luma = np.asarray(cv2.pyrDown(planes.luma.astype(np.float32)))
    return np.stack([_subsample_plane(plane) for plane in (luma, planes.red, planes.blue)], axis=1)


def _subsample_plane(plane: Pixels) -> Floats:
    stride = max(1, round((plane.size / _SAMPLE_COUNT) ** 0.5))
    return plane[::stride, ::stride].ravel()


def _compute_quantile(values: Floats, fraction: float) -> float:
    index = int(fraction * (len(values) - 1))
    return float(np.partition(values, index)[index])
