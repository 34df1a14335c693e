"""RootSIFT descriptors of Hessian-Affine regions.

A SIFT descriptor is a histogram of gradient orientations in 4 x 4 spatial bins of a patch.
RootSIFT is its element-wise square root, L2-normalised.
"""

from functools import cache

import cv2
import numpy as np

from resight.features.hessian_affine import compute_gradients, find_regions
from resight.numerics.arrays import Floats, Pixels, l2_normalise

_PATCH_SIDE = 22  # samples per side
_PATCH_RADIUS_SIGMAS = 7.5
_SPATIAL_BINS = 4  # per side
_ORIENTATION_BINS = 8
_DESCRIPTOR_DIMS = _SPATIAL_BINS * _SPATIAL_BINS * _ORIENTATION_BINS
_MAX_BIN_VALUE = 0.2  # Lowe's limit on the influence of a single strong edge
_BATCH_SIZE = 256  # patches; the intermediate arrays of a batch fit in the CPU cache


def to_root_sift(histograms: Floats) -> Floats:
    """Convert (count, 128) SIFT descriptors to RootSIFT: the dot product is a Hellinger kernel."""
    return l2_normalise(np.sqrt(histograms))


def describe_regions(grayscale: Pixels) -> tuple[Floats, Floats]:
    """Detect and describe the regions of a (height, width) image.

    The results are the (count, 2) positions in pixels and the (count, 128) RootSIFT descriptors.
    """
    positions = [np.zeros((0, 2), np.float32)]
    histograms: list[Floats] = [np.zeros((0, _DESCRIPTOR_DIMS), np.float32)]
    for regions in find_regions(grayscale):
        if not len(regions.centres):
            continue
        positions.append((regions.centres * regions.pixel_size).astype(np.float32))
        patches = regions.sample_patches(_PATCH_SIDE, _PATCH_RADIUS_SIGMAS)
        for start in range(0, len(patches), _BATCH_SIZE):
            histograms.append(_compute_sift(patches[start : start + _BATCH_SIZE]))
    return np.vstack(positions), to_root_sift(np.vstack(histograms))


def _compute_sift(patches: Floats) -> Floats:
    """Return the (count, 128) SIFT descriptors of (count, side, side) `patches`."""
    planes = _split_gradients_by_orientation(patches)
    patch_count, plane_count, sample_count = planes.shape
    spatial_weights = _compute_spatial_weights(patches.shape[1] - 2)
    bins = planes.reshape(-1, sample_count) @ spatial_weights
    bins = bins.reshape(patch_count, plane_count, -1)
    bins[:, :2] += bins[:, _ORIENTATION_BINS:]  # orientation wraps around
    histograms = bins[:, :_ORIENTATION_BINS].transpose(0, 2, 1).reshape(patch_count, -1)
    return np.minimum(l2_normalise(histograms), _MAX_BIN_VALUE)


def _split_gradients_by_orientation(patches: Floats) -> Floats:
    """Divide each gradient's magnitude linearly between the two nearest orientation bins.

    The result is (count, 10, samples). Planes 8 and 9 hold the overflow at 360 degrees, and
    belong to bins 0 and 1.
    """
    magnitudes, angles = cv2.cartToPolar(*compute_gradients(patches))
    orientations = np.asarray(angles, np.float32) * np.float32(_ORIENTATION_BINS / (2 * np.pi))
    lower_bins = orientations.astype(np.int32)
    upper_fractions = orientations - lower_bins.astype(np.float32)
    upper_magnitudes = np.asarray(magnitudes, np.float32) * upper_fractions
    patch_count, sample_count = orientations.shape
    planes = np.zeros((patch_count, _ORIENTATION_BINS + 2, sample_count), np.float32)
    patch_offsets = planes[0].size * np.arange(patch_count)[:, None]
    flat_indices = lower_bins * sample_count + np.arange(sample_count) + patch_offsets
    planes.ravel()[flat_indices] = magnitudes - upper_magnitudes
    planes.ravel()[flat_indices + sample_count] = upper_magnitudes
    return planes


@cache
def _compute_spatial_weights(side: int) -> Floats:
    """Return (side * side, 16) bilinear weights of samples in bins, times a Gaussian window."""
    # Both are in units of the bin width, from the centre of the patch.
    sample_positions = np.linspace(-1, 1, side)[:, None] * (_SPATIAL_BINS + 0.5) / 2
    bin_centres = np.arange(_SPATIAL_BINS) - (_SPATIAL_BINS - 1) / 2
    axis_weights = (1 - np.abs(sample_positions - bin_centres)).clip(0)
    axis_weights *= np.exp(-(sample_positions**2) / (2 * (_SPATIAL_BINS / 2) ** 2))
    return np.kron(axis_weights, axis_weights).astype(np.float32)
