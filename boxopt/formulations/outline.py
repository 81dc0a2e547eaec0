"""The outline of a built-in model, on which a user's additions are read and boxes are evaluated."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.errors import InputError
from boxopt.features import Floats
from boxopt.formulations.base import Model, build_unreduced_base_model, encode_base, flagged_shares
from boxopt.formulations.contract import Formulation
from boxopt.formulations.watching import Outline
from boxopt.problem import Problem


class AsBuilt(NamedTuple):
    """What a built-in `build` made, so that a user's additions and changes can be told from it."""

    components: dict[str, Any]
    expressions: tuple[Any, ...]
    """Those of the base model's constraints, and of the named sums that they contain."""
    bounds_by_name: dict[tuple[str, Any], tuple[float, float]]
    """The bounds that are not 0 and 1."""

    def bounds(self, variables: Sequence[Any]) -> tuple[Floats, Floats]:
        found = [
            self.bounds_by_name.get((v.parent_component().local_name, v.index()), (0, 1)) for v in variables
        ]
        lower, upper = np.array(found, dtype=np.float64).T
        return lower, upper


def build_outline(formulation: type[Formulation], problem: Problem, n_boxes: int) -> Model:
    """The base model of a built-in formulation, with no reduction."""
    m = build_unreduced_base_model(formulation.__name__.lower(), problem, n_boxes)
    bounds = {("covered", i): (1.0, 1.0) for i, each in m.covered.items() if each.fixed}
    m.as_built = AsBuilt(dict(m.component_map()), _expressions(m, m.component_map()), bounds)
    return Outline.of(m, formulation)


def seal(m: Model) -> Model:
    """Record the end of a built-in `build`."""
    m.as_built = AsBuilt(dict(m.component_map()), (), {})
    return m


def is_outline(m: Model) -> bool:
    return isinstance(m, Outline)


def is_added(m: Model, part: Any) -> bool:
    """Whether a constraint, or a variable, is the user's."""
    return part.parent_block() is not m or part.parent_component().local_name not in m.as_built.components


def check_variables_remain(m: Model) -> None:
    """Pyomo only warns when a new component takes a variable's name, and leaves a broken model."""
    for name, built in m.as_built.components.items():
        now = m.component(name)
        if built.ctype is pyo.Var and now is not None and now is not built:
            raise InputError(f"model.{name} is one of the formulation's variables; give yours another name")


def is_intact(m: Model) -> bool:
    """Whether the outline's own constraints, and the domains of its variables, are still as built."""
    names = m.as_built.components
    if not names.keys() - {"objective"} <= set(m.component_map()):
        return False
    now, before = _expressions(m, names), m.as_built.expressions
    own = [variable for k in m.boxes for variable in variables_of_box(m, k)]
    kept = [m.covered[i] for name, i in m.as_built.bounds_by_name if name == "covered"]
    return (
        len(now) == len(before)
        and all(map(operator.is_, now, before))
        and all(variable.is_binary() for variable in own)
        and all(variable.fixed and variable.value == 1 for variable in kept)
    )


def _expressions(m: Model, names: Iterable[str]) -> tuple[Any, ...]:
    own = [each for name, each in m.component_map(pyo.Constraint).items() if name in names]
    rows = [row.expr for each in own for row in each.values() if row.active]
    return (*rows, m.true_positives.expr, m.false_positives.expr, m.conditions.expr)


def variables_of_box(m: Model, k: int) -> list[Any]:
    """A box's variables in the base model, `used` first, in the same order for every box."""
    kinds = {
        id(each): each
        for each in (m.has_lower, m.has_upper, m.has_condition, *m.by_column, m.has_level, m.has_exclusion)
    }
    return [m.used[k], *(each for kind in kinds.values() for index, each in kind.items() if index[0] == k)]


def encode_outline(m: Model, problem: Problem, boxes: Boxes) -> None:
    """Set the variables to the boxes exactly as they are."""
    encode_base(m, [m.derived.faces_of(box) for box in boxes], flagged_shares(m, problem, boxes))
