"""The decisions that apply to an index: reading, adding and undoing them."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from resight.errors import UnknownIdError
from resight.records import Decided, Decision, DecisionKind
from resight.store.database import Database
from resight.store.decisions import get_kept_directory
from resight.store.directory_locator import DirectoryLocator
from resight.store.directory_snapshots import (
    FileSizes,
    SnapshotsByDirectory,
    deduplicate_snapshots,
    read_file_sizes,
    read_snapshots,
    take_snapshot,
    write_snapshots,
)

if TYPE_CHECKING:
    from resight.store.sharded_store import ShardedStore


class DecisionStore:
    """Decisions that are stored in an index's own libraries. New ones go to the first.

    `get_index` is not called during indexing, which must not load NumPy if nothing has changed.
    """

    def __init__(self, get_index: Callable[[], ShardedStore]) -> None:
        self._get_index = get_index

    def load_decisions(self) -> list[Decision]:
        """Return every decision, oldest first, with kept directories at their current paths."""
        with self._open_sources() as sources, sources.open_snapshot():
            decisions = sources.list_decisions()
            snapshots = sources.list_directory_snapshots()
        locator = DirectoryLocator(self._read_file_sizes)
        return [_relocate_decision(decision, snapshots, locator) for decision in decisions]

    def list_applicable(self) -> list[Decision]:
        """Return the decisions to show to the user."""
        return self.load_decisions()

    def add_decision(self, kind: DecisionKind, *files: Decided) -> Decision:
        """Store a decision. Keeping a file replaces the earlier choice among its copies."""
        directories = [file.path for file in files if file.path and not file.sha256]
        snapshots = {
            directory: [take_snapshot(directory, self._read_file_sizes(directory))]
            for directory in directories
        }
        with self._open_sources() as sources:
            return sources.add_decision(kind, files, snapshots, self._get_roots())

    def remove_decision(self, decision_id: int) -> None:
        """Delete a decision from the library that stores it."""
        with self._open_sources() as sources:
            with sources.open_snapshot():
                decisions = {decision.id: decision for decision in sources.list_decisions()}
            if decision_id not in decisions:
                raise UnknownIdError(f"The library has no decision with id {decision_id}.")
            sources.remove_decision(decisions[decision_id])

    @contextmanager
    def track_indexing(self, database: Database) -> Iterator[None]:
        """Keep the snapshots current across a run of indexing. The caller is the writer."""
        write_snapshots(database, read_snapshots(database))  # while old paths are still recorded
        yield
        read_sizes = partial(read_file_sizes, database)
        write_snapshots(database, compute_refreshed_snapshots(read_snapshots(database), read_sizes))

    @contextmanager
    def _open_sources(self) -> Iterator[ShardedStore]:
        yield self._get_index()

    def _get_roots(self) -> list[Path] | None:
        """Return the directories that the index is limited to, or None if it has no limit."""
        return None

    def _read_file_sizes(self, directory: Path | None) -> FileSizes:
        index = self._get_index()
        with index.open_snapshot():
            return index.read_file_sizes(directory)


def compute_refreshed_snapshots(
    snapshots: SnapshotsByDirectory, read_sizes: Callable[[Path | None], FileSizes]
) -> SnapshotsByDirectory:
    """Return `snapshots` updated from the index that `read_sizes` reads."""
    locator = DirectoryLocator(read_sizes)
    return {
        directory: deduplicate_snapshots(locator.refresh_snapshots(directory, directory_snapshots))
        for directory, directory_snapshots in snapshots.items()
    }


def _relocate_decision(
    decision: Decision, sources: Iterable[SnapshotsByDirectory], locator: DirectoryLocator
) -> Decision:
    directory = get_kept_directory(decision)
    if directory is None:
        return decision
    paths = [directory] if os.path.isdir(directory) else []  # noqa: PTH112
    for snapshots in sources:
        for snapshot in snapshots.get(directory, []):
            paths += locator.locate_directory(snapshot)
    outermost = [path for path in paths if set(paths).isdisjoint(path.parents)]
    files = tuple(Decided(path, None) for path in dict.fromkeys(outermost or [directory]))
    return replace(decision, files=files)
