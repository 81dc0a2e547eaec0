"""Polishing: a local search on the true loss, one condition at a time."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from boxopt.boxes import Boxes
from boxopt.geometry.grid import MISSING, OPEN_LOWER, Codes, Grid, GridBoxes
from boxopt.heuristics.local_search import annealing
from boxopt.heuristics.local_search.annealing import Chain, Limits
from boxopt.heuristics.local_search.moves import Costs, Examples, Scratch, State
from boxopt.heuristics.ranking import sort_key
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import random_state, run_until

# A cost too small to matter to the loss, which makes the shorter of two equal models win.
_TIE_BREAK = 1e-9
_STALL_ROUNDS_PER_POSITIVE = 100
_MAX_STALL_ROUNDS = 4000
# Bounds the search by work, not by time, so that a seed gives the same model on any machine.
_MAX_CELL_VISITS = 4e8
_SAMPLED_NEGATIVES = 30_000
_MIN_REDUCTION = 4
_SAMPLE_EFFORT = 0.5


def polish(
    grid: Grid,
    start: Boxes | None,
    n_boxes: int,
    *,
    seed: int = 0,
    deadline: Deadline | None = None,
    effort: float = 1.0,
) -> Boxes:
    """Improve on `start` with at most `n_boxes` boxes. The result is never worse, and not yet finished.

    A model that meets the problem's requirements counts as better than any that does not.
    """
    deadline = deadline or Deadline.after(None)
    if (sample := _with_fewer_negatives(grid, seed)) is not None:
        start = _polish(sample, start, n_boxes, seed, deadline.share(0.5), effort * _SAMPLE_EFFORT)
    return _polish(grid, start, n_boxes, seed, deadline, effort)


def _with_fewer_negatives(grid: Grid, seed: int) -> Grid | None:
    """A weighted sample of a tall table, on which a rough model is found many times sooner; else None."""
    n_negatives, n_kept = grid.n_examples - grid.n_positives, max(_SAMPLED_NEGATIVES, grid.n_positives)
    if n_negatives < _MIN_REDUCTION * n_kept:
        return None
    weights = grid.weights[grid.n_positives :]
    drawn = np.random.default_rng(seed).choice(n_negatives, n_kept, p=weights / weights.sum())
    negatives, copies = np.unique(drawn, return_counts=True)
    kept = np.concatenate([np.arange(grid.n_positives), grid.n_positives + negatives])
    kept_weights = np.concatenate([grid.weights[: grid.n_positives], copies * weights.sum() / n_kept])
    return replace(grid, codes=np.take(grid.codes, kept, axis=1), weights=kept_weights)


def _polish(
    grid: Grid, start: Boxes | None, n_boxes: int, seed: int, deadline: Deadline, effort: float
) -> Boxes:
    polisher = Polisher(grid, start, n_boxes, seed)
    max_stall_rounds = (
        effort * min(n_boxes, 3) ** 2 * min(_STALL_ROUNDS_PER_POSITIVE * grid.n_positives, _MAX_STALL_ROUNDS)
    )
    max_rounds = effort * _MAX_CELL_VISITS / (grid.n_examples * n_boxes + int(grid.n_cells.sum()))
    run_until(deadline, polisher.stop, [lambda: polisher.search(max_stall_rounds, max_rounds)])
    polished = grid.to_boxes(polisher.best())
    return polished if start is None else min(polished, start, key=partial(sort_key, grid))


class Polisher:
    """A search that can be resumed. Setting ``stop[0]`` from another thread ends `search`."""

    def __init__(
        self, grid: Grid, start: Boxes | None, n_boxes: int, seed: int, stop: NDArray[np.int64] | None = None
    ) -> None:
        self._grid, self._n_boxes = grid, n_boxes
        self._examples = _examples(grid)
        self._costs = _costs(grid.problem)
        self._limits = _limits(grid.problem)
        self._state = _starting_state(grid, self._examples, start, n_boxes)
        first_gain = np.concatenate([[0], np.cumsum(grid.n_cells + 1, dtype=np.int64)])
        self._scratch = Scratch(
            marks=np.empty(grid.n_examples, dtype=np.int32),
            rows=np.empty(grid.n_examples, dtype=np.int32),
            first_gain=first_gain,
            gains=np.empty(first_gain[-1]),
            levels=np.zeros(grid.first_cell[-1], dtype=np.int32),
        )
        self.stop = np.zeros(1, dtype=np.int64) if stop is None else stop
        memory = self._state.memory
        self._chain = Chain(
            accepted=np.empty_like(memory),
            best=np.zeros(len(memory) - self._state.failures.size, dtype=np.int32),
            statistics=np.array([np.inf, np.inf, 1.0, 0.0, 0.0]),
            random=random_state(seed),
            stop=self.stop,
            initial_temperature=_initial_temperature(grid),
        )

    def search(self, max_stall_rounds: float, max_rounds: float) -> None:
        annealing.anneal(
            self._examples,
            self._costs,
            self._limits,
            self._state,
            self._scratch,
            self._chain,
            math.ceil(max_stall_rounds),
            math.ceil(max_rounds),
        )

    @property
    def stall_rounds(self) -> float:
        return float(
            self._chain.statistics[annealing.ROUNDS] - self._chain.statistics[annealing.LAST_GAIN_ROUND]
        )

    def best(self) -> GridBoxes:
        used, lower, upper, allowed, *_ = _views(self._chain.best.copy(), self._grid, self._n_boxes)
        return GridBoxes(used != 0, lower, upper, allowed != 0)


def _examples(grid: Grid) -> Examples:
    return Examples(
        grid.codes,
        grid.weights,
        grid.n_positives,
        grid.n_cells,
        grid.is_category,
        grid.first_cell,
        may_have_lower=np.array([column.may_have_lower for column in grid.columns]),
        may_have_upper=np.array([column.may_have_upper for column in grid.columns]),
    )


def _costs(problem: Problem) -> Costs:
    tie_break, cap = _TIE_BREAK * problem.total_positive, problem.requirements.max_conditions
    return Costs(
        negative=problem.negative_weight,
        box=problem.box_cost + tie_break,
        condition=problem.condition_cost + tie_break,
        max_conditions=2**30 if cap is None else min(int(cap), 2**30),
        excess_condition=2 * problem.perfect_objective,
        min_gain=tie_break / 2,
    )


def _limits(problem: Problem) -> Limits:
    requirements = problem.requirements
    given = (requirements.min_recall, requirements.min_precision, requirements.max_false_alarms)
    # Half the scorer's allowance for rounding, so that the scorer agrees with whatever passes here.
    slack = ROUNDING / 2
    return Limits(
        total_positive=problem.total_positive,
        min_true_positives=((requirements.min_recall or 0) - slack) * problem.total_positive,
        min_precision=(requirements.min_precision or 0) - slack,
        max_false_alarms=math.inf
        if requirements.max_false_alarms is None
        else float(requirements.max_false_alarms) * (1 + slack),
        any_applies=any(limit is not None for limit in given),
    )


def _initial_temperature(grid: Grid) -> float:
    """Local optima differ by about the noise in a count of positives."""
    return 0.5 * grid.problem.total_positive / math.sqrt(grid.n_positives)


def _views(memory: Codes, grid: Grid, n_boxes: int) -> State:
    widths = [1, grid.n_features, grid.n_features, grid.first_cell[-1], grid.n_features]
    used, *tables = np.split(memory, n_boxes * np.cumsum(widths))
    lower, upper, allowed, conditions, failures = (table.reshape(n_boxes, -1) for table in tables)
    return State(used, lower, upper, allowed, conditions, failures, memory)


def _starting_state(grid: Grid, examples: Examples, start: Boxes | None, n_boxes: int) -> State:
    cells = grid.unused_boxes(n_boxes) if start is None else grid.from_boxes(start, n_boxes)
    size = n_boxes * (1 + 3 * grid.n_features + int(grid.first_cell[-1]) + grid.n_examples)
    state = _views(np.zeros(size, dtype=np.int32), grid, n_boxes)
    state.used[:], state.allowed[:] = cells.used, cells.allowed
    state.lower[:] = np.where(examples.may_have_lower, cells.lower, OPEN_LOWER)
    state.upper[:] = np.where(examples.may_have_upper, cells.upper, grid.n_cells)
    state.conditions[:] = (state.lower != OPEN_LOWER).astype(np.int32) + (state.upper < grid.n_cells)
    for box, feature in zip(*np.nonzero(state.conditions), strict=True):
        codes = grid.codes[feature]
        if grid.is_category[feature]:
            levels = cells.allowed[box, grid.cells_of(feature)]
            state.conditions[box, feature] = levels.sum()
            fails = ~levels[codes]
        else:
            fails = (codes < state.lower[box, feature]) | (codes > state.upper[box, feature])
        state.failures[box] += (fails | (codes == MISSING)) * np.int32(grid.n_features + feature)
    return state
