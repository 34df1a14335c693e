"""Stored snapshots of kept directories, by which they are recognised after a rename or a move."""

import json
import math
import os
from pathlib import Path
from typing import NamedTuple

from resight.errors import translate_unpack_errors
from resight.files.path_identity import InodeKey, read_inode_key
from resight.store.catalogue import AT_OR_BELOW, get_path_bounds
from resight.store.database import Database
from resight.store.decisions import DecisionTable, get_kept_directory

MAX_SAMPLE_COUNT = 32

type FileSizes = dict[str, int]  # bytes, by path


class DirectorySnapshot(NamedTuple):
    """A directory as it was last seen."""

    path: Path
    inode_key: InodeKey | None
    samples: FileSizes  # a sample of the indexed files, relative to `path`


type SnapshotsByDirectory = dict[Path, list[DirectorySnapshot]]  # by the path in the decision


def take_snapshot(directory: Path, file_sizes: FileSizes) -> DirectorySnapshot:
    """Describe `directory` with an even sample of `file_sizes`, the indexed files below it."""
    paths = sorted(file_sizes.keys() - {str(directory)})
    stride = math.ceil(len(paths) / MAX_SAMPLE_COUNT) or 1
    samples = {str(Path(path).relative_to(directory)): file_sizes[path] for path in paths[::stride]}
    return DirectorySnapshot(directory, read_inode_key(directory), samples)


def read_file_sizes(
    database: Database, directory: Path | None = None, vanished: bool = False
) -> FileSizes:
    """Return the indexed files below `directory` (default: all), or else the `vanished` ones."""
    condition, values = (AT_OR_BELOW, get_path_bounds(directory)) if directory else ("true", ())
    query = f"SELECT path, size FROM files WHERE vanished = ? AND {condition}"
    return {os.fsdecode(path): size for path, size in database.execute(query, vanished, *values)}


def read_snapshots(database: Database) -> SnapshotsByDirectory:
    """Return the snapshots of every kept directory.

    A decision that was stored without a snapshot gets one from the library's file records.
    """
    snapshots: SnapshotsByDirectory = {}
    for decision in DecisionTable(database).list_decisions():
        directory = get_kept_directory(decision)
        if directory is None:
            continue
        if encoded := database.get_setting(_format_setting_name(directory)):
            snapshots[directory] = _decode_snapshots(encoded)
        else:
            file_sizes = read_file_sizes(database, directory)
            file_sizes = file_sizes or read_file_sizes(database, directory, vanished=True)
            snapshots[directory] = [take_snapshot(directory, file_sizes)]
    return snapshots


def write_snapshots(database: Database, snapshots: SnapshotsByDirectory) -> None:
    """Replace the stored snapshots of the directories in `snapshots`."""
    for directory, directory_snapshots in snapshots.items():
        name = _format_setting_name(directory)
        encoded = json.dumps(directory_snapshots, default=str)
        if encoded != database.get_setting(name):
            database.set_setting(name, encoded)


def add_snapshots(database: Database, snapshots: SnapshotsByDirectory) -> None:
    """Store `snapshots` beside the existing ones. Call it before their decisions are added."""
    stored = read_snapshots(database) if snapshots else {}
    for directory, new_snapshots in snapshots.items():
        combined = deduplicate_snapshots([*stored.get(directory, []), *new_snapshots])
        write_snapshots(database, {directory: combined})


def deduplicate_snapshots(snapshots: list[DirectorySnapshot]) -> list[DirectorySnapshot]:
    """Keep the first snapshot of each path and inode."""
    unique: dict[object, DirectorySnapshot] = {}
    for snapshot in snapshots:
        unique.setdefault((snapshot.path, snapshot.inode_key), snapshot)
    return list(unique.values())


def delete_snapshots(database: Database, directory: Path) -> None:
    database.execute("DELETE FROM settings WHERE name = ?", _format_setting_name(directory))


def _format_setting_name(directory: Path) -> str:
    return f"kept directory {json.dumps(str(directory))}"


def _decode_snapshots(encoded: str) -> list[DirectorySnapshot]:
    with translate_unpack_errors("the snapshot of a kept directory"):
        return [
            DirectorySnapshot(Path(path), inode_key and tuple(inode_key), samples)
            for path, inode_key, samples in json.loads(encoded)
        ]
