"""What a search minimises and must meet: a problem's loss and limits, and any that a user added."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.features import Flags, Floats
from boxopt.problem import Problem, broken_by, flagged_rows
from boxopt.requirements import ROUNDING, LinearTerms


class SideConstraints(NamedTuple):
    """What a user added to a Pyomo model, for the searches that have none."""

    limits: tuple[LinearTerms, ...] = ()
    loss: LinearTerms | None = None
    """The loss to minimise in place of the problem's."""


class Directions(NamedTuple):
    """For each row, whether flagging it can ever help a model, and whether it can ever hurt.

    A box loses nothing by shrinking to the rows that can help, or by taking in rows that cannot hurt.
    """

    can_help: Flags
    can_hurt: Flags


class CountLimits(NamedTuple):
    """Rows (a, b, limit) of a·misses + b·false alarms ≤ limit, which every feasible model meets."""

    rows: Floats
    are_all: bool
    """Whether they and the cap on conditions are the whole of the limits, under the problem's own loss."""


class Evaluation(NamedTuple):
    loss: float
    is_feasible: bool


class Candidate(NamedTuple):
    """Feasible boxes, and their loss."""

    boxes: Boxes
    loss: float


class Evaluator:
    """Evaluates boxes by linear terms. A formulation that says more than those can has its own subclass."""

    def __init__(self, problem: Problem, side: SideConstraints | None = None) -> None:
        self.problem, self.side = problem, side or SideConstraints()
        self.tolerance = problem.tolerance
        self.min_loss: float | None = 0.0
        self.has_own_objective = False
        self.maximises = False
        self.constrains_faces = False
        """Whether a face matters even where moving it changes no row, so that finishing must leave it."""
        added = {f"added {number}": limit for number, limit in enumerate(self.side.limits)}
        self._limits = problem._limits() | added

    @cached_property
    def limits(self) -> list[LinearTerms]:
        """The limits for a search, but for the cap.

        Each has half the allowance for rounding, so that `evaluate` accepts whatever passes in a search.
        """
        others = (limit for limit in self._limits.values() if _cap_in(limit) is None)
        return [limit._replace(constant=limit.constant - limit.allowance / 2) for limit in others]

    @cached_property
    def max_conditions(self) -> int | None:
        return min((cap for cap in map(_cap_in, self._limits.values()) if cap is not None), default=None)

    @cached_property
    def counts_conditions(self) -> bool:
        """Whether a model's number of conditions matters."""
        price = self.side.loss.per_condition if self.side.loss else self.problem.condition_cost
        return bool(price) or any(limit.per_condition for limit in self._limits.values())

    @cached_property
    def directions(self) -> Directions:
        """Whatever the signs, a positive can help and a negative can hurt."""
        can_help, can_hurt = self.problem.y, ~self.problem.y
        for terms in (*self.limits, *filter(None, [self.side.loss])):
            can_help, can_hurt = can_help | (terms.per_row < 0), can_hurt | (terms.per_row > 0)
        return Directions(can_help, can_hurt)

    @cached_property
    def count_limits(self) -> CountLimits:
        problem, rows, are_all = self.problem, [], self.side.loss is None
        classes = [(problem.weights > 0) & (problem.y == is_positive) for is_positive in (True, False)]
        for limit in self.limits:
            misses, alarms = (limit.per_row[each] / problem.weights[each] for each in classes)
            rows.append((max(0.0, -misses.max()), max(0.0, alarms.min()), -limit.least))
            for each, least in zip((-misses, alarms), rows[-1], strict=False):
                are_all &= bool(np.allclose(each, least, ROUNDING / 100, 0))
            are_all &= not (limit.per_box or limit.per_condition)
        return CountLimits(np.array(rows, dtype=np.float64).reshape(-1, 3), are_all)

    def evaluate(self, boxes: Boxes) -> Evaluation:
        loss = self.problem.score(boxes).loss
        if self.side.loss:
            own = self.side.loss.value(flagged_rows(self.problem, boxes), boxes.n_boxes, boxes.n_conditions)
            # Where the two agree, the problem's figure has less rounding in it.
            loss = own if abs(own - loss) >= self.tolerance / 10 else loss
        return Evaluation(loss, not broken_by(self.problem, boxes, self._limits))

    def with_faces_on_values(self, boxes: Boxes) -> Boxes:
        """The boxes with their faces where the constraints take them to be."""
        return boxes

    def maximises_own(self, known: Candidate | None) -> bool:
        """Whether a gap is a share of the objective. A model from scratch shows it only by a known value."""
        return self.maximises and self.is_own_objective(known)

    def is_own_objective(self, known: Candidate | None) -> bool:
        if self.has_own_objective or known is None:
            return self.has_own_objective
        return abs(known.loss - self.problem.score(known.boxes).loss) > self.tolerance

    def candidate(self, boxes: Boxes | None) -> Candidate | None:
        """The boxes with their loss, or None if they are not feasible."""
        if boxes is None:
            return None
        loss, is_feasible = self.evaluate(boxes)
        return Candidate(boxes, loss) if is_feasible else None

    def is_no_worse(self, boxes: Boxes, than: Candidate) -> bool:
        candidate = self.candidate(boxes)
        return candidate is not None and candidate.loss <= than.loss + self.tolerance / 1000


def _cap_in(limit: LinearTerms) -> int | None:
    """The most conditions that a limit allows, if it speaks of nothing else."""
    if limit.per_condition <= 0 or limit.per_box or limit.constant > 0 or limit.per_row.any():
        return None
    return min(math.floor((limit.allowance - limit.constant) / limit.per_condition), 2**30)


def best_of(*candidates: Candidate | None) -> Candidate | None:
    """Return the candidate with the lowest loss. A tie goes to the first."""
    return min(filter(None, candidates), key=lambda candidate: candidate.loss, default=None)
