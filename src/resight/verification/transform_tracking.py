"""Fit the transform between two aligned videos as a function of the query's time.

The function is a list of *knots*: registrations in the query's order, between which the transform
is interpolated linearly. One knot is a fixed transform. Several describe one that *drifts*, as when
a copy zooms in or a handheld camera films a screen.
"""

import math

import numpy as np

from resight.numerics.arrays import Floats
from resight.records import Span
from resight.verification.canvas import Registration
from resight.verification.refinement import refine_registration
from resight.verification.registration import compute_correlation

KNOT_INTERVAL_SECONDS = 0.4
MIN_DRIFT_GAIN = 0.05  # of correlation, by which a drifting transform must beat a fixed one

_POOLED_PAIR_COUNT = 4  # to which a fixed transform is fitted, besides the middle pair
_COMPARISON_AREA_PIXELS = 144 * 108
_TRACKING_AREA_PIXELS = 160 * 120
_MAX_TRACKING_FAILURES = 2  # in a row


def subsample_pairs(pairs: list[Registration], interval_seconds: float) -> list[Registration]:
    """Return the first pair of each interval of the query's time, if its pictures overlap.

    `pairs` must be in the query's order.
    """
    first_pairs: dict[float, Registration] = {}
    for pair in pairs:
        interval_index = (pair.query.time - pairs[0].query.time) // interval_seconds
        first_pairs.setdefault(interval_index, pair)
    return [pair for pair in first_pairs.values() if pair.outline is not None]


def fit_knots(
    pairs: list[Registration], query_span: Span, min_correlation: float
) -> list[Registration]:
    """Return the knots that fit `pairs`, or an empty list if there is none within `query_span`.

    `query_span` is the part that is known to match; `pairs` may extend beyond it. A pair whose
    correlation does not exceed `min_correlation` is treated as different content.
    """
    knots = subsample_pairs(pairs, KNOT_INTERVAL_SECONDS)
    indices_in_span = [
        index for index, knot in enumerate(knots) if query_span.contains_time(knot.query.time)
    ]
    if not indices_in_span:
        return []
    middle_index = indices_in_span[len(indices_in_span) // 2]
    middle_knot = knots[middle_index]

    stride = math.ceil(len(indices_in_span) / _POOLED_PAIR_COUNT)
    pooled_knots = [knots[index] for index in indices_in_span[::stride]]
    fixed_knot = refine_registration([middle_knot, *pooled_knots], rounds=2)
    fixed_correlations = _compute_correlations(
        [knot._replace(matrix=fixed_knot.matrix) for knot in knots]
    )
    # Skip tracking if most knots match about as well as one that is refined individually.
    refined_middle_knot = refine_registration([middle_knot], rounds=1)
    attainable_correlation = compute_correlation(refined_middle_knot, _COMPARISON_AREA_PIXELS)
    if np.quantile(fixed_correlations, 0.2) > attainable_correlation - MIN_DRIFT_GAIN:
        return [fixed_knot]

    later_knots = _track_transform(middle_knot.matrix, knots[middle_index:], min_correlation)
    backward_route = list(reversed(knots[:middle_index]))
    earlier_knots = _track_transform(later_knots[0].matrix, backward_route, min_correlation)
    drifting_knots = [*reversed(earlier_knots), *later_knots]
    drifting_correlations = _compute_correlations(drifting_knots)
    gains = (drifting_correlations - fixed_correlations)[drifting_correlations > min_correlation]
    return drifting_knots if len(gains) and gains.mean() > MIN_DRIFT_GAIN else [fixed_knot]


def _compute_correlations(knots: list[Registration]) -> Floats:
    return np.array([compute_correlation(knot, _COMPARISON_AREA_PIXELS) for knot in knots])


def _track_transform(
    matrix: Floats, knots: list[Registration], min_correlation: float
) -> list[Registration]:
    """Refine each of `knots` from the transform of the previous one, starting from `matrix`.

    A knot that does not match keeps the previous transform.
    """
    tracked_knots = []
    failure_count = 0
    for knot in knots:
        tracked_knot = knot._replace(matrix=matrix)
        if failure_count < _MAX_TRACKING_FAILURES:
            refined_knot = refine_registration([tracked_knot], rounds=2, area=_TRACKING_AREA_PIXELS)
            if compute_correlation(refined_knot) > min_correlation:
                tracked_knot = refined_knot
                matrix = refined_knot.matrix
                failure_count = 0
            else:
                failure_count += 1
        tracked_knots.append(tracked_knot)
    return tracked_knots


def measure_correlation_gain(knots: list[Registration], old_knots: list[Registration]) -> float:
    """Return how much better the frames of `knots` correlate than under `old_knots`, on average."""
    gains = []
    for knot in knots:
        old_pair = knot._replace(matrix=interpolate_transform(old_knots, knot.query.time))
        gains.append(compute_correlation(knot) - compute_correlation(old_pair))
    return float(np.mean(gains))


def interpolate_transform(knots: list[Registration], query_time: float) -> Floats:
    """Return the transform at `query_time`. It is constant beyond the first and last knot."""
    if len(knots) == 1:
        return knots[0].matrix
    knot_times = [knot.query.time for knot in knots]
    position = float(np.interp(query_time, knot_times, range(len(knots))))
    index = min(int(position), len(knots) - 2)
    # A homography is defined only up to scale, so normalise both before mixing them.
    start, end = (knot.matrix / knot.matrix[2, 2] for knot in knots[index : index + 2])
    return np.asarray(start + (position - index) * (end - start))
