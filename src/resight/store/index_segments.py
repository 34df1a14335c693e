"""The `segments` table: which files make up a vector index, and which must be rebuilt.

A *segment* is an immutable FAISS file for a range of row ids in a *source* table. The *tail* is
the rows after the last segment, which searches read directly from SQLite. Small segments are
merged up to a size limit, so the cost of adding or removing a file does not grow with the library.

This module imports neither FAISS nor NumPy, so checking for pending work is cheap.
"""

import os
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from resight.store.database import INDEX_DIRECTORY_NAME, Database

VectorSource = Literal["frames", "cells", "semantic_vectors", "semantic_videos", "videos"]
type SegmentSource = VectorSource | Literal["audio_tracks"]

# Size limits in vector elements: 20,000 and 1,000,000 frames of the default recipe.
MAX_EXACT_SEGMENT_ELEMENTS = 20_000 * 768  # a larger segment is compressed
MAX_SEGMENT_ELEMENTS = 1_000_000 * 768
# A file up to this size has no stat signature, so its checksum is verified on every load.
ALWAYS_VERIFIED_MAX_BYTES = 16_000_000
_ELEMENTS_PER_CELLS_ROW = 14 * 128  # tiles x code dimensions
_MAX_CELLS_ROWS = 64_000  # lower, because merging compressed segments encodes their tiles again
_MIN_SEGMENT_ROWS = 128  # reading fewer from SQLite is as fast as opening a file
_MAX_REMOVED_FRACTION = 0.2
_MAX_MERGE_RATIO = 2  # a new segment absorbs a predecessor with up to this many times its rows
_INVALID_SIGNATURE = "?"


class IndexSegment(NamedTuple):
    """A row of the `segments` table. The field names are its columns."""

    name: str  # of the file; empty if the segment has not been built
    first: int  # row ids, inclusive
    last: int
    rows: int  # row count when the segment was built
    removed: int = 0  # rows deleted since then
    stamp: str = ""  # stat signature of the file when it was last known to be valid


def list_videos_without_vector(database: Database, source: SegmentSource) -> list[int]:
    """Return the ids of the contents that lack their row in `source`, if it has video vectors."""
    if source == "semantic_videos":
        return database.fetch_column(
            """SELECT DISTINCT content FROM semantic_vectors
            WHERE content NOT IN (SELECT content FROM semantic_videos)"""
        )
    if source != "videos":
        return []
    return database.fetch_column(
        """SELECT id FROM contents WHERE kind = 'video'
        AND NOT EXISTS (SELECT 1 FROM videos WHERE content = contents.id)"""
    )


class SegmentTable:
    """The segments of the vector index on the table `source`."""

    _file_suffix = "faiss"

    def __init__(self, database: Database, source: SegmentSource) -> None:
        self._database = database
        self._source = source

    def get_path(self, segment: IndexSegment) -> Path:
        return self._index_directory / segment.name

    def read_stat_signature(self, segment: IndexSegment) -> str:
        """Return the size and modification time of the segment's file, or "" if it is small."""
        file_stat = self.get_path(segment).stat()
        if file_stat.st_size <= ALWAYS_VERIFIED_MAX_BYTES:
            return ""
        return f"{file_stat.st_size} {file_stat.st_mtime_ns}"

    def has_current_signature(self, segment: IndexSegment) -> bool:
        return segment.stamp == self.read_stat_signature(segment)

    def invalidate_signature(self, segment: IndexSegment) -> None:
        """Make the next update verify the segment's checksum, and rebuild it if that fails."""
        query = "UPDATE segments SET stamp = ? WHERE name = ?"
        self._database.execute(query, _INVALID_SIGNATURE, segment.name)

    def is_exact(self, segment: IndexSegment) -> bool:
        """Return whether `segment` is small enough to be stored without compression."""
        return segment.rows * self._elements_per_row <= MAX_EXACT_SEGMENT_ELEMENTS

    def get_row_ids(self, first_id: int, last_id: int) -> list[int]:
        """Return the existing ids of the source table in an inclusive range, in order."""
        query = f"SELECT id FROM {self._source} WHERE id BETWEEN ? AND ? ORDER BY id"
        return self._database.fetch_column(query, first_id, last_id)

    def list_segments(self) -> list[IndexSegment]:
        """Return the stored segments in order of their id ranges."""
        columns = ", ".join(IndexSegment._fields)
        query = f"SELECT {columns} FROM segments WHERE source = ? ORDER BY first"
        return [IndexSegment._make(row) for row in self._database.execute(query, self._source)]

    def list_tail_segments(
        self, stored_segments: list[IndexSegment], max_rows: int | None = None
    ) -> list[IndexSegment]:
        """Split the rows after `stored_segments` into unbuilt segments of up to `max_rows`."""
        segments: list[IndexSegment] = []
        previous_id = stored_segments[-1].last if stored_segments else 0
        while self._database.fetch_value(f"SELECT 1 FROM {self._source} WHERE id > ?", previous_id):
            row_count, last_id = self._database.execute(
                f"""SELECT count(*), max(id) FROM
                (SELECT id FROM {self._source} WHERE id > ? ORDER BY id LIMIT ?)""",
                previous_id,
                max_rows or self._max_rows,
            ).fetchone()
            segments.append(IndexSegment("", previous_id + 1, last_id, row_count))
            previous_id = last_id
        return segments

    def plan_segments(self) -> list[IndexSegment]:
        """Return the segments that the index should have. Those to be built have no name."""
        stored_segments = self.list_segments()
        tail_segments = self.list_tail_segments(stored_segments)
        new_segments = [segment for segment in tail_segments if segment.rows >= _MIN_SEGMENT_ROWS]
        plan: list[IndexSegment] = []
        for segment in stored_segments + new_segments:
            if segment.name and self._needs_rebuild(segment):
                remaining_rows = segment.rows - segment.removed
                segment = IndexSegment("", segment.first, segment.last, remaining_rows)
            if not segment.rows:
                continue
            while plan and not segment.name and plan[-1].rows <= _MAX_MERGE_RATIO * segment.rows:
                merged_rows = plan[-1].rows - plan[-1].removed + segment.rows
                if merged_rows > self._max_rows:
                    break
                segment = IndexSegment("", plan.pop().first, segment.last, merged_rows)
            plan.append(segment)
        return plan

    def needs_update(self) -> bool:
        """Return whether a segment must be built, dropped or verified."""
        stored_segments = self.list_segments()
        if self.plan_segments() != stored_segments:
            return True
        return not all(map(self.has_current_signature, stored_segments))

    def assign_name(self, segment: IndexSegment) -> IndexSegment:
        """Return `segment` with a new random file name."""
        return segment._replace(name=f"{self._source}-{os.urandom(6).hex()}.{self._file_suffix}")

    def replace_segments(self, segments: list[IndexSegment]) -> None:
        """Commit `segments`, whose files must be valid, then delete the source's other files."""
        self.clear_segments()
        for segment in segments:
            row = segment._replace(stamp=self.read_stat_signature(segment))
            query = "INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?)"
            self._database.execute(query, self._source, *row)
        self._database.commit()
        existing_paths = set(self._index_directory.glob(f"{self._source}-*"))
        for path in existing_paths - {self.get_path(segment) for segment in segments}:
            # Windows cannot delete a mapped file. A later update deletes it.
            with suppress(PermissionError):
                path.unlink(missing_ok=True)

    def clear_segments(self) -> None:
        """Delete the source's rows from `segments`. The files stay until `replace_segments`."""
        self._database.execute("DELETE FROM segments WHERE source = ?", self._source)

    def acquire_writer_lock(self) -> AbstractContextManager[object]:
        return self._database.acquire_writer_lock()

    def _needs_rebuild(self, segment: IndexSegment) -> bool:
        has_many_removed = segment.removed > _MAX_REMOVED_FRACTION * segment.rows
        return has_many_removed or not self.get_path(segment).exists()

    @property
    def _index_directory(self) -> Path:
        return self._database.directory / INDEX_DIRECTORY_NAME

    @property
    def _max_rows(self) -> int:
        if self._source == "cells":
            return _MAX_CELLS_ROWS
        return MAX_SEGMENT_ELEMENTS // self._elements_per_row

    @cached_property
    def _elements_per_row(self) -> int:
        """Defined only if the source table has a row."""
        if self._source == "cells":
            return _ELEMENTS_PER_CELLS_ROW
        return int(self._database.fetch_value(f"SELECT length(vector) FROM {self._source}"))
