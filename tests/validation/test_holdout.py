"""The cross-validated estimate."""

import numpy as np
import pandas as pd
import pytest

from boxopt import Interval, Problem, solve, validate
from boxopt.formulations import Ladder
from boxopt.output.evaluation import describe_held_out, held_out_sentence
from boxopt.score import Counts
from boxopt.search.samples import stratified_folds
from boxopt.solving import pipeline
from boxopt.validation.folds import Folds, HeldOut
from tests.support.problems import noise_table


def estimate(problem, n_folds=3, boxes=1, **settings):
    final = solve(problem, boxes, time_limit=None, stop_after="polished")
    return validate(problem, final, n_folds, boxes=boxes, **{"time_limit": None} | settings)


@pytest.fixture
def searched(monkeypatch):
    """The problems that reach a search."""
    problems, run_by = [], pipeline.run_by
    monkeypatch.setattr(
        pipeline,
        "run_by",
        lambda limit, part, settings: problems.append(part) or run_by(limit, part, settings),
    )
    return problems


@pytest.mark.parametrize("is_coarse", [False, True])
def test_a_count_is_the_row_repeated_in_any_order(is_coarse):
    X, y = noise_table()
    X = X.round() if is_coarse else X
    rng = np.random.default_rng(1)
    weights = rng.integers(0, 4, len(y))
    rows = rng.permutation(np.repeat(np.arange(len(y)), weights))
    weighted, repeated = estimate(Problem(X, y, counts=weights)), estimate(Problem(X[rows], y[rows]))
    assert weighted.counts == repeated.counts
    assert weighted.total.true_positives + weighted.total.false_negatives == weights[y].sum()


def test_no_held_out_row_or_copy_of_it_reaches_a_fit(searched):
    X, y = noise_table()
    problem = Problem(np.tile(X, (2, 1)), np.tile(y, 2), condition_cost="auto", max_false_alarms=30)
    estimate(problem, threads=1)
    for part, fold in zip(searched, stratified_folds(problem, 3), strict=True):
        assert not set(part.X[:, 0]) & set(problem.X[fold > 0, 0])
        assert part.n_rows == 80
        assert part.condition_cost == pytest.approx(0.25 * 20**0.5)
        assert part.requirements.max_false_alarms == pytest.approx(20)


def test_copies_of_noise_do_not_look_like_signal():
    X, y = noise_table(60, 20)
    problem = Problem(np.tile(X, (5, 1)), np.tile(y, 5))
    assert estimate(problem, boxes=3).estimate("balanced_accuracy").value < 0.7


def test_a_table_of_counts_is_not_tested_on_unseen_patterns():
    problem = Problem([[0], [0], [1], [1]], [0, 1, 0, 1], counts=[900, 10, 20, 70])
    assert estimate(problem, 5).total == Counts(70, 20, 10, 900)


def test_folds_that_learn_from_a_sample_say_so_and_count_every_row(monkeypatch, searched):
    monkeypatch.setattr(pipeline, "max_sample_rows", lambda *_: 1000)
    X = np.random.default_rng(0).random((4000, 2))
    held_out = estimate(Problem(X, X[:, 0] > 0.99))
    assert all(part.n_rows < 1200 for part in searched)
    assert sum(vars(held_out.total).values()) == 4000
    assert "a sample of about 1,000" in held_out_sentence(held_out)


@pytest.mark.slow
def test_a_custom_constraint_holds_in_every_fold():
    class NoBoxes(Ladder):
        def build(self, problem, n_boxes):
            model = super().build(problem, n_boxes)
            model.unused = model.Constraint(model.boxes)(lambda m, k: m.used[k] == 0)
            return model

    X, _ = noise_table(30)
    problem = Problem(X, X[:, 0] > 0.7)
    final = solve(problem, 1, NoBoxes())
    held_out = validate(problem, final, 2, boxes=1, time_limit=None, formulation=NoBoxes())
    assert held_out.estimate("recall").value == 0
    assert held_out.estimate("precision") == (None, None, None, None)
    assert "No row was flagged in 2 of the 2 folds" in held_out_sentence(held_out)


def test_few_positives_give_fewer_folds_or_a_reason():
    assert "2 stratified folds (one class has too few" in held_out_sentence(
        estimate(Problem(*noise_table(20, 2)))
    )
    assert "needs at least two distinct rows" in held_out_sentence(estimate(Problem(*noise_table(20, 1))))


def test_folds_without_a_model_give_no_figures():
    held_out = Folds(Problem(*noise_table(30, 12), min_recall=1, max_false_alarms=0), 3, boxes=1).estimate()
    assert held_out.to_dict()["recall"]["value"] is None
    assert "no fold gave a model" in held_out_sentence(held_out)


def test_a_final_model_far_worse_than_the_folds_is_pointed_out():
    X, _ = noise_table()
    problem = Problem(X, X[:, 0] > 0.7)
    final = solve(Problem(X, X[:, 0] > 0.7, only_below="x0"), 1)
    assert problem.score(problem.make_boxes([[Interval(0, 0.7)]])).loss < final.loss
    assert "may flatter" in held_out_sentence(validate(problem, final, 2, boxes=1, time_limit=None))


def test_the_estimate_pools_the_folds_and_the_spread_skips_undefined_ones():
    table, _ = describe_held_out(HeldOut((Counts(3, 1, 1, 9), Counts(1, 3, 3, 7), Counts(0, 0, 4, 10))))
    assert table.rows[0] == ("Recall", "33.3%", "-", "0%", "75.0%")
    assert table.rows[1] == ("Precision", "50.0%", "-", "25.0%", "75.0%")


def test_rules_on_a_date_get_a_caveat_about_later_rows():
    days = np.arange(60)
    X = pd.DataFrame({"seen": pd.date_range("2024-01-01", periods=60), "load": days % 7})
    assert "The rules use the date 'seen'" in held_out_sentence(estimate(Problem(X, days > 45)))
    assert "date" not in held_out_sentence(estimate(Problem(X, X["load"] == 6)))
