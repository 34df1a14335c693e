"""The decisions of cached libraries, which are stored outside the cache."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from resight.errors import LibraryError
from resight.features.registry import DEFAULT_RECIPE
from resight.files.paths import create_private_directory, get_data_directory
from resight.records import Decided, Decision, DecisionKind
from resight.store.database import IN_LIST, Database, encode_id_list
from resight.store.decision_policy import DecisionPolicy
from resight.store.decision_store import DecisionStore, compute_refreshed_snapshots
from resight.store.decisions import DecisionTable, get_kept_directory
from resight.store.directory_snapshots import (
    FileSizes,
    add_snapshots,
    read_file_sizes,
    read_snapshots,
    write_snapshots,
)
from resight.store.settings import build_initial_settings

if TYPE_CHECKING:
    from resight.store.sharded_store import ShardedStore


class UserDecisionStore(DecisionStore):
    """Decisions for `cached_database`, the index of the directories in `roots`.

    New decisions go to a library without files in the user's data directory, which all cached
    libraries share. The decisions of `default_libraries` apply too.
    """

    def __init__(
        self,
        get_index: Callable[[], ShardedStore],
        cached_database: Database,
        roots: list[Path],
        default_libraries: list[Path],
    ) -> None:
        super().__init__(get_index)
        self._cached_database = cached_database
        self._roots = roots
        self._user_library = get_data_directory() / "decisions"
        self._default_libraries = default_libraries

    def list_applicable(self) -> list[Decision]:
        """Return the decisions on paths in the roots, and on the files and contents indexed."""
        decisions = self.load_decisions()
        indexed_paths = self._read_file_sizes(None) if decisions else {}
        parents = {os.path.dirname(path): path for path in indexed_paths}  # noqa: PTH120
        representatives = [Path(path) for path in parents.values()]
        return [
            decision for decision in decisions if self._is_applicable(decision, representatives)
        ]

    def add_decision(self, kind: DecisionKind, *files: Decided) -> Decision:
        with closing(Database(self._user_library)) as user_database:
            _ensure_created(user_database)
        # `clean` holds this lock, so that no decision arrives too late for it.
        with (
            self._cached_database.acquire_turn_lock()
            if self._cached_database.exists()
            else nullcontext()
        ):
            return super().add_decision(kind, *files)

    @contextmanager
    def track_indexing(self, database: Database) -> Iterator[None]:
        """Make the user's decisions follow the files and directories that a run finds moved.

        A failure must not stop a search. It loses no protection, and `load` reports its cause.
        """
        old_paths: dict[int, str] = {}
        with suppress(LibraryError), closing(Database(self._user_library)) as user_database:
            self._import_cached_decisions(user_database)
            old_paths = self._find_decided_files(user_database)
        with super().track_indexing(database):
            yield
        with suppress(LibraryError), closing(Database(self._user_library)) as user_database:
            if user_database.exists():
                self._update_moved_paths(user_database, old_paths)

    @contextmanager
    def _open_sources(self) -> Iterator[ShardedStore]:
        from resight.store.shard import Shard
        from resight.store.sharded_store import ShardedStore

        paths = dict.fromkeys([self._user_library, *self._default_libraries])
        shards = {number: Shard(Database(path)) for number, path in enumerate(paths)}
        with closing(ShardedStore(shards)):
            self._import_cached_decisions(shards[0].database)
            yield ShardedStore(
                {number: shard for number, shard in shards.items() if shard.database.exists()}
            )

    def _get_roots(self) -> list[Path]:
        return self._roots

    def _read_file_sizes(self, directory: Path | None) -> FileSizes:
        if not self._cached_database.exists():
            return {}
        with self._cached_database.open_snapshot():
            return read_file_sizes(self._cached_database, directory)

    def _is_applicable(self, decision: Decision, representatives: list[Path]) -> bool:
        """Return whether `decision` concerns this index.

        `representatives` has one indexed file of each directory.
        """
        paths = [file.path for file in decision.files if file.path]
        if any(path.is_relative_to(root) for path in paths for root in self._roots):
            return True
        if get_kept_directory(decision):
            policy = DecisionPolicy([decision])
            covers_root = any(root.is_relative_to(path) for path in paths for root in self._roots)
            return covers_root or any(policy.find_protection(path, "") for path in representatives)
        copies = {
            file.sha256: self._list_copies(file.sha256) for file in decision.files if file.sha256
        }
        if decision.kind == "not a duplicate":
            return all(copies.values())
        policy = DecisionPolicy([decision])
        return any(
            policy.find_protection(path, sha256) for sha256 in copies for path in copies[sha256]
        )

    def _list_copies(self, sha256: str) -> list[Path]:
        if not self._cached_database.exists():
            return []
        with self._cached_database.open_snapshot():
            query = "SELECT path FROM items WHERE sha256 = ?"
            paths = self._cached_database.fetch_column(query, bytes.fromhex(sha256))
        return [Path(os.fsdecode(path)) for path in paths]

    def _find_decided_files(self, user_database: Database) -> dict[int, str]:
        """Return the paths in the user's decisions, by their file ids in the cached library."""
        if not (user_database.exists() and self._cached_database.exists()):
            return {}
        with user_database.open_snapshot():
            decisions = DecisionTable(user_database).list_decisions()
        paths = {str(file.path) for decision in decisions for file in decision.files if file.path}
        with self._cached_database.open_snapshot():
            query = "SELECT id FROM files WHERE path = ?"
            ids = {
                path: self._cached_database.fetch_value(query, os.fsencode(path)) for path in paths
            }
        return {file_id: path for path, file_id in ids.items() if file_id}

    def _update_moved_paths(self, user_database: Database, old_paths: dict[int, str]) -> None:
        with self._cached_database.open_snapshot():
            query = f"SELECT id, path FROM files WHERE id {IN_LIST}"
            rows = self._cached_database.execute(query, encode_id_list(old_paths)).fetchall()
        new_paths = {old_paths[file_id]: os.fsdecode(path) for file_id, path in rows}
        with user_database.open_short_write():
            for old_path, new_path in new_paths.items():
                if old_path != new_path:
                    DecisionTable(user_database).update_path(old_path, new_path)
            snapshots = read_snapshots(user_database)
        refreshed = compute_refreshed_snapshots(snapshots, self._read_file_sizes)
        if refreshed != snapshots:
            with user_database.open_short_write():
                current = read_snapshots(user_database)
                unchanged = [path for path in snapshots if current.get(path) == snapshots[path]]
                write_snapshots(user_database, {path: refreshed[path] for path in unchanged})

    def _import_cached_decisions(self, user_database: Database) -> None:
        """Copy the decisions that are stored inside cached libraries, each only once."""
        cached_directory = self._cached_database.directory
        for directory in sorted(cached_directory.parent.glob("*/")):
            # An unreadable library of other directories must not block these.
            ignored_errors = () if directory == cached_directory else (LibraryError,)
            with closing(Database(directory)) as source:
                decisions: list[Decision] = []
                with suppress(*ignored_errors):
                    if source.exists():
                        with source.open_snapshot():
                            decisions = DecisionTable(source).list_decisions()
                if decisions:
                    _import_decisions(source, decisions, user_database)


def _import_decisions(source: Database, decisions: list[Decision], target: Database) -> None:
    """Copy `decisions`. A marker records each, so that one that is undone is not copied again."""
    _ensure_created(target)
    by_marker = {_format_marker(source, decision): decision for decision in decisions}
    with target.open_snapshot():
        if all(map(target.has_setting, by_marker)):
            return
    with source.open_snapshot():
        snapshots = read_snapshots(source)
    with target.open_short_write():
        for marker, decision in by_marker.items():
            if target.has_setting(marker):
                continue
            if directory := get_kept_directory(decision):
                add_snapshots(target, {directory: snapshots.get(directory, [])})
            DecisionTable(target).add_decision(decision.kind, decision.files)
            target.set_setting(marker, True)


def _format_marker(source: Database, decision: Decision) -> str:
    """Name a decision by what stays the same when its files move."""
    subjects = [file.sha256 or os.fsencode(file.path or "").hex() for file in decision.files]
    return " ".join(["imported", source.directory.name, str(decision.id), decision.kind, *subjects])


def _ensure_created(user_database: Database) -> None:
    if not user_database.exists():
        with suppress(OSError):  # `open_writer` reports it
            create_private_directory(user_database.directory.parent)
        with user_database.open_writer(create=build_initial_settings(DEFAULT_RECIPE)):
            pass
