"""The inverted index of the audio fingerprints, and the search for a recording in it.

Like a vector index, it consists of immutable segment files and a tail that is read from SQLite,
and a lost or damaged segment is rebuilt from SQLite. See `resight.store.index_segments`.
"""

import threading
from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from resight.errors import DamageError, translate_unpack_errors
from resight.fingerprints.alignment import AudioAlignment
from resight.fingerprints.matching import search_tracks
from resight.fingerprints.packing import unpack_peaks
from resight.fingerprints.peaks import Peaks
from resight.fingerprints.postings import (
    POSITION_MASK,
    PostingTable,
    count_positions,
    create_postings,
    to_track_time,
)
from resight.numerics.arrays import Ints
from resight.records import Span
from resight.store.audio_tracks import AUDIO_SOURCE, AudioSegmentTable, AudioTrack, read_track
from resight.store.database import Database
from resight.store.file_queries import SearchScope
from resight.store.index_segments import IndexSegment
from resight.store.posting_files import load_postings, save_postings

_TAIL_BLOCK_BYTES = 1_000_000  # while a writer appends tracks, only the last block is hashed again
_COPY_BLOCK_POSTINGS = 1 << 20
_MAX_CACHED_TRACKS = 64


class AudioIndex:
    """The audio index of one library."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._segment_table = AudioSegmentTable(database)
        self._segment_cache: dict[str | IndexSegment, PostingTable] = {}
        self._cache_lock = threading.Lock()

    def search_peaks(
        self, query: Peaks, count: int, scope: SearchScope
    ) -> dict[int, list[AudioAlignment]]:
        """Return the alignments of `query` with the videos in `scope`, by content id.

        Each few seconds of the query find up to `count` contents.
        """
        segments = self._open_segments()
        if not segments:
            return {}
        return search_tracks(query, _StoredTracks(self._database, segments, scope), count)

    def update_segments(self) -> None:
        """Build and commit the pending segments. The caller must be the library's writer."""
        self._segment_table.replace_segments(self.prepare_segments())

    def prepare_segments(self) -> list[IndexSegment]:
        """Write the files of the pending segments, and return the new list of all segments."""
        table = self._segment_table
        segments = []
        for segment in table.plan_segments():
            is_unchanged = segment.name and table.has_current_signature(segment)
            if not is_unchanged and self._try_load_segment(segment) is None:
                segment = table.assign_name(segment)
                save_postings(table.get_path(segment), self._iter_segment_postings(segment))
            segments.append(segment)
        return segments

    def close(self) -> None:
        """Release the mapped files, which Windows could not delete otherwise."""
        self._segment_cache = {}

    def _open_segments(self) -> list[PostingTable]:
        """Return the table of each segment and tail block of this snapshot."""
        stored_segments = self._segment_table.list_segments()
        tail_blocks = self._segment_table.list_tail_segments(stored_segments, _TAIL_BLOCK_BYTES)
        with self._cache_lock:
            self._segment_cache = {
                segment.name or segment: self._open_segment(segment)
                for segment in stored_segments + tail_blocks
            }
            return list(self._segment_cache.values())

    def _open_segment(self, segment: IndexSegment) -> PostingTable:
        return (
            self._segment_cache.get(segment.name or segment)
            or self._try_load_segment(segment)
            or PostingTable.from_batches(self._iter_segment_postings(segment))
        )

    def _try_load_segment(self, segment: IndexSegment) -> PostingTable | None:
        """Map the segment's file, or return None if it is unbuilt, missing or damaged."""
        if not segment.name:
            return None
        try:
            is_unchanged = segment.stamp and self._segment_table.has_current_signature(segment)
            return load_postings(self._segment_table.get_path(segment), not is_unchanged)
        except OSError, ValueError:
            return None

    def _iter_segment_postings(self, segment: IndexSegment) -> Iterator[Ints]:
        """Yield the postings of `segment`, from the segments that it replaces or from SQLite."""
        next_id = segment.first
        for old_segment in self._segment_table.list_segments():
            is_contained = next_id <= old_segment.first and old_segment.last <= segment.last
            if is_contained and (table := self._try_load_segment(old_segment)):
                yield from self._hash_tracks(next_id, old_segment.first - 1)
                yield from self._iter_live_postings(old_segment, table.postings)
                next_id = old_segment.last + 1
        yield from self._hash_tracks(next_id, segment.last)

    def _hash_tracks(self, first_id: int, last_id: int) -> Iterator[Ints]:
        query = "SELECT id, duration, peaks FROM audio_tracks WHERE id BETWEEN ? AND ?"
        for track_id, duration, packed_peaks in self._database.execute(query, first_id, last_id):
            peaks = _unpack_track(AudioTrack(duration, packed_peaks))
            yield create_postings(peaks, _get_first_position(track_id, duration))

    def _iter_live_postings(self, segment: IndexSegment, postings: Ints) -> Iterator[Ints]:
        """Yield the `postings` of `segment` whose tracks have not been removed."""
        if not segment.removed:
            yield postings
            return
        query = "SELECT id, duration FROM audio_tracks WHERE id BETWEEN ? AND ? ORDER BY id"
        rows = self._database.execute(query, segment.first, segment.last)
        bounds = np.ravel([(_get_first_position(id, duration), id + 1) for id, duration in rows])
        for start in range(0, len(postings), _COPY_BLOCK_POSTINGS):
            block = postings[start : start + _COPY_BLOCK_POSTINGS]
            yield block[np.searchsorted(bounds, block & POSITION_MASK, "right") % 2 == 1]


class _StoredTracks:
    """The `TrackIndex` of one search. Its track ids are content ids."""

    def __init__(
        self, database: Database, segments: list[PostingTable], scope: SearchScope
    ) -> None:
        self._database = database
        self._segments = segments
        self._scope = scope
        self._is_in_scope: dict[bytes, bool] = {}  # by SHA-256
        self._read_track = lru_cache(_MAX_CACHED_TRACKS)(partial(read_track, database))

    def find_positions(self, hashes: Ints) -> tuple[Ints, Ints]:
        hits = [table.find_positions(hashes) for table in self._segments]
        hash_indices, positions = map(np.concatenate, zip(*hits, strict=True))
        return hash_indices, positions

    def locate_position(self, position: int) -> tuple[int, float] | None:
        row = self._database.execute(
            """SELECT audio_tracks.id, audio_tracks.duration, content, sha256
            FROM audio_tracks JOIN contents ON contents.id = content
            WHERE audio_tracks.id >= ? ORDER BY audio_tracks.id LIMIT 1""",
            position,
        ).fetchone()
        if row is None:
            return None
        track_id, duration, content_id, sha256 = row
        relative_position = position - _get_first_position(track_id, duration)
        if relative_position < 0:  # in a track that has been removed
            return None
        if sha256 not in self._is_in_scope:
            files = self._scope.find_files_by_hash(self._database, [sha256.hex()])
            self._is_in_scope[sha256] = bool(files)
        return (content_id, to_track_time(relative_position)) if self._is_in_scope[sha256] else None

    def load_peaks(self, track_id: int, span: Span) -> Peaks:
        return _unpack_track(self._read_track(track_id) or AudioTrack(), span)


def find_damaged_tracks(database: Database) -> list[int]:
    """Return the ids of the contents whose stored peaks cannot be read."""
    if not database.has_table(AUDIO_SOURCE):
        return []
    content_ids = []
    for content_id, *columns in database.execute(
        "SELECT content, duration, peaks FROM audio_tracks"
    ):
        try:
            _unpack_track(AudioTrack(*columns))
        except DamageError:
            content_ids.append(content_id)
    return content_ids


def _unpack_track(track: AudioTrack, span: Span | None = None) -> Peaks:
    with translate_unpack_errors("the fingerprints of an audio track"):
        return unpack_peaks(track.packed_peaks, track.duration, span)


def _get_first_position(track_id: int, duration: float) -> int:
    return track_id + 1 - count_positions(duration)
