"""Keeping the vector and audio indexes up to date with the tables that they are derived from."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TYPE_CHECKING, Self, get_args

from resight.runtime.threads import single_blas_thread
from resight.store.audio_tracks import AUDIO_SOURCE, AudioSegmentTable
from resight.store.database import Database
from resight.store.index_segments import (
    IndexSegment,
    SegmentSource,
    SegmentTable,
    VectorSource,
    list_videos_without_vector,
)
from resight.store.semantic_vectors import record_completion

if TYPE_CHECKING:
    from resight.store.audio_index import AudioIndex
    from resight.store.vector_index import VectorIndex

_COMPACTION_INTERVAL_SECONDS = 3  # during a run, searches read newer rows from SQLite
_BACKGROUND_SOURCES: tuple[SegmentSource, ...] = ("frames", "cells", AUDIO_SOURCE)  # the large ones

type _SegmentsBySource = dict[SegmentSource, list[IndexSegment]]


def update_indexes(database: Database, rebuild: bool = False) -> None:
    """Build the pending segments of every index, or all segments with `rebuild`.

    The caller must be the library's writer. If nothing is pending, this runs a few queries and
    imports neither FAISS nor NumPy.
    """
    sources: tuple[SegmentSource, ...] = (*get_args(VectorSource), AUDIO_SOURCE)
    for source in sources:
        segment_table = _open_segment_table(database, source)
        if rebuild:  # searches see the old segments until the new ones are committed
            segment_table.clear_segments()
        if rebuild or segment_table.needs_update() or list_videos_without_vector(database, source):
            _prepare_index(database, source).update_segments()
    record_completion(database)


class IndexCompactor:
    """Builds segments on a background thread during a long write, so that no worker has to wait.

    The writer uses it as a context manager, and calls it after each commit.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._next_start_time = time.monotonic() + _COMPACTION_INTERVAL_SECONDS
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._stop_event = threading.Event()
        self._pending_build: Future[_SegmentsBySource] | None = None

    def __call__(self) -> None:
        """Start a build if the interval has elapsed, or commit the build that has finished."""
        if self._pending_build is None:
            if time.monotonic() > self._next_start_time:
                self._pending_build = self._executor.submit(self._build_segments)
        elif self._pending_build.done():
            self._commit_pending_build()
            _prepare_index(self._database, "videos").update_segments()
            self._next_start_time = time.monotonic() + _COMPACTION_INTERVAL_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Wait for the pending build and commit it, or interrupt it after an error."""
        with self._executor:
            try:
                if error_type is None:
                    self._commit_pending_build()
            finally:
                self._stop_event.set()

    def _build_segments(self) -> _SegmentsBySource:
        from resight.store.faiss_segments import use_single_faiss_thread

        # One thread only: the indexing workers use the other cores.
        with (
            closing(Database(self._database.directory)) as reader,
            reader.open_snapshot(),
            single_blas_thread,
            use_single_faiss_thread(),
        ):
            reader.set_interrupt_condition(self._stop_event.is_set)
            return {
                source: _prepare_index(reader, source).prepare_segments()
                for source in _BACKGROUND_SOURCES
                if _open_segment_table(reader, source).needs_update()
            }

    def _commit_pending_build(self) -> None:
        build = self._pending_build
        self._pending_build = None
        if build is not None:
            for source, segments in build.result().items():
                _open_segment_table(self._database, source).replace_segments(segments)


def _open_segment_table(database: Database, source: SegmentSource) -> SegmentTable:
    return AudioSegmentTable(database) if source == AUDIO_SOURCE else SegmentTable(database, source)


def _prepare_index(database: Database, source: SegmentSource) -> VectorIndex | AudioIndex:
    """Return the index of `source`. For videos, first store the vectors that are missing."""
    from resight.store.shard import Shard

    shard = Shard(database)
    if source == AUDIO_SOURCE:
        return shard.audio
    if source in ("videos", "semantic_videos"):
        video_index = shard.videos if source == "videos" else shard.semantic_videos
        video_index.compute_missing_vectors()
        return video_index.index
    if source == "semantic_vectors":
        return shard.semantic.index
    return shard.frames.index if source == "frames" else shard.tiles.index
