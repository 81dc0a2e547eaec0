"""Measures and tests, against enumeration, numerical integration and values worked by hand."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from boxopt.errors import InputError
from boxopt.experiments import auh
from boxopt.experiments.statistics import (
    distance,
    holm,
    min_pairs,
    primal_integral,
    signed_rank_p,
    time_to_best,
    time_to_first,
)
from boxopt.result import relative_gap


@pytest.mark.parametrize("seed", range(40))
def test_auh_is_the_area_under_the_highest_chords(seed):
    random = np.random.default_rng(seed)
    points = random.random((random.integers(1, 12), 2))
    if seed % 2:
        # Repeated and collinear points, and points on the edges.
        points = np.round(points * 4) / 4
    corners = sorted(map(tuple, [*points, (0, 0), (1, 1)]))
    chords = [(a, b) for a, b in itertools.combinations(corners, 2) if a[0] < b[0]]
    xs = sorted({x for x, _ in corners})
    ys = [max(np.interp(x, *zip(a, b, strict=True)) for a, b in chords if a[0] <= x <= b[0]) for x in xs]
    assert auh(*points.T) == pytest.approx(np.trapezoid(ys, xs), abs=1e-12)


@pytest.mark.parametrize(
    ("false_rates", "true_rates", "area"),
    [([], [], 0.5), ([0], [1], 1), ([0.9], [0.1], 0.5), ([0.2], [0.6], 0.7), ([0, 1], [0, 1], 0.5)],
)
def test_auh_of_simple_points(false_rates, true_rates, area):
    assert auh(false_rates, true_rates) == pytest.approx(area)


@pytest.mark.parametrize(
    ("false_rates", "true_rates", "message"),
    [
        ([0.1], [0.2, 0.3], "1 false positive rates but 2"),
        ([10], [0.5], "false positive rates must"),
        ([0.1], [np.nan], "true positive rates must"),
        ([0.1], [None], "true positive rates must"),
        (["low"], [0.5], "false positive rates must"),
        ([[0.1]], [[0.5]], "false positive rates must"),
    ],
)
def test_auh_refuses_what_are_not_rates(false_rates, true_rates, message):
    with pytest.raises(InputError, match=message):
        auh(false_rates, true_rates)


@pytest.mark.parametrize("seed", range(30))
def test_the_signed_rank_test_counts_every_choice_of_signs(seed):
    random = np.random.default_rng(seed)
    advantages = random.integers(-3, 5, size=random.integers(1, 12))
    decided = advantages[advantages != 0]
    ranks = stats.rankdata(np.abs(decided))
    sums = [abs(np.dot(signs, ranks)) for signs in itertools.product((-1, 1), repeat=len(ranks))]
    assert signed_rank_p(advantages) == pytest.approx(
        np.mean(np.array(sums) >= abs(np.sign(decided) @ ranks))
    )


def test_rounding_errors_are_ties():
    assert signed_rank_p([0.1 + 0.2 - 0.3] * 7) == 1


@pytest.mark.parametrize("seed", range(10))
def test_holm_is_the_closure_of_bonferroni(seed):
    p = np.round(np.random.default_rng(seed).random(6) ** 3, 2)
    subsets = [list(each) for size in range(1, 7) for each in itertools.combinations(range(6), size)]
    closed = [max(min(1, len(each) * p[each].min()) for each in subsets if at in each) for at in range(6)]
    assert holm(list(p)) == pytest.approx(closed)


@pytest.mark.parametrize("n_tests", [1, 2, 9, 26])
def test_min_pairs_is_where_winning_every_pair_first_counts(n_tests):
    def best_p(n_pairs):
        return min(holm([signed_rank_p(np.arange(1, n_pairs + 1))] * n_tests))

    needed = min_pairs(n_tests, 0.05)
    assert best_p(needed) < 0.05 <= best_p(needed - 1)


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
