"""The cost of a structure under a user's additions: a small MILP, solved once for each that occurs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import permutations
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from boxopt.features import Flags, Floats
from boxopt.search.columns import Side
from boxopt.search.evaluator import Structure

_SLACK = 1e-9
_MAX_KEPT_COSTS = 200_000
# The solver's tolerances are absolute, so costs are scaled to this.
_LARGEST_COST = 1e4


@dataclass(eq=False)
class SmallProgram:
    """It minimises row 0 of ``on_marks @ marks + on_own @ own + constants``, and keeps the others at most 0.

    The marks are each box's binary variables in turn, with `used` first. The others are the user's own.
    """

    on_marks: Floats
    on_own: Floats
    constants: Floats
    lower: Floats
    upper: Floats
    is_integer: Flags
    n_boxes: int
    marks_of: dict[tuple[int, Side, int], list[int]]
    """The marks that a face sets within its box, by its `place`."""
    is_symmetric: bool
    is_monotone: bool

    def __post_init__(self) -> None:
        self._kept_cost = lru_cache(_MAX_KEPT_COSTS)(self._cost)

    @cached_property
    def least(self) -> float:
        """With every mark free. It is minus infinity if the user's variables are unbounded."""
        n_marks = self.on_marks.shape[1]
        lower, upper = (
            np.append(np.full(n_marks, end), ends) for end, ends in enumerate((self.lower, self.upper))
        )
        is_integer = np.append(np.ones(n_marks, dtype=bool), self.is_integer)
        return _optimum(np.hstack([self.on_marks, self.on_own]), self.constants, lower, upper, is_integer)

    def cheapest(self, structure: Structure) -> tuple[float, tuple[int, ...]]:
        boxes = [
            self._relevant.intersection(at for face in box for at in self.marks_of[face.place])
            for box in structure
        ]
        orders = [tuple(range(len(boxes)))] if self.is_symmetric else permutations(range(len(boxes)))
        return min((self._kept_cost(tuple(boxes[k] for k in order)), order) for order in orders)

    @cached_property
    def _relevant(self) -> frozenset[int]:
        """Structures that differ only in other marks share an answer."""
        return frozenset(
            np.flatnonzero(self.on_marks.any(axis=0).reshape(self.n_boxes, -1).any(axis=0)).tolist()
        )

    def _cost(self, boxes: tuple[frozenset[int], ...]) -> float:
        width = self.on_marks.shape[1] // self.n_boxes
        marks = [k * width + at for k, box in enumerate(boxes) for at in {0, *box}]
        constants = self.constants + self.on_marks[:, marks].sum(axis=1)
        cost = _optimum(self.on_own, constants, self.lower, self.upper, self.is_integer)
        # HiGHS may say only "unbounded or infeasible", and `least` rules out the first.
        return cost if cost > -math.inf else math.inf


def _optimum(matrix: Floats, constants: Floats, lower: Any, upper: Any, is_integer: Flags) -> float:
    cost, rows, room = matrix[0], matrix[1:], -constants[1:]
    n_terms = np.count_nonzero(rows, axis=1)
    if (room[n_terms == 0] < -_SLACK).any():
        return math.inf
    if n_terms.max(initial=0) > 1:
        limits = LinearConstraint(rows, ub=room + _SLACK)
        found = milp(
            cost * (_LARGEST_COST / (np.abs(cost).max() or 1.0)),
            integrality=is_integer,
            bounds=Bounds(lower, upper),
            constraints=limits,
            options={"mip_rel_gap": 0},
        )
        if found.x is None:
            return math.inf if found.status == 2 else -math.inf
        return float(cost @ np.where(is_integer, np.round(found.x), found.x) + constants[0])
    # Each row only bounds one variable, as for a price on each feature, and then no solver is needed.
    row, variable = np.nonzero(rows)
    ends, is_upper = room[row] / rows[row, variable], rows[row, variable] > 0
    lower, upper = lower.copy(), upper.copy()
    np.maximum.at(lower, variable[~is_upper], ends[~is_upper])
    np.minimum.at(upper, variable[is_upper], ends[is_upper])
    lower = np.where(is_integer, np.ceil(lower - _SLACK), lower)
    upper = np.where(is_integer, np.floor(upper + _SLACK), upper)
    if (lower > upper + _SLACK).any():
        return math.inf
    return float(cost[cost != 0] @ np.where(cost > 0, lower, upper)[cost != 0] + constants[0])
