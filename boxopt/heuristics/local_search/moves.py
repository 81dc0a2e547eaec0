"""The local search's move: the best condition on one feature of one box, with all else fixed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.features import Flags, Floats
from boxopt.geometry.grid import OPEN_LOWER, Codes
from boxopt.runtime.jit import subroutine


class Examples(NamedTuple):
    codes: Codes
    weights: Floats
    n_positives: int
    n_cells: Codes
    is_category: Flags
    first_cell: Codes
    may_have_lower: Flags
    may_have_upper: Flags


class Costs(NamedTuple):
    negative: float
    box: float
    condition: float
    max_conditions: int
    excess_condition: float  # more than any condition can gain
    min_gain: float


class State(NamedTuple):
    """Every field but the last is a view of `memory`, so one loop copies a state."""

    used: Codes
    lower: Codes
    upper: Codes
    allowed: Codes
    conditions: Codes  # (n_boxes, n_features)
    # Σ (n_features + feature) over the features that an example fails: 0 inside the box, and below
    # 2·n_features if it fails just one, which the value then names.
    failures: Codes  # (n_boxes, n_examples)
    memory: Codes


class Scratch(NamedTuple):
    marks: Codes  # (n_examples,)
    rows: Codes  # (n_examples,)
    first_gain: NDArray[np.int64]  # (n_features + 1,): each feature's slot for missing, followed by its cells
    gains: Floats
    levels: Codes  # the levels proposed for a box, laid out like a row of `allowed`


@subroutine
def set_interval(examples: Examples, state: State, box: int, feature: int, lower: int, upper: int) -> None:
    old_lower, old_upper = state.lower[box, feature], state.upper[box, feature]
    if old_lower == lower and old_upper == upper:
        return
    n_cells = examples.n_cells[feature]
    # The missing code lies just below cell 0, so any closed face raises the minimum code to 0.
    old_min_code = np.int32(max(old_lower, 0) if old_upper < n_cells else old_lower)
    min_code, max_code = np.int32(max(lower, 0) if upper < n_cells else lower), np.int32(upper)
    mark = np.int32(len(examples.n_cells) + feature)
    codes, failures = examples.codes[feature], state.failures[box]
    for row in range(len(codes)):
        code = codes[row]
        passed, passes = (code >= old_min_code) & (code <= old_upper), (code >= min_code) & (code <= max_code)
        failures[row] += mark * (np.int32(passed) - np.int32(passes))
    state.lower[box, feature], state.upper[box, feature] = lower, upper
    state.conditions[box, feature] = (lower != OPEN_LOWER) + (upper < n_cells)


@subroutine
def set_levels(
    examples: Examples, state: State, box: int, feature: int, levels: Codes, is_open: bool
) -> None:
    first, allowed = examples.first_cell[feature], state.allowed[box]
    was_open = state.lower[box, feature] == OPEN_LOWER
    if was_open and is_open:
        return
    mark = len(examples.n_cells) + feature
    for row in range(examples.codes.shape[1]):
        code = examples.codes[feature, row]
        passed = was_open or (code >= 0 and allowed[first + code] != 0)
        passes = is_open or (code >= 0 and levels[first + code] != 0)
        state.failures[box, row] += mark * (np.int32(passed) - np.int32(passes))
    count = 0
    for cell in range(first, examples.first_cell[feature + 1]):
        allowed[cell] = 0 if is_open else levels[cell]
        count += allowed[cell]
    state.lower[box, feature] = OPEN_LOWER if is_open else 0
    state.conditions[box, feature] = count


@subroutine
def count_conditions(state: State, box: int) -> int:
    count = 0
    for feature in range(state.conditions.shape[1]):
        count += state.conditions[box, feature]
    return count * state.used[box]


@subroutine
def mark_covered(state: State, skipped_box: int, marks: Codes, mark: int) -> None:
    """Set the marks of the examples that lie in any used box but the skipped one."""
    for box in range(len(state.used)):
        if box != skipped_box and state.used[box]:
            failures = state.failures[box]
            for row in range(len(marks)):
                marks[row] = np.int32(mark) if failures[row] == 0 else marks[row]


@subroutine
def _collect_gains(
    examples: Examples, state: State, scratch: Scratch, box: int, negative_weight: float
) -> float:
    """Sum, for each feature and cell, what admitting it would gain. Returns the box's current gain."""
    n_features, marks, gains = len(examples.n_cells), scratch.marks, scratch.gains
    for row in range(len(marks)):
        marks[row] = state.failures[box, row]
    mark_covered(state, box, marks, 2 * n_features)
    n_relevant = 0
    for row in range(len(marks)):
        scratch.rows[n_relevant] = row
        n_relevant += marks[row] < 2 * n_features
    for slot in range(len(gains)):
        gains[slot] = 0.0
    total = 0.0
    for position in range(n_relevant):
        row = scratch.rows[position]
        gain = examples.weights[row] * (1.0 if row < examples.n_positives else -negative_weight)
        if marks[row] == 0:
            total += gain
            for feature in range(n_features):
                gains[scratch.first_gain[feature] + 1 + examples.codes[feature, row]] += gain
        else:
            feature = marks[row] - n_features
            gains[scratch.first_gain[feature] + 1 + examples.codes[feature, row]] += gain
    return total


@subroutine
def _condition_cost(costs: Costs, count: int, budget: int) -> float:
    return costs.condition * count + costs.excess_condition * max(0, count - budget)


@subroutine
def _best_interval(
    gains: Floats, costs: Costs, budget: int, may_have_lower: bool, may_have_upper: bool
) -> tuple[float, int, int]:
    """A maximum subarray with a cost for each closed end. ``gains[0]`` is the missing values' gain."""
    n_cells = len(gains) - 1
    total, min_prefix, min_at, max_prefix, max_at = 0.0, np.inf, 0, -np.inf, 0
    max_sum, sum_lower, sum_upper = -np.inf, 0, 0
    for cell in range(n_cells):
        if total < min_prefix:
            min_prefix, min_at = total, cell
        gain = gains[cell + 1]
        total += gain
        if gain > 0:
            if total > max_prefix:
                max_prefix, max_at = total, cell
            if total - min_prefix > max_sum:
                max_sum, sum_lower, sum_upper = total - min_prefix, min_at, cell
    best, lower, upper = total + gains[0], OPEN_LOWER, n_cells
    one, two = _condition_cost(costs, 1, budget), _condition_cost(costs, 2, budget)
    if may_have_lower and total - min_prefix - one > best:
        best, lower, upper = total - min_prefix - one, min_at, n_cells
    if may_have_upper and max_prefix - one > best:
        best, lower, upper = max_prefix - one, OPEN_LOWER, max_at
    if may_have_lower and may_have_upper and max_sum - two > best:
        best, lower, upper = max_sum - two, sum_lower, sum_upper
    return best, lower, upper


@subroutine
def _best_levels(gains: Floats, costs: Costs, budget: int, levels: Codes) -> tuple[float, int, int]:
    """Flag the levels that gain more than they cost. The second result is `OPEN_LOWER` if open is better."""
    total, chosen, count = gains[0], 0.0, 0
    for cell in range(len(levels)):
        total += gains[cell + 1]
        levels[cell] = gains[cell + 1] > costs.condition
        chosen += levels[cell] * (gains[cell + 1] - costs.condition)
        count += levels[cell]
    while count > budget:
        weakest = -1
        for cell in range(len(levels)):
            if levels[cell] and (weakest < 0 or gains[cell + 1] < gains[weakest + 1]):
                weakest = cell
        levels[weakest] = 0
        chosen -= gains[weakest + 1] - costs.condition
        count -= 1
    if count == 0 or total >= chosen:
        return total, OPEN_LOWER, len(levels)
    return chosen, 0, len(levels)


@subroutine
def improve_box(
    examples: Examples, costs: Costs, state: State, scratch: Scratch, box: int, tabu_feature: int
) -> bool:
    """Make the best move on a box, and return whether anything changed.

    If no move gains, and the box costs as much as it gains, the box is dropped.
    """
    inside = _collect_gains(examples, state, scratch, box, costs.negative)
    spare = costs.max_conditions
    for other in range(len(state.used)):
        spare -= count_conditions(state, other)
    best_gain, best_feature, best_lower, best_upper = costs.min_gain, -1, 0, 0
    for feature in range(len(examples.n_cells)):
        count = state.conditions[box, feature]
        budget = max(0, spare + count)
        gains = scratch.gains[scratch.first_gain[feature] : scratch.first_gain[feature + 1]]
        if examples.is_category[feature]:
            levels = scratch.levels[examples.first_cell[feature] : examples.first_cell[feature + 1]]
            value, lower, upper = _best_levels(gains, costs, budget, levels)
        else:
            may_have_lower = examples.may_have_lower[feature]
            may_have_upper = examples.may_have_upper[feature]
            value, lower, upper = _best_interval(gains, costs, budget, may_have_lower, may_have_upper)
        gain = value - inside + _condition_cost(costs, count, budget)
        if gain > best_gain and feature != tabu_feature:
            best_gain, best_feature, best_lower, best_upper = gain, feature, lower, upper
    if best_feature < 0:
        if tabu_feature >= 0 or inside > costs.box + costs.condition * count_conditions(state, box):
            return False
        state.used[box] = 0
    elif examples.is_category[best_feature]:
        set_levels(examples, state, box, best_feature, scratch.levels, best_lower == OPEN_LOWER)
    else:
        set_interval(examples, state, box, best_feature, best_lower, best_upper)
    return True
