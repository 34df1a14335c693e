"""Access to a library's SQLite file: connections, transactions, locks and the format version.

A *snapshot* is a read transaction. The *writer lock* admits one long-running writer, such as a
run of indexing. A *short write*, such as a user's decision, takes only the *turn lock*, which
makes that writer pause between two of its commits.
"""

import json
import os
import shutil
import sqlite3
import stat
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from resight.errors import DamageError, LibraryBusyError, LibraryError
from resight.files.paths import PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE, create_private_directory
from resight.runtime.system import is_on_network
from resight.store.capture_dates import register_date_function
from resight.store.migrations import MIGRATIONS
from resight.store.path_filters import register_fold_function

FORMAT_VERSION = 3
COMMIT_SECONDS = 0.5  # interval between commits, and so the work that a killed writer can lose
DATABASE_FILE_NAME = "library.sqlite"
INDEX_DIRECTORY_NAME = "index"
# Matches a list of any length, which `encode_id_list` binds as one parameter.
IN_LIST = "IN (SELECT value FROM json_each(?))"

_WAL_FILE_NAME = "library.sqlite-wal"
_WRITER_LOCK_NAME = "writer.lock"
_TURN_LOCK_NAME = "turn.lock"
_WRITER_LOCK_TIMEOUT_SECONDS = 1
_TURN_LOCK_TIMEOUT_SECONDS = 3
_LOCK_POLL_SECONDS = 0.01
_BUSY_TIMEOUT_SECONDS = 30
_INTERRUPT_POLL_INSTRUCTIONS = 10_000
_MIN_FREE_BYTES = 1 << 17  # for the write-ahead log and its index, which a reader creates too
_CORRUPTION_ERROR_NAMES = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_GROUP_AND_OTHERS_MODE = stat.S_IRWXG | stat.S_IRWXO
_APPLICATION_ID = int.from_bytes(b"rsgt")


def encode_id_list(ids: Iterable[int]) -> str:
    """Encode `ids` as the parameter of `IN_LIST`."""
    return json.dumps(list(ids))


class _ThreadState(threading.local):
    connection: sqlite3.Connection | None = None
    is_immutable: bool = False  # whether `connection` was opened with immutable=1
    snapshot_cache: dict[Hashable, Any] | None = None  # None outside a snapshot

    def close_connection(self) -> None:
        if self.connection is not None:
            self.connection.close()
            self.connection = None


class Database:
    """The database of the library in `directory`.

    Each thread has its own connection, so readers run concurrently with each other and a writer.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._thread_state = _ThreadState()

    def close(self) -> None:
        """Drop the connections of all threads. The next use opens a new one."""
        self._thread_state.close_connection()
        self._thread_state = _ThreadState()

    def exists(self) -> bool:
        """Return whether the database file exists and has its schema."""
        with self._translate_errors():
            return self._file_path.exists() and self.get_format_version() != 0

    def get_format_version(self) -> int:
        """Return the stored format. Readers accept an older one; the first writer migrates it."""
        version: int = self.fetch_value("PRAGMA user_version")
        return version

    def has_table(self, name: str) -> bool:
        """Return whether the table `name` exists. An older format lacks some until it migrates."""
        return bool(self.fetch_value("SELECT 1 FROM sqlite_schema WHERE name = ?", name))

    def measure_size(self) -> int:
        """Return the library's size in bytes, as it is after a checkpoint of the log."""
        page_count: int = self.fetch_value("PRAGMA page_count")
        page_size: int = self.fetch_value("PRAGMA page_size")
        index_paths = self.directory.glob(f"{INDEX_DIRECTORY_NAME}/*")
        segment_paths = (path for path in index_paths if path.suffix in (".faiss", ".postings"))
        return page_count * page_size + sum(path.stat().st_size for path in segment_paths)

    def get_revision(self) -> str:
        """Return an opaque string that changes with every commit."""
        fields: list[int] = []
        for name in (DATABASE_FILE_NAME, _WAL_FILE_NAME):
            with suppress(OSError):
                file_stat = (self.directory / name).stat()
                if file_stat.st_size:
                    fields += [file_stat.st_size, file_stat.st_mtime_ns]
        return " ".join(map(str, fields))

    def execute(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, parameters)

    def insert_rows(self, table: str, rows: Iterable[tuple[object, ...]]) -> None:
        """Insert `rows`, each of which has a value for every column of `table`."""
        row_list = list(rows)
        if row_list:
            placeholders = ", ".join("?" * len(row_list[0]))
            self._connection.executemany(f"INSERT INTO {table} VALUES ({placeholders})", row_list)

    def fetch_value(self, sql: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        row = self.execute(sql, *parameters).fetchone()
        return row[0] if row else None

    def fetch_column(self, sql: str, *parameters: object) -> list[Any]:
        """Return the first column of every row."""
        return [row[0] for row in self.execute(sql, *parameters)]

    def get_setting(self, name: str) -> Any:
        """Return the value of the setting `name`, or None if it is not set."""
        return self.fetch_value("SELECT value FROM settings WHERE name = ?", name)

    def has_setting(self, name: str) -> bool:
        """Return whether the setting `name` is set and not empty, without loading its value."""
        return bool(self.fetch_value("SELECT length(value) FROM settings WHERE name = ?", name))

    def set_setting(self, name: str, value: object) -> None:
        self.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, value)

    def cache_in_snapshot[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return `compute()`, cached under `key` until this thread's snapshot ends."""
        cache: dict[Hashable, Value] | None = self._thread_state.snapshot_cache
        if cache is None:
            return compute()
        if key not in cache:
            cache[key] = compute()
        return cache[key]

    @contextmanager
    def open_snapshot(self) -> Iterator[None]:
        """Make this thread's reads see one consistent state of the library. Calls may nest."""
        state = self._thread_state
        if state.snapshot_cache is not None:
            yield
            return
        self._require_library()
        state.snapshot_cache = {}
        try:
            with (
                self._translate_errors(),
                self._detect_concurrent_write(),
                self._open_transaction("BEGIN"),
            ):
                yield
        finally:
            state.snapshot_cache = None
            if state.is_immutable:  # it would miss writes made before the next snapshot
                state.close_connection()

    @contextmanager
    def open_writer(self, create: Mapping[str, object] | None = None) -> Iterator[None]:
        """Hold the writer lock and a write transaction.

        If `create` is given, a missing library is created with those settings. Changes since the
        last `commit` are committed when the block ends, or rolled back if it raises.
        """
        if create is None:
            self._require_library()
        with self._translate_errors():
            self._reject_network_drive()
            if not self._file_path.exists():
                self._prepare_private_directory()
            with self._acquire_lock(_WRITER_LOCK_NAME, _WRITER_LOCK_TIMEOUT_SECONDS):
                self._reopen_writable()
                if create is not None and not self.exists():
                    self._create_schema(create)
                self._require_library()
                self._migrate_schema()
                with self._open_transaction("BEGIN IMMEDIATE"):
                    yield

    @contextmanager
    def open_short_write(self) -> Iterator[None]:
        """Open a write transaction for one small change, even while a library is being indexed."""
        self._require_library()
        if self.get_format_version() < FORMAT_VERSION:  # a migration needs the writer lock
            with self.open_writer():
                yield
        else:
            with self._translate_errors(), self.acquire_turn_lock():
                self._reopen_writable()
                with self._open_transaction("BEGIN IMMEDIATE"):
                    yield

    def commit(self, allow_short_writes: bool = False) -> None:
        """Commit the writer's transaction and begin the next one.

        With `allow_short_writes`, a waiting short write runs between the two.
        """
        self.execute("COMMIT")
        if allow_short_writes:
            with suppress(LibraryBusyError), self.acquire_turn_lock():
                pass
        self.execute("BEGIN IMMEDIATE")

    def acquire_turn_lock(self) -> AbstractContextManager[object]:
        """Block other short writes until the returned context exits."""
        with self._translate_errors():
            return self._acquire_lock(_TURN_LOCK_NAME, _TURN_LOCK_TIMEOUT_SECONDS)

    def acquire_writer_lock(self) -> AbstractContextManager[object]:
        """Block writers until the returned context exits, so that a reader can repair a file.

        Raises `LibraryBusyError` without waiting if there is a writer.
        """
        with self._translate_errors():
            return self._acquire_lock(_WRITER_LOCK_NAME, timeout_seconds=0)

    def has_writer(self) -> bool:
        """Return whether the writer lock is held, or cannot be tested in a read-only library."""
        with suppress(LibraryError), self.acquire_writer_lock():
            return False
        return True

    @contextmanager
    def open_damaged_file(self) -> Iterator[None]:
        """Let this thread read a file that is shorter than its header says, in the block."""
        self._thread_state.close_connection()
        try:
            self._open_connection(is_immutable=False, is_damaged=True)
            yield
        finally:
            self._thread_state.close_connection()

    def replace_with(self, source: sqlite3.Connection) -> None:
        """Overwrite the database with `source` atomically. The caller holds the writer lock."""
        with self._translate_errors():
            self._reopen_writable()
            source.backup(self._connection)

    def set_interrupt_condition(self, should_interrupt: Callable[[], bool]) -> None:
        """Make this thread's statements fail once `should_interrupt()` is true."""
        self._connection.set_progress_handler(should_interrupt, _INTERRUPT_POLL_INSTRUCTIONS)

    @property
    def _file_path(self) -> Path:
        return self.directory / DATABASE_FILE_NAME

    @property
    def _connection(self) -> sqlite3.Connection:
        return self._thread_state.connection or self._open_connection(self._needs_immutable_mode())

    @cached_property
    def _is_on_network(self) -> bool:
        return is_on_network(self.directory)

    def _acquire_lock(self, name: str, timeout_seconds: float) -> AbstractContextManager[object]:
        from filelock import FileLock, Timeout

        self._reject_network_drive()
        try:
            lock = FileLock(self.directory / name)
            return lock.acquire(timeout=timeout_seconds, poll_interval=_LOCK_POLL_SECONDS)
        except Timeout:
            raise self._create_busy_error() from None

    def _create_busy_error(self) -> LibraryBusyError:
        return LibraryBusyError(
            f"Another resight process is writing to {self.directory}. "
            "Try again when it has finished."
        )

    def _reject_network_drive(self) -> None:
        if self._is_on_network:
            raise LibraryError(
                f"{self.directory} is on a network drive, where writing can corrupt a library. "
                "Choose a local directory with --library (for --in, set RESIGHT_CACHE and "
                "RESIGHT_DATA). Media can stay on the network drive, and a finished library can "
                "be searched there."
            )

    def _needs_immutable_mode(self) -> bool:
        """Return whether the write-ahead log is unusable. Only immutable mode reads without it."""
        wal_path = self.directory / _WAL_FILE_NAME
        if self._is_on_network:  # the log's index is shared memory, which is local to one machine
            if wal_path.exists() and wal_path.stat().st_size:
                self._reject_network_drive()
            return True
        is_disk_full = shutil.disk_usage(self.directory).free < _MIN_FREE_BYTES
        return not wal_path.exists() and (is_disk_full or not os.access(self.directory, os.W_OK))

    def _open_connection(self, is_immutable: bool, is_damaged: bool = False) -> sqlite3.Connection:
        # `Path.as_uri` turns a Windows share into the URI's host, which SQLite rejects.
        uri = "file:" + quote(os.fsencode(self._file_path))
        if is_immutable:
            uri += "?immutable=1"
        connection = sqlite3.connect(
            uri, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, uri=True
        )
        if is_damaged:  # this also turns off SQLite's check of the file's size
            connection.execute("PRAGMA writable_schema = ON")
        connection.executescript(
            "PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON"
        )
        register_date_function(connection)
        register_fold_function(connection)
        self._thread_state.connection = connection
        self._thread_state.is_immutable = is_immutable
        return connection

    def _reopen_writable(self) -> None:
        state = self._thread_state
        if state.connection is None or state.is_immutable:
            state.close_connection()
            self._open_connection(is_immutable=False)

    @contextmanager
    def _detect_concurrent_write(self) -> Iterator[None]:
        """Fail if the file changes under an immutable connection, which takes no lock."""
        if not self._thread_state.is_immutable:
            yield
            return
        initial_mtime_ns = self._file_path.stat().st_mtime_ns
        try:
            yield
        finally:
            if self._file_path.stat().st_mtime_ns != initial_mtime_ns:
                raise self._create_busy_error()

    @contextmanager
    def _open_transaction(self, begin_statement: str) -> Iterator[None]:
        """Begin a transaction, or join the one that is open."""
        if self._connection.in_transaction:
            yield
        else:
            with self._connection:
                self.execute(begin_statement)
                yield

    def _prepare_private_directory(self) -> None:
        """Make a new library unreadable to other accounts, before anything is stored in it."""
        create_private_directory(self.directory)
        entry_names = {path.name for path in self.directory.iterdir()}
        if entry_names <= {_WRITER_LOCK_NAME, _TURN_LOCK_NAME}:
            with suppress(OSError):  # another owner's, or a file system without permissions
                self.directory.chmod(PRIVATE_DIRECTORY_MODE)
        if self.directory.stat().st_mode & _GROUP_AND_OTHERS_MODE:
            create_private_directory(self.directory / INDEX_DIRECTORY_NAME)
            with suppress(FileExistsError):  # SQLite gives its log the mode of this file
                self._file_path.touch(PRIVATE_FILE_MODE, exist_ok=False)

    def _create_schema(self, settings: Mapping[str, object]) -> None:
        schema = Path(__file__).with_name("schema.sql").read_text()
        with self._connection as connection:
            connection.executescript(
                f"""PRAGMA page_size = 4096;
                PRAGMA auto_vacuum = FULL;
                PRAGMA journal_mode = WAL;
                BEGIN;
                {schema};
                PRAGMA application_id = {_APPLICATION_ID};
                PRAGMA user_version = {FORMAT_VERSION};"""
            )
            for name, value in settings.items():
                self.set_setting(name, value)

    def _migrate_schema(self) -> None:
        """Apply all pending migrations in one transaction."""
        old_versions = range(self.get_format_version(), FORMAT_VERSION)
        script = "".join(MIGRATIONS[version] for version in old_versions)
        if script:
            with self._connection as connection:
                connection.executescript(
                    f"BEGIN IMMEDIATE; {script} PRAGMA user_version = {FORMAT_VERSION};"
                )

    def _require_library(self) -> None:
        if not self.exists():
            raise LibraryError(
                f"No library at {self.directory}. Create one with: resight index DIRECTORY"
            )
        if self.fetch_value("PRAGMA application_id") != _APPLICATION_ID:
            raise LibraryError(
                f"{self._file_path} belongs to another program. "
                "Choose a different library directory."
            )
        version = self.get_format_version()
        if version > FORMAT_VERSION:
            raise LibraryError(
                f"{self.directory} has format {version}, but this version of resight reads "
                f"formats up to {FORMAT_VERSION}. Upgrade resight to open it."
            )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert errors of SQLite and the operating system to `LibraryError` or a subclass."""
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            error_name = getattr(error, "sqlite_errorname", "")
            if error_name == "SQLITE_BUSY":
                raise self._create_busy_error() from error
            cause = error.strerror if isinstance(error, OSError) else error
            if error_name.startswith(_CORRUPTION_ERROR_NAMES):
                raise DamageError(f"{self.directory}: {cause}") from error
            raise LibraryError(f"Cannot use the library at {self.directory}: {cause}.") from error
