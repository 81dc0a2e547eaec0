import itertools

import numpy as np
import pytest
from scipy import stats

from boxopt.errors import InputError
from boxopt.experiments import auh
from boxopt.experiments.statistics import holm, min_pairs, performance_ratios, signed_rank_test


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
    test = signed_rank_test(advantages)
    assert test.p == pytest.approx(np.mean(np.array(sums) >= abs(np.sign(decided) @ ranks)))
    assert (test.wins, test.ties, test.losses) == tuple((np.sign(advantages) == s).sum() for s in (1, 0, -1))


def test_the_signed_rank_test_agrees_with_scipy_on_many_pairs():
    advantages = np.random.default_rng(0).normal(0.4, 1, size=40)
    assert signed_rank_test(advantages).p == pytest.approx(stats.wilcoxon(advantages, method="exact").pvalue)


def test_rounding_errors_are_ties():
    test = signed_rank_test([0.1 + 0.2 - 0.3, 0])
    assert (test.wins, test.ties, test.losses, test.p) == (0, 2, 0, 1)


@pytest.mark.parametrize("seed", range(10))
def test_holm_is_the_closure_of_bonferroni(seed):
    p = np.round(np.random.default_rng(seed).random(6) ** 3, 2)
    subsets = [list(each) for size in range(1, 7) for each in itertools.combinations(range(6), size)]
    closed = [max(min(1, len(each) * p[each].min()) for each in subsets if at in each) for at in range(6)]
    assert holm(list(p)) == pytest.approx(closed)


@pytest.mark.parametrize("n_tests", [1, 2, 9, 26])
def test_min_pairs_is_where_winning_every_pair_first_counts(n_tests):
    def best_p(n_pairs):
        return min(holm([signed_rank_test(np.arange(1, n_pairs + 1)).p] * n_tests))

    needed = min_pairs(n_tests, 0.05)
    assert best_p(needed) < 0.05 <= best_p(needed - 1)


def test_performance_ratios_tell_a_failure_from_an_absence():
    costs = np.array([[2, 6, np.inf], [np.nan, 4, 2], [np.inf, np.inf, np.nan]])
    expected = [[1, 3, np.inf], [np.nan, 2, 1], [np.inf, np.inf, np.nan]]
    np.testing.assert_array_equal(performance_ratios(costs), expected)
