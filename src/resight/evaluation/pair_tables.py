"""Read a user's table of related file pairs."""

import math
from pathlib import Path
from typing import NamedTuple

from resight.errors import UsageError
from resight.evaluation.name_resolution import NameResolver
from resight.evaluation.pair_columns import PairColumns, TimeColumns, parse_label
from resight.evaluation.text_tables import CODE_PAGE, TableRow, read_rows
from resight.records import Span
from resight.text import parse_time


class PairedFile(NamedTuple):
    """A file of a pair. `path` is None if `name` does not identify a known file."""

    name: str
    path: Path | None
    span: Span


class FilePair(NamedTuple):
    row: TableRow
    query: PairedFile
    match: PairedFile


def read_pairs(path: Path, resolver: NameResolver, read_times: bool = False) -> list[FilePair]:
    """Read the pairs of related files in the table at `path`.

    Titles, row numbers and rows whose label is false are skipped. A span is the whole file, unless
    `read_times` is true and the row has times.
    """
    header, rows = _split_header(read_rows(path), resolver)
    if not rows:
        raise UsageError(f"{path}: no row names two known files.")
    columns = PairColumns(header, rows, resolver.is_file_name)
    time_columns = columns.find_time_columns() if read_times else [TimeColumns()] * 2
    pairs = []
    for row in rows:
        if not _is_related(row, columns.label):
            continue
        query, match = (
            _read_file(row, name_column, times, resolver)
            for name_column, times in zip(columns.names, time_columns, strict=True)
        )
        pairs.append(FilePair(row, query, match))
    if not pairs:
        raise UsageError(f"{path}: the label of every row marks its files as unrelated.")
    return pairs


def _split_header(
    rows: list[TableRow], resolver: NameResolver
) -> tuple[TableRow | None, list[TableRow]]:
    """Return the header, if there is one, and the data rows. Titles and footers have one cell."""
    header = None
    data_rows: list[TableRow] = []
    for row in rows:
        has_file = any(map(resolver.is_file_name, row.cells))
        has_several_cells = _count_cells(row) > 1
        if header and row.cells == header.cells:  # concatenated tables repeat it
            continue
        if has_several_cells and (has_file or data_rows):
            data_rows.append(row)
        elif has_several_cells:
            # A caption above the header, or a row of units below it, has fewer cells.
            header = max(row, header or row, key=_count_cells)
        elif has_file and resolver.resolve_name(row.cells[-1], row.path.parent):
            raise row.make_error(f"expected two files, got only {row.cells[-1]!r}")
    return header, data_rows


def _count_cells(row: TableRow) -> int:
    return sum(map(bool, row.cells))


def _is_related(row: TableRow, label_column: int | None) -> bool:
    if label_column is None:
        return True
    text = row.get_cell(label_column)
    is_related = parse_label(text)
    if is_related is None:
        raise row.make_error(f"the label {text!r} is not 1, 0, true, false, yes or no")
    return is_related


def _read_file(
    row: TableRow, name_column: int, time_columns: TimeColumns, resolver: NameResolver
) -> PairedFile:
    name = row.get_cell(name_column)
    if not name:
        raise row.make_error(f"expected a file in column {name_column + 1}, got {row.cells}")
    path = resolver.resolve_name(name, row.path.parent)
    if path is None and row.encoding == CODE_PAGE and not name.isascii():
        raise row.make_error(
            f"no file is named {name!r}. The table is not in Unicode, so its letters may have "
            "been misread. Save it as CSV in UTF-8"
        )
    start = _read_time(row, time_columns.start, default=0.0)
    end = _read_time(row, time_columns.end, default=math.inf)
    return PairedFile(name, path, Span(start, end))


def _read_time(row: TableRow, column: int | None, default: float) -> float:
    """Return the seconds in `column`, or `default` if the column is absent or the cell is empty."""
    text = "" if column is None else row.get_cell(column)
    try:
        return parse_time(text) if text else default
    except UsageError as error:
        raise row.make_error(str(error)) from error
