"""Polishing by annealing: the best condition on one feature of one box, and random perturbations."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.boxes import Boxes
from boxopt.features import Flags, Floats
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import (
    Random,
    as_int,
    by_reference,
    inlined,
    kernel,
    random_index,
    random_state,
    run_until,
    subroutine,
    uniform,
)
from boxopt.search.grid import MISSING, OPEN_LOWER, Codes, Grid, GridBoxes
from boxopt.search.ranking import sort_key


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
    """Set a feature's faces, except any that the requirements ban. A category gets the ends as its levels."""
    n_cells = examples.n_cells[feature]
    if examples.is_category[feature]:
        for cell in range(n_cells):
            scratch.levels[examples.first_cell[feature] + cell] = (cell == lower) | (cell == upper)
        set_levels(examples, state, box, feature, scratch.levels, lower == OPEN_LOWER)
    else:
        lower = lower if examples.may_have_lower[feature] else OPEN_LOWER
        upper = upper if examples.may_have_upper[feature] else n_cells
        set_interval(examples, state, box, feature, lower, upper)


@inlined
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


@inlined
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
                scratch.levels[cell] = state.allowed[box, cell] | (
                    cell == examples.first_cell[feature] + code
                )
            set_levels(examples, state, box, feature, scratch.levels, lower == OPEN_LOWER)
        elif not lower <= code <= upper:
            set_interval(examples, state, box, feature, min(lower, code), max(upper, code))
            n_moved += 1
            moved = feature if random_index(random, n_moved) == 0 else moved
    return moved


@inlined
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


@inlined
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
        for field in (state.lower, state.upper, state.allowed, state.conditions, state.failures):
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


@inlined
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
BEST_VIOLATION, BEST_LOSS, PENALTY, ROUNDS, LAST_GAIN_ROUND = range(5)
_COOLING_ROUNDS = 1000
_FINAL_TEMPERATURE_RATIO = 0.02
_PENALTY_STEP = 1.15
_MAX_PENALTY = 1e6


class Limits(NamedTuple):
    """The requirements on recall, precision and false alarms. One that is not set can never bind."""

    total_positive: float
    min_true_positives: float
    min_precision: float
    max_false_alarms: float
    any_applies: bool


class Chain(NamedTuple):
    """The state of the annealing, which lasts from one call of `anneal` to the next."""

    accepted: Codes  # a copy of `State.memory`
    best: Codes  # a copy of its beginning, without the failures
    statistics: Floats
    random: Random
    stop: NDArray[np.int64]
    initial_temperature: float


@subroutine
def _copy(source: Codes, target: Codes) -> None:
    for position in range(min(len(source), len(target))):
        target[position] = source[position]


@subroutine
def _evaluate(
    examples: Examples, costs: Costs, limits: Limits, state: State, scratch: Scratch, chain: Chain
) -> tuple[float, float, float]:
    """Evaluate the state, and keep it if it is the best so far.

    Returns its loss, its false alarms, and a number whose sign says which way the penalty should move to meet
    the limits.
    """
    covered = scratch.marks
    for row in range(len(covered)):
        covered[row] = 0
    mark_covered(state, -1, covered, 1)
    true_positives, false_alarms, n_conditions, n_boxes = 0.0, 0.0, 0, 0
    for row in range(examples.n_positives):
        true_positives += covered[row] * examples.weights[row]
    for row in range(examples.n_positives, len(covered)):
        if covered[row]:
            false_alarms += examples.weights[row]
    for box in range(len(state.used)):
        n_conditions += count_conditions(state, box)
        n_boxes += state.used[box]
    loss = limits.total_positive - true_positives + costs.negative * false_alarms
    loss += costs.box * n_boxes + costs.condition * n_conditions
    recall_violation = max(0.0, limits.min_true_positives - true_positives)
    alarm_violation = max(0.0, false_alarms - limits.max_false_alarms)
    alarm_violation += max(0.0, limits.min_precision * (true_positives + false_alarms) - true_positives)
    violation = np.inf if n_conditions > costs.max_conditions else recall_violation + alarm_violation
    best_violation, best_loss = chain.statistics[BEST_VIOLATION], chain.statistics[BEST_LOSS]
    if violation < best_violation or (violation == best_violation and loss < best_loss - costs.min_gain):
        chain.statistics[BEST_VIOLATION], chain.statistics[BEST_LOSS] = violation, loss
        chain.statistics[LAST_GAIN_ROUND] = chain.statistics[ROUNDS]
        _copy(state.memory, chain.best)
    return loss, false_alarms, alarm_violation - recall_violation


@subroutine
def _penalised(costs: Costs, penalty: float) -> Costs:
    """Costs under which negatives count `penalty` times as much. Below 1, positives count more instead."""
    scale = min(1.0, penalty)
    return Costs(
        costs.negative * penalty,
        costs.box * scale,
        costs.condition * scale,
        costs.max_conditions,
        costs.excess_condition * max(1.0, penalty),
        costs.min_gain * max(1.0, penalty),
    )


@subroutine
def _descend(
    examples: Examples, costs: Costs, limits: Limits, state: State, scratch: Scratch, chain: Chain, box: int
) -> None:
    """Improve one box after another, until no box can be improved."""
    penalised = _penalised(costs, chain.statistics[PENALTY])
    n_unimproved = 0
    while n_unimproved < len(state.used) and not chain.stop[0]:
        if state.used[box] and improve_box(examples, penalised, state, scratch, box, as_int(NO_FEATURE)):
            n_unimproved = 0
            if limits.any_applies:
                _evaluate(examples, costs, limits, state, scratch, chain)
        else:
            n_unimproved += 1
            box = (box + 1) % len(state.used)


@subroutine
def _perturb_and_improve(
    examples: Examples, costs: Costs, state: State, scratch: Scratch, chain: Chain, box: int
) -> None:
    """Perturb a box, and make a few improving moves on it under a random negative weight."""
    tabu_feature = perturb(examples, state, scratch, box, chain.random)
    penalised = _penalised(costs, chain.statistics[PENALTY] * math.exp(2 * uniform(chain.random) - 1))
    for _ in range(int(8 * uniform(chain.random) ** 2)):
        if (
            chain.stop[0]
            or not state.used[box]
            or not improve_box(examples, penalised, state, scratch, box, tabu_feature)
        ):
            break


@inlined
def _anneal(
    examples: Examples,
    costs: Costs,
    limits: Limits,
    state: State,
    scratch: Scratch,
    chain: Chain,
    max_stall_rounds: int,
    max_rounds: int,
) -> None:
    statistics, n_boxes = chain.statistics, len(state.used)
    _evaluate(examples, costs, limits, state, scratch, chain)
    _descend(examples, costs, limits, state, scratch, chain, random_index(chain.random, n_boxes))
    loss, false_alarms, direction = _evaluate(examples, costs, limits, state, scratch, chain)
    _copy(state.memory, chain.accepted)
    while statistics[ROUNDS] < min(max_rounds, statistics[LAST_GAIN_ROUND] + max_stall_rounds):
        if chain.stop[0] or (statistics[BEST_VIOLATION] == 0 and statistics[BEST_LOSS] <= 0):
            break
        statistics[ROUNDS] += 1
        # An adaptive penalty on negatives steers towards the limits, and returns to 1 while they are met.
        step = direction if direction != 0 else 1 - statistics[PENALTY]
        if abs(step) > 0.1 or direction != 0:
            penalty = statistics[PENALTY] * _PENALTY_STEP ** math.copysign(uniform(chain.random), step)
            statistics[PENALTY] = min(max(penalty, 1 / _MAX_PENALTY), _MAX_PENALTY)
        box = random_index(chain.random, n_boxes)
        _perturb_and_improve(examples, costs, state, scratch, chain, box)
        _descend(examples, costs, limits, state, scratch, chain, random_index(chain.random, n_boxes))
        new_loss, new_false_alarms, new_direction = _evaluate(examples, costs, limits, state, scratch, chain)
        delta = (
            new_loss - loss + (statistics[PENALTY] - 1) * costs.negative * (new_false_alarms - false_alarms)
        )
        progress = statistics[ROUNDS] % _COOLING_ROUNDS / _COOLING_ROUNDS
        temperature = chain.initial_temperature * _FINAL_TEMPERATURE_RATIO**progress
        if delta <= -temperature * math.log(1 - uniform(chain.random)):
            loss, false_alarms, direction = new_loss, new_false_alarms, new_direction
            _copy(state.memory, chain.accepted)
        else:
            _copy(chain.accepted, state.memory)


@kernel
def anneal(
    examples: Examples,
    costs: Costs,
    limits: Limits,
    state: State,
    scratch: Scratch,
    chain: Chain,
    max_stall_rounds: int,
    max_rounds: int,
) -> None:
    """Search on from `state`.

    It ends after `max_stall_rounds` rounds with no gain, after `max_rounds` in all, or when told to stop.
    """
    _anneal(
        by_reference(examples),
        costs,
        limits,
        by_reference(state),
        by_reference(scratch),
        by_reference(chain),
        max_stall_rounds,
        max_rounds,
    )


# A cost too small to matter to the loss, which makes the shorter of two equal models win.
_TIE_BREAK = 1e-9
_STALL_ROUNDS_PER_POSITIVE = 100
_MAX_STALL_ROUNDS = 4000
# Bounds the search by work, not by time, so that a seed gives the same model on any machine.
_MAX_CELL_VISITS = 4e8
_SAMPLED_NEGATIVES = 30_000
_MIN_REDUCTION = 4
_SAMPLE_EFFORT = 0.5


def polish(
    grid: Grid,
    start: Boxes | None,
    n_boxes: int,
    *,
    seed: int = 0,
    deadline: Deadline | None = None,
    effort: float = 1.0,
) -> Boxes:
    """Improve on `start` with at most `n_boxes` boxes. The result is never worse, and not yet finished.

    A model that meets the problem's requirements counts as better than any that does not.
    """
    deadline = deadline or Deadline.after(None)
    if (sample := _with_fewer_negatives(grid, seed)) is not None:
        start = _polish(sample, start, n_boxes, seed, deadline.share(0.5), effort * _SAMPLE_EFFORT)
    return _polish(grid, start, n_boxes, seed, deadline, effort)


def _with_fewer_negatives(grid: Grid, seed: int) -> Grid | None:
    """A weighted sample of a tall table, on which a rough model is found many times sooner; else None."""
    n_negatives, n_kept = grid.n_examples - grid.n_positives, max(_SAMPLED_NEGATIVES, grid.n_positives)
    if n_negatives < _MIN_REDUCTION * n_kept:
        return None
    weights = grid.weights[grid.n_positives :]
    drawn = np.random.default_rng(seed).choice(n_negatives, n_kept, p=weights / weights.sum())
    negatives, copies = np.unique(drawn, return_counts=True)
    kept = np.concatenate([np.arange(grid.n_positives), grid.n_positives + negatives])
    kept_weights = np.concatenate([grid.weights[: grid.n_positives], copies * weights.sum() / n_kept])
    return replace(grid, codes=np.take(grid.codes, kept, axis=1), weights=kept_weights)


def _polish(
    grid: Grid, start: Boxes | None, n_boxes: int, seed: int, deadline: Deadline, effort: float
) -> Boxes:
    polisher = Polisher(grid, start, n_boxes, seed)
    max_stall_rounds = (
        effort * min(n_boxes, 3) ** 2 * min(_STALL_ROUNDS_PER_POSITIVE * grid.n_positives, _MAX_STALL_ROUNDS)
    )
    max_rounds = effort * _MAX_CELL_VISITS / (grid.n_examples * n_boxes + int(grid.n_cells.sum()))
    run_until(deadline, polisher.stop, [lambda: polisher.search(max_stall_rounds, max_rounds)])
    polished = grid.to_boxes(polisher.best())
    return polished if start is None else min(polished, start, key=partial(sort_key, grid))


class Polisher:
    """A search that can be resumed. Setting ``stop[0]`` from another thread ends `search`."""

    def __init__(
        self, grid: Grid, start: Boxes | None, n_boxes: int, seed: int, stop: NDArray[np.int64] | None = None
    ) -> None:
        self._grid, self._n_boxes = grid, n_boxes
        self._examples = _examples(grid)
        self._costs = _costs(grid.problem)
        self._limits = _limits(grid.problem)
        self._state = _starting_state(grid, self._examples, start, n_boxes)
        first_gain = np.concatenate([[0], np.cumsum(grid.n_cells + 1, dtype=np.int64)])
        self._scratch = Scratch(
            marks=np.empty(grid.n_examples, dtype=np.int32),
            rows=np.empty(grid.n_examples, dtype=np.int32),
            first_gain=first_gain,
            gains=np.empty(first_gain[-1]),
            levels=np.zeros(grid.first_cell[-1], dtype=np.int32),
        )
        self.stop = np.zeros(1, dtype=np.int64) if stop is None else stop
        memory = self._state.memory
        self._chain = Chain(
            accepted=np.empty_like(memory),
            best=np.zeros(len(memory) - self._state.failures.size, dtype=np.int32),
            statistics=np.array([np.inf, np.inf, 1.0, 0.0, 0.0]),
            random=random_state(seed),
            stop=self.stop,
            initial_temperature=_initial_temperature(grid),
        )

    def search(self, max_stall_rounds: float, max_rounds: float) -> None:
        anneal(
            self._examples,
            self._costs,
            self._limits,
            self._state,
            self._scratch,
            self._chain,
            math.ceil(max_stall_rounds),
            math.ceil(max_rounds),
        )

    @property
    def stall_rounds(self) -> float:
        return float(self._chain.statistics[ROUNDS] - self._chain.statistics[LAST_GAIN_ROUND])

    def best(self) -> GridBoxes:
        used, lower, upper, allowed, *_ = _views(self._chain.best.copy(), self._grid, self._n_boxes)
        return GridBoxes(used != 0, lower, upper, allowed != 0)


def _examples(grid: Grid) -> Examples:
    return Examples(
        grid.codes,
        grid.weights,
        grid.n_positives,
        grid.n_cells,
        grid.is_category,
        grid.first_cell,
        may_have_lower=np.array([column.may_have_lower for column in grid.columns]),
        may_have_upper=np.array([column.may_have_upper for column in grid.columns]),
    )


def _costs(problem: Problem) -> Costs:
    tie_break, cap = _TIE_BREAK * problem.total_positive, problem.requirements.max_conditions
    return Costs(
        negative=problem.negative_weight,
        box=problem.box_cost + tie_break,
        condition=problem.condition_cost + tie_break,
        max_conditions=2**30 if cap is None else min(int(cap), 2**30),
        excess_condition=2 * problem.perfect_objective,
        min_gain=tie_break / 2,
    )


def _limits(problem: Problem) -> Limits:
    requirements = problem.requirements
    given = (requirements.min_recall, requirements.min_precision, requirements.max_false_alarms)
    # Half the scorer's allowance for rounding, so that the scorer agrees with whatever passes here.
    slack = ROUNDING / 2
    return Limits(
        total_positive=problem.total_positive,
        min_true_positives=((requirements.min_recall or 0) - slack) * problem.total_positive,
        min_precision=(requirements.min_precision or 0) - slack,
        max_false_alarms=math.inf
        if requirements.max_false_alarms is None
        else float(requirements.max_false_alarms) * (1 + slack),
        any_applies=any(limit is not None for limit in given),
    )


def _initial_temperature(grid: Grid) -> float:
    """Local optima differ by about the noise in a count of positives."""
    return 0.5 * grid.problem.total_positive / math.sqrt(grid.n_positives)


def _views(memory: Codes, grid: Grid, n_boxes: int) -> State:
    widths = [1, grid.n_features, grid.n_features, grid.first_cell[-1], grid.n_features]
    used, *tables = np.split(memory, n_boxes * np.cumsum(widths))
    lower, upper, allowed, conditions, failures = (table.reshape(n_boxes, -1) for table in tables)
    return State(used, lower, upper, allowed, conditions, failures, memory)


def _starting_state(grid: Grid, examples: Examples, start: Boxes | None, n_boxes: int) -> State:
    cells = grid.unused_boxes(n_boxes) if start is None else grid.from_boxes(start, n_boxes)
    size = n_boxes * (1 + 3 * grid.n_features + int(grid.first_cell[-1]) + grid.n_examples)
    state = _views(np.zeros(size, dtype=np.int32), grid, n_boxes)
    state.used[:], state.allowed[:] = cells.used, cells.allowed
    state.lower[:] = np.where(examples.may_have_lower, cells.lower, OPEN_LOWER)
    state.upper[:] = np.where(examples.may_have_upper, cells.upper, grid.n_cells)
    state.conditions[:] = (state.lower != OPEN_LOWER).astype(np.int32) + (state.upper < grid.n_cells)
    for box, feature in zip(*np.nonzero(state.conditions), strict=True):
        codes = grid.codes[feature]
        if grid.is_category[feature]:
            levels = cells.allowed[box, grid.cells_of(feature)]
            state.conditions[box, feature] = levels.sum()
            fails = ~levels[codes]
        else:
            fails = (codes < state.lower[box, feature]) | (codes > state.upper[box, feature])
        state.failures[box] += (fails | (codes == MISSING)) * np.int32(grid.n_features + feature)
    return state
