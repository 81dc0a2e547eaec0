"""A node of the search: its arrays, its bitsets, and what its inner boxes imply.

A bitset of examples is a row of words: the positives' blocks first, and then the negatives'.

Finding the negatives that a positive would bring into a box is most of a node's work. But they depend only on
the inner box, and a branch changes at most one inner box, so the last few results are cached.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.features import Floats
from boxopt.runtime.jit import (
    BLOCK_WORDS,
    WORD_BITS,
    Bits,
    Cube,
    Matrix,
    add_popcounts,
    as_int,
    bit_mask,
    block_and,
    block_and_not,
    block_or,
    is_zero,
    load_block,
    popcount,
    store_block,
    subroutine,
    total_of,
    trailing_zeros,
    zero_block,
    zero_sums,
)
from boxopt.search.grid import Codes

Integers = NDArray[np.int64]
Fractions = NDArray[np.float32]


class Tables(NamedTuple):
    """The problem's data, which no kernel changes."""

    admitted: Bits  # flat: the bitset that a face admits at each extent, from `first_word[face]`
    first_word: Integers  # (n_faces,)
    max_extent: Codes  # (n_faces,)
    group_start: Codes  # (n_groups + 1,): each group's lead face
    rivals: Integers  # (n_groups,): as in `Columns`, or empty if there are none
    ranks: Matrix[Codes]  # (n_positives, n_faces)
    # (n_faces, n_extents): the share of the negatives admitted at each extent
    negative_cdf: Matrix[Fractions]
    cdf_at_positives: Matrix[Fractions]  # (n_faces, n_positives): the same at each positive's rank
    isolation: Floats  # (n_positives,): from 0 to 1, how far each lies from the other positives
    all_examples: Bits  # (n_words,)
    weights: Floats  # (n_words · 64,): the cost of missing each positive, or of flagging each negative
    min_weights: Floats  # (n_words,): the minimum weight in each word of negatives
    max_weights: Floats  # (n_words,): the maximum
    positive_words: int  # a whole number of blocks


class Parameters(NamedTuple):
    """Costs and requirements. False alarms are measured as their cost, c·FP."""

    box_cost: float
    condition_cost: float
    max_conditions: int
    counts_conditions: bool
    limits: Matrix[Floats]  # rows (a, b, limit) of a·misses + b·false alarms ≤ limit
    max_missed: float
    limits_alarms: bool
    gap: float
    tolerance: float


class Node(NamedTuple):
    """All models whose box k lies between `inner[k]` and `outer[k]` and contains none of `forbidden[k]`.

    The boxes from `n_nonempty[0]` on are empty and interchangeable.
    """

    n_nonempty: Codes  # (1,)
    inner: Matrix[Codes]  # (n_boxes, n_faces)
    outer: Matrix[Codes]
    forbidden: Matrix[Bits]  # (n_boxes, positive_words)
    branched_out: Matrix[Bits]  # those that were forbidden by branching, not by reduced cost


class Stack(NamedTuple):
    """Nodes, along one more axis."""

    n_nonempty: Matrix[Codes]
    inner: Cube[Codes]
    outer: Cube[Codes]
    forbidden: Cube[Bits]
    branched_out: Cube[Bits]


class InducedSets(NamedTuple):
    """The negatives that each candidate would add to a box, cached for the last few inner boxes."""

    inner: Matrix[Codes]  # (n_entries, n_faces)
    candidates: Matrix[Bits]  # (n_entries, n_words): the box's candidates when the entry was made
    blocks: Matrix[Integers]  # (n_entries, n_words / 8): as in `Workspace`
    n_blocks: Codes  # (n_entries,)
    negatives: Cube[Bits]  # (n_entries, n_positives, n_words): packed in the order of `blocks`
    costs: Matrix[Floats]  # (n_entries, n_positives)
    last_use: Integers  # (n_entries,)
    entry_of: Integers  # (n_boxes,): each box's entry at the current node


class Workspace(NamedTuple):
    """What one thread computes about its current node."""

    covered: Bits  # (n_words,): by the inner boxes
    uncharged: Bits  # (n_words,): negatives that the bound has not yet counted
    scratch: Matrix[Bits]  # (4, n_words)
    candidates: Matrix[Bits]  # (n_boxes, n_words): the uncovered examples that each box may still add
    # (n_boxes + 1, n_positives): the positive candidates, listed; the last row is their union
    members: Matrix[Codes]
    n_members: Codes  # (n_boxes + 1,)
    blocks: Matrix[Integers]  # (n_boxes, n_words / 8): the first word of each block with a negative candidate
    n_blocks: Codes  # (n_boxes,)
    induced: InducedSets
    induced_costs: Matrix[Floats]  # (n_boxes, n_positives): infinite for a positive that is not a candidate
    distances: Matrix[Fractions]  # (n_boxes, n_positives)
    duals: Floats  # (n_positives,): what each positive contributes to the bound
    gains: Floats  # (n_positives,): by how much forbidding each would raise the bound
    scores: Floats  # (n_positives,)
    queue: Codes  # (n_buckets + n_positives,): a bucket queue of linked lists, heads first
    offsets: Integers  # (n_faces,)
    # (n_groups, n_words): the examples that pass each undecided group at its inner extent
    passing: Matrix[Bits]
    undecided: Codes  # (n_groups,)
    # (n_boxes, n_groups): the cost of closing a group, less what the bound has counted
    reduced_costs: Matrix[Floats]


class SearchState(NamedTuple):
    """One thread's incumbent, and what all threads share."""

    cutoff: Floats  # (1,), shared: only losses below it are sought
    signals: Integers  # (2,), shared: the flags `STOP` and `IDLE` (some thread has no work)
    loss: Floats  # (1,): the best that this thread knows
    extents: Matrix[Codes]  # (n_boxes, n_faces): the model with that loss, if this thread found it
    n_boxes: Codes  # (1,): −1 if it did not


STOP, IDLE = 0, 1
N_BUCKETS = 64


@subroutine
def contains(examples: Bits, example: int) -> bool:
    return bool(examples[example >> 6] & bit_mask(example))


@subroutine
def list_members(examples: Bits, n_words: int, members: Codes) -> int:
    """Write the positions of the set bits to `members`, and return their number."""
    count = 0
    for position in range(n_words):
        word = examples[position]
        while word:
            members[count] = position * WORD_BITS + trailing_zeros(word)
            word &= word - np.uint64(1)
            count += 1
    return count


@subroutine
def word_weight(word: np.uint64, weights: Floats, position: int) -> float:
    """The total weight of the examples in one word, which stands at `position` in its bitset."""
    total = 0.0
    while word:
        total += weights[position * WORD_BITS + trailing_zeros(word)]
        word &= word - np.uint64(1)
    return total


@subroutine
def intersect(admitted: Bits, offsets: Integers, n_offsets: int, start: Bits, result: Bits) -> None:
    """Write to `result` the members of `start` that are in every bitset at these offsets."""
    for word in range(0, len(result), BLOCK_WORDS):
        block = load_block(start, word)
        for position in range(n_offsets):
            block = block_and(block, load_block(admitted, offsets[position] + word))
        store_block(result, word, block)


@subroutine
def lowest_bits(word: np.uint64, wanted: float) -> np.uint64:
    """Keep only the lowest `wanted` set bits of a word, rounding `wanted` up."""
    width, needed = 0, as_int(np.ceil(wanted if wanted < WORD_BITS else WORD_BITS))
    for step in (32, 16, 8, 4, 2, 1):
        width += step * (popcount(word & (bit_mask(width + step) - np.uint64(1))) < needed)
    return word & (bit_mask(width) | (bit_mask(width) - np.uint64(1)))


@subroutine
def induced_weight(tables: Tables, work: Workspace, box: int, positive: int, among: Bits) -> float:
    """The weight of a positive's induced negatives that are also in `among`."""
    cache, sums = work.induced, zero_sums()
    entry = cache.entry_of[box]
    negatives, blocks = cache.negatives[entry, positive], cache.blocks[entry]
    for position in range(cache.n_blocks[entry]):
        word = blocks[position]
        both = block_and(load_block(negatives, position * BLOCK_WORDS), load_block(among, word))
        sums = add_popcounts(sums, both, tables.min_weights, word)
    return total_of(sums)


@subroutine
def find_induced_negatives(tables: Tables, node: Node, work: Workspace, box: int) -> None:
    """Find the induced negatives of each of a box's candidates, and their cost.

    A cached set may also hold negatives that have since been covered, so read it through `work.uncharged`.
    """
    cache, candidates, costs = work.induced, work.candidates[box], work.induced_costs[box]
    entry, oldest, now = -1, 0, 0
    for each in range(len(cache.last_use)):
        if entry < 0 and _applies(work, node, box, each):
            entry = each
        if cache.last_use[each] < cache.last_use[oldest]:
            oldest = each
        now = max(now, cache.last_use[each] + 1)
    if entry < 0:
        entry = oldest
        _fill(tables, node, work, box, entry)
    cache.entry_of[box], cache.last_use[entry] = entry, now

    has_same_negatives = True
    for word in range(tables.positive_words, len(candidates)):
        has_same_negatives &= candidates[word] == cache.candidates[entry, word]
    for positive in work.members[-1, : work.n_members[-1]]:
        costs[positive] = np.inf
    for positive in work.members[box, : work.n_members[box]]:
        costs[positive] = cache.costs[entry, positive]
        if costs[positive] > 0 and not has_same_negatives:
            costs[positive] = induced_weight(tables, work, box, as_int(positive), candidates)


@subroutine
def _applies(work: Workspace, node: Node, box: int, entry: int) -> bool:
    """Whether an entry is for this inner box, and was made when the box had all of its present candidates."""
    cache = work.induced
    for face in range(node.inner.shape[1]):
        if cache.inner[entry, face] != node.inner[box, face]:
            return False
    for word in range(work.candidates.shape[1]):
        if work.candidates[box, word] & ~cache.candidates[entry, word]:
            return False
    return True


@subroutine
def _fill(tables: Tables, node: Node, work: Workspace, box: int, entry: int) -> None:
    cache, inner, outer, offsets = work.induced, node.inner[box], node.outer[box], work.offsets
    admitted, first_word, min_weights = tables.admitted, tables.first_word, tables.min_weights
    candidates, blocks, n_blocks = work.candidates[box], work.blocks[box], work.n_blocks[box]
    for face in range(len(inner)):
        cache.inner[entry, face] = inner[face]
    for word in range(0, len(candidates), BLOCK_WORDS):
        store_block(cache.candidates[entry], word, load_block(candidates, word))
    for position in range(n_blocks):
        cache.blocks[entry, position] = blocks[position]
    cache.n_blocks[entry] = n_blocks
    for positive in work.members[box, : work.n_members[box]]:
        ranks, negatives = tables.ranks[positive], cache.negatives[entry, positive]
        n_offsets, sums = np.uint64(0), zero_sums()
        for face in range(len(inner)):
            extent = ranks[face] if ranks[face] > inner[face] else inner[face]
            offsets[n_offsets] = first_word[face] + extent * len(candidates)
            n_offsets += np.uint64(extent < outer[face])
        for position in range(n_blocks):
            word = blocks[position]
            block = load_block(candidates, word)
            for offset in offsets[:n_offsets]:
                block = block_and(block, load_block(admitted, offset + word))
            store_block(negatives, position * BLOCK_WORDS, block)
            sums = add_popcounts(sums, block, min_weights, word)
        cache.costs[entry, positive] = total_of(sums)


@subroutine
def find_contained(tables: Tables, extents: Codes, offsets: Integers, contained: Bits) -> None:
    """Find the examples in the box with these extents, for as many words as `contained` has."""
    for face in range(len(extents)):
        offsets[face] = tables.first_word[face] + extents[face] * len(tables.all_examples)
    intersect(tables.admitted, offsets, len(extents), tables.all_examples, contained)


@subroutine
def find_dominated(tables: Tables, inner: Codes, positive: int, among: Bits, dominated: Bits) -> None:
    """Find the positives in `among` that the box cannot contain without containing `positive` too."""
    for word in range(0, tables.positive_words, BLOCK_WORDS):
        block = load_block(among, word)
        for face in range(len(inner)):
            rank = tables.ranks[positive, face]
            if rank > inner[face]:
                nearer = tables.first_word[face] + (rank - 1) * len(tables.all_examples)
                block = block_and_not(block, load_block(tables.admitted, nearer + word))
        store_block(dominated, word, block)


@subroutine
def find_covered(tables: Tables, node: Node, work: Workspace) -> float:
    """Find what the inner boxes cover. Returns the cost of their false alarms, or infinity if infeasible."""
    covered, contained = work.covered, work.scratch[0]
    for word in range(0, len(covered), BLOCK_WORDS):
        store_block(covered, word, zero_block())
    for box in range(node.n_nonempty[0]):
        find_contained(tables, node.inner[box], work.offsets, contained)
        for word in range(0, tables.positive_words, BLOCK_WORDS):
            if not is_zero(block_and(load_block(contained, word), load_block(node.forbidden[box], word))):
                return np.inf
        for word in range(0, len(covered), BLOCK_WORDS):
            store_block(covered, word, block_or(load_block(covered, word), load_block(contained, word)))
    alarms = 0.0
    for word in range(tables.positive_words, len(covered)):
        work.uncharged[word] = tables.all_examples[word] & ~covered[word]
        if tables.min_weights[word] == tables.max_weights[word]:
            alarms += popcount(covered[word]) * tables.min_weights[word]
        else:
            alarms += word_weight(covered[word], tables.weights, word)
    return alarms


@subroutine
def find_candidates(tables: Tables, node: Node, work: Workspace, box: int) -> None:
    """Find the uncovered positives that a box can add without containing a forbidden one."""
    n_words, candidates, forbidden = tables.positive_words, work.candidates[box], node.forbidden[box]
    find_contained(tables, node.outer[box], work.offsets, candidates[:n_words])
    branched_out, dominated, listed = work.scratch[0], work.scratch[1], work.members[box]
    for word in range(n_words):
        branched_out[word] = candidates[word] & node.branched_out[box, word]
        candidates[word] &= ~(work.covered[word] | forbidden[word])
    if box < node.n_nonempty[0]:
        for position in range(list_members(branched_out, n_words, listed)):
            find_dominated(tables, node.inner[box], as_int(listed[position]), candidates, dominated)
            for word in range(0, n_words, BLOCK_WORDS):
                store_block(
                    candidates, word, block_and_not(load_block(candidates, word), load_block(dominated, word))
                )
    work.n_members[box] = list_members(candidates, n_words, listed)


@subroutine
def tighten_outer_box(tables: Tables, parameters: Parameters, node: Node, work: Workspace, box: int) -> None:
    """Shrink the outer box to the hull of its candidates, and list the blocks of negatives still in it.

    A larger box would gain no positive. But an open face saves a condition, so where conditions count, faces
    that may still be open are left alone.
    """
    inner, outer, candidates = node.inner[box], node.outer[box], work.candidates[box]
    n_words = len(candidates)
    for group in range(len(tables.group_start) - 1):
        lead = tables.group_start[group]
        if parameters.counts_conditions and outer[lead] == tables.max_extent[lead]:
            continue
        for face in range(lead, tables.group_start[group + 1]):
            while outer[face] > inner[face]:
                nearer, beyond = tables.first_word[face] + (outer[face] - 1) * n_words, zero_block()
                for word in range(0, tables.positive_words, BLOCK_WORDS):
                    beyond = block_or(
                        beyond,
                        block_and_not(
                            load_block(candidates, word), load_block(tables.admitted, nearer + word)
                        ),
                    )
                if not is_zero(beyond):
                    break
                outer[face] -= 1
    contained, count = work.scratch[0], 0
    find_contained(tables, outer, work.offsets, contained)
    for word in range(tables.positive_words, n_words, BLOCK_WORDS):
        block = block_and_not(load_block(contained, word), load_block(work.covered, word))
        store_block(candidates, word, block)
        work.blocks[box, count] = word
        count += not is_zero(block)
    work.n_blocks[box] = count


@subroutine
def uncovered_weight(tables: Tables, work: Workspace, n_boxes: int) -> tuple[float, float]:
    """The weight of the uncovered positives that no box can add, and of those that some box can.

    The latter are listed in ``work.members[-1]``. Only the first `n_boxes` boxes count.
    """
    undecided, missed, undecided_weight = work.scratch[0], 0.0, 0.0
    for word in range(tables.positive_words):
        undecided[word] = 0
        for box in range(n_boxes):
            undecided[word] |= work.candidates[box, word]
        missed += word_weight(
            tables.all_examples[word] & ~(work.covered[word] | undecided[word]), tables.weights, word
        )
        undecided_weight += word_weight(undecided[word], tables.weights, word)
    work.n_members[-1] = list_members(undecided, tables.positive_words, work.members[-1])
    return missed, undecided_weight


@subroutine
def add_positive(tables: Tables, node: Node, box: int, positive: int) -> None:
    """Grow an inner box, which may be the first empty one, to contain a positive."""
    node.n_nonempty[0] = max(node.n_nonempty[0], box + 1)
    for face in range(node.inner.shape[1]):
        node.inner[box, face] = max(node.inner[box, face], tables.ranks[positive, face])
