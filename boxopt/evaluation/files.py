"""Evaluating a model on a file, in one pass over it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxopt.boxes import Boxes, box_membership
from boxopt.columns.amounts import usable_amounts
from boxopt.columns.levels import LevelMatcher
from boxopt.data.aside import AsideReader, Wanted
from boxopt.data.matching import ModelReader, open_for_model
from boxopt.data.style import FileStyle
from boxopt.errors import InputError
from boxopt.evaluation.api import outcomes_of, segments_of, with_label_warning
from boxopt.evaluation.measuring import POSITIVE, UNLABELLED, Rows, measure
from boxopt.evaluation.results import Evaluation
from boxopt.features import Reading, normalise_name


def evaluate_file(
    boxes: Boxes,
    source: str,
    style: FileStyle,
    *,
    target: str | None = None,
    positive: str | None = None,
    weight: str | None = None,
    by: str | None = None,
    amount: str | None = None,
    against: Boxes | None = None,
) -> tuple[Evaluation, list[str]]:
    """The evaluation, and the notes from reading. `target` and `positive` replace the model's own."""
    wanted = {} if by is None else {"--by": Wanted(by)}
    if amount is not None:
        wanted["--amount"] = Wanted(amount, "number")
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
        other = None if against is None else ModelReader(table, against, style, None, ())
        parts, columns, flags = [], [], []
        for batch in table.batches():
            rows = reader.read(batch)
            columns.append(rows.encoded(boxes))
            is_positive = False if rows.is_positive is None else rows.is_positive
            parts.append((np.where(rows.is_labelled, is_positive, UNLABELLED).astype(np.int8), rows.weights))
            aside.add(batch)
            if other is not None and against is not None:
                flags.append(
                    box_membership(against, len(rows.X), other.read(batch).encoded(against)).any(axis=0)
                )
        if not parts:
            raise InputError(f"{table.source} has a header but no rows")
        notes, extra = reader.notes(), aside.finish()
    outcomes, weights = map(np.concatenate, zip(*parts, strict=True))
    if not weights.any():
        raise InputError(f"every row of {table.source} has a weight of zero")
    if target is not None:
        outcomes = outcomes_of(extra["--target"], len(weights), boxes, positive)
        chosen = extra["--target"][outcomes == POSITIVE]
        if len(chosen) and LevelMatcher([boxes.labels.positive]).find(chosen.iloc[0]) is None:
            notes.append(f"The positives here are the rows where {chosen.name!r} is {chosen.iloc[0]!r}.")
    elif reader.target_at is None:
        lacks = (
            "The model names no column of labels"
            if boxes.labels.target is None
            else f"The table has no column {boxes.labels.target!r}"
        )
        notes.append(f"{lacks}, so only the rows flagged are counted. If it has labels, pass --target.")
    amounts = None if amount is None else usable_amounts(extra["--amount"], outcomes == POSITIVE)
    found = measure(
        boxes,
        {at: np.concatenate([part[at] for part in columns]) for at in boxes.used_features},
        Rows(outcomes, weights, amounts),
        None if by is None else segments_of(extra["--by"], len(weights)),
        np.concatenate(flags) if flags else None,
    )
    if found.positives == 0:
        notes.append(f"No row has the positive label, {boxes.labels.positive!r}.")
    return found if against is None else with_label_warning(found, boxes, against), notes


def _with_kept_overrides(style: FileStyle, boxes: Boxes, names: Sequence[str]) -> FileStyle:
    """The model's overrides also hold for a column of segments, amounts or labels, unless given anew."""
    kept = next((feature.reading for feature in boxes.features if feature.reading), Reading())
    given = {normalise_name(name) for name in (*style.types, *style.date_formats, *style.categories)}
    open_names = {normalise_name(name): name for name in names if normalise_name(name) not in given}
    spellings = {name: open_names.get(normalise_name(name)) for name in (*kept.types, *kept.date_formats)}
    kept = kept.renamed({old: new for old, new in spellings.items() if new is not None})
    return replace(
        style,
        types={**kept.types, **style.types},
        date_formats={**kept.date_formats, **style.date_formats},
        missing=kept.missing if style.missing is None else style.missing,
        latest_year=style.latest_year or kept.latest_year,
    )
