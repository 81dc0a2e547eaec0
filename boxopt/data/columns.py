"""Converting batches of cells to numbers, dates and levels."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.data.cells import (
    MISSING_TEXT,
    any_number,
    clean,
    is_currency,
    is_date,
    is_missing_value,
    parse_date,
    parse_number,
    spelling_key,
)
from boxopt.data.inference import date_orders, decimal_marks
from boxopt.data.style import FileStyle
from boxopt.data.table import Batch, Cells, Table, quoted
from boxopt.errors import InputError
from boxopt.features import Floats, Level

_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?[+-](?!00(?::?00)?$)\d\d(?::?\d\d)?$")


class _CellError(Exception):
    """A cell cannot be parsed. The caller puts the cell's location and text before the message."""


class ValueReader:
    """Reads the numeric and date columns of one table. `advice` ends the message about a bad cell."""

    def __init__(self, table: Table, style: FileStyle, advice: Callable[[int], str]) -> None:
        self._table, self._style, self._advice = table, style, advice
        self._marks, self._orders = decimal_marks(table), date_orders(table)
        self._mark_of: dict[int, str | None] = {}
        self._currency_of: dict[int, str] = {}

    def numbers(self, batch: Batch, position: int, unit: str = "") -> Floats:
        cells = batch.columns[position]
        if cells.dtype != object:
            return cells.astype(np.float64)
        texts = cells.tolist()
        try:
            joined, is_text = "\n".join(texts), True
        except TypeError:
            joined, is_text = "\n".join(cell for cell in texts if isinstance(cell, str)), False
        mark = self._decimal_mark(position, cells, joined)
        # float() also takes 1_000, which in a table is a code.
        if mark and unit != "%" and "_" not in joined and (mark == "." or (is_text and "." not in joined)):
            values = _plain_numbers(texts if mark == "." else joined.replace(",", ".").split("\n"))
            if values is not None and len(values) == len(texts):
                return values
        if unit == "%":
            self._table.note(
                f"Percentages in {self._table.names[position]!r} were read as shares: 12% is 0.12."
            )
        elif unit:
            self._table.note(
                f"Column {self._table.names[position]!r} was read as numbers, without its {unit!r}."
            )
        return self._parse_distinct(batch, position, lambda cell: self._number(cell, position, mark, unit))

    def dates(self, batch: Batch, position: int) -> NDArray[np.datetime64]:
        order, has_offset = self._style.date_order, False

        def read(cell: object) -> int | None:
            nonlocal order, has_offset
            text = clean(cell)
            if is_missing_value(text):
                return None
            starts_with_year = text[:4].isdecimal()
            if order is None and not starts_with_year and parse_date(text, "dmy") != parse_date(text, "mdy"):
                order = self._orders.resolve(position, batch.columns[position])
                if order is None:
                    raise _CellError("could have the day or the month first; pass --date-order dmy or mdy")
            moment = parse_date(text, order or "dmy")
            if moment is not None:
                has_offset = has_offset or _OFFSET.search(text) is not None
                return int(moment)
            if is_date(text):
                raise _CellError(f"is not a date in the order {order}; correct it, or check --date-order")
            if any_number(text):
                raise _CellError(
                    "is a number where a date belongs; format the column as dates and save it again"
                )
            raise _CellError(f"is not a date; {self._advice(position)}")

        moments = self._parse_distinct(batch, position, read, "datetime64[us]")
        if has_offset:
            self._table.note(
                f"Times in {self._table.names[position]!r} have a zone, and were converted to UTC. "
                "Rules give times in UTC, and their SQL needs a column in UTC."
            )
        return moments

    def weights(self, batch: Batch, position: int) -> Floats:
        weights = self.numbers(batch, position)
        unusable = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
        if len(unusable):
            row = int(unusable[0])
            raise InputError(
                f"{self._table.location(position, batch.lines[row])}: a row weight must be a finite number "
                f"of 0 or more, not {quoted(clean(batch.columns[position][row]))}"
            )
        return weights

    def _decimal_mark(self, position: int, cells: Cells, joined: str) -> str | None:
        """The column's decimal mark, or None if it is ambiguous."""
        if self._style.decimal or ("." not in joined and "," not in joined):
            return self._style.decimal or "."
        if self._mark_of.get(position) is None:
            self._mark_of[position] = self._marks.resolve(position, cells)
        # The point in 1.234 is likely to separate thousands only in a file separated by semicolons.
        if self._mark_of[position] is None and "," not in joined and self._table.separator != ";":
            return "."
        return self._mark_of[position]

    def _number(self, cell: object, position: int, mark: str | None, unit: str) -> float:
        if isinstance(cell, float | int):
            return cell
        text = clean(cell)
        if is_missing_value(text):
            return math.nan
        number = parse_number(text, mark or ".")
        if mark is None and number != parse_number(text, ","):
            raise _CellError(
                "could have a decimal mark or a thousands separator; pass --decimal point or comma"
            )
        if number is None and any_number(text):
            word = "point" if mark == "." else "comma"
            raise _CellError(f"is not a number with a decimal {word}; correct it, or check --decimal")
        if number is None:
            raise _CellError(f"is not a number; {self._advice(position)}")
        if is_currency(number.unit) and not unit:
            unit = self._currency_of.setdefault(position, number.unit)
        if number.unit != unit and (number.unit or (unit == "%" and number.value)):
            wanted = f"a number in {unit!r}, as the others are" if unit else "a number"
            raise _CellError(f"is not {wanted}; {self._advice(position)}")
        return number.value

    def _parse_distinct(
        self, batch: Batch, position: int, read: Callable[[object], object], dtype: str = "float64"
    ) -> Cells:
        """Parse a column, calling `read` once for each distinct cell."""
        codes, distinct = factorize(batch.columns[position])
        values = []
        for code, cell in enumerate(distinct):
            try:
                values.append(read(cell))
            except _CellError as error:
                location = self._table.location(position, batch.lines[int(np.argmax(codes == code))])
                raise InputError(f"{location}: {quoted(clean(cell))} {error}") from None
        return np.array(values, dtype=dtype)[codes]


class LevelCollector:
    """Collects the levels of a text column, batch by batch, for training."""

    def __init__(self) -> None:
        self._code_of: dict[str, int] = {}
        self._codes: list[NDArray[np.int32]] = []
        self.n_known = 0

    @property
    def n_spellings(self) -> int:
        return len(self._code_of)

    def add(self, cells: Cells) -> None:
        codes, distinct = factorize(cells)
        known = self._code_of
        level_codes = [
            -1 if text in MISSING_TEXT else known.setdefault(text, len(known))
            for text in map(clean, distinct)
        ]
        self._codes.append(np.array(level_codes, dtype=np.int32)[codes])
        self.n_known += int(np.count_nonzero(self._codes[-1] >= 0))

    def finish(self) -> tuple[pd.Categorical, list[tuple[str, str]]]:
        """The column, with each level in its commonest spelling, and the merged (spelling, level) pairs."""
        codes = np.concatenate(self._codes)
        counts = np.bincount(codes[codes >= 0], minlength=self.n_spellings)
        commonest: dict[str, str] = {}
        for text in sorted(self._code_of, key=lambda text: (-counts[self._code_of[text]], text)):
            commonest.setdefault(spelling_key(text), text)
        level_of = {text: commonest[spelling_key(text)] for text in self._code_of}
        position_of = {level: position for position, level in enumerate(sorted(commonest.values()))}
        recoded = np.array([*(position_of[level] for level in level_of.values()), -1])[codes]
        merged = [(text, level) for text, level in level_of.items() if text != level]
        return pd.Categorical.from_codes(recoded, pd.Index(list(position_of), dtype=object)), merged


class LevelMatcher:
    """Matches a cell to a known level: by exact spelling, then by loose spelling, then by numeric value."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self._exact = {str(level): position for position, level in enumerate(levels)}
        self.loose: dict[object, int | None] = {}
        for position, level in enumerate(levels):
            for key in self._keys(clean(level)):
                self.loose[key] = position if self.loose.get(key, position) == position else None

    def find(self, cell: object) -> int | None:
        text = clean(cell)
        for spelling in (str(cell), text):
            if spelling in self._exact:
                return self._exact[spelling]
        if text in MISSING_TEXT:
            return None
        return next((self.loose[key] for key in self._keys(text) if key in self.loose), None)

    @staticmethod
    def _keys(text: str) -> list[object]:
        key, number = spelling_key(text), any_number(text)
        if number is not None and not number.unit:
            return [key, number.value]
        return [key, float(key == "true")] if key in ("true", "false") else [key]


def factorize(cells: Cells) -> tuple[NDArray[np.intp], list[object]]:
    """Like `pd.factorize`: a code for each cell, and the distinct cells in order of appearance."""
    if cells.dtype != object:
        codes, values = pd.factorize(cells, use_na_sentinel=False)
        return codes, values.tolist()
    # pandas' own hashing of text stops at a NUL character.
    items = cells.tolist()
    code_of = {cell: code for code, cell in enumerate(dict.fromkeys(items))}
    return np.fromiter(map(code_of.__getitem__, items), dtype=np.intp, count=len(items)), list(code_of)


def _plain_numbers(texts: list[str]) -> Floats | None:
    """Parse cells that are all plain numbers or missing. None if any cell needs more work.

    `pd.to_numeric` is hardly faster, and before pandas 3.1 it can miss by one bit and so cross a threshold.
    """
    try:
        return np.fromiter(map(float, texts), dtype=np.float64, count=len(texts))
    except ValueError:
        pass
    try:
        return np.array([math.nan if text in MISSING_TEXT else float(text) for text in texts])
    except ValueError:
        return None
