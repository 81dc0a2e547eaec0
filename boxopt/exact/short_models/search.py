"""Polishing and proofs for one size at a time, on a table that is made once."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from boxopt.bitsets.table import FaceTable, make_table
from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, InputError
from boxopt.exact.keeping import searched_part
from boxopt.exact.native import preparing
from boxopt.exact.native.by_conditions.arrays import MAX_SIZE
from boxopt.exact.native.by_conditions.sizes import SizeSearch
from boxopt.exact.starts import finished
from boxopt.geometry.grid import Grid
from boxopt.heuristics import polishing
from boxopt.heuristics.ranking import sort_key
from boxopt.heuristics.swaps.search import SwapSearch
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline

_STALL_ROUNDS, _POLISHING_WORK = 100, 1e8
_PROBE_WORK = 1e7
# A size is given up once it is predicted to take this many times the time that is left.
_HOPELESS_RATIO = 2


def prepare(on_compile: Callable[[], None]) -> None:
    preparing.prepare(on_compile)
    polishing.prepare(on_compile)


class ShortSearch:
    """Its models are what is added to any kept rules. Making one is never cut short, as it has no model."""

    def __init__(self, problem: Problem, n_boxes: int, threads: int, seed: int) -> None:
        self._whole, part = problem, searched_part(problem, n_boxes)
        if problem.keep.n_boxes and part is problem:
            raise InputError("the rules to keep leave nothing that can be added")
        n_boxes -= problem.keep.n_boxes
        self.loss_offset = problem.score(problem.keep).loss - part.score(part.make_boxes()).loss
        self.grid = Grid.of(part)
        table = make_table(self.grid, threads, Deadline.after(None))
        if table is None:
            raise BoxoptError(
                "this table has too many rows and levels for a search by size; drop some columns"
            )
        self.table, self.n_boxes = table, self.grid.useful_boxes(n_boxes)
        self._threads, self._seed = threads, seed

    def loss(self, boxes: Boxes | None) -> float:
        """Infinite for a model that is not feasible, or for none."""
        is_broken, loss = (True, math.inf) if boxes is None else sort_key(self.grid, boxes)
        return math.inf if is_broken else loss

    def best_of(self, *models: Boxes | None) -> Boxes | None:
        """A tie goes to the first."""
        best, least = None, math.inf
        for model in models:
            if (loss := self.loss(model)) < least - self.grid.tolerance / 2:
                best, least = model, loss
        return best

    def without_conditions(self) -> Boxes | None:
        return self.best_of(self.grid.problem.make_boxes(), self.grid.problem.make_boxes([[]]))

    def finished(self, boxes: Boxes) -> Boxes:
        """The whole model, simplified and with short thresholds."""
        return self._whole.make_boxes([*self._whole.keep, *finished(self.grid, boxes)])

    def polish(
        self, size: int, start: Boxes | None, deadline: Deadline, banned: frozenset[int] = frozenset()
    ) -> Boxes | None:
        """A good model with at most `size` conditions, and none on a `banned` feature."""
        table = FaceTable(self.grid, self._threads, Deadline.after(None), banned) if banned else self.table
        swaps = SwapSearch(table, self.n_boxes, self._seed, max_conditions=size)
        if start is not None:
            swaps.start_from(start)
        swaps.advance(deadline, _STALL_ROUNDS, _POLISHING_WORK)
        return swaps.best()

    def search(
        self, size: int, loss: float, deadline: Deadline, max_work: float = math.inf, capacity: int = 0
    ) -> SizeSearch | None:
        """Search a size, as `SizeSearch` does, until it is complete or is predicted not to end in time."""
        if size > MAX_SIZE:
            return None
        search = SizeSearch(self.table, size, self.n_boxes, loss, self._threads, capacity=capacity)
        began, advance = deadline.elapsed, partial(search.advance, deadline)
        while not search.is_complete and not deadline.expired:
            seconds_left = (search.predicted_work / max(search.work, 1) - 1) * (deadline.elapsed - began)
            if seconds_left > _HOPELESS_RATIO * deadline.remaining or search.predicted_work > max_work:
                break
            advance(max_work=max(_PROBE_WORK, search.work))
        return search
