"""Find the copies within a library: join its stored vectors with themselves, then verify.

Contents are identified by their index in a list, and frames by their *row* in `ContentRows`. A
*family* is a set of contents that are connected by whole-copy links, and its *label* is the index
of one of them.
"""

import numpy as np

from resight.duplicates.content_rows import ContentRows, load_content_rows
from resight.duplicates.links import ContentRef, CopyLink
from resight.duplicates.neighbour_join import NeighbourJoin
from resight.duplicates.pair_scheduler import PairVerifier
from resight.numerics.arrays import Floats, Ints
from resight.numerics.disjoint_set import DisjointSet, compute_labels
from resight.records import ProgressCallback

_NEIGHBOUR_COUNT = 32  # per row; a larger family is connected through its members' neighbours
_MAX_FAILED_VERIFICATIONS = 4  # per row
_BACKGROUND_RANK = 10  # the content at this rank gives a row's background similarity
_MIN_BACKGROUND_MARGIN = 0.08
_NEAR_DUPLICATE_SIMILARITY = 0.75  # from this on, no margin over the background is required

type _IndexPair = tuple[int, int]


def find_links(
    contents: list[ContentRef], verifier: PairVerifier, progress: ProgressCallback
) -> list[CopyLink]:
    """Return links that connect the copies among `contents`. Not every pair of copies gets one."""
    if not contents:
        return []
    rows = load_content_rows(contents)
    return link_families(rows, NeighbourJoin(rows.vectors), DisjointSet(), verifier, progress)


def link_families(
    rows: ContentRows,
    join: NeighbourJoin,
    families: DisjointSet[int],
    verifier: PairVerifier,
    progress: ProgressCallback,
) -> list[CopyLink]:
    """Return links between the copies in different `families`, and merge those of whole copies.

    `join` has the targets `rows.vectors`, and `families` partitions the indices of `rows.contents`.
    The members of a large family may fill each other's neighbour lists, so whenever such a family
    grows, its rows are joined again with the contents outside it.
    """
    contents, vectors, content_by_row = rows.contents, rows.vectors, rows.content_indices
    labels = compute_labels(families, len(contents))
    candidates_by_row: dict[int, dict[int, float]] = {}
    verified_pairs: dict[_IndexPair, CopyLink | None] = {}
    pending_rows = np.arange(len(vectors))
    while True:
        if len(pending_rows):
            row_labels = labels[content_by_row]
            similarities, neighbour_rows = join.find_nearest(
                vectors[pending_rows], _NEIGHBOUR_COUNT, row_labels[pending_rows], row_labels
            )
            for row, row_similarities, content_indices in zip(
                pending_rows.tolist(), similarities, content_by_row[neighbour_rows], strict=True
            ):
                candidates_by_row[row] = _select_candidate_contents(
                    row_similarities, content_indices, verifier.thresholds.min_frame_similarity
                )
        pairs = _select_pending_pairs(candidates_by_row, content_by_row, labels, verified_pairs)
        if not pairs:
            return [link for link in verified_pairs.values() if link]
        content_pairs = [(contents[first], contents[second]) for first, second in pairs]
        links = dict(zip(pairs, verifier.verify_pairs(content_pairs, progress), strict=True))
        verified_pairs.update(links)

        whole_pairs = [pair for pair, link in links.items() if link and link.is_whole]
        for first, second in whole_pairs:
            families.merge_sets(first, second)
        labels = compute_labels(families, len(contents))
        large_family_labels = [
            labels[first]
            for first, _ in whole_pairs
            if len(families.get_members(first)) > _MAX_FAILED_VERIFICATIONS
        ]
        pending_rows = np.flatnonzero(np.isin(labels[content_by_row], large_family_labels))


def _select_candidate_contents(
    similarities: Floats, content_indices: Ints, min_similarity: float
) -> dict[int, float]:
    """Return the best similarity of each content that is worth verifying for one row, best first.

    `similarities` is in descending order and parallel to `content_indices`. Among thousands of
    similar pictures every row has close neighbours, so a content must not only reach
    `min_similarity`, but also exceed the background similarity or be a near duplicate.
    """
    if similarities[0] < min_similarity:
        return {}
    best_similarities: dict[int, float] = {}
    for index, similarity in zip(content_indices.tolist(), similarities.tolist(), strict=True):
        best_similarities.setdefault(index, similarity)
    threshold = min_similarity
    if len(best_similarities) >= _BACKGROUND_RANK:
        background = list(best_similarities.values())[_BACKGROUND_RANK - 1]
        required = min(background + _MIN_BACKGROUND_MARGIN, _NEAR_DUPLICATE_SIMILARITY)
        threshold = max(threshold, required)
    return {index: value for index, value in best_similarities.items() if value >= threshold}


def _select_pending_pairs(
    candidates_by_row: dict[int, dict[int, float]],
    content_by_row: Ints,
    labels: Ints,
    verified_pairs: dict[_IndexPair, CopyLink | None],
) -> list[_IndexPair]:
    """Return the pairs of contents to verify next, most similar first.

    For any two families only one pair is verified. `labels` gives each content's family.
    """
    family_labels, content_indices = labels.tolist(), content_by_row.tolist()
    verified_families: set[frozenset[int]] = set()
    linked_families: set[frozenset[int]] = set()
    for (first, second), link in verified_pairs.items():
        family_pair = frozenset((family_labels[first], family_labels[second]))
        verified_families.add(family_pair)
        if link and link.result.is_copy:
            linked_families.add(family_pair)

    ranked_pairs = []
    for row, candidates in candidates_by_row.items():
        first = content_indices[row]
        attempted_families: set[frozenset[int]] = set()  # includes those that failed before
        for second, similarity in candidates.items():
            if len(attempted_families) == _MAX_FAILED_VERIFICATIONS:
                break
            family_pair = frozenset((family_labels[first], family_labels[second]))
            if len(family_pair) == 2 and family_pair not in linked_families:
                attempted_families.add(family_pair)
                ranked_pairs.append((-similarity, first, second))

    best_pairs: dict[frozenset[int], _IndexPair] = {}
    for _, first, second in sorted(ranked_pairs):
        family_pair = frozenset((family_labels[first], family_labels[second]))
        if family_pair not in verified_families:
            best_pairs.setdefault(family_pair, (first, second))
    return list(best_pairs.values())
