"""Constraints and a loss that are linear in the rows that a model flags and in its size.

This is the form in which the searches that have no Pyomo model receive what a user added to one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from boxopt.features import Flags, Floats


class LinearTerms(NamedTuple):
    """A linear function of a model. Each coefficient may have either sign."""

    per_row: Floats
    """One for each row of the problem, counted when the row is flagged. It is 0 for a row of weight 0."""
    per_box: float
    per_condition: float
    constant: float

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
