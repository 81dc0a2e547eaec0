"""`alternatives`: the models that do nearly as well as the best, on other columns."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from boxopt.boxes import Boxes
from boxopt.errors import (
    BoxoptError,
    InputError,
    checked_count,
    checked_number,
    checked_threads,
    checked_time_limit,
)
from boxopt.features import Name
from boxopt.problem import Problem, check_call
from boxopt.runtime import defaults
from boxopt.runtime.deadline import Deadline
from boxopt.score import Score
from boxopt.search.by_conditions import SizeSearch
from boxopt.search.face_table import FaceTable, make_table
from boxopt.search.grid import Grid
from boxopt.search.polishing import QUICK, Polisher
from boxopt.search.structures import MAX_SIZE
from boxopt.search.swaps import MAX_CONDITIONS
from boxopt.solving import pipeline
from boxopt.solving.cautions import for_new_rows
from boxopt.solving.keeping import searched_part, why_settled
from boxopt.solving.starting import finished

Columns = frozenset[int]

_FIRST_SHARE, _PROOF_SHARE = 0.25, 0.6
_MAX_STRUCTURES = 50_000
# The size of the models where conditions are neither capped nor costed.
_FREE_SIZE = 4
_PROBE_WORK = 1e7
# A size is given up once it is predicted to take this many times the time that is left.
_HOPELESS_RATIO = 2
_MAX_SEARCHES_PER_MODEL = 5


class Alternative(NamedTuple):
    """One model of `Alternatives`: its boxes, and their training figures."""

    boxes: Boxes
    score: Score

    @property
    def loss(self) -> float:
        """The training loss."""
        return self.score.loss

    @property
    def columns(self) -> list[Name]:
        """The names of the columns that it uses."""
        return [self.boxes.features[position].name for position in self.boxes.used_features]


@dataclass(frozen=True)
class Alternatives(Sequence[Alternative]):
    """What `alternatives` found. It reads as a list of its `models`.

    Attributes
    ----------
    models : tuple of Alternative
        From the lowest loss up. Each has `boxes`, `score`, `loss` and `columns`.
    within : float
        The margin, as a share of the first model's loss.
    max_conditions : int
        The most conditions that a model could have.
    proved_conditions : int
        No model with this many conditions or fewer is missing from the list.
    """

    models: tuple[Alternative, ...]
    within: float
    max_conditions: int
    proved_conditions: int

    @property
    def complete(self) -> bool:
        """Whether it is proved that no model is missing."""
        return self.proved_conditions >= self.max_conditions

    def to_dict(self) -> dict[str, Any]:
        """Convert the list to plain values, as ``boxopt alternatives --json`` prints them."""
        models = [
            {
                "number": number,
                "loss": model.loss,
                "columns": model.columns,
                "n_boxes": model.boxes.n_boxes,
                "n_conditions": model.boxes.n_conditions,
                "rules": model.boxes.rules(),
                "training": model.score.to_dict(),
                "model": model.boxes.to_dict(),
            }
            for number, model in enumerate(self.models, start=1)
        ]
        shared = ("within", "max_conditions", "proved_conditions", "complete")
        return {**{name: getattr(self, name) for name in shared}, "models": models}

    def __getitem__(self, index: int | slice) -> Any:
        return self.models[index]

    def __len__(self) -> int:
        return len(self.models)


def alternatives(
    problem: Problem,
    within: float = 0.05,
    *,
    boxes: int = defaults.MAX_BOXES,
    max_models: int = defaults.MAX_ALTERNATIVES,
    time_limit: float | None = defaults.TIME_LIMIT,
    threads: int | None = None,
    seed: int = 0,
    on_note: Callable[[str], None] | None = None,
) -> Alternatives:
    """List short models that do nearly as well as the best, so that you can avoid a column.

    A model is listed if no other does as well with just its columns, or some of them. So in a complete list,
    the first model that avoids any given columns is the best that does. The list is empty if no model meets
    the requirements. Ctrl-C returns the models so far.

    Parameters
    ----------
    problem : Problem
        Its `max_conditions` is the most that a model may have. Without one, a model is no longer than the
        best under the condition cost, or than 4 conditions if they cost nothing.
    within : float
        How far a model's loss may be above the best, as a share of it.
    boxes, max_models : int
        The most boxes in a model, and the most models in the list.
    time_limit : float or None
        Seconds for the whole search.
    threads, seed
        As for `solve`.
    on_note : callable, optional
        Called with a sentence when the search is compiled or interrupted, or the list is cut.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import Problem, alternatives
    >>> X = pd.DataFrame({"heat": [60, 65, 70, 75, 90, 95], "wear": [3, 1, 4, 2, 8, 9]})
    >>> found = alternatives(Problem(X, [0, 0, 0, 0, 1, 1], condition_cost=0.1))
    >>> [model.boxes.rules() for model in found], found.complete
    ([['heat ≥ 80'], ['wear ≥ 6']], True)
    """
    check_call("alternatives", problem, on_note=on_note)
    within, n_boxes = checked_number("within", within), checked_count("the number of boxes", boxes, minimum=1)
    max_models, seed = checked_count("max_models", max_models, minimum=1), checked_count("the seed", seed)
    time_limit, n_threads = checked_time_limit(time_limit), checked_threads(threads)
    note, kept = on_note or (lambda _: None), problem.keep
    if why_settled(problem, n_boxes):
        raise InputError("the rules to keep leave nothing that can be added")
    pipeline.load(note, native=True, kmeans=False)
    deadline = Deadline.after(time_limit)
    with deadline.catching_ctrl_c():
        pool = _Pool(problem, n_boxes, within, n_threads, seed)
        max_size, n_proved = pool.fill(deadline, _MAX_SEARCHES_PER_MODEL * max_models)
    if deadline.interrupted:
        note(pipeline.MODELS_SO_FAR)
    found = pool.undominated()
    if len(found) > max_models:
        note(f"Only the best {max_models} of the {len(found)} models that were found are listed.")
        n_proved = min(n_proved, min(model.n_conditions for model in found[max_models:]) - 1)
    joined = (problem.make_boxes([*kept, *finished(pool.grid, each)]) for each in found[:max_models])
    models = [Alternative(for_new_rows(problem, each), problem.score(each)) for each in joined]
    # Finishing may drop a column, or lower a loss.
    columns = [frozenset(model.boxes.used_features) for model in models]
    listed = _undominated([model.loss for model in models], columns, problem.tolerance)
    sizes = max_size + kept.n_conditions, n_proved + kept.n_conditions
    return Alternatives(tuple(models[at] for at in listed), within, *sizes)


def _undominated(losses: Sequence[float], columns: Sequence[Columns], tolerance: float) -> list[int]:
    """The positions, best first, of the models that no other equals with their columns or fewer."""
    kept: list[int] = []
    for at in sorted(range(len(losses)), key=lambda at: (len(columns[at]), losses[at])):
        if not any(columns[each] <= columns[at] and losses[each] <= losses[at] + tolerance for each in kept):
            kept.append(at)
    return sorted(kept, key=lambda at: (round(losses[at] / tolerance), len(columns[at]), sorted(columns[at])))


class _Pool:
    """The best model to add to any kept rules, for each set of columns that the whole model then uses."""

    def __init__(self, problem: Problem, n_boxes: int, within: float, threads: int, seed: int) -> None:
        part, self._kept = searched_part(problem, n_boxes), frozenset(problem.keep.used_features)
        self.grid = Grid.of(part)
        if (table := make_table(self.grid, threads, Deadline.after(None))) is None:
            raise BoxoptError("this table is too large for a search by size; drop some columns")
        self._table, self._n_boxes = table, self.grid.useful_boxes(n_boxes - problem.keep.n_boxes)
        self._within, self._threads, self._seed = within, threads, seed
        self._loss_offset = problem.score(problem.keep).loss - part.score(part.make_boxes()).loss
        self._best: dict[Columns, tuple[float, Callable[[], Boxes]]] = {}

    def fill(self, deadline: Deadline, max_searches: int) -> tuple[int, int]:
        """Returns the size of the longest models, and the size up to which none is missing."""
        problem, table, cap = self.grid.problem, self._table, self.grid.evaluator.max_conditions
        self._add_boxes(problem.make_boxes())
        self._add_boxes(problem.make_boxes([[]]))
        max_size = cap if cap is not None else MAX_CONDITIONS if problem.condition_cost else _FREE_SIZE
        self._polish(max_size, deadline.share(_FIRST_SHARE))
        if cap is None and problem.condition_cost:
            best = min(self._best.values(), key=lambda each: each[0], default=None)
            max_size = max(1, best[1]().n_conditions) if best else _FREE_SIZE

        proving = deadline.share(_PROOF_SHARE)
        for size in range(1, max_size + 1):
            search = self._search(size, proving) if size <= MAX_SIZE else None
            for loss, model in search.models() if search else ():
                self._add(table.features_of(model), loss, partial(table.to_boxes, model))
            if not (search and search.is_complete) or search.has_overflowed:
                self._polish_without_columns(max_size, deadline, max_searches)
                return max_size, size - 1
        return max_size, max_size

    def undominated(self) -> list[Boxes]:
        max_loss = self._max_loss
        near = [(columns, *found) for columns, found in self._best.items() if found[0] <= max_loss]
        listed = _undominated([each[1] for each in near], [each[0] for each in near], self.grid.tolerance)
        return [near[at][2]() for at in listed]

    @property
    def _max_loss(self) -> float:
        if not self._best:
            return math.inf
        least = min(loss for loss, _ in self._best.values())
        return least + self._within * (least + self._loss_offset) + self.grid.tolerance

    def _add(self, columns: Columns, loss: float, make: Callable[[], Boxes]) -> None:
        """Most models are never listed, so each is made only then."""
        if loss < self._best.get(columns | self._kept, (math.inf,))[0] - self.grid.tolerance / 2:
            self._best[columns | self._kept] = loss, make

    def _add_boxes(self, boxes: Boxes | None) -> None:
        if found := self.grid.evaluator.candidate(boxes):
            self._add(frozenset(found.boxes.used_features), found.loss, lambda: found.boxes)

    def _polish(self, size: int, deadline: Deadline, banned: Columns = frozenset()) -> None:
        table = FaceTable(self.grid, self._threads, Deadline.after(None), banned) if banned else self._table
        polisher = Polisher(self.grid, table, self._n_boxes, self._seed, max_conditions=size)
        polisher.run(deadline, QUICK)
        self._add_boxes(polisher.best)

    def _search(self, size: int, deadline: Deadline) -> SizeSearch:
        """Search a size until it is complete, or is predicted not to end in time."""
        search = SizeSearch(
            self._table, size, self._n_boxes, self._max_loss, self._threads, capacity=_MAX_STRUCTURES
        )
        began = deadline.elapsed
        while not search.is_complete and not deadline.expired:
            seconds_left = search.work_left / max(search.work, 1) * (deadline.elapsed - began)
            if seconds_left > _HOPELESS_RATIO * deadline.remaining:
                break
            search.advance(deadline, max_work=max(_PROBE_WORK, search.work))
        return search

    def _polish_without_columns(self, size: int, deadline: Deadline, max_searches: int) -> None:
        """Ban each column of the best model in turn, then also each of the best that is left, and so on."""
        waiting, tried = deque([frozenset[int]()]), set[Columns]()
        while waiting and len(tried) < max_searches and not deadline.expired:
            if (banned := waiting.popleft()) in tried:
                continue
            tried.add(banned)
            if banned:
                self._polish(size, deadline.share(1 / min(len(waiting) + 1, 8)), banned)
            allowed = [(loss, sorted(used)) for used, (loss, _) in self._best.items() if not used & banned]
            if allowed and min(allowed)[0] <= self._max_loss:
                waiting += (banned | {column} for column in min(allowed)[1] if column not in self._kept)
