"""The induced negatives of a positive: those that adding it to a box would add too.

Finding them is most of a node's work. But they depend only on the inner box, and a branch changes at most one
inner box, so the last few results are cached.
"""

import numpy as np

from boxopt.exact.native.by_positives.arrays import Node, Tables, Workspace
from boxopt.runtime.jit import (
    BLOCK_WORDS,
    Bits,
    add_popcounts,
    as_int,
    block_and,
    load_block,
    store_block,
    subroutine,
    total_of,
    zero_sums,
)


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
