"""The two backends, native and MILP, and the choice between them for one solve."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from boxopt.errors import InputError
from boxopt.problem import Problem
from boxopt.result import RoutineNote
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.defaults import is_custom
from boxopt.runtime.states import Phase
from boxopt.search.evaluator import Evaluator, SideConstraints
from boxopt.search.grid import Grid
from boxopt.search.task import Outcome, SearchTask
from boxopt.solvers.lookup import find_solver
from boxopt.solving.ratios import minimise_ratio
from boxopt.solving.selection import (
    NATIVE,
    NO_SOLVER,
    MilpRequests,
    is_named,
    is_native,
    is_quicker_as_milp,
    native_obstacle,
)
from boxopt.solving.tracking import Tracker

if TYPE_CHECKING:
    from boxopt.solving.additions import Additions
    from boxopt.solving.milp import MilpBackend

_USUAL_BOXES = 2


class Backends:
    """The native search runs if it is named, or under "auto" if it can; otherwise a MILP solver does.

    What a user added to a model can be read only once the number of boxes is known. Until `prepare` has done
    that, `is_native` says that the native search may run.
    """

    def __init__(
        self,
        problem: Problem,
        tracker: Tracker,
        formulation: Any = "auto",
        solver: Any = NATIVE,
        requests: MilpRequests = MilpRequests(),  # noqa: B008
        extend: object = (),
        n_boxes: int | None = None,
    ) -> None:
        self._problem, self._tracker, self._requests = problem, tracker, requests
        self._formulation, self._is_automatic = formulation, is_named(solver, "auto")
        self.is_native = self._is_automatic or is_native(solver)
        self.milp: MilpBackend | None = None
        """None if Pyomo is not needed, as it takes over a second to load."""
        self._additions: Additions | None = None
        self.held = ExitStack()
        """Holds the solver's process."""
        is_extended = not (extend is None or (isinstance(extend, list | tuple) and not extend))
        if is_extended or not is_named(formulation, "auto", "ladder"):
            self._make_milp(solver, extend if is_extended else None)
        self._awaits_additions = self.is_native and self.is_custom and self._may_be_linear
        if self.is_native and not self._awaits_additions:
            self._choose(n_boxes or _USUAL_BOXES, None)
        if not self.is_native and self.milp is None:
            self._make_milp(solver, None)

    @property
    def solver(self) -> str:
        return self.milp.solver if self.milp and not self.is_native else NATIVE

    @property
    def formulation(self) -> str | None:
        """The native search has one only in that it honours what a subclass added."""
        name = self.milp.formulation if self.milp else None
        return name if is_custom(name) or not self.is_native else None

    @property
    def side_constraints(self) -> SideConstraints | None:
        return self._additions.side_constraints if self._additions else None

    @property
    def is_custom(self) -> bool:
        """Whether the objective or the constraints go beyond the problem's."""
        return self.milp is not None and self.milp.is_custom

    @property
    def _may_be_linear(self) -> bool:
        return self.milp is not None and self.milp.traits.has_guaranteed_names

    def begin(self, n_boxes: int) -> None:
        """Start any MILP solver that is sure to run. Raises `BoxoptError` if its model is too large."""
        if self.milp and not self.is_native:
            self.held.enter_context(self.milp.running())
            self.milp.check_size(n_boxes)

    def prepare(self, n_boxes: int, deadline: Deadline) -> Evaluator | None:
        """Do what must come before polishing, and return the evaluator if `is_custom`.

        May raise `BoxoptError` or `OutOfTimeError`.
        """
        if self.milp is None:
            return None
        self._additions = additions = self.milp.read_additions(n_boxes, deadline)
        if self._awaits_additions:
            if additions.side_constraints is None and not self.milp.traits.extensions:
                # A subclass that adds nothing can only be there for its MILP.
                additions = additions._replace(obstacle=additions.obstacle or "run a Pyomo formulation")
            self._choose(n_boxes, additions)
            self.begin(n_boxes)
        return self.milp.evaluator if self.is_native else self.milp.prepare(n_boxes, deadline)

    def search(self, task: SearchTask) -> Outcome:
        """May raise `OutOfTimeError` if it has nothing yet."""
        if self.milp and not self.is_native:
            return self.milp.search(task)
        from boxopt.search import native

        self._tracker.enter(Phase.SOLVING)
        side, source = self.side_constraints, self._additions and self._additions.model
        if not (side and source and source.denominator and self.milp and self.milp.evaluator):
            return native.search(task)

        def search_at(ratio: float, task: SearchTask) -> Outcome:
            grid = Grid.of(task.grid.problem, task.deadline, side.linearised(ratio))
            return native.search(replace(task, grid=grid, faces=None))

        return minimise_ratio(task, self.milp.evaluator, source.denominator.least, search_at)

    def _choose(self, n_boxes: int, additions: Additions | None) -> None:
        asked = self._requests
        obstacle = native_obstacle(
            self._formulation,
            asked.options,
            asked.model_file,
            asks_solver=bool(asked.log_file or asked.lp_bound),
            additions=additions,
        )
        if not self._is_automatic:
            if obstacle:
                raise InputError(f"the native solver cannot {obstacle}; the solver highs can")
            return
        if not obstacle and is_quicker_as_milp(Evaluator(self._problem, self.side_constraints), n_boxes):
            obstacle = "quickly prove long rules under side constraints"
        self.is_native = obstacle is None
        chosen = f"Solver auto chose highs, as native cannot {obstacle}."
        self._tracker.note(RoutineNote("Solver auto chose native.") if self.is_native else chosen)

    def _make_milp(self, solver: Any, extend: object) -> None:
        from boxopt.formulations.contract import Extended, find_extensions
        from boxopt.formulations.lookup import find_formulation
        from boxopt.solving.milp import MilpBackend

        formulation, asked = find_formulation(self._formulation), self._requests
        if extend is not None:
            formulation = Extended(formulation, find_extensions(extend))
        if not is_named(solver, NO_SOLVER):
            adapter = find_solver("highs" if is_named(solver, "auto", NATIVE) else solver)
        elif asked.options or asked.log_file or asked.lp_bound:
            raise InputError("options, a log and the LP bound need a solver, not none")
        else:
            adapter = None
        may_be_compact = is_named(self._formulation, "auto")
        self.milp = MilpBackend(self._problem, formulation, adapter, asked, self._tracker, may_be_compact)
