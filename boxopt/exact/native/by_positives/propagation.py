"""Constraint propagation: what a node's inner boxes cover, and what each box may still add."""

import numpy as np

from boxopt.exact.native.by_positives.arrays import Integers, Node, Parameters, Tables, Workspace
from boxopt.exact.native.by_positives.bitsets import intersect, list_members, word_weight
from boxopt.geometry.grid import Codes
from boxopt.runtime.jit import (
    BLOCK_WORDS,
    Bits,
    as_int,
    block_and,
    block_and_not,
    block_or,
    is_zero,
    load_block,
    popcount,
    store_block,
    subroutine,
    zero_block,
)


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
