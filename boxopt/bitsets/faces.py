"""The thresholds that a model needs to try on each column."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from boxopt.bitsets.arrays import Ints
from boxopt.bitsets.functions import Function
from boxopt.features import Floats
from boxopt.geometry.columns import Side
from boxopt.geometry.grid import Grid
from boxopt.runtime.deadline import Deadline


class Thresholds(NamedTuple):
    """One face's thresholds, from the tightest to the loosest. A level has just one."""

    column: int
    side: Side
    cells: Ints  # the last cell that each admits
    admitted: Floats  # the weight that each admits, of both classes


def useful_faces(grid: Grid, functions: list[Function], deadline: Deadline) -> list[Thresholds]:
    """A threshold lies on a positive, and only where the next looser one would admit a negative.

    An example is a positive if flagging it lowers any function, and a negative if that raises any. It may be
    both. Without constraints, a threshold that cannot save its own cost is left out too.
    """
    positives = sum(np.maximum(-function.per_example, 0) for function in functions)
    negatives = sum(np.maximum(function.per_example, 0) for function in functions)
    # Most problems have the positives first, so slices save a pass over the rest.
    classes = [(span := _span(weights), weights[span]) for weights in map(np.asarray, (positives, negatives))]
    min_gain = functions[0].per_condition if len(functions) == 1 else 0.0
    faces: list[Thresholds] = []
    for column, (codes, n_cells) in enumerate(zip(grid.codes, grid.n_cells.tolist(), strict=True)):
        deadline.check()
        # Slot 0 is for the missing values, which no face admits.
        by_slot = [
            np.bincount(codes[span] + 1, weights, n_cells + 1).astype(float) for span, weights in classes
        ]
        faces += _faces_on(grid, column, by_slot[0], by_slot[1], min_gain)
    return faces


def _span(weights: Floats) -> slice:
    used = np.flatnonzero(weights)
    return slice(used[0], used[-1] + 1) if len(used) else slice(0)


def _faces_on(
    grid: Grid, column: int, positives: Floats, negatives: Floats, min_gain: float
) -> Iterator[Thresholds]:
    cells = np.arange(len(positives) - 1)
    if grid.is_category[column]:
        for cell in cells[positives[1:] > min_gain].tolist():
            yield Thresholds(column, Side.LEVEL, cells[cell : cell + 1], positives[cell + 1 : cell + 2])
        return
    sides = {Side.LOWER: grid.columns[column].may_have_lower, Side.UPPER: grid.columns[column].may_have_upper}
    for side in filter(sides.get, sides):
        order = cells[::-1] if side is Side.LOWER else cells
        caught, alarms = positives[order + 1].cumsum(), negatives[order + 1]
        # Summed from the far end, so that it is exactly 0 where no negative is left out.
        excluded = np.append(alarms[:0:-1].cumsum()[::-1], 0)[: len(order)] + negatives[0]
        places = np.flatnonzero(positives[order + 1] > 0)
        n_before = np.append((alarms > 0).cumsum()[places], len(order) + 1)
        places = places[(np.diff(n_before) > 0) & (caught[places] > min_gain) & (excluded[places] > min_gain)]
        if len(places):
            yield Thresholds(column, side, order[places], (caught + alarms.cumsum())[places])
