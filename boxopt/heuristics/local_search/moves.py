"""Polishing's descent: the best condition on one feature of one box, with everything else held still."""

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


class Prices(NamedTuple):
    negative: float
    box: float
    condition: float
    max_conditions: int
    excess_condition: float  # more than any condition can gain
    least_gain: float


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
    near: Codes  # (n_examples,)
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
    # The missing code lies just below cell 0, so any closed face lifts the least code to 0.
    old_least = np.int32(max(old_lower, 0) if old_upper < n_cells else old_lower)
    least, most = np.int32(max(lower, 0) if upper < n_cells else lower), np.int32(upper)
    mark = np.int32(len(examples.n_cells) + feature)
    codes, failures = examples.codes[feature], state.failures[box]
    for row in range(len(codes)):
        code = codes[row]
        passed, passes = (code >= old_least) & (code <= old_upper), (code >= least) & (code <= most)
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
    examples: Examples, state: State, scratch: Scratch, box: int, negative_price: float
) -> float:
    """Sum, for each feature and cell, what admitting it would gain. Returns the box's gain as it stands."""
    n_features, near, gains = len(examples.n_cells), scratch.near, scratch.gains
    for row in range(len(near)):
        near[row] = state.failures[box, row]
    mark_covered(state, box, near, 2 * n_features)
    n_near = 0
    for row in range(len(near)):
        scratch.rows[n_near] = row
        n_near += near[row] < 2 * n_features
    for slot in range(len(gains)):
        gains[slot] = 0.0
    total = 0.0
    for position in range(n_near):
        row = scratch.rows[position]
        gain = examples.weights[row] * (1.0 if row < examples.n_positives else -negative_price)
        if near[row] == 0:
            total += gain
            for feature in range(n_features):
                gains[scratch.first_gain[feature] + 1 + examples.codes[feature, row]] += gain
        else:
            feature = near[row] - n_features
            gains[scratch.first_gain[feature] + 1 + examples.codes[feature, row]] += gain
    return total


@subroutine
def _charge(prices: Prices, count: int, room: int) -> float:
    return prices.condition * count + prices.excess_condition * max(0, count - room)


@subroutine
def _best_interval(
    gains: Floats, prices: Prices, room: int, may_have_lower: bool, may_have_upper: bool
) -> tuple[float, int, int]:
    """A maximum subarray with a charge on each closed end. ``gains[0]`` is the missing values' gain."""
    n_cells = len(gains) - 1
    total, least_prefix, least_at, most_prefix, most_at = 0.0, np.inf, 0, -np.inf, 0
    most_between, between_lower, between_upper = -np.inf, 0, 0
    for cell in range(n_cells):
        if total < least_prefix:
            least_prefix, least_at = total, cell
        gain = gains[cell + 1]
        total += gain
        if gain > 0:
            if total > most_prefix:
                most_prefix, most_at = total, cell
            if total - least_prefix > most_between:
                most_between, between_lower, between_upper = total - least_prefix, least_at, cell
    best, lower, upper = total + gains[0], OPEN_LOWER, n_cells
    one, two = _charge(prices, 1, room), _charge(prices, 2, room)
    if may_have_lower and total - least_prefix - one > best:
        best, lower, upper = total - least_prefix - one, least_at, n_cells
    if may_have_upper and most_prefix - one > best:
        best, lower, upper = most_prefix - one, OPEN_LOWER, most_at
    if may_have_lower and may_have_upper and most_between - two > best:
        best, lower, upper = most_between - two, between_lower, between_upper
    return best, lower, upper


@subroutine
def _best_levels(gains: Floats, prices: Prices, room: int, levels: Codes) -> tuple[float, int, int]:
    """Flag the levels that pay for themselves. The second result is `OPEN_LOWER` if open is better."""
    total, chosen, count = gains[0], 0.0, 0
    for cell in range(len(levels)):
        total += gains[cell + 1]
        levels[cell] = gains[cell + 1] > prices.condition
        chosen += levels[cell] * (gains[cell + 1] - prices.condition)
        count += levels[cell]
    while count > room:
        weakest = -1
        for cell in range(len(levels)):
            if levels[cell] and (weakest < 0 or gains[cell + 1] < gains[weakest + 1]):
                weakest = cell
        levels[weakest] = 0
        chosen -= gains[weakest + 1] - prices.condition
        count -= 1
    if count == 0 or total >= chosen:
        return total, OPEN_LOWER, len(levels)
    return chosen, 0, len(levels)


@subroutine
def improve_box(
    examples: Examples, prices: Prices, state: State, scratch: Scratch, box: int, frozen_feature: int
) -> bool:
    """Make the best move on a box, or drop the box if no move gains and it does not pay."""
    inside = _collect_gains(examples, state, scratch, box, prices.negative)
    spare = prices.max_conditions
    for other in range(len(state.used)):
        spare -= count_conditions(state, other)
    best_gain, best_feature, best_lower, best_upper = prices.least_gain, -1, 0, 0
    for feature in range(len(examples.n_cells)):
        count = state.conditions[box, feature]
        room = max(0, spare + count)
        gains = scratch.gains[scratch.first_gain[feature] : scratch.first_gain[feature + 1]]
        if examples.is_category[feature]:
            levels = scratch.levels[examples.first_cell[feature] : examples.first_cell[feature + 1]]
            value, lower, upper = _best_levels(gains, prices, room, levels)
        else:
            may_have_lower, may_have_upper = (
                examples.may_have_lower[feature],
                examples.may_have_upper[feature],
            )
            value, lower, upper = _best_interval(gains, prices, room, may_have_lower, may_have_upper)
        gain = value - inside + _charge(prices, count, room)
        if gain > best_gain and feature != frozen_feature:
            best_gain, best_feature, best_lower, best_upper = gain, feature, lower, upper
    if best_feature < 0:
        if frozen_feature >= 0 or inside > prices.box + prices.condition * count_conditions(state, box):
            return False
        state.used[box] = 0
    elif examples.is_category[best_feature]:
        set_levels(examples, state, box, best_feature, scratch.levels, best_lower == OPEN_LOWER)
    else:
        set_interval(examples, state, box, best_feature, best_lower, best_upper)
    return True
