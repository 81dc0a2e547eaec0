"""A problem's loss and constraints as linear functions of the examples that a model flags."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from boxopt.features import Floats
from boxopt.geometry.grid import Grid
from boxopt.geometry.side_constraints import LinearTerms, SideConstraints
from boxopt.requirements import count_limits


class Function(NamedTuple):
    """Its value is `least`, plus the size's costs, plus the magnitude of each coefficient that errs.

    A negative coefficient errs if its example is not flagged, and a positive one if it is.
    """

    per_example: Floats
    least: float
    per_box: float = 0.0
    per_condition: float = 0.0

    @property
    def spread(self) -> float:
        return float(np.abs(self.per_example).sum())


def linear_functions(grid: Grid) -> list[Function]:
    """The loss, and then each constraint, scaled to about the loss's size."""
    problem, side = grid.problem, grid.side_constraints or SideConstraints()
    is_positive = np.arange(grid.n_examples) < grid.n_positives

    def of_counts(per_miss: float, per_alarm: float) -> Floats:
        return grid.weights * np.where(is_positive, -per_miss, per_alarm)

    loss = Function(of_counts(1, problem.negative_weight), 0.0, problem.box_cost, problem.condition_cost)
    if side.loss is not None:
        loss = _on_examples(grid, side.loss)
    required = count_limits(problem.requirements, problem.total_positive)
    limits = [Function(of_counts(per_miss, per_alarm), -limit) for per_miss, per_alarm, limit in required]
    limits += [_on_examples(grid, limit) for limit in side.limits]
    return [loss, *(_scaled_to(limit, loss.spread) for limit in limits)]


def lagrangian_bounds(loss: Function, limits: list[Function]) -> list[Function]:
    """Further functions that a feasible model's loss is never below.

    Under a budget, each false alarm takes the place of a catch. Adding to the loss the multiple of that limit
    which cancels the catches says so.
    """
    bounds = []
    for limit in limits:
        is_contested = (loss.per_example < 0) & (limit.per_example > 0)
        if is_contested.any() and limit.per_example.min() >= 0:
            factor = float(np.median(-loss.per_example[is_contested] / limit.per_example[is_contested]))
            per_example = loss.per_example + factor * limit.per_example
            least, *by_size = np.add(loss[1:], np.multiply(factor, limit[1:])).tolist()
            least += math.fsum(np.minimum(per_example, 0) - np.minimum(loss.per_example, 0))
            bounds.append(Function(per_example, least, *by_size))
    return bounds


def _on_examples(grid: Grid, terms: LinearTerms) -> Function:
    has_example = grid.example_of_row >= 0
    summed = np.bincount(grid.example_of_row[has_example], terms.per_row[has_example], grid.n_examples)
    least = terms.constant + math.fsum(summed[summed < 0])
    return Function(summed.astype(np.float64), least, terms.per_box, terms.per_condition)


def _scaled_to(function: Function, spread: float) -> Function:
    # A power of two rounds nothing.
    factor = 2.0 ** (math.frexp(spread)[1] - math.frexp(function.spread)[1])
    per_example, *others = function
    return Function(per_example * factor, *(factor * each for each in others))
