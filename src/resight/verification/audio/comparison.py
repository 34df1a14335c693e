"""Compare the audio of two video files along the segments that their pictures share."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resight.errors import MediaError
from resight.media.audio_excerpts import iter_excerpts
from resight.numerics.arrays import Floats, Mask
from resight.records import AudioEdit, AudioStatus, Segment, Span
from resight.verification.audio.alignment import (
    MAX_OFFSET_SECONDS,
    align_audio,
    map_picture_times,
)
from resight.verification.audio.edits import (
    SILENT_SCORES,
    STATES,
    label_steps,
    list_runs,
    load_edit_model,
    score_states,
)
from resight.verification.audio.features import (
    SILENCE_LEVEL_DB,
    compute_step_features,
    list_frame_times,
)
from resight.verification.audio.spectra import AudioExcerpt

_MAX_BLOCK_SECONDS = 90.0  # of the query, analysed at once; bounds the memory
_FRAME_MARGIN_SECONDS = 0.3  # decoded beyond a block, for the frames at its ends
_MIN_SEGMENT_SECONDS = 0.3
_MAX_SPILL_SECONDS = 1.0  # of a neighbouring shot's audio, which an offset can explain
_MIN_LOCKED_STEPS = 4  # of a shared segment
_MAX_OFFSET_STEP_SECONDS = 0.1  # between two steps of one shared segment


@dataclass(frozen=True, slots=True)
class AudioComparison:
    """How a query's audio differs from a match's. See the fields of `Match`."""

    status: AudioStatus | None = None
    offset: float | None = None
    edits: tuple[AudioEdit, ...] = ()
    shared_segments: tuple[
        Segment, ...
    ] = ()  # in which the match's audio is unedited or overdubbed


class _Steps(NamedTuple):
    """Parallel arrays over the steps of a segment."""

    times: Floats  # of each step's centre in the query
    offsets: Floats
    is_locked: Mask
    is_audible: Mask  # in either file
    scores: Floats  # from `score_states`


def compare_audio(query: Path, match: Path, segments: Sequence[Segment]) -> AudioComparison:
    """Compare the first audio track of `query` with that of `match`, within `segments`.

    The result is empty if both tracks are silent there, or if either file cannot be read.
    """
    segments = [
        segment
        for segment in segments
        if min(segment.query.length, segment.match.length) >= _MIN_SEGMENT_SECONDS
    ]
    try:
        steps_by_segment = _measure_segments(query, match, segments)
    except MediaError:
        return AudioComparison()

    edits: list[AudioEdit] = []
    shared_segments: list[Segment] = []
    unedited_spans: list[Span] = []
    offsets: list[float] = []
    for segment, steps in zip(segments, steps_by_segment, strict=True):
        if not steps.is_audible.any():
            continue
        states = label_steps(steps.scores, load_edit_model().settings.switch_cost)
        for run in list_runs(states):
            span = _get_run_span(segment, steps, run)
            if kind := STATES[states[run.start]]:
                edits.append(AudioEdit(span, kind))
            else:
                unedited_spans.append(span)
        is_shared = np.isin(states, [STATES.index(None), STATES.index("overdubbed")])
        for shared_segment, run in _iter_shared_segments(segment, steps, is_shared):
            shared_segments.append(shared_segment)
            offsets += steps.offsets[run][steps.is_locked[run]].tolist()
    if not (edits or unedited_spans):
        return AudioComparison()
    # Segments overlap if the query shows two parts of the match at once, and plays one of them.
    edits = [
        edit
        for edit in edits
        if not any(
            span.start <= edit.span.start and edit.span.end <= span.end
            for span in (span.expand_by(_MIN_SEGMENT_SECONDS) for span in unedited_spans)
        )
    ]
    offset = round(float(np.median(offsets)), 3) + 0.0 if offsets else None
    return AudioComparison(_choose_status(edits), offset, tuple(edits), tuple(shared_segments))


def _choose_status(edits: list[AudioEdit]) -> AudioStatus:
    kinds = {edit.kind for edit in edits}
    if kinds & {"replaced", "overdubbed"}:
        return "different"
    if "muted" in kinds:
        return "missing"
    return "added" if kinds else "same"


def _measure_segments(query: Path, match: Path, segments: list[Segment]) -> list[_Steps]:
    """Measure each of `segments` in blocks, which are decoded as they are needed."""
    blocks = [
        (index, span)
        for index, segment in enumerate(segments)
        for span in _split_span(segment.query)
    ]
    query_spans = [_add_margin(*span) for _, span in blocks]
    match_spans = [_get_search_span(segments[index], span) for index, span in blocks]
    excerpt_pairs = zip(
        map(
            AudioExcerpt,
            iter_excerpts(query, query_spans),
            [span.start for span in query_spans],
            strict=True,
        ),
        map(
            AudioExcerpt,
            iter_excerpts(match, match_spans),
            [span.start for span in match_spans],
            strict=True,
        ),
        strict=True,
    )
    parts_by_segment: list[list[_Steps]] = [[] for _ in segments]
    for excerpts, (index, span) in zip(excerpt_pairs, blocks, strict=True):
        parts_by_segment[index].append(_measure_block(*excerpts, segments[index], span))
    return [_Steps(*map(np.concatenate, zip(*parts, strict=True))) for parts in parts_by_segment]


def _split_span(span: Span) -> list[Span]:
    boundaries = np.linspace(*span, math.ceil(span.length / _MAX_BLOCK_SECONDS) + 1).tolist()
    return [Span(start, end) for start, end in itertools.pairwise(boundaries)]


def _get_search_span(segment: Segment, query_span: Span) -> Span:
    """Return the seconds of the match in which the audio of `query_span` is searched for."""
    match_times = map_picture_times(segment, np.array(query_span.expand_by(MAX_OFFSET_SECONDS)))
    return _add_margin(*sorted(match_times.tolist()))


def _add_margin(start: float, end: float) -> Span:
    return Span(max(0.0, start - _FRAME_MARGIN_SECONDS), end + _FRAME_MARGIN_SECONDS)


def _measure_block(
    query: AudioExcerpt, match: AudioExcerpt, segment: Segment, span: Span
) -> _Steps:
    if not (query.samples.any() or match.samples.any()):
        times = list_frame_times(span, frames_per_step=1)
        zeros = np.zeros(len(times))
        silent_scores = np.tile(SILENT_SCORES, (len(times), 2, 1))
        return _Steps(times, zeros, zeros > 0, zeros > 0, silent_scores)
    alignment = align_audio(query, match, segment, span)
    features = compute_step_features(query, match, alignment, span)
    model = load_edit_model()
    scores = score_states(
        features,
        model.foreign_audio.predict_log_odds(features.matrix),
        model.absent_source.predict_log_odds(features.matrix),
        model.settings,
    )
    offsets = np.interp(features.times, alignment.times, alignment.offsets)
    # An offset leaves silence or a neighbouring shot's audio at one end of the segment.
    picture_times = features.times - offsets
    is_outside = (picture_times < segment.query.start) | (picture_times > segment.query.end)
    is_query_silent = features.query_levels < SILENCE_LEVEL_DB
    scores[is_outside & (is_query_silent | (np.abs(offsets) < _MAX_SPILL_SECONDS))] = SILENT_SCORES
    is_locked = np.interp(features.times, alignment.times, alignment.is_locked) > 0.5
    is_audible = ~is_query_silent | (features.match_levels >= SILENCE_LEVEL_DB)
    return _Steps(features.times, offsets, is_locked, is_audible, scores)


def _get_run_span(segment: Segment, steps: _Steps, run: slice) -> Span:
    half_step = segment.query.length / len(steps.times) / 2
    span = Span(float(steps.times[run][0]), float(steps.times[run][-1])).expand_by(half_step)
    return Span(round(span.start, 3) + 0.0, round(span.end, 3))


def _iter_shared_segments(
    segment: Segment, steps: _Steps, is_shared: Mask
) -> Iterator[tuple[Segment, slice]]:
    """Yield each run of `is_shared` steps that has one offset, if that offset was measured."""
    is_jump = np.abs(np.diff(steps.offsets, prepend=steps.offsets[0])) > _MAX_OFFSET_STEP_SECONDS
    for run in list_runs((1 + np.cumsum(is_jump)) * is_shared):
        if (is_shared & steps.is_locked)[run].sum() < _MIN_LOCKED_STEPS:
            continue
        query_span = _get_run_span(segment, steps, run)
        picture_times = np.array(query_span) - steps.offsets[run][[0, -1]]
        start, end = sorted(map_picture_times(segment, picture_times).tolist())
        if start < 0:  # delayed audio starts with seconds that the match does not have
            excess = -start / segment.time_scale
            if segment.reversed:
                query_span = Span(query_span.start, query_span.end - excess)
            else:
                query_span = Span(query_span.start + excess, query_span.end)
        if query_span.length >= _MIN_SEGMENT_SECONDS:
            match_span = Span(max(0.0, start), end)
            yield Segment(query_span, match_span, segment.speed, segment.reversed), run
