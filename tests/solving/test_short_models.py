"""`sweep(by="size")` and `alternatives`, against brute force."""

import itertools
import json
import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from boxopt import Boxes, InputError, Interval, Problem, alternatives, sweep
from boxopt.cli import main
from boxopt.solving import near_best as pool
from boxopt.solving import pipeline
from boxopt.testing import brute_force
from tests.support.problems import random_prices, random_requirements, random_table, rich_table


def case(seed, **changes):
    X, y, weights = rich_table(seed) if seed % 3 == 0 else random_table(seed, n_features=3)
    settings = random_prices(seed) | (random_requirements(seed) if seed % 2 else {}) | {"max_conditions": 3}
    settings |= {"max_flagged": 0.5} if seed % 5 == 0 else {}
    kinds = "all" if seed % 3 == 0 else "basic"
    return Problem(X, y, sample_weight=weights, condition_types=kinds, **settings | changes)


def least_loss(problem):
    best = brute_force(problem, 2)
    return math.inf if best is None else problem.score(best).loss


@pytest.mark.parametrize("seed", range(20))
def test_each_size_has_the_least_loss_and_says_that_it_is_proved(seed):
    points = sweep(case(seed), 2, by="size", time_limit=None)
    assert [point.n_conditions for point in points] == sorted({point.n_conditions for point in points})
    assert all(point.proved for point in points)
    for size in (1, 2, 3):
        free = case(seed, condition_cost=0, max_conditions=size)
        models = [free.make_boxes(), free.make_boxes([[]]), *(point.boxes for point in points)]
        losses = [free.score(model).loss for model in models if not free.broken_requirements(model)]
        assert min(losses, default=math.inf) == pytest.approx(least_loss(free))


def test_a_size_that_was_not_searched_is_not_called_proved(monkeypatch):
    # A proof of two conditions then seems to leave no time for three.
    run_by = pipeline.run_by

    def slow_at_two(deadline, problem, settings):
        result = run_by(deadline, problem, settings)
        return replace(result, solver_seconds=1e9) if problem.requirements.max_conditions == 2 else result

    monkeypatch.setattr(pipeline, "run_by", slow_at_two)
    rng = np.random.default_rng(0)
    points = sweep(
        Problem(rng.random((200, 3)), rng.random(200) < 0.3, max_conditions=4), by="size", time_limit=600
    )
    assert [(point.n_conditions, point.proved) for point in points] == [(1, 1), (2, 1), (3, 0), (4, 0)]


@pytest.mark.parametrize("seed", range(20))
def test_a_complete_list_has_the_best_model_without_any_columns(seed):
    problem = case(seed)
    found, names = alternatives(problem, 0.6, boxes=2, time_limit=None), [f.name for f in problem.features]
    assert found.complete
    assert all(not problem.broken_requirements(model.boxes) for model in found)
    max_loss = 1.6 * least_loss(problem) + 1e-9
    for avoided in (set(each) for size in range(len(names) + 1) for each in combinations(names, size)):
        listed = min((model.loss for model in found if not avoided & set(model.columns)), default=math.inf)
        expected = least_loss(case(seed, ignore=sorted(avoided)))
        assert listed == pytest.approx(expected if expected <= max_loss else math.inf), avoided
    for better, worse in combinations(found, 2):
        assert better.loss <= worse.loss + 1e-9 and not set(better.columns) <= set(worse.columns)


@pytest.fixture
def twins():
    """Either of two columns, with either of two others, gives the label."""
    a, b, noise = np.random.default_rng(0).random((3, 300)).round(2)
    return pd.DataFrame({"a": a, "a2": 2 * a, "b": b, "b2": -b, "noise": noise}), (a > 0.6) & (b > 0.5)


@pytest.mark.parametrize("max_structures", [50_000, 1])
def test_twin_columns_are_found_even_without_a_proof(twins, max_structures, monkeypatch):
    monkeypatch.setattr(pool, "_MAX_STRUCTURES", max_structures)
    found = alternatives(Problem(*twins, condition_cost=1), threads=1, time_limit=None)
    assert [model.columns for model in found] == [["a", "b"], ["a", "b2"], ["a2", "b"], ["a2", "b2"]]
    assert (found.complete, found.proved_conditions) == ((True, 2) if max_structures > 1 else (False, 1))


def test_a_list_that_is_cut_is_not_complete(twins):
    notes = []
    found = alternatives(Problem(*twins, condition_cost=1), max_models=3, on_note=notes.append)
    assert (len(found), found.complete) == (3, False)
    assert "Only the best 3 of the 4 models that were found are listed." in notes


def test_kept_rules_stay_in_every_model(twins):
    X, y = twins
    problem = Problem(X, y | (X["noise"] > 0.9), condition_cost=1, keep=Boxes.parse("noise >= 0.905"))
    found, points = alternatives(problem), sweep(problem, by="size")
    assert {model.boxes.rules()[0] for model in [*found, *points]} == {"noise ≥ 0.905"}
    assert (len(found), found.max_conditions, found[0].loss) == (4, 3, 3)
    assert (points[-1].n_conditions, points[-1].score.loss, points[-1].proved) == (3, 3, True)


@pytest.mark.parametrize(
    "call",
    [
        lambda problem: alternatives(problem, -1),
        lambda problem: alternatives(problem, boxes=0),
        lambda problem: alternatives(problem.X),
        lambda problem: sweep(problem, by="length"),
        lambda problem: sweep(problem, by="size", negative_weights=[1]),
    ],
)
def test_bad_arguments(call, twins):
    with pytest.raises(InputError):
        call(Problem(*twins))


def test_the_commands(twins, tmp_path, capsys):
    X, y = twins
    X.assign(label=y.astype(int)).to_csv(data := str(tmp_path / "data.csv"), index=False)
    assert main(["alternatives", data, "--within", "5%", "--out-dir", str(tmp_path / "models")]) == 0
    assert "This list is complete for models with at most 2 conditions" in capsys.readouterr().out
    assert Boxes.load(tmp_path / "models" / "model-4.json").used_features == (1, 3)
    assert main(["tradeoff", data, "--by", "size", "--json", "--plot", str(tmp_path / "p.svg")]) == 0
    assert "Accuracy against size" in (tmp_path / "p.svg").read_text(encoding="utf-8")
    models = json.loads(capsys.readouterr().out)["models"]
    assert [(model["n_conditions"], model["proved"]) for model in models] == [(1, True), (2, True)]
    assert models[1]["held_out"]["recall"]["value"] > 0.9


@pytest.mark.parametrize("seed", range(6))
def test_no_alternative_beside_kept_rules_is_dominated_by_another(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 6, (60, 3))
    y = (X.sum(axis=1) + rng.integers(0, 4, 60)) > 10
    kept = Problem(X, y).make_boxes([[Interval(0, lower=5), Interval(1, lower=4)]])
    found = alternatives(Problem(X, y, keep=kept, max_conditions=4), 1.0, boxes=3, time_limit=None)
    assert found
    for one, other in itertools.permutations(found, 2):
        assert not (set(one.columns) <= set(other.columns) and one.loss <= other.loss)
