"""The lower bound at a node, where each condition has a range of thresholds.

The inner model has every threshold at its tightest, and the outer at its loosest. Any model of the node
misses the positives outside the outer, and flags the negatives in the inner.

More errors follow from single conditions. A positive that only one box may hold is missed once any condition
of that box is too tight, and a negative that only one condition keeps out of a box is flagged once that is
too loose. Each such example is charged to one condition, so the least charge on each range can be added.
"""

import numpy as np

from boxopt.bitsets.arrays import ALL_ROWS, Sets, has_bit
from boxopt.exact.native.by_conditions.arrays import (
    BOX_NEAR,
    BOX_OUTER,
    CHARGED,
    LOOSEST,
    N_BOXES,
    N_PARTS,
    SURELY_FLAGGED,
    TIGHTEST,
    Worker,
)
from boxopt.runtime.jit import (
    BLOCK_WORDS,
    WORD_BITS,
    add_popcounts,
    as_int,
    block_and,
    block_and_not,
    block_or,
    inlined,
    load_block,
    store_block,
    subroutine,
    total_of,
    zero_block,
    zero_sums,
)


@inlined
def certain_errors(sets: Sets, worker: Worker, function: int) -> float:
    """The misses of the outer model and the false alarms of the inner. It fills the scratch sets."""
    words, weights, n_words = sets.words, sets.word_weights, sets.n_words
    inner, outer, box_end, n_boxes = worker.inner, worker.outer, worker.box_end, worker.counts[N_BOXES]
    box_outer, box_near = worker.scratch + BOX_OUTER * n_words, worker.scratch + BOX_NEAR * n_words
    surely_flagged, charged = worker.scratch + SURELY_FLAGGED * n_words, worker.scratch + CHARGED * n_words
    errors, first_negative = zero_sums(), sets.sections[2 * function + 1]
    for word in range(sets.sections[2 * function], first_negative, BLOCK_WORDS):
        everyone = load_block(words, ALL_ROWS * n_words + word)
        in_inner = in_outer = in_two = zero_block()
        first = 0
        for box in range(n_boxes):
            surely = possibly = everyone
            for slot in range(first, box_end[box]):
                surely = block_and(surely, load_block(words, inner[slot] + word))
                possibly = block_and(possibly, load_block(words, outer[slot] + word))
            first = box_end[box]
            store_block(words, box_outer + box * n_words + word, possibly)
            in_two = block_or(in_two, block_and(in_outer, possibly))
            in_inner, in_outer = block_or(in_inner, surely), block_or(in_outer, possibly)
        store_block(words, surely_flagged + word, in_inner)
        store_block(words, charged + word, block_or(in_inner, in_two))
        errors = add_popcounts(errors, block_and_not(everyone, in_outer), weights, word)
    for word in range(first_negative, sets.sections[2 * function + 2], BLOCK_WORDS):
        everyone, in_inner, first = load_block(words, ALL_ROWS * n_words + word), zero_block(), 0
        for box in range(n_boxes):
            surely = possibly = near = everyone
            for slot in range(first, box_end[box]):
                passes = load_block(words, inner[slot] + word)
                near, surely = block_and(near, block_or(surely, passes)), block_and(surely, passes)
                possibly = block_and(possibly, load_block(words, outer[slot] + word))
            first = box_end[box]
            store_block(words, box_outer + box * n_words + word, possibly)
            store_block(words, box_near + box * n_words + word, block_and(possibly, near))
            in_inner = block_or(in_inner, surely)
        store_block(words, surely_flagged + word, in_inner)
        store_block(words, charged + word, in_inner)
        errors = add_popcounts(errors, in_inner, weights, word)
    return total_of(errors)


@inlined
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
    box_outer, box_near = (
        worker.scratch + (BOX_OUTER + box) * n_words,
        worker.scratch + (BOX_NEAR + box) * n_words,
    )
    start, first_negative, end = (
        sets.sections[2 * function],
        sets.sections[2 * function + 1],
        sets.sections[2 * function + 2],
    )
    loosest = part_first[slot, N_PARTS] - 1
    for part in range(N_PARTS):
        costs[slot, part] = 0.0
    for step in range(2 * N_PARTS - 1):
        # Even steps cross a part, and odd ones go from it to the next.
        part, is_between = step // 2, step % 2
        last = part_first[slot, part + 1] - 1
        one, other = (
            sets.edge[last],
            sets.edge[min(last + 1 if is_between else part_first[slot, part], loosest)],
        )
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


@inlined
def charge(sets: Sets, worker: Worker, function: int, node: int, slot: int, box: int) -> float:
    """Find the errors that each part of a slot's range adds. Returns the weight that it leaves undecided."""
    tightest, loosest = as_int(worker.stack[node, slot, TIGHTEST]), as_int(worker.stack[node, slot, LOOSEST])
    if function == 0:
        _split_range(sets, worker, slot, tightest, loosest)
    words, weights, n_words, inner = sets.words, sets.word_weights, sets.n_words, worker.inner[slot]
    box_outer, box_near = (
        worker.scratch + (BOX_OUTER + box) * n_words,
        worker.scratch + (BOX_NEAR + box) * n_words,
    )
    surely_flagged, charged = worker.scratch + SURELY_FLAGGED * n_words, worker.scratch + CHARGED * n_words
    part_first, set_of, costs = worker.part_first, sets.set_of, worker.costs
    # The sets at the loose end of parts 0 to 2, and at the tight end of parts 1 to 3.
    end0 = end1 = end2 = worker.outer[slot]
    start1 = start2 = start3 = inner
    if sets.bin_first[loosest] <= tightest:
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
    first_negative = sets.sections[2 * function + 1]
    for word in range(sets.sections[2 * function], first_negative, BLOCK_WORDS):
        band = block_and_not(load_block(words, box_outer + word), load_block(words, inner + word))
        taken = load_block(words, charged + word)
        own = block_and_not(band, taken)
        store_block(words, charged + word, block_or(taken, band))
        unflagged = block_and_not(band, load_block(words, surely_flagged + word))
        undecided = add_popcounts(undecided, unflagged, weights, word)
        cost0 = add_popcounts(cost0, block_and_not(own, load_block(words, end0 + word)), weights, word)
        cost1 = add_popcounts(cost1, block_and_not(own, load_block(words, end1 + word)), weights, word)
        cost2 = add_popcounts(cost2, block_and_not(own, load_block(words, end2 + word)), weights, word)
    for word in range(first_negative, sets.sections[2 * function + 2], BLOCK_WORDS):
        passes, taken = load_block(words, inner + word), load_block(words, charged + word)
        own = block_and_not(load_block(words, box_near + word), block_or(passes, taken))
        store_block(words, charged + word, block_or(taken, own))
        decided = block_or(passes, load_block(words, surely_flagged + word))
        unflagged = block_and_not(load_block(words, box_outer + word), decided)
        undecided = add_popcounts(undecided, unflagged, weights, word)
        cost1 = add_popcounts(cost1, block_and(own, load_block(words, start1 + word)), weights, word)
        cost2 = add_popcounts(cost2, block_and(own, load_block(words, start2 + word)), weights, word)
        cost3 = add_popcounts(cost3, block_and(own, load_block(words, start3 + word)), weights, word)

    open_parts = worker.open_parts[slot]
    costs[slot, 0] = costs[slot, 0] + total_of(cost0) if open_parts & 1 else np.inf
    costs[slot, 1] = costs[slot, 1] + total_of(cost1) if open_parts & 2 else np.inf
    costs[slot, 2] = costs[slot, 2] + total_of(cost2) if open_parts & 4 else np.inf
    costs[slot, 3] = costs[slot, 3] + total_of(cost3) if open_parts & 8 else np.inf
    worker.least_costs[slot] = min(min(costs[slot, 0], costs[slot, 1]), min(costs[slot, 2], costs[slot, 3]))
    return total_of(undecided)
