"""Costs of structure and limits on each box, on tables too large or too odd for plain enumeration."""

import runpy
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

from boxopt import Interval, Problem, solve
from boxopt.solving import additions
from boxopt.testing import brute_force
from tests.support.problems import noisy_problem

pytestmark = pytest.mark.slow
sensor_price, rule_precision = (
    runpy.run_path(str(Path(__file__).parents[2] / "formulations" / f"{name}.py"))[name]
    for name in ("sensor_price", "rule_precision")
)


def weighted_table(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(700, 3)).round(1)
    y = np.maximum(X[:, 0], X[:, 1]) + 0.5 * X[:, 2] + 0.6 * rng.normal(size=700) > 1.7
    return X, y, [None, rng.lognormal(size=700), 10.0 ** rng.integers(4, size=700)][seed % 3]


def uses_x2(m, problem):
    m.uses_x2 = pyo.Constraint(expr=sum(m.has_condition[:, 2]) >= 1)


@pytest.mark.parametrize("seed", range(3))
def test_prices_give_the_best_of_the_plain_optima_on_each_set_of_features(seed):
    X, y, weights = weighted_table(seed)
    make = partial(Problem, y=y, sample_weight=weights, max_conditions=3)
    prices = np.array([0.02, 0.15, 0.05]) * make(X).total_positive
    subsets = [list(each) for size in (1, 2, 3) for each in combinations(range(3), size)]
    expected = min(solve(make(X[:, each]), 2).loss + prices[each].sum() for each in subsets)
    extend = partial(sensor_price, prices={f"x{j}": price for j, price in enumerate(prices)})
    for warm_start in ("none", "polished"):
        result = solve(make(X), 2, solver="native", extend=extend, warm_start=warm_start)
        assert (result.status, result.loss) == ("optimal", pytest.approx(expected))
    assert result.polished.loss == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_forced", [False, True])
def test_precise_rules_equal_the_best_pair_of_conditions(is_forced, seed):
    X, y, weights = weighted_table(seed)
    problem, floor = Problem(X, y, sample_weight=weights, max_conditions=2), 0.7
    faces = [(j, s * X[:, j] >= t) for j in range(3) for s in (1, -1) for t in np.unique(s * X[:, j])]
    on_x2, passes = np.array([j == 2 for j, _ in faces]), np.array([rows for _, rows in faces])

    def in_both(per_row):
        return (passes * per_row) @ passes.T

    # The diagonal has the models of one condition.
    changes = in_both(problem.weights * np.where(y, -1, problem.negative_weight))
    is_precise = in_both(problem.weights * (floor - y)) <= 1e-9
    alone, is_precise_alone = changes.diagonal(), is_precise.diagonal()
    is_allowed = (on_x2[:, None] | on_x2) | (not is_forced)
    expected = problem.total_positive + min(
        changes[is_precise & is_allowed].min(),
        (alone[:, None] + alone - changes)[is_precise_alone[:, None] & is_precise_alone & is_allowed].min(),
    )
    extend = [partial(rule_precision, floor=floor), *[uses_x2] * is_forced]
    for warm_start in ("none", "polished"):
        result = solve(problem, 2, solver="native", extend=extend, warm_start=warm_start)
        assert (result.status, result.loss) == ("optimal", pytest.approx(expected))
    assert result.polished.meets_requirements
    assert result.polished.loss == pytest.approx(expected, rel=0.05)


def test_a_wide_table_pays_for_the_features_that_it_reads():
    X = np.random.default_rng(0).random((40, 1100))
    y = X[:, 1050] > 0.7
    X[:, 1090] = X[:, 1050]

    def prices(m, problem):
        m.objective.expr = m.loss + 5 * m.has_condition[0, 1050] + 0.5 * m.has_condition[0, 1090]

    result = solve(Problem(X, y, max_conditions=1), 1, solver="native", extend=prices)
    assert (result.status, result.loss, result.polished.loss) == ("optimal", 0.5, 0.5)


def test_prices_hold_beside_kept_rules():
    kept = noisy_problem(30).make_boxes([[Interval(0, lower=0.9)]])
    problem = noisy_problem(30, keep=kept, max_conditions=3)
    extend = partial(sensor_price, prices={"x0": 0.2, "x1": 2})
    ours, theirs = (solve(problem, 3, solver=solver, extend=extend) for solver in ("native", "highs"))
    assert (ours.status, theirs.status, ours.loss) == ("optimal", "optimal", pytest.approx(theirs.loss))


def test_a_forced_feature_beside_a_level_with_no_rows_goes_to_a_milp():
    X = pd.DataFrame({"a": [0, 1, 2, 3], "b": [1, 1, 0, 0], "site": list("uuvw")})
    problem = Problem(X, [0, 0, 1, 1], sample_weight=[1, 1, 1, 0])
    result = solve(problem, 1, extend=uses_x2)
    assert (result.solver, result.loss) == ("highs", problem.score(brute_force(problem, 1)).loss)
    assert any("a level with no rows" in note for note in result.notes)


def test_an_error_in_pricing_is_not_taken_for_a_proof(monkeypatch):
    cheapest = additions.SmallProgram.cheapest

    def fails_on_two(self, structure):
        if sum(map(len, structure)) == 2:
            raise MemoryError
        return cheapest(self, structure)

    monkeypatch.setattr(additions.SmallProgram, "cheapest", fails_on_two)
    with pytest.raises(MemoryError):
        solve(
            noisy_problem(), 1, solver="native", extend=partial(sensor_price, price=0.01), warm_start="none"
        )
