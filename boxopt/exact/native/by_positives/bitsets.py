"""Operations on bitsets of examples."""

import numpy as np

from boxopt.exact.native.by_positives.arrays import Integers
from boxopt.features import Floats
from boxopt.geometry.grid import Codes
from boxopt.runtime.jit import (
    BLOCK_WORDS,
    WORD_BITS,
    Bits,
    as_int,
    bit_mask,
    block_and,
    load_block,
    popcount,
    store_block,
    subroutine,
    trailing_zeros,
)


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
