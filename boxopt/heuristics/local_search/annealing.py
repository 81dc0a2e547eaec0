"""Iterated local search: perturb, descend, and accept the result by the rule of simulated annealing."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.features import Floats
from boxopt.geometry.grid import Codes
from boxopt.heuristics.local_search.moves import (
    Costs,
    Examples,
    Scratch,
    State,
    count_conditions,
    improve_box,
    mark_covered,
)
from boxopt.heuristics.local_search.perturbations import NO_FEATURE, perturb
from boxopt.runtime.jit import (
    Random,
    as_int,
    by_reference,
    inlined,
    kernel,
    random_index,
    subroutine,
    uniform,
)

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
