"""The published baselines, against planted answers, the cost rule and brute force."""

import itertools
import math
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from boxopt import BoxoptError, Problem
from boxopt.errors import UnavailableError
from boxopt.experiments.baselines import BASELINES, hellinger, libraries, programs
from boxopt.experiments.baselines.contract import numeric_rows, tree_size
from tests.support.optional import skip_if_absent
from tests.support.problems import random_problem

GREEDY = ["cart", "c45", "c50", "hellinger", "prim"]
PUBLISHED = ["logistic", "svm", "forest", "adaboost", *GREEDY]


def for_each(names):
    """The ensembles, and the baselines that start Java or R, are slow."""
    slow = ("forest", "adaboost", "c45", "c50")
    cases = [pytest.param(name, marks=[pytest.mark.slow] if name in slow else []) for name in names]
    return pytest.mark.parametrize("name", cases)


every_baseline = for_each(PUBLISHED)


def need(name):
    with skip_if_absent():
        BASELINES[name].load()
    return BASELINES[name]


def predict(name, problem, rows=None, seed=0):
    flagged, model = need(name).fit_predict(problem, problem.X if rows is None else rows, seed, math.inf)
    return SimpleNamespace(flagged=flagged, **vars(model))


def held_out_accuracy(name, X, y):
    data = Problem(X, y, positive=True)
    half = len(y) // 2
    flagged = predict(name, data.subset(np.arange(half)), data.X[half:]).flagged
    return (flagged[data.y[half:]].mean() + 1 - flagged[~data.y[half:]].mean()) / 2


def corner(n_rows=800):
    X = np.random.default_rng(0).random((n_rows, 3))
    return X, (X[:, 0] > 0.6) & (X[:, 1] < 0.4)


def groups(positives_in_100):
    x = np.repeat(np.arange(len(positives_in_100)), 100)
    return x[:, None] * 1.0, np.arange(len(x)) % 100 < np.array(positives_in_100)[x]


def test_the_greedy_baselines_are_marked():
    assert [name for name in PUBLISHED if BASELINES[name].is_greedy] == GREEDY


@for_each([*PUBLISHED, "fast_published"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (10, 1.7e9)])
def test_learns_a_planted_box_at_any_scale(name, scale, offset):
    X, y = corner()
    assert held_out_accuracy(name, X * scale + offset, y) > (0.85 if name == "logistic" else 0.92)


@for_each(GREEDY)
def test_a_planted_box_counts_as_one_box_of_three_conditions(name):
    X = np.array(list(itertools.product(range(10), repeat=2)) * 4)
    y = (X[:, 0] >= 3) & (X[:, 0] <= 6) & (X[:, 1] >= 6)
    prediction = predict(name, Problem(X, y))
    assert (prediction.flagged == y).all()
    assert prediction.size == (1, 3)


@for_each(GREEDY)
@pytest.mark.parametrize(("negative_weight", "size"), [(0.1, (1, 0)), (1, (0, 0))])
def test_a_trivial_model_has_no_condition(name, negative_weight, size):
    prediction = predict(name, Problem(*groups([30, 30]), negative_weight))
    assert prediction.size == size
    assert (prediction.flagged == bool(size[0])).all()


@every_baseline
@pytest.mark.parametrize("through", ["negative_weight", "sample_weight"])
def test_flags_a_group_when_its_odds_pass_the_price_of_a_negative(name, through):
    X, y = groups([2, 16, 38, 75])
    for price, expected in [(0.08, [0, 1, 1, 1]), (0.35, [0, 0, 1, 1]), (1.3, [0, 0, 0, 1])]:
        if through == "negative_weight":
            problem = Problem(X, y, price)
        else:
            problem = Problem(X, y, 1, sample_weight=np.where(y, 1, price) / 1000)
        assert predict(name, problem, X[::100]).flagged.tolist() == expected, price


@every_baseline
def test_rows_of_no_weight_change_nothing(name):
    X, y = corner(200)
    padded = Problem(np.vstack([X, X * 9]), [*y, *~y], sample_weight=[1] * 200 + [0] * 200)
    rows = corner()[0]
    assert (predict(name, padded, rows).flagged == predict(name, Problem(X, y), rows).flagged).all()


@every_baseline
def test_takes_categories_missing_values_and_awkward_text(name):
    rng = np.random.default_rng(1)
    levels = np.array(["a,b", "it's", "?", "END", '"); stop("', "日本\n@data"])
    codes, x = rng.integers(0, 6, 800), rng.random(800)
    X = pd.DataFrame({"kind: {a}": levels[codes], "% x": x, "one": "same", "none": np.nan, "flat": 1.0})
    X.loc[x > 0.99, "% x"] = np.inf
    y = np.isin(codes, [1, 4]) & (x > 0.4)
    assert held_out_accuracy(name, X.mask(rng.random(X.shape) < 0.03), y) > 0.9


@every_baseline
def test_answers_for_tiny_messy_problems(name):
    for seed in range(4):
        problem = random_problem(seed)
        flagged = predict(name, problem, problem.X[:seed]).flagged
        assert (flagged.shape, flagged.dtype) == ((seed,), bool)


@pytest.mark.slow
def test_boosting_is_scikit_learns_with_blanks_kept_and_flags_above_the_base_rate():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 9, (400, 2)).astype(float)
    X[rng.random(400) < 0.2, 0] = np.nan
    y = rng.random(400) < np.where(np.isnan(X[:, 0]), 0.6, X[:, 1] / 30)
    with threadpool_limits(1):
        model = HistGradientBoostingClassifier(max_depth=4, learning_rate=0.05, max_iter=200).fit(X, y)
        expected = model.predict_proba(X)[:, 1] > y.mean()
    with_an_empty_column = np.column_stack([X, np.full(400, np.nan)])
    assert (predict("boosting", Problem(with_an_empty_column, y)).flagged == expected).all()


def test_the_small_tree_can_split_on_a_blank():
    x = np.tile([1, 2, 2, 2, 3, np.nan], 20)
    assert (predict("cart8", Problem(x[:, None], np.isnan(x))).flagged == np.isnan(x)).all()


def test_adaboost_says_when_no_stump_helps():
    prediction = predict("adaboost", Problem(np.zeros((4, 1)), [0, 1, 0, 1]))
    assert not prediction.flagged.any()
    assert "chance" in prediction.notes[0]


def test_the_forest_follows_its_seed_and_not_what_was_fitted_before():
    rng = np.random.default_rng(2)
    problem, rows = Problem(rng.random((60, 3)), rng.random(60) < 0.4), rng.random((300, 3))
    first, other = (predict("forest", problem, rows, seed).flagged for seed in (1, 2))
    assert (first != other).any()
    libraries._FORESTS.clear()
    predict("forest", problem.with_negative_weight(0.1), rows, 1)
    assert (predict("forest", problem, rows, 1).flagged == first).all()


def test_an_overrun_is_noted():
    problem = Problem(*corner())
    assert "time limit" in BASELINES["cart"].fit_predict(problem, problem.X, 0, 0)[1].notes[0]
    assert predict("cart", problem).notes == ()


def test_encoding_learns_from_the_training_rows_alone():
    X = pd.DataFrame({"x": [1, 2, 3, np.nan, 1e300, np.nan, -np.inf], "c": [*"aabbcc", None]})
    data = Problem(X, [0, 1] * 3 + [0])
    train, rows = np.split(numeric_rows(data.subset(np.arange(4)), data.X[4:]), [4])
    assert train.tolist() == [[-1, 1, 0], [0, 1, 0], [1, 0, 1], [0, 0, 1]]
    assert rows.tolist() == [[1e18, 0, 0], [0, 0, 0], [-2, 0, 0]]


def test_one_wild_value_leaves_the_others_apart_in_float32():
    problem = Problem(np.array([[1.0], [1.1], [1.2], [1.3], [-1e200]]), [0, 1, 0, 1, 0])
    train = numeric_rows(problem, problem.X[:0]).astype(np.float32)
    assert np.isfinite(train).all()
    assert np.diff(np.sort(train[:, 0])).min() > 0.1


@pytest.mark.parametrize("seed", range(20))
def test_the_hellinger_split_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.integers(0, 6, (25, 3)) * 1.0, np.arange(25) < 7, rng.uniform(0.2, 3, 25)

    def distance(feature, threshold):
        sides = [X[:, feature] <= threshold, X[:, feature] > threshold]
        if min(map(sum, sides)) < 2:
            return -1
        roots = [[math.sqrt(sum(weights[s & one]) / sum(weights[one])) for s in sides] for one in (y, ~y)]
        return math.dist(*roots)

    best = max(distance(feature, value) for feature in range(3) for value in X[:, feature])
    for skew in (1, 1000):
        split = hellinger.best_split(X, weights * y, skew * weights * ~y)
        assert distance(*split) == pytest.approx(best)


@pytest.mark.parametrize("seed", range(10))
def test_cart_keeps_the_cheapest_of_all_subtrees(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.random((120, 2)), rng.uniform(0.2, 3, 120)
    y = rng.random(120) < X[:, 0] * 0.8
    model = DecisionTreeClassifier(max_depth=4, random_state=0).fit(X, y, sample_weight=weights)
    tree, holds = model.tree_, model.decision_path(X).toarray().astype(bool).T
    masses = [(weights[held & ~y].sum(), weights[held & y].sum()) for held in holds]

    def subtrees(node):
        yield [node]
        if tree.children_left[node] >= 0:
            sides = subtrees(tree.children_left[node]), subtrees(tree.children_right[node])
            yield from (left + right for left, right in itertools.product(*sides))

    best = min(subtrees(0), key=lambda leaves: sum(min(masses[at]) + 0.02 * min(masses[0]) for at in leaves))
    expected = sum(holds[leaf] * np.argmax(masses[leaf]) for leaf in best)
    assert (libraries.pruned_labels(tree, 0.02)[model.apply(X)] == expected).all()


def test_a_tree_counts_a_repeated_face_once_and_an_idle_split_never():
    left, right, feature = [1, 3, -1, 5, -1, -1, -1], [2, 4, -1, 6, -1, -1, -1], [0, 0, -1, 1, -1, -1, -1]
    assert tree_size(left, right, feature, [0, 0, 0, 0, 0, 1, 0]) == (1, 2)
    assert tree_size(left, right, feature, [0, 0, 1, 0, 0, 1, 1]) == (2, 2)


@pytest.mark.parametrize(("name", "size"), [("c45", (2, 2)), ("c50", (1, 2))])
@pytest.mark.slow
def test_each_level_named_is_a_condition(name, size):
    X = pd.DataFrame({"kind": list("abcde") * 40})
    prediction = predict(name, Problem(X, X["kind"].isin(["b", "d"])))
    assert prediction.size == size


@pytest.mark.parametrize(
    ("name", "program", "remedy"),
    [("c45", programs.WEKA, "WEKA_JAR"), ("c50", programs.R, "r-c50")],
    ids=["c45", "c50"],
)
def test_an_absent_program_is_reported_with_the_remedy(name, program, remedy, monkeypatch, tmp_path):
    monkeypatch.setattr(program, "_process", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnavailableError, match=remedy):
        BASELINES[name].load()


@pytest.mark.parametrize(("exists", "cause"), [(False, "no file"), (True, "Weka stopped.*apt install")])
@pytest.mark.slow
def test_a_wrong_weka_jar_is_reported(exists, cause, monkeypatch, tmp_path):
    need("c45")
    monkeypatch.setattr(programs.WEKA, "_process", None)
    monkeypatch.setenv("WEKA_JAR", str(tmp_path / "weka.jar"))
    if exists:
        (tmp_path / "weka.jar").write_text("not a jar")
    with pytest.raises(UnavailableError, match=cause):
        programs.WEKA.load()


@pytest.mark.parametrize(
    ("name", "program"), [("c45", programs.WEKA), ("c50", programs.R)], ids=["c45", "c50"]
)
@pytest.mark.slow
def test_one_process_serves_every_fit_and_is_replaced_after_a_failure(name, program):
    problem = Problem(*corner(100))
    expected, process = predict(name, problem).flagged, program._process
    predict(name, problem)
    assert program._process is process
    with pytest.raises(BoxoptError, match="stopped"):
        program.request(["nonsense"])
    assert (predict(name, problem).flagged == expected).all()


@pytest.mark.parametrize("name", ["c45", "c50"])
@pytest.mark.slow
def test_the_program_ends_with_a_killed_parent_and_leaves_no_file(name, tmp_path):
    need(name)
    script = f"from boxopt.experiments.baselines import BASELINES as B; print(B['{name}'].load()); input()"
    with subprocess.Popen(
        [sys.executable, "-u", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        cwd=Path(__file__).parents[2],
    ) as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        parent.kill()
    for _ in range(600):
        try:
            # An orphan stays a zombie in a container that has no init process.
            if child.status() == psutil.STATUS_ZOMBIE:
                break
            psutil.wait_procs([child], timeout=0.1)
        except psutil.NoSuchProcess:
            break
    else:
        pytest.fail("the program outlived its parent")
    assert list(tmp_path.iterdir()) == []
