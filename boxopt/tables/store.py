"""Reading a training table in one pass into typed arrays, within the limits on its size."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.features import Kind
from boxopt.tables.inference import column_types
from boxopt.tables.levels import LevelCollector
from boxopt.tables.screening import is_unique_text
from boxopt.tables.table import Batch, FileStyle, Table, override, quoted
from boxopt.tables.values import ValueReader

_MAX_CODE_LENGTH = 5


class Limits(NamedTuple):
    rows: int
    cells: int
    levels: int


class ColumnStore:
    """The features, labels and weights of a table. `stated` are the columns whose type the user gave."""

    def __init__(
        self,
        table: Table,
        style: FileStyle,
        features: list[int],
        target_at: int,
        weight_at: int | None,
        limits: Limits,
    ) -> None:
        self._table, self._target_at, self._limits = table, target_at, limits
        self._check_size(table.estimated_rows, len(features))
        as_text = {table.position(name, "--category") for name in style.categories}
        self.stated = as_text | {table.position(name, "--type") for name in style.types}
        self.stated |= {table.position(name, "--date-format") for name in style.date_formats}
        kinds: dict[int, Kind | None] = {at: "category" if at in as_text else None for at in features}
        self.types = column_types(table, kinds | {target_at: "category"}, style)
        reader = ValueReader(table, style, self._advice)
        self._texts = {
            at: LevelCollector(column_type, reader.markers)
            for at, column_type in self.types.items()
            if column_type.kind == "category"
        }
        self._parts: dict[int, list[Any]] = {at: [] for at in self.types if at not in self._texts}
        self._has_own_markers = reader.markers.are_given
        self.unique_text: set[int] = set()
        lines, weights, n_rows = [], [], 0
        for batch in table.batches():
            n_rows += len(batch.lines)
            self._check_size(n_rows, len(features))
            lines.append(np.array(batch.lines))
            self._add(batch, reader)
            weights.append(batch.weights if weight_at is None else reader.weights(batch, weight_at))
        if not n_rows:
            raise InputError(f"{table.source} has a header but no rows")
        self.lines, self.weights = np.concatenate(lines), None
        if any(part is not None for part in weights):
            parts = zip(weights, lines, strict=True)
            self.weights = np.concatenate(
                [np.ones(len(rows)) if part is None else part for part, rows in parts]
            )
            if weight_at is None:
                table.note("Rows count with the weights that the file gives them.")

    def values(self, position: int) -> NDArray[Any]:
        return np.concatenate(self._parts.pop(position))

    def levels(self, position: int) -> pd.Categorical:
        collector, name = self._texts.pop(position), self._table.names[position]
        column, merged = collector.finish()
        if merged:
            pairs = ", ".join(f"{quoted(spelling)} as {quoted(level)}" for spelling, level in merged[:4])
            rest = f" and {len(merged) - 4:,} more" if len(merged) > 4 else ""
            self._table.doubt(
                position,
                f"Merged spellings in {name!r}: read {pairs}{rest}; "
                f"to keep them apart, pass {override('--type', name, 'text')}",
                whole=True,
            )
        has_codes = any(
            len(level) <= _MAX_CODE_LENGTH and level.isalpha() and level.isupper() and len(level) > 1
            for level in map(str, column.categories)
        )
        if "NA" in collector.markers_seen and has_codes and not self._has_own_markers:
            self._table.doubt(
                position, "has 'NA', which was read as missing; if it is a level, pass --missing \"\""
            )
        return column

    def _add(self, batch: Batch, reader: ValueReader) -> None:
        for position, parts in self._parts.items():
            parts.append(reader.read(batch, position, self.types[position]))
        most = self._limits.levels
        for position, collector in list(self._texts.items()):
            collector.add(batch.columns[position])
            if collector.n_spellings <= most:
                continue
            name = self._table.names[position]
            if position == self._target_at:
                raise InputError(f"column {name!r} has over {most:,} labels; choose another with --target")
            if position in self.stated or not is_unique_text(collector.n_spellings, collector.n_known):
                raise InputError(
                    f"column {name!r} has more levels than the limit of {most:,}; group them, "
                    f"give its --type if it is no text, or leave it out with --drop {name!r}"
                )
            self.unique_text.add(position)
            del self._texts[position]

    def _advice(self, position: int) -> str:
        if position not in self.types:
            return "correct it"
        name = self._table.names[position]
        other_format = f"pass {override('--date-format', name, 'FORMAT')}, " * (
            self.types[position].kind == "date"
        )
        return f"correct it, {other_format}or read the column as text with --category {name!r}"

    def _check_size(self, n_rows: int, n_features: int) -> None:
        rows, cells, _ = self._limits
        if n_rows > rows or n_rows * n_features > cells:
            raise InputError(
                f"{self._table.source} is beyond the limit for training of {rows:,} rows and "
                f"{cells:,} cells; train on a sample (predict has no such limit)"
            )
