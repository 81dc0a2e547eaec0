"""Derived columns, on which every condition that a problem allows is a plain face or some named levels.

The searches and the formulations know only those two. This module alone translates, so users never see a
derived column. A feature has at most five, however many levels it has.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.conditions import Box, Condition, Equals, Interval, LevelSet, Missing
from boxopt.errors import InputError
from boxopt.features import Feature, Floats
from boxopt.problem import Problem, allowed_forms

MISSING = -1


class Role(Enum):
    VALUES = auto()
    """The feature's values. A missing one fails every face."""
    BLANKS_ABOVE = auto()
    """The values, with the missing ones above them all. A lower face here is "or missing"."""
    BLANKS_BELOW = auto()
    """The values, with the missing ones below them all. An upper face here is "or missing"."""
    LEVELS = auto()
    """The feature's levels. A missing value fails every set."""
    LEVELS_AND_BLANK = auto()
    """The levels, and one more for the missing values."""
    EXCLUSIONS = auto()
    """The levels, of which those that are named fail, as a missing value does.

    One more level, which no row has, can be named alone for "is not missing".
    """
    EXCLUSIONS_OR_MISSING = auto()
    """The same, but the missing values pass, as one more level that cannot be named."""


class Side(Enum):
    LOWER = auto()
    UPPER = auto()
    LEVEL = auto()


class Face(NamedTuple):
    """A lower or upper face on a column, or one named level. A face on the missing values is at NaN."""

    column: int
    side: Side
    value: float

    @property
    def place(self) -> tuple[int, Side, int]:
        """What a model's structure says of it: its column, its side, and its level or 0."""
        return self.column, self.side, int(self.value) if self.side is Side.LEVEL else 0


class Column(NamedTuple):
    feature: int
    role: Role
    may_have_lower: bool = False
    may_have_upper: bool = False
    levels: range = range(0)
    """The positions of the levels that a box may name."""

    @property
    def is_category(self) -> bool:
        return self.is_negated or self.role in (Role.LEVELS, Role.LEVELS_AND_BLANK)

    @property
    def is_negated(self) -> bool:
        return self.role in (Role.EXCLUSIONS, Role.EXCLUSIONS_OR_MISSING)

    def values(self, problem: Problem, source: Floats) -> Floats:
        """The column for these values of its feature. `place_blanks` then orders any NaN that is left."""
        if self.role in (Role.LEVELS_AND_BLANK, Role.EXCLUSIONS_OR_MISSING):
            return np.nan_to_num(source, nan=len(problem.features[self.feature].levels))
        return source

    def place_blanks(self, ranks: NDArray[np.int32], n_ranks: int) -> NDArray[np.int32]:
        """Give the `MISSING` ranks a rank of their own, if this column orders them."""
        if self.role is Role.BLANKS_ABOVE:
            return np.where(ranks == MISSING, np.int32(n_ranks), ranks)
        return ranks + np.int32(1) if self.role is Role.BLANKS_BELOW else ranks

    def with_blank(self, value_of_rank: Floats) -> Floats:
        """The value of each rank of `place_blanks`, which is NaN for the missing values' own."""
        if self.role is Role.BLANKS_ABOVE:
            return np.append(value_of_rank, np.nan)
        return np.append(np.nan, value_of_rank) if self.role is Role.BLANKS_BELOW else value_of_rank


class Columns(list[Column]):
    """A problem's columns. Column j is on feature j, and any further ones follow."""

    def __init__(self, problem: Problem) -> None:
        each = [list(_columns_on(problem, feature)) for feature in range(problem.n_features)]
        super().__init__([own[0] for own in each] + [column for own in each for column in own[1:]])
        self._problem = problem
        self._position = {(column.feature, column.role): j for j, column in enumerate(self)}
        self.rivals = np.zeros(len(self), dtype=np.int64)
        """A box cannot use two columns whose numbers here are x and −x, where x is not 0.

        It has one condition on a feature, and a threshold on ordered levels with an "is not" is two.
        """
        for j, column in enumerate(self):
            own = each[column.feature]
            if any(other.is_negated for other in own) and not all(other.is_category for other in own):
                self.rivals[j] = (column.feature + 1) * (column.is_negated - (not column.is_category))

    @property
    def are_features(self) -> bool:
        """Whether nothing is derived, so that only intervals and sets of levels can arise."""
        problem = self._problem
        return len(self) == problem.n_features and not any(
            problem.features[column.feature].ordered for column in self if column.role is Role.VALUES
        )

    def faces_of(self, box: Box) -> list[Face]:
        """Faces that hold the same training rows as the box, one for each condition that it counts for."""
        parts = (part for condition in box for part in split(self._problem, condition))
        return [face for part in parts for face in self._faces_of_part(part)]

    def box_of(self, faces: Iterable[Face]) -> Box | None:
        """The box with these faces, with no more conditions than they are. None if it is plainly empty."""
        parts: list[Condition | None] = []
        named: dict[int, list[int]] = {}
        for face in faces:
            if face.side is Side.LEVEL:
                named.setdefault(face.column, []).append(int(face.value))
            else:
                parts.append(self._part_of_face(face))
        parts += [self._level_set(self[column], positions) for column, positions in named.items()]
        return join(self._problem, filter(None, parts))

    def _find(self, feature: int, *roles: Role) -> int | None:
        keys = ((feature, role) for role in roles)
        return next((self._position[key] for key in keys if key in self._position), None)

    def _faces_of_part(self, part: Condition) -> list[Face]:
        if isinstance(part, Interval) and (part.has_lower or part.has_upper):
            side, value = (Side.LOWER, part.lower) if part.has_lower else (Side.UPPER, part.upper)
            role = Role.BLANKS_ABOVE if part.has_lower == part.or_missing else Role.BLANKS_BELOW
            if (column := self._find(part.feature, role, Role.VALUES)) is not None:
                return [Face(column, side, value)]
        elif isinstance(part, LevelSet) and part.negated:
            level = self._problem.features[part.feature].levels.index(part.levels[0])
            roles = [Role.EXCLUSIONS_OR_MISSING] * part.or_missing + [Role.EXCLUSIONS]
            if (column := self._find(part.feature, *roles)) is not None and level in self[column].levels:
                return [Face(column, Side.LEVEL, level)]
        elif not isinstance(part, LevelSet) and (face := self._test_for_missing(part)):
            return [face]
        return self._levels_that_pass(part)

    def _test_for_missing(self, part: Interval | Missing) -> Face | None:
        """A test for missing values as one face, on a side that the feature may have."""
        is_missing = isinstance(part, Missing)
        side = Side.UPPER if part.feature in self._problem.requirements.only_below else Side.LOWER
        role = Role.BLANKS_ABOVE if is_missing == (side is Side.LOWER) else Role.BLANKS_BELOW
        if is_missing:
            column = self._find(part.feature, role)
            return None if column is None else Face(column, side, np.nan)
        if (column := self._find(part.feature, role, Role.VALUES)) is not None:
            return Face(column, side, -np.inf if side is Side.LOWER else np.inf)
        column = self._find(part.feature, Role.EXCLUSIONS)
        blank = len(self._problem.features[part.feature].levels)
        return None if column is None or blank not in self[column].levels else Face(column, Side.LEVEL, blank)

    def _levels_that_pass(self, part: Condition) -> list[Face]:
        feature = self._problem.features[part.feature]
        column, faces = self._find(part.feature, Role.LEVELS_AND_BLANK, Role.LEVELS), []
        if column is not None:
            values = np.arange(len(feature.levels), dtype=np.float64)
            if self[column].role is Role.LEVELS_AND_BLANK:
                values = np.append(values, np.nan)
            faces = [Face(column, Side.LEVEL, int(at)) for at in np.flatnonzero(part.holds(feature, values))]
        if not faces:
            raise InputError(f"this problem's models cannot have the condition {part.describe(feature)}")
        return faces

    def _part_of_face(self, face: Face) -> Condition | None:
        """None if the face holds every row."""
        column, is_lower = self[face.column], face.side is Side.LOWER
        or_missing = column.role is (Role.BLANKS_ABOVE if is_lower else Role.BLANKS_BELOW)
        if np.isnan(face.value):
            return Missing(column.feature) if or_missing else None
        # A face that admits only infinite values still needs a finite threshold.
        lower = min(face.value, sys.float_info.max) if is_lower else -np.inf
        upper = np.inf if is_lower else max(face.value, -sys.float_info.max)
        if or_missing and (lower, upper) == (-np.inf, np.inf):
            return None
        return Interval(column.feature, lower, upper, or_missing=or_missing)

    def _level_set(self, column: Column, positions: list[int]) -> Condition:
        feature, levels = column.feature, self._problem.features[column.feature].levels
        named = tuple(levels[position] for position in positions if position < len(levels))
        if not named:
            return Interval(feature) if column.is_negated else Missing(feature)
        names_blanks = column.role is Role.LEVELS_AND_BLANK and len(levels) in positions
        or_missing = names_blanks or column.role is Role.EXCLUSIONS_OR_MISSING
        return LevelSet(feature, named, negated=column.is_negated, or_missing=or_missing)


def _columns_on(problem: Problem, position: int) -> Iterator[Column]:
    """Columns for the allowed forms, less those that say nothing new about these rows."""
    forms, n_levels = allowed_forms(problem, position), len(problem.features[position].levels)
    is_tested = forms.missing or forms.levels
    has_blanks = is_tested and bool((np.isnan(problem.X[:, position]) & (problem.weights > 0)).any())
    names_blanks = has_blanks and forms.missing
    if forms.levels:
        role = Role.LEVELS_AND_BLANK if names_blanks else Role.LEVELS
        yield Column(position, role, levels=range(n_levels + names_blanks))
    if forms.lower or forms.upper or not forms.levels:
        roles = (Role.BLANKS_ABOVE, Role.BLANKS_BELOW) if names_blanks else (Role.VALUES,)
        yield from (Column(position, role, forms.lower, forms.upper) for role in roles)
    if forms.levels and has_blanks and forms.not_missing:
        first = 0 if forms.exclusions else n_levels
        yield Column(position, Role.EXCLUSIONS, levels=range(first, n_levels + 1))
    # Of two levels, "is not" the one is "is" the other.
    if forms.exclusions and n_levels > (0 if has_blanks else 2):
        role = Role.EXCLUSIONS_OR_MISSING if has_blanks else Role.EXCLUSIONS
        yield Column(position, role, levels=range(n_levels))


def split(problem: Problem, condition: Condition) -> Iterator[Condition]:
    """Parts that together hold the same training rows, and count for as many conditions.

    A part is one face, one level that is excluded, `Missing`, or a whole set of levels that pass.
    """
    if isinstance(condition, Equals):
        column, value = problem.X[problem.weights > 0, condition.feature], condition.lower
        has_less, has_more = (column < value).any(), (column > value).any()
        lower, upper = value if has_less or not has_more else -math.inf, value if has_more else math.inf
        condition = Interval(condition.feature, lower, upper, or_missing=condition.or_missing)
    if isinstance(condition, Interval) and condition.has_lower and condition.has_upper:
        yield replace(condition, upper=math.inf)
        yield replace(condition, lower=-math.inf)
    elif isinstance(condition, LevelSet) and condition.negated:
        yield from (replace(condition, levels=(level,)) for level in condition.levels)
    else:
        yield condition


def join(problem: Problem, parts: Iterable[Condition]) -> Box | None:
    """One condition for each feature, counting for no more than the parts. None if they contradict."""
    joined: dict[int, Condition] = {}
    for part in parts:
        other = joined.get(part.feature)
        both = part if other is None else _intersect(problem.features[part.feature], other, part)
        if both is None:
            return None
        joined[part.feature] = both
    return tuple(joined.values())


def _intersect(feature: Feature, one: Condition, other: Condition) -> Condition | None:
    or_missing = one.or_missing and other.or_missing
    no_value = Missing(one.feature) if or_missing else None
    if isinstance(one, Missing) or isinstance(other, Missing):
        return no_value
    if isinstance(one, Interval) and isinstance(other, Interval):
        lower, upper = max(one.lower, other.lower), min(one.upper, other.upper)
        is_only_missing = lower > upper and or_missing
        return no_value if is_only_missing else Interval(one.feature, lower, upper, or_missing=or_missing)
    sets = [each for each in (one, other) if isinstance(each, LevelSet)]
    if all(each.negated for each in sets) and (len(sets) == 2 or Interval(one.feature) in (one, other)):
        levels = tuple(level for each in sets for level in each.levels)
        return LevelSet(one.feature, levels, negated=True, or_missing=or_missing)
    positions = np.arange(len(feature.levels), dtype=np.float64)
    passing = np.flatnonzero(one.holds(feature, positions) & other.holds(feature, positions))
    levels = tuple(feature.levels[position] for position in passing)
    return LevelSet(one.feature, levels, or_missing=or_missing) if levels else no_value
