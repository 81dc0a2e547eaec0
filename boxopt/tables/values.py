"""Applying a column's reading to batches of cells, to get numbers or dates.

Arrow and pandas convert the cells that are written in the usual way. Any other is parsed once in Python.
"""

from __future__ import annotations

import datetime as dt
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.features import COUNTED_DATES, ColumnReading, Flags, Floats, Reading
from boxopt.tables.cells import (
    LATEST_YEAR,
    MAX_EXACT_INTEGER,
    Markers,
    any_amount,
    any_number,
    as_strings,
    clean,
    date_pattern,
    factorize,
    has_magnitude,
    is_currency,
    is_filled,
    is_iso_date,
    is_typed,
    marks_in,
    parse_amount,
    parse_date,
    parse_formatted_date,
    parse_number,
    plain_numbers,
    spread,
    text_and_numbers,
    text_at,
    widened,
    without,
)
from boxopt.tables.inference import DATE_ORDER, DECIMAL_MARK, Convention, column_types
from boxopt.tables.table import Batch, Cells, ColumnType, Table, listed, override, quoted

_Value = TypeVar("_Value")
Moments = NDArray[np.datetime64]
TableShows = Callable[[str], str | None]

_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?[+-](?!00(?::?00)?$)\d\d(?::?\d\d)?$")
_CLOCK = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_MAX_CHECKED_CELLS = 100
_MAX_BAD_CELLS = 5
_AMOUNTS = "1.2k is read as 1200, 3M as 3 million, and <0.5 as just below 0.5"
_NO_MOMENT = np.datetime64("NaT", "us")
_FIRST_MOMENT, _LAST_MOMENT = np.array([dt.datetime.min, dt.datetime.max], "datetime64[us]")


def value_readers(
    table: Table, types: dict[int, ColumnType], given: Reading, *, in_training: bool = False
) -> dict[int, NumberReader | DateReader]:
    """A reader for each column of numbers or dates."""

    @cache
    def shown(field: str) -> str | None:
        convention = DECIMAL_MARK if field == "decimal" else DATE_ORDER
        return getattr(given, field) or convention.shown_by_all(next(table.batches()))

    return {
        at: (NumberReader if each.kind == "number" else DateReader)(table, at, each, shown, in_training)
        for at, each in types.items()
        if each.kind != "category"
    }


class _CellError(Exception):
    """A cell cannot be parsed. The caller puts the cell's location and text before the message."""


class _ValueReader:
    """Reads one column. What its reading leaves open is settled by the first cells that show it."""

    _convention: Convention

    def __init__(
        self, table: Table, position: int, column_type: ColumnType, shown: TableShows, in_training: bool
    ) -> None:
        self._table, self._position, self._name = table, position, table.names[position]
        self._type, self._reading, self._table_shows = column_type, column_type.reading, shown
        self._markers = Markers.cached(self._reading.missing)
        self._as_text, self._as_number = (override("--type", self._name, kind) for kind in ("text", "number"))
        self._advice = "correct it, or " + (
            f"pass {self._as_text}" if in_training else "leave the cell empty"
        )
        self._is_kept = self._convention.field in column_type.kept
        self._is_settled = bool(self._way) and not self._is_kept
        self._has_other_way = False
        self._is_all_plain = column_type.kind == "number"

    @property
    def reading(self) -> ColumnReading:
        """The reading for a model to keep, once the training cells are read."""
        return replace(self._reading, decimal=self._reading.decimal or ".")

    @property
    def plain_mark(self) -> str | None:
        """The decimal mark with which Arrow may convert the next cells, since it could all so far."""
        is_plain = self._is_all_plain and not (self._reading.unit or self._markers.are_given)
        return self._reading.decimal if is_plain else None

    @property
    def _way(self) -> str | None:
        """The decimal mark or the date order."""
        return getattr(self._reading, self._convention.field)

    def _settle(self, text: pa.Array) -> None:
        """Take the decimal mark or date order from these cells, or check a model's own against them."""
        if self._is_settled:
            return
        way = self._convention.shown(text)
        if way is None and self._convention.two_way_row(text) is None:
            return
        self._is_settled = True
        if not self._is_kept:
            self._change(**{self._convention.field: way or self._shown_elsewhere(text) or self._way})
        elif (way or self._table_shows(self._convention.field)) not in (None, self._way):
            self._allow_other_way()

    def _shown_elsewhere(self, text: pa.Array) -> str | None:
        texts = (as_strings(batch.columns[self._position]) for batch in self._table.batches())
        ways = filter(None, map(self._convention.shown, texts))
        return next(ways, None) or self._table_shows(self._convention.field)

    def _allow_other_way(self) -> None:
        """New rows may come from another program, but then no cell may read differently in the two ways."""
        for batch in () if self._has_other_way else self._table.batches():
            text = text_and_numbers(batch.columns[self._position])[0]
            if text and (row := self._convention.two_way_row(without(text, self._markers.texts))) is not None:
                cause = f"is in a table that is not written as in training, and {self._convention.question}"
                raise self._error(batch, row, cause)
        self._has_other_way = True

    def _either_way(self, parse: Callable[[str], _Value | None]) -> _Value | None:
        """What a cell means in the column's way or, if that is open or a model's, in the one that fits."""
        if self._way and (value := parse(self._way)) is not None:
            return value
        values = {parse(way) for way in self._convention.proofs} - {None}
        if len(values) > 1:
            raise _CellError(self._convention.question)
        if values and self._way:
            if not self._is_kept:
                raise _CellError(self._convention.misfit.format(self._way))
            self._allow_other_way()
        return values.pop() if values else None

    def _parse_rest(
        self, batch: Batch, text: pa.Array, values: NDArray[Any], is_left: Flags, parse: Callable[[str], Any]
    ) -> None:
        """Fill in the values of the cells that are left, calling `parse` once for each distinct one."""
        codes, distinct = factorize(text.filter(is_left))
        parsed, errors = [], {}
        for code, cell in enumerate(map(clean, distinct)):
            try:
                parsed.append(None if self._markers.has_value(cell) else parse(cell))
            except _CellError as error:
                errors[cell] = int(np.flatnonzero(is_left)[np.argmax(codes == code)]), str(error)
                if len(errors) == _MAX_BAD_CELLS:
                    break
        if errors:
            first, *others = errors
            row, cause = errors[first]
            raise self._error(batch, row, cause + f" (likewise {listed(others)})" * bool(others))
        values[is_left] = np.array(parsed, dtype=values.dtype)[codes]

    def _error(self, batch: Batch, row: Any, cause: str) -> InputError:
        line, cell = batch.lines[row], text_at(batch.columns[self._position], row)
        advice = self._table.header_advice.get(line, "")
        return InputError(f"{self._table.location(self._position, line)}: {quoted(cell)} {cause}{advice}")

    def _if_missing(self, text: str) -> str:
        option = f"--missing {shlex.quote(text)}" if len(text) <= 60 and text.isprintable() else "--missing"
        return f"if it stands for no value, pass {option}; or else {self._advice}"

    def _change(self, **fields: Any) -> None:
        self._reading = replace(self._reading, **fields)


class NumberReader(_ValueReader):
    _convention = DECIMAL_MARK

    def read(self, batch: Batch) -> Floats:
        cells = batch.columns[self._position]
        text, typed = text_and_numbers(cells)
        if typed is not None:
            self._check_unit(batch, typed, _has_durations(cells))
        values: Any = typed if text is None else self._parse(batch, text)
        if text is not None and typed is not None:
            values = np.where(np.isnan(typed), values, typed)
        if not (self._type.is_given or self._position in self._table.doubts or is_typed(cells, "fm")):
            self._check_digits(cells, values)
        if self._reading.is_float32 and getattr(cells, "dtype", None) != np.float32:
            with np.errstate(over="ignore"):
                values = widened(values.astype(np.float32))
        if self._markers.numbers:
            return np.where(np.isin(values, list(self._markers.numbers)), np.nan, values)
        return values

    def weights(self, batch: Batch, is_unused: Flags | bool = False) -> Floats:
        weights = np.where(is_unused, 0.0, self.read(batch))
        if not (is_usable := np.isfinite(weights) & (weights >= 0)).all():
            raise self._error(batch, is_usable.argmin(), "is no row weight, a finite number of 0 or more")
        return weights

    def _check_unit(self, batch: Batch, typed: Floats, has_durations: bool) -> None:
        unit, stated = self._reading.unit, "s" if has_durations else self._table.units.get(self._position)
        if unit and stated and stated != unit:
            raise InputError(f"column {self._name!r} holds numbers in {stated!r}, not in {unit!r}")
        if has_durations:
            self._table.note(f"Durations in {self._name!r} were read as seconds.")
            self._change(unit="s")
        if not stated and needs_shares(self._reading):
            is_large = (np.abs(typed) > 1) & ~np.isin(typed, list(self._markers.numbers))
            if is_large.any():
                cause = "is above 1 and has no % sign, in a column of percentages"
                remedy = f"write 14% as such or as 0.14, or if 1.5 means 150%, pass {self._as_number}"
                raise self._error(batch, is_large.argmax(), f"{cause}; {remedy}")

    def _parse(self, batch: Batch, text: pa.Array) -> Floats:
        if self._markers.are_given:
            text = without(text, self._markers.texts)
        if not self._is_settled and marks_in(text):
            self._settle(text)
        mark, unit = self._reading.decimal, self._reading.unit
        if unit == "%":
            self._table.note(f"Percentages in {self._name!r} were read as shares: 12% is 0.12.")
        for is_trimmed in (False, True):
            text = without(text, self._markers.texts) if is_trimmed else text
            if not self._needs_unit and (values := plain_numbers(text, mark)) is not None:
                return values
        self._is_all_plain = False
        values = self._usual_numbers(text)
        self._parse_rest(batch, text, values, np.isnan(values) & is_filled(text), self._number)
        return values

    @property
    def _needs_unit(self) -> bool:
        """A bare 5 among percentages could be 5% or 500%, and one among 5k and 6k shows that k multiplies."""
        unit = self._reading.unit
        return unit == "%" or (bool(unit) and "unit" not in self._type.kept and has_magnitude(f"1{unit}"))

    def _usual_numbers(self, text: pa.Array) -> Floats:
        """The cells such as -1,234.5 with the column's unit, and NaN for any other."""
        mark, unit = self._reading.decimal, self._reading.unit
        group, digits = {".": ",", ",": "."}.get(mark, ""), "[0-9]+"
        if mark:
            digits = f"([0-9]+|[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+)([{mark}][0-9]+)?"
        forms = [] if self._needs_unit else [digits]
        if unit and not (self._reading.has_magnitudes and has_magnitude(f"1{unit}")):
            forms += [rf"{digits} ?\Q{unit}\E", *[rf"\Q{unit}\E ?{digits}"] * is_currency(unit)]
        if not forms:
            return np.full(len(text), np.nan)
        text = pc.if_else(pc.match_substring_regex(text, f"^-?({'|'.join(forms)})$"), text, None)
        # The exponent leaves all the rounding to the one cast.
        for old, new in ((unit, "e-2" if unit == "%" else ""), (" ", ""), (group, ""), (",", ".")):
            text = pc.replace_substring(text, old, new) if old else text
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)

    def _shown_elsewhere(self, text: pa.Array) -> str | None:
        # The point in 1.234 is likely to separate thousands only in a file separated by semicolons.
        usual = "." if marks_in(text) == "." and self._table.separator != ";" else None
        return self._table_shows("decimal") or usual or super()._shown_elsewhere(text)

    def _number(self, text: str) -> float:
        if self._reading.unit == "s" and (clock := _CLOCK.fullmatch(text)):
            hours, minutes, seconds = map(Decimal, clock.groups())
            return float(3600 * hours + 60 * minutes + seconds)
        has_magnitudes, is_kept = self._reading.has_magnitudes, "unit" in self._type.kept
        number = self._either_way(lambda mark: (parse_amount if has_magnitudes else parse_number)(text, mark))
        if number and is_currency(number.unit) and not (self._reading.unit or is_kept):
            self._change(unit=number.unit)
        unit, has_same_unit = self._reading.unit, number and number.unit == self._reading.unit
        if has_magnitudes and any_amount(text) != any_number(text):
            self._table.note(f"In {self._name!r}, {_AMOUNTS}.")
        elif not (has_magnitudes or has_same_unit) and (
            any_amount(text) != any_number(text) or (self._needs_unit and unit != "%")
        ):
            raise _CellError(
                f"is not a plain number. With {self._as_number}, {_AMOUNTS}; or else {self._advice}"
            )
        if number is None:
            raise _CellError(f"is not a number; {self._if_missing(text)}")
        if not has_same_unit and (number.unit or (unit == "%" and number.value)):
            wanted = f"a number in {unit!r}" if unit else "a number without a unit"
            others = "as in the model" if is_kept else "as the others are"
            raise _CellError(f"is not {wanted}, {others}; {self._advice}")
        return number.value

    def _check_digits(self, cells: Cells, values: Floats) -> None:
        """Whole numbers of 17 digits or so, such as card numbers, can become equal as floats."""
        for row in (np.abs(values) >= MAX_EXACT_INTEGER).nonzero()[0][:_MAX_CHECKED_CELLS].tolist():
            text, value = text_at(cells, row).lstrip("+-"), abs(float(values[row]))
            if text.isdecimal() and Decimal(text) not in (Decimal(value), Decimal(repr(value))):
                doubt = f"was read as numbers, which drops the last digits of {quoted(text)}"
                self._table.doubt(self._position, f"{doubt}; if they are codes, pass {self._as_text}")
                return


class DateReader(_ValueReader):
    _convention = DATE_ORDER
    _fits_one_pattern = True

    @property
    def reading(self) -> ColumnReading:
        return super().reading if self._fits_one_pattern else replace(super().reading, date_format=None)

    def read(self, batch: Batch) -> Moments:
        cells = batch.columns[self._position]
        if is_typed(cells, "M"):
            moments = cells.astype("datetime64[us]")
        else:
            moments = self._parse(batch, without(as_strings(cells), self._markers.texts))
        if self._markers.moments:
            moments[np.isin(moments.view(np.int64), list(self._markers.moments))] = _NO_MOMENT
        return moments

    def _parse(self, batch: Batch, text: pa.Array) -> Moments:
        coded = text.dictionary_encode(null_encoding="encode")
        distinct = coded.dictionary
        examples = spread(distinct.drop_null(), _MAX_CHECKED_CELLS).to_pylist()
        if any(map(_OFFSET.search, examples)):
            self._table.note(utc_note(self._name))
        # A pattern such as %y.%m.%d has neither order.
        if not all(map(is_iso_date, examples)) and (self._way or not self._reading.date_format):
            self._settle(distinct)
        if not self._reading.date_format:
            patterns = (date_pattern(cell, self._way) for cell in sorted(examples, key=len, reverse=True))
            self._change(date_format=next(filter(None, patterns), None))
        moments = self._usual_moments(distinct)[coded.indices.to_numpy()]
        self._parse_rest(batch, text, moments, np.isnat(moments) & is_filled(text), self._moment)
        if not (self._reading.latest_year or self._position in self._table.doubts or np.isnat(moments).all()):
            self._check_century(text, moments)
        return moments

    def _usual_moments(self, text: pa.Array) -> Moments:
        """The cells in the column's format or in ISO 8601, and NaT for any other."""
        pattern, moments = self._reading.date_format, np.full(len(text), _NO_MOMENT)
        first, last = _FIRST_MOMENT, _LAST_MOMENT
        if pattern in COUNTED_DATES and (counts := plain_numbers(text)) is not None:
            step, origin = COUNTED_DATES[pattern]
            is_odd = np.isin(counts, list(self._markers.numbers)) | (abs(counts) > 1e18 / step)
            steps = np.where(is_odd, np.nan, counts - origin)
            # A spreadsheet's fraction of a day is good to about a millisecond.
            moments = np.round(steps * step, -3 if pattern == "excel" else 0).astype(moments.dtype)
        elif pattern and pattern not in COUNTED_DATES:
            # pandas reads "now" whatever the format, and takes 2024111 for the first of November.
            width = len(dt.datetime(2000, 1, 1).strftime(pattern))
            is_odd = pc.match_substring_regex(text, rf"^(\D*|\d{{1,{max(width - 1, 1)}}})$")
            cells = pc.if_else(is_odd, None, text).to_numpy(zero_copy_only=False)
            found = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True, cache=False)
            moments = found.tz_localize(None).to_numpy().astype(moments.dtype)
            if "%y" in pattern:
                year = (self._reading.latest_year or LATEST_YEAR) - 1970
                first, last = np.datetime64(year - 98, "Y"), np.datetime64(year, "Y")
        moments[(moments < first) | (moments > last)] = _NO_MOMENT
        for zone in (None, "UTC") if not pattern or np.isnat(moments).all() else ():
            with suppress(pa.ArrowInvalid):
                iso = text.cast(pa.timestamp("us", zone)).to_numpy(zero_copy_only=False)
                return np.where(iso < _FIRST_MOMENT, _NO_MOMENT, iso)
        return moments

    def _moment(self, text: str) -> int:
        pattern, latest_year = self._reading.date_format, self._reading.latest_year or LATEST_YEAR
        if pattern and (moment := parse_formatted_date(text, pattern, latest_year)) is not None:
            return moment
        if _OFFSET.search(text):
            self._table.note(utc_note(self._name))
        if not is_iso_date(text):
            # Under %y.%m.%d, a wrong 24.02.30 is not the 24th of February.
            stated = self._type.reading.date_format
            if stated and ("date_format" not in self._type.kept or stated.startswith("%y")):
                raise _CellError(f"is not a date in the format {pattern}; correct it, or check --date-format")
            self._fits_one_pattern = False
        if (moment := self._either_way(lambda order: parse_date(text, order, latest_year))) is not None:
            return moment
        option = override("--date-format", self._name, "FORMAT")
        raise _CellError(
            f"is not a date; for another format, such as %Y%m%d or excel for a spreadsheet's days, "
            f"pass {option}; {self._if_missing(text)}"
        )

    def _check_century(self, text: pa.Array, moments: Moments) -> None:
        """Two digits that were read as a year still to come may be of the last century."""
        row, this_year = int(np.argmax(moments.view(np.int64))), dt.date.today().year
        cell, year = text_at(text, row), int(moments[row].astype("datetime64[Y]").astype(int)) + 1970
        has_two_digits = str(year) not in cell and f"{year % 100}" in cell and not any_number(cell)
        if has_two_digits and this_year < year <= LATEST_YEAR:
            doubt = f"has years of two digits, and {quoted(cell)} was read as in {year}"
            advice = f"if none lies in the future, pass --latest-year {this_year}"
            self._table.doubt(self._position, f"{doubt}; {advice}")


def needs_shares(reading: ColumnReading) -> bool:
    """Whether a typed number beyond 1 is refused, since 14 among percentages could be 14% or 1400%."""
    return reading.unit == "%" and not reading.has_magnitudes


def weight_reader(table: Table, position: int, given: Reading) -> NumberReader:
    readers = value_readers(table, column_types(table, {position: "number"}, given), given)
    return cast(NumberReader, readers[position])


def utc_note(name: str) -> str:
    return (
        f"Times in {name!r} have a zone, and were converted to UTC. "
        "Rules give times in UTC, and their SQL needs a column in UTC."
    )


def _has_durations(cells: Cells) -> bool:
    if is_typed(cells):
        return is_typed(cells, "m")
    return any(issubclass(kind, dt.timedelta) for kind in set(map(type, cells)))
