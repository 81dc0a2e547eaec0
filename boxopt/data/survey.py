"""Looking ahead in a table to learn what its columns hold, and how it writes numbers and dates."""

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
from boxopt.data.table import Cells, Table, shown
from boxopt.features import NUMERIC_SHARE, Kind

_SAMPLE_CELLS = 300
# Text of which this share is numbers may be a numeric column after all, so the user is told.
_DOUBTFUL_SHARE = 0.3
_MIN_MEASUREMENTS = 10
# Shorter numbers with a leading zero are mostly hours, days and months.
_SHORTEST_CODE = 3


class Content(NamedTuple):
    kind: Kind
    unit: str = ""
    doubt: str = ""
    """Why the kind may be wrong, to follow the column's name."""


def survey(table: Table, positions: Collection[int]) -> dict[int, Content]:
    """Judge each column by its first cells that are not missing."""
    samples: dict[int, Counter[str]] = {position: Counter() for position in positions}
    waiting = set(positions)
    for batch in table.batches():
        for position in waiting:
            cells = batch.columns[position]
            if cells.dtype == object:
                samples[position].update(_known(cells))
        # A sparse column has shown enough once it has shown a few cells.
        waiting = {at for at in waiting if batch.columns[at].dtype == object and samples[at].total() < 20}
        if not waiting:
            break
    return {position: _judge(sample) for position, sample in samples.items()}


class Convention:
    """A choice between two ways to read cells, made by the cells that can be read in only one of them."""

    def __init__(
        self, table: Table, ways: tuple[str, str], parse: Callable[[str, str], object], signs: str
    ) -> None:
        self._ways, self._parse, self._signs = ways, parse, signs
        self._has_looked = False
        self._batches = table.batches()
        self._settled: dict[int, str] = {}

    def settle(self, position: int, cells: Cells) -> str | None:
        """The way that these cells show, else the way that the whole file shows, else None."""
        way = self._settled.get(position) or self._shown_by(cells)
        while way is None:
            ways = set(self._settled.values())
            if len(ways) == 1 and self._has_looked:
                return ways.pop()
            self._has_looked = True
            batch = next(self._batches, None)
            if batch is None:
                return None
            for other, column in enumerate(batch.columns):
                if other not in self._settled and (found := self._shown_by(column)):
                    self._settled[other] = found
            way = self._settled.get(position)
        self._settled[position] = way
        return way

    def _shown_by(self, cells: Cells) -> str | None:
        if cells.dtype != object:
            return None
        texts = [cell for cell in dict.fromkeys(cells.tolist()) if isinstance(cell, str)]
        votes: Counter[str] = Counter()
        readable = unreadable = 0
        for text in texts:
            if not any(sign in text for sign in self._signs) or is_missing_value(text := clean(text)):
                continue
            ways = [way for way in self._ways if self._parse(text, way) is not None]
            readable, unreadable = readable + bool(ways), unreadable + (not ways)
            if len(ways) == 1:
                votes[ways[0]] += 1
            if votes.total() >= 25 or unreadable > readable + 25:
                break
        return votes.most_common(1)[0][0] if votes and readable >= unreadable else None


def decimal_marks(table: Table) -> Convention:
    return Convention(table, (".", ","), parse_number, ".,")


def date_orders(table: Table) -> Convention:
    return Convention(table, ("dmy", "mdy"), parse_date, "/.-")


def _known(cells: Cells) -> Iterable[str]:
    """Cells from all over the batch, as its first rows are often alike."""
    filled = cells[cells != ""]
    spread = filled[:: max(1, len(filled) // _SAMPLE_CELLS)].tolist()
    known = [text for text in map(clean, spread) if not is_missing_value(text)]
    if len(known) < len(spread) / 10:
        known = [text for text in map(clean, filled.tolist()) if not is_missing_value(text)]
    return known


def _judge(sample: Counter[str]) -> Content:
    total = sample.total()
    if not total:
        return Content("number")
    numbers = {text: number for text in sample if (number := any_number(text))}
    units: Counter[str] = Counter()
    for text, number in numbers.items():
        units[number.unit] += sample[text]
    unit = units.most_common(1)[0][0] if units else ""
    plain = sum(count for name, count in units.items() if name in ("", "%") or is_currency(name))
    if _nearly_all(plain, total):
        return Content("number", unit, _code_doubt(sample))
    # "1 vehicle", "2 vehicles" and "3 to 4" are levels, whereas many values with units are measurements.
    is_varied = len(numbers) >= max(_MIN_MEASUREMENTS, NUMERIC_SHARE * len(sample))
    if unit and (units[unit] + units[""] == total or (is_varied and 2 * units[unit] > total)):
        return Content("number", unit)
    if _nearly_all(sum(count for text, count in sample.items() if is_date(text)), total):
        return Content("date")
    if plain >= _DOUBTFUL_SHARE * total:
        word = next(text for text in sample if text not in numbers or numbers[text].unit)
        return Content(
            "category", doubt=f"mixes numbers with text such as {shown(word)}, so it was read as text"
        )
    return Content("category")


def _code_doubt(sample: Counter[str]) -> str:
    padded = next((text for text in sample if len(text) >= _SHORTEST_CODE and text.startswith("0")), None)
    if padded is None or not all(map(str.isdecimal, sample)):
        return ""
    return f"was read as numbers, but {shown(padded)} looks like a code; if so, name it with --category"


def _nearly_all(count: int, total: int) -> bool:
    return count >= NUMERIC_SHARE * total or (count == total - 1 and count > 1)
