"""What a node has settled, and what each of its boxes may still take."""

import numpy as np

from boxopt.exact.native.blocks import (
    BLOCK_WORDS,
    Bits,
    both,
    count_bits,
    either,
    is_empty,
    load,
    nothing,
    store,
    without,
)
from boxopt.exact.native.layout import Integers, Node, Rules, Tables, Work
from boxopt.exact.native.sets import intersect, list_members, weigh_word
from boxopt.geometry.grid import Codes
from boxopt.runtime.jit import as_int, subroutine


@subroutine
def find_held(tables: Tables, reaches: Codes, offsets: Integers, held: Bits) -> None:
    """The examples in the box with these reaches, for as many words as `held` has."""
    for side in range(len(reaches)):
        offsets[side] = tables.first_word[side] + reaches[side] * len(tables.everyone)
    intersect(tables.admitted, offsets, len(reaches), tables.everyone, held)


@subroutine
def find_behind(tables: Tables, inner: Codes, positive: int, among: Bits, behind: Bits) -> None:
    """The positives in `among` that the box cannot take without taking this one."""
    for word in range(0, tables.positive_words, BLOCK_WORDS):
        block = load(among, word)
        for side in range(len(inner)):
            depth = tables.depths[positive, side]
            if depth > inner[side]:
                nearer = tables.first_word[side] + (depth - 1) * len(tables.everyone)
                block = without(block, load(tables.admitted, nearer + word))
        store(behind, word, block)


@subroutine
def cover(tables: Tables, node: Node, work: Work) -> float:
    """Find what the inner boxes hold. Returns their false alarms' cost, or infinity if the node is void."""
    covered, held = work.covered, work.scratch[0]
    for word in range(0, len(covered), BLOCK_WORDS):
        store(covered, word, nothing())
    for box in range(node.n_seeded[0]):
        find_held(tables, node.inner[box], work.offsets, held)
        for word in range(0, tables.positive_words, BLOCK_WORDS):
            if not is_empty(both(load(held, word), load(node.barred[box], word))):
                return np.inf
        for word in range(0, len(covered), BLOCK_WORDS):
            store(covered, word, either(load(covered, word), load(held, word)))
    alarms = 0.0
    for word in range(tables.positive_words, len(covered)):
        work.unspent[word] = tables.everyone[word] & ~covered[word]
        if tables.word_weights[word] == tables.greatest_weights[word]:
            alarms += count_bits(covered[word]) * tables.word_weights[word]
        else:
            alarms += weigh_word(covered[word], tables.weights, word)
    return alarms


@subroutine
def find_candidates(tables: Tables, node: Node, work: Work, box: int) -> None:
    """The uncovered positives that a box can take without taking a barred one."""
    n_words, candidates, barred = tables.positive_words, work.candidates[box], node.barred[box]
    find_held(tables, node.outer[box], work.offsets, candidates[:n_words])
    refused, behind, listed = work.scratch[0], work.scratch[1], work.members[box]
    for word in range(n_words):
        refused[word] = candidates[word] & node.refused[box, word]
        candidates[word] &= ~(work.covered[word] | barred[word])
    if box < node.n_seeded[0]:
        for position in range(list_members(refused, n_words, listed)):
            find_behind(tables, node.inner[box], as_int(listed[position]), candidates, behind)
            for word in range(0, n_words, BLOCK_WORDS):
                store(candidates, word, without(load(candidates, word), load(behind, word)))
    work.n_members[box] = list_members(candidates, n_words, listed)


@subroutine
def draw_in(tables: Tables, rules: Rules, node: Node, work: Work, box: int) -> None:
    """Draw the outer box in to the hull of its candidates, and list the blocks with negatives still in it.

    Reaching further gains no positive. Where conditions count, it may gain an open face, so those stay.
    """
    inner, outer, candidates = node.inner[box], node.outer[box], work.candidates[box]
    n_words = len(candidates)
    for group in range(len(tables.first_side) - 1):
        gate = tables.first_side[group]
        if rules.counts_conditions and outer[gate] == tables.top[gate]:
            continue
        for side in range(gate, tables.first_side[group + 1]):
            while outer[side] > inner[side]:
                nearer, beyond = tables.first_word[side] + (outer[side] - 1) * n_words, nothing()
                for word in range(0, tables.positive_words, BLOCK_WORDS):
                    beyond = either(
                        beyond, without(load(candidates, word), load(tables.admitted, nearer + word))
                    )
                if not is_empty(beyond):
                    break
                outer[side] -= 1
    held, count = work.scratch[0], 0
    find_held(tables, outer, work.offsets, held)
    for word in range(tables.positive_words, n_words, BLOCK_WORDS):
        block = without(load(held, word), load(work.covered, word))
        store(candidates, word, block)
        work.blocks[box, count] = word
        count += not is_empty(block)
    work.n_blocks[box] = count


@subroutine
def weigh_uncovered(tables: Tables, work: Work, n_boxes: int) -> tuple[float, float]:
    """List the candidates of the first `n_boxes` boxes. Returns the weight lost, and the weight at stake."""
    undecided, lost, at_stake = work.scratch[0], 0.0, 0.0
    for word in range(tables.positive_words):
        undecided[word] = 0
        for box in range(n_boxes):
            undecided[word] |= work.candidates[box, word]
        lost += weigh_word(
            tables.everyone[word] & ~(work.covered[word] | undecided[word]), tables.weights, word
        )
        at_stake += weigh_word(undecided[word], tables.weights, word)
    work.n_members[-1] = list_members(undecided, tables.positive_words, work.members[-1])
    return lost, at_stake


@subroutine
def take(tables: Tables, node: Node, box: int, positive: int) -> None:
    """Grow a box, or seed the first empty one, to hold a positive."""
    node.n_seeded[0] = max(node.n_seeded[0], box + 1)
    for side in range(node.inner.shape[1]):
        node.inner[box, side] = max(node.inner[box, side], tables.depths[positive, side])
