"""Order the copies of the same picture or seconds, so that the closest to the source is first."""

from dataclasses import replace

from resight.records import Provenance, SourceReason
from resight.retrieval.matching import MatchResult
from resight.retrieval.source_comparison import Criterion, SourceComparer
from resight.store.sharded_store import ShardedStore
from resight.temporal.alignment import measure_covered_seconds
from resight.verification.clip import Clip

# A search verifies and ranks this many copies, even if it lists fewer. Further copies keep the
# order of their scores.
MAX_RANKED_COPIES = 50

_REASONS: dict[Criterion, tuple[SourceReason, SourceReason]] = {
    "picture": ("more of the picture", "less of the picture"),
    "overlays": ("fewer overlays", "more overlays"),
    "borders": ("fewer borders", "more borders"),
    "quality": ("better quality", "worse quality"),
    "date": ("earlier date", "later date"),
}


def rank_by_provenance(
    results: list[MatchResult], query: Clip, store: ShardedStore
) -> list[MatchResult]:
    """Reorder the copies among `results`, which are sorted by score, and set their `provenance`.

    The copies exchange their positions, and other results keep theirs. A file that is identical
    to `query` is ranked like any other, but stays in front.
    """
    copy_indices = [index for index, result in enumerate(results) if result.match.verdict == "copy"]
    copy_indices = copy_indices[:MAX_RANKED_COPIES]
    copies = [results[index] for index in copy_indices]
    comparer = SourceComparer(copies, query, store)
    ranked_copies: list[MatchResult] = []
    for component in _find_components(len(copies), comparer):
        component.sort(key=lambda index: _rank_as_pivot(copies[index]))
        ranked_copies += _assign_provenance(_sort_copies(component, comparer), copies, comparer)
    ranked_copies.sort(key=lambda copy: bool(copy.evidence))
    copy_by_index = dict(zip(copy_indices, ranked_copies, strict=True))
    return [copy_by_index.get(index, result) for index, result in enumerate(results)]


def _find_components(copy_count: int, comparer: SourceComparer) -> list[list[int]]:
    """Return the sets of copies that the same content connects, in order of their best score."""
    remaining = list(range(copy_count))
    components = []
    while remaining:
        component = [remaining.pop(0)]
        for index in component:  # grows during the iteration
            component += [other for other in remaining if comparer.have_same_content(index, other)]
            remaining = [other for other in remaining if other not in component]
        components.append(component)
    return components


def _rank_as_pivot(copy: MatchResult) -> tuple[int, str]:
    """Return a key that is lowest for the copy that covers most of the query."""
    seconds = measure_covered_seconds(segment.query for segment in copy.match.segments)
    return -round(seconds), copy.match.sha256


def _sort_copies(indices: list[int], comparer: SourceComparer) -> list[int]:
    """Quicksort `indices`. A copy of other seconds than the pivot's is placed after the pivot."""
    if len(indices) < 2:
        return indices
    pivot, *others = indices
    closer = [
        index
        for index in others
        if comparer.have_same_content(index, pivot)
        and comparer.compare_copies(index, pivot).is_first_closer
    ]
    further = [index for index in others if index not in closer]
    return [*_sort_copies(closer, comparer), pivot, *_sort_copies(further, comparer)]


def _assign_provenance(
    order: list[int], copies: list[MatchResult], comparer: SourceComparer
) -> list[MatchResult]:
    """Return the copies in `order`, each with its rank, its reasons and its closer copies."""
    if len(order) == 1:
        return [copies[order[0]]]
    ranks: dict[int, int] = {}
    ranked_copies = []
    for index in order:
        rivals = [
            other for other in order if other != index and comparer.have_same_content(index, other)
        ]
        closer = [other for other in rivals if other in ranks]
        ranks[index] = 1 + max((ranks[other] for other in closer), default=0)
        preferences = [comparer.compare_copies(index, other) for other in closer[:1] or rivals]
        reasons = tuple(
            disadvantage if closer else advantage
            for criterion, (advantage, disadvantage) in _REASONS.items()
            if (not closer, criterion) in preferences
        )
        match = replace(copies[index].match, provenance=Provenance(ranks[index], reasons))
        closer_hashes = frozenset(copies[other].match.sha256 for other in closer)
        ranked_copies.append(copies[index]._replace(match=match, closer_hashes=closer_hashes))
    return ranked_copies
