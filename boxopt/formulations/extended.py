"""A formulation with functions that add to its model, as ``solve(extend=...)`` takes them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import pyomo.environ as pyo

from boxopt.errors import InputError
from boxopt.formulations.contract import Formulation
from boxopt.formulations.traits import Traits, traits_of
from boxopt.problem import Problem
from boxopt.runtime.plugins import load_plugin, reporting_errors

Extension = Callable[[pyo.ConcreteModel, Problem], object]


class Extended:
    """Builds the model of `base`, and then calls each function on it in turn."""

    def __init__(self, base: Formulation, functions: Sequence[Extension]) -> None:
        if not (traits := traits_of(base)).is_extensible:
            raise InputError(f"the {traits.name} formulation cannot be extended; use ladder or auto")
        self.base, self.functions = base, tuple(functions)
        self.encode, self.decode = base.encode, base.decode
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
