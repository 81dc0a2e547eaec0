"""Polishing: the one driver of the local searches, which holds the best model that any search has found.

Swaps suit models whose conditions are scarce, and annealing suits long models and large sets of levels.
"""

from __future__ import annotations

import math
from collections import deque
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import run_until, threads_within_memory
from boxopt.search.annealing import Annealer, Examples, examples_of, with_fewer_negatives
from boxopt.search.face_table import N_CHAINS, FaceTable
from boxopt.search.grid import Grid
from boxopt.search.swaps import SwapSearch
from boxopt.search.task import Report, heuristic_boxes


class Effort(NamedTuple):
    """The limits on one run. They count work, not time, so that a seed gives one model on any machine."""

    stall_rounds: int
    """A chain of swaps ends after so many rounds without a gain."""
    work: float
    passes: int
    """A large table gets more work than that: so many passes over each face's sets."""
    annealing: float
    """A share of the most rounds and visits of annealing."""


THOROUGH, QUICK = Effort(150, 3e8, 4000, 1.0), Effort(120, 5e7, 2000, 0.05)
_STALL_ROUNDS_PER_CONDITION = 15
_STALL_ROUNDS_PER_POSITIVE, _MAX_STALL_ROUNDS = 100, 4000
_MAX_CELL_VISITS = 4e8
_ANNEALING_AFTER_SWAPS, _ANNEALING_ON_SAMPLE = 0.25, 0.5
# Annealing adds nothing under a cap as low as this.
_MAX_TIGHT_CAP = 12
_SECONDS_BETWEEN_REPORTS = 0.5


def suits_swaps(grid: Grid) -> bool:
    """Whether conditions are scarce, or a limit is on more than counts. Otherwise annealing does better."""
    return grid.evaluator.counts_conditions or not grid.evaluator.count_limits.are_all


class Polisher:
    """It swaps if it has a table that suits the problem, and then anneals. It can be resumed.

    A model that meets every limit counts as better than any that does not. Its models are not finished.
    """

    def __init__(
        self,
        grid: Grid,
        table: FaceTable | None,
        n_boxes: int,
        seed: int,
        *,
        threads: int = 1,
        report: Report = lambda loss, loss_bound: None,
        max_conditions: int | None = None,
        min_chains: int = N_CHAINS,
    ) -> None:
        """With more `threads` it runs more chains. `max_conditions` is a cap of its own, for swaps alone."""
        self.best: Boxes | None = None
        self.loss = math.inf
        """The loss of `best` if that is feasible."""
        self._rank = (True, math.inf)
        self._grid, self._report, self._seeds = grid, report, np.random.default_rng([seed, 1])
        self._n_boxes = grid.useful_boxes(heuristic_boxes(grid.problem.n_rows, n_boxes))
        self._threads, self._seed, self._stop = threads, seed, np.zeros(1, dtype=np.int64)
        self._table = table if max_conditions is not None or suits_swaps(grid) else None
        self._cap = grid.evaluator.max_conditions if max_conditions is None else max_conditions
        self._swapped: Boxes | None = None
        self._min_chains = min_chains
        self._annealers: list[Annealer | None] = []
        is_tight = max_conditions is not None or (self._cap is not None and self._cap <= _MAX_TIGHT_CAP)
        # Annealing knows nothing of a structure's cost, or of a limit on each box.
        only_swaps = is_tight or not grid.evaluator.side.is_on_union
        self._moves = deque(
            [self._anneal] if self._table is None else [self._swap, self._anneal][: 2 - only_swaps]
        )

    @property
    def feasible(self) -> Boxes | None:
        return self.best if self.loss < math.inf else None

    def offer(self, boxes: Boxes | None) -> None:
        """Keep these boxes if they are better."""
        if boxes is None:
            return
        loss, is_feasible = self._grid.evaluator.evaluate(boxes)
        if (not is_feasible, loss + self._grid.tolerance / 4) < self._rank:
            self.best, self._rank = boxes, (not is_feasible, loss)
            if is_feasible:
                self.loss = loss
                self._report(loss, None)

    def run(self, deadline: Deadline, effort: Effort = THOROUGH) -> None:
        """Give each kind of move its turn. If one is cut short, the next run begins with the other."""
        for move in list(self._moves):
            if deadline.expired or self.loss <= self._grid.min_loss:
                return
            self._moves.rotate(-1)
            move(deadline, effort)

    def run_until(self, deadline: Deadline) -> None:
        """Go on until the deadline, or run once if there is none."""
        if deadline.ends == math.inf:
            return self.run(deadline)
        while (
            not deadline.expired
            and self.loss > self._grid.min_loss
            and (self._table is None or self._table.n_faces)
        ):
            self.run(deadline.share(1, max_seconds=_SECONDS_BETWEEN_REPORTS))

    @cached_property
    def _swaps(self) -> SwapSearch:
        assert self._table is not None
        n_chains = max(self._min_chains, min(self._threads, self._table.n_threads))
        return SwapSearch(self._table, self._n_boxes, self._cap, self._seed, n_chains)

    @cached_property
    def _examples(self) -> Examples:
        return examples_of(self._grid)

    def _swap(self, deadline: Deadline, effort: Effort) -> None:
        assert self._table is not None
        swaps = self._swaps
        if self.best is not None and self.best is not self._swapped:
            swaps.start_from(self.best)
        rounds = min(effort.stall_rounds, _STALL_ROUNDS_PER_CONDITION * swaps.max_conditions)
        swaps.advance(deadline, rounds, max(effort.work, effort.passes * self._table.pass_work))
        self.offer(swaps.best())
        self._swapped = self.best

    def _anneal(self, deadline: Deadline, effort: Effort) -> None:
        grid, share = self._grid, effort.annealing
        if self._table is not None:
            is_full = self.best is not None and self.best.n_conditions > 0.8 * self._swaps.max_conditions
            if effort is QUICK and not (is_full or self._table.has_many_levels):
                return
            share = min(share, _ANNEALING_AFTER_SWAPS)
        if not self._annealers:
            if sample := with_fewer_negatives(grid, self._examples, self._seed):
                self._run_chains(
                    [self._annealer(sample, self.best)], deadline.share(0.5), share * _ANNEALING_ON_SAMPLE
                )
            self._annealers = [None] * threads_within_memory(
                self._threads, (self._n_boxes + 1) * grid.n_examples
            )
            self._annealers[0] = self._annealer(self._examples, self.best)
        # A chain that has stalled makes way for one from the best model or, as often, from no boxes.
        chains = [
            each or self._annealer(self._examples, self.best if self._seeds.random() < 0.5 else None)
            for each in self._annealers
        ]
        max_stall_rounds = self._run_chains(chains, deadline, share)
        self._annealers = [each if each.stall_rounds < max_stall_rounds else None for each in chains]

    def _annealer(self, examples: Examples, start: Boxes | None) -> Annealer:
        n_boxes = max(self._n_boxes, start.n_boxes if start else 0)
        return Annealer(self._grid, examples, start, n_boxes, int(self._seeds.integers(2**32)), self._stop)

    def _run_chains(self, chains: list[Annealer], deadline: Deadline, share: float) -> float:
        """Returns the rounds without a gain after which a chain has stalled."""
        per_box = min(_STALL_ROUNDS_PER_POSITIVE * self._grid.n_positives, _MAX_STALL_ROUNDS)
        max_stall_rounds = share * min(self._n_boxes, 3) ** 2 * per_box
        jobs = [partial(chain.search, max_stall_rounds, share * _MAX_CELL_VISITS) for chain in chains]
        run_until(deadline, self._stop, jobs)
        for chain in chains:
            self.offer(chain.best())
        return max_stall_rounds
