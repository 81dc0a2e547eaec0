"""What researchers add to the built-in models, against plain enumeration."""

from itertools import product

import numpy as np
import pyomo.environ as pyo
import pytest

from boxopt import InputError, Problem
from boxopt.formulations import Ladder, Paper
from boxopt.testing import brute_force
from tests.support.formulations import (
    both,
    broken_constraints,
    minimum,
)
from tests.support.marks import slow_after
from tests.support.problems import (
    every_condition,
    random_problem,
    random_table,
)


def every_model_of_one_box(problem):
    """Each model's flagged rows and loss."""
    choices = [[None, *every_condition(problem, feature)] for feature in range(problem.n_features)]
    boxes = ([[part for part in parts if part]] for parts in product(*choices))
    for model in map(problem.make_boxes, [[], *boxes]):
        yield problem.contains(model).any(axis=0), problem.score(model).loss


def flagged_weight(model, problem, rows):
    return sum(problem.weights[row] * model.covered[model.example_of_row[row]] for row in rows)


@both
@pytest.mark.parametrize("seed", slow_after(2, range(8)))
def test_recall_within_each_group(formulation, seed):
    problem = random_problem(seed, n_rows=10, negative_weight=3)
    groups = [np.flatnonzero(problem.y)[start::2] for start in (0, 1)]
    floors = [problem.weights[rows].sum() / 2 for rows in groups]

    def passes(flagged):
        return all(problem.weights[groups[g]] @ flagged[groups[g]] >= floors[g] - 1e-9 for g in (0, 1))

    model = formulation.build(problem, 1)
    model.recall = pyo.Constraint(
        [0, 1], rule=lambda m, g: flagged_weight(m, problem, groups[g]) >= floors[g]
    )
    least = min(loss for flagged, loss in every_model_of_one_box(problem) if passes(flagged))
    assert minimum(model) == pytest.approx(least, abs=1e-4)
    assert passes(problem.contains(formulation.decode(model, problem)).any(axis=0))


@both
@pytest.mark.parametrize("seed", slow_after(2, range(10)))
def test_a_price_for_each_feature_acts_when_conditions_are_free(formulation, seed):
    X, y, weights = random_table(seed)
    problem = Problem(X, y, sample_weight=weights)
    model = formulation.build(problem, 2)
    model.bought = pyo.Var(model.features, within=pyo.Binary)
    model.buy = pyo.Constraint(
        model.boxes, model.features, rule=lambda m, k, j: m.has_condition[k, j] <= m.bought[j]
    )
    model.objective.expr = model.loss + 0.7 * sum(model.bought.values())

    parts = [Problem(X[names], y, sample_weight=weights) for names in (["x0"], ["x1"], ["x0", "x1"])]
    prices = [part.score(brute_force(part, 2)).loss + 0.7 * part.n_features for part in parts]
    least = pytest.approx(min(problem.total_positive, *prices), abs=1e-4)
    assert minimum(model) == least
    boxes = formulation.decode(model, problem)
    assert problem.score(boxes).loss + 0.7 * len(boxes.used_features) == least


@pytest.mark.parametrize("seed", slow_after(2, range(8)))
def test_paper_is_exact_under_a_budget_of_flagged_rows(seed):
    problem = random_problem(seed, n_rows=10)
    budget = problem.total_positive / 2
    model = Paper().build(problem, 1)
    model.budget = pyo.Constraint(expr=model.true_positives + model.false_positives <= budget)
    within = (
        loss for flagged, loss in every_model_of_one_box(problem) if problem.weights @ flagged <= budget
    )
    assert minimum(model) == pytest.approx(min(within), abs=1e-4)
    flagged = problem.contains(Paper().decode(model, problem)).any(axis=0)
    assert [round(model.covered[i].value) for i in model.example_of_row] == flagged.tolist()


@pytest.mark.parametrize("scale", [1, 1e9])
@pytest.mark.parametrize(("margin", "loss"), [(0, 0), (0.09, 0), (0.11, 1), (0.35, 2)])
def test_a_margin_counts_rows_near_a_face_as_errors(margin, loss, scale):
    # Scaled to [−1, 1], the classes lie 0.2 apart on the left and 0.6 apart on the right.
    problem = Problem(
        np.array([[0], [3], [4], [5], [6], [7], [10]]) * scale, [0, 0, 1, 1, 1, 1, 0], 1, positive=1
    )
    paper = Paper(margin=margin)
    model = paper.build(problem, 1)
    assert minimum(model) == pytest.approx(loss, abs=1e-5)
    boxes = paper.decode(model, problem)
    assert problem.score(boxes).loss <= loss
    paper.encode(model, problem, boxes)
    assert not broken_constraints(model)
    assert pyo.value(model.loss) == pytest.approx(loss)


def test_a_negative_margin_is_refused():
    with pytest.raises(InputError, match="margin"):
        Paper(margin=-1)


@pytest.mark.parametrize("base", [Ladder, Paper])
def test_a_subclass_with_its_own_constructor_decodes_a_clone(base):
    class OneCondition(base):
        def __init__(self):
            self.most = 1

        def build(self, problem, n_boxes):
            model = super().build(problem, n_boxes)
            model.short = pyo.Constraint(expr=model.conditions <= self.most)
            return model

    problem = Problem([[1], [2], [3], [4]], [0, 1, 0, 0])
    clone = OneCondition().build(problem, 1).clone()
    minimum(clone)
    assert OneCondition().decode(clone, problem).rules() == ["x0 ≤ 2"]
