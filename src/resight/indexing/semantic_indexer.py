"""Compute the semantic vectors that a library lacks, from its stored thumbnails."""

import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from resight.indexing.embedding_pool import EmbeddingPool, PollVectors
from resight.networks.backends import CPU
from resight.numerics.batching import batch_by_weight
from resight.records import Progress, ProgressCallback
from resight.store.database import COMMIT_SECONDS, Database
from resight.store.file_queries import publish_progress
from resight.store.index_maintenance import update_indexes
from resight.store.semantic_index import SemanticIndex
from resight.store.semantic_vectors import ChunkRange, has_vectors_after, insert_semantic_vectors

_PROGRESS_UNIT = "semantic vectors"
_GPU_BATCH_FRAMES = 64  # on a CPU, a batch is one chunk
_BATCHES_PER_WORKER = 4  # submitted ahead, so that a slow batch leaves no worker idle
_COMPACTION_INTERVAL_SECONDS = 60  # searches read newer rows from SQLite


class _SubmittedBatch(NamedTuple):
    frame_ids: list[int]  # of whole chunks
    poll_vectors: PollVectors


def embed_chunks(
    database: Database,
    chunks: list[ChunkRange],
    pool: EmbeddingPool,
    device: str,
    progress: ProgressCallback,
) -> int:
    """Store the vectors of the pending `chunks`, update the indexes, and return the vector count.

    The caller must be the library's writer. Vectors are stored in order of frame id, which keeps
    the existing index segments valid, and are committed every `COMMIT_SECONDS`.
    """
    semantic_index = SemanticIndex(database)
    total_count = sum(len(semantic_index.select_frame_ids(chunk)) for chunk in chunks)
    stored_count = 0

    def commit_progress() -> None:
        current_progress = Progress(stored_count, total_count, unit=_PROGRESS_UNIT)
        publish_progress(database, current_progress)
        database.commit(allow_short_writes=True)
        progress(current_progress)

    new_batches = _submit_batches(semantic_index, chunks, pool, device)
    batches: deque[_SubmittedBatch] = deque()
    next_commit_time = 0.0
    next_compaction_time = time.monotonic() + _COMPACTION_INTERVAL_SECONDS
    while stored_count < total_count:
        batches.extend(islice(new_batches, max(0, _BATCHES_PER_WORKER * pool.size - len(batches))))
        if time.monotonic() >= next_commit_time:
            commit_progress()
            next_commit_time = time.monotonic() + COMMIT_SECONDS
        packed_vectors = batches[0].poll_vectors(COMMIT_SECONDS)
        if packed_vectors is None:
            continue
        frame_ids = batches.popleft().frame_ids
        insert_semantic_vectors(database, zip(frame_ids, packed_vectors, strict=True))
        stored_count += len(frame_ids)
        # While rows are inserted below others, each one would discard the new segments.
        should_compact = time.monotonic() >= next_compaction_time
        if should_compact and not has_vectors_after(database, frame_ids[-1]):
            update_indexes(database)
            next_compaction_time = time.monotonic() + _COMPACTION_INTERVAL_SECONDS
    commit_progress()
    update_indexes(database)
    publish_progress(database, None)
    return stored_count


def _submit_batches(
    semantic_index: SemanticIndex, chunks: list[ChunkRange], pool: EmbeddingPool, device: str
) -> Iterator[_SubmittedBatch]:
    """Submit one batch of `chunks` to `pool` for each item that is requested."""
    min_frame_count = 1 if device == CPU else _GPU_BATCH_FRAMES
    ids_by_chunk = map(semantic_index.select_frame_ids, chunks)
    for batch in batch_by_weight(ids_by_chunk, len, min_frame_count):
        frame_ids = [frame_id for chunk_ids in batch for frame_id in chunk_ids]
        yield _SubmittedBatch(frame_ids, pool.submit(semantic_index.read_thumbnails(frame_ids)))
