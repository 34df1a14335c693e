"""Finding unusable data in a database that passes SQLite's integrity check."""

from collections.abc import Iterator
from itertools import batched
from typing import get_args

from resight.errors import DamageError
from resight.features.cells import Cells
from resight.media.thumbnails import decode_thumbnail
from resight.records import Progress, ProgressCallback
from resight.runtime.threads import map_in_threads
from resight.store.audio_tracks import AudioSegmentTable
from resight.store.database import Database
from resight.store.index_segments import IndexSegment, SegmentTable, VectorSource
from resight.store.segment_files import map_segment_body

_JPEG_END_MARKER = b"\xff\xd9"
_BATCH_FRAMES = 256

# Frame id, content id, vector length, thumbnail and packed cells.
type _FrameRow = tuple[int, int, int, bytes | None, bytes | None]


def find_damaged_frames(database: Database, progress: ProgressCallback) -> dict[int, int]:
    """Return {frame id: content id} for frames with an invalid vector, thumbnail or cells.

    A vector is invalid if its length differs from the most common one.
    """
    length_query = "SELECT length(vector), count(*) FROM frames GROUP BY 1"
    counts_by_length = dict(database.execute(length_query))
    expected_length = max(counts_by_length, key=counts_by_length.__getitem__, default=0)
    total_count = sum(counts_by_length.values())

    def check_batch(batch: tuple[_FrameRow, ...]) -> tuple[int, dict[int, int]]:
        damaged_in_batch = {
            frame_id: content_id
            for frame_id, content_id, length, jpeg, cells in batch
            if length != expected_length or not _is_decodable(jpeg, cells)
        }
        return len(batch), damaged_in_batch

    rows = database.execute(
        """SELECT id, content, length(vector), jpeg, data
        FROM frames LEFT JOIN thumbnails USING (id) LEFT JOIN cells USING (id)"""
    )
    batches = batched(rows, _BATCH_FRAMES, strict=False)
    damaged_frames: dict[int, int] = {}
    checked_count = 0
    for batch_size, damaged_in_batch in map_in_threads(check_batch, batches):
        damaged_frames |= damaged_in_batch
        checked_count += batch_size
        progress(Progress(checked_count, total_count, unit="frames"))
    return damaged_frames


def _is_decodable(jpeg: bytes | None, cells: bytes | None) -> bool:
    try:
        if cells is not None:
            Cells.from_bytes(cells)
        decode_thumbnail(jpeg or b"")
    except DamageError, TypeError:  # SQLite allows a value of any type in any column
        return False
    return bool(jpeg and jpeg.endswith(_JPEG_END_MARKER))


def find_incomplete_contents(database: Database) -> list[int]:
    """Return the ids of contents that are marked complete, but lack frames or any key frame."""
    return database.fetch_column(
        """SELECT id FROM contents WHERE kind IS NOT NULL AND (
            (SELECT sum(frames) FROM pieces WHERE content = contents.id)
                IS NOT (SELECT count(*) FROM frames WHERE content = contents.id)
            OR EXISTS (SELECT 1 FROM cells) AND NOT EXISTS
                (SELECT 1 FROM frames JOIN cells USING (id) WHERE content = contents.id))"""
    )


def iter_damaged_segments(database: Database) -> Iterator[tuple[SegmentTable, IndexSegment]]:
    """Yield each segment whose file is missing or fails its checksum, with its table."""
    vector_tables = [SegmentTable(database, source) for source in get_args(VectorSource)]
    for segment_table in (*vector_tables, AudioSegmentTable(database)):
        for segment in segment_table.list_segments():
            try:
                map_segment_body(segment_table.get_path(segment), verify_checksum=True)
            except OSError, ValueError:
                yield segment_table, segment
