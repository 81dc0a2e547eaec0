"""What `boxopt.solve` asks of a formulation."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.problem import Problem


@runtime_checkable
class Formulation(Protocol):
    """A way to write a `Problem` as a Pyomo model.

    It keeps no state between calls: whatever `encode` and `decode` need is stored on the model. It may also
    have a method ``estimate_nonzeros(problem, n_boxes) -> int``, so that a model too large is refused early.
    """

    def build(self, problem: Problem, n_boxes: int) -> pyo.ConcreteModel:
        """A linear model with one active objective, whose solutions have at most `n_boxes` boxes."""

    def encode(self, model: pyo.ConcreteModel, problem: Problem, boxes: Boxes) -> None:
        """Set every variable to its value for these boxes."""

    def decode(self, model: pyo.ConcreteModel, problem: Problem) -> Boxes:
        """The boxes that the variables' values describe."""
