"""Terminal tables for the answer to one query."""

from collections.abc import Iterable

from resight.cli.output import format_path, print_line, print_table
from resight.records import Answer, Match, Origin
from resight.reports.summaries import (
    format_date,
    format_match_location,
    format_origin,
    format_span,
    format_unread,
    list_timelines,
)

_TIMELINE_HEADINGS = {"picture": "Sources of the query", "audio": "Sources of the audio"}


def print_matches(answer: Answer, matches: list[Match]) -> None:
    print_line(f"{answer.query}:")
    date_header = "Captured" if any(match.captured for match in matches) else ""
    header = "  Verdict", "Score", "File", date_header, "Details"
    print_table([header, *map(_format_match_row, matches)])


def print_no_match(answer: Answer, exclusion_notes: Iterable[str]) -> None:
    """Print "no match", with the unread files and the filters that could hide a match."""
    print_line(f"{answer.query}: no match ({format_unread(answer.unread)}).")
    for note in exclusion_notes:
        print_line(f"  {note}")


def print_answer_details(answer: Answer, similar_files: list[Match]) -> None:
    """Print what follows the matches: a truncation hint, the timelines and `similar_files`."""
    if answer.more_copies:
        print_line("  There are more copies. Increase --top to list them.")
    for track, origins in list_timelines(answer).items():
        print_line(f"  {_TIMELINE_HEADINGS[track]}:")
        print_table([_format_origin_row(origin) for origin in origins])
    if similar_files:
        print_line("  Most similar files (not matches):")
        print_table([_format_similar_row(match) for match in similar_files])


def _format_match_row(match: Match) -> tuple[str, ...]:
    return (
        f"  {match.verdict}",
        f"{match.score:.2f}",
        format_path(match.path),
        format_date(match.captured or ""),
        format_match_location(match),
    )


def _format_similar_row(match: Match) -> tuple[str, ...]:
    return f"    {match.score:.2f}", format_path(match.path), format_match_location(match)


def _format_origin_row(origin: Origin) -> tuple[str, ...]:
    source = format_path(origin.path) if origin.path else "no source found"
    return f"    {format_span(origin.query)}", source, format_origin(origin)
