import numpy as np
import pandas as pd
import pytest

from boxopt import InputError, Interval, Problem
from boxopt.search.grid import Grid
from tests.support.problems import random_boxes, random_table

X = np.array([[1.0], [2.0], [3.0], [4.0], [np.nan]])
Y = [0, 1, 1, 0, 0]


def test_the_score_follows_the_formula():
    problem = Problem(
        X, Y, negative_weight=0.5, box_cost=0.25, condition_cost=0.1, sample_weight=[1, 2, 3, 4, 5]
    )
    score = problem.score(problem.make_boxes([[Interval(0, lower=3)]]))
    assert (score.true_positives, score.false_positives, score.false_negatives) == (3, 4, 2)
    assert score.loss == pytest.approx(2 + 0.5 * 4 + 0.25 + 0.1)
    assert score.objective == pytest.approx(3 + 0.5 * 6 - 0.25 - 0.1)


def test_a_missing_value_passes_only_where_there_is_no_condition():
    problem = Problem(X, Y)
    inside = problem.contains(problem.make_boxes([[], [Interval(0)], [Interval(0, upper=9)]]))
    assert inside[:, -1].tolist() == [True, False, False]


@pytest.mark.parametrize("seed", range(10))
def test_a_count_of_two_is_the_row_twice(seed):
    table, labels, _ = random_table(seed)
    weights = np.random.default_rng(seed).integers(1, 4, len(labels))
    rows = np.repeat(np.arange(len(labels)), weights)[::-1]
    weighted = Problem(table, labels, condition_cost="auto", counts=weights)
    repeated = Problem(table.iloc[rows], labels[rows], condition_cost="auto")
    boxes = random_boxes(weighted, seed)
    assert weighted.score(boxes) == repeated.score(boxes)
    assert np.array_equal(Grid.of(weighted).codes, Grid.of(repeated).codes)
    assert np.array_equal(Grid.of(weighted).weights, Grid.of(repeated).weights)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ([1, 1, 1, 0, 1], 1),
        ([-1, 1, 1, 1, 1], 1),
        ([2, 2, 1, 2, 2], 1),
        (list("nnnyn"), "y"),
        ([True] * 4 + [False], True),
    ],
)
def test_predictions_come_in_the_users_labels(labels, positive):
    problem = Problem(X, labels)
    assert problem.labels.positive == positive
    assert problem.make_boxes([[]]).predict(X).tolist() == [positive] * 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1] * 5}, "one class"),
        ({"y": [0, 1, 2, 0, 1]}, "3 labels"),
        ({"y": [0, 1, None, None, 1]}, "2 of the rows have no label"),
        ({"y": [0, 1]}, "one label for each"),
        ({"positive": "yes"}, "no row has the label"),
        ({"X": np.empty((0, 2)), "y": []}, "no rows"),
        ({"X": pd.DataFrame({"a": ["1", "2", "3", "4x", "5"]})}, "'a', row 4: '4x'"),
        ({"X": pd.DataFrame(np.ones((5, 2)), columns=["a", "a"])}, "more than one column"),
        ({"box_cost": -1}, "box cost"),
        ({"box_cost": 10**400}, "box cost"),
        ({"condition_cost": float("nan")}, "condition cost"),
        ({"negative_weight": "even"}, "negative weight"),
        ({"sample_weight": [1, 1, -1, 1, 1]}, "row 3"),
        ({"sample_weight": [1, 0, 0, 1, 1]}, "one class"),
        ({"min_recall": 90}, "from 0 to 1"),
        ({"only_above": "torque"}, "no feature 'torque'"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        Problem(**{"X": X, "y": Y} | arguments)


def test_the_callers_array_stays_writable():
    table = X.copy()
    assert not Problem(table, Y).X.flags.writeable
    assert table.flags.writeable
