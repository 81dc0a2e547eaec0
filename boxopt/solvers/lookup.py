"""From what a user wrote to a solver that can run."""

from __future__ import annotations

from collections.abc import Callable

from boxopt.errors import BoxoptError, InputError
from boxopt.solvers.contract import Solver
from boxopt.solvers.highs import Highs

ADAPTERS: dict[str, Callable[[], Solver]] = {"highs": Highs}


def find_solver(solver: object) -> Solver:
    """The adapter for a name, a class or an instance. Raises `BoxoptError` if it cannot run here."""
    if isinstance(solver, str):
        if solver.lower() not in ADAPTERS:
            raise InputError(f"there is no solver {solver!r}; choose from auto, {', '.join(ADAPTERS)}")
        solver = ADAPTERS[solver.lower()]()
    elif isinstance(solver, type) and hasattr(solver, "run"):
        solver = solver()
    if not isinstance(solver, Solver):
        raise InputError(
            "the solver must be a name, or an object with name, capabilities, availability, check_options "
            f"and run (see boxopt.solvers.Solver), not {solver!r}"
        )
    availability = solver.availability()
    if not availability.usable:
        cause = "has no valid licence" if availability.installed else "is not installed"
        remedy = availability.remedy or "choose another solver"
        raise BoxoptError(f"the solver {solver.name} {cause}: {remedy}")
    return solver
