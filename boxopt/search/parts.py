"""Splitting a condition into parts that each can be dropped or moved alone, and joining parts again.

A part is one face, one level that is excluded, `Missing`, or a whole set of levels that pass.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from boxopt.conditions import Box, Condition, Equals, Interval, LevelSet, Missing
from boxopt.features import Feature
from boxopt.problem import Problem


def split(problem: Problem, condition: Condition) -> Iterator[Condition]:
    """Parts that together hold the same training rows, and count for as many conditions."""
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
