"""The model that a chain of the search holds, and the sets of examples that it flags."""

from typing import NamedTuple

from boxopt.bitsets.arrays import ALL_ROWS, NO_ROWS, NOT_A_LEVEL, NOT_STORED, Ints, Sets, threshold_set
from boxopt.features import Floats
from boxopt.runtime.jit import (
    BLOCK_WORDS,
    Random,
    add_popcounts,
    as_int,
    block_and,
    block_and_not,
    block_or,
    load_block,
    store_block,
    subroutine,
    total_of,
    zero_sums,
)

MAX_CONDITIONS = 40
NONE = -1
# The columns of `Chain.slots`.
THRESHOLD, FACE, BOX = range(3)
# A chain's scratch sets, after one for each slot.
OTHER_BOXES, FLAGGED, UNDECIDED, LEVELS = range(MAX_CONDITIONS, MAX_CONDITIONS + 4)
# Positions in `Chain.counts` and in `Chain.values`.
N_CONDITIONS, N_BOXES, TABU_FACE, ROUNDS, LAST_GAIN_ROUND, WORK, MAX_WORK = range(7)
BEST_LOSS, PENALTY, NEGATIVE_FACTOR = range(3)
COPY, AND, OR, AND_NOT = range(4)
# A pass over a set costs about as much, apart from its words, as this many of them.
_OVERHEAD_WORDS = 24


class Chain(NamedTuple):
    """One run of the search, which lasts from one call to the next. A slot holds a condition, or none."""

    scratch: int
    slots: Ints  # (max_conditions, 3): BOX is NONE in an empty slot
    accepted: Ints  # copies of `slots`
    best: Ints
    held: Ints  # for each slot, the threshold whose set is in its scratch set
    lengths: Ints  # (max_boxes,): each box's number of conditions
    counts: Ints
    values: Floats
    totals: Floats  # the weight of each section
    offsets: Floats  # for each function, its value if no undecided example is flagged
    admitted: Floats  # for each set that a scan has weighed, the undecided weight in each section
    ranges: Ints  # a scan's open ranges of stored sets
    temperature: float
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
            block = block_and(old, block)
        elif operation == OR:
            block = block_or(old, block)
        elif operation == AND_NOT:
            block = block_and_not(old, block)
        store_block(words, target + word, block)


@subroutine
def weigh(sets: Sets, chain: Chain, one: int, other: int, row: int) -> None:
    """Fill a row of `admitted` with the weight that two sets share in each section."""
    words, weights = sets.words, sets.word_weights
    chain.counts[WORK] += sets.n_words + _OVERHEAD_WORDS
    for section in range(len(chain.totals)):
        sums = zero_sums()
        for word in range(sets.sections[section], sets.sections[section + 1], BLOCK_WORDS):
            both = block_and(load_block(words, one + word), load_block(words, other + word))
            sums = add_popcounts(sums, both, weights, word)
        chain.admitted[row, section] = total_of(sums)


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
    """Find the examples that the other boxes flag. This must come before any move on a box."""
    others, each = scratch_set(sets, chain, as_int(OTHER_BOXES)), scratch_set(sets, chain, as_int(FLAGGED))
    combine(sets, chain, others, as_int(COPY), NO_ROWS * sets.n_words)
    for other in range(len(chain.lengths)):
        if other != box and chain.lengths[other]:
            box_set(sets, chain, other, as_int(NOT_A_LEVEL), each)
            combine(sets, chain, others, as_int(OR), each)


@subroutine
def flagged_set(sets: Sets, chain: Chain, box: int) -> int:
    """The examples that the whole model flags, with the focus on this box."""
    others, flagged = scratch_set(sets, chain, as_int(OTHER_BOXES)), scratch_set(sets, chain, as_int(FLAGGED))
    if not chain.lengths[box]:
        return others
    box_set(sets, chain, box, as_int(NOT_A_LEVEL), flagged)
    combine(sets, chain, flagged, as_int(OR), others)
    return flagged
