"""Compiling the hot loops with Numba, cached wherever a cache can be written, and running them."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import extending
from numba.core import event
from numpy.typing import NDArray

from boxopt.runtime.deadline import Deadline

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counting (_nrt), which would make passing a named tuple
# of arrays dear. C-callable wrappers and checks for division by zero only lengthen compiling.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_njit: Callable[..., Any] = numba.njit
_TICK_SECONDS = 0.05

# Numba compiles a function anew for each width of integer, and for each literal, that it is given.
as_int: Callable[[Any], int] = cast(Any, np.int64)
# An intrinsic is called without the first argument that it is defined with, which type checkers cannot know.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL."""
    # Numba notices a change only in the kernel's own file, so name the cache after its callees' files too.
    own_file = Path(function.__code__.co_filename)
    sources = sorted([*own_file.parent.glob("*.py"), Path(__file__).with_name("references.py")])
    function.__qualname__ += f"_{zlib.crc32(b''.join(source.read_bytes() for source in sources)):08x}"
    try:
        return cast(Function, _njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        # Neither the package's folder nor the user's cache folder is writable.
        return cast(Function, _njit(**_OPTIONS)(function))


def has_cache(compiled: Any) -> bool:
    """Whether a kernel has somewhere to be cached."""
    return compiled.stats.cache_path is not None


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, _njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Paste a subroutine into its one caller. Numba optimises a callee again at every level of calls."""
    return cast(Function, _njit(inline="always", **_OPTIONS)(function))


@contextmanager
def announcing(on_compile: Callable[[], None]) -> Iterator[None]:
    """Call `on_compile` once if a kernel used in this block is not in the cache."""

    class Announcer(event.Listener):
        has_announced = False

        def on_start(self, _: event.Event) -> None:
            if not self.has_announced:
                self.has_announced = True
                on_compile()

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield


def run_until(
    deadline: Deadline,
    stop: NDArray[np.int64],
    jobs: Sequence[Callable[[], object]],
    on_tick: Callable[[], None] = lambda: None,
) -> None:
    """Run kernels, each on its own thread, and set ``stop[0]`` at the deadline.

    A kernel can neither read the clock nor hear Ctrl-C, so this thread does both for it.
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
