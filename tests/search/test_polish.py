import numpy as np
import pytest

from boxopt import Problem
from boxopt.runtime.deadline import Deadline
from boxopt.search.annealing import polish
from boxopt.search.grid import Grid
from boxopt.testing import brute_force
from tests.support.problems import random_boxes, random_problem, random_requirements


@pytest.mark.parametrize("seed", range(30))
def test_it_is_never_worse_than_its_start_even_with_no_time(seed):
    problem = random_problem(seed, n_rows=60, n_features=4, most_positives=25)
    start = random_boxes(problem, seed)
    for deadline in (None, Deadline.after(0)):
        polished = polish(Grid.of(problem), start, 3, deadline=deadline, effort=0.01)
        assert polished.n_boxes <= 3
        assert problem.score(polished).loss <= problem.score(start).loss


def test_a_seed_gives_the_same_model_twice():
    grid = Grid.of(random_problem(1, n_rows=300, n_features=5, most_positives=90))
    assert polish(grid, None, 3, seed=4, effort=0.02) == polish(grid, None, 3, seed=4, effort=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("with_requirements", "min_share"), [(False, 0.98), (True, 0.93)])
def test_it_nearly_always_finds_the_optimum_of_a_small_problem(with_requirements, min_share):
    found = []
    for seed in range(200):
        problem = random_problem(seed, **(random_requirements(seed) if with_requirements else {}))
        n_boxes = 1 + seed % 2
        if (best := brute_force(problem, n_boxes)) is not None:
            polished = polish(Grid.of(problem), None, n_boxes, seed=seed)
            is_optimal = problem.score(polished).loss <= problem.score(best).loss + 1e-9
            found.append(is_optimal and not problem.broken_requirements(polished))
    assert sum(found) >= min_share * len(found)


def test_a_tall_table_is_searched_on_a_sample_and_then_whole(monkeypatch):
    monkeypatch.setattr("boxopt.search.annealing._SAMPLED_NEGATIVES", 200)
    X = np.random.default_rng(0).random((5000, 4))
    problem = Problem(X, (X[:, 0] > 0.8) & (X[:, 2] < 0.2), condition_cost=0.1)
    assert problem.score(polish(Grid.of(problem), None, 2, effort=0.01)).loss == pytest.approx(0.2)
