"""Constraints and a loss that are linear in the rows that a model flags and in its size.

This is the form in which the searches that have no Pyomo model receive what a user added to one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.features import Flags, Floats
from boxopt.problem import Problem, row_weights
from boxopt.requirements import ROUNDING

# Each limit takes an array as long as the table, and slows every step of a search.
MAX_LIMITS = 24
# Sums of coefficients differ by about this share when they are added in another order.
SUM_ERROR = 1e-12


class LinearTerms(NamedTuple):
    """A linear function of a model. Each coefficient may have either sign."""

    per_row: Floats
    """One for each row of the problem, counted when the row is flagged. It is 0 for a row of weight 0."""
    per_box: float
    per_condition: float
    constant: float

    @property
    def magnitude(self) -> float:
        """The scale of the rounding error in its value."""
        return (
            float(abs(self.per_row).sum()) + abs(self.per_box) + abs(self.per_condition) + abs(self.constant)
        )

    def value(self, flagged: Flags, n_boxes: int, n_conditions: int) -> float:
        by_size = self.per_box * n_boxes + self.per_condition * n_conditions
        return float(self.per_row @ flagged) + by_size + self.constant


@dataclass(frozen=True)
class SideConstraints:
    """What a model must meet beside the problem's requirements, and what it minimises."""

    limits: tuple[LinearTerms, ...] = ()
    """Each must be at most 0. Any feasibility tolerance is already in its constant."""
    loss: LinearTerms | None = None
    """The loss to minimise in place of the problem's."""

    def evaluate(self, problem: Problem, boxes: Boxes) -> tuple[float | None, bool]:
        """The model's `loss`, if there is one, and whether it is within the limits."""
        model = np.logical_or.reduce(problem.contains(boxes)), boxes.n_boxes, boxes.n_conditions
        # A search adds the same terms in another order, and whatever passes there must pass here.
        fits = all(each.value(*model) <= SUM_ERROR * each.magnitude for each in self.limits)
        return self.loss.value(*model) if self.loss else None, fits


class Directions(NamedTuple):
    """For each row, whether flagging it can ever help a model, and whether it can ever hurt.

    A box loses nothing by shrinking to the rows that can help, or by taking in rows that cannot hurt.
    """

    can_help: Flags
    can_hurt: Flags

    @classmethod
    def of(cls, problem: Problem, side_constraints: SideConstraints | None = None) -> Directions:
        """Read the signs. Whatever they are, a positive can help and a negative can hurt."""
        can_help, can_hurt = problem.y, ~problem.y
        side = with_budget(problem, side_constraints) or SideConstraints()
        for terms in (*side.limits, *filter(None, [side.loss])):
            can_help, can_hurt = can_help | (terms.per_row < 0), can_hurt | (terms.per_row > 0)
        return cls(can_help, can_hurt)


def with_budget(problem: Problem, added: SideConstraints | None = None) -> SideConstraints | None:
    """Add the limits that the searches do not know as requirements: the budget, and a floor under `keep`."""
    required, limits = problem.requirements, []
    # Half the scorer's allowance for rounding, so that the scorer agrees with whatever passes here.
    if (budget := required.flagged_limit(float(row_weights(problem).sum()))) is not None:
        limits.append(LinearTerms(row_weights(problem), 0.0, 0.0, -budget * (1 + ROUNDING / 2)))
    if floor := required.precision_floor:
        floor = floor._replace(share=floor.share - ROUNDING / 2)
        limits.append(
            LinearTerms(problem.weights * (floor.share - problem.y), 0.0, 0.0, floor.shortfall(0, 0))
        )
    if not limits:
        return added
    added = added or SideConstraints()
    return SideConstraints((*limits, *added.limits), added.loss)
