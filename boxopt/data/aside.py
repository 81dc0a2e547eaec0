"""Reading columns that no rule uses, but that say how to split, group or value the rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from boxopt.columns.inference import column_types
from boxopt.columns.levels import LevelCollector
from boxopt.columns.table import Batch, Table
from boxopt.columns.values import ValueReader
from boxopt.data.style import FileStyle
from boxopt.features import Kind


class Wanted(NamedTuple):
    """A column's name, and its kind, or None for the kind that its cells suggest."""

    name: str
    kind: Kind | None = None


class AsideReader:
    """Collects a column for each flag in `wanted`, batch by batch."""

    def __init__(self, table: Table, style: FileStyle, wanted: Mapping[str, Wanted]) -> None:
        self._table = table
        self._reader = ValueReader(table, style, lambda _: "correct it, or leave the cell empty")
        self._positions = {flag: table.position(column.name, flag) for flag, column in wanted.items()}
        self._types = {
            flag: column_types(table, {at: wanted[flag].kind}, style)[at]
            for flag, at in self._positions.items()
        }
        self._texts = {
            flag: LevelCollector(column_type, self._reader.markers)
            for flag, column_type in self._types.items()
            if column_type.kind == "category"
        }
        self._parts: dict[str, list[Any]] = {flag: [] for flag in wanted if flag not in self._texts}

    def add(self, batch: Batch) -> None:
        for flag, collector in self._texts.items():
            collector.add(batch.columns[self._positions[flag]])
        for flag, parts in self._parts.items():
            parts.append(self._reader.read(batch, self._positions[flag], self._types[flag]))

    def read_all(self) -> dict[str, pd.Series]:
        for batch in self._table.batches():
            self.add(batch)
        return self.finish()

    def finish(self) -> dict[str, pd.Series]:
        columns = {flag: np.concatenate(parts) for flag, parts in self._parts.items()}
        columns |= {flag: collector.finish()[0] for flag, collector in self._texts.items()}
        return {
            flag: pd.Series(columns[flag], name=self._table.names[at]) for flag, at in self._positions.items()
        }
