"""Choosing the backend for a request, by what each declares that it can do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from boxopt.errors import InputError
from boxopt.problem import Problem
from boxopt.result import RoutineNote
from boxopt.runtime.defaults import DEFAULT_FORMULATION
from boxopt.search.side_constraints import with_budget
from boxopt.solvers.contract import Solver
from boxopt.solvers.lookup import find_solver
from boxopt.solving.backend import Abilities, Backend
from boxopt.solving.native import NativeBackend, is_native
from boxopt.solving.native_first import (
    NativeFirst,
    native_refusal,
    reason_to_prefer_milp,
    side_constraint_obstacle,
)
from boxopt.solving.requests import NO_SOLVER, MilpRequests
from boxopt.solving.tracking import Tracker

if TYPE_CHECKING:
    from boxopt.formulations import Formulation

_USUAL_BOXES = 2


def is_named(choice: object, *names: str) -> bool:
    return isinstance(choice, str) and choice.strip().casefold() in names


def missing_ability(
    abilities: Abilities, formulation: object, options: Mapping[str, object], model_file: object
) -> str | None:
    """The part of this request that a backend cannot do, such as "write a MILP file", or None."""
    # "ladder" was once the default, so it too leaves the native search free to run.
    if not is_named(formulation, DEFAULT_FORMULATION, "ladder") and not abilities.formulations:
        return "run a Pyomo formulation"
    if options and not abilities.options:
        return "take raw solver options"
    if model_file is not None and not abilities.model_file:
        return "write a MILP file"
    return None


def native_obstacle(formulation: object, options: Mapping[str, object], model_file: object) -> str | None:
    """Why the native solver cannot handle this request, or None."""
    return missing_ability(NativeBackend.abilities, formulation, options, model_file)


def _obstacle(formulation: object, requests: MilpRequests) -> str | None:
    if obstacle := native_obstacle(formulation, requests.options, requests.model_file):
        return obstacle
    return "give a MILP solver's log or LP bound" if requests.log_file or requests.lp_bound else None


def choose_backend(
    problem: Problem,
    formulation: str | Formulation,
    solver: str | Solver,
    requests: MilpRequests,
    tracker: Tracker,
    extend: object = (),
    n_boxes: int | None = None,
) -> Backend:
    """Choose the native search if it is named, or under "auto" if it can; otherwise a MILP solver."""
    is_automatic = is_named(solver, "auto")
    may_be_native = is_automatic or is_native(solver)
    is_extended = not (extend is None or (isinstance(extend, list | tuple) and not extend))
    obstacle = _obstacle(formulation, requests) or side_constraint_obstacle(with_budget(problem))
    if is_automatic and not is_extended:
        obstacle = obstacle or reason_to_prefer_milp(problem, n_boxes or _USUAL_BOXES, with_budget(problem))
    if may_be_native and not obstacle and not is_extended:
        if is_automatic:
            tracker.note(RoutineNote("Solver auto chose native."))
        return NativeBackend(tracker)

    # Imported here, as Pyomo takes over a second to load.
    from boxopt.formulations.contract import Extended, find_extensions, traits_of
    from boxopt.formulations.lookup import find_formulation
    from boxopt.solving.milp import MilpBackend, UnsolvedBackend

    chosen = find_formulation(formulation)
    traits = traits_of(chosen)
    if traits.has_guaranteed_names and not traits.is_standard:
        # Whether a subclass needs a MILP depends on what it adds.
        obstacle = _obstacle(DEFAULT_FORMULATION, requests)
    if is_native(solver) and obstacle:
        raise native_refusal(obstacle)
    if is_extended:
        chosen = Extended(chosen, find_extensions(extend))
    may_be_compact = is_named(formulation, "auto")
    if is_named(solver, NO_SOLVER):
        if requests.options or requests.log_file or requests.lp_bound:
            raise InputError("options, a log and the LP bound need a solver, not none")
        return UnsolvedBackend(problem, chosen, find_solver("highs"), requests, tracker, may_be_compact)
    adapter = find_solver("highs" if may_be_native else solver)
    milp = MilpBackend(problem, chosen, adapter, requests, tracker, may_be_compact)
    if may_be_native and not obstacle:
        return NativeFirst(problem, milp, is_native(solver), tracker)
    if is_automatic:
        tracker.note(f"Solver auto chose {adapter.name}, as native cannot {obstacle}.")
    return milp
