"""SIMD operations on bitsets, a block of 512 bits at a time, and bit operations on single words.

A block is an LLVM vector of eight words. LLVM maps it to the widest registers and the best population count
that the processor has, so nothing here is tied to one processor. Numba's own vectoriser does not pay off on
loops as short as ours.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model
from numpy.typing import NDArray

from boxopt.runtime.jit.compiling import intrinsic

Bits = NDArray[np.uint64]
BLOCK_WORDS = 8
WORD_BITS = 64
BLOCK_BITS = BLOCK_WORDS * WORD_BITS

_WORDS = ir.VectorType(ir.IntType(64), BLOCK_WORDS)
_COUNTS = ir.VectorType(ir.IntType(32), BLOCK_WORDS)
_FLOATS = ir.VectorType(ir.DoubleType(), BLOCK_WORDS)


class _BlockType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="boxopt.Block")


_BLOCK = _BlockType()


@register_model(_BlockType)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block_type: Any) -> None:
        super().__init__(manager, block_type, _WORDS)


class _SumsType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="boxopt.Sums")


_SUMS = _SumsType()


@register_model(_SumsType)
class _SumsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, sums_type: Any) -> None:
        super().__init__(manager, sums_type, _FLOATS)


def aligned_zeros(*shape: int) -> Bits:
    """Zeroed words whose blocks do not straddle cache lines."""
    size = math.prod(shape)
    memory = np.zeros(size + BLOCK_WORDS, dtype=np.uint64)
    skipped = -(memory.__array_interface__["data"][0] // 8) % BLOCK_WORDS
    return memory[skipped : skipped + size].reshape(shape)


def private_zeros(dtype: type, *shape: int) -> Any:
    """Zeros on cache lines of their own, which another thread's writes do not disturb."""
    size = math.prod(shape)
    return aligned_zeros(size + BLOCK_WORDS).view(dtype)[:size].reshape(shape)


def _address(context: Any, builder: Any, array_type: Any, place: Any, vector: Any) -> Any:
    array, offset = place
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **flags)


@intrinsic
def load_block(_: Any, words: Any, offset: Any) -> Any:
    """The block that begins `offset` words into a contiguous array."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, words, arguments, _WORDS), align=8)

    return _BLOCK(words, types.int64), generate


@intrinsic
def store_block(_: Any, words: Any, offset: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, words, arguments[:2], _WORDS), align=8)
        return context.get_dummy_value()

    return types.void(words, types.int64, _BLOCK), generate


@intrinsic
def zero_block(_: Any) -> Any:
    return _BLOCK(), lambda *_: ir.Constant(_WORDS, None)


@intrinsic
def block_and(_: Any, one: Any, other: Any) -> Any:
    return _BLOCK(_BLOCK, _BLOCK), lambda _, builder, __, blocks: builder.and_(*blocks)


@intrinsic
def block_or(_: Any, one: Any, other: Any) -> Any:
    return _BLOCK(_BLOCK, _BLOCK), lambda _, builder, __, blocks: builder.or_(*blocks)


@intrinsic
def block_and_not(_: Any, one: Any, other: Any) -> Any:
    """The bits of `one` that are not in `other`."""

    def generate(_: Any, builder: Any, __: Any, blocks: Any) -> Any:
        return builder.and_(blocks[0], builder.xor(blocks[1], ir.Constant(_WORDS, [-1] * BLOCK_WORDS)))

    return _BLOCK(_BLOCK, _BLOCK), generate


@intrinsic
def is_zero(_: Any, block: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, blocks: Any) -> Any:
        merged = _call(builder, "llvm.vector.reduce.or.v8i64", ir.IntType(64), blocks[0])
        return builder.icmp_unsigned("==", merged, merged.type(0))

    return types.boolean(_BLOCK), generate


@intrinsic
def weighted_popcount(_: Any, block: Any, word_weights: Any, offset: Any) -> Any:
    """The sum over the block's words of the number of set bits times that word's weight.

    The eight weights begin at `offset` in `word_weights`.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        counts = builder.trunc(_call(builder, "llvm.ctpop.v8i64", _WORDS, arguments[0]), _COUNTS)
        weights = builder.load(_address(context, builder, word_weights, arguments[1:], _FLOATS), align=8)
        products = builder.fmul(builder.sitofp(counts, _FLOATS), weights)
        zero = ir.DoubleType()(-0.0)
        return _call(
            builder, "llvm.vector.reduce.fadd.v8f64", zero.type, zero, products, fastmath=("reassoc",)
        )

    return types.float64(_BLOCK, word_weights, types.int64), generate


@intrinsic
def zero_sums(_: Any) -> Any:
    """Eight running sums, one for each word of a block. Adding across them is slow, so it is done last."""
    return _SUMS(), lambda *_: ir.Constant(_FLOATS, None)


@intrinsic
def add_popcounts(_: Any, sums: Any, block: Any, word_weights: Any, offset: Any) -> Any:
    """Add to each sum its word's number of set bits, times that word's weight."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        counts = builder.sitofp(_call(builder, "llvm.ctpop.v8i64", _WORDS, arguments[1]), _FLOATS)
        weights = builder.load(_address(context, builder, word_weights, arguments[2:], _FLOATS), align=8)
        return _call(builder, "llvm.fma.v8f64", _FLOATS, counts, weights, arguments[0])

    return _SUMS(_SUMS, _BLOCK, word_weights, types.int64), generate


@intrinsic
def total_of(_: Any, sums: Any) -> Any:
    """The sum of the eight. The order is fixed, so that every processor rounds alike."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for half in (4, 2, 1):
            lanes = ir.VectorType(ir.IntType(32), half)
            low, high = (lanes(list(range(start, start + half))) for start in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, each) for each in (low, high)))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(_SUMS), generate


@intrinsic
def take_next(_: Any, counter: Any) -> Any:
    """Add 1 to ``counter[0]`` atomically, and return its old value."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", data, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), generate


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """The position of the lowest set bit. The word must not be 0."""
    return types.int64(types.uint64), lambda _, builder, __, words: builder.cttz(words[0], cgutils.true_bit)


@intrinsic
def bit_mask(_: Any, position: Any) -> Any:
    """The word with one bit set, at `position` modulo 64."""

    def generate(_: Any, builder: Any, __: Any, positions: Any) -> Any:
        word = positions[0].type
        return builder.shl(word(1), builder.and_(positions[0], word(WORD_BITS - 1)))

    return types.uint64(types.int64), generate
