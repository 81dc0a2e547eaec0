"""Finding the table among the rows of a text file or a sheet, and reading its header.

Only the head of the file is looked at.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise, takewhile, zip_longest
from statistics import median_high
from typing import Any

from boxopt.errors import InputError
from boxopt.features import Name, normalise_name
from boxopt.runtime.text import counted
from boxopt.tables.body import Body, Chunk, Row, count_filled, first_filled
from boxopt.tables.cells import clean, is_missing_value, is_value, spelling_key
from boxopt.tables.table import (
    BATCH_BYTES,
    Batch,
    FileStyle,
    PlainMarks,
    Table,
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
    source: str,
    read_rows: ReadRows,
    read_chunks: Callable[[int, int, Callable[[], PlainMarks]], Iterator[Chunk]],
    style: FileStyle,
    expected: Sequence[Name],
    separator: str | None = None,
    rows_on: Callable[[Any], Iterator[Row]] | None = None,
) -> Table:
    """A sheet has no separator.

    `read_chunks` takes the first line of data, the usual number of cells, and which of them may be numbers.
    """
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
    usual_width = Counter(map(len, filter(None, table_rows))).most_common(1)[0][0]
    if not names:
        right = min(right, usual_width)

    def batches(numbers: PlainMarks | None = None) -> Iterator[Batch]:
        def shifted() -> PlainMarks:
            return {left + at: mark for at, mark in (numbers or {}).items()}

        # Empty rows may lie between the header and the first row of the sample.
        above = head.lines[1] if head.lines else sample.lines[head.body_at] - 1
        if first := next((line for line, _ in read_rows() if line > above), 0):
            yield from reader.batches(read_chunks(first, usual_width, shifted))

    table = Table(
        source,
        unique_names((names + [""] * right)[left:right], notes),
        batches,
        notes,
        has_header=head.lines is not None,
        has_row_names=names[left : left + 1] == [""] and all(names[left + 1 : right]),
        line_word=line_word,
        separator=separator,
        first_column=left,
        quick_batches=batches,
        batch_on=(lambda lines: reader.batch(rows_on(lines))) if rows_on else None,
    )
    if head.lines and not style.header_rows:
        for line, row in zip(sample.lines[head.body_at :], body[:2], strict=False):
            advice = f"if {line_word} {line} is part of the header, pass --header-rows {head.lines[0]}-{line}"
            if row is body[0] and count_unclear(names[left:right], right - left):
                table.note(f"Some columns have no name of their own; {advice}.")
            if len(body) >= _MIN_ROWS_FOR_LEVELS and not sample.is_like_data(row):
                table.header_advice[line] = f"; {advice}"
    repeated = names if head.names == head.first_row else head.first_row
    reader = Body(table, left, right, repeated, sample.value_columns, Counter(map(first_filled, body)))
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
            if cells.count("") < len(cells) and any(row := [clean(cell) for cell in cells]):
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
        below = takewhile(lambda at: self._continues_header(at, is_for_model=bool(expected)), further)
        return header_at, header_at + 1 + len(list(below))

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

    def _continues_header(self, at: int, is_for_model: bool) -> bool:
        """Whether a row below the header holds a ruled line, units or further headings."""
        row = self.rows[at]
        if all(set(cell) <= set("-=:+") for cell in row) and any("---" in cell for cell in row):
            return True
        if self.is_like_data(row):
            return False
        words, texts = self._count_values_and_words(row)[1], self._text_cells(row)
        if is_for_model and not words:
            return False  # It may be a row of rare levels, which needs its prediction.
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
