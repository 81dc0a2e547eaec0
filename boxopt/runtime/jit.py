"""What a kernel is written with: decorators, instructions on bits, random numbers, and threads.

A block is an LLVM vector of eight words. LLVM maps it to the widest registers and the best population count
that the processor has, so nothing here is tied to one processor. LLVM's own vectoriser does not pay off on
loops as short as ours.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Annotated, Any, Concatenate, NewType, ParamSpec, Protocol, Self, TypeVar, cast

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from boxopt.runtime.deadline import Deadline
from boxopt.runtime.machine_code import Compiled, Kernel

Function = TypeVar("Function", bound=Callable[..., Any])
Operands = ParamSpec("Operands")
Value = TypeVar("Value")

# An array that is given to a kernel has one axis, unless it is one of these.
Matrix = Annotated[Value, 2]
Cube = Annotated[Value, 3]

# Numba compiles a function anew for each width of integer, and for each literal, that it is given.
# Passing integers through this avoids the copies.
as_int: Callable[[Any], int] = cast(Any, np.int64)


def kernel(function: Callable[..., Any]) -> Kernel:
    """A function that Python calls. It cannot allocate, and it releases the GIL."""
    return Kernel(function)


def subroutine(function: Function) -> Function:
    """A function that only kernels call."""
    return cast(Function, Compiled(function))


class Instruction(Compiled):
    """Its function writes LLVM's code with a builder. It is given an array as the address of its data."""


def instruction(function: Callable[Concatenate[Any, Operands], Value]) -> Callable[Operands, Value]:
    return cast(Callable[Operands, Value], Instruction(function))


@instruction
def by_reference(builder: Any, named_tuple: Any) -> Any:
    """A reference that reads like the tuple, as a kernel's arguments do. It ends with the caller."""
    with builder.goto_entry_block():
        address = builder.alloca(named_tuple.type)
    builder.store(named_tuple, address)
    return address


Bits = NDArray[np.uint64]
Weights = NDArray[np.float64]
Word = np.uint64
Sums = NewType("Sums", object)
"""Eight running sums, one for each word of a block. Adding across them is slow, so it is done last."""


class Block(Protocol):
    def __and__(self, other: Self) -> Self: ...
    def __or__(self, other: Self) -> Self: ...
    def __invert__(self) -> Self: ...


BLOCK_WORDS = 8
WORD_BITS = 64
BLOCK_BITS = BLOCK_WORDS * WORD_BITS

_WORD = ir.IntType(WORD_BITS)
WORDS = ir.VectorType(_WORD, BLOCK_WORDS)
FLOATS = ir.VectorType(ir.DoubleType(), BLOCK_WORDS)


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


def _address(builder: Any, data: Any, offset: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


@instruction
def load_block(builder: Any, words: Bits, offset: int) -> Block:
    """The block that begins `offset` words into a contiguous array."""
    return builder.load(_address(builder, words, offset, WORDS), align=8)


@instruction
def store_block(builder: Any, words: Bits, offset: int, block: Block) -> None:
    builder.store(block, _address(builder, words, offset, WORDS), align=8)


@instruction
def zero_block(_: Any) -> Block:
    return WORDS(None)


@instruction
def is_zero(builder: Any, block: Block) -> bool:
    return builder.icmp_unsigned("==", _call(builder, "llvm.vector.reduce.or.v8i64", _WORD, block), _WORD(0))


@instruction
def zero_sums(_: Any) -> Sums:
    return FLOATS(None)


@instruction
def add_popcounts(builder: Any, sums: Sums, block: Block, word_weights: Weights, offset: int) -> Sums:
    """Add to each sum its word's number of set bits, times its weight. The weights begin at `offset`."""
    # A small whole number in the low bits of 2^52 is that much more than 2^52. Converting is slower.
    counts = builder.or_(_call(builder, "llvm.ctpop.v8i64", WORDS, block), WORDS([0x433 << 52] * BLOCK_WORDS))
    counts = builder.fsub(builder.bitcast(counts, FLOATS), FLOATS([2.0**52] * BLOCK_WORDS))
    weights = builder.load(_address(builder, word_weights, offset, FLOATS), align=8)
    return _call(builder, "llvm.fma.v8f64", FLOATS, counts, weights, sums)


@instruction
def total_of(builder: Any, sums: Sums) -> float:
    """The sum of the eight. The order is fixed, so that every processor rounds alike."""
    for half in (4, 2, 1):
        lanes = ir.VectorType(ir.IntType(32), half)
        low, high = (lanes(list(range(start, start + half))) for start in (0, half))
        sums = builder.fadd(*(builder.shuffle_vector(sums, sums, each) for each in (low, high)))
    return builder.extract_element(sums, ir.IntType(32)(0))


@subroutine
def copy(source: NDArray[Any], target: NDArray[Any]) -> None:
    """As much as fits. A slice assignment would allocate, in case the two overlap."""
    for position in range(min(source.size, target.size)):
        target.flat[position] = source.flat[position]


@instruction
def take_next(builder: Any, counter: NDArray[np.int64]) -> int:
    """Add 1 to ``counter[0]`` atomically, and return its old value."""
    return builder.atomic_rmw("add", counter, _WORD(1), "monotonic")


@instruction
def popcount(builder: Any, word: Word) -> int:
    return builder.ctpop(word)


@instruction
def trailing_zeros(builder: Any, word: Word) -> int:
    """The position of the lowest set bit. The word must not be 0."""
    return builder.cttz(word, ir.IntType(1)(1))


@instruction
def bit_mask(builder: Any, position: int) -> Word:
    """The word with one bit set, at `position` modulo 64."""
    return builder.shl(_WORD(1), builder.and_(position, _WORD(WORD_BITS - 1)))


Random = NDArray[np.uint64]


def random_state(seed: int | Sequence[int]) -> Random:
    state: Random = private_zeros(np.uint64, 1)
    state[:] = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return state


@subroutine
def uniform(random: Random) -> float:
    """SplitMix64."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = random[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@subroutine
def random_index(random: Random, limit: int) -> int:
    return int(uniform(random) * limit)


_TICK_SECONDS = 0.05
# For all threads together, in words of 8 bytes.
_MAX_WORDS = 48_000_000


def threads_within_memory(threads: int, words_each: float) -> int:
    """How many threads to run. Each has its own arrays, which on a tall table could add up to gigabytes."""
    return max(1, min(threads, int(_MAX_WORDS / max(words_each, 1))))


def run_until(
    deadline: Deadline,
    stop: NDArray[np.int64],
    jobs: Sequence[Callable[[], object]],
    on_tick: Callable[[], None] = lambda: None,
) -> None:
    """Run kernels, each on its own thread, and set ``stop[0]`` at the deadline.

    A kernel can neither read the clock nor handle Ctrl-C, so this thread does both for it.
    """
    stop[0] = deadline.expired
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job) for job in jobs]
        try:
            while (
                wait(running, timeout=min(_TICK_SECONDS, deadline.remaining)).not_done
                and not deadline.expired
            ):
                on_tick()
        finally:
            stop[0] = 1
    for job in running:
        job.result()
