"""Align, measure and classify the segment that a video shares with an image or another video."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from resight.records import IMAGE_SPAN, Segment, Span
from resight.temporal.alignment import is_continuation
from resight.verification.canvas import Registration
from resight.verification.classifier import (
    Evidence,
    build_video_features,
    is_candidate_line,
    predict_copy_probability,
)
from resight.verification.clip import Clip
from resight.verification.frame_matching import register_image_in_video
from resight.verification.frame_search import find_display_span
from resight.verification.line_screening import is_static_line, measure_line
from resight.verification.motion_features import measure_still_motion, measure_video_motion
from resight.verification.registration import compute_correlation
from resight.verification.spatial_features import PairFeatures, measure_video_frames
from resight.verification.synchronisation import Synchronisation
from resight.verification.temporal_alignment import align_videos

_ALIGNMENT_WINDOW_SECONDS = 12.0  # of the query that is aligned at once
_WINDOW_EDGE_TOLERANCE_SECONDS = 0.2  # a segment that ends this close to the edge may continue
_MIN_SEGMENT_SECONDS = 0.25  # a few frames can match anywhere by chance
# A continuation starts from the best of every fifth among the 30 pairs nearest to it.
_RESTART_PAIR_COUNT = 30
_RESTART_PAIR_STRIDE = 5


class SegmentEvidence(NamedTuple):
    """The evidence for a segment, and its frame pairs in the query's order."""

    evidence: Evidence
    pairs: list[Registration]

    def swap_sides(self) -> SegmentEvidence:
        evidence = self.evidence
        swapped_pairs = [pair.swap_sides() for pair in self.pairs]
        return SegmentEvidence(
            replace(
                evidence, pair=evidence.pair.swap_sides(), segment=evidence.segment.swap_sides()
            ),
            sorted(swapped_pairs, key=lambda pair: pair.query.time),
        )


def verify_image_in_video(
    rough_pairs: list[Registration], clips: tuple[Clip, Clip], known_segments: list[Segment]
) -> Iterator[SegmentEvidence]:
    """Yield the evidence for the frame that the query image shows, unless its segment is known."""
    _, video = clips
    pair = register_image_in_video(rough_pairs, clips)
    if pair is None or pair.swap_sides().outline is None:
        return
    segment = Segment(IMAGE_SPAN, find_display_span(pair, video))
    if segment not in known_segments:
        features = measure_video_frames([pair]) | measure_still_motion(pair, video)
        yield _classify_segment([pair], segment, features)


def verify_video_segment(
    synchronisation: Synchronisation, clips: tuple[Clip, Clip], unmatched_span: Span
) -> Iterator[SegmentEvidence]:
    """Yield the evidence along the line of `synchronisation`, then that of its continuations.

    Only `unmatched_span` of the query is aligned, and only a copy is continued.
    """
    line_features = PairFeatures()
    if all(clip.has_original_video for clip in clips):
        line_features = measure_line(synchronisation, clips)
        if not (is_static_line(line_features) or is_candidate_line(line_features)):
            return
    window = unmatched_span.get_window(synchronisation.pair.query.time, _ALIGNMENT_WINDOW_SECONDS)
    window = window.intersect_with(unmatched_span)
    alignment = align_segment(synchronisation, clips, window)
    if alignment is None:
        return
    segment, pairs = alignment
    features = measure_segment(pairs, segment, clips)
    if line_features:
        features = build_video_features(features, line_features)
    item = _classify_segment(pairs, segment, features)
    yield item
    if item.evidence.is_copy:
        for forwards in (False, True):
            yield from _iter_continuations(*item, window, unmatched_span, clips, forwards)


def align_segment(
    synchronisation: Synchronisation, clips: tuple[Clip, Clip], window: Span
) -> tuple[Segment, list[Registration]] | None:
    """Return the segment in `window` of the query and its frame pairs, unless it is too short."""
    query, target = clips
    min_seconds = min(_MIN_SEGMENT_SECONDS, query.span.length / 2, target.span.length / 2)
    if window.length <= min_seconds:
        return None
    expected = synchronisation.line.to_segment()
    alignment = align_videos(synchronisation.pair, query, target, window, expected)
    return alignment if alignment and alignment[0].query.length > min_seconds else None


def measure_segment(
    pairs: list[Registration], segment: Segment, clips: tuple[Clip, Clip]
) -> PairFeatures:
    """Return the spatial and temporal features of the frame `pairs` along `segment`."""
    return measure_video_frames(pairs) | measure_video_motion(pairs, segment, clips)


def _iter_continuations(
    evidence: Evidence,
    pairs: list[Registration],
    window: Span,
    unmatched_span: Span,
    clips: tuple[Clip, Clip],
    forwards: bool,
) -> Iterator[SegmentEvidence]:
    """Extend a copy beyond `window`, one window at a time, within `unmatched_span` of the query.

    `pairs` are the frame pairs of `evidence`. Every frame is aligned, but a segment that continues
    the previous one is not classified again: it inherits the probability of `evidence`.
    """

    def get_edge(span: Span) -> float:
        return span.end if forwards else span.start

    query, target = clips
    segment = evidence.segment
    while get_edge(window) != get_edge(unmatched_span):
        edge = get_edge(segment.query)
        if abs(edge - get_edge(window)) >= _WINDOW_EDGE_TOLERANCE_SECONDS:
            return
        if forwards:
            window = Span(edge, edge + _ALIGNMENT_WINDOW_SECONDS)
            edge_pairs = pairs[-_RESTART_PAIR_COUNT:]
        else:
            window = Span(edge - _ALIGNMENT_WINDOW_SECONDS, edge)
            edge_pairs = list(reversed(pairs[:_RESTART_PAIR_COUNT]))
        window = window.intersect_with(unmatched_span)
        start_pair = max(edge_pairs[::_RESTART_PAIR_STRIDE], key=compute_correlation)
        alignment = align_videos(start_pair, query, target, window, segment)
        if alignment is None:
            return
        new_segment, pairs = alignment
        earlier, later = (segment, new_segment) if forwards else (new_segment, segment)
        if not is_continuation(earlier, later):
            return
        segment = new_segment
        yield SegmentEvidence(replace(evidence, segment=segment), pairs)


def _classify_segment(
    pairs: list[Registration], segment: Segment, features: PairFeatures
) -> SegmentEvidence:
    middle_pair = pairs[len(pairs) // 2]
    probability = predict_copy_probability(features)
    return SegmentEvidence(Evidence(middle_pair, features, probability, segment), pairs)
