"""The levels of a text column: collecting them for training, and matching new cells to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.features import Level, plain
from boxopt.tables.cells import Markers, any_number, clean, is_iso_date, is_null, spelling_key
from boxopt.tables.table import Cells, ColumnType

MISSING_CODE, UNSEEN_CODE = -1, -2
_MAX_EXAMPLES = 5


class LevelCollector:
    """Collects the levels of a text column, batch by batch, for training."""

    def __init__(self, column_type: ColumnType, markers: Markers) -> None:
        self._type, self._markers = column_type, markers
        self._code_of: dict[Level, int] = {}
        self._codes: list[NDArray[np.int32]] = []
        self.n_known = 0
        self.markers_seen: set[str] = set()
        for level in column_type.order:
            self._code(level)

    @property
    def n_spellings(self) -> int:
        return len(self._code_of)

    def add(self, cells: Cells) -> None:
        codes, distinct = factorize(cells)
        self._codes.append(np.array([self._code(cell) for cell in distinct], dtype=np.int32)[codes])
        self.n_known += int(np.count_nonzero(self._codes[-1] >= 0))

    def finish(self) -> tuple[pd.Categorical, list[tuple[Level, Level]]]:
        """The column, with each level in its commonest spelling, and the merged (spelling, level) pairs."""
        codes = np.concatenate(self._codes)
        level_of = {level: level for level in self._code_of}
        if not (self._type.is_declared or self._type.is_given):
            counts = np.bincount(codes[codes >= 0], minlength=self.n_spellings)
            commonest: dict[str, Level] = {}
            for text in sorted(self._code_of, key=lambda text: (-counts[self._code_of[text]], text)):
                level_of[text] = commonest.setdefault(spelling_key(str(text)), text)
        levels = list(level_of) if self._type.order else sorted(set(level_of.values()), key=level_order)
        position_of = {level: position for position, level in enumerate(levels)}
        recoded = np.array([*(position_of[level] for level in level_of.values()), MISSING_CODE])[codes]
        column = pd.Categorical.from_codes(recoded, pd.Index(levels, dtype=object), bool(self._type.order))
        return column, [(text, level) for text, level in level_of.items() if text != level]

    def _code(self, cell: object) -> int:
        text = clean(cell)
        # An input that declares its levels has its own way to say that a value is missing.
        if not text or (self._markers.has(text) and (self._markers.are_given or not self._type.is_declared)):
            self.markers_seen.add(text)
            return MISSING_CODE
        return self._code_of.setdefault(plain(cell) if self._type.is_declared else text, len(self._code_of))


class LevelMatcher:
    """Matches a cell to a known level: by exact spelling, then by loose spelling, then by numeric value."""

    def __init__(self, levels: Sequence[Level], markers: Markers | None = None) -> None:
        self.markers = markers or Markers()
        self._exact: dict[object, int] = {str(level): position for position, level in enumerate(levels)}
        self._exact |= {level: position for position, level in enumerate(levels)}
        self._levels = levels
        self._loose: dict[object, int | None] | None = None

    @property
    def loose(self) -> dict[object, int | None]:
        """The position for each loose spelling, or None where two levels share it."""
        if self._loose is None:
            self._loose = {}
            for position, level in enumerate(self._levels):
                for key in self._keys(clean(level)):
                    self._loose[key] = position if self._loose.get(key, position) == position else None
        return self._loose

    def find(self, cell: object) -> int | None:
        if is_null(cell):
            return None
        if (exact := self._exact.get(plain(cell))) is not None:
            return exact
        text = clean(cell)
        for spelling in (str(cell), text):
            if spelling in self._exact:
                return self._exact[spelling]
        if self.markers.has(text):
            return None
        return next((self.loose[key] for key in self._keys(text) if key in self.loose), None)

    @staticmethod
    def _keys(text: str) -> list[object]:
        key, number = spelling_key(text), any_number(text)
        if number is not None and not number.unit:
            return [key, number.value]
        if key.startswith(("=", "@", "+", "-")):
            # As `predict` writes it, so that a spreadsheet does not run it.
            return [key, f"'{key}"]
        if is_iso_date(text):
            return list(dict.fromkeys([key, key.removesuffix(" 00:00:00")]))
        return [key, float(key == "true")] if key in ("true", "false") else [key]


class LevelEncoder:
    """Encodes cells as positions among known levels, and counts the missing and unseen ones."""

    def __init__(self, levels: Sequence[Level], markers: Markers) -> None:
        self._matcher = LevelMatcher(levels, markers)
        self.n_unseen = self.n_missing = 0
        self.examples: list[str] = []

    def codes(self, cells: Cells) -> NDArray[np.intp]:
        rows, distinct = factorize(cells)
        codes = np.array([self._code(cell) for cell in distinct], dtype=np.intp)[rows]
        self.n_unseen += int(np.count_nonzero(codes == UNSEEN_CODE))
        self.n_missing += int(np.count_nonzero(codes == MISSING_CODE))
        return codes

    def _code(self, cell: object) -> int:
        position = self._matcher.find(cell)
        if position is not None:
            return position
        text = clean(cell)
        if self._matcher.markers.has(text):
            return MISSING_CODE
        if len(self.examples) < _MAX_EXAMPLES and text not in self.examples:
            self.examples.append(text)
        return UNSEEN_CODE


def level_order(level: Level) -> tuple[bool, Level]:
    return isinstance(level, str), level


def factorize(cells: Cells) -> tuple[NDArray[np.intp], list[Any]]:
    """Like `pd.factorize`: a code for each cell, and the distinct cells in order of appearance."""
    if cells.dtype != object:
        codes, values = pd.factorize(cells, use_na_sentinel=False)
        return codes, list(pd.Index(values)) if cells.dtype.kind in "mM" else values.tolist()
    # pandas' own hashing of text stops at a NUL character.
    items = cells.tolist()
    code_of = {cell: code for code, cell in enumerate(dict.fromkeys(items))}
    return np.fromiter(map(code_of.__getitem__, items), dtype=np.intp, count=len(items)), list(code_of)
