"""`solve` with a user's own constraints and objectives."""

import numpy as np
import pyomo.environ as pyo
import pytest

import boxopt
from boxopt import BoxoptError, InputError, Problem, Status
from boxopt.formulations import Ladder, Paper
from boxopt.testing import brute_force
from tests.support.problems import (
    noisy_problem,
)


class Extended(Ladder):
    def __init__(self, extend):
        self.extend = extend

    def build(self, problem, n_boxes):
        model = super().build(problem, n_boxes)
        self.extend(model, problem)
        return model


def full_recall(model, problem):
    model.full_recall = pyo.Constraint(model.positives, rule=lambda m, i: m.covered[i] >= 1)


def full_recall_by_fixing(model, problem):
    for i in model.positives:
        model.covered[i].fix(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extend", "warm_start"),
    [(full_recall, "polished"), (full_recall, "none"), (full_recall_by_fixing, "fast")],
)
def test_a_side_constraint_equals_the_same_requirement(extend, warm_start):
    problem = noisy_problem(30)
    # Presolve alone would solve this, and never look at the start.
    result = boxopt.solve(problem, 1, Extended(extend), warm_start=warm_start, options={"presolve": "off"})
    required = noisy_problem(30, min_recall=1)
    assert (result.status, result.formulation, result.score.recall) == (Status.OPTIMAL, "Extended", 1)
    assert result.loss == pytest.approx(required.score(brute_force(required, 1)).loss)
    assert not result.fast_boxes.meets_requirements
    assert not result.custom_objective
    assert result.solver_report.start == ("none" if warm_start == "none" else "accepted")
    assert all(point.loss is None or point.loss >= result.loss - 1e-9 for point in result.trajectory)


@pytest.mark.slow
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_a_custom_objective_evaluates_the_result_and_the_stages(sense):
    def price_conditions(model, problem):
        model.objective.deactivate()
        model.own = pyo.Objective(expr=sense * (model.loss + 0.8 * model.conditions), sense=sense)

    problem, same = noisy_problem(30), noisy_problem(30, condition_cost=0.8)
    result = boxopt.solve(problem, 2, Extended(price_conditions))
    assert result.status == Status.OPTIMAL
    assert same.score(result.boxes).loss == pytest.approx(same.score(brute_force(same, 2)).loss)
    assert result.custom_objective
    for fit in (result, result.fast_boxes, result.polished):
        value = fit.loss if sense == pyo.minimize else -fit.objective
        assert value == pytest.approx(same.score(fit.boxes).loss)
        assert fit.loss + fit.objective == pytest.approx(problem.perfect_objective)


@pytest.mark.slow
@pytest.mark.parametrize("initial", [None, 0, 1.0])
def test_variables_that_encode_leaves_unset_are_completed(initial):
    def price_boxes(model, problem):
        model.paid = pyo.Var(model.boxes, within=pyo.Binary, initialize=initial)
        model.pay = pyo.Constraint(model.boxes, rule=lambda m, k: m.paid[k] >= m.used[k])
        model.objective.expr = model.loss + 2.5 * sum(model.paid.values())

    same = noisy_problem(30, box_cost=2.5)
    result = boxopt.solve(noisy_problem(30), 2, Extended(price_boxes))
    assert (result.status, result.custom_objective) == (Status.OPTIMAL, True)
    assert result.loss == pytest.approx(same.score(brute_force(same, 2)).loss)
    assert result.polished.loss == pytest.approx(same.score(result.polished.boxes).loss)
    assert result.solver_report.start == "accepted"


def test_an_encode_that_leaves_the_boxes_open_is_an_error():
    class Lazy:
        build, decode = staticmethod(Ladder().build), staticmethod(Ladder().decode)

        def encode(self, model, problem, boxes):
            pass

    with pytest.raises(InputError, match=r"Lazy.encode gives .* no value"):
        boxopt.solve(noisy_problem(20), 1, Lazy())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_start_is_found_for_a_recall_floor_in_each_group(seed):
    def floors(model, problem):
        def floor(m, group):
            rows = np.flatnonzero(problem.y & ((problem.X[:, 0] > 0.6) == group))
            return sum(m.covered[int(m.example_of_row[row])] for row in rows) >= m.share * len(rows)

        # A variable of the user's own hides the constraint from polishing.
        model.share = pyo.Var(bounds=(0.9, 1))
        model.floor = pyo.Constraint([False, True], rule=floor)

    problem = noisy_problem(150, 3, seed)
    result = boxopt.solve(problem, 1, Extended(floors), gap=1)
    assert not result.polished.meets_requirements
    assert any("found one that does" in note for note in result.notes)
    first = next(point.loss for point in result.trajectory if point.loss is not None)
    assert first < problem.score(problem.make_boxes([[]])).loss


def test_finishing_keeps_what_a_constraint_needs():
    def name_second_feature(model, problem):
        model.named = pyo.Constraint(expr=model.has_condition[0, 1] == 1)

    problem = Problem([[0.0, 1], [1, 1], [2, 1], [3, 1]], [0, 0, 1, 1])
    result = boxopt.solve(problem, 1, Extended(name_second_feature))
    assert (result.status, result.loss, result.boxes.used_features) == (Status.OPTIMAL, 0, (0, 1))


def test_a_margin_is_evaluated_by_its_model():
    problem = Problem([[0.0], [4.9], [5.1], [10]], [0, 0, 1, 1])
    result = boxopt.solve(problem, 1, Paper(margin=0.2))
    assert (result.status, result.formulation) == (Status.OPTIMAL, "paper")
    assert (result.loss, result.loss_bound) == (1, 1)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_an_impossible_constraint_is_proved_infeasible(is_fixed):
    def impossible(model, problem):
        if is_fixed:
            model.used[0].fix(1)
        model.impossible = pyo.Constraint(expr=model.used[0] >= 2)

    result = boxopt.solve(noisy_problem(20), 1, Extended(impossible), warm_start="none")
    assert (result.status, result.boxes) == (Status.INFEASIBLE, None)


def nonlinear(model, problem):
    model.product = pyo.Constraint(expr=model.covered[0] * model.covered[1] <= 1)


def second_objective(model, problem):
    model.second = pyo.Objective(expr=model.conditions)


def misspelt(model, problem):
    model.coverd[0].fix(1)


@pytest.mark.parametrize(
    ("extend", "error", "message"),
    [
        (nonlinear, InputError, r"product.*quadratic"),
        (second_objective, InputError, "one active objective, not 2"),
        (misspelt, BoxoptError, r"Extended.build failed \(test_model.py, line \d+\).*coverd"),
    ],
)
def test_a_faulty_formulation_gets_one_line(extend, error, message):
    with pytest.raises(error, match=message):
        boxopt.solve(noisy_problem(20), 1, Extended(extend))
