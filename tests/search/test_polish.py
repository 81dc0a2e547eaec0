import numpy as np
import pandas as pd
import pytest

from boxopt import Problem, SparseBoxesClassifier
from boxopt.runtime.deadline import Deadline
from boxopt.search.face_table import FaceTable
from boxopt.search.grid import Grid
from boxopt.search.polishing import THOROUGH, Polisher
from boxopt.testing import brute_force
from tests.support.problems import random_boxes, random_problem, random_requirements, rich_problem

NEVER = Deadline.after(None)


def polish(grid, start, n_boxes, seed=0, deadline=None, effort=1.0, table=None):
    """By annealing alone, unless there is a table."""
    polisher = Polisher(grid, table, n_boxes, seed)
    polisher.offer(start)
    polisher.run(deadline or NEVER, THOROUGH._replace(annealing=effort))
    return polisher.best


def swapped(problem, n_boxes, start=None, threads=1):
    grid = Grid.of(problem)
    return polish(grid, start, n_boxes, effort=0, table=FaceTable(grid, threads, NEVER))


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


@pytest.mark.slow
@pytest.mark.parametrize("moves", [swapped, lambda problem, n_boxes: polish(Grid.of(problem), None, n_boxes)])
def test_each_kind_of_move_nearly_always_meets_the_requirements_at_the_least_loss(moves):
    n_feasible = n_optimal = 0
    for seed in range(60):
        required = random_requirements(seed) | {"max_conditions": 1 + seed % 4}
        required |= {"max_flagged": 0.4} if seed % 5 == 0 else {}
        problem = (rich_problem if seed % 2 else random_problem)(seed, **required)
        found, best = moves(problem, 2), brute_force(problem, 2)
        if best is not None and best.n_conditions:
            is_feasible = found is not None and found.n_boxes <= 2 and not problem.broken_requirements(found)
            n_feasible += 1
            n_optimal += is_feasible and problem.score(found).loss <= problem.score(best).loss + 1e-9
    assert n_optimal >= 0.9 * n_feasible > 25


def test_a_full_model_can_swap_all_its_conditions():
    X = np.random.default_rng(0).random((5000, 6))
    planted = Problem(X, ((X[:, 0] > 0.8) & (X[:, 1] < 0.3)) | (X[:, 2] > 0.97), max_conditions=3)
    wrong = swapped(Problem(X, (X[:, 3:] > 0.3).all(axis=1), max_conditions=3), 1)
    assert wrong.used_features == (3, 4, 5)
    assert planted.score(swapped(planted, 2, planted.make_boxes(wrong))).loss == 0


def test_the_number_of_threads_does_not_change_the_result():
    rng = np.random.default_rng(0)
    problem = Problem(rng.random((800, 5)), rng.random(800) < 0.2, condition_cost=2)
    assert swapped(problem, 4, threads=1) == swapped(problem, 4, threads=2)


@pytest.mark.slow
@pytest.mark.parametrize(("n_planted", "required"), [(20, {}), (85, {}), (20, {"max_flagged": 0.11})])
def test_the_default_fit_recovers_a_planted_set_of_levels_as_one_box(n_planted, required):
    rng, levels = np.random.default_rng(0), np.array([f"level {n}" for n in range(100)])
    X = pd.DataFrame(
        {"x": rng.normal(1, size=50_000), "t": rng.choice(levels, 50_000), "u": rng.choice(levels, 50_000)}
    )
    y = (X["x"] > 1) & X["t"].isin(rng.choice(levels, n_planted, replace=False))
    model = SparseBoxesClassifier(**required).fit(X, y)
    assert (model.boxes_.n_boxes, model.boxes_.n_conditions) == (1, 1 + min(n_planted, 100 - n_planted))
    assert (model.predict(X) == y).all()
