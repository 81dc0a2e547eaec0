"""Going through the sizes in turn, and what those that are complete prove."""

from __future__ import annotations

import math

from boxopt.bitsets.table import FaceTable
from boxopt.exact.backend import SearchTask
from boxopt.exact.native.by_conditions.arrays import MAX_SIZE
from boxopt.exact.native.by_conditions.sizes import SizeSearch
from boxopt.exact.native.incumbent import Incumbent
from boxopt.heuristics.ranking import sort_key
from boxopt.runtime.deadline import Deadline

# About how many times longer each size takes than the one before.
_GROWTH = 20


class SizeProofs:
    """The search by conditions. It passes its solutions to `incumbent`."""

    def __init__(self, task: SearchTask, table: FaceTable, incumbent: Incumbent) -> None:
        self._task, self._table, self._incumbent = task, table, incumbent
        problem = task.grid.problem
        cap = problem.requirements.max_conditions
        self._max_size = min(task.n_boxes * table.n_faces, math.inf if cap is None else cap)
        # The two models without a condition flag no row, and every row.
        trivial = problem.make_boxes(), problem.make_boxes([[]])
        for boxes in trivial:
            incumbent.offer(boxes)
        is_broken, loss = min(sort_key(task.grid, boxes) for boxes in trivial)
        self.bounds = [math.inf if is_broken else loss - table.sets.tolerance / 2]
        """No model with at most m conditions has a loss below ``bounds[m]``."""
        self._search: SizeSearch | None = None
        self._seconds, self._earlier_nodes = 0.0, 0

    @property
    def size(self) -> int:
        """The least size that is not complete."""
        return len(self.bounds)

    @property
    def n_nodes(self) -> int:
        return self._earlier_nodes + (self._search.n_nodes if self._search else 0)

    @property
    def loss_bound(self) -> float:
        """A bound on every model. A longer one costs at least its conditions."""
        return min(self.bounds[-1], self._min_loss(self.size))

    @property
    def has_ended(self) -> bool:
        return self.size > MAX_SIZE or self._is_hopeless(self.size)

    @property
    def is_last_size(self) -> bool:
        return self._is_hopeless(self.size + 1)

    @property
    def work(self) -> int:
        """The work done on this size."""
        return self._search.work if self._search else 0

    @property
    def work_left(self) -> float:
        """A prediction for this size, which is 0 before any work on it."""
        return self._search.predicted_work - self.work if self._search else 0.0

    @property
    def seconds_left(self) -> float:
        return self.work_left * self._seconds / max(self.work, 1)

    @property
    def predicted_seconds(self) -> float:
        """For the whole of this size."""
        return self._seconds + self.seconds_left

    @property
    def seconds_to_prove(self) -> float:
        """A rough prediction for this size and all that must follow it."""
        for last in range(self.size, MAX_SIZE + 1):
            if self._is_hopeless(last + 1):
                return self.predicted_seconds * _GROWTH ** (last - self.size) - self._seconds
        return math.inf

    def advance(self, deadline: Deadline, n_threads: int, max_work: float = math.inf) -> bool:
        """Work on this size until it is complete, as in `SizeSearch.advance`. Returns whether it is."""
        task, incumbent, began = self._task, self._incumbent, deadline.elapsed
        search = self._search = self._search or SizeSearch(
            self._table, self.size, task.n_boxes, incumbent.loss, n_threads, gap=task.gap
        )

        def report_loss() -> None:
            if search.best_loss < incumbent.loss:
                task.report(search.best_loss, None)

        search.advance(deadline, incumbent.loss, max_work, report_loss)
        self._seconds += deadline.elapsed - began
        for loss, model in search.models():
            if loss < incumbent.loss:
                incumbent.offer(self._table.to_boxes(model))
        if not search.is_complete:
            return False
        self.bounds.append(min(self.bounds[-1], self._cutoff(search.best_loss)))
        self._earlier_nodes, self._search, self._seconds = self.n_nodes, None, 0.0
        if self.loss_bound < math.inf:
            task.report(None, self.loss_bound)
        return True

    def _cutoff(self, loss: float) -> float:
        margin = self._task.gap * abs(loss) if loss < math.inf else 0.0
        return loss - margin - self._table.sets.tolerance / 2

    def _min_loss(self, size: int) -> float:
        return math.inf if size > self._max_size else self._table.min_loss(size)

    def _is_hopeless(self, size: int) -> bool:
        return self._min_loss(size) >= self._cutoff(self._incumbent.loss)
