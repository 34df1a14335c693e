"""The `decisions` table: what the user has decided about a directory, a file or a pair of files.

A row names a file by its SHA-256 and its path, and a directory by its path alone. An absent value
is stored as an empty blob. The columns `first` and `second` hold the digests, and a pair is stored
in sorted order, so that (a, b) and (b, a) are one row. A `Decided` is one such file or directory.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from resight.records import Decided, Decision, DecisionKind
from resight.store.database import Database
from resight.store.migrations import DECISIONS_OF_FORMAT_1

_ABSENT_FILE = (b"", b"")


class DecisionTable:
    """Reads and writes the decisions of one library."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def list_decisions(self) -> list[Decision]:
        """Return every decision, oldest first."""
        # A format 1 library is not migrated until it is written, so a subquery emulates the table.
        is_format_1 = self._database.get_format_version() == 1
        table = f"({DECISIONS_OF_FORMAT_1})" if is_format_1 else "decisions"
        rows = self._database.execute(f"SELECT * FROM {table} ORDER BY 1")
        decisions = []
        for decision_id, kind, first_sha256, first_path, second_sha256, second_path in rows:
            columns = [(first_sha256, first_path), (second_sha256, second_path)]
            files = tuple(_decode_file(sha256, path) for sha256, path in columns if sha256 or path)
            decisions.append(Decision(decision_id, kind, files))
        return decisions

    def add_decision(self, kind: DecisionKind, files: Iterable[Decided]) -> Decision:
        """Store a decision on one or two `files`. One that is stored already keeps its id."""
        sorted_files = tuple(sorted(files, key=_encode_file))
        first_columns = _encode_file(sorted_files[0])
        second_columns = _encode_file(sorted_files[1]) if len(sorted_files) > 1 else _ABSENT_FILE
        row = (kind, *first_columns, *second_columns)
        self._database.execute("INSERT OR IGNORE INTO decisions VALUES (NULL, ?, ?, ?, ?, ?)", *row)
        decision_id = self._database.fetch_value(
            """SELECT id FROM decisions
            WHERE (kind, first, first_path, second, second_path) = (?, ?, ?, ?, ?)""",
            *row,
        )
        return Decision(decision_id, kind, sorted_files)

    def remove_keeper_choices(self, sha256: str, roots: list[Path] | None) -> None:
        """Delete the "keep" decisions on content `sha256` below `roots`, or anywhere for None.

        Call this before storing a new "keep", which replaces those on byte-identical files.
        """
        query = "SELECT id, first_path FROM decisions WHERE kind = 'keep' AND first = ?"
        rows = self._database.execute(query, bytes.fromhex(sha256)).fetchall()
        for decision_id, encoded_path in rows:
            path = Path(os.fsdecode(encoded_path))
            if roots is None or any(path.is_relative_to(root) for root in roots):
                self.remove_decision(decision_id)

    def remove_decision(self, decision_id: int) -> None:
        self._database.execute("DELETE FROM decisions WHERE id = ?", decision_id)

    def update_path(self, old_path: str, new_path: str) -> None:
        """Replace `old_path` with `new_path` in each decision, unless that duplicates a row."""
        for column in ("first_path", "second_path"):
            query = f"UPDATE OR IGNORE decisions SET {column} = ? WHERE {column} = ?"
            self._database.execute(query, os.fsencode(new_path), os.fsencode(old_path))


def get_kept_directory(decision: Decision) -> Path | None:
    """Return the directory that `decision` names, or None if it is about files."""
    first_file = decision.files[0]
    return None if first_file.sha256 else first_file.path


def _encode_file(file: Decided) -> tuple[bytes, bytes]:
    return bytes.fromhex(file.sha256 or ""), os.fsencode(file.path or "")


def _decode_file(sha256: bytes, path: bytes) -> Decided:
    return Decided(Path(os.fsdecode(path)) if path else None, sha256.hex() or None)
