"""Polishing by annealing: the best condition on one column of one box, and random perturbations.

With the rest of a model fixed, one histogram of a column gives each cell's gain, and so the best interval,
the best set of levels, or the best set to exclude.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.boxes import Boxes
from boxopt.features import Flags, Floats
from boxopt.runtime.jit import (
    Matrix,
    Random,
    as_int,
    kernel,
    random_index,
    random_state,
    subroutine,
    uniform,
)
from boxopt.search.grid import MISSING, OPEN_LOWER, Codes, Grid, GridBoxes


class Examples(NamedTuple):
    codes: Matrix[Codes]
    # (n_functions, n_examples): what flagging each adds to the loss and to each limit
    coefficients: Matrix[Floats]
    fixed: Matrix[Floats]  # (n_functions, 3): the value with no box, and the cost of a box and of a condition
    n_positives: int
    n_cells: Codes
    is_category: Flags
    is_negated: Flags
    first_cell: Codes
    may_have_lower: Flags
    may_have_upper: Flags
    rivals: NDArray[np.int64]


class Costs(NamedTuple):
    negative: float  # a factor on the loss of each example that hurts
    box: float
    condition: float
    max_conditions: int
    excess_condition: float  # more than any condition can gain
    min_gain: float


class State(NamedTuple):
    """Every field but the last is a view of `memory`, so one loop copies a state."""

    used: Codes
    lower: Matrix[Codes]
    upper: Matrix[Codes]
    named: Matrix[Codes]
    conditions: Matrix[Codes]  # (n_boxes, n_features)
    # Σ (n_features + feature) over the features that an example fails: 0 inside the box, and below
    # 2·n_features if it fails just one, which the value then names.
    failures: Matrix[Codes]  # (n_boxes, n_examples)
    memory: Codes


class Scratch(NamedTuple):
    marks: Codes  # (n_examples,)
    rows: Codes  # (n_examples,)
    first_gain: NDArray[np.int64]  # (n_features + 1,): each feature's slot for missing, followed by its cells
    gains: Floats
    example_gains: Floats  # (n_examples,): what flagging each saves, with the limits priced in
    levels: Codes  # the levels proposed for a box, laid out like a row of `named`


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
    first, named = examples.first_cell[feature], state.named[box]
    was_open = state.lower[box, feature] == OPEN_LOWER
    if was_open and is_open:
        return
    mark, is_negated = len(examples.n_cells) + feature, examples.is_negated[feature]
    for row in range(examples.codes.shape[1]):
        code = examples.codes[feature, row]
        passed = was_open or (code >= 0 and (named[first + code] != 0) != is_negated)
        passes = is_open or (code >= 0 and (levels[first + code] != 0) != is_negated)
        state.failures[box, row] += mark * (np.int32(passed) - np.int32(passes))
    count = 0
    for cell in range(first, examples.first_cell[feature + 1]):
        named[cell] = 0 if is_open else levels[cell]
        count += named[cell]
    state.lower[box, feature] = OPEN_LOWER if is_open else 0
    state.conditions[box, feature] = count


@subroutine
def _has_rival(examples: Examples, state: State, box: int, feature: int) -> bool:
    """Whether the box uses a column that rules this one out."""
    for other in range(len(examples.rivals) if examples.rivals[feature] else 0):
        if examples.rivals[other] == -examples.rivals[feature] and state.conditions[box, other]:
            return True
    return False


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
    examples: Examples, state: State, scratch: Scratch, box: int, negative_factor: float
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
        gain = scratch.example_gains[row]
        gain *= 1.0 if gain > 0 else negative_factor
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
def _best_levels(
    gains: Floats, costs: Costs, budget: int, levels: Codes, is_negated: bool
) -> tuple[float, int, int]:
    """Flag the levels that pay for being named. The second result is `OPEN_LOWER` if open is better."""
    sign, known, count, strongest = -1.0 if is_negated else 1.0, 0.0, 0, 0
    for cell in range(len(levels)):
        known += gains[cell + 1]
        # The last cell holds the levels that are never named.
        levels[cell] = cell + 1 < len(levels) and sign * gains[cell + 1] > costs.condition
        count += levels[cell]
        if cell + 1 < len(levels) and sign * gains[cell + 1] > sign * gains[strongest + 1]:
            strongest = cell
    if is_negated and not count and len(levels) > 1:
        # It may pay by keeping out the missing values too.
        levels[strongest], count = 1, 1
    while count > budget:
        weakest = -1
        for cell in range(len(levels)):
            if levels[cell] and (weakest < 0 or sign * gains[cell + 1] < sign * gains[weakest + 1]):
                weakest = cell
        levels[weakest] = 0
        count -= 1
    chosen = known if is_negated else 0.0
    for cell in range(len(levels)):
        chosen += levels[cell] * (sign * gains[cell + 1] - costs.condition)
    if count == 0 or known + gains[0] >= chosen:
        return known + gains[0], OPEN_LOWER, len(levels)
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
            value, lower, upper = _best_levels(gains, costs, budget, levels, examples.is_negated[feature])
        else:
            may_have_lower = examples.may_have_lower[feature]
            may_have_upper = examples.may_have_upper[feature]
            value, lower, upper = _best_interval(gains, costs, budget, may_have_lower, may_have_upper)
        gain = value - inside + _condition_cost(costs, count, budget)
        if gain > best_gain and feature != tabu_feature and not _has_rival(examples, state, box, feature):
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


NO_FEATURE = -1


@subroutine
def _missed_positive(examples: Examples, state: State, scratch: Scratch, random: Random) -> int:
    """A positive outside every box, or any positive if there is none."""
    covered = scratch.marks[: examples.n_positives]
    for row in range(len(covered)):
        covered[row] = 0
    mark_covered(state, -1, covered, 1)
    count = 0
    for row in range(len(covered)):
        scratch.rows[count] = row
        count += covered[row] == 0
    return scratch.rows[random_index(random, count)] if count else random_index(random, len(covered))


@subroutine
def _covered_positive(examples: Examples, state: State, scratch: Scratch, box: int, random: Random) -> int:
    count = 0
    for row in range(examples.n_positives):
        scratch.rows[count] = row
        count += state.failures[box, row] == 0
    return scratch.rows[random_index(random, count)] if count else random_index(random, examples.n_positives)


@subroutine
def _set_condition(
    examples: Examples, state: State, scratch: Scratch, box: int, feature: int, lower: int, upper: int
) -> None:
    """Set a column's faces, except any that are banned. A category gets the ends as its levels."""
    n_cells = examples.n_cells[feature]
    if examples.is_negated[feature] or _has_rival(examples, state, box, feature):
        lower, upper = as_int(OPEN_LOWER), as_int(n_cells)
    if examples.is_category[feature]:
        for cell in range(n_cells):
            scratch.levels[examples.first_cell[feature] + cell] = (cell == lower) | (cell == upper)
        set_levels(examples, state, box, feature, scratch.levels, lower == OPEN_LOWER)
    else:
        lower = lower if examples.may_have_lower[feature] else OPEN_LOWER
        upper = upper if examples.may_have_upper[feature] else n_cells
        set_interval(examples, state, box, feature, lower, upper)


@subroutine
def _restart(examples: Examples, state: State, scratch: Scratch, box: int, random: Random) -> None:
    """Start afresh from some of the faces of the hull of one or two missed positives."""
    state.used[box] = 0
    first = _missed_positive(examples, state, scratch, random)
    second = _missed_positive(examples, state, scratch, random) if uniform(random) < 0.7 else first
    n_features = len(examples.n_cells)
    closed_share = min(1.0, (1 + 12 * uniform(random) ** 2) / n_features)
    for feature in range(n_features):
        one, other = examples.codes[feature, first], examples.codes[feature, second]
        lower, upper = as_int(min(one, other)), as_int(max(one, other))
        if lower == MISSING or uniform(random) > closed_share:
            lower, upper = OPEN_LOWER, examples.n_cells[feature]
        _set_condition(examples, state, scratch, box, feature, lower, upper)
    state.used[box] = 1


@subroutine
def _grow(examples: Examples, state: State, scratch: Scratch, box: int, random: Random) -> int:
    """Grow the box until it holds another positive. Returns one of the features that moved."""
    row, moved, n_moved = _missed_positive(examples, state, scratch, random), NO_FEATURE, 0
    if uniform(random) < 0.5:
        for _ in range(8):
            other = random_index(random, examples.n_positives)
            row = other if state.failures[box, other] else row
    for feature in range(len(examples.n_cells)):
        code = as_int(examples.codes[feature, row])
        lower, upper = as_int(state.lower[box, feature]), as_int(state.upper[box, feature])
        if code == MISSING:
            _set_condition(examples, state, scratch, box, feature, code, as_int(examples.n_cells[feature]))
        elif examples.is_category[feature]:
            for cell in range(examples.first_cell[feature], examples.first_cell[feature + 1]):
                scratch.levels[cell] = state.named[box, cell]
            is_negated, own = examples.is_negated[feature], examples.first_cell[feature] + code
            is_last = is_negated and scratch.levels[own] != 0 and state.conditions[box, feature] == 1
            scratch.levels[own] = not is_negated
            set_levels(examples, state, box, feature, scratch.levels, lower == OPEN_LOWER or is_last)
        elif not lower <= code <= upper:
            set_interval(examples, state, box, feature, min(lower, code), max(upper, code))
            n_moved += 1
            moved = feature if random_index(random, n_moved) == 0 else moved
    return moved


@subroutine
def _drop_condition(examples: Examples, state: State, scratch: Scratch, box: int, random: Random) -> int:
    """Remove one of the box's conditions."""
    chosen, seen = NO_FEATURE, 0
    for feature in range(len(examples.n_cells)):
        if state.conditions[box, feature]:
            seen += 1
            chosen = feature if random_index(random, seen) == 0 else chosen
    if chosen != NO_FEATURE:
        lower, upper = as_int(OPEN_LOWER), as_int(examples.n_cells[chosen])
        if state.conditions[box, chosen] == 2 and not examples.is_category[chosen]:
            if uniform(random) < 0.5:
                lower = state.lower[box, chosen]
            else:
                upper = state.upper[box, chosen]
        _set_condition(examples, state, scratch, box, chosen, lower, upper)
    return chosen


@subroutine
def _split(
    examples: Examples, state: State, scratch: Scratch, box: int, other_box: int, random: Random
) -> int:
    """Cut the box at one of its positives. If `other_box` is another box, it becomes the other part."""
    feature = random_index(random, len(examples.n_cells))
    code = as_int(examples.codes[feature, _covered_positive(examples, state, scratch, box, random)])
    if code == MISSING:
        return NO_FEATURE
    lower, upper = as_int(state.lower[box, feature]), as_int(state.upper[box, feature])
    keeps_upper_part = uniform(random) < 0.5
    if other_box != box:
        for field in (state.lower, state.upper, state.named, state.conditions, state.failures):
            for position in range(field.shape[1]):
                field[other_box, position] = field[box, position]
        state.used[other_box] = 1
        if keeps_upper_part:
            _set_condition(examples, state, scratch, other_box, feature, lower, code)
        else:
            _set_condition(examples, state, scratch, other_box, feature, code, upper)
    if keeps_upper_part or examples.is_category[feature]:
        _set_condition(examples, state, scratch, box, feature, code, upper)
    else:
        _set_condition(examples, state, scratch, box, feature, lower, code)
    return feature


@subroutine
def perturb(examples: Examples, state: State, scratch: Scratch, box: int, random: Random) -> int:
    """Perturb a box. Returns a tabu feature, which the next moves must leave alone or they would undo it."""
    choice = uniform(random)
    if choice < 0.25 or not state.used[box]:
        _restart(examples, state, scratch, box, random)
        return NO_FEATURE
    if choice < 0.5:
        return _grow(examples, state, scratch, box, random)
    if choice < 0.7:
        return _drop_condition(examples, state, scratch, box, random)
    other_box = random_index(random, len(state.used)) if choice < 0.8 else box
    return _split(examples, state, scratch, box, other_box, random)


# Positions in `Chain.statistics`.
BEST_VIOLATION, BEST_LOSS, ROUNDS, LAST_GAIN_ROUND = range(4)
_COOLING_ROUNDS = 1000
_FINAL_TEMPERATURE_RATIO = 0.02
_PENALTY_STEP = 1.15
_MAX_MULTIPLIER = 1e6


class Chain(NamedTuple):
    """The state of the annealing, which lasts from one call of `anneal` to the next."""

    accepted: Codes  # a copy of `State.memory`
    best: Codes  # a copy of its beginning, without the failures
    statistics: Floats
    multipliers: Floats  # each function's weight in what the moves minimise. The loss has 1
    values: Matrix[Floats]  # (2, n_functions): at the last state that was evaluated, and at the accepted one
    random: Random
    stop: NDArray[np.int64]
    initial_temperature: float


@subroutine
def _copy(source: Codes, target: Codes) -> None:
    for position in range(min(len(source), len(target))):
        target[position] = source[position]


@subroutine
def _evaluate(examples: Examples, costs: Costs, state: State, scratch: Scratch, chain: Chain) -> None:
    """Fill ``chain.values[0]``, and keep the state if it is the best so far."""
    covered = scratch.marks
    for row in range(len(covered)):
        covered[row] = 0
    mark_covered(state, -1, covered, 1)
    n_conditions, n_boxes = 0, 0
    for box in range(len(state.used)):
        n_conditions += count_conditions(state, box)
        n_boxes += state.used[box]
    violation = np.inf if n_conditions > costs.max_conditions else 0.0
    for function, fixed in enumerate(examples.fixed):
        value, coefficients = 0.0, examples.coefficients[function]
        for row in range(len(covered)):
            if covered[row]:
                value += coefficients[row]
        chain.values[0, function] = value = value + fixed[0] + fixed[1] * n_boxes + fixed[2] * n_conditions
        violation += max(0.0, value) if function else 0.0
    loss, statistics = chain.values[0, 0], chain.statistics
    is_tied = violation == statistics[BEST_VIOLATION]
    if violation < statistics[BEST_VIOLATION] or (is_tied and loss < statistics[BEST_LOSS] - costs.min_gain):
        statistics[BEST_VIOLATION], statistics[BEST_LOSS] = violation, loss
        statistics[LAST_GAIN_ROUND] = statistics[ROUNDS]
        _copy(state.memory, chain.best)


@subroutine
def _move_multipliers(examples: Examples, scratch: Scratch, chain: Chain) -> None:
    """Raise the multiplier of each limit that the accepted state breaks, and let the others fall to 0."""
    multipliers, gains = chain.multipliers, scratch.example_gains
    for function in range(1, len(multipliers)):
        step = uniform(chain.random) * (1 if chain.values[1, function] > 0 else -1)
        moved = (1 + multipliers[function]) * _PENALTY_STEP**step - 1
        multipliers[function] = min(max(moved, 0.0), _MAX_MULTIPLIER)
    for function in range(len(multipliers) if len(multipliers) > 1 else 0):
        for row in range(len(gains)):
            earlier = gains[row] if function else 0.0
            gains[row] = earlier - multipliers[function] * examples.coefficients[function, row]


@subroutine
def _priced(examples: Examples, costs: Costs, chain: Chain, negative_factor: float) -> Costs:
    """The costs with the limits priced in."""
    box = condition = total = 0.0
    for function, multiplier in enumerate(chain.multipliers):
        box += multiplier * examples.fixed[function, 1]
        condition += multiplier * examples.fixed[function, 2]
        total += multiplier
    excess, min_gain = costs.excess_condition * total, costs.min_gain * total
    return Costs(negative_factor, box, condition, costs.max_conditions, excess, min_gain)


@subroutine
def _descend(examples: Examples, costs: Costs, state: State, scratch: Scratch, chain: Chain) -> None:
    """Improve one box after another, until no box can be improved. Then evaluate the state."""
    priced, box = _priced(examples, costs, chain, 1.0), random_index(chain.random, len(state.used))
    n_unimproved = 0
    while n_unimproved < len(state.used) and not chain.stop[0]:
        if state.used[box] and improve_box(examples, priced, state, scratch, box, as_int(NO_FEATURE)):
            n_unimproved = 0
            if len(chain.multipliers) > 1:
                _evaluate(examples, costs, state, scratch, chain)
        else:
            n_unimproved += 1
            box = (box + 1) % len(state.used)
    _evaluate(examples, costs, state, scratch, chain)


@subroutine
def _perturb_and_improve(
    examples: Examples, costs: Costs, state: State, scratch: Scratch, chain: Chain
) -> None:
    """Perturb a box, and make a few improving moves on it under a random negative weight."""
    box = random_index(chain.random, len(state.used))
    tabu_feature = perturb(examples, state, scratch, box, chain.random)
    priced = _priced(examples, costs, chain, math.exp(2 * uniform(chain.random) - 1))
    for _ in range(int(8 * uniform(chain.random) ** 2)):
        if (
            chain.stop[0]
            or not state.used[box]
            or not improve_box(examples, priced, state, scratch, box, tabu_feature)
        ):
            break


@subroutine
def _accept(state: State, chain: Chain) -> None:
    _copy(state.memory, chain.accepted)
    for function in range(len(chain.multipliers)):
        chain.values[1, function] = chain.values[0, function]


@kernel
def anneal(
    examples: Examples,
    costs: Costs,
    state: State,
    scratch: Scratch,
    chain: Chain,
    max_stall_rounds: int,
    max_rounds: int,
) -> None:
    """Search on from `state`.

    It ends after `max_stall_rounds` rounds with no gain, after `max_rounds` in all, or when told to stop.
    """
    statistics = chain.statistics
    _evaluate(examples, costs, state, scratch, chain)
    _descend(examples, costs, state, scratch, chain)
    _accept(state, chain)
    while (
        statistics[ROUNDS] < min(max_rounds, statistics[LAST_GAIN_ROUND] + max_stall_rounds)
        and not chain.stop[0]
    ):
        statistics[ROUNDS] += 1
        _move_multipliers(examples, scratch, chain)
        _perturb_and_improve(examples, costs, state, scratch, chain)
        _descend(examples, costs, state, scratch, chain)
        delta = 0.0
        for function, multiplier in enumerate(chain.multipliers):
            delta += multiplier * (chain.values[0, function] - chain.values[1, function])
        progress = statistics[ROUNDS] % _COOLING_ROUNDS / _COOLING_ROUNDS
        temperature = chain.initial_temperature * _FINAL_TEMPERATURE_RATIO**progress
        if delta <= -temperature * math.log(1 - uniform(chain.random)):
            _accept(state, chain)
        else:
            _copy(chain.accepted, state.memory)


# A cost too small to matter to the loss, which makes the shorter of two equal models win.
_TIE_BREAK = 1e-9
_SAMPLED_NEGATIVES = 30_000
_MIN_REDUCTION = 4


def examples_of(grid: Grid) -> Examples:
    fixed = np.array([function[1:] for function in grid.functions], dtype=np.float64)
    coefficients = np.array([function.per_example for function in grid.functions])
    fixed[:, 0] -= [math.fsum(each[each < 0]) for each in coefficients]
    fixed[0, 1:] += _TIE_BREAK * _gain_of(grid)
    return Examples(
        grid.codes,
        coefficients,
        fixed,
        grid.n_positives,
        grid.n_cells,
        grid.is_category,
        grid.is_negated,
        grid.first_cell,
        may_have_lower=np.array([column.may_have_lower for column in grid.columns]),
        may_have_upper=np.array([column.may_have_upper for column in grid.columns]),
        rivals=grid.columns.rivals,
    )


def with_fewer_negatives(grid: Grid, examples: Examples, seed: int) -> Examples | None:
    """A weighted sample of a tall table, on which a rough model is found many times sooner; else None."""
    n_negatives, n_kept = grid.n_examples - grid.n_positives, max(_SAMPLED_NEGATIVES, grid.n_positives)
    if n_negatives < _MIN_REDUCTION * n_kept:
        return None
    shares = grid.weights[grid.n_positives :] / grid.weights[grid.n_positives :].sum()
    drawn = np.random.default_rng(seed).choice(n_negatives, n_kept, p=shares)
    negatives, copies = np.unique(drawn, return_counts=True)
    kept = np.concatenate([np.arange(grid.n_positives), grid.n_positives + negatives])
    factors = np.concatenate([np.ones(grid.n_positives), copies / n_kept / shares[negatives]])
    coefficients = examples.coefficients.take(kept, axis=1) * factors
    return examples._replace(codes=examples.codes.take(kept, axis=1), coefficients=coefficients)


class Annealer:
    """One chain, which can be resumed. Setting ``stop[0]`` from another thread ends `search`."""

    def __init__(
        self,
        grid: Grid,
        examples: Examples,
        start: Boxes | None,
        n_boxes: int,
        seed: int,
        stop: NDArray[np.int64],
    ) -> None:
        self._grid, self._examples, self._n_boxes = grid, examples, n_boxes
        cap, gain, n_examples = grid.evaluator.max_conditions, _gain_of(grid), examples.codes.shape[1]
        max_conditions = 2**30 if cap is None else cap
        self._costs = Costs(
            1.0, 0.0, 0.0, max_conditions, 4 * grid.functions[0].spread, _TIE_BREAK * gain / 2
        )
        self._state = _starting_state(grid, examples, start, n_boxes)
        first_gain = np.concatenate([[0], np.cumsum(grid.n_cells + 1, dtype=np.int64)])
        self._scratch = Scratch(
            marks=np.empty(n_examples, dtype=np.int32),
            rows=np.empty(n_examples, dtype=np.int32),
            first_gain=first_gain,
            gains=np.empty(first_gain[-1]),
            example_gains=-examples.coefficients[0],
            levels=np.zeros(grid.first_cell[-1], dtype=np.int32),
        )
        memory, n_functions = self._state.memory, len(examples.fixed)
        self._chain = Chain(
            accepted=np.empty_like(memory),
            best=np.zeros(len(memory) - self._state.failures.size, dtype=np.int32),
            statistics=np.array([np.inf, np.inf, 0.0, 0.0]),
            multipliers=np.append(1.0, np.zeros(n_functions - 1)),
            values=np.zeros((2, n_functions)),
            random=random_state(seed),
            stop=stop,
            # Local optima differ by about the noise in a count of positives.
            initial_temperature=0.5 * gain / math.sqrt(grid.n_positives),
        )

    def search(self, max_stall_rounds: float, max_visits: float) -> None:
        """Go on until so many rounds bring no gain, or about so many more cells have been visited."""
        n_rounds = max_visits / (self._state.failures.size + int(self._grid.n_cells.sum()))
        max_rounds = math.ceil(self._chain.statistics[ROUNDS] + n_rounds)
        anneal(
            self._examples,
            self._costs,
            self._state,
            self._scratch,
            self._chain,
            math.ceil(max_stall_rounds),
            max_rounds,
        )

    @property
    def stall_rounds(self) -> float:
        return float(self._chain.statistics[ROUNDS] - self._chain.statistics[LAST_GAIN_ROUND])

    def best(self) -> Boxes:
        used, lower, upper, named, *_ = _views(self._chain.best.copy(), self._grid, self._n_boxes)
        return self._grid.to_boxes(GridBoxes(used != 0, lower, upper, named != 0))


def _gain_of(grid: Grid) -> float:
    """The most that the examples can take off the loss, or 1 if that is nothing."""
    return float(np.maximum(-grid.functions[0].per_example, 0).sum()) or 1.0


def _views(memory: Codes, grid: Grid, n_boxes: int) -> State:
    widths = [1, grid.n_features, grid.n_features, grid.first_cell[-1], grid.n_features]
    used, *tables = np.split(memory, n_boxes * np.cumsum(widths))
    lower, upper, named, conditions, failures = (table.reshape(n_boxes, -1) for table in tables)
    return State(used, lower, upper, named, conditions, failures, memory)


def _starting_state(grid: Grid, examples: Examples, start: Boxes | None, n_boxes: int) -> State:
    cells = grid.unused_boxes(n_boxes) if start is None else grid.from_boxes(start, n_boxes)
    size = n_boxes * (1 + 3 * grid.n_features + int(grid.first_cell[-1]) + examples.codes.shape[1])
    state = _views(np.zeros(size, dtype=np.int32), grid, n_boxes)
    state.used[:], state.named[:] = cells.used, cells.named
    state.lower[:] = np.where(examples.may_have_lower | grid.is_category, cells.lower, OPEN_LOWER)
    state.upper[:] = np.where(examples.may_have_upper, cells.upper, grid.n_cells)
    state.conditions[:] = (state.lower != OPEN_LOWER).astype(np.int32) + (state.upper < grid.n_cells)
    for box, feature in zip(*np.nonzero(state.conditions), strict=True):
        codes = examples.codes[feature]
        if grid.is_category[feature]:
            state.conditions[box, feature] = cells.named[box, grid.cells_of(feature)].sum()
            fails = ~grid.admitted_cells(cells, box, feature)[codes]
        else:
            fails = (codes < state.lower[box, feature]) | (codes > state.upper[box, feature])
        state.failures[box] += (fails | (codes == MISSING)) * np.int32(grid.n_features + feature)
    return state
