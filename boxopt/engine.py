"""What `solve` asks of an exact method, whether a MILP solver or a search of our own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from boxopt.boxes import Boxes
from boxopt.deadline import Deadline
from boxopt.grid import Grid
from boxopt.problem import Problem
from boxopt.result import SolverReport

Report = Callable[[float | None, float | None], None]
"""Takes the loss of the best model found and the proved bound on the loss. None is unknown."""


class Outcome(NamedTuple):
    """The end of a search. `boxes` need not be finished, and None leaves the start as the best model."""

    boxes: Boxes | None
    loss_bound: float | None
    infeasible: bool
    report: SolverReport
    seconds: float
    tolerance: float = 0.0
    """Set where the proof holds only to a larger tolerance than the judge's."""


class Search(Protocol):
    def __call__(
        self,
        problem: Problem,
        grid: Grid,
        n_boxes: int,
        start: Boxes | None,
        deadline: Deadline,
        gap: float,
        threads: int,
        seed: int,
        report: Report,
    ) -> Outcome:
        """Look for the best model. `start` is allowed. May raise `OutOfTimeError` if it has nothing yet."""


class Price(NamedTuple):
    loss: float
    is_allowed: bool


class Judge:
    """Prices boxes and says whether they are allowed. A custom formulation brings a judge of its own."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.tolerance = problem.tolerance
        self.least_loss: float | None = 0.0
        self.has_own_objective = False

    def price(self, boxes: Boxes) -> Price:
        score = self.problem.score(boxes)
        return Price(score.loss, not self.problem.requirements.broken_by(boxes, score))


@dataclass(frozen=True)
class Engine:
    """An exact method. One that solves the `Problem` as it stands needs only a name and a search."""

    solver: str
    search: Search
    formulation: str | None = None
    check_size: Callable[[int], None] = lambda n_boxes: None
    """Raises `BoxoptError`, quickly, if the method cannot take this many boxes."""
    make_judge: Callable[[int, Deadline], Judge] | None = None
    """Set if the method has constraints or an objective of its own. May raise `OutOfTimeError`."""
    prepare: Callable[[int, Deadline], None] = lambda n_boxes, deadline: None
    """Work that must not wait for the start, once the number of boxes is known. May raise either error."""
    polishing_share: float = 0.4
    """The most that polishing may take of the time left."""
