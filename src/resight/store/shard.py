"""A shard: the tables and vector indexes of one library, opened for searching."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from resight.numerics.arrays import Floats, Mask
from resight.store.audio_index import AudioIndex
from resight.store.catalogue import Catalogue
from resight.store.database import Database
from resight.store.file_queries import SearchScope
from resight.store.frames import FrameTable, Neighbours
from resight.store.semantic_index import SemanticIndex
from resight.store.semantic_vectors import count_pending_contents
from resight.store.semantic_video_index import SemanticVideoIndex
from resight.store.tile_index import TILE_STRIDE, TileIndex
from resight.store.video_index import VideoIndex


class ShardHandle(Protocol):
    """A shard in this process or in a remote one."""

    def open_snapshot(self) -> AbstractContextManager[None]:
        """Make the jobs in the returned context see one consistent state of the shard."""

    def start_job[Result](self, job: Callable[[Shard], Result]) -> Callable[[], Result]:
        """Start `job` in the shard's process, and return a function that waits for its result."""

    def close(self) -> None: ...


class Shard:
    """A library in this process. It implements `ShardHandle` by running jobs synchronously."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.catalogue = Catalogue(database)
        self.frames = FrameTable(database)
        self.audio = AudioIndex(database)
        self.semantic = SemanticIndex(database)
        self._versioned_indexes: dict[type, TileIndex | VideoIndex] = {}
        self._pending_counts: dict[str, int] = {}  # by revision; only the latest is kept

    def open_snapshot(self) -> AbstractContextManager[None]:
        return self.database.open_snapshot()

    def start_job[Result](self, job: Callable[[Shard], Result]) -> Callable[[], Result]:
        result = job(self)
        return lambda: result

    def close(self) -> None:
        self.database.close()
        self.frames.index.close()
        self.audio.close()
        self.semantic.index.close()
        for versioned_index in list(self._versioned_indexes.values()):
            versioned_index.index.close()

    @property
    def tiles(self) -> TileIndex:
        return self._get_versioned_index(TileIndex)

    @property
    def videos(self) -> VideoIndex:
        return self._get_versioned_index(VideoIndex)

    @property
    def semantic_videos(self) -> SemanticVideoIndex:
        return self._get_versioned_index(SemanticVideoIndex)

    def get_cached_pending_count(self) -> int:
        """Return `count_pending_contents`, which is computed once per revision of the library.

        Call it outside a snapshot, which could be older than the revision.
        """
        revision = self.database.get_revision()
        count = self._pending_counts.get(revision)
        if count is None:
            with self.open_snapshot():
                count = count_pending_contents(self.database)
            self._pending_counts = {revision: count}
        return count

    def search_frames(self, vectors: Floats, count: int, scope: SearchScope) -> Neighbours:
        """Return the `count` frames in `scope` nearest to each row of `vectors`."""
        frame_mask = self._get_frame_mask(scope)
        similarities, frame_ids = self.frames.index.search_vectors(vectors, count, frame_mask)
        return self.frames.resolve_neighbours(similarities, frame_ids)

    def search_semantic_frames(self, vectors: Floats, count: int, scope: SearchScope) -> Neighbours:
        """Return the `count` frames in `scope` nearest to each row of the semantic `vectors`."""
        frame_mask = self._get_frame_mask(scope)
        similarities, frame_ids = self.semantic.index.search_vectors(vectors, count, frame_mask)
        return self.frames.resolve_neighbours(similarities, frame_ids)

    def search_tiles(self, codes: Floats, count: int, scope: SearchScope) -> Neighbours:
        """Return the frames of the `count` tiles in `scope` nearest to each row of `codes`."""
        frame_mask = self._get_frame_mask(scope)
        similarities, tile_ids = self.tiles.index.search_vectors(codes, count, frame_mask)
        return self.frames.resolve_neighbours(similarities, tile_ids // TILE_STRIDE)

    def _get_frame_mask(self, scope: SearchScope) -> Mask | None:
        """Return whether each frame id is in `scope`, or None if `scope` sets no limit."""
        if scope == SearchScope():
            return None
        return self.database.cache_in_snapshot(scope, lambda: self._build_frame_mask(scope))

    def _build_frame_mask(self, scope: SearchScope) -> Mask:
        ranges = np.array(scope.get_frame_ranges(self.database), np.int64).reshape(-1, 2)
        first_ids, frame_counts = ranges.T
        end_ids = first_ids + frame_counts
        # The ranges are disjoint, so the cumulative sum is 1 inside a range and 0 outside.
        deltas = np.zeros(end_ids.max(initial=0) + 1, np.int8)
        deltas[first_ids] = 1
        deltas[end_ids] -= 1
        return np.cumsum(deltas, dtype=np.int8).astype(bool)

    def _get_versioned_index[Index: (TileIndex, VideoIndex, SemanticVideoIndex)](
        self, index_type: type[Index]
    ) -> Index:
        """Return the index for this snapshot's encoder version, reusing one that is open."""

        def open_index() -> Index:
            current_index = index_type(self.database)
            cached_index = self._versioned_indexes.get(index_type)
            if isinstance(cached_index, index_type):
                if cached_index.version == current_index.version:
                    return cached_index
                cached_index.index.close()
            self._versioned_indexes[index_type] = current_index
            return current_index

        return self.database.cache_in_snapshot(index_type.__name__, open_index)
