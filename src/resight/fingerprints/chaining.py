"""Join the alignments of consecutive windows, and choose among those that overlap."""

from collections.abc import Callable

from resight.fingerprints.alignment import MIN_SCORE, AudioAlignment
from resight.records import Span

_MAX_GAP_SECONDS = 3.0  # without agreement, inside one alignment
_MAX_OFFSET_ERROR_SECONDS = 0.06
_MAX_UNCHANGED_DRIFT_SECONDS = 0.02  # over a whole alignment whose speed is reported as 1
_MAX_EXTENSION_SECONDS = 1.0  # from the last agreeing peak to the end of a track
_MIN_REMAINDER_SECONDS = 1.0  # of an alignment that a stronger one overlaps


class AlignmentChains:
    """The alignments of a query with one track, which arrive in order of their windows."""

    def __init__(self) -> None:
        self._closed_chains: list[list[AudioAlignment]] = []
        self._open_chains: list[list[AudioAlignment]] = []

    def add_alignments(self, alignments: list[AudioAlignment]) -> None:
        """Append each of one window's `alignments` to the chain that it continues, or a new one."""
        earliest_end = min(alignment.query.start for alignment in alignments) - _MAX_GAP_SECONDS
        chains, self._open_chains = self._open_chains, []
        for chain in chains:
            is_open = chain[-1].query.end >= earliest_end
            (self._open_chains if is_open else self._closed_chains).append(chain)
        for alignment in sorted(alignments):
            for chain in self._open_chains:
                if _is_continuation(chain[-1], alignment):
                    if alignment.query.end > chain[-1].query.end:
                        chain.append(alignment)
                    break
            else:
                self._open_chains.append([alignment])

    def resolve_alignments(
        self, query_span: Span, clip_to_track: Callable[[Span], Span]
    ) -> list[AudioAlignment]:
        """Return one alignment per chain, in order, without the parts that stronger ones cover.

        `clip_to_track` returns the part of a time range that exists in the track.
        """
        joined = [_join_chain(chain) for chain in self._closed_chains + self._open_chains]
        selected: list[AudioAlignment] = []
        for alignment in sorted(joined, key=lambda alignment: -alignment.score):
            extended = _extend_to_ends(alignment, query_span, clip_to_track)
            for span in _subtract_spans(extended.query, [other.query for other in selected]):
                score = extended.score * span.length / extended.query.length
                is_substantial = span.length >= _MIN_REMAINDER_SECONDS and score >= MIN_SCORE
                if not selected or span == extended.query or is_substantial:
                    selected.append(extended.replace_query_span(span)._replace(score=score))
        return sorted(selected)


def _is_continuation(previous: AudioAlignment, alignment: AudioAlignment) -> bool:
    junction = (previous.query.end + alignment.query.start) / 2
    offset_error = abs(previous.to_match_time(junction) - alignment.to_match_time(junction))
    gap = alignment.query.start - previous.query.end
    return gap <= _MAX_GAP_SECONDS and offset_error <= _MAX_OFFSET_ERROR_SECONDS


def _join_chain(chain: list[AudioAlignment]) -> AudioAlignment:
    """Return one alignment from the start of the first link to the end of the last."""
    first, last = chain[0], chain[-1]
    if first is last:
        return first
    score = 0.0
    covered_until = first.query.start
    for link in chain:
        score += link.score * min(1, (link.query.end - covered_until) / max(link.query.length, 0.1))
        covered_until = link.query.end
    query = Span(first.query.start, last.query.end)
    match = Span(first.match.start, last.match.end)
    if abs(match.length - query.length) <= _MAX_UNCHANGED_DRIFT_SECONDS:
        return AudioAlignment(query, Span(match.start, match.start + query.length), 1.0, 1.0, score)
    speed = match.length / query.length
    is_resampled = max(chain, key=lambda link: link.score).frequency_scale != 1
    return AudioAlignment(query, match, speed, 1 / speed if is_resampled else 1.0, score)


def _extend_to_ends(
    alignment: AudioAlignment, query_span: Span, clip_to_track: Callable[[Span], Span]
) -> AudioAlignment:
    """Extend `alignment` to an end of the query or the track that is close to it."""
    reach = alignment.match.expand_by(2 * _MAX_EXTENSION_SECONDS)
    limits = query_span.intersect_with(Span(*map(alignment.to_query_time, clip_to_track(reach))))
    start, end = alignment.query
    if start - limits.start <= _MAX_EXTENSION_SECONDS:
        start = limits.start
    if limits.end - end <= _MAX_EXTENSION_SECONDS:
        end = limits.end
    extended = alignment.replace_query_span(Span(start, end))
    return extended._replace(match=Span(max(0.0, extended.match.start), extended.match.end))


def _subtract_spans(span: Span, covered_spans: list[Span]) -> list[Span]:
    remainders = []
    start = span.start
    for covered in [*sorted(covered_spans), Span(span.end, span.end)]:
        if min(covered.start, span.end) > start:
            remainders.append(Span(start, min(covered.start, span.end)))
        start = max(start, covered.end)
    return remainders
