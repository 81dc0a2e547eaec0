"""What `boxopt.solve` asks of a formulation."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias, runtime_checkable

import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.errors import InputError
from boxopt.problem import Problem
from boxopt.runtime.plugins import load_plugin, reporting_errors

Model: TypeAlias = pyo.ConcreteModel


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
        """Return a linear model of at most `n_boxes` boxes, with one active objective."""

    def encode(self, model: pyo.ConcreteModel, problem: Problem, boxes: Boxes) -> None:
        """Set every variable to its value for these boxes, which are no more than it was built for."""

    def decode(self, model: pyo.ConcreteModel, problem: Problem) -> Boxes:
        """Read the boxes from the variables' values, once a solution is loaded or encoded."""


@dataclass(frozen=True)
class Traits:
    """The properties of a formulation's model. The defaults assume nothing, as for a user's own model."""

    name: str
    is_standard: bool = False
    """The model has the problem's own loss and requirements, and nothing more."""
    has_guaranteed_names: bool = False
    """The model has the guaranteed names, and any variable that `encode` leaves alone is a user's."""
    has_all_conditions: bool = False
    """The model has the kinds of condition that ``condition_types="all"`` adds."""
    counts_errors_its_own_way: bool = False
    """A row near a face is an error, so the model's loss is not the problem's."""
    has_own_decode: bool = False
    """A subclass reads the boxes in its own way, so only the MILP gives its answer."""
    is_extensible: bool = True
    """Constraints may be added to the model."""
    extensions: tuple[str, ...] = ()
    """The names of the functions that add to the model."""


def traits_of(formulation: Formulation) -> Traits:
    """What the formulation's ``__boxopt_traits__`` method declares or inherits, or else the defaults."""
    kind = type(formulation)
    declare = getattr(formulation, "__boxopt_traits__", None)
    if declare is None:
        has_all = getattr(formulation, "condition_types", "basic") == "all"
        return Traits(kind.__name__, has_all_conditions=has_all)
    traits: Traits = declare()
    declaring = next(each for each in kind.__mro__ if "__boxopt_traits__" in vars(each))
    if declaring is kind:
        return traits
    # A subclass may change the objective and the constraints.
    has_own_decode = kind.decode is not vars(declaring).get("decode")
    return replace(traits, name=kind.__name__, is_standard=False, has_own_decode=has_own_decode)


Extension = Callable[[pyo.ConcreteModel, Problem], object]


class Extended:
    """Builds the model of `base`, and then calls each function on it in turn."""

    def __init__(self, base: Formulation, functions: Sequence[Extension]) -> None:
        if not (traits := traits_of(base)).is_extensible:
            raise InputError(f"the {traits.name} formulation cannot be extended; use ladder or auto")
        self.base, self.functions = base, tuple(functions)
        self.encode, self.decode = base.encode, base.decode
        self.whole_model = any(getattr(each, "whole_model", False) for each in (base, *functions))

    def __boxopt_traits__(self) -> Traits:
        traits = traits_of(self.base)
        names = (*traits.extensions, *map(_name, self.functions))
        return replace(traits, is_standard=False, extensions=names)

    def build(self, problem: Problem, n_boxes: int) -> pyo.ConcreteModel:
        model = self.base.build(problem, n_boxes)
        for function in self.functions:
            name, parts = f"the extension {_name(function)}", getattr(model, "__dict__", {}).items()
            before = {key: part for key, part in parts if isinstance(part, pyo.Constraint | pyo.Block)}
            with reporting_errors(name):
                returned: Any = function(model, problem)
            check_none_replaced(model, before, name)
            # A constraint that is returned and not added would otherwise be dropped in silence.
            if returned is not None and not (hasattr(returned, "parent_block") and returned.model() is model):
                raise InputError(
                    f"{name} must add to the model that it is given, as in model.name = pyo.Constraint(...); "
                    f"it returned a {type(returned).__name__}"
                )
        return model


def base_of(formulation: Formulation) -> Any:
    """The formulation without the functions that extend it."""
    return base_of(formulation.base) if isinstance(formulation, Extended) else formulation


def find_extensions(extend: object) -> list[Extension]:
    """The functions for one or several of: a function, and ``FILE.py:name``."""
    is_several = isinstance(extend, Iterable) and not isinstance(extend, str)
    functions = []
    for each in extend if is_several else [extend]:  # type: ignore[attr-defined]
        function = load_plugin(os.fspath(each), "extension") if isinstance(each, str | os.PathLike) else each
        if not callable(function):
            raise InputError(f"extend takes functions f(model, problem) or FILE.py:name, not {each!r}")
        functions.append(function)
    return functions


def check_none_replaced(model: Model, before: Mapping[str, object], by: str = "your code") -> None:
    """Pyomo only warns when a name is used twice, and drops the first component."""
    for name, earlier in before.items():
        if getattr(model, name, earlier) is not earlier:
            raise InputError(f"{by} replaces model.{name}, which the model needs; give yours another name")


def _name(function: Extension) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)
