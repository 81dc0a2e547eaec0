"""Collecting a table's columns in one pass, and testing the guesses about them on the whole of each."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.features import ColumnReading, Feature, Floats, Kind, Reading
from boxopt.tables.cells import (
    MAX_EXACT_INTEGER,
    clean,
    is_date,
    is_missing_value,
    is_typed,
    spelling_hashes,
    spread,
    text_at,
)
from boxopt.tables.inference import MIN_MEASUREMENTS, column_types, is_plain_number, nearly_all
from boxopt.tables.levels import LevelCollector, LevelMatcher, by_count, merged_spellings, with_merged
from boxopt.tables.screening import ends_in_its_own_level, ends_in_its_sum, is_unique, told_apart
from boxopt.tables.table import Batch, Table, listed, override, quoted
from boxopt.tables.values import value_readers

_MAX_CODE_LENGTH = 5
_MAX_CAUSES = 20
_MIN_DATES = 3
_MAX_PLACEHOLDERS = 5
_SAMPLE_LEVELS = 300
_SAMPLE_ROWS = 2500
_YEAR_AND_MONTH = re.compile(r"(19|20)\d\d([.,])1[0-2]")


def all_causes(causes: Sequence[str]) -> InputError:
    """One error for everything that stops a run."""
    if len(causes) == 1:
        return InputError(causes[0])
    numbered = " ".join(f"({number}) {cause}." for number, cause in enumerate(causes[:_MAX_CAUSES], start=1))
    rest = " boxopt inspect lists the rest." * (len(causes) > _MAX_CAUSES)
    return InputError(f"{len(causes)} things in the table need settling. {numbered}{rest}")


class ColumnStore:
    """The wanted columns of a table, each of a kind or, for None, of the kind that its cells suggest.

    A column that cannot be read gets an entry in `causes`, and the others are still read.
    """

    def __init__(
        self, table: Table, wanted: Mapping[int, Kind | None], given: Reading, max_levels: int | None = None
    ) -> None:
        self.table, self._max_levels = table, max_levels
        self.types = column_types(table, wanted, given)
        self.stated = {at for at, column_type in self.types.items() if column_type.is_given}
        self.causes: dict[int, str] = {}
        self.left_out: dict[int, str] = {}
        """The role of each text column with too many levels."""
        self._fixed = {at for at, kind in wanted.items() if kind}
        self._readers = value_readers(table, self.types, given, in_training=True)
        self._texts = {at: LevelCollector(each) for at, each in self.types.items() if at not in self._readers}
        self._n_rows, size = 0, table.estimated_rows
        self._values: dict[int, NDArray[Any]] = {
            at: np.empty(size, "float64" if self.types[at].kind == "number" else "datetime64[us]")
            for at in self._readers
        }

    def batches(self, as_written: set[int]) -> Iterator[Batch]:
        """The table's batches, in which plain numbers may be typed, but for the columns `as_written`."""
        table, plain = self.table, dict[int, str]()
        for batch in table.quick_batches(plain) if table.quick_batches else table.batches():
            yield batch
            plain.clear()
            for at in self._values.keys() - as_written:
                if (mark := self._readers[at].plain_mark) is not None:
                    plain[at] = mark

    def add(self, batch: Batch) -> None:
        rows = slice(self._n_rows, self._n_rows + len(batch.lines))
        self._n_rows = rows.stop
        for at, values in list(self._values.items()):
            if len(values) < rows.stop:
                values.resize(rows.stop, refcheck=False)
            try:
                values[rows] = self._readers[at].read(batch)
            except InputError as error:
                self.causes[at] = str(error)
                del self._values[at]
        for at, collector in list(self._texts.items()):
            collector.add(batch.columns[at])
            if self._max_levels and len(collector.code_of) > self._max_levels:
                self._leave_out(at)

    def ends_in_a_total(self, line: int, target_at: int) -> bool:
        """Whether the last row sums up the others. Where only one cell says so, that is a cause."""
        columns = self._columns
        sums = [at for at, column in columns.items() if is_typed(column, "f") and ends_in_its_sum(column)]
        has_no_label = target_at in columns and columns[target_at].codes[-1] < 0
        if has_no_label or not set(sums) - self.stated:
            return False
        place, name = f"{self.table.line_word} {line}", self.table.names[sums[0]]
        if len(sums) > 1 or any(ends_in_its_own_level(columns[at]) for at in self._texts if at in columns):
            self.table.note(f"Left out {place} as a total, since its {name!r} is the sum of the others.")
            return True
        self.causes[sums[0]] = (
            f"{self.table.location(sums[0], line)}: this is the sum of the cells above it; delete the row "
            f"if it is a total, or else pass {override('--type', name, 'number')}"
        )
        return False

    def labels(self, position: int) -> pd.Categorical:
        """Take the column of labels out of the store."""
        if position not in self._columns:
            self.causes.pop(position)
            name = self.table.names[position]
            raise InputError(
                f"column {name!r} has over {self._max_levels:,} labels; choose another with --target"
            )
        return self._levels(position, self._columns.pop(position), None)

    def finish(self, codes: NDArray[np.integer] | None = None, lines: Any = None) -> dict[int, Any]:
        """Each column that was read, as an array or a `Categorical`. `codes` are the labels, -1 for none."""
        columns, labels, numbers = self._columns, None, {}
        if codes is not None and (codes >= 0).any():
            labels = np.where(codes < 0, -1, codes != np.bincount(codes[codes >= 0]).argmax()).astype(np.int8)
        for at, column in columns.items():
            if self.types[at].doubt:
                self.table.doubt(at, self.types[at].doubt)
            if at in self._texts:
                self._check_for_values(at, column)
                columns[at] = self._levels(at, column, labels)
            elif self.types[at].kind == "number" and at not in self.stated:
                self._check_for_months(at, column)
                # A number that is declared has one spelling, unless it has more digits than a float.
                if not self.types[at].is_declared or (np.abs(column) >= MAX_EXACT_INTEGER).any():
                    numbers[at] = column
        if labels is not None:
            self._check_spellings(numbers, labels, lines)
        return {at: column for at, column in columns.items() if at not in self.causes}

    def feature(self, position: int, column: Any) -> Feature:
        name, column_type = self.table.names[position], self.types[position]
        doubt = self.table.doubts.get(position, "")
        if position in self._readers:
            return Feature(name, column_type.kind, doubt=doubt, read_as=self._readers[position].reading)
        levels, reading = tuple(column.categories), column_type.reading
        merges = reading.merges_spellings and None not in LevelMatcher(levels).loose.values()
        reading = ColumnReading(missing=reading.missing, merges_spellings=merges)
        return Feature(name, "category", levels, column.ordered, doubt=doubt, read_as=reading)

    @cached_property
    def _columns(self) -> dict[int, Any]:
        """The whole of each column, once all batches are added."""
        columns = {at: self._values.pop(at)[: self._n_rows] for at in list(self._values)}
        columns |= {at: collector.spellings() for at, collector in self._texts.items()}
        return {at: columns[at] for at in self.types if at in columns}

    def _leave_out(self, position: int) -> None:
        column, name = self._texts.pop(position).spellings(), self.table.names[position]
        self._check_for_values(position, column)
        if position in self.stated | self._fixed:
            self.causes[position] = (
                f"column {name!r} has more levels than the limit of {self._max_levels:,}; group them, "
                f"give its --type if it is no text, or leave it out with --drop {name!r}"
            )
        else:
            is_id = is_unique(len(column.categories), int(column.notna().sum()))
            self.left_out[position] = "ID" if is_id else "free text"

    def _levels(
        self, position: int, column: pd.Categorical, labels: NDArray[np.int8] | None
    ) -> pd.Categorical:
        """The column with the spellings of each level merged, unless the label tells them apart."""
        name, column_type = self.table.names[position], self.types[position]
        doubt = partial(self.table.doubt, position)
        if labels is not None and (markers := self._texts[position].keep_markers(labels)):
            column = self._texts[position].spellings()
            doubt(f"keeps its markers as levels, since the label differs between {listed(markers, ' and ')}")
        has_codes = any(
            1 < len(level) <= _MAX_CODE_LENGTH and level.isalpha() and level.isupper()
            for level in map(str, column.categories)
        )
        if "NA" in self._texts[position].markers_seen and has_codes and column_type.reading.missing is None:
            doubt("has 'NA', which was read as missing; if it is a level, pass --missing \"\"")
        merged = {} if column_type.is_declared or column_type.is_given else merged_spellings(column)
        if not merged:
            return column
        levels = with_merged(column, merged)
        if labels is not None and (rows := told_apart(levels.codes, column.codes + np.int32(1), labels)):
            spellings = listed(list(column[rows]), " and ")
            doubt(f"keeps its spellings apart, since the label differs between {spellings}")
            return column
        pairs = ", ".join(f"{quoted(text)} as {quoted(merged[text])}" for text in list(merged)[:4])
        rest = f" and {len(merged) - 4:,} more" if len(merged) > 4 else ""
        option = override("--type", name, "text")
        doubt(f"had its spellings merged, {pairs}{rest}; to keep them apart, pass {option}")
        return levels

    def _check_for_values(self, position: int, column: pd.Categorical) -> None:
        """Levels that are nearly all dates or numbers are such a column, with placeholders in many rows."""
        column_type, name = self.types[position], self.table.names[position]
        is_text = column_type.is_declared and not column_type.may_hold_values
        if is_text or position in self.stated | self._fixed:
            return
        commonest = by_count(column)[:_SAMPLE_LEVELS]
        kinds = {text: _kind_of(text) for text in map(clean, commonest) if not is_missing_value(text)}
        for kind, least in (("date", _MIN_DATES), ("number", MIN_MEASUREMENTS)):
            words = [text for text in kinds if kinds[text] != kind]
            n_values = len(kinds) - len(words)
            if n_values >= least and nearly_all(n_values, len(kinds)) and len(words) <= _MAX_PLACEHOLDERS:
                markers = " ".join(f"--missing {shlex.quote(word)}" for word in words)
                self.causes[position] = (
                    f"column {name!r} holds {kind}s, but also text such as {listed(words)}; "
                    f"if that stands for no value, pass {override('--type', name, kind)} {markers}, "
                    f"or for levels {override('--type', name, 'text')}"
                )

    def _check_for_months(self, position: int, values: Floats) -> None:
        """As numbers, the months 2024.1 to 2024.12 are out of order, and January is October."""
        if (np.abs(values[:100] - 2000) > 100).any():
            return
        known = pd.unique(values[~np.isnan(values)])
        months = np.round(known % 1 * 100, 6)
        is_late, is_early = np.isin(months, (10, 11, 12)), np.isin(months, range(20, 100, 10))
        if not ((is_late | is_early).all() and is_late.any() and is_early.any()):
            return
        rows = [int(np.argmax(values == value)) for value in known[is_late][:_SAMPLE_LEVELS]]
        texts = self._cells(position, [int(np.argmax(values == known[is_early][0])), *rows])
        found = next(filter(None, map(_YEAR_AND_MONTH.fullmatch, texts[1:])), None)
        if found and len(texts[0]) < len(found[0]):
            name = self.table.names[position]
            self.causes[position] = (
                f"column {name!r} holds {listed([texts[0], found[0]], ' and ')}, which as numbers are not "
                f"in the order of months; pass {override('--date-format', name, f'%Y{found[2]}%m')}, "
                f"or {override('--type', name, 'number')} if they are numbers"
            )

    def _check_spellings(self, columns: dict[int, Floats], labels: NDArray[np.int8], lines: Any) -> None:
        """Cells that are one number, such as 1.1 and 1.10, are codes if the label tells them apart."""
        # Few columns spell a number in two ways, and a sample of each class shows which to read again.
        rows = np.union1d(*(spread(np.flatnonzero(labels == each), _SAMPLE_ROWS) for each in (0, 1)))
        sample = {at: column[rows] for at, column in columns.items() if _has_repeats(column[rows])}
        if sample and self.table.batch_on and len(labels) > 10 * len(rows):
            found = _spellings([self.table.batch_on(lines[rows])], sample)
            sample = {at: sample[at] for at in sample if _has_repeats(sample[at], found[at])}
        columns = {at: columns[at] for at in sample if at not in self.causes}
        for at, spellings in _spellings(self.table.batches() if columns else (), columns).items():
            if not _has_repeats(columns[at][rows], spellings[rows]):
                continue
            bits, name = columns[at].view(np.int64), self.table.names[at]
            texts = self._cells(at, told_apart(bits, spellings * ~np.isnan(columns[at]), labels))
            if len(set(texts)) > 1:
                self.causes[at] = (
                    f"column {name!r} holds {listed(texts, ' and ')}, which are one number, yet the label "
                    f"differs between them; pass {override('--type', name, 'text')} if they are codes, "
                    f"or else {override('--type', name, 'number')}"
                )

    def _cells(self, position: int, rows: Sequence[int]) -> list[str]:
        """These rows' cells as they are written, read again."""
        found, start = dict[int, str](), 0
        for batch in self.table.batches() if rows else ():
            for row in (row for row in rows if 0 <= row - start < len(batch.lines)):
                found[row] = text_at(batch.columns[position], row - start)
            if (start := start + len(batch.lines)) > max(rows):
                break
        return [found[row] for row in rows]


def _spellings(batches: Iterable[Batch], columns: Mapping[int, Floats]) -> dict[int, NDArray[np.uint16]]:
    hashes, start = {at: np.empty(len(column), np.uint16) for at, column in columns.items()}, 0
    for batch in batches:
        rows = slice(start, start := start + len(batch.lines))
        for at, column in columns.items():
            hashes[at][rows] = spelling_hashes(batch.columns[at], column[rows])
    return hashes


def _has_repeats(values: Floats, spellings: NDArray[np.uint16] | None = None) -> bool:
    """Whether a value occurs twice, in different `spellings` if those are given."""
    # By their bits, so that a rounded -0.0 is not 0.0.
    order = np.argsort(bits := values.view(np.int64))
    is_repeat = (np.diff(bits[order]) == 0) & ~np.isnan(values[order[1:]])
    return bool((is_repeat if spellings is None else is_repeat & (np.diff(spellings[order]) != 0)).any())


def _kind_of(text: str) -> Kind:
    return "number" if is_plain_number(text) else "date" if is_date(text) else "category"


class Wanted(NamedTuple):
    """A column's name, and its kind, or None for the kind that its cells suggest."""

    name: str
    kind: Kind | None = None
    is_optional: bool = False
    """Whether a column that cannot be read is just left out."""


class AsideReader:
    """Collects a column for each flag in `wanted`, batch by batch."""

    def __init__(self, table: Table, style: Reading, wanted: Mapping[str, Wanted]) -> None:
        self._wanted = wanted
        self._stores = {
            flag: ColumnStore(table, {table.position(each.name, flag): each.kind}, style)
            for flag, each in wanted.items()
        }
        self.positions = {at for store in self._stores.values() for at in store.types}

    def add(self, batch: Batch) -> None:
        for store in self._stores.values():
            store.add(batch)

    def finish(self, causes: list[str] | None = None) -> dict[str, pd.Series]:
        """The columns. What stops one from being read is added to `causes`, or raised if there is no list."""
        columns = {
            flag: pd.Series(column, name=store.table.names[at])
            for flag, store in self._stores.items()
            for at, column in store.finish().items()
        }
        needed = (store for flag, store in self._stores.items() if not self._wanted[flag].is_optional)
        found = [cause for store in needed for cause in store.causes.values()]
        if causes is not None:
            causes += found
        elif found:
            raise all_causes(found)
        return columns
