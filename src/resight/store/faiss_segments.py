"""Building, saving and loading the FAISS index of one segment.

An *exact* segment is scanned in full and has 8 or 16 bits for each dimension. A *compressed*
segment is an inverted file of RaBitQ codes. A segment file is the serialised index followed by its
CRC-32, and is memory-mapped, not read.
"""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

from resight.files.paths import write_atomically
from resight.numerics.arrays import Floats, Ints
from resight.store.segment_files import encode_checksum, map_segment_body

VectorBatches = Iterable[tuple[Ints, Floats]]  # (rows,) ids and (rows, dimensions) unit vectors

SAMPLES_PER_LIST = 32  # training vectors for each inverted list
_KMEANS_ITERATIONS = 6
# The range of the 8-bit quantiser, in standard deviations of a unit vector's elements, which
# are dimensions ** -0.5.
_QUANTISER_RANGE_DEVIATIONS = 5


class LoadedSegment(NamedTuple):
    index: Any  # a FAISS index, or None if all rows of the segment have been removed
    memory: object = None  # keeps alive the memory map that `index` points into

    @property
    def list_count(self) -> int:
        """The number of inverted lists, which is 0 in an exact segment."""
        return int(getattr(self.index, "nlist", 0))

    def reconstruct_vectors(self) -> tuple[Ints, Floats]:
        """Return the ids and the decoded vectors of an exact segment."""
        return faiss.vector_to_array(self.index.id_map), self.index.index.reconstruct_n()


@contextmanager
def use_single_faiss_thread() -> Iterator[None]:
    """Disable OpenMP for this thread's FAISS calls. On small jobs, synchronisation dominates."""
    thread_count = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(thread_count)


@use_single_faiss_thread()
def build_exact_segment(batches: VectorBatches, is_whitened: bool = True) -> LoadedSegment:
    """Index `batches`. Unless they are whitened, an element can exceed the 8-bit range."""
    index = None
    for ids, vectors in batches:
        if index is None:
            index = _create_exact_index(vectors.shape[1], is_whitened)
        index.add_with_ids(vectors, ids)
    return LoadedSegment(index)


def _create_exact_index(dimensions: int, is_whitened: bool) -> Any:
    if not is_whitened:
        return faiss.index_factory(dimensions, "IDMap,SQfp16", faiss.METRIC_INNER_PRODUCT)
    index = faiss.index_factory(dimensions, "IDMap,SQ8", faiss.METRIC_INNER_PRODUCT)
    limit = min(1.0, _QUANTISER_RANGE_DEVIATIONS / dimensions**0.5)
    # Training on the two extremes fixes the quantiser's range, independently of the data.
    index.train(np.full((2, dimensions), [[-limit], [limit]], np.float32))
    return index


def build_compressed_segment(
    batches: VectorBatches, training_vectors: Floats, bits_per_dimension: int
) -> LoadedSegment:
    """Cluster `training_vectors` (rows, dimensions) into inverted lists, and add `batches`."""
    list_count = max(1, len(training_vectors) // SAMPLES_PER_LIST)
    description = f"IVF{list_count},RaBitQ{bits_per_dimension}"
    # L2 distance ranks unit vectors as the inner product does. With the inner product, FAISS
    # would normalise the centroids, which enlarges the residuals and their quantisation error.
    index = faiss.index_factory(training_vectors.shape[1], description, faiss.METRIC_L2)
    index.cp.niter = _KMEANS_ITERATIONS
    index.cp.min_points_per_centroid = 1
    index.train(training_vectors)
    for ids, vectors in batches:
        index.add_with_ids(vectors, ids)
    return LoadedSegment(index)


def save_segment(path: Path, segment: LoadedSegment) -> None:
    body = faiss.serialize_index(segment.index).data
    write_atomically(path, body, encode_checksum(zlib.crc32(body)))


def load_segment(path: Path, verify_checksum: bool) -> LoadedSegment:
    """Map a segment file. Raises OSError, ValueError or RuntimeError if it is lost or damaged."""
    body = map_segment_body(path, verify_checksum)
    reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(body), body.size)
    return LoadedSegment(faiss.read_index(reader), body)
