"""The `files` and `contents` tables: the paths that a library knows, and the content at each.

A content is *complete* once all of its frames and its metadata are stored. A file is *vanished*
if the last scan did not find it, and *skipped* if it could not be read and so has no content.
A file is *indexed*, and visible to searches, if it has a complete content and has not vanished.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from resight.errors import UnknownIdError
from resight.files.file_state import FileState
from resight.records import Kind, Problem
from resight.store.capture_dates import to_local_time
from resight.store.database import IN_LIST, Database, encode_id_list
from resight.store.decisions import DecisionTable

# Matches a path and its descendants. `get_path_bounds` returns its parameters.
AT_OR_BELOW = "(path = ? OR (path > ? AND path < ?))"
_MAX_SQLITE_INTEGER = (1 << 63) - 1


class Totals(NamedTuple):
    image_count: int
    video_count: int
    video_seconds: float
    frame_count: int


class FileRecord(NamedTuple):
    """The state of a file when it was last scanned."""

    id: int
    stat_signature: str
    content_id: int | None
    is_complete: bool
    problem: str | None  # why the file was skipped
    damage: str | None  # why its content was read only in part
    vanished: bool


class MediaMetadata(NamedTuple):
    """The properties of a complete content. The field names are columns of `contents`."""

    kind: Kind
    width: int
    height: int
    duration: float  # seconds
    captured: str | None  # ISO 8601
    damage: str | None  # why it was read only in part


class IndexedFile(NamedTuple):
    """A file that searches can return. Its capture date is in local time."""

    id: int
    path: Path
    size: int
    content_id: int
    sha256: str
    metadata: MediaMetadata


def get_path_bounds(path: str | Path) -> tuple[bytes, bytes, bytes]:
    """Return the encoded `path`, and the exclusive lower and upper bounds of its descendants."""
    encoded_path = os.fsencode(path)
    separator = os.sep.encode()
    next_byte = bytes([ord(os.sep) + 1])
    prefix = encoded_path.rstrip(separator)
    return encoded_path, prefix + separator, prefix + next_byte


def select_indexed_files(
    database: Database, condition: str, *parameters: object
) -> list[IndexedFile]:
    """Return the rows of the `items` view that match `condition`, which may end in ORDER BY."""
    rows = database.execute(f"SELECT * FROM items WHERE {condition}", *parameters)
    files = []
    for row in rows:
        id, path, size, content_id, sha256, kind, width, height, duration, captured, damage = row
        metadata = MediaMetadata(kind, width, height, duration, to_local_time(captured), damage)
        files.append(IndexedFile(id, _decode_path(path), size, content_id, sha256.hex(), metadata))
    return files


def _decode_path(path: bytes) -> Path:
    return Path(os.fsdecode(path))


class Catalogue:
    """Reads and writes the files and contents of one library."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # Contents

    def count_contents(self) -> int:
        return int(self._database.fetch_value("SELECT count(*) FROM contents"))

    def list_content_ids(self) -> list[int]:
        return self._database.fetch_column("SELECT id FROM contents")

    def list_content_digests(self) -> list[tuple[int, bytes]]:
        """Return the id and the binary SHA-256 of every content, complete or not."""
        return self._database.execute("SELECT id, sha256 FROM contents").fetchall()

    def get_content_hashes(self, content_ids: Iterable[int]) -> dict[int, str]:
        """Return the hexadecimal SHA-256 of each content, by id."""
        query = f"SELECT id, sha256 FROM contents WHERE id {IN_LIST}"
        rows = self._database.execute(query, encode_id_list(content_ids))
        return {content_id: sha256.hex() for content_id, sha256 in rows}

    def find_content_by_state(self, file: FileState) -> int | None:
        """Return the complete content of a file with the same inode and stat signature.

        Both survive renaming a parent directory or remounting the drive. Inode 0 means unknown.
        """
        content_id: int | None = self._database.fetch_value(
            """SELECT content FROM files JOIN contents ON contents.id = content
            WHERE inode = ?1 AND ?1 != '0' AND stamp = ?2 AND kind IS NOT NULL""",
            file.inode,
            file.stat_signature,
        )
        return content_id

    def get_or_create_content(self, sha256: bytes) -> int:
        """Return the id of the content with this digest, inserting it if it is new."""
        content_id = self._database.fetch_value("SELECT id FROM contents WHERE sha256 = ?", sha256)
        if content_id is None:
            cursor = self._database.execute("INSERT INTO contents (sha256) VALUES (?)", sha256)
            content_id = cursor.lastrowid or 0
        return int(content_id)

    def get_metadata(self, content_id: int) -> MediaMetadata | None:
        """Return the stored metadata, or None if the content is incomplete."""
        query = f"SELECT {', '.join(MediaMetadata._fields)} FROM contents WHERE id = ?"
        kind, *other_fields = self._database.execute(query, content_id).fetchone()
        return MediaMetadata(kind, *other_fields) if kind else None

    def publish_content(self, content_id: int, metadata: MediaMetadata) -> None:
        """Mark a content as complete. All of its chunks must be stored already."""
        assignments = ", ".join(f"{name} = ?" for name in MediaMetadata._fields)
        query = f"UPDATE contents SET {assignments} WHERE id = ?"
        self._database.execute(query, *metadata, content_id)

    def reset_content(self, content_id: int) -> None:
        """Delete a content's frames and mark it incomplete, so that indexing reads it again."""
        for table in ("pieces", "frames", "videos"):
            self._database.execute(f"DELETE FROM {table} WHERE content = ?", content_id)
        self._database.execute("UPDATE contents SET kind = NULL WHERE id = ?", content_id)

    def drop_content(self, content_id: int) -> None:
        """Delete an unreadable content and its files, so that none of its chunks is reused."""
        self._database.execute("DELETE FROM files WHERE content = ?", content_id)
        self._database.execute("DELETE FROM contents WHERE id = ?", content_id)

    def drop_unused_contents(self) -> None:
        """Delete the contents that no file refers to."""
        self._database.execute(
            """DELETE FROM contents
            WHERE NOT EXISTS (SELECT 1 FROM files WHERE content = contents.id)"""
        )

    def count_frames(self) -> dict[int, int]:
        """Return the frame count of each content that has an indexed file, by content id."""
        rows = self._database.execute(
            """SELECT content, sum(frames) FROM pieces
            WHERE content IN (SELECT content FROM items) GROUP BY content"""
        )
        return dict(rows)

    # File records

    def count_files(self) -> int:
        """Return the number of file records, including skipped and vanished files."""
        return int(self._database.fetch_value("SELECT count(*) FROM files"))

    def get_records(self, path: Path) -> dict[str, FileRecord]:
        """Return the records of the files at or below `path`, by path."""
        rows = self._database.execute(
            f"""SELECT path, files.id, stamp, content, kind IS NOT NULL, problem, damage, vanished
            FROM files LEFT JOIN contents ON contents.id = content WHERE {AT_OR_BELOW}""",
            *get_path_bounds(path),
        )
        return {os.fsdecode(file_path): FileRecord._make(fields) for file_path, *fields in rows}

    def record_file(
        self,
        file: FileState,
        content_id: int | None,
        problem: str | None = None,
        vanished: bool = False,
    ) -> None:
        """Insert or update the record at `file.path`. A skipped file has a `problem`."""
        if problem:  # it may quote a path with surrogate escapes, which SQLite cannot store
            problem = problem.encode(errors="replace").decode()
        self._database.execute(
            """INSERT INTO files (path, size, stamp, inode, content, problem, vanished)
            VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (path) DO UPDATE SET
                size = excluded.size, stamp = excluded.stamp, inode = excluded.inode,
                content = excluded.content, problem = excluded.problem,
                vanished = excluded.vanished""",
            os.fsencode(file.path),
            file.size,
            file.stat_signature,
            file.inode,
            content_id,
            problem,
            vanished,
        )

    def get_file_locations(self, content_id: int) -> list[tuple[FileState, bool]]:
        """Return the recorded state of each file of a content, and whether it has vanished."""
        query = "SELECT path, size, stamp, inode, vanished FROM files WHERE content = ?"
        return [
            (FileState(os.fsdecode(path), size, signature, inode), vanished)
            for path, size, signature, inode, vanished in self._database.execute(query, content_id)
        ]

    def find_intact_file(self, content_id: int) -> Path | None:
        """Return a file of the content that exists and is unchanged, or None."""
        for file, _ in self.get_file_locations(content_id):
            if not file.has_changed():
                return Path(file.path)
        return None

    def rename_file(self, old_path: str, new_path: str) -> None:
        """Change the path of a file's record, which keeps its id, and of its decisions."""
        query = "UPDATE OR REPLACE files SET path = ? WHERE path = ?"
        self._database.execute(query, os.fsencode(new_path), os.fsencode(old_path))
        DecisionTable(self._database).update_path(old_path, new_path)

    def mark_vanished(self, file_ids: Iterable[int]) -> None:
        """Hide files from searches, but keep their contents in case the files reappear."""
        id_list = encode_id_list(file_ids)
        self._database.execute(f"DELETE FROM files WHERE content IS NULL AND id {IN_LIST}", id_list)
        self._database.execute(f"UPDATE files SET vanished = 1 WHERE id {IN_LIST}", id_list)

    def remove_path(self, path: Path) -> int:
        """Delete the records at or below `path`, and return their count."""
        query = f"DELETE FROM files WHERE {AT_OR_BELOW}"
        return self._database.execute(query, *get_path_bounds(path)).rowcount

    def remove_vanished(self) -> int:
        """Delete the records of vanished files, and return their count."""
        return self._database.execute("DELETE FROM files WHERE vanished").rowcount

    def list_vanished(self) -> list[Path]:
        paths = self._database.fetch_column("SELECT path FROM files WHERE vanished ORDER BY path")
        return [_decode_path(path) for path in paths]

    def list_skipped(self) -> list[Problem]:
        return self._select_problems("SELECT path, problem FROM files WHERE content IS NULL")

    def iter_skipped_states(self) -> Iterator[tuple[FileState, str | None]]:
        """Yield the recorded state of each skipped file, and the reason why it was skipped."""
        query = "SELECT path, size, stamp, inode, problem FROM files WHERE content IS NULL"
        for path, size, signature, inode, problem in self._database.execute(query):
            yield FileState(os.fsdecode(path), size, signature, inode), problem

    def list_partly_read(self) -> list[Problem]:
        return self._select_problems("SELECT path, damage FROM items WHERE damage IS NOT NULL")

    def _select_problems(self, query: str) -> list[Problem]:
        rows = sorted(self._database.execute(query))
        return [Problem(_decode_path(path), cause) for path, cause in rows]

    # Indexed files

    def get_indexed_file(self, file_id: int) -> IndexedFile:
        """Return the indexed file with `file_id`, or raise `UnknownIdError`."""
        if abs(file_id) <= _MAX_SQLITE_INTEGER:
            files = select_indexed_files(self._database, "id = ?", file_id)
            if files:
                return files[0]
        raise UnknownIdError(f"The library has no file with id {file_id}.")

    def list_indexed_files(self, kind: Kind | None = None) -> list[IndexedFile]:
        """Return the indexed files of one `kind`, or of both, sorted by path."""
        if kind is None:
            return select_indexed_files(self._database, "true ORDER BY path")
        return select_indexed_files(self._database, "kind = ? ORDER BY path", kind)

    def compute_totals(self) -> Totals:
        """Return the totals of the indexed files. Identical files share their frames."""
        row = self._database.execute(
            """SELECT count(*) FILTER (WHERE kind = 'image'),
                count(*) FILTER (WHERE kind = 'video'),
                total(duration) FILTER (WHERE kind = 'video'),
                (SELECT coalesce(sum(frames), 0) FROM pieces
                    WHERE content IN (SELECT content FROM items))
            FROM items"""
        ).fetchone()
        return Totals(*row)

    # Mount points

    def list_mount_points(self) -> set[str]:
        """Return the directories at which a scan has seen another file system mounted."""
        return {
            os.fsdecode(path) for path in self._database.fetch_column("SELECT path FROM drives")
        }

    def add_mount_points(self, paths: Iterable[str]) -> None:
        new_paths = set(paths) - self.list_mount_points()
        self._database.insert_rows("drives", [(os.fsencode(path),) for path in new_paths])
