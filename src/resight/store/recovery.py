"""Rebuilding a corrupt SQLite database from the rows that can still be read."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from resight.errors import DamageError, LibraryBusyError, LibraryError
from resight.store.database import DATABASE_FILE_NAME, Database

DAMAGED_DATABASE_NAME = "damaged.sqlite"
DAMAGED_ENTRY_CAUSE = "its entry was damaged"  # stored in `files.problem`
_COPIED_PRAGMAS = ("page_size", "auto_vacuum", "application_id", "user_version")
_MIN_ROWID_LIMIT = 100_000  # above the row count of any table without an AUTOINCREMENT counter


def find_database_error(database: Database) -> str | None:
    """Return the first error that SQLite's integrity check reports, or None."""
    try:
        with database.open_snapshot():
            result: str = database.fetch_value("PRAGMA integrity_check(1)")
    except DamageError as error:
        return str(error.__cause__)
    return None if result == "ok" else result.splitlines()[-1]


def recover_database(database: Database) -> None:
    """Replace the database with its readable rows. Keep the old file as `damaged.sqlite`."""
    try:
        with (
            database.acquire_writer_lock(),
            database.open_damaged_file(),
            tempfile.TemporaryDirectory(dir=database.directory) as temporary_directory,
            closing(sqlite3.connect(Path(temporary_directory, DATABASE_FILE_NAME))) as recovered,
        ):
            _copy_readable_rows(database, recovered)
            _remove_orphaned_rows(recovered)
            recovered.commit()
            shutil.copy(
                database.directory / DATABASE_FILE_NAME, database.directory / DAMAGED_DATABASE_NAME
            )
            database.replace_with(recovered)
    except (sqlite3.Error, DamageError) as error:
        raise LibraryError(
            f"{database.directory} cannot be repaired ({error.__cause__ or error}). "
            "Restore it from a backup, or index into a new library."
        ) from error


def recover_or_delete_database(database: Database) -> None:
    """Recover a library in the cache, or delete it if not even its schema can be read."""
    try:
        recover_database(database)
    except LibraryBusyError:
        raise
    except LibraryError:
        database.close()
        shutil.rmtree(database.directory, ignore_errors=True)


def _copy_readable_rows(source: Database, target: sqlite3.Connection) -> None:
    for name in _COPIED_PRAGMAS:
        value = source.fetch_value(f"PRAGMA {name}")
        target.execute(f"PRAGMA {name} = {value}")
    query = "SELECT type, name, sql FROM sqlite_schema WHERE name NOT LIKE 'sqlite%' ORDER BY rowid"
    schema = source.execute(query).fetchall()
    counters = dict(_iter_rows_until_error(source, "sqlite_sequence"))
    for _, _, definition in schema:
        target.execute(definition)
    target.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", counters.items())
    max_rowid = max([_MIN_ROWID_LIMIT, *counters.values()])
    for object_type, table, definition in schema:
        if object_type != "table":
            continue
        if "WITHOUT ROWID" in definition:
            rows = _iter_rows_until_error(source, table)
        else:
            rows = _iter_rows_skipping_errors(source, table, max_rowid)
        for row in rows:
            placeholders = ",".join("?" * len(row))
            with suppress(sqlite3.IntegrityError):
                target.execute(f"INSERT INTO {table} VALUES ({placeholders})", row)


def _iter_rows_until_error(database: Database, table: str) -> Iterator[Any]:
    with suppress(sqlite3.DatabaseError):
        yield from database.execute(f"SELECT * FROM {table}")


def _iter_rows_skipping_errors(database: Database, table: str, max_rowid: int) -> Iterator[Any]:
    """Yield the readable rows. After an error, resume at each later rowid up to `max_rowid`."""
    query = f"SELECT rowid, * FROM {table} WHERE rowid >= ?"
    next_rowid = 0
    while next_rowid <= max_rowid:
        with suppress(sqlite3.DatabaseError):
            for rowid, *row in database.execute(query, next_rowid):
                next_rowid = max(next_rowid, rowid + 1)
                yield row
            return
        next_rowid += 1


def _remove_orphaned_rows(connection: sqlite3.Connection) -> None:
    """Delete the rows whose parent was lost, and derived data. Orphaned files become skipped."""
    connection.executescript(
        f"""UPDATE files SET content = NULL, stamp = '', problem = '{DAMAGED_ENTRY_CAUSE}'
        WHERE content NOT IN (SELECT id FROM contents);
        DELETE FROM pieces WHERE content NOT IN (SELECT id FROM contents);
        DELETE FROM frames WHERE content NOT IN (SELECT id FROM contents);
        DELETE FROM thumbnails WHERE id NOT IN (SELECT id FROM frames);
        DELETE FROM cells WHERE id NOT IN (SELECT id FROM frames);
        DELETE FROM videos;
        DELETE FROM settings WHERE name = 'semantic complete';
        DELETE FROM segments;"""
    )
    for table, is_orphan in (
        ("semantic_vectors", "id NOT IN (SELECT id FROM frames)"),
        ("semantic_videos", "true"),
        ("audio_tracks", "content NOT IN (SELECT id FROM contents)"),
    ):
        if connection.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", [table]).fetchone():
            connection.execute(f"DELETE FROM {table} WHERE {is_orphan}")
