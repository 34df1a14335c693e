"""Compute the copy detection metrics of VSC2022.

A *pair* is a query's name and a reference's name. *Micro-AP* is the average precision of one
ranking that pools all queries, so it rewards scores that one threshold can separate. A segment
has two *axes*: its span in the query and its span in the reference.
"""

from collections.abc import Collection, Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from resight.records import Segment, Span
from resight.temporal.alignment import measure_covered_seconds

_QUERY_AXIS = 0
_REFERENCE_AXIS = 1
_AXES = _QUERY_AXIS, _REFERENCE_AXIS
_MIN_DENOMINATOR = 1e-9

Pair = tuple[str, str]


class Prediction(NamedTuple):
    """A segment that is predicted to be copied between the videos of `pair`."""

    score: float
    pair: Pair
    segment: Segment


def compute_pair_micro_ap(scores: Mapping[Pair, float], true_pairs: Collection[Pair]) -> float:
    """Return the micro-AP of the pairs in `scores`. Pairs with equal scores form one step."""
    precision_sum = 0.0
    hit_count = 0
    ranked_count = 0
    ranked_pairs = sorted(scores, key=scores.__getitem__, reverse=True)
    for _, tied_pairs in groupby(ranked_pairs, scores.get):
        labels = [pair in true_pairs for pair in tied_pairs]
        new_hit_count = sum(labels)
        hit_count += new_hit_count
        ranked_count += len(labels)
        precision_sum += new_hit_count * hit_count / ranked_count
    return precision_sum / len(true_pairs)


def compute_segment_curve(
    predictions: Iterable[Prediction], truth: Mapping[Pair, list[Segment]]
) -> list[tuple[float, float]]:
    """Return (precision, recall) at each distinct score of `predictions`, highest score first.

    Both are measured in seconds, and are the geometric mean of the two axes.
    """
    true_seconds = [
        sum(measure_covered_seconds(_get_spans(segments, axis)) for segments in truth.values())
        for axis in _AXES
    ]
    predicted_seconds = [0.0, 0.0]
    correct_seconds = [0.0, 0.0]

    def update_totals(pair: Pair, segments: list[Segment], sign: int) -> None:
        overlapped_segments = [
            true_segment
            for true_segment in truth.get(pair, [])
            if any(_has_overlap_on_both_axes(true_segment, segment) for segment in segments)
        ]
        for axis in _AXES:
            predicted_spans = _get_spans(segments, axis)
            true_spans = _get_spans(overlapped_segments, axis)
            predicted_seconds[axis] += sign * measure_covered_seconds(predicted_spans)
            correct_seconds[axis] += sign * _measure_shared_seconds(predicted_spans, true_spans)

    segments_by_pair: dict[Pair, list[Segment]] = {}
    curve = []
    ranked_predictions = sorted(predictions, key=lambda prediction: -prediction.score)
    for _, tied_predictions in groupby(ranked_predictions, lambda prediction: prediction.score):
        for _, pair, segment in tied_predictions:
            # A pair's segments can overlap, so its whole contribution is replaced.
            pair_segments = segments_by_pair.setdefault(pair, [])
            update_totals(pair, pair_segments, sign=-1)
            pair_segments.append(segment)
            update_totals(pair, pair_segments, sign=1)
        precision = _compute_geometric_mean_ratio(correct_seconds, predicted_seconds)
        recall = _compute_geometric_mean_ratio(correct_seconds, true_seconds)
        curve.append((precision, recall))
    return curve


def compute_segment_micro_ap(
    predictions: Iterable[Prediction], truth: Mapping[Pair, list[Segment]]
) -> float:
    """Return the sum of precision times the increase in recall, along the segment curve."""
    areas = []
    previous_recall = 0.0
    for precision, recall in compute_segment_curve(predictions, truth):
        areas.append(precision * (recall - previous_recall))
        previous_recall = recall
    return sum(areas)


def _get_spans(segments: list[Segment], axis: int) -> list[Span]:
    return [segment.query if axis == _QUERY_AXIS else segment.match for segment in segments]


def _has_overlap_on_both_axes(first: Segment, second: Segment) -> bool:
    return _has_overlap(first.query, second.query) and _has_overlap(first.match, second.match)


def _has_overlap(first: Span, second: Span) -> bool:
    return min(first.end, second.end) > max(first.start, second.start)


def _measure_shared_seconds(first_spans: list[Span], second_spans: list[Span]) -> float:
    union_seconds = measure_covered_seconds(first_spans + second_spans)
    first_seconds = measure_covered_seconds(first_spans)
    return first_seconds + measure_covered_seconds(second_spans) - union_seconds


def _compute_geometric_mean_ratio(numerators: list[float], denominators: list[float]) -> float:
    """Return the geometric mean of the ratios on the two axes."""
    numerator = numerators[_QUERY_AXIS] * numerators[_REFERENCE_AXIS]
    denominator = denominators[_QUERY_AXIS] * denominators[_REFERENCE_AXIS]
    mean_ratio: float = max(0.0, numerator / max(denominator, _MIN_DENOMINATOR)) ** 0.5
    return mean_ratio
