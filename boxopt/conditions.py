"""The conditions that make up a box. A missing value fails every condition, as NULL does in SQL."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from boxopt.errors import InputError
from boxopt.features import Feature, Flags, Floats, Level, plain, to_datetime


@dataclass(frozen=True)
class Interval:
    """The condition ``lower ≤ value ≤ upper`` on a numeric or date feature.

    An infinite end is open, and does not count as a condition. With both ends open, the interval requires
    only that the value is not missing, which counts as one condition.

    Parameters
    ----------
    feature : int
        The position of the feature among the columns.
    lower, upper : float, optional
        The thresholds. For a date they are microseconds since 1970.

    Raises
    ------
    InputError
        An end is NaN, `lower` is +∞, or `upper` is −∞.

    Examples
    --------
    >>> from boxopt import Interval, Problem
    >>> problem = Problem([[1], [4], [9]], [0, 1, 0])
    >>> between = Interval(0, lower=3, upper=5)
    >>> between.n_conditions
    2
    >>> problem.make_boxes([[between]]).rules()
    ['3 ≤ x0 ≤ 5']
    """

    feature: int
    lower: float = -math.inf
    upper: float = math.inf

    def __post_init__(self) -> None:
        object.__setattr__(self, "feature", int(self.feature))
        object.__setattr__(self, "lower", float(self.lower))
        object.__setattr__(self, "upper", float(self.upper))
        if not (self.lower < math.inf and self.upper > -math.inf):
            raise InputError(f"an interval cannot run from {self.lower} to {self.upper}")

    @property
    def has_lower(self) -> bool:
        """Whether the lower end is finite."""
        return self.lower > -math.inf

    @property
    def has_upper(self) -> bool:
        """Whether the upper end is finite."""
        return self.upper < math.inf

    @property
    def n_conditions(self) -> int:
        """The number of finite ends, or 1 if both are open."""
        return max(1, self.has_lower + self.has_upper)

    def holds(self, feature: Feature, column: Floats) -> Flags:
        """Test each value of a column.

        Parameters
        ----------
        feature : object
            The feature's entry in `Problem.features`.
        column : float array of shape (n_rows,)
            The feature's column of `Problem.X`.

        Returns
        -------
        bool array of shape (n_rows,)
        """
        return (column >= self.lower) & (column <= self.upper)

    def describe(self, feature: Feature) -> str:
        """Write the condition as it appears in a rule.

        Parameters
        ----------
        feature : object
            The feature's entry in `Problem.features`.

        Returns
        -------
        str
        """
        name = printable(feature.name)
        if self.has_lower and self.has_upper:
            return f"{threshold_text(feature, self.lower)} ≤ {name} ≤ {threshold_text(feature, self.upper)}"
        if self.has_lower:
            return f"{name} ≥ {threshold_text(feature, self.lower)}"
        if self.has_upper:
            return f"{name} ≤ {threshold_text(feature, self.upper)}"
        return f"{name} is not missing"


@dataclass(frozen=True)
class LevelSet:
    """The condition that a categorical feature takes one of some levels.

    Parameters
    ----------
    feature : int
        The position of the feature among the columns.
    levels : tuple of str, bool, int or float
        The levels that pass. Each counts as one condition.

    Raises
    ------
    InputError
        `levels` is empty.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import LevelSet, Problem
    >>> problem = Problem(pd.DataFrame({"shift": ["day", "late", "night"]}), [0, 1, 1])
    >>> problem.make_boxes([[LevelSet(0, ("late", "night"))]]).rules()
    ['shift is one of {late, night}']
    """

    feature: int
    levels: tuple[Level, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "feature", int(self.feature))
        object.__setattr__(self, "levels", tuple(dict.fromkeys(plain(level) for level in self.levels)))
        if not self.levels:
            raise InputError("a set of levels cannot be empty")

    @property
    def n_conditions(self) -> int:
        """The number of levels."""
        return len(self.levels)

    def holds(self, feature: Feature, column: Floats) -> Flags:
        """Test each value of a column.

        Parameters
        ----------
        feature : object
            The feature's entry in `Problem.features`.
        column : float array of shape (n_rows,)
            The feature's column of `Problem.X`.

        Returns
        -------
        bool array of shape (n_rows,)
        """
        named = set(self.levels)
        return np.isin(column, [position for position, level in enumerate(feature.levels) if level in named])

    def describe(self, feature: Feature) -> str:
        """Write the condition as it appears in a rule.

        Parameters
        ----------
        feature : object
            The feature's entry in `Problem.features`.

        Returns
        -------
        str
        """
        levels = [_level_text(level) for level in self.levels]
        listed = levels[0] if len(levels) == 1 else f"one of {{{', '.join(levels)}}}"
        return f"{printable(feature.name)} is {listed}"


Condition = Interval | LevelSet
Box = tuple[Condition, ...]


def threshold_text(feature: Feature, threshold: float) -> str:
    """The shortest text that reads back as exactly this threshold."""
    if feature.kind == "date":
        return to_datetime(threshold).isoformat(sep=" ").removesuffix(" 00:00:00")
    return repr(threshold + 0.0).removesuffix(".0")


def printable(text: object) -> str:
    """Escape line breaks and control codes, so that a user's text cannot control a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def _level_text(level: Level) -> str:
    text = printable(level)
    needs_quotes = not text or text != text.strip() or text == "not missing" or " and " in text or "," in text
    return f'"{text}"' if needs_quotes else text
