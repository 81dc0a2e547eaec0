"""The rows as Fast Boxes reads them: in cache-sized blocks, or as a small sample."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from boxopt.features import Flags, Floats
from boxopt.problem import Problem

Positions = NDArray[np.intp]

_BLOCK_CELLS = 2**16
_SAMPLE_POSITIVES = 1500
_SAMPLE_NEGATIVES = 6000
# Tables with more features than this get a smaller sample, down to a fifth.
_WIDE_TABLE_FEATURES = 40
# An infinity stands this share of the finite range beyond the last finite value.
_INFINITY_MARGIN = 0.05
_MAX_FLOAT = float(np.finfo(np.float64).max)
# A distinct row with this much weight, and this share of its class, counts as recurring.
_RECURRING_WEIGHT = 2
_RECURRING_SHARE = 0.05


@dataclass(frozen=True)
class Scale:
    """The numeric features that vary, with their ranges as columns of shape (n_numeric, 1).

    `unit` is half the range, so that distances in units are those of data scaled into [−1, 1].
    """

    features: Positions
    low: Floats
    high: Floats
    unit: Floats
    has_missing: bool

    def scaled(self, values: Floats) -> Floats:
        return (values - (self.low / 2 + self.high / 2)) / self.unit


@dataclass(frozen=True)
class Rows:
    """Weighted rows. `categories` are the positions of the categorical features."""

    X: Floats
    y: Flags
    weights: Floats
    scale: Scale
    categories: tuple[int, ...]

    @classmethod
    def of(cls, problem: Problem) -> Rows:
        categories = tuple(j for j, feature in enumerate(problem.features) if feature.kind == "category")
        return cls(problem.X, problem.y, problem.weights, _measure_scale(problem, categories), categories)

    @property
    def present(self) -> Positions:
        return np.flatnonzero(self.weights > 0)

    @property
    def positives(self) -> Positions:
        return np.flatnonzero(self.y & (self.weights > 0))

    @property
    def negatives(self) -> Positions:
        return np.flatnonzero(~self.y & (self.weights > 0))

    def numbers(self, which: Positions | slice = slice(None)) -> Floats:
        """The numeric features of some rows, with shape (n_numeric, n_rows) and no infinity."""
        values = np.ascontiguousarray(self.X[which].T[self.scale.features])
        return np.clip(values, self.scale.low, self.scale.high, out=values)

    def blocks(self, which: Positions) -> Iterator[tuple[Positions, Floats]]:
        """These rows a few at a time, as their positions and their `numbers`."""
        for block in _in_blocks(which, self.X.shape[1]):
            yield block, self.numbers(block)

    def reweighted(self, weights: Floats) -> Rows:
        """The rows to which these weights give any weight."""
        kept = weights > 0
        return replace(self, X=self.X[kept], y=self.y[kept], weights=weights[kept])

    def recurring(self) -> Flags:
        """In a sample, the rows so often repeated that new data is sure to hold them too."""
        class_weight = np.where(self.y, self.weights[self.y].sum(), self.weights[~self.y].sum())
        return self.weights >= np.maximum(_RECURRING_WEIGHT, _RECURRING_SHARE * class_weight)

    def sample(self, seed: int) -> Rows:
        """A bounded number of distinct rows that keeps each class's weight; all of them, if they are few.

        Equal rows are merged and the rest are ordered by their values. So neither the order of the table
        nor whether a row is repeated or weighted has any effect on what is drawn from the sample.
        """
        rng = np.random.default_rng(seed)
        keys = self._keys(rng)
        shrink = min(1.0, max(0.2, _WIDE_TABLE_FEATURES / self.X.shape[1]))
        drawn = [
            _draw(which, keys[which], self.weights[which], int(max_rows * shrink), rng.random())
            for which, max_rows in ((self.positives, _SAMPLE_POSITIVES), (self.negatives, _SAMPLE_NEGATIVES))
        ]
        chosen, weights = (np.concatenate(parts) for parts in zip(*drawn, strict=True))
        return replace(self, X=self.X[chosen], y=self.y[chosen], weights=weights)

    def _keys(self, rng: np.random.Generator) -> Floats:
        """A random projection: equal for equal rows, and unchanged by any feature's scale or offset."""
        direction = rng.normal(size=(len(self.scale.features) + len(self.categories), 1))
        categories = np.array(self.categories, dtype=np.intp)
        keys = np.zeros(len(self.y))
        for block, numbers in self.blocks(self.present):
            values = np.vstack([self.scale.scaled(numbers), self.X[np.ix_(block, categories)].T])
            values[np.isnan(values)] = -np.pi
            # A matrix product may round a row differently according to its place in the block.
            keys[block] = sum(values * direction)
        return keys


def _draw(
    rows: Positions, keys: Floats, weights: Floats, max_rows: int, offset: float
) -> tuple[Positions, Floats]:
    """Merge rows with equal keys. If more than `max_rows` remain, draw a systematic sample by weight."""
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-np.inf))
    distinct, totals = rows[order[starts]], np.add.reduceat(weights[order], starts)
    if len(distinct) <= max_rows:
        return distinct, totals
    cumulative = np.cumsum(totals)
    step = cumulative[-1] / max_rows
    hit, times = np.unique(
        np.searchsorted(cumulative[:-1], (np.arange(max_rows) + offset) * step), return_counts=True
    )
    return distinct[hit], times * step


def _in_blocks(which: Positions, n_features: int) -> Iterator[Positions]:
    size = max(64, _BLOCK_CELLS // n_features)
    return (which[start : start + size] for start in range(0, len(which), size))


def _measure_scale(problem: Problem, categories: tuple[int, ...]) -> Scale:
    low = np.full(problem.n_features, np.inf)
    high = -low
    has_minus_inf, has_plus_inf, has_missing = np.zeros((3, problem.n_features), dtype=bool)
    for block in _in_blocks(np.flatnonzero(problem.weights > 0), problem.n_features):
        values = problem.X[block]
        finite = np.isfinite(values)
        if not finite.all():
            has_minus_inf |= (values == -np.inf).any(axis=0)
            has_plus_inf |= (values == np.inf).any(axis=0)
            has_missing |= np.isnan(values).any(axis=0)
            values[~finite] = np.nan
        low = np.fmin(low, np.fmin.reduce(values))
        high = np.fmax(high, np.fmax.reduce(values))

    low, high = np.where(low <= high, (low, high), 0.0)
    margin = np.where(low < high, _INFINITY_MARGIN * high - _INFINITY_MARGIN * low, np.maximum(1, abs(low)))
    with np.errstate(over="ignore"):
        low = np.where(has_minus_inf, np.nextafter(low - margin, -np.inf), low).clip(min=-_MAX_FLOAT)
        high = np.where(has_plus_inf, np.nextafter(high + margin, np.inf), high).clip(max=_MAX_FLOAT)
    features = np.setdiff1d(np.flatnonzero(low < high), np.array(categories, dtype=np.intp))
    low, high = low[features, None], high[features, None]
    unit = np.maximum(high / 2 - low / 2, np.finfo(np.float64).tiny)
    return Scale(features, low, high, unit, bool(has_missing[features].any()))
