"""Verify a proposed alignment of two tracks peak by peak, and find the times in which it holds.

The score is a log-likelihood ratio: a peak of the reference *agrees* with one of the query with
`_AGREEMENT_PROBABILITY` in a true match, and otherwise with the probability of a coincidence.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from resight.fingerprints.peaks import Peaks
from resight.fingerprints.postings import expand_ranges
from resight.fingerprints.spectrogram import BIN_COUNT
from resight.fingerprints.voting import SPEED_STEP, SpeedHypothesis
from resight.numerics.arrays import Floats, Ints
from resight.records import Segment, Span

# `scripts/fit_audio_fingerprints.py` prints the scores of absent sounds, which these must exceed.
MIN_SCORE = 32.0
_MIN_BAND_COUNT = 8  # a sequence of beeps agrees with any other in a few bands
_BAND_BINS = 2

_AGREEMENT_PROBABILITY = 0.3
_TIME_TOLERANCE_SECONDS = 0.016
_STRETCHED_TIME_TOLERANCE_SECONDS = 0.024  # time stretching moves each grain of sound
_FREQUENCY_TOLERANCE_BINS = 0.7
_SEARCH_RADIUS_SECONDS = 0.128  # around the proposed offset
_OFFSET_STEP_SECONDS = 0.008
_SPEED_CHANGES = np.array([0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6]) * SPEED_STEP / 8
_MIN_RETIMING_GAIN = 1.15  # in agreeing peaks, over the proposed speed
_MAX_SCORE_DROP = 12.0  # a run of agreement ends where its score has fallen by this much


class AudioAlignment(NamedTuple):
    """A time range of a query that has the same recording as one of a reference track.

    `speed` is in seconds of the reference per second of the query. `frequency_scale` is the ratio
    of the reference's frequencies to the query's. `score` is the evidence in nats.
    """

    query: Span
    match: Span
    speed: float
    frequency_scale: float
    score: float

    def to_match_time(self, query_time: float) -> float:
        return self.match.start + self.speed * (query_time - self.query.start)

    def to_query_time(self, match_time: float) -> float:
        return self.query.start + (match_time - self.match.start) / self.speed

    def replace_query_span(self, span: Span) -> AudioAlignment:
        """Return this alignment, trimmed or extrapolated to `span` of the query."""
        return self._replace(query=span, match=Span(*map(self.to_match_time, span)))

    def to_segment(self) -> Segment:
        return Segment(self.query, self.match, self.speed)


class _Pairs(NamedTuple):
    """Peaks of the reference and the query that are close under a proposal."""

    reference_indices: Ints
    query_times: Floats  # relative to the proposal's query time
    match_times: Floats  # relative to the proposal's match time
    query_frequencies: Floats
    match_frequencies: Floats


def verify_proposal(
    query: Peaks,
    reference: Peaks,
    query_time: float,
    match_time: float,
    hypothesis: SpeedHypothesis,
    min_score: float,
) -> list[AudioAlignment]:
    """Return the alignments near the proposal that `query_time` corresponds to `match_time`.

    `query` holds a few seconds around `query_time`, and `reference` the corresponding stored peaks.
    """
    pairs = _pair_peaks(query, reference, query_time, match_time, hypothesis)
    if len(pairs.reference_indices) < _MIN_BAND_COUNT:
        return []
    tolerance = (
        _TIME_TOLERANCE_SECONDS if hypothesis.is_resampled else _STRETCHED_TIME_TOLERANCE_SECONDS
    )
    fitted, offset, agreeing_indices = _fit_line(pairs, hypothesis, tolerance)
    if len(agreeing_indices) < _MIN_BAND_COUNT:
        return []
    match_time += offset
    times = query_time + (reference.times - match_time) / fitted.speed  # on the query's clock
    chance = _estimate_chance(query, times, reference.frequencies / fitted.frequency_scale)
    chance = (chance * 2 * tolerance).clip(1e-3, _AGREEMENT_PROBABILITY)
    is_agreeing = np.zeros(len(reference), bool)
    is_agreeing[agreeing_indices] = True
    scores = np.log(
        np.where(
            is_agreeing,
            _AGREEMENT_PROBABILITY / chance,
            (1 - _AGREEMENT_PROBABILITY) / (1 - chance),
        )
    )
    alignments = []
    for first, last, score in _iter_runs(scores, np.flatnonzero(is_agreeing)):
        run = slice(first, last + 1)
        if score < min_score:
            continue
        bands = reference.frequencies[run][is_agreeing[run]] // _BAND_BINS
        if len(set(bands.tolist())) >= _MIN_BAND_COUNT:
            query_span = Span(float(times[first]), float(times[last]))
            match_span = Span(float(reference.times[first]), float(reference.times[last]))
            alignments.append(
                AudioAlignment(query_span, match_span, fitted.speed, fitted.frequency_scale, score)
            )
    return alignments


def _pair_peaks(
    query: Peaks,
    reference: Peaks,
    query_time: float,
    match_time: float,
    hypothesis: SpeedHypothesis,
) -> _Pairs:
    query_times = query.times - query_time
    match_times = reference.times - match_time
    expected_times = match_times / hypothesis.speed
    starts = np.searchsorted(query_times, expected_times - _SEARCH_RADIUS_SECONDS)
    ends = np.searchsorted(query_times, expected_times + _SEARCH_RADIUS_SECONDS)
    reference_indices, query_indices = expand_ranges(starts, ends - starts)
    match_frequencies = reference.frequencies[reference_indices]
    errors = abs(query.frequencies[query_indices] * hypothesis.frequency_scale - match_frequencies)
    is_close = errors < _FREQUENCY_TOLERANCE_BINS + _SPEED_CHANGES.max() * match_frequencies
    reference_indices, query_indices = reference_indices[is_close], query_indices[is_close]
    return _Pairs(
        reference_indices,
        query_times[query_indices],
        match_times[reference_indices],
        query.frequencies[query_indices],
        match_frequencies[is_close],
    )


def _fit_line(
    pairs: _Pairs, hypothesis: SpeedHypothesis, tolerance: float
) -> tuple[SpeedHypothesis, float, Ints]:
    """Return the speed and the offset in seconds that most `pairs` agree with, and their peaks."""
    speeds = (hypothesis.speed + _SPEED_CHANGES)[:, None]
    frequency_scales = 1 / speeds if hypothesis.is_resampled else np.ones_like(speeds)
    frequency_errors = abs(pairs.query_frequencies * frequency_scales - pairs.match_frequencies)
    has_same_frequency = frequency_errors < _FREQUENCY_TOLERANCE_BINS  # (speeds, pairs)
    offsets = pairs.match_times - speeds * pairs.query_times

    bin_count = round(2 * _SEARCH_RADIUS_SECONDS / _OFFSET_STEP_SECONDS)
    bins = np.floor((offsets + _SEARCH_RADIUS_SECONDS) / _OFFSET_STEP_SECONDS).astype(np.int64)
    cells = bins + bin_count * np.arange(len(speeds))[:, None]
    is_counted = has_same_frequency & (bins >= 0) & (bins < bin_count)
    cell_counts = np.bincount(cells[is_counted], minlength=len(speeds) * bin_count)
    counts = cell_counts.reshape(len(speeds), bin_count)
    smoothed = counts[:, :-2] + 1.5 * counts[:, 1:-1] + counts[:, 2:]
    if hypothesis.speed == 1:
        smoothed[0] *= _MIN_RETIMING_GAIN
    row, column = np.unravel_index(smoothed.argmax(), smoothed.shape)

    offset = (column + 1.5) * _OFFSET_STEP_SECONDS - _SEARCH_RADIUS_SECONDS
    is_agreeing = has_same_frequency[row] & (abs(offsets[row] - offset) < tolerance)
    if is_agreeing.any():
        offset = offsets[row][is_agreeing].mean()
        is_agreeing = has_same_frequency[row] & (abs(offsets[row] - offset) < tolerance)
    fitted = hypothesis._replace(speed=float(speeds[row, 0]))
    return fitted, float(offset), pairs.reference_indices[is_agreeing]


def _estimate_chance(query: Peaks, times: Floats, frequencies: Floats) -> Floats:
    """Return the rate per second at which `query` has peaks that agree with each point by chance.

    Peaks cluster at the frequencies of notes and at the times of beats, where a coincidence says
    less. The rate is the product of both marginal densities.
    """
    duration = max(float(query.times[-1] - query.times[0]), 1.0)
    frequency_counts = _count_within(np.sort(query.frequencies), frequencies, 1.5)
    frequency_counts = np.maximum(frequency_counts, 3 * len(query) / BIN_COUNT)
    rate = frequency_counts * _FREQUENCY_TOLERANCE_BINS / 1.5 / duration
    time_radius = 0.032
    mean_count = 2 * time_radius * len(query) / duration
    crowding = np.maximum(_count_within(query.times, times, time_radius) / mean_count, 1)
    chance: Floats = rate * crowding
    return chance


def _count_within(sorted_values: Floats, centres: Floats, radius: float) -> Ints:
    ends = np.searchsorted(sorted_values, centres + radius)
    return ends - np.searchsorted(sorted_values, centres - radius)


def _iter_runs(scores: Floats, agreeing_indices: Ints) -> Iterator[tuple[int, int, float]]:
    """Yield the first index, last index and sum of each locally maximal run of `scores`."""
    totals = np.cumsum(scores)
    first = last = -1
    start_total = best_total = 0.0
    for index, total, score in zip(
        agreeing_indices.tolist(),
        totals[agreeing_indices].tolist(),
        scores[agreeing_indices].tolist(),
        strict=True,
    ):
        previous_total = total - score
        if first < 0 or previous_total < max(start_total, best_total - _MAX_SCORE_DROP):
            if first >= 0:
                yield first, last, best_total - start_total
            first = last = index
            start_total, best_total = previous_total, total
        elif total > best_total:
            last, best_total = index, total
    if first >= 0:
        yield first, last, best_total - start_total
