"""Tables and predictions as CSV, with cells escaped so that a spreadsheet does not run them as formulas."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from boxopt.boxes import Boxes, first_box
from boxopt.errors import InputError
from boxopt.expressions import raw_names
from boxopt.features import normalise_name
from boxopt.rule_text import CAUTION
from boxopt.runtime import text as numbers
from boxopt.score import Counts
from boxopt.tables.cells import any_number, as_text
from boxopt.tables.table import Batch, Cells, Table, map_ahead, unique_names
from boxopt.validation.matching import ModelReader
from boxopt.validation.measuring import POSITIVE, UNLABELLED, DriftCheck

_STARTS_FORMULA = re.compile(r"[\t\r]|\s*[=@+-]")
# The bytes with which such a cell can start in UTF-8, where some spaces take several.
_MAY_START_FORMULA = np.isin(np.arange(256), [*range(33), *b"=@+-\xc2\xe1\xe2\xe3"])
_SIGNED_NUMBER = r"^[+-][\d.,]*([eE][+-]?\d+)?$"


def csv_header(names: Sequence[str]) -> bytes:
    return csv_rows([np.array([name], dtype=object) for name in names])


def csv_rows(columns: Sequence[Cells]) -> bytes:
    """The rows in UTF-8, with quotes only round the cells that need them."""
    texts = [_without_formulas(_texts(cells)) for cells in columns]
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    try:
        pyarrow.csv.write_csv(pa.table(texts, names=[""] * len(texts)), sink, options)
    except pa.ArrowInvalid:
        # Arrow can quote only every cell or none. The csv module quotes a \r only if its lines end in one.
        lines: list[str] = []
        rows = zip(*(column.to_numpy(zero_copy_only=False) for column in texts), strict=True)
        csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(rows)
        return "".join(f"{line[:-2]}\n" for line in lines).encode()
    return sink.getvalue().to_pybytes()


def csv_of_frame(frame: pd.DataFrame) -> str:
    """The frame as CSV, without its index. Missing values become empty cells."""
    cells = frame.astype(object).where(frame.notna(), "")
    return (csv_header(list(frame.columns)) + csv_rows([cells[name].to_numpy() for name in cells])).decode()


def _texts(cells: Cells) -> pa.Array:
    if isinstance(cells, pa.Array):
        return cells.cast(pa.string())
    if cells.dtype.kind in "iu":
        return pa.array(cells).cast(pa.string())
    if cells.dtype.kind == "M":
        return pc.replace_substring(pa.array(cells.astype(str), pa.string(), mask=np.isnat(cells)), "T", " ")
    values = (cells / np.timedelta64(1, "s") if cells.dtype.kind == "m" else cells).tolist()
    return pa.array([as_text(value).encode("utf-8", "replace") for value in values], pa.string())


def _without_formulas(texts: pa.Array) -> pa.Array:
    """Only the cells whose first byte is suspect, and that are no signed numbers, are looked at singly."""
    _, offsets, content = texts.buffers()
    if not content:
        return texts
    starts = np.frombuffer(offsets, np.int32)[texts.offset :][: len(texts)]
    is_suspect = _MAY_START_FORMULA[np.frombuffer(content, np.uint8).take(starts, mode="clip")]
    if not is_suspect.any():
        return texts
    suspects = texts.filter(is_suspect)
    is_suspect[is_suspect] = ~pc.match_substring_regex(suspects, _SIGNED_NUMBER).fill_null(True).to_numpy(
        False
    )
    escaped = pa.array(map(_escape_formula, texts.filter(is_suspect).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, pa.array(is_suspect), escaped) if len(escaped) else texts


def _escape_formula(text: str) -> str:
    """A leading apostrophe makes a spreadsheet take the cell as text."""
    if not _STARTS_FORMULA.match(text) or not text.strip().strip("+-") or any_number(text.strip()):
        return text
    return f"'{text}"


class Predictions:
    """A table's rows with their predictions, which are scored on the way, in constant memory."""

    def __init__(self, boxes: Boxes, reader: ModelReader) -> None:
        self._boxes, self._reader = boxes, reader
        self._added = ["prediction", "box", *["tier", "rate"] * bool(boxes.tiers)]
        self._drift = DriftCheck(boxes)
        self._n_rows = self._n_flagged = self._n_labelled = 0
        self._counts = np.zeros(4)

    def csv(self) -> Iterator[bytes]:
        table = self._reader.table
        table.keeps_empty_rows = True
        header = csv_header(_output_names(self._boxes, table, self._added))
        rows = map_ahead(
            csv_rows, ([*self._as_given(each), *self._predicted(each)] for each in table.batches())
        )
        # The header waits for the first rows, so that a file refused at once prints nothing.
        yield header + next(rows, b"")
        yield from rows
        # That these are no records is only a guess, so they are written too.
        for batch in table.footer:
            try:
                added = self._predicted(batch)
            except InputError:
                added = [pa.nulls(len(batch.lines), pa.string())] * len(self._added)
            yield csv_rows([*batch.columns, *added])
        if table.footer:
            table.note("What stands below the table is written too, with a prediction if it can be read.")

    def summary(self, is_weighted: bool) -> list[str]:
        """Lines about the rows written so far."""
        lines = [f"Predicted positive: {self._n_flagged:,} of {numbers.counted(self._n_rows, 'row')}."]
        if self._n_labelled and not self._reader.unknown_labels:
            counts = Counts(*self._counts.tolist())
            lines += [
                f"Scored on {numbers.counted(self._n_labelled, 'labelled row')}{', weighted' * is_weighted}:",
                f"  positives caught {numbers.count(counts.true_positives)}, "
                f"missed {numbers.count(counts.false_negatives)}, "
                f"false alarms {numbers.count(counts.false_positives)}",
                f"  recall {numbers.percent(counts.recall)}, precision {numbers.percent(counts.precision)}, "
                f"balanced accuracy {numbers.percent(counts.balanced_accuracy)}",
            ]
        lines = [*(CAUTION + caution for caution in self._boxes.cautions), *lines]
        return [*lines, *(f"Warning: {warning}" for warning in self._drift.warnings())]

    def _as_given(self, batch: Batch) -> list[Cells]:
        columns = list(batch.columns)
        for at in self._reader.table.times_of_day:
            times = pa.array(columns[at]).cast(pa.int64()).cast(pa.time64("ns")).cast(pa.string())
            columns[at] = pc.replace_substring_regex(times, r"\.?0*$", "")
        return columns

    def _predicted(self, batch: Batch) -> list[Cells]:
        boxes, rows = self._boxes, self._reader.read(batch)
        box = first_box(rows.inside)
        flagged = box > 0
        self._drift.add(rows.columns, flagged)
        self._n_rows += len(box)
        self._n_flagged += int(flagged.sum())
        if (is_labelled := rows.outcomes != UNLABELLED).any():
            self._n_labelled += int(is_labelled.sum())
            self._counts += astuple(
                Counts.tally(flagged, rows.outcomes == POSITIVE, rows.weights * is_labelled)
            )
        labels = _texts(np.array([str(boxes.labels.negative), str(boxes.labels.positive)], dtype=object))
        added = [labels.take(flagged.astype(np.intp)), box]
        if boxes.tiers:
            tier = boxes.tiers.of_rows(box)
            added += [tier, _texts(np.array(boxes.tiers.rates)).take(tier)]
        return added


def _output_names(boxes: Boxes, table: Table, new_names: Sequence[str]) -> list[str]:
    """The input's column names, then the new ones.

    On a clash the input's column is renamed, unless the model uses it, so the output can be predicted again.
    """
    modelled = set(map(normalise_name, [*raw_names(boxes.features), boxes.labels.target]))
    names, added = list(table.names), []
    for ours in new_names:
        clashes = [at for at, name in enumerate(names) if normalise_name(name) == ours]
        if clashes and ours in modelled:
            added.append(f"boxopt_{ours}")
            table.note(f"The model has its own column {ours!r}, so the new one is named {added[-1]!r}.")
            continue
        added.append(ours)
        for at in clashes:
            names[at] = f"input_{names[at]}"
            table.note(f"The input's column {table.names[at]!r} is written as {names[at]!r}.")
    return unique_names(names + added, table.note)
