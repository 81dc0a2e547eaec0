import numpy as np
import pandas as pd
import pytest

from boxopt import InputError, Problem
from boxopt.runtime.deadline import Deadline
from boxopt.search import fast_faces as rows_module
from boxopt.search.fast_boxes import fit_fast_boxes, smallest_within_one_error
from tests.support.problems import random_prices, random_problem, random_table

pytestmark = pytest.mark.filterwarnings("error")


def squares(n_squares, n_rows=1500, seed=0):
    X = np.random.default_rng(seed).uniform(0, 10, (n_rows, 2))
    centres = np.array([(2, 2), (8, 8), (2, 8)])[:n_squares]
    return X, (abs(X[:, None] - centres) < 1).all(axis=2).any(axis=1)


def flagged(X, y, n_boxes="auto", **settings):
    return fit_fast_boxes(Problem(X, y, **settings), n_boxes).boxes.apply(X) > 0


def balanced_accuracy(boxes, X, y):
    inside = boxes.apply(X) > 0
    return (inside[y].mean() + 1 - inside[~y].mean()) / 2


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(rows_module, "_SAMPLE_POSITIVES", 60)
    monkeypatch.setattr(rows_module, "_SAMPLE_NEGATIVES", 300)


@pytest.mark.parametrize("n_squares", [1, 2, 3])
def test_auto_finds_the_planted_boxes(n_squares):
    fit = fit_fast_boxes(Problem(*squares(n_squares)))
    assert fit.n_boxes == fit.boxes.n_boxes == n_squares
    assert balanced_accuracy(fit.boxes, *squares(n_squares, seed=1)) > 0.93


def test_the_smallest_size_within_one_standard_error_wins():
    losses = np.array([[9.0, 9, 9, 9], [4.5, 4.5, 4.5, 4.5], [3, 5, 3, 5]])
    assert smallest_within_one_error(losses, 0) == 1
    losses[1] = 4.6
    assert smallest_within_one_error(losses, 0) == 2


def test_fixed_settings_are_used():
    problem = Problem(*squares(2))
    narrow, wide = (fit_fast_boxes(problem, 2, beta=beta, expand=True) for beta in (0, 40))
    assert (wide.n_boxes, wide.beta, wide.expand) == (2, 40, True)
    assert problem.score(narrow.boxes).recall == 1
    assert problem.score(narrow.boxes).false_positives < problem.score(wide.boxes).false_positives


def test_the_grid_for_beta_grows_with_the_weight_of_the_rows():
    X = np.random.default_rng(0).normal(size=(600, 3))
    y = X[:, 0] + np.random.default_rng(1).normal(size=600) > 1
    light, heavy = (fit_fast_boxes(Problem(X, y, sample_weight=[w] * 600), 1, expand=False) for w in (1, 64))
    assert heavy.beta == pytest.approx(64 * light.beta)
    assert light.beta != 0


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 25))])
def test_a_weight_is_a_repeated_row_in_any_order(seed):
    X, y, _ = random_table(seed, n_rows=60, n_features=3, most_positives=20)
    rng = np.random.default_rng(seed)
    weights = rng.integers(0, 4, 60)
    weights[y.argmax()] = 2
    repeated = rng.permutation(np.repeat(np.arange(60), weights))
    weighted = fit_fast_boxes(Problem(X, y, sample_weight=weights, **random_prices(seed)))
    plain = fit_fast_boxes(Problem(X.iloc[repeated], y[repeated], **random_prices(seed)))
    assert weighted.boxes.rules() == plain.boxes.rules()


def test_a_tall_table_is_tuned_on_a_sample_that_ignores_row_order(small_sample):
    X, y = squares(2, 4000)
    problem = Problem(X, y)
    sample = rows_module.Rows.of(problem).sample(0)
    assert len(sample.y) == 360
    assert sample.weights[sample.y].sum() == pytest.approx(problem.total_positive)
    assert sample.weights[~sample.y].sum() == pytest.approx(problem.total_negative)
    fit = fit_fast_boxes(problem, 2)
    assert fit == fit_fast_boxes(Problem(X[::-1], y[::-1]), 2)
    assert problem.score(fit.boxes).balanced_accuracy > 0.99


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1, 1.7e9), (1e300, 0), (1e-300, 0), (1e307, 0)])
def test_scale_and_offset_do_not_change_the_split(scale, offset):
    X, y = squares(2, 400)
    X, y = X.round(1) - 5, y ^ (np.arange(400) % 40 == 0)
    np.testing.assert_array_equal(flagged(X * [scale, 1] + [offset, 0], y), flagged(X, y))


def test_dates_and_useless_columns():
    X, y = squares(1, 500)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta((X[:, 0] * 30).round(), unit="D")
    table = pd.DataFrame({"day": days, "x": X[:, 1], "constant": 7.0, "empty": np.nan, "top": np.inf})
    boxes = fit_fast_boxes(Problem(table, y)).boxes
    assert boxes.used_features == (0, 1)
    assert balanced_accuracy(boxes, table, y) > 0.9


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("positives", [[np.inf] * 3, [8, 9, np.inf]])
def test_infinities_are_ordinary_extremes(sign, positives):
    X = sign * np.array([*positives, -np.inf, 1, 2, 3, 4, 5])[:, None]
    y = np.arange(9) < 3
    np.testing.assert_array_equal(flagged(X, y), y)


def test_missing_values_in_irrelevant_features_lose_no_positives():
    X, y = squares(1)
    rng = np.random.default_rng(1)
    X = np.hstack([X, np.where(rng.random((1500, 12)) < 0.2, np.nan, rng.normal(size=(1500, 12)))])
    X[rng.random(1500) < 0.03, 0] = np.nan
    boxes = fit_fast_boxes(Problem(X, y), 1).boxes
    assert boxes.used_features == (0, 1)
    assert balanced_accuracy(boxes, X, y) > 0.9


def test_levels_are_named_where_they_help_and_ids_are_not():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": [f"row {number}" for number in range(900)],
            "kind": rng.choice(list("abcde"), 900),
            "colour": rng.choice(["red", "green"], 900),
            "x": rng.random(900),
        }
    )
    y = (table["kind"].isin(["a", "d"]) & (table["x"] > 0.8)).to_numpy()
    boxes = fit_fast_boxes(Problem(table, y, negative_weight=1), 1).boxes
    assert boxes.used_features == (1, 3)
    assert boxes.boxes[0][0].levels == ("a", "d")
    assert balanced_accuracy(boxes, table, y) > 0.98


def test_a_table_of_a_few_often_repeated_rows():
    table = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (600, 2)), columns=["u", "v"])
    y = table.sum(axis=1).isin(["aa", "bb"]).to_numpy()
    np.testing.assert_array_equal(flagged(table, y), y)


@pytest.mark.parametrize("n_positives", [1, 2, 3])
@pytest.mark.parametrize("n_boxes", ["auto", 5])
def test_fewer_positives_than_folds_or_boxes(n_positives, n_boxes):
    X = np.arange(30.0)[:, None]
    y = X[:, 0] < n_positives
    inside = flagged(X, y, n_boxes)
    assert inside[y].all()
    assert inside[~y].mean() < 0.5


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 30))]
)
def test_one_sided_features_hold_and_no_model_is_worse_than_none(seed):
    sides = [{"only_above": "x0"}, {"only_below": "x0"}, {"only_above": "x0", "only_below": "x0"}][seed % 3]
    problem = random_problem(seed, n_rows=30, **sides)
    boxes = fit_fast_boxes(problem, 3).boxes
    assert problem.broken_requirements(boxes) == []
    assert problem.score(boxes).loss <= problem.total_positive + 3 * problem.tolerance


def test_a_box_that_raises_the_loss_is_dropped_unless_recall_needs_it():
    X, y = squares(1, 400)
    assert not flagged(X, y, 1, box_cost=100).any()
    assert flagged(X, y, 1, box_cost=100, min_recall=0.5)[y].mean() >= 0.5


def test_a_model_comes_back_after_the_deadline(small_sample):
    problem = Problem(*squares(2))
    fit = fit_fast_boxes(problem, 2, deadline=Deadline.after(0))
    assert problem.score(fit.boxes).balanced_accuracy > 0.9


def test_a_seed_repeats():
    problem = random_problem(3, n_rows=200, n_features=5, most_positives=60)
    assert fit_fast_boxes(problem, seed=2**40) == fit_fast_boxes(problem, seed=2**40)


@pytest.mark.parametrize(
    "setting", [{"n_boxes": 0}, {"n_boxes": "many"}, {"beta": np.nan}, {"expand": "yes"}, {"seed": -1}]
)
def test_bad_settings_are_refused(setting):
    with pytest.raises(InputError, match="must be"):
        fit_fast_boxes(random_problem(0), **setting)
