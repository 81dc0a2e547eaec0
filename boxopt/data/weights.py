"""The column of row weights."""

import numpy as np

from boxopt.data.cells import clean
from boxopt.data.columns import ValueReader
from boxopt.data.table import Batch, Table, shown
from boxopt.errors import InputError
from boxopt.features import Floats


def read_weights(table: Table, reader: ValueReader, batch: Batch, position: int) -> Floats:
    weights = reader.numbers(batch, position)
    unusable = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(unusable):
        row = int(unusable[0])
        cell = shown(clean(batch.columns[position][row]))
        raise InputError(
            f"{table.place(position, batch.lines[row])}: a row weight must be a finite number of 0 or more, not {cell}"
        )
    return weights
