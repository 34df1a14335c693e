"""Verify a candidate, and turn it and its evidence into the `Match` that users receive."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from resight.media.letterbox import is_blank
from resight.media.thumbnails import IMAGE_THUMBNAIL_LIMITS, decode_thumbnail, encode_thumbnail
from resight.records import Change, Match, Segment, Span, Verdict, VerificationBasis
from resight.retrieval.candidates import Candidate
from resight.retrieval.copy_segments import build_copy_segments
from resight.store.catalogue import IndexedFile
from resight.temporal.alignment import measure_covered_seconds
from resight.verification.audio.comparison import compare_audio
from resight.verification.classifier import (
    Evidence,
    are_title_sequences,
    choose_verdict,
)
from resight.verification.clip import Clip
from resight.verification.edit_detection import (
    build_overlay,
    detect_timing_changes,
    merge_alterations,
)
from resight.verification.verifier import verify_proposals

# Each verdict has its own range of scores. The similarity gives the position within the range.
_SCORE_RANGES: dict[Verdict, tuple[float, float]] = {
    "similar": (0.0, 0.5),
    "related": (0.5, 0.8),
    "copy": (0.8, 1.0),
}
MIN_RELATED_INLIERS = 12
_HALF_BOOST_INLIERS = 60  # this many inliers halve the distance from a similarity to 1
_MAX_UNCOVERED_SECONDS = 0.25  # too short to form a segment
_MIN_IDENTICAL_SIMILARITY = 0.999  # allows for the 8-bit quantisation of stored vectors


class MatchResult(NamedTuple):
    """The match of one content. `match` names the first of its `files`."""

    match: Match
    files: list[IndexedFile]
    rank_score: float  # orders the matches of one verdict
    evidence: tuple[Evidence, ...] = ()  # strongest first; empty if identical or not verified
    closer_hashes: frozenset[str] = frozenset()  # of the copies that are closer to the source


def compute_score(verdict: Verdict, similarity: float) -> float:
    """Map `similarity`, which is clamped to the range from 0 to 1, into the scores of `verdict`."""
    min_score, max_score = _SCORE_RANGES[verdict]
    return min_score + (max_score - min_score) * min(1.0, max(0.0, similarity))


def create_match(
    file: IndexedFile, verdict: Verdict, similarity: float, page_index: float = 0
) -> Match:
    """Create a match whose score is `similarity`, mapped into the score range of `verdict`.

    `page_index` counts from 0, and is ignored for a video.
    """
    return Match(
        file.id,
        file.path,
        file.metadata.kind,
        compute_score(verdict, similarity),
        verdict,
        sha256=file.sha256,
        captured=file.metadata.captured,
        page=int(page_index) + 1 if page_index and file.metadata.kind == "image" else None,
    )


def build_unverified_result(candidate: Candidate) -> MatchResult:
    verdict = choose_verdict(False, False)
    target_time = candidate.proposals[0].target_time
    match = create_match(candidate.files[0], verdict, candidate.similarity, target_time)
    return MatchResult(match, candidate.files, candidate.rank_score)


def verify_candidate(query: Clip, target: Clip, candidate: Candidate) -> MatchResult:
    """Verify the proposals of `candidate`, whose clip is `target`, and choose the verdict."""
    if _are_identical(query, target, candidate):
        return _build_identical_result(query, candidate)
    evidence, inlier_count = verify_proposals(query, target, candidate.proposals)
    copy_evidence = [item for item in evidence if item.is_copy]
    are_videos = query.kind == target.kind == "video"
    has_video = "video" in (query.kind, target.kind)
    segments = build_copy_segments(copy_evidence, are_videos) if has_video else []

    has_copy = bool(copy_evidence)
    has_enough_inliers = inlier_count >= MIN_RELATED_INLIERS
    only_titles = are_videos and has_copy and are_title_sequences(segments, query.span, target.span)
    verdict = choose_verdict(has_copy, has_enough_inliers, only_titles)

    similarity, rank_score = candidate.similarity, candidate.rank_score
    if verdict == "related" and has_enough_inliers:
        # Shared keypoints rank a related picture above one that only looks similar.
        boost = inlier_count / (inlier_count + _HALF_BOOST_INLIERS)
        similarity += (1 - similarity) * boost
        rank_score += (1 - rank_score) * boost

    target_time = candidate.proposals[0].target_time
    if has_copy:
        target_time = copy_evidence[0].pair.target.time
    is_query_original = query.has_original_video or query.kind == "image"
    match = replace(
        create_match(candidate.files[0], verdict, similarity, target_time),
        segments=tuple(segments) if verdict == "copy" else keep_time_ranges(segments),
        verified="originals" if target.has_original_video and is_query_original else "thumbnails",
    )
    if verdict == "copy":
        match = _add_changes(match, copy_evidence, query, target)
        rank_score = similarity
    return MatchResult(match, candidate.files, rank_score, tuple(evidence))


def keep_time_ranges(segments: list[Segment]) -> tuple[Segment, ...]:
    """Return `segments` without speed, direction and edits, which only a copy has."""
    return tuple(Segment(segment.query, segment.match, speed=None) for segment in segments)


def assign_query_page(result: MatchResult, page_index: int) -> MatchResult:
    """Mark `result` as a match of the query's page `page_index`, counted from 0.

    The page index takes the role of the query time, as it does in a stored image.
    """
    match = result.match
    overlay = match.overlay and replace(match.overlay, query=page_index)
    page_span = Span(page_index, page_index)
    alterations = tuple(replace(alteration, span=page_span) for alteration in match.alterations)
    segments = tuple(
        replace(segment, overlay=segment.overlay and replace(segment.overlay, query=page_index))
        for segment in match.segments
    )
    match = replace(
        match,
        query_page=page_index + 1,
        overlay=overlay,
        alterations=alterations,
        segments=segments,
    )
    return result._replace(match=match)


def is_query_covered(copies: list[MatchResult], query: Clip) -> bool:
    """Return whether `copies` together contain all of `query`.

    A file identical to the query does not count, nor does one that fills only part of its frame.
    """
    sources = [
        copy.match for copy in copies if copy.evidence and "extended" not in copy.match.changes
    ]
    covered_seconds = measure_covered_seconds(
        segment.query for match in sources for segment in match.segments
    )
    return bool(sources) and covered_seconds >= query.span.length - _MAX_UNCOVERED_SECONDS


def add_audio_comparison(result: MatchResult, query: Clip, target: Clip) -> MatchResult:
    """Set the audio fields of a verified copy of a video, if both originals can be read."""
    match = result.match
    is_video_copy = query.kind == target.kind == "video" and match.verdict == "copy"
    if not (is_video_copy and result.evidence and query.path and target.path):
        return result
    audio = compare_audio(query.path, target.path, match.segments)
    match = replace(
        match,
        sound=audio.status,
        audio_offset=audio.offset,
        audio_edits=audio.edits,
        audio_segments=audio.shared_segments,
    )
    return result._replace(match=match)


def _are_identical(query: Clip, target: Clip, candidate: Candidate) -> bool:
    """Return whether the files have the same bytes, or are images with the same thumbnail.

    Unlike the classifier, this test also works for pictures with little detail.
    """
    if query.has_hash(candidate.files[0].size, candidate.files[0].sha256):
        return True
    if candidate.similarity < _MIN_IDENTICAL_SIMILARITY or "video" in (query.kind, target.kind):
        return False
    query_pixels = query.load_sample(0).pixels
    target_pixels = target.get_sample(candidate.proposals[0].target_time).pixels
    if not np.array_equal(query_pixels, target_pixels):  # equal if the query is a thumbnail too
        query_pixels = decode_thumbnail(encode_thumbnail(query_pixels, *IMAGE_THUMBNAIL_LIMITS))
    return np.array_equal(query_pixels, target_pixels) and not is_blank(query_pixels)


def _build_identical_result(query: Clip, candidate: Candidate) -> MatchResult:
    file = candidate.files[0]
    segments = (Segment(query.span, query.span),) if query.kind == "video" else ()
    has_same_bytes = query.has_hash(file.size, file.sha256)
    basis: VerificationBasis = "originals" if has_same_bytes else "thumbnails"
    match = create_match(file, choose_verdict(True, True), 1.0, candidate.proposals[0].target_time)
    return MatchResult(replace(match, segments=segments, verified=basis), candidate.files, 1.0)


def _add_changes(match: Match, copy_evidence: list[Evidence], query: Clip, target: Clip) -> Match:
    """Add the edits that turn `target` into `query`. An image uses its strongest evidence only."""
    evidence = copy_evidence if query.kind == "video" else copy_evidence[:1]
    alterations = merge_alterations(
        [alteration for item in evidence for alteration in item.alterations]
    )
    changes: list[Change] = [change for item in evidence for change in item.changes]
    if alterations:
        changes.append("altered")
    if query.kind == target.kind == "video":
        changes += detect_timing_changes(list(match.segments))
    return replace(
        match,
        changes=tuple(dict.fromkeys(changes)),
        alterations=tuple(alterations),
        overlay=build_overlay(copy_evidence[0].pair),
    )
