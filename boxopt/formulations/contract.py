"""What `boxopt.solve` asks of a formulation."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.problem import Problem


@runtime_checkable
class Formulation(Protocol):
    """A way to write a `Problem` as a Pyomo model.

    Any object with these three methods is a formulation. It keeps no state between calls: whatever `encode`
    and `decode` need is stored on the model. It may also have a method
    ``estimate_nonzeros(problem, n_boxes) -> int``, so that a model too large is refused before it is built.

    Examples
    --------
    The shortest way to write one is to extend a built-in model:

    >>> import pyomo.environ as pyo
    >>> from boxopt import Problem, solve
    >>> from boxopt.formulations import Formulation, Ladder
    >>> class NoLowerFace(Ladder):
    ...     def build(self, problem, n_boxes):
    ...         model = super().build(problem, n_boxes)
    ...         model.no_lower_face = pyo.Constraint(expr=sum(model.has_lower.values()) == 0)
    ...         return model
    >>> isinstance(NoLowerFace(), Formulation)
    True
    >>> problem = Problem([[1], [2], [3], [4], [5]], [0, 1, 1, 0, 0])
    >>> solve(problem, boxes=1, formulation=NoLowerFace(), warm_start="none").boxes.n_conditions
    1
    """

    def build(self, problem: Problem, n_boxes: int) -> pyo.ConcreteModel:
        """Build the model.

        Parameters
        ----------
        problem : Problem
            The data, costs and requirements.
        n_boxes : int
            The most boxes that a solution may have.

        Returns
        -------
        pyomo.environ.ConcreteModel
            A linear model with one active objective.
        """

    def encode(self, model: pyo.ConcreteModel, problem: Problem, boxes: Boxes) -> None:
        """Set every variable to its value for these boxes.

        Parameters
        ----------
        model : pyomo.environ.ConcreteModel
            A model from `build`.
        problem : Problem
            The problem that it was built for.
        boxes : Boxes
            No more boxes than it was built for.
        """

    def decode(self, model: pyo.ConcreteModel, problem: Problem) -> Boxes:
        """Read the boxes from the variables' values.

        Parameters
        ----------
        model : pyomo.environ.ConcreteModel
            A model from `build`, with a solution loaded or encoded.
        problem : Problem
            The problem that it was built for.

        Returns
        -------
        Boxes
            The boxes that the solution describes.
        """
