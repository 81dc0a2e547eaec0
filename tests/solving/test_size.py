"""Models that are too large for memory, or for a solver's licence."""

import numpy as np
import pyomo.environ as pyo
import pytest

import boxopt
from boxopt import BoxoptError, Problem, Status
from boxopt.formulations import Ladder, Paper
from boxopt.formulations.core import stopping_at_core
from boxopt.formulations.paper import count_face_tests
from boxopt.solving import milp as size
from boxopt.solving import starting
from tests.support.problems import noisy_problem, random_problem
from tests.support.solvers import need


def test_a_model_too_large_is_refused_before_the_heuristics(monkeypatch):
    monkeypatch.setattr(starting, "fit_fast_boxes", lambda *_, **__: pytest.fail("Fast Boxes ran"))
    with pytest.raises(BoxoptError, match=r"paper model with 9 boxes is too large.*million nonzeros.*fewer"):
        boxopt.solve(noisy_problem(20_000, 10), 9, "paper")


def test_many_equal_rows_are_not_too_large():
    X = np.random.default_rng(0).integers(0, 2, (200_000, 4))
    problem = Problem(X, X.sum(axis=1) == 4)
    assert Ladder().estimate_nonzeros(problem, 9) > size.MAX_NONZEROS
    size.check_size(Ladder(), problem, 9)


def test_a_chosen_number_of_boxes_too_large_to_build_gives_the_start(monkeypatch):
    problem = noisy_problem()
    monkeypatch.setattr(size, "MAX_NONZEROS", stopping_at_core(Ladder()).estimate_nonzeros(problem, 1))
    fit = starting.fit_fast_boxes
    monkeypatch.setattr(starting, "fit_fast_boxes", lambda problem, _, **more: fit(problem, 2, **more))
    result = boxopt.solve(problem, solver="highs")
    assert (result.status, result.loss) == (Status.FEASIBLE, result.polished.loss)
    assert any("too large" in note for note in result.notes)


def test_an_addition_that_allows_no_reduction_is_held_to_the_size_of_the_whole_model(monkeypatch):
    def narrow_first_feature(m, problem):
        m.narrow = pyo.Constraint(expr=m.width[0, 0] <= 1)

    problem = noisy_problem()
    monkeypatch.setattr(size, "MAX_NONZEROS", Ladder().estimate_nonzeros(problem, 1) - 1)
    size.check_size(Ladder(), problem, 1)
    with pytest.raises(BoxoptError, match="too large"):
        boxopt.solve(problem, 1, solver="highs", extend=narrow_first_feature)


@pytest.fixture
def limited_licence():
    if not need("gurobi").availability().size_limit:
        pytest.skip("this licence has no size limit")


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [100, 400, 5000])
def test_a_licence_limit_is_told_before_polishing(limited_licence, n_rows, monkeypatch):
    monkeypatch.setattr(starting.Start, "improve", lambda *_: pytest.fail("polishing ran"))
    with pytest.raises(BoxoptError, match=r"allows 2,000 variables.*GRB_LICENSE_FILE"):
        boxopt.solve(noisy_problem(n_rows, 4), 2, "paper", "gurobi")


def test_a_licence_limit_is_told_even_with_no_time_to_build(limited_licence):
    with pytest.raises(BoxoptError, match="has over 6,400 constraints"):
        boxopt.solve(noisy_problem(400, 4), 2, "paper", "gurobi", time_limit=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_the_count_that_refuses_early_is_of_constraints_that_exist(seed):
    problem = random_problem(seed)
    model = Paper().build(problem, 1)
    built = model.lower_passed, model.lower_failed, model.upper_passed, model.upper_failed
    assert count_face_tests(problem) == sum(map(len, built))
