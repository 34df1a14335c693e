"""Nearest-neighbour search: exact in small segments, approximate in large, compressed ones."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import faiss
import numpy as np

from resight.errors import LibraryError, WriteError
from resight.numerics.arrays import Floats, Ints, Mask, l2_normalise
from resight.runtime.threads import map_in_threads
from resight.store.faiss_segments import (
    SAMPLES_PER_LIST,
    LoadedSegment,
    VectorBatches,
    build_compressed_segment,
    build_exact_segment,
    load_segment,
    save_segment,
    use_single_faiss_thread,
)
from resight.store.index_segments import IndexSegment, SegmentTable
from resight.temporal.shots import iter_shots

# A search scans about this many one-bit codes, in the inverted lists nearest to its queries.
SCANNED_CODES = 4_000_000
_MIN_PROBED_FRACTION = 1 / 64  # of the inverted lists, for each query
_MIN_PROBED_LISTS = 2
_QUERY_BITS = 4  # for each dimension of a query, when it is compared with RaBitQ codes
_RERANKED_CANDIDATES = 4000  # for all queries together
# Vectors that are not whitened cluster well, so a search needs fewer codes and candidates. Their
# large elements need more bits. benchmarks/semantic_speed.py prints the resulting recall.
_UNWHITENED_SCAN_RATIO = 1 / 32  # of SCANNED_CODES, for each query
_UNWHITENED_QUERY_BITS = 8
_UNWHITENED_RERANKED_CANDIDATES = 1200
_MIN_CANDIDATES_PER_NEIGHBOUR = 2
_MAX_QUERY_SCALE = 8
_TAIL_BLOCK_ROWS = 128  # while a writer appends rows, only the last block must be read again
_MAX_TRAINING_ELEMENTS = 32_000_000


class _OpenSegment(NamedTuple):
    record: IndexSegment
    loaded: LoadedSegment


class VectorIndex:
    """An index of the vectors of one table. A lost or damaged segment is rebuilt from SQLite.

    `read_vectors` yields the vectors of the given row ids. With a `stride` of 1, a row has one
    vector: a compressed segment stores one bit for each dimension, and its candidates are read
    and reranked exactly. Otherwise a row has several vectors, with ids from `row id * stride`.
    Those are expensive to read, so a segment stores four bits, and the caller reranks.

    Vectors that are not whitened have a few large elements, and are similar even if unrelated.
    """

    def __init__(
        self,
        segment_table: SegmentTable,
        read_vectors: Callable[[list[int]], VectorBatches],
        stride: int = 1,
        is_whitened: bool = True,
    ) -> None:
        self._segment_table = segment_table
        self._read_vectors = read_vectors
        self._stride = stride
        self._is_whitened = is_whitened
        self._bits_per_dimension = 4 if stride > 1 else 1
        self._segment_cache: dict[str | IndexSegment, LoadedSegment] = {}
        self._cache_lock = threading.Lock()

    def search_vectors(
        self, queries: Floats, count: int, row_mask: Mask | None = None
    ) -> tuple[Floats, Ints]:
        """Return the similarities and ids of the `count` vectors nearest to each query.

        `queries` is (queries, dimensions). Both results are (queries, count), most similar first.
        The ids are padded with -1, and can include removed rows. `row_mask` is indexed by row id,
        and selects the rows that may be returned.
        """
        segments = [
            segment
            for segment in self._open_segments()
            if _compute_selected_fraction(segment.record, row_mask)
        ]
        selector = None
        if row_mask is not None:
            selector = faiss.IDSelectorBitmap(self._build_id_bitmap(row_mask))
        heap = faiss.ResultHeap(len(queries), count, keep_max=True)
        compressed_segments = []
        for segment in segments:
            if segment.loaded.list_count:
                compressed_segments.append(segment.loaded)
            else:
                parameters = faiss.SearchParameters(sel=selector)
                heap.add_result(*segment.loaded.index.search(queries, count, params=parameters))
        if compressed_segments:
            selected_code_count = sum(
                loaded.index.ntotal * _compute_selected_fraction(record, row_mask)
                for record, loaded in segments
                if loaded.list_count
            )
            scan_fraction = SCANNED_CODES / selected_code_count / self._bits_per_dimension
            for similarities, ids in self._search_compressed(
                compressed_segments, queries, count, scan_fraction, selector
            ):
                heap.add_result(similarities, ids)
        heap.finalize()
        return heap.D, heap.I

    def update_segments(self) -> None:
        """Build and commit the pending segments. The caller must be the library's writer."""
        self._segment_table.replace_segments(self.prepare_segments())

    def prepare_segments(self) -> list[IndexSegment]:
        """Write the files of the pending segments, and return the new list of all segments.

        This is the slow part of `update_segments`, and it only reads the database.
        """
        segments = []
        for segment in self._segment_table.plan_segments():
            if self._has_valid_file(segment):
                segments.append(segment)
            else:
                # The file gets a new name, because a reader may have the old one mapped.
                new_segment = self._segment_table.assign_name(segment)
                path = self._segment_table.get_path(new_segment)
                save_segment(path, self._build_segment(segment))
                segments.append(new_segment)
        return segments

    def close(self) -> None:
        """Release the mapped files, which Windows could not delete otherwise."""
        self._segment_cache = {}

    def _search_compressed(
        self,
        segments: list[LoadedSegment],
        queries: Floats,
        count: int,
        scan_fraction: float,
        selector: Any,
    ) -> Iterator[tuple[Floats, Ints]]:
        """Yield blocks of (queries, candidates) similarities and ids."""
        if self._stride > 1:
            yield _scan_codes(segments, queries, count, count, scan_fraction, selector)
            return
        if self._is_whitened:
            probes = _compute_shot_vectors(queries)
            reranked_count, query_bits = _RERANKED_CANDIDATES, _QUERY_BITS
        else:
            probes = _scale_to_centroids(queries, segments[0])
            reranked_count, query_bits = _UNWHITENED_RERANKED_CANDIDATES, _UNWHITENED_QUERY_BITS
            scan_fraction *= min(1, len(probes) * _UNWHITENED_SCAN_RATIO)
        min_count = _MIN_CANDIDATES_PER_NEIGHBOUR * count
        candidate_count = max(reranked_count // len(probes), min_count)
        _, candidate_ids = _scan_codes(
            segments, probes, candidate_count, min_count, scan_fraction, selector, query_bits
        )
        for ids, vectors in self._read_vectors(np.unique(candidate_ids).tolist()):
            yield queries @ vectors.T, np.tile(ids, (len(queries), 1))

    def _open_segments(self) -> list[_OpenSegment]:
        """Return the non-empty segments and tail blocks of this snapshot, and cache only those."""
        stored_segments = self._segment_table.list_segments()
        tail_blocks = self._segment_table.list_tail_segments(stored_segments, _TAIL_BLOCK_ROWS)
        with self._cache_lock:
            new_cache: dict[str | IndexSegment, LoadedSegment] = {}
            open_segments = []
            for segment in stored_segments + tail_blocks:
                key = segment.name or segment
                loaded = (
                    self._segment_cache.get(key)
                    or self._try_load_segment(segment)
                    or self._rebuild_segment(segment)
                )
                new_cache[key] = loaded
                if loaded.index is not None:
                    open_segments.append(_OpenSegment(segment, loaded))
            self._segment_cache = new_cache
            return open_segments

    def _has_valid_file(self, segment: IndexSegment) -> bool:
        if not segment.name:
            return False
        if self._segment_table.has_current_signature(segment):
            return True
        return self._try_load_segment(segment) is not None

    def _try_load_segment(self, segment: IndexSegment) -> LoadedSegment | None:
        """Map the segment's file, or return None if it is unbuilt, missing or damaged."""
        if not segment.name:
            return None
        try:
            is_unchanged = segment.stamp and self._segment_table.has_current_signature(segment)
            path = self._segment_table.get_path(segment)
            return load_segment(path, verify_checksum=not is_unchanged)
        except OSError, ValueError, RuntimeError:
            return None

    def _rebuild_segment(self, segment: IndexSegment) -> LoadedSegment:
        """Build `segment` in memory and, if it should have a file, try to repair that."""
        loaded = self._build_segment(segment)
        if segment.name and loaded.index is not None:
            # Saving fails in a read-only library, or while there is a writer.
            with suppress(WriteError, LibraryError), self._segment_table.acquire_writer_lock():
                save_segment(self._segment_table.get_path(segment), loaded)
        return loaded

    def _build_segment(self, segment: IndexSegment) -> LoadedSegment:
        batches = self._iter_segment_vectors(segment)
        if self._segment_table.is_exact(segment):
            return build_exact_segment(batches, self._is_whitened)
        row_ids = self._segment_table.get_row_ids(segment.first, segment.last)
        if not row_ids:
            return build_exact_segment(batches, self._is_whitened)
        training_vectors = self._sample_training_vectors(row_ids)
        return build_compressed_segment(batches, training_vectors, self._bits_per_dimension)

    def _sample_training_vectors(self, row_ids: list[int]) -> Floats:
        """Return evenly spaced vectors, enough for about sqrt(vector count) inverted lists."""
        [(_, first_row_vectors)] = self._read_vectors(row_ids[:1])
        vectors_per_row = len(first_row_vectors)
        sample_size = SAMPLES_PER_LIST * (vectors_per_row * len(row_ids)) ** 0.5
        max_row_count = _MAX_TRAINING_ELEMENTS / first_row_vectors.size
        sample_row_count = min(sample_size / vectors_per_row, max_row_count)
        step = max(1, round(len(row_ids) / sample_row_count))
        return np.vstack([vectors for _, vectors in self._read_vectors(row_ids[::step])])

    def _iter_segment_vectors(self, segment: IndexSegment) -> Iterator[tuple[Ints, Floats]]:
        """Yield the vectors of `segment`, from exact segments that it replaces or from SQLite."""
        table = self._segment_table
        next_id = segment.first
        for old_segment in table.list_segments():
            is_contained = next_id <= old_segment.first and old_segment.last <= segment.last
            if not is_contained or old_segment.removed or not table.is_exact(old_segment):
                continue
            if loaded := self._try_load_segment(old_segment):
                yield from self._read_vectors(table.get_row_ids(next_id, old_segment.first - 1))
                yield loaded.reconstruct_vectors()
                next_id = old_segment.last + 1
        yield from self._read_vectors(table.get_row_ids(next_id, segment.last))

    def _build_id_bitmap(self, row_mask: Mask) -> Ints:
        """Return one bit for each vector id. A `stride` above 1 must be a multiple of 8."""
        if self._stride == 1:
            return np.packbits(row_mask, bitorder="little")
        return np.repeat(row_mask * np.uint8(255), self._stride // 8)


def _compute_selected_fraction(segment: IndexSegment, row_mask: Mask | None) -> float:
    """Return the fraction of the rows of `segment` that `row_mask` selects."""
    if row_mask is None:
        return 1.0
    return np.count_nonzero(row_mask[segment.first : segment.last + 1]) / segment.rows


def _compute_shot_vectors(frame_vectors: Floats) -> Floats:
    """Return the mean direction of each shot, whose frames have the same neighbours.

    Zero vectors belong to no shot, and are appended unchanged.
    """
    shot_sums = [frame_vectors[members].sum(axis=0) for _, members in iter_shots(frame_vectors)]
    zero_vectors = frame_vectors[~frame_vectors.any(axis=1)]
    return l2_normalise(np.vstack([*shot_sums, zero_vectors]))


def _scale_to_centroids(queries: Floats, segment: LoadedSegment) -> Floats:
    """Lengthen the `queries` that are far from the data, as a text's vector is from all images'.

    Scaling a query q by a does not change the ranking of unit vectors, but the error of RaBitQ
    is proportional to |a q - c| / a for a centroid c. That is smallest at a = c.c / q.c.
    """
    _, _, nearest = segment.index.quantizer.search_and_reconstruct(queries, 1)
    centroids = nearest[:, 0]
    inverse_scales = (queries * centroids).sum(axis=1) / (centroids * centroids).sum(axis=1)
    scaled: Floats = queries / inverse_scales.clip(1 / _MAX_QUERY_SCALE, 1)[:, None]
    return scaled


def _scan_codes(
    segments: list[LoadedSegment],
    queries: Floats,
    count: int,
    min_segment_count: int,
    scan_fraction: float,
    selector: Any,
    query_bits: int = _QUERY_BITS,
) -> tuple[Floats, Ints]:
    """Return (queries, count) approximate similarities and ids from compressed `segments`.

    All queries together probe `scan_fraction` of the inverted lists. Each segment returns twice
    its proportion of `count`, and at least `min_segment_count`, for each query.
    """
    total_code_count = sum(segment.index.ntotal for segment in segments)
    probed_fraction = min(1, max(_MIN_PROBED_FRACTION, scan_fraction / len(queries)))

    @use_single_faiss_thread()
    def scan_segment(job: tuple[LoadedSegment, Ints]) -> tuple[Floats, Ints]:
        segment, query_rows = job
        probe_count = max(_MIN_PROBED_LISTS, round(probed_fraction * segment.list_count))
        parameters = faiss.IVFRaBitQSearchParameters(
            sel=selector, nprobe=probe_count, qb=query_bits
        )
        proportional_count = 2 * count * segment.index.ntotal // total_code_count
        result_count = min(count, max(min_segment_count, proportional_count))
        squared_distances, ids = segment.index.search(
            queries[query_rows], result_count, params=parameters
        )
        return 1 - squared_distances / 2, ids

    heap = faiss.ResultHeap(len(queries), count, keep_max=True)
    # Two jobs for each segment let even a single segment use two threads.
    query_halves = np.array_split(np.arange(len(queries)), min(2, len(queries)))
    jobs = [(segment, query_rows) for segment in segments for query_rows in query_halves]
    for (_, query_rows), result in zip(jobs, map_in_threads(scan_segment, jobs), strict=True):
        heap.add_result_subset(query_rows, *result)
    heap.finalize()
    return heap.D, heap.I
