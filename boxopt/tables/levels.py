"""The levels of a text column: collecting them for training, and matching new cells to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.features import ColumnReading, Level, plain
from boxopt.tables.cells import (
    MAX_EXACT_INTEGER,
    Markers,
    any_number,
    clean,
    factorize,
    is_iso_date,
    is_null,
    spelling_key,
)
from boxopt.tables.screening import told_apart
from boxopt.tables.table import Cells, ColumnType

MISSING_CODE, UNSEEN_CODE = -1, -2
_MAX_EXAMPLES = 5


class LevelCollector:
    """Collects the levels of a text column, batch by batch, for training."""

    def __init__(self, column_type: ColumnType) -> None:
        self._type, self._markers = column_type, Markers.cached(column_type.reading.missing)
        self.code_of: dict[Level, int] = {}
        self._codes: list[NDArray[np.int32]] = []
        self.markers_seen: dict[str, int] = {"": MISSING_CODE}
        """The code of each marker, from `MISSING_CODE` down."""
        for level in column_type.order:
            self._code(level)

    def add(self, cells: Cells) -> None:
        codes, distinct = factorize(cells)
        self._codes.append(np.array([self._code(cell) for cell in distinct], dtype=np.int32)[codes])

    def spellings(self) -> pd.Categorical:
        """The column, with each spelling as a level."""
        levels, is_ordered = pd.Index(list(self.code_of), dtype=object), bool(self._type.order)
        codes = np.maximum(np.concatenate(self._codes), MISSING_CODE)
        column = pd.Categorical.from_codes(codes, levels, is_ordered)
        if is_ordered:
            return column
        in_order = sorted(levels, key=lambda level: (isinstance(level, str), level))
        return column.reorder_categories(pd.Index(in_order, dtype=object))

    def keep_markers(self, labels: NDArray[np.int8]) -> list[str]:
        """Make levels of the usual markers if the label tells two apart, and return those two."""
        if self._markers.are_given or len(self.markers_seen) == 1:
            return []
        codes, markers = np.concatenate(self._codes), list(self.markers_seen)
        at = np.flatnonzero(codes < 0)
        marker_at = MISSING_CODE - codes[at]
        if not (rows := told_apart(np.zeros(len(at)), marker_at, labels[at])):
            return []
        kept = [self.code_of.setdefault(marker, len(self.code_of)) for marker in markers[1:]]
        codes[at] = np.array([MISSING_CODE, *kept])[marker_at]
        self._codes, self.markers_seen = [codes], {"": MISSING_CODE}
        return [markers[each] for each in marker_at[rows]]

    def _code(self, cell: object) -> int:
        text = clean(cell)
        # An input that declares its levels has its own way to say that a value is missing.
        if not text or (self._markers.has(text) and (self._markers.are_given or not self._type.is_declared)):
            return self.markers_seen.setdefault(text, MISSING_CODE - len(self.markers_seen))
        return self.code_of.setdefault(plain(cell) if self._type.is_declared else text, len(self.code_of))


def by_count(column: pd.Categorical) -> pd.Index:
    """The levels, the commonest first."""
    counts = np.bincount(column.codes[column.codes >= 0], minlength=len(column.categories))
    return column.categories[np.argsort(-counts, kind="stable")]


def merged_spellings(column: pd.Categorical) -> dict[Level, Level]:
    """The commonest spelling of the same level, for each that is not that."""
    commonest: dict[str, Level] = {}
    level_of = {text: commonest.setdefault(spelling_key(str(text)), text) for text in by_count(column)}
    return {text: level for text, level in level_of.items() if text != level}


def with_merged(column: pd.Categorical, merged: Mapping[Level, Level]) -> pd.Categorical:
    levels = column.categories.drop(list(merged))
    codes = levels.get_indexer([merged.get(text, text) for text in column.categories])
    return pd.Categorical.from_codes(np.append(codes, MISSING_CODE)[column.codes], levels)


class LevelMatcher:
    """Matches a cell to a known level: by exact spelling, then by loose spelling, then by numeric value."""

    def __init__(
        self, levels: Sequence[Level], markers: Markers | None = None, merges_spellings: bool = True
    ) -> None:
        self.markers, self._merges_spellings = markers or Markers(), merges_spellings
        self._exact: dict[object, int] = {str(level): position for position, level in enumerate(levels)}
        self._exact |= {level: position for position, level in enumerate(levels)}
        self._levels = levels

    @cached_property
    def loose(self) -> dict[object, int | None]:
        """The position for each loose spelling, or None where two levels share it."""
        loose: dict[object, int | None] = {}
        for position, level in enumerate(self._levels):
            for key in self._keys(clean(level)):
                loose[key] = position if loose.get(key, position) == position else None
        return loose

    def find(self, cell: object) -> int | None:
        if is_null(cell):
            return None
        text = clean(cell)
        for spelling in (plain(cell), str(cell), text):
            if spelling in self._exact:
                return self._exact[spelling]
        if self.markers.has(text):
            return None
        if isinstance(cell, str) and not self._merges_spellings:
            return self._exact.get(text[1:]) if text.startswith(("'=", "'@", "'+", "'-")) else None
        return next((self.loose[key] for key in self._keys(text) if key in self.loose), None)

    def is_ambiguous(self, cell: object) -> bool:
        """Whether this is a typed number, which has lost the spelling that tells 1.1 from 1.10."""
        if type(cell) not in (int, float) or cell not in self.loose:
            return False
        position = self.loose[cell]
        if position is None or self._merges_spellings:
            return position is None
        return not (clean(cell) == self._levels[position] and float(cell).is_integer())  # type: ignore[arg-type]

    @staticmethod
    def _keys(text: str) -> list[object]:
        key, number = spelling_key(text), any_number(text)
        if number is not None and not number.unit and abs(number.value) < MAX_EXACT_INTEGER:
            return [key, number.value]
        if key.startswith(("=", "@", "+", "-")):
            # As `predict` writes it, so that a spreadsheet does not run it.
            return [key, f"'{key}"]
        if is_iso_date(text):
            return list(dict.fromkeys([key, key.removesuffix(" 00:00:00")]))
        return [key, float(key == "true")] if key in ("true", "false") else [key]


class LevelEncoder:
    """Encodes cells as positions among known levels, and counts the missing and unseen ones."""

    def __init__(self, levels: Sequence[Level], reading: ColumnReading, name: str = "") -> None:
        self._matcher = LevelMatcher(levels, Markers.cached(reading.missing), reading.merges_spellings)
        self._name, self._are_texts = name, all(isinstance(level, str) for level in levels)
        self.n_unseen = self.n_missing = 0
        self.examples: list[str] = []
        self.learnt: dict[str, int] | None = None
        """If set, each text that is no known level gets the next code here, and is not unseen."""
        self._n_levels = len(levels)

    def codes(self, cells: Cells) -> NDArray[np.intp]:
        rows, distinct = factorize(cells)
        codes = np.array([self._code(cell) for cell in distinct], dtype=np.intp)[rows]
        self.n_unseen += int(np.count_nonzero(codes == UNSEEN_CODE))
        self.n_missing += int(np.count_nonzero(codes == MISSING_CODE))
        return codes

    def _code(self, cell: object) -> int:
        if self._are_texts and self._matcher.is_ambiguous(cell):
            raise InputError(
                f"column {self._name!r} holds the number {cell}, but the model tells its levels apart "
                "by their spelling; load the column as text"
            )
        position = self._matcher.find(cell)
        if position is not None:
            return position
        text = clean(cell)
        if self._matcher.markers.has(text):
            return MISSING_CODE
        if self.learnt is not None:
            return self.learnt.setdefault(text, self._n_levels + len(self.learnt))
        if len(self.examples) < _MAX_EXAMPLES and text not in self.examples:
            self.examples.append(text)
        return UNSEEN_CODE
