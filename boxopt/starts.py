"""The heuristics' part of a solve: Fast Boxes, polishing, and a start that passes every check."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from boxopt.boxes import Boxes
from boxopt.deadline import Deadline
from boxopt.engine import Judge
from boxopt.finishing import finish
from boxopt.grid import Grid
from boxopt.heuristics.fast_boxes import fit_fast_boxes
from boxopt.problem import Problem
from boxopt.result import Stage

# Each step's share of the time that is left when it begins.
_FAST_SHARE = 0.25
_POLISH_SHARE = 0.4
_REPAIR_SHARE = 0.25
# Lower weights on the negatives buy recall, and higher ones precision.
_WEIGHT_FACTORS = (1 / 2, 2, 1 / 5, 5, 1 / 30, 30, 1 / 1000, 1000)
_REPAIR_EFFORT = 0.25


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


def run_polishing(grid: Grid, start: Boxes, n_boxes: int, seed: int, deadline: Deadline) -> Draft:
    from boxopt.heuristics.polish import polish

    began = time.monotonic()
    polished = polish(grid, start, n_boxes, seed=seed, deadline=deadline.share(_POLISH_SHARE))
    return Draft(finish(grid.problem, polished), time.monotonic() - began)


def find_allowed_start(
    grid: Grid, judge: Judge, n_boxes: int, seed: int, deadline: Deadline
) -> Candidate | None:
    """The first model from the heuristics, under other weights, that the judge allows."""
    for boxes in _other_starts(grid, n_boxes, seed, deadline.share(_REPAIR_SHARE)):
        if candidate := allowed(judge, boxes):
            return candidate
    return None


def _other_starts(grid: Grid, n_boxes: int, seed: int, deadline: Deadline) -> Iterator[Boxes]:
    from boxopt.heuristics.polish import polish

    problem = grid.problem
    others = [problem.with_negative_weight(problem.negative_weight * factor) for factor in _WEIGHT_FACTORS]
    fast_deadline = deadline.share(0.4)
    for other in others:
        if fast_deadline.expired:
            break
        yield fit_fast_boxes(other, n_boxes, seed=seed, deadline=fast_deadline.share(0.5)).boxes
    for other in (problem, *others):
        if deadline.expired:
            break
        reweighed = replace(grid, problem=other)
        polished = polish(
            reweighed, None, n_boxes, seed=seed, deadline=deadline.share(0.5), effort=_REPAIR_EFFORT
        )
        yield finish(other, polished)
