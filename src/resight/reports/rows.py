"""Results as flat rows, for a CSV file or a data frame."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from resight.arguments import build_argument_error, is_iterable
from resight.files.paths import resolve_path
from resight.records import (
    IMAGE_SPAN,
    Answer,
    Box,
    Clustering,
    Duplicates,
    Family,
    Match,
    Matches,
    Member,
    Pair,
    Segment,
    Span,
)
from resight.reports.summaries import (
    format_remark,
    get_shared_audio,
    iter_families,
    list_changes_between_segments,
    list_timelines,
)

Row = dict[str, Any]

SEARCH_COLUMNS = (
    "query", "file", "verdict", "score", "query_start", "query_end", "match_start", "match_end",
    "speed", "reversed", "changes", "sound", "box", "page", "captured", "error", "query_page",
    "transform", "query_corners", "match_corners", "query_region", "match_region", "source_rank",
    "source_reasons", "track", "audio_offset", "audio_edits",
)  # fmt: skip
DUPLICATE_COLUMNS = (
    "group", "role", "file", "note", "relation", "bytes", "width", "height", "duration",
    "captured", "modified", "freed",
)  # fmt: skip
CLUSTER_COLUMNS = "cluster", "file", "representative", "cluster_size"
CROSS_SEARCH_COLUMNS = "side", "copy_of", "score"

_ANSWER_COLUMNS = "query", "error"  # which the rows of plain matches lack
# The `role` column merges some member roles. The `relation` column has the member's own.
_COLUMN_ROLES = {"identical": "copy", "re-encode": "copy", "part": "partial", "whole": "partial"}
_RESULTS_REQUIREMENT = "the result of search, search_many, duplicates or cluster"


def rows(
    results: Iterable[Match] | Answer | Iterable[Answer] | Duplicates | Clustering,
) -> list[Row]:
    """Return the rows that `--csv` prints: one per matched segment, or else one per file.

    The rows of a query end with its audio timeline, in which `track` is "audio timeline".
    """
    if isinstance(results, Clustering):
        return list(_iter_cluster_rows(results))
    if isinstance(results, Duplicates):
        return list(_iter_duplicate_rows(results))
    if isinstance(results, Answer):
        return _build_answer_rows(results)
    if not is_iterable(results):
        raise build_argument_error("results", _RESULTS_REQUIREMENT, results)
    all_rows: list[Row] = []
    for result in results:
        if isinstance(result, Answer):
            all_rows += _build_answer_rows(result)
        elif isinstance(result, Match):
            all_rows += _iter_match_rows(result)
        else:
            raise build_argument_error("results", _RESULTS_REQUIREMENT, result)
    if isinstance(results, Matches):
        all_rows += _iter_audio_timeline_rows(results)
    return all_rows


def _build_answer_rows(answer: Answer) -> list[Row]:
    query = answer.query
    if isinstance(query, str) and not answer.is_combined:
        query = str(resolve_path(query))
    match_rows = [row for match in answer.matches for row in _iter_match_rows(match)]
    if not match_rows:
        match_rows = [{"verdict": "error" if answer.error else "no match", "error": answer.error}]
    default_row: Row = dict.fromkeys(SEARCH_COLUMNS)
    default_row["query"] = query
    return [default_row | row for row in (*match_rows, *_iter_audio_timeline_rows(answer))]


def _iter_match_rows(match: Match) -> Iterator[Row]:
    region, provenance = match.region, match.provenance
    common_changes = list_changes_between_segments(match)
    audio_edits = [[*edit.span, edit.kind] for edit in match.audio_edits]
    segments = [("picture", segment) for segment in match.segments]
    segments += [("audio", segment) for segment in get_shared_audio(match)]
    whole_image = "picture", Segment(IMAGE_SPAN, IMAGE_SPAN, overlay=match.overlay)
    for track, segment in segments or [whole_image]:
        overlay = segment.overlay
        yield {
            "file": str(match.path),
            "verdict": match.verdict,
            "score": round(match.score, 4),
            **_build_time_cells(segment),
            "changes": " ".join([*segment.changes, *common_changes]),
            "sound": match.sound,
            "box": match.box and _format_box_cell(match.box),
            "page": match.page,
            "query_page": match.query_page,
            "captured": match.captured,
            "transform": segment.transform and json.dumps(segment.transform),
            "query_corners": overlay and json.dumps(overlay.in_query),
            "match_corners": overlay and json.dumps(overlay.in_match),
            "query_region": region and _format_box_cell(region.in_query),
            "match_region": region and _format_box_cell(region.in_match),
            "source_rank": provenance and provenance.rank,
            "source_reasons": provenance and ", ".join(provenance.reasons),
            "track": track,
            "audio_offset": match.audio_offset,
            "audio_edits": json.dumps(audio_edits) if audio_edits else None,
        }


def _iter_audio_timeline_rows(result: Answer | Matches) -> Iterator[Row]:
    """Yield a row without a verdict for each origin. Unaccounted seconds have no file."""
    empty_row: Row = dict.fromkeys(name for name in SEARCH_COLUMNS if name not in _ANSWER_COLUMNS)
    for origin in list_timelines(result).get("audio", ()):
        segment = Segment(origin.query, origin.match or IMAGE_SPAN, origin.speed, origin.reversed)
        cells = {"file": origin.path and str(origin.path), "track": "audio timeline"}
        yield empty_row | cells | _build_time_cells(segment)


def _build_time_cells(segment: Segment) -> Row:
    has_speed = IMAGE_SPAN not in (segment.query, segment.match) and segment.speed is not None
    return {
        **_build_span_cells("query", segment.query),
        **_build_span_cells("match", segment.match),
        "speed": round(segment.time_scale, 2) if has_speed else None,
        "reversed": segment.reversed if has_speed else None,
    }


def _format_box_cell(box: Box) -> str:
    return " ".join(f"{value:g}" for value in box)


def _build_span_cells(prefix: str, span: Span) -> Row:
    if span == IMAGE_SPAN:
        return {f"{prefix}_start": None, f"{prefix}_end": None}
    return {f"{prefix}_start": round(span.start, 2), f"{prefix}_end": round(span.end, 2)}


def _iter_cluster_rows(clustering: Clustering) -> Iterator[Row]:
    for cluster in clustering.clusters:
        for path in cluster.files:
            yield {
                "cluster": cluster.id,
                "file": str(path),
                "representative": path == cluster.representative,
                "cluster_size": len(cluster.files),
            }


def _iter_duplicate_rows(duplicates: Duplicates) -> Iterator[Row]:
    best_copies = _find_best_copies(duplicates.pairs)
    for group_number, family in enumerate(iter_families(duplicates), 1):
        for member in family.members:
            row = _build_member_row(group_number, family, member)
            if best_copies:
                row["side"] = "folder" if member.id is None else "library"
                row["copy_of"], row["score"] = best_copies.get(member.path, (None, None))
            yield row


def _find_best_copies(pairs: list[Pair]) -> dict[Path, tuple[str, float]]:
    """Return the path and score of the best-scoring counterpart of each file in `pairs`."""
    best_copies = {}
    for pair in sorted(pairs, key=lambda pair: pair.score):  # a better pair overwrites a worse one
        best_copies[pair.folder] = str(pair.library), round(pair.score, 4)
        best_copies[pair.library] = str(pair.folder), round(pair.score, 4)
    return best_copies


def _build_member_row(group_number: int, family: Family, member: Member) -> Row:
    role = _COLUMN_ROLES.get(member.role, member.role)
    return {
        "group": group_number,
        "role": role,
        "file": str(member.path),
        "note": format_remark(family, member),
        "relation": member.role,
        "bytes": member.bytes,
        "width": member.width,
        "height": member.height,
        "duration": member.duration,
        "captured": member.captured,
        "modified": member.modified,
        "freed": member.bytes if role == "copy" else 0,
    }
