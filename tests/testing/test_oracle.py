"""`brute_force`, against enumeration with no pruning."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from boxopt import InputError, Problem
from boxopt.testing import brute_force
from tests.support.marks import slow_after
from tests.support.problems import (
    every_condition,
    random_problem,
    random_requirements,
)


def least_loss_with_no_pruning(problem, n_boxes):
    choices = [[None, *every_condition(problem, feature)] for feature in range(problem.n_features)]
    distinct = {}
    for parts in product(*choices):
        box = [part for part in parts if part]
        alone = problem.make_boxes([box])
        if not {"only_above", "only_below"} & set(problem.broken_requirements(alone)):
            distinct[problem.contains(alone).tobytes(), alone.n_conditions] = box
    unions = (boxes for size in range(n_boxes + 1) for boxes in combinations(distinct.values(), size))
    models = (model for model in map(problem.make_boxes, unions) if not problem.broken_requirements(model))
    return min((problem.score(model).loss for model in models), default=None)


@pytest.mark.parametrize("seed", slow_after(2, range(30)))
@pytest.mark.slow
def test_equals_enumeration_with_no_pruning(seed):
    problem = random_problem(seed, n_rows=6, most_positives=3, **random_requirements(seed))
    n_boxes = 1 + seed % 2
    best = brute_force(problem, n_boxes)
    assert (best and problem.score(best).loss) == pytest.approx(least_loss_with_no_pruning(problem, n_boxes))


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


def test_impossible_requirements_give_none():
    assert brute_force(Problem([[1], [1]], [0, 1], min_recall=1, max_false_alarms=0), 2) is None


@pytest.mark.parametrize("X", [np.zeros((300, 1)), pd.DataFrame({"id": list("abcdefghijklmnopqrst")})])
def test_refuses_a_large_problem(X):
    with pytest.raises(InputError, match="too large for brute force"):
        brute_force(Problem(X, np.arange(len(X)) % 2), 1)
