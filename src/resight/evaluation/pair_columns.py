"""Find the columns of a pair table that hold the two files, their times and the label.

A *side* is one of a row's two files: 0 for the query and 1 for its match.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from resight.evaluation.text_tables import TableRow

_TRUE_LABELS = {"true", "t", "yes", "y", "positive"}
_FALSE_LABELS = {"false", "f", "no", "n", "negative"}
_NUMBER_PATTERN = re.compile(r"[-+]?\d+(?:[.,]\d*)?")
_TIME_PATTERN = re.compile(r"[\d:.,]*")  # also matches an empty cell
_LABEL_WORDS = {"label", "relevant", "relevance"}
_ROW_NUMBER_TITLES = {"", "#", "unnamed: 0", "index", "row", "id", "no", "no."}
_START_WORDS = {"start", "begin", "from"}
_END_WORDS = {"end", "stop", "to"}
_OTHER_UNIT_WORDS = {"frame", "frames", "ms", "msec", "millis", "milliseconds", "min", "minutes"}
_TIME_COLUMN_COUNT = 4


class TimeColumns(NamedTuple):
    """The indices of the columns with the start and end of one side. None is an absent column."""

    start: int | None = None
    end: int | None = None


class PairColumns:
    """The roles of the columns of a table, inferred from its `header` and its data `rows`.

    Attributes:
        names: The index of each side's column of file names.
        label: The index of the column that says whether a row's files are related, or None.
    """

    def __init__(
        self, header: TableRow | None, rows: list[TableRow], is_file_name: Callable[[str], bool]
    ) -> None:
        self._header = header
        self._first_row = header or rows[0]  # errors about a whole column name this row
        column_count = max(2, *(len(row.cells) for row in (self._first_row, *rows)))
        self._columns = [[row.get_cell(index) for row in rows] for index in range(column_count)]
        self._titles = self._read_titles()
        self._words = [_split_words(title) for title in self._titles]
        self.names = self._find_name_columns(is_file_name)
        self.label = self._find_label_column()

    def find_time_columns(self) -> list[TimeColumns]:
        """Return the time columns of each side: by their titles, or else in VCDB's order."""
        starts = self._find_titled_columns(_START_WORDS)
        ends = self._find_titled_columns(_END_WORDS)
        if not (starts or ends):
            return self._find_positional_time_columns()
        if len(starts) != len(ends) or len(starts) > len(self.names):
            raise self._make_time_error(starts + ends)
        for index in starts + ends:
            if self._words[index] & _OTHER_UNIT_WORDS:
                raise self._first_row.make_error(
                    f"the column {self._titles[index]!r} is not in seconds. "
                    "Convert it to seconds or h:mm:ss"
                )
        return list(
            map(TimeColumns, self._assign_sides(starts), self._assign_sides(ends), strict=True)
        )

    def _read_titles(self) -> list[str]:
        if self._header is None:
            return [""] * len(self._columns)
        titles = list(self._header.cells)
        missing_count = len(self._columns) - len(titles)
        if missing_count and titles[0] and _has_row_numbers(self._columns[0]):
            titles.insert(0, "")  # R's write.table gives the row numbers no header cell
        return titles + [""] * (len(self._columns) - len(titles))

    def _find_name_columns(self, is_file_name: Callable[[str], bool]) -> tuple[int, int]:
        indices = [index for index in range(len(self._columns)) if not self._has_other_role(index)]
        file_indices = [index for index in indices if any(map(is_file_name, self._columns[index]))]
        # Numbers can be the stems of files, but are more likely to be row numbers or times.
        text_indices = [index for index in file_indices if not self._has_only_times(index)]
        if len(text_indices) > 2:
            self._reject_third_file_column(text_indices[2], is_file_name)
        first, second, *_ = next(
            candidates
            for candidates in (text_indices, file_indices, indices, [0, 1])
            if len(candidates) > 1
        )
        if "query" in self._words[second] - self._words[first]:
            return second, first
        return first, second

    def _has_other_role(self, index: int) -> bool:
        """Return whether the title marks the column as row numbers, times or labels."""
        if self._header is None or len(self._columns) == 2:
            return False
        column = self._columns[index]
        if index == 0 and self._titles[0].lower() in _ROW_NUMBER_TITLES:
            return all(cell.isdecimal() for cell in column)
        if self._words[index] & (_START_WORDS | _END_WORDS):
            return self._has_only_times(index)
        return bool(self._words[index] & _LABEL_WORDS) and _has_only_labels(column)

    def _has_only_times(self, index: int) -> bool:
        return all(map(_TIME_PATTERN.fullmatch, self._columns[index]))

    def _reject_third_file_column(self, index: int, is_file_name: Callable[[str], bool]) -> None:
        if all(is_file_name(cell) for cell in self._columns[index] if cell):
            raise self._first_row.make_error(
                f"column {index + 1} names a third file. Give each pair of files its own row"
            )

    def _find_label_column(self) -> int | None:
        """Return the column that is titled as a label. Refuse another one that could be one."""
        if titled_indices := self._find_titled_columns(_LABEL_WORDS):
            return titled_indices[0]
        other_indices = self._list_other_columns()
        if len(other_indices) == _TIME_COLUMN_COUNT and not self._header:
            return None
        for index in other_indices:
            values = {cell.lower() for cell in self._columns[index]}
            negative_values = values & {"0", "-1", *_FALSE_LABELS}
            is_binary = values - negative_values <= {"", "1", *_TRUE_LABELS}
            is_time = self._words[index] & (_START_WORDS | _END_WORDS)
            if negative_values and is_binary and not is_time:
                raise self._first_row.make_error(
                    f"column {index + 1} holds {min(negative_values)!r}, which may mark unrelated "
                    "files. If it does, give the column the title 'label'; otherwise remove it"
                )
        return None

    def _list_other_columns(self) -> list[int]:
        """Return the columns to the right of the names."""
        return list(range(max(self.names) + 1, len(self._columns)))

    def _find_titled_columns(self, words: set[str]) -> list[int]:
        """Return the columns, other than the names, whose title has one of `words`."""
        indices = (index for index, title_words in enumerate(self._words) if title_words & words)
        return [index for index in indices if index not in self.names]

    def _find_positional_time_columns(self) -> list[TimeColumns]:
        indices = [index for index in self._list_other_columns() if index != self.label]
        indices = [index for index in indices if any(map(_has_digit, self._columns[index]))]
        if len(indices) >= _TIME_COLUMN_COUNT:
            sides = [TimeColumns(*indices[:2]), TimeColumns(*indices[2:4])]
            return sides if self.names[0] < self.names[1] else sides[::-1]
        if len(indices) > 1 and not self._header:
            raise self._make_time_error(indices)
        return [TimeColumns(), TimeColumns()]

    def _assign_sides(self, indices: list[int]) -> list[int | None]:
        """Return the column of each side, among the one or two time columns `indices`.

        A title belongs to the side whose own title it shares a word with. Otherwise the titles
        are sorted, as "start_a" and "start_b" are, and follow the order of the name columns.
        """
        first_words, second_words = (self._words[index] for index in self.names)
        columns: list[int | None] = []
        for words in (first_words - second_words, second_words - first_words):
            matches = [index for index in indices if self._words[index] & words]
            columns.append(matches[0] if len(matches) == 1 else None)
        unassigned = [index for index in indices if index not in columns]
        if not unassigned:
            return columns
        if len(indices) == 1:
            raise self._make_time_error(indices)
        # pandas renames a repeated title to "start.1", which is not the start of "video1".
        is_renamed = self._titles[indices[1]] == f"{self._titles[indices[0]]}.1"
        if len(unassigned) == 1 and not is_renamed:
            return [unassigned[0] if column is None else column for column in columns]
        ordered = sorted(indices, key=self._get_sort_key)
        return [*ordered] if self.names[0] < self.names[1] else [*reversed(ordered)]

    def _get_sort_key(self, index: int) -> list[str]:
        return sorted(word for word in self._words[index] if len(word) == 1)

    def _make_time_error(self, indices: list[int]) -> Exception:
        numbers = ", ".join(str(index + 1) for index in sorted(indices))
        return self._first_row.make_error(
            f"the times in columns {numbers} are ambiguous. "
            "Use four columns with the titles start_a, end_a, start_b and end_b"
        )


def parse_label(text: str) -> bool | None:
    """Return whether the label `text` marks two files as related, or None if it is not a label."""
    if _NUMBER_PATTERN.fullmatch(text):
        return float(text.replace(",", ".")) > 0
    if text.lower() in _TRUE_LABELS | _FALSE_LABELS:
        return text.lower() in _TRUE_LABELS
    return None


def _has_only_labels(column: list[str]) -> bool:
    return all(parse_label(cell) is not None for cell in column)


def _has_row_numbers(column: list[str]) -> bool:
    return column == [str(number) for number in range(1, len(column) + 1)]


def _has_digit(text: str) -> bool:
    return any(character.isdecimal() for character in text)


def _split_words(title: str) -> set[str]:
    """Return the lower-case words and numbers of a title such as "queryStart" or "end_2"."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", title)}
