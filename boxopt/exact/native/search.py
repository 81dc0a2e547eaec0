"""The native solver as an engine: it shares the time between the proof, the bound and the model."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from boxopt import __version__
from boxopt.exact.backend import Outcome, Report, SearchTask
from boxopt.exact.native.blocks import WORD_BITS
from boxopt.exact.native.crew import Crew, Pass
from boxopt.exact.native.incumbent import Incumbent
from boxopt.exact.native.rungs import GROWTH, Rung, Rungs
from boxopt.exact.native.sampling import affordable_threads, choose_examples, fits_whole
from boxopt.exact.native.tables import make_rules, make_tables
from boxopt.geometry.grid import Grid
from boxopt.result import SolverReport
from boxopt.runtime.deadline import Deadline, OutOfTimeError

_FIRST_PROOF_NODES = 300
# While a proof seems within reach, it gets this many nodes for each one spent on the bound.
_PROOF_NODES_PER_BOUND_NODE = 12
# Predictions run a little high, since growth slows as the cutoff nears the optimum.
_OPTIMISM = 1.5
_POLISHING_SHARE_BEFORE_SAMPLING = 0.5
_MIN_GROWTH = 1.2
_MIN_POLISHING_SECONDS = 0.1


def search(task: SearchTask) -> Outcome:
    """Branch and bound. Without a start, no heuristic is used at all."""
    grid, start, deadline, gap = task.grid, task.start, task.deadline, task.gap
    threads, seed, report = task.threads, task.seed, task.report
    began = time.monotonic()
    n_boxes = min(task.n_boxes, grid.n_positives)
    n_polishers = affordable_threads(threads, (n_boxes + 1) * grid.n_examples)
    incumbent = Incumbent(grid, n_boxes, n_polishers, seed, report)
    account = SolverReport(version=__version__, start="none" if start is None else "accepted", nodes=0)
    if start is not None:
        incumbent.offer(start)
        if not fits_whole(grid, n_boxes):
            # A sample seldom gives a proof, and is best drawn around a good model.
            incumbent.improve(deadline.share(_POLISHING_SHARE_BEFORE_SAMPLING))
    try:
        run = _Run(grid, n_boxes, incumbent, deadline, gap, threads, seed, report)
    except OutOfTimeError:
        account = replace(account, stopped_by="interrupt" if deadline.interrupted else "time_limit")
        return Outcome(incumbent.boxes, None, False, account, time.monotonic() - began)
    run.prove_and_bound()
    if not run.is_settled and start is not None:
        incumbent.improve(deadline)
    is_infeasible = run.proof.is_complete and run.crew.least_loss == math.inf
    account = replace(
        account, stopped_by="proof" if is_infeasible else run.stopped_by(), nodes=run.crew.n_nodes
    )
    loss_bound = None if is_infeasible else run.loss_bound
    return Outcome(incumbent.boxes, loss_bound, is_infeasible, account, time.monotonic() - began)


class _Run:
    def __init__(
        self,
        grid: Grid,
        n_boxes: int,
        incumbent: Incumbent,
        deadline: Deadline,
        gap: float,
        threads: int,
        seed: int,
        report: Report,
    ) -> None:
        self.problem, self.deadline, self.report = grid.problem, deadline, report
        self.incumbent, self.may_polish = incumbent, incumbent.boxes is not None
        self.is_whole = fits_whole(grid, n_boxes)
        positives, negatives = choose_examples(grid, n_boxes, self.incumbent.boxes, seed)
        self.sides, tables = make_tables(grid, positives, negatives, deadline)
        n_searchers = affordable_threads(threads, n_boxes * len(positives) * len(negatives) / WORD_BITS)
        self.crew = Crew(tables, make_rules(self.problem, gap), n_boxes, n_searchers)
        self.crew.know_of(self.incumbent.loss)
        dearest_box = self.problem.box_cost + self.problem.condition_cost * len(tables.top)
        above_any_loss = 1.01 * (self.problem.perfect_objective + n_boxes * dearest_box)
        self.proof = self.crew.new_pass(min(above_any_loss, self.crew.cutoff_to_beat(self.incumbent.loss)))
        self.loss_bound = 0.0

    @property
    def is_settled(self) -> bool:
        """Whether the best model is proved to be within the gap."""
        return self.loss_bound >= self.crew.cutoff_to_beat(self.incumbent.loss) - self.problem.tolerance / 2

    def stopped_by(self) -> str:
        if self.is_settled:
            return "proof" if self.incumbent.loss - self.loss_bound <= self.problem.tolerance else "gap"
        if self.deadline.interrupted:
            return "interrupt"
        return "time_limit" if self.deadline.expired else "solver_limit"

    def prove_and_bound(self) -> None:
        """Alternate between passes with rising cutoffs and the one pass that would prove the best model."""
        rungs, growth = Rungs(), GROWTH
        self.advance(self.proof, _FIRST_PROOF_NODES)
        while self.loss_bound < self.proof.cutoff and not self.deadline.expired:
            rung = rungs.next(self.proof.cutoff, growth)
            if rung.cutoff >= self.proof.cutoff:
                return self.advance(self.proof, math.inf)
            began, bounding = time.monotonic(), self.crew.new_pass(rung.cutoff)
            self.advance(bounding, rung.n_nodes)
            seconds = time.monotonic() - began
            rungs.record(Rung(rung.cutoff, bounding.n_nodes), bounding.is_complete)
            if not bounding.is_complete or self.loss_bound >= self.proof.cutoff:
                continue
            seconds_to_prove = rungs.predict_nodes(self.proof.cutoff) * seconds / bounding.n_nodes
            if seconds_to_prove <= _OPTIMISM * self.deadline.remaining:
                self.advance(self.proof, _PROOF_NODES_PER_BOUND_NODE * bounding.n_nodes)
            elif self.may_polish and seconds >= _MIN_POLISHING_SECONDS:
                self.incumbent.improve(self.deadline.share(1, most=seconds / 2))
            growth = min(GROWTH, 0.75 * self.deadline.remaining / max(seconds, 1e-6))
            if growth < _MIN_GROWTH:
                # No further bound can be reached in time.
                return None if self.may_polish else self.advance(self.proof, math.inf)

    def advance(self, searching: Pass, most_nodes: float) -> None:
        self.crew.know_of(self.incumbent.loss)
        self.crew.advance(searching, self.deadline, most_nodes, self.report_loss)
        for reaches in self.crew.take_finds():
            self.incumbent.offer(self.sides.grid.to_boxes(self.sides.to_cells(reaches)))
        self.proof.cutoff = min(self.proof.cutoff, self.crew.cutoff_to_beat(self.crew.least_loss))
        if searching.is_complete:
            self.loss_bound = max(self.loss_bound, searching.cutoff)
            if self.crew.least_loss < math.inf or searching is not self.proof:
                self.report(None, self.loss_bound)

    def report_loss(self) -> None:
        # On a sample, the search's losses are not the problem's.
        if self.is_whole and self.crew.least_loss < self.incumbent.loss:
            self.report(self.crew.least_loss, None)
