"""`solve` against brute force, and what it says about its answers."""

import json
import math

import numpy as np
import pytest

import boxopt
from boxopt import InputError, Problem, Status
from tests.support.problems import (
    noisy_problem,
    random_table,
)
from tests.support.solvers import assert_equals_brute_force


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "negative_weight"), [(1e-9, 0.7), (1e9, 0.7), (1, 1e-6), (1, 1e6)])
def test_proofs_hold_at_any_scale_of_weights(unit, negative_weight):
    X, y, _ = random_table(3, n_rows=24, messy=False)
    weights = unit * np.random.default_rng(0).uniform(0.5, 2, len(y))
    problem = Problem(X, y, negative_weight, sample_weight=weights, min_recall=0.6)
    result = boxopt.solve(problem, 2, solver="highs", warm_start="none")
    assert_equals_brute_force(problem, 2, result)
    assert result.tolerance <= max(problem.tolerance, 1e-9 * result.loss)


def test_result_and_callbacks_agree():
    points, notes = [], []
    result = boxopt.solve(
        noisy_problem(), options={"presolve": "on"}, on_progress=points.append, on_note=notes.append
    )
    assert result.status == Status.OPTIMAL
    assert (result.solver, result.formulation) == ("highs", "ladder")
    assert (tuple(points), tuple(notes)) == (result.trajectory, result.notes)
    assert "Solver auto chose highs, as native cannot take raw solver options." in notes
    losses = [point.loss for point in points if point.loss is not None]
    assert losses == sorted(losses, reverse=True)
    assert (points[-1].loss, points[-1].loss_bound) == (result.loss, result.loss_bound)
    assert result.loss <= result.polished.loss <= result.fast_boxes.loss
    assert 0 < result.solver_seconds < result.seconds
    assert result.solver_report.nonzeros > result.solver_report.variables > 0
    json.dumps(result.to_dict(), allow_nan=False)


def test_infeasible_requirements_are_proved():
    problem = Problem([[0.0], [0.0], [1.0]], [1, 0, 0], min_recall=1, max_false_alarms=0)
    result = boxopt.solve(problem, 1)
    assert (result.status, result.boxes) == (Status.INFEASIBLE, None)
    assert not result.fast_boxes.meets_requirements


def test_a_loss_of_zero_is_its_own_proof():
    X = np.arange(20.0)[:, None]
    result = boxopt.solve(Problem(X, X[:, 0] > 14), 1)
    assert (result.status, result.loss, result.gap) == (Status.OPTIMAL, 0, 0)
    assert (result.solver_report.start, result.solver_seconds) == ("unused", 0)


@pytest.mark.slow
def test_a_stop_at_the_gap_is_not_optimal():
    result = boxopt.solve(
        noisy_problem(70, 3, seed=4), 1, solver="highs", formulation="paper", gap=0.95, warm_start="fast"
    )
    assert (result.status, result.solver_report.stopped_by) == (Status.FEASIBLE, "gap")
    assert 0 < result.gap <= 0.95


def test_an_empty_model_is_explained():
    result = boxopt.solve(noisy_problem(box_cost=1000), 1)
    assert (result.status, result.boxes.n_boxes) == (Status.OPTIMAL, 0)
    assert any("empty" in note and "box cost" in note for note in result.notes)


def test_a_start_that_breaks_a_requirement_is_replaced():
    problem = noisy_problem(min_precision=0.9, min_recall=0.1)
    result = boxopt.solve(problem, 1, warm_start="fast")
    assert not result.fast_boxes.meets_requirements
    assert result.solver_report.start == "accepted"
    assert_equals_brute_force(problem, 1, result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"problem": [[1]]}, "Problem"),
        ({"boxes": 0}, "number of boxes"),
        ({"boxes": 1.5}, "number of boxes"),
        ({"formulation": "lader"}, "no formulation"),
        ({"solver": "hihgs"}, "no solver"),
        ({"solver": 3}, "solver must be"),
        ({"time_limit": 0}, "time limit"),
        ({"time_limit": math.nan}, "time limit"),
        ({"warm_start": None}, "warm start"),
        ({"gap": 5}, "gap"),
        ({"threads": 0}, "threads"),
        ({"seed": -1}, "seed"),
        ({"on_note": "print"}, "on_note"),
        ({"options": ["presolve"]}, "options"),
        ({"options": {"presolv": "off"}}, "no option 'presolv'; the nearest is 'presolve'"),
        ({"options": {"presolve": "maybe"}}, "cannot be 'maybe'"),
        ({"options": {"objective_bound": 1}}, "untrue"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        boxopt.solve(**{"problem": noisy_problem(), **arguments})


def test_the_shortest_time_limit_still_gives_a_model():
    result = boxopt.solve(noisy_problem(), time_limit=1e-9)
    assert result.status == Status.FEASIBLE
    assert result.loss <= result.fast_boxes.loss
