import numpy as np
import pytest

from boxopt import Problem
from boxopt.search.samples import stratified_folds, stratified_sample
from tests.support.problems import noise_table


@pytest.mark.parametrize(("n_positives", "n_folds"), [(1, 0), (3, 3), (23, 5)])
def test_folds_are_stratified_and_hold_each_weighted_row_out_once(n_positives, n_folds):
    problem = Problem(*noise_table(100, n_positives), sample_weight=np.arange(100) < 90)
    folds = stratified_folds(problem, seed=1)
    assert len(folds) == n_folds
    for fold in folds:
        assert abs(fold[problem.y].sum() - n_positives / n_folds) < 1
    if folds:
        np.testing.assert_array_equal(sum(folds), problem.weights)
        np.testing.assert_array_equal(folds, stratified_folds(problem, seed=1))
        assert not np.array_equal(folds, stratified_folds(problem, seed=2))


def test_a_frequent_negative_is_in_every_fold_and_a_heavy_positive_in_one():
    weights = np.ones(60)
    weights[[0, -1]] = 500
    folds = np.array(stratified_folds(Problem(*noise_table(), counts=weights)))
    assert folds[:, -1].tolist() == [100] * 5
    assert sorted(folds[:, 0]) == [0, 0, 0, 0, 500]


def test_a_sample_keeps_the_rare_class_and_both_totals():
    y, weights = np.arange(5000) < 50, np.random.default_rng(0).random(5000)
    sample = stratified_sample(y, weights, 600, seed=0)
    assert 450 < np.count_nonzero(sample) < 750
    np.testing.assert_allclose(sample[y], weights[y])
    assert sample[~y].sum() == pytest.approx(weights[~y].sum())
