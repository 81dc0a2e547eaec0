"""Polishing by annealing: the best condition on one column of one box, and random perturbations.

With the rest of a model fixed, one histogram of a column gives each cell's gain, and so the best interval,
the best set of levels, or the best set to exclude.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.boxes import Boxes
from boxopt.features import Flags, Floats
from boxopt.runtime.jit import (
    Matrix,
    Random,
    as_int,
    copy,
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
    max_conditions: int
    gain: float  # the most that the examples can take off the loss, or 1 if that is nothing
    excess_condition: float  # more than any condition can gain


class Costs(NamedTuple):
    """What the moves pay, with the limits priced in."""

    negative: float  # a factor on the loss of each example that hurts
    box: float
    condition: float
    excess_condition: float
    min_gain: float


class Chain(NamedTuple):
    """The state of the annealing. The fields before `memory` are views of it, so one loop copies a model."""

    used: Codes
    lower: Matrix[Codes]
    upper: Matrix[Codes]
    named: Matrix[Codes]
    conditions: Matrix[Codes]  # (n_boxes, n_features)
    # Σ (n_features + feature) over the features that an example fails: 0 inside the box, and below
    # 2·n_features if it fails just one, which the value then names.
    failures: Matrix[Codes]  # (n_boxes, n_examples)
    memory: Codes
    accepted: Codes  # a copy of `memory`
    best: Codes  # a copy of its beginning, without the failures
    statistics: Floats
    multipliers: Floats  # each function's weight in what the moves minimise. The loss has 1
    values: Matrix[Floats]  # (2, n_functions): at the last model that was evaluated, and at the accepted one
    example_gains: Floats  # (n_examples,): what flagging each saves, with the limits priced in
    random: Random
    stop: NDArray[np.int64]
    marks: Codes  # (n_examples,), as scratch
    rows: Codes  # (n_examples,), as scratch
    first_gain: NDArray[np.int64]  # (n_features + 1,): each feature's slot for missing, followed by its cells
    gains: Floats
    levels: Codes  # the levels proposed for a box, laid out like a row of `named`


# Positions in `Chain.statistics`.
BEST_VIOLATION, BEST_LOSS, ROUNDS, LAST_GAIN_ROUND = range(4)
NO_FEATURE = -1
# A share of the gain too small to matter to the loss, which makes the shorter of two equal models win.
_TIE_BREAK = 1e-9


@subroutine
def set_interval(examples: Examples, chain: Chain, box: int, feature: int, lower: int, upper: int) -> None:
    old_lower, old_upper = chain.lower[box, feature], chain.upper[box, feature]
    if old_lower == lower and old_upper == upper:
        return
    n_cells = examples.n_cells[feature]
    # The missing code lies just below cell 0, so any closed face raises the minimum code to 0.
    old_min_code = np.int32(max(old_lower, 0) if old_upper < n_cells else old_lower)
    min_code, max_code = np.int32(max(lower, 0) if upper < n_cells else lower), np.int32(upper)
    mark = np.int32(len(examples.n_cells) + feature)
    codes, failures = examples.codes[feature], chain.failures[box]
    for row in range(len(codes)):
        code = codes[row]
        passed, passes = (code >= old_min_code) & (code <= old_upper), (code >= min_code) & (code <= max_code)
        failures[row] += mark * (np.int32(passed) - np.int32(passes))
    chain.lower[box, feature], chain.upper[box, feature] = lower, upper
    chain.conditions[box, feature] = (lower != OPEN_LOWER) + (upper < n_cells)


@subroutine
def set_levels(examples: Examples, chain: Chain, box: int, feature: int, is_open: bool) -> None:
    """Name the proposed levels, or else open the column."""
    first, named, levels = examples.first_cell[feature], chain.named[box], chain.levels
    was_open = chain.lower[box, feature] == OPEN_LOWER
    if was_open and is_open:
        return
    mark, is_negated = len(examples.n_cells) + feature, examples.is_negated[feature]
    for row in range(examples.codes.shape[1]):
        code = examples.codes[feature, row]
        passed = was_open or (code >= 0 and (named[first + code] != 0) != is_negated)
        passes = is_open or (code >= 0 and (levels[first + code] != 0) != is_negated)
        chain.failures[box, row] += mark * (np.int32(passed) - np.int32(passes))
    chain.lower[box, feature], chain.conditions[box, feature] = OPEN_LOWER if is_open else 0, 0
    for cell in range(first, examples.first_cell[feature + 1]):
        named[cell] = 0 if is_open else levels[cell]
        chain.conditions[box, feature] += named[cell]


@subroutine
def _has_rival(examples: Examples, chain: Chain, box: int, feature: int) -> bool:
    """Whether the box uses a column that rules this one out."""
    for other in range(len(examples.rivals) if examples.rivals[feature] else 0):
        if examples.rivals[other] == -examples.rivals[feature] and chain.conditions[box, other]:
            return True
    return False


@subroutine
def _size(chain: Chain) -> tuple[int, int]:
    """The numbers of boxes and of conditions."""
    n_conditions = 0
    for box, is_used in enumerate(chain.used):
        n_conditions += is_used * chain.conditions[box].sum()
    return chain.used.sum(), n_conditions


@subroutine
def mark_covered(chain: Chain, skipped_box: int, marks: Codes, mark: int) -> None:
    """Set the marks of the examples that lie in any used box but the skipped one."""
    for box in range(len(chain.used)):
        if box != skipped_box and chain.used[box]:
            failures = chain.failures[box]
            for row in range(len(marks)):
                marks[row] = np.int32(mark) if failures[row] == 0 else marks[row]


@subroutine
def _collect_gains(examples: Examples, chain: Chain, box: int, negative_factor: float) -> float:
    """Sum, for each feature and cell, what admitting it would gain. Returns the box's current gain."""
    n_features, marks, gains = len(examples.n_cells), chain.marks, chain.gains
    copy(chain.failures[box], marks)
    mark_covered(chain, box, marks, 2 * n_features)
    n_relevant = 0
    for row in range(len(marks)):
        chain.rows[n_relevant] = row
        n_relevant += marks[row] < 2 * n_features
    gains.fill(0.0)
    total = 0.0
    for row in chain.rows[:n_relevant]:
        gain = chain.example_gains[row]
        gain *= 1.0 if gain > 0 else negative_factor
        if marks[row] == 0:
            total += gain
            for feature in range(n_features):
                gains[chain.first_gain[feature] + 1 + examples.codes[feature, row]] += gain
        else:
            feature = marks[row] - n_features
            gains[chain.first_gain[feature] + 1 + examples.codes[feature, row]] += gain
    return total


# A column's gain, and its lower and upper face.
Move = tuple[float, int, int]


@subroutine
def _condition_cost(costs: Costs, count: int, budget: int) -> float:
    return costs.condition * count + costs.excess_condition * max(0, count - budget)


@subroutine
def _best_interval(examples: Examples, feature: int, gains: Floats, costs: Costs, budget: int) -> Move:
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
    may_have_lower, may_have_upper = examples.may_have_lower[feature], examples.may_have_upper[feature]
    one, two = _condition_cost(costs, 1, budget), _condition_cost(costs, 2, budget)
    if may_have_lower and total - min_prefix - one > best:
        best, lower, upper = total - min_prefix - one, min_at, n_cells
    if may_have_upper and max_prefix - one > best:
        best, lower, upper = max_prefix - one, OPEN_LOWER, max_at
    if may_have_lower and may_have_upper and max_sum - two > best:
        best, lower, upper = max_sum - two, sum_lower, sum_upper
    return best, lower, upper


@subroutine
def _best_levels(gains: Floats, costs: Costs, budget: int, levels: Codes, is_negated: bool) -> Move:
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
def improve_box(examples: Examples, costs: Costs, chain: Chain, box: int, tabu_feature: int) -> bool:
    """Make the best move on a box, and return whether anything changed.

    If no move gains, and the box costs as much as it gains, the box is dropped.
    """
    inside = _collect_gains(examples, chain, box, costs.negative)
    spare = examples.max_conditions - _size(chain)[1]
    best_gain, best_feature, best_lower, best_upper = costs.min_gain, -1, 0, 0
    for feature in range(len(examples.n_cells)):
        count = chain.conditions[box, feature]
        budget = max(0, spare + count)
        gains = chain.gains[chain.first_gain[feature] : chain.first_gain[feature + 1]]
        if examples.is_category[feature]:
            levels = chain.levels[examples.first_cell[feature] : examples.first_cell[feature + 1]]
            value, lower, upper = _best_levels(gains, costs, budget, levels, examples.is_negated[feature])
        else:
            value, lower, upper = _best_interval(examples, feature, gains, costs, budget)
        gain = value - inside + _condition_cost(costs, count, budget)
        if gain > best_gain and feature != tabu_feature and not _has_rival(examples, chain, box, feature):
            best_gain, best_feature, best_lower, best_upper = gain, feature, lower, upper
    if best_feature < 0:
        if tabu_feature >= 0 or inside > costs.box + costs.condition * chain.conditions[box].sum():
            return False
        chain.used[box] = 0
    elif examples.is_category[best_feature]:
        set_levels(examples, chain, box, best_feature, best_lower == OPEN_LOWER)
    else:
        set_interval(examples, chain, box, best_feature, best_lower, best_upper)
    return True


@subroutine
def _random_positive(examples: Examples, chain: Chain, marks: Codes) -> int:
    """A positive whose mark is 0, or any positive if there is none."""
    count = 0
    for row in range(examples.n_positives):
        chain.rows[count] = row
        count += marks[row] == 0
    pick = random_index(chain.random, count or examples.n_positives)
    return chain.rows[pick] if count else pick


@subroutine
def _missed_positive(examples: Examples, chain: Chain) -> int:
    covered = chain.marks[: examples.n_positives]
    covered.fill(0)
    mark_covered(chain, -1, covered, 1)
    return _random_positive(examples, chain, covered)


@subroutine
def _set_condition(examples: Examples, chain: Chain, box: int, feature: int, lower: int, upper: int) -> None:
    """Set a column's faces, except any that are banned. A category gets the ends as its levels."""
    n_cells = examples.n_cells[feature]
    if examples.is_negated[feature] or _has_rival(examples, chain, box, feature):
        lower, upper = as_int(OPEN_LOWER), as_int(n_cells)
    if examples.is_category[feature]:
        for cell in range(n_cells):
            chain.levels[examples.first_cell[feature] + cell] = (cell == lower) | (cell == upper)
        set_levels(examples, chain, box, feature, lower == OPEN_LOWER)
    else:
        lower = lower if examples.may_have_lower[feature] else OPEN_LOWER
        upper = upper if examples.may_have_upper[feature] else n_cells
        set_interval(examples, chain, box, feature, lower, upper)


@subroutine
def _restart(examples: Examples, chain: Chain, box: int) -> None:
    """Start afresh from some of the faces of the hull of one or two missed positives."""
    chain.used[box] = 0
    first = _missed_positive(examples, chain)
    second = _missed_positive(examples, chain) if uniform(chain.random) < 0.7 else first
    n_features = len(examples.n_cells)
    closed_share = min(1.0, (1 + 12 * uniform(chain.random) ** 2) / n_features)
    for feature in range(n_features):
        one, other = examples.codes[feature, first], examples.codes[feature, second]
        lower, upper = as_int(min(one, other)), as_int(max(one, other))
        if lower == MISSING or uniform(chain.random) > closed_share:
            lower, upper = OPEN_LOWER, examples.n_cells[feature]
        _set_condition(examples, chain, box, feature, lower, upper)
    chain.used[box] = 1


@subroutine
def _grow(examples: Examples, chain: Chain, box: int) -> int:
    """Grow the box until it holds another positive. Returns one of the features that moved."""
    row, moved, n_moved = _missed_positive(examples, chain), NO_FEATURE, 0
    if uniform(chain.random) < 0.5:
        for _ in range(8):
            other = random_index(chain.random, examples.n_positives)
            row = other if chain.failures[box, other] else row
    for feature in range(len(examples.n_cells)):
        code = as_int(examples.codes[feature, row])
        lower, upper = as_int(chain.lower[box, feature]), as_int(chain.upper[box, feature])
        if code == MISSING:
            _set_condition(examples, chain, box, feature, code, as_int(examples.n_cells[feature]))
        elif examples.is_category[feature]:
            first, end = examples.first_cell[feature], examples.first_cell[feature + 1]
            copy(chain.named[box, first:end], chain.levels[first:end])
            is_negated, own = examples.is_negated[feature], first + code
            is_last = is_negated and chain.levels[own] != 0 and chain.conditions[box, feature] == 1
            chain.levels[own] = not is_negated
            set_levels(examples, chain, box, feature, lower == OPEN_LOWER or is_last)
        elif not lower <= code <= upper:
            set_interval(examples, chain, box, feature, min(lower, code), max(upper, code))
            n_moved += 1
            moved = feature if random_index(chain.random, n_moved) == 0 else moved
    return moved


@subroutine
def _drop_condition(examples: Examples, chain: Chain, box: int) -> int:
    """Remove one of the box's conditions."""
    chosen, seen = NO_FEATURE, 0
    for feature in range(len(examples.n_cells)):
        if chain.conditions[box, feature]:
            seen += 1
            chosen = feature if random_index(chain.random, seen) == 0 else chosen
    if chosen != NO_FEATURE:
        lower, upper = as_int(OPEN_LOWER), as_int(examples.n_cells[chosen])
        if chain.conditions[box, chosen] == 2 and not examples.is_category[chosen]:
            if uniform(chain.random) < 0.5:
                lower = chain.lower[box, chosen]
            else:
                upper = chain.upper[box, chosen]
        _set_condition(examples, chain, box, chosen, lower, upper)
    return chosen


@subroutine
def _split(examples: Examples, chain: Chain, box: int, other_box: int) -> int:
    """Cut the box at one of its positives. If `other_box` is another box, it becomes the other part."""
    feature = random_index(chain.random, len(examples.n_cells))
    code = as_int(examples.codes[feature, _random_positive(examples, chain, chain.failures[box])])
    if code == MISSING:
        return NO_FEATURE
    lower, upper = as_int(chain.lower[box, feature]), as_int(chain.upper[box, feature])
    keeps_upper_part = uniform(chain.random) < 0.5
    below, above = (lower, code), (code, upper)
    if other_box != box:
        for field in (chain.lower, chain.upper, chain.named, chain.conditions, chain.failures):
            copy(field[box], field[other_box])
        chain.used[other_box] = 1
        start, end = below if keeps_upper_part else above
        _set_condition(examples, chain, other_box, feature, start, end)
    start, end = above if keeps_upper_part or examples.is_category[feature] else below
    _set_condition(examples, chain, box, feature, start, end)
    return feature


@subroutine
def perturb(examples: Examples, chain: Chain, box: int) -> int:
    """Perturb a box. Returns a tabu feature, which the next moves must leave alone or they would undo it."""
    choice = uniform(chain.random)
    if choice < 0.25 or not chain.used[box]:
        _restart(examples, chain, box)
        return NO_FEATURE
    if choice < 0.5:
        return _grow(examples, chain, box)
    if choice < 0.7:
        return _drop_condition(examples, chain, box)
    other_box = random_index(chain.random, len(chain.used)) if choice < 0.8 else box
    return _split(examples, chain, box, other_box)


_COOLING_ROUNDS = 1000
_FINAL_TEMPERATURE_RATIO = 0.02
_PENALTY_STEP = 1.15
_MAX_MULTIPLIER = 1e6


@subroutine
def _evaluate(examples: Examples, chain: Chain) -> None:
    """Fill ``chain.values[0]``, and keep the model if it is the best so far."""
    covered, (n_boxes, n_conditions) = chain.marks, _size(chain)
    covered.fill(0)
    mark_covered(chain, -1, covered, 1)
    violation = np.inf if n_conditions > examples.max_conditions else 0.0
    for function, fixed in enumerate(examples.fixed):
        value, coefficients = 0.0, examples.coefficients[function]
        for row in range(len(covered)):
            if covered[row]:
                value += coefficients[row]
        chain.values[0, function] = value = value + fixed[0] + fixed[1] * n_boxes + fixed[2] * n_conditions
        violation += max(0.0, value) if function else 0.0
    loss, statistics = chain.values[0, 0], chain.statistics
    is_tied = violation == statistics[BEST_VIOLATION]
    is_lower = loss < statistics[BEST_LOSS] - _TIE_BREAK * examples.gain / 2
    if violation < statistics[BEST_VIOLATION] or (is_tied and is_lower):
        statistics[BEST_VIOLATION], statistics[BEST_LOSS] = violation, loss
        statistics[LAST_GAIN_ROUND] = statistics[ROUNDS]
        copy(chain.memory, chain.best)


@subroutine
def _move_multipliers(examples: Examples, chain: Chain) -> None:
    """Raise the multiplier of each limit that the accepted model breaks, and let the others fall to 0."""
    multipliers, gains = chain.multipliers, chain.example_gains
    for function in range(1, len(multipliers)):
        step = uniform(chain.random) * (1 if chain.values[1, function] > 0 else -1)
        moved = (1 + multipliers[function]) * _PENALTY_STEP**step - 1
        multipliers[function] = min(max(moved, 0.0), _MAX_MULTIPLIER)
    for function in range(len(multipliers) if len(multipliers) > 1 else 0):
        for row in range(len(gains)):
            earlier = gains[row] if function else 0.0
            gains[row] = earlier - multipliers[function] * examples.coefficients[function, row]


@subroutine
def _priced(examples: Examples, chain: Chain, negative_factor: float) -> Costs:
    box = condition = total = 0.0
    for function, multiplier in enumerate(chain.multipliers):
        box += multiplier * examples.fixed[function, 1]
        condition += multiplier * examples.fixed[function, 2]
        total += multiplier
    min_gain = _TIE_BREAK * examples.gain / 2 * total
    return Costs(negative_factor, box, condition, examples.excess_condition * total, min_gain)


@subroutine
def _descend(examples: Examples, chain: Chain) -> None:
    """Improve one box after another, until no box can be improved. Then evaluate the model."""
    priced, box = _priced(examples, chain, 1.0), random_index(chain.random, len(chain.used))
    n_unimproved = 0
    while n_unimproved < len(chain.used) and not chain.stop[0]:
        if chain.used[box] and improve_box(examples, priced, chain, box, as_int(NO_FEATURE)):
            n_unimproved = 0
            if len(chain.multipliers) > 1:
                _evaluate(examples, chain)
        else:
            n_unimproved += 1
            box = (box + 1) % len(chain.used)
    _evaluate(examples, chain)


@subroutine
def _perturb_and_improve(examples: Examples, chain: Chain) -> None:
    """Perturb a box, and make a few improving moves on it under a random negative weight."""
    box = random_index(chain.random, len(chain.used))
    tabu_feature = perturb(examples, chain, box)
    priced = _priced(examples, chain, math.exp(2 * uniform(chain.random) - 1))
    for _ in range(int(8 * uniform(chain.random) ** 2)):
        if chain.stop[0] or not (chain.used[box] and improve_box(examples, priced, chain, box, tabu_feature)):
            break


@subroutine
def _accept(chain: Chain) -> None:
    copy(chain.memory, chain.accepted)
    copy(chain.values[0], chain.values[1])


@kernel
def anneal(examples: Examples, chain: Chain, max_stall_rounds: int, max_rounds: int) -> None:
    """Search on, until `max_stall_rounds` bring no gain, `max_rounds` are done, or it is told to stop."""
    statistics = chain.statistics
    # Local optima differ by about the noise in a count of positives.
    initial_temperature = 0.5 * examples.gain / math.sqrt(examples.n_positives)
    _evaluate(examples, chain)
    _descend(examples, chain)
    _accept(chain)
    while statistics[ROUNDS] < min(max_rounds, statistics[LAST_GAIN_ROUND] + max_stall_rounds):
        if chain.stop[0]:
            break
        statistics[ROUNDS] += 1
        _move_multipliers(examples, chain)
        _perturb_and_improve(examples, chain)
        _descend(examples, chain)
        delta = 0.0
        for function, multiplier in enumerate(chain.multipliers):
            delta += multiplier * (chain.values[0, function] - chain.values[1, function])
        progress = statistics[ROUNDS] % _COOLING_ROUNDS / _COOLING_ROUNDS
        temperature = initial_temperature * _FINAL_TEMPERATURE_RATIO**progress
        if delta <= -temperature * math.log(1 - uniform(chain.random)):
            _accept(chain)
        else:
            copy(chain.accepted, chain.memory)


_SAMPLED_NEGATIVES = 30_000
_MIN_REDUCTION = 4


def examples_of(grid: Grid) -> Examples:
    fixed = np.array([function[1:] for function in grid.functions], dtype=np.float64)
    coefficients = np.array([function.per_example for function in grid.functions])
    fixed[:, 0] -= [math.fsum(each[each < 0]) for each in coefficients]
    cap, gain = grid.evaluator.max_conditions, float(np.maximum(-coefficients[0], 0).sum()) or 1.0
    fixed[0, 1:] += _TIE_BREAK * gain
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
        max_conditions=2**30 if cap is None else cap,
        gain=gain,
        excess_condition=4 * grid.functions[0].spread,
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
        self, grid: Grid, examples: Examples, start: Boxes | None, n_boxes: int, seed: int, stop: NDArray[Any]
    ) -> None:
        self._grid, self._examples, self._n_boxes = grid, examples, n_boxes
        n_functions, n_examples = examples.coefficients.shape
        model_size = n_boxes * (1 + 3 * grid.n_features + int(grid.first_cell[-1]))
        memory = np.zeros(model_size + n_boxes * n_examples, dtype=np.int32)
        first_gain = np.concatenate([[0], np.cumsum(grid.n_cells + 1, dtype=np.int64)])
        self._chain = Chain(
            *self._views(memory),
            memory=memory,
            accepted=np.empty_like(memory),
            best=np.zeros(model_size, dtype=np.int32),
            statistics=np.array([np.inf, np.inf, 0.0, 0.0]),
            multipliers=np.append(1.0, np.zeros(n_functions - 1)),
            values=np.zeros((2, n_functions)),
            example_gains=-examples.coefficients[0],
            random=random_state(seed),
            stop=stop,
            marks=np.empty(n_examples, dtype=np.int32),
            rows=np.empty(n_examples, dtype=np.int32),
            first_gain=first_gain,
            gains=np.empty(first_gain[-1]),
            levels=np.zeros(grid.first_cell[-1], dtype=np.int32),
        )
        self._start_from(grid.unused_boxes(n_boxes) if start is None else grid.from_boxes(start, n_boxes))

    def search(self, max_stall_rounds: float, max_visits: float) -> None:
        """Go on until so many rounds bring no gain, or about so many more cells have been visited."""
        n_rounds = max_visits / (self._chain.failures.size + int(self._grid.n_cells.sum()))
        max_rounds = math.ceil(self._chain.statistics[ROUNDS] + n_rounds)
        anneal(self._examples, self._chain, math.ceil(max_stall_rounds), max_rounds)

    @property
    def stall_rounds(self) -> float:
        return float(self._chain.statistics[ROUNDS] - self._chain.statistics[LAST_GAIN_ROUND])

    def best(self) -> Boxes:
        used, lower, upper, named, *_ = self._views(self._chain.best)
        return self._grid.to_boxes(GridBoxes(used != 0, lower, upper, named != 0))

    def _views(self, memory: Codes) -> tuple[Codes, Codes, Codes, Codes, Codes, Codes]:
        grid, n_boxes = self._grid, self._n_boxes
        widths = [1, grid.n_features, grid.n_features, grid.first_cell[-1], grid.n_features]
        used, *tables = np.split(memory, n_boxes * np.cumsum(widths))
        lower, upper, named, conditions, failures = (table.reshape(n_boxes, -1) for table in tables)
        return used, lower, upper, named, conditions, failures

    def _start_from(self, cells: GridBoxes) -> None:
        grid, examples, chain = self._grid, self._examples, self._chain
        chain.used[:], chain.named[:] = cells.used, cells.named
        chain.lower[:] = np.where(examples.may_have_lower | grid.is_category, cells.lower, OPEN_LOWER)
        chain.upper[:] = np.where(examples.may_have_upper, cells.upper, grid.n_cells)
        chain.conditions[:] = (chain.lower != OPEN_LOWER).astype(np.int32) + (chain.upper < grid.n_cells)
        for box, feature in zip(*np.nonzero(chain.conditions), strict=True):
            codes = examples.codes[feature]
            if grid.is_category[feature]:
                chain.conditions[box, feature] = cells.named[box, grid.cells_of(feature)].sum()
                fails = ~grid.admitted_cells(cells, box, feature)[codes]
            else:
                fails = (codes < chain.lower[box, feature]) | (codes > chain.upper[box, feature])
            chain.failures[box] += (fails | (codes == MISSING)) * np.int32(grid.n_features + feature)
