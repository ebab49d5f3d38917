"""Finds the header of a CSV file and streams selected columns from the rows under it."""

import csv
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Integer

from secondsight.core.errors import InputError
from secondsight.measures.trials.categorical import Categorical

MAX_FILE_BYTES = 256 * 2**20
MAX_ROW_COUNT = 5_000_000
MAX_LINE_LENGTH = 2**20
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 200
_HEADER_MATCH_COUNT = 3  # a row that contains this many selected column names is a header
_build_reader = partial(csv.reader, skipinitialspace=True)


class _HeaderCandidate(NamedTuple):
    delimiter: str
    line_number: int
    """The row's last line."""
    cells: list[str]


@contextmanager
def open_table(path: Path, score_header: Callable[[list[str]], int]) -> Iterator["CsvTable"]:
    """Open a UTF-8 CSV file whose header is the early row with the highest `score_header`."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"the file exceeds {MAX_FILE_BYTES // 2**20} MB; split it by subject")
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = iter(lambda: file.readline(MAX_LINE_LENGTH + 1), "")
            yield CsvTable(_check_line_lengths(lines), score_header)
    except UnicodeDecodeError:
        raise InputError('the file is not UTF-8 text; save it as "CSV UTF-8"') from None


class CsvTable:
    """A parsed `header`, and a single-use stream of the rows under it."""

    def __init__(self, lines: Iterator[str], score_header: Callable[[list[str]], int]) -> None:
        first_lines = list(islice(lines, _HEADER_SEARCH_LINES))
        best = max(
            _list_header_candidates(first_lines),
            key=lambda row: (score_header(row.cells), -row.line_number, len(row.cells)),
            default=None,
        )
        if best is None:
            raise InputError("the file is empty")
        self._delimiter = best.delimiter
        self._header_line_number = best.line_number
        self.header = best.cells
        while not self.header[-1]:
            self.header.pop()
        self._lines = chain(first_lines[self._header_line_number :], lines)

    def read_columns(
        self, column_indexes: Collection[int]
    ) -> tuple[dict[int, Categorical], Integer[np.ndarray, "rows"]]:
        """Return the columns at `column_indexes`, and each row's line number.

        Blank rows and repeats of the header are skipped.
        """
        builders: list[tuple[int, defaultdict[str, int], array[int]]] = [
            (index, defaultdict(count().__next__), array("i")) for index in column_indexes
        ]
        names = {self.header[index] for index in column_indexes}
        line_numbers = array("i")
        for line_number, row in self._iterate_rows():
            if len(row) != len(self.header):
                row = self._resize_row(row, line_number)
            if not names.isdisjoint(row) and self._is_header(row, names, line_number):
                continue
            if len(line_numbers) == MAX_ROW_COUNT:
                raise InputError(f"the file exceeds {MAX_ROW_COUNT:,} rows; split it by subject")
            line_numbers.append(line_number)
            for index, value_indexes, indexes in builders:
                indexes.append(value_indexes[row[index].strip()])
        if not line_numbers:
            raise InputError("there are no rows under the header")
        columns = {
            index: Categorical(list(value_indexes), np.asarray(indexes))
            for index, value_indexes, indexes in builders
        }
        return columns, np.asarray(line_numbers)

    def _iterate_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line number and the cells of each row that is not blank."""
        row_lines: list[str] = []

        def record_lines() -> Iterator[str]:
            for line in self._lines:
                row_lines.append(line)
                yield line

        line_number = self._header_line_number + 1
        try:
            for row in _build_reader(record_lines(), delimiter=self._delimiter, strict=True):
                if len(row_lines) > 1:
                    self._check_multiline_row(row_lines, line_number)
                if "".join(row).strip():
                    yield line_number, row
                line_number += len(row_lines)
                row_lines.clear()
        except csv.Error as error:
            raise InputError(
                f"line {line_number} is not valid CSV, possibly because of a stray quote: {error}"
            ) from None

    def _check_multiline_row(self, lines: list[str], line_number: int) -> None:
        """Reject two stray quotes, which are valid CSV but merge the rows between them."""
        if sum(line.count(self._delimiter) >= len(self.header) - 1 for line in lines) > 1:
            raise InputError(
                f"a quoted cell spans the rows on lines {line_number} to "
                f"{line_number + len(lines) - 1}; remove the stray quote on each of those two lines"
            )

    def _resize_row(self, row: list[str], line_number: int) -> list[str]:
        width = len(self.header)
        if "".join(row[width:]).strip():
            raise InputError(
                f"line {line_number} has more cells than the header's {width}; a cell that "
                f"contains {self._delimiter!r} needs quotes"
            )
        return row[:width] + [""] * (width - len(row))

    def _is_header(self, row: list[str], names: set[str], line_number: int) -> bool:
        # Concatenated files repeat their byte-order mark along with their header.
        cells = [cell.removeprefix("\ufeff").strip() for cell in row]
        if cells != self.header and len(names.intersection(cells)) >= _HEADER_MATCH_COUNT:
            raise InputError(
                f"line {line_number} is a header with different columns; pass each table as a "
                "separate file"
            )
        return cells == self.header


def _list_header_candidates(lines: list[str]) -> Iterator[_HeaderCandidate]:
    """Yield each row that is not blank, under each delimiter."""
    for delimiter in _DELIMITERS:
        reader = _build_reader(lines, delimiter=delimiter)
        with suppress(csv.Error):
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield _HeaderCandidate(delimiter, reader.line_num, cells)


def _check_line_lengths(lines: Iterable[str]) -> Iterator[str]:
    for line_number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(f"line {line_number} exceeds {MAX_LINE_LENGTH:,} characters")
        yield line
