"""The bound from conditions.

A group of sides is open, closed (and paid for), or undecided. A negative that only undecided groups keep
out is either flagged, or one of those groups is closed; a barred positive leaves only the second choice.
That is a facility location problem, and a greedy solution of its dual is the bound.
"""

import numpy as np

from boxopt.exact.native.blocks import (
    BLOCK_WORDS,
    WORD_BITS,
    bit,
    both,
    count_bits,
    either,
    load,
    lowest_bit,
    nothing,
    store,
    weigh,
    without,
)
from boxopt.exact.native.layout import Node, Rules, Tables, Work
from boxopt.exact.native.sets import intersect, lowest_bits
from boxopt.geometry.grid import Codes
from boxopt.runtime.jit import as_int, subroutine

_MAX_GROUPS_FOR_A_POSITIVE = 2


@subroutine
def size(first_side: Codes, inner: Codes, group: int) -> int:
    """The conditions that a group has if it is closed now: one face, or the levels admitted."""
    count = 0
    for side in range(first_side[group] + 1, first_side[group + 1]):
        count += inner[side]
    return max(1, count)


@subroutine
def count_conditions(tables: Tables, node: Node) -> tuple[int, int]:
    """The conditions that are certain, and those of the inner boxes as they stand. −1 if the node is void."""
    certain, standing = 0, 0
    for box in range(node.n_seeded[0]):
        for group in range(len(tables.first_side) - 1):
            gate = tables.first_side[group]
            if node.inner[box, gate] > node.outer[box, gate]:
                return -1, -1
            count = size(tables.first_side, node.inner[box], group)
            certain += count * (node.outer[box, gate] < tables.top[gate])
            standing += count * (node.inner[box, gate] < tables.top[gate])
    return certain, standing


@subroutine
def open_group(tables: Tables, node: Node, box: int, group: int) -> None:
    for side in range(tables.first_side[group], tables.first_side[group + 1]):
        node.inner[box, side] = tables.top[side]


@subroutine
def find_undecided(tables: Tables, node: Node, work: Work, box: int, price: float) -> int:
    """List a box's undecided groups and who passes each. Scratch 0 gets the exposed, who pass the rest."""
    inner, offsets, n_undecided, exposed = node.inner[box], work.offsets, 0, work.scratch[0]
    for word in range(len(exposed)):
        exposed[word] = node.barred[box, word] if word < tables.positive_words else work.unspent[word]
    for group in range(len(tables.first_side) - 1):
        gate, n_sides = tables.first_side[group], tables.first_side[group + 1] - tables.first_side[group]
        work.credit[box, group] = 0.0
        if inner[gate] == tables.top[gate]:
            continue
        for side in range(gate, gate + n_sides):
            offsets[side - gate] = tables.first_word[side] + inner[side] * len(exposed)
        if node.outer[box, gate] < tables.top[gate]:
            intersect(tables.admitted, offsets, n_sides, exposed, exposed)
        else:
            intersect(tables.admitted, offsets, n_sides, tables.everyone, work.passing[n_undecided])
            work.credit[box, group] = price * size(tables.first_side, inner, group)
            work.undecided[n_undecided] = group
            n_undecided += 1
    return n_undecided


@subroutine
def open_the_useless(
    tables: Tables, rules: Rules, node: Node, work: Work, box: int, n_undecided: int
) -> bool:
    """Open each group that cannot keep out more than it costs."""
    has_opened = False
    for position in range(n_undecided):
        group, kept_out = as_int(work.undecided[position]), 0.0
        worth = (
            0.0
            if rules.limits_alarms
            else rules.condition_cost * size(tables.first_side, node.inner[box], group)
        )
        for word in work.blocks[box, : work.n_blocks[box]]:
            failing = without(load(work.candidates[box], word), load(work.passing[position], word))
            kept_out += weigh(failing, tables.greatest_weights, word)
        if kept_out <= worth:
            open_group(tables, node, box, group)
            has_opened = True
    return has_opened


@subroutine
def rank_exposed(work: Work, n_undecided: int) -> None:
    """Leave in scratch 1, 2 and 3 the examples that fail at most that many undecided groups."""
    for word in range(0, work.scratch.shape[1], BLOCK_WORDS):
        exposed = load(work.scratch[0], word)
        once, twice, thrice, more = nothing(), nothing(), nothing(), nothing()
        for position in range(n_undecided):
            failing = without(exposed, load(work.passing[position], word))
            more, thrice = either(more, both(thrice, failing)), either(thrice, both(twice, failing))
            twice, once = either(twice, both(once, failing)), either(once, failing)
        store(work.scratch[1], word, without(exposed, twice))
        store(work.scratch[2], word, without(exposed, thrice))
        store(work.scratch[3], word, without(exposed, more))


@subroutine
def close_the_needed(tables: Tables, node: Node, work: Work, box: int, n_undecided: int) -> bool:
    """Close each group that alone keeps out a barred positive."""
    has_closed = False
    for word in range(tables.positive_words):
        if not work.scratch[1, word]:
            continue
        for position in range(n_undecided):
            failing = work.scratch[1, word] & ~work.passing[position, word]
            gate = tables.first_side[work.undecided[position]]
            while failing:
                depth = tables.depths[word * WORD_BITS + lowest_bit(failing), gate]
                # A category's gate closes at 0, whatever the depth.
                node.outer[box, gate] = min(node.outer[box, gate], max(0, depth - 1))
                failing &= failing - np.uint64(1)
                has_closed = True
    return has_closed


@subroutine
def charge_word(
    tables: Tables, work: Work, box: int, n_undecided: int, word: int, chosen: np.uint64
) -> float:
    """Charge the chosen examples of one word, each to every group that keeps it out."""
    exposed, credit, total = work.scratch[0], work.credit[box], 0.0
    while chosen & exposed[word]:
        alike, room = chosen & exposed[word], np.inf
        first = bit(lowest_bit(alike))
        for position in range(n_undecided):
            passing = work.passing[position, word]
            alike &= passing if passing & first else ~passing
            room = room if passing & first else min(room, credit[work.undecided[position]])
        if word >= tables.positive_words:
            alike = lowest_bits(alike, room / tables.word_weights[word])
            room = min(room, count_bits(alike) * tables.word_weights[word])
            work.unspent[word] &= ~alike
        exposed[word] &= ~alike
        total += room
        for position in range(n_undecided):
            if not work.passing[position, word] & first:
                credit[work.undecided[position]] -= room
                if credit[work.undecided[position]] <= 0:
                    for block in range(0, len(exposed), BLOCK_WORDS):
                        store(exposed, block, both(load(exposed, block), load(work.passing[position], block)))
    return total


@subroutine
def charge_exposed(tables: Tables, work: Work, box: int, n_undecided: int) -> float:
    """What the exposed examples must add to the loss. Those that few groups keep out go first."""
    total, exposed = 0.0, work.scratch[0]
    for word in range(tables.positive_words):
        if work.scratch[_MAX_GROUPS_FOR_A_POSITIVE, word]:
            total += charge_word(
                tables, work, box, n_undecided, word, work.scratch[_MAX_GROUPS_FOR_A_POSITIVE, word]
            )
    for rank in (1, 2, 3, 0):
        for word in range(tables.positive_words, len(exposed)):
            if work.scratch[rank, word] & exposed[word]:
                total += charge_word(tables, work, box, n_undecided, word, work.scratch[rank, word])
    return total


@subroutine
def open_the_dear(tables: Tables, node: Node, work: Work, slack: float, spare_conditions: int) -> bool:
    """Open each undecided group whose closing would use up the slack, or more conditions than are spare."""
    has_opened = False
    for box in range(node.n_seeded[0]):
        for group in range(len(tables.first_side) - 1):
            gate = tables.first_side[group]
            is_undecided = node.inner[box, gate] < tables.top[gate] == node.outer[box, gate]
            if is_undecided and (
                work.credit[box, group] >= slack
                or size(tables.first_side, node.inner[box], group) > spare_conditions
            ):
                open_group(tables, node, box, group)
                has_opened = True
    return has_opened
