"""Temporal alignment: find a copied segment in a matrix of frame similarities.

The similarities can be those of vectors or of pixels. A segment lies on a line,

    match time = offset + speed * query time,

whose speed is negative for a reversed copy. The search has three steps:

1. Select anchors, the most similar frame pairs, and propose lines through them.
2. Score each query frame on each line, and select the run of consecutive frames with the highest
   total score.
3. Refine the line of that run by a local search.

Unlike a path through the frame pairs themselves, a line stays determined during a static scene,
and half a second of video is enough to fit it. All times are in seconds.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from resight.numerics.arrays import Floats, Ints
from resight.records import Segment, Span

_MIN_SPEED = 0.2
_MAX_SPEED = 5.0
_MAX_ANCHORS = 14
# The distance by which a frame rate conversion can move a frame off its line.
_FRAME_JITTER_SECONDS = 0.035
_REFINEMENT_STEPS_SECONDS = (3 * _FRAME_JITTER_SECONDS, _FRAME_JITTER_SECONDS / 2)
_MAX_FRAME_WEIGHT_SECONDS = 1.0
# The score that each frame loses on a line whose speed is not 1, as a fraction of `margin`.
_RETIMING_PENALTY = 0.06
# The most that one frame can lose, in multiples of `margin`, so that a flash does not end a run.
_MAX_FRAME_PENALTY = 3
# The limits within which one segment continues another.
_MAX_GAP_SECONDS = 0.5
_MAX_LOG_SPEED_RATIO = 0.2
_MIN_RELIABLE_SECONDS = 1.0  # of a segment whose line is trusted when segments are merged


class FrameTimes(NamedTuple):
    """The timing of the sampled frames of a video."""

    times: Floats  # (frames,) start times, in ascending order
    end: float  # the end time of the last frame

    @property
    def ends(self) -> Floats:
        """The (frames,) end times. Each frame lasts until the next one starts."""
        return np.append(self.times[1:], max(self.end, self.times[-1] + 1e-3))

    def find_nearest(self, times: Floats) -> Ints:
        """Return the index of the nearest frame for each element of `times`.

        In a gap of more than a second, the earlier frame applies until 0.5 s before the later one.
        """
        boundaries = self.times[1:] - np.minimum(np.diff(self.times) / 2, 0.5)
        return np.searchsorted(boundaries, times)


class _Lines(NamedTuple):
    """Candidate lines, as parallel (lines,) arrays."""

    speeds: Floats
    offsets: Floats


class _Run(NamedTuple):
    """Consecutive query frames on one line."""

    speed: float
    offset: float
    first_frame: int
    last_frame: int  # inclusive
    score: float


class _RunScorer:
    """Scores lines against one similarity matrix. See `find_best_segment` for the parameters."""

    def __init__(
        self,
        similarity: Floats,
        query: FrameTimes,
        match: FrameTimes,
        threshold: float,
        margin: float,
    ) -> None:
        self._similarity = similarity
        self._query = query
        self._match = match
        self._threshold = threshold
        self._margin = margin
        self._best_similarities = similarity.max(axis=1)
        self.frame_weights = np.minimum(query.ends - query.times, _MAX_FRAME_WEIGHT_SECONDS)

    def find_best_run(self, lines: _Lines, prefer_first_line: bool = False) -> _Run:
        """Return the run with the highest sum of frame scores, weighted by frame duration."""
        scores = self._score_frames(lines)
        if prefer_first_line:
            scores[:, 0] += _RETIMING_PENALTY * self._margin / 4
        # This is a maximum subarray search on each line. Row i covers the frames before frame i.
        weighted_scores = scores * self.frame_weights[:, None]
        prefix_sums = np.vstack([np.zeros_like(lines.speeds), weighted_scores]).cumsum(axis=0)
        run_scores = prefix_sums - np.minimum.accumulate(prefix_sums)
        line_index = int(run_scores.max(axis=0).argmax())
        stop = int(run_scores[:, line_index].argmax())
        return _Run(
            speed=lines.speeds[line_index],
            offset=lines.offsets[line_index],
            first_frame=int(prefix_sums[: stop + 1, line_index].argmin()),
            last_frame=stop - 1,
            score=float(run_scores[stop, line_index]),
        )

    def _score_frames(self, lines: _Lines) -> Floats:
        """Return (query frames, lines) scores, which are positive where a frame supports a line."""
        direct, nearby = _sample_similarities(self._similarity, self._query, self._match, lines)
        blended = direct + 0.8 * (nearby - direct)
        relative_scores = blended - self._best_similarities[:, None] + self._margin
        absolute_scores = (direct + nearby) / 2 - self._threshold
        scores: Floats = np.minimum(relative_scores, absolute_scores)
        scores = scores.clip(-_MAX_FRAME_PENALTY * self._margin)
        scores -= _RETIMING_PENALTY * self._margin * (lines.speeds != 1)
        return scores


def find_best_segment(
    similarity: Floats,
    query: FrameTimes,
    match: FrameTimes,
    threshold: float,
    margin: float,
    expected: Segment | None = None,
) -> Segment | None:
    """Return the best-supported segment, or None if no line has support.

    `similarity` is (query frames, match frames). A query frame supports a line if its similarity
    on the line exceeds `threshold`, and is within `margin` of its best similarity to any match
    frame. The line of `expected` is an additional candidate, which wins a tie.
    """
    if similarity.max() <= threshold:
        return None
    lines = _propose_lines(similarity, query.times, match.times, threshold)
    if expected:
        expected_speed = -expected.time_scale if expected.reversed else expected.time_scale
        lines = _Lines(
            speeds=np.append(expected_speed, lines.speeds),
            offsets=np.append(expected.to_match_time(0), lines.offsets),
        )
    scorer = _RunScorer(similarity, query, match, threshold, margin)
    run = scorer.find_best_run(lines, prefer_first_line=expected is not None)
    if run.score <= 0:
        return None
    for step_seconds in _REFINEMENT_STEPS_SECONDS:
        run = scorer.find_best_run(_propose_refinements(run, query.times, step_seconds))
    return _build_segment(run, query, match, float(scorer.frame_weights[run.last_frame]))


def _build_segment(
    run: _Run, query: FrameTimes, match: FrameTimes, last_frame_seconds: float
) -> Segment | None:
    """Convert `run` to a segment, or return None if it lies outside the match."""
    speed, offset = float(run.speed), float(run.offset)
    query_span = Span(float(query.times[run.first_frame]), float(query.ends[run.last_frame]))
    if abs(abs(speed) - 1) * query_span.length < 3 * _FRAME_JITTER_SECONDS:
        # The run is too short to distinguish its speed from 1.
        offset += (speed - np.sign(speed)) * query_span.middle
        speed = np.sign(speed).item()
    if speed < 0:
        # A timestamp marks the start of a frame, which becomes its end in a reversed copy.
        offset -= speed * min(last_frame_seconds, _FRAME_JITTER_SECONDS)
    match_span = Span(*sorted(float(offset + speed * time) for time in query_span))
    match_span = match_span.intersect_with(Span(0.0, match.end))
    if match_span.length > 0:
        return Segment(query_span, match_span, abs(speed), speed < 0)
    return None


def _propose_lines(
    similarity: Floats, query_times: Floats, match_times: Floats, threshold: float
) -> _Lines:
    """Return the lines through each anchor at speeds 1 and -1, and through each pair of anchors."""
    # Taking one anchor from each group of frames spreads the anchors over the query.
    best_similarities = similarity.max(axis=1)
    eligible_rows = np.flatnonzero(best_similarities > threshold)
    row_groups = np.array_split(eligible_rows, min(_MAX_ANCHORS, len(eligible_rows)))
    anchor_rows = [rows[best_similarities[rows].argmax()] for rows in row_groups]
    anchor_count = len(anchor_rows)
    anchor_query_times = query_times[anchor_rows]
    anchor_match_times = match_times[similarity[anchor_rows].argmax(axis=1)]

    first, second = np.triu_indices(anchor_count, 1)
    match_intervals = anchor_match_times[second] - anchor_match_times[first]
    query_intervals = anchor_query_times[second] - anchor_query_times[first]
    unit_speeds = np.repeat([1.0, -1.0], anchor_count)
    speeds = np.concatenate([unit_speeds, match_intervals / query_intervals])
    line_anchors = np.concatenate([np.tile(np.arange(anchor_count), 2), first])
    offsets = anchor_match_times[line_anchors] - speeds * anchor_query_times[line_anchors]
    is_valid = (np.abs(speeds) >= _MIN_SPEED) & (np.abs(speeds) <= _MAX_SPEED)
    return _Lines(speeds[is_valid], offsets[is_valid])


def _propose_refinements(run: _Run, query_times: Floats, step_seconds: float) -> _Lines:
    """Return the line of `run`, followed by variations of it in the same direction.

    A variation either moves each end of the run by up to three times `step_seconds`, or has unit
    speed and moves the midpoint by as much.
    """
    start, end = query_times[run.first_frame], query_times[run.last_frame]
    direction = np.sign(run.speed)
    shifts = step_seconds * np.array([0, -1, 1, -2, 2, -3, 3])
    start_shifts, end_shifts = (grid.ravel() for grid in np.meshgrid(shifts, shifts))
    speeds = run.speed + (end_shifts - start_shifts) / max(end - start, 1e-3)
    speeds = np.append(speeds, np.full(len(shifts), direction))
    midpoint_shifts = np.append((start_shifts + end_shifts) / 2, shifts)
    match_midpoints = run.offset + run.speed * (start + end) / 2 + midpoint_shifts
    offsets = match_midpoints - speeds * (start + end) / 2
    is_valid = (speeds * direction >= _MIN_SPEED) & (np.abs(speeds) <= _MAX_SPEED)
    is_valid[0] = True
    return _Lines(speeds[is_valid], offsets[is_valid])


def _sample_similarities(
    similarity: Floats, query: FrameTimes, match: FrameTimes, lines: _Lines
) -> tuple[Floats, Floats]:
    """Return the direct and the nearby similarity of each query frame on each line.

    The direct similarity is to the match frame that the line predicts, allowing for jitter. If the
    match is sampled sparsely, most query frames fall between its samples. The nearby similarity
    therefore also considers the query frame, up to 0.5 s away, that coincides with the sample.

    Both results are (query frames, lines), and are -1 where the line is outside the match.
    """
    speeds, offsets = lines
    query_times = query.times[:, None]
    rows = np.arange(len(query.times))[:, None]
    predicted_times = offsets + speeds * query_times
    tolerances = _FRAME_JITTER_SECONDS * np.maximum(1, np.abs(speeds) / 2)

    columns = match.find_nearest(predicted_times)
    exact = similarity[rows, columns]
    earlier = similarity[rows, match.find_nearest(predicted_times - tolerances)]
    later = similarity[rows, match.find_nearest(predicted_times + tolerances)]
    direct = 0.15 * exact + 0.85 * np.maximum(exact, np.maximum(earlier, later))

    coinciding_times = (match.times[columns] - offsets) / speeds
    coinciding_times = coinciding_times.clip(query_times - 0.5, query_times + 0.5)
    nearby = np.maximum(direct, similarity[query.find_nearest(coinciding_times), columns])

    is_after_start = predicted_times >= min(0, match.times[0]) - tolerances
    is_inside = is_after_start & (predicted_times <= match.end + tolerances / 2)
    return np.where(is_inside, direct, -1), np.where(is_inside, nearby, -1)


def is_continuation(first: Segment, second: Segment) -> bool:
    """Return whether `second` starts where `first` ends, on approximately the same line."""
    final_match_time = first.match.start if first.reversed else first.match.end
    query_gap = second.query.start - first.query.end
    match_drift = second.to_match_time(first.query.end) - final_match_time
    return bool(
        first.reversed == second.reversed
        and abs(np.log(first.time_scale / second.time_scale)) < _MAX_LOG_SPEED_RATIO
        and query_gap <= _MAX_GAP_SECONDS
        and abs(match_drift) < _MAX_GAP_SECONDS
    )


def merge_segments(segments: Iterable[Segment]) -> list[Segment]:
    """Sort `segments` by query time, and merge each one that continues its predecessor."""
    chains: list[list[Segment]] = []
    for segment in sorted(segments, key=lambda segment: segment.query):
        if chains and is_continuation(chains[-1][-1], segment):
            chains[-1].append(segment)
        else:
            chains.append([segment])
    return [_merge_chain(chain) for chain in chains]


def _merge_chain(chain: list[Segment]) -> Segment:
    # A short segment in still footage fits many lines, so the ends follow the long segments.
    min_seconds = min(_MIN_RELIABLE_SECONDS, max(segment.query.length for segment in chain))
    reliable = [segment for segment in chain if segment.query.length >= min_seconds]
    match_times = [time for segment in reliable for time in segment.match]
    if reliable[0] is not chain[0]:
        match_times.append(reliable[0].to_match_time(chain[0].query.start))
    if reliable[-1] is not chain[-1]:
        match_times.append(reliable[-1].to_match_time(chain[-1].query.end))
    match_start, match_end = max(0.0, min(match_times)), max(match_times)
    speeds = [segment.time_scale for segment in reliable]
    durations = [segment.query.length for segment in reliable]
    return Segment(
        Span(chain[0].query.start, chain[-1].query.end),
        Span(match_start, match_end),
        float(np.average(speeds, weights=durations)),
        chain[0].reversed,
    )


def measure_covered_seconds(spans: Iterable[Span]) -> float:
    """Return the length of the union of `spans`."""
    total_seconds = 0.0
    covered_until = -np.inf
    for span in sorted(spans):
        total_seconds += max(0.0, span.end - max(span.start, covered_until))
        covered_until = max(covered_until, span.end)
    return total_seconds
