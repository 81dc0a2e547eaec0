"""The bound from undecided positives.

Each is either missed, or taken by some box, which drags negatives in with it. So it costs at least the
lesser of its weight and its cheapest drag. Costs add up so long as no negative is charged for twice: each
positive spends just enough negatives, from each box's drag, to pay its part.
"""

import math

import numpy as np

from boxopt.exact.native.blocks import (
    BLOCK_WORDS,
    bit,
    both,
    count_bits,
    is_empty,
    load,
    nothing,
    store,
    weigh,
)
from boxopt.exact.native.layout import N_BUCKETS, Node, Tables, Work
from boxopt.exact.native.sets import lowest_bits, weigh_drag
from boxopt.runtime.jit import as_int, subroutine

_END = -1
_ROUNDING = 1 - 1e-12


@subroutine
def find_drags(tables: Tables, node: Node, work: Work, box: int) -> None:
    """For each of a box's candidates, the negatives that taking it would add."""
    inner, outer, offsets = node.inner[box], node.outer[box], work.offsets
    admitted, first_word, word_weights = tables.admitted, tables.first_word, tables.word_weights
    candidates, blocks, costs = work.candidates[box], work.blocks[box], work.drag_costs[box]
    for member in range(work.n_members[-1]):
        costs[work.members[-1, member]] = np.inf
    for member in range(work.n_members[box]):
        positive = work.members[box, member]
        depths, drag, n_offsets = tables.depths[positive], work.drags[box, positive], np.uint64(0)
        for side in range(len(inner)):
            reach = depths[side] if depths[side] > inner[side] else inner[side]
            offsets[n_offsets] = first_word[side] + reach * len(candidates)
            n_offsets += np.uint64(reach < outer[side])
        cost = 0.0
        for position in range(work.n_blocks[box]):
            word = blocks[position]
            block = load(candidates, word)
            for offset in offsets[:n_offsets]:
                block = both(block, load(admitted, offset + word))
            store(drag, position * BLOCK_WORDS, block)
            cost += weigh(block, word_weights, word)
        costs[positive] = cost


@subroutine
def queue_by_cost(node: Node, work: Work, n_boxes: int) -> None:
    """Sort the positives that no box takes for free, roughly, into buckets of rising cost.

    A small drag goes first, since a large one that overlaps it has other negatives to spend.
    """
    queue, cheapest, dearest = work.queue, work.scores, 0.0
    for bucket in range(N_BUCKETS):
        queue[bucket] = _END
    n_seeded, members = node.n_seeded[0], work.members[-1, : work.n_members[-1]]
    for positive in members:
        cost = np.inf
        if n_seeded < n_boxes and work.candidates[n_seeded, positive >> 6] & bit(positive):
            cost = 0.0
        for box in range(n_seeded):
            cost = min(cost, work.drag_costs[box, positive])
        cheapest[positive], work.paid[positive], dearest = cost, 0.0, max(dearest, cost)
    for positive in members:
        if cheapest[positive] > 0:
            bucket = int((N_BUCKETS - 1) * math.sqrt(cheapest[positive] / dearest))
            queue[N_BUCKETS + positive], queue[bucket] = queue[bucket], positive


@subroutine
def _spend(tables: Tables, work: Work, box: int, positive: int, amount: float) -> None:
    """Spend negatives of one drag, counting first those that this positive has spent for other boxes."""
    drag, blocks, spent, unspent = work.drags[box, positive], work.blocks[box], work.scratch[0], work.unspent
    if box > 0:
        amount -= weigh_drag(drag, blocks, work.n_blocks[box], spent, tables.word_weights)
    for position in range(work.n_blocks[box]):
        if amount <= 0:
            return
        first = blocks[position]
        if is_empty(both(load(drag, position * BLOCK_WORDS), load(unspent, first))):
            continue
        for word in range(first, first + BLOCK_WORDS):
            chosen = drag[position * BLOCK_WORDS + word - first] & unspent[word]
            worth = count_bits(chosen) * tables.word_weights[word]
            if worth > amount:
                chosen = lowest_bits(chosen, amount / tables.word_weights[word])
            unspent[word] ^= chosen
            spent[word] |= chosen
            amount -= worth
            if amount <= 0:
                return


@subroutine
def pack(tables: Tables, node: Node, work: Work, enough: float) -> float:
    """What the queued positives must add to the loss. Stops early once that is `enough`."""
    total, spent = 0.0, work.scratch[0]
    for bucket in range(N_BUCKETS):
        positive = as_int(work.queue[bucket])
        while positive != _END and total < enough:
            part = tables.weights[positive]
            for box in range(node.n_seeded[0]):
                if part > 0 and work.drag_costs[box, positive] < np.inf:
                    drag, blocks, n_blocks = work.drags[box, positive], work.blocks[box], work.n_blocks[box]
                    part = min(part, weigh_drag(drag, blocks, n_blocks, work.unspent, tables.word_weights))
            if part > 0:
                total += part
                work.paid[positive] = part
                for word in range(tables.positive_words, len(spent), BLOCK_WORDS):
                    store(spent, word, nothing())
                for box in range(node.n_seeded[0]):
                    if work.drag_costs[box, positive] < np.inf:
                        _spend(tables, work, as_int(box), positive, part * _ROUNDING)
            positive = as_int(work.queue[N_BUCKETS + positive])
    return total


@subroutine
def bar_the_dear(tables: Tables, node: Node, work: Work, slack: float, most_drag: float) -> bool:
    """Bar each positive whose drag alone would use up the slack. Leaves the unspent part in `drag_costs`."""
    has_barred = False
    for box in range(node.n_seeded[0]):
        costs, blocks, n_blocks = work.drag_costs[box], work.blocks[box], work.n_blocks[box]
        for positive in work.members[box, : work.n_members[box]]:
            is_dear = costs[positive] > most_drag
            if 0 < costs[positive] <= most_drag:
                drag = work.drags[box, positive]
                costs[positive] = weigh_drag(drag, blocks, n_blocks, work.unspent, tables.word_weights)
            if is_dear or costs[positive] >= slack:
                costs[positive], has_barred = np.inf, True
                node.barred[box, positive >> 6] |= bit(positive)
                work.candidates[box, positive >> 6] &= ~bit(positive)
    return has_barred
