"""Choosing the features that the heuristics try on a very wide table. The exact searches use them all."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from boxopt.boxes import Boxes
from boxopt.features import Floats
from boxopt.problem import Problem
from boxopt.search.samples import stratified_sample

_MIN_WIDE_FEATURES = 1000
_KEPT_FEATURES = 300
_MAX_ROWS = 2000
_BLOCK_FEATURES = 500


class Screen:
    """`narrow` is the problem on its best features, or the problem itself if it is not very wide."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._whole = self.narrow = problem
        if problem.n_features <= _MIN_WIDE_FEATURES:
            return
        required, gains = problem.requirements, _best_gains(problem, seed)
        gains[list(required.only_above & required.only_below)] = -1
        self._kept = sorted(np.argsort(-gains, kind="stable")[:_KEPT_FEATURES].tolist())
        self.narrow = copy.copy(problem)
        self.narrow.X = problem.X[:, self._kept]
        self.narrow.features = tuple(problem.features[position] for position in self._kept)
        above, below, ignored = (
            frozenset(new for new, old in enumerate(self._kept) if old in positions)
            for positions in (required.only_above, required.only_below, required.ignore)
        )
        self.narrow.requirements = replace(required, only_above=above, only_below=below, ignore=ignored)

    @property
    def is_needed(self) -> bool:
        return self.narrow is not self._whole

    def widened(self, boxes: Boxes) -> Boxes:
        """A model of `narrow`, over all the features."""
        if not self.is_needed:
            return boxes
        return self._whole.make_boxes(
            [replace(condition, feature=self._kept[condition.feature]) for condition in box] for box in boxes
        )


def _best_gains(problem: Problem, seed: int) -> Floats:
    """For each feature, how far apart the best single threshold puts the classes. Levels count as ordered."""
    weights = stratified_sample(problem.y, problem.weights, _MAX_ROWS, seed)
    rows = np.flatnonzero(weights)
    is_positive, weights = problem.y[rows], weights[rows]
    shares = weights / np.where(is_positive, weights[is_positive].sum(), -weights[~is_positive].sum())
    gains = []
    for first in range(0, problem.n_features, _BLOCK_FEATURES):
        values = np.nan_to_num(problem.X[rows, first : first + _BLOCK_FEATURES], nan=np.inf)
        order = np.argsort(values, axis=0)
        ranked = np.take_along_axis(values, order, axis=0)
        gains.append((np.abs(shares[order].cumsum(axis=0)[:-1]) * (ranked[1:] > ranked[:-1])).max(axis=0))
    return np.concatenate(gains)
