"""Derived columns, on which every condition that a problem allows is a plain face or some named levels.

The searches and the formulations know only those two. This module alone translates, so users never see a
derived column. A feature has at most five, however many levels it has.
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
from boxopt.problem import Problem, allowed_forms
from boxopt.search.parts import join, split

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


class Columns:
    """A problem's columns. Column j is on feature j, and any further ones follow."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        each = [list(_columns_on(problem, feature)) for feature in range(problem.n_features)]
        self._all = [own[0] for own in each] + [column for own in each for column in own[1:]]
        self._position = {(column.feature, column.role): j for j, column in enumerate(self._all)}
        ordered = {column.feature for column in self._all if not column.is_category}
        negated = {column.feature for column in self._all if column.is_negated}
        both = ordered & negated
        self.rivals = np.array(
            [
                (each.feature + 1) * (each.feature in both) * (each.is_negated - (not each.is_category))
                for each in self._all
            ],
            dtype=np.int64,
        )
        """A box cannot use two columns whose numbers here are x and −x, where x is not 0.

        It has one condition on a feature, and a threshold on ordered levels with an "is not" is two.
        """

    def __len__(self) -> int:
        return len(self._all)

    def __getitem__(self, position: int) -> Column:
        return self._all[position]

    def __iter__(self) -> Iterator[Column]:
        return iter(self._all)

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
        """ "Is missing" or "is not missing" as one face, on a side that the feature may have."""
        is_missing = isinstance(part, Missing)
        side = Side.UPPER if part.feature in self._problem.requirements.only_below else Side.LOWER
        role = Role.BLANKS_ABOVE if is_missing == (side is Side.LOWER) else Role.BLANKS_BELOW
        if is_missing:
            column = self._find(part.feature, role)
            return None if column is None else Face(column, side, np.nan)
        if (column := self._find(part.feature, role, Role.VALUES)) is not None:
            return Face(column, side, -np.inf if side is Side.LOWER else np.inf)
        column, level = (
            self._find(part.feature, Role.EXCLUSIONS),
            len(self._problem.features[part.feature].levels),
        )
        return (
            Face(column, Side.LEVEL, level) if column is not None and level in self[column].levels else None
        )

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
        largest = sys.float_info.max
        lower, upper = (
            (min(face.value, largest), np.inf) if is_lower else (-np.inf, max(face.value, -largest))
        )
        if or_missing and (lower, upper) == (-np.inf, np.inf):
            return None
        return Interval(column.feature, lower, upper, or_missing=or_missing)

    def _level_set(self, column: Column, positions: list[int]) -> Condition:
        feature, levels = column.feature, self._problem.features[column.feature].levels
        named = tuple(levels[position] for position in positions if position < len(levels))
        if not named:
            return Interval(feature) if column.is_negated else Missing(feature)
        if column.is_negated:
            return LevelSet(
                feature, named, negated=True, or_missing=column.role is Role.EXCLUSIONS_OR_MISSING
            )
        return LevelSet(feature, named, or_missing=len(named) < len(positions))


def _columns_on(problem: Problem, position: int) -> Iterator[Column]:
    """Columns for the allowed forms, less those that say nothing new about these rows."""
    forms, n_levels = allowed_forms(problem, position), len(problem.features[position].levels)
    has_blanks = (forms.missing or forms.levels) and bool(
        (np.isnan(problem.X[:, position]) & (problem.weights > 0)).any()
    )
    names_blanks = has_blanks and forms.missing
    if forms.levels:
        role = Role.LEVELS_AND_BLANK if names_blanks else Role.LEVELS
        yield Column(position, role, levels=range(n_levels + names_blanks))
    if forms.lower or forms.upper or not forms.levels:
        roles = (Role.BLANKS_ABOVE, Role.BLANKS_BELOW) if names_blanks else (Role.VALUES,)
        yield from (Column(position, role, forms.lower, forms.upper) for role in roles)
    if forms.levels and has_blanks and forms.not_missing:
        yield Column(
            position, Role.EXCLUSIONS, levels=range(0 if forms.exclusions else n_levels, n_levels + 1)
        )
    # Of two levels, "is not" the one is "is" the other.
    if forms.exclusions and n_levels > (0 if has_blanks else 2):
        yield Column(
            position, Role.EXCLUSIONS_OR_MISSING if has_blanks else Role.EXCLUSIONS, levels=range(n_levels)
        )
