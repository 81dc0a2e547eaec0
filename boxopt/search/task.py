"""What a backend is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from boxopt.boxes import Boxes
from boxopt.result import SolverReport
from boxopt.runtime.deadline import Deadline
from boxopt.search.grid import Grid

if TYPE_CHECKING:
    from boxopt.search.face_table import FaceTable

Report = Callable[[float | None, float | None], None]
"""Takes the loss of the best model found and the proved bound on the loss. None is unknown."""

_MIN_HEURISTIC_BOXES, _MAX_BOX_ROWS = 12, 50_000


@dataclass(frozen=True)
class SearchTask:
    """One search of ``grid.problem``. `start` is feasible, and `report` is called on each improvement."""

    grid: Grid
    n_boxes: int
    start: Boxes | None
    deadline: Deadline
    gap: float = 0.0
    threads: int = 1
    seed: int = 0
    report: Report = lambda loss, loss_bound: None
    start_is_polished: bool = False
    faces: FaceTable | None = None
    """The grid's table, if polishing has made it."""
    limits_work: bool = False
    """Stop when more work would buy little."""
    is_brief: bool = False
    """And stop after the smallest sizes, as this is one search of many."""


class Forecast(NamedTuple):
    """A bound on the loss that a search expects to prove, and in how many more seconds."""

    bound: float
    seconds: float


class Outcome(NamedTuple):
    """The end of a search. `boxes` need not be finished, and None leaves the start as the best model."""

    boxes: Boxes | None
    loss_bound: float | None
    infeasible: bool
    report: SolverReport
    seconds: float
    tolerance: float = 0.0
    """Set where the proof holds only to a larger tolerance than the evaluator's."""
    size_bounds: tuple[float, ...] = ()
    """For m = 0, 1, ..., a bound on the loss of the models with at most m conditions."""
    next_size_seconds: float | None = None
    """About how long the bound for the next m would take."""


def heuristic_boxes(n_rows: int, n_boxes: int) -> int:
    """How many boxes the heuristics try. Each costs time and memory for every row, used or not."""
    return min(n_boxes, max(_MIN_HEURISTIC_BOXES, _MAX_BOX_ROWS // n_rows))
