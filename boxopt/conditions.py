"""The conditions that make up a box.

A missing value fails every condition that does not name it, as NULL does in SQL. A level that training did
not see is not missing, equals no known level, and has no place in an order.
"""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple, TypeGuard

import numpy as np

from boxopt.errors import InputError
from boxopt.features import Feature, Flags, Floats, Level, plain, to_datetime
from boxopt.runtime.migrations import Migrated
from boxopt.runtime.text import level_text, name_text

_OR_MISSING = " or missing"
_MIN_DIGITS_SAVED = 4


@dataclass(frozen=True)
class Interval(Migrated):
    """The condition ``lower ≤ value ≤ upper`` on a number, a date or ordered levels.

    An infinite end is open, and does not count as a condition. With both ends open, the interval requires
    only that the value is not missing, which counts as one condition and suits any feature.

    Parameters
    ----------
    feature : int or str
        The position of the feature among the columns, or its name, which `Boxes` turns into the position.
    lower, upper : float, optional
        The thresholds. For a date they are microseconds since 1970, and for ordered levels they are
        positions in the feature's `levels`.
    or_missing : bool, default False
        Whether a missing value passes too. That adds nothing to the count of conditions.

    Examples
    --------
    >>> from boxopt import Interval, Problem
    >>> problem = Problem([[1], [4], [9]], [0, 1, 0])
    >>> between = Interval(0, lower=3, upper=5)
    >>> between.n_conditions
    2
    >>> problem.make_boxes([[between]]).rules()
    ['3 ≤ x0 ≤ 5']
    >>> problem.make_boxes([[Interval("x0", lower=3, or_missing=True)]]).rules()
    ['x0 ≥ 3 or missing']
    """

    feature: int
    lower: float = -math.inf
    upper: float = math.inf
    or_missing: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "feature", _name_or_position(self.feature))
        object.__setattr__(self, "lower", float(self.lower))
        object.__setattr__(self, "upper", float(self.upper))
        object.__setattr__(self, "or_missing", bool(self.or_missing))
        if not (self.lower < math.inf and self.upper > -math.inf):
            raise InputError(f"an interval cannot run from {self.lower} to {self.upper}")
        if self.or_missing and not (self.has_lower or self.has_upper):
            raise InputError(
                "an interval with both ends open and or_missing holds for every row; leave it out"
            )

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
        """Test each value of a column of `Problem.X`, whose entry in `Problem.features` is `feature`."""
        # An unseen level is encoded below 0.
        lower = max(self.lower, 0) if feature.ordered and self.has_upper else self.lower
        passes = (column >= lower) & (column <= self.upper)
        return passes | np.isnan(column) if self.or_missing else passes

    def describe(self, feature: Feature) -> str:
        """Write the condition as it appears in a rule."""
        name, ending = name_text(feature.name), _OR_MISSING * self.or_missing
        (lower, is_above), (upper, is_below) = written_ends(feature, self)
        if self.has_lower and self.has_upper:
            start = f"{threshold_text(feature, lower)} {'<' if is_above else '≤'}"
            return f"{start} {name} {'<' if is_below else '≤'} {threshold_text(feature, upper)}{ending}"
        if self.has_lower:
            return f"{name} {'>' if is_above else '≥'} {threshold_text(feature, lower)}{ending}"
        if self.has_upper:
            return f"{name} {'<' if is_below else '≤'} {threshold_text(feature, upper)}{ending}"
        return f"{name} is not missing"


@dataclass(frozen=True)
class Equals(Interval):
    """An interval whose ends are one value, for a number that has just two. It counts as one condition."""

    @property
    def n_conditions(self) -> int:
        return 1

    def describe(self, feature: Feature) -> str:
        value = threshold_text(feature, self.lower)
        return f"{name_text(feature.name)} is {value}{_OR_MISSING * self.or_missing}"


@dataclass(frozen=True)
class LevelSet(Migrated):
    """The condition that a categorical feature takes one of some levels, or none of them.

    Parameters
    ----------
    feature : int or str
        As in `Interval`.
    levels : tuple of str, bool, int or float
        At least one. Each counts as one condition.
    negated : bool, default False
        Whether the named levels fail, and all others pass, those unseen in training included.
    or_missing : bool, default False
        Whether a missing value passes too. Unless the set is negated, that counts as one more level.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import LevelSet, Problem
    >>> problem = Problem(pd.DataFrame({"shift": ["day", "late", "night"]}), [0, 1, 1])
    >>> problem.make_boxes([[LevelSet(0, ("late", "night"))]]).rules()
    ['shift is one of {late, night}']
    >>> problem.make_boxes([[LevelSet("shift", ("day",), negated=True)]]).rules()
    ['shift is not day']
    """

    feature: int
    levels: tuple[Level, ...]
    negated: bool = field(default=False, kw_only=True)
    or_missing: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "feature", _name_or_position(self.feature))
        object.__setattr__(self, "levels", tuple(dict.fromkeys(plain(level) for level in self.levels)))
        object.__setattr__(self, "negated", bool(self.negated))
        object.__setattr__(self, "or_missing", bool(self.or_missing))
        if not self.levels:
            raise InputError("a set of levels cannot be empty")

    @property
    def n_conditions(self) -> int:
        """The number of levels, and 1 more if a missing value passes beside them."""
        return len(self.levels) + (self.or_missing and not self.negated)

    def holds(self, feature: Feature, column: Floats) -> Flags:
        """Test each value of a column of `Problem.X`, whose entry in `Problem.features` is `feature`."""
        named = set(self.levels)
        positions = [position for position, level in enumerate(feature.levels) if level in named]
        passes = np.isin(column, positions, invert=self.negated)
        return np.where(np.isnan(column), self.or_missing, passes)

    def describe(self, feature: Feature) -> str:
        """Write the condition as it appears in a rule."""
        levels = [level_text(level, feature.levels) for level in self.levels]
        listed = levels[0] if len(levels) == 1 else f"one of {{{', '.join(levels)}}}"
        return f"{name_text(feature.name)} is {'not ' * self.negated}{listed}{_OR_MISSING * self.or_missing}"


@dataclass(frozen=True)
class Missing:
    """The condition that a feature has no value. It counts as one condition.

    `feature` is a position among the columns, or a name, which `Boxes` turns into the position.

    Examples
    --------
    >>> from boxopt import Missing, Problem
    >>> problem = Problem([[1], [None], [9]], [0, 1, 0], condition_types="all")
    >>> problem.make_boxes([[Missing(0)]]).rules()
    ['x0 is missing']
    """

    feature: int
    or_missing = True
    n_conditions = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "feature", _name_or_position(self.feature))

    def holds(self, feature: Feature, column: Floats) -> Flags:
        """Test each value of a column of `Problem.X`, whose entry in `Problem.features` is `feature`."""
        return np.isnan(column)

    def describe(self, feature: Feature) -> str:
        """Write the condition as it appears in a rule."""
        return f"{name_text(feature.name)} is missing"


Condition = Interval | LevelSet | Missing
Box = tuple[Condition, ...]


class Forms(NamedTuple):
    """The conditions that a problem allows on one feature. Every search and formulation is built on this."""

    lower: bool
    upper: bool
    equals: bool
    levels: bool
    exclusions: bool
    missing: bool
    """Both ``is missing`` and ``or missing``."""
    not_missing: bool

    def allow(self, condition: Condition) -> bool:
        if condition.or_missing and not self.missing:
            return False
        if isinstance(condition, LevelSet):
            return self.exclusions if condition.negated else self.levels
        if isinstance(condition, Missing | Equals):
            return self.equals or isinstance(condition, Missing)
        if condition.has_lower or condition.has_upper:
            return condition.has_lower <= self.lower and condition.has_upper <= self.upper
        return self.not_missing


def has_threshold(condition: Condition) -> TypeGuard[Interval]:
    return isinstance(condition, Interval) and (condition.has_lower or condition.has_upper)


def named_levels(feature: Feature, condition: Condition) -> tuple[tuple[Level, ...], bool]:
    """A condition on a category as a list of levels, and whether they are those that fail."""
    if isinstance(condition, LevelSet):
        return condition.levels, condition.negated
    if has_threshold(condition):
        ranks = enumerate(feature.levels)
        return tuple(level for at, level in ranks if condition.lower <= at <= condition.upper), False
    return (), not isinstance(condition, Missing)


def describe_box(features: Sequence[Feature], box: Box) -> list[str]:
    """The texts to join with "and". One that has an "or" is in brackets, unless it stands alone."""
    texts = []
    for condition in box:
        text = condition.describe(features[condition.feature])
        has_or = condition.or_missing and not isinstance(condition, Missing)
        texts.append(f"({text})" if has_or and len(box) > 1 else text)
    return texts or ["always"]


def written_ends(feature: Feature, interval: Interval) -> list[tuple[float, bool]]:
    """Each end, and whether it is strict. ``x > 2`` is stored as ``x ≥ 2.0000000000000004``."""
    ends = []
    for end, outwards in ((interval.lower, -math.inf), (interval.upper, math.inf)):
        beyond = math.nextafter(end, outwards) + 0.0
        is_shorter = beyond == 0 or len(repr(beyond)) + _MIN_DIGITS_SAVED <= len(repr(end))
        is_strict = feature.kind == "number" and math.isfinite(beyond) and is_shorter
        ends.append((beyond if is_strict else end, is_strict))
    return ends


def threshold_text(feature: Feature, threshold: float) -> str:
    """The shortest text that reads back as exactly this threshold."""
    if feature.ordered:
        return level_text(feature.levels[int(threshold)], feature.levels, may_start_rule=True)
    if feature.kind == "date":
        return to_datetime(threshold).isoformat(sep=" ").removesuffix(" 00:00:00")
    return with_unit(feature, repr(threshold + 0.0).removesuffix(".0"))


def unit_of(feature: Feature) -> str | None:
    """The unit of a number: "" if it has none, and None if that is not known."""
    return feature.read_as.unit if feature.read_as and feature.kind == "number" else None


def in_unit(unit: str) -> str:
    return f"in {unit!r}" if unit else "without a unit"


def with_unit(feature: Feature, digits: str) -> str:
    """A stored number as its column writes it: 28 kg, $5, or 76% for 0.76."""
    unit, number = unit_of(feature), Decimal(digits)
    if not unit or not number.is_finite():
        return digits
    if unit == "%":
        return percentage(digits)
    if unicodedata.category(unit[-1]) == "Sc":
        return level_text("-" * (number < 0) + unit + digits.removeprefix("-"))
    return level_text(f"{digits} {unit}")


def percentage(digits: str) -> str:
    # Moving the decimal point adds no noise, as multiplying a float would.
    number = Decimal(digits).scaleb(2)
    return f"{number:{'f' if -5 < number.adjusted() < 16 else 'e'}}%"


def _name_or_position(feature: int | str) -> int | str:
    return feature if isinstance(feature, str) else int(feature)
