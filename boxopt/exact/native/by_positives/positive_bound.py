"""The lower bound from undecided positives.

Adding a positive to a box also adds some negatives, its induced negatives. So a positive costs at least the
lesser of its own weight and the weight of its induced negatives in the cheapest box. These costs add up if no
negative is charged twice. That is a packing problem, solved greedily: each positive gets a dual value, and is
charged just enough of its induced negatives in each box to cover that value.
"""

import math

import numpy as np

from boxopt.exact.native.by_positives.arrays import N_BUCKETS, Node, Tables, Workspace
from boxopt.exact.native.by_positives.bitsets import lowest_bits
from boxopt.exact.native.by_positives.induced import induced_weight
from boxopt.runtime.jit import (
    BLOCK_WORDS,
    as_int,
    bit_mask,
    block_and,
    is_zero,
    load_block,
    popcount,
    store_block,
    subroutine,
    zero_block,
)

_END = -1
_ROUNDING = 1 - 1e-12


@subroutine
def bucket_sort_by_cost(node: Node, work: Workspace, n_boxes: int) -> None:
    """Sort the positives that no box can add for free into buckets of rising induced cost.

    A small set of induced negatives goes first, since a large one that overlaps it has others to charge.
    """
    queue, min_costs, max_cost = work.queue, work.scores, 0.0
    for bucket in range(N_BUCKETS):
        queue[bucket] = _END
    n_nonempty, members = node.n_nonempty[0], work.members[-1, : work.n_members[-1]]
    for positive in members:
        cost = np.inf
        if n_nonempty < n_boxes and work.candidates[n_nonempty, positive >> 6] & bit_mask(positive):
            cost = 0.0
        for box in range(n_nonempty):
            cost = min(cost, work.induced_costs[box, positive])
        min_costs[positive], work.duals[positive], max_cost = cost, 0.0, max(max_cost, cost)
    for positive in members:
        if min_costs[positive] > 0:
            bucket = int((N_BUCKETS - 1) * math.sqrt(min_costs[positive] / max_cost))
            queue[N_BUCKETS + positive], queue[bucket] = queue[bucket], positive


@subroutine
def _charge_negatives(tables: Tables, work: Workspace, box: int, positive: int, amount: float) -> None:
    """Charge `amount` to a positive's induced negatives in one box.

    Those that it has already charged for another box count first.
    """
    entry = work.induced.entry_of[box]
    induced, blocks = work.induced.negatives[entry, positive], work.induced.blocks[entry]
    charged, uncharged = work.scratch[0], work.uncharged
    if box > 0:
        amount -= induced_weight(tables, work, box, positive, charged)
    for position in range(work.induced.n_blocks[entry]):
        if amount <= 0:
            return
        first = blocks[position]
        if is_zero(block_and(load_block(induced, position * BLOCK_WORDS), load_block(uncharged, first))):
            continue
        for word in range(first, first + BLOCK_WORDS):
            chosen = induced[position * BLOCK_WORDS + word - first] & uncharged[word]
            weight = popcount(chosen) * tables.min_weights[word]
            if weight > amount:
                chosen = lowest_bits(chosen, amount / tables.min_weights[word])
            uncharged[word] ^= chosen
            charged[word] |= chosen
            amount -= weight
            if amount <= 0:
                return


@subroutine
def greedy_packing(tables: Tables, node: Node, work: Workspace, limit: float) -> float:
    """A lower bound on what the queued positives add to the loss. Stops early once it reaches `limit`."""
    total, charged = 0.0, work.scratch[0]
    for bucket in range(N_BUCKETS):
        positive = as_int(work.queue[bucket])
        while positive != _END and total < limit:
            dual = tables.weights[positive]
            for box in range(node.n_nonempty[0]):
                if dual > 0 and work.induced_costs[box, positive] < np.inf:
                    dual = min(dual, induced_weight(tables, work, as_int(box), positive, work.uncharged))
            if dual > 0:
                total += dual
                work.duals[positive] = dual
                for word in range(tables.positive_words, len(charged), BLOCK_WORDS):
                    store_block(charged, word, zero_block())
                for box in range(node.n_nonempty[0]):
                    if work.induced_costs[box, positive] < np.inf:
                        _charge_negatives(tables, work, as_int(box), positive, dual * _ROUNDING)
            positive = as_int(work.queue[N_BUCKETS + positive])
    return total


@subroutine
def fix_by_reduced_cost(
    tables: Tables, node: Node, work: Workspace, slack: float, max_induced_cost: float
) -> bool:
    """Forbid each positive whose uncharged induced negatives would use up the slack.

    Afterwards `induced_costs` holds these reduced costs.
    """
    has_forbidden = False
    for box in range(node.n_nonempty[0]):
        costs = work.induced_costs[box]
        for positive in work.members[box, : work.n_members[box]]:
            exceeds_limit = costs[positive] > max_induced_cost
            if 0 < costs[positive] <= max_induced_cost:
                costs[positive] = induced_weight(tables, work, as_int(box), as_int(positive), work.uncharged)
            if exceeds_limit or costs[positive] >= slack:
                costs[positive], has_forbidden = np.inf, True
                node.forbidden[box, positive >> 6] |= bit_mask(positive)
                work.candidates[box, positive >> 6] &= ~bit_mask(positive)
    return has_forbidden
