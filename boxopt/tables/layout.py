"""Finding the table among the rows of a text file or a sheet: its header, its records and its footer."""

from __future__ import annotations

import math
import re
import sys
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby, pairwise, takewhile, zip_longest
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boxopt.errors import InputError
from boxopt.features import Name, normalise_name
from boxopt.runtime.text import counted
from boxopt.tables.cells import clean, is_missing_value, is_value, spelling_key
from boxopt.tables.table import (
    BATCH_BYTES,
    Batch,
    FileStyle,
    Table,
    check_width,
    listed,
    quoted,
    unique_names,
)

# A row's line in the file, and its cells.
Row = tuple[int, list[Any]]
ReadRows = Callable[[], Iterator[Row]]
# The header's rows, of which there may be none, the names that they give, and the rows below.
_Head = tuple[list[Row], list[str], "_Sample"]

_SAMPLE_CELLS = 20_000
_SAMPLE_ROWS = 300
_FIRST_YEAR = 1900
_MAX_HEADER_ROWS = 4
# Below this, a level that occurs once says nothing.
_MIN_ROWS_FOR_LEVELS = 20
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


def find_body(table: Table, read_rows: ReadRows, style: FileStyle, expected: Sequence[Name]) -> Body:
    """Name the table's columns, from its first rows alone. A sheet has no separator."""
    stated = _stated_head(table, read_rows, style, expected)
    header, names, sample = stated or _detected_head(table, read_rows, style.header, expected)
    names = _aligned(table, [" ".join(name.splitlines()) for name in names], sample.rows) if header else []
    rows = [names, *sample.rows]
    rows = list(filter(sample.is_table_row, rows)) or list(filter(None, rows))
    usual_width = Counter(map(len, rows)).most_common(1)[0][0]
    left = min(next((at for at, cell in enumerate(row) if cell), len(row)) for row in rows)
    # Cells beyond the header's own separators are a fault of their row, not a column.
    right = min(max(map(_filled_width, [names, *rows])), len(names) or usual_width)

    table.names = unique_names((names + [""] * right)[left:right], table.note)
    table.has_header = bool(header)
    table.has_row_names = names[left : left + 1] == [""] and all(names[left + 1 : right])
    if header and not style.header_rows:
        for line, row in zip(sample.lines, sample.rows[:2], strict=False):
            option = f"--header-rows {header[0][0]}-{line}"
            advice = f"if {table.line_word} {line} is part of the header, pass {option}"
            if line == sample.lines[0] and _count_unclear(names[left:right], right - left):
                table.note(f"Some columns have no name of their own; {advice}.")
            if len(sample.rows) >= _MIN_ROWS_FOR_LEVELS and not sample.is_like_data(row):
                table.header_advice[line] = f"; {advice}"
    # Empty rows may lie between the header and the first row of the sample.
    above = header[-1][0] if header else sample.lines[0] - 1
    first_line = next((line for line, _ in read_rows() if line > above), sys.maxsize)
    return Body(table, left, right, first_line, usual_width, header[0][1] if header else [], sample)


def _stated_head(
    table: Table, read_rows: ReadRows, style: FileStyle, expected: Sequence[Name]
) -> _Head | None:
    """The header on the lines that the user gives, or else where a model had it, if it looks the same."""
    if not (lines := style.header_rows or (style.kept_header_rows if style.header is None else None)):
        return None
    (first, last), span = lines, _span(*lines)
    above = takewhile(lambda row: row[0] <= last, read_rows())
    header = _first_rows(table, (row for row in above if row[0] >= first))
    below = _first_rows(table, (row for row in read_rows() if row[0] > last))
    if not (header and below):
        if style.header_rows:
            raise InputError(f"{table.source} has no header with rows below it at --header-rows {span}")
        return None
    sample, rows = _Sample(below), [cells for _, cells in header]
    names = _joined_names(rows)
    if not style.header_rows:
        has_data = _has_names(rows[0], expected) and any(map(sample.is_like_data, rows[1:]))
        if has_data or not _has_names(names, expected):
            return None
        table.note(f"The header was taken from {table.line_word} {span}, as in training.")
    return [*header, (last, [])], names, sample  # Its last line may be blank.


def _detected_head(
    table: Table, read_rows: ReadRows, has_header: bool | None, expected: Sequence[Name]
) -> _Head:
    if not (rows := _first_rows(table, read_rows())):
        raise InputError(f"{table.source} is empty")
    sample, word = _Sample(rows), table.line_word
    header_at, body_at = sample.locate(has_header, expected)
    top, names, how = header_at, sample.rows[header_at], ""
    if body_at > header_at + 1:
        skipped = _span(sample.lines[header_at + 1], sample.lines[body_at - 1])
        how = f"Skipped {word} {skipped} as units or headings rather than data"
    if body_at > header_at and not (expected and _has_names(names, expected)):
        width = max(map(_filled_width, sample.rows[header_at : body_at + 1]))
        start = header_at - (header_at > 0 and sample.is_heading(header_at - 1))
        joined = _joined_names(sample.rows[start:body_at], header_at - start)
        if _count_unclear(joined, width) < _count_unclear(names, width):
            top, names, span = start, joined, _span(sample.lines[start], sample.lines[body_at - 1])
            how = f"Joined {word}s {span} into the names {listed(names, limit=4)}"
    if top:
        table.note(
            f"Skipped {counted(top, word)} above the table, from {quoted(_first_filled(sample.rows[0]))}. "
            "If the header is elsewhere, pass --header-rows."
        )
    if how:
        table.note(f"{how}; if that is wrong, pass --header-rows {sample.lines[header_at]}.")
    if body_at == header_at and has_header is None:
        table.note(
            "No header row was found, so the columns are named column1, column2, ...; "
            "if there is one, pass --header."
        )
    del sample.lines[:body_at], sample.rows[:body_at]
    return rows[top:body_at], names, sample


def _first_rows(table: Table, rows: Iterator[Row]) -> list[Row]:
    """A sample of the rows that are not blank, cleaned."""
    found, size = list[Row](), 0
    for line, cells in rows:
        check_width(table.source, len(cells))
        if _count_filled(cells) and any(row := list(map(clean, cells))):
            found.append((line, row))
            size += sum(map(len, row))
            if len(found) >= min(_SAMPLE_ROWS, max(20, _SAMPLE_CELLS // len(row))) or size > BATCH_BYTES:
                break
    return found


def _joined_names(rows: Sequence[list[str]], main: int | None = None) -> list[str]:
    """Names such as "Inlet temp", from a heading that spans columns and the names below it.

    A name in the `main` row that is that column's alone is left as it is. With no `main` row, the first is
    used alone if it names every column.
    """
    columns = [list(cells) for cells in zip_longest(*rows, fillvalue="")]
    first = [cells[0] for cells in columns if any(cells)]
    if main is None and "" not in first and len(set(first)) == len(first):
        return rows[0]
    for at, cells in enumerate(columns[1:], start=1):
        for level in range(len(rows) - 1):
            if not cells[level] and any(cells[level + 1 :]) and any(columns[at - 1][level + 1 :]):
                cells[level] = columns[at - 1][level]
    counts = Counter(cells[main] for cells in columns) if main is not None else Counter()
    return [
        cells[main]
        if main is not None and cells[main] and counts[cells[main]] == 1
        else " ".join(dict.fromkeys(filter(None, cells)))
        for cells in columns
    ]


def _count_unclear(names: list[str], width: int) -> int:
    """How many columns lack a name of their own. The first often has none, above row numbers."""
    names = (names + [""] * width)[:width]
    counts = Counter(names)
    return sum(counts[name] > 1 if name else at > 0 for at, name in enumerate(names))


def _aligned(table: Table, names: list[str], body: list[list[str]]) -> list[str]:
    """The names without a comment sign before them, and with a blank for R's row names."""
    if names[0] == "#" and body and len(names) == len(body[0]) + 1:
        return names[1:]
    if names[0].startswith("# ") and not names[0].lower().startswith("# of "):
        names = [names[0][2:], *names[1:]]
    is_short = all(len(row) == len(names) + 1 for row in body) and any(row[-1] for row in body)
    # Among commas, a whole number before the rest may be the start of a number with a decimal comma.
    are_names = all(
        row[0] == str(at) or not is_value(row[0]) or (table.separator != "," and row[0].isdecimal())
        for at, row in enumerate(body, start=1)
    )
    if is_short and are_names and len({row[0] for row in body}) == len(body) > 2:
        table.note("The header is one name short, so the first column was taken for row names.")
        return ["", *names]
    return names


def _has_names(names: list[str], expected: Sequence[Name]) -> bool:
    return set(map(normalise_name, expected)) <= set(map(normalise_name, unique_names(names, lambda _: None)))


def _span(first: int, last: int) -> str:
    return f"{first}-{last}" if last > first else str(first)


class _Sample:
    """The first rows that are not blank, and the columns in which they hold numbers or dates."""

    def __init__(self, rows: list[Row]) -> None:
        self.lines, self.rows = [line for line, _ in rows], [cells for _, cells in rows]
        self.typical_width = median_high([fill for fill in map(_count_filled, self.rows) if fill > 1] or [1])
        if sum(_count_filled(row) > 1 for row in self.rows) < len(self.rows) / 10:
            self.typical_width = 1
        table_rows = [row for row in self.rows if self.is_table_row(row)]
        self._is_value = cache(is_value)
        # The later cells of the columns of numbers or dates, and of the others.
        self.value_columns, self._levels = dict[int, Counter[str]](), dict[int, Counter[str]]()
        for at, cells in enumerate(zip_longest(*table_rows[len(table_rows) // 2 :], fillvalue="")):
            if seen := Counter(cell for cell in cells if not is_missing_value(cell)):
                has_values = 2 * sum(map(self._is_value, seen.elements())) > seen.total()
                (self.value_columns if has_values else self._levels)[at] = seen

    def is_table_row(self, row: list[str]) -> bool:
        """Whether the row fills more than half the typical width, unlike a title or a remark."""
        return 2 * _count_filled(row) > self.typical_width

    def locate(self, header: bool | None, expected: Sequence[Name]) -> tuple[int, int]:
        """The positions of the header row and of the first row of data, which are equal if there is none."""
        table_rows = [at for at, row in enumerate(self.rows) if self.is_table_row(row)]
        wanted = {normalise_name(name) for name in expected if not is_value(str(name))}
        holding = (at for at in table_rows if wanted and wanted <= set(map(normalise_name, self.rows[at])))
        header_at = None if header is False else next(holding, self._find_header(table_rows))
        if header_at is None and not header:
            counts = enumerate(map(self._count_values_and_words, self.rows[: table_rows[0]]))
            first = next((at for at, (values, words) in counts if values and not words), table_rows[0])
            return first, first
        header_at = table_rows[0] if header_at is None else header_at
        further = range(header_at + 1, min(header_at + _MAX_HEADER_ROWS, len(self.rows) - 1))
        below = takewhile(lambda at: self._continues_header(at, is_for_model=bool(expected)), further)
        return header_at, header_at + 1 + len(list(below))

    def is_like_data(self, row: list[str]) -> bool:
        return self._count_values_and_words(row)[0] > 0 or any(self._recurring(row))

    def is_heading(self, at: int) -> bool:
        """Whether a row may name groups of the columns in the next: unlike a title, it has several words."""
        words = [cell for cell in self.rows[at] if cell and not is_value(cell) and not cell.endswith(":")]
        return self.lines[at + 1] == self.lines[at] + 1 and len(words) == _count_filled(self.rows[at]) > 1

    def _find_header(self, table_rows: list[int]) -> int | None:
        if not self.value_columns:
            full = (at for at in table_rows if _count_distinct(self.rows[at]) >= self.typical_width - 1)
            first = next(full, table_rows[0])
            if len(table_rows) <= 3 or not self._repeats_levels(self.rows[first]):
                return first
            return next((at for at in reversed(range(first)) if self._is_sparse_header(at)), None)
        # The best header has no values, and then the most names.
        merits: dict[int, tuple[bool, int]] = {}
        for at in table_rows:
            values, words = self._count_values_and_words(self.rows[at])
            if values and not words and _count_filled(self.rows[at]) >= 0.75 * self.typical_width:
                if self._is_numbered_header(self.rows[at]) and not merits:
                    return at
                if not self._header_follows_gap(at):
                    break
            elif words and not (values and self._repeats_levels(self.rows[at])):
                merits[at] = not values, _count_distinct(self.rows[at])
        return max(merits, key=merits.__getitem__, default=None)

    def _count_values_and_words(self, row: list[str]) -> tuple[int, int]:
        """How many values, and how many words, the row has in the columns of values."""
        kinds = [
            self._is_value(cell)
            for at, cell in enumerate(row)
            if at in self.value_columns and not is_missing_value(cell)
        ]
        return sum(kinds), len(kinds) - sum(kinds)

    def _recurring(self, row: list[str]) -> list[bool]:
        """For each of the row's cells in a column of text, whether it is seen further down."""
        return [row[at] in seen for at, seen in self._levels.items() if at < len(row) and row[at]]

    def _repeats_levels(self, row: list[str]) -> bool:
        """Whether the row's text recurs further down, which suggests data rather than a header."""
        texts = self._recurring(row)
        return bool(texts) and 2 * sum(texts) >= len(texts)

    def _is_sparse_header(self, at: int) -> bool:
        """Whether a row with gaps is a header: unlike a title, it has several cells and adjoins the data."""
        row = self.rows[at]
        is_adjacent = self.lines[at + 1] == self.lines[at] + 1 and self.is_table_row(self.rows[at + 1])
        is_wide = _count_distinct(row) > 1 and len(row) >= self.typical_width
        return is_adjacent and is_wide and not self._repeats_levels(row)

    def _continues_header(self, at: int, is_for_model: bool) -> bool:
        """Whether a row below the header holds a ruled line, units or further headings."""
        row = self.rows[at]
        if all(set(cell) <= set("-=:+") for cell in row) and any("---" in cell for cell in row):
            return True
        if self.is_like_data(row):
            return False
        words, texts = self._count_values_and_words(row)[1], self._recurring(row)
        if is_for_model and not words:
            return False  # It may be a row of rare levels, which needs its prediction.
        # In a column of a few levels, a word that no other row has is hardly one of them.
        n_strange = sum(
            len(self.rows) >= _MIN_ROWS_FOR_LEVELS
            and 4 * len(self._levels[column]) <= self._levels[column].total()
            and not any(other[column : column + 1] == [cell] for other in self.rows[at + 1 :])
            for column, cell in enumerate(row)
            if column in self._levels and not is_missing_value(cell)
        )
        return words > 1 or (words > 0 and not texts) or n_strange >= 3

    def _is_numbered_header(self, row: list[str]) -> bool:
        """Whether the row holds names such as 0, 1, 2 or 2021, 2022, 2023, or 400, 450, label."""
        cells = [cell for at, cell in enumerate(row) if at in self.value_columns and cell]
        if not all(cell.isdecimal() and len(cell) < 6 for cell in cells) or self._repeats_levels(row):
            return False
        if self._ends_in_label_name(row) and all(
            int(after) > int(before) for before, after in pairwise(cells)
        ):
            return True
        if len(cells) < 2 or any(int(after) != int(before) + 1 for before, after in pairwise(cells)):
            return False
        # A short run such as 0, 1 is as likely to be data, unless the data are not whole numbers.
        has_fractions = any(not cell.isdecimal() for seen in self.value_columns.values() for cell in seen)
        return len(cells) > 3 or int(cells[0]) >= _FIRST_YEAR or (cells[0] == "0" and has_fractions)

    def _ends_in_label_name(self, row: list[str]) -> bool:
        """Whether the row ends in a word that stands above a column of just two other words."""
        last = len(row) - 1
        below = [other[last] for other in self.rows if other is not row and len(other) > last]
        levels = {spelling_key(cell) for cell in below if not is_missing_value(cell)}
        is_word = last not in self.value_columns and not is_missing_value(row[last])
        return is_word and len(below) >= 10 and len(levels) == 2 and spelling_key(row[last]) not in levels

    def _header_follows_gap(self, at: int) -> bool:
        """Whether this row belongs to a few lines of details, separated from the table by a blank line."""
        return any(
            self.lines[later] > self.lines[later - 1] + 1
            and self._count_values_and_words(self.rows[later]) == (0, len(self.value_columns))
            and _count_filled(self.rows[later]) >= self.typical_width
            and not self._repeats_levels(self.rows[later])
            and self.rows[later] not in self.rows[:later]
            for later in range(at + 1, min(12, len(self.rows) // 2))
        )


@dataclass
class Body:
    """Reads the records from `first_line` on, in the columns from `left` up to `right`."""

    table: Table
    left: int
    right: int
    first_line: int
    usual_width: int
    header: list[str]
    sample: _Sample
    _has_short_rows: bool = False

    def batches(self, chunks: Iterator[Chunk]) -> Iterator[Batch]:
        # Rows that look like a footer are held back until it is known whether they end the file.
        held: list[Row] = []
        empty: list[Row] = []
        last_line, is_single = 0, self.right - self.left == 1
        for chunk in chunks:
            if chunk.columns and not (held or empty) and self._has_only_records(chunk.columns):
                last_line = chunk.lines[-1]
                columns = [each if is_text(each) else each.to_numpy(False) for each in chunk.columns]
                yield Batch(chunk.lines, columns[self.left : self.right])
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
                f"from {quoted(_first_filled(list(map(clean, held[0][1]))))} "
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
            first = str(first).strip().lstrip("\0\ufeff")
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
        is_name = start == len(rows) - 1 and _first_filled(list(map(clean, rows[start][1]))) in ("Max", "Min")
        return start + (is_name and self.left not in self.sample.value_columns)

    def _is_footer(self, row: list[str], follows_gap: bool) -> bool:
        """Whether a row starts with a word that is no level, and is either a summary or a remark."""
        first, width = _first_filled(row), self.right - self.left
        if width == 1 or is_missing_value(first) or is_value(first) or any(row[self.right :]):
            return False
        if sum(_first_filled(other) == first for other in self.sample.rows) > 1:
            return False
        at, word, n_filled = row.index(first), first.rstrip(": "), _count_filled(row)
        is_misplaced = at in self.sample.value_columns or at < self.left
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


def _count_filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _first_filled(row: list[str]) -> str:
    return next((cell for cell in row if cell), "")


def _count_distinct(row: list[str]) -> int:
    return len(set(row) - {""})


def _filled_width(row: list[str]) -> int:
    return max((position + 1 for position, cell in enumerate(row) if cell), default=0)
