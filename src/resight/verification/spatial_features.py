"""Compute the classifier's features that compare two registered pictures.

A copy agrees with its source to a fraction of a pixel, except under overlays, and one of the two
contains the other. A second shot is shifted, and differs slightly wherever something moved. Two
slides or icons agree in their flat areas and differ in their detail.

Feature names are keys in the models, and each is explained where it is computed.
`agreement_maps` defines detail, patch and residual.
"""

import math

import cv2
import numpy as np

from resight.numerics.arrays import Floats, Mask
from resight.numerics.geometry import get_corners, project_points
from resight.verification.agreement_maps import AgreementMaps
from resight.verification.canvas import Canvas, Registration
from resight.verification.refinement import refine_registration, track_corners
from resight.verification.registration import compute_correlation

PairFeatures = dict[str, float]

_CANVAS_AREA_PIXELS = 256 * 192
_MEASURED_PAIR_COUNT = 3  # of a video segment
_MIN_FLAT_FRACTION = 0.3  # of a patch that shows paper or graphics
_MIN_OUTLIER_RESIDUAL = 3  # in units of noise
_MIN_BLOB_AREA_PIXELS = 60  # for a meaningful solidity
_FRACTION_PRIOR_PIXELS = 20  # added to denominators, so that a fraction of few pixels is near 0


def measure_video_frames(pairs: list[Registration]) -> PairFeatures:
    """Return the median spatial features of a few evenly spaced `pairs` of frames.

    If there are several pairs, each measured pair first has its transform refined separately.
    """
    if len(pairs) > 1:
        positions = (np.arange(_MEASURED_PAIR_COUNT) + 0.5) * len(pairs) // _MEASURED_PAIR_COUNT
        indices = np.unique(positions).astype(int)
        pairs = [refine_registration([pairs[index]], rounds=2) for index in indices]
    return compute_median_features([_measure_pair(pair) for pair in pairs])


def compute_median_features(feature_sets: list[PairFeatures]) -> PairFeatures:
    """Return the median of each feature over `feature_sets`, which all have the same names."""
    return {
        name: float(np.median([features[name] for features in feature_sets]))
        for name in feature_sets[0]
    }


def measure_geometry(pair: Registration) -> PairFeatures:
    """Decompose the transform of `pair` into coverage, mirroring, rotation and distortion."""
    canvas = Canvas(pair, area=1)  # only its coverage is used
    region = pair.target.region
    # Project the target's corners into the query. Unlike the query's, they stay near the overlap.
    corners = project_points(np.linalg.inv(pair.matrix), get_corners(region))
    top_left, top_right, bottom_right, bottom_left = corners
    # The target's axes in the query, each summed over two opposite sides.
    x_axis = (top_right - top_left + bottom_right - bottom_left) / region.width
    y_axis = (bottom_left - top_left + bottom_right - top_right) / region.height
    max_scale, min_scale = np.linalg.svd([x_axis, y_axis], compute_uv=False)
    rotation_degrees = float(np.degrees(np.arctan2(-y_axis[0], y_axis[1])))
    side_difference = np.hypot(*(top_left - top_right + bottom_right - bottom_left))
    diagonal = np.hypot(*(bottom_right - top_left))
    return {
        # The fraction of each picture that is in the overlap.
        "query shown": canvas.query_coverage,
        "target shown": canvas.target_coverage,
        # 1 if the determinant is negative.
        "mirrored": float(x_axis[0] * y_axis[1] < x_axis[1] * y_axis[0]),
        # 1 if the rotation is nearest to 90, 180 or 270 degrees.
        "turned": float(abs(rotation_degrees) > 45),
        # Degrees from the nearest multiple of 90.
        "tilt": abs((rotation_degrees + 45) % 90 - 45),
        # The log of the ratio of the two scales.
        "stretch": float(np.log(max_scale / max(min_scale, 1e-9))),
        # The difference of opposite sides relative to the diagonal; 0 for an affine transform.
        "perspective": float(side_difference / (diagonal + 1e-9)),
    }


def _measure_pair(pair: Registration) -> PairFeatures:
    canvas = Canvas(pair, _CANVAS_AREA_PIXELS)
    geometry = measure_geometry(pair)
    query_image, target_image = canvas.warp_pair(pair)
    query_points, target_points = track_corners(canvas, query_image, target_image)
    maps = AgreementMaps(query_image, target_image, canvas.mask)
    residual = maps.compute_residual()
    return {
        # The normalised cross-correlation of the whole overlap, at a low resolution.
        "correlation": compute_correlation(pair),
        # The area of the canvas, which is small if either picture has a low resolution.
        "pixels": canvas.mask.size,
        **_summarise_geometry(geometry),
        **_measure_corner_errors(query_points, target_points),
        **_measure_patch_agreement(maps, canvas.mask),
        **_measure_residual_blobs(residual, canvas.mask),
    }


def _summarise_geometry(geometry: PairFeatures) -> PairFeatures:
    """Reduce the result of `measure_geometry` to the features that the classifier uses."""
    coverages = geometry["query shown"], geometry["target shown"]
    return {
        # The fraction of the inner picture, and of the outer picture, that is in the overlap.
        "inner held": round(max(coverages), 3),
        "outer shown": round(min(coverages), 3),
        # 1 if the query is mirrored or turned.
        "flipped": max(geometry["mirrored"], geometry["turned"]),
        "tilt": round(geometry["tilt"], 3),
        "stretch": round(geometry["stretch"], 3),
        "perspective": round(geometry["perspective"], 3),
    }


def _measure_corner_errors(query_points: Floats, target_points: Floats) -> PairFeatures:
    errors = np.linalg.norm(target_points - query_points, axis=1)
    # The fraction of tracked corners that are displaced by less than so many canvas pixels.
    return {
        f"corners within {max_error}": (errors < max_error).sum() / (len(errors) + 3)
        for max_error in (0.2, 0.4, 0.8, 2)
    }


def _measure_patch_agreement(maps: AgreementMaps, mask: Mask) -> PairFeatures:
    """Return features of the patches in `mask`. Arrays here are (pixels,) or (2, pixels)."""
    correlations = maps.correlation[mask]
    strengths = _select_pixels(maps.detail_strength, mask)
    flat_fractions = _select_pixels(maps.compute_flat_fraction(), mask)
    is_query_textured, is_target_textured = (is_textured[mask] for is_textured in maps.is_textured)
    is_either_textured = is_query_textured | is_target_textured
    is_both_textured = is_query_textured & is_target_textured
    is_either_flat = flat_fractions.max(axis=0) > _MIN_FLAT_FRACTION
    is_both_flat = flat_fractions.min(axis=0) > _MIN_FLAT_FRACTION
    is_uncorrelated = correlations < 0.5
    is_weakly_correlated = (correlations < 0.8) & ~is_uncorrelated
    is_different = maps.is_different[mask]
    is_central = _build_central_mask(mask)[mask]
    query_strengths, target_strengths = strengths
    is_only_in_query = is_different & (query_strengths > 3 * target_strengths)
    is_only_in_target = is_different & (target_strengths > 3 * query_strengths)

    def compute_fraction(is_selected: Mask, population: Mask = is_either_textured) -> float:
        selected_count = int(np.count_nonzero(is_selected & population))
        return selected_count / (int(np.count_nonzero(population)) + _FRACTION_PRIOR_PIXELS)

    # A fraction is of the patches that are textured in either picture, unless stated otherwise.
    features = {
        # Strong detail that does not correlate: anywhere, and as a fraction of the centre.
        "differing": compute_fraction(is_different),
        "differing in the middle": compute_fraction(is_different, is_either_textured & is_central),
        # Uncorrelated detail on a flat background in both pictures, such as different text.
        "differing on paper": compute_fraction(is_uncorrelated & is_both_textured & is_both_flat),
        # Uncorrelated detail where neither picture is flat.
        "differing in photos": compute_fraction(
            is_uncorrelated & is_both_textured & ~is_either_flat
        ),
        # Clear detail in both that correlates only weakly, as after a slight movement.
        "differing softly": compute_fraction(is_weakly_correlated & (strengths.min(axis=0) > 6)),
        # Detail that only one picture has: in total, and in the picture that has less of it.
        "ink of one's own": compute_fraction(is_only_in_query | is_only_in_target),
        "ink of each one's own": min(
            compute_fraction(is_only_in_query), compute_fraction(is_only_in_target)
        ),
        # Uncorrelated patches where exactly one picture is flat, as under a sticker or caption.
        "covered by drawing": compute_fraction(is_uncorrelated & is_either_flat & ~is_both_flat),
        # Patches that are textured in either picture, as a fraction of the whole overlap.
        "textured": compute_fraction(is_either_textured, np.ones_like(is_either_textured)),
        "textured in both": compute_fraction(is_both_textured),
        # Detail on a flat background in both pictures, as in documents.
        "paper": compute_fraction(is_both_flat),
        # The absolute log ratio of the two pictures' total detail.
        "blurred": float(np.abs(np.log(strengths.sum(axis=1) + 1) @ (1, -1))),
        # The number of patches that are textured in both pictures and correlate.
        "agreeing pixels": float(np.count_nonzero(is_both_textured & ~is_uncorrelated)),
    }
    # Patches that correlate above the threshold; "shared" is of those textured in both pictures.
    for threshold in (0.5, 0.85, 0.95):
        is_agreeing = correlations > threshold
        features[f"detail agreeing to {threshold}"] = compute_fraction(is_agreeing)
        features[f"shared detail agreeing to {threshold}"] = compute_fraction(
            is_agreeing, is_both_textured
        )
    # The same over all patches, weighted by the energy of their detail, so that text dominates.
    energies = strengths.max(axis=0) ** 2 + 1e-3
    for threshold in (0.5, 0.85):
        agreeing_energy = energies @ (correlations > threshold)
        features[f"ink agreeing to {threshold}"] = float(agreeing_energy / (energies.sum() + 1))
    return features


def _select_pixels(maps: Floats, mask: Mask) -> Floats:
    """Select the pixels in `mask` from (2, height, width) `maps`, as (2, pixels)."""
    # `maps[:, mask]` would interleave the two in memory, and make each sum ten times as slow.
    return np.stack([values[mask] for values in maps])


def _build_central_mask(mask: Mask) -> Mask:
    """Return a mask of the same shape as `mask` that excludes the outer quarter on each side."""
    height, width = mask.shape
    is_central = np.zeros_like(mask)
    is_central[height // 4 : -height // 4, width // 4 : -width // 4] = True
    return is_central


def _measure_residual_blobs(residual: Floats, mask: Mask) -> PairFeatures:
    """Return features of the connected areas (blobs) in which `residual` is high.

    An overlay is one solid blob. Movement between two shots leaves scattered, irregular ones.
    """
    outliers = (residual > _MIN_OUTLIER_RESIDUAL).astype(np.uint8)
    opened = cv2.morphologyEx(outliers, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    closed = cv2.morphologyEx(opened, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
    contours, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    areas = np.array([0, *map(cv2.contourArea, contours)])  # the 0 gives `max` a default
    solidity = 1.0
    if areas.max() > _MIN_BLOB_AREA_PIXELS:
        _, rectangle_size, _ = cv2.minAreaRect(max(contours, key=cv2.contourArea))
        solidity = areas.max() / math.prod(rectangle_size)
    return {
        # The fraction of the overlap that blobs cover, with and without the largest blob.
        "residual": float(areas.sum() / (mask.sum() + 1)),
        "residual beside the largest piece": float((areas.sum() - areas.max()) / (mask.sum() + 1)),
        # The fraction of its smallest enclosing rectangle that the largest blob fills.
        "solidity": float(solidity),
    }
