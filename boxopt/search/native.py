"""The native solver: the two searches on one incumbent, and sharing the time between them."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import replace
from enum import Enum

from boxopt import __version__
from boxopt.result import SolverReport
from boxopt.runtime.deadline import OutOfTimeError
from boxopt.runtime.states import StopReason
from boxopt.search.by_conditions import SizeProofs
from boxopt.search.by_positives.driver import BranchAndBound
from boxopt.search.by_positives.tables import fits_in_memory
from boxopt.search.face_table import FaceTable, make_table
from boxopt.search.polishing import Polisher, suits_swaps
from boxopt.search.task import Outcome, SearchTask


class Searches:
    """`sizes` is None if its table would not fit in memory or in time, and `tree` until it is first used."""

    def __init__(self, task: SearchTask) -> None:
        self.task = task
        table: FaceTable | None = task.faces
        with suppress(OutOfTimeError):
            table = table or make_table(task.grid, task.threads, task.deadline)
        self.incumbent = Polisher(
            task.grid, table, task.n_boxes, task.seed + 1, threads=task.threads, report=task.report
        )
        self.incumbent.offer(task.start)
        self.sizes = SizeProofs(task, table, self.incumbent) if table else None
        self.tree: BranchAndBound | None = None

    @property
    def has_tree(self) -> bool:
        """The search by positives knows the problem's loss and limits on counts. It relaxes the rest."""
        side = self.task.grid.evaluator.side
        return side.loss is None and (side.structure is None or side.structure.least >= 0)

    def made_tree(self) -> BranchAndBound:
        """May raise `OutOfTimeError`."""
        self.tree = self.tree or BranchAndBound(self.task, self.incumbent)
        return self.tree

    @property
    def n_nodes(self) -> int:
        return sum(each.n_nodes for each in (self.sizes, self.tree) if each)

    @property
    def loss_bound(self) -> float:
        """Infinite if no model is feasible."""
        if self.tree and self.tree.is_infeasible:
            return math.inf
        return max((each.loss_bound for each in (self.sizes, self.tree) if each), default=-math.inf)

    @property
    def is_proved(self) -> bool:
        """Whether the incumbent is within the gap of the optimum, or no model is feasible."""
        loss, bound = self.incumbent.loss, self.loss_bound
        margin = self.task.gap * abs(loss) + self.task.grid.tolerance
        return bound == math.inf or (loss < math.inf and bound >= loss - margin)

    @property
    def is_over(self) -> bool:
        return self.is_proved or self.task.deadline.expired


_MIN_SLICE_SECONDS = 0.05
_SLICE_SHARE = 0.2
# The smallest sizes come first, while they take no more than this work and this share of the time.
_FIRST_WORK, _FIRST_SHARE = 5e6, 0.25
# A size is given up once it is predicted to take this many times the time that is left.
_HOPELESS_RATIO = 2
_MIN_HORIZON_SECONDS = 60
_SETUP_SECONDS_PER_CELL = 2e-7


class _Step(Enum):
    SIZES = "the search by conditions"
    TREE = "the search by positives"
    POLISHING = "polishing"


def share_time(searches: Searches) -> None:
    """Run until there is a proof, the time is up, or nothing more can be done. May raise `OutOfTimeError`."""
    task, sizes = searches.task, searches.sizes
    deadline, first = task.deadline, task.deadline.share(_FIRST_SHARE)
    is_sampled = not fits_in_memory(task.grid, task.n_boxes)
    tree_leads = not (is_sampled or suits_swaps(task.grid))
    while sizes and not (tree_leads or sizes.has_ended or searches.is_over):
        if not sizes.advance(first, task.threads, _FIRST_WORK) or sizes.size > 2:
            break
    # Counting some time in advance keeps a step from delaying the other's quick proof.
    spent = {
        _Step.SIZES: 0.1 * _MIN_SLICE_SECONDS * tree_leads,
        _Step.TREE: _SETUP_SECONDS_PER_CELL * task.grid.codes.size,
        _Step.POLISHING: _MIN_SLICE_SECONDS * task.start_is_polished,
    }
    while not searches.is_over and (shares := _shares(searches, is_sampled)):
        step = min(shares, key=lambda each: spent[each] / shares[each])
        began = deadline.elapsed
        limit = deadline.share(1, max_seconds=max(_MIN_SLICE_SECONDS, _SLICE_SHARE * spent[step]))
        if step is _Step.POLISHING:
            searches.incumbent.run_until(limit)
        elif step is _Step.TREE:
            searches.made_tree().run(limit)
        elif sizes:
            sizes.advance(limit, task.threads)
        spent[step] += deadline.elapsed - began
    if not searches.is_over and task.start is not None:
        searches.incumbent.run_until(deadline)


def _shares(searches: Searches, is_sampled: bool) -> dict[_Step, float]:
    """The weight of each step that is still of use. Empty if neither search is."""
    task, sizes, tree = searches.task, searches.sizes, searches.tree
    remaining = task.deadline.remaining
    has_tree = searches.has_tree and not (tree and tree.has_ended)
    # With no heuristic, a size that cannot end may still find a better model.
    max_seconds = _HOPELESS_RATIO * remaining if has_tree or task.start is not None else math.inf
    if sizes is None or sizes.has_ended or sizes.seconds_left > max_seconds:
        # A sample seldom gives a proof, and is best drawn around a good model.
        weights = (0.0, 1.0, 1.0 if is_sampled else 0.0) if has_tree else (0.0, 0.0, 0.0)
    else:
        horizon = min(remaining, max(_MIN_HORIZON_SECONDS, 10 * task.deadline.elapsed))
        by_sizes = sizes.seconds_to_prove
        by_tree = tree.seconds_to_prove if tree and task.grid.evaluator.count_limits.are_all else math.inf
        if not suits_swaps(task.grid):
            weights = (0.3, 0.3, 0.4) if is_sampled else (0.02, 1.0, 0.0)
        elif by_sizes <= horizon:
            weights = (1.0, 1.0 if by_tree < by_sizes else 0.04, 0.02)
        else:
            weights = (0.05, 1.0, 0.0) if by_tree <= horizon else (1.0, 0.25, 0.1)
        has_tree = has_tree and not (is_sampled and suits_swaps(task.grid))
    is_usable = (True, has_tree, task.start is not None)
    return {step: w for step, w, usable in zip(_Step, weights, is_usable, strict=True) if w and usable}


# Work is counted in words of a bitset that are read, each of which takes about a nanosecond.
_PROBE_WORK = 1e7
_QUICK_WORK = 1e8
# A larger table may take this much for each example and face, which is less than boosting takes on it.
_WORK_PER_TEST = 400
# For the sizes up to `_PROMISED_SIZE`, and for one that would complete the proof.
_LONG_WORK = 4e9
_PROMISED_SIZE = 2
_TREE_WORK = 1e8
_MIN_TREE_NODES = 2000
_WORK_PER_NODE = 2000


def prove_what_is_quick(searches: Searches) -> None:
    """Complete each size that is predicted to be quick, and then try the search by positives if it is.

    The clock has no say, and one thread does it all, so a seed gives the same result on any machine.
    """
    task, sizes, grid = searches.task, searches.sizes, searches.task.grid
    while sizes and not sizes.has_ended and not searches.is_over:
        quick = max(_QUICK_WORK, _WORK_PER_TEST * grid.n_examples * sizes.n_faces)
        is_wanted = sizes.size <= _PROMISED_SIZE or sizes.is_last_size
        if sizes.work + sizes.work_left > (_LONG_WORK if is_wanted else min(quick, _LONG_WORK)):
            break
        sizes.advance(task.deadline, 1, max(_PROBE_WORK, sizes.work))
    n_nodes = _TREE_WORK / (_WORK_PER_NODE + task.n_boxes * grid.n_positives * grid.n_examples / 64)
    if searches.has_tree and not searches.is_over and n_nodes >= _MIN_TREE_NODES:
        searches.made_tree().try_proof(n_nodes)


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
        searches.incumbent.feasible,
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
