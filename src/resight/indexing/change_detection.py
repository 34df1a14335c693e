"""Compare the files below some root directories with the library's catalogue.

A catalogued file is *missing* only if it has certainly been deleted or moved. A file below an
*unreachable* directory, which is unreadable or on an unmounted drive, keeps its record.
"""

# Below an unreadable directory, os.path returns False where pathlib raises.
# ruff: noqa: PTH112, PTH114, PTH118

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from resight.files.exclusions import EXCLUDED, ExclusionRules
from resight.files.file_state import FileState
from resight.files.scan import ScanResult, scan_paths
from resight.records import IndexReport, Problem
from resight.store.catalogue import Catalogue, FileRecord

_UNMOUNTED_CAUSE = "empty or absent (is its drive unplugged?); its entries stay in the library"


@dataclass(slots=True)
class ChangeSet:
    """The differences between the file system and the catalogue."""

    report: IndexReport = field(default_factory=IndexReport)  # of the files that need no work
    # New, modified and incompletely indexed files, each with its record if it has one.
    pending: list[tuple[FileState, FileRecord | None]] = field(default_factory=list)
    missing: dict[str, FileRecord] = field(default_factory=dict)  # by path
    excluded: list[str] = field(default_factory=list)  # catalogued paths that a rule now excludes


def find_changes(
    catalogue: Catalogue, roots: list[Path], exclusion: ExclusionRules, unfinished_ids: set[int]
) -> ChangeSet:
    """Scan `roots` and classify their files. Also adds the scan's mount points to `catalogue`.

    The files with `unfinished_ids` are pending even if they have not changed.
    """
    scan = scan_paths(dict.fromkeys(roots).keys(), exclusion)
    changes = ChangeSet()
    changes.report.skipped += scan.unreadable
    changes.report.passed_over = scan.excluded

    unmatched_records: dict[str, FileRecord] = {}
    for root in roots:
        unmatched_records |= catalogue.get_records(root)
    for file in scan.files:
        record = unmatched_records.pop(file.path, None)
        if record and record.id in unfinished_ids:
            changes.pending.append((file, record))
        else:
            _classify_file(file, record, changes)

    changes.excluded = _select_excluded_paths(unmatched_records, scan)
    for path in changes.excluded:
        del unmatched_records[path]

    catalogue.add_mount_points(scan.mount_points)
    unreadable = [problem.path for problem in scan.unreadable if os.path.isdir(problem.path)]
    former_mount_points = catalogue.list_mount_points() - set(scan.mount_points)
    unmounted = _find_unmounted_directories(
        _list_parent_directories(unmatched_records, roots),
        possible_mount_points={*roots, *map(Path, former_mount_points)},
        unreadable_directories=unreadable,
    )
    for directory in unmounted:
        _report_unmounted_directory(directory, changes.report)

    unreachable_prefixes = tuple(os.path.join(path, "") for path in unreadable + unmounted)
    changes.missing = {
        path: record
        for path, record in unmatched_records.items()
        if not path.startswith(unreachable_prefixes) and _is_missing(path)
    }
    return changes


def _classify_file(file: FileState, record: FileRecord | None, changes: ChangeSet) -> None:
    """Add `file` to the pending files of `changes`, or to its report if it needs no work."""
    report = changes.report
    if not record or record.stat_signature != file.stat_signature or record.vanished:
        changes.pending.append((file, record))
    elif record.problem:
        report.skipped.append(Problem(Path(file.path), record.problem))
    elif record.is_complete:
        report.unchanged += 1
        if record.damage:
            report.partly_read.append(Problem(Path(file.path), record.damage))
    else:
        changes.pending.append((file, record))


def _select_excluded_paths(paths: Iterable[str], scan: ScanResult) -> list[str]:
    """Return the `paths` that are at or below a path that an exclusion pattern matched."""
    excluded_paths = {problem.path for problem in scan.excluded if problem.cause == EXCLUDED}
    if not excluded_paths:
        return []
    return [path for path in paths if _is_within(Path(path), excluded_paths)]


def _list_parent_directories(paths: Iterable[str], roots: list[Path]) -> list[Path]:
    """Return the ancestors of `paths` that are at or below a root, each before its children."""
    directories: set[Path] = set()
    for parent in {Path(path).parent for path in paths}:
        directories.add(parent)
        directories.update(parent.parents)
    root_set = set(roots)
    return sorted(directory for directory in directories if _is_within(directory, root_set))


def _find_unmounted_directories(
    directories: list[Path], possible_mount_points: set[Path], unreadable_directories: list[Path]
) -> list[Path]:
    """Return the topmost of the sorted `directories` that look like an unmounted drive.

    An unmounted drive leaves an empty or absent directory at a mount point or symbolic link,
    which is no evidence that its files were deleted.
    """
    unmounted: list[Path] = []
    for directory in directories:
        if any(map(directory.is_relative_to, unreadable_directories + unmounted)):
            continue
        may_be_drive = directory in possible_mount_points or os.path.islink(directory)
        if may_be_drive and _is_empty_or_absent(directory):
            unmounted.append(directory)
    return unmounted


def _report_unmounted_directory(directory: Path, report: IndexReport) -> None:
    report.skipped = [problem for problem in report.skipped if problem.path != directory]
    report.skipped.append(Problem(directory, _UNMOUNTED_CAUSE))


def _is_missing(path: str) -> bool:
    """Return whether `path` is certainly no file. A permission or I/O error does not prove it."""
    try:
        return not stat.S_ISREG(Path(path).stat().st_mode)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def _is_within(path: Path, ancestors: set[Path]) -> bool:
    return path in ancestors or not ancestors.isdisjoint(path.parents)


def _is_empty_or_absent(directory: Path) -> bool:
    try:
        return not any(directory.iterdir())
    except NotADirectoryError:
        return False
    except OSError:
        return True
