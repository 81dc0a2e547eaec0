"""Evaluating a model on a file, in one pass over it."""

from __future__ import annotations

import numpy as np

from boxopt.boxes import Boxes, box_membership
from boxopt.columns.amounts import usable_amounts
from boxopt.data.aside import AsideReader, Wanted
from boxopt.data.matching import ModelReader, open_for_model
from boxopt.data.style import FileStyle
from boxopt.errors import InputError
from boxopt.evaluation.api import outcomes_of, segments_of
from boxopt.evaluation.measuring import POSITIVE, UNLABELLED, Rows, measure
from boxopt.evaluation.results import Evaluation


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
    given = {"--by": by and Wanted(by), "--amount": amount and Wanted(amount, "number")}
    wanted = {flag: column for flag, column in given.items() if column}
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
        aside = AsideReader(table, style, wanted)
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
    elif reader.target_at is None:
        lacks = (
            "The model names no column of labels"
            if boxes.labels.target is None
            else f"The table has no column {boxes.labels.target!r}"
        )
        notes.append(f"{lacks}, so only the rows flagged are counted. If it has labels, pass --target.")
    found = measure(
        boxes,
        {at: np.concatenate([part[at] for part in columns]) for at in boxes.used_features},
        Rows(outcomes, weights, usable_amounts(extra["--amount"], outcomes == POSITIVE) if amount else None),
        segments_of(extra["--by"], len(weights)) if by else None,
        np.concatenate(flags) if flags else None,
    )
    if found.positives == 0:
        notes.append(f"No row has the positive label, {boxes.labels.positive!r}.")
    return found, notes
