"""The rows below the header, as batches. Blank rows, comments and a footer are no records."""

from __future__ import annotations

import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boxopt.errors import InputError
from boxopt.runtime.text import counted
from boxopt.tables.cells import clean, is_missing_value, is_value
from boxopt.tables.table import Batch, Table, quoted

# A row's line in the file, and its cells.
Row = tuple[int, list[Any]]

_MAX_FOOTER_ROWS = 30
_MIN_SPACED_ROWS = 3
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\ufeff\u200b'"
_TOTAL = re.compile(
    r"(((grand|sub)[ -]?)?totals?|total (général|general|geral)|totale( complessivo)?|(eind)?totaal"
    r"|(gesamt|end)?summe|(ins)?gesamt|gesamtergebnis|合计|合計|总计|総計|итого)( \(.*\))?",
    re.I,
)
_STATISTIC = re.compile(r"sum|average|mean|median|count|min|max", re.I)


class Chunk(NamedTuple):
    """Consecutive rows. If they are all of one length, they may also come as `lines` and Arrow `columns`."""

    rows: Iterable[Row]
    lines: Sequence[int] = ()
    columns: Sequence[pa.Array] = ()


@dataclass
class Body:
    """Reads the records, which span the columns from `left` up to `right`.

    `value_columns` hold numbers or dates, and `first_cells` counts what the first rows begin with.
    """

    table: Table
    left: int
    right: int
    header: list[str]
    value_columns: Collection[int]
    first_cells: Counter[str]
    _has_short_rows: bool = False

    def batches(self, chunks: Iterator[Chunk]) -> Iterator[Batch]:
        # Rows that look like a footer are held back until it is known whether they end the file.
        held: list[Row] = []
        empty: list[Row] = []
        last_line, is_single = 0, self.right - self.left == 1
        for chunk in chunks:
            if chunk.columns and not (held or empty) and self._has_only_records(chunk.columns):
                last_line = chunk.lines[-1]
                columns = chunk.columns[self.left : self.right]
                yield Batch(
                    chunk.lines, [each if is_text(each) else each.to_numpy(False) for each in columns]
                )
                continue
            filled, blank = self._sorted(chunk.rows, is_single)
            rows, empty = held + filled, empty + blank
            end = self._footer_start(rows, last_line)
            rows, held = rows[:end], rows[end:]
            last_line = rows[-1][0] if rows else last_line
            # In a table of one column, a blank line is an empty cell only if a record follows.
            n_above = bisect(empty, (last_line if is_single else held[0][0] if held else math.inf,))
            rows, empty = sorted(rows + empty[:n_above]), empty[n_above:]
            if rows:
                yield self.batch(rows)
        if held:
            self.table.note(
                f"Set aside {counted(len(held), self.table.line_word)} below the table as totals or remarks, "
                f"from {quoted(first_filled(list(map(clean, held[0][1]))))} "
                f"on {self.table.line_word} {held[0][0]}."
            )
            rows = sorted([(line, self._footer_cells(cells)) for line, cells in held] + empty)
            runs = groupby(rows, key=lambda row: any(row[1]) and row[0])
            self.table.footer = [self.batch(run) for _, run in runs]

    def _has_only_records(self, columns: Sequence[pa.Array]) -> bool:
        """A test of whole columns, which spares nearly every chunk the tests of each row."""
        margins = [*columns[: self.left], *columns[self.right :]]
        if len(columns) < self.right or any(column.null_count < len(column) for column in margins):
            return False
        first, header = columns[self.left], self.header[self.left :]
        if not is_text(first) and not first.null_count:
            return True
        if header and is_text(first) and pc.equal(pc.utf8_trim(first, _PADDING), header[0]).true_count:
            return False
        is_blank = np.ones(len(first), dtype=bool)
        for column in columns[self.left : self.right]:
            if not is_blank.any():
                break
            is_empty = pc.equal(pc.utf8_trim(column, _PADDING), "") if is_text(column) else column.is_null()
            is_blank &= np.asarray(is_empty.fill_null(True))
        last = [clean(column[-1].as_py()) for column in columns]
        return not is_blank.any() and not self._is_footer(last, follows_gap=False)

    def _sorted(self, rows: Iterable[Row], is_single: bool) -> tuple[list[Row], list[Row]]:
        """The rows that hold something, and the empty ones that count as rows."""
        filled: list[Row] = []
        blank: list[Row] = []
        no_cells = [""] * self.right
        for line, cells in rows:
            first = cells[self.left] if len(cells) > self.left else ""
            first = str(first).strip().lstrip("\ufeff")
            if is_single:
                (filled if cells else blank).append((line, cells or no_cells))
            elif not first and (cells == no_cells or not any(map(clean, cells))):
                if len(cells) > 1 and self.table.keeps_empty_rows:
                    self.table.note("Rows with no cell filled were read as rows of missing values.")
                    blank.append((line, no_cells))
            elif [first] == self.header[self.left : self.left + 1] and list(map(clean, cells)) == self.header:
                self.table.note("Skipped rows that repeat the header.")
            elif len(cells) == 1 and first.startswith("#"):
                self.table.note("Skipped comment lines that start with #.")
            else:
                filled.append((line, cells))
        return filled, [] if is_single and _is_double_spaced(filled, blank) else blank

    def batch(self, rows: Iterable[Row]) -> Batch:
        lines, cells = zip(*((line, self._fitted(line, cells)) for line, cells in rows), strict=True)
        columns = list(np.array(cells, dtype=object).T)
        if self.table.separator:
            columns = [pa.array(column, pa.string(), mask=column == "") for column in columns]
        return Batch(lines, columns)

    def _fitted(self, line: int, cells: list[Any]) -> list[Any]:
        if len(cells) == self.right and not self.left:
            return cells
        where = f"{self.table.line_word} {line}"
        if outside := list(filter(clean, cells[: self.left] + cells[self.right :])):
            raise InputError(
                f"{self.table.source}, {where} has more cells than the table's "
                f"{counted(self.right - self.left, 'column')} ({quoted(outside[0])} is left over); "
                "name every column, one of row names too, and put quotes round cells that hold the separator"
            )
        if len(cells) < self.right and not self._has_short_rows:
            self._has_short_rows = True
            self.table.note(
                f"Some rows have fewer cells than the table has columns, first on {where}; "
                "the cells they lack were read as missing."
            )
        return (cells + [""] * self.right)[self.left : self.right]

    def _footer_cells(self, cells: list[Any]) -> list[Any]:
        """A remark may start in the margin, left of the table."""
        start = 0 if any(map(clean, cells[: self.left])) else self.left
        return ([""] * self.left + cells[start:] + [""] * self.right)[: self.right]

    def _footer_start(self, rows: list[Row], line_before: int) -> int:
        start = len(rows)
        while start > max(0, len(rows) - _MAX_FOOTER_ROWS):
            (line, cells), above = rows[start - 1], rows[start - 2][0] if start > 1 else line_before
            if not above or not self._is_footer(list(map(clean, cells)), follows_gap=line > above + 1):
                break
            start -= 1
        # With no other summary beside it, Max is more likely a name.
        is_name = start == len(rows) - 1 and first_filled(list(map(clean, rows[start][1]))) in ("Max", "Min")
        return start + (is_name and self.left not in self.value_columns)

    def _is_footer(self, row: list[str], follows_gap: bool) -> bool:
        """Whether a row starts with a word that is no level, and is either a summary or a remark."""
        first, width = first_filled(row), self.right - self.left
        if width == 1 or is_missing_value(first) or is_value(first) or self.first_cells[first] > 1:
            return False
        if any(row[self.right :]):
            return False
        at, word, n_filled = row.index(first), first.rstrip(": "), count_filled(row)
        is_misplaced = at in self.value_columns or at < self.left
        lacks_last = not any(row[self.right - 1 :])
        if _TOTAL.fullmatch(word) or (_STATISTIC.fullmatch(word) and (is_misplaced or lacks_last)):
            return n_filled < width or all(is_value(cell) or is_missing_value(cell) for cell in row[at + 1 :])
        if at > self.left or n_filled > (2 if width > 4 else 1):
            return False
        is_alone = n_filled == 1 and (is_misplaced or len(row) < self.right)
        return is_alone or follows_gap or ": " in f"{first} " or (is_misplaced and len(row) < self.right)


def _is_double_spaced(filled: list[Row], blank: list[Row]) -> bool:
    lines = [line for line, _ in filled]
    if len(lines) >= _MIN_SPACED_ROWS:
        return set(np.diff(lines)) == {2}
    return {line for line, _ in blank} == {line + step for line in lines for step in (-1, 1)}


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type)


def count_filled(row: list[str]) -> int:
    return len(row) - row.count("")


def first_filled(row: list[str]) -> str:
    return next((cell for cell in row if cell), "")
