"""`max_flagged` and `ignore`, on every backend."""

import numpy as np
import pandas as pd
import pytest

from boxopt import InputError, Interval, Problem, solve
from boxopt.search.finishing import finish
from boxopt.testing import brute_force
from tests.support.enumeration import least_loss, plain_loss, tiny_problem
from tests.support.marks import slow_after


@pytest.mark.parametrize("seed", slow_after(0, range(4)))
def test_every_method_equals_enumeration_under_a_budget(seed):
    budget, n_boxes = 3 + seed, 1 + seed // 2 % 2
    problem = tiny_problem(seed, n_values=4, max_flagged=budget)

    def loss(sizes, inside):
        flagged = inside.any(axis=0)
        fits = problem.weights @ flagged <= budget
        return plain_loss(problem, flagged, len(sizes), sum(sizes)) if fits else None

    expected = pytest.approx(least_loss(problem, n_boxes, loss))
    assert problem.score(brute_force(problem, n_boxes)).loss == expected
    for formulation, solver in (("auto", "native"), (["ladder", "paper"][seed % 2], "highs")):
        result = solve(problem, n_boxes, formulation, solver)
        assert (result.status, result.loss) == ("optimal", expected)
        assert problem.weights @ problem.contains(result.boxes).any(axis=0) <= budget


def test_a_budget_can_cut_through_a_run_of_positives():
    problem = Problem(np.arange(10.0)[:, None], np.arange(10) >= 4, condition_cost=0.1, max_flagged="30%")
    assert solve(problem, 1).boxes.rules() == ["x0 ≥ 7"]
    assert finish(problem, problem.make_boxes([[Interval(0, lower=6.123)]])).rules() == ["x0 ≥ 7"]


@pytest.mark.parametrize(
    ("given", "limit"), [(0.25, 2), ("25%", 2), (3, 3), ("3", 3), (1.0, 1), ("100%", None)]
)
def test_a_budget_is_a_share_or_a_count(given, limit):
    problem = Problem([[0], [1]], [0, 1], sample_weight=[5, 3], max_flagged=given)
    assert problem.requirements.flagged_limit(8) == limit


@pytest.mark.parametrize("given", [-1, 2.5, "101%", "many", True, float("nan"), float("inf"), [1]])
def test_any_other_budget_is_refused(given):
    with pytest.raises(InputError, match="max_flagged must be"):
        Problem([[0], [1]], [0, 1], max_flagged=given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "condition_types"),
    [(("auto", "native"), "basic"), (("auto", "native"), "all"), (("ladder", "highs"), "all")],
)
def test_an_ignored_column_is_as_good_as_absent(method, condition_types):
    y = np.arange(12) % 3 == 0
    X = pd.DataFrame(
        {"group": np.where(y, "a", None), "leak": np.where(y, 1, np.nan), "x": np.arange(12) % 5}
    )
    problem = Problem(X, y, ignore=["group", "leak"], condition_types=condition_types)
    result = solve(problem, 2, *method)
    without = Problem(X[["x"]], y)
    assert result.boxes.used_features == result.fast_boxes.boxes.used_features == (2,)
    assert result.loss == pytest.approx(without.score(brute_force(without, 2)).loss)
    assert problem.broken_requirements(problem.make_boxes([[Interval(1, lower=0)]])) == ["ignore"]
