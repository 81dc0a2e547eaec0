"""The rivals in experiments: what they learn, which weights they honour, and how their size is counted."""

import itertools
import random
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from boxopt import Problem
from boxopt.errors import UnavailableError
from boxopt.experiments.baselines import BASELINES
from boxopt.runtime.defaults import LARGEST_SEED
from tests.support.optional import skip_if_absent

# The peers' libraries take seconds to load, and one takes a minute to compile.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
PEERS = {name: BASELINES[name] for name in ("cart8", "figs", "fast_small_tree", "streed", "ripper")}


def run(name, problem, rows=None, *, seed=0, time_limit=600):
    with skip_if_absent():
        PEERS[name].load()
    flagged, model = PEERS[name].fit_predict(problem, problem.X if rows is None else rows, seed, time_limit)
    return SimpleNamespace(flagged=flagged, **vars(model))


def lattice(*sizes, copies=1):
    return np.array(list(itertools.product(*map(range, sizes))) * copies, dtype=float)


def noisy(n_rows=150, n_features=3):
    generator = np.random.default_rng(0)
    X = generator.random((n_rows, n_features))
    return X, X[:, 0] + X[:, 1] + generator.normal(0, 0.3, n_rows) > 1.3


@pytest.mark.parametrize("name", PEERS)
def test_a_corner_is_one_box_of_two_conditions(name):
    X = lattice(4, 4, copies=10)
    new_rows = np.array([[3.0, 0], [3, 1], [2, 0]])
    answer = run(name, Problem(X, (X[:, 0] == 3) & (X[:, 1] == 0), 1), new_rows)
    assert answer.flagged.tolist() == [True, False, False]
    assert answer.size == (None if name == "figs" else 1, 2)
    assert answer.notes == () and answer.seconds > 0
    assert all(version[0].isdigit() for version in PEERS[name].load().values())


@pytest.mark.parametrize("name", [name for name in PEERS if name != "figs"])
@pytest.mark.parametrize(("wanted", "size"), [([2], (1, 2)), ([0, 4], (2, 2))])
def test_an_interval_is_two_conditions_and_a_face_counts_once(name, wanted, size):
    X = lattice(5, copies=30)
    y = np.isin(X[:, 0], wanted)
    answer = run(name, Problem(X, y))
    assert (answer.flagged == y).all()
    assert answer.size == size


@pytest.mark.parametrize(("lowest", "n_conditions"), [(0, 1), (40, 2), (90, 1)])
def test_a_bin_of_ripper_has_one_face_at_an_end_and_two_elsewhere(lowest, n_conditions):
    X = lattice(100, copies=2)
    answer = run("ripper", Problem(X, X[:, 0] // 10 == lowest // 10))
    assert (*answer.size, answer.flagged.sum()) == (1, n_conditions, 20)


def three_groups():
    """Groups of 100 rows, of which 0, 30 and 90 are positive."""
    X = lattice(3, 100)
    return X[:, :1], X[:, 1] < np.repeat([0, 30, 90], 100)


@pytest.mark.parametrize("name", [name for name in PEERS if name != "ripper"])
@pytest.mark.parametrize(("weight", "n_flagged"), [(0.1, 200), ("balanced", 100), (1, 100), (20, 0)])
def test_the_negative_weight_decides_which_groups_are_flagged(name, weight, n_flagged):
    answer = run(name, Problem(*three_groups(), weight))
    assert (answer.flagged.sum(), answer.notes) == (n_flagged, ())


@pytest.mark.parametrize("name", PEERS)
def test_row_weights_are_honoured_or_noted(name):
    X, y = three_groups()
    answer = run(name, Problem(X, y, 1, sample_weight=np.where(y & (X[:, 0] == 1), 5, 1)))
    if name in ("ripper", "fast_small_tree"):
        assert "weights" in answer.notes[0]
    else:
        assert (answer.flagged.sum(), answer.notes) == (200, ())


def test_ripper_takes_missing_and_infinite_numbers_in_a_column_that_it_bins():
    X = lattice(100, copies=2)
    y = X[:, 0] >= 80
    X[[3, 50, 99, 0], 0] = np.nan, np.nan, np.inf, -np.inf
    answer = run("ripper", Problem(X, y), np.array([[np.nan], [np.inf], [-np.inf], [95], [40]]))
    assert answer.flagged.tolist() == [False, True, False, True, False]


def test_ripper_notes_that_it_ignores_the_negative_weight():
    assert "takes no weights" in run("ripper", Problem(*three_groups())).notes[0]


def least_loss(problem, rows, depth):
    """Of any tree this deep, by brute force."""
    costs = problem.weights * np.where(problem.y, 1, problem.negative_weight)
    losses = [costs[rows & problem.y].sum(), costs[rows & ~problem.y].sum()]
    for column in problem.X.T if depth else ():
        for value in np.unique(column[rows])[:-1]:
            sides = (column <= value, column > value)
            losses.append(sum(least_loss(problem, rows & side, depth - 1) for side in sides))
    return min(losses)


@pytest.mark.parametrize(
    ("weight", "has_row_weights"), [("balanced", False), ("balanced", True), (0.3, False)]
)
def test_streed_finds_the_best_tree_of_depth_three(weight, has_row_weights):
    X, y = noisy()
    weights = np.random.default_rng(1).integers(0, 4, len(y)) if has_row_weights else None
    problem = Problem(np.floor(4 * X), y, weight, sample_weight=weights)
    flagged = run("streed", problem).flagged
    loss = problem.weights[y & ~flagged].sum() + problem.negative_weight * problem.weights[~y & flagged].sum()
    assert loss == pytest.approx(least_loss(problem, np.ones(len(y), dtype=bool), 3))


@pytest.mark.parametrize("name", PEERS)
def test_categories_missing_values_and_unseen_values_are_taken(name):
    table = pd.DataFrame({"colour": ["red", "blue", "green", None] * 30, "size": [0, 1, np.nan] * 40})
    problem = Problem(table, table.colour == "red")
    assert (run(name, problem).flagged == problem.y).all()
    assert run(name, problem, np.array([[np.nan, np.inf], [0, -7]])).flagged.tolist() == [False, False]
    assert run(name, problem, problem.X[:0]).flagged.shape == (0,)


@pytest.mark.parametrize("name", PEERS)
def test_constant_features_give_the_trivial_model(name):
    answer = run(name, Problem(np.ones((40, 2)), np.arange(40) < 8, 1))
    assert not answer.flagged.any() and not answer.size[0]


@pytest.mark.parametrize("name", PEERS)
def test_reaching_the_time_limit_is_noted_once(name):
    answer = run(name, Problem(*noisy(400, 12), 1), time_limit=1e-6)
    assert len(answer.flagged) == 400
    assert ["time limit" in note for note in answer.notes] == [True]


@pytest.mark.parametrize("name", ["cart8", "figs", "streed", "ripper"])
def test_the_seed_alone_decides_the_model(name):
    X, y = noisy()
    # Twin columns tie in training, and differ in the new rows.
    problem, rows = Problem(np.hstack([X, X]), y), np.random.default_rng(2).random((200, 6))
    first = run(name, problem, rows, seed=LARGEST_SEED)
    for _ in range(3):
        np.random.random(), random.random()  # noqa: NPY002
        assert (run(name, problem, rows, seed=LARGEST_SEED).flagged == first.flagged).all()


def test_a_missing_library_is_named_with_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "wittgenstein", None)
    with pytest.raises(UnavailableError, match=r"wittgenstein.*\[bench\]"):
        replace(PEERS["ripper"]).load()


def test_listing_the_peers_loads_none_of_them():
    code = "import sys, boxopt.experiments.baselines\n"
    code += "print({'imodels', 'pystreed', 'wittgenstein', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
