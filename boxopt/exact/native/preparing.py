"""Compiling the native solver before any clock starts."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from subprocess import DEVNULL

from boxopt.exact.backend import SearchTask
from boxopt.exact.native.searches import Searches
from boxopt.geometry.grid import Grid
from boxopt.heuristics.local_search.annealing import anneal
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import has_cache, on_first_compile

_COMPILE_POLISHING = """
import sys
sys.path.insert(0, sys.argv[1])
import boxopt
del sys.path[0]
from boxopt.heuristics import polishing
polishing.prepare(lambda: None)
"""


def prepare(on_compile: Callable[[], None]) -> None:
    """Load the kernels, compiling them if they are not cached, so that no time limit pays for that."""
    with ExitStack() as children:

        def start_compiling() -> None:
            on_compile()
            children.enter_context(_compiling_polishing_in_child())

        with on_first_compile(start_compiling):
            _search_once()


@contextmanager
def _compiling_polishing_in_child() -> Iterator[None]:
    """Numba compiles one thing at a time, so another process fills the cache for polishing meanwhile.

    If that fails, `polishing.prepare` simply compiles it later.
    """
    child = None
    if has_cache(anneal):
        command = [sys.executable, "-P", "-c", _COMPILE_POLISHING, str(Path(__file__).parents[3])]
        with suppress(OSError):
            child = subprocess.Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
    try:
        yield
        if child:
            child.wait()
    finally:
        if child:
            child.kill()
            child.wait()


@cache
def _search_once() -> None:
    deadline = Deadline.after(None)
    searches = Searches(SearchTask(Grid.of(Problem([[0.0], [1.0]], [0, 1])), 1, None, deadline))
    assert searches.sizes is not None
    searches.made_tree().try_proof(1)
    searches.sizes.advance(deadline, 1)
