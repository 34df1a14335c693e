"""Reading and searching the semantic vectors of one library. Their ids are frame ids."""

from collections.abc import Iterable, Iterator

import numpy as np

from resight.features.key_frames import select_key_frames, select_semantic_frames
from resight.features.semantic import SEMANTIC_DIMENSIONS
from resight.numerics.arrays import Floats, Ints
from resight.store.database import IN_LIST, Database, encode_id_list
from resight.store.frames import FrameSet, FrameTable, build_frame_set
from resight.store.index_segments import SegmentTable
from resight.store.semantic_vectors import ChunkRange
from resight.store.vector_index import VectorIndex

_MEAN_SAMPLE_ROWS = 2048
_BLOCK_ROWS = 8192


class SemanticIndex:
    """The semantic vectors of one library, and their `index`. The table must exist."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._frame_table = FrameTable(database)
        segment_table = SegmentTable(database, "semantic_vectors")
        self.index = VectorIndex(segment_table, self.iter_vector_batches, is_whitened=False)

    def get_frames(self, content_ids: Iterable[int]) -> FrameSet:
        """Return the frames of `content_ids` that have a vector, by content id and time."""
        return self._select_frames(
            f"WHERE content {IN_LIST} ORDER BY content, time", encode_id_list(content_ids)
        )

    def read_block(self, previous_content_id: int) -> FrameSet | None:
        """Return the frames of the next searchable contents after an id, or None at the end."""
        last_content_id = self._database.fetch_value(
            """SELECT max(content) FROM
            (SELECT content FROM semantic_vectors WHERE content > ? ORDER BY content LIMIT ?)""",
            previous_content_id,
            _BLOCK_ROWS,
        )
        if last_content_id is None:
            return None
        query = "SELECT content FROM items WHERE content > ? AND content <= ?"
        content_ids = self._database.fetch_column(query, previous_content_id, last_content_id)
        frames = self.get_frames(content_ids)
        return frames if len(frames.ids) else self.read_block(last_content_id)

    def compute_mean(self) -> Floats:
        """Return the mean of the vectors, or of an evenly spaced sample. It is 0 without any."""
        first_id, last_id = self._database.execute(
            "SELECT (SELECT min(id) FROM semantic_vectors), (SELECT max(id) FROM semantic_vectors)"
        ).fetchone()
        if first_id is None:
            return np.zeros(SEMANTIC_DIMENSIONS, np.float32)
        query = "SELECT id FROM semantic_vectors INDEXED BY semantic_vectors_by_content LIMIT ?"
        sample_ids = self._database.fetch_column(query, _MEAN_SAMPLE_ROWS + 1)
        if len(sample_ids) > _MEAN_SAMPLE_ROWS:
            sample_ids = self._database.fetch_column(
                "SELECT (SELECT min(s.id) FROM semantic_vectors s WHERE s.id >= value) "
                "FROM json_each(?)",
                encode_id_list(np.linspace(first_id, last_id, _MEAN_SAMPLE_ROWS).tolist()),
            )
        frames = self._select_frames(f"WHERE id {IN_LIST}", encode_id_list(sample_ids))
        mean: Floats = frames.vectors.mean(axis=0)
        return mean

    def select_frame_ids(self, chunk: ChunkRange) -> list[int]:
        """Return the ids of the frames of `chunk` that should have a vector, in order."""
        if chunk.first_id == chunk.last_id:
            return [chunk.first_id]
        frames = self._frame_table.get_frames_by_id(range(chunk.first_id, chunk.last_id + 1))
        query = "SELECT id FROM cells WHERE id BETWEEN ? AND ?"
        key_frame_ids = self._database.fetch_column(query, chunk.first_id, chunk.last_id)
        vectors = frames.vectors
        key_frame_indices = set(np.flatnonzero(np.isin(frames.ids, key_frame_ids)).tolist())
        # A recipe without object search stores no cells, so its key frames are selected again.
        indices = select_semantic_frames(vectors, key_frame_indices or select_key_frames(vectors))
        frame_ids: list[int] = frames.ids[indices].tolist()
        return frame_ids

    def read_thumbnails(self, frame_ids: list[int]) -> list[bytes]:
        """Return the JPEG of each frame, from which its vector is computed."""
        return [self._frame_table.get_thumbnail(frame_id).jpeg for frame_id in frame_ids]

    def iter_vector_batches(self, frame_ids: list[int]) -> Iterator[tuple[Ints, Floats]]:
        """Yield (frame ids, unit vectors) in batches, for those of `frame_ids` that have one."""
        return self._frame_table.iter_vector_batches(frame_ids, "semantic_vectors")

    def _select_frames(self, clauses: str, *parameters: object) -> FrameSet:
        query = f"SELECT id, content, time, vector FROM semantic_vectors {clauses}"
        frames = build_frame_set(self._database.execute(query, *parameters).fetchall())
        if len(frames.ids):
            return frames
        return frames._replace(packed_vectors=np.zeros((0, SEMANTIC_DIMENSIONS), np.int8))
