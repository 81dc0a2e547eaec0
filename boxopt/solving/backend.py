"""The protocol that `solve` needs from an exact method: a MILP solver or the native search."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from boxopt.boxes import Boxes
from boxopt.result import SolverReport
from boxopt.runtime.deadline import Deadline
from boxopt.search.grid import Grid
from boxopt.search.side_constraints import SideConstraints
from boxopt.solving.evaluator import Evaluator

if TYPE_CHECKING:
    from boxopt.search.face_table import FaceTable

Report = Callable[[float | None, float | None], None]
"""Takes the loss of the best model found and the proved bound on the loss. None is unknown."""


@dataclass(frozen=True)
class Abilities:
    """What a backend can do. `solve` decides by these, and never by which backend it has."""

    formulations: bool = False
    """It solves a Pyomo formulation of the user's choice."""
    options: bool = False
    """It takes a solver's own options."""
    model_file: bool = False
    """It writes its model to a file."""
    all_conditions: bool = True
    """It has the kinds of condition that ``condition_types="all"`` adds."""
    side_constraints: bool = False
    """It honours `SearchTask.side_constraints`."""
    gap: bool = True
    threads: bool = True
    seed: bool = True
    resizes: bool = True
    """The number of boxes may still change after `Backend.prepare`."""
    polishes: bool = False
    """Its search runs the local search too, if it has a start."""
    proves: bool = True
    """It searches for a proof, and so needs every feature."""
    limits_work: bool = False
    """It honours `SearchTask.limits_work`, and so ends soon without a deadline."""
    polishing_share: float = 0.4
    """The largest share of the remaining time that polishing the start may take."""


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
    side_constraints: SideConstraints | None = None
    faces: FaceTable | None = None
    """The grid's table, if polishing has made it."""
    limits_work: bool = False
    """Stop when more work would buy little."""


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


class Backend(Protocol):
    """An exact method, made for one solve. Its methods are called in the order of their definitions.

    One that solves the plain `Problem` inherits from this, and needs only a name, its abilities and
    `search`.
    """

    solver: str
    abilities: Abilities
    formulation: str | None = None
    is_custom: bool = False
    """Whether its objective or constraints go beyond the problem's, so that only it can evaluate boxes."""
    is_constrained: bool = False
    """Whether constraints are known to be added. Like `side_constraints`, it is set by `prepare`."""
    extensions: tuple[str, ...] = ()
    """The names of the functions that added to the model."""
    side_constraints: SideConstraints | None = None
    """What goes beyond the problem, if it has that form. It is known by the end of `prepare`."""

    def load(self) -> None:
        """Import and compile, before the clock starts."""
        return None

    def running(self) -> AbstractContextManager[object]:
        """Hold any process or file that the later steps need."""
        return nullcontext()

    def check_size(self, n_boxes: int) -> None:
        """Raise `BoxoptError`, quickly, if it cannot take this many boxes."""
        return None

    def prepare(self, n_boxes: int, deadline: Deadline) -> Evaluator | None:
        """Do the work that must come before polishing, and return the evaluator if `is_custom`.

        May raise `BoxoptError` or `OutOfTimeError`.
        """
        return None

    def take_start(self, start: Boxes | None, deadline: Deadline) -> None:
        """See the start, even if no search is needed."""
        return None

    @abstractmethod
    def search(self, task: SearchTask) -> Outcome:
        """Look for the best model. May raise `OutOfTimeError` if it has nothing yet."""
