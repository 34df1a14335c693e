"""Find approximate nearest neighbours for many query vectors at once."""

import faiss
import numpy as np

from resight.numerics.arrays import Floats, Ints, unpack_vectors

_MAX_EXACT_TARGETS = 3000  # up to this many, the search is exhaustive
_PROBED_CLUSTER_COUNT = 24  # per query
_MIN_PROBED_CLUSTER_COUNT = 8
_TRAINING_VECTORS_PER_CLUSTER = 64
_MAX_BLOCK_ELEMENTS = 1 << 23  # limits the size of temporary arrays
_EXCLUDED_SIMILARITY = -2  # below any cosine


class NeighbourJoin:
    """Partitions (count, dimensions) int8 `targets` into about sqrt(count) clusters.

    Each cluster is compared with all queries that probe it in one matrix product. An inverted
    index would scan it once per query.

    The cost of a query grows with sqrt(count). With `limits_comparisons`, a query probes fewer
    clusters as they grow, which keeps its cost constant up to about 140,000 targets.
    """

    def __init__(self, targets: Ints, *, limits_comparisons: bool = False) -> None:
        self._targets = targets
        self._kmeans = None
        cluster_count = 1
        if len(targets) > _MAX_EXACT_TARGETS:
            cluster_count = int(len(targets) ** 0.5)
            self._kmeans = faiss.Kmeans(targets.shape[1], cluster_count, niter=6, spherical=True)
            training_stride = max(1, cluster_count // _TRAINING_VECTORS_PER_CLUSTER)
            self._kmeans.train(unpack_vectors(targets[::training_stride]))
        self._probe_count = _PROBED_CLUSTER_COUNT
        if limits_comparisons:
            affordable_count = max(_MIN_PROBED_CLUSTER_COUNT, _MAX_EXACT_TARGETS // cluster_count)
            self._probe_count = min(self._probe_count, affordable_count)
        assignments = self._find_clusters(targets, 1)
        self._target_rows_by_cluster = _group_by_cluster(assignments, cluster_count)

    def find_nearest(
        self, queries: Ints, count: int, query_labels: Ints, target_labels: Ints
    ) -> tuple[Floats, Ints]:
        """Return the similarities and rows of each query's `count` nearest targets, best first.

        `queries` is (queries, dimensions) int8, and both results are (queries, count). Targets with
        the query's label are excluded. If too few remain, the last similarities are below -1.
        """
        probes = self._find_clusters(queries, self._probe_count)
        probes_by_cluster = _group_by_cluster(probes, len(self._target_rows_by_cluster))
        heap = faiss.ResultHeap(len(queries), count, keep_max=True)
        for target_rows, probe_indices in zip(
            self._target_rows_by_cluster, probes_by_cluster, strict=True
        ):
            if len(target_rows) == 0 or len(probe_indices) == 0:
                continue
            target_matrix = unpack_vectors(self._targets[target_rows]).T
            query_rows = probe_indices // probes.shape[1]
            element_count = len(query_rows) * max(target_matrix.shape)
            block_count = min(len(query_rows), 1 + element_count // _MAX_BLOCK_ELEMENTS)
            for rows in np.array_split(query_rows, block_count):
                similarities = unpack_vectors(queries[rows]) @ target_matrix
                has_same_label = query_labels[rows, None] == target_labels[target_rows]
                similarities[has_same_label] = _EXCLUDED_SIMILARITY
                heap.add_result_subset(rows, similarities, target_rows)
        heap.finalize()
        return heap.D, heap.I

    def _find_clusters(self, vectors: Ints, count: int) -> Ints:
        """Return the (vectors, count) nearest clusters, or (vectors, 1) zeros if there is one."""
        if self._kmeans is None:
            return np.zeros((len(vectors), 1), int)
        blocks = np.array_split(vectors, 1 + vectors.size // _MAX_BLOCK_ELEMENTS)
        index = self._kmeans.index
        return np.vstack([index.search(unpack_vectors(block), count)[1] for block in blocks])


def _group_by_cluster(assignments: Ints, cluster_count: int) -> list[Ints]:
    """Return for each cluster the flat indices at which it occurs in `assignments`."""
    order = np.argsort(assignments.ravel(), kind="stable")
    boundaries = np.searchsorted(assignments.ravel()[order], np.arange(1, cluster_count))
    return np.split(order, boundaries)
