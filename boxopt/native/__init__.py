"""The native exact solver: a branch and bound on the positives, compiled with Numba."""

from collections.abc import Mapping

NATIVE = "native"


def is_native(solver: object) -> bool:
    return isinstance(solver, str) and solver.strip().lower() == NATIVE


def native_obstacle(formulation: object, options: Mapping[str, object], model_file: object) -> str | None:
    """What is asked that only a MILP solver can do, to follow the word "cannot". None if there is nothing."""
    if not (isinstance(formulation, str) and formulation == "ladder"):
        return "run a Pyomo formulation"
    if options:
        return "take raw solver options"
    if model_file is not None:
        return "write a MILP file"
    return None
