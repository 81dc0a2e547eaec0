"""Polishing's outer loop: kick, descend, and accept a slightly worse model now and then."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.features import Floats
from boxopt.geometry.grid import Codes
from boxopt.heuristics.local_search.moves import (
    Examples,
    Prices,
    Scratch,
    State,
    count_conditions,
    improve_box,
    mark_covered,
)
from boxopt.heuristics.local_search.perturbations import NO_FEATURE, Random, below, kick, uniform
from boxopt.runtime.jit import as_int, inlined, kernel, subroutine
from boxopt.runtime.references import refer_to

# Positions in `Walk.figures`.
BEST_SHORTFALL, BEST_LOSS, TILT, ROUNDS, LAST_GAIN_ROUND = range(5)
_COOLING_ROUNDS = 1000
_COOLING = 0.02
_TILT_STEP = 1.15
_MAX_TILT = 1e6


class Goals(NamedTuple):
    """The requirements on counts, as limits that always exist."""

    total_positive: float
    min_hits: float
    min_precision: float
    max_alarms: float
    any_applies: bool


class Walk(NamedTuple):
    accepted: Codes  # a copy of `State.memory`
    best: Codes  # a copy of its beginning, without the failures
    figures: Floats
    random: Random
    stop: NDArray[np.int64]
    temperature: float


@subroutine
def _copy(source: Codes, target: Codes) -> None:
    for position in range(min(len(source), len(target))):
        target[position] = source[position]


@subroutine
def _record(
    examples: Examples, prices: Prices, goals: Goals, state: State, scratch: Scratch, walk: Walk
) -> tuple[float, float, float]:
    """Keep the state if it is the best so far.

    Returns its loss, its false alarms, and which way the negative weight should move to meet the goals.
    """
    covered = scratch.near
    for row in range(len(covered)):
        covered[row] = 0
    mark_covered(state, -1, covered, 1)
    hits, alarms, n_conditions, n_boxes = 0.0, 0.0, 0, 0
    for row in range(examples.n_positives):
        hits += covered[row] * examples.weights[row]
    for row in range(examples.n_positives, len(covered)):
        if covered[row]:
            alarms += examples.weights[row]
    for box in range(len(state.used)):
        n_conditions += count_conditions(state, box)
        n_boxes += state.used[box]
    loss = goals.total_positive - hits + prices.negative * alarms
    loss += prices.box * n_boxes + prices.condition * n_conditions
    too_few = max(0.0, goals.min_hits - hits)
    too_many = max(0.0, alarms - goals.max_alarms) + max(0.0, goals.min_precision * (hits + alarms) - hits)
    shortfall = np.inf if n_conditions > prices.max_conditions else too_few + too_many
    best_shortfall, best_loss = walk.figures[BEST_SHORTFALL], walk.figures[BEST_LOSS]
    if shortfall < best_shortfall or (shortfall == best_shortfall and loss < best_loss - prices.least_gain):
        walk.figures[BEST_SHORTFALL], walk.figures[BEST_LOSS] = shortfall, loss
        walk.figures[LAST_GAIN_ROUND] = walk.figures[ROUNDS]
        _copy(state.memory, walk.best)
    return loss, alarms, too_many - too_few


@subroutine
def _tilted(prices: Prices, tilt: float) -> Prices:
    """Prices under which negatives count `tilt` times as much. Below 1, positives count more instead."""
    scale = min(1.0, tilt)
    return Prices(
        prices.negative * tilt,
        prices.box * scale,
        prices.condition * scale,
        prices.max_conditions,
        prices.excess_condition * max(1.0, tilt),
        prices.least_gain * max(1.0, tilt),
    )


@subroutine
def _descend(
    examples: Examples, prices: Prices, goals: Goals, state: State, scratch: Scratch, walk: Walk, box: int
) -> None:
    """Improve one box after another, until a whole turn gains nothing."""
    tilted = _tilted(prices, walk.figures[TILT])
    n_settled = 0
    while n_settled < len(state.used) and not walk.stop[0]:
        if state.used[box] and improve_box(examples, tilted, state, scratch, box, as_int(NO_FEATURE)):
            n_settled = 0
            if goals.any_applies:
                _record(examples, prices, goals, state, scratch, walk)
        else:
            n_settled += 1
            box = (box + 1) % len(state.used)


@subroutine
def _perturb(
    examples: Examples, prices: Prices, state: State, scratch: Scratch, walk: Walk, box: int
) -> None:
    """Kick a box, and let it settle a little under a random negative weight."""
    frozen = kick(examples, state, scratch, box, walk.random)
    tilted = _tilted(prices, walk.figures[TILT] * math.exp(2 * uniform(walk.random) - 1))
    for _ in range(int(8 * uniform(walk.random) ** 2)):
        if (
            walk.stop[0]
            or not state.used[box]
            or not improve_box(examples, tilted, state, scratch, box, frozen)
        ):
            break


@inlined
def _anneal(
    examples: Examples,
    prices: Prices,
    goals: Goals,
    state: State,
    scratch: Scratch,
    walk: Walk,
    patience: int,
    most_rounds: int,
) -> None:
    figures, n_boxes = walk.figures, len(state.used)
    _record(examples, prices, goals, state, scratch, walk)
    _descend(examples, prices, goals, state, scratch, walk, below(walk.random, n_boxes))
    loss, alarms, push = _record(examples, prices, goals, state, scratch, walk)
    _copy(state.memory, walk.accepted)
    while figures[ROUNDS] < min(most_rounds, figures[LAST_GAIN_ROUND] + patience):
        if walk.stop[0] or (figures[BEST_SHORTFALL] == 0 and figures[BEST_LOSS] <= 0):
            break
        figures[ROUNDS] += 1
        # A tilted negative weight steers towards the goals, and relaxes while they are met.
        step = push if push != 0 else 1 - figures[TILT]
        if abs(step) > 0.1 or push != 0:
            tilt = figures[TILT] * _TILT_STEP ** math.copysign(uniform(walk.random), step)
            figures[TILT] = min(max(tilt, 1 / _MAX_TILT), _MAX_TILT)
        box = below(walk.random, n_boxes)
        _perturb(examples, prices, state, scratch, walk, box)
        _descend(examples, prices, goals, state, scratch, walk, below(walk.random, n_boxes))
        new_loss, new_alarms, new_push = _record(examples, prices, goals, state, scratch, walk)
        rise = new_loss - loss + (figures[TILT] - 1) * prices.negative * (new_alarms - alarms)
        heat = walk.temperature * _COOLING ** (figures[ROUNDS] % _COOLING_ROUNDS / _COOLING_ROUNDS)
        if rise <= -heat * math.log(1 - uniform(walk.random)):
            loss, alarms, push = new_loss, new_alarms, new_push
            _copy(state.memory, walk.accepted)
        else:
            _copy(walk.accepted, state.memory)


@kernel
def anneal(
    examples: Examples,
    prices: Prices,
    goals: Goals,
    state: State,
    scratch: Scratch,
    walk: Walk,
    patience: int,
    most_rounds: int,
) -> None:
    """Search on from `state` until `patience` rounds gain nothing, `most_rounds` are done, or a stop."""
    _anneal(
        refer_to(examples),
        prices,
        goals,
        refer_to(state),
        refer_to(scratch),
        refer_to(walk),
        patience,
        most_rounds,
    )
