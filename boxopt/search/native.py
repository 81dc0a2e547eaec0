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
from boxopt.search.task import Forecast, Outcome, SearchTask


class Searches:
    """`sizes` is None if its table would not fit in memory or in time, and `tree` until it is first used."""

    def __init__(self, task: SearchTask) -> None:
        self.task = task
        table: FaceTable | None = task.faces
        with suppress(OutOfTimeError):
            table = table or make_table(
                task.grid, task.threads, task.deadline, task.is_brief and task.limits_work
            )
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
    def bound_to_prove(self) -> float:
        loss = self.incumbent.loss
        return loss - self.task.gap * abs(loss) - self.task.grid.tolerance if loss < math.inf else loss

    @property
    def is_proved(self) -> bool:
        """Whether the incumbent is within the gap of the optimum, or no model is feasible."""
        return self.loss_bound >= self.bound_to_prove

    @property
    def is_over(self) -> bool:
        return self.is_proved or self.task.deadline.expired


_MIN_SLICE_SECONDS = 0.015
_SLICE_SHARE = 0.25
# Predictions are rough, so they may reach this many times the time that is left.
_HORIZON_RATIO = 2
_MIN_HORIZON_SECONDS = 60
_SETUP_SECONDS_PER_CELL = 2e-7
# Beside the search that leads. The other must go on a little, or its forecast could never improve.
_TRAILING_SHARE, _POLISHING_SHARE = 0.03, 0.15
_SIZE_SHARE = 1 / 3


class _Step(Enum):
    SIZES = "the search by conditions"
    TREE = "the search by positives"
    POLISHING = "polishing"


def share_time(searches: Searches) -> None:
    """Run until there is a proof, the time is up, or nothing more can be done. May raise `OutOfTimeError`."""
    task, deadline = searches.task, searches.task.deadline
    # Time that is counted in advance puts a step off, so that it does not delay another's quick proof.
    setup = _SETUP_SECONDS_PER_CELL * task.grid.codes.size
    is_sampled = not fits_in_memory(task.grid, task.n_boxes)
    spent = {
        _Step.SIZES: 0.0 if is_sampled or suits_swaps(task.grid) else 2 * setup,
        _Step.TREE: setup,
        _Step.POLISHING: _MIN_SLICE_SECONDS * task.start_is_polished,
    }
    while not searches.is_over and (shares := _shares(searches, is_sampled)):
        step = min(shares, key=lambda each: (spent[each] + _MIN_SLICE_SECONDS) / shares[each])
        began = deadline.elapsed
        limit = deadline.share(1, max_seconds=max(_MIN_SLICE_SECONDS, _SLICE_SHARE * spent[step]))
        if step is _Step.POLISHING:
            searches.incumbent.run_until(limit)
        elif step is _Step.TREE:
            searches.made_tree().run(limit)
        elif searches.sizes:
            searches.sizes.advance(limit, task.threads)
        spent[step] += deadline.elapsed - began
    if not searches.is_over and task.start is not None:
        searches.incumbent.run_until(deadline)


def _shares(searches: Searches, is_sampled: bool) -> dict[_Step, float]:
    """The search that expects the higher bound leads, or else the sooner. Empty if neither is of any use."""
    task, sizes, tree, proof = searches.task, searches.sizes, searches.tree, searches.bound_to_prove
    remaining = task.deadline.remaining
    horizon = _HORIZON_RATIO * min(remaining, max(_MIN_HORIZON_SECONDS, 10 * task.deadline.elapsed))
    forecasts = {}
    if searches.has_tree and not (tree and tree.has_ended):
        # Until it can forecast, it is given the benefit of the doubt. But a sample seldom gives a proof.
        untried = Forecast(0.0 if is_sampled else proof, horizon)
        forecasts[_Step.TREE] = (tree and tree.forecast(horizon)) or untried
    # With no heuristic, a size that cannot end may still find a better model.
    is_last_resort = not forecasts and task.start is None
    if sizes and not sizes.has_ended and (sizes.seconds_left <= _HORIZON_RATIO * remaining or is_last_resort):
        forecasts[_Step.SIZES] = sizes.forecast(horizon)
    if not forecasts:
        return {}
    leader = max(forecasts, key=lambda step: (min(forecasts[step].bound, proof), -forecasts[step].seconds))
    shares = dict.fromkeys(forecasts, _TRAILING_SHARE) | {leader: 1.0}
    is_bound_due = forecasts[leader].bound >= proof and forecasts[leader].seconds < horizon
    # A last pass proves nothing unless it ends, and the other steps get the time that it leaves.
    is_bound_due |= leader is _Step.TREE and tree is not None and tree.is_on_last_pass
    if sizes and _Step.SIZES in shares and suits_swaps(task.grid) and not is_bound_due:
        # Each size is a proof of its own, about the shorter models.
        shares[_Step.SIZES] = 1.0 if sizes.seconds_left < _SIZE_SHARE * remaining else shares[_Step.SIZES]
    if task.start is not None:
        # A sample is best drawn around a good model.
        shares[_Step.POLISHING] = _TRAILING_SHARE if is_bound_due else 1.0 if is_sampled else _POLISHING_SHARE
    return shares


# Work is counted in words of a bitset that are read, each of which takes about a nanosecond.
_PROBE_WORK = 3e6
_QUICK_WORK = 1e8
# A larger table may take this much for each example and face, which is less than boosting takes on it.
_WORK_PER_TEST = 200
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
        if task.is_brief and sizes.size > _PROMISED_SIZE:
            return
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
