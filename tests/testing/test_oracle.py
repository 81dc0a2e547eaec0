"""`brute_force`, against enumeration with no pruning and against planted rules."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from boxopt import InputError, Problem
from boxopt.testing import brute_force
from boxopt.testing.oracle import conditions_on
from tests.support.marks import slow_after
from tests.support.problems import (
    blank_text_table,
    middle_level_table,
    random_problem,
    random_requirements,
    rare_level_table,
    rich_problem,
)


def least_loss_with_no_pruning(problem, n_boxes):
    """It takes the rows, the size and the requirements of each model from `Problem`."""
    choices = [[None, *conditions_on(problem, feature)] for feature in range(problem.n_features)]
    boxes = problem.make_boxes(filter(None, parts) for parts in product(*choices))
    distinct = {
        (rows.tobytes(), sum(part.n_conditions for part in box)): box
        for box, rows in zip(boxes, problem.contains(boxes), strict=True)
    }
    unions = (union for size in range(n_boxes + 1) for union in combinations(distinct.values(), size))
    models = (model for model in map(problem.make_boxes, unions) if not problem.broken_requirements(model))
    return min((problem.score(model).loss for model in models), default=None)


@pytest.mark.parametrize("seed", slow_after(3, range(24)))
@pytest.mark.parametrize("make", [random_problem, rich_problem])
def test_equals_enumeration_with_no_pruning(make, seed):
    budget = {"max_flagged": [0.4, 3][seed % 2]} if seed % 3 == 0 else {}
    problem = make(seed, n_rows=6, most_positives=3, **random_requirements(seed), **budget)
    n_boxes = 1 + seed % 2
    best = brute_force(problem, n_boxes)
    assert (best and problem.score(best).loss) == pytest.approx(least_loss_with_no_pruning(problem, n_boxes))


NUMBER, TEXT = [1, 1, 2, None], ["a", "a", "b", None]
ORDERED = pd.Categorical(TEXT, ordered=True)
ONE_LEVEL = {"x is a", "x is b"}
NOT_ONE_LEVEL = {"x is not a", "x is not b", "x is not a or missing", "x is not b or missing"}
BLANKS = {"x is missing", "x is not missing"}
ABOVE = {"x ≥ a", "x ≥ b", "x ≥ a or missing", "x ≥ b or missing"}
BELOW = {rule.replace("≥", "≤") for rule in ABOVE}


@pytest.mark.parametrize(
    ("column", "settings", "rules"),
    [
        (NUMBER, {}, {"x is not missing", "x ≥ 1", "x ≥ 2", "x ≤ 1", "x ≤ 2"}),
        (NUMBER, {"only_below": "x"}, {"x is not missing", "x ≤ 1", "x ≤ 2"}),
        (NUMBER, {"ignore": "x", "condition_types": "all"}, set()),
        (TEXT, {}, ONE_LEVEL | {"x is not missing"}),
        (ORDERED, {}, ONE_LEVEL | {"x is not missing"}),
        (TEXT, {"condition_types": "all"}, ONE_LEVEL | NOT_ONE_LEVEL | BLANKS),
        (ORDERED, {"condition_types": "all"}, ONE_LEVEL | NOT_ONE_LEVEL | BLANKS | ABOVE | BELOW),
        (ORDERED, {"condition_types": "all", "only_above": "x"}, BLANKS | ABOVE),
    ],
)
def test_the_conditions_that_count_as_one(column, settings, rules):
    problem = Problem(pd.DataFrame({"x": column}), [1, 1, 0, 0], **settings)
    assert set(problem.make_boxes([each] for each in conditions_on(problem, 0, most=1)).rules()) == rules


def test_each_further_box_takes_one_more_island():
    problem = Problem(np.arange(7.0)[:, None], [0, 1, 0, 1, 0, 1, 0], negative_weight=5)
    assert [problem.score(brute_force(problem, n_boxes)).loss for n_boxes in range(5)] == [3, 2, 1, 0, 0]


@pytest.mark.parametrize(
    ("column", "rule"),
    [
        ([-np.inf, np.inf, np.nan, np.nan], "x is not missing"),
        (["a", "c", "b", None], "x is one of {a, c}"),
        ([np.inf, np.inf, 5, np.nan], "x ≥ 1.7976931348623157e+308"),
    ],
)
def test_finds_unusual_conditions(column, rule):
    problem = Problem(pd.DataFrame({"x": column}), [1, 1, 0, 0], condition_cost=0.1)
    assert brute_force(problem, 1).rules() == [rule]


@pytest.mark.parametrize(
    ("table", "most", "rule"),
    [
        (rare_level_table(0), 2, "shop is not outlet and load ≥ 1"),
        pytest.param(
            rare_level_table(1, n_levels=100),
            3,
            "(shop is not outlet or missing) and load ≥ 1",
            marks=pytest.mark.slow,
        ),
        (middle_level_table(0), 1, "size is not M"),
        (middle_level_table(1), 1, "size is not M or missing"),
        (blank_text_table(0), 1, "code is not missing"),
    ],
)
def test_finds_the_planted_rule(table, most, rule):
    X, y, weights = table
    problem = Problem(
        X, y, sample_weight=weights, condition_cost=0.01, condition_types="all", max_conditions=most
    )
    assert brute_force(problem, 2).rules() == [rule]


def test_impossible_requirements_give_none():
    assert brute_force(Problem([[1], [1]], [0, 1], min_recall=1, max_false_alarms=0), 2) is None


@pytest.mark.parametrize("X", [np.zeros((600, 1)), pd.DataFrame({"id": list("abcdefghijklmnopqrst")})])
def test_refuses_a_large_problem(X):
    with pytest.raises(InputError, match="too large for brute force"):
        brute_force(Problem(X, np.arange(len(X)) % 2), 1)
