"""Finding the solver that a user names or passes, and checking that it can run."""

from __future__ import annotations

from collections.abc import Callable

from boxopt.errors import BoxoptError, InputError, UnavailableError
from boxopt.runtime.plugins import is_plugin, load_plugin
from boxopt.runtime.processes import describe_error
from boxopt.solvers.cbc import Cbc
from boxopt.solvers.contract import Solver
from boxopt.solvers.glpk import Glpk
from boxopt.solvers.gurobi import Gurobi
from boxopt.solvers.highs import Highs

NATIVE = "native"
NO_SOLVER = "none"
"""The name of a solver that does nothing, for writing a model without solving it."""
ADAPTERS: dict[str, Callable[[], Solver]] = {"highs": Highs, "cbc": Cbc, "glpk": Glpk, "gurobi": Gurobi}
# Pyomo would take the name of GLPK's program for that of an AMPL solver.
SYNONYMS = {"glpsol": "glpk"}
_REQUIRED_MEMBERS = ("name", "capabilities", "availability", "check_options", "run")


def is_named(choice: object, *names: str) -> bool:
    return isinstance(choice, str) and choice.strip().casefold() in names


def is_native(solver: object) -> bool:
    return is_named(solver, NATIVE)


def find_solver(solver: object) -> Solver:
    """The adapter for a name, a file, a class or an instance. Raises `BoxoptError` if it cannot run here."""
    if isinstance(solver, str):
        solver = _by_name(solver.strip())
    elif isinstance(solver, type) and hasattr(solver, "run"):
        solver = solver()
    if not isinstance(solver, Solver):
        missing = ", ".join(name for name in _REQUIRED_MEMBERS if not hasattr(solver, name))
        raise InputError(
            "the solver must be a name or an adapter (see boxopt.solvers.Solver), "
            f"but this {type(solver).__name__} has no {missing}"
        )
    try:
        availability = solver.availability()
        is_usable = availability.usable
    except Exception as error:
        raise BoxoptError(
            f"cannot tell whether the solver {solver.name} can run: {describe_error(error)}"
        ) from error
    if not is_usable:
        cause = "has no valid licence" if availability.installed else "is not installed"
        remedy = availability.remedy or "choose another solver"
        raise UnavailableError(f"the solver {solver.name} {cause}: {remedy}")
    return solver


def _by_name(name: str) -> object:
    if adapter := ADAPTERS.get(SYNONYMS.get(name.lower(), name.lower())):
        return adapter()
    if is_plugin(name):
        return load_plugin(name, "solver")
    from boxopt.solvers.pyomo_solver import PyomoSolver

    return PyomoSolver(check_solver_name(name))


def check_solver_name(name: str) -> str:
    """The spelling under which boxopt or Pyomo knows a solver. This starts no program."""
    from boxopt.solvers.pyomo_solver import is_pyomo_solver

    for spelling in (SYNONYMS.get(name.lower(), name), name.lower()):
        if spelling in ADAPTERS or is_pyomo_solver(spelling):
            return spelling
    raise InputError(
        f"there is no solver {name!r}; choose auto, native, {', '.join(ADAPTERS)}, another that Pyomo knows, "
        "or FILE.py:Name"
    )
