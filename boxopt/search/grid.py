"""The problem in rank coordinates, which every exact method and polishing work on.

The grid's features are the problem's derived columns (see `columns`). On a numeric one, neighbouring values
that hold only one and the same class form one cell: no optimal face needs to fall inside such a run. On a
categorical one each level worth naming is a cell, and all other levels share a last one. Those are the levels
with a positive, or with a negative if naming excludes them. Rows of one class with equal cells merge into one
example.

Under limits or a user's loss, "positive" and "negative" there become "can help" and "can hurt" (see
`Directions`). A value with both is a cell of its own. So some optimal model has all its faces on the edges of
cells, any cell may carry a face, and an example's coefficient is the sum of its rows'.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.boxes import Boxes
from boxopt.features import Flags, Floats
from boxopt.problem import Problem
from boxopt.requirements import LinearTerms
from boxopt.runtime.deadline import Deadline
from boxopt.search.columns import MISSING, Column, Columns, Face, Side
from boxopt.search.evaluator import Directions, Evaluator, SideConstraints

Codes = NDArray[np.int32]
OPEN_LOWER = -1
# The bits of a row's signs.
_HELPS, _HURTS = 1, 2


class GridBoxes(NamedTuple):
    """Boxes whose faces are cell numbers.

    A lower face is open at `OPEN_LOWER`, an upper one at the feature's `n_cells`. A categorical feature is
    open if its `lower` is, and otherwise names the cells flagged in `named`, counted from `first_cell`.
    """

    used: Flags  # (n_boxes,)
    lower: Codes  # (n_boxes, n_features)
    upper: Codes  # (n_boxes, n_features)
    named: Flags  # (n_boxes, cells of all categorical features)


class Function(NamedTuple):
    """Its value is `least`, plus the size's costs, plus the magnitude of each coefficient that errs.

    A negative coefficient errs if its example is not flagged, and a positive one if it is.
    """

    per_example: Floats
    least: float
    per_box: float = 0.0
    per_condition: float = 0.0

    @property
    def spread(self) -> float:
        return float(np.abs(self.per_example).sum())

    def scaled_to(self, spread: float) -> Function:
        # A power of two rounds nothing.
        factor = 2.0 ** (math.frexp(spread)[1] - math.frexp(self.spread)[1])
        per_example, *others = self
        return Function(per_example * factor, *(factor * each for each in others))


@dataclass(frozen=True, eq=False)
class Grid:
    """The examples, in an order that does not depend on the rows'. The first `n_positives` are positive."""

    evaluator: Evaluator
    columns: Columns
    codes: Codes  # (n_features, n_examples): the cell, or MISSING
    weights: Floats  # (n_examples,): summed row weights, without the negative weight
    n_positives: int
    example_of_row: NDArray[np.intp]  # −1 for a row of weight 0
    n_cells: Codes  # (n_features,)
    is_category: Flags  # (n_features,)
    is_negated: Flags
    first_cell: Codes  # (n_features + 1,): where a categorical feature's cells start in `named`
    cell_min: tuple[Floats, ...]  # for each feature, each cell's minimum, or its level's position
    cell_max: tuple[Floats, ...]
    directions: Directions  # for each row of the problem

    @classmethod
    def of(
        cls,
        problem: Problem,
        deadline: Deadline | None = None,
        side_constraints: SideConstraints | None = None,
        directions: Directions | None = None,
    ) -> Grid:
        """Build the grid, or raise `OutOfTimeError` if the deadline passes first.

        It keeps the reductions that are valid under the requirements and `side_constraints`, or else under
        the `directions` given.
        """
        rows = np.flatnonzero(problem.weights > 0)
        is_positive = problem.y[rows]
        evaluator = Evaluator(problem, side_constraints)
        directions = directions or evaluator.directions
        signs = (directions.can_help[rows] * _HELPS + directions.can_hurt[rows] * _HURTS).astype(np.int8)
        columns = Columns(problem)
        # One column for each feature tells the rows apart, unless a category has further ones.
        is_refined = {column.feature for column in list(columns)[problem.n_features :]}
        keys = np.empty((problem.n_features, len(rows)), dtype=np.int32)
        bounds: dict[int, tuple[Floats, Floats]] = {}
        for j, feature in enumerate(problem.features):
            if deadline:
                deadline.check()
            values = problem.X[:, j][rows]
            if feature.kind == "category" and j in is_refined:
                keys[j] = np.nan_to_num(values, nan=MISSING)
            else:
                keys[j], lows, highs = _cells(columns[j], values, signs)
                bounds[j] = lows, highs
        kept, example_of_kept_row = merge_equal_rows(keys, is_positive)
        example_of_row = np.full(problem.n_rows, -1, dtype=np.intp)
        example_of_row[rows] = example_of_kept_row
        example_signs = np.zeros(len(kept), dtype=np.int8)
        for sign in (_HELPS, _HURTS):
            example_signs[example_of_kept_row[signs & sign > 0]] |= sign

        codes = np.empty((len(columns), len(kept)), dtype=np.int32)
        cell_min, cell_max = [], []
        for j, column in enumerate(columns):
            if deadline:
                deadline.check()
            cells = keys[column.feature, kept]
            if column.feature in bounds:
                lows, highs = bounds[column.feature]
            else:
                cells, lows, highs = _cells_by_level(problem, column, cells, example_signs)
            codes[j] = column.place_blanks(cells, len(lows))
            cell_min.append(column.with_blank(lows))
            cell_max.append(column.with_blank(highs))
        is_category = np.array([column.is_category for column in columns])
        n_cells = np.array([len(lows) for lows in cell_min], dtype=np.int32)
        return cls(
            evaluator=evaluator,
            columns=columns,
            codes=codes,
            weights=np.bincount(example_of_kept_row, weights=problem.weights[rows]).astype(np.float64),
            n_positives=int(is_positive[kept].sum()),
            example_of_row=example_of_row,
            n_cells=n_cells,
            is_category=is_category,
            is_negated=np.array([column.is_negated for column in columns]),
            first_cell=np.concatenate([[0], np.cumsum(n_cells * is_category)]).astype(np.int32),
            cell_min=tuple(cell_min),
            cell_max=tuple(cell_max),
            directions=directions,
        )

    @property
    def problem(self) -> Problem:
        return self.evaluator.problem

    @property
    def n_features(self) -> int:
        return self.codes.shape[0]

    @property
    def n_examples(self) -> int:
        return self.codes.shape[1]

    @cached_property
    def functions(self) -> list[Function]:
        """The loss, with a structure's least cost, and then each limit, scaled to about the loss's size."""
        problem, own_loss = self.problem, self.evaluator.side.loss
        errors = self.weights * np.where(
            np.arange(self.n_examples) < self.n_positives, -1, problem.negative_weight
        )
        loss = (
            self._function(own_loss)
            if own_loss
            else Function(errors, 0.0, problem.box_cost, problem.condition_cost)
        )
        if structure := self.evaluator.side.structure:
            loss = loss._replace(least=loss.least + structure.least)
        return [loss, *(self._function(limit).scaled_to(loss.spread) for limit in self.evaluator.limits)]

    @property
    def box_functions(self) -> list[Function]:
        """The limits on each box, scaled in the same way."""
        spread = self.functions[0].spread
        return [self._function(limit).scaled_to(spread) for limit in self.evaluator.box_limits]

    @property
    def min_loss(self) -> float:
        """A loss that no model is below."""
        return self.functions[0].least

    @cached_property
    def tolerance(self) -> float:
        """The problem's, scaled down if the loss to minimise is on a smaller scale than its own."""
        loss, problem = self.evaluator.side.loss, self.problem
        scale = 0.0 if loss is None else float(np.abs(loss.per_row).sum()) + loss.per_box + loss.per_condition
        return problem.tolerance * min(1.0, scale / problem.perfect_objective or 1.0)

    def reused_for(self, problem: Problem) -> Grid:
        """The same cells, for a copy of the problem that has other costs, or no weight on some rows."""
        rows = problem.weights > 0
        weights = np.bincount(self.example_of_row[rows], problem.weights[rows], self.n_examples)
        is_left = weights > 0
        return replace(
            self,
            evaluator=Evaluator(problem, self.evaluator.side),
            codes=self.codes.compress(is_left, axis=1),
            weights=weights[is_left].astype(np.float64),
            n_positives=int(is_left[: self.n_positives].sum()),
            example_of_row=np.where(rows, is_left.cumsum()[self.example_of_row] - 1, -1),
        )

    def useful_boxes(self, n_boxes: int) -> int:
        """So many boxes, or fewer if there are not enough examples that a box can gain from."""
        if n_boxes <= self.n_positives or not self.evaluator.is_monotone:
            return n_boxes
        return min(n_boxes, len(self.examples_of(self.directions.can_help)))

    def examples_of(self, rows: Flags) -> list[int]:
        """The examples that have any of these rows."""
        return np.unique(self.example_of_row[rows & (self.example_of_row >= 0)]).tolist()

    def cells_of(self, feature: int) -> slice:
        """A categorical feature's columns in `GridBoxes.named`."""
        return slice(self.first_cell[feature], self.first_cell[feature + 1])

    def unused_boxes(self, n_boxes: int) -> GridBoxes:
        """Boxes that are not used, with every face open."""
        return GridBoxes(
            np.zeros(n_boxes, dtype=bool),
            np.full((n_boxes, self.n_features), OPEN_LOWER, dtype=np.int32),
            np.tile(self.n_cells, (n_boxes, 1)),
            np.zeros((n_boxes, self.first_cell[-1]), dtype=bool),
        )

    def contains(self, cells: GridBoxes) -> Flags:
        """Whether each box holds each example, with shape (n_boxes, n_examples)."""
        inside = np.repeat(cells.used[:, None], self.n_examples, axis=1)
        for box in np.flatnonzero(cells.used).tolist():
            for feature in self.closed_features(cells, box):
                codes = self.codes[feature]
                if self.is_category[feature]:
                    inside[box] &= self.admitted_cells(cells, box, feature)[codes]
                else:
                    inside[box] &= (codes >= max(0, cells.lower[box, feature])) & (
                        codes <= cells.upper[box, feature]
                    )
        return inside

    def admitted_cells(self, cells: GridBoxes, box: int, feature: int) -> Flags:
        """Whether a closed category admits each cell. A last entry, which `MISSING` indexes, is False."""
        return np.append(cells.named[box, self.cells_of(feature)] != self.is_negated[feature], False)

    def from_boxes(self, boxes: Boxes, n_boxes: int) -> GridBoxes:
        """Convert boxes to cells, tightening each closed face to the positives that the box holds.

        That keeps every positive and adds no negative or condition. Boxes with no positive are left out, and
        the used ones come first. Every row that can help counts as a positive.
        """
        cells = self.unused_boxes(n_boxes)
        positive_rows = self.directions.can_help & (self.example_of_row >= 0)
        held = [self.example_of_row[inside & positive_rows] for inside in self.problem.contains(boxes)]
        useful = [(box, examples) for box, examples in zip(boxes, held, strict=True) if len(examples)]
        for position, (box, examples) in enumerate(useful):
            cells.used[position] = True
            for face in self.columns.faces_of(box):
                self._close(cells, position, face, self.codes[face.column, examples])
        return cells

    def to_boxes(self, cells: GridBoxes) -> Boxes:
        """The model with each face on the outermost value that it admits. Empty boxes are left out."""
        faces = (self.faces_of(cells, box) for box in np.flatnonzero(cells.used).tolist())
        boxes = (self.columns.box_of(each) for each in faces if each is not None)
        return self.problem.make_boxes(box for box in boxes if box is not None)

    def closed_features(self, cells: GridBoxes, box: int) -> list[int]:
        """The features that a box has a condition on."""
        has_upper = ~self.is_category & (cells.upper[box] < self.n_cells)
        return np.flatnonzero((cells.lower[box] != OPEN_LOWER) | has_upper).tolist()

    def faces_of(self, cells: GridBoxes, box: int) -> list[Face] | None:
        """A box's faces, each on the outermost value that it admits. None if they admit no cell."""
        faces = []
        for j in self.closed_features(cells, box):
            cell_min, cell_max = self.cell_min[j], self.cell_max[j]
            if self.is_category[j]:
                positions = cell_min[cells.named[box, self.cells_of(j)] & (cell_min >= 0)]
                if not len(positions):
                    return None
                faces += [Face(j, Side.LEVEL, position) for position in positions]
                continue
            lower, upper = cells.lower[box, j], cells.upper[box, j]
            if max(lower, 0) > min(upper, len(cell_min) - 1):
                return None
            if lower != OPEN_LOWER:
                faces.append(Face(j, Side.LOWER, cell_min[lower]))
            if upper < len(cell_min):
                faces.append(Face(j, Side.UPPER, cell_max[upper]))
        return faces

    def _close(self, cells: GridBoxes, box: int, face: Face, codes: Codes) -> None:
        if self.is_negated[face.column]:
            # If the level has no negative, only the missing values are worth keeping out.
            positions = self.cell_min[face.column]
            blank = len(self.problem.features[self.columns[face.column].feature].levels)
            for cell in np.flatnonzero((positions == face.value) | (positions == blank))[:1]:
                cells.lower[box, face.column] = 0
                cells.named[box, self.first_cell[face.column] + cell] = True
        elif face.side is Side.LEVEL:
            cells.lower[box, face.column] = 0
            cells.named[box, self.first_cell[face.column] + codes] = True
        elif face.side is Side.LOWER:
            cells.lower[box, face.column] = codes.min()
        else:
            cells.upper[box, face.column] = codes.max()

    def _function(self, terms: LinearTerms) -> Function:
        has_example = self.example_of_row >= 0
        summed = np.bincount(self.example_of_row[has_example], terms.per_row[has_example], self.n_examples)
        least = terms.constant + math.fsum(summed[summed < 0])
        return Function(summed.astype(np.float64), least, terms.per_box, terms.per_condition)


def _cells_by_level(
    problem: Problem, column: Column, levels: Codes, signs: NDArray[np.int8]
) -> tuple[Codes, Floats, Floats]:
    """The cells of a column derived from a category, found on one row for each level and sign."""
    # The first four slots are for the missing values.
    slots = 4 * (levels + 1) + signs
    present = np.flatnonzero(np.bincount(slots))
    values = column.values(problem, np.where(present < 4, np.nan, present // 4 - 1))
    cell_of_slot = np.zeros(present[-1] + 1, dtype=np.int32)
    cell_of_slot[present], lows, highs = _cells(column, values, (present % 4).astype(np.int8))
    if column.is_negated and (blank := len(problem.features[column.feature].levels)) in column.levels:
        cell_of_slot += cell_of_slot == len(lows) - 1
        lows = highs = np.insert(lows, -1, blank)
    return cell_of_slot[slots], lows, highs


def _cells(column: Column, values: Floats, signs: NDArray[np.int8]) -> tuple[Codes, Floats, Floats]:
    """Each value's cell, and each cell's least and greatest value."""
    return _level_cells(column, values, signs) if column.is_category else _number_cells(values, signs)


def _number_cells(values: Floats, signs: NDArray[np.int8]) -> tuple[Codes, Floats, Floats]:
    known = ~np.isnan(values)
    codes = np.full(len(values), MISSING, dtype=np.int32)
    if not known.any():
        return codes, np.empty(0), np.empty(0)
    distinct, ranks = np.unique(values[known], return_inverse=True)
    helps, hurts = np.zeros((2, len(distinct)), dtype=bool)
    helps[ranks.compress(signs[known] & _HELPS > 0)] = True
    hurts[ranks.compress(signs[known] & _HURTS > 0)] = True
    is_mixed = helps & hurts
    begins_cell = np.append(True, is_mixed[1:] | is_mixed[:-1] | (helps[1:] != helps[:-1]))
    codes[known] = (np.cumsum(begins_cell, dtype=np.int32) - 1)[ranks]
    return codes, distinct[begins_cell], distinct[np.append(begins_cell[1:], True)]


def _level_cells(column: Column, values: Floats, signs: NDArray[np.int8]) -> tuple[Codes, Floats, Floats]:
    known = ~np.isnan(values)
    levels = np.unique(values[known & (signs & (_HURTS if column.is_negated else _HELPS) > 0)])
    levels = levels[(levels >= column.levels.start) & (levels < column.levels.stop)]
    codes = np.where(np.isin(values, levels), np.searchsorted(levels, values), len(levels))
    positions = np.append(levels, -1.0)
    return np.where(known, codes, MISSING).astype(np.int32), positions, positions


def merge_equal_rows(codes: Codes, is_positive: Flags) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return one of each set of equal rows, positives first, and each row's position among those."""
    keys = (~is_positive).astype(np.int64)
    for column in codes:
        span = int(column.max()) + 2
        if int(keys.max()) + 1 > np.iinfo(np.int64).max // span:
            keys = np.unique(keys, return_inverse=True)[1].astype(np.int64)
            if keys.max() == len(keys) - 1:
                break
        keys = keys * span + (column + 1)
    _, kept, positions = np.unique(keys, return_index=True, return_inverse=True)
    return kept, positions
