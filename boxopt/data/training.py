"""Loading features, labels and weights from a file, for training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.data.cells import any_number
from boxopt.data.columns import LevelCollector, LevelMatcher, ValueReader
from boxopt.data.identifiers import (
    is_counter,
    is_date_serial,
    is_numeric_id,
    is_sorted_by_label,
    is_unique_text,
)
from boxopt.data.inference import ColumnType, infer_types
from boxopt.data.opening import open_table
from boxopt.data.style import FileStyle
from boxopt.data.table import Batch, Table, listed, quoted
from boxopt.data.totals import total_warning
from boxopt.display.numbers import counted
from boxopt.errors import InputError
from boxopt.features import Floats, Level
from boxopt.labels import rarer
from boxopt.runtime.files import PathLike

MAX_ROWS = 50_000_000
MAX_CELLS = 1_000_000_000
MAX_LEVELS = 10_000


@dataclass(frozen=True)
class TrainingData:
    """A loaded table. `source` names it in messages, and `notes` say what was skipped or guessed."""

    X: pd.DataFrame
    y: pd.Series
    positive: Level
    weights: Floats | None
    source: str
    notes: tuple[str, ...]


def load_training(
    source: PathLike | None,
    *,
    target: str | None = None,
    positive: Level | None = None,
    drop: Sequence[str] = (),
    weight: str | None = None,
    style: FileStyle = FileStyle(),  # noqa: B008
) -> TrainingData:
    """Read a file, "-" for standard input, or None for the bundled example."""
    if source is None:
        return _load(_example(), target, positive, drop, weight, style)
    with open_table(source, style) as table:
        return _load(table, target, positive, drop, weight, style)


def _example() -> Table:
    from sklearn.datasets import load_wine

    wine = load_wine()
    batch = Batch(range(1, len(wine.data) + 1), [*wine.data.T, (wine.target == 1).astype(int)])
    source = "scikit-learn's wine data, class 1 against the rest"
    return Table(source, [*wine.feature_names, "cultivar"], lambda: iter([batch]), line_word="row")


def _load(
    table: Table,
    target: str | None,
    positive: Level | None,
    drop: Sequence[str],
    weight: str | None,
    style: FileStyle,
) -> TrainingData:
    weight_at = None if weight is None else table.position(weight, "--weight")
    dropped = {table.position(name, "--drop") for name in drop}
    target_at = _target_position(table, target, dropped, weight_at)
    features = [at for at in range(len(table.names)) if at not in {*dropped, target_at, weight_at}]
    columns = _ColumnStore(table, style, features, target_at, weight_at)

    labels = columns.levels(target_at)
    labelled = labels.codes >= 0
    if not labelled.any():
        raise InputError(f"column {table.names[target_at]!r} holds no labels; choose another with --target")
    rows = slice(None) if labelled.all() else labelled
    if not labelled.all():
        table.note(
            f"Left out {counted(int(np.sum(~labelled)), 'row')} with no label in {table.names[target_at]!r}, "
            f"first on {table.line_word} {columns.lines[np.argmin(labelled)]}."
        )
    weights = None if weight_at is None else columns.values(weight_at)[rows]
    y = _typed_labels(labels[rows], table.names[target_at])
    if not labelled.all() and y.nunique() == 1:
        raise InputError(
            f"column {y.name!r} has only one class ({quoted(labels[rows][0])}) and is empty in "
            f"{counted(int(np.sum(~labelled)), 'row')}; if those are the other class, fill in its label"
            + "; if the labels are in another column, name it with --target"
            * (target is None)
        )
    chosen = _choose_positive(y, weights, positive, is_default=target is None)
    X = _features(table, columns, features, rows, y)
    if warning := total_warning(X):
        table.note(warning)
    return TrainingData(X, y, chosen, weights, table.source, tuple(table.notes))


def _target_position(table: Table, target: str | None, dropped: set[int], weight_at: int | None) -> int:
    if len(table.names) == 1:
        raise InputError(
            f"{table.source} has only one column ({quoted(table.names[0])}), but rules need features "
            "and a label; if it has more, pass --separator"
        )
    target = table.declared_target if target is None else target
    if target is not None:
        position = table.position(target, "--target")
        if position in dropped or position == weight_at:
            raise InputError(f"{target!r} is the target, so it cannot also be given to --drop or --weight")
        return position
    left = set(range(len(table.names))) - dropped - {weight_at}
    if not left:
        raise InputError("--drop leaves no columns")
    return max(left)


class _ColumnStore:
    """Reads the table in one pass, and stores the wanted columns as typed arrays."""

    def __init__(
        self, table: Table, style: FileStyle, features: list[int], target_at: int, weight_at: int | None
    ) -> None:
        self._table, self._target_at = table, target_at
        self._check_size(table.estimated_rows, len(features))
        self.forced_text = {table.position(name, "--category") for name in style.categories}
        text = self.forced_text | table.declared_text
        self.types = infer_types(table, [at for at in features if at not in text])
        self.types |= {at: ColumnType("category") for at in [*features, target_at] if at not in self.types}
        self._texts = {
            at: LevelCollector() for at, column_type in self.types.items() if column_type.kind == "category"
        }
        self._parts: dict[int, list[Any]] = {at: [] for at in self.types if at not in self._texts}
        self.unique_text: set[int] = set()
        reader = ValueReader(table, style, self._advice)
        lines, weights, n_rows = [], [], 0
        for batch in table.batches():
            n_rows += len(batch.lines)
            self._check_size(n_rows, len(features))
            lines.append(np.array(batch.lines))
            self._add(batch, reader)
            if weight_at is not None:
                weights.append(reader.weights(batch, weight_at))
        if not n_rows:
            raise InputError(f"{table.source} has a header but no rows")
        self.lines = np.concatenate(lines)
        if weight_at is not None:
            self._parts[weight_at] = weights

    def values(self, position: int) -> NDArray[Any]:
        return np.concatenate(self._parts.pop(position))

    def levels(self, position: int) -> pd.Categorical:
        column, merged = self._texts.pop(position).finish()
        if merged:
            pairs = ", ".join(f"{quoted(spelling)} as {quoted(level)}" for spelling, level in merged[:4])
            rest = f" and {len(merged) - 4:,} more" if len(merged) > 4 else ""
            self._table.note(f"Merged spellings in {self._table.names[position]!r}: read {pairs}{rest}.")
        return column

    def _add(self, batch: Batch, reader: ValueReader) -> None:
        for position, parts in self._parts.items():
            kind, unit, _ = self.types[position]
            parts.append(
                reader.dates(batch, position) if kind == "date" else reader.numbers(batch, position, unit)
            )
        for position, collector in list(self._texts.items()):
            collector.add(batch.columns[position])
            if collector.n_spellings <= MAX_LEVELS:
                continue
            name = self._table.names[position]
            if position == self._target_at:
                raise InputError(
                    f"column {name!r} has over {MAX_LEVELS:,} labels; choose another with --target"
                )
            if position in self.forced_text or not is_unique_text(collector.n_spellings, collector.n_known):
                raise InputError(
                    f"column {name!r} has more levels than the limit of {MAX_LEVELS:,}; "
                    f"group them, or leave it out with --drop {name!r}"
                )
            self.unique_text.add(position)
            del self._texts[position]

    def _advice(self, position: int) -> str:
        if position not in self.types:
            return "correct it"
        return f"correct it, or read the column as text with --category {self._table.names[position]!r}"

    def _check_size(self, n_rows: int, n_features: int) -> None:
        if n_rows > MAX_ROWS or n_rows * n_features > MAX_CELLS:
            raise InputError(
                f"{self._table.source} is beyond the limit for training of {MAX_ROWS:,} rows and "
                f"{MAX_CELLS:,} cells; train on a sample (predict has no such limit)"
            )


def _features(
    table: Table, columns: _ColumnStore, positions: list[int], rows: Any, y: pd.Series
) -> pd.DataFrame:
    kept: dict[str, Any] = {}
    identifiers: list[str] = []
    empty: list[str] = []
    incomplete: list[str] = []
    for position in positions:
        name, column_type = table.names[position], columns.types[position]
        if position in columns.unique_text:
            identifiers.append(name)
            continue
        column: Any = columns.levels(position) if column_type.kind == "category" else columns.values(position)
        if column_type.kind == "category":
            column = column[rows].remove_unused_categories()
            is_id = position not in columns.forced_text and is_unique_text(
                len(column.categories), int(column.notna().sum())
            )
        else:
            is_id = column_type.kind == "number" and is_numeric_id(name, column)
            column = column[rows]
        n_missing = int(pd.isna(column).sum())
        if is_id or n_missing == len(column):
            (identifiers if is_id else empty).append(name)
            continue
        kept[name] = column
        if n_missing:
            incomplete.append(name)
        if column_type.caveat:
            table.note(f"Column {name!r} {column_type.caveat}.")
        if column_type.kind == "number" and (caveat := _numeric_caveat(name, column, y)):
            table.note(caveat)
    if identifiers:
        table.note(f"Left out as IDs, which differ from row to row: {listed(identifiers)}.")
    if empty:
        table.note(f"Left out as empty: {listed(empty)}.")
    if incomplete:
        table.note(
            f"Some values are missing in {listed(incomplete)}; "
            'a missing value fails any condition on its column that does not say "missing".'
        )
    if not kept:
        why = (
            f", having left out {listed(identifiers + empty)} as IDs or empty" if identifiers or empty else ""
        )
        raise InputError(f"{table.source} has no column left to make rules from{why}")
    return pd.DataFrame(kept, copy=False)


def _numeric_caveat(name: str, values: Floats, y: pd.Series) -> str | None:
    """A note if a numeric column looks like dates or a row counter, or else None."""
    if is_date_serial(name, values):
        return (
            f"Column {name!r} was read as numbers, but looks like a spreadsheet's dates. "
            "For rules with dates, format it as dates and save the file again."
        )
    if not is_counter(values):
        return None
    if is_sorted_by_label(pd.factorize(y)[0]):
        return (
            f"WARNING: column {name!r} counts the rows, and the file is sorted by label, so a rule on it "
            f"looks perfect and may mean nothing. Unless it is a real measurement, pass --drop {name!r}."
        )
    return f"Column {name!r} counts the rows. If it is only an ID, leave it out with --drop {name!r}."


def _typed_labels(labels: pd.Categorical, name: str) -> pd.Series:
    """Labels that are all numbers become numbers, so that 1 and 1.0 are one label."""
    numbers = [any_number(text) for text in labels.categories]
    values = np.array([number.value for number in numbers if number and not number.unit])
    if len(values) < len(numbers) or not (np.abs(values) < 2**53).all():
        return pd.Series(np.asarray(labels, dtype=object), name=name, dtype=object)
    is_whole = (values == np.round(values)).all()
    return pd.Series((values.astype(np.int64) if is_whole else values)[labels.codes], name=name)


def _choose_positive(y: pd.Series, weights: Floats | None, positive: Level | None, is_default: bool) -> Level:
    codes, distinct = pd.factorize(y, sort=True)
    labels = distinct.tolist()
    column = f"the last column, {y.name!r}," if is_default else f"column {y.name!r}"
    other_target = ", or another column with --target" if is_default else ""
    if len(labels) == 1:
        raise InputError(
            f"{column} has only one class ({quoted(labels[0])}); rules need both positives and negatives"
            + "; name the labels' column with --target" * is_default
        )
    if positive is not None:
        position = LevelMatcher(labels).find(positive)
        if position is None:
            raise InputError(f"{column} has no label {positive!r} for --positive; it has {listed(labels)}")
        return labels[position]
    if len(labels) > 2:
        raise InputError(
            f"{column} has {len(labels):,} labels ({listed(labels)}); "
            f"choose one with --positive{other_target}"
        )
    return labels[rarer(labels, np.bincount(codes, weights).astype(np.float64))]
