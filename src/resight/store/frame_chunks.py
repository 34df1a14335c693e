"""Reading and writing frames in chunks, which are the rows of the `pieces` table.

A *chunk* is one minute of a content. Storing a video chunk by chunk bounds the memory use, and
lets an interrupted run resume in the middle of it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from resight.records import Box
from resight.store.database import Database
from resight.store.semantic_vectors import insert_semantic_vectors, read_packed_vectors

CHUNK_SECONDS = 60


class PackedFrame(NamedTuple):
    """A frame in its stored encoding."""

    time: float  # seconds
    vector: bytes
    region: Box  # the part of the frame that the thumbnail shows
    thumbnail: bytes  # JPEG
    cells: bytes | None  # key frames only
    semantic_vector: bytes | None = None  # only in a chunk that is copied from a library


class FrameChunk(NamedTuple):
    minute: int
    frames: list[PackedFrame]


def get_stored_minutes(database: Database, content_id: int) -> frozenset[int]:
    query = "SELECT minute FROM pieces WHERE content = ?"
    return frozenset(database.fetch_column(query, content_id))


def insert_chunk(database: Database, content_id: int, chunk: FrameChunk) -> None:
    """Store the frames of `chunk` under consecutive ids.

    Does nothing if that minute is stored already, as when a job is retried.
    """
    query = "SELECT 1 FROM pieces WHERE content = ? AND minute = ?"
    if database.fetch_value(query, content_id, chunk.minute):
        return
    last_id = database.fetch_value("SELECT seq FROM sqlite_sequence WHERE name = 'frames'") or 0
    first_id = last_id + 1
    frames = list(enumerate(chunk.frames, first_id))
    frame_rows = [(id, content_id, frame.time, frame.vector) for id, frame in frames]
    thumbnail_rows = [(id, *frame.region, frame.thumbnail) for id, frame in frames]
    cell_rows = [(id, frame.cells) for id, frame in frames if frame.cells is not None]
    database.insert_rows("pieces", [(content_id, chunk.minute, first_id, len(frames))])
    database.insert_rows("frames", frame_rows)
    database.insert_rows("thumbnails", thumbnail_rows)
    database.insert_rows("cells", cell_rows)
    semantic_rows = [(id, frame.semantic_vector) for id, frame in frames if frame.semantic_vector]
    insert_semantic_vectors(database, semantic_rows)


def iter_stored_chunks(database: Database, content_id: int) -> Iterator[FrameChunk]:
    """Yield the chunks of a content in order of time."""
    semantic_vectors = read_packed_vectors(database, content_id)
    query = "SELECT minute, first, frames FROM pieces WHERE content = ? ORDER BY minute"
    for minute, first_id, frame_count in database.execute(query, content_id).fetchall():
        rows = database.execute(
            """SELECT id, time, vector, x, y, width, height, jpeg, data
            FROM frames JOIN thumbnails USING (id) LEFT JOIN cells USING (id)
            WHERE id BETWEEN ? AND ? ORDER BY id""",
            first_id,
            first_id + frame_count - 1,
        )
        frames = [
            PackedFrame(time, vector, Box(*region), jpeg, cells, semantic_vectors.get(id))
            for id, time, vector, *region, jpeg, cells in rows
        ]
        yield FrameChunk(minute, frames)
