"""Seeded stratified folds and samples. A fold is a weight for each row: 0 for the rows outside it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.errors import checked_count
from boxopt.features import Flags, Floats
from boxopt.labels import per_copy
from boxopt.problem import Problem, on_rows, row_weights, unit_weights

_MAX_COARSE_VALUES = 20
# A negative with this many times the usual number of copies is an everyday state, such as an idle machine.
_RECURRING_FACTOR = 10
# Positives with this many times the copies that negatives have were probably oversampled. It takes more
# in a coarse table, where rows repeat by nature.
_OVERSAMPLED_FACTOR, _COARSE_OVERSAMPLED_FACTOR = 1.5, 3
# Oversampling stops at about half of the rows. A commoner class repeats more because it is commoner.
_MAX_OVERSAMPLED_SHARE = 0.7
# NumPy's limit for drawing without replacement.
_MAX_COPIES = 10**9
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Copies:
    """A problem's equal rows, in groups. Neither their order nor writing two as one of count 2 matters."""

    def __init__(self, problem: Problem) -> None:
        self.rows = np.flatnonzero(problem.weights > 0)
        hashes = _row_hashes(problem)[self.rows]
        _, first, self.group = np.unique(hashes, return_index=True, return_inverse=True)
        self.first = self.rows[first]
        self.sizes = np.bincount(self.group, problem.counts[self.rows]).astype(np.float64)
        self.is_positive = problem.y[self.first]
        factor = float(self.sizes[self.is_positive].mean() / self.sizes[~self.is_positive].mean())
        self.is_coarse = _is_coarse(problem, self.first, self.sizes.sum())
        usual = _COARSE_OVERSAMPLED_FACTOR if self.is_coarse else _OVERSAMPLED_FACTOR
        share = self.sizes[self.is_positive].sum() / self.sizes.sum()
        self.oversampling = factor if factor > usual and share <= _MAX_OVERSAMPLED_SHARE else 1.0
        """How many rows each positive seems to have been copied to."""


def stratified_folds(
    problem: Problem, n_folds: int = 5, *, seed: int = 0, copies: Copies | None = None
) -> list[Floats]:
    """Return each fold's weights, which hold both classes and sum to the problem's weights.

    Equal rows share a fold, so that no model is tested on a copy of a row that it learnt from. The exceptions
    are rows that will recur in new data: a very frequent negative, and the rows of a coarse table.

    A class with fewer than `n_folds` distinct rows gives that many folds, and a class of one gives none.
    """
    n_folds, copies = checked_count("the number of folds", n_folds, minimum=2), copies or Copies(problem)
    rows, group, is_positive = copies.rows, copies.group, copies.is_positive
    recurs = _recurring(copies, n_folds)
    units = np.where(recurs, copies.sizes, 1)
    n_folds = min(n_folds, int(units[is_positive].sum()), int(units[~is_positive].sum()))
    # In a coarse table, an oversampled copy cannot be told from a row that recurs.
    if n_folds < 2 or (copies.is_coarse and copies.oversampling > 1):
        return []
    rng, weights = np.random.default_rng(seed), np.bincount(group, problem.weights[rows])
    # Assigning the heaviest first keeps the folds' weights close.
    order = np.lexsort((rng.permutation(len(weights)), -relative(weights), ~is_positive))
    order = order[~recurs[order]]
    fold_of = np.full(len(weights), -1)
    fold_of[order] = np.arange(len(order)) % n_folds
    folds = [np.zeros(problem.n_rows) for _ in range(n_folds)]
    for number, fold in enumerate(folds):
        fold[rows] = problem.weights[rows] * (fold_of[group] == number)
    unit = per_copy(problem.weights, problem.counts)
    for members in (recurs & is_positive, recurs & ~is_positive):
        # Equal rows may differ in their weights.
        own = rows[members[group]]
        keys = group[members[group]] + 1j * unit[own]
        _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
        remaining = np.bincount(kind, problem.counts[own]).astype(np.int64)
        for done, fold in enumerate(folds if members.any() else ()):
            drawn = rng.multivariate_hypergeometric(remaining, int(remaining.sum()) // (n_folds - done))
            fold[own[first]] = drawn * unit[own[first]]
            remaining -= drawn
    return folds


def relative(weights: NDArray[Any]) -> Floats:
    """Weights to sort by, which tie or not whatever their scale."""
    return (weights / weights.max()).astype(np.float32).astype(np.float64)


def stratified_sample(is_positive: Flags, weights: Floats, max_rows: int, seed: int) -> Floats:
    """Sample about `max_rows` rows, as weights with the same class totals. A rare class is kept whole."""
    classes = sorted((np.flatnonzero(weights * side) for side in (is_positive, ~is_positive)), key=len)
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
    """The problem on a fold or a sample, where a row's change of weight is a change of its count."""
    rows = np.flatnonzero(weights > 0)
    new = row_weights(problem, weights)[rows]
    return on_rows(problem, rows, new, new / unit_weights(problem)[rows])


def _row_hashes(problem: Problem) -> NDArray[np.uint64]:
    hashes = problem.y.astype(np.uint64)
    for column in problem.X.T:
        # Equal values can differ in their bits: −0 and 0, and the many NaNs.
        canonical = np.where(np.isnan(column), np.nan, column + 0.0)
        hashes = hashes * _HASH_MULTIPLIER + pd.util.hash_array(canonical)
    return hashes


def _recurring(copies: Copies, n_folds: int) -> Flags:
    """The rows that new data is sure to repeat. Holding out all their copies would make them look new."""
    sizes, is_negative = copies.sizes, ~copies.is_positive
    if sizes.sum() >= _MAX_COPIES:
        return np.zeros(len(sizes), dtype=bool)
    if copies.is_coarse:
        return np.ones(len(sizes), dtype=bool)
    return is_negative & (sizes >= max(n_folds, _RECURRING_FACTOR * float(np.median(sizes[is_negative]))))


def _is_coarse(problem: Problem, distinct_rows: NDArray[np.intp], n_rows: float) -> bool:
    """Whether each column has few values, and the rows outnumber their combinations."""
    sizes = []
    for column in problem.X.T:
        sizes.append(len(np.unique(column[distinct_rows])))
        if sizes[-1] > _MAX_COARSE_VALUES or math.prod(sizes) >= n_rows:
            return False
    return True
