"""The entry point of the native solver: it runs the searches, and reports how that ended."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import replace

from boxopt import __version__
from boxopt.exact.backend import Outcome, SearchTask
from boxopt.exact.native.searches import Searches
from boxopt.exact.native.time_sharing import share_time
from boxopt.exact.native.work_limit import prove_what_is_quick
from boxopt.result import SolverReport
from boxopt.runtime.deadline import OutOfTimeError
from boxopt.runtime.states import StopReason


def search(task: SearchTask) -> Outcome:
    """Look for the best model and a bound on its loss. Without a start, no heuristic is used at all."""
    began, threads = time.monotonic(), task.threads
    n_boxes = task.grid.useful_boxes(task.n_boxes)
    searches = Searches(replace(task, n_boxes=n_boxes, threads=1 if task.limits_work else threads))
    with suppress(OutOfTimeError):
        (prove_what_is_quick if task.limits_work else share_time)(searches)
    bound, sizes = searches.loss_bound, searches.sizes
    report = SolverReport(
        version=__version__,
        stopped_by=_stop_reason(searches),
        start="none" if task.start is None else "accepted",
        nodes=searches.n_nodes,
    )
    next_size_seconds = None
    if sizes and sizes.work_left and not searches.is_proved:
        next_size_seconds = sizes.predicted_seconds / (threads if task.limits_work else 1)
    return Outcome(
        searches.incumbent.boxes,
        bound if math.isfinite(bound) else None,
        bound == math.inf,
        report,
        time.monotonic() - began,
        size_bounds=tuple(sizes.bounds) if sizes else (),
        next_size_seconds=next_size_seconds,
    )


def _stop_reason(searches: Searches) -> StopReason:
    task, bound = searches.task, searches.loss_bound
    if searches.is_proved:
        is_optimal = bound == math.inf or searches.incumbent.loss - bound <= task.grid.tolerance
        return StopReason.PROOF if is_optimal else StopReason.GAP
    if task.deadline.expired:
        return task.deadline.stop_reason
    return StopReason.WORK_LIMIT if task.limits_work else StopReason.SOLVER_LIMIT
