"""Small kernels that use each instruction, and each kind of argument."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.runtime import jit
from boxopt.runtime.jit import Bits, Cube, Matrix, Weights, kernel, subroutine

Ints = NDArray[np.int64]


class Numbers(NamedTuple):
    first: bool
    second: bool
    factor: float


class Inner(NamedTuple):
    flag: bool
    table: Matrix[NDArray[np.float32]]


class Outer(NamedTuple):
    flag: bool
    inner: Inner
    cube: Cube[NDArray[np.int32]]
    count: int


@subroutine
def _corner(inner):
    return inner.table[-1, -1] * inner.flag


@kernel
def read_fields(flag: bool, outer: Outer, numbers: Numbers) -> tuple[float, bool, int]:
    local = jit.by_reference(Inner(True, outer.inner.table))
    outer.cube[1, 0, 2] = outer.count + outer.flag
    total = (_corner(outer.inner) + _corner(local)) * numbers.factor
    return total, flag and numbers.second and not numbers.first, outer.cube.size


@kernel
def on_words(words: Bits, results: Matrix[Bits]) -> None:
    for n, word in enumerate(words):
        results[n, 0], results[n, 1] = jit.popcount(word), jit.trailing_zeros(word)
        results[n, 2] = jit.bit_mask(7 * n)


@kernel
def on_blocks(words: Bits, weights: Weights, results: Bits) -> tuple[float, bool]:
    one, other = jit.load_block(words, 3), jit.load_block(words, 11)
    jit.store_block(results, 1, one & other)
    jit.store_block(results, 9, one | other)
    jit.store_block(results, 17, one & ~other)
    sums = jit.add_popcounts(jit.add_popcounts(jit.zero_sums(), one, weights, 2), other, weights, 10)
    return jit.total_of(sums), jit.is_zero(jit.zero_block() | one)


@kernel
def spin(stop: Ints, counter: Ints) -> None:
    # The limit only keeps a failure from hanging.
    while not stop[0] and jit.take_next(counter) < 2**33:
        pass


@kernel
def count(step: int) -> tuple[int]:
    return (len(range(0, 10, step)),)


@kernel
def call_back(ask: Callable[[int, bool], float]) -> tuple[float, float]:
    return ask(3, True), ask(-4, False)


ALL = (call_back, read_fields, on_words, on_blocks, spin, count)
