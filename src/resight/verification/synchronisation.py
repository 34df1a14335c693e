"""Find the time at which two videos correspond, and then register one pair of their frames.

1. Start from rough transforms between two proposed frames, which need only show the same scene.
2. Under each, correlate the changes of both videos on a coarse grid. That gives the best lines:
   offsets, speeds and directions (see `resight.temporal.change_correlation`).
3. Register one pair of frames on each of those lines, and select the line that matches best.

If no line is conclusive, two more are registered: that of the amounts of change, which survive a
transform that a moving camera has shifted, and that of the proposed frame's appearance, for still
footage and very short shots. Footage that hardly changes is correlated again on a fine grid. In a
steady pan, a shifted transform makes a wrong offset fit too, so the nearby offsets are compared.
"""

import math
from typing import NamedTuple

import numpy as np

from resight.media.letterbox import Picture
from resight.numerics.arrays import Floats
from resight.records import Segment, Span
from resight.temporal.alignment import FrameTimes, find_best_segment
from resight.temporal.change_correlation import ChangeCorrelator, Line
from resight.verification.canvas import Canvas, Registration, compute_similarities
from resight.verification.change_search import ChangeSearch, select_spaced_frames
from resight.verification.clip import Clip
from resight.verification.frame_matching import are_transforms_alike
from resight.verification.frame_search import score_registration
from resight.verification.refinement import correct_translation, refine_registration
from resight.verification.registration import (
    COARSE_AREA_PIXELS,
    compute_correlation,
    crop_to_panel,
    match_keypoints,
)

_QUERY_WINDOW_SECONDS = 6.0
_TARGET_WINDOW_SECONDS = 12.0
_SAMPLE_RADIUS_SECONDS = 60.0  # of a long target's samples, among which its window is chosen
_MIN_SAMPLE_CORRELATION = 0.4
_SAMPLE_CORRELATION_MARGIN = 0.1

_COARSE_GRID_AREA_PIXELS = 36 * 27
_FINE_GRID_AREA_PIXELS = 112 * 64
_COARSE_LINE_COUNT = 3
_FINE_LINE_COUNT = 5
# Of the best line's score, for another line to be registered too. A transform that was fitted at
# the wrong time favours that time, and more so on the fine grid.
_MIN_COARSE_RIVAL_FRACTION = 0.7
_MIN_FINE_RIVAL_FRACTION = 0.4
_MAX_SLOW_MOTION_GREY_LEVELS = 0.8  # a video with smaller coarse changes needs the fine grid
_SAME_FRAME_TOLERANCE_SECONDS = 0.05
_SAME_LINE_TOLERANCE_SECONDS = 0.15

_PAN_STEPS_SECONDS = 0.2, -0.2, 0.07, -0.07
_MAX_PAN_STEP_COUNT = 10  # of each size
_MIN_PAN_CORRELATION = 0.7
_MAX_PAN_CORRELATION_LOSS = 0.03  # by one step; with more, the offset is not ambiguous
_STATIC_TRANSFORM_TOLERANCE = 0.005  # of the overlap's diagonal

_REGISTRATION_AREA_PIXELS = 160 * 120
_REGISTRATION_ROUNDS = 3
_MIN_SCORE_GAIN = 0.01  # by which a line must beat an earlier one
_MAX_RESCORED_LOSS = 0.05  # of correlation; a pair that is worse than the best by more is wrong
_MIN_INLIER_COUNT = 12
_MIN_CORRELATION = 0.2
_MIN_SUPPORTED_FRACTION = 0.35  # of the shorter window, which the run must cover

# `scripts/report_video_thresholds.py` prints how many copies and other moments exceed these.
CONCLUSIVE_CHANGE_CORRELATION = 0.8
MIN_SUPPORTED_LINE_SCORE = 0.35
CONCLUSIVE_CORRELATION = 0.85
MIN_SAME_SCENE_CORRELATION = 0.5


class Synchronisation(NamedTuple):
    """A line between two videos, and a registered pair of frames on it."""

    line: Line
    pair: Registration
    correlation: float  # of `pair`, less the fraction of the inner picture that is cut off
    query_window: Span  # the seconds that were searched
    target_window: Span

    @property
    def score(self) -> float:
        """The rank among the lines of one search. Halving the residual counts alike at any size."""
        return math.tanh(self.line.score) - math.log(1.01 - self.correlation)

    @property
    def is_same_scene(self) -> bool:
        return self.correlation > MIN_SAME_SCENE_CORRELATION

    @property
    def is_supported(self) -> bool:
        """Whether both the appearance and the changes support the line."""
        min_seconds = _MIN_SUPPORTED_FRACTION * min(
            self.query_window.length, self.target_window.length
        )
        is_long = self.line.run.length > min_seconds
        return self.is_same_scene and is_long and self.line.score > MIN_SUPPORTED_LINE_SCORE

    @property
    def is_conclusive(self) -> bool:
        return self.is_supported and self.line.correlation > CONCLUSIVE_CHANGE_CORRELATION


def synchronise_videos(
    rough_pairs: list[Registration], clips: tuple[Clip, Clip], query_span: Span
) -> Synchronisation | None:
    """Return the best line near `rough_pairs` within `query_span`, or None if none registers.

    `rough_pairs` are the same two frames of the query and the target under different transforms.
    """
    search = _LineSearch(rough_pairs[0], clips, query_span)
    for pair in rough_pairs:
        search.search_coarse_grid(pair)
        best = search.best
        if best and (best.is_conclusive or best.correlation > CONCLUSIVE_CORRELATION):
            break
    if search.best is None or search.best.correlation < _MIN_CORRELATION:
        return None
    if search.is_slow and search.best.is_same_scene:
        search.search_fine_grid(search.best.pair)
    if search.best.correlation > _MIN_PAN_CORRELATION:
        search.follow_pan()
    return search.best


class _LineSearch:
    """The windows of both videos around the frames of `proposed`, and the best line so far."""

    def __init__(self, proposed: Registration, clips: tuple[Clip, Clip], query_span: Span) -> None:
        query, target = self._clips = clips
        self._proposed = proposed
        time = proposed.query.time
        self._query_window = _get_window(query_span, time, _QUERY_WINDOW_SECONDS)
        self._query_frames = [
            frame.crop_to(proposed.query.region)
            for frame in select_spaced_frames(query.read_frames(self._query_window), time)
        ]
        self._target_window = _get_window(
            target.span, self._locate_among_samples(), _TARGET_WINDOW_SECONDS
        )
        self._target_frames = target.read_frames(self._target_window)
        self.best: Synchronisation | None = None
        self.is_slow = False

    def search_coarse_grid(self, rough_pair: Registration) -> None:
        search = self._build_change_search(rough_pair, _COARSE_GRID_AREA_PIXELS)
        correlator = search.correlate_changes(rough_pair.matrix)
        registered_lines: list[Line] = []

        def try_line(line: Line) -> bool:
            """Register `line`, and return whether that confirms the rough transform."""
            if any(_is_same_frame(line, other) for other in registered_lines):
                return False
            registered_lines.append(line)
            pair = self._register_line(line, rough_pair.matrix)
            if pair is None:
                return False
            is_confirmed = are_transforms_alike(rough_pair, pair.matrix)
            correlation = _score_pair(pair)
            min_correlation = self.best.correlation - _MAX_RESCORED_LOSS if self.best else -np.inf
            if not is_confirmed and correlation > min_correlation:
                line = _rescore_line(line, pair, search)
            self._update_best(line, pair, correlation)
            return is_confirmed

        if correlator:
            self.is_slow |= correlator.motion < _MAX_SLOW_MOTION_GREY_LEVELS
        is_first_transform = self.best is None
        min_score = self.best.line.score if self.best and self.best.is_same_scene else 0
        for line in _select_lines(correlator, _COARSE_LINE_COUNT, _MIN_COARSE_RIVAL_FRACTION):
            if line.score < min_score:
                break
            is_confirmed = try_line(line)
            # Under a correct transform, no other line can beat the best one.
            if self.best and self.best.is_supported and is_confirmed:
                return
        if self.best and self.best.is_conclusive:
            return
        time = rough_pair.query.time
        offsets = [search.find_time_by_appearance() - time]
        if correlator and is_first_transform:
            offsets += correlator.find_offsets_by_energy()
        for offset in offsets:
            try_line(Line(1, offset, Span(time, time), score=0, correlation=0))

    def search_fine_grid(self, pair: Registration) -> None:
        search = self._build_change_search(pair, _FINE_GRID_AREA_PIXELS)
        correlator = search.correlate_changes(pair.matrix)
        for line in _select_lines(correlator, _FINE_LINE_COUNT, _MIN_FINE_RIVAL_FRACTION):
            if new_pair := self._register_line(line, pair.matrix):
                self._update_best(line, new_pair, _score_pair(new_pair))

    def follow_pan(self) -> None:
        """Move the best line in time, and its transform with the camera, while that improves it."""
        for step_seconds in _PAN_STEPS_SECONDS:
            for _ in range(_MAX_PAN_STEP_COUNT):
                start = self.best
                assert start
                time = start.pair.query.time
                offset = start.pair.target.time + step_seconds - start.line.speed * time
                line = Line(start.line.speed, offset, Span(time, time), score=0, correlation=0)
                pair = self._register_line(line, start.pair.matrix)
                if pair is None or pair.outline is None:
                    break
                # A slow camera moves less than the tolerance in one step.
                is_static = are_transforms_alike(
                    start.pair, pair.matrix, _STATIC_TRANSFORM_TOLERANCE
                )
                if is_static and not self.is_slow:
                    return
                correlation = _score_pair(pair)
                if correlation < start.correlation - _MAX_PAN_CORRELATION_LOSS:
                    break
                search = self._build_change_search(pair, _COARSE_GRID_AREA_PIXELS)
                # The changes of a steady pan hardly depend on the offset, so the step keeps at
                # least the score that it started from, and the appearance decides.
                shifted_line = start.line._replace(offset=offset)
                lines = _rescore_line(line, pair, search), shifted_line
                self._update_best(max(lines, key=lambda line: line.score), pair, correlation)
                if self.best is start:
                    break

    def _build_change_search(self, pair: Registration, area: int) -> ChangeSearch:
        return ChangeSearch(
            pair, self._query_frames, self._target_frames, self._target_window.end, area
        )

    def _locate_among_samples(self) -> float:
        """Return the time in the target around which to decode, judged by its samples.

        Vectors do not distinguish the moments of one scene, so the proposed time can be far off.
        """
        _, target = self._clips
        query_time, time = self._proposed.query.time, self._proposed.target.time
        if target.span.length <= _TARGET_WINDOW_SECONDS:
            return time
        canvas = Canvas(self._proposed, COARSE_AREA_PIXELS)
        samples = target.get_samples(Span(time, time).expand_by(_SAMPLE_RADIUS_SECONDS))
        similarities = compute_similarities(
            np.stack([canvas.encode_query(frame) for frame in self._query_frames]),
            np.stack([canvas.encode_target(sample) for sample in samples]),
        )
        segment = find_best_segment(
            similarities,
            _get_timing(self._query_frames, self._query_window.end),
            _get_timing(samples, min(target.end, samples[-1].time + 1)),
            _MIN_SAMPLE_CORRELATION,
            _SAMPLE_CORRELATION_MARGIN,
            expected=Segment(Span(query_time, query_time), Span(time, time)),
        )
        if segment is None or not segment.query.contains_time(query_time):
            return time
        return (
            segment.match.middle if 2 * segment.query.length > self._query_window.length else time
        )

    def _register_line(self, line: Line, matrix: Floats) -> Registration | None:
        """Register the frames of the run of `line` nearest to the proposed ones, from `matrix`."""
        query, target = self._clips
        time = min(max(self._proposed.query.time, line.run.start), line.run.end)
        query_frame = query.read_frame(time)
        if not target.span.expand_by(0.1).contains_time(line.to_match_time(query_frame.time)):
            return None
        target_frame = target.read_frame(line.to_match_time(query_frame.time))
        pair = Registration(
            matrix,
            query_frame.crop_to(self._proposed.query.region),
            target_frame.crop_to(self._proposed.target.region),
        )
        pair = _refine_pair(correct_translation(pair))
        if compute_correlation(pair) < MIN_SAME_SCENE_CORRELATION:
            # The camera may have moved too far since the proposed frames.
            matrix, inlier_count = match_keypoints(
                self._clips, pair.query, pair.target, use_orb=True
            )
            if inlier_count >= _MIN_INLIER_COUNT:
                pair = max(
                    pair, _refine_pair(pair._replace(matrix=matrix)), key=compute_correlation
                )
        return None if pair.outline is None else crop_to_panel(pair, self._clips)

    def _update_best(self, line: Line, pair: Registration, correlation: float) -> None:
        if pair.outline is None:
            return
        candidate = Synchronisation(
            line, pair, correlation, self._query_window, self._target_window
        )
        if self.best is None or candidate.score > self.best.score + _MIN_SCORE_GAIN:
            self.best = candidate


def _score_pair(pair: Registration) -> float:
    return score_registration(pair, _REGISTRATION_AREA_PIXELS)


def _refine_pair(pair: Registration) -> Registration:
    return refine_registration([pair], _REGISTRATION_ROUNDS, _REGISTRATION_AREA_PIXELS)


def _select_lines(
    correlator: ChangeCorrelator | None, max_count: int, min_fraction: float = 0
) -> list[Line]:
    """Return the best lines whose score is at least `min_fraction` of the first one's."""
    lines = correlator.find_lines(max_count) if correlator else []
    return [line for line in lines if line.score >= min_fraction * lines[0].score]


def _rescore_line(line: Line, pair: Registration, search: ChangeSearch) -> Line:
    """Return the best line under the transform of `pair` if it passes through it, else `line`."""
    for new_line in _select_lines(search.correlate_changes(pair.matrix), 1):
        time_error = abs(new_line.to_match_time(pair.query.time) - pair.target.time)
        if time_error < _SAME_LINE_TOLERANCE_SECONDS * max(1, abs(new_line.speed)):
            return new_line
    return line


def _is_same_frame(line: Line, other: Line) -> bool:
    """Return whether `other` already pairs the frames that `line` would register."""
    time = line.run.middle
    time_error = abs(line.to_match_time(time) - other.to_match_time(time))
    return other.run.contains_time(time) and time_error < _SAME_FRAME_TOLERANCE_SECONDS


def _get_window(span: Span, time: float, length: float) -> Span:
    return span.get_window(time, length).intersect_with(span)


def _get_timing(frames: list[Picture], end: float) -> FrameTimes:
    return FrameTimes(np.array([frame.time for frame in frames]), end)
