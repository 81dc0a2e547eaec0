"""One cluster's box under many settings at once, completed with its optional conditions.

Two kinds of condition can exclude a cluster's own positives however far the faces move: a set of levels, and
an interval on a feature that some of them lack. Each is added only where it lowers the loss.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from boxopt.conditions import Condition, Interval, LevelSet
from boxopt.features import Flags, Floats
from boxopt.heuristics.fast_boxes.rows import Positions, Rows
from boxopt.problem import Problem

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
        return [Interval(rows.scale.features[j], lower[j], upper[j]) for j in closed] + [
            LevelSet(feature, tuple(problem.features[feature].levels[level] for level in allowed))
            for feature, (allowed, applies) in self.levels.items()
            if applies[0]
        ]


class _OptionalCondition(NamedTuple):
    """A set of levels on `feature`; or, if `levels` is None, the faces on that numeric feature."""

    feature: int
    levels: Positions | None
    passes: Flags
    cost: float


def complete_box(problem: Problem, sample: Rows, is_own: Flags, faces: Floats) -> CandidateBox:
    """Complete a cluster's faces, trying the optional conditions in order of what each saves alone."""
    candidate = CandidateBox(faces.copy())
    if not is_own.any() or not (sample.categories or sample.scale.has_missing):
        return candidate
    numbers = sample.numbers()
    options = [
        *_intervals_with_missing_values(problem, numbers, is_own),
        *_level_sets(problem, sample, is_own),
    ]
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


def _intervals_with_missing_values(
    problem: Problem, numbers: Floats, is_own: Flags
) -> Iterator[_OptionalCondition]:
    own = numbers[:, is_own]
    for j in np.flatnonzero(np.isnan(own).any(axis=1)):
        in_hull = (numbers[j] >= np.fmin.reduce(own[j])) & (numbers[j] <= np.fmax.reduce(own[j]))
        yield _OptionalCondition(int(j), None, in_hull, problem.condition_cost)


def _level_sets(problem: Problem, sample: Rows, is_own: Flags) -> Iterator[_OptionalCondition]:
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
            yield _OptionalCondition(feature, np.flatnonzero(allowed) - 1, allowed[slots], cost)
