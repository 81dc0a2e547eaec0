"""Finding the table among the rows of a text file or a sheet, and reading its header and its body."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice, pairwise, takewhile, zip_longest
from statistics import median_high
from typing import Any

import numpy as np

from boxopt.errors import InputError
from boxopt.features import Name, normalise_name
from boxopt.runtime.text import counted
from boxopt.tables.cells import any_number, clean, is_missing_value, is_value, parse_number, spelling_key
from boxopt.tables.table import (
    BATCH_BYTES,
    Batch,
    FileStyle,
    Table,
    batch_rows,
    check_width,
    listed,
    quoted,
    unique_names,
)


def joined_names(rows: Sequence[list[str]], main: int | None = None) -> list[str]:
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


def count_unclear(names: list[str], width: int) -> int:
    """How many columns lack a name of their own. The first often has none, above row numbers."""
    names = (names + [""] * width)[:width]
    counts = Counter(names)
    return sum(counts[name] > 1 if name else at > 0 for at, name in enumerate(names))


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


ReadRows = Callable[[], Iterator[Row]]

_SAMPLE_CELLS = 20_000
_SAMPLE_ROWS = 300
_FIRST_YEAR = 1900
_MAX_HEADER_ROWS = 4
# Below this, a level that occurs once says nothing.
_MIN_ROWS_FOR_LEVELS = 20


@dataclass(frozen=True)
class _Head:
    """The names, the first and last lines of the header if there is one, and the rows below it."""

    names: list[str]
    lines: tuple[int, int] | None
    sample: _Sample
    body_at: int
    first_row: list[str]


def find_table(
    source: str, read_rows: ReadRows, style: FileStyle, expected: Sequence[Name], separator: str | None = None
) -> Table:
    """`separator` is None for a sheet."""
    notes: list[str] = []
    line_word = "line" if separator else "row"
    head = None
    if lines := style.header_rows or (style.kept_header_rows if style.header is None else None):
        head = _stated_head(source, read_rows, lines, None if style.header_rows else expected)
        if head is None and style.header_rows:
            raise InputError(f"{source} has no header with rows below it at --header-rows {_span(*lines)}")
        if head and not style.header_rows:
            notes.append(f"The header was taken from {line_word} {_span(*lines)}, as in training.")
    head = head or _detected_head(_Sample(source, read_rows()), style.header, expected, line_word, notes)
    sample, body = head.sample, head.sample.rows[head.body_at :]
    names = _aligned(head.names, body, separator, notes) if head.lines else []
    table_rows = [row for row in [names, *body] if sample.is_table_row(row)] or [names, *body]
    left = min(next((at for at, cell in enumerate(row) if cell), len(row)) for row in table_rows if row)
    right = _filled_width(names) if names else 0
    # Cells beyond the header's own separators are a fault of their row, not a column.
    right = max(right, *(min(_filled_width(row), len(names) or len(row)) for row in table_rows))
    if not names:
        right = min(right, Counter(map(len, table_rows)).most_common(1)[0][0])
    table = Table(
        source,
        unique_names((names + [""] * right)[left:right], notes),
        lambda: reader.batches(read_rows()),
        notes,
        has_header=head.lines is not None,
        has_row_names=names[left : left + 1] == [""] and all(names[left + 1 : right]),
        line_word=line_word,
        separator=separator,
    )
    if head.lines and not style.header_rows:
        for line, row in zip(sample.lines[head.body_at :], body[:2], strict=False):
            advice = f"if {line_word} {line} is part of the header, pass --header-rows {head.lines[0]}-{line}"
            if row is body[0] and count_unclear(names[left:right], right - left):
                table.note(f"Some columns have no name of their own; {advice}.")
            if len(body) >= _MIN_ROWS_FOR_LEVELS and not sample.is_like_data(row):
                table.header_advice[line] = f"; {advice}"
    first_line = sample.lines[head.body_at] if body else sample.lines[-1] + 1
    repeated = names if head.names == head.first_row else head.first_row
    reader = Body(table, first_line, left, right, repeated, left in sample.value_columns)
    return table


def _stated_head(
    source: str, read_rows: ReadRows, lines: Sequence[int], expected: Sequence[Name] | None
) -> _Head | None:
    """The header on these lines, if there is one. With `expected`, it must look like that model's header."""
    first, last = lines
    above = takewhile(lambda row: row[0] <= last, read_rows())
    rows = [_one_line_cells(cells) for line, cells in above if line >= first and any(map(clean, cells))]
    below = (row for row in read_rows() if row[0] > last and any(map(clean, row[1])))
    if not rows or (start := next(below, None)) is None:
        return None
    check_width(source, max(map(len, rows)))
    sample, names = _Sample(source, chain([start], below)), joined_names(rows)
    if expected is not None and (
        not _has_names(names, expected)
        or (_has_names(rows[0], expected) and any(map(sample.is_like_data, rows[1:])))
    ):
        return None
    return _Head(names, (first, last), sample, 0, rows[0])


def _detected_head(
    sample: _Sample, header: bool | None, expected: Sequence[Name], line_word: str, notes: list[str]
) -> _Head:
    header_at, body_at = sample.locate(header, expected)
    top = body_at if header_at is None else header_at
    names = [] if header_at is None else _one_line_cells(sample.rows[header_at])
    is_joined = False
    if header_at is not None and not (expected and _has_names(names, expected)):
        width = max(map(_filled_width, sample.rows[header_at : body_at + 1]))
        has_heading = header_at > 0 and sample.is_heading(header_at - 1)
        start = header_at - has_heading
        joined = joined_names(list(map(_one_line_cells, sample.rows[start:body_at])), header_at - start)
        if is_joined := count_unclear(joined, width) < count_unclear(names, width):
            top, names = start, joined
    if top:
        notes.append(
            f"Skipped {counted(top, line_word)} above the table, from {quoted(first_filled(sample.rows[0]))}."
            + " If the header is elsewhere, pass --header-rows."
        )
    if header_at is None:
        if header is None:
            notes.append(
                "No header row was found, so the columns are named column1, column2, ...; "
                "if there is one, pass --header."
            )
        return _Head([], None, sample, body_at, [])
    first, last = sample.lines[top], sample.lines[body_at - 1]
    remedy = f"if that is wrong, pass --header-rows {sample.lines[header_at]}."
    if is_joined:
        notes.append(
            f"Joined {line_word}s {_span(first, last)} into the names {listed(names, limit=4)}; {remedy}"
        )
    elif body_at > header_at + 1:
        skipped = _span(sample.lines[header_at + 1], last)
        notes.append(f"Skipped {line_word} {skipped} as units or headings rather than data; {remedy}")
    return _Head(names, (first, last), sample, body_at, _one_line_cells(sample.rows[top]))


def _aligned(names: list[str], body: list[list[str]], separator: str | None, notes: list[str]) -> list[str]:
    """The names without a comment sign before them, and with a blank for R's row names."""
    if names[0] == "#" and body and len(names) == len(body[0]) + 1:
        return names[1:]
    if names[0].startswith("# ") and not names[0].lower().startswith("# of "):
        names = [names[0][2:], *names[1:]]
    is_short = all(len(row) == len(names) + 1 for row in body) and any(row[-1] for row in body)
    # Among commas, a whole number before the rest may be the start of a number with a decimal comma.
    are_names = all(
        row[0] == str(at) or not is_value(row[0]) or (separator != "," and row[0].isdecimal())
        for at, row in enumerate(body, start=1)
    )
    if is_short and are_names and len({row[0] for row in body}) == len(body) > 2:
        notes.append("The header is one name short, so the first column was taken for row names.")
        return ["", *names]
    return names


def _has_names(names: list[str], expected: Sequence[Name]) -> bool:
    return set(map(normalise_name, expected)) <= set(map(normalise_name, unique_names(names, [])))


def _one_line_cells(cells: Sequence[object]) -> list[str]:
    return [" ".join(clean(cell).splitlines()) for cell in cells]


def _span(first: int, last: int) -> str:
    return f"{first}-{last}" if last > first else str(first)


class _Sample:
    """The first rows that are not blank, and the columns in which they hold numbers or dates."""

    def __init__(self, source: str, rows: Iterator[Row]) -> None:
        self.lines: list[int] = []
        self.rows: list[list[str]] = []
        size = 0
        for line, cells in rows:
            check_width(source, len(cells))
            if any(row := [clean(cell) for cell in cells]):
                self.lines.append(line)
                self.rows.append(row)
                size += sum(map(len, row))
                if (
                    len(self.rows) >= min(_SAMPLE_ROWS, max(20, _SAMPLE_CELLS // len(row)))
                    or size > BATCH_BYTES
                ):
                    break
        if not self.rows:
            raise InputError(f"{source} is empty")
        self.typical_width = median_high([fill for fill in map(count_filled, self.rows) if fill > 1] or [1])
        if sum(count_filled(row) > 1 for row in self.rows) < len(self.rows) / 10:
            self.typical_width = 1
        table_rows = [row for row in self.rows if self.is_table_row(row)]
        later_half = table_rows[len(table_rows) // 2 :]
        self._is_value = cache(is_value)
        self.seen: dict[int, Counter[str]] = {
            position: Counter(known)
            for position, cells in enumerate(zip_longest(*later_half, fillvalue=""))
            if (known := [cell for cell in cells if not is_missing_value(cell)])
        }
        self.value_columns = {
            position
            for position, cells in self.seen.items()
            if 2 * sum(count for cell, count in cells.items() if self._is_value(cell)) > cells.total()
        }

    def is_table_row(self, row: list[str]) -> bool:
        """Whether the row fills more than half the typical width, unlike a title or a remark."""
        return 2 * count_filled(row) > self.typical_width

    def locate(self, header: bool | None, expected: Sequence[Name]) -> tuple[int | None, int]:
        """The positions of the header row, if there is one, and of the first row of data."""
        table_rows = [at for at, row in enumerate(self.rows) if self.is_table_row(row)]
        header_at = None if header is False else self._find_expected(expected)
        if header_at is None and header is not False:
            header_at = self._find_header(table_rows)
        if header_at is None and header:
            header_at = table_rows[0]
        if header_at is None:
            counts = enumerate(map(self._count_values_and_words, self.rows[: table_rows[0]]))
            return None, next((at for at, (values, words) in counts if values and not words), table_rows[0])
        further = range(header_at + 1, min(header_at + _MAX_HEADER_ROWS, len(self.rows) - 1))
        return header_at, header_at + 1 + len(list(takewhile(self._continues_header, further)))

    def is_like_data(self, row: list[str]) -> bool:
        return self._count_values_and_words(row)[0] > 0 or any(
            cell in below for cell, below in self._text_cells(row)
        )

    def is_heading(self, at: int) -> bool:
        """Whether a row may name groups of the columns in the next: unlike a title, it has several words."""
        words = [cell for cell in self.rows[at] if cell and not is_value(cell) and not cell.endswith(":")]
        return self.lines[at + 1] == self.lines[at] + 1 and len(words) == count_filled(self.rows[at]) > 1

    def _find_expected(self, expected: Sequence[Name]) -> int | None:
        wanted = {normalise_name(name) for name in expected if not is_value(str(name))}
        holding = (at for at, row in enumerate(self.rows) if wanted <= set(map(normalise_name, row)))
        return next((at for at in holding if self.is_table_row(self.rows[at])), None) if wanted else None

    def _find_header(self, table_rows: list[int]) -> int | None:
        if not self.value_columns:
            first = next(
                (at for at in table_rows if _count_distinct(self.rows[at]) >= self.typical_width - 1),
                table_rows[0],
            )
            if len(table_rows) <= 3 or not self._repeats_levels(self.rows[first]):
                return first
            return next((at for at in reversed(range(first)) if self._is_sparse_header(at)), None)
        above: list[int] = []
        for at in table_rows:
            values, words = self._count_values_and_words(self.rows[at])
            if values and not words and count_filled(self.rows[at]) >= 0.75 * self.typical_width:
                if self._is_numbered_header(self.rows[at]) and not above:
                    return at
                if not self._header_follows_gap(at):
                    break
            elif words and not (values and self._repeats_levels(self.rows[at])):
                above.append(at)
        return max(
            above,
            key=lambda at: (
                not self._count_values_and_words(self.rows[at])[0],
                _count_distinct(self.rows[at]),
            ),
            default=None,
        )

    def _count_values_and_words(self, row: list[str]) -> tuple[int, int]:
        """How many values, and how many words, the row has in the columns of values."""
        kinds = [
            self._is_value(cell)
            for at, cell in enumerate(row)
            if at in self.value_columns and not is_missing_value(cell)
        ]
        return sum(kinds), len(kinds) - sum(kinds)

    def _text_cells(self, row: list[str]) -> list[tuple[str, Counter[str]]]:
        return [
            (cell, self.seen[at])
            for at, cell in enumerate(row)
            if cell and at in self.seen and at not in self.value_columns
        ]

    def _repeats_levels(self, row: list[str]) -> bool:
        """Whether the row's text recurs further down, which suggests data rather than a header."""
        texts = self._text_cells(row)
        return bool(texts) and 2 * sum(cell in below for cell, below in texts) >= len(texts)

    def _is_sparse_header(self, at: int) -> bool:
        """Whether a row with gaps is a header: unlike a title, it has several cells and adjoins the data."""
        row = self.rows[at]
        is_adjacent = self.lines[at + 1] == self.lines[at] + 1 and self.is_table_row(self.rows[at + 1])
        return (
            is_adjacent
            and _count_distinct(row) > 1
            and len(row) >= self.typical_width
            and not self._repeats_levels(row)
        )

    def _continues_header(self, at: int) -> bool:
        """Whether a row below the header holds a ruled line, units or further headings."""
        row = self.rows[at]
        if all(set(cell) <= set("-=:+") for cell in row) and any("---" in cell for cell in row):
            return True
        if self.is_like_data(row):
            return False
        words, texts = self._count_values_and_words(row)[1], self._text_cells(row)
        # In a column of a few levels, a word that no other row has is hardly one of them.
        n_strange = sum(
            len(self.rows) >= _MIN_ROWS_FOR_LEVELS
            and 4 * len(self.seen[column]) <= self.seen[column].total()
            and not any(other[column : column + 1] == [cell] for other in self.rows[at + 1 :])
            for column, cell in enumerate(row)
            if column in self.seen and column not in self.value_columns and not is_missing_value(cell)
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
        has_fractions = any(not cell.isdecimal() for at in self.value_columns for cell in self.seen[at])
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
            and count_filled(self.rows[later]) >= self.typical_width
            and not self._repeats_levels(self.rows[later])
            and self.rows[later] not in self.rows[:later]
            for later in range(at + 1, min(12, len(self.rows) // 2))
        )


def _count_distinct(row: list[str]) -> int:
    return len(set(row) - {""})


def _filled_width(row: list[str]) -> int:
    return max((position + 1 for position, cell in enumerate(row) if cell), default=0)
