"""Everything that boxopt uses of Numba. No module outside this folder imports Numba or llvmlite.

Some of it rests on Numba's internals, so pyproject.toml bounds Numba's version, and
tests/runtime/test_jit.py tests each such use on its own.
"""

from boxopt.runtime.jit.blocks import (
    BLOCK_BITS,
    BLOCK_WORDS,
    WORD_BITS,
    Bits,
    add_popcounts,
    aligned_zeros,
    bit_mask,
    block_and,
    block_and_not,
    block_or,
    is_zero,
    load_block,
    popcount,
    private_zeros,
    store_block,
    take_next,
    total_of,
    trailing_zeros,
    weighted_popcount,
    zero_block,
    zero_sums,
)
from boxopt.runtime.jit.compiling import as_int, has_cache, inlined, kernel, on_first_compile, subroutine
from boxopt.runtime.jit.randomness import Random, random_index, random_state, uniform
from boxopt.runtime.jit.references import by_reference
from boxopt.runtime.jit.threads import run_until, threads_within_memory

__all__ = [
    "BLOCK_BITS",
    "BLOCK_WORDS",
    "WORD_BITS",
    "Bits",
    "Random",
    "add_popcounts",
    "aligned_zeros",
    "as_int",
    "bit_mask",
    "block_and",
    "block_and_not",
    "block_or",
    "by_reference",
    "has_cache",
    "inlined",
    "is_zero",
    "kernel",
    "load_block",
    "on_first_compile",
    "popcount",
    "private_zeros",
    "random_index",
    "random_state",
    "run_until",
    "store_block",
    "subroutine",
    "take_next",
    "threads_within_memory",
    "total_of",
    "trailing_zeros",
    "uniform",
    "weighted_popcount",
    "zero_block",
    "zero_sums",
]
