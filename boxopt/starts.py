"""The heuristics' part of a solve: Fast Boxes, polishing, and a start that passes every check."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from boxopt.boxes import Boxes
from boxopt.deadline import Deadline
from boxopt.defaults import MOST_BOXES
from boxopt.engine import Judge
from boxopt.finishing import finish
from boxopt.grid import Grid
from boxopt.heuristics.fast_boxes import fit_fast_boxes
from boxopt.problem import Problem
from boxopt.result import Stage

# Each step's share of the time that is left when it begins.
_FAST_SHARE = 0.25
_COUNTING_SHARE = 0.2
_REPAIR_SHARE = 0.25
# Lower weights on the negatives buy recall, and higher ones precision.
_WEIGHT_FACTORS = (2, 5, 30, 1000)
_BISECTIONS = 3
_REPAIR_EFFORT = 0.25
# With balanced weights, this share of the trivial errors is a balanced accuracy of 60%.
_UNINFORMATIVE = 0.8


class Candidate(NamedTuple):
    """Boxes that are allowed, and their loss."""

    boxes: Boxes
    loss: float


class Draft(NamedTuple):
    """A heuristic's boxes, not yet priced."""

    boxes: Boxes
    seconds: float

    def priced(self, judge: Judge) -> Stage:
        loss, is_allowed = judge.price(self.boxes)
        return Stage(self.boxes, judge.problem.perfect_objective - loss, loss, self.seconds, is_allowed)


def allowed(judge: Judge, boxes: Boxes | None) -> Candidate | None:
    if boxes is None:
        return None
    loss, is_allowed = judge.price(boxes)
    return Candidate(boxes, loss) if is_allowed else None


def best_of(*candidates: Candidate | None) -> Candidate | None:
    """The least loss; among equals, the first."""
    return min(filter(None, candidates), key=lambda candidate: candidate.loss, default=None)


def run_fast_boxes(problem: Problem, n_boxes: int | None, seed: int, deadline: Deadline) -> tuple[Draft, int]:
    """Fast Boxes' model, and the number of boxes, which it chooses if none is given."""
    began = time.monotonic()
    fit = fit_fast_boxes(problem, n_boxes or "auto", seed=seed, deadline=deadline.share(_FAST_SHARE))
    return Draft(fit.boxes, time.monotonic() - began), fit.n_boxes


def is_uninformative(problem: Problem, boxes: Boxes) -> bool:
    """Whether the boxes err nearly as much as flagging no row, or every row, does."""
    score = problem.score(boxes)
    errors = score.false_negatives + problem.negative_weight * score.false_positives
    trivial = min(problem.total_positive, problem.negative_weight * problem.total_negative)
    return errors > _UNINFORMATIVE * trivial


def boxes_that_pay(grid: Grid, seed: int, deadline: Deadline) -> Boxes:
    """The boxes that polishing finds worth their conditions, each priced at "auto" or more."""
    from boxopt.heuristics.polish import polish

    priced = max(grid.problem, grid.problem.with_condition_cost("auto"), key=lambda each: each.condition_cost)
    patience = deadline.share(_COUNTING_SHARE)
    return polish(replace(grid, problem=priced), None, MOST_BOXES, seed=seed, deadline=patience, effort=0.1)


def run_polishing(grid: Grid, start: Boxes, n_boxes: int, seed: int, deadline: Deadline) -> Draft:
    from boxopt.heuristics.polish import polish

    began = time.monotonic()
    polished = polish(grid, start, _usable(grid, n_boxes), seed=seed, deadline=deadline)
    return Draft(finish(grid.problem, polished), time.monotonic() - began)


def find_allowed_start(
    grid: Grid, judge: Judge, n_boxes: int, seed: int, deadline: Deadline
) -> Candidate | None:
    """The best model that the judge allows, from Fast Boxes and then polishing under other weights."""
    from boxopt.heuristics.polish import polish

    problem, n_boxes = grid.problem, _usable(grid, n_boxes)

    def fast(other: Problem, patience: Deadline) -> Boxes:
        return fit_fast_boxes(other, n_boxes, seed=seed, deadline=patience).boxes

    def polished(other: Problem, patience: Deadline) -> Boxes:
        reweighed = replace(grid, problem=other)
        return finish(
            other, polish(reweighed, None, n_boxes, seed=seed, deadline=patience, effort=_REPAIR_EFFORT)
        )

    deadline = deadline.share(_REPAIR_SHARE)
    return best_of(
        _nearest_allowed(fast, judge, deadline.share(0.3)),
        _nearest_allowed(polished, judge, deadline),
        # One box with no condition meets any floor on recall.
        allowed(judge, problem.make_boxes([[]])),
    )


def _usable(grid: Grid, n_boxes: int) -> int:
    """A box needs a positive of its own, and polishing pays in time and memory for each that it may use."""
    return min(n_boxes, int(grid.problem.y.sum()))


def _nearest_allowed(
    fit: Callable[[Problem, Deadline], Boxes], judge: Judge, deadline: Deadline
) -> Candidate | None:
    """Move the negative weight away from its own until a model is allowed, then back while it stays so."""
    problem = judge.problem

    def attempt(factor: float) -> Candidate | None:
        if deadline.expired:
            return None
        other = problem.with_negative_weight(problem.negative_weight * factor)
        return allowed(judge, fit(other, deadline.share(0.2)))

    if best := attempt(1):
        return best
    for nearer, further in pairwise((1, *_WEIGHT_FACTORS)):
        for refused, factor in ((1 / nearer, 1 / further), (nearer, further)):
            if best := attempt(factor):
                for _ in range(_BISECTIONS):
                    middle = math.sqrt(refused * factor)
                    found = attempt(middle)
                    refused, factor = (refused, middle) if found else (middle, factor)
                    best = best_of(best, found)
                return best
    return None
