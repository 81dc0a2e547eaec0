"""Choosing the backend for a request, by what each declares that it can do."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxopt.errors import InputError, is_auto
from boxopt.exact.backend import Abilities, Backend
from boxopt.exact.native.backend import NativeBackend, is_native
from boxopt.exact.tracking import Tracker
from boxopt.geometry.side_constraints import SideConstraints, with_budget
from boxopt.problem import Problem
from boxopt.result import RoutineNote
from boxopt.runtime.defaults import DEFAULT_FORMULATION
from boxopt.solvers.contract import Solver
from boxopt.solvers.lookup import find_solver

if TYPE_CHECKING:
    from boxopt.formulations import Formulation

_MAX_NATIVE_LIMITS = 24


def missing_ability(
    abilities: Abilities, formulation: object, options: Mapping[str, object], model_file: object
) -> str | None:
    """The part of this request that a backend cannot do, such as "write a MILP file", or None."""
    is_default = isinstance(formulation, str) and formulation == DEFAULT_FORMULATION
    if not is_default and not abilities.formulations:
        return "run a Pyomo formulation"
    if options and not abilities.options:
        return "take raw solver options"
    if model_file is not None and not abilities.model_file:
        return "write a MILP file"
    return None


def native_obstacle(formulation: object, options: Mapping[str, object], model_file: object) -> str | None:
    """Why the native solver cannot handle this request, or None."""
    return missing_ability(NativeBackend.abilities, formulation, options, model_file)


def side_constraint_obstacle(side: SideConstraints | None) -> str | None:
    """Why the native solver cannot honour these side constraints, or None."""
    if side is None:
        return None
    if not NativeBackend.abilities.side_constraints:
        return "honour side constraints"
    if len(side.limits) > _MAX_NATIVE_LIMITS:
        return f"honour more than {_MAX_NATIVE_LIMITS} side constraints"
    if any(min(each.per_box, each.per_condition) < 0 for each in (*side.limits, side.loss) if each):
        return "reward a model for being larger"
    return None


def choose_backend(
    problem: Problem,
    formulation: str | Formulation,
    solver: str | Solver,
    options: Mapping[str, Any],
    model_file: Path | None,
    tracker: Tracker,
) -> Backend:
    """Choose the native search if it is named, or under "auto" if it can; otherwise a MILP solver."""
    obstacle = native_obstacle(formulation, options, model_file) or side_constraint_obstacle(
        with_budget(problem)
    )
    if is_native(solver) and obstacle:
        raise InputError(f"the native solver cannot {obstacle}; the solver highs can")
    if is_native(solver) or (is_auto(solver) and not obstacle):
        if is_auto(solver):
            tracker.note(RoutineNote("Solver auto chose native."))
        return NativeBackend(tracker)

    # Imported here, as Pyomo takes over a second to load.
    from boxopt.exact.milp.backend import MilpBackend
    from boxopt.formulations.lookup import find_formulation

    chosen = find_formulation(formulation)
    adapter = find_solver("highs" if is_auto(solver) else solver)
    if is_auto(solver):
        tracker.note(f"Solver auto chose {adapter.name}, as native cannot {obstacle}.")
    return MilpBackend(problem, chosen, adapter, options, model_file, tracker)
