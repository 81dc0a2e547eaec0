"""The search by conditions, alone and without a start, against enumerations and the other search."""

import copy
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from boxopt import Problem
from boxopt.requirements import LinearTerms
from boxopt.runtime.deadline import Deadline
from boxopt.search import by_conditions
from boxopt.search import face_table as building
from boxopt.search.evaluator import SideConstraints
from boxopt.search.grid import Grid
from boxopt.search.native import Searches
from boxopt.search.task import SearchTask
from boxopt.testing import brute_force
from tests.support.enumeration import least_loss, plain_loss, tiny_problem
from tests.support.problems import awkward_problem, random_problem, random_requirements, rich_problem

NEVER = Deadline.after(None)


def seed_ranges(end, step=250):
    slow = (range(first, min(first + step, end)) for first in range(24, end, step))
    return pytest.mark.parametrize(
        "seeds", [range(24), *(pytest.param(seeds, marks=pytest.mark.slow) for seeds in slow)], ids=str
    )


def small_case(seed):
    required = random_requirements(seed) if seed % 2 else {}
    if seed % 5 == 0:
        required["max_flagged"] = [0.3, 4, 0.6][seed // 5 % 3]
    make = [random_problem, rich_problem, rich_problem, awkward_problem][seed // 2 % 4]
    n_boxes = 1 + seed % 3
    # Free conditions in several boxes have millions of structures, even on a tiny table.
    if n_boxes == 3 or (n_boxes == 2 and make is rich_problem):
        required.setdefault("max_conditions", 3 + seed // 8 % 3)
    return make(seed, **required), n_boxes


def optimum(problem, n_boxes, max_conditions=math.inf):
    capped, cap = copy.copy(problem), problem.requirements.max_conditions
    if max_conditions < (math.inf if cap is None else cap):
        capped.requirements = replace(problem.requirements, max_conditions=max_conditions)
    best = brute_force(capped, n_boxes)
    return math.inf if best is None else problem.score(best).loss


def new_search(problem, n_boxes, threads=1, gap=0.0, side=None):
    return Searches(SearchTask(Grid.of(problem, None, side), n_boxes, None, NEVER, gap, threads))


def run_to_the_end(searches):
    while not searches.sizes.has_ended:
        searches.sizes.advance(NEVER, searches.task.threads)
    return searches


def use_bins(monkeypatch, n_bins):
    """With few bins, even a tiny table has thresholds and levels whose sets are not stored."""
    monkeypatch.setattr(building, "_MAX_STORED_LEVELS", min(n_bins, 32))
    monkeypatch.setattr(building, "_MIN_BINS", min(n_bins, 12))
    monkeypatch.setattr(building, "MAX_BINS", n_bins)


def bound_substructures(monkeypatch, always=True):
    """A tiny table is searched before they would be worth bounding."""
    monkeypatch.setattr(by_conditions, "_PROBE_WORK", 1 if always else 1e9)
    monkeypatch.setattr(by_conditions, "_NODES_PER_SUBSTRUCTURE", 0 if always else 1e9)


@seed_ranges(2000)
def test_it_equals_brute_force_on_one_thread_and_on_two(seeds, monkeypatch):
    for seed in seeds:
        problem, n_boxes = small_case(seed)
        expected = optimum(problem, n_boxes)
        for threads in (1, 2):
            use_bins(monkeypatch, [1, 256][(seed // 8 + threads) % 2])
            bound_substructures(monkeypatch, (seed // 16 + threads) % 2)
            searches = run_to_the_end(new_search(problem, n_boxes, threads))
            assert searches.is_proved, seed
            assert searches.loss_bound <= expected, seed
            assert searches.incumbent.loss == pytest.approx(expected, abs=problem.tolerance), seed
            if expected < math.inf:
                boxes = searches.incumbent.feasible
                assert boxes.n_boxes <= n_boxes and not problem.broken_requirements(boxes), seed


@seed_ranges(200)
@pytest.mark.slow
def test_every_bound_is_true_wherever_it_stops(seeds, monkeypatch):
    bound_substructures(monkeypatch)
    n_cut = 0
    for seed in seeds:
        problem, n_boxes = small_case(seed)
        gap, best = [0, 0, 0.3][seed % 7 % 3], optimum(problem, n_boxes)
        searches = new_search(problem, n_boxes, 1 + seed % 2, gap)
        sizes = searches.sizes
        while not sizes.has_ended and sizes.size <= 3:
            n_cut += not sizes.advance(NEVER, searches.task.threads, max_work=sizes.work)
            assert searches.loss_bound <= best, seed
        for size, bound in enumerate(sizes.bounds):
            expected = optimum(problem, n_boxes, size)
            assert bound <= expected, seed
            assert bound >= (1 - gap) * expected - problem.tolerance, seed
    assert n_cut > len(seeds)


@seed_ranges(150)
def test_substructures_never_rule_out_the_best_model(seeds, monkeypatch):
    """They trim most when the loss to beat is just above the optimum, which the plain search gives."""
    n_nodes = np.zeros(2)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(150, 3)).round(1), columns=list("abc"))
        X["t"] = rng.choice(list("pqrs"), 150)
        y = (X.a * X.b > 0.5) | (X.t.isin(["p", "q"]) & (X.c > 0.7)) | (rng.random(150) < 0.05)
        X = X.mask(rng.random(X.shape) < [0, 0.1][seed % 2])
        costs = {"box_cost": seed % 3 * 0.4, "condition_cost": seed // 3 % 2 * 0.3}
        weights = rng.lognormal(size=150) if seed % 4 == 3 else None
        problem = Problem(X, y, sample_weight=weights, max_conditions=3 + seed // 6 % 2, **costs)
        use_bins(monkeypatch, [3, 256][seed // 12 % 2])
        best = math.inf
        for always in (False, True):
            bound_substructures(monkeypatch, always)
            searches = new_search(problem, 2 + seed % 5 // 2, 1 + seed // 2 % 2)
            searches.incumbent.loss = min(searches.incumbent.loss, best + 1e-3)
            n_nodes[int(always)] += run_to_the_end(searches).n_nodes
            assert searches.incumbent.loss == pytest.approx(best) or not always, seed
            best = searches.incumbent.loss
    assert n_nodes[1] < n_nodes[0]


def random_terms(problem, rng, slack):
    per_row = rng.integers(-3, 4, problem.n_rows) * (rng.random(problem.n_rows) < 0.7) * 1.0
    return LinearTerms(per_row, rng.choice([0, 0, 1.0]), rng.choice([0, 0, 0.5]), -slack)


@seed_ranges(90)
@pytest.mark.slow
def test_side_constraints_of_both_signs_equal_an_enumeration(seeds, monkeypatch):
    for seed in seeds:
        use_bins(monkeypatch, [1, 256][seed // 2 % 2])
        problem, rng, n_boxes = tiny_problem(seed), np.random.default_rng(seed), 1 + (seed % 4 > 0)
        limits = [random_terms(problem, rng, rng.integers(-3, 4) + 0.25) for _ in range(rng.integers(3))]
        if seed % 5 == 0:
            limits.append(LinearTerms(rng.integers(3, size=problem.n_rows) * 1.0, 0.0, 0.0, -4.25))
        side = SideConstraints(tuple(limits), random_terms(problem, rng, 0) if seed % 3 == 1 else None)

        def loss(lengths, inside, side=side, problem=problem):
            model = inside.any(axis=0), len(lengths), sum(lengths)
            if any(limit.value(*model) > 0 for limit in side.limits):
                return None
            return side.loss.value(*model) if side.loss else plain_loss(problem, *model)

        expected = least_loss(problem, n_boxes, loss)
        searches = run_to_the_end(new_search(problem, n_boxes, 1 + seed % 2, side=side))
        assert searches.is_proved, seed
        assert searches.incumbent.loss == pytest.approx(math.inf if expected is None else expected), seed


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_the_search_by_positives_beyond_one_block(seed, monkeypatch):
    use_bins(monkeypatch, [3, 20, 256][seed % 3])
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(700, 3)).round(2)
    y = np.abs(X[:, 0]) + X[:, 1] + 0.5 * rng.normal(size=700) > 2.3
    weights = [None, rng.lognormal(size=700), rng.integers(1, 9, 700), 10.0 ** rng.integers(4, size=700)]
    required = [{}, {"min_recall": 0.95}, {"min_precision": 0.8}][seed // 4]
    X[rng.random(X.shape) < 0.05] = np.nan
    problem = Problem(X, y, sample_weight=weights[seed % 4], max_conditions=3, **required)
    ours, theirs = run_to_the_end(new_search(problem, 2, threads=2)), new_search(problem, 2)
    theirs.made_tree().run(NEVER)
    assert ours.is_proved and theirs.is_proved
    assert ours.incumbent.loss == pytest.approx(theirs.incumbent.loss, abs=problem.tolerance)


def test_a_condition_cost_bounds_the_longer_models():
    X = np.random.default_rng(0).random((400, 4))
    problem = Problem(X, (X[:, 0] > 0.7) & (X[:, 1] > 0.7), condition_cost=2, box_cost=1)
    searches = new_search(problem, 5)
    searches.sizes.advance(NEVER, 1)
    assert searches.loss_bound == 1 + 2 * 2 and not searches.is_proved
    assert run_to_the_end(searches).is_proved
    assert searches.incumbent.feasible.n_conditions == len(searches.sizes.bounds) - 1 == 2
