"""The native solver with the search by positives alone, against brute force and HiGHS."""

import itertools
import os
import signal
from functools import partial

import numpy as np
import pytest

import boxopt
from boxopt import InputError, Problem
from boxopt.runtime.deadline import Deadline
from boxopt.search import face_table as building
from boxopt.search import native as search
from boxopt.search.by_positives import driver, parallel
from boxopt.search.by_positives import tables as sampling
from boxopt.search.by_positives.tables import make_tables
from boxopt.search.grid import Grid
from boxopt.search.task import SearchTask
from boxopt.testing import brute_force
from tests.support.problems import random_problem, random_requirements, rich_problem
from tests.support.work_clock import WorkClock

SLOW_SEEDS = [range(first, min(first + 250, 2000)) for first in range(30, 2000, 250)]
solve = partial(boxopt.solve, time_limit=None)


def small_case(seed):
    requirements = random_requirements(seed) if seed % 2 else {}
    shape = {"n_rows": 12 + seed % 7, "n_features": 2 + seed % 5 // 3, "most_positives": 8}
    problem, n_boxes = random_problem(seed, **shape, **requirements), 1 + seed % 3
    best = brute_force(problem, n_boxes)
    return problem, n_boxes, best and problem.score(best).loss


def noisy_problem(seed, n_rows, n_features, **settings):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)).round(2)
    y = (np.abs(X[:, 0]) + X[:, 1] + rng.normal(size=n_rows) * 0.7 > 2.2).astype(int)
    return Problem(X, y, **settings)


def search_without_start(
    problem, n_boxes, threads=1, gap=0.0, deadline=None, report=lambda loss, bound: None
):
    """With no start, so that no heuristic can hide a fault."""
    deadline = deadline or Deadline.after(None)
    return search.search(SearchTask(Grid.of(problem), n_boxes, None, deadline, gap, threads, 0, report))


@pytest.fixture(autouse=True)
def no_search_by_conditions(monkeypatch):
    """Leave no memory for the other search's table, so that it cannot hide a fault."""
    boxopt.solve(Problem([[0], [1]], [0, 1]), 1)
    monkeypatch.setattr(building, "_MAX_BYTES", 0)


@pytest.fixture
def low_thresholds(monkeypatch):
    """Make even tiny searches use threads, rising bounds and a growing stack."""
    monkeypatch.setattr(parallel, "_MIN_NODES_FOR_THREADS", 0)
    monkeypatch.setattr(parallel, "_INITIAL_STACK_HEIGHT", 2)
    monkeypatch.setattr(driver, "_FIRST_PROOF_NODES", 3)
    monkeypatch.setattr(driver, "_PROOF_NODES_PER_BOUND_NODE", 1)


@pytest.mark.parametrize(
    "seeds", [range(30), *(pytest.param(seeds, marks=pytest.mark.slow) for seeds in SLOW_SEEDS)], ids=str
)
def test_it_equals_brute_force_and_no_bound_is_too_high(seeds, request):
    cases = {seed: small_case(seed) for seed in seeds}
    for threads, (seed, (problem, n_boxes, optimum)) in itertools.product((1, 2), cases.items()):
        if threads == 2:
            request.getfixturevalue("low_thresholds")
        bounds = []
        outcome = search_without_start(
            problem, n_boxes, threads, report=lambda _, bound, seen=bounds: seen.append(bound or 0)
        )
        assert outcome.report.stopped_by == "proof", seed
        assert outcome.infeasible == (optimum is None), seed
        if optimum is not None:
            assert not problem.broken_requirements(outcome.boxes), seed
            assert outcome.boxes.n_boxes <= n_boxes, seed
            assert problem.score(outcome.boxes).loss == pytest.approx(optimum, abs=problem.tolerance), seed
            assert (
                optimum - problem.tolerance <= outcome.loss_bound <= max(bounds) + 1e-12 <= optimum + 1e-9
            ), seed


@pytest.mark.slow
@pytest.mark.usefixtures("low_thresholds")
def test_an_early_stop_leaves_a_valid_bound():
    n_stopped = 0
    for seed, n_reports in itertools.product(range(120), (2, 4)):
        problem, n_boxes, optimum = small_case(seed)
        deadline, reports = Deadline.after(None), itertools.count(1)

        def stop_soon(*_, deadline=deadline, reports=reports, n_reports=n_reports):
            if next(reports) >= n_reports:
                deadline.interrupt()

        outcome = search_without_start(problem, n_boxes, 2, deadline=deadline, report=stop_soon)
        n_stopped += outcome.report.stopped_by == "interrupt"
        if optimum is not None:
            assert not outcome.infeasible
            assert outcome.loss_bound <= optimum + 1e-9, seed
    assert n_stopped > 50


@pytest.mark.slow
def test_the_result_is_within_the_gap():
    for seed in range(0, 300, 2):
        problem, n_boxes, optimum = small_case(seed)
        outcome = search_without_start(problem, n_boxes, gap=0.3)
        assert (
            0.7 * problem.score(outcome.boxes).loss - problem.tolerance
            <= outcome.loss_bound
            <= optimum + 1e-9
        )


@pytest.mark.slow
def test_a_search_on_a_sample_bounds_the_whole_problem(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_RANKS", 120)
    reasons = set()
    for seed in range(200):
        problem, n_boxes, optimum = small_case(seed)
        outcome = search_without_start(problem, n_boxes)
        reasons.add(outcome.report.stopped_by)
        if optimum is not None:
            assert not outcome.infeasible
            assert outcome.loss_bound <= optimum + 1e-9, seed
            if outcome.report.stopped_by == "proof":
                assert problem.score(outcome.boxes).loss == pytest.approx(optimum, abs=problem.tolerance), (
                    seed
                )
    assert reasons == {"proof", "solver_limit"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_rows", "n_boxes", "settings"),
    [
        (900, 1, {}),
        (700, 1, {"condition_cost": "auto", "sample_weight": np.random.default_rng(0).lognormal(size=700)}),
        (150, 1, {"max_conditions": 2, "min_recall": 0.8}),
        (45, 2, {"box_cost": 0.3, "condition_cost": 0.1, "negative_weight": 1}),
    ],
)
def test_it_agrees_with_highs_beyond_brute_force(n_rows, n_boxes, settings):
    problem = noisy_problem(1, n_rows, 3, **settings)
    ours, theirs = (
        solve(problem, n_boxes, solver=solver, warm_start=start)
        for solver, start in (("native", "none"), ("highs", "polished"))
    )
    assert ours.status == theirs.status == "optimal"
    assert ours.loss == pytest.approx(theirs.loss, abs=theirs.tolerance)


def test_more_positives_than_one_block_holds():
    rng = np.random.default_rng(0)
    x = rng.permutation(3000)
    y = rng.random(3000) < np.where((x > 1000) & (x < 2200), 0.8, 0.05)
    problem = Problem(np.column_stack([x, -x]), y)
    gains = np.cumsum(np.where(y, 1, -problem.negative_weight)[np.argsort(x)])
    best_interval = (gains - np.minimum.accumulate(np.minimum(gains, 0))).max()
    assert search_without_start(problem, 1, threads=2).loss_bound == pytest.approx(y.sum() - best_interval)


def test_two_threads_share_a_long_search_and_agree_with_one():
    problem = noisy_problem(2, 400, 4)
    alone, shared = (search_without_start(problem, 2, threads) for threads in (1, 2))
    assert shared.report.nodes > 10_000
    assert problem.score(shared.boxes).loss == pytest.approx(problem.score(alone.boxes).loss)


@pytest.mark.parametrize("n_boxes", [1, 2])
def test_the_cache_of_induced_negatives_changes_no_node(monkeypatch, n_boxes):
    problem, nodes = noisy_problem(2, 300, 3), set()
    for n_spare in (0, 4, 50):
        monkeypatch.setattr(parallel, "_MAX_SPARE_ENTRIES", n_spare)
        grid = Grid.of(problem)
        examples, never = sampling.choose_examples(grid, n_boxes, None, 0), Deadline.after(None)
        searcher = parallel.ParallelSearch(make_tables(grid, *examples, 0, never)[0], n_boxes, 1)
        searcher.advance(searcher.new_pass(problem.total_positive), never, np.inf, lambda: None)
        nodes.add((searcher.n_nodes, searcher.best_loss))
    [(n_nodes, _)] = nodes
    assert n_nodes > 100


def test_threads_are_held_to_a_budget_of_memory(monkeypatch):
    problem, made, new_worker = noisy_problem(2, 400, 3), [], parallel.ParallelSearch._new_worker
    monkeypatch.setattr(
        parallel.ParallelSearch, "_new_worker", lambda self: made.append(self) or new_worker(self)
    )
    plenty = search_without_start(problem, 1, threads=8)
    assert len(made) == 8
    grid = Grid.of(problem)
    words_each = grid.n_positives * (grid.n_examples - grid.n_positives) / 64
    monkeypatch.setattr("boxopt.runtime.jit._MAX_WORDS", 3.5 * words_each)
    assert search_without_start(problem, 1, threads=8).loss_bound == pytest.approx(plenty.loss_bound)
    assert len(made) == 8 + 3


@pytest.mark.parametrize("required", [{}, {"min_recall": 1, "max_conditions": 1, "max_false_alarms": 0}])
def test_far_more_boxes_than_positives_cost_nothing(required):
    problem = random_problem(3, **required)
    result, best = solve(problem, 10**12, solver="Auto"), brute_force(problem, 6)
    assert result.max_boxes == 10**12
    assert result.status == ("infeasible" if best is None else "optimal")
    assert result.loss == (best and pytest.approx(problem.score(best).loss))


@pytest.mark.slow
def test_the_bound_rises_and_ctrl_c_keeps_it(monkeypatch):
    def interrupt_at_the_third_bound(point):
        bounds.add(point.loss_bound or 0)
        if len(bounds) == 4:
            bounds.add(-1)
            os.kill(os.getpid(), signal.SIGINT)

    WorkClock(monkeypatch)
    bounds = set()
    problem = noisy_problem(3, 1500, 8)
    result = solve(
        problem, 3, warm_start="fast", time_limit=60, threads=1, on_progress=interrupt_at_the_third_bound
    )
    assert (result.status, result.solver_report.stopped_by) == ("feasible", "interrupt")
    assert max(bounds) <= result.loss_bound < result.loss == problem.score(result.boxes).loss


@pytest.mark.slow
def test_out_of_reach_of_a_proof_it_improves_the_model(monkeypatch):
    WorkClock(monkeypatch)
    problem = noisy_problem(3, 1500, 8)
    result = solve(problem, 4, solver="native", warm_start="fast", time_limit=3, threads=1)
    assert (result.status, result.solver_report.stopped_by) == ("feasible", "time_limit")
    assert result.loss < 0.8 * result.fast_boxes.loss


@pytest.mark.slow
def test_auto_takes_it_where_it_applies_and_says_so():
    problem = random_problem(0)
    plain, with_formulation = solve(problem, 1), solve(problem, 1, "paper")
    assert (plain.solver, plain.formulation, with_formulation.solver) == ("native", None, "highs")
    assert "Solver auto chose native." in plain.notes
    assert any("native cannot run a Pyomo formulation" in note for note in with_formulation.notes)


@pytest.mark.parametrize(
    "asked", [{"formulation": "paper"}, {"options": {"presolve": "off"}}, {"write_model": "m.lp"}]
)
def test_it_names_the_solver_for_what_it_cannot_do(asked):
    with pytest.raises(InputError, match=r"native solver cannot .*highs can"):
        solve(random_problem(0), 1, solver="native", **asked)


@pytest.mark.parametrize("column", [[1.0] * 4, [np.nan] * 4, [np.inf, -np.inf, np.inf, 0.0]])
def test_features_that_offer_little_or_nothing(column):
    problem = Problem(np.array(column)[:, None], [1, 0, 1, 0], negative_weight=0.5)
    result = solve(problem, 2, solver="native", warm_start="none")
    assert (result.status, result.loss) == ("optimal", problem.score(brute_force(problem, 2)).loss)


@pytest.mark.slow
def test_polishing_counts_the_boxes_where_fast_boxes_finds_nothing(monkeypatch):
    """Each box uses features of its own among many, and stray positives stretch every cluster."""
    rng = np.random.default_rng(0)
    X = rng.random((6000, 20))
    y = (np.abs(X[:, :4] - 0.5) < 0.06).reshape(-1, 2, 2).all(axis=2).any(axis=1) | (rng.random(6000) < 0.004)
    WorkClock(monkeypatch)
    result = solve(Problem(X, y, condition_cost="auto"), "auto", solver="auto", time_limit=1, threads=1)
    assert result.max_boxes == result.boxes.n_boxes == 2
    assert result.boxes.used_features == (0, 1, 2, 3)
    assert any("polishing chose the number of boxes: 2" in note for note in result.notes)


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 600), marks=pytest.mark.slow)], ids=str)
def test_it_equals_brute_force_with_every_kind_of_condition(seeds):
    for seed in seeds:
        problem, n_boxes = rich_problem(seed, **(random_requirements(seed) if seed % 3 else {})), 1 + seed % 2
        best, outcome = brute_force(problem, n_boxes), search_without_start(problem, n_boxes)
        assert outcome.infeasible == (best is None), seed
        if best is not None:
            assert not problem.broken_requirements(outcome.boxes), seed
            losses = [problem.score(outcome.boxes).loss, outcome.loss_bound]
            assert losses == pytest.approx([problem.score(best).loss] * 2, abs=1e-4), seed
