"""Detect keypoints, match them between two images, and fit an affine transform to the matches.

All positions are in the pixel coordinates of the image in which the keypoints were detected.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from resight.features.rootsift import to_root_sift
from resight.media.scaling import get_size, resize_pixels, scale_size_to_area, to_grayscale
from resight.numerics.arrays import Floats, Ints, Mask, Pixels

_NORMALISED_AREA_PIXELS = 288 * 216
_NORMALISED_KEYPOINT_COUNT = _NORMALISED_AREA_PIXELS // 160
_ORB_KEYPOINT_COUNT = 320
# Corner contrasts in grey levels. The first is faster, and the second suits smooth images.
_FAST_THRESHOLDS = 24, 7
_MIN_ORB_KEYPOINT_FRACTION = 0.85
_MAX_AREA_ENLARGEMENT = 4
_MAX_BRIGHTNESS_GAIN = 6.0
_MAX_DISTANCE_RATIO = 0.9  # of the nearest descriptor to the second nearest (Lowe's ratio test)
_MAX_MATCH_COUNT = 250
_INLIER_TOLERANCE_FRACTION = 0.012  # of the target's diagonal
_MAX_POSE_DEVIATION = 0.6  # of the complex ratio of two matches' rotation and scale, from 1
_TOLERANCE_PER_DISTANCE = 0.2  # a hypothesis from one match is less exact far from that match
REFINED_HYPOTHESIS_COUNT = 4
_MIN_INLIER_COUNT = 4
_MAX_ANISOTROPY = 2.5  # ratio of the singular values of a transform


class Keypoints(NamedTuple):
    """The keypoints of an image. As complex numbers, they rotate and scale by multiplication."""

    positions: np.ndarray[tuple[int], np.dtype[np.complex64]]  # x + iy
    poses: np.ndarray[tuple[int], np.dtype[np.complex64]]  # diameter * exp(i * orientation)
    descriptors: Floats  # (keypoints, dimensions) unit vectors
    size: tuple[int, int]  # (width, height) of the image


class GeometricFit(NamedTuple):
    matrix: Floats  # (3, 3) from the query's pixel coordinates to the target's
    query_points: Floats  # (inliers, 2)
    target_points: Floats  # (inliers, 2)

    @property
    def inlier_count(self) -> int:
        return len(self.query_points)


def find_keypoints(pixels: Pixels, count: int = 500) -> Keypoints:
    """Detect about `count` SIFT keypoints in `pixels` at most, with RootSIFT descriptors."""
    # The contrast threshold is low so that dark or hazy images have keypoints too.
    detector = cv2.SIFT.create(count, contrastThreshold=0.02)
    points, histograms = detector.detectAndCompute(to_grayscale(pixels), None)
    descriptors = to_root_sift(np.asarray(histograms if points else np.zeros((0, 128)), np.float32))
    return _convert_keypoints(points, descriptors, get_size(pixels))


def _find_orb_keypoints(grayscale: Pixels, count: int) -> Keypoints:
    detector = cv2.ORB.create(count, scaleFactor=1.25, nlevels=8, edgeThreshold=15, patchSize=25)
    for threshold in _FAST_THRESHOLDS:
        detector.setFastThreshold(threshold)
        points, codes = detector.detectAndCompute(grayscale, None)
        if len(points) >= _MIN_ORB_KEYPOINT_FRACTION * count:
            break
    bits = np.unpackbits(np.asarray(codes if points else np.zeros((0, 32)), np.uint8), axis=1)
    # The dot product of centred bits is linear in their Hamming distance.
    descriptors = (bits - np.float32(0.5)) * np.float32(2 / bits.shape[1] ** 0.5)
    return _convert_keypoints(points, descriptors, get_size(grayscale))


def _convert_keypoints(
    points: Sequence[cv2.KeyPoint], descriptors: Floats, size: tuple[int, int]
) -> Keypoints:
    attributes = np.array([(*point.pt, point.size, point.angle) for point in points])
    x, y, diameters, degrees = attributes.reshape(-1, 4).T
    positions = x + 1j * y
    poses = diameters * np.exp(1j * np.radians(degrees))
    return Keypoints(positions.astype(np.complex64), poses.astype(np.complex64), descriptors, size)


def find_normalised_keypoints(pixels: Pixels, use_orb: bool = False) -> Keypoints:
    """Detect keypoints after normalising the resolution and brightness of `pixels`.

    A small or dark copy then has as many as its original. ORB is much faster than SIFT, but
    tolerates less change of viewpoint.
    """
    grayscale = to_grayscale(pixels)
    width, height = get_size(pixels)
    area = min(_NORMALISED_AREA_PIXELS, _MAX_AREA_ENLARGEMENT * width * height)
    resized = resize_pixels(grayscale, scale_size_to_area((width, height), area))
    gain = min(_MAX_BRIGHTNESS_GAIN, 255 / max(1, int(grayscale.max())))
    normalised = cv2.convertScaleAbs(resized, alpha=gain)
    if use_orb:
        return _find_orb_keypoints(normalised, _ORB_KEYPOINT_COUNT)
    return find_keypoints(normalised, _NORMALISED_KEYPOINT_COUNT)


def mirror_keypoints(keypoints: Keypoints) -> Keypoints:
    """Derive the SIFT keypoints of an image's horizontal mirror image, without detecting again."""
    # A descriptor is 4 x 4 cells of 8 orientation bins, aligned with the keypoint's orientation.
    # Mirroring reverses the order of the rows and negates the bins' angles.
    histograms = keypoints.descriptors.reshape(-1, 4, 4, 8)
    negated_bins = -np.arange(8)
    mirrored_histograms = histograms[:, ::-1, :, negated_bins]
    return keypoints._replace(
        positions=keypoints.size[0] - 1 - keypoints.positions.conj(),
        poses=-keypoints.poses.conj(),
        descriptors=mirrored_histograms.reshape(-1, 128),
    )


def fit_geometry(
    query: Keypoints, target: Keypoints, refined_count: int = REFINED_HYPOTHESIS_COUNT
) -> GeometricFit | None:
    """Return the affine transform from `query` to `target` with the most inliers, if any.

    This is RANSAC with a sample size of one: two matched keypoints with size and orientation
    determine a similarity transform. Every match is tried as a hypothesis, so the result is
    deterministic. The best `refined_count` hypotheses are then refined into affine transforms.
    """
    if min(len(query.positions), len(target.positions)) < 3:
        return None
    query_indices, target_indices = _match_descriptors(query, target)
    query_positions = query.positions[query_indices]
    target_positions = target.positions[target_indices]
    pose_ratios = target.poses[target_indices] / query.poses[query_indices]  # rotation and scale
    tolerance = _INLIER_TOLERANCE_FRACTION * float(np.hypot(*target.size))

    # In these (matches, matches) arrays, row i tests every match against hypothesis i.
    predicted_offsets = pose_ratios[:, None] * (query_positions - query_positions[:, None])
    actual_offsets = target_positions - target_positions[:, None]
    errors = np.abs(predicted_offsets - actual_offsets)
    max_errors = tolerance + _TOLERANCE_PER_DISTANCE * np.abs(predicted_offsets)
    has_similar_pose = np.abs(pose_ratios / pose_ratios[:, None] - 1) < _MAX_POSE_DEVIATION
    is_inlier = has_similar_pose & (errors < max_errors)

    query_points = np.stack([query_positions.real, query_positions.imag], axis=1)
    target_points = np.stack([target_positions.real, target_positions.imag], axis=1)
    ranked_hypotheses = np.argsort(-is_inlier.sum(axis=1), kind="stable")
    fits = (
        _fit_affine(query_points, target_points, is_inlier[row], has_similar_pose[row], tolerance)
        for row in ranked_hypotheses[:refined_count]
    )
    return max(filter(None, fits), key=lambda fit: fit.inlier_count, default=None)


def _match_descriptors(query: Keypoints, target: Keypoints) -> tuple[Ints, Ints]:
    """Return the query and target indices of mutual nearest neighbours that pass the ratio test.

    The most distinctive match comes first, and each query position has at most one match.
    """
    similarities = query.descriptors @ target.descriptors.T
    rows = np.arange(len(similarities))
    nearest = similarities.argmax(axis=1)
    best_similarities = similarities[rows, nearest]
    is_mutual = best_similarities >= similarities.max(axis=0)[nearest]
    similarities[rows, nearest] = 0
    second_similarities = similarities.max(axis=1)
    # Between unit vectors, 1 - similarity is half of the squared distance.
    squared_ratios = (1 - best_similarities) / np.maximum(1 - second_similarities, 1e-6)
    matches = np.flatnonzero(is_mutual & (squared_ratios < _MAX_DISTANCE_RATIO**2))
    matches = matches[np.argsort(squared_ratios[matches])]
    # SIFT can report one position several times, with different orientations.
    _, first_occurrences = np.unique(query.positions[matches], return_index=True)
    matches = matches[np.sort(first_occurrences)][:_MAX_MATCH_COUNT]
    return matches, nearest[matches]


def _fit_affine(
    query_points: Floats, target_points: Floats, is_inlier: Mask, is_allowed: Mask, tolerance: float
) -> GeometricFit | None:
    """Alternate a least-squares fit with selecting inliers, under a shrinking tolerance.

    The points are (matches, 2). `is_inlier` marks the initial inliers, and `is_allowed` the matches
    that may become inliers. `tolerance` is in the target's pixels.
    """
    design_matrix = np.column_stack([query_points, np.ones(len(query_points))])
    for tolerance_factor in (3, 1.5, 1):
        if is_inlier.sum() < _MIN_INLIER_COUNT:
            return None
        solution = np.linalg.lstsq(design_matrix[is_inlier], target_points[is_inlier])[0]  # (3, 2)
        errors = np.linalg.norm(design_matrix @ solution - target_points, axis=1)
        is_inlier = is_allowed & (errors < tolerance_factor * tolerance)
    linear_part = solution[:2]
    max_scale, min_scale = np.linalg.svd(linear_part, compute_uv=False)
    is_implausible = np.linalg.det(linear_part) <= 0 or max_scale > _MAX_ANISOTROPY * min_scale
    if is_inlier.sum() < _MIN_INLIER_COUNT or is_implausible:
        return None
    matrix = np.vstack([solution.T, [0, 0, 1]])
    return GeometricFit(matrix, query_points[is_inlier], target_points[is_inlier])
