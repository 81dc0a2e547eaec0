"""The constraints on a model as a whole, such as a minimum recall."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from boxopt.boxes import Boxes, has_no_heading, restated, with_levels_of
from boxopt.conditions import Box
from boxopt.errors import InputError, checked_count, checked_number
from boxopt.features import Feature, Flags, Floats, Name, find_name, position_of
from boxopt.labels import Labels
from boxopt.runtime.migrations import Migrated
from boxopt.tables.levels import LevelMatcher

# Sums of weights carry rounding error: 7 of 10 must meet a floor of 0.7.
ROUNDING = 1e-10


class LinearTerms(NamedTuple):
    """A linear function of a model. As a limit, it must be at most 0. A coefficient may have either sign."""

    per_row: Floats
    """One for each row of the problem, counted when the row is flagged. It is 0 for a row of weight 0."""
    per_box: float = 0.0
    per_condition: float = 0.0
    constant: float = 0.0

    def value(self, flagged: Flags, n_boxes: int, n_conditions: int) -> float:
        by_size = self.per_box * n_boxes + self.per_condition * n_conditions
        # A dot product would wake BLAS's threads, which takes longer than the sum.
        return float((self.per_row * flagged).sum()) + by_size + self.constant

    @property
    def least(self) -> float:
        """The lowest value that the rows can give it."""
        return self.constant + float(np.minimum(self.per_row, 0).sum())

    @property
    def allowance(self) -> float:
        """How far rounding may take a limit above 0. Near 0, no sum in it is larger than these."""
        return ROUNDING * (abs(self.constant) + self.constant - self.least)

    def is_met(self, flagged: Flags, n_boxes: int, n_conditions: int) -> bool:
        return self.value(flagged, n_boxes, n_conditions) <= self.allowance

    def beside(self, flagged: Flags, n_boxes: int, n_conditions: int) -> LinearTerms:
        """The same function, of what is added to a model that flags these rows and has this size."""
        constant = self.value(flagged, n_boxes, n_conditions)
        constant = 0.0 if abs(constant) <= self.allowance else constant
        return self._replace(per_row=np.where(flagged, 0.0, self.per_row), constant=constant)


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

    def limits(self, is_positive: Flags, weights: Floats, row_weights: Floats) -> dict[str, LinearTerms]:
        """Each requirement on the rows or on the size, by its name. `row_weights` have no amounts in them."""
        limits = {}
        if self.min_recall:
            hits = weights * is_positive
            limits["min_recall"] = LinearTerms(-hits, constant=self.min_recall * float(hits.sum()))
        if self.min_precision:
            limits["min_precision"] = LinearTerms(weights * (self.min_precision - is_positive))
        if self.max_false_alarms is not None:
            limits["max_false_alarms"] = LinearTerms(weights * ~is_positive, constant=-self.max_false_alarms)
        if (budget := self.flagged_limit(float(row_weights.sum()))) is not None:
            limits["max_flagged"] = LinearTerms(row_weights, constant=-budget)
        if self.max_conditions is not None:
            limits["max_conditions"] = LinearTerms(
                np.zeros(len(weights)), 0.0, 1.0, -float(self.max_conditions)
            )
        return limits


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


def feature_positions(
    option: str, named: Name | Iterable[Name], features: Sequence[Feature]
) -> frozenset[int]:
    """Find features by name. An integer that names none is a position."""
    names = [feature.name for feature in features]
    positions = set()
    for name in named if isinstance(named, Iterable) and not isinstance(named, str) else [named]:
        if not isinstance(name, str) and name in range(len(names)) and find_name(name, names) is None:
            position = int(name)
        else:
            position = position_of(name, names, purpose=option)
        if option != "ignore" and features[position].kind == "category" and not features[position].ordered:
            raise InputError(f"{option}: {names[position]!r} is a category, which has no above or below")
        positions.add(position)
    return frozenset(positions)


def check_false_alarms(limit: float | None, negative_weights: Floats) -> None:
    """Refuse a limit that was meant as a share."""
    if limit and limit < min(1, negative_weights[negative_weights > 0].min()):
        raise InputError(
            f"the most false alarms is a count, not a share, so {limit:g} allows none; "
            f"for that share of the negatives, give {limit * negative_weights.sum():.6g}"
        )


def boxes_to_keep(keep: Boxes, features: tuple[Feature, ...], labels: Labels) -> Boxes:
    """The kept rules over these features, which gain any level that only those rules name."""
    if not isinstance(keep, Boxes):
        raise InputError(f"keep takes Boxes, as from Boxes.load or Boxes.parse, not {type(keep).__name__}")
    theirs, matcher = keep.labels, LevelMatcher(labels.known)
    sought = [matcher.find(label) for label in theirs.together or [theirs.positive]]
    is_among_the_rest = None in sought and labels.is_against_rest and theirs != Labels()
    # Keeping rules that look for what is a negative here would change their meaning.
    if not has_no_heading(keep) and (0 in sought or is_among_the_rest or matcher.find(theirs.negative) == 1):
        raise InputError(
            f"the rules to keep look for {theirs.positive!r} against {theirs.negative!r}, but here the "
            f"positive label is {labels.positive!r}; name theirs as positive, or edit their heading"
        )
    return restated(keep, with_levels_of(keep, features), "a rule to keep")
