"""Collecting the best model on each set of columns, among those near the best of all."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from boxopt.boxes import Boxes
from boxopt.exact.short_models.search import ShortSearch
from boxopt.heuristics.swaps.model import MAX_CONDITIONS
from boxopt.runtime.deadline import Deadline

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
