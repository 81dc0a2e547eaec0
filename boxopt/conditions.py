"""What a box asks of one feature. A missing value fails every condition, as NULL does in SQL."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from boxopt.errors import InputError
from boxopt.features import Feature, Flags, Floats, Level, plain, to_datetime


@dataclass(frozen=True)
class Interval:
    """``lower ≤ value ≤ upper`` on the numeric or date feature at position `feature`.

    An infinite end is open and free. With both ends open it asks only that the value is not missing,
    which counts as one condition.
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
        return self.lower > -math.inf

    @property
    def has_upper(self) -> bool:
        return self.upper < math.inf

    @property
    def n_conditions(self) -> int:
        return max(1, self.has_lower + self.has_upper)

    def holds(self, feature: Feature, column: Floats) -> Flags:
        return (column >= self.lower) & (column <= self.upper)

    def describe(self, feature: Feature) -> str:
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
    """The categorical feature at position `feature` takes one of `levels`. Each level is one condition."""

    feature: int
    levels: tuple[Level, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "feature", int(self.feature))
        object.__setattr__(self, "levels", tuple(dict.fromkeys(plain(level) for level in self.levels)))
        if not self.levels:
            raise InputError("a set of levels cannot be empty")

    @property
    def n_conditions(self) -> int:
        return len(self.levels)

    def holds(self, feature: Feature, column: Floats) -> Flags:
        named = set(self.levels)
        return np.isin(column, [position for position, level in enumerate(feature.levels) if level in named])

    def describe(self, feature: Feature) -> str:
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
    """Users' text with line breaks and control codes spelled out, so that it cannot steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def _level_text(level: Level) -> str:
    text = printable(level)
    is_unclear = not text or text != text.strip() or text == "not missing" or " and " in text or "," in text
    return f'"{text}"' if is_unclear else text
