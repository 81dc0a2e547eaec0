"""Everything that boxopt uses of Numba. No module outside this folder imports Numba or llvmlite.

Some of it rests on Numba's internals, so pyproject.toml bounds Numba's version, and
tests/runtime/test_jit.py tests each such use on its own.
"""

from boxopt.runtime.jit.blocks import (
    BLOCK_BITS,
    BLOCK_WORDS,
    WORD_BITS,
    Bits,
    aligned_zeros,
    bit_mask,
    block_and,
    block_and_not,
    block_or,
    is_zero,
    load_block,
    popcount,
    store_block,
    trailing_zeros,
    weighted_popcount,
    zero_block,
)
from boxopt.runtime.jit.compiling import as_int, has_cache, inlined, kernel, on_first_compile, subroutine
from boxopt.runtime.jit.references import by_reference
from boxopt.runtime.jit.threads import run_until, threads_within_memory

__all__ = [
    "BLOCK_BITS",
    "BLOCK_WORDS",
    "WORD_BITS",
    "Bits",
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
    "run_until",
    "store_block",
    "subroutine",
    "threads_within_memory",
    "trailing_zeros",
    "weighted_popcount",
    "zero_block",
]
