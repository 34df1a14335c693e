"""The HTML that a notebook displays for a result: rows of thumbnails with captions."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from resight.errors import MediaError
from resight.media.frame_access import render_preview
from resight.records import Answer, Comparison, Duplicates, Family, Match, Matches, Member, Origin
from resight.reports.summaries import (
    format_audio_status,
    format_match_location,
    format_remark,
    format_segments,
    format_totals,
    get_shared_audio,
    iter_families,
    join_non_empty,
    list_timelines,
)
from resight.reports.templates import render_template
from resight.text import format_unsearched

_MAX_CARDS_PER_ROW = 24
_MAX_FAMILIES = 12
_THUMBNAIL_AREA_PIXELS = 320 * 240

type _Timelines = dict[str, tuple[Origin, ...]]  # from `list_timelines`


class _Card(NamedTuple):
    jpeg: bytes  # empty if the file is unreadable
    label: str  # a verdict and score, or a role
    path: Path
    remark: str


def render_notebook_html(result: Matches | Answer | Duplicates | Comparison) -> str:
    """Return the HTML fragment for `result._repr_html_()`."""
    if isinstance(result, Comparison):
        title = f"{result.verdict} {result.score:.2f} {', '.join(result.changes)}"
        return _render_fragment(_add_audio_summary(title, result), png=result.picture)
    if isinstance(result, Duplicates):
        return _render_duplicates(result)
    if isinstance(result, Answer):
        title = f"{result.query}: {result.error or _describe_matches(result.matches)}"
        return _render_matches(title, result.matches, list_timelines(result))
    return _render_matches(_describe_matches(result), result, list_timelines(result))


def _add_audio_summary(title: str, comparison: Comparison) -> str:
    status = format_audio_status(comparison)
    shared_audio = format_segments(get_shared_audio(comparison))
    parts = [status and f"audio {status}", shared_audio and f"shares audio {shared_audio}"]
    return join_non_empty("; ", [title.strip(), *parts])


def _describe_matches(matches: list[Match]) -> str:
    """Return a title for results whose search options, including `verify`, are unknown."""
    if isinstance(matches, Matches) and matches.unsearched:
        return format_unsearched(matches.unsearched)
    if matches and isinstance(matches, Matches) and matches.is_ranking:
        return "Best matches"
    if any(match.verdict != "similar" for match in matches):
        return ""
    return "No verified match. The most similar files:" if matches else "No match"


def _render_matches(title: str, matches: list[Match], timelines: _Timelines) -> str:
    cards = [_build_match_card(match) for match in matches[:_MAX_CARDS_PER_ROW]]
    omitted_count = len(matches) - len(cards)
    return _render_fragment(title, [cards], omitted_count=omitted_count, timelines=timelines)


def _render_duplicates(duplicates: Duplicates) -> str:
    families = list(iter_families(duplicates))
    rows = [
        [_build_member_card(family, member) for member in family.members[:_MAX_CARDS_PER_ROW]]
        for family in families[:_MAX_FAMILIES]
    ]
    omitted_count = len(families) - len(rows)
    return _render_fragment(format_totals(duplicates), rows, omitted_count=omitted_count)


def _render_fragment(
    title: str,
    rows: Sequence[list[_Card]] = (),
    png: bytes = b"",
    omitted_count: int = 0,
    timelines: _Timelines | None = None,
) -> str:
    return render_template(
        "notebook",
        title=title,
        rows=rows,
        png=png,
        omitted_count=omitted_count,
        timelines=timelines or {},
    )


def _build_match_card(match: Match) -> _Card:
    jpeg = _render_thumbnail(match.path, match.moment)
    label = f"{match.verdict} {match.score:.2f}"
    return _Card(jpeg, label, match.path, format_match_location(match))


def _build_member_card(family: Family, member: Member) -> _Card:
    jpeg = _render_thumbnail(member.path, member.duration / 3)
    return _Card(jpeg, member.role, member.path, format_remark(family, member))


def _render_thumbnail(path: Path, time: float) -> bytes:
    try:
        return render_preview(path, time, _THUMBNAIL_AREA_PIXELS)
    except MediaError:
        return b""
