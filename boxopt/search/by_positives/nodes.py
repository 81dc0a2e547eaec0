"""A node of the search: what its inner boxes imply, and its lower bounds.

A bitset of examples is a row of words: the positives' blocks first, and then the negatives'.

Adding a positive to a box also adds some negatives, its induced negatives. So a positive costs at least the
lesser of its own weight and the weight of its induced negatives in the cheapest box. These costs add up if no
negative is charged twice. That is a packing problem, solved greedily: each positive gets a dual value, and is
charged just enough of its induced negatives in each box to cover that value. Finding them is most of a node's
work. But a branch changes at most one inner box, so the last few results are cached.

A group of faces is open, closed (and its cost counted), or undecided. A negative that only undecided groups
exclude is a false alarm unless one of those groups is closed. For a forbidden positive, one must be closed.
This is a facility location problem, with the groups as facilities and those examples as clients. Dual ascent
gives the bound.
"""

import math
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
    copy,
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
from boxopt.search.bitsets import Ints, has_bit
from boxopt.search.grid import Codes

Fractions = NDArray[np.float32]


class Tables(NamedTuple):
    """The problem's data, which no kernel changes. False alarms are measured as their cost, c·FP."""

    admitted: Bits  # flat: the bitset that a face admits at each extent, from `first_word[face]`
    first_word: Ints  # (n_faces,)
    max_extent: Codes  # (n_faces,)
    group_start: Codes  # (n_groups + 1,): each group's lead face
    rivals: Ints  # (n_groups,): as in `Columns`, or empty if there are none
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
    box_cost: float
    condition_cost: float
    max_conditions: int
    counts_conditions: bool
    limits: Matrix[Floats]  # rows (a, b, limit) of a·misses + b·false alarms ≤ limit
    max_missed: float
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


class InducedSets(NamedTuple):
    """The negatives that each candidate would add to a box, cached for the last few inner boxes."""

    inner: Matrix[Codes]  # (n_entries, n_faces)
    candidates: Matrix[Bits]  # (n_entries, n_words): the box's candidates when the entry was made
    blocks: Matrix[Ints]  # (n_entries, n_words / 8): as in `Workspace`
    n_blocks: Codes  # (n_entries,)
    negatives: Cube[Bits]  # (n_entries, n_positives, n_words): packed in the order of `blocks`
    costs: Matrix[Floats]  # (n_entries, n_positives)
    last_use: Ints  # (n_entries,)
    entry_of: Ints  # (n_boxes,): each box's entry at the current node


class Workspace(NamedTuple):
    """What one thread computes about its current node."""

    covered: Bits  # (n_words,): by the inner boxes
    uncharged: Bits  # (n_words,): negatives that the bound has not yet counted
    scratch: Matrix[Bits]  # (4, n_words)
    candidates: Matrix[Bits]  # (n_boxes, n_words): the uncovered examples that each box may still add
    # (n_boxes + 1, n_positives): the positive candidates, listed; the last row is their union
    members: Matrix[Codes]
    n_members: Codes  # (n_boxes + 1,)
    blocks: Matrix[Ints]  # (n_boxes, n_words / 8): the first word of each block with a negative candidate
    n_blocks: Codes  # (n_boxes,)
    induced: InducedSets
    induced_costs: Matrix[Floats]  # (n_boxes, n_positives): infinite for a positive that is not a candidate
    distances: Matrix[Fractions]  # (n_boxes, n_positives)
    duals: Floats  # (n_positives,): what each positive contributes to the bound
    gains: Floats  # (n_positives,): by how much forbidding each would raise the bound
    scores: Floats  # (n_positives,)
    queue: Codes  # (n_buckets + n_positives,): a bucket queue of linked lists, heads first
    offsets: Ints  # (n_faces,)
    # (n_groups, n_words): the examples that pass each undecided group at its inner extent
    passing: Matrix[Bits]
    undecided: Codes  # (n_groups,)
    # (n_boxes, n_groups): the cost of closing a group, less what the bound has counted
    reduced_costs: Matrix[Floats]


N_BUCKETS = 64
_END = -1
_ROUNDING = 1 - 1e-12


@subroutine
def is_open(tables: Tables, extents: Codes, group: int) -> bool:
    """A group is closed if it is not open in the outer box, and undecided if it is open only there."""
    lead = tables.group_start[group]
    return extents[lead] == tables.max_extent[lead]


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
def intersect(admitted: Bits, offsets: Ints, n_offsets: int, start: Bits, result: Bits) -> None:
    """Write to `result` the members of `start` that are in every bitset at these offsets."""
    for word in range(0, len(result), BLOCK_WORDS):
        block = load_block(start, word)
        for position in range(n_offsets):
            block = block & load_block(admitted, offsets[position] + word)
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
        both = load_block(negatives, position * BLOCK_WORDS) & load_block(among, word)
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
    copy(inner, cache.inner[entry])
    copy(candidates, cache.candidates[entry])
    copy(blocks[:n_blocks], cache.blocks[entry])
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
                block = block & load_block(admitted, offset + word)
            store_block(negatives, position * BLOCK_WORDS, block)
            sums = add_popcounts(sums, block, min_weights, word)
        cache.costs[entry, positive] = total_of(sums)


@subroutine
def find_contained(tables: Tables, extents: Codes, offsets: Ints, contained: Bits) -> None:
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
                block = block & ~load_block(tables.admitted, nearer + word)
        store_block(dominated, word, block)


@subroutine
def find_covered(tables: Tables, node: Node, work: Workspace) -> float:
    """Find what the inner boxes cover. Returns the cost of their false alarms, or infinity if infeasible."""
    covered, contained = work.covered, work.scratch[0]
    covered.fill(0)
    for box in range(node.n_nonempty[0]):
        find_contained(tables, node.inner[box], work.offsets, contained)
        for word in range(0, tables.positive_words, BLOCK_WORDS):
            if not is_zero(load_block(contained, word) & load_block(node.forbidden[box], word)):
                return np.inf
        for word in range(0, len(covered), BLOCK_WORDS):
            store_block(covered, word, load_block(covered, word) | load_block(contained, word))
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
    near_forbidden, dominated, listed = work.scratch[0], work.scratch[1], work.members[box]
    for word in range(n_words):
        near_forbidden[word] = candidates[word] & forbidden[word]
        candidates[word] &= ~(work.covered[word] | forbidden[word])
    if box < node.n_nonempty[0]:
        for position in range(list_members(near_forbidden, n_words, listed)):
            find_dominated(tables, node.inner[box], as_int(listed[position]), candidates, dominated)
            for word in range(0, n_words, BLOCK_WORDS):
                rest = load_block(candidates, word) & ~load_block(dominated, word)
                store_block(candidates, word, rest)
    work.n_members[box] = list_members(candidates, n_words, listed)


@subroutine
def tighten_outer_box(tables: Tables, node: Node, work: Workspace, box: int) -> None:
    """Shrink the outer box to the hull of its candidates, and list the blocks of negatives still in it.

    A larger box would gain no positive. But an open face saves a condition, so where conditions count, faces
    that may still be open are left alone.
    """
    inner, outer, candidates = node.inner[box], node.outer[box], work.candidates[box]
    n_words = len(candidates)
    for group in range(len(tables.group_start) - 1):
        if tables.counts_conditions and is_open(tables, outer, group):
            continue
        for face in range(tables.group_start[group], tables.group_start[group + 1]):
            while outer[face] > inner[face]:
                nearer, beyond = tables.first_word[face] + (outer[face] - 1) * n_words, zero_block()
                for word in range(0, tables.positive_words, BLOCK_WORDS):
                    held = load_block(tables.admitted, nearer + word)
                    beyond = beyond | load_block(candidates, word) & ~held
                if not is_zero(beyond):
                    break
                outer[face] -= 1
    contained, count = work.scratch[0], 0
    find_contained(tables, outer, work.offsets, contained)
    for word in range(tables.positive_words, n_words, BLOCK_WORDS):
        block = load_block(contained, word) & ~load_block(work.covered, word)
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
        out_of_reach = tables.all_examples[word] & ~(work.covered[word] | undecided[word])
        missed += word_weight(out_of_reach, tables.weights, word)
        undecided_weight += word_weight(undecided[word], tables.weights, word)
    work.n_members[-1] = list_members(undecided, tables.positive_words, work.members[-1])
    return missed, undecided_weight


@subroutine
def add_positive(tables: Tables, node: Node, box: int, positive: int) -> None:
    """Grow an inner box, which may be the first empty one, to contain a positive."""
    node.n_nonempty[0] = max(node.n_nonempty[0], box + 1)
    for face in range(node.inner.shape[1]):
        node.inner[box, face] = max(node.inner[box, face], tables.ranks[positive, face])


@subroutine
def bucket_sort_by_cost(node: Node, work: Workspace, n_boxes: int) -> None:
    """Sort the positives that no box can add for free into buckets of rising induced cost.

    A small set of induced negatives goes first, since a large one that overlaps it has others to charge.
    """
    queue, min_costs, max_cost = work.queue, work.scores, 0.0
    queue[:N_BUCKETS].fill(_END)
    n_nonempty, members = node.n_nonempty[0], work.members[-1, : work.n_members[-1]]
    for positive in members:
        cost = np.inf
        if n_nonempty < n_boxes and has_bit(work.candidates[n_nonempty], 0, as_int(positive)):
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
        if is_zero(load_block(induced, position * BLOCK_WORDS) & load_block(uncharged, first)):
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
def fix_by_reduced_cost(tables: Tables, node: Node, work: Workspace, slack: float, max_cost: float) -> bool:
    """Forbid each positive whose induced negatives exceed `max_cost`, or, if uncharged, use up the slack.

    Afterwards `induced_costs` holds these reduced costs.
    """
    has_forbidden = False
    for box in range(node.n_nonempty[0]):
        costs = work.induced_costs[box]
        for positive in work.members[box, : work.n_members[box]]:
            exceeds_limit = costs[positive] > max_cost
            if 0 < costs[positive] <= max_cost:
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
            fixed += count * (not is_open(tables, node.outer[box], group))
            current += count * (not is_open(tables, node.inner[box], group))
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
        inner, outer = node.inner[box], node.outer[box]
        for group, number in enumerate(tables.rivals):
            for other in range(len(tables.rivals) if number and not is_open(tables, inner, group) else 0):
                if tables.rivals[other] == -number and not is_open(tables, inner, other):
                    if is_open(tables, outer, group):
                        has_rivals |= is_open(tables, outer, other)
                    else:
                        open_group(tables, node, box, other)
    return has_rivals


@subroutine
def _find_undecided(tables: Tables, node: Node, work: Workspace, box: int, unit_cost: float) -> int:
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
def _count_failed_groups(work: Workspace, n_undecided: int) -> None:
    """Leave in ``work.scratch[n]`` the clients that fail at most n undecided groups, for n from 1 to 3."""
    for word in range(0, work.scratch.shape[1], BLOCK_WORDS):
        clients = load_block(work.scratch[0], word)
        once, twice, thrice, more = zero_block(), zero_block(), zero_block(), zero_block()
        for position in range(n_undecided):
            failing = clients & ~load_block(work.passing[position], word)
            more = more | thrice & failing
            thrice = thrice | twice & failing
            twice, once = twice | once & failing, once | failing
        store_block(work.scratch[1], word, clients & ~twice)
        store_block(work.scratch[2], word, clients & ~thrice)
        store_block(work.scratch[3], word, clients & ~more)


@subroutine
def _raise_duals(tables: Tables, work: Workspace, box: int, n_undecided: int, row: int, word: int) -> float:
    """Raise the duals of the clients in ``work.scratch[row, word]``, and return the total increase.

    Each increase comes off the reduced cost of every group that excludes the client.
    """
    clients, chosen = work.scratch[0], work.scratch[row, word]
    reduced_costs, total = work.reduced_costs[box], 0.0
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
                        passed = load_block(work.passing[position], block)
                        store_block(clients, block, load_block(clients, block) & passed)
    return total


@subroutine
def dual_ascent(tables: Tables, node: Node, work: Workspace, box: int, unit_cost: float) -> float:
    """A lower bound on what a box's undecided groups add to the loss. Clients that fail few go first."""
    n_undecided = _find_undecided(tables, node, work, box, unit_cost)
    _count_failed_groups(work, n_undecided)
    total, clients = 0.0, work.scratch[0]
    for word in range(tables.positive_words):
        if work.scratch[_MAX_GROUPS_FOR_A_POSITIVE, word]:
            total += _raise_duals(tables, work, box, n_undecided, as_int(_MAX_GROUPS_FOR_A_POSITIVE), word)
    for row in (1, 2, 3, 0):
        for word in range(tables.positive_words, len(clients)):
            if work.scratch[row, word] & clients[word]:
                total += _raise_duals(tables, work, box, n_undecided, row, word)
    return total


@subroutine
def fix_faces_by_reduced_cost(tables: Tables, node: Node, work: Workspace, slack: float, spare: int) -> bool:
    """Open each undecided group that would use up the slack, or exceed the `spare` conditions, if closed."""
    has_opened = False
    for box in range(node.n_nonempty[0]):
        for group in range(len(tables.group_start) - 1):
            if is_open(tables, node.outer[box], group) and not is_open(tables, node.inner[box], group):
                size = group_size(tables.group_start, node.inner[box], group)
                if work.reduced_costs[box, group] >= slack or size > spare:
                    open_group(tables, node, box, group)
                    has_opened = True
    return has_opened
