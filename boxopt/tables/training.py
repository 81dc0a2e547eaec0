"""Reading features, labels and weights from a file, for training."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.expressions import operand_names, with_derived
from boxopt.features import (
    TYPE_KINDS,
    ColumnReading,
    Feature,
    Floats,
    Kind,
    Level,
    Reading,
    find_name,
    settings_of,
)
from boxopt.labels import checked_counts, named_labels, rarer
from boxopt.runtime.files import PathLike
from boxopt.runtime.migrations import Migrated
from boxopt.runtime.text import counted
from boxopt.tables.cells import any_number, as_text
from boxopt.tables.encoding import (
    as_frame,
    column_names,
    derived_matrix,
    frame_table,
    learn_features,
    remember,
)
from boxopt.tables.levels import LevelMatcher
from boxopt.tables.opening import open_table
from boxopt.tables.screening import MAX_LEVELS, NOTES, as_levels, likely_date_format, screen, subtotal_warning
from boxopt.tables.store import AsideReader, ColumnStore, Wanted, all_causes
from boxopt.tables.table import Batch, FileStyle, Table, listed, override, quoted
from boxopt.tables.values import NumberReader, weight_reader

MAX_ROWS = 50_000_000
MAX_CELLS = 1_000_000_000


class ColumnSummary(NamedTuple):
    """How a column was read. One that was not read at all has only its name and role."""

    name: str
    role: str
    type: str | None = None
    decided_by: str | None = None
    missing: int | None = None
    values: str | None = None


@dataclass(frozen=True)
class TrainingData(Migrated):
    """A loaded table. `source` names it in messages, and `notes` say what was skipped or guessed."""

    X: pd.DataFrame
    y: pd.Series
    positive: Level | list[Level] | None
    weights: Floats | None
    source: str
    notes: tuple[str, ...]
    columns: tuple[ColumnSummary, ...] = ()
    aside: Mapping[str, pd.Series] = field(default_factory=dict)
    causes: tuple[str, ...] = ()
    """What stops a fit. Only `inspect` gets a table that has any."""
    counts: Floats | None = None
    ignore: tuple[str, ...] = ()
    """What no rule may use: columns that are in `X` only to derive others, and dropped derived ones."""


def load_training(source: PathLike | None, *, style: FileStyle = FileStyle(), **options: Any) -> TrainingData:  # noqa: B008
    """`load_table` for a file, "-" for standard input, or None for the bundled example."""
    with nullcontext(_example()) if source is None else open_table(source, style, max_rows=MAX_ROWS) as table:
        return load_table(table, style, **options)


def _example() -> Table:
    from sklearn.datasets import load_wine

    wine = load_wine()
    batch = Batch(range(1, len(wine.data) + 1), [*wine.data.T, (wine.target == 1).astype(int)])
    source = "scikit-learn's wine data, class 1 against the rest"
    return Table(source, [*wine.feature_names, "cultivar"], lambda: iter([batch]), line_word="row")


def load_table(
    table: Table,
    style: FileStyle,
    *,
    target: str | None = None,
    positive: Level | Sequence[Level] | None = None,
    drop: Sequence[str] | None = None,
    weight: str | None = None,
    counts: str | None = None,
    derive: Mapping[str, str] | None = None,
    aside: Mapping[str, Wanted] | None = None,
    unscreened: Sequence[str] = (),
    if_readable: Sequence[str] = (),
    any_labels: bool = False,
    any_causes: bool = False,
) -> TrainingData:
    """`aside` asks for columns by flag, whether or not they are dropped, and `if_readable` for more by name.

    With `any_labels`, labels that settle no positive class give a note rather than an error, and with
    `any_causes` no cell gives an error.
    """
    aside = {name: Wanted(name, is_optional=True) for name in if_readable} | dict(aside or {})
    aside |= {} if counts is None else {"--counts": Wanted(counts, "number")}
    derive = derive or {}
    new_names = [name for name in derive if find_name(name, table.names) is None]
    for name in (target, weight, *(each.name for each in aside.values() if not each.is_optional)):
        if name is not None and find_name(name, new_names) is not None:
            raise InputError(f"{name!r} is derived, so only rules can use it; add it to the table itself")
    extra = AsideReader(table, style, aside)
    weight_at = None if weight is None else table.position(weight, "--weight")
    ignore = [name for name in drop or () if find_name(name, new_names) is not None]
    roles = {table.position(name, "--drop"): "dropped" for name in drop or () if name not in ignore}
    roles |= {} if weight_at is None else {weight_at: "weight"}
    roles |= {} if counts is None else {table.position(counts, "--counts"): "counts"}
    target_at = _target_position(table, target, set(roles))
    roles = dict.fromkeys(table.declared_unused, "not an input") | roles | {target_at: "target"}
    if unused := [table.names[at] for at, role in roles.items() if role == "not an input"]:
        table.note(f"Left out, since @inputs does not name them: {listed(unused)}.")
    operands = _operand_positions(table, derive, roles)
    features = [at for at in range(len(table.names)) if at not in roles or at in operands]
    _check_size(table, table.estimated_rows, len(features))
    as_text_at = {table.position(name, "--category") for name in style.categories}
    wanted: dict[int, Kind | None] = {at: "category" if at in as_text_at else None for at in features}
    store = ColumnStore(table, wanted | {target_at: "category"}, style, MAX_LEVELS)
    store.stated |= as_text_at
    causes: list[str] = []
    reader = None if weight_at is None else weight_reader(table, weight_at, style)
    lines, weights = _read_rows(store, extra, reader, causes)
    if weights is not None and reader is None:
        table.note("Rows count with the weights that the file gives them.")
    is_data = np.ones(len(lines), dtype=bool)
    if store.ends_in_a_total(lines[-1], target_at):
        is_data[-1] = False

    try:
        labels = store.labels(target_at)
        rows = is_data & (labels.codes >= 0)
        y = _labels(store, target_at, labels[is_data], lines, target is None)
    except InputError as error:
        causes.append(str(error))
        labels, rows = None, is_data
        y = pd.Series(index=range(is_data.sum()), name=table.names[target_at], dtype=object)
    kept_rows = slice(None) if rows.all() else rows
    weights = None if weights is None else weights[kept_rows]
    beside = {flag: column[kept_rows] for flag, column in extra.finish(causes).items()}
    copies = checked_counts(beside.pop("--counts"), len(y)) if "--counts" in beside else None
    totals = np.ones(len(y)) * (1 if weights is None else weights) * (1 if copies is None else copies)
    try:
        chosen = None if labels is None else _choose_positive(y, totals, positive, is_default=target is None)
    except InputError as error:
        chosen = None
        # A label that only the first row has may be a heading.
        cause = str(error) + table.header_advice.get(lines[0], "") * int(np.sum(y == y.iloc[0]) == 1)
        if positive is None and any_labels:
            table.note(f"Not ready to fit: {cause}.")
        else:
            causes.append(cause)
    codes = np.full(len(lines), -1, dtype=np.int32)
    codes[kept_rows] = pd.factorize(y)[0] if chosen is None else y.isin(named_labels(chosen))

    columns = store.finish(codes, lines)
    X, used, summaries = _features(store, columns, kept_rows, unscreened, roles, operands)
    ignore += [table.names[at] for at in sorted(operands) if summaries[at].role != "feature"]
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
            store, target_at, "target", labels[is_data].remove_unused_categories()
        )
    if weight_at is not None and weights is not None:
        summaries[weight_at] = ColumnSummary(
            table.names[weight_at], "weight", "number", "option", 0, _range(weights)
        )
    remember(X, _kept_reading(table, style, X), used)
    in_order = tuple(summaries[at] for at in range(len(table.names)))
    return TrainingData(
        X,
        y,
        chosen,
        weights,
        table.source,
        tuple(table.notes),
        in_order,
        beside,
        tuple(causes),
        copies,
        tuple(ignore),
    )


def _operand_positions(table: Table, derive: Mapping[str, str], roles: Mapping[int, str]) -> set[int]:
    """The columns that the derived ones need, which are read whatever their role."""
    for name in derive:
        if (at := find_name(name, table.names)) is not None and roles.get(at) != "dropped":
            or_drop = ", or --drop that one" * (at not in roles)
            raise InputError(
                f"the derived column {name!r} has the name of another column; rename it{or_drop}"
            )
    positions = {table.position(name, "--derive") for name in operand_names(derive)}
    if target := [table.names[at] for at in positions if roles.get(at) == "target"]:
        raise InputError(f"no column can be derived from {target[0]!r}, which is the target")
    return positions


def _read_rows(
    store: ColumnStore, aside: AsideReader, reader: NumberReader | None, causes: list[str]
) -> tuple[NDArray[np.intp], Floats | None]:
    """Pass once over the table, and return each row's line and weight."""
    table = store.table
    lines, weights, n_rows, has_weights = [], [], 0, False
    for batch in store.batches(aside.positions):
        n_rows += len(batch.lines)
        _check_size(table, n_rows, len(store.types) - 1)
        rows = batch.lines
        lines.append(np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows)
        store.add(batch)
        aside.add(batch)
        try:
            part = batch.weights if reader is None else reader.weights(batch)
        except InputError as error:
            causes.append(str(error))
            part = reader = None
        has_weights = has_weights or part is not None
        weights.append(np.broadcast_to(1.0, len(rows)) if part is None else part)
    if not n_rows:
        raise InputError(f"{table.source} has a header but no rows")
    return np.concatenate(lines), np.concatenate(weights) if has_weights else None


def _check_size(table: Table, n_rows: int, n_features: int) -> None:
    if n_rows > MAX_ROWS or n_rows * n_features > MAX_CELLS:
        raise InputError(
            f"{table.source} is beyond the limit for training of {MAX_ROWS:,} rows and "
            f"{MAX_CELLS:,} cells; train on a sample (predict has no such limit)"
        )


def _labels(store: ColumnStore, at: int, labels: pd.Categorical, lines: Any, is_default: bool) -> pd.Series:
    """The labels of the rows that have one."""
    table, name, is_labelled = store.table, store.table.names[at], labels.codes >= 0
    if not is_labelled.any():
        raise InputError(f"column {name!r} holds no labels; choose another with --target")
    y = _typed_labels(labels[is_labelled].remove_unused_categories(), name, store.types[at].is_declared)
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

    def of_features(given: Mapping[str, str]) -> dict[str, str]:
        spelt = {table.names[table.position(name, "--type")]: text for name, text in given.items()}
        return {name: text for name, text in spelt.items() if name in X}

    # A feature's kind already says that it is text or a date.
    numbers = {name: kind for name, kind in of_features(style.types).items() if kind == "number"}
    return replace(Reading(**settings_of(style)), types=numbers, date_formats=of_features(style.date_formats))


def _target_position(table: Table, target: str | None, taken: set[int]) -> int:
    if len(table.names) == 1:
        raise InputError(
            f"{table.source} has only one column ({quoted(table.names[0])}), but rules need features "
            "and a label; if it has more, pass --separator"
        )
    target = table.declared_target if target is None else target
    if target is None:
        if not (left := set(range(len(table.names))) - taken):
            raise InputError("--drop leaves no columns")
        return max(left)
    if (position := table.position(target, "--target")) in taken:
        raise InputError(
            f"{target!r} is the target, so it cannot also be dropped, or weigh or split the rows"
        )
    return position


def _features(
    store: ColumnStore,
    columns: dict[int, Any],
    rows: Any,
    unscreened: Sequence[str],
    given: Mapping[int, str],
    operands: set[int],
) -> tuple[pd.DataFrame, list[Feature], dict[int, ColumnSummary]]:
    table, kept, features, roles = store.table, dict[str, Any](), [], dict(store.left_out)
    summaries = {at: _summary(store, at, role) for at, role in roles.items()}
    wanted = store.stated | {find_name(name, table.names) for name in unscreened}
    for at, column in columns.items():
        feature, column = store.feature(at, column), column[rows]
        values = getattr(column, "codes", column)
        hints = {"is_alone": len(columns) == 1, "is_row_name": at == 0 and table.has_row_names}
        role: str = "feature" if at in wanted else screen(feature, values, **hints)
        # An operand must stay a number.
        role = "ID" if role == "levels" and at in operands else role
        roles[at] = role = given.get(at) or ("empty" if pd.isna(column).all() else role)
        if role == "levels":
            missing = feature.read_as.missing if feature.read_as else None
            column, role = as_levels(column), "feature"
            feature = Feature(feature.name, "category", read_as=ColumnReading(missing=missing))
        elif feature.kind == "category" and not (column.ordered or isinstance(rows, slice)):
            column = column.remove_unused_categories()
        summaries[at] = _summary(store, at, role, column)
        if role == "feature" or at in operands:
            name, is_guess = table.names[at], feature.kind == "number" and at not in store.stated
            if is_guess and (pattern := likely_date_format(name, column)):
                look = "a spreadsheet's dates" if pattern == "excel" else "dates"
                advice = f"for rules with dates, pass {override('--date-format', name, pattern)}"
                table.doubt(at, f"was read as numbers, but looks like {look}; {advice}")
            kept[name] = column
            features.append(
                replace(feature, doubt=table.doubts.get(at, "")) if roles[at] == role else feature
            )
    summaries |= {at: _summary(store, at, "unclear") for at in store.causes}
    notes = [(role, f"{note} To use one as it is, give its --type.") for role, note in NOTES.items()]
    for role, note in [*notes, ("empty", "Left out as empty: {names}.")]:
        if names := [table.names[at] for at in sorted(roles) if roles[at] == role]:
            table.note(note.format(names=listed(names)))
    if incomplete := [each.name for each in summaries.values() if each.role == "feature" and each.missing]:
        table.note(
            f"Some values are missing in {listed(incomplete)}; "
            'a missing value fails any condition on its column that does not say "missing".'
        )
    if warning := subtotal_warning(kept):
        table.note(warning)
    return pd.DataFrame(kept, copy=False), features, summaries


def _summary(store: ColumnStore, position: int, role: str, column: Any = None) -> ColumnSummary:
    name, column_type = store.table.names[position], store.types[position]
    kind = "category" if isinstance(column, pd.Categorical) else column_type.kind
    word = next(word for word, other in TYPE_KINDS.items() if other == kind)
    decided_by = "option" if position in store.stated else "file" if column_type.is_declared else "guess"
    if column is None:
        return ColumnSummary(name, role, word, decided_by)
    is_missing = pd.isna(column)
    known = column[~is_missing] if is_missing.any() else column
    values = listed(list(column.categories), limit=4) if word == "text" else _range(known)
    return ColumnSummary(name, role, word, decided_by, int(is_missing.sum()), values)


def derived_summaries(X: pd.DataFrame, derive: Mapping[str, str]) -> Iterator[ColumnSummary]:
    raw, matrix = learn_features(X)
    for name, column in zip(
        derive, derived_matrix(with_derived(raw, derive), matrix).T[len(raw) :], strict=True
    ):
        known = column[~np.isnan(column)]
        yield ColumnSummary(name, "derived", "number", "option", len(column) - len(known), _range(known))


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


def _choose_positive(
    y: pd.Series, weights: Floats, positive: Level | Sequence[Level] | None, is_default: bool
) -> Level | list[Level]:
    codes, distinct = pd.factorize(y, sort=True)
    labels = distinct.tolist()
    column = f"the last column, {y.name!r}," if is_default else f"column {y.name!r}"
    other_target = ", or another column with --target" if is_default else ""
    if len(labels) == 1:
        raise InputError(
            f"{column} has only one class ({quoted(labels[0])}); rules need both positives and negatives"
            + "; name the labels' column with --target" * is_default
        )
    matcher, chosen = LevelMatcher(labels), {}
    for label in named_labels(positive):
        if (position := matcher.find(label)) is None:
            raise InputError(f"{column} has no label {label!r} for --positive; it has {listed(labels)}")
        chosen[position] = labels[position]
    if chosen:
        return list(chosen.values()) if len(chosen) > 1 else chosen.popitem()[1]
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
    positive: Level | Sequence[Level] | None = None,
    drop: str | Sequence[str] | None = (),
    weight: str | None = None,
    counts: str | None = None,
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
    positive : label or list of labels, optional
        What rules look for. By default the rarer.
    drop : column names
        Columns to leave out.
    weight, counts : str, optional
        A column of row weights, and one that says how many equal rows each row stands for.
    types, date_formats : dict, optional
        For each column that is named, "number", "date" or "text"; or a pattern such as "%d/%m/%Y", "excel",
        "unix" or "unix-ms". A column with a type is not left out as an ID.
    missing : list of str, optional
        What stands for a missing value, in place of NA, NULL, ? and so on. An empty cell always does.
    header_rows : int or (int, int), optional
        The line of the header, or its first and last lines, counted from 1.
    latest_year, date_order, decimal, separator, encoding, header, sheet : optional
        As the options of these names on the command line, such as 2025, "dmy" and "comma".

    Returns
    -------
    object
        It has the features `X`, the labels `y`, the `positive` label, the `weights`, the `counts` and the
        `notes`. Its `columns` give each column's `name`, `role`, `type`, `decided_by`, `missing` and
        `values`. If the labels do not settle which is positive, `positive` is None and a note says why.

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
    options = {"target": target, "positive": positive, "drop": drop, "weight": weight, "counts": counts}
    if isinstance(source, str | os.PathLike):
        return load_training(source, style=style, any_labels=True, **options)
    frame = as_frame(source)
    table = frame_table(frame, column_names(frame), range(frame.shape[1]), typed=True)
    table.source = "the table"
    return load_table(table, style, any_labels=True, **options)  # type: ignore[arg-type]
