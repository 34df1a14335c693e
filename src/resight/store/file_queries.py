"""Queries on indexed files: the scope of a search, paged listings, and the progress of indexing."""

import json
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

from resight.records import File, Kind, Page, Progress, SortOrder, to_json_value
from resight.store.capture_dates import LOCAL_CAPTURE_DATE_SQL
from resight.store.catalogue import (
    AT_OR_BELOW,
    Catalogue,
    IndexedFile,
    get_path_bounds,
    select_indexed_files,
)
from resight.store.database import IN_LIST, Database, encode_id_list
from resight.store.path_filters import build_directory_conditions, build_name_conditions

_PROGRESS_TIMEOUT_SECONDS = 60  # a run that has not reported for longer is assumed to be dead
_ORDER_BY_SQL: dict[SortOrder, str] = {
    "path": "path",
    "added": "id DESC",
    "captured": f"{LOCAL_CAPTURE_DATE_SQL} DESC, id",
    "bytes": "size DESC, id",
}
_CAPTURE_DAY_SQL = f"substr({LOCAL_CAPTURE_DATE_SQL}, 1, 10)"


class FileLocation(NamedTuple):
    path: str
    sha256: str  # hexadecimal


@dataclass(frozen=True, slots=True)
class SearchScope:
    """The files that a search may return. A field that is None sets no limit.

    `since` and `until` are inclusive capture dates. Either excludes files without a capture date.
    """

    directory: Path | None = None
    kind: Kind | None = None
    since: date | None = None
    until: date | None = None
    excluded_directory: Path | None = None

    def get_frame_ranges(self, database: Database) -> list[tuple[int, int]]:
        """Return the frames in scope as ranges of consecutive ids: (first id, frame count)."""
        condition, parameters = _build_file_condition(self)
        query = f"""SELECT first, frames FROM pieces
            WHERE content IN (SELECT content FROM items WHERE {condition})"""
        return database.execute(query, *parameters).fetchall()

    def count_files(self, database: Database) -> int:
        condition, parameters = _build_file_condition(self)
        query = f"SELECT count(*) FROM items WHERE {condition}"
        file_count: int = database.fetch_value(query, *parameters)
        return file_count

    def find_files_by_hash(self, database: Database, hashes: Iterable[str]) -> list[IndexedFile]:
        """Return the files in scope whose hexadecimal SHA-256 is in `hashes`."""
        condition, parameters = _build_file_condition(self)
        files: list[IndexedFile] = []
        for sha256 in set(hashes):
            files += select_indexed_files(
                database, f"sha256 = ? AND {condition}", bytes.fromhex(sha256), *parameters
            )
        return files


def _build_file_condition(
    scope: SearchScope, name_words: str = "", directory_substring: str = ""
) -> tuple[str, list[object]]:
    """Return a WHERE condition on the `items` view, and its parameters.

    `path_filters` defines how `name_words` and `directory_substring` match.
    """
    clauses = ["true"]
    parameters: list[object] = []

    def add_clause(clause: str, *values: object) -> None:
        clauses.append(clause)
        parameters.extend(values)

    if scope.directory:
        add_clause(AT_OR_BELOW, *get_path_bounds(scope.directory))
    if scope.excluded_directory:
        add_clause(f"NOT {AT_OR_BELOW}", *get_path_bounds(scope.excluded_directory))
    if scope.kind:
        add_clause("kind = ?", scope.kind)
    if scope.since:
        add_clause(f"{_CAPTURE_DAY_SQL} >= ?", f"{scope.since:%F}")
    if scope.until:
        add_clause(f"{_CAPTURE_DAY_SQL} <= ?", f"{scope.until:%F}")
    for clause, values in build_name_conditions(name_words):
        add_clause(clause, *values)
    for clause, values in build_directory_conditions(directory_substring):
        add_clause(clause, *values)
    return " AND ".join(clauses), parameters


def get_file(database: Database, file_id: int) -> File:
    """Return the public record of an indexed file, or raise `UnknownIdError`."""
    return _to_public_file(database, Catalogue(database).get_indexed_file(file_id))


def list_files(
    database: Database,
    offset: int,
    limit: int,
    kind: Kind | None,
    name_words: str,
    directory_substring: str,
    sort: SortOrder,
) -> Page:
    """Return up to `limit` matching files from `offset` on, and the total number of matches.

    An empty `name_words` or `directory_substring` matches every file.
    """
    condition, parameters = _build_file_condition(
        SearchScope(kind=kind), name_words, directory_substring
    )
    order_by = f"ORDER BY {_ORDER_BY_SQL[sort]}"
    # The ids are selected first, so that OFFSET skips index entries instead of whole rows.
    id_query = f"SELECT id FROM items WHERE {condition} {order_by} LIMIT ? OFFSET ?"
    files = select_indexed_files(
        database, f"id IN ({id_query}) {order_by}", *parameters, limit, offset
    )
    total = database.fetch_value(f"SELECT count(*) FROM items WHERE {condition}", *parameters)
    return Page(total, [_to_public_file(database, file) for file in files])


def locate_files(database: Database, file_ids: Iterable[int]) -> dict[int, FileLocation]:
    """Return the present path and hash of each of `file_ids` that is indexed."""
    query = f"SELECT id, path, sha256 FROM items WHERE id {IN_LIST}"
    rows = database.execute(query, encode_id_list(file_ids))
    return {
        file_id: FileLocation(os.fsdecode(path), sha256.hex()) for file_id, path, sha256 in rows
    }


def _to_public_file(database: Database, file: IndexedFile) -> File:
    """Add whether `file` is still unchanged on disk."""
    locations = Catalogue(database).get_file_locations(file.content_id)
    is_available = any(
        state.path == str(file.path) and not state.has_changed() for state, _ in locations
    )
    if is_available:
        problem = file.metadata.damage
    elif os.path.exists(file.path):  # noqa: PTH110
        problem = "changed since it was indexed"
    else:
        problem = "missing or inaccessible"
    return File(
        id=file.id,
        path=file.path,
        kind=file.metadata.kind,
        width=file.metadata.width,
        height=file.metadata.height,
        duration=file.metadata.duration,
        captured=file.metadata.captured,
        bytes=file.size,
        sha256=file.sha256,
        available=is_available,
        problem=problem,
    )


def publish_progress(database: Database, progress: Progress | None) -> None:
    """Store the writer's `progress`. Other processes see it after the next commit."""
    database.set_setting("progress", json.dumps([time.time(), to_json_value(progress)]))


def read_progress(database: Database) -> Progress | None:
    """Return the progress of the running writer, or None if none is running."""
    published_at, fields = json.loads(database.get_setting("progress") or "[0, null]")
    is_recent = time.time() - published_at < _PROGRESS_TIMEOUT_SECONDS
    if fields and is_recent and database.has_writer():
        return Progress(**fields)
    return None
