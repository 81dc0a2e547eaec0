from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from boxopt import Interval, LevelSet, Problem
from boxopt.search import finishing
from boxopt.search.finishing import finish
from tests.support.problems import random_boxes, random_problem, random_requirements


def simpler_models(model):
    """Every model with one box, face or level fewer."""
    boxes = list(model)
    for position, box in enumerate(boxes):
        others = boxes[:position] + boxes[position + 1 :]
        yield model.with_boxes(others)
        for condition in box:
            rest = [other for other in box if other is not condition]
            yield model.with_boxes([*others, rest])
            if isinstance(condition, LevelSet) and len(condition.levels) > 1:
                for level in condition.levels:
                    fewer = tuple(other for other in condition.levels if other != level)
                    yield model.with_boxes([*others, [*rest, replace(condition, levels=fewer)]])
            elif condition.n_conditions == 2:
                yield model.with_boxes([*others, [*rest, replace(condition, lower=-np.inf)]])
                yield model.with_boxes([*others, [*rest, replace(condition, upper=np.inf)]])


@pytest.mark.parametrize("seed", range(80))
def test_nothing_redundant_is_left_and_nothing_gets_worse(seed):
    problem = random_problem(seed, n_rows=30, n_features=3, most_positives=15)
    start = random_boxes(problem, seed)
    finished = finish(problem, start)
    loss = problem.score(finished).loss
    assert loss <= problem.score(start).loss + 1e-9
    assert all(problem.score(simpler).loss > loss for simpler in simpler_models(finished))


@pytest.mark.parametrize("seed", range(80))
def test_requirements_that_held_still_hold(seed):
    problem = random_problem(seed, n_rows=30, most_positives=15, **random_requirements(seed))
    start = random_boxes(problem, seed)
    assert set(problem.broken_requirements(finish(problem, start))) <= set(problem.broken_requirements(start))


@pytest.mark.parametrize("seed", range(40))
def test_keeping_the_shape_keeps_every_prediction(seed):
    problem = random_problem(seed, n_rows=30, n_features=3)
    start = random_boxes(problem, seed)
    finished = finish(problem, start, keep_shape=True)
    flagged = problem.contains(start).any(axis=0)
    assert np.array_equal(problem.contains(finished).any(axis=0), flagged)
    assert all((problem.contains(model).any(axis=0) != flagged).any() for model in simpler_models(finished))


def test_a_face_sits_midway_to_the_nearest_negative_that_it_alone_keeps_out():
    table = pd.DataFrame({"a": [10.137, 12.9, 9.9, 2.21, 11], "b": [1, 1, 9, 1, 9]})
    problem = Problem(table, [1, 1, 0, 0, 0])
    hull = problem.boxes_from_bounds([10.137, 1], [12.9, 1])
    assert finish(problem, hull).rules() == ["a ≥ 6 and b ≤ 5"]


def test_dates_end_on_whole_days_and_presence_is_named():
    days = pd.to_datetime(["2024-01-04", "2024-01-05", "2024-01-06"])
    problem = Problem(pd.DataFrame({"day": days, "x": [1, 1, None]}), [0, 1, 0])
    start = problem.make_boxes([[Interval(0, problem.X[1, 0]), Interval(1, 1, 1)]])
    assert finish(problem, start).rules() == ["day ≥ 2024-01-05 and x is not missing"]


def test_a_veto_keeps_what_it_asks_for():
    problem = Problem([[1, 5], [2, 5], [3, 5]], [0, 1, 0])
    hull = problem.boxes_from_bounds([2, 5], [2, 5])
    assert finish(problem, hull, accepts=lambda boxes: 1 in boxes.used_features).used_features == (0, 1)


def test_the_work_grows_only_in_line_with_the_faces_and_levels(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(900, 300))).assign(kind=[f"k{row // 3}" for row in range(900)])
    y = np.arange(900) % 3 == 0
    problem = Problem(table.rename(columns=str), y & (np.arange(900) < 450))
    wide = [Interval(feature, -9, 9) for feature in range(300)]
    start = problem.make_boxes([[*wide, LevelSet(300, tuple(table.kind[:600]))]])
    asked, passing = [], finishing._Finisher.passing
    monkeypatch.setattr(finishing._Finisher, "passing", lambda *pair: asked.append(pair[1]) or passing(*pair))
    finished = finish(problem, start)
    assert (finished.used_features, finished.n_conditions) == ((300,), 150)
    assert sum(part.n_conditions for part in asked) < 20 * start.n_conditions
