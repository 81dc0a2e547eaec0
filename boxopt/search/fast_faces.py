"""The faces of Fast Boxes, placed in closed form for many settings at once.

Faces are held in arrays whose last three axes are (cluster, side, numeric feature); the lower side is first.

Two kinds of condition can exclude a cluster's own positives however far the faces move: a set of levels, and
an interval on a feature that some of them lack. Each is added only where it lowers the loss.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.conditions import Condition, Interval, LevelSet
from boxopt.features import Flags, Floats
from boxopt.problem import Problem, unit_weights
from boxopt.runtime.deadline import Deadline

Positions = NDArray[np.intp]

_BLOCK_CELLS = 2**16
_SAMPLE_POSITIVES = 1500
_SAMPLE_NEGATIVES = 6000
# Tables with more features than this get a smaller sample, down to a fifth.
_WIDE_TABLE_FEATURES = 40
# An infinity stands this share of the finite range beyond the last finite value.
_INFINITY_MARGIN = 0.05
# A distinct row with the weight of this many of the lightest rows, and this share of its class, is recurring.
_RECURRING_WEIGHT = 2
_RECURRING_SHARE = 0.05


@dataclass(frozen=True)
class Rows:
    """Weighted rows. `numeric` are the positions of the numbers and dates that vary.

    Their ranges have shape (n_numeric, 1). `unit` is half the range, so that distances in units are those of
    data scaled into [−1, 1].
    """

    X: Floats
    y: Flags
    weights: Floats
    categories: list[int]
    numeric: Positions
    low: Floats
    high: Floats
    unit: Floats
    has_missing: bool
    lightest: float

    @classmethod
    def of(cls, problem: Problem) -> Rows:
        X, y, weights = problem.X, problem.y, problem.weights
        categories = [j for j, feature in enumerate(problem.features) if feature.kind == "category"]
        low = np.fmin.reduce(X, where=weights[:, None] > 0, initial=np.nan)
        high = np.fmax.reduce(X, where=weights[:, None] > 0, initial=np.nan)
        for j in np.flatnonzero(np.isinf(low) | np.isinf(high)):
            low[j], high[j] = _finite_range(X[weights > 0, j])
        numeric = np.setdiff1d(np.flatnonzero(low < high), categories)
        low, high = low[numeric, None], high[numeric, None]
        unit = np.maximum(high / 2 - low / 2, sys.float_info.min)
        has_missing, lightest = math.isnan(X.min()), unit_weights(problem)[weights > 0].min()
        return cls(X, y, weights, categories, numeric, low, high, unit, has_missing, lightest)

    def numbers(self, which: Positions | Flags | slice = slice(None)) -> Floats:
        """The numeric features of some rows, with shape (n_numeric, n_rows) and no infinity."""
        values = np.ascontiguousarray(self.X[which].T[self.numeric])
        return np.clip(values, self.low, self.high, out=values)

    def scaled(self, numbers: Floats) -> Floats:
        return (numbers - (self.low / 2 + self.high / 2)) / self.unit

    def blocks(self, chosen: Flags | bool = True) -> Iterator[tuple[Positions, Floats]]:
        """The chosen rows that have any weight, a few at a time, as their positions and their `numbers`."""
        which, size = np.flatnonzero(chosen & (self.weights > 0)), max(64, _BLOCK_CELLS // self.X.shape[1])
        for start in range(0, len(which), size):
            yield which[start : start + size], self.numbers(which[start : start + size])

    def reweighted(self, weights: Floats) -> Rows:
        """The rows to which these weights give any weight."""
        kept = weights > 0
        return replace(self, X=self.X[kept], y=self.y[kept], weights=weights[kept])

    def recurring(self) -> Flags:
        """In a sample, the rows so often repeated that new data is sure to hold them too."""
        class_weight = np.where(self.y, self.weights[self.y].sum(), self.weights[~self.y].sum())
        return self.weights >= np.maximum(_RECURRING_WEIGHT * self.lightest, _RECURRING_SHARE * class_weight)

    def sample(self, seed: int) -> Rows:
        """A bounded number of distinct rows that keeps each class's weight; all of them, if they are few.

        Equal rows are merged and the rest are ordered by their values. So neither the order of the table
        nor whether a row is repeated or weighted has any effect on what is drawn from the sample.
        """
        rng = np.random.default_rng(seed)
        # A random projection: equal for equal rows, and unchanged by any feature's scale or offset.
        direction = rng.normal(size=(len(self.numeric) + len(self.categories), 1))
        keys = np.zeros(len(self.y))
        for block, numbers in self.blocks():
            values = np.vstack([self.scaled(numbers), self.X[block][:, self.categories].T])
            values[np.isnan(values)] = -np.pi
            # A matrix product may round a row differently according to its place in the block.
            keys[block] = sum(values * direction)
        shrink = min(1.0, max(0.2, _WIDE_TABLE_FEATURES / self.X.shape[1]))
        drawn = [
            _draw(keys, self.weights * in_class, int(max_rows * shrink), rng.random())
            for in_class, max_rows in ((self.y, _SAMPLE_POSITIVES), (~self.y, _SAMPLE_NEGATIVES))
        ]
        chosen, weights = (np.concatenate(parts) for parts in zip(*drawn, strict=True))
        return replace(self, X=self.X[chosen], y=self.y[chosen], weights=weights)


def _draw(keys: Floats, weights: Floats, max_rows: int, offset: float) -> tuple[Positions, Floats]:
    """Merge rows with equal keys. If more than `max_rows` remain, draw a systematic sample by weight."""
    rows = np.flatnonzero(weights)
    rows = rows[np.argsort(keys[rows])]
    starts = np.flatnonzero(np.diff(keys[rows], prepend=-np.inf))
    distinct, totals = rows[starts], np.add.reduceat(weights[rows], starts)
    if len(distinct) <= max_rows:
        return distinct, totals
    cumulative = np.cumsum(totals)
    step = cumulative[-1] / max_rows
    pointers = (np.arange(max_rows) + offset) * step
    hit, times = np.unique(np.searchsorted(cumulative[:-1], pointers), return_counts=True)
    return distinct[hit], times * step


def _finite_range(column: Floats) -> tuple[float, float]:
    finite = column[np.isfinite(column)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    margin = _INFINITY_MARGIN * high - _INFINITY_MARGIN * low if low < high else max(1, abs(low))
    below = max(math.nextafter(low - margin, -math.inf), -sys.float_info.max)
    above = min(math.nextafter(high + margin, math.inf), sys.float_info.max)
    return below if -math.inf in column else low, above if math.inf in column else high


_OUTWARD = np.array([[-1.0], [1.0]])
# An expanded face stops this share of its way short of the next negative.
_EXPANSION_MARGIN = 0.01
# A value this close to the middle of a box, in scaled units, counts as on it, whatever the rounding.
_MIDPOINT_TOLERANCE = 1e-6


class FaceSums(NamedTuple):
    """Each cluster's enclosing box, and for each face the sums A (`own`) and B (`other`) of `face_shift`.

    None depends on the negative weight or on β. `hull` is infinite where a cluster has no known value.
    """

    hull: Floats
    own: Floats
    other: Floats


def face_shift(own: Floats, other: Floats, negative_weight: float, beta: Floats | float) -> Floats:
    """The δ that minimises ``A·exp(−δ) + c·B·exp(δ) − β·δ``; infinite where B is 0."""
    weighted_other = negative_weight * other
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        root = np.hypot(beta, 2 * np.sqrt(own) * np.sqrt(weighted_other))
        # The two forms are equal; each avoids cancellation for its sign of β.
        growth = np.where(beta < 0, 2 * own / (root - beta), (beta + root) / (2 * weighted_other))
        return np.where(weighted_other > 0, np.log(growth), np.inf)


def compute_face_sums(rows: Rows, cluster: Positions, deadline: Deadline) -> FaceSums:
    """Divide the space among the faces and sum each face's rows. Raises `OutOfTimeError`."""
    hull = _hulls(rows, cluster)
    own, other = np.zeros((2, *hull.shape))
    for block, values in rows.blocks():
        deadline.check()
        weights, members = rows.weights[block], cluster[block]
        for k, faces in enumerate(hull):
            is_own = members == k
            with np.errstate(over="ignore"):
                beyond, inside = _sum_outside(rows, values, faces, np.where(is_own, 0, weights))
                inside &= ~is_own
                other[k] += beyond + _sum_inside(rows, values[:, inside], faces, weights[inside], 1)
                own[k] += _sum_inside(rows, values[:, is_own], faces, weights[is_own], -1)
    return FaceSums(hull, own, other)


def place_faces(problem: Problem, rows: Rows, sums: FaceSums, betas: Floats, expands: Flags) -> Floats:
    """The faces for each pair of β and expansion, along a new first axis. An open face is infinite."""
    shift = face_shift(sums.own, sums.other, problem.negative_weight, betas[:, None, None, None])
    shift[expands] = np.maximum(shift[expands], 0)
    with np.errstate(over="ignore"):
        faces = sums.hull + _OUTWARD * shift * rows.unit.T
    if expands.any():
        faces[expands] = _expand_to_negatives(rows, faces[expands])
    required = problem.requirements
    banned = [np.isin(rows.numeric, list(named)) for named in (required.only_below, required.only_above)]
    excludes_nothing = _OUTWARD * faces >= np.vstack([-rows.low.T, rows.high.T])
    return np.where(excludes_nothing | banned, _OUTWARD * np.inf, faces)


def _hulls(rows: Rows, cluster: Positions) -> Floats:
    hull = np.full((cluster.max() + 1, 2, len(rows.numeric)), np.nan)
    for k, (lower, upper) in enumerate(hull):
        for _, values in rows.blocks(cluster == k):
            np.fmin(lower, np.fmin.reduce(values, axis=1), out=lower)
            np.fmax(upper, np.fmax.reduce(values, axis=1), out=upper)
    return np.where(np.isnan(hull), _OUTWARD * np.inf, hull)


def _sum_outside(rows: Rows, values: Floats, faces: Floats, weights: Floats) -> tuple[Floats, Flags]:
    """Sum exp(−s − D) over the outside rows on or beyond each face, and say which rows are inside.

    For such a row s + D is its whole distance from the box, so one exponential serves all its faces.
    A missing value lies beyond no face and adds no distance.
    """
    lower, upper = faces[:, :, None]
    below, above = values <= lower, values >= upper
    gaps = np.maximum(values, lower)
    np.minimum(gaps, upper, out=gaps)
    np.abs(np.subtract(gaps, values, out=gaps), out=gaps)
    if rows.has_missing:
        np.fmax(gaps, 0, out=gaps)
    distance = (1 / rows.unit[:, 0]) @ gaps
    terms = weights * np.exp(-distance) * (distance > 0)
    return np.array([below @ terms, above @ terms]), distance == 0


def _sum_inside(rows: Rows, values: Floats, faces: Floats, weights: Floats, sign: int) -> Floats:
    """Sum exp(sign·depth) over those of these rows that lie in each face's half of the box."""
    with np.errstate(invalid="ignore"):
        depth = (faces[:, :, None] - values) * (_OUTWARD[:, :, None] / rows.unit)
    is_nearer = (depth <= depth[::-1] + _MIDPOINT_TOLERANCE) & (depth < np.inf)
    return np.where(is_nearer, np.exp(sign * depth), 0) @ weights


def _expand_to_negatives(rows: Rows, faces: Floats) -> Floats:
    """Move each face out to just short of the next value that a negative has on its feature."""
    lower, upper = faces[..., 0, :], faces[..., 1, :]
    stops = np.broadcast_to(_OUTWARD * np.inf, faces.shape).copy()
    below, above = stops[..., 0, :], stops[..., 1, :]
    for _, values in rows.blocks(~rows.y):
        # The two infinities answer for faces that have no negative beyond them.
        values = np.pad(np.fmin(values, np.inf), ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        values.sort(axis=1)
        for j, column in enumerate(values):
            below[..., j] = np.maximum(below[..., j], column[column[1:].searchsorted(lower[..., j])])
            nearest_above = column[column[:-1].searchsorted(upper[..., j], "right")]
            above[..., j] = np.minimum(above[..., j], nearest_above)
    with np.errstate(invalid="ignore"):
        expanded = stops + (_EXPANSION_MARGIN * faces - _EXPANSION_MARGIN * stops)
    expanded = np.where(expanded == stops, np.nextafter(stops, faces), expanded)
    return np.where(np.isfinite(stops), expanded, stops)


# A box allows a level whose share of the cluster is at least this times its share of the negatives.
_MIN_LIFT = 0.5


@dataclass
class CandidateBox:
    """One box for each setting of β and expansion.

    `faces` has shape (n_settings, 2, n_numeric). `levels` gives, by feature, the levels allowed and the
    settings in which that condition applies.
    """

    faces: Floats
    levels: dict[int, tuple[Positions, Flags]] = field(default_factory=dict)

    def contains(self, rows: Rows) -> Flags:
        """Whether the box contains each row, with shape (n_settings, n_rows)."""
        inside = np.ones((len(self.faces), len(rows.y)), dtype=bool)
        numbers = rows.numbers()
        for j in np.flatnonzero(np.isfinite(self.faces).any(axis=(0, 1))):
            inside &= _between(numbers[j], self.faces[:, :, j])
        for feature, (allowed, applies) in self.levels.items():
            inside[applies] &= np.isin(rows.X[:, feature], allowed)
        return inside

    def conditions(self, problem: Problem, rows: Rows) -> list[Condition] | None:
        """The box under the first setting, or None if its faces have crossed."""
        lower, upper = self.faces[0]
        if not np.all((lower <= upper) & (lower < math.inf) & (upper > -math.inf)):
            return None
        closed = np.flatnonzero(np.isfinite(self.faces[0]).any(axis=0))
        return [Interval(rows.numeric[j], lower[j], upper[j]) for j in closed] + [
            LevelSet(feature, tuple(problem.features[feature].levels[level] for level in allowed))
            for feature, (allowed, applies) in self.levels.items()
            if applies[0]
        ]


class _Option(NamedTuple):
    """A set of levels on `feature`; or, if `levels` is None, the faces on that numeric feature."""

    feature: int
    levels: Positions | None
    passes: Flags
    cost: float


def complete_box(problem: Problem, sample: Rows, is_own: Flags, faces: Floats) -> CandidateBox:
    """Complete a cluster's faces, trying the optional conditions in order of what each saves alone."""
    candidate = CandidateBox(faces.copy())
    if not is_own.any() or not (sample.categories or sample.has_missing):
        return candidate
    numbers = sample.numbers()
    options = [*_intervals_with_blanks(problem, numbers, is_own), *_level_sets(problem, sample, is_own)]
    if not options:
        return candidate
    for option in options:
        if option.levels is None:
            candidate.faces[:, :, option.feature] = (-np.inf, np.inf)

    saved_by_excluding = sample.weights * np.where(sample.y, -1.0 * is_own, problem.negative_weight)
    inside = candidate.contains(sample)
    for option in sorted(options, key=lambda option: option.cost - ~option.passes @ saved_by_excluding):
        passes = option.passes
        if option.levels is None:
            passes = _between(numbers[option.feature], faces[:, :, option.feature])
        excluded = inside & ~passes
        lowers_loss = excluded @ saved_by_excluding > option.cost + problem.tolerance
        inside[lowers_loss] &= ~excluded[lowers_loss]
        if option.levels is None:
            candidate.faces[lowers_loss, :, option.feature] = faces[lowers_loss, :, option.feature]
        elif lowers_loss.any():
            candidate.levels[option.feature] = (option.levels, lowers_loss)
    return candidate


def _between(column: Floats, ends: Floats) -> Flags:
    inside = (column >= ends[:, :1]) & (column <= ends[:, 1:])
    inside[(ends == (-np.inf, np.inf)).all(axis=1)] = True
    return inside


def _intervals_with_blanks(problem: Problem, numbers: Floats, is_own: Flags) -> Iterator[_Option]:
    own = numbers[:, is_own]
    for j in np.flatnonzero(np.isnan(own).any(axis=1)):
        in_hull = (numbers[j] >= np.fmin.reduce(own[j])) & (numbers[j] <= np.fmax.reduce(own[j]))
        yield _Option(int(j), None, in_hull, problem.condition_cost)


def _level_sets(problem: Problem, sample: Rows, is_own: Flags) -> Iterator[_Option]:
    own, negative = sample.weights * is_own, sample.weights * ~sample.y
    cases = np.where(sample.recurring(), 2, 1)
    one_sided = problem.requirements.only_above | problem.requirements.only_below
    for feature in (each for each in sample.categories if each not in one_sided):
        # Missing values take slot 0.
        slots = np.nan_to_num(sample.X[:, feature], nan=-1).astype(np.intp) + 1
        own_weight, negative_weight = np.bincount(slots, own), np.bincount(slots, negative)
        allowed = (own_weight > 0) & (own_weight * negative.sum() >= _MIN_LIFT * negative_weight * own.sum())
        allowed[0] = False
        names_single_rows = own_weight[np.bincount(slots, cases) == 1].sum() > own.sum() / 2
        if allowed.any() and not names_single_rows:
            # As in the Good-Turing estimate, the weight of the levels seen in just one positive
            # estimates the weight of the unseen levels that the set will miss in new data.
            unseen_weight = own_weight[allowed & (np.bincount(slots, cases * is_own) == 1)].sum()
            cost = unseen_weight + problem.condition_cost * allowed.sum()
            yield _Option(feature, np.flatnonzero(allowed) - 1, allowed[slots], cost)
