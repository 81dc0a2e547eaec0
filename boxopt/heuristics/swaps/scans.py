"""Scoring a model, and finding the best condition to add to one of its boxes.

A score is the loss plus a penalty on each broken constraint. A scan bisects a face's stored sets, and leaves
out a range in which no threshold is likely to beat the best so far.
"""

import math

import numpy as np

from boxopt.bitsets.arrays import NOT_A_LEVEL, Sets, fixed_cost, has_bit
from boxopt.heuristics.swaps.model import (
    AND_NOT,
    FACE,
    N_BOXES,
    N_CONDITIONS,
    NEGATIVE_FACTOR,
    NONE,
    OTHER_BOXES,
    PENALTY,
    TABU_FACE,
    UNDECIDED,
    WORK,
    Chain,
    box_set,
    combine,
    flagged_set,
    level_slot,
    scratch_set,
    weigh,
)
from boxopt.runtime.jit import WORD_BITS, as_int, subroutine

# The first rows of `Chain.admitted`. Those of a face's stored sets follow.
SPARE, EVERYTHING, NOTHING = range(3)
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
def score_of(sets: Sets, chain: Chain, flagged: int, n_boxes: int, n_conditions: int) -> float:
    """The score of a model that flags this set. It becomes the base of the next scan."""
    weigh(sets, chain, flagged, flagged, as_int(SPARE))
    for function in range(len(chain.offsets)):
        missed = chain.totals[2 * function] - chain.admitted[SPARE, 2 * function]
        errors = missed + chain.admitted[SPARE, 2 * function + 1]
        chain.offsets[function] = errors + fixed_cost(sets, function, n_boxes, n_conditions)
    # The shorter of two equal models wins.
    chain.offsets[0] += n_conditions * sets.tolerance
    return _score(chain, as_int(NOTHING), as_int(NOTHING))


@subroutine
def model_score(sets: Sets, chain: Chain, box: int) -> float:
    flagged = flagged_set(sets, chain, box)
    return score_of(sets, chain, flagged, chain.counts[N_BOXES], chain.counts[N_CONDITIONS])


@subroutine
def _scan_bin(sets: Sets, chain: Chain, row: int, first: int, best: float) -> tuple[float, int]:
    """Walk through the thresholds of a bin, whose first has been weighed in `row`."""
    admitted, undecided, found = chain.admitted, scratch_set(sets, chain, as_int(UNDECIDED)), as_int(NONE)
    for section in range(admitted.shape[1]):
        admitted[SPARE, section] = admitted[row, section]
    for threshold in range(first + 1, as_int(sets.bin_last[first])):
        one, other = sets.edge[threshold - 1], sets.edge[threshold]
        chain.counts[WORK] += _WORK_PER_ROW * abs(one - other)
        for position in range(min(one, other), max(one, other)):
            bit = sets.order[np.uint64(position)]
            if has_bit(sets.words, undecided, bit):
                word, section = bit // WORD_BITS, 0
                while word >= sets.sections[section + 1]:
                    section += 1
                admitted[SPARE, section] += sets.word_weights[word]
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
    n_boxes = chain.counts[N_BOXES] + (chain.lengths[box] == 0)
    score_of(sets, chain, flagged, n_boxes, chain.counts[N_CONDITIONS] + 1)
    weigh(sets, chain, undecided, undecided, as_int(EVERYTHING))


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
    # First the conditions that narrow the box, and then further levels for each of its sets of levels.
    for slot in range(NONE, 0 if balance else len(chain.slots)):
        column = NOT_A_LEVEL if slot == NONE else sets.level_column[chain.slots[slot, FACE]]
        if slot != NONE and level_slot(sets, chain, box, column) != slot:
            continue
        has_begun = False
        for face in range(first, end):
            own = sets.level_column[face]
            is_wanted = level_slot(sets, chain, box, own) == NONE if slot == NONE else own == column
            if not is_wanted or face == chain.counts[TABU_FACE] or chain.stop[0]:
                continue
            if not has_begun:
                has_begun = True
                _begin_scan(sets, chain, box, column)
                positives, negatives = chain.admitted[EVERYTHING, 0], chain.admitted[EVERYTHING, 1]
                for _ in range(balance if positives > 0 and negatives > 0 else 0):
                    chain.values[NEGATIVE_FACTOR] *= math.sqrt(math.sqrt(positives / negatives))
            best, threshold = _scan_face(sets, chain, face, best, only_face != NONE)
            if threshold != NONE:
                found, found_face = threshold, face
    chain.values[NEGATIVE_FACTOR] = 1.0
    return best, found, found_face
