"""Giving values to the variables that a formulation's `encode` left unset."""

from __future__ import annotations

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from boxopt.solvers.program import LinearProgram, Vector

_MAX_SECONDS = 1.0


def complete(program: LinearProgram, point: Vector) -> Vector:
    """Fill in the NaN entries with the feasible values of least cost.

    If there are no such values, the point returned is infeasible.
    """
    is_free = np.isnan(point)
    point = np.where(is_free, 0.0, point)
    matrix = program.matrix()
    free_part = matrix[:, np.flatnonzero(is_free)]
    rows = np.unique(free_part.indices)
    fixed_activity = (matrix @ point)[rows]
    lower, upper, is_integer = program.lower[is_free], program.upper[is_free], program.is_integer[is_free]
    solution = milp(
        program.cost[is_free],
        integrality=is_integer,
        bounds=Bounds(lower, upper),
        constraints=LinearConstraint(
            free_part.tocsr()[rows],
            program.row_lower[rows] - fixed_activity,
            program.row_upper[rows] - fixed_activity,
        ),
        options={"time_limit": _MAX_SECONDS, "mip_rel_gap": 0},
    )
    values = np.zeros(len(lower)) if solution.x is None else solution.x
    point[is_free] = np.clip(np.where(is_integer, np.round(values), values), lower, upper)
    return point
