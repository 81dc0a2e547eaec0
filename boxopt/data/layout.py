"""Finding the table among the rows of a text file or a sheet: below any titles, with or without a header."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import median_high

from boxopt.data.body import Body, Row, count_filled, first_filled
from boxopt.data.cells import clean, is_missing_value, is_value, spelling_key
from boxopt.data.table import Table, check_width, quoted, unique_names
from boxopt.display.numbers import counted
from boxopt.errors import InputError
from boxopt.features import Name, normalise_name

ReadRows = Callable[[], Iterator[Row]]

_SAMPLE_CELLS = 20_000
_SAMPLE_ROWS = 300
_FIRST_YEAR = 1900


def find_table(
    source: str, read_rows: ReadRows, header: bool | None, expected: Sequence[Name], line_word: str = "line"
) -> Table:
    notes: list[str] = []
    sample = _Sample(source, read_rows())
    header_at, body_at = sample.locate(header, expected)
    top = body_at if header_at is None else header_at
    body = sample.rows[body_at:]
    names = [] if header_at is None else sample.names(header_at, body, notes)
    table_rows = [row for row in [names, *body] if sample.is_table_row(row)] or [names, *body]
    left = min(next((at for at, cell in enumerate(row) if cell), len(row)) for row in table_rows if row)
    right = _filled_width(names) if names else 0
    # Cells beyond the header's own separators are a fault of their row, not a column.
    right = max(right, *(min(_filled_width(row), len(names) or len(row)) for row in table_rows))
    if not names:
        right = min(right, Counter(map(len, table_rows)).most_common(1)[0][0])

    if top:
        notes.append(
            f"Skipped {counted(top, line_word)} above the table, from {quoted(first_filled(sample.rows[0]))}."
        )
    if header_at is None and header is None:
        notes.append("No header row was found, so the columns are named column1, column2, ...")
    if header_at is not None and body_at > header_at + 1:
        notes.append(
            f"Skipped {line_word} {sample.lines[header_at + 1]}, which holds units rather than data."
        )
    table = Table(
        source,
        unique_names((names + [""] * right)[left:right], notes),
        lambda: reader.batches(read_rows()),
        notes,
        has_header=header_at is not None,
        line_word=line_word,
    )
    first_line = sample.lines[body_at] if body else sample.lines[-1] + 1
    reader = Body(table, first_line, left, right, names, left in sample.value_columns)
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
        self.typical_width = median_high([fill for fill in map(count_filled, self.rows) if fill > 1] or [1])
        if sum(count_filled(row) > 1 for row in self.rows) < len(self.rows) / 10:
            self.typical_width = 1
        table_rows = [row for row in self.rows if self.is_table_row(row)]
        later_half = table_rows[len(table_rows) // 2 :]
        self.seen: dict[int, Counter[str]] = {}
        for row in later_half:
            for position, cell in enumerate(row):
                if not is_missing_value(cell):
                    self.seen.setdefault(position, Counter())[cell] += 1
        self.value_columns = {
            position
            for position, cells in self.seen.items()
            if 2 * sum(count for cell, count in cells.items() if is_value(cell)) > cells.total()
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
        has_units = header_at + 2 < len(self.rows) and self._is_units(self.rows[header_at + 1])
        return header_at, header_at + 1 + has_units

    def names(self, header_at: int, body: list[list[str]], notes: list[str]) -> list[str]:
        names = [" ".join(name.splitlines()) for name in self.rows[header_at]]
        if names[0] == "#" and body and len(names) == len(body[0]) + 1:
            return names[1:]
        if names[0].startswith("# ") and not names[0].lower().startswith("# of "):
            names[0] = names[0][2:]
        # R writes row names with no heading above them.
        is_short = all(len(row) == len(names) + 1 for row in body) and any(row[-1] for row in body)
        are_names = all(row[0] == str(at) or not is_value(row[0]) for at, row in enumerate(body, start=1))
        if is_short and are_names and len({row[0] for row in body}) == len(body) > 2:
            notes.append("The header is one name short, so the first column was taken for row names.")
            return ["", *names]
        return names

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
            is_value(cell)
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

    def _is_units(self, row: list[str]) -> bool:
        if all(set(cell) <= set("-=:+") for cell in row) and any("---" in cell for cell in row):
            return True
        values, words = self._count_values_and_words(row)
        is_like_data = any(cell in below for cell, below in self._text_cells(row))
        return not values and words > 0 and not is_like_data and (words > 1 or not self._text_cells(row))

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
