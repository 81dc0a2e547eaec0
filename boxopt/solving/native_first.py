"""The backend for a model with additions: the native search if it can honour them, and else a MILP solver."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from boxopt.errors import InputError
from boxopt.problem import Problem
from boxopt.result import RoutineNote
from boxopt.runtime.deadline import Deadline
from boxopt.search.side_constraints import MAX_LIMITS, SideConstraints, with_budget
from boxopt.solving.backend import Backend, Outcome, SearchTask
from boxopt.solving.evaluator import Evaluator
from boxopt.solving.native import NativeBackend
from boxopt.solving.tracking import Tracker

if TYPE_CHECKING:
    from boxopt.solving.milp import MilpBackend

_MAX_SMALL_ROWS = 100
_MAX_STRUCTURES = 500_000
_MAX_COUNTED_SIZE = 40


def side_constraint_obstacle(side: SideConstraints | None) -> str | None:
    """Why the native solver cannot honour these side constraints, or None."""
    if side is not None and len(side.limits) > MAX_LIMITS:
        return f"honour more than {MAX_LIMITS} side constraints"
    return None


def reason_to_prefer_milp(problem: Problem, n_boxes: int, side: SideConstraints | None) -> str | None:
    """Under side constraints only the search by conditions applies, and it suits short models.

    On a few rows, a MILP solver proves long ones sooner.
    """
    if side is None or problem.n_rows > _MAX_SMALL_ROWS:
        return None
    n_faces = sum(len(feature.levels) or 2 for feature in problem.features)
    n_slots = min(n_boxes, problem.n_rows) * n_faces * (2 if problem.condition_types == "all" else 1)
    cap = problem.requirements.max_conditions
    sizes = range(min(n_slots, _MAX_COUNTED_SIZE, n_slots if cap is None else cap) + 1)
    n_structures = sum(math.comb(n_slots, size) for size in sizes) // math.factorial(min(n_boxes, 3))
    return "quickly prove long rules under side constraints" if n_structures > _MAX_STRUCTURES else None


def native_refusal(obstacle: str) -> InputError:
    return InputError(f"the native solver cannot {obstacle}; the solver highs can")


class NativeFirst(Backend):
    """It chooses in `prepare`, since the additions can be read only once the number of boxes is known."""

    is_custom = True

    def __init__(self, problem: Problem, milp: MilpBackend, must_be_native: bool, tracker: Tracker) -> None:
        self._problem, self._milp, self._native = problem, milp, NativeBackend(tracker)
        self._must_be_native, self._tracker = must_be_native, tracker
        self._chosen: Backend = milp
        self.solver, self.formulation, self.extensions = milp.solver, milp.formulation, milp.extensions
        self.abilities = milp.abilities

    def load(self) -> None:
        self._native.load()

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as self._held:
            yield

    def prepare(self, n_boxes: int, deadline: Deadline) -> Evaluator | None:
        additions = self._milp.read_additions(n_boxes, deadline)
        side = self.side_constraints = self._milp.side_constraints
        self.is_constrained = additions.has_constraints
        obstacle = additions.obstacle or side_constraint_obstacle(with_budget(self._problem, side))
        if side is None and not self.extensions:
            # A subclass that adds nothing can only be there for its MILP.
            obstacle = obstacle or "run a Pyomo formulation"
        if obstacle and self._must_be_native:
            raise native_refusal(obstacle)
        if not self._must_be_native:
            obstacle = obstacle or reason_to_prefer_milp(
                self._problem, n_boxes, with_budget(self._problem, side)
            )
        if obstacle:
            self._tracker.note(f"Solver auto chose {self.solver}, as native cannot {obstacle}.")
            self._milp.check_size(n_boxes)
            self._held.enter_context(self._milp.running())
            evaluator = self._milp.prepare(n_boxes, deadline)
            self.is_constrained = self._milp.is_constrained
            return evaluator
        if not self._must_be_native:
            self._tracker.note(RoutineNote("Solver auto chose native."))
        self._chosen, self.solver = self._native, self._native.solver
        self.abilities = replace(self._native.abilities, resizes=False)
        if not self._milp.is_subclass:
            self.formulation = None
        return self._milp.evaluator

    def search(self, task: SearchTask) -> Outcome:
        return self._chosen.search(task)
