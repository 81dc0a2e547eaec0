"""Polishing by swaps, against brute force."""

import numpy as np
import pytest

from boxopt import Problem
from boxopt.runtime.deadline import Deadline
from boxopt.search.face_table import FaceTable
from boxopt.search.grid import Grid
from boxopt.search.swaps import SwapSearch
from boxopt.testing import brute_force
from tests.support.problems import random_problem, random_requirements, rich_problem

NEVER = Deadline.after(None)


def swap_search(problem, n_boxes, threads=1):
    return SwapSearch(FaceTable(Grid.of(problem), threads, NEVER), n_boxes, seed=0)


@pytest.mark.slow
def test_its_models_are_feasible_and_nearly_always_optimal():
    n_feasible = n_optimal = 0
    for seed in range(60):
        required = random_requirements(seed) | {"max_conditions": 1 + seed % 4}
        required |= {"max_flagged": 0.4} if seed % 5 == 0 else {}
        problem = (rich_problem if seed % 2 else random_problem)(seed, **required)
        swaps, best = swap_search(problem, 2), brute_force(problem, 2)
        swaps.advance(NEVER, 100)
        if (found := swaps.best()) is not None:
            assert found.n_boxes <= 2 and not problem.broken_requirements(found), seed
            assert problem.score(found).loss <= swaps.best_loss + 1e-9, seed
        if best is not None and best.n_conditions:
            n_feasible += 1
            n_optimal += found is not None and problem.score(found).loss <= problem.score(best).loss + 1e-9
    assert n_optimal >= 0.95 * n_feasible > 25


@pytest.fixture
def planted():
    X = np.random.default_rng(0).random((5000, 6))
    return Problem(X, ((X[:, 0] > 0.8) & (X[:, 1] < 0.3)) | (X[:, 2] > 0.97), max_conditions=3)


def test_a_full_model_can_swap_all_its_conditions(planted):
    swaps = swap_search(planted, 2)
    wrong = Problem(planted.X, (planted.X[:, 3:] > 0.3).all(axis=1), max_conditions=3)
    start = swap_search(wrong, 1)
    start.advance(NEVER, 20)
    assert start.best().used_features == (3, 4, 5)
    swaps.start_from(planted.make_boxes(start.best()))
    swaps.advance(NEVER, 50)
    assert planted.score(swaps.best()).loss == 0


def test_the_number_of_threads_does_not_change_the_result():
    rng = np.random.default_rng(0)
    problem = Problem(rng.random((800, 5)), rng.random(800) < 0.2, condition_cost=2)
    searches = [swap_search(problem, 4, threads) for threads in (1, 2)]
    for each in searches:
        each.advance(NEVER, 30)
    assert searches[0].best() == searches[1].best()
