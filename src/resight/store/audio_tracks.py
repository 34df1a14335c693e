"""The `audio_tracks` table, which holds the fingerprints of each video, and its index segments.

A video has no row until its audio has been read. Without a usable track, its row has no peaks.
A row's id is the last *position* of its track (see `resight.fingerprints.postings`).

This module does not import NumPy, so checking for pending work is cheap.
"""

from pathlib import Path
from typing import Final, NamedTuple

from resight.store.catalogue import AT_OR_BELOW, get_path_bounds
from resight.store.database import Database
from resight.store.index_segments import IndexSegment, SegmentTable

AUDIO_SOURCE: Final = "audio_tracks"
MAX_SEGMENT_PEAK_BYTES = 190_000_000  # about 250 hours, whose postings take 600 MB

_LACKS_TRACK = "kind = 'video' AND content NOT IN (SELECT content FROM audio_tracks)"


class AudioTrack(NamedTuple):
    """The fingerprints of a video's first audio track."""

    duration: float = 0.0  # seconds
    packed_peaks: bytes = b""  # see `resight.fingerprints.packing`


def insert_track(database: Database, content_id: int, track: AudioTrack) -> None:
    """Store `track`, unless the content has one already or has been deleted."""
    from resight.fingerprints.postings import count_positions

    query = "SELECT seq FROM sqlite_sequence WHERE name = 'audio_tracks'"
    last_position = (database.fetch_value(query) or 0) + count_positions(track.duration)
    database.execute(
        "INSERT OR IGNORE INTO audio_tracks SELECT ?, id, ?, ? FROM contents WHERE id = ?",
        last_position,
        *track,
        content_id,
    )


def read_track(database: Database, content_id: int) -> AudioTrack | None:
    """Return the track of a content, or None if its audio has not been read."""
    if not database.has_table(AUDIO_SOURCE):
        return None
    query = "SELECT duration, peaks FROM audio_tracks WHERE content = ?"
    row = database.execute(query, content_id).fetchone()
    return AudioTrack(*row) if row else None


def has_track(database: Database, content_id: int) -> bool:
    return bool(database.fetch_value("SELECT 1 FROM audio_tracks WHERE content = ?", content_id))


def has_peaks(database: Database) -> bool:
    """Return whether any stored track has something to match."""
    query = "SELECT 1 FROM audio_tracks WHERE length(peaks)"
    return database.has_table(AUDIO_SOURCE) and bool(database.fetch_value(query))


def delete_track(database: Database, content_id: int) -> None:
    database.execute("DELETE FROM audio_tracks WHERE content = ?", content_id)


def list_files_without_track(database: Database, roots: list[Path]) -> set[int]:
    """Return the ids of the indexed videos at or below `roots` whose audio has not been read."""
    query = f"SELECT id FROM items WHERE {AT_OR_BELOW} AND {_LACKS_TRACK}"
    return {id for root in roots for id in database.fetch_column(query, *get_path_bounds(root))}


def count_files_without_track(database: Database) -> int:
    """Return the number of indexed videos whose audio has not been read."""
    condition = _LACKS_TRACK if database.has_table(AUDIO_SOURCE) else "kind = 'video'"
    return int(database.fetch_value(f"SELECT count(*) FROM items WHERE {condition}"))


def sum_track_seconds(database: Database) -> float:
    """Return the total duration of the fingerprinted audio of the indexed videos."""
    if not database.has_table(AUDIO_SOURCE):
        return 0.0
    query = "SELECT total(audio_tracks.duration) FROM items JOIN audio_tracks USING (content)"
    return float(database.fetch_value(query))


class AudioSegmentTable(SegmentTable):
    """The segments of the inverted index. Their `rows` and `removed` count bytes of peaks."""

    _file_suffix = "postings"

    def __init__(self, database: Database) -> None:
        super().__init__(database, AUDIO_SOURCE)

    def list_tail_segments(
        self, stored_segments: list[IndexSegment], max_rows: int | None = None
    ) -> list[IndexSegment]:
        if not self._database.has_table(AUDIO_SOURCE):
            return []
        segments: list[IndexSegment] = []
        previous_id = stored_segments[-1].last if stored_segments else 0
        query = (
            "SELECT id, length(peaks) FROM audio_tracks WHERE id > ? AND length(peaks) ORDER BY id"
        )
        for track_id, byte_count in self._database.execute(query, previous_id):
            if not segments or segments[-1].rows + byte_count > (max_rows or self._max_rows):
                segments.append(IndexSegment("", previous_id + 1, track_id, 0))
            segments[-1] = segments[-1]._replace(last=track_id, rows=segments[-1].rows + byte_count)
            previous_id = track_id
        return segments

    @property
    def _max_rows(self) -> int:
        return MAX_SEGMENT_PEAK_BYTES
