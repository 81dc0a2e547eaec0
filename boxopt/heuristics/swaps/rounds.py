"""Iterated local search: perturb the model, descend, and accept the result unless it is much worse."""

import numpy as np

from boxopt.bitsets.arrays import Ints, Sets, exact_loss
from boxopt.heuristics.swaps.model import (
    BEST_LOSS,
    BOX,
    FACE,
    LAST_GAIN_ROUND,
    MAX_WORK,
    N_BOXES,
    N_CONDITIONS,
    NONE,
    OTHER_BOXES,
    PENALTY,
    ROUNDS,
    TABU_FACE,
    THRESHOLD,
    WORK,
    Chain,
    clear,
    empty_slot,
    flagged_set,
    focus_on,
    put,
    scratch_set,
)
from boxopt.heuristics.swaps.scans import best_addition, model_score, score_of
from boxopt.runtime.jit import as_int, by_reference, inlined, kernel, random_index, subroutine, uniform

_COOLING_ROUNDS = 100
_MAX_VISITS_PER_BOX = 200
_PENALTY_RISE, _PENALTY_FALL = 1.5, 1.2
_MIN_PENALTY, _MAX_PENALTY = 1e-3, 1e9


@subroutine
def _clear_box(chain: Chain, box: int) -> None:
    for slot in range(len(chain.slots)):
        if chain.slots[slot, BOX] == box:
            clear(chain, slot)


@subroutine
def _copy(source: Ints, target: Ints) -> None:
    for slot in range(len(source)):
        for field in range(source.shape[1]):
            target[slot, field] = source[slot, field]


@subroutine
def _restore_accepted(chain: Chain) -> None:
    for slot, condition in enumerate(chain.accepted):
        put(chain, slot, condition[THRESHOLD], condition[FACE], condition[BOX])


@inlined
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
        without = score_of(
            sets, chain, others, counts[N_BOXES] - 1, counts[N_CONDITIONS] - chain.lengths[box]
        )
        if without < score - min_gain:
            score = without
            _clear_box(chain, box)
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
def _random_slot(chain: Chain) -> int:
    slot = random_index(chain.random, len(chain.slots))
    while chain.slots[slot, BOX] == NONE:
        slot = random_index(chain.random, len(chain.slots))
    return slot


@inlined
def _perturb(sets: Sets, chain: Chain) -> int:
    """Take some conditions out, and grow a box by a few others. Returns the box to improve first."""
    slots, counts, random, n_boxes = chain.slots, chain.counts, chain.random, len(chain.lengths)
    if counts[N_CONDITIONS] and uniform(random) < 0.15:
        slot = _random_slot(chain)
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
        _clear_box(chain, box)
    n_new = min(1 + random_index(random, 2 if chain.lengths[box] else 4), len(slots))
    while counts[N_CONDITIONS] + n_new > len(slots) or (counts[N_CONDITIONS] and uniform(random) < 0.3):
        slot = _random_slot(chain)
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
    violation = 0.0
    for function in range(1, len(chain.offsets)):
        violation += max(0.0, chain.offsets[function])
    tie_break = counts[N_CONDITIONS] * sets.tolerance
    if not violation and chain.offsets[0] < chain.values[BEST_LOSS] - sets.tolerance / 2:
        flagged = flagged_set(sets, chain, box)
        loss = exact_loss(sets, flagged, counts[N_BOXES], counts[N_CONDITIONS]) + tie_break
        if loss < chain.values[BEST_LOSS] - sets.tolerance / 2:
            chain.values[BEST_LOSS], counts[LAST_GAIN_ROUND] = loss, counts[ROUNDS]
            _copy(chain.slots, chain.best)
    return chain.offsets[0], violation


@inlined
def _run_rounds(sets: Sets, chain: Chain, max_stall_rounds: int) -> None:
    counts, values = chain.counts, chain.values
    _restore_accepted(chain)
    loss, violation = _evaluate(sets, chain)
    box, is_first = as_int(0), True
    while True:
        _descend(sets, chain, box)
        new_loss, new_violation = _evaluate(sets, chain)
        heat = 1 - counts[ROUNDS] % _COOLING_ROUNDS / _COOLING_ROUNDS
        allowed = 0.0 if is_first else chain.temperature * heat * heat * uniform(chain.random)
        if new_loss - loss + values[PENALTY] * (new_violation - violation) <= allowed:
            loss, violation = new_loss, new_violation
            _copy(chain.slots, chain.accepted)
        else:
            _restore_accepted(chain)
        # The penalty settles where the search crosses the constraints in both directions.
        penalty = values[PENALTY] * (_PENALTY_RISE if violation else 1 / _PENALTY_FALL)
        values[PENALTY], is_first = min(max(penalty, _MIN_PENALTY), _MAX_PENALTY), False
        has_stalled = counts[ROUNDS] - counts[LAST_GAIN_ROUND] >= max_stall_rounds
        if has_stalled or chain.stop[0] or counts[WORK] >= counts[MAX_WORK]:
            return
        counts[ROUNDS] += 1
        box = _perturb(sets, chain)


@kernel
def run_rounds(sets: Sets, chain: Chain, max_stall_rounds: int) -> None:
    """Search on from the accepted model, until it stalls, its work is done, or it is told to stop."""
    _run_rounds(by_reference(sets), by_reference(chain), max_stall_rounds)
