"""Converting batches of cells to numbers and dates."""

from __future__ import annotations

import datetime as dt
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.features import Floats, Reading, to_datetime
from boxopt.tables.cells import (
    LATEST_YEAR,
    MISSING_TEXT,
    Markers,
    any_amount,
    any_number,
    clean,
    has_magnitude,
    is_currency,
    is_date,
    is_iso_date,
    parse_amount,
    parse_date,
    parse_formatted_date,
    parse_number,
    plain_number,
)
from boxopt.tables.inference import date_orders, decimal_marks
from boxopt.tables.levels import factorize
from boxopt.tables.table import Batch, Cells, ColumnType, Table, override, quoted

_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?[+-](?!00(?::?00)?$)\d\d(?::?\d\d)?$")
# A mark that cannot separate thousands, since it has other than three digits after it, or an exponent.
_DECIMAL_MARK = re.compile(r"^-?\d+([.,])(?:\d\d?|\d{4,}|\d+[eE][+-]?\d+)$", re.M)
_PLAIN = ColumnType("number")
# The powers of ten that a float64 holds exactly.
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
_MAX_EXACT_INTEGER = 2.0**53
_MAX_CHECKED_CELLS = 100
_CHUNK_CELLS = 1 << 16
_AMOUNTS = "1.2k is read as 1200, 3M as 3 million, and <0.5 as just below 0.5"


class _CellError(Exception):
    """A cell cannot be parsed. The caller puts the cell's location and text before the message."""


class ValueReader:
    """Reads the numeric and date columns of one table. `advice` ends the message about a bad cell.

    `kept` is a model's reading. Its decimal mark and date order decide only what the table leaves open,
    because new rows may come from another program.
    """

    def __init__(
        self, table: Table, given: Reading, advice: Callable[[int], str], kept: Reading | None = None
    ) -> None:
        self._table, self._given, self._advice, self._kept = table, given, advice, kept or Reading()
        self.markers = Markers(self._kept.missing if given.missing is None else given.missing)
        self._latest_year = given.latest_year or self._kept.latest_year
        self._marks, self._orders = decimal_marks(table), date_orders(table)
        self._mark_of: dict[int, str | None] = {}
        self._currency_of: dict[int, str] = {}
        self._has_future_year: set[int] = set()
        self._has_lost_digits: set[int] = set()

    def read(self, batch: Batch, position: int, column_type: ColumnType) -> NDArray[Any]:
        if column_type.kind == "date":
            return self.dates(batch, position, column_type.date_format)
        return self.numbers(batch, position, column_type)

    def numbers(self, batch: Batch, position: int, column_type: ColumnType = _PLAIN) -> Floats:
        values = self._numbers(batch, position, column_type)
        if not column_type.is_given and position not in self._has_lost_digits:
            self._check_digits(position, batch.columns[position], values)
        if self.markers.numbers:
            return np.where(np.isin(values, list(self.markers.numbers)), np.nan, values)
        return values

    def dates(self, batch: Batch, position: int, pattern: str | None = None) -> NDArray[np.datetime64]:
        cells, name = batch.columns[position], self._table.names[position]
        if cells.dtype.kind == "M" and not self.markers.are_given:
            return cells.astype("datetime64[us]")
        order, latest_year = self._given.date_order, self._latest_year or LATEST_YEAR
        has_offset = False

        def read(cell: object) -> int | None:
            nonlocal order, has_offset
            text = clean(cell)
            if self.markers.has_value(text):
                return None
            has_offset = has_offset or _OFFSET.search(text) is not None
            if pattern and not isinstance(cell, dt.date):
                if (moment := parse_formatted_date(text, pattern, latest_year)) is not None:
                    return moment
                if not is_iso_date(text):
                    raise _CellError(
                        f"is not a date in the format {pattern}; correct it, or check --date-format"
                    )
            starts_with_year = text[:4].isdecimal()
            if order is None and not starts_with_year and parse_date(text, "dmy") != parse_date(text, "mdy"):
                order = self._orders.resolve(position, cells) or self._kept.date_order
                if order is None:
                    raise _CellError("could have the day or the month first; pass --date-order dmy or mdy")
            moment = parse_date(text, order or "dmy", latest_year)
            if moment is not None:
                return moment
            if is_date(text):
                raise _CellError(f"is not a date in the order {order}; correct it, or check --date-order")
            if any_number(text):
                raise _CellError(
                    f"is a number where a date belongs; pass {override('--date-format', name, 'excel')} "
                    "for a spreadsheet's days, or another format such as %Y%m%d"
                )
            raise _CellError(f"is not a date; {self._advice(position)}")

        moments = self._parse_distinct(batch, position, read, "datetime64[us]")
        if self.markers.moments:
            moments[np.isin(moments.view(np.int64), list(self.markers.moments))] = np.datetime64("NaT", "us")
        if has_offset:
            self._table.note(utc_note(name))
        if self._latest_year is None and position not in self._has_future_year:
            self._check_century(position, cells, moments)
        return moments

    def _check_digits(self, position: int, cells: Cells, values: Floats) -> None:
        """Whole numbers of 17 digits or so, such as card numbers, can become equal as floats."""
        if cells.dtype.kind == "f" or not (is_long := np.abs(values) >= _MAX_EXACT_INTEGER).any():
            return
        rows = np.flatnonzero(is_long)[:_MAX_CHECKED_CELLS]
        for cell, value in zip(cells[rows].tolist(), np.abs(values[rows]).tolist(), strict=True):
            text = clean(cell).lstrip("+-")
            if text.isdecimal() and Decimal(text) not in (Decimal(value), Decimal(repr(value))):
                self._has_lost_digits.add(position)
                self._table.doubt(
                    position,
                    f"was read as numbers, which drops the last digits of {quoted(text)}; "
                    f"if they are codes, pass {override('--type', self._table.names[position], 'text')}",
                )
                return

    def _check_century(self, position: int, cells: Cells, moments: NDArray[np.datetime64]) -> None:
        """Two digits that were read as a year still to come may be of the last century."""
        if np.isnat(moments).all():
            return
        row, this_year = (
            int(np.nanargmax(np.where(np.isnat(moments), np.nan, moments.view(np.int64)))),
            dt.date.today().year,
        )
        text, year = clean(cells[row]), to_datetime(int(moments.view(np.int64)[row])).year
        if (
            this_year < year <= LATEST_YEAR
            and str(year) not in text
            and f"{year % 100}" in text
            and not any_number(text)
        ):
            self._has_future_year.add(position)
            self._table.doubt(
                position,
                f"has years of two digits, and {quoted(text)} was read as in {year}; "
                f"if none lies in the future, pass --latest-year {this_year}",
            )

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

    def _numbers(self, batch: Batch, position: int, column_type: ColumnType) -> Floats:
        cells, name, unit = batch.columns[position], self._table.names[position], column_type.unit
        if cells.dtype.kind == "m":
            self._note_seconds(position)
            return cells / np.timedelta64(1, "s")
        if cells.dtype.kind in "fiub":
            return np.asarray(cells, dtype=np.float64)
        texts = cells.tolist() if cells.dtype == object else [""]
        try:
            joined, is_text = "\n".join(texts), True
        except TypeError:
            joined, is_text = "\n".join(cell for cell in texts if isinstance(cell, str)), False
        mark = "." if column_type.is_declared else self._decimal_mark(position, cells, joined)
        # float() also takes 1_000, which in a table is a code.
        may_be_plain = cells.dtype == object and unit != "%" and "_" not in joined
        if (
            may_be_plain
            and not has_magnitude(f"1{unit}")
            and (mark == "." or (mark and is_text and "." not in joined))
        ):
            if mark != "." and self.markers.are_given:
                joined = "\n".join("" if text.strip() in self.markers.texts else text for text in texts)
            values = _plain_numbers(texts if mark == "." else joined.replace(",", ".").split("\n"))
            if values is not None and len(values) == len(texts):
                return values
        if unit == "%":
            self._table.note(f"Percentages in {name!r} were read as shares: 12% is 0.12.")
        elif unit:
            self._table.note(f"Column {name!r} was read as numbers, without its {unit!r}.")
        return self._parse_distinct(
            batch, position, lambda cell: self._number(cell, position, mark, column_type)
        )

    def _note_seconds(self, position: int) -> None:
        self._table.note(f"Durations in {self._table.names[position]!r} were read as seconds.")

    def _decimal_mark(self, position: int, cells: Cells, joined: str) -> str | None:
        """The column's decimal mark, or None if it is ambiguous."""
        if self._given.decimal or ("." not in joined and "," not in joined):
            return self._given.decimal or "."
        if self._mark_of.get(position) is None:
            found = ("," not in joined or "." not in joined) and _DECIMAL_MARK.search(joined)
            self._mark_of[position] = found[1] if found else self._marks.resolve(position, cells)
        # The point in 1.234 is likely to separate thousands only in a file separated by semicolons.
        usual = "." if "," not in joined and self._table.separator != ";" else None
        return self._mark_of[position] or self._kept.decimal or usual

    def _number(self, cell: object, position: int, mark: str | None, column_type: ColumnType) -> float:
        if isinstance(cell, dt.timedelta):
            self._note_seconds(position)
            return cell.total_seconds()
        if not isinstance(cell, str) and (value := plain_number(cell)) is not None:
            return value
        text, name, unit = clean(cell), self._table.names[position], column_type.unit
        if self.markers.has_value(text):
            return math.nan
        parse = parse_amount if column_type.is_given else parse_number
        number = parse(text, mark or ".")
        if mark is None and number != parse(text, ","):
            raise _CellError(
                "could have a decimal mark or a thousands separator; pass --decimal point or comma"
            )
        if number is None and (parse(text, ".") or parse(text, ",")):
            word = "point" if mark == "." else "comma"
            raise _CellError(f"is not a number with a decimal {word}; correct it, or check --decimal")
        if column_type.is_given and number and number != parse_number(text, mark or "."):
            self._table.note(f"In {name!r}, {_AMOUNTS}.")
        elif (
            not column_type.is_given
            and not (number and number.unit == unit)
            and (any_amount(text) != any_number(text) or has_magnitude(f"1{unit}"))
        ):
            raise _CellError(
                f"is not a plain number. With {override('--type', name, 'number')}, {_AMOUNTS}; "
                f"or else {self._advice(position)}"
            )
        if number is None:
            raise _CellError(f"is not a number; name it with --missing, {self._advice(position)}")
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
                line = batch.lines[int(np.argmax(codes == code))]
                raise InputError(
                    f"{self._table.location(position, line)}: {quoted(clean(cell))} {error}"
                    + self._table.header_advice.get(line, "")
                ) from None
        return np.array(values, dtype=dtype)[codes]


def utc_note(name: str) -> str:
    return (
        f"Times in {name!r} have a zone, and were converted to UTC. "
        "Rules give times in UTC, and their SQL needs a column in UTC."
    )


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """Short floats as the decimals that they print as, so that a float32 0.7 is the 0.7 of a text file.

    Going through text does the same, but is much slower.
    """
    if values.dtype.kind != "f" or values.dtype.itemsize >= 8:
        return values
    wide = values.astype(np.float64, order="C")
    flat = wide.reshape(-1)
    for start in range(0, len(flat), _CHUNK_CELLS):
        _shorten(flat[start : start + _CHUNK_CELLS], values.dtype)
    return wide


def _shorten(values: Floats, dtype: np.dtype[Any]) -> None:
    """Replace each value with the decimal of fewest digits that is the same in `dtype`."""
    pending = np.flatnonzero(np.isfinite(values) & (values != 0))
    exponents = np.floor(np.log10(np.abs(values[pending]))).astype(np.intp)
    is_extreme = (exponents < -13) | (exponents > 22) | (dtype == np.float16)
    values[pending[is_extreme]] = values[pending[is_extreme]].astype(dtype).astype(str).astype(np.float64)
    pending, exponents = pending[~is_extreme], exponents[~is_extreme]
    for digits in range(np.finfo(dtype).precision, 10):
        exact, places = values[pending], digits - 1 - exponents
        scale = _POWERS_OF_TEN[np.abs(places)]
        short = np.where(places > 0, np.rint(exact * scale) / scale, np.rint(exact / scale) * scale)
        with np.errstate(over="ignore"):
            is_same = short.astype(dtype) == exact
        values[pending[is_same]] = short[is_same]
        pending, exponents = pending[~is_same], exponents[~is_same]


def _plain_numbers(texts: list[str]) -> Floats | None:
    """Parse cells that are all plain numbers or missing. None if any cell needs more work.

    `pd.to_numeric` is hardly faster, and before pandas 3.1 it can miss by one bit and so cross a threshold.
    """
    try:
        return np.fromiter(map(float, texts), dtype=np.float64, count=len(texts))
    except (TypeError, ValueError, OverflowError):
        pass
    try:
        return np.array([math.nan if text is None or text in MISSING_TEXT else float(text) for text in texts])
    except (TypeError, ValueError, OverflowError):
        return None
