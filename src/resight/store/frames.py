"""Reading stored frames as arrays, and resolving the results of a vector search to frames."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resight.errors import DamageError
from resight.media.letterbox import Picture
from resight.media.thumbnails import decode_thumbnail
from resight.numerics.arrays import Floats, Ints, unpack_vectors
from resight.records import Box, Span
from resight.store.database import IN_LIST, Database, encode_id_list
from resight.store.index_segments import SegmentTable, VectorSource
from resight.store.vector_index import VectorIndex

_SELECT_FRAMES = "SELECT frames.id, content, time, vector FROM frames"
_SELECT_THUMBNAILS = "SELECT time, jpeg, x, y, width, height FROM thumbnails JOIN frames USING (id)"
_BATCH_ELEMENTS = 1 << 20  # vector elements that are read from SQLite at once
_HASH_PREFIX_BYTES = 8  # one int64
_UNLIMITED_SECONDS = 1e9


class Neighbour(NamedTuple):
    """A stored frame that is similar to a query vector."""

    row: int  # index of the query vector
    similarity: float
    frame_id: int
    content_id: int
    time: float


class Neighbours(NamedTuple):
    """The frames nearest to each query vector, as (queries, count) arrays, most similar first.

    `ids` is padded with -1. A frame that has no indexed file has content id 0.
    """

    similarities: Floats
    ids: Ints
    content_ids: Ints
    times: Floats
    hashes: Ints  # a prefix of each content's SHA-256, which identifies it across shards

    @property
    def is_exhausted(self) -> bool:
        """Whether the index returned fewer frames than were requested."""
        return bool((self.ids < 0).any())

    def iter_best_first(self) -> Iterator[Neighbour]:
        """Yield each frame that has an indexed file once, in descending order of similarity."""
        order = np.argsort(-self.similarities, axis=None, kind="stable")
        order = order[self.content_ids.flat[order] > 0]
        _, first_occurrences = np.unique(self.ids.flat[order], return_index=True)
        order = order[np.sort(first_occurrences)]
        query_rows = order // self.ids.shape[1]
        return map(
            Neighbour,
            query_rows.tolist(),
            self.similarities.flat[order].tolist(),
            self.ids.flat[order].tolist(),
            self.content_ids.flat[order].tolist(),
            self.times.flat[order].tolist(),
            strict=True,
        )


def merge_neighbours(shard_results: list[Neighbours]) -> Neighbours:
    """Return the best neighbours of all shards. A repeated content counts in its first shard."""
    if len(shard_results) == 1:
        return shard_results[0]
    seen_hashes = np.zeros(0, np.int64)
    repeat_masks = []
    for result in shard_results:
        repeat_masks.append(np.isin(result.hashes, seen_hashes) & (result.content_ids > 0))
        seen_hashes = np.union1d(seen_hashes, result.hashes)
    merged = Neighbours._make(np.hstack(arrays) for arrays in zip(*shard_results, strict=True))
    is_repeat = np.hstack(repeat_masks)
    merged.similarities[is_repeat] = -np.inf
    merged.content_ids[is_repeat] = 0
    neighbour_count = shard_results[0].ids.shape[1]
    order = np.argsort(-merged.similarities, axis=1, kind="stable")[:, :neighbour_count]
    return Neighbours._make(np.take_along_axis(array, order, axis=1) for array in merged)


class FrameSet(NamedTuple):
    """Stored frames as parallel arrays, with one row for each frame."""

    ids: Ints
    content_ids: Ints
    times: Floats  # seconds
    packed_vectors: Ints  # (frames, dimensions) int8

    @property
    def vectors(self) -> Floats:
        """The (frames, dimensions) unit vectors, which are unpacked on every access."""
        return unpack_vectors(self.packed_vectors)


class Thumbnail(NamedTuple):
    time: float
    jpeg: bytes
    region: Box  # the part of the frame that it shows

    def decode_picture(self) -> Picture:
        return Picture(self.time, decode_thumbnail(self.jpeg), self.region)


def build_frame_set(rows: Sequence[tuple[int, int, float, bytes]]) -> FrameSet:
    """Convert rows of (id, content id, time, packed vector) to arrays."""
    ids, content_ids, times, blobs = zip(*rows, strict=True) if rows else ((), (), (), ())
    if len(set(map(len, blobs))) > 1:
        raise DamageError("the stored frame vectors differ in length")
    dimensions = len(blobs[0]) if blobs else 0
    return FrameSet(
        np.array(ids, np.int64),
        np.array(content_ids, np.int64),
        np.array(times, np.float64),
        np.frombuffer(b"".join(blobs), np.int8).reshape(len(rows), dimensions),
    )


class FrameTable:
    """The frames and thumbnails of one library, and the `index` of the frame vectors."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.index = VectorIndex(SegmentTable(database, "frames"), self.iter_vector_batches)

    def get_vector_dimensions(self) -> int:
        """Return the length of the stored frame vectors, or 0 if there is no frame."""
        return int(self._database.fetch_value("SELECT length(vector) FROM frames") or 0)

    def has_frames(self, content_id: int) -> bool:
        query = "SELECT 1 FROM frames WHERE content = ?"
        return bool(self._database.fetch_value(query, content_id))

    def remove_frames(self, frame_ids: Iterable[int]) -> None:
        """Delete frames, with their thumbnails and cells."""
        self._database.execute(f"DELETE FROM frames WHERE id {IN_LIST}", encode_id_list(frame_ids))

    def resolve_neighbours(self, similarities: Floats, frame_ids: Ints) -> Neighbours:
        """Look up the content, time and hash for the (queries, count) results of a search."""
        unique_ids, inverse = np.unique(frame_ids, return_inverse=True)
        rows = self._database.execute(
            f"""SELECT frames.id, content, time, substr(sha256, 1, {_HASH_PREFIX_BYTES})
            FROM frames JOIN contents ON contents.id = content WHERE frames.id {IN_LIST}
            AND kind IS NOT NULL
            AND EXISTS (SELECT 1 FROM files WHERE content = contents.id AND NOT vanished)""",
            encode_id_list(unique_ids.tolist()),
        )
        rows_by_id = {row[0]: row for row in rows}
        empty_hash = bytes(_HASH_PREFIX_BYTES)
        # The hash prefixes stand in for the vectors here.
        frames = build_frame_set(
            [rows_by_id.get(id) or (id, 0, 0, empty_hash) for id in unique_ids.tolist()]
        )
        hashes = frames.packed_vectors.view(np.int64).ravel()
        return Neighbours(
            similarities=similarities,
            ids=frame_ids,
            content_ids=frames.content_ids[inverse],
            times=frames.times[inverse],
            hashes=hashes[inverse],
        )

    def group_by_content(self, frame_ids: Iterable[int]) -> dict[int, dict[float, int]]:
        """Return `frame_ids` as {content id: {time: frame id}}."""
        groups: dict[int, dict[float, int]] = {}
        query = f"SELECT id, content, time FROM frames WHERE id {IN_LIST}"
        for frame_id, content_id, time in self._database.execute(query, encode_id_list(frame_ids)):
            groups.setdefault(content_id, {})[time] = frame_id
        return groups

    def get_frame_times(self, content_id: int) -> list[tuple[int, float]]:
        """Return the (id, time) of each frame of a content, in order of time."""
        query = "SELECT id, time FROM frames WHERE content = ? ORDER BY time"
        return self._database.execute(query, content_id).fetchall()

    def get_frames_by_id(self, frame_ids: Iterable[int]) -> FrameSet:
        return self._select_frames(f"WHERE id {IN_LIST}", encode_id_list(frame_ids))

    def get_first_frames(self, content_ids: list[int]) -> FrameSet:
        """Return the frame at time 0 of each content, in the order of `content_ids`."""
        return self._select_frames(
            "JOIN json_each(?) WHERE content = value AND time = 0 ORDER BY key",
            encode_id_list(content_ids),
        )

    def get_frames(self, content_id: int, span: Span) -> FrameSet:
        """Return a content's frames in order of time, with `span` widened to the nearest frames."""
        return self._select_frames(
            """WHERE content = ?1 AND time BETWEEN
                ifnull((SELECT max(time) FROM frames WHERE content = ?1 AND time <= ?2), ?2) AND
                ifnull((SELECT min(time) FROM frames WHERE content = ?1 AND time >= ?3), ?3)
            ORDER BY time""",
            content_id,
            *span,
        )

    def iter_vector_batches(
        self, ids: list[int], table: VectorSource = "frames"
    ) -> Iterator[tuple[Ints, Floats]]:
        """Yield (ids, unit vectors) in batches, for those of `ids` that exist in `table`."""
        query = f"SELECT id, content, 0, vector FROM {table} WHERE id {IN_LIST}"
        cursor = self._database.execute(query, encode_id_list(ids))
        for first_row in cursor:
            *_, packed_vector = first_row
            other_rows = cursor.fetchmany(_BATCH_ELEMENTS // len(packed_vector))
            frames = build_frame_set([first_row, *other_rows])
            yield frames.ids, frames.vectors

    def find_nearest_frame(
        self, content_id: int, time: float, key_frame_radius: float | None = None
    ) -> int | None:
        """Return the id of the content's frame nearest to `time`, or None if there is none.

        With `key_frame_radius`, only key frames within that many seconds are considered.
        """
        radius = _UNLIMITED_SECONDS
        key_frame_clause = ""
        if key_frame_radius is not None:
            radius = key_frame_radius
            key_frame_clause = "AND EXISTS (SELECT 1 FROM cells WHERE cells.id = frames.id)"
        frame_id: int | None = self._database.fetch_value(
            f"""SELECT id FROM frames WHERE content = ?1 AND time BETWEEN ?2 - ?3 AND ?2 + ?3
            {key_frame_clause} ORDER BY abs(time - ?2) LIMIT 1""",
            content_id,
            time,
            radius,
        )
        return frame_id

    def list_thumbnails(self, content_id: int) -> list[Thumbnail]:
        """Return the thumbnails of a content in order of time."""
        return self._select_thumbnails("WHERE content = ? ORDER BY time", content_id)

    def get_thumbnail(self, frame_id: int) -> Thumbnail:
        thumbnails = self._select_thumbnails("WHERE id = ?", frame_id)
        if not thumbnails:
            raise DamageError(f"the thumbnail of frame {frame_id} is missing")
        return thumbnails[0]

    def _select_frames(self, clauses: str, *parameters: object) -> FrameSet:
        cursor = self._database.execute(f"{_SELECT_FRAMES} {clauses}", *parameters)
        return build_frame_set(cursor.fetchall())

    def _select_thumbnails(self, clauses: str, *parameters: object) -> list[Thumbnail]:
        rows = self._database.execute(f"{_SELECT_THUMBNAILS} {clauses}", *parameters)
        return [Thumbnail(time, jpeg, Box(*region)) for time, jpeg, *region in rows]
