"""Measures of a trajectory, against values worked by hand and by numerical integration."""

import math

import numpy as np
import pytest

from boxopt.experiments.statistics import distance, primal_integral, time_to_best, time_to_first
from boxopt.result import relative_gap


def trajectory(*points):
    return [
        {"seconds": seconds, "stage": "solving", "loss": loss, "loss_bound": 0} for seconds, loss in points
    ]


SEARCH = trajectory((0, None), (1, None), (2, 40), (3, 40), (5, 20), (7, 10.001), (8, 10), (9, 10))


def test_times_to_the_first_and_the_best_model():
    assert time_to_first(SEARCH) == 2
    assert time_to_best(SEARCH, 0) == 8
    assert time_to_best(SEARCH, 0.01) == 7


def test_a_perfect_model_at_once_is_a_model():
    assert time_to_first(trajectory((0, 0))) == 0
    assert time_to_best(trajectory((0, 3), (4, 0)), 0) == 4


@pytest.mark.parametrize("points", [[], trajectory((0, None), (4, None))], ids=["empty", "no-model"])
def test_without_a_model(points):
    assert time_to_first(points) is None
    assert time_to_best(points, 1e-6) is None
    assert primal_integral(points, 5, 30) == 30


@pytest.mark.parametrize(
    ("loss", "optimum", "expected"),
    [(40, 10, 0.75), (10, 10, 0), (0, 0, 0), (3, 0, 1), (-4, -5, 0.25), (2, -2, 2), (0, -1, math.inf)],
)
def test_distance(loss, optimum, expected):
    assert distance(loss, optimum) == expected


def test_the_gap_is_the_distance_plus_the_bounds_share():
    assert relative_gap(40, 6) == pytest.approx(distance(40, 10) + (10 - 6) / 40)


@pytest.mark.parametrize(
    ("best_loss", "horizon", "expected"),
    [
        (10, 20, 2 + 3 * 0.75 + 2 * 0.5),
        (10, 6, 2 + 3 * 0.75 + 1 * 0.5),
        (10, 1.5, 1.5),
        (10, math.inf, 2 + 3 * 0.75 + 2 * 0.5),
        (5, 20, 2 + 3 * 0.875 + 2 * 0.75 + 13 * 0.5),
        (0, 20, 20),
        (-10, 20, 20),
        (20, 20, 2 + 3 * 0.5),
    ],
)
def test_primal_integral_by_hand(best_loss, horizon, expected):
    points = trajectory((1, None), (2, 40), (5, 20), (7, 10))
    assert primal_integral(points, best_loss, horizon) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(20))
def test_primal_integral_against_a_riemann_sum(seed):
    rng = np.random.default_rng(seed)
    times, losses = np.sort(rng.uniform(0, 10, 6)), np.sort(rng.uniform(-5, 30, 6))[::-1]
    best, horizon = losses[-1] - rng.choice([0, 2]), rng.uniform(3, 15)
    moments = (np.arange(200_000) + 0.5) * horizon / 200_000
    heights = np.ones_like(moments)
    for since, loss in zip(times, losses, strict=True):
        heights[moments >= since] = min(1, (loss - best) / abs(loss))
    points = trajectory(*zip(times, losses, strict=True))
    assert primal_integral(points, best, horizon) == pytest.approx(heights.mean() * horizon, abs=1e-3)
