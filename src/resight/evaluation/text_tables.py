"""Read delimited text tables that were written by hand or exported from a spreadsheet."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from resight.errors import UsageError

# Single-byte code pages cannot be told apart in a list of file names, so one is assumed.
CODE_PAGE = "cp1252"
_ENCODINGS = ["utf_8", "utf_16", CODE_PAGE]
_BYTE_ORDER_MARK = "\ufeff"
_DOS_END_OF_FILE = "\x1a"
# A comment, Excel's separator directive, and a Markdown code fence.
_IGNORED_LINE_PREFIXES = "# ", "sep=", "```"


class TableRow(NamedTuple):
    """The cells of one row, with its location for error messages."""

    path: Path
    line_number: int
    cells: list[str]
    encoding: str

    def get_cell(self, column: int) -> str:
        """Return the cell with the index `column`, or "" if the row is shorter."""
        return self.cells[column] if column < len(self.cells) else ""

    def make_error(self, message: str) -> UsageError:
        """Return an error whose `message` is prefixed with the path and the line number."""
        return UsageError(f"{self.path}, line {self.line_number}: {message}")

    def require_columns(self, min_count: int) -> None:
        """Raise `UsageError` if the row has fewer than `min_count` cells."""
        if len(self.cells) < min_count:
            raise self.make_error(f"expected {min_count} columns, got {len(self.cells)}")


class DecodedText(NamedTuple):
    text: str
    encoding: str


def read_text(path: Path) -> DecodedText:
    """Read a text file that is encoded in UTF-8, UTF-16 or Windows-1252."""
    try:
        decoded = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    if decoded is None:
        raise UsageError(f"{path}: not text. Save it as CSV in UTF-8.")
    text = str(decoded).removeprefix(_BYTE_ORDER_MARK).rstrip(_DOS_END_OF_FILE)
    return DecodedText(text, decoded.encoding)


def read_rows(path: Path, separators: str = "\t;,| ") -> list[TableRow]:
    """Read a table, stripping its cells and omitting comments, empty rows and empty columns.

    The separator is the first character of `separators` that splits at least half of the rows,
    or the first character if none does.
    """
    decoded = read_text(path)
    try:
        tables = [_parse_rows(path, decoded, separator) for separator in separators]
    except csv.Error as error:
        raise UsageError(f"{path}: not a table ({error}).") from error
    for rows in tables:
        split_row_count = sum(len(row.cells) > 1 for row in rows)
        if 2 * split_row_count >= len(rows):
            return rows
    return tables[0]


def _parse_rows(path: Path, decoded: DecodedText, separator: str) -> list[TableRow]:
    lines = io.StringIO(decoded.text, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith(_IGNORED_LINE_PREFIXES):
            rows.append(TableRow(path, reader.line_num, cells, decoded.encoding))
    return _remove_empty_columns(rows)


def _remove_empty_columns(rows: list[TableRow]) -> list[TableRow]:
    used_columns = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell})
    trimmed_rows = []
    for row in rows:
        cells = [row.cells[column] for column in used_columns if column < len(row.cells)]
        trimmed_rows.append(row._replace(cells=cells))
    return trimmed_rows
