"""Read-only queries with which the web page browses a library's files and directories."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from resight.store.catalogue import get_path_bounds
from resight.store.database import Database
from resight.store.file_queries import FileLocation, SearchScope, locate_files


class FileBrowser:
    """Queries on the indexed files of `database`. Each runs in its own snapshot."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._digest_by_revision: dict[str, str] = {}

    def locate_files(self, file_ids: Iterable[int]) -> dict[int, FileLocation]:
        with self._database.open_snapshot():
            return locate_files(self._database, file_ids)

    def find_file_id(self, sha256: str) -> int | None:
        """Return the id of a file with the hexadecimal digest `sha256`, or None."""
        with self._database.open_snapshot():
            files = SearchScope().find_files_by_hash(self._database, [sha256])
        return min((file.id for file in files), default=None)

    def get_image_contents(self) -> dict[int, int]:
        """Return the content id of each image, by file id."""
        query = "SELECT id, content FROM items WHERE kind = 'image'"
        with self._database.open_snapshot():
            return dict(self._database.execute(query))

    def count_files(self, scope: SearchScope) -> int:
        with self._database.open_snapshot():
            return scope.count_files(self._database)

    def compute_digest(self) -> str:
        """Return a hash that changes when a file is added, removed, renamed or modified."""
        query = """
            SELECT CAST(group_concat(id || ' ' || content || CAST(path AS TEXT)) AS BLOB)
            FROM files NOT INDEXED WHERE NOT vanished"""
        revision = self._database.get_revision()
        if digest := self._digest_by_revision.get(revision):
            return digest
        with self._database.open_snapshot():
            digest = hashlib.sha256(self._database.fetch_value(query) or b"").hexdigest()
        self._digest_by_revision = {revision: digest}
        return digest

    def find_root_directory(self) -> Path | None:
        """Return the deepest directory that holds every file, or None if there is no such one."""
        with self._database.open_snapshot():
            paths = self._database.execute("SELECT min(path), max(path) FROM items").fetchone()
        if paths[0] is None:
            return None
        first, last = (Path(os.fsdecode(path)).parent for path in paths)
        return Path(os.path.commonpath([first, last])) if first.anchor == last.anchor else None

    def count_subdirectory_files(self, directory: Path | None) -> dict[Path, int]:
        """Return the number of files below each subdirectory of `directory`, sorted by path.

        With None, return the number of files on each drive.
        """
        _, lower, upper = get_path_bounds(directory) if directory else (b"", b"", b"\xff")
        query = "SELECT path FROM items WHERE path > ? AND path < ?"
        with self._database.open_snapshot():
            paths = self._database.fetch_column(query, lower, upper)
        separator = os.sep.encode()
        # The search starts after the two separators with which a Windows share begins.
        start = len(lower) or 2
        counts = Counter(path[: path.find(separator, start) + 1] for path in paths)
        return {Path(os.fsdecode(path)): counts[path] for path in sorted(counts) if path}
