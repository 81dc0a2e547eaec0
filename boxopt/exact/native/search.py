"""The entry point of the native solver: it runs a branch and bound, and reports how that ended."""

from __future__ import annotations

import time
from dataclasses import replace

from boxopt import __version__
from boxopt.exact.backend import Outcome, SearchTask
from boxopt.exact.native.by_positives.driver import BranchAndBound
from boxopt.exact.native.by_positives.sampling import fits_in_memory
from boxopt.exact.native.incumbent import Incumbent
from boxopt.result import SolverReport
from boxopt.runtime.deadline import OutOfTimeError
from boxopt.runtime.states import StopReason

_POLISHING_SHARE_BEFORE_SAMPLING = 0.5


def search(task: SearchTask) -> Outcome:
    """Look for the best model and a bound on its loss. Without a start, no heuristic is used at all."""
    began, deadline = time.monotonic(), task.deadline
    task = replace(task, n_boxes=min(task.n_boxes, task.grid.n_positives))
    incumbent = Incumbent(task)
    report = SolverReport(version=__version__, start="none" if task.start is None else "accepted", nodes=0)
    if task.start is not None:
        incumbent.offer(task.start)
        if not fits_in_memory(task.grid, task.n_boxes):
            # A sample seldom gives a proof, and is best drawn around a good model.
            incumbent.polish(deadline.share(_POLISHING_SHARE_BEFORE_SAMPLING))
    try:
        tree = BranchAndBound(task, incumbent)
    except OutOfTimeError:
        report = replace(report, stopped_by=deadline.stop_reason)
        return Outcome(incumbent.boxes, None, False, report, time.monotonic() - began)
    tree.run()
    if not tree.is_within_gap and task.start is not None:
        incumbent.polish(deadline)
    report = replace(report, stopped_by=_stop_reason(task, tree, incumbent), nodes=tree.n_nodes)
    loss_bound = None if tree.is_infeasible else tree.loss_bound
    return Outcome(incumbent.boxes, loss_bound, tree.is_infeasible, report, time.monotonic() - began)


def _stop_reason(task: SearchTask, tree: BranchAndBound, incumbent: Incumbent) -> StopReason:
    if tree.is_infeasible:
        return StopReason.PROOF
    if tree.is_within_gap:
        is_optimal = incumbent.loss - tree.loss_bound <= task.grid.problem.tolerance
        return StopReason.PROOF if is_optimal else StopReason.GAP
    return task.deadline.stop_reason if task.deadline.expired else StopReason.SOLVER_LIMIT
