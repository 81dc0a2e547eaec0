import pytest

from boxopt import InputError, Problem, sweep
from boxopt.testing import brute_force
from tests.support.problems import random_table


@pytest.mark.parametrize("seed", range(4))
def test_a_sweep_holds_the_optimum_of_each_weight(seed):
    X, y, weights = random_table(seed)
    problem, negative_weights = Problem(X, y, condition_cost=0.1, sample_weight=weights), [0.1, 0.7, 3]
    points = sweep(problem, 1, negative_weights=negative_weights, time_limit=None)
    for reweighted in map(problem.with_negative_weight, negative_weights):
        lowest = min(reweighted.score(point.boxes).loss for point in points)
        assert lowest == pytest.approx(reweighted.score(brute_force(reweighted, 1)).loss)


@pytest.mark.parametrize("weights", [[], [0], 2, ["balanced"]])
def test_a_sweep_refuses_unusable_weights(weights):
    with pytest.raises(InputError, match="weight"):
        sweep(Problem([[0], [1]], [0, 1]), negative_weights=weights)
