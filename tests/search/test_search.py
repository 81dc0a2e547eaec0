"""Both searches together through `solve`: partial proofs, the time limit, and stopping by counted work."""

import json
import os
import signal

import numpy as np
import pandas as pd
import pytest

from boxopt import Problem, SparseBoxesClassifier, solve
from boxopt.cli import main
from boxopt.runtime import deadline
from boxopt.search import native as work_limit
from boxopt.solving import starting
from tests.support.work_clock import WorkClock


def noisy_table(n_rows=1500, n_features=6):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n_rows, n_features)).round(1)
    return X, np.abs(X[:, :4]).sum(axis=1) + X[:, 4] + rng.normal(size=n_rows) > 5


def least_with_two_conditions(problem):
    """By matrix products over every pair of thresholds."""
    passes = np.vstack([sign * x >= np.unique(sign * x)[:, None] for x in problem.X.T for sign in (1, -1)])
    gains = np.where(problem.y, 1, -problem.negative_weight)
    alone, both = passes @ gains, (passes * gains) @ passes.T
    either = alone[:, None] + alone - both
    best = max(
        alone.max() - problem.condition_cost, max(both.max(), either.max()) - 2 * problem.condition_cost
    )
    return problem.total_positive - best


@pytest.mark.parametrize("threads", [1, 2])
def test_a_cap_is_proved_on_a_table_with_many_positives(threads):
    problem = Problem(*noisy_table(), max_conditions=2)
    result = solve(problem, 3, time_limit=None, threads=threads, warm_start="none")
    assert (result.status, result.proved_conditions) == ("optimal", 2)
    assert result.loss == pytest.approx(least_with_two_conditions(problem))


@pytest.mark.slow
@pytest.mark.parametrize("warm_start", ["none", "polished"])
def test_a_time_limit_is_used_in_full_and_leaves_a_true_partial_proof(warm_start, monkeypatch):
    problem = Problem(*noisy_table(), condition_cost=1)
    solve(problem, 1, time_limit="auto")
    WorkClock(monkeypatch)
    result = solve(problem, 5, time_limit=4, threads=1, warm_start=warm_start)
    assert (result.status, result.solver_report.stopped_by) == ("feasible", "time_limit")
    assert 3.9 < result.seconds < 4.4
    assert result.proved_conditions >= 2
    assert result.proved_conditions + 1 <= result.loss_bound < result.loss
    shorter = Problem(*noisy_table(), condition_cost=1, max_conditions=result.proved_conditions)
    assert result.loss <= solve(shorter, 5, time_limit=None, threads=1).loss + 1e-9


def test_ctrl_c_keeps_the_sizes_that_are_proved(monkeypatch):
    def interrupt_after_two_sizes(point):
        if point.loss_bound == 3 and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGINT))

    sent, problem = [], Problem(*noisy_table(), condition_cost=1)
    # On a real clock, a stall can let the other search pass that bound first.
    WorkClock(monkeypatch)
    result = solve(
        problem, 5, time_limit=None, threads=1, warm_start="none", on_progress=interrupt_after_two_sizes
    )
    assert (result.solver_report.stopped_by, result.proved_conditions) == ("interrupt", 2)
    assert result.loss == pytest.approx(least_with_two_conditions(problem))


def test_auto_gives_the_same_result_whatever_the_threads_and_the_clock(monkeypatch):
    class SlowClock:
        now = 0.0

        def monotonic(self):
            self.now += 100
            return self.now

    first = SparseBoxesClassifier(threads=2).fit(*noisy_table()).result_
    monkeypatch.setattr(deadline, "time", SlowClock())
    second = SparseBoxesClassifier(threads=1).fit(*noisy_table()).result_
    assert first.solver_report.stopped_by == "work_limit"
    assert first.proved_conditions >= 2 and first.next_proof_seconds > 0
    for name in ("boxes", "loss_bound", "proved_conditions", "solver_report"):
        assert getattr(first, name) == getattr(second, name)


def test_rounding_withdraws_what_it_breaks():
    X = np.arange(1000.0, 1100)[:, None]
    result = solve(Problem(X, X[:, 0] > 1054, condition_cost=1), 1, digits=3)
    assert result.rounding_cost > 0 and result.proved_conditions == 0


@pytest.mark.slow
def test_fit_says_what_is_proved_and_what_more_time_would_prove(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(work_limit, "_QUICK_WORK", 1)
    monkeypatch.setattr(work_limit, "_WORK_PER_TEST", 0)
    X, y = noisy_table(6000, 12)
    pd.DataFrame(X).add_prefix("x").assign(label=y.astype(int)).to_csv(tmp_path / "t.csv", index=False)
    assert main(["fit", str(tmp_path / "t.csv"), "--folds", "0"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "No rules with 2 conditions or fewer do better on this table." in text
    assert "would probably extend the proof to 3 conditions." in text
    assert main(["fit", str(tmp_path / "t.csv"), "--folds", "0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["proved_conditions"] == 2


@pytest.mark.parametrize(("n_features", "solver"), [(2, "native"), (8, "highs")])
def test_long_rules_under_a_budget_on_a_few_rows_go_to_a_milp(n_features, solver):
    X = np.random.default_rng(0).random((12, n_features))
    result = solve(Problem(X, np.arange(12) < 5, max_flagged=4), 2)
    assert (result.status, result.solver, result.loss >= 1) == ("optimal", solver, True)


@pytest.mark.slow
def test_the_heuristics_find_a_rule_among_a_thousand_features(monkeypatch):
    X = np.random.default_rng(0).random((150, 1100))
    problem = Problem(
        X, (X[:, 700] > 0.5) & (X[:, 1050] < 0.5), condition_cost=1, only_above=[700], ignore=[3]
    )
    assert solve(problem, 3, time_limit="auto", stop_after="polished").boxes.used_features == (
        700,
        1050,
    )
    # The proof must not rest on the screen, even where that leaves out the best feature.
    monkeypatch.setattr(starting, "_best_gains", lambda problem, _: -np.arange(1100.0))
    result = solve(Problem(X, X[:, 1050] > 0.7, max_conditions=1), 1, time_limit="auto")
    assert (result.status, result.boxes.used_features, result.polished.loss > 0) == ("optimal", (1050,), True)


@pytest.mark.slow
@pytest.mark.parametrize("cost", [0, 1])
def test_the_heuristics_try_few_of_very_many_boxes(cost, monkeypatch):
    problem = Problem(*noisy_table(5000, 5), condition_cost=cost)
    solve(Problem([[0], [1]], [0, 1]), 1)
    WorkClock(monkeypatch)
    result = solve(problem, 100_000, time_limit=0.3, threads=1)
    assert result.max_boxes == 100_000
    assert 0 < result.fast_boxes.boxes.n_boxes <= 12 and 0 < result.polished.boxes.n_boxes <= 12
