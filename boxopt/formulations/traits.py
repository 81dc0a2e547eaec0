"""What a formulation declares about its model, so that nothing else needs to ask for its class."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from boxopt.formulations.contract import Formulation
from boxopt.problem import Problem


@dataclass(frozen=True)
class Traits:
    """The defaults assume nothing, and are those of a user's model from scratch."""

    name: str
    is_standard: bool = False
    """The model has the problem's own loss and requirements, and nothing more."""
    has_frame: bool = False
    """The model has the guaranteed names, and any variable that `encode` leaves alone is a user's."""
    may_split_examples: bool = False
    """Boxes may flag only some of the rows that share an example."""
    smaller_formulation: str | None = None
    """A built-in formulation to suggest if this one is too large."""
    count_constraints: Callable[[Problem], int] | None = None
    """A lower bound on the model's constraints that needs no building."""
    compact_form: Callable[[Problem, int], Formulation | None] = lambda problem, n_boxes: None
    """A smaller model with the same optimum for this problem and number of boxes, if there is one."""


def traits_of(formulation: Formulation) -> Traits:
    """What the formulation's ``__boxopt_traits__`` method declares, or else the defaults."""
    declare = getattr(formulation, "__boxopt_traits__", None)
    return declare() if declare else Traits(type(formulation).__name__)
