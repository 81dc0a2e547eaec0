"""Seeded stratified folds and samples. A fold is a weight for each row: 0 for the rows outside it."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.errors import checked_count
from boxopt.features import Flags, Floats
from boxopt.problem import Problem, row_weights

_MAX_COARSE_VALUES = 20
# A negative with this many times the usual number of copies is an everyday state, such as an idle machine.
_RECURRING_FACTOR = 10
# NumPy's limit for drawing without replacement.
_MAX_COPIES = 10**9
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def stratified_folds(problem: Problem, n_folds: int = 5, *, seed: int = 0) -> list[Floats]:
    """Return each fold's weights, which hold both classes and sum to the problem's weights.

    Equal rows share a fold, so that no model is tested on a copy of a row that it learnt from. The exceptions
    are rows that will recur in new data: a very frequent negative, and every row of a coarse table. Neither
    the order of the rows nor writing two of them as one of weight 2 changes the folds.

    A class with fewer than `n_folds` distinct rows gives that many folds, and a class of one gives none.
    """
    n_folds = checked_count("the number of folds", n_folds, minimum=2)
    rows = np.flatnonzero(problem.weights > 0)
    _, first, group = np.unique(_row_hashes(problem)[rows], return_index=True, return_inverse=True)
    weights = np.bincount(group, problem.weights[rows]).astype(np.float64)
    is_positive = problem.y[rows[first]]
    recurs = _recurring(problem, rows[first], weights, n_folds)
    units = np.where(recurs, weights, 1)
    n_folds = min(n_folds, int(units[is_positive].sum()), int(units[~is_positive].sum()))
    if n_folds < 2:
        return []
    rng = np.random.default_rng(seed)
    # Assigning the heaviest first keeps the folds' weights close.
    order = np.lexsort((rng.permutation(len(weights)), -weights, ~is_positive))
    order = order[~recurs[order]]
    fold_of = np.full(len(weights), -1)
    fold_of[order] = np.arange(len(order)) % n_folds
    folds = [np.zeros(problem.n_rows) for _ in range(n_folds)]
    for number, fold in enumerate(folds):
        fold[rows] = problem.weights[rows] * (fold_of[group] == number)
    for members in (recurs & is_positive, recurs & ~is_positive):
        remaining = weights[members].astype(np.int64)
        for done, fold in enumerate(folds if members.any() else ()):
            drawn = rng.multivariate_hypergeometric(remaining, int(remaining.sum()) // (n_folds - done))
            fold[rows[first[members]]] = drawn
            remaining -= drawn
    return folds


def assign_folds(is_positive: Flags, n_folds: int, seed: int) -> NDArray[np.intp]:
    """Return the fold of each row: each class is shuffled, and then assigned round-robin."""
    shuffled = np.random.default_rng(seed).permutation(len(is_positive))
    by_class = shuffled[np.argsort(~is_positive[shuffled], kind="stable")]
    fold_of = np.empty(len(is_positive), dtype=np.intp)
    fold_of[by_class] = np.arange(len(is_positive)) % n_folds
    return fold_of


def stratified_sample(is_positive: Flags, weights: Floats, max_rows: int, seed: int) -> Floats:
    """Sample about `max_rows` rows, as weights with the same class totals. A rare class is kept whole."""
    classes = sorted(
        (np.flatnonzero((weights > 0) & (is_positive == side)) for side in (True, False)), key=len
    )
    n_rarer = min(len(classes[0]), max_rows // 3)
    if sum(map(len, classes)) <= max_rows:
        return weights
    rng, sample = np.random.default_rng([seed, 1]), np.zeros(len(weights))
    for rows, quota in zip(classes, (n_rarer, max_rows - n_rarer), strict=True):
        probability = np.minimum(1, quota * weights[rows] / weights[rows].sum()) if len(rows) > quota else 1
        drawn = (rng.random(len(rows)) < probability) * weights[rows] / probability
        sample[rows] = drawn * (weights[rows].sum() / drawn.sum())
    return sample


def weighted_subset(problem: Problem, weights: Floats) -> Problem:
    """The problem on the rows that have a weight here, with "balanced" and "auto" from those alone."""
    rows = np.flatnonzero(weights > 0)
    return problem.subset(rows, row_weights(problem, weights)[rows])


def _row_hashes(problem: Problem) -> NDArray[np.uint64]:
    hashes = problem.y.astype(np.uint64)
    for column in problem.X.T:
        # Equal values can differ in their bits: −0 and 0, and the many NaNs.
        canonical = np.where(np.isnan(column), np.nan, column + 0.0)
        hashes = hashes * _HASH_MULTIPLIER + pd.util.hash_array(canonical)
    return hashes


def _recurring(problem: Problem, distinct_rows: NDArray[np.intp], weights: Floats, n_folds: int) -> Flags:
    """The rows that new data is sure to repeat. Holding out all their copies would make them look new."""
    is_count = (weights == weights.round()) & (weights.sum() < _MAX_COPIES)
    if is_count.all() and _is_coarse(problem, distinct_rows, weights.sum()):
        return is_count
    is_negative = ~problem.y[distinct_rows]
    min_copies = max(n_folds, _RECURRING_FACTOR * float(np.median(weights[is_negative])))
    return is_count & is_negative & (weights >= min_copies)


def _is_coarse(problem: Problem, distinct_rows: NDArray[np.intp], n_rows: float) -> bool:
    """Whether each column has few values, and the rows outnumber their combinations."""
    sizes = []
    for column in problem.X.T:
        sizes.append(len(np.unique(column[distinct_rows])))
        if sizes[-1] > _MAX_COARSE_VALUES or math.prod(sizes) >= n_rows:
            return False
    return True
