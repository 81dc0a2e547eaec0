"""What `boxopt.solve` asks of a formulation."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.errors import InputError
from boxopt.problem import Problem
from boxopt.runtime.plugins import load_plugin, reporting_errors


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
    smaller_formulation: str | None = None
    """A built-in formulation to suggest if this one is too large."""
    count_constraints: Callable[[Problem], int] | None = None
    """A lower bound on the model's constraints that needs no building."""
    compact_form: Callable[[Problem, int], Formulation | None] = lambda problem, n_boxes: None
    """A smaller model with the same optimum for this problem and number of boxes, if there is one."""
    counts_errors_its_own_way: bool = False
    """A row near a face is an error, so the model's loss is not the problem's."""
    has_own_decode: bool = False
    """A subclass reads the boxes in its own way, so only the MILP gives its answer."""
    is_extensible: bool = True
    """Constraints may be added to the model."""
    extensions: tuple[str, ...] = ()
    """The names of the functions that add to the model."""

    def inherited_by(self, name: str) -> Traits:
        """The traits that still hold for a subclass, which may change the objective and the constraints."""
        return Traits(
            name,
            has_guaranteed_names=self.has_guaranteed_names,
            has_all_conditions=self.has_all_conditions,
            smaller_formulation=self.smaller_formulation,
            counts_errors_its_own_way=self.counts_errors_its_own_way,
            has_own_decode=self.has_own_decode,
            is_extensible=self.is_extensible,
        )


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
    return replace(
        traits.inherited_by(kind.__name__), has_own_decode=kind.decode is not vars(declaring).get("decode")
    )


Extension = Callable[[pyo.ConcreteModel, Problem], object]


class Extended:
    """Builds the model of `base`, and then calls each function on it in turn."""

    def __init__(self, base: Formulation, functions: Sequence[Extension]) -> None:
        if not (traits := traits_of(base)).is_extensible:
            raise InputError(f"the {traits.name} formulation cannot be extended; use ladder or auto")
        self.base, self.functions = base, tuple(functions)
        self.encode, self.decode = base.encode, base.decode
        self.whole_model = any(getattr(each, "whole_model", False) for each in (base, *functions))
        self.estimate_nonzeros = getattr(base, "estimate_nonzeros", None)
        self.margin = getattr(base, "margin", 0)

    def __boxopt_traits__(self) -> Traits:
        traits = traits_of(self.base)
        names = (*traits.extensions, *map(_name, self.functions))
        return replace(traits.inherited_by(traits.name), extensions=names)

    def build(self, problem: Problem, n_boxes: int) -> pyo.ConcreteModel:
        model = self.base.build(problem, n_boxes)
        for function in self.functions:
            before = _constraints(model)
            with reporting_errors(f"the extension {_name(function)}"):
                returned = function(model, problem)
            _check_none_replaced(before, _constraints(model), function)
            # A constraint that is returned and not added would otherwise be dropped in silence.
            if not (returned is None or returned is model or _is_part_of(model, returned)):
                raise InputError(
                    f"the extension {_name(function)} must add to the model that it is given, as in "
                    f"model.name = pyo.Constraint(...); it returned a {type(returned).__name__}"
                )
        return model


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


def _constraints(model: pyo.ConcreteModel) -> dict[str, object]:
    attributes = getattr(model, "__dict__", {})
    return {name: each for name, each in attributes.items() if isinstance(each, pyo.Constraint | pyo.Block)}


def _check_none_replaced(before: dict[str, object], after: dict[str, object], function: Extension) -> None:
    """Pyomo only warns when a name is used twice, and drops the first constraint."""
    for name, earlier in before.items():
        if after.get(name, earlier) is not earlier:
            raise InputError(
                f"the extension {_name(function)} replaces model.{name}, which would drop that constraint; "
                "give the new one another name"
            )


def _is_part_of(model: pyo.ConcreteModel, returned: object) -> bool:
    return hasattr(returned, "parent_block") and returned.model() is model  # type: ignore[attr-defined]


def _name(function: Extension) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)
