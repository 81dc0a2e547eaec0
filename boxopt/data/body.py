"""Reading the rows below the header in batches, without blank rows, comments or a footer."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from boxopt.columns.cells import any_number, clean, is_missing_value, is_value, parse_number
from boxopt.columns.table import Batch, Table, quoted
from boxopt.data.table import batch_rows
from boxopt.display.numbers import counted
from boxopt.errors import InputError

# A row's line in the file, and its cells.
Row = tuple[int, list[Any]]

_MAX_FOOTER_ROWS = 30
# Holding a list for each row of a batch would set off the garbage collector, which doubles the time.
_CHUNK_ROWS = 100
_TOTAL = re.compile(
    r"(((grand|sub)[ -]?)?totals?|total (général|general|geral)|totale( complessivo)?|(eind)?totaal"
    r"|(gesamt|end)?summe|(ins)?gesamt|gesamtergebnis|合计|合計|总计|総計|итого)( \(.*\))?",
    re.I,
)
# These may be levels, so they mark a footer only in a row that has gaps.
_STATISTIC = re.compile(r"sum|average|mean|median|count|min|max", re.I)


@dataclass
class Body:
    """Reads the data rows, which start at `first_line` and span the columns from `left` up to `right`."""

    table: Table
    first_line: int
    left: int
    right: int
    header: list[str]
    starts_with_values: bool
    first_short_line: int = 0
    only_batch: Batch | None = None
    """A table of one batch is kept, so that looking ahead does not split it again."""

    def batches(self, rows: Iterator[Row]) -> Iterator[Batch]:
        if self.only_batch:
            return iter([self.only_batch])
        return self._batches(self._rows(rows))

    def _batches(self, body: Iterator[Row]) -> Iterator[Batch]:
        size = batch_rows(self.right, self.table.row_bytes)
        lines: list[int] = []
        cells: list[Any] = []
        is_first = True
        # The last rows are held back until it is known whether they end the file.
        held = list(islice(body, _MAX_FOOTER_ROWS))
        while chunk := list(islice(body, min(_CHUNK_ROWS, size - len(lines)))):
            held += chunk
            self._extend(lines, cells, held[: len(chunk)])
            del held[: len(chunk)]
            if len(lines) == size:
                yield self._batch(lines, cells)
                lines, cells, is_first = [], [], False
        margin, width = [""] * self.left, self.right - self.left
        last = [(line, margin + cells[at * width : (at + 1) * width]) for at, line in enumerate(lines)] + held
        self._drop_footer(last)
        self._extend(lines, cells, last[len(lines) :])
        if self.first_short_line:
            self.table.note(
                f"Some rows have fewer cells than the table has columns, first on {self.table.line_word} "
                f"{self.first_short_line}; the cells they lack were read as missing."
            )
        if lines:
            batch = self._batch(lines, cells)
            self.only_batch = batch if is_first else None
            yield batch

    def _rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        left, header = self.left, self.header
        first_name = header[left] if len(header) > left and self.right - left > 1 else None
        for row in rows:
            line, cells = row
            if line < self.first_line:
                continue
            first = cells[left] if len(cells) > left else ""
            if isinstance(first, str):
                first = first.strip().lstrip("\ufeff")
                # In a table of one column, an empty cell is a missing value rather than a blank row.
                if not first and not any(map(clean, cells)) and (self.right - left > 1 or not cells):
                    continue
                if first == first_name and [clean(cell) for cell in cells] == header:
                    self.table.note("Skipped rows that repeat the header.")
                    continue
                if len(cells) == 1 < self.right and first.startswith("#"):
                    self.table.note("Skipped comment lines that start with #.")
                    continue
            yield row

    def _extend(self, lines: list[int], cells: list[Any], rows: list[Row]) -> None:
        """Add rows to a batch, whose cells are one flat list."""
        whole = -1 if self.left else self.right
        for line, row in rows:
            lines.append(line)
            cells += row if len(row) == whole else self._pad_or_trim(line, row)

    def _batch(self, lines: list[int], cells: list[Any]) -> Batch:
        grid = np.fromiter(cells, dtype=object, count=len(cells))
        return Batch(lines, list(grid.reshape(len(lines), self.right - self.left).T))

    def _pad_or_trim(self, line: int, cells: list[Any]) -> list[Any]:
        outside = [cell for cell in cells[: self.left] + cells[self.right :] if cell != "" and clean(cell)]
        if outside:
            raise InputError(
                f"{self.table.source}, {self.table.line_word} {line} has more cells than the table's "
                f"{counted(self.right - self.left, 'column')} ({quoted(outside[0])} is left over); "
                "name every column, one of row names too, and put quotes round cells that hold the separator"
            )
        if len(cells) < self.right:
            self.first_short_line = self.first_short_line or line
        return (cells + [""] * (self.right - len(cells)))[self.left : self.right]

    def _drop_footer(self, rows: list[Row]) -> None:
        end = len(rows)
        while end > max(1, len(rows) - _MAX_FOOTER_ROWS) and self._is_footer(rows, end - 1):
            end -= 1
        if end < len(rows):
            line, cells = rows[end]
            start = first_filled([clean(cell) for cell in cells])
            self.table.note(
                f"Skipped {counted(len(rows) - end, self.table.line_word)} below the table, "
                f"from {quoted(start)} on {self.table.line_word} {line}."
            )
            del rows[end:]

    def _is_footer(self, rows: list[Row], at: int) -> bool:
        row = [clean(cell) for cell in rows[at][1]]
        first = first_filled(row)
        if self.right - self.left == 1 or is_missing_value(first) or is_value(first):
            return False
        position = row.index(first)
        if any(position < len(cells) and cells[position] == first for _, cells in rows[:at]):
            return False
        word, has_gaps = first.rstrip(": "), count_filled(row) < self.right - self.left
        if _TOTAL.fullmatch(word) or (_STATISTIC.fullmatch(word) and has_gaps):
            return _may_summarise(
                word.lower(), row, [cells for _, cells in rows[:at][-2 * _MAX_FOOTER_ROWS :]]
            )
        if position > self.left or count_filled(row) > max(1, min(2, (self.right - self.left - 1) // 2)):
            return False
        follows_gap = rows[at][0] > rows[at - 1][0] + 1
        is_remark = ":" in first or len(first.split()) > 2
        return (
            len(row) < self.right
            or follows_gap
            or is_remark
            or (self.starts_with_values and count_filled(row) == 1)
        )


def _may_summarise(word: str, row: list[str], above: list[list[Any]]) -> bool:
    """Whether the row's numbers fit its word, unlike those of a person named Max or a firm named Total."""
    above = [cells for cells in above if not _is_summary(first_filled(list(map(clean, cells))))]
    for position, cell in enumerate(row):
        others = [clean(cells[position]) for cells in above if position < len(cells)]
        if any_number(cell) is None:
            if cell in others and not is_missing_value(cell) and all(row):
                return False
            continue
        # Whichever the decimal mark is, it is the same in the whole column.
        fits = False
        for mark in ".,":
            values = [other.value for text in others if (other := parse_number(text, mark))]
            if number := parse_number(cell, mark):
                limits = {
                    "max": number.value >= max(values, default=-math.inf),
                    "min": number.value <= min(values, default=math.inf),
                }
                fits = fits or limits.get(word, True)
        if not fits:
            return False
    return True


def _is_summary(text: str) -> bool:
    return bool(_TOTAL.fullmatch(text.rstrip(": ")) or _STATISTIC.fullmatch(text.rstrip(": ")))


def count_filled(row: list[str]) -> int:
    return len(row) - row.count("")


def first_filled(row: list[str]) -> str:
    return next((cell for cell in row if cell), "")
