"""Polishing short models: a local search on bitsets that swaps one condition for the best other.

It never exceeds a cap on conditions, so a full model can still move. A score is the loss plus a penalty on
each broken limit, and on a structure that is forbidden. A scan bisects a face's stored sets, and leaves out a
range in which no threshold is likely to beat the best so far.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.features import Floats
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import (
    BLOCK_WORDS,
    WORD_BITS,
    Matrix,
    Random,
    add_popcounts,
    as_int,
    copy,
    kernel,
    load_block,
    private_zeros,
    random_index,
    random_state,
    run_until,
    store_block,
    subroutine,
    total_of,
    uniform,
    zero_sums,
)
from boxopt.search.bitsets import (
    ALL_ROWS,
    BOX,
    FACE,
    NO_ROWS,
    NONE,
    NOT_A_LEVEL,
    NOT_STORED,
    THRESHOLD,
    Ints,
    Sets,
    are_rivals,
    breaks_box_limit,
    exact_loss,
    fixed_cost,
    has_bit,
    threshold_set,
)
from boxopt.search.face_table import FaceTable

MAX_CONDITIONS = 40
# A chain's scratch sets, after one for each slot.
OTHER_BOXES, FLAGGED, UNDECIDED, LEVELS = range(MAX_CONDITIONS, MAX_CONDITIONS + 4)
# Positions in `Chain.counts` and in `Chain.values`.
N_CONDITIONS, N_BOXES, TABU_FACE, ROUNDS, LAST_GAIN_ROUND, WORK, MAX_WORK = range(7)
BEST_LOSS, PENALTY, NEGATIVE_FACTOR, OTHERS_VIOLATION = range(4)
# The first rows of `Chain.admitted`. Those of a face's stored sets follow.
SPARE, EVERYTHING, NOTHING = range(3)
COPY, AND, OR, AND_NOT = range(4)
# A pass over a set costs about as much, apart from its words, as this many of them.
_OVERHEAD_WORDS = 24
_WORK_PER_PRICE = 10_000


class Chain(NamedTuple):
    """One run of the search, which lasts from one call to the next. A slot holds a condition, or none."""

    scratch: int
    slots: Matrix[Ints]  # (max_conditions, 3): BOX is NONE in an empty slot
    accepted: Matrix[Ints]  # copies of `slots`
    best: Matrix[Ints]
    priced: Matrix[Ints]  # one more, with a row for a further condition
    ask_price: Callable[[int, bool], float]
    held: Ints  # for each slot, the threshold whose set is in its scratch set
    lengths: Ints  # (max_boxes,): each box's number of conditions
    counts: Ints
    values: Floats
    totals: Floats  # the weight of each section
    offsets: Floats  # for each function, its value if no undecided example is flagged
    admitted: Matrix[Floats]  # for each set that a scan has weighed, the undecided weight in each section
    ranges: Matrix[Ints]  # a scan's open ranges of stored sets
    temperature: float
    forbidden: float  # the violation that a forbidden structure counts as
    random: Random
    stop: Ints


@subroutine
def scratch_set(sets: Sets, chain: Chain, number: int) -> int:
    return chain.scratch + number * sets.n_words


@subroutine
def put(chain: Chain, slot: int, threshold: int, face: int, box: int) -> None:
    """Put a condition in a slot, in place of any that it holds. A `box` of NONE leaves it empty."""
    for changed, step in ((chain.slots[slot, BOX], -1), (box, 1)):
        if changed != NONE:
            chain.counts[N_BOXES] += (chain.lengths[changed] + step > 0) - (chain.lengths[changed] > 0)
            chain.counts[N_CONDITIONS] += step
            chain.lengths[changed] += step
    chain.slots[slot, THRESHOLD], chain.slots[slot, FACE], chain.slots[slot, BOX] = threshold, face, box


@subroutine
def clear(chain: Chain, slot: int) -> None:
    put(chain, slot, as_int(0), as_int(0), as_int(NONE))


@subroutine
def empty_slot(chain: Chain) -> int:
    for slot in range(len(chain.slots)):
        if chain.slots[slot, BOX] == NONE:
            return slot
    return NONE


@subroutine
def level_slot(sets: Sets, chain: Chain, box: int, column: int) -> int:
    """The first slot in which a box names a level of this column, or NONE."""
    for slot in range(len(chain.slots) if column != NOT_A_LEVEL else 0):
        if chain.slots[slot, BOX] == box and sets.level_column[chain.slots[slot, FACE]] == column:
            return slot
    return NONE


@subroutine
def combine(sets: Sets, chain: Chain, target: int, operation: int, source: int) -> None:
    words = sets.words
    chain.counts[WORK] += (sets.n_words + _OVERHEAD_WORDS) // 2
    for word in range(0, sets.n_words, BLOCK_WORDS):
        block, old = load_block(words, source + word), load_block(words, target + word)
        if operation == AND:
            block = old & block
        elif operation == OR:
            block = old | block
        elif operation == AND_NOT:
            block = old & ~block
        store_block(words, target + word, block)


@subroutine
def weigh(sets: Sets, chain: Chain, one: int, other: int, row: int) -> None:
    """Fill a row of `admitted` with the weight that two sets share in each section."""
    words, weights = sets.words, sets.word_weights
    chain.counts[WORK] += sets.n_words + _OVERHEAD_WORDS
    for section in range(len(chain.totals)):
        sums = zero_sums()
        for word in range(sets.sections[section], sets.sections[section + 1], BLOCK_WORDS):
            both = load_block(words, one + word) & load_block(words, other + word)
            sums = add_popcounts(sums, both, weights, word)
        chain.admitted[row, section] = total_of(sums)


@subroutine
def _spare_value(sets: Sets, chain: Chain, function: int, n_boxes: int, n_conditions: int) -> float:
    """A function's value if the set that was weighed in the spare row is flagged."""
    missed = chain.totals[2 * function] - chain.admitted[SPARE, 2 * function]
    errors = missed + chain.admitted[SPARE, 2 * function + 1]
    return errors + fixed_cost(sets, function, n_boxes, n_conditions)


@subroutine
def _price(sets: Sets, chain: Chain, box: int, face: int) -> float:
    """The price of the model with this face added to the box, or without the box if the face is NONE."""
    if not sets.has_prices:
        return 0.0
    chain.counts[WORK] += _WORK_PER_PRICE
    priced = chain.priced
    copy(chain.slots, priced)
    priced[-1, FACE], priced[-1, BOX] = face, box
    for slot in range(len(priced) if face == NONE else 0):
        if priced[slot, BOX] == box:
            priced[slot, BOX] = NONE
    return chain.ask_price(0, False)


@subroutine
def _price_score(sets: Sets, chain: Chain, box: int, face: int) -> float:
    price = _price(sets, chain, box, face)
    return price if price < np.inf else chain.values[PENALTY] * chain.forbidden


@subroutine
def _slot_set(sets: Sets, chain: Chain, slot: int) -> int:
    threshold = chain.slots[slot, THRESHOLD]
    start = threshold_set(sets, threshold, scratch_set(sets, chain, slot), chain.held[slot])
    if sets.set_of[threshold] == NOT_STORED:
        chain.held[slot] = threshold
    return start


@subroutine
def box_set(sets: Sets, chain: Chain, box: int, skipped_column: int, target: int) -> None:
    """The examples that pass a box's conditions, but for its levels of one column."""
    slots, levels = chain.slots, scratch_set(sets, chain, as_int(LEVELS))
    combine(sets, chain, target, as_int(COPY), ALL_ROWS * sets.n_words)
    for slot in range(len(slots)):
        if slots[slot, BOX] != box:
            continue
        column = sets.level_column[slots[slot, FACE]]
        if column == NOT_A_LEVEL:
            combine(sets, chain, target, as_int(AND), _slot_set(sets, chain, slot))
        elif column != skipped_column and level_slot(sets, chain, box, column) == slot:
            for other in range(slot, len(slots)):
                if slots[other, BOX] == box and sets.level_column[slots[other, FACE]] == column:
                    combine(sets, chain, levels, OR if other > slot else COPY, _slot_set(sets, chain, other))
            combine(sets, chain, target, as_int(AND), levels)


@subroutine
def focus_on(sets: Sets, chain: Chain, box: int) -> None:
    """Find the examples that the other boxes flag. This must come before any move on a box.

    In the sections of a limit on each box they flag none, so that a score there is this box's own.
    """
    others, each = scratch_set(sets, chain, as_int(OTHER_BOXES)), scratch_set(sets, chain, as_int(FLAGGED))
    combine(sets, chain, others, as_int(COPY), NO_ROWS * sets.n_words)
    chain.values[OTHERS_VIOLATION] = 0.0
    for other in range(len(chain.lengths)):
        if other != box and chain.lengths[other]:
            box_set(sets, chain, other, as_int(NOT_A_LEVEL), each)
            combine(sets, chain, others, as_int(OR), each)
            if sets.first_box_limit <= sets.n_limits:
                weigh(sets, chain, each, each, as_int(SPARE))
            for function in range(sets.first_box_limit, sets.n_limits + 1):
                value = _spare_value(sets, chain, function, as_int(1), chain.lengths[other])
                chain.values[OTHERS_VIOLATION] += max(0.0, value)
    for word in range(sets.sections[2 * sets.first_box_limit], sets.sections[2 * sets.n_limits + 2]):
        sets.words[others + word] = 0


@subroutine
def flagged_set(sets: Sets, chain: Chain, box: int) -> int:
    """The examples that the whole model flags, with the focus on this box."""
    others, flagged = scratch_set(sets, chain, as_int(OTHER_BOXES)), scratch_set(sets, chain, as_int(FLAGGED))
    if not chain.lengths[box]:
        return others
    box_set(sets, chain, box, as_int(NOT_A_LEVEL), flagged)
    combine(sets, chain, flagged, as_int(OR), others)
    return flagged


# A range is searched if this share of the most that it could gain would beat the best so far.
_OPTIMISM, _OPTIMISM_ON_ONE_FACE = 0.35, 0.7
_WORK_PER_ROW = 4


@subroutine
def _score(chain: Chain, tight: int, loose: int) -> float:
    """The score with the negatives of one row of `admitted`, and the positives of another."""
    admitted, offsets = chain.admitted, chain.offsets
    score = offsets[0] - admitted[loose, 0] + chain.values[NEGATIVE_FACTOR] * admitted[tight, 1]
    for function in range(1, len(offsets)):
        value = offsets[function] - admitted[loose, 2 * function] + admitted[tight, 2 * function + 1]
        score += chain.values[PENALTY] * max(0.0, value)
    return score


@subroutine
def score_of(sets: Sets, chain: Chain, flagged: int, box: int, length: int) -> float:
    """The score, but for its price, of a model that flags this set once the box in focus has this length.

    It becomes the base of the next scan.
    """
    n_boxes = chain.counts[N_BOXES] + (length > 0) - (chain.lengths[box] > 0)
    n_conditions = chain.counts[N_CONDITIONS] + length - chain.lengths[box]
    weigh(sets, chain, flagged, flagged, as_int(SPARE))
    for function in range(sets.first_box_limit):
        chain.offsets[function] = _spare_value(sets, chain, function, n_boxes, n_conditions)
    for function in range(sets.first_box_limit, len(chain.offsets)):
        chain.offsets[function] = _spare_value(sets, chain, function, as_int(1), length) if length else 0.0
    chain.offsets[0] += (chain.values[NEGATIVE_FACTOR] - 1) * chain.admitted[SPARE, 1]
    # The shorter of two equal models wins.
    chain.offsets[0] += n_conditions * sets.tolerance
    return _score(chain, as_int(NOTHING), as_int(NOTHING))


@subroutine
def model_score(sets: Sets, chain: Chain, box: int) -> float:
    score = score_of(sets, chain, flagged_set(sets, chain, box), box, chain.lengths[box])
    return score + _price_score(sets, chain, as_int(NONE), as_int(NONE))


@subroutine
def _add_bits(sets: Sets, chain: Chain, start: int, end: int, sign: float) -> None:
    """Add to the spare row of `admitted`, or take from it, the undecided bits in a run of `order`."""
    admitted, undecided = chain.admitted, scratch_set(sets, chain, as_int(UNDECIDED))
    chain.counts[WORK] += _WORK_PER_ROW * (end - start)
    position = start
    while position < end:
        # The bits of one value are in order, so each section's are a run, which a register can sum.
        section, total = 0, 0.0
        while sets.order[np.uint64(position)] // WORD_BITS >= sets.sections[section + 1]:
            section += 1
        first, last = sets.sections[section] * WORD_BITS, sets.sections[section + 1] * WORD_BITS
        while position < end:
            bit = sets.order[np.uint64(position)]
            if bit < first or bit >= last:
                break
            total += sets.word_weights[bit // WORD_BITS] * has_bit(sets.words, undecided, bit)
            position += 1
        if section < admitted.shape[1]:
            admitted[SPARE, section] += sign * total


@subroutine
def _score_level(sets: Sets, chain: Chain, threshold: int, weighed_base: int) -> float:
    """The score with a level whose set is not stored. The levels of a column share their base."""
    base, row = sets.base[threshold], as_int(NOTHING + 1)
    if base != weighed_base:
        weigh(sets, chain, scratch_set(sets, chain, as_int(UNDECIDED)), base, row)
    copy(chain.admitted[row], chain.admitted[SPARE])
    _add_bits(sets, chain, sets.edge[threshold], sets.level_end[threshold], 1.0 if base == NO_ROWS else -1.0)
    return _score(chain, as_int(SPARE), as_int(SPARE))


@subroutine
def _scan_bin(sets: Sets, chain: Chain, row: int, first: int, best: float) -> tuple[float, int]:
    """Walk through the thresholds of a bin, whose first has been weighed in `row`."""
    found = as_int(NONE)
    copy(chain.admitted[row], chain.admitted[SPARE])
    for threshold in range(first + 1, as_int(sets.bin_last[first])):
        one, other = sets.edge[threshold - 1], sets.edge[threshold]
        _add_bits(sets, chain, min(one, other), max(one, other), 1.0)
        score = _score(chain, as_int(SPARE), as_int(SPARE))
        if score < best:
            best, found = score, threshold
    return best, found


@subroutine
def _scan_face(sets: Sets, chain: Chain, face: int, best: float, is_only_face: bool) -> tuple[float, int]:
    """The best score below `best` that a threshold on this face gives, and that threshold, or NONE."""
    undecided, ranges, found = scratch_set(sets, chain, as_int(UNDECIDED)), chain.ranges, as_int(NONE)
    shift = as_int(sets.first_stored[face]) - NOTHING - 1
    end = as_int(sets.first_stored[face + 1]) - shift
    optimism = _OPTIMISM_ON_ONE_FACE if is_only_face else _OPTIMISM
    ranges[0, 0], ranges[0, 1], height = NOTHING, end, as_int(1)
    while height:
        height -= 1
        tight, high = ranges[height, 0], ranges[height, 1]
        loose = EVERYTHING if high == end else high
        at_tight, at_loose = _score(chain, tight, tight), _score(chain, loose, loose)
        at_ends, bound = min(at_tight, at_loose), _score(chain, tight, loose)
        is_wide = 3 * (high - tight) > end - NOTHING
        if (bound if is_wide else at_ends + optimism * (bound - at_ends)) >= best:
            continue
        if high - tight > 1:
            middle = (tight + high) // 2
            threshold = as_int(sets.stored[middle + shift])
            weigh(sets, chain, undecided, sets.set_of[threshold], middle)
            score = _score(chain, middle, middle)
            if score < best:
                best, found = score, threshold
            # The half with the better end is searched first.
            first, second = (height + 1, height) if at_tight < at_loose else (height, height + 1)
            ranges[first, 0], ranges[first, 1] = tight, middle
            ranges[second, 0], ranges[second, 1] = middle, high
            height += 2
        elif is_only_face and tight != NOTHING:
            best, threshold = _scan_bin(sets, chain, tight, as_int(sets.stored[tight + shift]), best)
            found = found if threshold == NONE else threshold
    return best, found


@subroutine
def _begin_scan(sets: Sets, chain: Chain, box: int, column: int) -> None:
    """Find the examples that a new condition decides. A further level of `column` adds to the box."""
    undecided = scratch_set(sets, chain, as_int(UNDECIDED))
    flagged = scratch_set(sets, chain, as_int(OTHER_BOXES))
    if column != NOT_A_LEVEL:
        flagged = flagged_set(sets, chain, box)
    box_set(sets, chain, box, column, undecided)
    combine(sets, chain, undecided, as_int(AND_NOT), flagged)
    score_of(sets, chain, flagged, box, chain.lengths[box] + 1)
    weigh(sets, chain, undecided, undecided, as_int(EVERYTHING))


@subroutine
def _has_rival(sets: Sets, chain: Chain, box: int, face: int) -> bool:
    has_rival = False
    for condition in chain.slots:
        has_rival |= condition[BOX] == box and are_rivals(sets, face, condition[FACE])
    return has_rival


@subroutine
def best_addition(
    sets: Sets, chain: Chain, box: int, only_face: int, best: float, balance: int
) -> tuple[float, int, int]:
    """The score, threshold and face of the best condition to add, if it is below `best`; else NONE.

    A `balance` of 1 to 4 weighs the undecided negatives that many quarters of the way to the positives'
    weight. That finds a condition that concentrates the positives, though it may not pay on its own.
    """
    found = found_face = as_int(NONE)
    first, end = (0, len(sets.level_column)) if only_face == NONE else (only_face, only_face + 1)
    least_price = _price_score(sets, chain, as_int(NONE), as_int(NONE)) if sets.is_monotone else 0.0
    # First the conditions that narrow the box, and then further levels for each of its sets of levels.
    for slot in range(NONE, 0 if balance else len(chain.slots)):
        column = NOT_A_LEVEL if slot == NONE else sets.level_column[chain.slots[slot, FACE]]
        if slot != NONE and level_slot(sets, chain, box, column) != slot:
            continue
        has_begun, weighed_base = False, as_int(NOT_STORED)
        for face in range(first, end):
            own = sets.level_column[face]
            is_wanted = level_slot(sets, chain, box, own) == NONE if slot == NONE else own == column
            if not is_wanted or face == chain.counts[TABU_FACE] or chain.stop[0]:
                continue
            if sets.rivals[face] and _has_rival(sets, chain, box, face):
                continue
            if not has_begun:
                has_begun = True
                _begin_scan(sets, chain, box, column)
                positives, negatives = chain.admitted[EVERYTHING, 0], chain.admitted[EVERYTHING, 1]
                for _ in range(balance if positives > 0 and negatives > 0 else 0):
                    chain.values[NEGATIVE_FACTOR] *= math.sqrt(math.sqrt(positives / negatives))
            threshold = as_int(sets.first_threshold[face])
            if sets.base[threshold] == NOT_STORED:
                score, threshold = _scan_face(sets, chain, face, best - least_price, only_face != NONE)
                weighed_base = NOT_STORED
            else:
                score, weighed_base = _score_level(sets, chain, threshold, weighed_base), sets.base[threshold]
            if threshold != NONE and score + least_price < best:
                score += _price_score(sets, chain, box, face)
                if score < best:
                    best, found, found_face = score, threshold, face
    chain.values[NEGATIVE_FACTOR] = 1.0
    return best, found, found_face


_COOLING_ROUNDS = 100
_MAX_VISITS_PER_BOX = 200
_PENALTY_RISE, _PENALTY_FALL = 1.5, 1.2
_MIN_PENALTY, _MAX_PENALTY = 1e-3, 1e9


@subroutine
def clear_box(chain: Chain, box: int) -> None:
    for slot in range(len(chain.slots)):
        if chain.slots[slot, BOX] == box:
            clear(chain, slot)


@subroutine
def restore_accepted(chain: Chain) -> None:
    for slot, condition in enumerate(chain.accepted):
        put(chain, slot, condition[THRESHOLD], condition[FACE], condition[BOX])


@subroutine
def _improve_box(sets: Sets, chain: Chain, box: int, may_swap: bool) -> bool:
    """Move each threshold of a box, or drop its condition; with `may_swap`, also swap and add conditions."""
    focus_on(sets, chain, box)
    slots, counts, min_gain = chain.slots, chain.counts, sets.tolerance / 2
    score = before = model_score(sets, chain, box)
    for slot in range(len(slots)):
        if slots[slot, BOX] != box:
            continue
        old_threshold, old_face = slots[slot, THRESHOLD], slots[slot, FACE]
        clear(chain, slot)
        without = model_score(sets, chain, box)
        best, threshold, face = best_addition(
            sets, chain, box, NONE if may_swap else old_face, min(score, without) - min_gain, as_int(0)
        )
        if threshold != NONE:
            score = best
            put(chain, slot, threshold, face, box)
        elif without < score - min_gain:
            score = without
        else:
            put(chain, slot, old_threshold, old_face, box)
    if may_swap and counts[N_CONDITIONS] < len(slots):
        best, threshold, face = best_addition(sets, chain, box, as_int(NONE), score - min_gain, as_int(0))
        if threshold != NONE:
            score = best
            put(chain, empty_slot(chain), threshold, face, box)
    if may_swap and chain.lengths[box] > 1:
        others = scratch_set(sets, chain, as_int(OTHER_BOXES))
        without = score_of(sets, chain, others, box, as_int(0)) + _price_score(sets, chain, box, as_int(NONE))
        if without < score - min_gain:
            score = without
            clear_box(chain, box)
    # Scores are summed in several ways, so only a gain that a fresh sum confirms may prolong the descent.
    return score < before and model_score(sets, chain, box) < before - min_gain / 2


@subroutine
def _is_candidate(chain: Chain, box: int) -> bool:
    """Whether a box is used, or is the first that is not."""
    is_first = True
    for earlier in range(box):
        is_first &= chain.lengths[earlier] > 0
    return is_first or chain.lengths[box] > 0


@subroutine
def _descend(sets: Sets, chain: Chain, box: int) -> None:
    """Settle the thresholds, which is cheap, before each try at swaps. It ends when neither gains."""
    n_boxes, may_swap, n_settled, n_swapped = len(chain.lengths), False, 0, 0
    # Under a huge penalty, rounding could pass for gains without end.
    for _ in range(_MAX_VISITS_PER_BOX * n_boxes):
        if n_swapped >= n_boxes or chain.stop[0]:
            return
        may_swap = n_settled >= n_boxes
        is_tried = chain.lengths[box] > 0 or (may_swap and _is_candidate(chain, box))
        if is_tried and _improve_box(sets, chain, box, may_swap):
            n_settled, n_swapped = 0, 0
        else:
            n_settled, n_swapped = n_settled + 1, n_swapped + may_swap
        if may_swap:
            chain.counts[TABU_FACE] = NONE
        box = (box + 1) % n_boxes


@subroutine
def random_slot(chain: Chain) -> int:
    slot = random_index(chain.random, len(chain.slots))
    while chain.slots[slot, BOX] == NONE:
        slot = random_index(chain.random, len(chain.slots))
    return slot


@subroutine
def _perturb(sets: Sets, chain: Chain) -> int:
    """Take some conditions out, and grow a box by a few others. Returns the box to improve first."""
    slots, counts, random, n_boxes = chain.slots, chain.counts, chain.random, len(chain.lengths)
    if counts[N_CONDITIONS] and uniform(random) < 0.15:
        slot = random_slot(chain)
        first, end = sets.first_threshold[slots[slot, FACE]], sets.first_threshold[slots[slot, FACE] + 1]
        share = uniform(random)
        step = (first + random_index(random, as_int(end - first)) - slots[slot, THRESHOLD]) * share * share
        slots[slot, THRESHOLD] += int(step)
        counts[TABU_FACE] = slots[slot, FACE]
        return slots[slot, BOX]
    box = random_index(random, n_boxes)
    while not _is_candidate(chain, box):
        box = random_index(random, n_boxes)
    if uniform(random) < 0.25:
        clear_box(chain, box)
    n_new = min(1 + random_index(random, 2 if chain.lengths[box] else 4), len(slots))
    while counts[N_CONDITIONS] + n_new > len(slots) or (counts[N_CONDITIONS] and uniform(random) < 0.3):
        slot = random_slot(chain)
        counts[TABU_FACE] = slots[slot, FACE]
        clear(chain, slot)
    focus_on(sets, chain, box)
    penalty, chain.values[PENALTY] = chain.values[PENALTY], 0.0
    for new in range(n_new):
        face = random_index(random, len(sets.level_column)) if not new and uniform(random) < 0.6 else NONE
        balance = 1 + random_index(random, as_int(4))
        _, threshold, face = best_addition(sets, chain, box, face, np.inf, balance)
        if threshold != NONE:
            put(chain, empty_slot(chain), threshold, face, box)
    chain.values[PENALTY] = penalty
    return (box + random_index(random, n_boxes)) % n_boxes


@subroutine
def _evaluate(sets: Sets, chain: Chain) -> tuple[float, float]:
    """The model's loss and how far it breaks the constraints. It is kept if it is the best so far."""
    counts, box = chain.counts, as_int(0)
    focus_on(sets, chain, box)
    model_score(sets, chain, box)
    loss, violation = chain.offsets[0], chain.values[OTHERS_VIOLATION]
    for function in range(1, len(chain.offsets)):
        violation += max(0.0, chain.offsets[function])
    tie_break = counts[N_CONDITIONS] * sets.tolerance
    price = _price(sets, chain, as_int(NONE), as_int(NONE))
    if price == np.inf or (not sets.is_monotone and chain.ask_price(0, True) == np.inf):
        return loss, violation + chain.forbidden
    if not violation and loss + price < chain.values[BEST_LOSS] - sets.tolerance / 2:
        flagged = flagged_set(sets, chain, box)
        exact = exact_loss(sets, flagged, counts[N_BOXES], counts[N_CONDITIONS]) + tie_break + price
        for each in range(len(chain.lengths) if sets.first_box_limit <= sets.n_limits else 0):
            inside = scratch_set(sets, chain, as_int(FLAGGED))
            box_set(sets, chain, each, as_int(NOT_A_LEVEL), inside)
            if chain.lengths[each] and breaks_box_limit(sets, inside, chain.lengths[each]):
                exact = np.inf
        if exact < chain.values[BEST_LOSS] - sets.tolerance / 2:
            chain.values[BEST_LOSS], counts[LAST_GAIN_ROUND] = exact, counts[ROUNDS]
            copy(chain.slots, chain.best)
    return loss + price, violation


@kernel
def run_rounds(sets: Sets, chain: Chain, max_stall_rounds: int) -> None:
    """Search on from the accepted model, until it stalls, its work is done, or it is told to stop."""
    counts, values = chain.counts, chain.values
    restore_accepted(chain)
    loss, violation = _evaluate(sets, chain)
    box, is_first = as_int(0), True
    while True:
        _descend(sets, chain, box)
        new_loss, new_violation = _evaluate(sets, chain)
        heat = 1 - counts[ROUNDS] % _COOLING_ROUNDS / _COOLING_ROUNDS
        allowed = 0.0 if is_first else chain.temperature * heat * heat * uniform(chain.random)
        if new_loss - loss + values[PENALTY] * (new_violation - violation) <= allowed:
            loss, violation = new_loss, new_violation
            copy(chain.slots, chain.accepted)
        else:
            restore_accepted(chain)
        # The penalty settles where the search crosses the constraints in both directions.
        penalty = values[PENALTY] * (_PENALTY_RISE if violation else 1 / _PENALTY_FALL)
        values[PENALTY], is_first = min(max(penalty, _MIN_PENALTY), _MAX_PENALTY), False
        has_stalled = counts[ROUNDS] - counts[LAST_GAIN_ROUND] >= max_stall_rounds
        if has_stalled or chain.stop[0] or counts[WORK] >= counts[MAX_WORK]:
            return
        counts[ROUNDS] += 1
        box = _perturb(sets, chain)


_UNLIMITED = 2**62
_MAX_RANGES = 64
_FIRST_PENALTY = 10.0


class SwapSearch:
    """A search that can be resumed. Unless a deadline stops it, its result depends on the seed alone."""

    def __init__(self, table: FaceTable, max_boxes: int, cap: int | None, seed: int, n_chains: int) -> None:
        self._table, self._stop = table, private_zeros(np.int64, 1)
        self.max_conditions = MAX_CONDITIONS if cap is None else min(cap, MAX_CONDITIONS)
        self._max_boxes = min(max_boxes, self.max_conditions) if table.n_faces else 0
        self.chains = [self._new_chain(number, seed) for number in range(n_chains if self._max_boxes else 0)]

    def start_from(self, boxes: Boxes) -> bool:
        """Let the chain with the worst model go on from this one. Returns whether it fits."""
        model = self._table.from_boxes(boxes)
        conditions = [
            (threshold, self._table.face_of(threshold), box)
            for box, thresholds in enumerate(model)
            for threshold in thresholds
        ]
        if fits := 0 < len(conditions) <= self.max_conditions and len(model) <= self._max_boxes:
            chain = max(self.chains, key=lambda chain: chain.values[BEST_LOSS])
            chain.accepted[:, BOX] = NONE
            chain.accepted[: len(conditions)] = conditions
        return fits

    def advance(self, deadline: Deadline, max_stall_rounds: float, max_work: float = math.inf) -> None:
        """Search until each chain has gone so many rounds without a gain, or has done `max_work` more."""
        for chain in self.chains:
            chain.counts[MAX_WORK] = min(int(chain.counts[WORK]) + max_work, _UNLIMITED)
            if chain.counts[ROUNDS] - chain.counts[LAST_GAIN_ROUND] >= max_stall_rounds:
                chain.counts[LAST_GAIN_ROUND] = chain.counts[ROUNDS]
            # Another search may have used the scratch sets.
            chain.held[:] = NONE

        def run(chains: list[Chain]) -> None:
            for chain in chains:
                run_rounds(self._table.sets, chain, int(min(max_stall_rounds, _UNLIMITED)))

        if n_jobs := min(self._table.n_threads, len(self.chains)):
            run_until(deadline, self._stop, [partial(run, self.chains[job::n_jobs]) for job in range(n_jobs)])
        self._table.check_prices()

    def best(self) -> Boxes | None:
        """The best model found that meets the constraints."""
        found = [chain for chain in self.chains if chain.values[BEST_LOSS] < math.inf]
        if not found:
            return None
        return self.boxes_of(
            min(found, key=lambda chain: chain.values[BEST_LOSS]).best, range(self._max_boxes)
        )

    def boxes_of(self, slots: Ints, wanted: Iterable[int]) -> Boxes:
        boxes = (sorted(slots[slots[:, BOX] == box, THRESHOLD].tolist()) for box in wanted)
        return self._table.to_boxes(box for box in boxes if box)

    def _new_chain(self, number: int, seed: int) -> Chain:
        table, sets = self._table, self._table.sets
        slots, accepted, best = private_zeros(np.int64, 3, self.max_conditions, 3)
        slots[:, BOX] = accepted[:, BOX] = NONE
        everyone = sets.words[ALL_ROWS * sets.n_words :][: sets.n_words]
        weights = np.unpackbits(everyone.view(np.uint8)).reshape(-1, 64).sum(axis=1) * sets.word_weights
        totals = np.array([math.fsum(each) for each in np.split(weights, sets.sections[1:-1])])
        totals = totals[: 2 + 2 * sets.n_limits]
        priced = private_zeros(np.int64, self.max_conditions + 1, 3)
        # Local optima differ by about the noise in a count of positives.
        temperature = float(totals[0]) / math.sqrt(table.grid.n_positives)
        chain = Chain(
            table.scratch(number),
            slots,
            accepted,
            best,
            priced,
            table.price_asker(priced),
            held=private_zeros(np.int64, self.max_conditions),
            lengths=private_zeros(np.int64, self._max_boxes),
            counts=private_zeros(np.int64, 8),
            values=private_zeros(np.float64, 4),
            totals=totals,
            offsets=private_zeros(np.float64, 1 + sets.n_limits),
            admitted=private_zeros(np.float64, int(np.diff(sets.first_stored).max()) + 4, len(totals)),
            ranges=private_zeros(np.int64, _MAX_RANGES, 2),
            temperature=temperature,
            forbidden=temperature or 1.0,
            random=random_state([seed, number]),
            stop=self._stop,
        )
        chain.values[:] = math.inf, _FIRST_PENALTY, 1.0, 0.0
        chain.counts[TABU_FACE] = NONE
        return chain
