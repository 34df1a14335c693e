"""Store the results of comparisons in the user's cache directory, for later runs."""

import hashlib
import json
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resight.duplicates.links import PairResult
from resight.files.paths import get_cache_directory
from resight.runtime.system import is_on_network

if TYPE_CHECKING:
    from pydantic import TypeAdapter

CACHE_FILE_NAME = "comparisons.sqlite"
EXPIRY_DAYS = 90  # a result that is unused for this long is deleted

_REFRESH_DAYS = 7  # the resolution of `used_day`, so that most reads write nothing
_SECONDS_PER_DAY = 86_400
_SCHEMA_VERSION = 1
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS results (
        key BLOB PRIMARY KEY, value BLOB, checksum INTEGER, used_day INTEGER
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS results_by_day ON results (used_day);
    PRAGMA user_version = {_SCHEMA_VERSION};
    COMMIT;"""
# Errors of the environment. After any other error, the file is assumed to be damaged.
_TRANSIENT_ERROR_NAMES = (
    "SQLITE_BUSY",
    "SQLITE_CANTOPEN",
    "SQLITE_FULL",
    "SQLITE_IOERR",
    "SQLITE_LOCKED",
    "SQLITE_READONLY",
)


class ResultCache:
    """A persistent mapping of JSON keys to JSON values, shared by all threads and processes.

    A database error or a wrong checksum counts as a cache miss, and a damaged file is emptied. On
    a network file system, nothing is persisted.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._today = int(time.time() / _SECONDS_PER_DAY)
        try:
            directory = get_cache_directory()
            directory.mkdir(parents=True, exist_ok=True)
            is_remote = is_on_network(directory.resolve())
            database = ":memory:" if is_remote else directory / CACHE_FILE_NAME
            self._connection = sqlite3.connect(database, check_same_thread=False)
        except OSError, sqlite3.Error:
            self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        with self._handle_errors():
            [version] = self._connection.execute("PRAGMA user_version").fetchone()
            if version != _SCHEMA_VERSION:
                self._reset_database()
            self._connection.execute("PRAGMA synchronous = NORMAL")
            statement = "DELETE FROM results WHERE used_day < ?"
            self._connection.execute(statement, [self._today - EXPIRY_DAYS])

    def get_result(self, cache_key: object) -> Any:
        """Return the JSON value that is stored for `cache_key`, or None."""
        key = _hash_key(cache_key)
        with self._handle_errors():
            statement = """SELECT CAST(value AS BLOB), checksum, CAST(used_day AS INTEGER)
                FROM results WHERE key = ?"""
            for value, checksum, used_day in self._connection.execute(statement, [key]).fetchall():
                if checksum != zlib.crc32(key + (value or b"")):
                    return None
                if (used_day or 0) < self._today - _REFRESH_DAYS:
                    self._write_row(key, value)
                return json.loads(value)
        return None

    def set_result(self, cache_key: object, value: object) -> None:
        with self._handle_errors():
            self._write_row(_hash_key(cache_key), json.dumps(value).encode())

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _write_row(self, key: bytes, value: bytes) -> None:
        row = key, value, zlib.crc32(key + value), self._today
        self._connection.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", row)

    @contextmanager
    def _handle_errors(self) -> Iterator[None]:
        """Run the block as one transaction under the lock, and suppress its database errors."""
        with self._lock:
            try:
                with self._connection:
                    yield
            # SQLite's message about a damaged schema can quote bytes that are not UTF-8.
            except (sqlite3.Error, UnicodeDecodeError) as error:
                if not getattr(error, "sqlite_errorname", "").startswith(_TRANSIENT_ERROR_NAMES):
                    with suppress(sqlite3.Error, UnicodeDecodeError):
                        self._reset_database()

    def _reset_database(self) -> None:
        """Empty the file in place, which is safe while other processes have it open."""
        self._connection.setconfig(sqlite3.SQLITE_DBCONFIG_RESET_DATABASE, True)
        try:
            self._connection.execute("VACUUM")
        finally:
            self._connection.setconfig(sqlite3.SQLITE_DBCONFIG_RESET_DATABASE, False)
        self._connection.executescript(_SCHEMA)


def serialise_pair_result(result: PairResult) -> object:
    return _get_pair_result_adapter().dump_python(result, mode="json")


def parse_pair_result(json_value: object) -> PairResult:
    return _get_pair_result_adapter().validate_python(json_value)


@cache
def _get_pair_result_adapter() -> TypeAdapter[PairResult]:
    from pydantic import TypeAdapter  # slow to import, and worker processes do not need it

    return TypeAdapter(PairResult)


def _hash_key(cache_key: object) -> bytes:
    return hashlib.sha256(_hash_package() + json.dumps(cache_key).encode()).digest()


@cache
def _hash_package() -> bytes:
    """Hash the source code and the fitted models, so that any change invalidates the cache."""
    package_directory = Path(__file__).parents[1]
    patterns = "**/*.py", "redundancy/*.npz", "verification/models/*.npz"
    paths = [path for pattern in patterns for path in package_directory.glob(pattern)]
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.digest()
