"""The constraints on a model as a whole, such as a minimum recall."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from boxopt.boxes import Boxes
from boxopt.conditions import Box, Condition, Interval, LevelSet
from boxopt.errors import InputError, checked_count, checked_number
from boxopt.features import Feature, Floats, Name, find_name
from boxopt.rule_text import restated, with_levels_of
from boxopt.runtime.migrations import Migrated
from boxopt.score import Counts

# Sums of weights carry rounding error: 7 of 10 must meet a floor of 0.7.
ROUNDING = 1e-9


class PrecisionFloor(NamedTuple):
    """A minimum precision of a model together with rules that already have these hits and false alarms."""

    share: float
    true_positives: float
    false_positives: float

    def shortfall(self, true_positives: Any, false_positives: Any) -> Any:
        """At most 0 if the floor is met."""
        hits, alarms = self.true_positives + true_positives, self.false_positives + false_positives
        return self.share * alarms - (1 - self.share) * hits


@dataclass(frozen=True)
class Requirements(Migrated):
    """The constraints on a model. None means no constraint, and features are given by position.

    A feature in `only_above` may appear only as ``x ≥ t``, one in `only_below` only as ``x ≤ t``, and one
    in both not at all. A feature in `ignore` is in both. A model that flags nothing raises no false alarm,
    so it meets any precision. `max_flagged` is a share of the rows' weight if below 1, and else a count.
    """

    min_recall: float | None = None
    min_precision: float | None = None
    max_false_alarms: float | None = None
    max_conditions: int | None = None
    only_above: frozenset[int] = frozenset()
    only_below: frozenset[int] = frozenset()
    max_flagged: float | None = None
    ignore: frozenset[int] = frozenset()
    keep: tuple[Box, ...] = ()
    precision_floor: PrecisionFloor | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_flagged", checked_budget(self.max_flagged))
        for name in ("only_above", "only_below"):
            object.__setattr__(self, name, getattr(self, name) | self.ignore)
        for name in ("min_recall", "min_precision"):
            if getattr(self, name) is not None:
                checked_number(name, getattr(self, name), maximum=1)
        if self.max_false_alarms is not None:
            checked_number("max_false_alarms", self.max_false_alarms)
        if self.max_conditions is not None:
            checked_count("max_conditions", self.max_conditions)

    def flagged_limit(self, total_weight: float) -> float | None:
        """The most weight that a model may flag among rows of this total weight."""
        if self.max_flagged is None:
            return None
        return self.max_flagged * total_weight if self.max_flagged < 1 else self.max_flagged

    def broken_by(self, boxes: Boxes, counts: Counts, rows: Counts | None = None) -> list[str]:
        """The names of the requirements that these boxes, with these counts, do not meet.

        Where `counts` weigh the positives by an amount, `rows` are the counts that do not.
        """
        broken = self.broken_by_counts(counts, rows)
        if self.max_conditions is not None and boxes.n_conditions > self.max_conditions:
            broken.append("max_conditions")
        if not set(self.keep) <= set(boxes):
            broken.append("keep")
        if self.ignore.intersection(boxes.used_features):
            broken.append("ignore")
        conditions = [part for box in boxes for part in box if part.feature not in self.ignore]
        unusable = self.only_above & self.only_below
        if any(
            part.feature in unusable or (part.feature in self.only_above and _limits_above(part))
            for part in conditions
        ):
            broken.append("only_above")
        if any(part.feature in self.only_below and _limits_below(part) for part in conditions):
            broken.append("only_below")
        return broken

    def broken_by_counts(self, counts: Counts, rows: Counts | None = None) -> list[str]:
        broken = []
        if self.min_recall is not None and (counts.recall or 0) < self.min_recall - ROUNDING:
            broken.append("min_recall")
        precision = 1 if counts.precision is None else counts.precision
        if self.min_precision is not None and precision < self.min_precision - ROUNDING:
            broken.append("min_precision")
        if (floor := self.precision_floor) and floor._replace(share=floor.share - ROUNDING).shortfall(
            counts.true_positives, counts.false_positives
        ) > 0:
            broken.append("min_precision")
        if self.max_false_alarms is not None and counts.false_positives > self.max_false_alarms * (
            1 + ROUNDING
        ):
            broken.append("max_false_alarms")
        rows = rows or counts
        flagged = rows.true_positives + rows.false_positives
        limit = self.flagged_limit(flagged + rows.false_negatives + rows.true_negatives)
        if limit is not None and flagged > limit * (1 + ROUNDING):
            broken.append("max_flagged")
        return broken


def checked_budget(budget: object) -> float | None:
    """A share below 1 or a whole count, from a number or from text such as "5%". None is no limit."""
    if budget is None:
        return None
    is_percentage = isinstance(budget, str) and budget.strip().endswith("%")
    number = math.nan
    if isinstance(budget, str | Real) and not isinstance(budget, bool):
        with suppress(ValueError, OverflowError):
            number = float(budget.strip().removesuffix("%") if isinstance(budget, str) else budget)
    if is_percentage and 0 <= number <= 100:
        return number / 100 if number < 100 else None
    if not is_percentage and number >= 0 and (number < 1 or number.is_integer()):
        return number if number < 1 else int(number)
    raise InputError(
        f'max_flagged must be a share below 1, a percentage such as "5%", or a whole count, not {budget!r}'
    )


def count_limits(required: Requirements, total_positive: float) -> list[tuple[float, float, float]]:
    """Each requirement on counts as (a, b, limit), for a·misses + b·false alarms ≤ limit."""
    # Half the scorer's allowance for rounding, so that the scorer accepts whatever passes here.
    slack, rows = ROUNDING / 2, []
    if required.min_recall:
        rows.append((1.0, 0.0, (1 - required.min_recall + slack) * total_positive))
    if required.min_precision:
        share = required.min_precision - slack
        rows.append((1 - share, share, (1 - share) * total_positive))
    if required.max_false_alarms is not None:
        rows.append((0.0, 1.0, required.max_false_alarms * (1 + slack)))
    return rows


def _limits_above(condition: Condition) -> bool:
    return condition.has_upper if isinstance(condition, Interval) else isinstance(condition, LevelSet)


def _limits_below(condition: Condition) -> bool:
    return condition.has_lower if isinstance(condition, Interval) else isinstance(condition, LevelSet)


def feature_positions(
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
        positions.add(position)
    return frozenset(positions)


def one_sided_positions(
    option: str, named: Name | Iterable[Name], features: Sequence[Feature]
) -> frozenset[int]:
    positions = feature_positions(option, named, features)
    for feature in (features[position] for position in sorted(positions)):
        if feature.kind == "category" and not feature.ordered:
            raise InputError(f"{option}: {feature.name!r} is a category, which has no above or below")
    return positions


def check_false_alarms(limit: float | None, negative_weights: Floats) -> None:
    """Refuse a limit that was meant as a share."""
    if limit and limit < min(1, negative_weights[negative_weights > 0].min()):
        raise InputError(
            f"the most false alarms is a count, not a share, so {limit:g} allows none; "
            f"for that share of the negatives, give {limit * negative_weights.sum():.6g}"
        )


def features_and_boxes_to_keep(
    keep: Boxes | None, features: tuple[Feature, ...]
) -> tuple[tuple[Feature, ...], tuple[Box, ...]]:
    """The features, with any level that only the kept rules name, and those rules over them."""
    if keep is None:
        return features, ()
    if not isinstance(keep, Boxes):
        raise InputError(f"keep takes Boxes, as from Boxes.load or Boxes.parse, not {type(keep).__name__}")
    features = with_levels_of(keep, keep.features, features)
    return features, Boxes(features, restated(keep, keep.features, features, "a rule to keep")).boxes
