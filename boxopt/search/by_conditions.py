"""The native search that branches on conditions: every model of one size, then of the next."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from boxopt.problem import most_conditions
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import private_zeros, run_until
from boxopt.search import structures as arrays
from boxopt.search.evaluator import best_of
from boxopt.search.face_table import MAX_BINS, FaceTable, Model
from boxopt.search.polishing import Polisher
from boxopt.search.structures import MAX_SIZE, N_PARTS, NO_UNIT, Size, Worker, search_units
from boxopt.search.substructures import (
    NO_SUBSTRUCTURES,
    Substructures,
    count_substructures,
    make_substructures,
    shapes_of,
)
from boxopt.search.task import Forecast, SearchTask

# So that a unit's number times the stride fits in 63 bits.
_MAX_UNITS = 2**31
# Each branching leaves at most half of a range's quantiles, or of the thresholds within a bin. But it may
# take just one bin from a quantile, and uneven weights can put all of a face's bins in one.
_NODES_PER_SLOT = 64 + 2 * MAX_BINS
_GOLDEN_SECTION = 0.618
_ABOVE_ANY_LOSS = 1e300


class SizeSearch:
    """A search for any model with exactly `size` conditions and a loss below `best_loss`. It can be resumed.

    With a `capacity`, it keeps the best model of each structure that is below that loss, up to so many for
    each thread, in place of the best of all. With a `floor`, it finds no model, but writes a bound on each
    structure to `known`.
    """

    def __init__(
        self,
        table: FaceTable,
        size: int,
        max_boxes: int,
        best_loss: float,
        n_threads: int = 1,
        *,
        gap: float = 0.0,
        capacity: int = 0,
        known: Substructures = NO_SUBSTRUCTURES,
        floor: float | None = None,
    ) -> None:
        self.size, self._table, self.has_substructures = size, table, known is not NO_SUBSTRUCTURES
        # A substructure need not meet the limits, so it is bounded by its errors alone.
        self._sets = sets = table.sets
        if floor is not None:
            self._sets = sets._replace(fixed=sets.fixed[:1], n_limits=0, first_box_limit=1, has_prices=False)
        shapes = [shape for shape in shapes_of(size, max_boxes) if shape[-1] <= table.n_faces]
        if not table.sets.is_monotone:
            # The boxes themselves may be needed, even those with no condition.
            shapes = [(0,) * n + shape for shape in shapes for n in range(max_boxes - len(shape) + 1)]
        box_of = np.array([np.repeat(np.arange(len(shape)), shape) for shape in shapes], dtype=np.int64)
        box_of = box_of.reshape(-1, size)
        n_fixed = 2 if size > 2 and len(shapes) * table.n_faces**2 < _MAX_UNITS else 1
        n_units = len(shapes) * table.n_faces**n_fixed
        strides = range(int(_GOLDEN_SECTION * n_units), n_units + 2)
        self._shared = Size(
            box_of,
            n_fixed,
            n_units,
            stride=next(stride for stride in strides if math.gcd(stride, n_units) == 1),
            next_unit=private_zeros(np.int64, 1),
            best_loss=private_zeros(np.float64, 1),
            gap=float(gap),
            floor=floor or 0.0,
            collects=capacity > 0 or floor is not None,
            known=known,
            bounds_each=floor is not None,
            stop=private_zeros(np.int64, 1),
        )
        self._shared.best_loss[0] = min(best_loss, _ABOVE_ANY_LOSS)
        self._workers = [
            _new_worker(table, thread, size, capacity) for thread in range(min(n_threads, table.n_threads))
        ]

    @property
    def is_complete(self) -> bool:
        return self.share_done == 1

    @property
    def share_done(self) -> float:
        n_units = self._shared.n_units
        n_unfinished = sum(int(worker.counts[arrays.UNFINISHED_UNIT]) != NO_UNIT for worker in self._workers)
        return (min(int(self._shared.next_unit[0]), n_units) - n_unfinished) / n_units if n_units else 1

    @property
    def n_nodes(self) -> int:
        return sum(int(worker.counts[arrays.NODES]) for worker in self._workers)

    @property
    def work(self) -> int:
        """In words of a set that were read. It is the same on any machine."""
        return sum(int(worker.counts[arrays.WORK]) for worker in self._workers)

    @property
    def work_left(self) -> float:
        """A prediction. The units begun are a fair sample, and one that is unfinished counts half."""
        n_units = self._shared.n_units
        n_done = (self.share_done * n_units + min(int(self._shared.next_unit[0]), n_units)) / 2
        return self.work * (n_units / n_done - 1) if n_done else 0.0

    @property
    def best_loss(self) -> float:
        """The loss to beat. Once the search is complete, no model of this size is below it by the gap."""
        found = () if self._shared.collects else (worker.found_loss[0] for worker in self._workers)
        loss = float(min([self._shared.best_loss[0], *found]))
        return loss if loss < _ABOVE_ANY_LOSS else math.inf

    @property
    def has_overflowed(self) -> bool:
        return any(worker.counts[arrays.N_FOUND] >= len(worker.found) for worker in self._workers)

    def advance(
        self,
        deadline: Deadline,
        best_loss: float = math.inf,
        max_work: float = math.inf,
        on_tick: Callable[[], None] = lambda: None,
    ) -> None:
        """Search until the size is complete, each thread has done `max_work` more, or the time is up."""
        table, shared = self._table, self._shared
        shared.best_loss[0] = min(self.best_loss, best_loss, _ABOVE_ANY_LOSS)
        for worker in self._workers:
            worker.counts[arrays.MAX_WORK] = min(int(worker.counts[arrays.WORK]) + max_work, 2**62)
            # Another search may have used the scratch sets.
            worker.held[:] = -1
        jobs = [partial(search_units, self._sets, shared, worker) for worker in self._workers]
        run_until(deadline, shared.stop, jobs, on_tick)
        table.check_prices()

    def models(self) -> Iterator[tuple[float, Model]]:
        """Each model found, with its loss."""
        for worker in self._workers:
            for row in np.flatnonzero(worker.found_loss < np.inf):
                thresholds, box_of = worker.found[row, :-1], self._shared.box_of[worker.found[row, -1]]
                yield (
                    worker.found_loss[row],
                    [thresholds[box_of == box].tolist() for box in range(box_of[-1] + 1)],
                )


def _new_worker(table: FaceTable, thread: int, size: int, capacity: int) -> Worker:
    model = private_zeros(np.int64, size, 3)
    worker = Worker(
        table.scratch(thread),
        counts=private_zeros(np.int64, 9),
        faces=private_zeros(np.int64, size),
        boxes=private_zeros(np.int64, size),
        ranges=private_zeros(np.uint32, size + 1, size, 2),
        prices=private_zeros(np.float64, size + 1),
        model=model,
        ask_price=table.price_asker(model),
        condition_of=private_zeros(np.uint32, size),
        box_of=private_zeros(np.uint32, size),
        box_start=private_zeros(np.uint32, MAX_SIZE + 1),
        inner=private_zeros(np.int64, size),
        outer=private_zeros(np.int64, size),
        held=private_zeros(np.int64, size, 2),
        stack=private_zeros(np.uint32, _NODES_PER_SLOT * size, size, 2),
        undecided=private_zeros(np.float64, size),
        own_undecided=private_zeros(np.float64, size),
        part_first=private_zeros(np.uint32, size, N_PARTS + 1),
        costs=private_zeros(np.float64, size, N_PARTS),
        least_costs=private_zeros(np.float64, size),
        open_parts=private_zeros(np.int64, size),
        found=private_zeros(np.uint32, capacity + 1, size + 1),
        found_loss=np.full(capacity + 1, np.inf),
    )
    worker.counts[arrays.UNFINISHED_UNIT] = NO_UNIT
    return worker


# About how many times longer each size takes than the one before.
_GROWTH, _LEAST_SECONDS = 15, 1e-3
_PROBE_WORK = 3e6
# What bounding the substructures usually costs, and how many times less work it leaves.
_NODES_PER_SUBSTRUCTURE, _USUAL_GAIN = 3, 2.5
# Their bounds may fall short by this share of their excess over the best loss, and half as much a size lower.
_SUBSTRUCTURE_GAP = 0.28


class SizeProofs:
    """The search by conditions. It passes its solutions to `incumbent`."""

    def __init__(self, task: SearchTask, table: FaceTable, incumbent: Polisher) -> None:
        self._task, self._table, self._incumbent = task, table, incumbent
        problem = task.grid.problem
        cap = task.grid.evaluator.max_conditions
        self._max_size = min(
            task.n_boxes * table.n_faces, most_conditions(problem, task.n_boxes) if cap is None else cap
        )
        # A model without a condition flags no row, or every row.
        most_boxes = 1 if table.sets.is_monotone else task.n_boxes
        trivial = [problem.make_boxes([[]] * n_boxes) for n_boxes in range(most_boxes + 1)]
        for boxes in trivial:
            incumbent.offer(boxes)
        best = best_of(*map(task.grid.evaluator.candidate, trivial))
        self.bounds = [best.loss - table.sets.tolerance / 2 if best else math.inf]
        """No model with at most m conditions has a loss below ``bounds[m]``."""
        self.n_nodes, self.n_faces = 0, table.n_faces
        self._begin_size()

    def _begin_size(self) -> None:
        self.work, self._seconds = 0, 0.0
        """The work done on this size."""
        self._searches: list[SizeSearch] = []
        """The size's own search, after any that bound its substructures and are not complete."""
        self._guessed_work: float | None = None

    @property
    def size(self) -> int:
        """The least size that is not complete."""
        return len(self.bounds)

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
    def work_left(self) -> float:
        """A prediction for this size, which is 0 before any work on it."""
        if not self._searches:
            return 0.0
        first, last = self._searches[0], self._searches[-1]
        if self._guessed_work is None or (last.has_substructures and last.work):
            return last.work_left
        return max(self._guessed_work - self.work, first.work_left * first.has_substructures)

    @property
    def seconds_left(self) -> float:
        return self.work_left * self._seconds / max(self.work, 1)

    @property
    def predicted_seconds(self) -> float:
        """For the whole of this size."""
        return self._seconds + self.seconds_left

    def forecast(self, horizon: float) -> Forecast:
        """After the last size that should be complete within so many seconds."""
        forecast, size, seconds = Forecast(self.loss_bound, horizon), self.size, self.predicted_seconds
        while size <= MAX_SIZE and seconds - self._seconds <= horizon and not self._is_hopeless(size):
            forecast = Forecast(min(self._incumbent.loss, self._min_loss(size + 1)), seconds - self._seconds)
            size, seconds = size + 1, _GROWTH * max(seconds, _LEAST_SECONDS)
        return forecast

    def advance(self, deadline: Deadline, n_threads: int, max_work: float = math.inf) -> bool:
        """Work on this size until it is complete, as in `SizeSearch.advance`. Returns whether it is."""
        task, began, until = self._task, deadline.elapsed, self.work + n_threads * max_work
        self._searches = self._searches or [
            SizeSearch(self._table, self.size, task.n_boxes, math.inf, n_threads, gap=task.gap)
        ]
        while True:
            if self._guessed_work is not None and not self._searches[0].has_substructures:
                self._searches = self._with_substructures(n_threads)
            search, turn = self._searches[0], (until - self.work) / n_threads
            may_bound = self._guessed_work is None and self._bounding_work < math.inf
            self._run(search, deadline, min(turn, max(_PROBE_WORK, self.work)) if may_bound else turn)
            if search.is_complete:
                self._searches.pop(0)
            elif may_bound and search.work_left > 2 * self._bounding_work:
                self._guessed_work = self.work + self._bounding_work + search.work_left / _USUAL_GAIN
            if not self._searches or deadline.expired or self.work >= until:
                break
        self._seconds += deadline.elapsed - began
        if self._searches:
            return False
        self.bounds.append(min(self.bounds[-1], self._cutoff(search.best_loss)))
        self._begin_size()
        if self.loss_bound < math.inf:
            task.report(None, self.loss_bound)
        return True

    def _run(self, search: SizeSearch, deadline: Deadline, max_work: float) -> None:
        incumbent, work, n_nodes = self._incumbent, search.work, search.n_nodes

        def report_loss() -> None:
            if search.best_loss < incumbent.loss:
                self._task.report(search.best_loss, None)

        search.advance(
            deadline, incumbent.loss if search.size == self.size else math.inf, max_work, report_loss
        )
        self.work, self.n_nodes = self.work + search.work - work, self.n_nodes + search.n_nodes - n_nodes
        for loss, model in search.models():
            if loss < incumbent.loss:
                incumbent.offer(self._table.to_boxes(model))

    @property
    def _bounding_work(self) -> float:
        count = count_substructures(self._table, self.size, self._task.n_boxes)
        return (
            count * _NODES_PER_SUBSTRUCTURE * self.size * (self._table.sets.n_words + arrays.OVERHEAD_WORDS)
        )

    def _with_substructures(self, n_threads: int) -> list[SizeSearch]:
        """A search of each smaller size, for the bounds of its structures, and then one of this size."""
        table, n_boxes, cutoff = self._table, self._task.n_boxes, self._cutoff(self._incumbent.loss)
        search = partial(SizeSearch, table, max_boxes=n_boxes, best_loss=math.inf, n_threads=n_threads)
        known = make_substructures(table, self.size, n_boxes)
        return [
            search(
                self.size - fewer,
                gap=_SUBSTRUCTURE_GAP / 2 ** (fewer - 1),
                known=known,
                floor=cutoff - fewer * table.grid.functions[0].per_condition,
            )
            for fewer in range(self.size - 1, 0, -1)
        ] + [search(self.size, gap=self._task.gap, known=known)]

    def _cutoff(self, loss: float) -> float:
        margin = self._task.gap * abs(loss) if loss < math.inf else 0.0
        return loss - margin - self._table.sets.tolerance / 2

    def _min_loss(self, size: int) -> float:
        return math.inf if size > self._max_size else self._table.min_loss(size)

    def _is_hopeless(self, size: int) -> bool:
        return self._min_loss(size) >= self._cutoff(self._incumbent.loss)
