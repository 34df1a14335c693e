"""Search for the recording in an audio file or in the sound track of a video.

Sound alone makes a copy only of an audio file. Videos that share sound are merely related, since
unrelated videos can have the same music.
"""

from dataclasses import replace
from pathlib import Path

from resight.errors import MediaError
from resight.fingerprints.alignment import MIN_SCORE, AudioAlignment
from resight.fingerprints.peaks import Peaks
from resight.media.audio_peaks import TrackTooLongError, read_peaks
from resight.records import Match, Segment, Span, Verdict
from resight.retrieval.clip_loading import MAX_QUERY_HOURS, make_too_long_error
from resight.retrieval.matching import MatchResult, create_match
from resight.store.file_queries import SearchScope
from resight.store.sharded_store import ShardedStore
from resight.verification.clip import Clip

# Searched for in addition to `top`: the order of the results is known only for the whole query.
_EXTRA_TRACK_COUNT = 10
_MAX_KNOWN_FRACTION = 0.25  # of a segment, which overlaps its neighbours because its ends are vague


def load_audio_query(path: Path, span: Span) -> Peaks:
    """Return the peaks of `span` of an audio file. Raises `MediaError` if it has no samples."""
    try:
        peaks = read_peaks(path, span, MAX_QUERY_HOURS * 3600)
    except TrackTooLongError:
        raise make_too_long_error(path) from None
    if peaks.span.length:
        return peaks
    if span.start:
        raise MediaError(path, f"no audio after {span.start:g} s")
    raise MediaError(path, "no audio could be decoded")


def search_recording(
    peaks: Peaks, store: ShardedStore, top: int, scope: SearchScope, verdict: Verdict
) -> list[MatchResult]:
    """Return a result with `verdict` for each video that has audio of `peaks`, best first."""
    with store.open_snapshot():
        alignments_by_content = store.search_audio(peaks, top + _EXTRA_TRACK_COUNT, scope)
        files_by_content = store.get_files_by_content(alignments_by_content, scope)
    results_by_hash = {}
    for content_id, files in files_by_content.items():
        alignments = alignments_by_content[content_id]
        strength = measure_strength(alignments, peaks.span)
        match = create_match(files[0], verdict, strength)
        match = replace(match, audio_segments=to_segments(alignments))
        results_by_hash[match.sha256] = MatchResult(match, files, strength)
    return sorted(
        results_by_hash.values(),
        key=lambda result: (result.rank_score, result.match.sha256),
        reverse=True,
    )


def add_audio_results(
    results: list[MatchResult], query: Clip, store: ShardedStore, top: int, scope: SearchScope
) -> list[MatchResult]:
    """Merge the videos that share audio with the video `query` into its sorted `results`.

    Copies keep their verdict and order. Unreadable audio leaves `results` as they are.
    """
    if not query.path or "image" in (query.kind, scope.kind):
        return results
    with store.open_snapshot():
        if not store.has_audio_fingerprints():
            return results
    try:
        peaks = read_peaks(query.path, query.span)
    except MediaError:
        return results
    audio_results = {
        result.match.sha256: result
        for result in search_recording(peaks, store, top, scope, "related")
    }
    if not audio_results:
        return results
    merged = [
        _merge_results(result, audio_results.pop(result.match.sha256, None)) for result in results
    ]
    merged += audio_results.values()
    copies, related, similar = (
        [result for result in merged if result.match.verdict == verdict]
        for verdict in ("copy", "related", "similar")
    )
    return copies + sorted(related, key=lambda result: -result.rank_score) + similar


def measure_strength(alignments: list[AudioAlignment], query_span: Span) -> float:
    """Return a value from 0 to 1 that grows with the shared fraction and with the evidence."""
    shared_seconds = sum(alignment.query.length for alignment in alignments)
    score = sum(alignment.score for alignment in alignments)
    return min(1.0, shared_seconds / query_span.length) * score / (score + MIN_SCORE)


def to_segments(alignments: list[AudioAlignment]) -> tuple[Segment, ...]:
    return tuple(alignment.to_segment() for alignment in alignments)


def _merge_segments(match: Match, segments: tuple[Segment, ...]) -> tuple[Segment, ...]:
    """Add `segments` to the more precise ones from the comparison of a copy with its original."""
    new_segments = [
        segment
        for segment in segments
        if sum(
            max(0.0, segment.query.intersect_with(known.query).length)
            for known in match.audio_segments
        )
        < _MAX_KNOWN_FRACTION * segment.query.length
    ]
    return tuple(sorted([*match.audio_segments, *new_segments], key=lambda item: item.query))


def _merge_results(result: MatchResult, audio_result: MatchResult | None) -> MatchResult:
    """Combine the results that the pictures and the audio give for one content."""
    if audio_result is None:
        return result
    match, audio_match = result.match, audio_result.match
    if match.verdict == "similar":
        return audio_result._replace(match=replace(audio_match, verified=match.verified))
    match = replace(match, audio_segments=_merge_segments(match, audio_match.audio_segments))
    if match.verdict == "copy":
        return result._replace(match=match)
    match = replace(match, score=max(match.score, audio_match.score))
    return result._replace(match=match, rank_score=max(result.rank_score, audio_result.rank_score))
