"""One cluster's box under many settings at once, with the conditions that closed-form faces cannot decide.

Two kinds of condition can shut out a cluster's own positives however far the faces move: a set of levels,
and an interval on a feature that some of them lack. Each is taken only where it lowers the loss.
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
class Draft:
    """`faces` has shape (n_settings, 2, n_numeric).

    `levels` gives, by feature, the levels allowed and the settings that ask for them.
    """

    faces: Floats
    levels: dict[int, tuple[Positions, Flags]] = field(default_factory=dict)

    def holds(self, rows: Rows) -> Flags:
        """Whether the box holds each row, with shape (n_settings, n_rows)."""
        inside = np.ones((len(self.faces), len(rows.y)), dtype=bool)
        numbers = rows.numbers()
        for j in np.flatnonzero(np.isfinite(self.faces).any(axis=(0, 1))):
            inside &= _between(numbers[j], self.faces[:, :, j])
        for feature, (allowed, asked) in self.levels.items():
            inside[asked] &= np.isin(rows.X[:, feature], allowed)
        return inside

    def conditions(self, problem: Problem, rows: Rows) -> list[Condition] | None:
        """The box under the first setting, or None if its faces have crossed."""
        lower, upper = self.faces[0]
        if not np.all((lower <= upper) & (lower < math.inf) & (upper > -math.inf)):
            return None
        closed = np.flatnonzero(np.isfinite(self.faces[0]).any(axis=0))
        return [Interval(rows.scale.features[j], lower[j], upper[j]) for j in closed] + [
            LevelSet(feature, tuple(problem.features[feature].levels[level] for level in allowed))
            for feature, (allowed, asked) in self.levels.items()
            if asked[0]
        ]


class _Option(NamedTuple):
    """A set of levels on `feature`, or with none, the faces on the numeric feature of that number."""

    feature: int
    levels: Positions | None
    passes: Flags
    price: float


def draft_box(problem: Problem, sample: Rows, is_own: Flags, faces: Floats) -> Draft:
    """Complete a cluster's faces, trying the optional conditions in order of what each saves alone."""
    draft = Draft(faces.copy())
    if not is_own.any() or not (sample.categories or sample.scale.has_missing):
        return draft
    numbers = sample.numbers()
    options = [*_gappy_intervals(problem, numbers, is_own), *_level_sets(problem, sample, is_own)]
    if not options:
        return draft
    for option in options:
        if option.levels is None:
            draft.faces[:, :, option.feature] = (-np.inf, np.inf)

    saved_by_excluding = sample.weights * np.where(sample.y, -1.0 * is_own, problem.negative_weight)
    inside = draft.holds(sample)
    for option in sorted(options, key=lambda option: option.price - ~option.passes @ saved_by_excluding):
        passes = option.passes
        if option.levels is None:
            passes = _between(numbers[option.feature], faces[:, :, option.feature])
        excluded = inside & ~passes
        pays = excluded @ saved_by_excluding > option.price + problem.tolerance
        inside[pays] &= ~excluded[pays]
        if option.levels is None:
            draft.faces[pays, :, option.feature] = faces[pays, :, option.feature]
        elif pays.any():
            draft.levels[option.feature] = (option.levels, pays)
    return draft


def _between(column: Floats, ends: Floats) -> Flags:
    inside = (column >= ends[:, :1]) & (column <= ends[:, 1:])
    inside[(ends == (-np.inf, np.inf)).all(axis=1)] = True
    return inside


def _gappy_intervals(problem: Problem, numbers: Floats, is_own: Flags) -> Iterator[_Option]:
    own = numbers[:, is_own]
    for j in np.flatnonzero(np.isnan(own).any(axis=1)):
        in_hull = (numbers[j] >= np.fmin.reduce(own[j])) & (numbers[j] <= np.fmax.reduce(own[j]))
        yield _Option(int(j), None, in_hull, problem.condition_cost)


def _level_sets(problem: Problem, sample: Rows, is_own: Flags) -> Iterator[_Option]:
    own, negative = sample.weights * is_own, sample.weights * ~sample.y
    cases = np.where(sample.recurring(), 2, 1)
    for feature in sample.categories:
        # Missing values take slot 0.
        slots = np.nan_to_num(sample.X[:, feature], nan=-1).astype(np.intp) + 1
        own_weight, negative_weight = np.bincount(slots, own), np.bincount(slots, negative)
        allowed = (own_weight > 0) & (own_weight * negative.sum() >= _MIN_LIFT * negative_weight * own.sum())
        allowed[0] = False
        names_single_rows = own_weight[np.bincount(slots, cases) == 1].sum() > own.sum() / 2
        if allowed.any() and not names_single_rows:
            # A level that one positive alone brought in would have been missed without it, so the
            # weight of such positives estimates what the set will miss in new data.
            unforeseen = own_weight[allowed & (np.bincount(slots, cases * is_own) == 1)].sum()
            price = unforeseen + problem.condition_cost * allowed.sum()
            yield _Option(feature, np.flatnonzero(allowed) - 1, allowed[slots], price)
