"""Inferring the type of each column, and the table's decimal mark and date order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from boxopt.data.cells import (
    any_number,
    clean,
    is_currency,
    is_date,
    is_missing_value,
    parse_date,
    parse_number,
)
from boxopt.data.table import Cells, Table, quoted
from boxopt.features import NUMERIC_SHARE, Kind

_SAMPLE_CELLS = 300
# Text of which this share is numbers may be a numeric column after all, so the user is told.
_MIXED_SHARE = 0.3
_MIN_MEASUREMENTS = 10
# Shorter numbers with a leading zero are mostly hours, days and months.
_MIN_CODE_LENGTH = 3


class ColumnType(NamedTuple):
    kind: Kind
    unit: str = ""
    caveat: str = ""
    """Why the kind may be wrong. The note puts the column's name before it."""


def infer_types(table: Table, positions: Collection[int]) -> dict[int, ColumnType]:
    """Infer the type of each column from its first cells that are not missing."""
    samples: dict[int, Counter[str]] = {position: Counter() for position in positions}
    pending = set(positions)
    for batch in table.batches():
        for position in pending:
            cells = batch.columns[position]
            if cells.dtype == object:
                samples[position].update(_sample_cells(cells))
        # A sparse column needs further batches, but only until it has a few cells.
        pending = {at for at in pending if batch.columns[at].dtype == object and samples[at].total() < 20}
        if not pending:
            break
    return {position: _infer_type(sample) for position, sample in samples.items()}


class FormatResolver:
    """Chooses between two formats, such as day or month first, by the cells that parse in only one."""

    def __init__(
        self, table: Table, formats: tuple[str, str], parse: Callable[[str, str], object], symbols: str
    ) -> None:
        self._formats, self._parse, self._symbols = formats, parse, symbols
        self._has_read_ahead = False
        self._batches = table.batches()
        self._resolved: dict[int, str] = {}

    def resolve(self, position: int, cells: Cells) -> str | None:
        """The format of these cells or, if they are ambiguous, of the rest of the file. None if unknown."""
        choice = self._resolved.get(position) or self._vote(cells)
        while choice is None:
            formats = set(self._resolved.values())
            if len(formats) == 1 and self._has_read_ahead:
                return formats.pop()
            self._has_read_ahead = True
            batch = next(self._batches, None)
            if batch is None:
                return None
            for other, column in enumerate(batch.columns):
                if other not in self._resolved and (found := self._vote(column)):
                    self._resolved[other] = found
            choice = self._resolved.get(position)
        self._resolved[position] = choice
        return choice

    def _vote(self, cells: Cells) -> str | None:
        if cells.dtype != object:
            return None
        texts = [cell for cell in dict.fromkeys(cells.tolist()) if isinstance(cell, str)]
        votes: Counter[str] = Counter()
        readable = unreadable = 0
        for text in texts:
            if not any(symbol in text for symbol in self._symbols) or is_missing_value(text := clean(text)):
                continue
            formats = [choice for choice in self._formats if self._parse(text, choice) is not None]
            readable, unreadable = readable + bool(formats), unreadable + (not formats)
            if len(formats) == 1:
                votes[formats[0]] += 1
            if votes.total() >= 25 or unreadable > readable + 25:
                break
        return votes.most_common(1)[0][0] if votes and readable >= unreadable else None


def decimal_marks(table: Table) -> FormatResolver:
    return FormatResolver(table, (".", ","), parse_number, ".,")


def date_orders(table: Table) -> FormatResolver:
    return FormatResolver(table, ("dmy", "mdy"), parse_date, "/.-")


def _sample_cells(cells: Cells) -> Iterable[str]:
    """Cells that are not missing, from all over the batch, because its first rows are often alike."""
    filled = cells[cells != ""]
    spread = filled[:: max(1, len(filled) // _SAMPLE_CELLS)].tolist()
    known = [text for text in map(clean, spread) if not is_missing_value(text)]
    if len(known) < len(spread) / 10:
        known = [text for text in map(clean, filled.tolist()) if not is_missing_value(text)]
    return known


def _infer_type(sample: Counter[str]) -> ColumnType:
    total = sample.total()
    if not total:
        return ColumnType("number")
    numbers = {text: number for text in sample if (number := any_number(text))}
    units: Counter[str] = Counter()
    for text, number in numbers.items():
        units[number.unit] += sample[text]
    unit = units.most_common(1)[0][0] if units else ""
    plain = sum(count for name, count in units.items() if name in ("", "%") or is_currency(name))
    if _nearly_all(plain, total):
        return ColumnType("number", unit, _leading_zero_caveat(sample))
    # "1 vehicle", "2 vehicles" and "3 to 4" are levels, whereas many values with units are measurements.
    is_varied = len(numbers) >= max(_MIN_MEASUREMENTS, NUMERIC_SHARE * len(sample))
    if unit and (units[unit] + units[""] == total or (is_varied and 2 * units[unit] > total)):
        return ColumnType("number", unit)
    if _nearly_all(sum(count for text, count in sample.items() if is_date(text)), total):
        return ColumnType("date")
    if plain >= _MIXED_SHARE * total:
        word = next(text for text in sample if text not in numbers or numbers[text].unit)
        return ColumnType(
            "category", caveat=f"mixes numbers with text such as {quoted(word)}, so it was read as text"
        )
    return ColumnType("category")


def _leading_zero_caveat(sample: Counter[str]) -> str:
    padded = next((text for text in sample if len(text) >= _MIN_CODE_LENGTH and text.startswith("0")), None)
    if padded is None or not all(map(str.isdecimal, sample)):
        return ""
    return f"was read as numbers, but {quoted(padded)} looks like a code; if so, name it with --category"


def _nearly_all(count: int, total: int) -> bool:
    return count >= NUMERIC_SHARE * total or (count == total - 1 and count > 1)
