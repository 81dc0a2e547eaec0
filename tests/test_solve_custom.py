"""`solve` with a user's own constraints and objectives."""

import pyomo.environ as pyo
import pytest

import boxopt
from boxopt import BoxoptError, InputError, Problem, Status
from boxopt.formulations import Ladder, Paper
from boxopt.testing import brute_force
from tests.test_solve import noisy_problem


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
    assert result.solver_report.start == ("none" if warm_start == "none" else "accepted")
    assert all(point.loss is None or point.loss >= result.loss - 1e-9 for point in result.trajectory)


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_a_custom_objective_prices_the_result_and_the_stages(sense):
    def price_conditions(model, problem):
        model.objective.deactivate()
        model.own = pyo.Objective(expr=sense * (model.loss + 0.8 * model.conditions), sense=sense)

    problem, same = noisy_problem(30), noisy_problem(30, condition_cost=0.8)
    result = boxopt.solve(problem, 2, Extended(price_conditions))
    assert result.status == Status.OPTIMAL
    assert same.score(result.boxes).loss == pytest.approx(same.score(brute_force(same, 2)).loss)
    for priced in (result, result.fast_boxes, result.polished):
        value = priced.loss if sense == pyo.minimize else -priced.objective
        assert value == pytest.approx(same.score(priced.boxes).loss)
        assert priced.loss + priced.objective == pytest.approx(problem.perfect_objective)


def test_finishing_keeps_what_a_constraint_needs():
    def name_second_feature(model, problem):
        model.named = pyo.Constraint(expr=model.has_condition[0, 1] == 1)

    problem = Problem([[0.0, 1], [1, 1], [2, 1], [3, 1]], [0, 0, 1, 1])
    result = boxopt.solve(problem, 1, Extended(name_second_feature))
    assert (result.status, result.loss, result.boxes.used_features) == (Status.OPTIMAL, 0, (0, 1))


def test_a_margin_is_priced_by_its_model():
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


def unset_variable(model, problem):
    model.extra = pyo.Var(within=pyo.Binary)
    model.link = pyo.Constraint(expr=model.extra >= model.used[0])


def second_objective(model, problem):
    model.second = pyo.Objective(expr=model.conditions)


def misspelt(model, problem):
    model.coverd[0].fix(1)


@pytest.mark.parametrize(
    ("extend", "error", "message"),
    [
        (nonlinear, InputError, r"product.*nonlinear"),
        (unset_variable, InputError, "gives extra no value"),
        (second_objective, InputError, "one active objective, not 2"),
        (misspelt, BoxoptError, r"Extended.build failed \(test_solve_custom.py, line \d+\).*coverd"),
    ],
)
def test_a_faulty_formulation_gets_one_line(extend, error, message):
    with pytest.raises(error, match=message):
        boxopt.solve(noisy_problem(20), 1, Extended(extend))
