"""Giving Fast Boxes' model the conditions that ``condition_types="all"`` adds, where they lower the loss.

The closed form places only plain faces, so this is one greedy pass over the features afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Interval, LevelSet
from boxopt.features import Flags, Floats
from boxopt.geometry.columns import MISSING, Columns, Face, Role, Side
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline


def refine(problem: Problem, boxes: Boxes, deadline: Deadline) -> Boxes:
    """For each box and each feature with derived columns, keep the best of a few conditions on it."""
    columns = Columns(problem)
    if columns.are_features:
        return boxes
    derived: dict[int, list[int]] = {}
    for j, column in enumerate(columns):
        is_ordered = problem.features[column.feature].ordered
        if column.role is not Role.LEVELS and (column.role is not Role.VALUES or is_ordered):
            derived.setdefault(column.feature, []).append(j)
    gains = problem.weights * np.where(problem.y, 1, -problem.negative_weight)
    refined, inside = [{part.feature: part for part in box} for box in boxes], problem.contains(boxes)
    for k, box in enumerate(refined):
        rows = np.flatnonzero(~np.delete(inside, k, axis=0).any(axis=0) & (problem.weights > 0))
        n_failed = sum((~_holds(problem, part, rows) for part in box.values()), np.zeros(len(rows), int))
        for feature, own in derived.items():
            if deadline.expired:
                break
            if current := box.pop(feature, None):
                n_failed -= ~_holds(problem, current, rows)
            decided = rows[n_failed == 0]
            options = [current, *_options(problem, columns, own, current, decided, gains[decided])]
            if best := _best(problem, options, decided, gains[decided]):
                box[feature] = best
                n_failed += ~_holds(problem, best, rows)
        inside[k] = problem.contains(boxes.with_boxes([box.values()]))[0]
    return boxes.with_boxes(box.values() for box in refined)


def _holds(problem: Problem, condition: Condition, rows: np.ndarray) -> Flags:
    return condition.holds(problem.features[condition.feature], problem.X[rows, condition.feature])


def _best(
    problem: Problem, options: list[Condition | None], rows: np.ndarray, gains: Floats
) -> Condition | None:
    """The option that gains most, net of its cost; among equals, the first. None is no condition."""

    def gain(option: Condition | None) -> int:
        total = gains.sum() if option is None else gains[_holds(problem, option, rows)].sum()
        return round(
            (total - problem.condition_cost * (option.n_conditions if option else 0)) / problem.tolerance
        )

    return max(options, key=gain)


def _options(
    problem: Problem,
    columns: Columns,
    own: list[int],
    current: Condition | None,
    rows: np.ndarray,
    gains: Floats,
) -> Iterator[Condition]:
    """The present condition with "or missing", each column's best face, and all useful exclusions."""
    source = problem.X[rows, columns[own[0]].feature]
    exclusions = []
    for j in own:
        for face, gain in _best_faces(problem, columns, j, source, gains):
            yield from columns.box_of([face]) or ()
            if columns[j].role is Role.EXCLUSION and gain > problem.condition_cost:
                exclusions.append(face)
    yield from columns.box_of(exclusions) or ()
    if (
        isinstance(current, Interval | LevelSet)
        and current != Interval(current.feature)
        and np.isnan(source).any()
    ):
        yield replace(current, or_missing=True)


def _best_faces(
    problem: Problem, columns: Columns, j: int, source: Floats, gains: Floats
) -> Iterator[tuple[Face, float]]:
    """The best face on each side of a column, and what it gains over having none."""
    column = columns[j]
    if column.is_category:
        yield Face(j, Side.LEVEL, len(problem.features[column.feature].levels)), 0.0
        return
    values = column.values(problem, source)
    known = ~np.isnan(values)
    distinct, ranks = np.unique(values[known], return_inverse=True)
    codes = np.full(len(values), MISSING, dtype=np.int32)
    codes[known] = ranks
    value_of_rank = column.with_blank(distinct)
    by_rank = np.bincount(column.place_blanks(codes, len(distinct)), gains, len(value_of_rank))
    sides = {Side.LOWER: column.may_have_lower, Side.UPPER: column.may_have_upper}
    for side, kept in ((Side.LOWER, by_rank[::-1].cumsum()[::-1]), (Side.UPPER, by_rank.cumsum())):
        if sides[side] and len(kept):
            yield Face(j, side, value_of_rank[kept.argmax()]), kept.max() - gains.sum()
