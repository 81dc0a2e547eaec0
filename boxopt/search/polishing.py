"""Polishing a model with whichever of the two local searches suits its problem."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from boxopt.boxes import Boxes
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import on_first_compile
from boxopt.search import annealing
from boxopt.search.face_table import FaceTable, load_kernels
from boxopt.search.grid import Grid
from boxopt.search.ranking import sort_key
from boxopt.search.swaps import SwapSearch, needs_only_swaps

# Each chain of swaps ends after so many rounds without a gain, or after so much work.
_STALL_ROUNDS, _QUICK_STALL_ROUNDS = 150, 60
_STALL_ROUNDS_PER_CONDITION = 15
_WORK, _QUICK_WORK = 3e8, 5e7
# A large table gets more: this many passes over each face's sets.
_PASSES, _QUICK_PASSES = 4000, 2000
_QUICK_EFFORT = 0.05
_EFFORT_AFTER_SWAPS = 0.25


def polish(
    grid: Grid,
    table: FaceTable | None,
    start: Boxes,
    n_boxes: int,
    seed: int,
    deadline: Deadline,
    *,
    is_quick: bool = False,
) -> Boxes:
    """Improve on `start`: by swaps if there is a table, and else by annealing. It is not yet finished."""
    effort, rank = _QUICK_EFFORT if is_quick else 1.0, partial(sort_key, grid)
    if table is not None:
        swaps = SwapSearch(table, n_boxes, seed)
        swaps.start_from(start)
        rounds, work, passes = (
            (_QUICK_STALL_ROUNDS, _QUICK_WORK, _QUICK_PASSES) if is_quick else (_STALL_ROUNDS, _WORK, _PASSES)
        )
        rounds = min(rounds, _STALL_ROUNDS_PER_CONDITION * swaps.max_conditions)
        swaps.advance(deadline, rounds, max(work, passes * table.n_faces * table.sets.n_words))
        start = min(filter(None, [swaps.best(), start]), key=rank)
        is_full = start.n_conditions > 0.8 * swaps.max_conditions
        if needs_only_swaps(grid) or (is_quick and not is_full):
            return start
        effort = min(effort, _EFFORT_AFTER_SWAPS)
    polished = annealing.polish(grid, start, n_boxes, seed=seed, deadline=deadline, effort=effort)
    return min(polished, start, key=rank)


def prepare(on_compile: Callable[[], None]) -> None:
    """Load the kernels, compiling them if they are not cached, so that no time limit pays for that."""
    with on_first_compile(on_compile):
        _search_once()


@cache
def _search_once() -> None:
    grid, deadline = Grid.of(Problem([[0.0], [1.0]], [0, 1])), Deadline.after(None)
    annealing.Polisher(grid, None, 1, seed=0).search(1, 1)
    load_kernels()
    SwapSearch(FaceTable(grid, 1, deadline), 1, seed=0).advance(deadline, 1)
