"""Terminal and file output.

Results go to standard output, and status messages to standard error. Control characters are
escaped, so that a file name cannot inject terminal commands.
"""

import csv
import io
import json
import os
import sys
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from resight.errors import UsageError
from resight.files.paths import write_atomically
from resight.records import to_json_value
from resight.text import escape_control_characters

_FORMULA_PREFIXES = "=", "+", "-", "@"
_REPORT_SIGNATURE = b"<title>resight: "
_REPORT_HEADER_BYTES = 512


def print_line(text: str = "") -> None:
    """Print a line of results, escaping the characters that the console cannot encode."""
    encoding = sys.stdout.encoding
    encoded_text = escape_control_characters(text).encode(encoding, "backslashreplace")
    print(encoded_text.decode(encoding), flush=True)


def print_status(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(to_json_value(value)), flush=True)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns. Cells are never wrapped or truncated, so paths can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        print_line("  ".join(cells).rstrip())


def format_path(path: Path) -> str:
    """Return `path` relative to the working directory if it is below it, or else unchanged."""
    working_directory = Path.cwd()
    if path.is_relative_to(working_directory):
        return str(path.relative_to(working_directory))
    return str(path)


class CsvPrinter:
    """Prints CSV in UTF-8, regardless of the console's code page."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._has_printed_header = False

    def print_rows(self, rows: Iterable[Mapping[str, object]]) -> None:
        """Print `rows`, preceded by the header on the first call."""
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        if not self._has_printed_header:
            writer.writerow(self._columns)
            self._has_printed_header = True
        for row in rows:
            writer.writerow(_escape_cell(row.get(column)) for column in self._columns)
        sys.stdout.buffer.write(buffer.getvalue().encode())
        sys.stdout.buffer.flush()


def _escape_cell(value: object) -> object:
    """Escape text, with a leading apostrophe if a spreadsheet would evaluate it as a formula."""
    if not isinstance(value, str):
        return value
    prefix = "'" if value.lstrip().startswith(_FORMULA_PREFIXES) else ""
    return prefix + escape_control_characters(value)


@contextmanager
def open_output_file(path: Path | None) -> Generator[BinaryIO | None]:
    """Yield a buffer that is written atomically to `path` on success, or None without a `path`.

    Only an earlier HTML report is overwritten, because any other file may be the user's media.
    """
    if path is None:
        yield None
        return
    if os.path.lexists(path) and not _is_report(path):
        raise UsageError(f"The output file {path} already exists. Choose another name.")
    buffer = io.BytesIO()
    yield buffer
    write_atomically(path, buffer.getbuffer())


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return _REPORT_SIGNATURE in stream.read(_REPORT_HEADER_BYTES)
