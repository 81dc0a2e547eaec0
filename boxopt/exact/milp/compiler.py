"""Compiling a Pyomo model to a `LinearProgram` that minimises the loss, on a scale that suits a solver."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyomo.environ as pyo
import scipy.sparse
from pyomo.common.errors import InfeasibleConstraintException
from pyomo.repn.plugins.standard_form import LinearStandardFormCompiler, StandardFormFormat

from boxopt.errors import InputError
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING
from boxopt.solvers.program import LinearProgram, Vector

# Solvers prune within about 1e-6 of the incumbent, so our tolerance is scaled to well above that.
_SCALED_TOLERANCE = 1e-5
# They treat a cost near 1e-7 as 0, so the smallest cost is scaled up too, as far as the largest allows.
_MIN_SCALED_COST = 1e-3
_MAX_SCALED_COST = 1e9
_TOLERANCE_PER_COST = 1e-6
_FLOAT_ERROR = 1e-15


@dataclass(frozen=True, eq=False)
class CompiledModel:
    """The program's value is the loss times `scale`, and its variables are the Pyomo ones in `columns`."""

    program: LinearProgram
    columns: list[Any]
    constraints: list[Any]  # the Pyomo constraint of each row
    scale: float
    tolerance: float


def compile_model(model: pyo.ConcreteModel, problem: Problem) -> CompiledModel:
    """Raises Pyomo's `InfeasibleConstraintException` for a constraint that has no variable and is false."""
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1:
        raise InputError(f"the model must have one active objective, not {len(objectives)}")
    _check_fixed_values(model)
    form = LinearStandardFormCompiler().write(
        model, format=StandardFormFormat.MIXED_STANDARD_FORM, set_sense=pyo.minimize
    )
    if not form.columns:
        raise InputError("the model has no free variable in its objective or constraints")
    cost, offset = form.c.toarray()[0], float(form.c_offset[0])
    if objectives[0].sense == pyo.maximize:
        offset += problem.perfect_objective
    scale, tolerance = _objective_scale(cost, offset, problem)

    matrix = scipy.sparse.csc_array(form.A)
    limit = np.asarray(form.rhs, dtype=np.float64)
    for row in (*matrix.indices[~np.isfinite(matrix.data)], *np.flatnonzero(np.isnan(limit))):
        name = form.rows[row].constraint.name
        raise InputError(f"the constraint {name} has an infinite or undefined coefficient")
    row_scale = _row_scale(matrix)
    limit = limit * row_scale
    side = np.array([row.bound_type for row in form.rows], dtype=int)
    lower, upper = variable_bounds(form.columns)
    program = LinearProgram(
        cost=cost * scale,
        offset=offset * scale,
        lower=lower,
        upper=upper,
        is_integer=np.array([_is_integer(variable) for variable in form.columns]),
        row_lower=np.where(side <= 0, limit, -np.inf),
        row_upper=np.where(side >= 0, limit, np.inf),
        column_starts=matrix.indptr.astype(np.int32),
        rows=matrix.indices.astype(np.int32),
        coefficients=matrix.data * row_scale[matrix.indices],
    )
    return CompiledModel(program, form.columns, [row.constraint for row in form.rows], scale, tolerance)


def variable_bounds(variables: list[Any]) -> tuple[Vector, Vector]:
    """Each variable's lower and upper bound. For a fixed variable, both are its value."""
    bounds = [(variable.value,) * 2 if variable.fixed else variable.bounds for variable in variables]
    lower, upper = np.array(bounds, dtype=np.float64).reshape(-1, 2).T
    return np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)


def _check_fixed_values(model: pyo.ConcreteModel) -> None:
    """Pyomo drops the bounds of a fixed variable, and so would let one addition undo another."""
    for variable in model.component_data_objects(pyo.Var, active=True):
        if variable.fixed and variable.value is not None:
            lower, upper = variable.bounds
            excess = max(
                0 if lower is None else lower - variable.value, 0 if upper is None else variable.value - upper
            )
            if excess > ROUNDING * max(1, abs(variable.value)):
                raise InfeasibleConstraintException(f"variable {variable.name} is fixed outside its bounds")


def _is_integer(variable: Any) -> bool:
    if variable.is_integer():
        return True
    if variable.is_continuous():
        return False
    raise InputError(f"the variable {variable.name} must be continuous, integer or binary")


def _objective_scale(cost: Vector, offset: float, problem: Problem) -> tuple[float, float]:
    """The scale, and the tolerance to which a proof holds. A power of ten keeps integer costs integer."""
    if not (np.isfinite(cost).all() and math.isfinite(offset)):
        raise InputError("the model's objective has an infinite or undefined coefficient")
    magnitudes = np.abs(cost[cost != 0])
    if not len(magnitudes):
        return 1.0, problem.tolerance
    # A custom objective need not be in units of row weight.
    tolerance = min(problem.tolerance, _TOLERANCE_PER_COST * magnitudes.max())
    needed = max(_SCALED_TOLERANCE / tolerance, _MIN_SCALED_COST / magnitudes.min())
    power = min(
        math.ceil(math.log10(needed) - 1e-9), math.floor(math.log10(_MAX_SCALED_COST / magnitudes.max()))
    )
    scale = 10.0**power
    attainable = max(0.5 * _SCALED_TOLERANCE / scale, _FLOAT_ERROR * (magnitudes.sum() + abs(offset)))
    return scale, float(max(tolerance, attainable))


def _row_scale(matrix: Any) -> Vector:
    """Powers of two that bring a row of only tiny, or only huge, coefficients near 1."""
    smallest, largest = np.full(matrix.shape[0], np.inf), np.zeros(matrix.shape[0])
    np.minimum.at(smallest, matrix.indices, np.abs(matrix.data))
    np.maximum.at(largest, matrix.indices, np.abs(matrix.data))
    nearest_to_one = np.where(largest > 0, np.clip(1.0, smallest, largest), 1.0)
    return np.exp2(-np.floor(np.log2(nearest_to_one)))
