"""The table of faces for a grid, and translating its thresholds to and from boxes."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable

import numpy as np

from boxopt.bitsets.building import SCRATCH_SETS, TooLargeError, make_sets
from boxopt.bitsets.faces import useful_faces
from boxopt.bitsets.functions import linear_functions
from boxopt.boxes import Boxes
from boxopt.geometry.columns import Face, Side
from boxopt.geometry.grid import Grid
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import threads_within_memory

Model = list[list[int]]
"""The thresholds of each box. Levels of one column are alternatives, and all else must hold together."""
N_CHAINS = 2
"""The local search runs this many chains on any number of threads, and each needs scratch sets."""


class FaceTable:
    """Every threshold that a model needs to try, with its examples. It has none on a `banned` feature."""

    def __init__(self, grid: Grid, threads: int, deadline: Deadline, banned: Container[int] = ()) -> None:
        functions = linear_functions(grid)
        self.grid = grid
        faces = useful_faces(grid, functions, deadline)
        self._faces = [face for face in faces if grid.columns[face.column].feature not in banned]
        self._features = np.array([grid.columns[face.column].feature for face in self._faces], dtype=int)
        self.n_faces = len(self._faces)
        self.n_threads = threads_within_memory(threads, len(functions) * grid.n_examples)
        n_scratches = max(self.n_threads, N_CHAINS)
        self.sets, self._first_scratch = make_sets(grid, functions, self._faces, n_scratches, deadline)

    def min_loss(self, size: int) -> float:
        """What a model with so many conditions costs before any error. Infinite if none is feasible."""
        values, limits = self.sets.fixed @ (1, 1, size), slice(1, 1 + self.sets.n_limits)
        return math.inf if (values[limits] > 0).any() else float(np.delete(values, limits).max())

    def scratch(self, thread: int) -> int:
        """The first of a thread's own sets, which follow one another."""
        return self._first_scratch + thread * SCRATCH_SETS * self.sets.n_words

    def face_of(self, threshold: int) -> int:
        return int(self.sets.first_threshold.searchsorted(np.uint32(threshold), side="right")) - 1

    def features_of(self, model: Model) -> frozenset[int]:
        thresholds = [threshold for box in model for threshold in box]
        faces = (
            self.sets.first_threshold.searchsorted(np.array(thresholds, dtype=np.uint32), side="right") - 1
        )
        return frozenset(self._features[faces].tolist())

    def to_boxes(self, model: Iterable[Iterable[int]]) -> Boxes:
        boxes = (self.grid.columns.box_of(map(self._face_at, box)) for box in model)
        return self.grid.problem.make_boxes(box for box in boxes if box is not None)

    def from_boxes(self, boxes: Boxes) -> Model:
        """Each face moved out to the nearest threshold, or left out if there is none."""
        cells = self.grid.from_boxes(boxes, boxes.n_boxes)
        model: Model = [[] for _ in range(int(cells.used.sum()))]
        for k, box in enumerate(model):
            closed = set(self.grid.closed_features(cells, k))
            for face, first in zip(self._faces, self.sets.first_threshold.tolist(), strict=False):
                if face.column not in closed:
                    continue
                lower, upper = cells.lower[k, face.column], cells.upper[k, face.column]
                if face.side is Side.LEVEL:
                    is_named = cells.allowed[k, self.grid.first_cell[face.column] + face.cells[0]]
                    box += [first] if is_named else []
                elif (fits := face.cells <= lower if face.side is Side.LOWER else face.cells >= upper).any():
                    box.append(first + int(fits.argmax()))
        return model

    def _face_at(self, threshold: int) -> Face:
        number = self.face_of(threshold)
        column, side, cells, _ = self._faces[number]
        values = self.grid.cell_max if side is Side.UPPER else self.grid.cell_min
        return Face(column, side, values[column][cells[threshold - int(self.sets.first_threshold[number])]])


def make_table(grid: Grid, threads: int, deadline: Deadline) -> FaceTable | None:
    """The grid's table, or None if it would take too much memory. May raise `OutOfTimeError`."""
    try:
        return FaceTable(grid, threads, deadline)
    except TooLargeError:
        return None
