"""The lower bounds at a node: from the undecided positives, and from the cost of conditions.

Adding a positive to a box also adds some negatives, its induced negatives. So a positive costs at least the
lesser of its own weight and the weight of its induced negatives in the cheapest box. These costs add up if no
negative is charged twice. That is a packing problem, solved greedily: each positive gets a dual value, and is
charged just enough of its induced negatives in each box to cover that value.

A group of faces is open, closed (and its cost counted), or undecided. A negative that only undecided groups
exclude is a false alarm unless one of those groups is closed. For a forbidden positive, one must be closed.
This is a facility location problem, with the groups as facilities and those examples as clients. Dual ascent
gives the bound.
"""

import math

import numpy as np

from boxopt.runtime.jit import (
    BLOCK_WORDS,
    WORD_BITS,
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
    trailing_zeros,
    weighted_popcount,
    zero_block,
)
from boxopt.search.by_positives.nodes import (
    N_BUCKETS,
    Node,
    Parameters,
    Tables,
    Workspace,
    induced_weight,
    intersect,
    lowest_bits,
)
from boxopt.search.grid import Codes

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


_MAX_GROUPS_FOR_A_POSITIVE = 2


@subroutine
def group_size(group_start: Codes, inner: Codes, group: int) -> int:
    """The number of conditions if the group is closed now: one for a face, or one for each level."""
    count = 0
    for face in range(group_start[group] + 1, group_start[group + 1]):
        count += inner[face]
    return max(1, count)


@subroutine
def count_conditions(tables: Tables, node: Node) -> tuple[int, int]:
    """Count the conditions of the closed groups, and those of the inner boxes. Both are −1 if infeasible."""
    fixed, current = 0, 0
    for box in range(node.n_nonempty[0]):
        for group in range(len(tables.group_start) - 1):
            lead = tables.group_start[group]
            if node.inner[box, lead] > node.outer[box, lead]:
                return -1, -1
            count = group_size(tables.group_start, node.inner[box], group)
            fixed += count * (node.outer[box, lead] < tables.max_extent[lead])
            current += count * (node.inner[box, lead] < tables.max_extent[lead])
    return fixed, current


@subroutine
def open_group(tables: Tables, node: Node, box: int, group: int) -> None:
    for face in range(tables.group_start[group], tables.group_start[group + 1]):
        node.inner[box, face] = tables.max_extent[face]


@subroutine
def open_rivals(tables: Tables, node: Node) -> bool:
    """Open the rivals of each closed group. Returns whether an inner box still has two rivals undecided."""
    has_rivals = False
    for box in range(node.n_nonempty[0]):
        for group, number in enumerate(tables.rivals):
            lead = tables.group_start[group]
            for other in range(
                len(tables.rivals) if number and node.inner[box, lead] < tables.max_extent[lead] else 0
            ):
                other_lead = tables.group_start[other]
                if (
                    tables.rivals[other] != -number
                    or node.inner[box, other_lead] == tables.max_extent[other_lead]
                ):
                    continue
                if node.outer[box, lead] < tables.max_extent[lead]:
                    open_group(tables, node, box, other)
                else:
                    has_rivals |= node.outer[box, other_lead] == tables.max_extent[other_lead]
    return has_rivals


@subroutine
def find_undecided(tables: Tables, node: Node, work: Workspace, box: int, unit_cost: float) -> int:
    """List a box's undecided groups and the examples that pass each, and return their number.

    The clients, which pass every closed group, are left in ``work.scratch[0]``.
    """
    inner, offsets, n_undecided, clients = node.inner[box], work.offsets, 0, work.scratch[0]
    for word in range(len(clients)):
        clients[word] = node.forbidden[box, word] if word < tables.positive_words else work.uncharged[word]
    for group in range(len(tables.group_start) - 1):
        lead, n_faces = tables.group_start[group], tables.group_start[group + 1] - tables.group_start[group]
        work.reduced_costs[box, group] = 0.0
        if inner[lead] == tables.max_extent[lead]:
            continue
        for face in range(lead, lead + n_faces):
            offsets[face - lead] = tables.first_word[face] + inner[face] * len(clients)
        if node.outer[box, lead] < tables.max_extent[lead]:
            intersect(tables.admitted, offsets, n_faces, clients, clients)
        else:
            intersect(tables.admitted, offsets, n_faces, tables.all_examples, work.passing[n_undecided])
            work.reduced_costs[box, group] = unit_cost * group_size(tables.group_start, inner, group)
            work.undecided[n_undecided] = group
            n_undecided += 1
    return n_undecided


@subroutine
def open_unprofitable_groups(
    tables: Tables, parameters: Parameters, node: Node, work: Workspace, box: int, n_undecided: int
) -> bool:
    """Open each group that costs at least as much as the negatives that it could exclude."""
    has_opened = False
    for position in range(n_undecided):
        group, excluded = as_int(work.undecided[position]), 0.0
        cost = (
            0.0
            if parameters.limits_alarms
            else parameters.condition_cost * group_size(tables.group_start, node.inner[box], group)
        )
        for word in work.blocks[box, : work.n_blocks[box]]:
            failing = block_and_not(
                load_block(work.candidates[box], word), load_block(work.passing[position], word)
            )
            excluded += weighted_popcount(failing, tables.max_weights, word)
        if excluded <= cost:
            open_group(tables, node, box, group)
            has_opened = True
    return has_opened


@subroutine
def count_failed_groups(work: Workspace, n_undecided: int) -> None:
    """Leave in ``work.scratch[n]`` the clients that fail at most n undecided groups, for n from 1 to 3."""
    for word in range(0, work.scratch.shape[1], BLOCK_WORDS):
        clients = load_block(work.scratch[0], word)
        once, twice, thrice, more = zero_block(), zero_block(), zero_block(), zero_block()
        for position in range(n_undecided):
            failing = block_and_not(clients, load_block(work.passing[position], word))
            more = block_or(more, block_and(thrice, failing))
            thrice = block_or(thrice, block_and(twice, failing))
            twice, once = block_or(twice, block_and(once, failing)), block_or(once, failing)
        store_block(work.scratch[1], word, block_and_not(clients, twice))
        store_block(work.scratch[2], word, block_and_not(clients, thrice))
        store_block(work.scratch[3], word, block_and_not(clients, more))


@subroutine
def close_forced_groups(tables: Tables, node: Node, work: Workspace, box: int, n_undecided: int) -> bool:
    """Close each group that is the only one to exclude some forbidden positive."""
    has_closed = False
    for word in range(tables.positive_words):
        if not work.scratch[1, word]:
            continue
        for position in range(n_undecided):
            failing = work.scratch[1, word] & ~work.passing[position, word]
            lead = tables.group_start[work.undecided[position]]
            while failing:
                rank = tables.ranks[word * WORD_BITS + trailing_zeros(failing), lead]
                # A category's lead face closes at 0, whatever the rank.
                node.outer[box, lead] = min(node.outer[box, lead], max(0, rank - 1))
                failing &= failing - np.uint64(1)
                has_closed = True
    return has_closed


@subroutine
def _raise_duals(
    tables: Tables, work: Workspace, box: int, n_undecided: int, word: int, chosen: np.uint64
) -> float:
    """Raise the duals of the chosen clients in one word, and return the total increase.

    Each increase comes off the reduced cost of every group that excludes the client.
    """
    clients, reduced_costs, total = work.scratch[0], work.reduced_costs[box], 0.0
    while chosen & clients[word]:
        same_groups, increase = chosen & clients[word], np.inf
        first = bit_mask(trailing_zeros(same_groups))
        for position in range(n_undecided):
            passing = work.passing[position, word]
            same_groups &= passing if passing & first else ~passing
            increase = increase if passing & first else min(increase, reduced_costs[work.undecided[position]])
        if word >= tables.positive_words:
            same_groups = lowest_bits(same_groups, increase / tables.min_weights[word])
            increase = min(increase, popcount(same_groups) * tables.min_weights[word])
            work.uncharged[word] &= ~same_groups
        clients[word] &= ~same_groups
        total += increase
        for position in range(n_undecided):
            if not work.passing[position, word] & first:
                reduced_costs[work.undecided[position]] -= increase
                if reduced_costs[work.undecided[position]] <= 0:
                    for block in range(0, len(clients), BLOCK_WORDS):
                        store_block(
                            clients,
                            block,
                            block_and(load_block(clients, block), load_block(work.passing[position], block)),
                        )
    return total


@subroutine
def dual_ascent(tables: Tables, work: Workspace, box: int, n_undecided: int) -> float:
    """A lower bound on what the clients add to the loss. Those that fail few groups go first."""
    total, clients = 0.0, work.scratch[0]
    for word in range(tables.positive_words):
        if work.scratch[_MAX_GROUPS_FOR_A_POSITIVE, word]:
            total += _raise_duals(
                tables, work, box, n_undecided, word, work.scratch[_MAX_GROUPS_FOR_A_POSITIVE, word]
            )
    for row in (1, 2, 3, 0):
        for word in range(tables.positive_words, len(clients)):
            if work.scratch[row, word] & clients[word]:
                total += _raise_duals(tables, work, box, n_undecided, word, work.scratch[row, word])
    return total


@subroutine
def fix_faces_by_reduced_cost(
    tables: Tables, node: Node, work: Workspace, slack: float, spare_conditions: int
) -> bool:
    """Open each undecided group that would use up the slack, or exceed the cap on conditions, if closed."""
    has_opened = False
    for box in range(node.n_nonempty[0]):
        for group in range(len(tables.group_start) - 1):
            lead = tables.group_start[group]
            is_undecided = node.inner[box, lead] < tables.max_extent[lead] == node.outer[box, lead]
            if is_undecided and (
                work.reduced_costs[box, group] >= slack
                or group_size(tables.group_start, node.inner[box], group) > spare_conditions
            ):
                open_group(tables, node, box, group)
                has_opened = True
    return has_opened
