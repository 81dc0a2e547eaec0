"""Small operations on sets of examples, for the search's kernels."""

import numpy as np

from boxopt.exact.native.blocks import (
    BLOCK_WORDS,
    WORD_BITS,
    Bits,
    bit,
    both,
    count_bits,
    load,
    lowest_bit,
    store,
    weigh,
)
from boxopt.exact.native.layout import Integers
from boxopt.features import Floats
from boxopt.geometry.grid import Codes
from boxopt.runtime.jit import as_int, subroutine


@subroutine
def has(examples: Bits, example: int) -> bool:
    return bool(examples[example >> 6] & bit(example))


@subroutine
def list_members(examples: Bits, n_words: int, members: Codes) -> int:
    count = 0
    for position in range(n_words):
        word = examples[position]
        while word:
            members[count] = position * WORD_BITS + lowest_bit(word)
            word &= word - np.uint64(1)
            count += 1
    return count


@subroutine
def weigh_word(word: np.uint64, weights: Floats, position: int) -> float:
    total = 0.0
    while word:
        total += weights[position * WORD_BITS + lowest_bit(word)]
        word &= word - np.uint64(1)
    return total


@subroutine
def intersect(admitted: Bits, offsets: Integers, n_offsets: int, start: Bits, result: Bits) -> None:
    """The members of `start` that are in each of the sets at these offsets."""
    for word in range(0, len(result), BLOCK_WORDS):
        block = load(start, word)
        for position in range(n_offsets):
            block = both(block, load(admitted, offsets[position] + word))
        store(result, word, block)


@subroutine
def weigh_drag(drag: Bits, blocks: Integers, n_blocks: int, among: Bits, word_weights: Floats) -> float:
    """The weight of a drag's negatives that are also in `among`."""
    total = 0.0
    for position in range(n_blocks):
        word = blocks[position]
        total += weigh(both(load(drag, position * BLOCK_WORDS), load(among, word)), word_weights, word)
    return total


@subroutine
def lowest_bits(word: np.uint64, wanted: float) -> np.uint64:
    """The fewest of a word's lowest set bits that number at least `wanted`, or all of them."""
    width, needed = 0, as_int(np.ceil(wanted if wanted < WORD_BITS else WORD_BITS))
    for step in (32, 16, 8, 4, 2, 1):
        width += step * (count_bits(word & (bit(width + step) - np.uint64(1))) < needed)
    return word & (bit(width) | (bit(width) - np.uint64(1)))
