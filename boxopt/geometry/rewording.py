"""Plainer ways to say a condition, which ``condition_types="all"`` makes possible."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Equals, Interval, LevelSet, Missing
from boxopt.geometry.columns import MAX_EXCLUDED_LEVELS
from boxopt.problem import Problem


def rewordings(problem: Problem, condition: Condition) -> list[Condition]:
    """Conditions that are plainer than this one and may do as well, the plainest first."""
    if isinstance(condition, Missing):
        return []
    forms: list[Interval | LevelSet] = [condition, *_same_levels(problem, condition)]
    others: list[Condition] = [*forms, *(replace(form, or_missing=False) for form in forms)]
    if condition.or_missing:
        others.append(Missing(condition.feature))
    plainer = (other for other in dict.fromkeys(others) if _complexity(other) < _complexity(condition))
    return sorted(plainer, key=_complexity)


def with_equalities(problem: Problem, boxes: Boxes) -> Boxes:
    """Write a face between the only two values of a number as ``x is value``."""
    if problem.condition_types != "all":
        return boxes
    return boxes.with_boxes([_as_equality(problem, condition) for condition in box] for box in boxes)


def _complexity(condition: Condition) -> tuple[int, bool, int]:
    """Fewer conditions first, then no "or missing", then "is" before a threshold before "is not"."""
    if isinstance(condition, Missing):
        return 1, False, 0
    form = 2 * condition.negated if isinstance(condition, LevelSet) else 1
    return condition.n_conditions, condition.or_missing, form


def _same_levels(problem: Problem, condition: Interval | LevelSet) -> Iterator[Interval | LevelSet]:
    """The other forms of condition that pass the same levels of a category."""
    j, or_missing = condition.feature, condition.or_missing
    feature, required = problem.features[j], problem.requirements
    if feature.kind != "category" or j in required.only_above | required.only_below:
        return
    column = problem.X[problem.weights > 0, j]
    seen = np.unique(column[~np.isnan(column)])
    passes = condition.holds(feature, seen)
    if not passes.any():
        return
    passing, failing = (tuple(feature.levels[int(at)] for at in seen[each]) for each in (passes, ~passes))
    yield LevelSet(j, passing, or_missing=or_missing)
    if not failing:
        if not or_missing:
            yield Interval(j)
    elif not feature.ordered:
        if len(seen) <= MAX_EXCLUDED_LEVELS:
            yield LevelSet(j, failing, negated=True, or_missing=or_missing)
    elif np.ptp(np.flatnonzero(passes)) + 1 == len(passing):
        lower, upper = (
            -math.inf if passes[0] else seen[passes][0],
            math.inf if passes[-1] else seen[passes][-1],
        )
        yield Interval(j, lower, upper, or_missing=or_missing)


def _as_equality(problem: Problem, condition: Condition) -> Condition:
    j, required = condition.feature, problem.requirements
    is_face = isinstance(condition, Interval) and condition.has_lower != condition.has_upper
    if not is_face or problem.features[j].kind != "number" or j in required.only_above | required.only_below:
        return condition
    column = problem.X[problem.weights > 0, j]
    ends = np.array([np.fmin.reduce(column), np.fmax.reduce(column)])
    passing = ends[condition.holds(problem.features[j], ends)]
    if len(passing) != 1 or not np.isfinite(ends).all() or ((column > ends[0]) & (column < ends[1])).any():
        return condition
    return Equals(j, passing[0], passing[0], or_missing=condition.or_missing)
