"""The `compare` workflow for two files of which at least one is an audio file."""

from pathlib import Path

from resight.files.file_state import compute_sha256
from resight.fingerprints.matching import align_peaks
from resight.media.audio_peaks import read_peaks
from resight.media.source import FULL_SPAN
from resight.records import Comparison, Span, Verdict
from resight.retrieval.audio_search import load_audio_query, measure_strength, to_segments
from resight.retrieval.matching import compute_score
from resight.temporal.alignment import measure_covered_seconds
from resight.visualization.audio_tracks import render_track_comparison


def compare_recordings(first: Path, second: Path, is_first_audio: bool) -> Comparison:
    """Compare only the audio of two files. They are copies if they share a recording."""
    query = load_audio_query(first, FULL_SPAN) if is_first_audio else read_peaks(first)
    reference = read_peaks(second)
    alignments = align_peaks(query, reference)
    verdict: Verdict = "copy" if alignments else "similar"
    query_spans = [alignment.query for alignment in alignments]
    match_spans = [alignment.match for alignment in alignments]
    return Comparison(
        files=(first.absolute(), second.absolute()),
        verdict=verdict,
        score=compute_score(verdict, measure_strength(alignments, query.span) if alignments else 0),
        segments=(),
        covered=(
            _measure_fraction(query_spans, query.span),
            _measure_fraction(match_spans, reference.span),
        ),
        changes=(),
        sha256=(compute_sha256(first).hex(), compute_sha256(second).hex()),
        alterations=(),
        sound=None,
        picture=render_track_comparison((query, query_spans), (reference, match_spans)),
        audio_segments=to_segments(alignments),
    )


def _measure_fraction(spans: list[Span], track_span: Span) -> float:
    return min(1.0, measure_covered_seconds(spans) / track_span.length) if spans else 0.0
