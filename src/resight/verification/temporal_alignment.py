"""Align two videos in time by their pixels, which distinguish moments that vectors cannot.

Frames of both videos are warped onto one coarse canvas and correlated, which gives a (query
frames, target frames) similarity matrix. A segment is a straight line through that matrix. The
segment and the transform depend on each other, so they are fitted alternately.

Alignment starts from a known line, and the target is decoded only where that line leads.
"""

from typing import NamedTuple

import numpy as np

from resight.media.letterbox import Picture
from resight.numerics.arrays import Floats
from resight.records import Segment, Span
from resight.temporal.alignment import FrameTimes, find_best_segment, measure_covered_seconds
from resight.verification.canvas import Canvas, Registration, compute_similarities
from resight.verification.clip import Clip
from resight.verification.registration import COARSE_AREA_PIXELS, compute_correlation
from resight.verification.transform_tracking import (
    KNOT_INTERVAL_SECONDS,
    MIN_DRIFT_GAIN,
    fit_knots,
    interpolate_transform,
    measure_correlation_gain,
)

_READ_AHEAD_SECONDS = 1.2  # of the target that is decoded beyond each end of a segment
_MAX_ROUNDS = 4
_MIN_KNOWN_LINE_SECONDS = 1.0
_SAME_LINE_TOLERANCE_SECONDS = 0.3
_MIN_CORRELATION_FRACTION = 0.5  # of the starting pair's correlation
# A frame supports a segment if its similarity there is within a margin of its best one anywhere.
_BASE_MARGIN = 0.025
_MARGIN_PER_DISTANCE = 0.3  # times one minus the starting pair's correlation
_MIN_TARGET_TIME_SECONDS = -0.1  # a segment may slightly overshoot the target's start
_PAIRING_OFFSETS_SECONDS = 0, -0.035, 0.035, -0.07, 0.07  # about two frames to each side


class _EncodedFrames(NamedTuple):
    """Frames of one video in time order, with their unit vectors on the canvas."""

    pictures: list[Picture]
    times: FrameTimes
    vectors: Floats  # (frames, dimensions)


class _TargetBuffer:
    """The encoded target: every frame in the spans that were read, and samples elsewhere."""

    def __init__(self, clip: Clip, canvas: Canvas, sample_span: Span) -> None:
        self._clip = clip
        self._canvas = canvas
        self._read_spans: list[Span] = []
        self._entries_by_time: dict[float, tuple[Picture, Floats]] = {}
        self._add_pictures(clip.get_samples(sample_span))

    def read_span(self, span: Span) -> None:
        """Replace the samples in `span` with the frames of the original."""
        if self.has_read(span):
            return
        frames = self._clip.read_frames(span)
        self._entries_by_time = {
            time: entry
            for time, entry in self._entries_by_time.items()
            if not span.contains_time(time) or self.has_read(Span(time, time))
        }
        self._add_pictures([frame for frame in frames if frame.time not in self._entries_by_time])
        self._read_spans.append(span)

    def has_read(self, span: Span) -> bool:
        """Return whether `span` has nothing left to decode, as is true without an original."""
        span = span.intersect_with(self._clip.span)
        # The padding lets a span of zero length be covered too.
        padded_span = span.expand_by(1e-6)
        covered_seconds = measure_covered_seconds(
            read_span.intersect_with(padded_span) for read_span in self._read_spans
        )
        return not self._clip.has_original_video or covered_seconds > span.length

    def get_frames(self) -> _EncodedFrames:
        times = np.array(sorted(self._entries_by_time))
        pictures, vectors = zip(*(self._entries_by_time[time] for time in times), strict=True)
        later_sample_times = self._clip.times[self._clip.times > times[-1]]
        end_time = min([*later_sample_times, self._clip.end])
        return _EncodedFrames(list(pictures), FrameTimes(times, end_time), np.stack(vectors))

    def _add_pictures(self, pictures: list[Picture]) -> None:
        for picture in pictures:
            self._entries_by_time[picture.time] = picture, self._canvas.encode_target(picture)


def align_videos(
    start: Registration, query: Clip, target: Clip, window: Span, expected: Segment
) -> tuple[Segment, list[Registration]] | None:
    """Return the best segment within `window` of the query and its frame pairs, or None.

    `start` is a registered frame pair in or near `window`, and the search starts from the line of
    `expected`.
    """
    canvas = Canvas(start, COARSE_AREA_PIXELS)
    start_correlation = compute_correlation(start)
    min_correlation = _MIN_CORRELATION_FRACTION * start_correlation
    margin = _BASE_MARGIN + _MARGIN_PER_DISTANCE * (1 - start_correlation)
    knots = [start]
    query_pictures = [frame.crop_to(start.query.region) for frame in query.read_frames(window)]
    query_frames = _encode_query_frames(query_pictures, window.end, canvas, knots)

    def search_segment(
        target_frames: _EncodedFrames, prior: Segment
    ) -> tuple[Segment | None, Floats]:
        similarities = compute_similarities(query_frames.vectors, target_frames.vectors)
        best_segment = find_best_segment(
            similarities, query_frames.times, target_frames.times, min_correlation, margin, prior
        )
        return best_segment, similarities

    segment = expected
    initial_span = _to_target_span(segment, window)
    buffer = _TargetBuffer(target, canvas, initial_span)
    buffer.read_span(initial_span)

    is_line_known = expected.query.intersect_with(window).length >= _MIN_KNOWN_LINE_SECONDS
    for round_index in range(_MAX_ROUNDS):
        # Fit the segment under the current transform.
        target_frames = buffer.get_frames()
        best_segment, similarities = search_segment(target_frames, segment)
        if not best_segment:
            return None
        # Until the transform is tracked, a zoom makes another line look better than the known one.
        is_overruled = (
            round_index == 0 and is_line_known and _are_lines_distinct(expected, best_segment)
        )
        segment = expected if is_overruled else best_segment

        # Pair frames beyond the segment too, since it may end only because the transform drifts.
        extension_seconds = segment.query.length + KNOT_INTERVAL_SECONDS
        extended_span = segment.query.expand_by(extension_seconds).intersect_with(window)
        pairs = []
        for row, column in _pair_frames(
            similarities, query_frames.times, target_frames.times, segment, extended_span
        ):
            query_frame, target_frame = query_pictures[row], target_frames.pictures[column]
            if buffer.has_read(Span(target_frame.time, target_frame.time)):
                matrix = interpolate_transform(knots, query_frame.time)
                target_crop = target_frame.crop_to(start.target.region)
                pairs.append(Registration(matrix, query_frame, target_crop))

        # Fit the transform to those pairs. Stop once it is stable and the segment is decoded.
        has_improved = False
        if new_knots := fit_knots(pairs, segment.query, min_correlation):
            has_improved = measure_correlation_gain(new_knots, knots) > MIN_DRIFT_GAIN / 4
            knots = new_knots
        if has_improved:
            query_frames = _encode_query_frames(query_pictures, window.end, canvas, knots)
        elif not is_overruled and buffer.has_read(
            _to_target_span(segment, segment.query, _READ_AHEAD_SECONDS / 4)
        ):
            break
        buffer.read_span(_to_target_span(segment, extended_span))

    segment_pairs = _select_segment_pairs(pairs, segment, knots)
    return (segment, segment_pairs) if segment_pairs else None


def _are_lines_distinct(segment: Segment, other: Segment) -> bool:
    return any(
        abs(segment.to_match_time(time) - other.to_match_time(time)) > _SAME_LINE_TOLERANCE_SECONDS
        for time in segment.query
    )


def _encode_query_frames(
    pictures: list[Picture], end_time: float, canvas: Canvas, knots: list[Registration]
) -> _EncodedFrames:
    times = FrameTimes(np.array([picture.time for picture in pictures]), end_time)
    vectors = [
        canvas.encode_query(picture, interpolate_transform(knots, picture.time))
        for picture in pictures
    ]
    return _EncodedFrames(pictures, times, np.stack(vectors))


def _select_segment_pairs(
    pairs: list[Registration], segment: Segment, knots: list[Registration]
) -> list[Registration]:
    """Return the `pairs` within `segment` that overlap under the transform of `knots`."""
    updated_pairs = (
        pair._replace(matrix=interpolate_transform(knots, pair.query.time))
        for pair in pairs
        if segment.query.start <= pair.query.time < segment.query.end
    )
    return [
        pair
        for pair in updated_pairs
        if pair.outline is not None and pair.swap_sides().outline is not None
    ]


def _to_target_span(
    segment: Segment, query_span: Span, padding_seconds: float = _READ_AHEAD_SECONDS
) -> Span:
    """Map `query_span` to the target's time by extrapolating `segment`, and pad both ends."""
    start, end = sorted(map(segment.to_match_time, query_span))
    return Span(start, end).expand_by(padding_seconds)


def _pair_frames(
    similarities: Floats, query: FrameTimes, target: FrameTimes, segment: Segment, query_span: Span
) -> list[tuple[int, int]]:
    """Return sorted (query index, target index) pairs along `segment`, within `query_span`.

    Each query frame selects the most similar target frame near the segment's line. Each selected
    target frame then keeps its most similar query frame.
    """
    rows = np.flatnonzero((query.times >= query_span.start) & (query.times < query_span.end))
    target_times = np.array([segment.to_match_time(time) for time in query.times[rows]])
    is_in_target = target_times >= _MIN_TARGET_TIME_SECONDS
    rows = rows[is_in_target]
    candidate_times = target_times[is_in_target][:, None] + np.array(_PAIRING_OFFSETS_SECONDS)
    candidate_columns = target.find_nearest(candidate_times)  # (rows, offsets)
    best_offsets = similarities[rows[:, None], candidate_columns].argmax(axis=1)
    columns = candidate_columns[np.arange(len(rows)), best_offsets]

    # A target of a single frame is paired again in every knot interval, and any other frame once.
    interval_seconds = KNOT_INTERVAL_SECONDS if len(target.times) < 2 else np.inf
    intervals = query.times[rows] // interval_seconds
    best_pairs = {}
    # In ascending order of similarity, so that the best pair overwrites the others.
    for index in np.argsort(similarities[rows, columns], kind="stable"):
        best_pairs[columns[index], intervals[index]] = int(rows[index]), int(columns[index])
    return sorted(best_pairs.values())
