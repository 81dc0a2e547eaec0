"""Inferring the type of each column, and the table's decimal mark and date order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from boxopt.features import NUMERIC_SHARE, TYPE_KINDS, Kind, Reading
from boxopt.tables.cells import (
    Markers,
    any_amount,
    any_number,
    clean,
    has_magnitude,
    is_currency,
    is_date,
    is_missing_value,
    is_padded_code,
    parse_amount,
    parse_date,
)
from boxopt.tables.table import Cells, ColumnType, Table, override, quoted

_SAMPLE_CELLS = 300
# Text of which this share is numbers may be a numeric column after all, so the user is told.
_MIXED_SHARE = 0.3
_MIN_MEASUREMENTS = 10
# Fewer amounts, such as <1, 1, 2 and >20, can serve as levels.
_MIN_AMOUNTS = 30
_WITHOUT_PLAIN_CHARACTERS = str.maketrans("", "", "0123456789.,eE+-\n")
# Alone in a column, these may be units: kelvins, moles, metres, bytes, and so on.
_MAGNITUDES_OR_UNITS = ("K", "M", "m", "B", "b", "G", "T")


def column_types(
    table: Table, kinds: Mapping[int, Kind | None], given: Reading, kept: Reading | None = None
) -> dict[int, ColumnType]:
    """The type of each column in `kinds`, which holds a kind only where that is settled, as by a model.

    What the user gives comes first, then what the input declares, then what the model has kept, and last
    what the first cells suggest.
    """
    kept = kept or Reading()
    types = {table.position(name, "--type"): TYPE_KINDS[kind] for name, kind in given.types.items()}
    formats = {table.position(name, "--date-format"): text for name, text in given.date_formats.items()}
    found: dict[int, ColumnType] = {}
    open_types: dict[int, ColumnType | None] = {}
    for at, settled in kinds.items():
        name, declared = table.names[at], table.declared.get(at)
        stated: Kind | None = "date" if at in formats else types.get(at)
        kind = settled or stated
        if declared and kind in (None, declared.kind):
            found[at] = declared._replace(doubt="") if kind else declared
        elif kind in ("date", "category"):
            found[at] = ColumnType(kind)
        else:
            is_given = stated == "number" or kept.types.get(name) == "number"
            open_types[at] = kind and ColumnType(kind, is_given=is_given)
            continue
        date_format = formats.get(at) or found[at].date_format or kept.date_formats.get(name)
        found[at] = found[at]._replace(date_format=date_format, is_given=stated is not None)
    markers = Markers(kept.missing if given.missing is None else given.missing)
    for at, sample in _samples(table, open_types, markers).items():
        wanted = open_types[at]
        if wanted and wanted.is_given:
            found[at] = wanted._replace(unit=_commonest_unit(sample))
            continue
        found[at] = _infer_type(table.names[at], sample)
        if wanted:
            found[at] = found[at] if found[at].kind == "number" and found[at].unit else wanted
    return {at: found[at] for at in kinds}


def _samples(table: Table, positions: Iterable[int], markers: Markers) -> dict[int, Counter[str]]:
    """The first cells of each column that are not missing. The sample is empty if all are plain numbers."""
    samples: dict[int, Counter[str]] = {position: Counter() for position in positions}
    pending = set(samples)
    for batch in table.batches() if pending else ():
        for at in list(pending):
            cells = batch.columns[at]
            if cells.dtype == object and not _are_plain_numbers(cells, markers):
                samples[at].update(_sample_cells(cells, markers))
                # A sparse column needs further batches, but only until it has a few cells.
                if samples[at].total() < 20:
                    continue
            elif cells.dtype == object and samples[at]:
                samples[at].update(_sample_cells(cells, markers))
            pending.remove(at)
        if not pending:
            break
    return samples


def _are_plain_numbers(cells: Cells, markers: Markers) -> bool:
    """A quick test that spares most columns of a wide table the patterns."""
    try:
        spread = cells[:: max(1, len(cells) // _SAMPLE_CELLS)].tolist()
        texts = list(set(spread).difference(markers.texts, [None]))
        joined = "\n".join([*texts, ""])
        if joined.translate(_WITHOUT_PLAIN_CHARACTERS) or ",\n" in joined:
            return False
        if len(texts) < 20 and sum(map(spread.count, texts)) < 20:
            return False
        sum(map(float, joined.replace(",", ".").split() if "," in joined else texts))
    except (TypeError, ValueError):
        return False
    return not all(map(str.isdecimal, texts)) or not any(map(is_padded_code, texts))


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
    return FormatResolver(table, (".", ","), parse_amount, ".,")


def date_orders(table: Table) -> FormatResolver:
    return FormatResolver(table, ("dmy", "mdy"), parse_date, "/.-")


def _sample_cells(cells: Cells, markers: Markers) -> Iterable[str]:
    """Cells that are not missing, from all over the batch, because its first rows are often alike."""
    filled = cells[cells != ""]
    spread = filled[:: max(1, len(filled) // _SAMPLE_CELLS)].tolist()
    known = [text for text in map(clean, spread) if not markers.has_value(text)]
    if len(known) < len(spread) / 10:
        known = [text for text in map(clean, filled.tolist()) if not markers.has_value(text)]
    return known


def _infer_type(name: str, sample: Counter[str]) -> ColumnType:
    total = sample.total()
    if not total:
        return ColumnType("number")
    numbers = {text: number for text in sample if (number := any_number(text))}
    units: Counter[str] = Counter()
    for text, number in numbers.items():
        units[number.unit] += sample[text]
    unit = units.most_common(1)[0][0] if units else ""
    as_number, as_text = override("--type", name, "number"), override("--type", name, "text")
    plain = sum(count for other, count in units.items() if _is_plain(other))
    if _nearly_all(plain, total):
        return ColumnType("number", unit, doubt=_leading_zero_doubt(sample))
    if any(map(has_magnitude, numbers)) and units[unit] == total and unit in _MAGNITUDES_OR_UNITS:
        return ColumnType(
            "number", unit, doubt=f"has {unit!r} after each number; if that multiplies it, pass {as_number}"
        )
    amounts = [text for text in sample if (amount := any_amount(text)) and _is_plain(amount.unit)]
    n_amounts = sum(sample[text] for text in amounts)
    if _nearly_all(n_amounts, total) and (len(amounts) >= _MIN_AMOUNTS or len(amounts) == total):
        # The reader refuses the first such cell, and names the override.
        return ColumnType("number")
    if unit and not any(map(has_magnitude, numbers)):
        # "1 vehicle", "2 vehicles" and "3 to 4" are levels, whereas many values with units are measurements.
        is_varied = len(numbers) >= max(_MIN_MEASUREMENTS, NUMERIC_SHARE * len(sample))
        is_code = all(text.isalnum() for text in numbers) and len(units.keys() - {""}) > 1
        if units[unit] + units[""] == total or (is_varied and 2 * units[unit] > total and not is_code):
            doubt = ""
            if units[""] and not _is_plain(unit):
                doubt = f"has {unit!r} in only some cells, and the rest were taken to be in {unit!r} too"
            elif unit.isupper() and all(text.isalnum() for text in numbers):
                doubt = f"was read as numbers, but {quoted(next(iter(numbers)))} may be a code"
            return ColumnType("number", unit, doubt=doubt and f"{doubt}; for levels, pass {as_text}")
    if _nearly_all(sum(count for text, count in sample.items() if is_date(text)), total):
        return ColumnType("date")
    if max(plain, n_amounts) >= _MIXED_SHARE * total:
        word = next(text for text in sample if text not in numbers or not _is_plain(numbers[text].unit))
        remedy = f"{as_number}, and --missing for any word that stands for no value"
        return ColumnType(
            "category",
            doubt=f"mixes numbers with text such as {quoted(word)}, so it was read as text; "
            f"for amounts, pass {remedy}",
        )
    return ColumnType("category")


def _is_plain(unit: str) -> bool:
    return unit in ("", "%") or is_currency(unit)


def _commonest_unit(sample: Counter[str]) -> str:
    units = Counter(amount.unit for text in sample.elements() if (amount := any_amount(text)))
    return units.most_common(1)[0][0] if units else ""


def _leading_zero_doubt(sample: Counter[str]) -> str:
    padded = next(filter(is_padded_code, sample), None)
    if padded is None or not all(map(str.isdecimal, sample)):
        return ""
    return f"was read as numbers, but {quoted(padded)} looks like a code; if so, name it with --category"


def _nearly_all(count: int, total: int) -> bool:
    return count >= NUMERIC_SHARE * total or (count == total - 1 and count > 1)
