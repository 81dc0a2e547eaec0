"""What a search minimises and must meet: a problem's loss and limits, and any that a user added."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from boxopt.boxes import Boxes
from boxopt.features import Flags, Floats
from boxopt.problem import Problem, broken_by
from boxopt.requirements import ROUNDING, LinearTerms
from boxopt.search.columns import Columns, Face

Structure = Sequence[Sequence[Face]]
"""The faces of each box. Of their values, only those that name a level count."""


class StructureCosts(Protocol):
    """What a user charges for a model's structure alone, such as for each feature that it reads."""

    is_monotone: bool
    """Whether the boxes' order is free, and dropping a box or a face never raises the cost."""

    @property
    def least(self) -> float:
        """No structure costs less."""

    def cheapest(self, structure: Structure) -> tuple[float, tuple[int, ...]]:
        """The cost, which is infinite if it is forbidden, and the order of the boxes that has it."""


class SideConstraints(NamedTuple):
    """What a user added to a Pyomo model, for the searches that have none."""

    limits: tuple[LinearTerms, ...] = ()
    loss: LinearTerms | None = None
    """The loss to minimise in place of the problem's."""
    box_limits: tuple[LinearTerms, ...] = ()
    """Each box must meet these as if it were the only one."""
    structure: StructureCosts | None = None
    """These costs are added to the loss."""
    denominator: LinearTerms | None = None
    """The loss is divided by this function of the rows. The searches take what `linearised` gives."""

    @property
    def is_on_union(self) -> bool:
        """Whether only the rows flagged and the size matter, and not how the boxes are made."""
        return not (self.box_limits or self.structure)

    def linearised(self, ratio: float) -> SideConstraints:
        """The same limits, with a loss that is below 0 exactly where the ratio is below this one."""
        if self.loss is None or self.denominator is None:
            return self
        per_row, constant = self.denominator.per_row, self.denominator.constant
        loss = self.loss._replace(
            per_row=self.loss.per_row - ratio * per_row, constant=self.loss.constant - ratio * constant
        )
        return self._replace(loss=loss, denominator=None)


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
        """The limits for a search, but for the cap."""
        return [_for_search(limit) for limit in self._limits.values() if _cap_in(limit) is None]

    @property
    def box_limits(self) -> list[LinearTerms]:
        return [_for_search(limit) for limit in self.side.box_limits]

    @property
    def is_monotone(self) -> bool:
        """Whether a box or a condition that does nothing for the rows can always be dropped."""
        return self.side.structure is None or self.side.structure.is_monotone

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
        """Whatever the signs, a positive can help and a negative can hurt.

        If a condition is needed for its own sake, any value may suit it best, so every row can do both.
        """
        can_help, can_hurt = (rows | (not self.is_monotone) for rows in (self.problem.y, ~self.problem.y))
        for terms in (*self.limits, *self.side.box_limits, *filter(None, [self.side.loss])):
            can_help, can_hurt = can_help | (terms.per_row < 0), can_hurt | (terms.per_row > 0)
        return Directions(can_help, can_hurt)

    @cached_property
    def count_limits(self) -> CountLimits:
        problem, rows, are_all = self.problem, [], self.side.loss is None and self.side.is_on_union
        classes = [(problem.weights > 0) & (problem.y == is_positive) for is_positive in (True, False)]
        for limit in self.limits:
            misses, alarms = (limit.per_row[each] / problem.weights[each] for each in classes)
            rows.append((max(0.0, -misses.max()), max(0.0, alarms.min()), -limit.least))
            for each, least in zip((-misses, alarms), rows[-1], strict=False):
                are_all &= bool(np.allclose(each, least, ROUNDING / 100, 0))
            are_all &= not (limit.per_box or limit.per_condition)
        return CountLimits(np.array(rows, dtype=np.float64).reshape(-1, 3), are_all)

    def evaluate(self, boxes: Boxes) -> Evaluation:
        """In the boxes' cheapest order."""
        problem, side = self.problem, self.side
        loss, is_feasible = problem.score(boxes).loss, not broken_by(problem, boxes, {})
        if not (self._limits or any(side)):
            return Evaluation(loss, is_feasible)
        inside = problem.contains(boxes)
        model = np.logical_or.reduce(inside), boxes.n_boxes, boxes.n_conditions
        is_feasible &= all(limit.is_met(*model) for limit in self._limits.values())
        for box, rows in zip(boxes, inside, strict=True):
            size = sum(part.n_conditions for part in box)
            is_feasible &= all(limit.is_met(rows, 1, size) for limit in side.box_limits)
        is_feasible &= self.is_monotone or not is_miscounted(self._columns, boxes)
        if side.loss:
            divisor = side.denominator.value(*model) if side.denominator else 1.0
            loss = self._least_rounded(side.loss.value(*model) / divisor if divisor > 0 else math.inf, loss)
        cost = self._cheapest(boxes)[0]
        # A model that is not allowed still has a loss to show.
        return Evaluation(loss + cost if cost < math.inf else loss, is_feasible and loss + cost < math.inf)

    def _least_rounded(self, own: float, plain: float) -> float:
        """Where a loss agrees with the problem's, the problem's figure has less rounding in it."""
        return plain if abs(own - plain) < self.tolerance / 10 else own

    def ratio_to_beat(self, best: Candidate | None) -> float:
        """Where Dinkelbach's iteration goes on from. With no feasible model, any ratio will do."""
        return best.loss if best else self.evaluate(self.problem.make_boxes([[]])).loss

    def in_order(self, boxes: Boxes) -> Boxes:
        """The boxes in the order that `evaluate` took them to be in."""
        order = self._cheapest(boxes)[1]
        return boxes.with_boxes(boxes.boxes[k] for k in order) if order else boxes

    def _cheapest(self, boxes: Boxes) -> tuple[float, tuple[int, ...]]:
        if self.side.structure is None:
            return 0.0, ()
        return self.side.structure.cheapest([self._columns.faces_of(box) for box in boxes])

    @cached_property
    def _columns(self) -> Columns:
        return Columns(self.problem)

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


def is_miscounted(columns: Columns, boxes: Boxes) -> bool:
    """Whether the faces differ in number from the conditions, as for "is not missing" as all levels."""
    return sum(len(columns.faces_of(box)) for box in boxes) != boxes.n_conditions


def _for_search(limit: LinearTerms) -> LinearTerms:
    """With half the allowance for rounding, so that `evaluate` accepts whatever passes in a search."""
    return limit._replace(constant=limit.constant - limit.allowance / 2)


def _cap_in(limit: LinearTerms) -> int | None:
    """The most conditions that a limit allows, if it speaks of nothing else."""
    if limit.per_condition <= 0 or limit.per_box or limit.constant > 0 or limit.per_row.any():
        return None
    return min(math.floor((limit.allowance - limit.constant) / limit.per_condition), 2**30)


def best_of(*candidates: Candidate | None) -> Candidate | None:
    """Return the candidate with the lowest loss. A tie goes to the first."""
    return min(filter(None, candidates), key=lambda candidate: candidate.loss, default=None)
