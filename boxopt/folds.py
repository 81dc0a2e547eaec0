"""Seeded stratified folds."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.errors import checked_count
from boxopt.features import Flags
from boxopt.problem import Problem


class Fold(NamedTuple):
    """Row positions, fit for `Problem.subset`."""

    train: NDArray[np.intp]
    test: NDArray[np.intp]


def stratified_folds(problem: Problem, n_folds: int = 5, *, seed: int = 0) -> list[Fold]:
    """Folds in which both parts hold both classes. Rows of weight 0 are left out.

    A class with fewer than `n_folds` rows gives that many folds, and a class of one row gives none.
    """
    n_folds = checked_count("the number of folds", n_folds, least=2)
    rows = np.flatnonzero(problem.weights > 0)
    is_positive = problem.y[rows]
    n_folds = min(n_folds, int(is_positive.sum()), int((~is_positive).sum()))
    if n_folds < 2:
        return []
    dealt = deal(is_positive, n_folds, seed)
    return [Fold(rows[dealt != fold], rows[dealt == fold]) for fold in range(n_folds)]


def deal(is_positive: Flags, n_folds: int, seed: int) -> NDArray[np.intp]:
    """The fold of each row: shuffle each class, then deal the rows out in turn."""
    shuffled = np.random.default_rng(seed).permutation(len(is_positive))
    by_class = shuffled[np.argsort(~is_positive[shuffled], kind="stable")]
    dealt = np.empty(len(is_positive), dtype=np.intp)
    dealt[by_class] = np.arange(len(is_positive)) % n_folds
    return dealt
