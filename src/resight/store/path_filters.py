"""SQL conditions that match a file's name or directory, ignoring letter case and accents."""

import os
import sqlite3
import unicodedata

_PATH_SQL = "CAST(path AS TEXT)"
# SQLite lowers only ASCII. The test of the lengths avoids a call into Python for such paths.
_FOLDED_PATH_SQL = f"iif(length(path) = length({_PATH_SQL}), lower({_PATH_SQL}), fold_text(path))"
_COMBINING_ACCENTS = dict.fromkeys(range(0x300, 0x370))

Condition = tuple[str, list[str]]  # an SQL expression and its parameters


def register_fold_function(connection: sqlite3.Connection) -> None:
    """Define the SQL function that the conditions of this module call."""
    connection.create_function("fold_text", 1, _fold_path, deterministic=True)


def build_name_conditions(text: str) -> list[Condition]:
    """Return conditions under which a file's name contains every word of `text`.

    In a word, * matches any characters. A word with a * must match the whole name, as in a shell.
    """
    conditions = []
    for word in _fold_text(text).split():
        pattern = _escape_glob(word) if "*" in word else f"*{_escape_glob(word)}*"
        conditions.append((f"{_FOLDED_PATH_SQL} GLOB ?", [f"*{pattern}"]))  # a quick prefilter
        # Trimming every character but the separator from the right of a path leaves its directory.
        name_sql = f"""(SELECT substr(folded, 1 + length(rtrim(folded, replace(folded, ?, ''))))
            FROM (SELECT {_FOLDED_PATH_SQL} AS folded))"""
        conditions.append((f"{name_sql} GLOB ?", [os.sep, pattern]))
    return conditions


def build_directory_conditions(text: str) -> list[Condition]:
    """Return conditions under which a file's directory path contains `text`."""
    if not text:
        return []
    pattern = _escape_glob(_fold_text(text.rstrip(os.sep)))
    return [(f"{_FOLDED_PATH_SQL} GLOB ?", [f"*{pattern}*{os.sep}*"])]


def _fold_path(path: bytes) -> str:
    return _fold_text(path.decode(errors="replace"))


def _fold_text(text: str) -> str:
    return unicodedata.normalize("NFD", text.casefold()).translate(_COMBINING_ACCENTS)


def _escape_glob(text: str) -> str:
    """Make every character of `text` but * literal in a GLOB pattern."""
    return text.replace("[", "[[]").replace("?", "[?]")
