"""The best model that the native solver knows, and polishing it when a proof is out of reach."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from boxopt.boxes import Boxes
from boxopt.exact.backend import Report
from boxopt.geometry.grid import Grid
from boxopt.heuristics.local_search.polish import Polisher, rank
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import run_until

_SECONDS_BETWEEN_REPORTS = 1.0
_PATIENCE = 20_000
_ENDLESS = 2**53


class Incumbent:
    """Holds only models that meet the requirements, each rescored by the problem."""

    def __init__(self, grid: Grid, n_boxes: int, threads: int, seed: int, report: Report) -> None:
        self.boxes: Boxes | None = None
        self.loss = math.inf
        self._grid, self._n_boxes, self._report = grid, n_boxes, report
        self._seeds = np.random.default_rng([seed, 1])
        self._stop = np.zeros(1, dtype=np.int64)
        self._polishers: list[Polisher | None] = [None] * threads

    def offer(self, boxes: Boxes) -> None:
        breaks_requirements, loss = rank(self._grid.problem, boxes)
        if not breaks_requirements and loss < self.loss - self._grid.problem.tolerance / 4:
            self.boxes, self.loss = boxes, loss
            self._report(loss, None)

    def improve(self, deadline: Deadline) -> None:
        """Polish on every thread until the deadline. With no deadline, until a first search stalls."""
        while not deadline.expired:
            polishers = [polisher or self._new_polisher() for polisher in self._polishers]
            searches = [partial(polisher.search, _PATIENCE, _ENDLESS) for polisher in polishers]
            run_until(deadline.share(1, most=_SECONDS_BETWEEN_REPORTS), self._stop, searches)
            for polisher in polishers:
                self.offer(self._grid.to_boxes(polisher.best()))
            self._polishers = [each if each.rounds_without_gain < _PATIENCE else None for each in polishers]
            if self.loss <= 0 or (deadline.ends == math.inf and None in self._polishers):
                return

    def _new_polisher(self) -> Polisher:
        """Some searches go on from the best model, and some begin afresh."""
        start = self.boxes if self._seeds.random() < 0.5 or not any(self._polishers) else None
        return Polisher(self._grid, start, self._n_boxes, int(self._seeds.integers(2**32)), self._stop)
