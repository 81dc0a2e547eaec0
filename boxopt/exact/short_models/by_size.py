"""The best model of each size."""

from __future__ import annotations

import math
from typing import NamedTuple

from boxopt.boxes import Boxes
from boxopt.exact.short_models.search import ShortSearch
from boxopt.heuristics.swaps.model import MAX_CONDITIONS
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline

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
