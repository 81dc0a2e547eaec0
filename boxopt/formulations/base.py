"""The base model of the built-in formulations: the guaranteed names, conditions, loss and requirements.

A formulation adds the positions of the faces, and the constraints by which they decide `covered`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyomo.environ as pyo
from numpy.typing import ArrayLike, NDArray

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Interval, LevelSet
from boxopt.errors import InputError, checked_count
from boxopt.features import Floats
from boxopt.formulations.requirements import add_requirements
from boxopt.problem import Problem

Model: TypeAlias = pyo.ConcreteModel


def build_base_model(
    name: str,
    problem: Problem,
    n_boxes: int,
    example_of_row: NDArray[np.intp],
    levels: Mapping[int, Iterable[int]],
) -> Model:
    """A model that minimises the loss, with nothing yet tying `covered` to the boxes.

    `example_of_row` numbers the positives first, and is −1 for a row of weight 0. `levels` has, for each
    categorical feature, the positions of the levels that a box may name.
    """
    m = build_coverage_model(name, problem, n_boxes, example_of_row)
    m.features = pyo.Set(initialize=range(problem.n_features))
    m.numeric_features = pyo.Set(initialize=[j for j in m.features if j not in levels], dimen=1)
    m.levels = pyo.Set(initialize=[(j, int(level)) for j in levels for level in levels[j]], dimen=2)
    _add_conditions(m)
    add_loss(m, problem, m.conditions)
    add_requirements(m, problem)
    return m


def build_coverage_model(
    name: str, problem: Problem, n_boxes: int, example_of_row: NDArray[np.intp]
) -> Model:
    """The part of the base model that does not depend on the features: the examples, `covered` and `used`.

    ::

        used_boxes_come_first       used[k] ≤ used[k − 1]
    """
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


def _add_conditions(m: Model) -> None:
    """Each finite face and each named level is one condition c.

    ::

        condition_marks_feature     c ≤ has_condition[k, j]       for each c of box k on feature j
        mark_needs_condition        has_condition[k, j] ≤ Σ c
        condition_needs_box         has_condition[k, j] ≤ used[k]
    """
    m.has_lower = pyo.Var(m.boxes, m.numeric_features, within=pyo.Binary)
    m.has_upper = pyo.Var(m.boxes, m.numeric_features, within=pyo.Binary)
    m.has_level = pyo.Var(m.boxes, m.levels, within=pyo.Binary)
    m.has_condition = pyo.Var(m.boxes, m.features, within=pyo.Binary)
    conditions = _conditions_by_feature(m)
    m.conditions = pyo.Expression(expr=sum(c for group in conditions.values() for c in group))

    @m.Constraint([(k, j, n) for (k, j), group in conditions.items() for n in range(len(group))])
    def condition_marks_feature(m: Model, k: int, j: int, n: int) -> Any:
        return conditions[k, j][n] <= m.has_condition[k, j]

    @m.Constraint(m.boxes, m.features)
    def mark_needs_condition(m: Model, k: int, j: int) -> Any:
        return m.has_condition[k, j] <= sum(conditions[k, j])

    @m.Constraint(m.boxes, m.features)
    def condition_needs_box(m: Model, k: int, j: int) -> Any:
        return m.has_condition[k, j] <= m.used[k]


def _conditions_by_feature(m: Model) -> dict[tuple[int, int], list[Any]]:
    conditions: dict[tuple[int, int], list[Any]] = {index: [] for index in m.has_condition}
    for variable in (m.has_lower, m.has_upper, m.has_level):
        for index, condition in variable.items():
            conditions[index[:2]].append(condition)
    return conditions


def add_loss(m: Model, problem: Problem, conditions: Any) -> None:
    """loss = P − TP + c·FP + box_cost·Σ used + condition_cost·conditions"""
    m.true_positives = pyo.Expression(expr=sum(m.weight[i] * m.covered[i] for i in m.positives))
    m.false_positives = pyo.Expression(expr=sum(m.weight[i] * m.covered[i] for i in m.negatives))
    m.errors = pyo.Expression(
        expr=problem.total_positive - m.true_positives + problem.negative_weight * m.false_positives
    )
    m.loss = pyo.Expression(
        expr=m.errors + problem.box_cost * sum(m.used.values()) + problem.condition_cost * conditions
    )
    m.objective = pyo.Objective(expr=m.loss, sense=pyo.minimize)


def excludes_value(m: Model, k: int, j: int, value: float) -> Any:
    """1 if box k excludes this level or missing value, as any condition on j does unless it names it."""
    if (j, value) in m.levels:
        return m.has_condition[k, j] - m.has_level[k, j, int(value)]
    return m.has_condition[k, j]


def check_solved(m: Model) -> None:
    if any(m.used[k].value is None for k in m.boxes):
        raise InputError("this model holds no solution to decode; solve it and load the solution first")


def check_box_count(m: Model, boxes: Boxes) -> None:
    if boxes.n_boxes > len(m.boxes):
        raise InputError(f"{boxes.n_boxes} boxes do not fit in a model built for {len(m.boxes)}")


def flagged_shares(m: Model, problem: Problem, boxes: Boxes) -> Floats:
    """The share of each example's weight that the boxes flag. It is exactly 0 or 1 unless they split it."""
    has_weight = m.example_of_row >= 0
    examples, weights = m.example_of_row[has_weight], problem.weights[has_weight]
    flagged = (problem.weights * problem.contains(boxes).any(axis=0))[has_weight]
    return np.bincount(examples, weights=flagged) / np.bincount(examples, weights=weights)


def encode_base(m: Model, problem: Problem, boxes: Boxes, covered: Floats) -> None:
    """Set the base model's variables. The boxes keep their order. "Is not missing" counts as one face."""
    assign(m.covered, covered)
    assign(m.used, np.arange(len(m.boxes)) < boxes.n_boxes)
    for variable in (m.has_lower, m.has_upper, m.has_level, m.has_condition):
        assign(variable, np.zeros(len(variable)))
    for k, box in enumerate(boxes):
        for condition in box:
            j = condition.feature
            m.has_condition[k, j].value = 1
            if isinstance(condition, LevelSet):
                for level in condition.levels:
                    m.has_level[k, j, problem.features[j].levels.index(level)].value = 1
            elif condition.has_lower or condition.has_upper:
                m.has_lower[k, j].value = int(condition.has_lower)
                m.has_upper[k, j].value = int(condition.has_upper)
            else:
                (m.has_upper if j in problem.requirements.only_below else m.has_lower)[k, j].value = 1


def decode_base(m: Model, problem: Problem, faces: Callable[[int, int], tuple[float, float]]) -> Boxes:
    """Read the used boxes. `faces(k, j)` gives the values of the lower and the upper face."""
    check_solved(m)
    largest = np.finfo(np.float64).max

    def condition(k: int, j: int) -> Condition:
        if j not in m.numeric_features:
            named = enumerate(problem.features[j].levels)
            return LevelSet(
                j, tuple(level for n, level in named if (j, n) in m.levels and is_one(m.has_level[k, j, n]))
            )
        lower, upper = faces(k, j)
        # A face that admits only infinite values still needs a finite threshold.
        return Interval(
            j,
            min(lower, largest) if is_one(m.has_lower[k, j]) else -np.inf,
            max(upper, -largest) if is_one(m.has_upper[k, j]) else np.inf,
        )

    return problem.make_boxes(
        [condition(k, j) for j in m.features if is_one(m.has_condition[k, j])]
        for k in m.boxes
        if is_one(m.used[k])
    )


def assign(variable: pyo.Var, values: ArrayLike) -> None:
    """Give an indexed variable these values, in the order of its indices."""
    for member, value in zip(variable.values(), np.ravel(values).astype(float).tolist(), strict=True):
        member.set_value(value, skip_validation=True)


def is_one(binary: Any) -> bool:
    """Whether a binary variable's value rounds to 1. An unset one counts as 0."""
    return (binary.value or 0) > 0.5
