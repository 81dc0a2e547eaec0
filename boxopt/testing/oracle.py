"""The optimum of a small problem by enumeration.

It has its own definition of the conditions that a problem allows, of what each counts as, and of the
requirements, so that it can catch a mistake in those of the searches. A set of rows is an integer with one
bit for each row.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import combinations, product
from operator import and_, or_
from typing import Any, NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Interval, LevelSet, Missing
from boxopt.errors import InputError, checked_count
from boxopt.features import Flags, Floats
from boxopt.problem import Problem, row_weights

_MAX_ROWS = 500
_MAX_LEVEL_SETS = 200_000
_MAX_PAIRS = 3_000_000
# Looking for dominated choices takes quadratic time, so it stops once this many have survived.
_MAX_UNDOMINATED = 3000
_BATCH = 10_000
# Sums of weights carry rounding error: 7 of 10 must meet a floor of 0.7.
_SLACK = 1e-9


class _Choice(NamedTuple):
    """A box, whose parts are functions that make its conditions, or a model, whose parts are boxes."""

    rows: int
    n_conditions: int
    parts: tuple[Any, ...]


def brute_force(problem: Problem, n_boxes: int) -> Boxes | None:
    """Find an optimal model by enumeration, to test a formulation or a solver against.

    The problem may have a few dozen rows and two or three features, and a category about 12 levels, or about
    100 if `max_conditions` is at most 3. A larger one raises `InputError`. The model has at most `n_boxes`
    boxes, and is None if no model meets the requirements.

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
    kept, limit = problem.keep, problem.requirements.max_conditions
    most = math.inf if limit is None else limit - kept.n_conditions
    if kept.n_boxes > n_boxes or most < 0:
        return None

    models = [_Choice(_to_bitset(np.logical_or.reduce(problem.contains(kept))), 0, ())]
    candidates = list(models)
    boxes = _boxes(problem, most) if n_boxes > kept.n_boxes else []
    for _ in range(min(n_boxes - kept.n_boxes, int(problem.y.sum()))):
        models, full = _extend(problem, models, boxes, or_, most)
        candidates += models + full

    batches = (candidates[start : start + _BATCH] for start in range(0, len(candidates), _BATCH))
    losses = np.concatenate([_losses(problem, batch) for batch in batches])
    if losses.min() == math.inf:
        return None
    added = candidates[losses.argmin()].parts
    return problem.make_boxes([*kept, *([make() for make in box] for box in added)])


def conditions_on(problem: Problem, feature: int, most: float = math.inf) -> Iterator[Condition]:
    """Every condition that the problem allows on this feature, and that counts as `most` or fewer."""
    return (choice.parts[0]() for choice in _choices_on(problem, feature, most))


def _choices_on(problem: Problem, feature: int, most: float) -> Iterator[_Choice]:
    described, column = problem.features[feature], problem.X[:, feature]
    has_all, is_category = problem.condition_types == "all", described.kind == "category"
    has_lower = feature not in problem.requirements.only_below
    has_upper = feature not in problem.requirements.only_above
    if most < 1 or not (has_lower or has_upper):
        return
    is_one_sided = has_lower != has_upper
    blanks, known = _to_bitset(np.isnan(column)), _to_bitset(~np.isnan(column))
    # The rows that each way to end a condition adds: none, or those of "or missing".
    endings = [0, blanks] if has_all and blanks else [0]

    if has_all and blanks:
        yield _Choice(blanks, 1, (partial(Missing, feature),))
    if not (is_category and problem._is_plain):
        yield _Choice(known, 1, (partial(Interval, feature),))

    if not is_category or (described.ordered and (has_all or is_one_sided)):
        values = np.unique(column[~np.isnan(column)].clip(-sys.float_info.max, sys.float_info.max)).tolist()
        above = {lower: _to_bitset(column >= lower) for lower in [-math.inf, *values * has_lower]}
        below = {upper: _to_bitset(column <= upper) for upper in [math.inf, *values * has_upper]}
        for lower, upper, ending in product(above, below, endings):
            count = math.isfinite(lower) + math.isfinite(upper)
            if lower <= upper and 1 <= count <= most:
                make = partial(Interval, feature, lower, upper, or_missing=bool(ending))
                yield _Choice(above[lower] & below[upper] | ending, count, (make,))

    if is_category and not is_one_sided:
        levels = described.levels
        rows_of = [_to_bitset(column == position) for position in range(len(levels))]
        sizes = range(1, int(min(most, len(levels))) + 1)
        n_sets = sum(math.comb(len(levels), size) for size in sizes)
        _check_size(_MAX_LEVEL_SETS, n_sets, f"sets of levels of {described.name!r}")
        for size, ending, negated in product(sizes, endings, (False, True) if has_all else (False,)):
            count = size + (bool(ending) and not negated)
            if count > most:
                continue
            make_set = partial(LevelSet, feature, negated=negated, or_missing=bool(ending))
            for named, rows in zip(combinations(levels, size), combinations(rows_of, size), strict=True):
                inside = known - sum(rows) if negated else sum(rows)
                yield _Choice(inside | ending, count, (partial(make_set, named),))


def _boxes(problem: Problem, most: float) -> list[_Choice]:
    """Every box of at most this many conditions that a best model could need, each as a model of its own."""
    always = _Choice((1 << problem.n_rows) - 1, 0, ())
    boxes, finished = [always], []
    for feature in range(problem.n_features):
        boxes, full = _extend(problem, boxes, [always, *_choices_on(problem, feature, most)], and_, most)
        finished += full
    return [_Choice(box.rows, box.n_conditions, (box.parts,)) for box in boxes + finished]


def _extend(
    problem: Problem,
    choices: list[_Choice],
    additions: list[_Choice],
    join: Callable[[int, int], int],
    most: float,
) -> tuple[list[_Choice], list[_Choice]]:
    """Every choice joined with every addition: those that have room for a condition more, and the others."""
    sizes = product(_by_size(choices).items(), _by_size(additions).items())
    groups = [
        (size + more, firsts, seconds) for (size, firsts), (more, seconds) in sizes if size + more <= most
    ]
    n_pairs = sum(len(firsts) * len(seconds) for _, firsts, seconds in groups)
    _check_size(_MAX_PAIRS, n_pairs, "combinations in one step")
    shortest: dict[int, _Choice] = {}
    for size, firsts, seconds in sorted(groups, key=lambda group: group[0]):
        for first, second in product(firsts, seconds):
            if (rows := join(first.rows, second.rows)) not in shortest:
                shortest[rows] = _Choice(rows, size, first.parts + second.parts)
    joined = shortest.values()
    with_room = _undominated(problem, (choice for choice in joined if choice.n_conditions < most))
    return with_room, [choice for choice in joined if choice.n_conditions == most]


def _by_size(choices: list[_Choice]) -> dict[int, list[_Choice]]:
    groups = defaultdict(list)
    for choice in choices:
        groups[choice.n_conditions].append(choice)
    return groups


def _undominated(problem: Problem, choices: Iterable[_Choice]) -> list[_Choice]:
    """Drop a choice if another is right on every row that it is right on, with no more conditions.

    The other stays as good under any intersection or union, for the loss and for every requirement but a
    budget. Under one, catching a further positive may be worse, so the two must hold the same positives.
    """
    negatives = _to_bitset(~problem.y)
    contested = 0 if problem.requirements.max_flagged is None else _to_bitset(problem.y)
    rivals: dict[int, list[int]] = defaultdict(list)
    kept = []
    for choice in sorted(choices, key=lambda each: (each.n_conditions, -(each.rows ^ negatives).bit_count())):
        right, others = choice.rows ^ negatives, rivals[choice.rows & contested]
        if len(others) >= _MAX_UNDOMINATED or not any(right & other == right for other in others):
            others.append(right)
            kept.append(choice)
    return kept


def _losses(problem: Problem, models: list[_Choice]) -> Floats:
    """The loss of each model less the cost of the kept rules, or infinity if it breaks a requirement."""
    packed = b"".join(model.rows.to_bytes(problem.n_rows // 8 + 1, "little") for model in models)
    bits = np.frombuffer(packed, np.uint8).reshape(len(models), -1)
    flagged = np.unpackbits(bits, axis=1, count=problem.n_rows, bitorder="little")
    weights = np.array([problem.weights * problem.y, problem.weights * ~problem.y, row_weights(problem)])
    hits, alarms, alerts = np.einsum("kr,mr->km", weights, flagged)
    positive, _, total = weights.sum(axis=1)

    required, is_allowed = problem.requirements, np.ones(len(models), dtype=bool)
    if required.min_recall is not None:
        is_allowed &= hits >= (required.min_recall - _SLACK) * positive
    if required.min_precision is not None:
        is_allowed &= hits >= (required.min_precision - _SLACK) * (hits + alarms)
    if required.max_false_alarms is not None:
        is_allowed &= alarms <= required.max_false_alarms * (1 + _SLACK)
    if (budget := required.max_flagged) is not None:
        is_allowed &= alerts <= (budget * total if budget < 1 else budget) * (1 + _SLACK)

    sizes = [
        problem.box_cost * len(each.parts) + problem.condition_cost * each.n_conditions for each in models
    ]
    return np.where(is_allowed, positive - hits + problem.negative_weight * alarms + sizes, math.inf)


def _to_bitset(flags: Flags) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _check_size(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"this problem is too large for brute force: it has more than {limit:,} {what}; "
            "use fewer rows, features or boxes, or set max_conditions"
        )
