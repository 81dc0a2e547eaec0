"""Running kernels on threads, within a deadline and a limit on memory."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
from numpy.typing import NDArray

from boxopt.runtime.deadline import Deadline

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
