"""Attribute each second of a video query to the file that it was copied from."""

from collections.abc import Iterable, Iterator, Mapping

from resight.records import IMAGE_SPAN, Match, Origin, Segment, Span
from resight.retrieval.copy_segments import are_in_separate_regions

_MIN_GAP_SECONDS = 0.25  # the precision of a segment's ends
_MIN_WHOLE_COPY_FRACTION = 0.9  # of the query's duration


def build_timeline(
    query_span: Span, copies: list[Match], closer_hashes: Mapping[str, frozenset[str]]
) -> tuple[Origin, ...]:
    """Split `query_span` into origins, in order of time. A gap is an origin without a file.

    `closer_hashes` maps the SHA-256 of a copy to those of the copies of the same seconds that are
    closer to the source, which take precedence. Where other segments overlap in time, the longest
    wins, unless they occupy different regions of the frame: then both are listed.
    """
    attributed: list[tuple[Match, Segment, Origin]] = []
    for match, segment in _order_segments(query_span, copies, closer_hashes):
        covered_spans = [
            origin.query
            for other_match, other_segment, origin in attributed
            if other_match.sha256 in closer_hashes[match.sha256]
            or not are_in_separate_regions(segment, other_segment)
        ]
        for span in find_gaps(segment.query, covered_spans):
            attributed.append((match, segment, create_origin(match, segment, span)))
    origins = [origin for _, _, origin in attributed]
    gaps = find_gaps(query_span, [origin.query for origin in origins])
    origins += [Origin(gap) for gap in gaps]
    return tuple(sorted(origins, key=lambda origin: origin.query))


def find_gaps(outer_span: Span, covered_spans: Iterable[Span]) -> Iterator[Span]:
    """Yield the parts of `outer_span` outside `covered_spans`, except very short ones."""
    min_length = min(_MIN_GAP_SECONDS, outer_span.length / 2)
    covered_until = outer_span.start
    for span in [*sorted(covered_spans), Span(outer_span.end, outer_span.end)]:
        gap = Span(covered_until, min(span.start, outer_span.end))
        if gap.length > min_length:
            yield gap
        covered_until = max(covered_until, span.end)


def _order_segments(
    query_span: Span, copies: list[Match], closer_hashes: Mapping[str, frozenset[str]]
) -> list[tuple[Match, Segment]]:
    """Return the segments of `copies`, longest first, but each after those of its closer copies.

    A file identical to the query would hide the sources of a compilation, so it comes last, unless
    it is the closest to the source and the other segment is a copy of the whole query.
    """
    segments = [(match, segment) for match in copies for segment in match.segments]
    segments.sort(key=lambda item: (is_identical_copy(item[0]), -round(item[1].query.length)))
    order: dict[int, None] = {}

    def append_segment(index: int) -> None:
        match, segment = segments[index]
        is_whole = segment.query.length >= _MIN_WHOLE_COPY_FRACTION * query_span.length
        for other_index, (other, _) in enumerate(segments):
            if other_index in order or other.sha256 not in closer_hashes[match.sha256]:
                continue
            if not is_identical_copy(other) or (is_whole and not closer_hashes[other.sha256]):
                append_segment(other_index)
        order[index] = None

    for index in range(len(segments)):
        append_segment(index)
    return [segments[index] for index in order]


def is_identical_copy(match: Match) -> bool:
    """Return whether `match` has the query's pictures without needing an alignment."""
    return match.verdict == "copy" and bool(match.segments) and match.overlay is None


def create_origin(match: Match, segment: Segment, query_span: Span) -> Origin:
    """Create the origin of `query_span`, which is a part of `segment.query`."""
    if match.kind == "image":
        match_span = IMAGE_SPAN
    else:
        start, end = sorted(map(segment.to_match_time, query_span))
        match_span = Span(start, end).intersect_with(segment.match)
    provenance = match.provenance
    return Origin(
        query_span,
        match.id,
        match.path,
        match_span,
        segment.time_scale,
        segment.reversed,
        segment.changes,
        provenance.reasons if provenance and provenance.rank == 1 else (),
    )
