"""The two backends, native and MILP, and the choice between them for one solve."""

from __future__ import annotations

import math
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from boxopt.errors import InputError
from boxopt.problem import Problem
from boxopt.result import RoutineNote
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.runtime.defaults import is_custom
from boxopt.runtime.states import Phase
from boxopt.search.evaluator import Evaluator, SideConstraints, best_of
from boxopt.search.grid import Grid
from boxopt.search.task import Outcome, SearchTask
from boxopt.solvers.lookup import NATIVE, NO_SOLVER, find_solver, is_named, is_native
from boxopt.solvers.options import MilpRequests
from boxopt.solving.tracking import Tracker

if TYPE_CHECKING:
    from boxopt.solving.milp import MilpBackend

_USUAL_BOXES = 2
_MAX_SMALL_ROWS, _MAX_STRUCTURES, _MAX_COUNTED_SIZE = 100, 500_000, 40
_RUN_PYOMO = "run a Pyomo formulation"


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
        self.side_constraints: SideConstraints | None = None
        self._evaluator: Evaluator | None = None
        self.held = ExitStack()
        """Holds the solver's process."""
        is_extended = not (extend is None or (isinstance(extend, list | tuple) and not extend))
        if is_extended or not is_named(formulation, "auto", "ladder"):
            self._make_milp(solver, extend if is_extended else None)
        may_be_linear = self.milp is not None and self.milp.traits.has_guaranteed_names
        self._awaits_additions = self.is_native and self.is_custom and may_be_linear
        if self.is_native and not self._awaits_additions:
            self._choose(n_boxes or _USUAL_BOXES, native_obstacle(formulation, requests))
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
    def is_custom(self) -> bool:
        """Whether the objective or the constraints go beyond the problem's."""
        return self.milp is not None and self.milp.is_custom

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
        additions = self.milp.read_additions(n_boxes, deadline)
        self.side_constraints = additions.side_constraints
        if self._awaits_additions:
            # A subclass that adds nothing can only be there for its MILP.
            adds_nothing = additions.side_constraints is None and not self.milp.traits.extensions
            obstacle = native_obstacle("auto", self._requests) or additions.obstacle
            self._choose(n_boxes, obstacle or (_RUN_PYOMO if adds_nothing else None))
            self.begin(n_boxes)
        self._evaluator = self.milp.evaluator if self.is_native else self.milp.prepare(n_boxes, deadline)
        return self._evaluator

    def search(self, task: SearchTask) -> Outcome:
        """May raise `OutOfTimeError` if it has nothing yet."""
        if self._evaluator and self.milp and self.milp.denominator:
            return self._minimise_ratio(task, self._evaluator, self.milp.denominator.least)
        return self._search(task, None)

    def _search(self, task: SearchTask, ratio: float | None) -> Outcome:
        if self.milp and not self.is_native:
            return self.milp.search(task, ratio)
        from boxopt.search import native

        self._tracker.enter(Phase.SOLVING)
        if self.side_constraints and ratio is not None:
            grid = Grid.of(task.grid.problem, task.deadline, self.side_constraints.linearised(ratio))
            task = replace(task, grid=grid, faces=None)
        return native.search(task)

    def _minimise_ratio(self, task: SearchTask, evaluator: Evaluator, least_denominator: float) -> Outcome:
        """Dinkelbach's iteration: no ratio N / D is below r exactly if no model has N − r·D below 0."""
        best, last = evaluator.candidate(task.start), None
        bounds, seconds = list[float](), 0.0

        def as_ratio(linear: float | None) -> float | None:
            return None if linear is None else ratio + min(0.0, linear) / least_denominator

        with suppress(OutOfTimeError):
            while True:
                ratio, before = evaluator.ratio_to_beat(best), best
                linear = replace(task, start=best and best.boxes, gap=0.0, report=lambda loss, bound: None)
                outcome = self._search(linear, ratio)
                best, seconds = best_of(best, evaluator.candidate(outcome.boxes)), seconds + outcome.seconds
                if (bound := as_ratio(outcome.loss_bound)) is not None:
                    bounds.append(bound)
                task.report(best and best.loss, max(bounds, default=None))
                lp_bound, root_bound = as_ratio(outcome.report.lp_bound), as_ratio(outcome.report.root_bound)
                last = outcome._replace(
                    boxes=best and best.boxes,
                    loss_bound=max(bounds, default=None),
                    report=replace(outcome.report, lp_bound=lp_bound, root_bound=root_bound),
                    seconds=seconds,
                    tolerance=max(outcome.tolerance, task.grid.tolerance) / least_denominator,
                    size_bounds=tuple(as_ratio(each) or 0.0 for each in outcome.size_bounds),
                )
                if best is None or (before and best.loss >= before.loss - evaluator.tolerance):
                    return last
                task.deadline.check()
        if last is None:
            raise OutOfTimeError
        return last._replace(report=replace(last.report, stopped_by=task.deadline.stop_reason))

    def _choose(self, n_boxes: int, obstacle: str | None) -> None:
        if not self._is_automatic:
            if obstacle:
                raise InputError(f"the native solver cannot {obstacle}; the solver highs can")
            return
        if not obstacle and _is_quicker_as_milp(Evaluator(self._problem, self.side_constraints), n_boxes):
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
        may_be_compact = is_named(self._formulation, "auto") and extend is None
        self.milp = MilpBackend(self._problem, formulation, adapter, asked, self._tracker, may_be_compact)


def native_obstacle(formulation: object, requests: MilpRequests) -> str | None:
    """What the native solver would have to do for this request and cannot, or None if it can run."""
    if not is_named(formulation, "auto", "ladder"):
        return _RUN_PYOMO
    if requests.options:
        return "take raw solver options"
    if requests.model_file is not None:
        return "write a MILP file"
    return "give a MILP solver's log or LP bound" if requests.log_file or requests.lp_bound else None


def _is_quicker_as_milp(evaluator: Evaluator, n_boxes: int) -> bool:
    """Under a limit on more than counts, a MILP proves long models of a few rows sooner."""
    problem, cap = evaluator.problem, evaluator.max_conditions
    if problem.n_rows > _MAX_SMALL_ROWS or evaluator.count_limits.are_all:
        return False
    n_faces = sum(len(feature.levels) or 2 for feature in problem.features)
    n_slots = min(n_boxes, problem.n_rows) * n_faces * (2 if problem.condition_types == "all" else 1)
    sizes = range(min(n_slots, _MAX_COUNTED_SIZE, n_slots if cap is None else cap) + 1)
    n_structures = sum(math.comb(n_slots, size) for size in sizes) // math.factorial(min(n_boxes, 3))
    return n_structures > _MAX_STRUCTURES
