"""Compute the features by which the photo classifier tells a copy from a second shot.

A retouched photo agrees with its original down to the compression noise outside the alteration,
and usually keeps its frame. A second shot agrees that closely nowhere, and is slightly rotated.
Two documents on one template differ in several places, each of them ink on paper.

Feature names are keys in `models/photo.npz`. `photo_differences` defines detail, error, cell and
window. A *background* cell is one that is not within two cells of an altered one.
"""

import cv2
import numpy as np

from resight.numerics.arrays import Floats, Mask
from resight.verification.canvas import Registration, compute_local_mean
from resight.verification.photo_alterations import MIN_ALTERED_PROBABILITY
from resight.verification.photo_differences import (
    MIN_TEXTURED_STRENGTH,
    WINDOW_CELLS,
    PhotoDifferences,
)
from resight.verification.photo_framing import measure_framing
from resight.verification.registration import compute_correlation
from resight.verification.spatial_features import PairFeatures

_MIN_STRONG_STRENGTH = 6.0  # in levels
_MAX_FLAT_STRENGTH = 1.0
_MAX_PAPER_DISTANCE_LEVELS = 8  # from the most frequent luma
_NEIGHBOURHOOD_CELLS = 9


def measure_photo_features(
    pair: Registration, differences: PhotoDifferences, alteration_probabilities: Floats
) -> PairFeatures:
    """Return the features of `pair`, given its `differences` and the map of its alterations."""
    is_altered = alteration_probabilities > MIN_ALTERED_PROBABILITY
    is_near_alteration = cv2.dilate(is_altered.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    is_background = differences.is_valid & ~is_near_alteration
    return {
        # The normalised cross-correlation of the whole overlap, at a low resolution.
        "correlation": compute_correlation(pair),
        # The area of the canvas, which is small if either image has a low resolution.
        "pixels": differences.canvas.mask.size,
        "amplification": differences.amplification,
        "contrast difference": abs(float(np.log(differences.gain))),
        "sharpness difference": abs(differences.sharpness_difference),
        **measure_framing(pair),
        **_measure_correction(differences),
        **_measure_lighting(differences, alteration_probabilities, is_background),
        **_measure_agreement(differences, is_background),
        **_measure_motion(differences, is_background),
        **_measure_alterations(differences, is_altered),
        **_measure_paper(differences, is_altered, is_background),
    }


def _compute_percentiles(name: str, values: Floats, percentages: tuple[int, ...]) -> PairFeatures:
    """Return the named percentiles of `values`, or no features if `values` is empty."""
    ordered = np.sort(values)
    return {
        f"{name}, percentile {percentage}": float(ordered[(len(ordered) - 1) * percentage // 100])
        for percentage in percentages
        if len(ordered)
    }


def _compute_fraction(is_selected: Mask, population: Mask) -> float:
    """Return the selected fraction of `population`, which tends to 0 for a small population."""
    return int(np.count_nonzero(is_selected & population)) / (int(np.count_nonzero(population)) + 1)


def _measure_correction(differences: PhotoDifferences) -> PairFeatures:
    """Return the rotation and perspective that were too slight for the registration, in pixels."""
    _, _, shear_x, _, shear_y, _, *perspective = differences.correction.tolist()
    return {
        "remaining rotation": abs(shear_x - shear_y),
        "remaining perspective": float(np.hypot(*perspective)),
    }


def _measure_lighting(
    differences: PhotoDifferences, alteration_probabilities: Floats, is_background: Mask
) -> PairFeatures:
    """Return features of the background's mean colours, which compression hardly changes.

    Most copies keep their colours exactly. A second shot has its own exposure and white balance,
    and whatever moved between the shots also changed the light around it.
    """
    luma_change, red_change, blue_change = cv2.split(
        differences.colours[0] - differences.colours[1]
    )
    luma = differences.colours[..., 0].mean(axis=0)
    coarse_detail = np.abs(luma - compute_local_mean(luma, _NEIGHBOURHOOD_CELLS))
    coarse_strength = compute_local_mean(coarse_detail, _NEIGHBOURHOOD_CELLS)
    is_inner = cv2.erode(is_background.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    features: dict[str, float] = {}
    for name, values in {
        "luma change": np.abs(compute_local_mean(luma_change, WINDOW_CELLS)),
        "chroma change": compute_local_mean(np.hypot(red_change, blue_change), WINDOW_CELLS),
        "relative luma error": differences.luma_error / (coarse_strength + 2),
        "alteration probability": alteration_probabilities,
    }.items():
        features |= _compute_percentiles(f"background {name}", values[is_background], (50, 90))
    fringe_errors = differences.luma_error[is_background & ~is_inner]
    return features | _compute_percentiles("fringe luma error", fringe_errors, (50, 90))


def _measure_agreement(differences: PhotoDifferences, is_background: Mask) -> PairFeatures:
    """Return features of how closely the detail and the colours agree."""
    is_valid, correlation = differences.is_valid, differences.correlation
    strength = differences.strengths.max(axis=0)
    is_textured = is_valid & (strength > MIN_TEXTURED_STRENGTH)
    is_strong = is_valid & (strength > _MIN_STRONG_STRENGTH)
    relative_error = differences.error / (strength + 1)
    features = {
        "textured fraction": _compute_fraction(is_textured, is_valid),
        "strong fraction": _compute_fraction(is_strong, is_valid),
        "background fraction": _compute_fraction(is_background, is_valid),
        "textured background fraction": _compute_fraction(is_background, is_textured),
        "agreeing cell count": float(np.count_nonzero(is_textured & (correlation > 0.85))),
    }
    energies = (strength * is_valid).ravel() ** 2
    for threshold in (0.5, 0.85, 0.95, 0.98):
        is_agreeing = correlation > threshold
        features[f"agreeing fraction at {threshold}"] = _compute_fraction(is_agreeing, is_textured)
        # The same weighted by the energy of the detail, so that text dominates.
        agreeing_energy = energies @ is_agreeing.ravel() / (energies.sum() + 1)
        features[f"agreeing energy at {threshold}"] = float(agreeing_energy)

    strong_errors = relative_error[is_strong]
    features |= _compute_percentiles("strong detail error", strong_errors, (10, 35, 90, 98))
    if len(strong_errors):
        # A few changed digits stand out from the noise without forming an alteration.
        ratios = strong_errors / (np.median(strong_errors) + 0.02)
        features |= _compute_percentiles("outlier ratio", ratios, (90, 97, 99))
    for name, values in {
        "strong background error": relative_error[is_strong & is_background],
        "weak background error": relative_error[is_textured & ~is_strong & is_background],
        "flat background error": differences.error[~is_textured & is_background],
        "background luma error": differences.luma_error[is_background],
        "background chroma error": differences.chroma_error[is_background],
        "background strength": strength[is_background],
    }.items():
        features |= _compute_percentiles(name, values, (20, 50, 80, 95))
    # A change of light between two shots changes the local contrast.
    query_strength, target_strength = differences.strengths
    imbalance = np.abs(query_strength - target_strength) / (strength + 1)
    return features | _compute_percentiles(
        "background contrast error", imbalance[is_strong & is_background], (50, 90)
    )


def _measure_motion(differences: PhotoDifferences, is_background: Mask) -> PairFeatures:
    """Return features of the local shifts in the background that no homography explains.

    Parallax and lens distortion shift neighbouring cells alike. In a copy, the shifts are noise.
    """
    strength = differences.strengths.min(axis=0)
    is_tracked = is_background & (strength > 2 * MIN_TEXTURED_STRENGTH)
    weights = is_tracked / (differences.error**2 + 1)
    features: dict[str, float] = {}
    for name, side in ("local", WINDOW_CELLS), ("regional", _NEIGHBOURHOOD_CELLS):
        shift_x, shift_y, explained = differences.moments.average_cells(side, weights).solve_shift()
        distances = np.sqrt(shift_x**2 + shift_y**2)
        features |= _compute_percentiles(f"{name} shift", distances[is_tracked], (20, 50, 90))
        # The fraction of the error that the shift explains.
        features |= _compute_percentiles(f"{name} shift share", explained[is_tracked], (20, 50, 90))
        # The correlation of the shifts with those of the adjacent squares.
        shifts = np.stack([shift_x, shift_y]).clip(-1, 1) * is_tracked
        product = (shifts[:, side:] * shifts[:, :-side]).sum()
        product += (shifts[:, :, side:] * shifts[:, :, :-side]).sum()
        features[f"{name} shift coherence"] = float(product / (2 * np.square(shifts).sum() + 1e-3))
    return features


def _measure_alterations(differences: PhotoDifferences, is_altered: Mask) -> PairFeatures:
    """Return features of the connected areas (blobs) of altered cells.

    Retouching leaves a few solid blobs. Movement between two shots leaves many, along edges.
    """
    is_valid = differences.is_valid
    blob_count, labels, stats, _ = cv2.connectedComponentsWithStats(is_altered.view(np.uint8))
    features = {
        "altered fraction": _compute_fraction(is_altered, is_valid),
        "blob count": float(blob_count - 1),
    }
    if blob_count == 1:
        return features
    areas = stats[1:, cv2.CC_STAT_AREA]  # component 0 is the background
    _, _, width, height, largest_area = stats[1 + areas.argmax()].tolist()
    rows, columns = is_valid.shape
    is_central = np.zeros_like(is_valid)
    is_central[rows // 4 : -rows // 4, columns // 4 : -columns // 4] = True
    is_core = cv2.erode(is_altered.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    weaker_strength = differences.strengths.min(axis=0)
    query_strength, target_strength = differences.strengths + 1
    one_sided_fractions = [
        _compute_fraction(query_strength > 3 * target_strength, is_altered),
        _compute_fraction(target_strength > 3 * query_strength, is_altered),
    ]
    _, _, explained = differences.moments.average_cells(WINDOW_CELLS).solve_shift()
    return features | {
        "large blob count": float(np.count_nonzero(areas >= 4)),
        "altered fraction outside the largest blob": _compute_fraction(
            is_altered & (labels != 1 + areas.argmax()), is_valid
        ),
        "altered fraction of the centre": _compute_fraction(is_altered, is_valid & is_central),
        # The largest blob's fraction of its bounding box, and its extents relative to the canvas.
        "blob solidity": largest_area / (width * height),
        "blob length": max(width / columns, height / rows),
        "blob breadth": min(width / columns, height / rows),
        # The remaining features describe the altered cells.
        "alteration thickness": _compute_fraction(is_core, is_altered),
        "alteration detail in both": _compute_fraction(weaker_strength > 4, is_altered),
        "alteration detail in one": max(one_sided_fractions),
        "alteration detail in each alone": min(one_sided_fractions),
        "alteration correlation": float(differences.correlation[is_altered].mean()),
        "alteration shift share": float(explained[is_altered].mean()),
        "alteration luma difference": float(differences.luma_error[is_altered].mean()),
        "alteration chroma difference": float(differences.chroma_error[is_altered].mean()),
        **_measure_new_colours(differences, is_altered),
    }


def _measure_new_colours(differences: PhotoDifferences, is_altered: Mask) -> PairFeatures:
    """Return features of whether the altered cells have new colours, or only rearranged ones.

    An object that moved is in both images. A pasted or removed object is in one of them.
    """
    query, target = (colours[is_altered] for colours in differences.colours)
    cell_distance = np.abs(query - target).mean(axis=0) + 0.5
    distribution_distance = np.abs(np.sort(query, axis=0) - np.sort(target, axis=0)).mean(axis=0)
    luma_fraction, red_fraction, blue_fraction = (distribution_distance / cell_distance).tolist()
    query_strength, target_strength = differences.strengths[:, is_altered].mean(axis=1) + 0.5
    return {
        "new luma fraction": luma_fraction,
        "new chroma fraction": (red_fraction + blue_fraction) / 2,
        "new chroma distance": float(distribution_distance[1:].sum()),
        "new detail ratio": abs(float(np.log(query_strength / target_strength))),
    }


def _measure_paper(
    differences: PhotoDifferences, is_altered: Mask, is_background: Mask
) -> PairFeatures:
    """Return features that tell documents and graphics from photos.

    *Paper* is flat in both images, and has their most frequent luma.
    """
    is_valid = differences.is_valid
    luma, red, blue = cv2.split(differences.colours.mean(axis=0))
    is_flat = is_valid & (differences.cell_strength < _MAX_FLAT_STRENGTH)
    is_flat &= differences.moments.ee < 4 * _MAX_FLAT_STRENGTH**2
    histogram = np.bincount(luma[is_flat].clip(0, 255).astype(int), minlength=256)
    paper_luma = int(np.convolve(histogram, np.ones(5), "same").argmax())
    is_paper = is_flat & (np.abs(luma - paper_luma) < _MAX_PAPER_DISTANCE_LEVELS)
    is_near_paper, is_near_flat = (
        compute_local_mean(mask.astype(np.float32), _NEIGHBOURHOOD_CELLS) > 0.1
        for mask in (is_paper, is_flat)
    )
    is_textured = is_valid & (differences.strengths.min(axis=0) > MIN_TEXTURED_STRENGTH)
    saturation = np.abs(red) + np.abs(blue)
    return {
        "flat fraction": _compute_fraction(is_flat, is_valid),
        "paper fraction": _compute_fraction(is_paper, is_valid),
        "paper luma": float(paper_luma),
        "detail on paper": _compute_fraction(is_near_paper, is_textured),
        "alteration on paper": _compute_fraction(is_near_paper, is_altered),
        "alteration on flat areas": _compute_fraction(is_near_flat, is_altered),
        "uncorrelated detail on paper": _compute_fraction(
            is_near_paper & (differences.correlation < 0.8), is_textured
        ),
        # Shared texture that is not near a flat area, as the photo under a meme's caption is.
        "shared texture": _compute_fraction(is_background & is_textured & ~is_near_flat, is_valid),
        **_compute_percentiles("saturation", saturation[is_valid], (50, 90)),
    }
