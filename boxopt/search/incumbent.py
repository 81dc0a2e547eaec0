"""The best model that the native solver knows, and polishing it when no proof can be had in time."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from boxopt.boxes import Boxes
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import run_until, threads_within_memory
from boxopt.search.annealing import Polisher
from boxopt.search.face_table import FaceTable
from boxopt.search.ranking import sort_key
from boxopt.search.swaps import SwapSearch, needs_only_swaps, suits_swaps
from boxopt.solving.backend import SearchTask
from boxopt.solving.starts import heuristic_boxes

_SECONDS_BETWEEN_REPORTS = 0.5
_MAX_STALL_ROUNDS = 20_000
_MAX_SWAP_STALL_ROUNDS = 2000
_UNLIMITED_ROUNDS = 2**53


class Incumbent:
    """Holds only models that meet every constraint, each rescored from its boxes."""

    def __init__(self, task: SearchTask, table: FaceTable | None) -> None:
        self.boxes: Boxes | None = None
        self.loss = math.inf
        self._grid, self._report = task.grid, task.report
        self._n_boxes = heuristic_boxes(task.grid.problem, task.n_boxes)
        self._seeds = np.random.default_rng([task.seed, 1])
        self._stop = np.zeros(1, dtype=np.int64)
        n_threads = threads_within_memory(task.threads, (self._n_boxes + 1) * task.grid.n_examples)
        self._polishers: list[Polisher | None] = [None] * n_threads
        self._table = table if suits_swaps(task.grid) else None
        self._swaps: SwapSearch | None = None
        self._swapped: Boxes | None = None
        self._n_turns = 0
        if task.start is not None:
            self.offer(task.start)

    def offer(self, boxes: Boxes) -> None:
        """Keep these boxes if they are feasible and lower the loss."""
        is_broken, loss = sort_key(self._grid, boxes)
        if not is_broken and loss < self.loss - self._grid.tolerance / 4:
            self.boxes, self.loss = boxes, loss
            self._report(loss, None)

    def polish(self, deadline: Deadline) -> None:
        """Polish on every thread until the deadline. With no deadline, until a first search stalls."""
        while not deadline.expired and self.loss > self._grid.min_loss:
            turn = deadline.share(1, max_seconds=_SECONDS_BETWEEN_REPORTS)
            self._n_turns += 1
            if self._table and (self._n_turns % 2 or needs_only_swaps(self._grid)):
                has_stalled = self._swap(self._table, turn)
            else:
                has_stalled = self._anneal(turn)
            if has_stalled and deadline.ends == math.inf:
                return

    def _swap(self, table: FaceTable, deadline: Deadline) -> bool:
        seed = int(self._seeds.integers(2**32))
        swaps = self._swaps = self._swaps or SwapSearch(table, self._n_boxes, seed, table.n_threads)
        if self.boxes is not None and self.boxes is not self._swapped:
            swaps.start_from(self.boxes)
        swaps.advance(deadline, _MAX_SWAP_STALL_ROUNDS)
        if swaps.best_loss < self.loss and (found := swaps.best()):
            self.offer(found)
        self._swapped = self.boxes
        return swaps.stall_rounds >= _MAX_SWAP_STALL_ROUNDS

    def _anneal(self, deadline: Deadline) -> bool:
        polishers = [polisher or self._new_polisher() for polisher in self._polishers]
        searches = [partial(polisher.search, _MAX_STALL_ROUNDS, _UNLIMITED_ROUNDS) for polisher in polishers]
        run_until(deadline, self._stop, searches)
        for polisher in polishers:
            self.offer(self._grid.to_boxes(polisher.best()))
        self._polishers = [each if each.stall_rounds < _MAX_STALL_ROUNDS else None for each in polishers]
        return None in self._polishers

    def _new_polisher(self) -> Polisher:
        """Start a local search, at random either from the incumbent or from no boxes."""
        start = self.boxes if self._seeds.random() < 0.5 or not any(self._polishers) else None
        n_boxes = max(self._n_boxes, start.n_boxes if start else 0)
        return Polisher(self._grid, start, n_boxes, int(self._seeds.integers(2**32)), self._stop)
