"""Derived columns, on which every kind of condition is a plain face or a plain set of levels.

The searches and the formulations know only those two. This module alone translates, so users never see a
derived column. Under ``condition_types="basic"`` each feature is its own column, and there is no other.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.conditions import Box, Condition, Interval, LevelSet, Missing
from boxopt.errors import InputError
from boxopt.features import Floats
from boxopt.problem import Problem
from boxopt.search.parts import join, split

MISSING = -1
# Each level that "is not" may name takes a column, so only a feature's commonest levels get one.
MAX_EXCLUDED_LEVELS = 64
# The values of an exclusion column, in order.
_EXCLUDED, _BLANK, _OTHER = 0.0, 1.0, 2.0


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
    EXCLUSION = auto()
    """One level, then the missing values, then all the rest. A lower face here is "is not"."""


class Side(Enum):
    LOWER = auto()
    UPPER = auto()
    LEVEL = auto()


class Face(NamedTuple):
    """A lower or upper face on a column, or one level that passes. A face on the missing values is at NaN."""

    column: int
    side: Side
    value: float


class Column(NamedTuple):
    feature: int
    role: Role
    may_have_lower: bool = True
    may_have_upper: bool = True
    level: int | None = None
    """The position of the level that an exclusion column excludes. With None, it excludes only blanks."""

    @property
    def is_category(self) -> bool:
        return self.role in (Role.LEVELS, Role.LEVELS_AND_BLANK)

    def values(self, problem: Problem, source: Floats) -> Floats:
        """The column for these values of its feature. `place_blanks` then orders any NaN that is left."""
        if self.role is Role.LEVELS_AND_BLANK:
            return np.nan_to_num(source, nan=len(problem.features[self.feature].levels))
        if self.role is Role.EXCLUSION:
            return np.where(np.isnan(source), _BLANK, np.where(source == self.level, _EXCLUDED, _OTHER))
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


class Columns:
    """A problem's columns. Column j is on feature j, and any further ones follow."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        each = [list(_columns_on(problem, feature)) for feature in range(problem.n_features)]
        self._all = [own[0] for own in each] + [column for own in each for column in own[1:]]
        self._position = {
            (column.feature, column.role, column.level): j for j, column in enumerate(self._all)
        }

    def __len__(self) -> int:
        return len(self._all)

    def __getitem__(self, position: int) -> Column:
        return self._all[position]

    def __iter__(self) -> Iterator[Column]:
        return iter(self._all)

    @property
    def are_features(self) -> bool:
        """Whether nothing is derived, so that only basic conditions can arise."""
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
        parts += [self._level_set(self[column].feature, positions) for column, positions in named.items()]
        return join(self._problem, filter(None, parts))

    def _find(self, feature: int, *roles: Role, level: int | None = None) -> int | None:
        keys = ((feature, role, level) for role in roles)
        return next((self._position[key] for key in keys if key in self._position), None)

    def _faces_of_part(self, part: Condition) -> list[Face]:
        if isinstance(part, Interval) and (part.has_lower or part.has_upper):
            side, value = (Side.LOWER, part.lower) if part.has_lower else (Side.UPPER, part.upper)
            role = Role.BLANKS_ABOVE if part.has_lower == part.or_missing else Role.BLANKS_BELOW
            if (column := self._find(part.feature, role, Role.VALUES)) is not None:
                return [Face(column, side, value)]
        elif isinstance(part, LevelSet) and part.negated:
            level = self._problem.features[part.feature].levels.index(part.levels[0])
            if (column := self._find(part.feature, Role.EXCLUSION, level=level)) is not None:
                return [Face(column, Side.LOWER, _BLANK if part.or_missing else _OTHER)]
        elif not isinstance(part, LevelSet) and (face := self._test_for_missing(part)):
            return [face]
        return self._levels_that_pass(part)

    def _test_for_missing(self, part: Interval | Missing) -> Face | None:
        """ "Is missing" or "is not missing" as one face, on a side that the feature may have."""
        is_missing = isinstance(part, Missing)
        side = Side.UPPER if part.feature in self._problem.requirements.only_below else Side.LOWER
        role = Role.BLANKS_ABOVE if is_missing == (side is Side.LOWER) else Role.BLANKS_BELOW
        if is_missing:
            column = self._find(part.feature, role)
            return None if column is None else Face(column, side, np.nan)
        if (column := self._find(part.feature, role, Role.VALUES)) is not None:
            return Face(column, side, -np.inf if side is Side.LOWER else np.inf)
        column = self._find(part.feature, Role.EXCLUSION)
        return None if column is None else Face(column, Side.LOWER, _OTHER)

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
        if column.role is Role.EXCLUSION:
            if column.level is None:
                return Interval(column.feature) if face.value == _OTHER else None
            level = self._problem.features[column.feature].levels[column.level]
            excluded = LevelSet(column.feature, (level,), negated=True, or_missing=face.value == _BLANK)
            return None if face.value == _EXCLUDED else excluded
        or_missing = column.role is (Role.BLANKS_ABOVE if is_lower else Role.BLANKS_BELOW)
        if np.isnan(face.value):
            return Missing(column.feature) if or_missing else None
        # A face that admits only infinite values still needs a finite threshold.
        largest = sys.float_info.max
        lower, upper = (
            (min(face.value, largest), np.inf) if is_lower else (-np.inf, max(face.value, -largest))
        )
        if or_missing and (lower, upper) == (-np.inf, np.inf):
            return None
        return Interval(column.feature, lower, upper, or_missing=or_missing)

    def _level_set(self, feature: int, positions: list[int]) -> Condition:
        levels = self._problem.features[feature].levels
        named = tuple(levels[position] for position in positions if position < len(levels))
        return LevelSet(feature, named, or_missing=len(named) < len(positions)) if named else Missing(feature)


def _columns_on(problem: Problem, position: int) -> Iterator[Column]:
    feature, required = problem.features[position], problem.requirements
    sides = (position not in required.only_below, position not in required.only_above)
    has_all = problem.condition_types == "all"
    has_blanks = has_all and bool((np.isnan(problem.X[:, position]) & (problem.weights > 0)).any())
    if feature.kind == "category" and all(sides):
        yield Column(position, Role.LEVELS_AND_BLANK if has_blanks else Role.LEVELS)
    if feature.kind != "category" or (feature.ordered and has_all) or not all(sides):
        roles = (Role.BLANKS_ABOVE, Role.BLANKS_BELOW) if has_blanks else (Role.VALUES,)
        yield from (Column(position, role, *sides) for role in roles)
    elif has_all:
        levels = _commonest_levels(problem, position)
        # Of two levels, "is not" the one is "is" the other.
        excluded: list[int | None] = [*levels, None] if has_blanks else [*levels] if len(levels) > 2 else []
        yield from (Column(position, Role.EXCLUSION, True, False, level) for level in excluded)


def _commonest_levels(problem: Problem, feature: int) -> list[int]:
    known = ~np.isnan(problem.X[:, feature])
    weights = np.bincount(problem.X[known, feature].astype(np.intp), problem.weights[known])
    commonest = np.argsort(-weights, kind="stable")[:MAX_EXCLUDED_LEVELS]
    return sorted(commonest[weights[commonest] > 0].tolist())
