"""Reading features, labels and weights from a file, for training."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.features import TYPE_KINDS, Floats, Kind, Level, Reading
from boxopt.labels import rarer
from boxopt.runtime.files import PathLike
from boxopt.runtime.text import counted
from boxopt.tables.cells import any_number, as_text
from boxopt.tables.encoding import remember
from boxopt.tables.frames import as_frame, column_names, frame_table
from boxopt.tables.levels import LevelMatcher
from boxopt.tables.opening import open_table
from boxopt.tables.screening import (
    is_counter,
    is_free_text,
    is_numeric_id,
    is_sorted_by_label,
    is_unique_text,
    likely_date_format,
    subtotal_warning,
)
from boxopt.tables.store import AsideReader, ColumnStore, Wanted, all_causes
from boxopt.tables.table import Batch, FileStyle, Table, listed, override, quoted
from boxopt.tables.values import weight_reader

MAX_ROWS = 50_000_000
MAX_CELLS = 1_000_000_000
MAX_LEVELS = 10_000
_LEFT_OUT = {
    "ID": "Left out as IDs, which differ from row to row: {names}. "
    "To use one, give its --type or --date-format.",
    "free text": "Left out as free text: {names}. To use one of up to {limit:,} levels, give its --type.",
    "empty": "Left out as empty: {names}.",
}


class ColumnSummary(NamedTuple):
    """How a column was read. One that was not read at all has only its name and role."""

    name: str
    role: str
    type: str | None = None
    decided_by: str | None = None
    missing: int | None = None
    values: str | None = None


@dataclass(frozen=True)
class TrainingData:
    """A loaded table. `source` names it in messages, and `notes` say what was skipped or guessed."""

    X: pd.DataFrame
    y: pd.Series
    positive: Level | None
    weights: Floats | None
    source: str
    notes: tuple[str, ...]
    columns: tuple[ColumnSummary, ...] = ()
    aside: Mapping[str, pd.Series] = field(default_factory=dict)
    causes: tuple[str, ...] = ()
    """What stops a fit. Only `inspect` gets a table that has any."""


def load_training(
    source: PathLike | None,
    *,
    target: str | None = None,
    positive: Level | None = None,
    drop: Sequence[str] = (),
    weight: str | None = None,
    style: FileStyle = FileStyle(),  # noqa: B008
    any_labels: bool = False,
    aside: Mapping[str, Wanted] | None = None,
    any_causes: bool = False,
) -> TrainingData:
    """Read a file, "-" for standard input, or None for the bundled example.

    With `any_labels`, labels that settle no positive class give a note rather than an error, and with
    `any_causes` no cell gives an error. `aside` asks for columns by flag, whether or not they are dropped.
    """
    with nullcontext(_example()) if source is None else open_table(source, style, max_rows=MAX_ROWS) as table:
        return load_table(table, target, positive, drop, weight, style, any_labels, aside, any_causes)


def _example() -> Table:
    from sklearn.datasets import load_wine

    wine = load_wine()
    batch = Batch(range(1, len(wine.data) + 1), [*wine.data.T, (wine.target == 1).astype(int)])
    source = "scikit-learn's wine data, class 1 against the rest"
    return Table(source, [*wine.feature_names, "cultivar"], lambda: iter([batch]), line_word="row")


def load_table(
    table: Table,
    target: str | None,
    positive: Level | None,
    drop: Sequence[str],
    weight: str | None,
    style: FileStyle,
    any_labels: bool,
    aside: Mapping[str, Wanted] | None = None,
    any_causes: bool = False,
) -> TrainingData:
    extra = AsideReader(table, style, aside or {})
    weight_at = None if weight is None else table.position(weight, "--weight")
    dropped = {table.position(name, "--drop") for name in drop}
    target_at = _target_position(table, target, dropped, weight_at)
    roles = dict.fromkeys(table.declared_unused, "not an input") | dict.fromkeys(dropped, "dropped")
    roles |= {target_at: "target"} | ({} if weight_at is None else {weight_at: "weight"})
    if unused := [table.names[at] for at, role in roles.items() if role == "not an input"]:
        table.note(f"Left out, since @inputs does not name them: {listed(unused)}.")
    features = [at for at in range(len(table.names)) if at not in roles]
    _check_size(table, table.estimated_rows, len(features))
    as_levels = {table.position(name, "--category") for name in style.categories}
    wanted: dict[int, Kind | None] = {at: "category" if at in as_levels else None for at in features}
    store = ColumnStore(table, wanted | {target_at: "category"}, style, MAX_LEVELS)
    store.stated |= as_levels
    causes: list[str] = []
    lines, weights = _read_rows(table, store, extra, weight_at, style, causes)
    is_data = np.ones(len(lines), dtype=bool)
    if store.ends_in_a_total(lines[-1], target_at):
        is_data[-1] = False

    name = table.names[target_at]
    labels, rows, y, chosen = (
        None,
        is_data,
        pd.Series(index=range(is_data.sum()), name=name, dtype=object),
        None,
    )
    try:
        labels = store.labels(target_at)
        rows = is_data & (labels.codes >= 0)
        y = _labels(table, labels[is_data], lines, store.types[target_at].is_declared, name, target is None)
    except InputError as error:
        causes.append(str(error))
        labels, rows = None, is_data
    kept_rows = slice(None) if rows.all() else rows
    weights = None if weights is None else weights[kept_rows]
    try:
        chosen = None if labels is None else _choose_positive(y, weights, positive, is_default=target is None)
    except InputError as error:
        # A label that only the first row has may be a heading.
        cause = str(error) + table.header_advice.get(lines[0], "") * int(np.sum(y == y.iloc[0]) == 1)
        if positive is None and any_labels:
            table.note(f"Not ready to fit: {cause}.")
        else:
            causes.append(cause)
    codes = np.full(len(lines), -1, dtype=np.int32)
    codes[kept_rows] = pd.factorize(y)[0] if chosen is None else y == chosen

    columns = store.finish(codes, lines)
    X, summaries = _features(table, store, columns, kept_rows, y)
    beside = {flag: column[kept_rows] for flag, column in extra.finish(causes).items()}
    causes = list(dict.fromkeys([*store.causes.values(), *causes]))
    if not causes and not len(X.columns):
        left_out = [each.name for each in summaries.values()]
        why = f", having left out {listed(left_out)} as IDs, free text or empty" if left_out else ""
        causes.append(f"{table.source} has no column left to make rules from{why}")
    if causes and not any_causes:
        raise all_causes(causes)
    summaries |= {at: ColumnSummary(table.names[at], role) for at, role in roles.items()}
    if labels is not None:
        summaries[target_at] = _summary(
            table, store, target_at, "target", labels[is_data].remove_unused_categories()
        )
    if weight_at is not None and weights is not None:
        summaries[weight_at] = ColumnSummary(
            table.names[weight_at], "weight", "number", "option", 0, _range(weights)
        )
    used = (store.feature(at, columns[at]) for at in columns if summaries[at].role == "feature")
    remember(X, _kept_reading(table, style, X), used)
    in_order = tuple(summaries[at] for at in range(len(table.names)))
    return TrainingData(
        X, y, chosen, weights, table.source, tuple(table.notes), in_order, beside, tuple(causes)
    )


def _read_rows(
    table: Table,
    store: ColumnStore,
    extra: AsideReader,
    weight_at: int | None,
    style: FileStyle,
    causes: list[str],
) -> tuple[NDArray[np.intp], Floats | None]:
    """Pass once over the table, and return each row's line and weight."""
    reader = None if weight_at is None else weight_reader(table, weight_at, style)
    lines, weights, n_rows, has_weights = [], [], 0, False
    for batch in store.batches(extra.positions):
        n_rows += len(batch.lines)
        _check_size(table, n_rows, len(store.types) - 1)
        rows = batch.lines
        lines.append(
            np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else np.asarray(rows)
        )
        store.add(batch)
        extra.add(batch)
        try:
            part = batch.weights if reader is None else reader.weights(batch)
        except InputError as error:
            causes.append(str(error))
            part = reader = None
        has_weights = has_weights or part is not None
        weights.append(np.broadcast_to(1.0, len(rows)) if part is None else part)
    if not n_rows:
        raise InputError(f"{table.source} has a header but no rows")
    if has_weights and weight_at is None:
        table.note("Rows count with the weights that the file gives them.")
    return np.concatenate(lines), np.concatenate(weights) if has_weights else None


def _check_size(table: Table, n_rows: int, n_features: int) -> None:
    if n_rows > MAX_ROWS or n_rows * n_features > MAX_CELLS:
        raise InputError(
            f"{table.source} is beyond the limit for training of {MAX_ROWS:,} rows and "
            f"{MAX_CELLS:,} cells; train on a sample (predict has no such limit)"
        )


def _labels(
    table: Table,
    labels: pd.Categorical,
    lines: NDArray[np.intp],
    is_declared: bool,
    name: str,
    is_default: bool,
) -> pd.Series:
    """The labels of the rows that have one."""
    is_labelled = labels.codes >= 0
    if not is_labelled.any():
        raise InputError(f"column {name!r} holds no labels; choose another with --target")
    y = _typed_labels(labels[is_labelled].remove_unused_categories(), name, is_declared)
    if not is_labelled.all():
        n_rows = counted(int(np.sum(~is_labelled)), "row")
        if y.nunique() == 1:
            raise InputError(
                f"column {name!r} has only one class ({quoted(labels[is_labelled][0])}) and is empty in "
                f"{n_rows}; if those are the other class, fill in its label"
                + "; if the labels are in another column, name it with --target"
                * is_default
            )
        first = f"{table.line_word} {lines[np.argmin(is_labelled)]}"
        table.note(f"Left out {n_rows} with no label in {name!r}, first on {first}.")
    return y


def _kept_reading(table: Table, style: FileStyle, X: pd.DataFrame) -> Reading:
    """The overrides that matter for new rows, under the table's own spelling of the names."""
    names = {
        name: table.names[table.position(name, "--type")] for name in [*style.types, *style.date_formats]
    }
    # A feature's kind already says that it is text or a date.
    numbers = {name: kind for name, kind in style.types.items() if kind == "number"}
    reading = replace(Reading(**style.to_dict()), types=numbers)
    return reading.renamed({name: own for name, own in names.items() if own in X})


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
            raise InputError(
                f"{target!r} is the target, so it cannot also be dropped, or weigh or split the rows"
            )
        return position
    left = set(range(len(table.names))) - dropped - {weight_at}
    if not left:
        raise InputError("--drop leaves no columns")
    return max(left)


def _features(
    table: Table, store: ColumnStore, columns: dict[int, Any], rows: Any, y: pd.Series
) -> tuple[pd.DataFrame, dict[int, ColumnSummary]]:
    kept: dict[str, Any] = {}
    summaries = {at: _summary(table, store, at, role, None) for at, role in store.left_out.items()}
    for at, column in columns.items():
        name, kind, is_stated = table.names[at], store.types[at].kind, at in store.stated
        is_id = (
            not is_stated
            and kind == "number"
            and is_numeric_id(name, column, at == 0 and table.has_row_names)
        )
        column, role = column[rows], "feature"
        if kind == "category":
            column = (
                column if column.ordered or isinstance(rows, slice) else column.remove_unused_categories()
            )
            is_id = not is_stated and is_unique_text(len(column.categories), int(column.notna().sum()))
            role = "free text" if not is_stated and is_free_text(column) else role
        role = "ID" if is_id else "empty" if pd.isna(column).all() else role
        summaries[at] = _summary(table, store, at, role, column)
        if role == "feature":
            kept[name] = column
            if kind == "number" and not is_stated:
                _check_numbers(table, at, column, y)
    summaries |= {at: _summary(table, store, at, "unclear", None) for at in store.causes}
    for role, note in _LEFT_OUT.items():
        if names := [summaries[at].name for at in sorted(summaries) if summaries[at].role == role]:
            table.note(note.format(names=listed(names), limit=MAX_LEVELS))
    if incomplete := [each.name for each in summaries.values() if each.role == "feature" and each.missing]:
        table.note(
            f"Some values are missing in {listed(incomplete)}; "
            'a missing value fails any condition on its column that does not say "missing".'
        )
    if warning := subtotal_warning(kept):
        table.note(warning)
    return pd.DataFrame(kept, copy=False), summaries


def _check_numbers(table: Table, position: int, values: Floats, y: pd.Series) -> None:
    """Say so if a numeric column looks like dates or a row counter."""
    name = table.names[position]
    if pattern := likely_date_format(name, values):
        look = "a spreadsheet's dates" if pattern == "excel" else "dates"
        option = override("--date-format", name, pattern)
        table.doubt(
            position, f"was read as numbers, but looks like {look}; for rules with dates, pass {option}"
        )
    elif is_counter(values) and is_sorted_by_label(pd.factorize(y)[0]):
        table.note(
            f"WARNING: column {name!r} counts the rows, and the file is sorted by label, so a rule on it "
            f"looks perfect and may mean nothing. Unless it is a real measurement, pass --drop {name!r}."
        )
    elif is_counter(values):
        table.note(
            f"Column {name!r} counts the rows. If it is only an ID, leave it out with --drop {name!r}."
        )


def _summary(table: Table, columns: ColumnStore, position: int, role: str, column: Any) -> ColumnSummary:
    column_type = columns.types[position]
    word = next(word for word, kind in TYPE_KINDS.items() if kind == column_type.kind)
    decided_by = "option" if position in columns.stated else "file" if column_type.is_declared else "guess"
    if column is None:
        return ColumnSummary(table.names[position], role, word, decided_by)
    is_missing = pd.isna(column)
    known = column[~is_missing] if is_missing.any() else column
    values = listed(list(column.categories), limit=4) if word == "text" else _range(known)
    return ColumnSummary(table.names[position], role, word, decided_by, int(is_missing.sum()), values)


def _range(values: Any) -> str:
    ends = (values.min(), values.max()) if len(values) else ()
    return " to ".join(as_text(end.item()) for end in ends)


def _typed_labels(labels: pd.Categorical, name: str, is_declared: bool) -> pd.Series:
    """Labels that are all numbers become numbers, so 1 and 1.0 are one label unless both are declared."""
    numbers = [any_number(str(text)) for text in labels.categories]
    values = np.array([number.value for number in numbers if number and not number.unit])
    if len(set(values) if is_declared else values) < len(numbers) or not (np.abs(values) < 2**53).all():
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


def read_table(
    source: Any,
    *,
    target: str | None = None,
    positive: Level | None = None,
    drop: str | Sequence[str] | None = (),
    weight: str | None = None,
    types: Mapping[str, str] | None = None,
    date_formats: Mapping[str, str] | None = None,
    missing: str | Sequence[str] | None = None,
    header_rows: int | Sequence[int] | None = None,
    latest_year: int | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
) -> TrainingData:
    """Read a training table as the command line does, and say how each column was read.

    A model fitted on the returned `X` keeps the overrides, and reads new rows in the same way.

    Parameters
    ----------
    source : path or DataFrame
        A file of any format that boxopt reads, or a pandas or Polars frame that includes the labels.
    target : str, optional
        The column of labels. By default the last.
    positive : label, optional
        The label that rules look for. By default the rarer.
    drop : column names
        Columns to leave out.
    weight : str, optional
        A column of row weights.
    types : dict, optional
        "number", "date" or "text" for each column that is named.
    date_formats : dict, optional
        For each column that is named, a pattern such as "%d/%m/%Y", or "excel", "unix" or "unix-ms".
    missing : list of str, optional
        What stands for a missing value, in place of NA, NULL, ? and so on. An empty cell always does.
    header_rows : int or (int, int), optional
        The line of the header, or its first and last lines, counted from 1.
    latest_year : int, optional
        The latest year that two digits can mean. By default 2068.
    date_order : "dmy" or "mdy", optional
        Whether 03/04/2025 has its day or its month first.
    decimal : "point" or "comma", optional
        The decimal mark.
    separator, encoding, header, sheet : optional
        How the file was saved, as the options of these names say on the command line.

    Returns
    -------
    object
        It has the features `X`, the labels `y`, the `positive` label, the `weights` and the `notes`. Its
        `columns` give each column's `name`, `role`, `type`, `decided_by`, `missing` and `values`. If the
        labels do not settle which is positive, `positive` is None and a note says why.

    Raises
    ------
    InputError
        The table cannot be read. The message names the command line's option for it.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import FastBoxesClassifier, read_table
    >>> rows = pd.DataFrame({"opened": [20240105, 20240220, 20240311, 20240930], "fault": [0, 0, 0, 1]})
    >>> data = read_table(rows, date_formats={"opened": "%Y%m%d"})
    >>> [(column.name, column.role, column.type) for column in data.columns]
    [('opened', 'feature', 'date'), ('fault', 'target', 'text')]
    >>> FastBoxesClassifier(1).fit(data.X, data.y).predict(rows).tolist()
    [0, 0, 0, 1]
    """
    style = FileStyle(
        types=types or {},
        date_formats=date_formats or {},
        missing=missing,
        header_rows=[header_rows] if isinstance(header_rows, int) else header_rows,
        latest_year=latest_year,
        date_order=date_order,
        decimal=decimal,
        separator=separator,
        encoding=encoding,
        header=header,
        sheet=None if sheet is None else str(sheet),
    )
    drop = [] if drop is None else [drop] if isinstance(drop, str | int) else drop
    if isinstance(source, str | os.PathLike):
        return load_training(
            source, target=target, positive=positive, drop=drop, weight=weight, style=style, any_labels=True
        )
    frame = as_frame(source)
    table = frame_table(frame, column_names(frame), range(frame.shape[1]), typed=True)
    table.source = "the table"
    return load_table(table, target, positive, drop, weight, style, any_labels=True)
