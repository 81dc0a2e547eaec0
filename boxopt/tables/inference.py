"""Deciding how each column is read: from the user's overrides, the input's types, a model, or the cells."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from boxopt.features import NUMERIC_SHARE, TYPE_KINDS, ColumnReading, Feature, Kind, Reading
from boxopt.tables.cells import (
    Markers,
    any_amount,
    any_number,
    as_strings,
    clean,
    factorize,
    has_magnitude,
    is_currency,
    is_date,
    is_padded_code,
    is_typed,
    marks_in,
    order_of,
    plain_numbers,
    spread,
    without,
)
from boxopt.tables.table import Batch, Cells, ColumnType, Table, override, quoted

_SAMPLE_CELLS = 300
_MIN_SAMPLE_CELLS = 20
_FIRST_CELLS = 6
# Text of which this share is numbers may be a numeric column after all, so the user is told.
_MIXED_SHARE = 0.3
MIN_MEASUREMENTS = 10
# Fewer amounts, such as <1, 1, 2 and >20, can serve as levels.
_MIN_AMOUNTS = 30
# Alone in a column, these may be units: kelvins, moles, metres, bytes, and so on.
_MAGNITUDES_OR_UNITS = ("K", "M", "m", "B", "b", "G", "T")


def column_types(
    table: Table, wanted: Mapping[int, Feature | Kind | None], given: Reading
) -> dict[int, ColumnType]:
    """How to read each wanted column: as a model's feature, as a kind, or as whatever it holds.

    What the user gives comes first, then what the input declares, then what the model has kept, and last
    what the first cells suggest.
    """
    stated = {table.position(name, "--type"): TYPE_KINDS[kind] for name, kind in given.types.items()}
    formats = {table.position(name, "--date-format"): text for name, text in given.date_formats.items()}
    stated |= dict.fromkeys(formats, "date")
    types: dict[int, ColumnType] = {}
    guessed: dict[int, Kind | None] = {}
    for at, each in wanted.items():
        declared = table.declared.get(at)
        kind = (each.kind if isinstance(each, Feature) else each) or stated.get(at)
        if declared and kind in (None, declared.kind):
            order = () if declared.doubt else declared.order
            found = declared._replace(doubt="", may_hold_values=False, order=order) if kind else declared
        else:
            found = ColumnType(kind or "number")
        kept = kept_reading(each) if isinstance(each, Feature) else {}
        changes = _overrides(given, stated.get(at), formats.get(at) or found.reading.date_format)
        if found.is_declared and found.kind == "number":
            changes["decimal"] = "."
        if at in table.units and found.kind == "number" and "unit" not in kept:
            changes["unit"] = table.units[at]
        if found.reading.is_float32 and "unit" not in kept:
            changes["is_float32"] = True
        if given.date_order and order_of(kept.get("date_format")) not in (None, given.date_order):
            changes.setdefault("date_format", None)
        # The first cell that shows a decimal mark, a date order or a date format settles it.
        reading = replace(ColumnReading(decimal=""), **kept | changes)
        types[at] = found._replace(reading=reading, kept=kept.keys() - changes, is_given=at in stated)
        is_open = found.may_hold_values or (found.kind == "number" and not found.is_declared)
        if is_open and "unit" not in kept:
            guessed[at] = kind
    for at, sample in _samples(table, {at: types[at].reading for at in guessed}).items():
        types[at] = _with_guess(types[at], guessed[at], table.names[at], sample)
    return types


def _overrides(given: Reading, kind: Kind | None, date_format: str | None) -> dict[str, Any]:
    values = {
        "decimal": given.decimal,
        "date_order": order_of(date_format) or given.date_order,
        "date_format": date_format,
        "latest_year": given.latest_year,
        "missing": given.missing,
        "has_magnitudes": True if kind == "number" else None,
        "merges_spellings": False if kind == "category" else None,
    }
    return {name: value for name, value in values.items() if value is not None}


def kept_reading(feature: Feature) -> dict[str, Any]:
    """The fields of a column's reading that a model knows."""
    if feature.read_as:
        return {name: value for name, value in vars(feature.read_as).items() if value is not None}
    name, given = str(feature.name), feature.reading or Reading()
    return _overrides(given, TYPE_KINDS.get(given.types.get(name, "")), given.date_formats.get(name))


def _samples(table: Table, readings: Mapping[int, ColumnReading]) -> dict[int, Counter[str]]:
    """The first cells of each column that are not missing. The sample is empty if all are plain numbers."""
    samples: dict[int, Counter[str]] = {at: Counter() for at in readings}
    pending = {at: Markers.cached(reading.missing) for at, reading in readings.items()}
    for batch in table.batches() if pending else ():
        for at, markers in list(pending.items()):
            cells = batch.columns[at]
            if is_typed(cells, "fiubm") or (not samples[at] and _are_plain_numbers(cells, markers)):
                del pending[at]
                continue
            text = spread(without(as_strings(cells), markers.texts).drop_null(), _SAMPLE_CELLS)
            samples[at].update(cell for cell in map(clean, text.to_pylist()) if not markers.has_value(cell))
            # A sparse column needs further batches, but only until it has a few cells.
            if samples[at].total() >= _MIN_SAMPLE_CELLS:
                del pending[at]
        if not pending:
            break
    return samples


def _are_plain_numbers(cells: Cells, markers: Markers) -> bool:
    """A quick test that spares most columns of a wide table the patterns."""
    marks = marks_in(text := spread(as_strings(cells), _SAMPLE_CELLS))
    if (values := plain_numbers(text, marks[:1])) is None:
        values = plain_numbers(without(text, markers.texts), marks[:1])
    if values is None or np.count_nonzero(~np.isnan(values)) < _MIN_SAMPLE_CELLS:
        return False
    return bool(marks) or not any(map(is_padded_code, text.drop_null().to_pylist()))


def _with_guess(known: ColumnType, kind: Kind | None, name: str, sample: Counter[str]) -> ColumnType:
    if known.reading.has_magnitudes:
        units = Counter(amount.unit for text in sample.elements() if (amount := any_amount(text)))
        found = Guess("number", units.most_common(1)[0][0] if units else "")
    else:
        found = _guess(name, sample)
    if kind:
        found = Guess(kind, found.unit, found.doubt if found.unit else "")
    if known.may_hold_values and found.kind != "date":
        # In a frame, a few values such as 4G and 5G, or 1k and 5k, are levels.
        n_plain = sum(count for text, count in sample.items() if is_plain_number(text))
        is_few = len(sample) < MIN_MEASUREMENTS and not nearly_all(n_plain, sample.total())
        if found.kind == "category" or is_few:
            return known
    reading = replace(known.reading, unit=found.unit) if found.unit else known.reading
    return known._replace(kind=found.kind, is_declared=False, doubt=found.doubt, reading=reading)


class Guess(NamedTuple):
    kind: Kind
    unit: str = ""
    doubt: str = ""


def _guess(name: str, sample: Counter[str]) -> Guess:
    total = sample.total()
    if not total:
        return Guess("number")
    numbers = {text: number for text in sample if (number := any_number(text))}
    units = Counter(numbers[text].unit for text in sample.elements() if text in numbers)
    unit = units.most_common(1)[0][0] if units else ""
    as_number, as_text = override("--type", name, "number"), override("--type", name, "text")
    plain = sum(count for other, count in units.items() if is_plain_unit(other))
    if nearly_all(plain, total):
        padded = all(map(str.isdecimal, sample)) and next(filter(is_padded_code, sample), "")
        doubt = f"was read as numbers, but {quoted(padded)} looks like a code; if so, pass {as_text}"
        return Guess("number", unit, doubt if padded else "")
    if units[unit] == total and unit in _MAGNITUDES_OR_UNITS and any(map(has_magnitude, numbers)):
        doubt = f"has {unit!r} after each number; if that multiplies it, pass {as_number}"
        return Guess("number", unit, doubt)
    amounts = [text for text in sample if (amount := any_amount(text)) and is_plain_unit(amount.unit)]
    n_amounts = sum(sample[text] for text in amounts)
    if nearly_all(n_amounts, total) and (len(amounts) >= _MIN_AMOUNTS or len(amounts) == total):
        # The reader refuses the first such cell, and names the override.
        return Guess("number")
    if unit and not any(map(has_magnitude, numbers)):
        # "1 vehicle", "2 vehicles" and "3 to 4" are levels, whereas many values with units are measurements.
        is_varied = len(numbers) >= max(MIN_MEASUREMENTS, NUMERIC_SHARE * len(sample))
        is_code = all(text.isalnum() for text in numbers) and len(units.keys() - {""}) > 1
        if units[unit] + units[""] == total or (is_varied and 2 * units[unit] > total and not is_code):
            doubt = ""
            if units[""] and not is_plain_unit(unit):
                doubt = f"has {unit!r} in only some cells, and the rest were taken to be in {unit!r} too"
            elif unit.isupper() and all(text.isalnum() for text in numbers):
                doubt = f"was read as numbers, but {quoted(next(iter(numbers)))} may be a code"
            return Guess("number", unit, doubt and f"{doubt}; for levels, pass {as_text}")
    if nearly_all(sum(count for text, count in sample.items() if is_date(text)), total):
        return Guess("date")
    if max(plain, n_amounts) < _MIXED_SHARE * total:
        return Guess("category")
    word = next(text for text in sample if text not in numbers or not is_plain_unit(numbers[text].unit))
    return Guess(
        "category",
        doubt=f"mixes numbers with text such as {quoted(word)}, so it was read as text; "
        f"for amounts, pass {as_number}, and --missing for any word that stands for no value",
    )


def is_plain_unit(unit: str) -> bool:
    return unit in ("", "%") or is_currency(unit)


def is_plain_number(text: str) -> bool:
    return (number := any_number(text)) is not None and is_plain_unit(number.unit)


def nearly_all(count: int, total: int) -> bool:
    return count >= NUMERIC_SHARE * total or (count == total - 1 and count > 1)


class Convention(NamedTuple):
    """Two ways to write a value: a pattern for the cells that prove each, and for those that fit both."""

    field: str
    symbols: str
    proofs: Mapping[str, str]
    two_way: str
    question: str
    misfit: str

    def shown(self, text: pa.Array) -> str | None:
        """The way that most cells prove."""
        # The first few cells usually agree, and then the rest need no look.
        counts = self._counts(_lines(text[:_FIRST_CELLS]))
        if len(counts) != 1 or counts.total() == 1:
            counts = self._counts(_lines(text))
        return counts.most_common(1)[0][0] if counts else None

    def two_way_row(self, text: pa.Array) -> int | None:
        found = re.search(f"^{self.two_way}", lines := _lines(text), re.M)
        return found and lines.count("\n", 0, found.start())

    def shown_by_all(self, batch: Batch) -> str | None:
        """The way on which the columns of such values agree."""
        found = set()
        for cells in batch.columns:
            texts = [] if is_typed(cells) else factorize(spread(cells, _SAMPLE_CELLS))[1]
            texts = [text for text in texts if isinstance(text, str) and set(text) & set(self.symbols)]
            counts = self._counts(lines := "\n".join(texts))
            if counts.total() and 2 * (counts.total() + _count(self.two_way, lines)) >= len(texts):
                found.add(counts.most_common(1)[0][0])
        return found.pop() if len(found) == 1 else None

    def _counts(self, lines: str) -> Counter[str]:
        if not any(symbol in lines for symbol in self.symbols):
            return Counter()
        counts = {way: _count(f"(?!{self.two_way}){proof}", lines) for way, proof in self.proofs.items()}
        return +Counter(counts)


def _lines(text: pa.Array) -> str:
    return "\n".join([cell.replace("\n", " ") if cell else "" for cell in text.to_pylist()])


def _count(pattern: str, lines: str) -> int:
    return len(re.findall(f"^{pattern}", lines, re.M))


# What may stand round the digits: signs, brackets, a currency or a unit.
_BEFORE, _AFTER = r"[^\w\n.,]*+(?:[A-Z]{1,3}[^\w\n.,]*+)?", r"(?![\d.,]|[eE][+-]?\d)[^\n.,]*+\.?$"
DECIMAL_MARK = Convention(
    "decimal",
    ".,",
    {
        mark: rf"{_BEFORE}(?:[\d'’ \xa0\u202f\u2009{group}]*+[{mark}]\d+(?:[eE][+-]?\d+)?"
        rf"|\d{{1,3}}(?:[{group}]\d{{2,3}})+[{group}]\d{{3}}){_AFTER}"
        for mark, group in (".,", ",.")
    },
    rf"{_BEFORE}[1-9]\d{{0,2}}[.,]\d{{3}}{_AFTER}",
    "could have a decimal mark or a thousands separator; pass --decimal point or comma",
    "is not a number with the decimal mark {!r}; correct it, or check --decimal",
)
_MONTH, _LATE_DAY = r"(?:1[0-2]|0?[1-9])[-/.]", r"(?:1[3-9]|2\d|3[01])[-/.]"
DATE_ORDER = Convention(
    "date_order",
    "-/.",
    {"dmy": rf"[ ']*{_LATE_DAY}{_MONTH}\d\d", "mdy": rf"[ ']*{_MONTH}{_LATE_DAY}\d\d"},
    r"[ ']*0?(1[0-2]|[1-9])[-/.](?!0?\1\D)" + _MONTH + r"\d\d",
    "could have the day or the month first; pass --date-order dmy or mdy",
    "is not a date in the order {}; correct it, or check --date-order",
)
