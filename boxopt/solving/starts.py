"""The heuristics that give a start: Fast Boxes, polishing, and a search for feasible boxes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from boxopt.boxes import Boxes
from boxopt.problem import Problem
from boxopt.result import Stage
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.defaults import MAX_BOXES
from boxopt.search.fast_boxes import fit_fast_boxes
from boxopt.search.finishing import finish
from boxopt.search.grid import Grid
from boxopt.solving.evaluator import Candidate, Evaluator, SideEvaluator, best_of

if TYPE_CHECKING:
    from boxopt.search.face_table import FaceTable

# Each step's share of the time that is left when it begins.
_FAST_SHARE = 0.25
_BOX_COUNT_SHARE = 0.2
_REPAIR_SHARE = 0.25
# Lower weights on the negatives raise recall, and higher ones raise precision.
_WEIGHT_FACTORS = (2, 5, 30, 1000)
_BISECTIONS = 3
_MIN_HEURISTIC_BOXES, _MAX_BOX_ROWS = 12, 50_000
_REPAIR_EFFORT = 0.25
# With balanced weights, this share of the trivial errors is a balanced accuracy of 60%.
_UNINFORMATIVE_ERROR_SHARE = 0.8


class TimedBoxes(NamedTuple):
    """A heuristic's boxes and its time, not yet evaluated."""

    boxes: Boxes
    seconds: float

    def evaluated(self, evaluator: Evaluator) -> Stage:
        loss, is_feasible = evaluator.evaluate(self.boxes)
        return Stage(self.boxes, evaluator.problem.perfect_objective - loss, loss, self.seconds, is_feasible)


def run_fast_boxes(
    problem: Problem, n_boxes: int | None, seed: int, deadline: Deadline, *, is_quick: bool = False
) -> tuple[TimedBoxes, int]:
    """Fast Boxes' model, and the number of boxes, which it chooses if none is given."""
    began = time.monotonic()
    if is_quick and n_boxes:
        # Clustering and tuning would take longer than polishing, which does as well without them.
        boxes = fit_fast_boxes(problem, 1, beta=0, expand=False, seed=seed, deadline=deadline).boxes
        return TimedBoxes(boxes, time.monotonic() - began), n_boxes
    n_clusters = n_boxes and heuristic_boxes(problem, n_boxes)
    fit = fit_fast_boxes(problem, n_clusters or "auto", seed=seed, deadline=deadline.share(_FAST_SHARE))
    return TimedBoxes(fit.boxes, time.monotonic() - began), n_boxes or fit.n_boxes


def heuristic_boxes(problem: Problem, n_boxes: int) -> int:
    """How many boxes the heuristics try. Each costs time and memory for every row, used or not."""
    return min(n_boxes, max(_MIN_HEURISTIC_BOXES, _MAX_BOX_ROWS // problem.n_rows))


def is_uninformative(problem: Problem, boxes: Boxes) -> bool:
    """Whether the boxes err nearly as much as flagging no row, or every row, does."""
    score = problem.score(boxes)
    errors = score.false_negatives + problem.negative_weight * score.false_positives
    trivial = min(problem.total_positive, problem.negative_weight * problem.total_negative)
    return errors > _UNINFORMATIVE_ERROR_SHARE * trivial


def boxes_worth_their_cost(grid: Grid, seed: int, deadline: Deadline) -> Boxes:
    """The boxes that polishing finds worth their conditions, each at a cost of "auto" or more."""
    from boxopt.search.annealing import polish

    costed = max(grid.problem, grid.problem.with_condition_cost("auto"), key=lambda each: each.condition_cost)
    limit = deadline.share(_BOX_COUNT_SHARE)
    return polish(replace(grid, problem=costed), None, MAX_BOXES, seed=seed, deadline=limit, effort=0.1)


def table_for_polishing(grid: Grid, threads: int, deadline: Deadline) -> FaceTable | None:
    """The table that polishing by swaps needs, if that suits the problem. May raise `OutOfTimeError`."""
    from boxopt.search.face_table import make_table
    from boxopt.search.swaps import suits_swaps

    return make_table(grid, threads, deadline) if suits_swaps(grid) else None


def run_polishing(
    grid: Grid,
    start: Boxes,
    n_boxes: int,
    seed: int,
    deadline: Deadline,
    table: FaceTable | None = None,
    *,
    is_quick: bool = False,
) -> TimedBoxes:
    from boxopt.search.polishing import polish

    began = time.monotonic()
    polished = polish(grid, table, start, _useful_n_boxes(grid, n_boxes), seed, deadline, is_quick=is_quick)
    return TimedBoxes(finished(grid, polished), time.monotonic() - began)


def find_feasible_start(
    grid: Grid, evaluator: Evaluator, n_boxes: int, seed: int, deadline: Deadline
) -> Candidate | None:
    """The best feasible model, from Fast Boxes and then polishing under other weights."""
    from boxopt.search.annealing import polish

    problem, n_boxes = grid.problem, _useful_n_boxes(grid, n_boxes)

    def fast(other: Problem, limit: Deadline) -> Boxes:
        return fit_fast_boxes(other, n_boxes, seed=seed, deadline=limit).boxes

    def polished(other: Problem, limit: Deadline) -> Boxes:
        reweighted = replace(grid, problem=other)
        return finished(
            reweighted, polish(reweighted, None, n_boxes, seed=seed, deadline=limit, effort=_REPAIR_EFFORT)
        )

    deadline = deadline.share(_REPAIR_SHARE)
    return best_of(
        _nearest_feasible(fast, evaluator, deadline.share(0.3)),
        _nearest_feasible(polished, evaluator, deadline),
        # One box with no condition meets any floor on recall.
        evaluator.candidate(problem.make_boxes([[]])),
    )


def finished(grid: Grid, boxes: Boxes) -> Boxes:
    """Finish the boxes, and keep the side constraints that they meet."""
    if grid.side_constraints is None:
        return finish(grid.problem, boxes)
    evaluator = SideEvaluator(grid.problem, grid.side_constraints)
    if (before := evaluator.candidate(boxes)) is None:
        return finish(grid.problem, boxes)
    return finish(grid.problem, boxes, accepts=partial(evaluator.is_no_worse, than=before))


def _useful_n_boxes(grid: Grid, n_boxes: int) -> int:
    return min(heuristic_boxes(grid.problem, n_boxes), int(grid.directions.can_help.sum()))


def _nearest_feasible(
    fit: Callable[[Problem, Deadline], Boxes], evaluator: Evaluator, deadline: Deadline
) -> Candidate | None:
    """Move the negative weight away from its own until a model is feasible, then back while it stays so."""
    problem = evaluator.problem

    def attempt(factor: float) -> Candidate | None:
        if deadline.expired:
            return None
        other = problem.with_negative_weight(problem.negative_weight * factor)
        return evaluator.candidate(fit(other, deadline.share(0.2)))

    if best := attempt(1):
        return best
    for nearer, further in pairwise((1, *_WEIGHT_FACTORS)):
        for infeasible, factor in ((1 / nearer, 1 / further), (nearer, further)):
            if best := attempt(factor):
                for _ in range(_BISECTIONS):
                    middle = math.sqrt(infeasible * factor)
                    found = attempt(middle)
                    infeasible, factor = (infeasible, middle) if found else (middle, factor)
                    best = best_of(best, found)
                return best
    return None
