"""Exact Boxes as Goh and Rudin wrote it (KDD 2014): big M on the raw values, with a margin."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.errors import InputError, checked_number
from boxopt.features import Floats, Name
from boxopt.formulations import core
from boxopt.formulations.contract import Model, Traits
from boxopt.problem import Problem, has_requirements
from boxopt.requirements import feature_positions

Margin = float | Mapping[Name, float]


def checked_margin(margin: Margin) -> Margin:
    if isinstance(margin, Mapping):
        return {name: checked_number(f"the margin of {name!r}", each) for name, each in margin.items()}
    return checked_number("the margin", margin)


def margins_of(problem: Problem, margin: Margin) -> list[float]:
    if not isinstance(margin, Mapping):
        return [margin] * problem.n_features
    named = {j: margin[name] for name in margin for j in feature_positions("margin", name, problem.features)}
    return [named.get(j, 0.0) for j in range(problem.n_features)]


class GohRudin:
    """The published model, row for row, for comparisons. `Paper` is its numerically safe form.

    A row within the margin of a face counts as an error, and all boxes are paid for, so its optimum is not
    the problem's. It takes finite numbers only, with no condition cost and no requirement, and does not
    have the guaranteed names.

    Parameters
    ----------
    margin : float or dict, default 0.05
        v, in the units of the data. A dict gives a margin for each feature that it names.
    big_m : float, default 1e4
        M, which must exceed the range of every feature.
    epsilon : float, default 1e-5
        ε, the step that stands for a strict inequality.

    Examples
    --------
    >>> from boxopt import Problem, solve
    >>> from boxopt.formulations import GohRudin
    >>> problem = Problem([[0.5], [1.5], [2.5], [3.5], [4.5]], [0, 1, 1, 0, 0])
    >>> print(solve(problem, boxes=1, formulation=GohRudin(margin=0.1)).boxes)
    Box 1: 1 ≤ x0 ≤ 3
    """

    def __init__(self, margin: Margin = 0.05, big_m: float = 1e4, epsilon: float = 1e-5) -> None:
        self.margin = checked_margin(margin)
        self.big_m = checked_number("big_m", big_m, positive=True)
        self.epsilon = checked_number("epsilon", epsilon, positive=True)

    def __boxopt_traits__(self) -> Traits:
        return Traits("goh_rudin", counts_errors_its_own_way=True)

    def build(self, problem: Problem, n_boxes: int) -> Model:
        """Build the model, which maximises the weight of the rows that are correct, less the boxes' cost."""
        self._check(problem)
        m, rows = Model("goh_rudin"), np.flatnonzero(problem.weights > 0).tolist()
        m.examples = pyo.Set(initialize=rows, doc="The rows that have a weight")
        m.positives = pyo.Set(initialize=[i for i in rows if problem.y[i]])
        m.negatives = pyo.Set(initialize=[i for i in rows if not problem.y[i]])
        m.features = pyo.Set(initialize=range(problem.n_features))
        m.boxes = pyo.Set(initialize=range(n_boxes))

        # Only a mutable parameter keeps its name in a printed constraint.
        named, margins = partial(pyo.Param, mutable=True, within=pyo.Reals), margins_of(problem, self.margin)
        m.x = named(m.examples, m.features, initialize=lambda _, i, j: float(problem.X[i, j]))
        m.weight = named(m.examples, initialize=lambda _, i: float(problem.weights[i]))
        m.margin = named(m.features, initialize=dict(enumerate(margins)))
        m.big_m, m.epsilon = named(initialize=self.big_m), named(initialize=self.epsilon)
        m.negative_weight = named(initialize=problem.negative_weight)
        m.box_cost = named(initialize=problem.box_cost)

        m.lower, m.upper = pyo.Var(m.boxes, m.features), pyo.Var(m.boxes, m.features)
        m.lower_test = pyo.Var(m.boxes, m.examples, m.features, within=pyo.Binary)
        m.upper_test = pyo.Var(m.boxes, m.examples, m.features, within=pyo.Binary)
        m.inside = pyo.Var(m.boxes, m.examples, within=pyo.Binary)
        m.correct = pyo.Var(m.examples, within=pyo.Binary)

        m.objective = pyo.Objective(
            expr=sum(m.weight[i] * m.correct[i] for i in m.positives)
            + m.negative_weight * sum(m.weight[i] * m.correct[i] for i in m.negatives)
            - m.box_cost * n_boxes,
            sense=pyo.maximize,
        )
        _add_face_tests(m)
        _add_coverage(m)
        return m

    def encode(self, model: Model, problem: Problem, boxes: Boxes) -> None:
        """Set every variable. An open face lies just beyond the data, and so does a box that is not used."""
        core.check_box_count(model, boxes)
        rows, v = list(model.examples), np.array(margins_of(problem, self.margin))
        X, is_positive = problem.X[rows], problem.y[rows]
        below, above = self._ends(problem)
        lower, upper = np.tile(above, (2, len(model.boxes), 1))
        for k, (low, high) in enumerate(zip(*boxes.bounds(), strict=True)):
            if (low <= high).all():
                lower[k], upper[k] = np.clip([low, high], below, above)
        sign = np.where(is_positive, 1.0, -1.0)[:, None]
        tests = [sign * slack - v > self.epsilon / 2 for slack in (X - lower[:, None], upper[:, None] - X)]
        inside = np.where(is_positive, (tests[0] & tests[1]).all(axis=2), ~(tests[0] | tests[1]).any(axis=2))
        values = lower, upper, *tests, inside, inside.any(axis=0) == is_positive
        variables = model.lower, model.upper, model.lower_test, model.upper_test, model.inside, model.correct
        for variable, each in zip(variables, values, strict=True):
            core.assign(variable, each)

    def decode(self, model: Model, problem: Problem) -> Boxes:
        """Put each box around its positives, as M times a solver's tolerance can misplace its faces."""
        core.check_solved(model.inside)
        held = [[i for i in model.positives if core.is_one(model.inside[k, i])] for k in model.boxes]
        room = np.array(margins_of(problem, self.margin)) + self.epsilon
        hulls = [problem.X[rows] for rows in held if rows]
        return problem.boxes_from_bounds(
            [hull.min(axis=0) - room for hull in hulls], [hull.max(axis=0) + room for hull in hulls]
        )

    def estimate_nonzeros(self, problem: Problem, n_boxes: int) -> int:
        """Count the model's nonzeros from above."""
        self._check(problem)
        return n_boxes * (problem.n_rows * (12 * problem.n_features + 6) + 2 * problem.n_features)

    def _ends(self, problem: Problem) -> tuple[Floats, Floats]:
        X = problem.X[problem.weights > 0]
        room = np.array(margins_of(problem, self.margin)) + 2 * self.epsilon
        return X.min(axis=0) - room, X.max(axis=0) + room

    def _check(self, problem: Problem) -> None:
        if problem.condition_cost or has_requirements(problem):
            raise InputError("goh_rudin has no condition cost and no requirements; use paper")
        is_finite = np.logical_and.reduce(np.isfinite(problem.X[problem.weights > 0]))
        for j, feature in enumerate(problem.features):
            if feature.kind != "number" or not is_finite[j]:
                raise InputError(f"goh_rudin takes only finite numbers, unlike {feature.name!r}; use paper")
        below, above = self._ends(problem)
        if (above - below).max() > self.big_m:
            name = problem.features[int((above - below).argmax())].name
            raise InputError(
                f"the range of {name!r} is above goh_rudin's M of {self.big_m:g}, which would cut off "
                "models; scale the column, or use paper"
            )


def _add_face_tests(m: Model) -> None:
    """A positive passes a test by lying inside the face by more than the margin, and a negative outside."""

    def lower_excess(k: int, i: int, j: int) -> Any:
        x, lower = m.x[i, j], m.lower[k, j]
        return (x - lower if i in m.positives else lower - x) - m.margin[j]

    def upper_excess(k: int, i: int, j: int) -> Any:
        x, upper = m.x[i, j], m.upper[k, j]
        return (upper - x if i in m.positives else x - upper) - m.margin[j]

    @m.Constraint(m.boxes, m.features)
    def faces_in_order(m: Model, k: int, j: int) -> Any:
        return m.lower[k, j] <= m.upper[k, j]

    @m.Constraint(m.boxes, m.examples, m.features)
    def lower_test_if(m: Model, k: int, i: int, j: int) -> Any:
        return lower_excess(k, i, j) <= m.big_m * m.lower_test[k, i, j]

    @m.Constraint(m.boxes, m.examples, m.features)
    def lower_test_only_if(m: Model, k: int, i: int, j: int) -> Any:
        return m.big_m * (m.lower_test[k, i, j] - 1) + m.epsilon <= lower_excess(k, i, j)

    @m.Constraint(m.boxes, m.examples, m.features)
    def upper_test_if(m: Model, k: int, i: int, j: int) -> Any:
        return upper_excess(k, i, j) <= m.big_m * m.upper_test[k, i, j]

    @m.Constraint(m.boxes, m.examples, m.features)
    def upper_test_only_if(m: Model, k: int, i: int, j: int) -> Any:
        return m.big_m * (m.upper_test[k, i, j] - 1) + m.epsilon <= upper_excess(k, i, j)


def _add_coverage(m: Model) -> None:
    """A positive is inside a box if it passes every test, and a negative if it passes none."""

    def passed(k: int, i: int) -> Any:
        return sum(m.lower_test[k, i, j] + m.upper_test[k, i, j] for j in m.features)

    def flagged(i: int) -> Any:
        return m.correct[i] if i in m.positives else 1 - m.correct[i]

    @m.Constraint(m.boxes, m.positives)
    def positive_inside_if(m: Model, k: int, i: int) -> Any:
        return passed(k, i) - 2 * len(m.features) + 1 <= m.inside[k, i]

    @m.Constraint(m.boxes, m.positives)
    def positive_inside_only_if(m: Model, k: int, i: int) -> Any:
        return 2 * len(m.features) * m.inside[k, i] <= passed(k, i)

    @m.Constraint(m.boxes, m.negatives)
    def negative_inside_if(m: Model, k: int, i: int) -> Any:
        return 1 - m.inside[k, i] <= passed(k, i)

    @m.Constraint(m.boxes, m.negatives)
    def negative_inside_only_if(m: Model, k: int, i: int) -> Any:
        return passed(k, i) <= 2 * len(m.features) * (1 - m.inside[k, i])

    @m.Constraint(m.examples)
    def flagged_if(m: Model, i: int) -> Any:
        return sum(m.inside[k, i] for k in m.boxes) <= len(m.boxes) * flagged(i)

    @m.Constraint(m.examples)
    def flagged_only_if(m: Model, i: int) -> Any:
        return flagged(i) <= sum(m.inside[k, i] for k in m.boxes)
