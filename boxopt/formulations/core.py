"""The core of the built-in formulations: the guaranteed names, conditions, loss and requirements.

A formulation adds the geometry: the positions of the faces, and the constraints that decide `covered`.
Called by hand, `build` makes both, with no reduction. `solve` runs a user's code between the two, reads what
it added, and then adds the geometry with the reductions that remain valid, or searches natively.
"""

from __future__ import annotations

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
from numpy.typing import ArrayLike, NDArray

from boxopt.boxes import Boxes
from boxopt.errors import InputError, checked_count
from boxopt.features import Flags, Floats
from boxopt.formulations.contract import Extended, Formulation, Model, check_none_replaced
from boxopt.formulations.faces import declare_faces, encode_faces
from boxopt.problem import Problem, flagged_rows
from boxopt.search.columns import Columns, Face, Side
from boxopt.search.evaluator import Directions, Evaluator
from boxopt.search.grid import Grid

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

    def _build_reduced(self, problem: Problem, n_boxes: int) -> Model:
        """The model for `solve` if nothing is added, with every reduction."""
        m = self._core(problem, n_boxes)
        self._add_geometry(m, problem, Evaluator(problem).directions)
        return m

    def _core(self, problem: Problem, n_boxes: int, grid: Grid | None = None) -> Model:
        """Nothing yet ties `covered` to the boxes. A grid leaves only the examples and levels that matter."""
        examples = grid.example_of_row if grid else distinct_rows(problem)
        m = build_coverage_model(type(self).__name__.lower(), problem, n_boxes, examples)
        _add_columns(m, problem, grid)
        _add_conditions(m)
        _add_kept_rules(m, problem)
        add_loss(m, problem, m.conditions)
        add_requirements(m, problem)
        m.inside = pyo.Var(m.boxes, m.positives if grid else m.examples, within=pyo.Binary)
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
        check_box_count(model, boxes)
        if not self._stops_at_core:
            self._encode_geometry(model, problem, boxes)
            return encode_faces(model)
        faces = [model.derived.faces_of(box) for box in boxes]
        encode_core(model, faces, flagged_shares(model, problem, boxes))
        if model.mentions_inside:
            encode_inside(model, problem.contains(boxes))


def stopping_at_core(formulation: Any, stops: bool = True) -> Formulation:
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


class ColumnVariables(NamedTuple):
    """The guaranteed variables of these names, for each derived column. If none is derived, the very same."""

    has_lower: pyo.Var
    has_upper: pyo.Var
    has_condition: pyo.Var


def distinct_rows(problem: Problem) -> NDArray[np.intp]:
    """Each row's example, if only identical rows share one. Positives come first, and weight 0 is −1."""
    rows = np.flatnonzero(problem.weights > 0)
    keys = (~problem.y[rows]).astype(np.intp)
    for column in problem.X.T:
        distinct, ranks = np.unique(column[rows], return_inverse=True)
        keys = np.unique(keys * len(distinct) + ranks, return_inverse=True)[1]
    example_of_row = np.full(problem.n_rows, -1, dtype=np.intp)
    example_of_row[rows] = keys
    return example_of_row


def first_rows(example_of_row: NDArray[np.intp]) -> NDArray[np.intp]:
    """One row of each example."""
    examples, rows = np.unique(example_of_row, return_index=True)
    return rows[examples >= 0]


def levels_of(columns: Columns, grid: Grid | None) -> dict[int, Sequence[int]]:
    """For each categorical column, its levels, or those that are worth naming on a grid."""
    # A grid's last cell holds the other levels.
    return {
        j: grid.cell_min[j][:-1].astype(int).tolist() if grid else column.levels
        for j, column in enumerate(columns)
        if column.is_category
    }


def build_coverage_model(
    name: str, problem: Problem, n_boxes: int, example_of_row: NDArray[np.intp]
) -> Model:
    """The part of the core that does not depend on the features. Positives have the first examples."""
    m = Model(name)
    has_weight = example_of_row >= 0
    weights = np.bincount(example_of_row[has_weight], weights=problem.weights[has_weight])
    n_positives = int(example_of_row[problem.y].max()) + 1

    m.example_of_row = example_of_row
    m.examples = pyo.Set(initialize=range(len(weights)))
    m.positives = pyo.Set(initialize=range(n_positives))
    m.negatives = pyo.Set(initialize=range(n_positives, len(weights)))
    m.boxes = pyo.Set(initialize=range(checked_count("the number of boxes", n_boxes, minimum=1)))
    m.weight = pyo.Param(m.examples, initialize=dict(enumerate(weights.tolist())))

    m.covered = pyo.Var(m.examples, within=pyo.UnitInterval)
    m.used = pyo.Var(m.boxes, within=pyo.Binary)

    @m.Constraint(m.boxes)
    def used_boxes_come_first(m: Model, k: int) -> Any:
        return m.used[k] <= m.used[k - 1] if k else pyo.Constraint.Skip

    return m


def _add_columns(m: Model, problem: Problem, grid: Grid | None) -> None:
    m.derived = columns = grid.columns if grid else Columns(problem)
    levels = levels_of(columns, grid)
    m.features = pyo.Set(initialize=range(problem.n_features))
    m.columns = pyo.Set(initialize=range(len(columns)))
    m.numeric_columns = pyo.Set(initialize=[j for j in m.columns if j not in levels], dimen=1)
    m.numeric_features = pyo.Set(initialize=sorted({columns[j].feature for j in m.numeric_columns}), dimen=1)
    named = [(j, level) for j in levels for level in levels[j]]
    m.levels = pyo.Set(initialize=[each for each in named if not columns[each[0]].is_negated], dimen=2)
    m.exclusions = pyo.Set(initialize=[each for each in named if columns[each[0]].is_negated], dimen=2)


def _add_kept_rules(m: Model, problem: Problem) -> None:
    """The model's boxes are those to add. `covered`, `conditions` and `loss` count the kept rules too."""
    m.conditions.expr += problem.keep.n_conditions
    is_kept = flagged_shares(m, problem, problem.make_boxes()) > 0
    m.kept_examples = pyo.Set(initialize=np.flatnonzero(is_kept).tolist())
    for i in m.kept_examples:
        m.covered[i].fix(1)
    # A user's own `fix` or `unfix` would otherwise undo this.
    m.kept_rules_cover = pyo.Constraint(m.kept_examples, rule=lambda m, i: m.covered[i] == 1)


def _add_conditions(m: Model) -> None:
    """Each finite face, and each level that is admitted or excluded by name, is one condition."""
    m.has_lower = pyo.Var(m.boxes, m.numeric_features, within=pyo.Binary)
    m.has_upper = pyo.Var(m.boxes, m.numeric_features, within=pyo.Binary)
    m.has_level = pyo.Var(m.boxes, m.levels, within=pyo.Binary)
    m.has_exclusion = pyo.Var(m.boxes, m.exclusions, within=pyo.Binary)
    m.has_condition = pyo.Var(m.boxes, m.features, within=pyo.Binary)
    m.by_column = ColumnVariables(m.has_lower, m.has_upper, m.has_condition)
    if len(m.columns) > len(m.features):
        _add_derived_columns(m)
    has_condition = m.by_column.has_condition
    named: dict[int, list[str | int]] = {j: ["lower", "upper"] * (j in m.numeric_columns) for j in m.columns}
    for j, level in (*m.levels, *m.exclusions):
        named[j].append(level)
    m.column_conditions = pyo.Set(initialize=[(j, name) for j in m.columns for name in named[j]], dimen=2)
    m.conditions = pyo.Expression(expr=sum(each for k in m.boxes for each in conditions_of_box(m, k)))

    @m.Constraint(m.boxes, m.column_conditions)
    def condition_marks_feature(m: Model, k: int, j: int, name: str | int) -> Any:
        return condition(m, k, j, name) <= has_condition[k, j]

    @m.Constraint(m.boxes, m.columns)
    def mark_needs_condition(m: Model, k: int, j: int) -> Any:
        return has_condition[k, j] <= sum(condition(m, k, j, name) for name in named[j])

    @m.Constraint(m.boxes, m.columns)
    def condition_needs_box(m: Model, k: int, j: int) -> Any:
        return has_condition[k, j] <= m.used[k]


def condition(m: Model, k: int, j: int, name: str | int) -> Any:
    """The variable for a condition of box k on column j: "lower", "upper", or the position of a level."""
    if isinstance(name, str):
        return (m.by_column.has_lower if name == "lower" else m.by_column.has_upper)[k, j]
    return (m.has_exclusion if m.derived[j].is_negated else m.has_level)[k, j, name]


def conditions_of_box(m: Model, k: int) -> list[Any]:
    return [condition(m, k, j, name) for j, name in m.column_conditions]


def _add_derived_columns(m: Model) -> None:
    """Each guaranteed variable, or mark, is 1 if it is 1 on any column derived from its feature."""
    m.column_has_lower = pyo.Var(m.boxes, m.numeric_columns, within=pyo.Binary)
    m.column_has_upper = pyo.Var(m.boxes, m.numeric_columns, within=pyo.Binary)
    m.column_has_condition = pyo.Var(m.boxes, m.columns, within=pyo.Binary)
    m.by_column = ColumnVariables(m.column_has_lower, m.column_has_upper, m.column_has_condition)
    m.feature_of = pyo.Param(m.columns, initialize={j: m.derived[j].feature for j in m.columns})
    marks = m.by_column._asdict()
    m.column_marks = pyo.Set(initialize=[(mark, *index) for mark in marks for index in marks[mark]], dimen=3)
    m.on_columns = {}
    for mark, k, j in m.column_marks:
        m.on_columns.setdefault((mark, k, m.feature_of[j]), []).append(marks[mark][k, j])
    m.feature_marks = pyo.Set(initialize=list(m.on_columns), dimen=3)

    @m.Constraint(m.column_marks)
    def column_marks_feature(m: Model, mark: str, k: int, j: int) -> Any:
        return marks[mark][k, j] <= m.component(mark)[k, m.feature_of[j]]

    @m.Constraint(m.feature_marks)
    def feature_needs_column(m: Model, mark: str, k: int, j: int) -> Any:
        return m.component(mark)[k, j] <= sum(m.on_columns[mark, k, j])

    # On ordered levels, a box has a threshold or excludes a level, but not both.
    rivals = m.derived.rivals
    thresholds = np.flatnonzero(rivals > 0).tolist()
    pairs = [(j, other) for j in thresholds for other in np.flatnonzero(rivals == -rivals[j]).tolist()]
    m.rival_columns = pyo.Set(initialize=pairs, dimen=2)

    @m.Constraint(m.boxes, m.rival_columns)
    def threshold_or_exclusion(m: Model, k: int, j: int, other: int) -> Any:
        return m.column_has_condition[k, j] + m.column_has_condition[k, other] <= 1


def add_loss(m: Model, problem: Problem, conditions: Any) -> None:
    """loss = P − TP + c·FP + box_cost·Σ used + condition_cost·conditions"""
    costs = {
        "false_alarm": problem.negative_weight,
        "box": problem.box_cost,
        "condition": problem.condition_cost,
    }
    m.loss_of_each = cost = pyo.Param(list(costs), initialize=costs)
    m.true_positives = pyo.Expression(expr=sum(m.weight[i] * m.covered[i] for i in m.positives))
    m.false_positives = pyo.Expression(expr=sum(m.weight[i] * m.covered[i] for i in m.negatives))
    misses = problem.total_positive - m.true_positives
    m.errors = pyo.Expression(expr=misses + cost["false_alarm"] * m.false_positives)
    n_boxes = sum(m.used.values()) + problem.keep.n_boxes
    m.loss = pyo.Expression(expr=m.errors + cost["box"] * n_boxes + cost["condition"] * conditions)
    m.objective = pyo.Objective(expr=m.loss, sense=pyo.minimize)


def excludes_value(m: Model, k: int, j: int, value: float) -> Any:
    """1 if box k excludes this level or missing value of column j."""
    if m.derived[j].is_negated and not np.isnan(value):
        return m.has_exclusion[k, j, int(value)] if (j, value) in m.exclusions else 0
    if (j, value) in m.levels:
        return m.by_column.has_condition[k, j] - m.has_level[k, j, int(value)]
    return m.by_column.has_condition[k, j]


def check_solved(variables: pyo.Var) -> None:
    if any(each.value is None for each in variables.values()):
        raise InputError("this model holds no solution to decode; solve it and load the solution first")


def check_box_count(m: Model, boxes: Boxes) -> None:
    if boxes.n_boxes > len(m.boxes):
        raise InputError(f"{boxes.n_boxes} boxes do not fit in a model built for {len(m.boxes)}")


def flagged_shares(m: Model, problem: Problem, boxes: Boxes) -> Floats:
    """The share of each example's weight that the boxes flag. It is exactly 0 or 1 unless they split it."""
    has_weight = m.example_of_row >= 0
    examples, weights = m.example_of_row[has_weight], problem.weights[has_weight]
    boxes = boxes.with_boxes([*problem.keep, *boxes]) if problem.requirements.keep else boxes
    flagged = (problem.weights * flagged_rows(problem, boxes))[has_weight]
    return np.bincount(examples, weights=flagged) / np.bincount(examples, weights=weights)


def encode_core(m: Model, boxes: Sequence[Iterable[Face]], covered: Floats) -> None:
    """Set the core's variables from the faces of each box. The boxes keep their order."""
    assign(m.covered, covered)
    assign(m.used, np.arange(len(m.boxes)) < len(boxes))
    for variable in (*m.by_column, m.has_level, m.has_exclusion):
        assign(variable, np.zeros(len(variable)))
    for k, faces in enumerate(boxes):
        for j, side, value in faces:
            m.by_column.has_condition[k, j].value = 1
            condition(m, k, j, int(value) if side is Side.LEVEL else side.name.lower()).value = 1
    for (mark, k, j), members in getattr(m, "on_columns", {}).items():
        m.component(mark)[k, j].value = max(member.value for member in members)


def encode_inside(m: Model, rows_inside: Flags) -> None:
    """Set `inside` exactly, from the rows that each used box holds."""
    inside = np.zeros((len(m.boxes), len(m.examples)), dtype=bool)
    inside[: len(rows_inside)] = rows_inside[:, first_rows(m.example_of_row)]
    assign(m.inside, inside)


def decode_core(m: Model, problem: Problem, ends: Callable[[int, int], tuple[float, float]]) -> Boxes:
    """Read the used boxes. `ends(k, j)` gives the values of the lower and the upper face on a column."""
    check_solved(m.used)

    def faces(k: int) -> Iterator[Face]:
        for levels, is_named in ((m.levels, m.has_level), (m.exclusions, m.has_exclusion)):
            yield from (Face(j, Side.LEVEL, level) for j, level in levels if is_one(is_named[k, j, level]))
        for j in m.numeric_columns:
            if is_one(m.by_column.has_lower[k, j]):
                yield Face(j, Side.LOWER, ends(k, j)[0])
            if is_one(m.by_column.has_upper[k, j]):
                yield Face(j, Side.UPPER, ends(k, j)[1])

    boxes = (m.derived.box_of(faces(k)) for k in m.boxes if is_one(m.used[k]))
    return problem.make_boxes(box for box in boxes if box is not None)


def assign(variables: Any, values: ArrayLike) -> None:
    """Give a list of variables these values, or an indexed one, in the order of its indices."""
    members = variables if isinstance(variables, list) else variables.values()
    for member, value in zip(members, np.ravel(values).astype(float).tolist(), strict=True):
        member.set_value(value, skip_validation=True)


def is_one(binary: Any) -> bool:
    """Whether a binary variable's value rounds to 1. An unset one counts as 0."""
    return (binary.value or 0) > 0.5


def add_requirements(m: pyo.ConcreteModel, problem: Problem) -> None:
    """Add one constraint, named after it, for each requirement that is set."""
    required, has_example = problem.requirements, m.example_of_row >= 0
    for name, limit in problem._limits().items():
        # In units of the mean weight, so that small weights stay above a solver's absolute tolerance.
        unit = limit.per_condition or float(problem.weights[problem.weights > 0].mean())
        per_example = np.bincount(m.example_of_row[has_example], limit.per_row[has_example]) / unit
        by_rows = sum(a * m.covered[i] for i, a in enumerate(per_example.tolist()) if a)
        by_size = limit.per_condition / unit * m.conditions if limit.per_condition else 0
        m.add_component(name, pyo.Constraint(expr=by_rows + by_size <= -limit.constant / unit))
    for name, has_face in (("only_above", "has_upper"), ("only_below", "has_lower")):
        if features := sorted(getattr(required, name)):
            rows = {(k, j): m.component(has_face)[k, j] == 0 for k in m.boxes for j in features}
            m.add_component(name, pyo.Constraint(m.boxes, features, rule=rows))
