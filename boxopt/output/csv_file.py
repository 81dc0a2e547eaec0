"""Tables and predictions as CSV, with cells escaped so that a spreadsheet does not run them as formulas."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import chain

import numpy as np
import pandas as pd

from boxopt.boxes import Boxes, box_membership, first_box
from boxopt.features import normalise_name
from boxopt.runtime import text as numbers
from boxopt.score import Counts
from boxopt.tables.cells import any_number, as_text
from boxopt.tables.table import Batch, Cells, Table, unique_names
from boxopt.validation.matching import ModelReader
from boxopt.validation.measuring import POSITIVE, UNLABELLED, DriftCheck

_STARTS_FORMULA = re.compile(r"[\t\r]|\s*[=@+-]")
# Searched for in a whole column at once, each cell between two NULs. Plain signed numbers pass.
_MAY_HOLD_FORMULA = re.compile(r"\0(?:[\s=@]|[+-](?![\d.,]*(?:[eE][+-]?\d+)?\0))")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def csv_header(names: Sequence[str]) -> str:
    return csv_rows([np.array([name], dtype=object) for name in names])


def csv_rows(columns: Sequence[Cells]) -> str:
    return "\n".join(map(",".join, zip(*map(_format_column, columns), strict=True))) + "\n"


def csv_of_frame(frame: pd.DataFrame) -> str:
    """The frame as CSV, without its index. Missing values become empty cells."""
    cells = frame.astype(object).where(frame.notna(), "")
    rows = csv_rows([cells[name].to_numpy() for name in cells]) if len(frame) else ""
    return csv_header(list(frame.columns)) + rows


def _format_column(cells: Cells) -> list[str]:
    if cells.dtype.kind == "M":
        return [text.replace("T", " ") if text != "NaT" else "" for text in cells.astype(str).tolist()]
    if cells.dtype.kind in "iu":
        return list(map(str, cells.tolist()))
    texts = (cells / np.timedelta64(1, "s") if cells.dtype.kind == "m" else cells).tolist()
    try:
        joined = "\0".join(texts)
    except TypeError:
        texts = list(map(as_text, texts))
        joined = "\0".join(texts)
    if _MAY_HOLD_FORMULA.search(f"\0{joined}\0"):
        texts = list(map(_escape_formula, texts))
    if any(sign in joined for sign in ',"\r\n'):
        texts = list(map(_quote, texts))
    return texts


def _escape_formula(text: str) -> str:
    """A leading apostrophe makes a spreadsheet take the cell as text."""
    if not _STARTS_FORMULA.match(text) or not text.strip().strip("+-") or any_number(text.strip()):
        return text
    return f"'{text}"


def _quote(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


class Predictions:
    """A table's rows with their predictions, which are scored on the way, in constant memory."""

    def __init__(self, boxes: Boxes, reader: ModelReader) -> None:
        self._boxes, self._reader = boxes, reader
        self._drift = DriftCheck(boxes)
        self._n_rows = self._n_flagged = self._n_labelled = 0
        self._counts = np.zeros(4)

    def csv(self) -> Iterator[bytes]:
        header = csv_header(_output_names(self._boxes, self._reader.table))
        rows = map(self._predicted, self._reader.table.batches())
        # The header waits for the first rows, so that a file refused at once prints nothing.
        return (text.encode("utf-8", "replace") for text in chain([header + next(rows, "")], rows))

    def summary(self, is_weighted: bool) -> list[str]:
        """Lines about the rows written so far."""
        lines = [f"Predicted positive: {self._n_flagged:,} of {numbers.counted(self._n_rows, 'row')}."]
        if self._n_labelled:
            counts = Counts(*self._counts.tolist())
            lines += [
                f"Scored on {numbers.counted(self._n_labelled, 'labelled row')}{', weighted' * is_weighted}:",
                f"  positives caught {numbers.count(counts.true_positives)}, "
                f"missed {numbers.count(counts.false_negatives)}, "
                f"false alarms {numbers.count(counts.false_positives)}",
                f"  recall {numbers.percent(counts.recall)}, precision {numbers.percent(counts.precision)}, "
                f"balanced accuracy {numbers.percent(counts.balanced_accuracy)}",
            ]
        return [*lines, *(f"Warning: {warning}" for warning in self._drift.warnings())]

    def _predicted(self, batch: Batch) -> str:
        boxes, rows = self._boxes, self._reader.read(batch)
        columns = rows.encoded(boxes)
        box = first_box(box_membership(boxes, len(rows.X), columns))
        flagged = box > 0
        self._drift.add(columns, flagged)
        self._n_rows += len(box)
        self._n_flagged += int(flagged.sum())
        if (is_labelled := rows.outcomes != UNLABELLED).any():
            self._n_labelled += int(is_labelled.sum())
            self._counts += astuple(
                Counts.tally(flagged, rows.outcomes == POSITIVE, rows.weights * is_labelled)
            )
        labels = np.array([str(boxes.labels.negative), str(boxes.labels.positive)], dtype=object)
        return csv_rows([*batch.columns, labels[flagged.astype(np.intp)], box])


def _output_names(boxes: Boxes, table: Table) -> list[str]:
    """The input's column names, then `prediction` and `box`.

    On a clash the input's column is renamed, unless the model uses it, so the output can be predicted again.
    """
    modelled = {normalise_name(feature.name) for feature in boxes.features} | {
        normalise_name(boxes.labels.target)
    }
    names, added = list(table.names), []
    for ours in ("prediction", "box"):
        clashes = [at for at, name in enumerate(names) if normalise_name(name) == ours]
        if clashes and ours in modelled:
            added.append(f"boxopt_{ours}")
            table.note(f"The model has its own column {ours!r}, so the new one is named {added[-1]!r}.")
            continue
        added.append(ours)
        for at in clashes:
            names[at] = f"input_{names[at]}"
            table.note(f"The input's column {table.names[at]!r} is written as {names[at]!r}.")
    return unique_names(names + added, table.notes)
