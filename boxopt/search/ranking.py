"""Polishing all tiers together, on the average precision of their ranking less a cost for each condition.

A move changes one box as swaps do, under the linear loss that suits the box's place in the list: the surer
boxes are kept, and a false alarm costs the odds of the rows at the box's edge. The boxes are then put in
order and cut into tiers anew, and the move stays if the ranking has gained.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.features import Floats
from boxopt.labels import per_copy
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import (
    Matrix,
    as_int,
    copy,
    kernel,
    private_zeros,
    random_index,
    run_until,
    subroutine,
    uniform,
)
from boxopt.search import swaps
from boxopt.search.bitsets import (
    ALL_ROWS,
    BOX,
    FACE,
    NO_ROWS,
    NONE,
    NOT_A_LEVEL,
    THRESHOLD,
    Ints,
    Sets,
    exact_loss,
)
from boxopt.search.face_table import FaceTable
from boxopt.search.swaps import AND_NOT, COPY, N_CONDITIONS, OR, SPARE, Chain, combine, scratch_set

# A chain's further scratch sets: the examples that no surer box holds, and those of each box.
_LEFT, _INSIDE = swaps.LEVELS + 1, swaps.LEVELS + 2


class Ranking(NamedTuple):
    """A model's boxes in order. Weights are those of rows, without the negative weight."""

    negative_weight: float
    condition_cost: float
    prior: float  # a box's rate is shrunk by so much weight at the base rate, for each of its conditions
    order: Ints  # the boxes that are used, the surest first
    tier: Ints  # for each place in that order
    odds: Floats  # for each box, those of the rows that it is the first to hold; then of the other rows
    caught: Floats  # down to each place, at the shrunk rates
    flagged: Floats
    value: Matrix[Floats]  # (n_tiers, max_boxes + 1): the best, with one more tier than this down to a place
    cut: Matrix[Ints]  # and where the last of those tiers begins


@subroutine
def _put_in_order(sets: Sets, chain: Chain, ranking: Ranking) -> None:
    """Each place goes to the box whose rows are the surest, of those that no earlier box holds."""
    order, left, n_used = ranking.order, scratch_set(sets, chain, as_int(_LEFT)), 0
    positives, negatives = chain.totals[0], chain.totals[1] / ranking.negative_weight
    base = positives / (positives + negatives)
    for box in range(len(chain.lengths)):
        if chain.lengths[box]:
            swaps.box_set(sets, chain, box, as_int(NOT_A_LEVEL), scratch_set(sets, chain, _INSIDE + box))
            order[n_used], n_used = box, n_used + 1
    combine(sets, chain, left, as_int(COPY), ALL_ROWS * sets.n_words)
    for place in range(n_used):
        surest = -1.0
        for other in range(place, n_used):
            box = order[other]
            swaps.weigh(sets, chain, scratch_set(sets, chain, _INSIDE + box), left, as_int(SPARE))
            hits, alarms = chain.admitted[SPARE, 0], chain.admitted[SPARE, 1] / ranking.negative_weight
            prior = ranking.prior * chain.lengths[box]
            ranking.odds[box] = odds = (hits + prior * base) / (alarms + prior * (1 - base))
            if odds > surest:
                surest, order[other], order[place] = odds, order[place], box
                ranking.caught[place + 1] = ranking.caught[place] + (hits + alarms) * odds / (1 + odds)
                ranking.flagged[place + 1] = ranking.flagged[place] + hits + alarms
        combine(sets, chain, left, as_int(AND_NOT), scratch_set(sets, chain, _INSIDE + order[place]))
    missed = max(positives - ranking.caught[n_used], 0.0)
    unflagged = max(positives + negatives - ranking.flagged[n_used] - missed, 0.0)
    ranking.odds[-1] = (missed + ranking.prior * base) / (unflagged + ranking.prior * (1 - base))


@subroutine
def _value(sets: Sets, chain: Chain, ranking: Ranking) -> float:
    """The positives times the average precision at the best cuts, less the costs. It fills `ranking`."""
    _put_in_order(sets, chain, ranking)
    caught, value, cut, n_used = ranking.caught, ranking.value, ranking.cut, chain.counts[swaps.N_BOXES]
    n_tiers = min(len(value), n_used)
    for tier in range(n_tiers):
        for end in range(tier + 1, n_used + 1):
            precision = caught[end] / max(ranking.flagged[end], sets.tolerance)
            value[tier, end] = -np.inf
            for first in range(tier, end if tier else 1):
                total = (caught[end] - caught[first]) * precision + (value[tier - 1, first] if tier else 0.0)
                if total > value[tier, end]:
                    value[tier, end], cut[tier, end] = total, first
    end = n_used
    for tier in range(n_tiers - 1, -1, -1):
        for place in range(cut[tier, end], end):
            ranking.tier[place] = tier
        end = cut[tier, end]
    base = chain.totals[0] / (chain.totals[0] + chain.totals[1] / ranking.negative_weight)
    in_tiers = value[n_tiers - 1, n_used] if n_used else 0.0
    costs = ranking.condition_cost * chain.counts[N_CONDITIONS] + sets.fixed[0, 1] * n_used
    return in_tiers + (chain.totals[0] - caught[n_used]) * base - costs


@subroutine
def _narrow(sets: Sets, chain: Chain, ranking: Ranking, box: int, edge: float, balance: int) -> bool:
    """Add the best condition to a box whose edge is at these odds. Returns whether there is one."""
    surer = scratch_set(sets, chain, as_int(swaps.OTHER_BOXES))
    combine(sets, chain, surer, as_int(COPY), NO_ROWS * sets.n_words)
    for other in range(len(chain.lengths)):
        if other != box and chain.lengths[other] and ranking.odds[other] > edge:
            combine(sets, chain, surer, as_int(OR), scratch_set(sets, chain, _INSIDE + other))
    chain.values[swaps.NEGATIVE_FACTOR] = edge / ranking.negative_weight
    _, threshold, face = swaps.best_addition(sets, chain, box, as_int(NONE), np.inf, balance)
    if threshold == NONE or chain.counts[N_CONDITIONS] == len(chain.slots):
        return False
    swaps.put(chain, swaps.empty_slot(chain), threshold, face, box)
    return True


@subroutine
def _is_feasible(sets: Sets, chain: Chain) -> bool:
    flagged, counts = scratch_set(sets, chain, as_int(swaps.FLAGGED)), chain.counts
    combine(sets, chain, flagged, as_int(COPY), ALL_ROWS * sets.n_words)
    combine(sets, chain, flagged, as_int(AND_NOT), scratch_set(sets, chain, as_int(_LEFT)))
    return (
        not sets.n_limits or exact_loss(sets, flagged, counts[swaps.N_BOXES], counts[N_CONDITIONS]) < np.inf
    )


# The shares of the moves that begin a box anew, from a copy or in another's place, or that only narrow one.
_NEW, _COPIED, _REPLACED, _NARROWED = 0.12, 0.3, 0.15, 0.1
_MAX_ODDS = 12.0
# An edge is drawn within this factor of its box's odds.
_SPREAD = 3.3
_N_ROUNDS = 600


@subroutine
def _begin_move(chain: Chain, ranking: Ranking) -> tuple[int, float, int]:
    """Loosen or drop a box, or begin a new one. Returns the box, its edge, and the conditions to add."""
    slots, random, odds = chain.slots, chain.random, ranking.odds
    kind, factor, new = uniform(random), _SPREAD ** uniform(random), as_int(0)
    while new < len(chain.lengths) and chain.lengths[new]:
        new += 1
    if new < len(chain.lengths) and (kind < _NEW or not chain.counts[N_CONDITIONS]):
        return new, odds[-1] * (_MAX_ODDS / odds[-1]) ** uniform(random), as_int(4)
    slot = swaps.random_slot(chain)
    box = slots[slot, BOX]
    has_room = new < len(chain.lengths) and chain.counts[N_CONDITIONS] + chain.lengths[box] < len(slots)
    if has_room and kind < _NEW + _COPIED:
        for each in range(len(slots)):
            if slots[each, BOX] == box:
                swaps.put(chain, swaps.empty_slot(chain), slots[each, THRESHOLD], slots[each, FACE], new)
        return new, odds[box] * factor, as_int(2)
    if kind > 1 - _REPLACED:
        swaps.clear_box(chain, box)
        return box, odds[box] / factor, as_int(4)
    if kind < 1 - _REPLACED - _NARROWED:
        swaps.clear(chain, slot)
    return box, odds[box] / factor, 1 + random_index(random, as_int(2))


@kernel
def rank_boxes(sets: Sets, chain: Chain, ranking: Ranking) -> None:
    """Search on from the accepted model, which must be feasible. The best ends in the slots and `ranking`."""
    swaps.restore_accepted(chain)
    copy(chain.slots, chain.best)
    chain.values[swaps.PENALTY] = 0.0
    best = accepted = _value(sets, chain, ranking)
    for number in range(_N_ROUNDS):
        if chain.stop[0] or chain.counts[swaps.WORK] > chain.counts[swaps.MAX_WORK]:
            break
        box, edge, n_steps = _begin_move(chain, ranking)
        to_beat = accepted - ranking.condition_cost * (1 - number / _N_ROUNDS) * uniform(chain.random)
        for step in range(n_steps + 1):
            # A box seldom pays with its first conditions, so those are chosen to concentrate the positives.
            balance = random_index(chain.random, as_int(5)) * (n_steps - step > 1)
            if step and not _narrow(sets, chain, ranking, box, edge, balance):
                break
            value = _value(sets, chain, ranking)
            if value > to_beat and value != accepted and _is_feasible(sets, chain):
                to_beat = accepted = value
                copy(chain.slots, chain.accepted)
                if value > best:
                    best = value
                    copy(chain.slots, chain.best)
        swaps.restore_accepted(chain)
        _value(sets, chain, ranking)
    copy(chain.best, chain.accepted)
    swaps.restore_accepted(chain)
    chain.values[swaps.BEST_LOSS] = -_value(sets, chain, ranking)


# Under "auto" a condition must add so many positive rows, and this share of them all, to the ranking's value.
_ROWS_PER_CONDITION, _SHARE_PER_CONDITION = 0.85, 5.5e-4
_WORK, _PASSES = 2.5e8, 3000


def rank(
    table: FaceTable,
    start: Boxes,
    n_tiers: int,
    max_boxes: int,
    costs: Problem,
    seed: int,
    deadline: Deadline,
    n_chains: int,
) -> list[Boxes] | None:
    """The boxes of each tier, the surest first. None if the `start`, which is feasible, is too long."""
    grid, problem = table.grid, table.grid.problem
    search = swaps.SwapSearch(table, max_boxes, grid.evaluator.max_conditions, seed, n_chains)
    if not search.chains or (start.n_boxes and not search.start_from(start)):
        return None
    cost, y, n_boxes = costs.condition_cost, problem.y, len(search.chains[0].lengths)
    row = float(np.average(per_copy(problem.weights, problem.counts)[y], weights=problem.weights[y]))
    if costs._prices_as_given[2] == "auto":
        cost = _ROWS_PER_CONDITION * row + _SHARE_PER_CONDITION * problem.total_positive
    runs = []
    for chain in search.chains:
        chain.accepted[:], chain.held[:] = search.chains[0].accepted, -1
        chain.counts[swaps.MAX_WORK] = max(_WORK, _PASSES * table.pass_work)
        ranking = Ranking(
            problem.negative_weight,
            cost,
            prior=row,
            order=private_zeros(np.int64, n_boxes),
            tier=private_zeros(np.int64, n_boxes),
            odds=private_zeros(np.float64, n_boxes + 1),
            caught=private_zeros(np.float64, n_boxes + 1),
            flagged=private_zeros(np.float64, n_boxes + 1),
            value=private_zeros(np.float64, n_tiers, n_boxes + 1),
            cut=private_zeros(np.int64, n_tiers, n_boxes + 1),
        )
        runs.append((chain, ranking))
    run_until(deadline, search.chains[0].stop, [partial(rank_boxes, table.sets, *run) for run in runs])
    chain, ranking = min(runs, key=lambda run: run[0].values[swaps.BEST_LOSS])
    order, tier = (each[: chain.counts[swaps.N_BOXES]] for each in (ranking.order, ranking.tier))
    return [search.boxes_of(chain.slots, order[tier == each]) for each in np.unique(tier)]
