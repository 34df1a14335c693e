"""Reject registered pairs of images that are clearly no copies, before they are compared in full.

Most registered pairs in a library are two shots of one scene. Fixed limits reject those of which
almost nothing agrees, before their registration is finished. The `photo_screen` classifier then
rejects most of the others, from their framing and their agreement at a low resolution.
`scripts/fit_photo_classifier.py` fits it, and prints how many copies pass both.
"""

import numpy as np

from resight.verification.canvas import (
    Canvas,
    Registration,
    compute_local_mean,
    normalise_contrast,
)
from resight.verification.classifier import load_classifier
from resight.verification.photo_framing import measure_framing
from resight.verification.registration import compute_correlation
from resight.verification.spatial_features import PairFeatures

_AGREEMENT_AREA_PIXELS = 128 * 96
_AGREEMENT_WINDOW_PIXELS = 9
_MIN_AGREEING_CORRELATION = 0.85
_FEATURE_CORRELATIONS = 0.5, _MIN_AGREEING_CORRELATION, 0.93, 0.97, 0.99
_MIN_CONTAINED_COVERAGE = 0.9
_MIN_UNCONTAINED_AGREEING_FRACTION = 0.5
_MIN_AGREEING_FRACTION = 0.15
_MIN_COPY_CORRELATION = 0.6


def has_minimal_agreement(pair: Registration) -> bool:
    """Return whether a part of `pair` agrees closely, or the whole of it roughly.

    One of two copies nearly always contains the other. If neither does, more must agree.
    """
    [agreeing_fraction] = measure_agreeing_fractions(pair)
    canvas = Canvas(pair, area=1)  # only its coverage is used
    if max(canvas.query_coverage, canvas.target_coverage) < _MIN_CONTAINED_COVERAGE:
        return agreeing_fraction >= _MIN_UNCONTAINED_AGREEING_FRACTION
    return (
        agreeing_fraction >= _MIN_AGREEING_FRACTION
        or compute_correlation(pair) >= _MIN_COPY_CORRELATION
    )


def is_possible_copy(pair: Registration) -> bool:
    """Return whether the screen's classifier accepts `pair`, as it does nearly every copy."""
    classifier = load_classifier("photo_screen")
    return classifier.predict_probability(measure_screen_features(pair)) >= classifier.threshold


def measure_screen_features(pair: Registration) -> PairFeatures:
    """Return the features of `pair` whose names are keys in `models/photo_screen.npz`."""
    fractions = measure_agreeing_fractions(pair, _FEATURE_CORRELATIONS)
    return {
        "correlation": compute_correlation(pair),
        "smaller image pixels": min(pair.query.pixels.size, pair.target.pixels.size),
        **measure_framing(pair),
        **{
            f"agreeing fraction at {correlation}": fraction
            for correlation, fraction in zip(_FEATURE_CORRELATIONS, fractions, strict=True)
        },
    }


def measure_agreeing_fractions(
    pair: Registration, min_correlations: tuple[float, ...] = (_MIN_AGREEING_CORRELATION,)
) -> list[float]:
    """Return the fraction of the overlap's coarse detail that reaches each local correlation."""
    canvas = Canvas(pair, _AGREEMENT_AREA_PIXELS)
    window = _AGREEMENT_WINDOW_PIXELS
    query, target = (normalise_contrast(image, window) for image in canvas.warp_pair(pair))
    cross_energy = compute_local_mean(2 * query * target, window)[canvas.mask]
    total_energy = compute_local_mean(query * query + target * target, window)[canvas.mask]
    weights = total_energy / (np.sum(total_energy) + 1)
    return [
        float(weights @ (cross_energy > correlation * total_energy))
        for correlation in min_correlations
    ]
