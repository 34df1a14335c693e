"""Scan directories for media files. A file with a media suffix is not opened."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from resight.files.exclusions import ExclusionRules
from resight.files.file_state import FileState
from resight.files.file_types import is_media_file
from resight.records import Problem

type FileFilter = Callable[[os.DirEntry[str]], bool]


@dataclass(slots=True)
class ScanResult:
    files: list[FileState] = field(default_factory=list)
    unreadable: list[Problem] = field(default_factory=list)
    excluded: list[Problem] = field(default_factory=list)
    # Directories on another device than their parent.
    mount_points: list[str] = field(default_factory=list)


def scan_paths(
    paths: Collection[Path], exclusion: ExclusionRules, is_selected: FileFilter = is_media_file
) -> ScanResult:
    """Return every media file at or below the absolute `paths`, sorted by path.

    Links are followed. Each directory is scanned once, under its real path if the scan reaches
    that. Neither `exclusion` nor `is_selected` applies to the `paths` themselves.
    """
    scanner = _Scanner(exclusion, is_selected)
    for path in paths:
        scanner.add_entry(path)
    scanner.scan_pending_directories()
    result = scanner.result
    result.excluded = sorted(
        (problem for problem in result.excluded if problem.path not in paths),
        key=lambda problem: problem.path,
    )
    result.files = [scanner.state_by_path[path] for path in sorted(scanner.state_by_path)]
    return result


class _Scanner:
    """The state of a depth-first traversal that visits linked directories last."""

    def __init__(self, exclusion: ExclusionRules, is_selected: FileFilter) -> None:
        self.result = ScanResult()
        self.state_by_path: dict[str, FileState] = {}
        self._exclusion = exclusion
        self._is_selected = is_selected
        self._visited_identities: set[object] = set()
        self._device_by_directory: dict[str, int] = {}
        self._pending_directories: list[str] = []
        self._pending_links: list[str] = []

    def add_entry(self, entry: os.DirEntry[str] | Path) -> None:
        """Record a file or queue a directory. A `Path` is a root, to which no filter applies."""
        path = os.fspath(entry)
        try:
            is_directory = entry.is_dir()
            if not isinstance(entry, Path):
                if not (is_directory or self._is_selected(entry)):
                    return
                if cause := self._exclusion.find_exclusion_cause(path, is_directory):
                    self.result.excluded.append(Problem(Path(path), cause))
                    return
            if not is_directory:
                # On Windows, `DirEntry.stat` reports no inode.
                status = os.stat(path)  # noqa: PTH116 (faster than pathlib)
                self.state_by_path[path] = FileState.from_stat(path, status)
            elif entry.is_symlink() or entry.is_junction():
                self._pending_links.append(path)
            else:
                self._pending_directories.append(path)
        except OSError as error:
            self._add_unreadable_path(path, error)

    def scan_pending_directories(self) -> None:
        while self._pending_directories or self._pending_links:
            if self._pending_directories:
                directory = self._pending_directories.pop()
            else:
                directory = self._pending_links.pop(0)
            try:
                self._scan_directory(directory)
            except OSError as error:
                self._add_unreadable_path(directory, error)

    def _scan_directory(self, directory: str) -> None:
        status = Path(directory).stat()
        self._device_by_directory[directory] = status.st_dev
        parent_device = self._device_by_directory.get(str(Path(directory).parent), status.st_dev)
        if parent_device != status.st_dev:
            self.result.mount_points.append(directory)
        # WebDAV and sshfs can report inode 0 for every directory.
        identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(directory)
        if identity in self._visited_identities:
            return
        self._visited_identities.add(identity)
        with os.scandir(directory) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                self.add_entry(entry)

    def _add_unreadable_path(self, path: str, error: OSError) -> None:
        self.result.unreadable.append(Problem(Path(path), error.strerror or str(error)))
