"""The constraints on a model as a whole, such as a minimum recall."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Interval, LevelSet
from boxopt.errors import InputError, checked_count, checked_number
from boxopt.features import Feature, Name, find_name
from boxopt.score import Counts

# Sums of weights carry rounding error: 7 of 10 must meet a floor of 0.7.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Requirements:
    """The constraints on a model. None means no constraint, and features are given by position.

    A feature in `only_above` may appear only as ``x ≥ t``, one in `only_below` only as ``x ≤ t``, and one
    in both not at all. A model that flags nothing raises no false alarm, so it meets any precision.
    """

    min_recall: float | None = None
    min_precision: float | None = None
    max_false_alarms: float | None = None
    max_conditions: int | None = None
    only_above: frozenset[int] = frozenset()
    only_below: frozenset[int] = frozenset()

    def __post_init__(self) -> None:
        for name in ("min_recall", "min_precision"):
            if getattr(self, name) is not None:
                checked_number(name, getattr(self, name), maximum=1)
        if self.max_false_alarms is not None:
            checked_number("max_false_alarms", self.max_false_alarms)
        if self.max_conditions is not None:
            checked_count("max_conditions", self.max_conditions)

    def broken_by(self, boxes: Boxes, counts: Counts) -> list[str]:
        """The names of the requirements that these boxes, with these counts, do not meet."""
        broken = self.broken_by_counts(counts)
        if self.max_conditions is not None and boxes.n_conditions > self.max_conditions:
            broken.append("max_conditions")
        conditions = [condition for box in boxes for condition in box]
        unusable = self.only_above & self.only_below
        if any(
            part.feature in unusable or (part.feature in self.only_above and _limits_above(part))
            for part in conditions
        ):
            broken.append("only_above")
        if any(part.feature in self.only_below and _limits_below(part) for part in conditions):
            broken.append("only_below")
        return broken

    def broken_by_counts(self, counts: Counts) -> list[str]:
        broken = []
        if self.min_recall is not None and (counts.recall or 0) < self.min_recall - ROUNDING:
            broken.append("min_recall")
        precision = 1 if counts.precision is None else counts.precision
        if self.min_precision is not None and precision < self.min_precision - ROUNDING:
            broken.append("min_precision")
        if self.max_false_alarms is not None and counts.false_positives > self.max_false_alarms * (
            1 + ROUNDING
        ):
            broken.append("max_false_alarms")
        return broken


def _limits_above(condition: Condition) -> bool:
    return condition.has_upper if isinstance(condition, Interval) else isinstance(condition, LevelSet)


def _limits_below(condition: Condition) -> bool:
    return condition.has_lower if isinstance(condition, Interval) else isinstance(condition, LevelSet)


def one_sided_positions(
    option: str, named: Name | Iterable[Name], features: Sequence[Feature]
) -> frozenset[int]:
    """Find features by name. An integer that names none is a position."""
    names = [feature.name for feature in features]
    positions = set()
    for name in named if isinstance(named, Iterable) and not isinstance(named, str) else [named]:
        position = find_name(name, names)
        if position is None and not isinstance(name, str) and name in range(len(names)):
            position = int(name)
        if position is None:
            raise InputError(f"{option}: there is no feature {name!r}")
        if features[position].kind == "category" and not features[position].ordered:
            raise InputError(f"{option}: {name!r} is a category, which has no above or below")
        positions.add(position)
    return frozenset(positions)
