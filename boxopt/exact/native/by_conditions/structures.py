"""Enumerating the structures of one size, each once, and skipping all that share a hopeless prefix."""

from boxopt.bitsets.arrays import ALL_ROWS, NO_ROWS, NOT_A_LEVEL, Sets
from boxopt.exact.native.by_conditions.arrays import (
    DEPTH,
    INNER_SETS,
    LOOSEST,
    N_BOXES,
    N_SLOTS,
    NO_UNIT,
    SHAPE,
    TIGHTEST,
    UNFINISHED_UNIT,
    Size,
    Worker,
)
from boxopt.exact.native.by_conditions.thresholds import cutoff_to_beat, narrow, search_structure, should_stop
from boxopt.runtime.jit import (
    BLOCK_WORDS,
    as_int,
    block_or,
    by_reference,
    inlined,
    kernel,
    load_block,
    store_block,
    subroutine,
    take_next,
)


@subroutine
def _first_face(size: Size, worker: Worker, condition: int) -> int:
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
    # Of two boxes that each have just one and the same face, the tighter is idle.
    return max(first, faces[condition - length] + (length == 1))


@subroutine
def _n_later(size: Size, worker: Worker, condition: int) -> int:
    """How many conditions of its box follow this one. Each needs a later face."""
    box_of, end = size.box_of[worker.counts[SHAPE]], condition + 1
    while end < len(box_of) and box_of[end] == box_of[condition]:
        end += 1
    return end - condition - 1


@inlined
def _add_level(sets: Sets, worker: Worker, slot: int, level: int) -> None:
    union = worker.scratch + (INNER_SETS + slot) * sets.n_words
    for word in range(0, sets.n_words, BLOCK_WORDS):
        both = block_or(
            load_block(sets.words, worker.inner[slot] + word), load_block(sets.words, level + word)
        )
        store_block(sets.words, union + word, both)
    worker.inner[slot] = worker.outer[slot] = union
    worker.held[slot, TIGHTEST] = -1


@subroutine
def _make_root(sets: Sets, size: Size, worker: Worker, n_chosen: int) -> None:
    """Lay out the slots for the first faces, with any further conditions free.

    A slot whose sets are given here, and not by thresholds, gets an empty range.
    """
    box_of, faces, root, n_slots = size.box_of[worker.counts[SHAPE]], worker.faces, worker.stack[0], 0
    column = NOT_A_LEVEL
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
        elif column == previous:
            _add_level(sets, worker, slot - 1, sets.set_of[sets.first_threshold[faces[condition]]])
            continue
        else:
            worker.inner[slot] = worker.outer[slot] = sets.set_of[sets.first_threshold[faces[condition]]]
        root[slot, TIGHTEST], root[slot, LOOSEST], worker.condition_of[slot] = tightest, loosest, condition
        n_slots += 1
        worker.box_end[box_of[condition]] = n_slots
    worker.counts[N_SLOTS], worker.counts[N_BOXES] = n_slots, box_of[-1] + 1


@inlined
def _search_unit(sets: Sets, size: Size, worker: Worker, unit: int) -> bool:
    """Search every structure that begins as the unit does. Returns False if it was stopped first."""
    faces, ranges, n_faces = worker.faces, worker.ranges, len(sets.level_column)
    n_shapes, n_conditions = size.box_of.shape
    worker.counts[SHAPE], rest = unit % n_shapes, unit // n_shapes
    for condition in range(size.n_fixed):
        faces[condition], rest = rest % n_faces, rest // n_faces
        if faces[condition] < _first_face(size, worker, condition):
            return True
    last = worker.counts[DEPTH]
    while True:
        is_open, worker.counts[DEPTH] = False, last
        if faces[last] + _n_later(size, worker, last) < n_faces:
            for condition in range(last):
                ranges[last + 1, condition, TIGHTEST] = ranges[last, condition, TIGHTEST]
                ranges[last + 1, condition, LOOSEST] = ranges[last, condition, LOOSEST]
            ranges[last + 1, last, TIGHTEST] = sets.first_threshold[faces[last]]
            ranges[last + 1, last, LOOSEST] = sets.first_threshold[faces[last] + 1] - 1
            _make_root(sets, size, worker, last + 1)
            if last + 1 == n_conditions:
                if not search_structure(sets, size, worker):
                    return False
            elif should_stop(size, worker):
                return False
            else:
                cutoff = cutoff_to_beat(sets, size, size.best_loss[0])
                is_open = narrow(sets, size, worker, as_int(0), cutoff)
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
                faces[last] = _first_face(size, worker, last)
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
        if not _search_unit(by_reference(sets), by_reference(size), by_reference(worker), unit):
            return
        counts[UNFINISHED_UNIT] = NO_UNIT
