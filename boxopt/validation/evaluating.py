"""`evaluate`: what a model does on a table, in memory or in a file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.boxes import Boxes, encoded_for, has_no_heading, public_words
from boxopt.errors import InputError
from boxopt.features import Flags, Floats, Level, kept_overrides, normalise_name, plain, position_of
from boxopt.labels import (
    check_row_order,
    checked_counts,
    checked_weights,
    label_column,
    learn_labels,
    list_labels,
    named_labels,
)
from boxopt.runtime.text import without_cells
from boxopt.tables.encoding import as_frame, learn_features, usable_amounts
from boxopt.tables.levels import LevelMatcher
from boxopt.tables.store import AsideReader, Wanted
from boxopt.tables.table import FileStyle, listed
from boxopt.validation.figures import Evaluation
from boxopt.validation.matching import ModelReader, open_for_model
from boxopt.validation.measuring import NEGATIVE, POSITIVE, UNLABELLED, Rows, bands_of, measure

_MAX_SEGMENTS = 25


def evaluate(
    boxes: Boxes,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    counts: Any = None,
    positive: Level | Sequence[Level] | None = None,
    by: Any = None,
    amount: Any = None,
    against: Boxes | None = None,
) -> Evaluation:
    """Measure a model on a table, for an `Evaluation` with 95% confidence intervals.

    Parameters
    ----------
    X, y : DataFrame or array, and an optional array
        The rows, as `Boxes.predict` takes them, and their labels. A row with none counts only in the share
        flagged.
    sample_weight, counts : array of shape (n_rows,), optional
        As in `Problem`. Scaling all the weights changes no interval.
    positive : label or list of labels, optional
        What the rules look for in `y`, if it is not the model's own label.
    by : column name or array of shape (n_rows,), optional
        Also measure each segment. Many dates are grouped into periods, and many numbers into ranges.
    amount : column name or array of shape (n_rows,), optional
        What each row is worth.
    against : Boxes, optional
        Another model, to compare on the same rows.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import Boxes, evaluate
    >>> X = pd.DataFrame({"heat": range(100)})
    >>> found = evaluate(Boxes.parse("heat >= 80"), X, X["heat"] >= 75)
    >>> found.flagged, found.recall.value, round(found.recall.low, 2), found.lift.value
    (20, 0.8, 0.61, 4.0)
    """
    for model in (boxes, *([] if against is None else [against])):
        if not isinstance(model, Boxes):
            raise InputError(f"evaluate takes Boxes, such as result.boxes, not {type(model).__name__}")
    check_row_order(X, y=y, sample_weight=sample_weight, counts=counts, by=by, amount=amount)
    X = as_frame(X)
    n_rows, columns = encoded_for(boxes, X)
    if not n_rows:
        raise InputError("the table has no rows")
    outcomes = outcomes_of(y, n_rows, boxes, positive)
    amount, by = _values(amount, X, "amount"), _values(by, X, "by")
    other = None if against is None else (against, np.logical_or.reduce(against.contains(X)))
    return _measured(boxes, columns, _rows(outcomes, sample_weight, counts, amount), by, other)


def _rows(outcomes: NDArray[np.int8], weights: Any, counts: Any, amount: Any) -> Rows:
    amounts = None if amount is None else usable_amounts(amount, outcomes == POSITIVE)
    if weights is None and counts is None:
        return Rows(outcomes, None, amounts)
    counts = checked_counts(counts, len(outcomes))
    return Rows(outcomes, checked_weights(weights, len(outcomes)) * counts, amounts, counts)


def _measured(
    boxes: Boxes, columns: dict[int, Floats], rows: Rows, by: Any, other: tuple[Boxes, Flags] | None
) -> Evaluation:
    """The `other` model, with the rows that it flags, is scored on this one's positives."""
    against, flagged = other or (None, None)
    segments = None
    if by is not None:
        if np.shape(by) != rows.outcomes.shape:
            raise InputError(
                f"by needs a column's name, or a value for each of the {len(rows.outcomes)} rows"
            )
        (feature,), matrix = learn_features(pd.Series(by).to_frame("by"), keep_order=True)
        segments = bands_of(feature, matrix[:, 0], _MAX_SEGMENTS)
    found = measure(boxes, columns, rows, segments, flagged)
    # Rules typed with no heading do not say what they look for.
    if against is None or found.positives is None or any(map(has_no_heading, (boxes, against))):
        return found
    ours, theirs = boxes.labels.positive, against.labels.positive
    if LevelMatcher([ours]).find(theirs) is not None:
        return found
    warning = f"The other model looks for {theirs!r}, but is scored as if it looked for {ours!r}."
    return replace(found, warnings=(*found.warnings, warning))


def outcomes_of(
    y: Any, n_rows: int, boxes: Boxes, positive: Level | Sequence[Level] | None
) -> NDArray[np.int8]:
    if y is None:
        return np.full(n_rows, UNLABELLED, dtype=np.int8)
    y, labels = pd.Series(label_column(y, n_rows), copy=False), boxes.labels
    is_typed = y.dtype.kind in "biuf" or isinstance(y.dtype, pd.StringDtype | pd.CategoricalDtype)
    if positive is None and is_typed:
        # Comparing typed values is quicker than finding the distinct ones.
        is_positive, is_negative = (
            (y == label).to_numpy(bool, na_value=False) for label in (labels.positive, labels.negative)
        )
        if (is_positive | is_negative).all():
            return is_positive.view(np.int8)
    codes, distinct = pd.factorize(y)
    values = [plain(value) for value in distinct]
    matcher = LevelMatcher(labels.known)
    found = [matcher.find(value) for value in values]
    if positive is None and has_no_heading(boxes) and None in found:
        # Rules typed with no heading do not say what they look for, so choose as `fit` would.
        known = codes[codes >= 0]
        positive = learn_labels(np.array(values, dtype=object)[known], np.ones(len(known)))[0].positive
    if named := named_labels(positive):
        positions = list(map(LevelMatcher(values).find, named))
        if None in positions:
            absent = named[positions.index(None)]
            raise InputError(f"no row has the label {absent!r}; the labels are {list_labels(values)}")
        found = [at in positions for at in range(len(values))]
    elif None in found and not labels.is_against_rest:
        raise _unknown_label(values[found.index(None)], boxes)
    return np.array([*(POSITIVE if at else NEGATIVE for at in found), UNLABELLED], dtype=np.int8)[codes]


def _unknown_label(label: Level, boxes: Boxes) -> InputError:
    return InputError(
        f"the label {label!r} is neither of the model's, {boxes.labels.negative!r} and "
        f"{boxes.labels.positive!r}; correct it, or name the positive label to evaluate"
    )


def _values(given: Any, X: Any, argument: str) -> Any:
    if not isinstance(given, str | int):
        return given
    position = position_of(given, list(getattr(X, "columns", ())), "column", argument)
    return X.iloc[:, position]


def evaluate_file(
    boxes: Boxes,
    source: str,
    style: FileStyle,
    *,
    target: str | None = None,
    positive: Sequence[Level] | None = None,
    weight: str | None = None,
    counts: str | None = None,
    by: str | None = None,
    amount: str | None = None,
    against: Boxes | None = None,
    is_shared: bool = False,
) -> tuple[Evaluation, list[str]]:
    """The evaluation, and the notes from reading. `target` and `positive` replace the model's own.

    With `is_shared`, the notes quote no cell of a column that the model does not use.
    """
    wanted = {} if by is None else {"--by": Wanted(by)}
    numbers = {"--amount": amount, "--counts": counts}
    wanted |= {flag: Wanted(name, "number") for flag, name in numbers.items() if name is not None}
    with open_for_model(source, boxes, style) as reader:
        table = reader.table
        if positive is not None and target is None:
            if reader.target_at is None:
                raise InputError("--positive needs the column of labels; name it with --target")
            target = table.names[reader.target_at]
        if target is not None:
            wanted["--target"], reader.target_at = Wanted(target, "category"), None
        if weight is not None:
            reader.weigh_by(weight)
        aside = AsideReader(table, _with_kept_overrides(style, boxes, table.names), wanted)
        other_reader = None if against is None else ModelReader(table, against, style)
        parts, flags = [], []
        for batch in table.batches():
            parts.append(reader.read(batch))
            aside.add(batch)
            if other_reader is not None:
                flags.append(other_reader.read(batch).inside.any(axis=0))
        _, columns, outcomes, weights = reader.joined(parts)
        if reader.unknown_labels:
            raise _unknown_label(reader.unknown_labels[0], boxes)
        notes, extra = reader.notes(), aside.finish()
    if is_shared:
        public = [*table.names, *public_words(boxes)]
        notes = [without_cells(note, public) if note in table.notes else note for note in notes]
    if not weights.any():
        raise InputError(f"every row of {table.source} has a weight of zero")
    if target is not None:
        outcomes = outcomes_of(extra["--target"], len(weights), boxes, positive)
        chosen = extra["--target"][outcomes == POSITIVE]
        if not all(map(LevelMatcher(boxes.labels.known).find, chosen.unique())):
            labels = listed(list(chosen.unique()), " or ")
            notes.append(f"The positives here are the rows where {chosen.name!r} is {labels}.")
    elif reader.target_at is None:
        lacks = (
            "The model names no column of labels"
            if boxes.labels.target is None
            else f"The table has no column {boxes.labels.target!r}"
        )
        notes.append(f"{lacks}, so only the rows flagged are counted. If it has labels, pass --target.")
    rows = _rows(outcomes, weights, extra.get("--counts"), extra.get("--amount"))
    other = None if against is None else (against, np.concatenate(flags))
    found = _measured(boxes, columns, rows, extra.get("--by"), other)
    if found.positives == 0:
        notes.append(f"No row has the positive label, {boxes.labels.positive!r}.")
    return found, notes


def _with_kept_overrides(style: FileStyle, boxes: Boxes, names: Sequence[str]) -> FileStyle:
    """The model's overrides also hold for a column of segments, amounts or labels, unless given anew."""
    kept = kept_overrides(boxes.features)
    given = [*style.types, *style.date_formats, *style.categories]
    open_names = set(map(normalise_name, names)) - set(map(normalise_name, given))
    types, formats = (
        {name: text for name, text in each.items() if normalise_name(name) in open_names}
        for each in (kept.types, kept.date_formats)
    )
    return replace(
        style,
        types={**types, **style.types},
        date_formats={**formats, **style.date_formats},
        missing=kept.missing if style.missing is None else style.missing,
        latest_year=style.latest_year or kept.latest_year,
    )
