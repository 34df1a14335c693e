"""Summarise duplicates by directory: how many files of one directory are also in another.

A *substitute* of a file is another file that has everything that it has: an identical file or its
keeper, with at least the same sidecars and attributes. The *sides* of two files are the directories
at which their paths diverge.
"""

import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
from pathlib import Path

from resight.duplicates.file_status import FileStatus
from resight.records import DirectoryOverlap, Group

_MAX_OVERLAP_COUNT = 20
_MIN_SHARED_FRACTION = 0.1  # of a directory; it also bounds the length of the `unique` lists
_MAX_SAMPLED_SUBSTITUTES = 8  # per file, since a logo can be in thousands of directories

_Sides = tuple[Path, Path]


def find_directory_overlaps(
    paths: Iterable[Path], files: list[FileStatus], groups: list[Group], is_cross_search: bool
) -> list[DirectoryOverlap]:
    """Return the overlaps with the most shared files, largest first.

    Args:
        paths: Every indexed file.
        files: The existing files that have a copy.
        groups: The spare files, with their keepers.
        is_cross_search: Report only overlaps between external files and library files.
    """
    substitutes = _SubstituteIndex(files, groups)
    tree = _FileTree(paths)
    overlaps: list[DirectoryOverlap] = []
    for (side, other_side), count in substitutes.count_sides(is_cross_search).most_common():
        if len(overlaps) == _MAX_OVERLAP_COUNT:
            break
        if count < _MIN_SHARED_FRACTION * tree.count_files(side, other_side):
            continue
        side_paths = tree.list_files(side, other_side)
        unique_paths = substitutes.list_unique_paths(side_paths, side, other_side)
        overlaps.append(
            DirectoryOverlap(
                directory=tree.find_deepest_directory(side, other_side),
                other=tree.find_deepest_directory(other_side, side),
                total=len(side_paths),
                shared=len(side_paths) - len(unique_paths),
                unique=tuple(map(Path, unique_paths)),
            )
        )
    return sorted(overlaps, key=lambda overlap: (-overlap.shared, overlap.directory, overlap.other))


class _SubstituteIndex:
    """The files that can stand in for each file that has a copy."""

    def __init__(self, files: list[FileStatus], groups: list[Group]) -> None:
        self._files_by_path = {str(file.path): file for file in files}
        self._keeper_hashes = {
            spare.sha256: group.members[0].sha256
            for group in groups
            for spare in group.members[1:]
            if spare.sha256 != group.members[0].sha256
        }
        self._keepers_by_hash = defaultdict[str, list[FileStatus]](list)
        for file in files:
            if file.can_be_keeper:
                self._keepers_by_hash[file.indexed_file.sha256].append(file)

    def count_sides(self, is_cross_search: bool) -> Counter[_Sides]:
        """Estimate, for each pair of sides, how many files of the first are also in the second."""
        find_sides = cache(_find_sides)
        counts = Counter[_Sides]()
        for file in self._files_by_path.values():
            directories = {
                other.path.parent
                for sha256 in self._list_substitute_hashes(file)
                for other in self._keepers_by_hash[sha256][:_MAX_SAMPLED_SUBSTITUTES]
                if _can_replace(other, file)
                and (other.is_external != file.is_external) == is_cross_search
            }
            directories.discard(file.path.parent)
            counts.update(sorted({find_sides(file.path.parent, other) for other in directories}))
        return counts

    def list_unique_paths(self, paths: list[str], side: Path, other_side: Path) -> list[str]:
        """Return those `paths` of `side` that have no substitute in `other_side`."""
        is_nested = side.is_relative_to(other_side)

        @cache
        def list_keepers(sha256: str) -> list[FileStatus]:
            return [
                keeper
                for keeper in self._keepers_by_hash[sha256]
                if keeper.path.is_relative_to(other_side)
                and not (is_nested and keeper.path.is_relative_to(side))
            ]

        def has_substitute(file: FileStatus) -> bool:
            hashes = self._list_substitute_hashes(file)
            return any(
                _can_replace(other, file) for sha256 in hashes for other in list_keepers(sha256)
            )

        return [
            path
            for path in paths
            if path not in self._files_by_path or not has_substitute(self._files_by_path[path])
        ]

    def _list_substitute_hashes(self, file: FileStatus) -> list[str]:
        sha256 = file.indexed_file.sha256
        keeper_hash = self._keeper_hashes.get(sha256)
        return [sha256, keeper_hash] if keeper_hash else [sha256]


class _FileTree:
    """Sorted paths, in which the files below a directory form one range.

    Each method omits the files of `other_side`, if that is a subdirectory of `side`.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = sorted(map(str, paths))

    def count_files(self, side: Path, other_side: Path) -> int:
        return sum(map(len, self._find_ranges(side, other_side)))

    def list_files(self, side: Path, other_side: Path) -> list[str]:
        ranges = self._find_ranges(side, other_side)
        return [self._paths[index] for indices in ranges for index in indices]

    def find_deepest_directory(self, side: Path, other_side: Path) -> Path:
        """Return the deepest directory that holds all the files of `side`."""
        if other_side.is_relative_to(side):
            return side
        indices = self._find_range(side)
        first, last = (Path(self._paths[index]).parent for index in (indices[0], indices[-1]))
        return Path(os.path.commonpath([first, last]))

    def _find_ranges(self, side: Path, other_side: Path) -> list[range]:
        outer = self._find_range(side)
        if not other_side.is_relative_to(side):
            return [outer]
        inner = self._find_range(other_side)
        return [range(outer.start, inner.start), range(inner.stop, outer.stop)]

    def _find_range(self, directory: Path) -> range:
        prefix = str(directory).rstrip(os.sep)
        bounds = prefix + os.sep, prefix + chr(ord(os.sep) + 1)
        return range(*(bisect_left(self._paths, bound) for bound in bounds))


def _can_replace(substitute: FileStatus, file: FileStatus) -> bool:
    return file.external_metadata.items <= substitute.external_metadata.items


def _find_sides(directory: Path, other_directory: Path) -> _Sides:
    """Return the ancestors of two different directories just below their common ancestor.

    If one directory is an ancestor of the other, it is its own side.
    """
    part_pairs = zip(directory.parts, other_directory.parts, strict=False)
    depth = 1 + sum(1 for _ in takewhile(lambda parts: parts[0] == parts[1], part_pairs))
    return Path(*directory.parts[:depth]), Path(*other_directory.parts[:depth])
