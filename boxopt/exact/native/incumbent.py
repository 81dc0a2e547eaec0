"""The best model that the native solver knows, and polishing it when no proof can be had in time."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from boxopt.boxes import Boxes
from boxopt.exact.backend import SearchTask
from boxopt.heuristics.local_search.polish import Polisher, sort_key
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import run_until, threads_within_memory

_SECONDS_BETWEEN_REPORTS = 1.0
_MAX_STALL_ROUNDS = 20_000
_UNLIMITED_ROUNDS = 2**53


class Incumbent:
    """Holds only models that meet the requirements, each rescored by the problem."""

    def __init__(self, task: SearchTask) -> None:
        self.boxes: Boxes | None = None
        self.loss = math.inf
        self._grid, self._n_boxes, self._report = task.grid, task.n_boxes, task.report
        self._seeds = np.random.default_rng([task.seed, 1])
        self._stop = np.zeros(1, dtype=np.int64)
        n_threads = threads_within_memory(task.threads, (task.n_boxes + 1) * task.grid.n_examples)
        self._polishers: list[Polisher | None] = [None] * n_threads

    def offer(self, boxes: Boxes) -> None:
        """Keep these boxes if they meet the requirements and lower the loss."""
        breaks_requirements, loss = sort_key(self._grid.problem, boxes)
        if not breaks_requirements and loss < self.loss - self._grid.problem.tolerance / 4:
            self.boxes, self.loss = boxes, loss
            self._report(loss, None)

    def polish(self, deadline: Deadline) -> None:
        """Polish on every thread until the deadline. With no deadline, until a first search stalls."""
        while not deadline.expired:
            polishers = [polisher or self._new_polisher() for polisher in self._polishers]
            searches = [
                partial(polisher.search, _MAX_STALL_ROUNDS, _UNLIMITED_ROUNDS) for polisher in polishers
            ]
            run_until(deadline.share(1, max_seconds=_SECONDS_BETWEEN_REPORTS), self._stop, searches)
            for polisher in polishers:
                self.offer(self._grid.to_boxes(polisher.best()))
            self._polishers = [each if each.stall_rounds < _MAX_STALL_ROUNDS else None for each in polishers]
            if self.loss <= 0 or (deadline.ends == math.inf and None in self._polishers):
                return

    def _new_polisher(self) -> Polisher:
        """Start a local search, at random either from the incumbent or from no boxes."""
        start = self.boxes if self._seeds.random() < 0.5 or not any(self._polishers) else None
        return Polisher(self._grid, start, self._n_boxes, int(self._seeds.integers(2**32)), self._stop)
