"""What the ladder has to help a solver: the order of the boxes, cuts, narrowing, and the tight model."""

from functools import partial
from itertools import permutations

import numpy as np
import pyomo.environ as pyo
import pytest

from boxopt import Interval, Problem, solve
from boxopt.formulations import Ladder, rungs
from boxopt.formulations.ladder import NarrowedLadder
from boxopt.formulations.tight import TightLadder, tight_is_quicker
from boxopt.runtime.deadline import Deadline
from boxopt.search.finishing import finish
from boxopt.solvers import Highs
from boxopt.solving.built_model import build_model
from boxopt.testing import brute_force
from tests.support.formulations import (
    arbitrary_boxes,
    assert_equals_brute_force,
    broken_constraints,
    minimum,
)
from tests.support.marks import slow_after
from tests.support.problems import (
    awkward_problem,
    cloud,
    random_problem,
    random_requirements,
    random_table,
    rich_problem,
)

ladders = pytest.mark.parametrize("ladder", [Ladder(), TightLadder()], ids=["open", "tight"])


def free_problem(seed, n_rows=22, **settings):
    X, y, weights = random_table(seed, n_rows=n_rows)
    if seed % 4 == 0:
        X["x0"] = X["x0"].replace({0.0: -np.inf, X["x0"].max(): np.inf})
        X["rare"] = np.where(y == 0, 1.0, np.nan)
    return Problem(X, y, sample_weight=weights, box_cost=seed % 3 / 2, **settings)


@pytest.mark.parametrize("seed", slow_after(3, range(200, 224)))
def test_order_and_cliques_keep_the_optimum(seed):
    make = random_problem if seed % 4 else awkward_problem
    problem = make(seed, **(random_requirements(seed) if seed % 3 == 0 else {}))
    assert_equals_brute_force(Ladder(), problem, 2 + (seed % 4 == 1))


@pytest.mark.parametrize("seed", slow_after(12, range(120)))
def test_the_cap_cuts_and_narrowing_keep_the_optimum(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(rungs, "_BIN_COUNTS", [[1], [2], [2, 64]][rng.integers(3)])
    n_boxes, cap = [(1, None), (1, 1), (1, 2), (1, 3), (2, 1), (2, 2), (3, 2), (2, 3)][seed % 8]
    required = (random_requirements(seed) if rng.random() < 0.3 else {}) | {"max_conditions": cap}
    if rng.random() < 0.2:
        required["max_flagged"] = 0.4
    make = [rich_problem, awkward_problem, partial(random_problem, n_rows=20, n_features=3)][seed % 3]
    problem = make(seed, **required)
    best = brute_force(problem, min(n_boxes, 2))
    loss = np.inf if best is None else problem.score(best).loss
    narrowed = [NarrowedLadder(loss), NarrowedLadder(loss + 1)] * rungs.can_narrow(problem, n_boxes)
    for ladder in [Ladder(), *narrowed]:
        built = build_model(ladder, problem, n_boxes, Deadline.after(None))
        if best is None:
            assert minimum(built.model) is None
            continue
        assert minimum(built.model) == pytest.approx(loss, abs=1e-5)
        decoded = ladder.decode(built.model, problem)
        assert problem.score(decoded).loss == pytest.approx(loss)
        assert not problem.broken_requirements(decoded)
        assert built.evaluate(finish(problem, best)) == (pytest.approx(loss), True)


@pytest.mark.parametrize("seed", slow_after(2, range(12)))
def test_the_cuts_hold_under_an_addition_that_rewards_a_false_alarm(seed):
    problem = rich_problem(seed, max_conditions=1 + seed % 3)
    row = np.flatnonzero(~problem.y)[0]

    def flag_one_negative(m, problem):
        m.is_flagged = pyo.Constraint(expr=m.covered[m.example_of_row[row]] >= 1)

    native, milp = (solve(problem, 2, solver=each, extend=flag_one_negative) for each in ("native", "highs"))
    assert (milp.status, milp.loss) == ("optimal", pytest.approx(native.loss))
    assert milp.solver_report.start in ("accepted", "unused")


def test_the_relaxation_is_exact_for_one_condition():
    problem = cloud(max_conditions=1)
    result = solve(problem, 3, "ladder", "highs", lp_bound=True, threads=1)
    assert result.solver_report.lp_bound == pytest.approx(solve(problem, 1).loss)


def test_auto_narrows_a_tall_table_and_says_so():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 4))
    problem = Problem(X, X[:, 0] + X[:, 1] + rng.normal(size=5000) > 2, max_conditions=2)
    result = solve(problem, 2, solver="highs", threads=1)
    assert (result.status, result.loss) == ("optimal", pytest.approx(solve(problem, 2).loss))
    assert result.solver_report.variables < 500
    assert any("ruled out" in note for note in result.notes)


@pytest.mark.parametrize("n_boxes", [1, 2])
def test_narrowing_leaves_few_thresholds_where_many_models_are_nearly_as_good(n_boxes):
    rng = np.random.default_rng(1)
    problem = Problem(rng.normal(size=(3000, 3)), rng.random(3000) < 0.2, max_conditions=2)
    best = solve(problem, n_boxes, threads=1)
    built = build_model(NarrowedLadder(best.loss), problem, n_boxes, Deadline.after(None))
    assert built.program.n_variables < 200
    assert minimum(built.model) == pytest.approx(best.loss)


def test_the_lp_bound_counts_when_the_search_gives_none():
    class OnlyRelaxations(Highs):
        def run(self, task, monitor):
            return "solver_limit" if task.program.is_integer.any() else super().run(task, monitor)

    result = solve(cloud(max_conditions=2), 1, "ladder", OnlyRelaxations(), lp_bound=True, threads=1)
    assert 0 < result.solver_report.lp_bound == pytest.approx(result.loss_bound)


def test_a_start_with_more_boxes_than_the_cap_has_conditions_is_encoded():
    problem = cloud(max_conditions=1)
    start = problem.make_boxes([[Interval(0, lower=0)], []])
    built = build_model(Ladder(), problem, 2, Deadline.after(None))
    assert built.evaluate(start) == (pytest.approx(problem.score(start).loss), True)


@pytest.mark.parametrize("seed", slow_after(3, range(70)))
def test_the_tight_model_equals_brute_force(seed):
    wanted = [{}, {}, {"min_recall": 0.9}, {"min_precision": 0.8}, {"max_false_alarms": 1}][seed % 5]
    n_boxes = 2 + (seed % 7 == 0)
    problem = free_problem(seed, 22 if n_boxes == 2 else 14, **wanted)
    assert_equals_brute_force(TightLadder(), problem, n_boxes)


@pytest.mark.parametrize(
    "settings", [{"condition_cost": 0.1}, {"max_conditions": 2}, {"only_above": "x0"}, {"only_below": "x0"}]
)
def test_the_tight_model_is_not_used_where_conditions_matter(settings):
    assert not tight_is_quicker(cloud(**settings), 2)


@pytest.mark.slow
def test_only_auto_chooses_the_tight_model_and_says_so():
    class Extended(Ladder):
        pass

    problem = free_problem(1)
    results = [solve(problem, 2, each, "highs", threads=1) for each in ("Auto", "LADDER", Extended())]
    assert [result.formulation for result in results] == ["tight", "ladder", "Extended"]
    assert {result.status for result in results} == {"optimal"}
    assert results[0].loss == pytest.approx(results[1].loss) == results[2].loss
    tight, ladder, extended = (result.solver_report.variables for result in results)
    assert tight < ladder <= extended


@ladders
def test_the_limits_of_the_cliques_alone_bound_the_loss(ladder):
    problems = [free_problem(seed) for seed in range(0, 60, 3)]
    bounds = [build_model(ladder, problem, 2, Deadline.after(None)).min_loss for problem in problems]
    assert any(bounds)
    for problem, bound in zip(problems, bounds, strict=True):
        assert bound <= problem.score(brute_force(problem, 2)).loss + 1e-9


@pytest.mark.slow
@ladders
@pytest.mark.parametrize("problem", [cloud(), free_problem(4), free_problem(5)])
def test_boxes_encode_to_a_feasible_point_in_every_order(ladder, problem):
    model, rng = ladder.build(problem, 3), np.random.default_rng(0)
    for _ in range(12):
        boxes = arbitrary_boxes(problem, rng, 3)
        for order in permutations(boxes):
            ladder.encode(model, problem, boxes.with_boxes(order))
            assert not broken_constraints(model)
            decoded = problem.score(ladder.decode(model, problem))
            assert decoded.loss - 1e-9 <= pyo.value(model.loss) <= problem.score(boxes).loss + 1e-9


def test_cliques_do_not_bound_another_objective():
    model = Ladder().build(cloud(), 2)
    assert len(model.cliques)
    model.objective.expr = model.conditions
    assert minimum(model) == 0


@pytest.mark.parametrize("n_boxes", [1, 2])
@pytest.mark.parametrize(("upper", "loss", "is_allowed"), [(2, 2, False), (4, 0, True), (6, 2, False)])
def test_a_split_example_cannot_meet_a_constraint_by_its_share(n_boxes, upper, loss, is_allowed):
    class InGroups(Ladder):
        def build(self, problem, n_boxes):
            model = super().build(problem, n_boxes)
            model.catches = pyo.Constraint(expr=model.covered[model.example_of_row[3]] >= 0.5)
            model.spares = pyo.Constraint(expr=model.covered[model.example_of_row[4]] <= 0.5)
            return model

    problem = Problem(np.arange(1.0, 10)[:, None], [1] * 4 + [0] * 5, negative_weight=1)
    built = build_model(InGroups(), problem, n_boxes, Deadline.after(None))
    assert built.evaluate(problem.make_boxes([[Interval(0, upper=upper)]])) == (loss, is_allowed)


def test_a_split_example_meets_a_requirement_by_its_share():
    problem = Problem(np.arange(1.0, 10)[:, None], [1] * 4 + [0] * 5, min_recall=0.5)
    built = build_model(Ladder(), problem, 1, Deadline.after(None))
    assert built.evaluate(problem.make_boxes([[Interval(0, upper=2)]])) == (2, True)
