"""Everything that boxopt uses of Numba, which no other module imports.

Numba passes a tuple by value, as about ten words for each array in it. With dozens of arrays that costs
more than many of the calls themselves, and most of the compiling time.

A block is an LLVM vector of eight words. LLVM maps it to the widest registers and the best population count
that the processor has, so nothing here is tied to one processor. Numba's own vectoriser does not pay off on
loops as short as ours.

Some of it rests on Numba's internals, so pyproject.toml bounds Numba's version, and
tests/runtime/test_jit.py tests each such use on its own.
"""

import math
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, event
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model
from numpy.typing import NDArray

from boxopt.runtime.deadline import Deadline

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counting (_nrt), which would make passing a named tuple
# of arrays slow. C-callable wrappers and checks for division by zero only lengthen compiling.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_njit: Callable[..., Any] = numba.njit

# Numba compiles a function anew for each width of integer, and for each literal, that it is given.
# Passing integers through this avoids the copies.
as_int: Callable[[Any], int] = cast(Any, np.int64)
# An intrinsic is called without the first argument that it is defined with, which type checkers cannot know.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL."""
    # Numba notices a change only in the kernel's own file. It names the cache's files after `__qualname__`.
    function.__qualname__ += f"_{_cache_key(sys.modules[function.__module__]):08x}"
    try:
        compiled = _njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        # Neither the package's folder nor the user's cache folder is writable.
        return cast(Function, _njit(**_OPTIONS)(function))
    compiled._cache.load_overload = partial(_load_cached, compiled._cache)
    return cast(Function, compiled)


def _load_cached(cache: Any, signature: Any, context: Any) -> Any:
    """Numba's own first imports all that it could compile, with SciPy. That takes a second, for nothing."""
    try:
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)
    except Exception:
        # Unpickling a damaged file can raise anything. With an empty index, Numba compiles and saves again.
        cache.flush()
        return None


def _cache_key(module: ModuleType) -> int:
    """A checksum of all that a kernel in this module can compile in.

    That is this file, the module, and each module of its package that it imports whole or takes a compiled
    function, a named tuple or an enum from, and so on. Numba freezes constants, so their values count too.
    """
    package = module.__name__.partition(".")[0]
    parts = [Path(__file__).read_bytes()]
    names = [module.__name__]
    for name in names:  # The list grows as imports are found.
        parts.append(Path(str(sys.modules[name].__file__)).read_bytes())
        for key, value in vars(sys.modules[name]).items():
            if isinstance(value, Number | str | tuple | np.ndarray) and not key.startswith("__"):
                parts.append(pickle.dumps(value))
            elif (source := _defining_module(value)).partition(".")[0] == package and source not in names:
                names.append(source)
    return zlib.crc32(b"".join(parts))


def _defining_module(value: Any) -> str:
    """The name of the module that holds the code of a global, or "" if a kernel cannot use that code."""
    if isinstance(value, ModuleType):
        return value.__name__
    if extending.is_jitted(value) or (isinstance(value, type) and issubclass(value, tuple | Enum)):
        return value.__module__
    return ""


def has_cache(compiled: Any) -> bool:
    """Whether a kernel has somewhere to be cached."""
    return compiled.stats.cache_path is not None


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, _njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Inline a function into its one caller, since Numba optimises a callee again at each level of calls."""
    return cast(Function, _njit(inline="always", **_OPTIONS)(function))


@contextmanager
def on_first_compile(on_compile: Callable[[], None]) -> Iterator[None]:
    """Call `on_compile` once if a kernel used in this block is not in the cache."""

    class Listener(event.Listener):
        has_called = False

        def on_start(self, _: event.Event) -> None:
            if not self.has_called:
                self.has_called = True
                on_compile()

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(name=f"boxopt.Reference({target})")


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        fields = reference.target.fields
        return reference.target[fields.index(name)] if name in fields else None


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    position = reference.target.fields.index(name)
    field = builder.load(cgutils.gep_inbounds(builder, pointer, 0, position))
    return impl_ret_borrowed(context, builder, reference.target[position], field)


@intrinsic
def by_reference(_: Any, named_tuple: Any) -> Any:
    """A reference that reads like the tuple. It is valid only until the calling function returns."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return cgutils.alloca_once_value(builder, values[0])

    return _Reference(named_tuple)(named_tuple), generate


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
