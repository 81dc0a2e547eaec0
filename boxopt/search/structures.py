"""The kernels of the search by conditions: every structure of one size, and its thresholds.

The inner model has every threshold at its tightest, and the outer at its loosest. Any model of the node
misses the positives outside the outer, and flags the negatives in the inner.

More errors follow from single conditions. A positive that only one box may hold is missed once any condition
of that box is too tight, and a negative that only one condition keeps out of a box is flagged once that is
too loose. Each such example is charged to one condition, so the least charge on each range can be added.

A limit on each box is bounded in the same way, with that box taken as the whole model. A structure's price is
slow to find, so it is asked for only once a model of that structure would beat the cutoff without it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxopt.features import Floats
from boxopt.runtime.jit import (
    BLOCK_WORDS,
    WORD_BITS,
    Cube,
    Matrix,
    add_popcounts,
    as_int,
    copy,
    is_zero,
    kernel,
    load_block,
    popcount,
    store_block,
    subroutine,
    take_next,
    total_of,
    trailing_zeros,
    zero_block,
    zero_sums,
)
from boxopt.search.bitsets import (
    ALL_ROWS,
    BOX,
    FACE,
    LOOSEST,
    NO_ROWS,
    NONE,
    NOT_A_LEVEL,
    NOT_STORED,
    THRESHOLD,
    TIGHTEST,
    Indices,
    Ints,
    Sets,
    are_rivals,
    breaks_box_limit,
    exact_loss,
    fixed_cost,
    has_bit,
    threshold_set,
)
from boxopt.search.substructures import Substructures, entry_without, trim_ranges

MAX_SIZE = 32
N_PARTS = 4
"""A bound splits each range of thresholds into this many parts."""

# A thread's scratch sets.
INNER_SETS = 0
OUTER_SETS = MAX_SIZE
BOX_OUTER = 2 * MAX_SIZE  # for each box, the examples that it may hold
BOX_NEAR = 3 * MAX_SIZE  # of those, the negatives that only one condition may keep out
SURELY_FLAGGED = 4 * MAX_SIZE
CHARGED = SURELY_FLAGGED + 1  # the examples that no further condition may be charged for

# Positions in `Worker.counts`.
N_SLOTS, N_BOXES, NODES, WORK, MAX_WORK, UNFINISHED_UNIT, DEPTH, N_FOUND, SHAPE = range(9)
NO_UNIT = -1
_TINY = 1e-200


class Size(NamedTuple):
    """The search of all models with one number of conditions, which the threads share.

    A shape splits that number into boxes, and a structure adds a face for each condition. A unit of work is
    a shape with its first `n_fixed` faces. Any boxes before that of the first condition have none.
    """

    # (n_shapes, size): each condition's box. No box has more conditions than a later one
    box_of: Matrix[Ints]
    n_fixed: int
    n_units: int
    stride: int  # units are taken in this step, so that those done are a fair sample
    next_unit: Ints
    best_loss: Floats
    gap: float
    floor: float  # the gap is a share of the way down to this loss
    collects: bool
    """Keep each structure's best model below `best_loss`, and never lower that."""
    known: Substructures  # empty if there are none
    bounds_each: bool
    """Bound each structure's errors within the gap, for `known`."""
    stop: Ints


class Worker(NamedTuple):
    """One thread's state. A slot is a condition, or several levels that form one set."""

    scratch: int
    counts: Ints
    faces: Ints  # (size,)
    boxes: Ints  # (size,), scratch
    # (size + 1, size, 2): each condition's thresholds, as narrowed by each prefix of faces
    ranges: Cube[Indices]
    prices: Floats  # (size + 1,): for each prefix of faces, the least price of a structure that has it
    model: Matrix[Ints]  # (size, 3): the one that is priced or recorded
    ask_price: Callable[[int, bool], float]
    # For each slot.
    condition_of: Indices
    box_of: Indices
    box_start: Indices  # for each box, its first slot, and then the number of slots
    inner: Ints  # the set at the tightest threshold
    outer: Ints
    held: Matrix[Ints]  # (size, 2): the thresholds whose sets are in the slot's scratch sets
    stack: Cube[Indices]  # (height, size, 2): open nodes, as a range of thresholds for each slot
    # The last bound's findings, for each slot and part.
    undecided: Floats
    own_undecided: Floats  # by the last function alone
    part_first: Matrix[Indices]  # (size, N_PARTS + 1)
    costs: Matrix[Floats]  # infinite where a part is ruled out
    least_costs: Floats
    open_parts: Ints  # one bit for each part that is not ruled out
    # The models found.
    found: Matrix[Indices]  # (capacity, size + 1): the thresholds, then the shape
    found_loss: Floats


@subroutine
def certain_errors(sets: Sets, worker: Worker, function: int, first_box: int, end_box: int) -> float:
    """The misses of these outer boxes and the false alarms of the inner. It fills the scratch sets."""
    words, weights, n_words = sets.words, sets.word_weights, sets.n_words
    inner, outer, box_start = worker.inner, worker.outer, worker.box_start
    box_outer, box_near = worker.scratch + BOX_OUTER * n_words, worker.scratch + BOX_NEAR * n_words
    surely_flagged, charged = worker.scratch + SURELY_FLAGGED * n_words, worker.scratch + CHARGED * n_words
    errors, first_negative, first_slot = zero_sums(), sets.sections[2 * function + 1], box_start[first_box]
    for word in range(sets.sections[2 * function], first_negative, BLOCK_WORDS):
        everyone = load_block(words, ALL_ROWS * n_words + word)
        in_inner = in_outer = in_two = zero_block()
        end = first_slot
        for box in range(first_box, end_box):
            surely = possibly = everyone
            first, end = end, box_start[np.uint64(box + 1)]
            for slot in range(first, end):
                surely = surely & load_block(words, inner[slot] + word)
                possibly = possibly & load_block(words, outer[slot] + word)
            store_block(words, box_outer + box * n_words + word, possibly)
            in_two = in_two | (in_outer & possibly)
            in_inner, in_outer = in_inner | surely, in_outer | possibly
        store_block(words, surely_flagged + word, in_inner)
        store_block(words, charged + word, in_inner | in_two)
        errors = add_popcounts(errors, everyone & ~in_outer, weights, word)
    for word in range(first_negative, sets.sections[2 * function + 2], BLOCK_WORDS):
        everyone, in_inner, end = load_block(words, ALL_ROWS * n_words + word), zero_block(), first_slot
        for box in range(first_box, end_box):
            surely = possibly = near = everyone
            first, end = end, box_start[np.uint64(box + 1)]
            for slot in range(first, end):
                passes = load_block(words, inner[slot] + word)
                near, surely = near & (surely | passes), surely & passes
                possibly = possibly & load_block(words, outer[slot] + word)
            store_block(words, box_outer + box * n_words + word, possibly)
            store_block(words, box_near + box * n_words + word, possibly & near)
            in_inner = in_inner | surely
        store_block(words, surely_flagged + word, in_inner)
        store_block(words, charged + word, in_inner)
        errors = add_popcounts(errors, in_inner, weights, word)
    return total_of(errors)


@subroutine
def _split_range(sets: Sets, worker: Worker, slot: int, tightest: int, loosest: int) -> None:
    """Split a range into parts of about equal weight: between bins, or evenly if it lies within one.

    If there are too few thresholds, the last parts are empty.
    """
    part_first, previous, open_parts = worker.part_first, tightest, 1
    last_bin, low, high = sets.bin_first[loosest], sets.quantile[tightest], sets.quantile[loosest]
    part_first[slot, 0], part_first[slot, N_PARTS] = tightest, loosest + 1
    for part in range(1, N_PARTS):
        if last_bin > tightest:
            first = sets.bin_after[low + (high - low) * part // N_PARTS]
            first = max(min(first, last_bin), sets.bin_last[min(previous, loosest)] + 1)
        else:
            first = max(tightest + (loosest + 1 - tightest) * part // N_PARTS, previous + 1)
        part_first[slot, part] = previous = min(first, loosest + 1)
        open_parts |= (previous <= loosest) << part
    worker.open_parts[slot] = open_parts


@subroutine
def _scan_rows(sets: Sets, worker: Worker, function: int, slot: int, box: int) -> None:
    """The charges for a range within one bin, whose sets are not stored, from its few rows."""
    words, n_words, part_first, costs = sets.words, sets.n_words, worker.part_first, worker.costs
    charged = worker.scratch + CHARGED * n_words
    box_outer = worker.scratch + (BOX_OUTER + box) * n_words
    box_near = worker.scratch + (BOX_NEAR + box) * n_words
    start, first_negative, end = sets.sections[2 * function : 2 * function + 3]
    loosest = part_first[slot, N_PARTS] - 1
    for part in range(N_PARTS):
        costs[slot, part] = 0.0
    for step in range(2 * N_PARTS - 1):
        # Even steps cross a part, and odd ones go from it to the next.
        part, is_between = step // 2, step % 2
        last = part_first[slot, part + 1] - 1
        one = sets.edge[last]
        other = sets.edge[min(last + 1 if is_between else part_first[slot, part], loosest)]
        positives = negatives = 0.0
        for position in range(min(one, other), max(one, other)):
            bit = sets.order[np.uint64(position)]
            word = bit // WORD_BITS
            is_positive = word < first_negative
            is_charged = has_bit(words, box_outer if is_positive else box_near, bit) & ~has_bit(
                words, charged, bit
            )
            weight = sets.word_weights[word] * (is_charged & (word >= start) & (word < end))
            positives, negatives = positives + weight * is_positive, negatives + weight * (not is_positive)
        for each in range(N_PARTS):
            costs[slot, each] += positives * (each < part + is_between) + negatives * (each > part)


@subroutine
def charge(sets: Sets, worker: Worker, function: int, node: int, slot: int, box: int) -> float:
    """Find the errors that each part of a slot's range adds. Returns the weight that it leaves undecided."""
    tightest, loosest = as_int(worker.stack[node, slot, TIGHTEST]), as_int(worker.stack[node, slot, LOOSEST])
    if function == 0:
        _split_range(sets, worker, slot, tightest, loosest)
    words, weights, n_words, inner = sets.words, sets.word_weights, sets.n_words, worker.inner[slot]
    box_outer = worker.scratch + (BOX_OUTER + box) * n_words
    box_near = worker.scratch + (BOX_NEAR + box) * n_words
    surely_flagged, charged = worker.scratch + SURELY_FLAGGED * n_words, worker.scratch + CHARGED * n_words
    part_first, set_of, costs = worker.part_first, sets.set_of, worker.costs
    # The sets at the loose end of parts 0 to 2, and at the tight end of parts 1 to 3.
    end0 = end1 = end2 = worker.outer[slot]
    start1 = start2 = start3 = inner
    is_in_one_bin = sets.bin_first[loosest] <= tightest
    if is_in_one_bin:
        _scan_rows(sets, worker, function, slot, box)
    else:
        costs[slot, 0] = costs[slot, 1] = costs[slot, 2] = costs[slot, 3] = 0.0
        first1, first2, first3 = part_first[slot, 1], part_first[slot, 2], part_first[slot, 3]
        end0, start1 = set_of[np.uint64(first1 - 1)], set_of[first1]
        if first2 <= loosest:
            end1, start2 = set_of[np.uint64(first2 - 1)], set_of[first2]
        if first3 <= loosest:
            end2, start3 = set_of[np.uint64(first3 - 1)], set_of[first3]

    undecided = cost0 = cost1 = cost2 = cost3 = zero_sums()
    any_undecided = zero_block()
    first_negative = sets.sections[2 * function + 1]
    for word in range(sets.sections[2 * function], first_negative, BLOCK_WORDS):
        band = load_block(words, box_outer + word) & ~load_block(words, inner + word)
        taken = load_block(words, charged + word)
        own = band & ~taken
        store_block(words, charged + word, taken | band)
        unflagged = band & ~load_block(words, surely_flagged + word)
        undecided = add_popcounts(undecided, unflagged, weights, word)
        if is_in_one_bin:
            continue
        cost0 = add_popcounts(cost0, own & ~load_block(words, end0 + word), weights, word)
        cost1 = add_popcounts(cost1, own & ~load_block(words, end1 + word), weights, word)
        cost2 = add_popcounts(cost2, own & ~load_block(words, end2 + word), weights, word)
    for word in range(first_negative, sets.sections[2 * function + 2], BLOCK_WORDS):
        passes, taken = load_block(words, inner + word), load_block(words, charged + word)
        own = load_block(words, box_near + word) & ~(passes | taken)
        store_block(words, charged + word, taken | own)
        decided = passes | load_block(words, surely_flagged + word)
        unflagged = load_block(words, box_outer + word) & ~decided
        # The loss branches as well by its positives alone, which saves a count over most rows.
        any_undecided = any_undecided | unflagged
        if function:
            undecided = add_popcounts(undecided, unflagged, weights, word)
        if is_in_one_bin:
            continue
        cost1 = add_popcounts(cost1, own & load_block(words, start1 + word), weights, word)
        cost2 = add_popcounts(cost2, own & load_block(words, start2 + word), weights, word)
        cost3 = add_popcounts(cost3, own & load_block(words, start3 + word), weights, word)

    open_parts = worker.open_parts[slot]
    costs[slot, 0] = costs[slot, 0] + total_of(cost0) if open_parts & 1 else np.inf
    costs[slot, 1] = costs[slot, 1] + total_of(cost1) if open_parts & 2 else np.inf
    costs[slot, 2] = costs[slot, 2] + total_of(cost2) if open_parts & 4 else np.inf
    costs[slot, 3] = costs[slot, 3] + total_of(cost3) if open_parts & 8 else np.inf
    worker.least_costs[slot] = min(min(costs[slot, 0], costs[slot, 1]), min(costs[slot, 2], costs[slot, 3]))
    return total_of(undecided) + _TINY * (not is_zero(any_undecided))


# A slot costs about as much, apart from its sets, as this many of their words.
OVERHEAD_WORDS = 120
_LEAF_WORK = 20
_TRIM_WORK = 25  # for each condition
# A constraint that a node seems to meet already has little say in the branching.
_SLACK_CONSTRAINT_WEIGHT = 0.01


@subroutine
def should_stop(size: Size, worker: Worker) -> bool:
    return size.stop[0] != 0 or worker.counts[WORK] > worker.counts[MAX_WORK]


@subroutine
def cutoff_to_beat(sets: Sets, size: Size, loss: float) -> float:
    return loss - size.gap * abs(loss - size.floor) - sets.tolerance / 2


@subroutine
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
def _length_of(size: Size, worker: Worker, box: int) -> int:
    length = 0
    for own in size.box_of[worker.counts[SHAPE]]:
        length += own == box
    return length


@subroutine
def _rule_out_parts(
    sets: Sets, worker: Worker, function: int, node: int, first_box: int, end_box: int, allowed: float
) -> bool:
    """Close each part with which these boxes err by more than is allowed. Returns whether any is left."""
    stack, costs, box_start = worker.stack, worker.costs, worker.box_start
    slack = room = allowed - certain_errors(sets, worker, function, first_box, end_box)
    first, end, all_undecided = as_int(box_start[first_box]), as_int(box_start[end_box]), 0.0
    for slot in range(first, end):
        if slack < 0:
            return False
        worker.own_undecided[slot] = 0.0
        if stack[node, slot, TIGHTEST] < stack[node, slot, LOOSEST]:
            worker.own_undecided[slot] = charge(
                sets, worker, function, node, slot, as_int(worker.box_of[slot])
            )
            slack -= worker.least_costs[slot]
            all_undecided += worker.own_undecided[slot]
    if slack < 0:
        return False
    weight = _SLACK_CONSTRAINT_WEIGHT if function and all_undecided <= room else 1.0
    for slot in range(first, end):
        if worker.own_undecided[slot]:
            worker.undecided[slot] += weight * worker.own_undecided[slot]
            limit, parts = worker.least_costs[slot] + slack, 0
            for part in range(N_PARTS):
                parts |= (costs[slot, part] <= limit) << part
            worker.open_parts[slot] = parts
    return True


@subroutine
def narrow(sets: Sets, size: Size, worker: Worker, node: int, cutoff: float) -> bool:
    """Bound a node, and narrow its ranges. Returns whether it may still hold a model below the cutoff."""
    n_slots, n_boxes, stack = worker.counts[N_SLOTS], worker.counts[N_BOXES], worker.stack
    worker.counts[NODES] += 1
    worker.counts[WORK] += n_slots * (sets.n_words + OVERHEAD_WORDS * len(sets.fixed))
    for slot in range(n_slots):
        worker.undecided[slot] = 0.0
        if stack[node, slot, TIGHTEST] <= stack[node, slot, LOOSEST]:
            _point_at_sets(sets, worker, node, slot)
    for function in range(len(sets.fixed)):
        most = 0.0 if 0 < function <= sets.n_limits else cutoff
        is_on_each_box = sets.first_box_limit <= function <= sets.n_limits
        n_together = 1 if is_on_each_box else n_boxes
        for box in range(n_boxes if is_on_each_box else 1):
            length = _length_of(size, worker, box) if is_on_each_box else size.box_of.shape[1]
            allowed = most - fixed_cost(sets, function, n_together, length)
            if not _rule_out_parts(sets, worker, function, node, box, box + n_together, allowed):
                return False
    for slot in range(n_slots):
        if worker.undecided[slot]:
            _keep_parts(worker, node, slot, worker.open_parts[slot])
    return True


@subroutine
def _branching_slot(worker: Worker, node: int) -> tuple[int, bool]:
    """The slot with the most undecided weight left, or −1; and whether any slot had some."""
    best, most, is_open = -1, 0.0, False
    for slot in range(worker.counts[N_SLOTS]):
        weight = worker.undecided[slot] * popcount(np.uint64(worker.open_parts[slot]))
        is_open |= weight > 0
        if (weight > most) & (worker.stack[node, slot, TIGHTEST] < worker.stack[node, slot, LOOSEST]):
            best, most = slot, weight
    return best, is_open


@subroutine
def _branch(worker: Worker, node: int, slot: int) -> None:
    """Leave the looser half of a slot's open parts at this node, and push the tighter half."""
    stack, parts = worker.stack, worker.open_parts[slot]
    copy(stack[node], stack[node + 1])
    looser = parts & (parts - 1)
    if popcount(np.uint64(parts)) > 2:
        looser &= looser - 1
    _keep_parts(worker, node, slot, looser)
    _keep_parts(worker, node + 1, slot, parts - looser)


@subroutine
def _write_model(sets: Sets, size: Size, worker: Worker, node: int, n_chosen: int) -> None:
    """Write the first faces to `model`, as in the node's inner model.

    Where a box may have to hold no row, the outer is taken, since the inner's faces may have crossed.
    """
    box_of, model, stack = size.box_of[worker.counts[SHAPE]], worker.model, worker.stack
    for condition in range(len(box_of)):
        face = worker.faces[condition] if condition < n_chosen else 0
        model[condition, THRESHOLD], model[condition, FACE] = sets.first_threshold[face], face
        model[condition, BOX] = box_of[condition] if condition < n_chosen else NONE
    end = TIGHTEST if sets.is_monotone else LOOSEST
    for slot in range(worker.counts[N_SLOTS]):
        if stack[node, slot, TIGHTEST] <= stack[node, slot, LOOSEST]:
            model[worker.condition_of[slot], THRESHOLD] = stack[node, slot, end]


@subroutine
def _score_leaf(sets: Sets, size: Size, worker: Worker, node: int, cutoff: float) -> float:
    """Record a model of the node if it is below the cutoff. Returns its loss if so, and else infinity."""
    n_conditions, n_open_boxes = len(worker.model), size.box_of[worker.counts[SHAPE], 0]
    worker.counts[WORK] += _LEAF_WORK * sets.n_words
    loss = exact_loss(
        sets, worker.scratch + SURELY_FLAGGED * sets.n_words, worker.counts[N_BOXES], n_conditions
    )
    if loss + worker.prices[n_conditions] > cutoff:
        return np.inf
    for box in range(worker.counts[N_BOXES]):
        inside = worker.scratch + (BOX_OUTER + box) * sets.n_words
        if breaks_box_limit(sets, inside, _length_of(size, worker, box)):
            return np.inf
    _write_model(sets, size, worker, node, n_conditions)
    if sets.has_prices:
        worker.prices[n_conditions] = worker.ask_price(n_open_boxes, False)
        loss += worker.prices[n_conditions]
        if loss > cutoff or (not sets.is_monotone and worker.ask_price(0, True) == np.inf):
            return np.inf
    row = min(worker.counts[N_FOUND], len(worker.found) - 1)
    for condition in range(n_conditions):
        worker.found[row, condition] = worker.model[condition, THRESHOLD]
    worker.found[row, n_conditions], worker.found_loss[row] = worker.counts[SHAPE], loss
    if not size.collects:
        # Threads may race here. The loser only prunes less, and each keeps its own best model.
        size.best_loss[0] = min(size.best_loss[0], loss)
    return loss


@subroutine
def _search_structure(sets: Sets, size: Size, worker: Worker) -> bool:
    """Search the structure of the chosen faces. Returns False if it was stopped first."""
    known, box_of, faces = size.known, size.box_of[worker.counts[SHAPE]], worker.faces
    node, own_loss = as_int(0), np.inf if size.collects else worker.found_loss[0]
    fixed = fixed_cost(sets, as_int(0), box_of[-1] + 1, len(box_of))
    if size.bounds_each:
        # One more condition seldom does harm, so the substructures' bounds are the most to hope for.
        for each in range(len(box_of)):
            errors = known.errors[entry_without(known, box_of, faces, worker.boxes, each, each + 1)]
            own_loss = min(own_loss, errors / known.per_weight + fixed)
        node -= own_loss <= size.floor
    if len(known.errors) and node == 0:
        worker.counts[WORK] += _TRIM_WORK * len(box_of)
        allowed = cutoff_to_beat(sets, size, min(own_loss, size.best_loss[0])) - fixed
        node -= not trim_ranges(sets, known, box_of, faces, worker.boxes, worker.ranges[-1], allowed)
    is_bounded = own_loss > size.floor
    if node == 0:
        _make_root(sets, size, worker, len(box_of))
    while node >= 0:
        if should_stop(size, worker):
            return False
        cutoff = cutoff_to_beat(sets, size, min(own_loss, size.best_loss[0]))
        if not narrow(sets, size, worker, node, cutoff - worker.prices[-1]):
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
    if not size.bounds_each:
        worker.counts[N_FOUND] += size.collects and own_loss < np.inf
    elif is_bounded:
        errors = max(cutoff_to_beat(sets, size, own_loss) - fixed, 0.0) * known.per_weight
        known.errors[entry_without(known, box_of, faces, worker.boxes, as_int(0), as_int(0))] = errors
    return True


@subroutine
def _first_face(sets: Sets, size: Size, worker: Worker, condition: int) -> int:
    """Faces rise within a box, and boxes of equal length are in order."""
    box_of, faces = size.box_of[worker.counts[SHAPE]], worker.faces
    start, end = condition, condition + 1 + _n_later(size, worker, condition)
    while start > 0 and box_of[start - 1] == box_of[condition]:
        start -= 1
    first, length = faces[condition - 1] + 1 if condition > start else 0, end - start
    if start < length or box_of[start - length] != box_of[start - 1]:
        return first
    for earlier in range(start, condition):
        if faces[earlier] != faces[earlier - length]:
            return first
    # Of two boxes with just one and the same face, the tighter is idle. But they can be a substructure.
    return max(first, faces[condition - length] + (length == 1 and sets.is_monotone and not size.bounds_each))


@subroutine
def _n_later(size: Size, worker: Worker, condition: int) -> int:
    """How many conditions of its box follow this one. Each needs a later face."""
    box_of, end = size.box_of[worker.counts[SHAPE]], condition + 1
    while end < len(box_of) and box_of[end] == box_of[condition]:
        end += 1
    return end - condition - 1


@subroutine
def _has_rival(sets: Sets, size: Size, worker: Worker, condition: int) -> bool:
    """Whether an earlier condition of its box rules this one out."""
    box_of, faces, has_rival = size.box_of[worker.counts[SHAPE]], worker.faces, False
    for earlier in range(condition):
        has_rival |= box_of[earlier] == box_of[condition] and are_rivals(
            sets, faces[condition], faces[earlier]
        )
    return has_rival


@subroutine
def _add_level(sets: Sets, worker: Worker, slot: int, face: int, is_first: bool) -> None:
    """Give a slot the set of one level, or add that to the levels that it has."""
    union = worker.scratch + (INNER_SETS + slot) * sets.n_words
    spare = union if is_first else worker.scratch + (OUTER_SETS + slot) * sets.n_words
    level = threshold_set(sets, as_int(sets.first_threshold[face]), spare, as_int(-1))
    worker.held[slot, TIGHTEST] = worker.held[slot, LOOSEST] = -1
    for word in range(0, 0 if is_first else sets.n_words, BLOCK_WORDS):
        both = load_block(sets.words, worker.inner[slot] + word) | load_block(sets.words, level + word)
        store_block(sets.words, union + word, both)
    worker.inner[slot] = worker.outer[slot] = level if is_first else union


@subroutine
def _make_root(sets: Sets, size: Size, worker: Worker, n_chosen: int) -> None:
    """Lay out the slots for the first faces, with any further conditions free.

    A slot whose sets are given here, and not by thresholds, gets an empty range.
    """
    box_of, faces, root, n_slots = size.box_of[worker.counts[SHAPE]], worker.faces, worker.stack[0], 0
    column = NOT_A_LEVEL
    for box in range(box_of[0]):
        worker.box_start[box + 1] = 0
    for condition in range(len(box_of)):
        previous = column if condition and box_of[condition] == box_of[condition - 1] else NOT_A_LEVEL
        column = sets.level_column[faces[condition]] if condition < n_chosen else NOT_A_LEVEL
        slot, tightest, loosest = n_slots, 1, 0
        if condition >= n_chosen:
            worker.inner[slot], worker.outer[slot] = NO_ROWS * sets.n_words, ALL_ROWS * sets.n_words
            if previous != NOT_A_LEVEL:
                # The free condition may add a level to the set before it.
                worker.outer[slot - 1] = ALL_ROWS * sets.n_words
        elif column == NOT_A_LEVEL:
            tightest = worker.ranges[n_chosen, condition, TIGHTEST]
            loosest = worker.ranges[n_chosen, condition, LOOSEST]
        else:
            _add_level(sets, worker, slot - (column == previous), faces[condition], column != previous)
            if column == previous:
                continue
        root[slot, TIGHTEST], root[slot, LOOSEST], worker.condition_of[slot] = tightest, loosest, condition
        worker.box_of[slot] = box_of[condition]
        n_slots += 1
        worker.box_start[box_of[condition] + 1] = n_slots
    worker.counts[N_SLOTS], worker.counts[N_BOXES] = n_slots, box_of[-1] + 1


@subroutine
def _search_unit(sets: Sets, size: Size, worker: Worker, unit: int) -> bool:
    """Search every structure that begins as the unit does. Returns False if it was stopped first."""
    faces, ranges, n_faces = worker.faces, worker.ranges, len(sets.level_column)
    n_shapes, n_conditions = size.box_of.shape
    worker.counts[SHAPE], rest = unit % n_shapes, unit // n_shapes
    for condition in range(size.n_fixed):
        faces[condition], rest = rest % n_faces, rest // n_faces
        if faces[condition] < _first_face(sets, size, worker, condition):
            return True
    last = worker.counts[DEPTH]
    while True:
        is_open, worker.counts[DEPTH] = False, last
        if faces[last] < n_faces and sets.rivals[faces[last]] and _has_rival(sets, size, worker, last):
            pass
        elif faces[last] + _n_later(size, worker, last) < n_faces:
            copy(ranges[last], ranges[last + 1])
            ranges[last + 1, last, TIGHTEST] = sets.first_threshold[faces[last]]
            ranges[last + 1, last, LOOSEST] = sets.first_threshold[faces[last] + 1] - 1
            worker.prices[last + 1] = worker.prices[last]
            if last + 1 == n_conditions:
                if not _search_structure(sets, size, worker):
                    return False
            elif should_stop(size, worker):
                return False
            elif size.bounds_each:
                is_open, worker.counts[N_SLOTS] = True, 0
            else:
                _make_root(sets, size, worker, last + 1)
                cutoff = cutoff_to_beat(sets, size, size.best_loss[0])
                is_open = narrow(sets, size, worker, as_int(0), cutoff - worker.prices[last])
                if is_open and sets.has_prices:
                    # A monotone price only rises from here. Any other can fall, but improper boxes stay so.
                    _write_model(sets, size, worker, as_int(0), last + 1)
                    worker.prices[last + 1] = worker.ask_price(0, not sets.is_monotone)
                    is_open = worker.prices[last + 1] < np.inf
        elif last < size.n_fixed:
            return True
        else:
            last -= 1
        if is_open:
            for slot in range(worker.counts[N_SLOTS]):
                if worker.undecided[slot]:
                    ranges[last + 1, worker.condition_of[slot], TIGHTEST] = worker.stack[0, slot, TIGHTEST]
                    ranges[last + 1, worker.condition_of[slot], LOOSEST] = worker.stack[0, slot, LOOSEST]
            last += 1
            if last >= size.n_fixed:
                faces[last] = _first_face(sets, size, worker, last)
        elif last < size.n_fixed:
            return True
        else:
            faces[last] += 1


@kernel
def search_units(sets: Sets, size: Size, worker: Worker) -> None:
    """Take units until none is left. If it is stopped, it does its last structure again at the next call."""
    counts = worker.counts
    while True:
        if counts[UNFINISHED_UNIT] == NO_UNIT:
            number = take_next(size.next_unit)
            if number >= size.n_units:
                return
            counts[UNFINISHED_UNIT], counts[DEPTH] = number * size.stride % size.n_units, 0
        unit = counts[UNFINISHED_UNIT]
        if not _search_unit(sets, size, worker, unit):
            return
        counts[UNFINISHED_UNIT] = NO_UNIT
