"""A formulation in two steps: the core, with every guaranteed name, and then the geometry that ties them.

Called by hand, `build` takes both steps, and makes no reduction. `solve` runs a user's code between the two,
reads what it added, and then adds the geometry with the reductions that remain valid, or searches natively.
"""

from __future__ import annotations

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.formulations import base
from boxopt.formulations.base import Model
from boxopt.formulations.contract import Extended, Formulation, check_none_replaced
from boxopt.formulations.faces import declare_faces, encode_faces
from boxopt.problem import Problem
from boxopt.search.columns import Columns
from boxopt.search.evaluator import Directions

GUARD = "geometry_is_not_built"


class AsBuilt(NamedTuple):
    """What a built-in formulation made, so that a user's additions and changes can be told from it."""

    problem: Problem
    components: dict[str, Any]
    expressions: tuple[Any, ...]
    """Those of the core's constraints, and of the named sums that they contain."""


class CoreFormulation(ABC):
    """What `Ladder` and `Paper` share."""

    whole_model = False
    """Set this on a subclass whose `build` solves the model, or uses a name that is not guaranteed."""
    _stops_at_core = False
    _face_variables: tuple[str, ...]

    @abstractmethod
    def _add_geometry(self, m: Model, problem: Problem, directions: Directions | None) -> None:
        """With `directions`, boxes may shrink to the rows that can help, and be put in any order."""

    @abstractmethod
    def _encode_geometry(self, m: Model, problem: Problem, boxes: Boxes) -> None: ...

    @abstractmethod
    def _build_reduced(self, problem: Problem, n_boxes: int) -> Model:
        """The model for `solve` if nothing is added, with every reduction."""

    def _core(self, problem: Problem, n_boxes: int) -> Model:
        columns, name, examples = Columns(problem), type(self).__name__.lower(), base.distinct_rows(problem)
        m = base.build_core(name, problem, n_boxes, examples, columns, base.all_levels(columns))
        m.inside = pyo.Var(m.boxes, m.examples, within=pyo.Binary)
        return m

    def build(self, problem: Problem, n_boxes: int) -> Model:
        """Build the model of the least loss with at most `n_boxes` boxes. Anything may be added to it."""
        m = self._core(problem, n_boxes)
        if self._stops_at_core:
            declare_faces(m, problem)
            m.mentions_inside = True
            # A core would solve to nonsense. No solver accepts it, since this parameter has no value.
            m.add_component(GUARD, guard := pyo.Block())
            guard.value = pyo.Param(mutable=True, within=pyo.Reals)
            guard.row = pyo.Constraint(expr=m.used[0] <= guard.value)
        else:
            self._add_geometry(m, problem, None)
        own = dict(m.component_map())
        m.as_built = AsBuilt(problem, own, _expressions(m, own) if self._stops_at_core else ())
        return m

    def encode(self, model: Model, problem: Problem, boxes: Boxes) -> None:
        """Set every variable to its value for these boxes.

        A box is left out if its two faces on some feature have no value between them.
        """
        base.check_box_count(model, boxes)
        if not self._stops_at_core:
            self._encode_geometry(model, problem, boxes)
            return encode_faces(model)
        faces = [model.derived.faces_of(box) for box in boxes]
        base.encode_core(model, faces, base.flagged_shares(model, problem, boxes))
        if model.mentions_inside:
            base.encode_inside(model, problem.contains(boxes))


def stopping_at_core(formulation: Formulation, stops: bool = True) -> Formulation:
    """A copy whose `build` and `encode` stop at the core, or else one that knows the whole model."""
    if isinstance(formulation, Extended):
        return Extended(stopping_at_core(formulation.base, stops), formulation.functions)
    other = copy.copy(formulation)
    # A subclass may be a frozen dataclass.
    object.__setattr__(other, "_stops_at_core", stops)
    return other


def add_geometry(formulation: CoreFormulation, m: Model, directions: Directions | None) -> None:
    """Complete a core, to which a user may have added."""
    before, errors = dict(m.component_map()), m.errors.expr
    formulation._add_geometry(m, m.as_built.problem, directions)
    check_none_replaced(m, before)
    if not any(errors is each for each in m.as_built.expressions):
        m.errors.expr = errors
    m.as_built.components.update(item for item in m.component_map().items() if item[0] not in before)


def is_added(m: Model, part: Any) -> bool:
    """Whether a constraint, or a variable, is the user's."""
    return part.parent_block() is not m or part.parent_component().local_name not in m.as_built.components


def is_intact(m: Model) -> bool:
    """Whether the core's own constraints, and the domains of its variables, are still as built."""
    names = m.as_built.components
    if not names.keys() - {"objective", GUARD} <= set(m.component_map()):
        return False
    now, before = _expressions(m, names), m.as_built.expressions
    return (
        len(now) == len(before)
        and all(map(operator.is_, now, before))
        and all(variable.is_binary() for k in m.boxes for variable in variables_of_box(m, k))
        and all(m.covered[i].fixed and m.covered[i].value == 1 for i in m.kept_examples)
    )


def _expressions(m: Model, names: Iterable[str]) -> tuple[Any, ...]:
    own = [each for name, each in m.component_map(pyo.Constraint).items() if name in names]
    rows = [row.expr for each in own for row in each.values() if row.active]
    return (*rows, m.true_positives.expr, m.false_positives.expr, m.conditions.expr, m.errors.expr)


def variables_of_box(m: Model, k: int) -> list[Any]:
    """The variables of a box's structure, `used` first, in the same order for every box."""
    by_column = m.by_column if len(m.columns) > len(m.features) else ()
    kinds = (m.has_lower, m.has_upper, m.has_condition, *by_column, m.has_level, m.has_exclusion)
    return [m.used[k], *(each for kind in kinds for index, each in kind.items() if index[0] == k)]
