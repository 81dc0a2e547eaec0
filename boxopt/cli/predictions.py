"""The work of `predict`: streaming rows out with their predictions, and scoring them on the way."""

import os
import sys
from collections.abc import Iterator
from dataclasses import astuple
from itertools import chain

import numpy as np

from boxopt.boxes import Boxes, box_membership, first_box
from boxopt.cli.streams import one_line, print_err, print_note
from boxopt.errors import BoxoptError
from boxopt.features import normalise_name
from boxopt.output.csv_file import csv_header, csv_rows
from boxopt.runtime import text as numbers
from boxopt.runtime.files import atomic_write
from boxopt.score import Counts
from boxopt.tables.matching import ModelReader
from boxopt.tables.table import Table, unique_names
from boxopt.validation.measuring import DriftCheck


def write_predictions(boxes: Boxes, reader: ModelReader, out: str | None, *, is_weighted: bool) -> None:
    totals = _Totals(boxes)
    header = csv_header(_output_names(boxes, reader.table))
    rows = _predicted_rows(boxes, reader, totals)
    # The header waits for the first rows, so that a file refused at once prints nothing.
    pieces = (text.encode("utf-8", "replace") for text in chain([header + next(rows, "")], rows))
    if out is not None:
        with atomic_write(out) as scratch, scratch.open("wb") as file:
            file.writelines(pieces)
            # `out` may be the input, and Windows cannot replace a file that is open.
            reader.table.close()
    elif not all(map(print_bytes, pieces)):
        return
    for note in reader.notes():
        print_note(note)
    print_err(totals.summary(is_weighted))
    for warning in totals.drift.warnings():
        print_err(f"Warning: {one_line(warning)}")


class _Totals:
    def __init__(self, boxes: Boxes) -> None:
        self.drift = DriftCheck(boxes)
        self.n_rows = self.n_flagged = self.n_labelled = 0
        self.counts = np.zeros(4)

    def summary(self, is_weighted: bool) -> str:
        lines = [f"Predicted positive: {self.n_flagged:,} of {numbers.counted(self.n_rows, 'row')}."]
        if self.n_labelled:
            counts = Counts(*self.counts.tolist())
            lines += [
                f"Scored on {numbers.counted(self.n_labelled, 'labelled row')}{', weighted' * is_weighted}:",
                f"  positives caught {numbers.count(counts.true_positives)}, "
                f"missed {numbers.count(counts.false_negatives)}, "
                f"false alarms {numbers.count(counts.false_positives)}",
                f"  recall {numbers.percent(counts.recall)}, precision {numbers.percent(counts.precision)}, "
                f"balanced accuracy {numbers.percent(counts.balanced_accuracy)}",
            ]
        return "\n".join(lines)


def _predicted_rows(boxes: Boxes, reader: ModelReader, totals: _Totals) -> Iterator[str]:
    labels = np.array([str(boxes.labels.negative), str(boxes.labels.positive)], dtype=object)
    for batch in reader.table.batches():
        rows = reader.read(batch)
        columns = rows.encoded(boxes)
        box = first_box(box_membership(boxes, len(rows.X), columns))
        flagged = box > 0
        totals.drift.add(columns, flagged)
        totals.n_rows += len(box)
        totals.n_flagged += int(flagged.sum())
        if rows.is_positive is not None:
            totals.n_labelled += int(rows.is_labelled.sum())
            totals.counts += astuple(Counts.tally(flagged, rows.is_positive, rows.weights * rows.is_labelled))
        yield csv_rows([*batch.columns, labels[flagged.astype(np.intp)], box])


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


def print_bytes(data: bytes) -> bool:
    """Write to standard output, whatever its encoding. False if the pipe is closed, as by `| head`."""
    if sys.stdout is None:
        raise BoxoptError("standard output is closed; name a file with --out")
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python flushes once more as it exits, and would report the same failure as a crash.
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return False
        raise BoxoptError(f"cannot write to standard output: {error.strerror}") from error
    return True
