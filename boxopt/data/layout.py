"""Finding the table among the rows of a text file or a sheet: titles, header, body and footer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from statistics import median_high
from typing import Any

import numpy as np

from boxopt.data.cells import any_number, clean, is_date, is_missing_value
from boxopt.data.table import Batch, Table, batch_rows, check_width, counted, shown, unique_names
from boxopt.errors import InputError
from boxopt.features import Name, loose_name

# A row's line in the file, and its cells.
Row = tuple[int, list[Any]]
ReadRows = Callable[[], Iterator[Row]]

_SAMPLE_CELLS = 20_000
_SAMPLE_ROWS = 300
_MOST_FOOTER_ROWS = 30
_SUMMARY = re.compile(r"((grand|sub) ?)?totals?|sum|summe|gesamt|average|mean|合计|合計|итого", re.I)


def find_table(
    source: str, read_rows: ReadRows, header: bool | None, expected: Sequence[Name], line_word: str = "line"
) -> Table:
    sample = _Sample(source, read_rows())
    names_at, body_at = sample.locate(header, expected)
    top = body_at if names_at is None else names_at
    body = sample.rows[body_at:]
    names = [] if names_at is None else sample.names(names_at, body)
    wide = [row for row in [names, *body] if sample.is_wide(row)] or [names, *body]
    left = min(next((at for at, cell in enumerate(row) if cell), len(row)) for row in wide if row)
    right = _reach(names) if names else 0
    # Cells beyond the header's own separators are a fault of their row, not a column.
    right = max(right, *(min(_reach(row), len(names) or len(row)) for row in wide))
    if not names:
        right = min(right, Counter(map(len, wide)).most_common(1)[0][0])

    notes: list[str] = []
    if top:
        notes.append(
            f"Skipped {counted(top, line_word)} above the table, from {shown(_first(sample.rows[0]))}."
        )
    if names_at is None and header is None:
        notes.append("No header row was found, so the columns are named column1, column2, ...")
    if names_at is not None and body_at > names_at + 1:
        notes.append(f"Skipped {line_word} {sample.lines[names_at + 1]}, which holds units rather than data.")
    table = Table(
        source,
        unique_names((names + [""] * right)[left:right], notes),
        lambda: reader.batches(read_rows()),
        notes,
        has_header=names_at is not None,
        line_word=line_word,
    )
    first_line = sample.lines[body_at] if body else sample.lines[-1] + 1
    reader = _Body(table, first_line, left, right, names, left in sample.valued)
    return table


class _Sample:
    """The first rows that are not blank, and the columns in which they hold numbers or dates."""

    def __init__(self, source: str, rows: Iterator[Row]) -> None:
        self.lines: list[int] = []
        self.rows: list[list[str]] = []
        for line, cells in rows:
            check_width(source, len(cells))
            if any(row := [clean(cell) for cell in cells]):
                self.lines.append(line)
                self.rows.append(row)
                if len(self.rows) >= min(_SAMPLE_ROWS, max(20, _SAMPLE_CELLS // len(row))):
                    break
        if not self.rows:
            raise InputError(f"{source} is empty")
        self.usual_fill = median_high([fill for fill in map(_fill, self.rows) if fill > 1] or [1])
        if sum(_fill(row) > 1 for row in self.rows) < len(self.rows) / 10:
            self.usual_fill = 1
        wide = [row for row in self.rows if self.is_wide(row)]
        later_half = wide[len(wide) // 2 :]
        self.seen: dict[int, Counter[str]] = {}
        for row in later_half:
            for position, cell in enumerate(row):
                if not is_missing_value(cell):
                    self.seen.setdefault(position, Counter())[cell] += 1
        self.valued = {
            position
            for position, cells in self.seen.items()
            if 2 * sum(count for cell, count in cells.items() if _is_value(cell)) > cells.total()
        }

    def is_wide(self, row: list[str]) -> bool:
        return 2 * _fill(row) > self.usual_fill

    def locate(self, header: bool | None, expected: Sequence[Name]) -> tuple[int | None, int]:
        """The positions of the header row, if there is one, and of the first row of data."""
        wide = [at for at, row in enumerate(self.rows) if self.is_wide(row)]
        names_at = None if header is False else self._find_expected(expected)
        if names_at is None and header is not False:
            names_at = self._find_names(wide)
        if names_at is None and header:
            names_at = wide[0]
        if names_at is None:
            tallies = enumerate(map(self._tally, self.rows[: wide[0]]))
            return None, next((at for at, (values, words) in tallies if values and not words), wide[0])
        has_units = names_at + 2 < len(self.rows) and self._is_units(self.rows[names_at + 1])
        return names_at, names_at + 1 + has_units

    def names(self, names_at: int, body: list[list[str]]) -> list[str]:
        names = [" ".join(name.splitlines()) for name in self.rows[names_at]]
        if names[0] == "#" and body and len(names) == len(body[0]) + 1:
            return names[1:]
        if names[0].startswith("# ") and not names[0].lower().startswith("# of "):
            names[0] = names[0][2:]
        # R writes row names with no heading above them.
        is_short = all(len(row) == len(names) + 1 for row in body) and any(row[-1] for row in body)
        if is_short and len({row[0] for row in body}) == len(body) > 2:
            return ["", *names]
        return names

    def _find_expected(self, expected: Sequence[Name]) -> int | None:
        wanted = {loose_name(name) for name in expected if not _is_value(str(name))}
        holding = (at for at, row in enumerate(self.rows) if wanted <= set(map(loose_name, row)))
        return next((at for at in holding if self.is_wide(self.rows[at])), None) if wanted else None

    def _find_names(self, wide: list[int]) -> int | None:
        if not self.valued:
            first = next((at for at in wide if _variety(self.rows[at]) >= self.usual_fill - 1), wide[0])
            return None if len(wide) > 3 and self._repeats_levels(self.rows[first]) else first
        above: list[int] = []
        for at in wide:
            values, words = self._tally(self.rows[at])
            if values and not words and _fill(self.rows[at]) >= 0.75 * self.usual_fill:
                if self._is_numbered_header(self.rows[at]) and not above:
                    return at
                if not self._header_follows_gap(at):
                    break
            elif words and not (values and self._repeats_levels(self.rows[at])):
                above.append(at)
        return max(
            above, key=lambda at: (not self._tally(self.rows[at])[0], _variety(self.rows[at])), default=None
        )

    def _tally(self, row: list[str]) -> tuple[int, int]:
        """How many values, and how many words, the row has in the columns of values."""
        kinds = [
            _is_value(cell) for at, cell in enumerate(row) if at in self.valued and not is_missing_value(cell)
        ]
        return sum(kinds), len(kinds) - sum(kinds)

    def _texts(self, row: list[str]) -> list[tuple[str, Counter[str]]]:
        return [
            (cell, self.seen[at])
            for at, cell in enumerate(row)
            if cell and at in self.seen and at not in self.valued
        ]

    def _repeats_levels(self, row: list[str]) -> bool:
        """Whether the row's text comes again further down, as data does and names do not."""
        texts = self._texts(row)
        return bool(texts) and 2 * sum(cell in below for cell, below in texts) >= len(texts)

    def _is_units(self, row: list[str]) -> bool:
        if all(set(cell) <= set("-=:+") for cell in row) and any("---" in cell for cell in row):
            return True
        values, words = self._tally(row)
        is_like_data = any(cell in below for cell, below in self._texts(row))
        return not values and words > 0 and not is_like_data and (words > 1 or not self._texts(row))

    def _is_numbered_header(self, row: list[str]) -> bool:
        """Names such as 0, 1, 2 or 2021, 2022, 2023."""
        cells = [cell for at, cell in enumerate(row) if at in self.valued and cell]
        if not all(cell.isdecimal() and len(cell) < 6 for cell in cells) or self._repeats_levels(row):
            return False
        counts_up = all(int(after) == int(before) + 1 for before, after in pairwise(cells))
        return counts_up and (
            len(cells) > 2 or (len(cells) == 2 and (cells[0] == "0" or bool(self._texts(row))))
        )

    def _header_follows_gap(self, at: int) -> bool:
        """Whether this row belongs to a few lines of details, parted from the real table by a blank line."""
        return any(
            self.lines[later] > self.lines[later - 1] + 1
            and self._tally(self.rows[later]) == (0, len(self.valued))
            and _fill(self.rows[later]) >= self.usual_fill
            and not self._repeats_levels(self.rows[later])
            and self.rows[later] not in self.rows[:later]
            for later in range(at + 1, min(12, len(self.rows) // 2))
        )


@dataclass
class _Body:
    table: Table
    first_line: int
    left: int
    right: int
    header: list[str]
    starts_with_values: bool
    first_short_line: int = 0

    def batches(self, rows: Iterator[Row]) -> Iterator[Batch]:
        body = self._rows(rows)
        size = batch_rows(self.right)
        # The last rows are held back until it is known whether they end the file.
        held = list(islice(body, _MOST_FOOTER_ROWS))
        while True:
            held += islice(body, size)
            if len(held) < size + _MOST_FOOTER_ROWS:
                break
            yield self._batch(held[:size])
            held = held[size:]
        self._drop_footer(held)
        if held:
            yield self._batch(held)
        if self.first_short_line:
            self.table.note(
                f"Some rows have fewer cells than the table has columns, first on {self.table.line_word} "
                f"{self.first_short_line}; the cells they lack were read as missing."
            )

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

    def _batch(self, rows: list[Row]) -> Batch:
        lines, cells = zip(*rows, strict=True)
        if self.left or set(map(len, cells)) != {self.right}:
            cells = tuple(self._fitted(*row) for row in rows)
        width = self.right - self.left
        grid = np.fromiter(chain.from_iterable(cells), dtype=object, count=len(rows) * width)
        return Batch(lines, list(grid.reshape(len(rows), width).T))

    def _fitted(self, line: int, cells: list[Any]) -> list[Any]:
        outside = [cell for cell in cells[: self.left] + cells[self.right :] if cell != "" and clean(cell)]
        if outside:
            raise InputError(
                f"{self.table.source}, {self.table.line_word} {line} has more cells than the table's "
                f"{counted(self.right - self.left, 'column')} ({shown(outside[0])} is left over); "
                "name every column, and put quotes round cells that hold the separator"
            )
        if len(cells) < self.right:
            self.first_short_line = self.first_short_line or line
        return (cells + [""] * (self.right - len(cells)))[self.left : self.right]

    def _drop_footer(self, rows: list[Row]) -> None:
        end = len(rows)
        while end > max(1, len(rows) - _MOST_FOOTER_ROWS) and self._is_footer(rows, end - 1):
            end -= 1
        if end < len(rows):
            line, cells = rows[end]
            self.table.note(
                f"Skipped {counted(len(rows) - end, self.table.line_word)} below the table, "
                f"from {shown(_first([clean(cell) for cell in cells]))} on {self.table.line_word} {line}."
            )
            del rows[end:]

    def _is_footer(self, rows: list[Row], at: int) -> bool:
        row = [clean(cell) for cell in rows[at][1]]
        first = _first(row)
        if self.right - self.left == 1 or is_missing_value(first) or _is_value(first):
            return False
        position = row.index(first)
        if any(position < len(cells) and cells[position] == first for _, cells in rows[:at]):
            return False
        if _SUMMARY.fullmatch(first.rstrip(": ")):
            return True
        if position > self.left or _fill(row) > max(1, min(2, (self.right - self.left - 1) // 2)):
            return False
        follows_gap = rows[at][0] > rows[at - 1][0] + 1
        is_remark = ":" in first or len(first.split()) > 2
        return (
            len(row) < self.right or follows_gap or is_remark or (self.starts_with_values and _fill(row) == 1)
        )


def _is_value(cell: str) -> bool:
    return any_number(cell) is not None or is_date(cell)


def _fill(row: list[str]) -> int:
    return len(row) - row.count("")


def _variety(row: list[str]) -> int:
    return len(set(row) - {""})


def _first(row: list[str]) -> str:
    return next((cell for cell in row if cell), "")


def _reach(row: list[str]) -> int:
    return max((position + 1 for position, cell in enumerate(row) if cell), default=0)
