"""Branch and bound on the thresholds of one structure."""

import numpy as np

from boxopt.bitsets.arrays import NOT_STORED, Sets, exact_loss, fixed_cost, threshold_set
from boxopt.exact.native.by_conditions.arrays import (
    INNER_SETS,
    LOOSEST,
    MAX_WORK,
    N_BOXES,
    N_FOUND,
    N_PARTS,
    N_SLOTS,
    NODES,
    OUTER_SETS,
    SHAPE,
    SURELY_FLAGGED,
    TIGHTEST,
    WORK,
    Size,
    Worker,
)
from boxopt.exact.native.by_conditions.bound import certain_errors, charge
from boxopt.runtime.jit import as_int, inlined, popcount, subroutine, trailing_zeros

# A slot costs about as much, apart from its sets, as this many of their words.
_OVERHEAD_WORDS = 120
_LEAF_WORK = 20
# A constraint that a node seems to meet already has little say in the branching.
_SLACK_CONSTRAINT_WEIGHT = 0.01


@subroutine
def should_stop(size: Size, worker: Worker) -> bool:
    return size.stop[0] != 0 or worker.counts[WORK] > worker.counts[MAX_WORK]


@subroutine
def cutoff_to_beat(sets: Sets, size: Size, loss: float) -> float:
    return loss - size.gap * abs(loss) - sets.tolerance / 2


@inlined
def _point_at_sets(sets: Sets, worker: Worker, node: int, slot: int) -> None:
    for side in range(2):
        threshold = as_int(worker.stack[node, slot, side])
        start = sets.set_of[threshold]
        if start == NOT_STORED:
            scratch = worker.scratch + (slot + (OUTER_SETS if side else INNER_SETS)) * sets.n_words
            start = threshold_set(sets, threshold, scratch, worker.held[slot, side])
            worker.held[slot, side] = threshold
        (worker.outer if side else worker.inner)[slot] = start


@subroutine
def _keep_parts(worker: Worker, node: int, slot: int, parts: int) -> None:
    """Shrink a slot's range to the least that holds these parts."""
    last = (parts >= 2) + (parts >= 4) + (parts >= 8)
    worker.stack[node, slot, TIGHTEST] = worker.part_first[slot, trailing_zeros(np.uint64(parts))]
    worker.stack[node, slot, LOOSEST] = worker.part_first[slot, last + 1] - 1


@subroutine
def narrow(sets: Sets, size: Size, worker: Worker, node: int, cutoff: float) -> bool:
    """Bound a node, and narrow its ranges. Returns whether it may still hold a model below the cutoff."""
    n_slots, stack, costs = worker.counts[N_SLOTS], worker.stack, worker.costs
    worker.counts[NODES] += 1
    worker.counts[WORK] += n_slots * (sets.n_words + _OVERHEAD_WORDS * len(sets.fixed))
    for slot in range(n_slots):
        worker.undecided[slot] = 0.0
        if stack[node, slot, TIGHTEST] <= stack[node, slot, LOOSEST]:
            _point_at_sets(sets, worker, node, slot)
    for function in range(len(sets.fixed)):
        slack = (0.0 if 0 < function <= sets.n_limits else cutoff) - certain_errors(sets, worker, function)
        slack -= fixed_cost(sets, function, worker.counts[N_BOXES], size.box_of.shape[1])
        room, box, all_undecided = slack, 0, 0.0
        for slot in range(n_slots):
            if slack < 0:
                return False
            box += slot == worker.box_end[box]
            worker.own_undecided[slot] = 0.0
            if stack[node, slot, TIGHTEST] < stack[node, slot, LOOSEST]:
                worker.own_undecided[slot] = charge(sets, worker, function, node, slot, box)
                slack, all_undecided = (
                    slack - worker.least_costs[slot],
                    all_undecided + worker.own_undecided[slot],
                )
        if slack < 0:
            return False
        weight = _SLACK_CONSTRAINT_WEIGHT if function and all_undecided <= room else 1.0
        for slot in range(n_slots):
            if worker.own_undecided[slot]:
                worker.undecided[slot] += weight * worker.own_undecided[slot]
                limit, parts = worker.least_costs[slot] + slack, 0
                for part in range(N_PARTS):
                    parts |= (costs[slot, part] <= limit) << part
                worker.open_parts[slot] = parts
    for slot in range(n_slots):
        if worker.undecided[slot]:
            _keep_parts(worker, node, slot, worker.open_parts[slot])
    return True


@inlined
def _branching_slot(worker: Worker, node: int) -> tuple[int, bool]:
    """The slot with the most undecided weight left, or −1; and whether any slot had some."""
    best, most, is_open = -1, 0.0, False
    for slot in range(worker.counts[N_SLOTS]):
        weight = worker.undecided[slot] * popcount(np.uint64(worker.open_parts[slot]))
        is_open |= weight > 0
        if (weight > most) & (worker.stack[node, slot, TIGHTEST] < worker.stack[node, slot, LOOSEST]):
            best, most = slot, weight
    return best, is_open


@inlined
def _branch(worker: Worker, node: int, slot: int) -> None:
    """Leave the looser half of a slot's open parts at this node, and push the tighter half."""
    stack, parts = worker.stack, worker.open_parts[slot]
    for other in range(worker.counts[N_SLOTS]):
        stack[node + 1, other, TIGHTEST] = stack[node, other, TIGHTEST]
        stack[node + 1, other, LOOSEST] = stack[node, other, LOOSEST]
    looser = parts & (parts - 1)
    if popcount(np.uint64(parts)) > 2:
        looser &= looser - 1
    _keep_parts(worker, node, slot, looser)
    _keep_parts(worker, node + 1, slot, parts - looser)


@inlined
def _score_leaf(sets: Sets, size: Size, worker: Worker, node: int, cutoff: float) -> float:
    """Record the node's inner model if it is below the cutoff. Returns its loss if so, and else infinity."""
    n_conditions = size.box_of.shape[1]
    worker.counts[WORK] += _LEAF_WORK * sets.n_words
    loss = exact_loss(
        sets, worker.scratch + SURELY_FLAGGED * sets.n_words, worker.counts[N_BOXES], n_conditions
    )
    if loss > cutoff:
        return np.inf
    row = min(worker.counts[N_FOUND], len(worker.found) - 1)
    for condition in range(n_conditions):
        worker.found[row, condition] = sets.first_threshold[worker.faces[condition]]
    for slot in range(worker.counts[N_SLOTS]):
        if worker.stack[node, slot, TIGHTEST] <= worker.stack[node, slot, LOOSEST]:
            worker.found[row, worker.condition_of[slot]] = worker.stack[node, slot, TIGHTEST]
    worker.found[row, n_conditions], worker.found_loss[row] = worker.counts[SHAPE], loss
    if not size.collects:
        # Threads may race here. The loser only prunes less, and each keeps its own best model.
        size.best_loss[0] = min(size.best_loss[0], loss)
    return loss


@inlined
def search_structure(sets: Sets, size: Size, worker: Worker) -> bool:
    """Search below the node at the bottom of the stack. Returns False if it was stopped first."""
    node, own_loss = as_int(0), np.inf if size.collects else worker.found_loss[0]
    while node >= 0:
        if should_stop(size, worker):
            return False
        cutoff = cutoff_to_beat(sets, size, min(own_loss, size.best_loss[0]))
        if not narrow(sets, size, worker, node, cutoff):
            node -= 1
            continue
        slot, is_open = _branching_slot(worker, node)
        if not is_open:
            own_loss = min(own_loss, _score_leaf(sets, size, worker, node, cutoff))
            node -= 1
        elif slot >= 0 and popcount(np.uint64(worker.open_parts[slot])) > 1:
            _branch(worker, node, slot)
            node += 1
        # Otherwise the bound narrowed the node, and it is bounded again.
    worker.counts[N_FOUND] += size.collects and own_loss < np.inf
    return True
