"""Dividing the time between the proof and passes that raise the bound.

A depth-first search proves nothing until it ends. But a pass with a low cutoff ends soon, and proves that no
loss lies below it. The nodes of a pass grow about exponentially with its cutoff, so two finished passes
predict the next.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import WORD_BITS, threads_within_memory
from boxopt.search.by_positives.parallel import ParallelSearch, Pass
from boxopt.search.by_positives.tables import choose_examples, fits_in_memory, make_tables
from boxopt.search.polishing import Polisher
from boxopt.search.task import Forecast, SearchTask

GROWTH = 3.0
_FIRST_SHARE = 0.03
_MIN_STEP_SHARE, _MAX_STEP_SHARE = 0.002, 0.2
_MIN_NODE_LIMIT = 3000
_NODE_LIMIT_FACTOR = 6


class PassSize(NamedTuple):
    """A pass's cutoff, and the nodes that it took or may take."""

    cutoff: float
    n_nodes: int


@dataclass
class CutoffSchedule:
    """The complete passes so far, and how many in a row have since hit their node limit.

    The cutoffs rise as in iterative deepening.
    """

    finished: list[PassSize] = field(default_factory=list)
    n_overruns: int = 0

    def next(self, target: float, growth: float) -> PassSize:
        """A cutoff whose pass should take `growth` times the last one's nodes, and its node limit."""
        last = self.finished[-1] if self.finished else PassSize(0.0, 0)
        step = min(_MAX_STEP_SHARE * target, max(2 * last.cutoff, _FIRST_SHARE * target))
        if self.slope > 0:
            step = min(step, max(math.log(growth) / self.slope, _MIN_STEP_SHARE * target))
        # After a pass that hit its node limit, take a smaller step and allow more nodes.
        backoff = 2**self.n_overruns
        return PassSize(
            last.cutoff + step / backoff,
            int(backoff * max(_MIN_NODE_LIMIT, _NODE_LIMIT_FACTOR * growth * last.n_nodes)),
        )

    def record(self, size: PassSize, is_complete: bool) -> None:
        self.n_overruns = 0 if is_complete else self.n_overruns + 1
        if is_complete:
            self.finished.append(size)

    def growth_to(self, cutoff: float) -> float:
        """How many times the last pass's nodes a pass with this cutoff should take."""
        return math.exp(min(50.0, self.slope * (cutoff - self.finished[-1].cutoff)))

    @property
    def slope(self) -> float:
        if len(self.finished) < 2:
            return 0.0
        before, last = self.finished[-2:]
        return max(0.0, math.log(last.n_nodes / before.n_nodes) / (last.cutoff - before.cutoff))


_FIRST_PROOF_NODES = 300
# While a proof is predicted to end in time, it gets this many nodes for each one spent on the bound.
_PROOF_NODES_PER_BOUND_NODE = 12
# A pass that does not end proves nothing, and its time is only predicted.
_MIN_GROWTH, _LAST_PASS_SHARE = 1.2, 0.6


class BranchAndBound:
    """One search, which passes its solutions to `incumbent`. Making it may raise `OutOfTimeError`."""

    def __init__(self, task: SearchTask, incumbent: Polisher) -> None:
        grid, n_boxes, problem = task.grid, task.n_boxes, task.grid.problem
        self._deadline, self._turn, self._report = task.deadline, task.deadline, task.report
        self._incumbent, self._may_polish = incumbent, task.start is not None
        self._is_relaxation = not (fits_in_memory(grid, n_boxes) and grid.evaluator.count_limits.are_all)
        positives, negatives = choose_examples(grid, n_boxes, incumbent.feasible, task.seed)
        tables, self._to_boxes = make_tables(grid, positives, negatives, task.gap, task.deadline)
        n_threads = threads_within_memory(task.threads, n_boxes * len(positives) * len(negatives) / WORD_BITS)
        self._search = ParallelSearch(tables, n_boxes, n_threads)
        self._search.set_incumbent(incumbent.loss)
        max_box_cost = problem.box_cost + problem.condition_cost * len(tables.max_extent)
        above_any_loss = 1.01 * (problem.perfect_objective + n_boxes * max_box_cost)
        self._proof = self._search.new_pass(min(above_any_loss, self._search.cutoff_to_beat(incumbent.loss)))
        self._passes = self._run_passes()
        self.loss_bound = 0.0
        self.has_ended = self.is_on_last_pass = False
        self._schedule, self._pass_seconds = CutoffSchedule(), 0.0

    @property
    def n_nodes(self) -> int:
        return self._search.n_nodes

    @property
    def is_infeasible(self) -> bool:
        """Whether it is proved that no model meets the requirements."""
        return self._proof.is_complete and self._search.best_loss == math.inf

    def forecast(self, horizon: float) -> Forecast | None:
        """After the proof, or else the longest pass that should end in so many seconds. None if too early."""
        schedule, cutoff = self._schedule, self._proof.cutoff
        if not (schedule.slope and self._pass_seconds):
            return None
        gain = math.log(max(1, horizon / self._pass_seconds)) / schedule.slope
        bound = min(cutoff, schedule.finished[-1].cutoff + gain)
        return Forecast(bound, self._pass_seconds * schedule.growth_to(bound))

    def run(self, turn: Deadline) -> None:
        """Go on from the last call, until the search has ended or this turn has."""
        self._turn = turn
        self.has_ended = next(self._passes, True)

    def try_proof(self, max_nodes: float) -> None:
        """Work on the proof alone, in a way that does not depend on the clock."""
        self._advance_in_turn(self._proof, max_nodes)

    def _run_passes(self) -> Iterator[bool]:
        """Alternate between passes with rising cutoffs and the one pass that would prove the incumbent.

        It yields False whenever a turn is over.
        """
        proof, deadline = self._proof, self._deadline
        schedule, growth = self._schedule, GROWTH
        yield from self._advance(proof, _FIRST_PROOF_NODES)
        while self.loss_bound < proof.cutoff:
            planned = schedule.next(proof.cutoff, growth)
            if planned.cutoff >= proof.cutoff:
                break
            bounding = self._search.new_pass(planned.cutoff)
            seconds = yield from self._advance(bounding, planned.n_nodes)
            schedule.record(PassSize(planned.cutoff, bounding.n_nodes), bounding.is_complete)
            if not bounding.is_complete or self.loss_bound >= proof.cutoff:
                continue
            self._pass_seconds = seconds
            if seconds * schedule.growth_to(proof.cutoff) <= deadline.remaining:
                yield from self._advance(proof, _PROOF_NODES_PER_BOUND_NODE * bounding.n_nodes)
            growth = min(GROWTH, _LAST_PASS_SHARE * deadline.remaining / max(seconds, 1e-6))
            self.is_on_last_pass = (
                growth * seconds * (1 + _MIN_GROWTH / _LAST_PASS_SHARE) > deadline.remaining
            )
            if growth < _MIN_GROWTH:
                # No further pass can end in time.
                if self._may_polish:
                    return
                break
        if self.loss_bound < proof.cutoff:
            yield from self._advance(proof, math.inf)

    def _advance(self, current: Pass, max_nodes: float) -> Generator[bool, None, float]:
        """Work on a pass over as many turns as it takes. Returns the seconds that it took."""
        node_limit, seconds = current.n_nodes + max_nodes, 0.0
        while True:
            if self._turn.expired:
                yield False
            began = self._turn.elapsed
            self._advance_in_turn(current, node_limit - current.n_nodes)
            seconds += self._turn.elapsed - began
            if current.is_complete or current.n_nodes >= node_limit or not self._turn.expired:
                return seconds

    def _advance_in_turn(self, current: Pass, max_nodes: float) -> None:
        search = self._search
        search.set_incumbent(self._incumbent.loss)
        current.cutoff = min(current.cutoff, search.cutoff_to_beat(search.best_loss))
        search.advance(current, self._turn, max_nodes, self._report_loss)
        for extents in search.pop_solutions():
            self._incumbent.offer(self._to_boxes(extents))
        self._proof.cutoff = min(self._proof.cutoff, search.cutoff_to_beat(search.best_loss))
        if current.is_complete:
            self.loss_bound = max(self.loss_bound, current.cutoff)
            if search.best_loss < math.inf or current is not self._proof:
                self._report(None, self.loss_bound)

    def _report_loss(self) -> None:
        if not self._is_relaxation and self._search.best_loss < self._incumbent.loss:
            self._report(self._search.best_loss, None)
