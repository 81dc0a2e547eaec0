"""`Problem(keep=...)`, against an enumeration of what can be added."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

from boxopt import Boxes, InputError, Interval, Problem, solve, sweep, validate
from boxopt.testing import brute_force
from tests.support.enumeration import every_box, tiny_problem

REQUIREMENTS = [
    {"box_cost": 0.2},
    {"min_recall": 0.9},
    {"min_precision": 0.7, "negative_weight": 0.1},
    {"max_false_alarms": 4, "negative_weight": 0.1},
    {"max_conditions": 2},
    {"max_flagged": 9},
    {"max_flagged": 12, "amount": np.arange(1.0, 15)},
]


def with_a_rule(seed, **settings):
    keep = tiny_problem(seed, 14, 4).make_boxes([[Interval(0, upper=0.5)]])
    return tiny_problem(seed, 14, 4, keep=keep, **settings)


def least_with_one_more(problem, allows=lambda boxes: True):
    models = [problem.keep, *(problem.make_boxes([*problem.keep, box]) for box in every_box(problem)[0])]
    allowed = (each for each in models if allows(each) and not problem.broken_requirements(each))
    return min((problem.score(each).loss for each in allowed), default=None)


def assert_adds_the_best(problem, expected, result):
    if expected is None:
        assert result.status == "infeasible"
        return
    assert (result.status, result.loss, result.max_boxes) == ("optimal", pytest.approx(expected), 2)
    assert result.loss == problem.score(result.boxes).loss == result.loss_bound
    assert result.boxes.boxes[0] == problem.keep.boxes[0]
    assert not problem.broken_requirements(result.boxes)
    assert [point.loss for point in result.trajectory[-1:]] in ([], [pytest.approx(expected)])


@pytest.mark.parametrize("seed", range(len(REQUIREMENTS)))
@pytest.mark.slow
def test_the_best_box_is_added(seed):
    problem = with_a_rule(seed, **REQUIREMENTS[seed])
    expected, best = least_with_one_more(problem), brute_force(problem, 2)
    assert (best and problem.score(best).loss) == pytest.approx(expected)
    assert_adds_the_best(problem, expected, solve(problem, 2))
    if seed % 3 == 2:
        assert_adds_the_best(problem, expected, solve(problem, 2, ["ladder", "paper"][seed % 2], "highs"))


@pytest.mark.parametrize(
    ("formulation", "solver"), [("auto", "auto"), ("ladder", "highs"), ("paper", "highs")]
)
@pytest.mark.slow
def test_an_extension_counts_the_kept_rules(formulation, solver):
    problem = with_a_rule(4, box_cost=0.1, negative_weight=0.2)
    hits = problem.score(problem.keep).true_positives + 3

    def few_hits(m, problem):
        m.few_hits = pyo.Constraint(expr=m.true_positives <= hits)

    expected = least_with_one_more(problem, lambda boxes: problem.score(boxes).true_positives <= hits)
    assert least_with_one_more(problem) < expected < problem.score(problem.keep).loss
    assert_adds_the_best(problem, expected, solve(problem, 2, formulation, solver, extend=few_hits))


def test_a_rule_from_text_stays_as_it_is_written():
    X = pd.DataFrame({"x": np.arange(8.0), "site": list("abababab")})
    keep = Boxes.parse("site is one of {a, z} and x <= 0.123456")
    problem = Problem(X, [1, 0, 0, 0, 0, 0, 1, 1], keep=keep, condition_cost=0.1)
    assert solve(problem, digits=1).boxes.rules() == ["x ≤ 0.123456 and site is one of {a, z}", "x ≥ 6"]
    assert solve(problem, 1).boxes == problem.keep
    assert problem.broken_requirements(problem.make_boxes()) == ["keep"]
    assert solve(Problem(X, [1, 0, 0, 0, 0, 0, 1, 1], keep=keep, max_conditions=2)).status == "infeasible"
    with pytest.raises(InputError, match="counts the 2 that are kept"):
        solve(Problem(X, X["x"] > 5, keep=Boxes.parse("x >= 7\nx <= 0")), 1)
    with pytest.raises(InputError, match="uses the column 'site'"):
        Problem(X[["x"]], X["x"] > 5, keep=keep)


def test_a_sweep_by_size_is_validated_though_the_kept_rules_leave_one_fold_nothing_to_add():
    X = pd.DataFrame({"heat": range(100)})
    problem = Problem(X, (X.heat >= 85) | (X.heat == 10), keep=Boxes.parse("heat >= 85"))
    estimates = validate(problem, sweep(problem, by="size", time_limit=None), folds=5, time_limit=None)
    assert [len(each.folds) for each in estimates] == [5, 5]
