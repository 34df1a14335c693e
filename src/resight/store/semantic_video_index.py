"""The temporal encoder for semantic vectors, and the index of the one vector for each content.

An image counts as a video with one frame for each page.
"""

from collections.abc import Iterable

import numpy as np

from resight.numerics.arrays import Floats, Mask
from resight.store.database import IN_LIST, Database, encode_id_list
from resight.store.file_queries import SearchScope
from resight.store.frames import build_frame_set
from resight.store.semantic_index import SemanticIndex
from resight.store.semantic_vectors import is_semantic_library
from resight.store.video_index import VideoIndex

_WIDENING_FACTOR = 6
_IS_SEARCHABLE = "EXISTS (SELECT 1 FROM items WHERE items.content = semantic_videos.content)"


class SemanticVideoIndex(VideoIndex):
    """A content's vector is deleted by triggers whenever its semantic vectors change."""

    table = "semantic_videos"
    setting = "semantic encoder"
    is_whitened = False

    def search_contents(
        self, probe: Floats, count: int, scope: SearchScope
    ) -> list[tuple[float, int]]:
        """Return (inner product with `probe`, content id) for the best `count` in `scope`."""
        row_mask = self._build_row_mask(scope)
        row_count = count
        while True:  # the index also has the rows of removed and vanished files
            [similarities], [row_ids] = self.index.search_vectors(probe[None], row_count, row_mask)
            similarity_by_id = dict(zip(row_ids.tolist(), similarities.tolist(), strict=True))
            query = f"SELECT id, content FROM {self.table} WHERE id {IN_LIST} AND {_IS_SEARCHABLE}"
            rows = self._database.execute(query, encode_id_list(similarity_by_id))
            matches = [(similarity_by_id[row_id], content_id) for row_id, content_id in rows]
            if len(matches) >= count or row_ids[-1] < 0:
                return sorted(matches, reverse=True)[:count]
            row_count *= _WIDENING_FACTOR

    def sample_vectors(self, count: int) -> dict[bytes, Floats]:
        """Return the vectors of the `count` searchable contents with the lowest SHA-256, by hash.

        This sample is random, but does not depend on the order of indexing or on sharding.
        """
        rows = self._database.execute(
            f"""SELECT sha256, vector FROM contents CROSS JOIN {self.table} ON content = contents.id
            WHERE {_IS_SEARCHABLE} ORDER BY sha256 LIMIT ?""",
            count,
        ).fetchall()
        vectors = build_frame_set([(0, 0, 0, vector) for _, vector in rows]).vectors
        return {sha256: vector for (sha256, _), vector in zip(rows, vectors, strict=True)}

    def _read_clips(self, content_ids: Iterable[int]) -> Iterable[Floats]:
        semantic_index = SemanticIndex(self._database)
        return (semantic_index.get_frames([content_id]).vectors for content_id in content_ids)

    def _build_row_mask(self, scope: SearchScope) -> Mask | None:
        """Return whether each row id is in `scope`, or None if `scope` sets no limit."""
        if scope == SearchScope():
            return None
        frame_ids = (first_id for first_id, _ in scope.get_frame_ranges(self._database))
        row_ids = self._database.fetch_column(
            f"""SELECT {self.table}.id FROM frames CROSS JOIN {self.table} USING (content)
            WHERE frames.id {IN_LIST}""",
            encode_id_list(frame_ids),
        )
        row_mask = np.zeros(max(row_ids, default=0) + 1, bool)
        row_mask[row_ids] = True
        return row_mask


def get_undo_index_type(database: Database) -> type[VideoIndex]:
    """Return the type of the index whose temporal encoder was switched last."""
    is_semantic = database.get_setting("last switched") == SemanticVideoIndex.setting
    return SemanticVideoIndex if is_semantic else VideoIndex


def get_ranking_index_type(database: Database) -> type[VideoIndex]:
    """Return the type of the index whose temporal encoder ranks the library's matches."""
    return SemanticVideoIndex if is_semantic_library(database) else VideoIndex
