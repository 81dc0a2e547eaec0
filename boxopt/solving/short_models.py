"""The best model of each number of conditions, and the models near the best."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, InputError
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline
from boxopt.search import native as preparing
from boxopt.search import polishing
from boxopt.search.by_conditions import SizeSearch
from boxopt.search.face_table import FaceTable, make_table
from boxopt.search.grid import Grid
from boxopt.search.ranking import sort_key
from boxopt.search.structures import MAX_SIZE
from boxopt.search.swaps import MAX_CONDITIONS, SwapSearch
from boxopt.solving.keeping import searched_part
from boxopt.solving.starts import finished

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


_DEFAULT_MAX_SIZE = 8
_POLISHING_SHARE = 0.5
# Where the user set no size, none is searched for more than about a minute.
_MAX_UNASKED_WORK = 5e10


class SizedModel(NamedTuple):
    boxes: Boxes
    is_proved: bool


def best_by_size(
    problem: Problem, n_boxes: int, threads: int, seed: int, deadline: Deadline, *, proves: bool = True
) -> list[SizedModel]:
    """Each model that makes fewer errors than all shorter ones. Conditions are counted, and cost nothing."""
    search = ShortSearch(problem.with_condition_cost(0), n_boxes, threads, seed)
    cap = search.grid.problem.requirements.max_conditions
    max_size = min(_DEFAULT_MAX_SIZE if cap is None else int(cap), MAX_CONDITIONS)
    max_work = _MAX_UNASKED_WORK if cap is None and deadline.ends == math.inf else math.inf

    # best[m] has at most m conditions.
    best, polishing = [search.without_conditions()], deadline.share(_POLISHING_SHARE if proves else 1)
    for size in range(1, max_size + 1):
        found = search.polish(size, best[-1], polishing.share(1 / (max_size - size + 1)))
        best.append(search.best_of(best[-1], found))
    n_proved = 0
    for size in range(1, max_size + 1) if proves else ():
        best[size] = search.best_of(best[size - 1], best[size])
        if n_proved == size - 1 and (
            exact := search.search(size, search.loss(best[size]), deadline, max_work)
        ):
            found_models = (search.table.to_boxes(model) for _, model in exact.models())
            best[size] = search.best_of(best[size], *found_models)
            n_proved += exact.is_complete
        if n_proved < size and not deadline.expired:
            found = search.polish(size, best[size - 1], deadline.share(1 / (max_size - size + 1)))
            best[size] = search.best_of(best[size], found)

    listed: list[SizedModel] = []
    for size, model in enumerate(best):
        # Finishing can shorten a model that is not proved, so that it replaces some before it.
        if model is not None and (size == 0 or model is not best[size - 1]):
            whole = search.finished(model)
            listed = [each for each in listed if each.boxes.n_conditions < whole.n_conditions]
            listed.append(SizedModel(whole, size <= n_proved))
    return [each for each in listed if each.boxes.n_conditions] or listed


_FIRST_SHARE, _PROOF_SHARE = 0.25, 0.6
_MAX_STRUCTURES = 50_000
# The size of the models where conditions are neither capped nor costed.
_FREE_SIZE = 4

Columns = frozenset[int]


class Pool:
    """The best model found on each set of columns. `margin` turns the least loss into the most to list."""

    def __init__(self, search: ShortSearch, margin: Callable[[float], float]) -> None:
        self._search, self._margin = search, margin
        self._best: dict[Columns, tuple[float, Callable[[], Boxes]]] = {}

    @property
    def max_loss(self) -> float:
        return self._margin(min(loss for loss, _ in self._best.values())) if self._best else math.inf

    def add(self, columns: Columns, loss: float, make: Callable[[], Boxes]) -> None:
        """Most models are never listed, so each is made only then."""
        if loss < self._best.get(columns, (math.inf,))[0] - self._search.grid.tolerance / 2:
            self._best[columns] = loss, make

    def add_boxes(self, boxes: Boxes | None) -> None:
        if boxes is not None:
            self.add(frozenset(boxes.used_features), self._search.loss(boxes), lambda: boxes)

    def best_without(self, banned: Columns) -> tuple[float, Columns]:
        allowed = ((loss, columns) for columns, (loss, _) in self._best.items() if not columns & banned)
        return min(allowed, key=lambda each: (each[0], sorted(each[1])), default=(math.inf, frozenset()))

    def undominated(self) -> Iterator[Boxes]:
        tolerance, max_loss = self._search.grid.tolerance, self.max_loss
        listed: list[tuple[float, Columns]] = []
        for columns in sorted(self._best, key=len):
            loss = self._best[columns][0]
            if loss <= max_loss and not any(c < columns and each <= loss + tolerance for each, c in listed):
                listed.append((loss, columns))
        listed.sort(key=lambda each: (round(each[0] / tolerance), len(each[1]), sorted(each[1])))
        return (self._best[columns][1]() for _, columns in listed)


def fill(pool: Pool, search: ShortSearch, deadline: Deadline, max_searches: int) -> tuple[int, int]:
    """Returns the size of the longest models, and the size up to which none is missing."""
    problem, table = search.grid.problem, search.table
    cap = problem.requirements.max_conditions
    max_size = int(cap) if cap is not None else MAX_CONDITIONS if problem.condition_cost else _FREE_SIZE
    best = search.best_of(
        search.without_conditions(), search.polish(max_size, None, deadline.share(_FIRST_SHARE))
    )
    if cap is None and problem.condition_cost:
        max_size = _FREE_SIZE if best is None else max(1, best.n_conditions)
    pool.add_boxes(search.without_conditions())
    pool.add_boxes(best)

    n_proved, proving = 0, deadline.share(_PROOF_SHARE)
    while n_proved < max_size:
        exact = search.search(n_proved + 1, pool.max_loss, proving, capacity=_MAX_STRUCTURES)
        for loss, model in exact.models() if exact else ():
            pool.add(table.features_of(model), loss, partial(table.to_boxes, model))
        if not (exact and exact.is_complete) or exact.has_overflowed:
            _polish_without_columns(pool, search, max_size, deadline, max_searches)
            break
        n_proved += 1
    return max_size, n_proved


def _polish_without_columns(
    pool: Pool, search: ShortSearch, size: int, deadline: Deadline, max_searches: int
) -> None:
    """Ban each column of the best model in turn, then also each of the best that is left, and so on."""
    waiting, tried = deque([frozenset[int]()]), set[Columns]()
    while waiting and len(tried) < max_searches and not deadline.expired:
        if (banned := waiting.popleft()) in tried:
            continue
        tried.add(banned)
        if banned:
            pool.add_boxes(search.polish(size, None, deadline.share(1 / min(len(waiting) + 1, 8)), banned))
        loss, columns = pool.best_without(banned)
        if loss <= pool.max_loss:
            waiting += (banned | {column} for column in sorted(columns))
