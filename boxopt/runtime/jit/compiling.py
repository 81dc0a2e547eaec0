"""The decorators that compile with Numba, and the cache of what they compile."""

import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import extending
from numba.core import event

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

    That is this folder, the module, and each module of its package that it imports whole or takes a compiled
    function, a named tuple or an enum from, and so on. Numba freezes constants, so their values count too.
    """
    package = module.__name__.partition(".")[0]
    parts = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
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
