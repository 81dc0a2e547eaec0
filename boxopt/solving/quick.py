"""Quick searches: the steps of `solve` without the proof, run in parallel on threads."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Literal, TypeVar

from boxopt.errors import checked_boxes, checked_threads
from boxopt.problem import Problem
from boxopt.result import Result, SolverReport
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.states import StopReason, WarmStart
from boxopt.solving.backend import Abilities, Backend, Outcome, SearchTask
from boxopt.solving.pipeline import run_steps
from boxopt.solving.starting import Settings
from boxopt.solving.tracking import Tracker

T = TypeVar("T")

_POLL_SECONDS = 0.1
# A search that is given this many cells for each second spends most of its time polishing.
_CELLS_PER_SECOND = 300_000
_MIN_SAMPLE_ROWS = 20_000
_MAX_QUICK_CELLS = 2_000_000


class _NoSearch(Backend):
    """Leaves the polished start as the answer."""

    solver = "polishing"
    abilities = Abilities(proves=False, polishing_share=0.85)

    def search(self, task: SearchTask) -> Outcome:
        return Outcome(None, None, False, SolverReport(stopped_by=StopReason.FINISHED), 0.0)


def quick_search(
    problem: Problem,
    boxes: int | Literal["auto"],
    seed: int,
    deadline: Deadline,
    *,
    limits_work: bool = False,
) -> Result:
    """Fast Boxes, polishing and, if need be, the search for a model that meets the requirements."""
    tracker = Tracker(None, None)
    tracker.deadline = deadline
    settings = Settings(
        checked_boxes(boxes), WarmStart.POLISHED, gap=0, threads=1, seed=seed, limits_work=limits_work
    )
    return run_steps(problem, _NoSearch(), settings, tracker)


def max_sample_rows(problem: Problem, n_searches: int, threads: int | None, deadline: Deadline) -> int:
    """The largest sample with which every search has time to reach polishing."""
    seconds = (deadline.ends - deadline.began) / math.ceil(n_searches / checked_threads(threads))
    return int(min(problem.n_rows, max(_MIN_SAMPLE_ROWS, seconds * _CELLS_PER_SECOND / problem.n_features)))


def max_quick_rows(problem: Problem) -> int:
    """The largest sample for a search that limits its own work. It is the same on any machine."""
    return min(problem.n_rows, max(_MIN_SAMPLE_ROWS, _MAX_QUICK_CELLS // problem.n_features))


def run_in_parallel(
    search: Callable[[int, Deadline], T], n_searches: int, threads: int | None, deadline: Deadline
) -> list[T]:
    """Call `search` with each number below `n_searches` and a fair share of the time that is left."""
    n_workers = checked_threads(threads)

    def run(number: int) -> T:
        return search(number, deadline.share(1 / math.ceil((n_searches - number) / n_workers)))

    with ThreadPoolExecutor(n_workers) as pool:
        running = [pool.submit(run, number) for number in range(n_searches)]
        try:
            # On Windows, an endless wait cannot be interrupted by Ctrl-C.
            while wait(running, timeout=_POLL_SECONDS).not_done:
                pass
        except BaseException:
            deadline.interrupt()
            pool.shutdown(cancel_futures=True)
            raise
    return [each.result() for each in running]
