"""Finding where a kept directory is now, after it or an ancestor was renamed or moved."""

# os.path returns False where pathlib raises, as below an unreadable directory.
# ruff: noqa: PTH112

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from resight.files.path_identity import InodeKey, read_inode_key
from resight.store.directory_snapshots import DirectorySnapshot, FileSizes, take_snapshot


class DirectoryLocator:
    """Searches the directories of one index. Where the evidence is ambiguous, all candidates match.

    `read_file_sizes` returns the indexed files below a directory, or all of them for None. All
    are read only if a directory is not at its last known path.
    """

    def __init__(self, read_file_sizes: Callable[[Path | None], FileSizes]) -> None:
        self._read_file_sizes = read_file_sizes

    def locate_directory(self, snapshot: DirectorySnapshot) -> list[Path]:
        """Return the directories that may be the one in `snapshot`.

        The inode identifies a renamed directory. The samples identify one that has a new inode,
        as after a move to another file system or a restore from a backup.
        """
        has_same_inode = _has_inode(snapshot.path, snapshot)
        sample_paths = (snapshot.path / name for name in snapshot.samples)
        if has_same_inode and (not snapshot.samples or any(map(os.path.lexists, sample_paths))):
            return [snapshot.path]
        matches = [snapshot.path] if has_same_inode else []
        matches += self._directories_by_inode.get(snapshot.inode_key, [])
        if _contains_samples(snapshot.path, snapshot):  # remounted: the inode may be another's now
            matches = [
                path for path in (snapshot.path, *matches) if _contains_samples(path, snapshot)
            ]
        elif not any(_contains_samples(path, snapshot) for path in matches):
            matches += self._search_by_samples(snapshot)
        return list(dict.fromkeys(matches))

    def refresh_snapshots(
        self, directory: Path, snapshots: list[DirectorySnapshot]
    ) -> list[DirectorySnapshot]:
        """Return up-to-date `snapshots` for the decision that names `directory`.

        A new directory at that path is protected too, so it gets a snapshot of its own.
        """
        refreshed = [self._refresh_snapshot(snapshot) for snapshot in snapshots]
        known_locations = {(snapshot.path, snapshot.inode_key) for snapshot in refreshed}
        if (
            os.path.isdir(directory)
            and (directory, read_inode_key(directory)) not in known_locations
        ):
            refreshed.append(take_snapshot(directory, self._read_file_sizes(directory)))
        return refreshed

    def _refresh_snapshot(self, snapshot: DirectorySnapshot) -> DirectorySnapshot:
        """Keep `snapshot` unless its directory is identified with certainty."""
        matches = self.locate_directory(snapshot)
        if len(matches) != 1:
            return snapshot
        [path] = matches
        is_confirmed = not snapshot.samples or _contains_samples(path, snapshot)
        if path != snapshot.path and not (_has_inode(path, snapshot) and is_confirmed):
            return snapshot
        refreshed = take_snapshot(path, self._read_file_sizes(path))
        return refreshed._replace(samples=refreshed.samples or snapshot.samples)

    def _search_by_samples(self, snapshot: DirectorySnapshot) -> list[Path]:
        candidates: set[Path] = set()
        for relative_path, size in snapshot.samples.items():
            sample = Path(relative_path)
            depth = len(sample.parts)
            for path in map(Path, self._paths_by_name_and_size.get((sample.name, size), [])):
                if path.parts[-depth:] == sample.parts:
                    candidates.add(path.parents[depth - 1])
        return sorted(path for path in candidates if _contains_samples(path, snapshot))

    @cached_property
    def _file_sizes(self) -> FileSizes:
        return self._read_file_sizes(None)

    @cached_property
    def _paths_by_name_and_size(self) -> dict[tuple[str, int], list[str]]:
        paths: dict[tuple[str, int], list[str]] = {}
        for path, size in self._file_sizes.items():
            paths.setdefault((os.path.basename(path), size), []).append(path)  # noqa: PTH119
        return paths

    @cached_property
    def _directories_by_inode(self) -> dict[InodeKey | None, list[Path]]:
        directories: set[Path] = set()
        for parent in set(map(os.path.dirname, self._file_sizes)):
            for directory in {Path(parent), Path(os.path.realpath(parent))}:
                directories.update((directory, *directory.parents))
        by_inode: dict[InodeKey | None, list[Path]] = {}
        for directory in sorted(directories):
            if inode_key := read_inode_key(directory):
                by_inode.setdefault(inode_key, []).append(directory)
        return by_inode


def _has_inode(directory: Path, snapshot: DirectorySnapshot) -> bool:
    return snapshot.inode_key is not None and read_inode_key(directory) == snapshot.inode_key


def _contains_samples(directory: Path, snapshot: DirectorySnapshot) -> bool:
    """Return whether at least half of the samples are below `directory`, with their sizes."""
    match_count = sum(
        _read_size(directory / name) == size for name, size in snapshot.samples.items()
    )
    return match_count > 0 and 2 * match_count >= len(snapshot.samples)


def _read_size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None
