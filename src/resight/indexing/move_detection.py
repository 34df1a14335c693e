"""Match a new path with the missing file that it was moved from."""

import os
from collections import defaultdict, deque
from pathlib import Path

from resight.files.file_state import FileState
from resight.store.catalogue import Catalogue


class _MissingFiles:
    """The catalogued paths of one content that do not exist. Each is returned at most once."""

    def __init__(self, locations: list[tuple[FileState, bool]]) -> None:
        self._paths_by_inode: defaultdict[tuple[str, int], deque[str]] = defaultdict(deque)
        self._deleted_paths: deque[str] = deque()
        self._unclaimed_paths: set[str] = set()
        for file, has_vanished in locations:
            if os.path.lexists(file.path):
                continue
            self._unclaimed_paths.add(file.path)
            if file.inode != "0":
                self._paths_by_inode[file.inode, file.size].append(file.path)
            # A file whose directory is missing too may be on an unmounted drive.
            if has_vanished or Path(file.path).parent.is_dir():
                self._deleted_paths.append(file.path)

    def __bool__(self) -> bool:
        return bool(self._unclaimed_paths)

    def claim_path(self, file: FileState) -> str | None:
        """Return a path with the inode of `file`, or else a deleted path, or else None."""
        for paths in self._paths_by_inode.get((file.inode, file.size)), self._deleted_paths:
            while paths:
                path = paths.popleft()
                if path in self._unclaimed_paths and not os.path.lexists(path):
                    self._unclaimed_paths.remove(path)
                    return path
        return None


class MoveDetector:
    """Lists each content's paths once in a run, so n identical files take O(n) system calls."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._missing_by_content: dict[int, _MissingFiles | None] = {}

    def claim_previous_path(self, file: FileState, content_id: int) -> str | None:
        """Return the path that `file` was moved from, or None if it is an additional copy."""
        if content_id not in self._missing_by_content:
            locations = self._catalogue.get_file_locations(content_id)
            self._missing_by_content[content_id] = _MissingFiles(locations) or None
        missing_files = self._missing_by_content[content_id]
        return missing_files.claim_path(file) if missing_files else None

    def invalidate_content(self, content_id: int) -> None:
        """Discard the cached paths of a deleted content, whose id SQLite may reuse."""
        self._missing_by_content.pop(content_id, None)
