"""Short descriptions of matches and duplicates, shared by the terminal output and the reports."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from resight.records import (
    Alteration,
    Answer,
    AudioEdit,
    Box,
    Change,
    Comparison,
    DirectoryOverlap,
    Duplicates,
    Family,
    Group,
    Match,
    Matches,
    Member,
    Origin,
    PartialCopy,
    Provenance,
    Segment,
    SharedRegion,
    Span,
    Unread,
)
from resight.text import format_bytes, format_count, format_time

_DEFAULT_MAX_SEGMENTS = 3
_MIN_REPORTED_OFFSET_SECONDS = 0.07  # converting the frame rate shifts a picture by up to this


def join_non_empty(separator: str, parts: Iterable[str]) -> str:
    return separator.join(part for part in parts if part)


def format_match_location(match: Match, max_segments: int | None = _DEFAULT_MAX_SEGMENTS) -> str:
    """Describe where `match` matches the query, and how the two differ."""
    parts = [format_segments(match.segments, max_segments=max_segments)]
    if match.region:
        parts.append(format_region(match.region))
    if match.box:
        parts.append(format_box(match.box))
    if match.page:
        parts.append(f"page {match.page}")
    if match.query_page:
        parts.append(f"page {match.query_page} of the query")
    if have_different_changes(match.segments):
        parts.append(", ".join(list_changes_between_segments(match)))
    else:
        parts.append(", ".join(match.changes))
    audio_status = format_audio_status(match, max_segments)
    if audio_status not in ("", "same"):
        parts.append(f"audio {audio_status}")
    if shared_audio := get_shared_audio(match):
        parts.append(f"shares audio {format_segments(shared_audio, max_segments=max_segments)}")
    if match.kind == "video" and match.verified == "thumbnails":
        parts.append("verified on thumbnails only")
    if match.provenance:
        parts.append(format_provenance(match.provenance))
    return join_non_empty("; ", parts)


def format_audio_status(result: Match | Comparison, max_edits: int | None = None) -> str:
    """Describe the `sound` of a copy with its offset and up to `max_edits` edits; "" if unknown."""
    details = [_format_audio_edit(edit) for edit in result.audio_edits[:max_edits]]
    if omitted_count := len(result.audio_edits) - len(details):
        details.append(f"{omitted_count} more")
    offset = result.audio_offset or 0.0
    if abs(offset) >= _MIN_REPORTED_OFFSET_SECONDS:
        details.append(f"{abs(offset):.2f} s {'late' if offset > 0 else 'early'}")
    return f"{result.sound} ({', '.join(details)})" if details else result.sound or ""


def _format_audio_edit(edit: AudioEdit) -> str:
    return f"{edit.kind} {format_span(edit.span)}"


def get_shared_audio(result: Match | Comparison) -> tuple[Segment, ...]:
    """Return the `audio_segments` of `result`, unless it is a copy of the query's pictures."""
    is_picture_copy = result.verdict == "copy" and result.segments
    return () if is_picture_copy else result.audio_segments


def list_timelines(result: Answer | Matches) -> dict[str, tuple[Origin, ...]]:
    """Return the timelines that are worth showing, under the keys "picture" and "audio".

    Audio without any source is worth showing if the picture has one.
    """
    timelines = {}
    if any(origin.path for origin in result.timeline):
        timelines["picture"] = result.timeline
    if result.audio_timeline and (timelines or any(item.path for item in result.audio_timeline)):
        timelines["audio"] = result.audio_timeline
    return timelines


def have_different_changes(segments: tuple[Segment, ...]) -> bool:
    """Return whether one list of changes would misdescribe any of `segments`."""
    return len({frozenset(segment.changes) for segment in segments}) > 1


def list_changes_between_segments(match: Match) -> list[Change]:
    """Return the changes of `match` that belong to no segment, such as "reordered"."""
    segment_changes = {change for segment in match.segments for change in segment.changes}
    return [change for change in match.changes if change not in segment_changes]


def format_segment_changes(segment: Segment) -> str:
    return ", ".join(segment.changes) or "unedited"


def format_provenance(provenance: Provenance) -> str:
    if not provenance.reasons:
        return ""
    if provenance.rank == 1:
        return f"closest to the source: {', '.join(provenance.reasons)}"
    return f"further from the source: {', '.join(provenance.reasons)}"


def format_region(region: SharedRegion, query_label: str = "query") -> str:
    in_match, in_query = format_box(region.in_match), format_box(region.in_query)
    return f"shares only {in_match} ({query_label} {in_query})"


def format_segments(
    segments: tuple[Segment, ...],
    query_label: str = "query",
    max_segments: int | None = _DEFAULT_MAX_SEGMENTS,
) -> str:
    """Describe up to `max_segments` segments, each as "MATCH SPAN (`query_label` QUERY SPAN)".

    If the segments differ in their changes, each is followed by its own.
    """
    parts = [_format_segment(segment, query_label) for segment in segments[:max_segments]]
    if have_different_changes(segments):
        parts = [
            f"{part} [{format_segment_changes(segment)}]"
            for part, segment in zip(parts, segments, strict=False)
        ]
    omitted_count = len(segments) - len(parts)
    if omitted_count:
        parts.append(f"{omitted_count} more")
    return ", ".join(parts)


def _format_segment(segment: Segment, query_label: str) -> str:
    query_span = format_span(segment.query)
    labelled_span = f"{query_label} {query_span}" if query_span else ""
    query_text = join_non_empty(" ", [labelled_span, format_speed(segment)])
    match_text = format_span(segment.match)
    if query_text and match_text:
        return f"{match_text} ({query_text})"
    return match_text or query_text


def format_origin(origin: Origin) -> str:
    """Describe the span, speed, changes and provenance of a timeline entry; "" for a gap."""
    if origin.match is None:
        return ""
    speed = format_speed(Segment(origin.query, origin.match, origin.speed, origin.reversed))
    location = join_non_empty(" ", [format_span(origin.match), speed])
    provenance = format_provenance(Provenance(1, origin.reasons))
    return join_non_empty("; ", [location, ", ".join(origin.changes), provenance])


def format_speed(segment: Segment) -> str:
    """Describe the direction and speed of playback, or return "" if both are normal."""
    parts = []
    if segment.reversed:
        parts.append("backwards")
    if segment.is_retimed:
        parts.append(f"at {segment.speed:.2g}x")
    return " ".join(parts)


def format_alteration(alteration: Alteration) -> str:
    return join_non_empty(" at ", [format_box(alteration.box), format_span(alteration.span)])


def format_box(box: Box) -> str:
    return "box " + ",".join(f"{value:g}" for value in box)


def format_span(span: Span) -> str:
    """Return "START-END", or "" for the empty span of an image."""
    return f"{format_time(span.start)}-{format_time(span.end)}" if span.end else ""


def format_unread(unread: Unread) -> str:
    return f"{format_count(unread.skipped, 'file')} skipped, {unread.partly_read:,} partly read"


def iter_families(duplicates: Duplicates) -> Iterator[Family]:
    """Yield every set of related files, in the order in which reports list them."""
    yield from duplicates.groups
    yield from duplicates.partial
    yield from duplicates.versions
    yield from duplicates.unchecked


def format_remark(family: Family, member: Member) -> str:
    """Describe the shared spans of a partial copy, why a file is kept, or how it differs."""
    if isinstance(family, PartialCopy):
        is_part = member.role == "part"
        spans = [segment.query if is_part else segment.match for segment in family.segments]
        return join_non_empty(" ", map(format_span, spans))
    if isinstance(family, Group) and member.role == "keep":
        return family.reason
    return ", ".join(member.differences)


def format_member_details(member: Member) -> str:
    """Describe the size, dimensions, duration and date of a file."""
    parts = [format_bytes(member.bytes), f"{member.width} x {member.height}"]
    if member.kind == "video":
        parts.append(format_time(member.duration))
    if member.captured:
        parts.append(f"captured {format_date(member.captured)}")
    else:
        parts.append(f"modified {format_date(member.modified)}")
    return ", ".join(parts)


def format_date(timestamp: str) -> str:
    """Return the date part of an ISO 8601 `timestamp`."""
    return timestamp[: len("YYYY-MM-DD")]


def format_overlap(overlap: DirectoryOverlap, format_path: Callable[[Path], str]) -> str:
    verb = "is" if overlap.shared == 1 else "are"
    counts = f"{overlap.shared:,} of {format_count(overlap.total, 'file')}"
    return (
        f"{format_path(overlap.directory)}: {counts} {verb} also in {format_path(overlap.other)}."
    )


def format_totals(duplicates: Duplicates) -> str:
    """Summarise the spare files, and count the families of each other category."""
    spare_count = sum(len(group.files) - 1 for group in duplicates.groups)
    spare_text = format_count(spare_count, "spare file")
    group_text = format_count(len(duplicates.groups), "group")
    parts = [f"{spare_text} in {group_text}, {format_bytes(duplicates.freed)} to free"]
    if duplicates.versions:
        parts.append(f"{format_count(len(duplicates.versions), 'set')} of versions")
    if duplicates.partial:
        parts.append(format_count(len(duplicates.partial), "partial copy pair"))
    if duplicates.unchecked:
        parts.append(format_count(len(duplicates.unchecked), "unchecked set"))
    return "; ".join(parts)
