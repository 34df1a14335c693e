"""Attribute each second of a query's audio to the file that it was copied from."""

from collections.abc import Sequence

from resight.records import Match, Origin, Segment, Span
from resight.retrieval.timeline import create_origin, find_gaps, is_identical_copy

_MIN_ORIGIN_SECONDS = 0.5  # for the remainder of a segment; its ends are less precise than that
_MIN_OVERDUB_FRACTION = 0.7  # of a segment, inside overdubbed seconds, to be their second source


def build_audio_timeline(
    query_span: Span, matches: Sequence[Match], picture_timeline: Sequence[Origin] = ()
) -> tuple[Origin, ...]:
    """Split `query_span` into origins by the `audio_segments` of `matches`, in order of time.

    Where segments overlap, a file that `picture_timeline` credits wins, and then the longest
    segment. Overdubbed seconds can have two origins. A gap is an origin without a file.
    """
    origins: list[Origin] = []
    overdubbed_spans: list[Span] = []
    for match, segment, claimed_span in _order_claims(query_span, matches, picture_timeline):
        covered_spans = [origin.query for origin in origins]
        overdubbed_seconds = sum(
            max(0.0, span.intersect_with(segment.query).length) for span in overdubbed_spans
        )
        if not match.sound and overdubbed_seconds > _MIN_OVERDUB_FRACTION * segment.query.length:
            covered_spans = [origin.query for origin in origins if origin.id == match.id]
            overdubbed_spans = [
                gap for span in overdubbed_spans for gap in find_gaps(span, [segment.query])
            ]
        for span in find_gaps(claimed_span, covered_spans):
            if span.length >= min(_MIN_ORIGIN_SECONDS, segment.query.length, query_span.length):
                origins.append(create_origin(match, segment, span))
                overdubbed_spans += _list_overdubbed_spans(match, span)
    gaps = find_gaps(query_span, [origin.query for origin in origins])
    origins += [Origin(gap) for gap in gaps]
    return tuple(sorted(origins, key=lambda origin: origin.query))


def _order_claims(
    query_span: Span, matches: Sequence[Match], picture_timeline: Sequence[Origin]
) -> list[tuple[Match, Segment, Span]]:
    """Return each audio segment with its part of `query_span`, in order of precedence.

    A file identical to the query would hide the source of a swapped track, so it comes last, unless
    it is the source of the picture.
    """

    def rank_claim(claim: tuple[Match, Segment, Span]) -> tuple[bool, bool, int]:
        match, segment, _ = claim
        credited_seconds = sum(
            max(0.0, origin.query.intersect_with(segment.query).length)
            for origin in picture_timeline
            if origin.id == match.id
        )
        is_credited = 2 * credited_seconds > segment.query.length
        return not is_credited, is_identical_copy(match), -round(segment.query.length)

    claims = [
        (match, segment, span)
        for match in matches
        for segment in match.audio_segments
        if (span := segment.query.intersect_with(query_span)).length > 0
    ]
    return sorted(claims, key=rank_claim)


def _list_overdubbed_spans(match: Match, outer_span: Span) -> list[Span]:
    spans = (edit.span for edit in match.audio_edits if edit.kind == "overdubbed")
    return [part for span in spans if (part := span.intersect_with(outer_span)).length > 0]
