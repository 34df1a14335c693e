"""Average-linkage clustering, restricted to a nearest-neighbour graph so that it is not quadratic.

The score of two rows is the dot product of their descriptors plus both of their offsets. The mean
score between two clusters therefore follows exactly from their mean descriptors and offsets.
Unlike connected components, it does not let a chain of similar rows join dissimilar ones.
"""

import heapq
from collections.abc import Callable

import numpy as np

from resight.duplicates.neighbour_join import NeighbourJoin
from resight.numerics.arrays import Floats, Ints
from resight.numerics.disjoint_set import DisjointSet, compute_labels

_NEIGHBOUR_COUNT = 16  # per row and round


class AverageLinkage:
    """Merges clusters of rows, best first, while their mean score is at least `min_score`.

    `descriptors` is (rows, dimensions) and `offsets` is (rows,). To save memory, the row of each
    cluster's representative is overwritten with the cluster's mean.
    """

    def __init__(self, descriptors: Floats, offsets: Floats, min_score: float) -> None:
        self.clusters = DisjointSet[int]()
        self._descriptors = descriptors
        self._offsets = offsets
        self._min_score = min_score

    def merge_along_edges(self, edges: list[list[int]]) -> list[tuple[int, int]]:
        """Merge clusters that `edges`, pairs of rows, connect. Return the merged pairs."""
        # An entry is (-score, first root, second root, the row count of both clusters).
        heap: list[tuple[float, int, int, int]] = []
        scored_keys: set[tuple[int, int, int]] = set()

        def enqueue_pair(key: tuple[int, int, int]) -> None:
            first, second, _ = key
            if first != second and key not in scored_keys:
                scored_keys.add(key)
                if (score := self._compute_score(first, second)) >= self._min_score:
                    heapq.heappush(heap, (-score, *key))

        for first, second in edges:
            enqueue_pair(self._get_pair_key(first, second))
        merged_pairs = []
        while heap:
            _, first, second, row_count = heapq.heappop(heap)
            current_key = self._get_pair_key(first, second)
            if current_key == (first, second, row_count):
                self._merge_clusters(first, second)
                merged_pairs.append((first, second))
            else:  # a cluster has grown since the pair was scored
                enqueue_pair(current_key)
        return merged_pairs

    def _get_pair_key(self, first_row: int, second_row: int) -> tuple[int, int, int]:
        first, second = self.clusters.get_members(first_row), self.clusters.get_members(second_row)
        return min(first[0], second[0]), max(first[0], second[0]), len(first) + len(second)

    def _compute_score(self, first_root: int, second_root: int) -> float:
        first = self._descriptors[first_root].astype(np.float32)
        second = self._descriptors[second_root].astype(np.float32)
        return float(first @ second + self._offsets[first_root] + self._offsets[second_root])

    def _merge_clusters(self, first_root: int, second_root: int) -> None:
        roots = [first_root, second_root]
        sizes = np.array([len(self.clusters.get_members(root)) for root in roots], np.float32)
        weights = sizes / sizes.sum()
        self.clusters.merge_sets(first_root, second_root)
        merged_root = self.clusters.get_members(first_root)[0]
        self._descriptors[merged_root] = weights @ self._descriptors[roots]
        self._offsets[merged_root] = weights @ self._offsets[roots]


def cluster_owners(
    vectors: Ints,
    owner_indices: Ints,
    join: NeighbourJoin,
    min_similarity: float,
    linkage: AverageLinkage,
    filter_edges: Callable[[Ints], Ints] = lambda edges: edges,
) -> DisjointSet[int]:
    """Cluster rows, and return sets of owners: two are in one set if any of their rows are.

    The members of a large cluster may fill each other's neighbour lists. Such rows are joined again
    with the rows outside their set.

    Args:
        vectors: The (rows, dimensions) int8 targets of `join`.
        owner_indices: The (rows,) owner of each row, such as the video of a frame.
        min_similarity: Neighbours below it are no edges.
        filter_edges: Selects among (edges, 2) rows, before `linkage` reads their descriptors.
    """
    owners = DisjointSet[int]()
    owner_list: list[int] = owner_indices.tolist()
    labels = owner_indices
    pending_rows = np.arange(len(vectors))
    while len(pending_rows):
        similarities, neighbour_rows = join.find_nearest(
            vectors[pending_rows], _NEIGHBOUR_COUNT, labels[pending_rows], labels
        )
        is_edge = similarities >= max(min_similarity, -1)
        edges = np.column_stack([pending_rows[is_edge.nonzero()[0]], neighbour_rows[is_edge]])
        for first, second in linkage.merge_along_edges(filter_edges(edges).tolist()):
            owners.merge_sets(owner_list[first], owner_list[second])
        labels = compute_labels(owners, max(owner_list) + 1)[owner_indices]
        is_in_same_set = labels[neighbour_rows] == labels[pending_rows, None]
        pending_rows = pending_rows[(is_edge & is_in_same_set).all(axis=1)]
    return owners
