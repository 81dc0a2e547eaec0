"""The optimum of a small problem by enumeration. It shares no code with the grid or with any solver.

A set of rows is an integer with one bit for each row.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from itertools import combinations, product
from operator import and_, or_
from typing import Any, Literal, NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Interval, LevelSet, Missing
from boxopt.errors import InputError, checked_count
from boxopt.features import Flags
from boxopt.problem import Problem

_MAX_ROWS = 200
_MAX_LEVELS = 12
_MAX_PAIRS = 2_000_000
_MAX_COMPARISONS = 50_000_000


class _Choice(NamedTuple):
    """A box, whose parts are conditions, or a model, whose parts are boxes."""

    rows: int
    n_conditions: int
    parts: tuple[Any, ...]


def brute_force(problem: Problem, n_boxes: int) -> Boxes | None:
    """Find an optimal model by enumeration, to test a formulation or a solver against.

    Parameters
    ----------
    problem : Problem
        A small problem, of a few dozen rows and two or three features.
    n_boxes : int
        The most boxes that the model may have.

    Returns
    -------
    Boxes or None
        A model of least loss, or None if no model meets the problem's requirements.

    Raises
    ------
    InputError
        If the problem is too large to enumerate.

    Examples
    --------
    >>> from boxopt import Problem
    >>> from boxopt.testing import brute_force
    >>> problem = Problem([[1], [2], [3], [4], [5]], [0, 1, 1, 0, 0])
    >>> print(brute_force(problem, 1))
    Box 1: 2 ≤ x0 ≤ 3
    """
    n_boxes = checked_count("the number of boxes", n_boxes)
    _check_size(_MAX_ROWS, problem.n_rows, "rows")
    positives, negatives = _to_bitset(problem.y), _to_bitset(~problem.y)

    # Under a budget, a model that catches one more positive may be worse.
    contested = 0 if problem.requirements.max_flagged is None else positives
    boxes = [_Choice(positives | negatives, 0, ())]
    for feature in range(problem.n_features):
        boxes = _extend(boxes, _choices_on(problem, feature), and_, negatives, contested)
    whole_boxes = [_Choice(box.rows, box.n_conditions, (box.parts,)) for box in boxes]

    kept = problem.keep
    models = [
        _Choice(_to_bitset(np.logical_or.reduce(problem.contains(kept))), kept.n_conditions, kept.boxes)
    ]
    if kept.n_boxes > n_boxes:
        return None
    candidates = list(models)
    for _ in range(min(n_boxes - kept.n_boxes, positives.bit_count())):
        models = _extend(models, whole_boxes, or_, negatives, contested)
        candidates += models

    costs = (problem.weights * np.where(problem.y, 1, problem.negative_weight)).tolist()

    def loss(model: _Choice) -> float:
        wrong = model.rows ^ positives
        errors = sum(cost for row, cost in enumerate(costs) if wrong >> row & 1)
        return errors + problem.box_cost * len(model.parts) + problem.condition_cost * model.n_conditions

    ranked = (problem.make_boxes(model.parts) for model in sorted(candidates, key=loss))
    return next((model for model in ranked if not problem.broken_requirements(model)), None)


def _choices_on(problem: Problem, feature: int) -> list[_Choice]:
    """No condition on this feature, and each permitted condition."""
    column = problem.X[:, feature]
    choices = [_Choice((1 << problem.n_rows) - 1, 0, ())]
    for condition in conditions_on(problem, feature):
        rows = _to_bitset(condition.holds(problem.features[feature], column))
        choices.append(_Choice(rows, condition.n_conditions, (condition,)))
    return choices


def conditions_on(problem: Problem, feature: int) -> Iterator[Condition]:
    """Every condition on this feature that the requirements permit, with thresholds on the data's values."""
    described, column = problem.features[feature], problem.X[:, feature]
    has_all = problem.condition_types == "all"
    has_blanks = has_all and bool(np.isnan(column[problem.weights > 0]).any())
    endings = (False, True) if has_blanks else (False,)
    has_lower, has_upper = (
        feature not in banned for banned in (problem.requirements.only_below, problem.requirements.only_above)
    )
    has_order = described.kind != "category" or (described.ordered and has_all)
    if not (has_lower or has_upper):
        return
    if has_blanks:
        yield Missing(feature)
    if has_order or has_all:
        yield Interval(feature)
    if described.kind == "category" and has_lower and has_upper:
        _check_size(_MAX_LEVELS, len(described.levels), "levels in one feature")
        negations = (False, True) if has_all and not has_order else (False,)
        for size in range(1, len(described.levels) + 1):
            for named, negated, or_missing in product(
                combinations(described.levels, size), negations, endings
            ):
                yield LevelSet(feature, named, negated=negated, or_missing=or_missing)
    if has_order:
        values = np.unique(column[~np.isnan(column)].clip(-sys.float_info.max, sys.float_info.max)).tolist()
        lowers, uppers = [-math.inf, *values * has_lower], [math.inf, *values * has_upper]
        for lower, upper, or_missing in product(lowers, uppers, endings):
            if lower <= upper and (lower, upper) != (-math.inf, math.inf):
                yield Interval(feature, lower, upper, or_missing=or_missing)


def _extend(
    choices: list[_Choice],
    additions: list[_Choice],
    join: Callable[[int, int], int],
    negatives: int,
    contested: int,
) -> list[_Choice]:
    """Every choice joined with every addition, keeping the fewest conditions for each set of rows.

    Only choices that agree on the `contested` rows can dominate one another.
    """
    _check_size(_MAX_PAIRS, len(choices) * len(additions), "combinations in one step")
    shortest: dict[int, _Choice] = {}
    for choice, addition in product(choices, additions):
        rows, n_conditions = join(choice.rows, addition.rows), choice.n_conditions + addition.n_conditions
        if rows not in shortest or n_conditions < shortest[rows].n_conditions:
            shortest[rows] = _Choice(rows, n_conditions, choice.parts + addition.parts)
    groups: dict[int, list[_Choice]] = {}
    for rows, choice in shortest.items():
        groups.setdefault(rows & contested, []).append(choice)
    return [choice for group in groups.values() for choice in _undominated(group, negatives)]


def _undominated(choices: list[_Choice], negatives: int) -> list[_Choice]:
    """Drop a choice if another is right on every row that it is right on, with no more conditions.

    The other stays as good under any intersection or union, for the loss and for every requirement.
    """
    kept: dict[int, _Choice] = {}
    comparisons = 0
    for choice in sorted(choices, key=lambda each: (each.n_conditions, -(each.rows ^ negatives).bit_count())):
        right = choice.rows ^ negatives
        comparisons += len(kept)
        _check_size(_MAX_COMPARISONS, comparisons, "comparisons in one step")
        for other in kept:
            if right & other == right:
                break
        else:
            kept[right] = choice
    return list(kept.values())


def _to_bitset(flags: Flags) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _check_size(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"this problem is too large for brute force: it has more than {limit:,} {what}; "
            "use fewer rows, features or boxes"
        )


Loss = Literal["problem", "encode"] | Callable[[Problem, Boxes], float | None]
