"""Compiling a Pyomo model to the arrays that a solver is given."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
import scipy.sparse
from pyomo.common.errors import InfeasibleConstraintException
from pyomo.common.modeling import unique_component_name
from pyomo.core.expr import DivisionExpression, NegationExpression, ProductExpression, SumExpression, is_fixed
from pyomo.repn.plugins.standard_form import LinearStandardFormCompiler, StandardFormFormat
from scipy.optimize import Bounds, LinearConstraint, milp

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


class Denominator(NamedTuple):
    """That of an objective which is a ratio. Where it is above 0, it is at least `least`."""

    coefficients: Vector
    constant: float
    least: float

    def value(self, point: Vector) -> float:
        return float(self.coefficients @ point + self.constant)

    def linearised(self, numerator: LinearProgram, ratio: float) -> LinearProgram:
        """The program whose value is below 0 exactly where the ratio is below this one."""
        return replace(
            numerator,
            cost=numerator.cost - ratio * self.coefficients,
            offset=numerator.offset - ratio * self.constant,
        )


@dataclass(frozen=True, eq=False)
class CompiledModel:
    """The program's value is the loss times `scale`, and its variables are the Pyomo ones in `columns`."""

    program: LinearProgram
    columns: list[Any]
    constraints: list[Any]  # the Pyomo constraint of each row
    scale: float
    tolerance: float
    denominator: Denominator | None = None


def compile_model(model: pyo.ConcreteModel, problem: Problem) -> CompiledModel:
    """Raises Pyomo's `InfeasibleConstraintException` for a constraint that has no variable and is false."""
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1:
        raise InputError(f"the model must have one active objective, not {len(objectives)}")
    _check_fixed_values(model)
    (objective,), ratio = objectives, _as_ratio(objectives[0].expr)
    form = _standard_form(model, objective, ratio)
    if not form.columns:
        raise InputError("the model has no free variable in its objective or constraints")
    lower, upper = variable_bounds(form.columns)
    costs, offsets = form.c.toarray(), np.asarray(form.c_offset, dtype=np.float64)
    cost, offset, denominator = costs[0], float(offsets[0]), None
    scale, tolerance = _objective_scale(
        cost, offset + problem.perfect_objective * (objective.sense == pyo.maximize and not ratio), problem
    )
    if ratio:
        denominator = _denominator(costs[1], float(offsets[1]), lower, upper)
        tolerance = max(tolerance / denominator.least, _FLOAT_ERROR * 1000 * problem.perfect_objective)
    if objective.sense == pyo.maximize:
        cost = cost + problem.perfect_objective * (costs[1] if ratio else 0)
        offset += problem.perfect_objective * (float(offsets[1]) if ratio else 1)

    matrix = scipy.sparse.csc_array(form.A)
    limit = np.asarray(form.rhs, dtype=np.float64)
    for row in (*matrix.indices[~np.isfinite(matrix.data)], *np.flatnonzero(np.isnan(limit))):
        name = form.rows[row].constraint.name
        raise InputError(f"the constraint {name} has an infinite or undefined coefficient")
    row_scale = _row_scale(matrix)
    limit = limit * row_scale
    side = np.array([row.bound_type for row in form.rows], dtype=int)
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
    return CompiledModel(
        program, form.columns, [row.constraint for row in form.rows], scale, tolerance, denominator
    )


def _as_ratio(expression: Any) -> tuple[Any, Any] | None:
    """The numerator and the denominator, if this is a ratio, perhaps with a constant factor or term."""
    if not getattr(expression, "is_expression_type", bool)() or expression.is_fixed():
        return None
    parts = list(expression.args)
    varying = [at for at, part in enumerate(parts) if not is_fixed(part)]
    if isinstance(expression, DivisionExpression) and 1 in varying:
        return parts[0], parts[1]
    if len(varying) != 1 or not (inner := _as_ratio(parts[varying[0]])):
        return None
    numerator, denominator = inner
    if expression.is_named_expression_type():
        return inner
    if isinstance(expression, SumExpression):
        return numerator + sum(parts[: varying[0]] + parts[varying[0] + 1 :]) * denominator, denominator
    if isinstance(expression, ProductExpression | DivisionExpression | NegationExpression):
        parts[varying[0]] = numerator
        return expression.create_node_with_local_data(tuple(parts)), denominator
    return None


def _standard_form(model: pyo.ConcreteModel, objective: Any, ratio: tuple[Any, Any] | None) -> Any:
    """A ratio is compiled as two objectives."""
    write = partial(
        LinearStandardFormCompiler().write,
        model,
        format=StandardFormFormat.MIXED_STANDARD_FORM,
        set_sense=pyo.minimize,
    )
    if ratio is None:
        return write()
    parts = pyo.ObjectiveList()
    model.add_component(unique_component_name(model, "ratio"), parts)
    objective.deactivate()
    try:
        parts.add(ratio[0], sense=objective.sense)
        parts.add(ratio[1])
        return write()
    finally:
        model.del_component(parts)
        objective.activate()


def _denominator(coefficients: Vector, constant: float, lower: Vector, upper: Vector) -> Denominator:
    used = coefficients != 0
    least = constant + float(coefficients[used] @ np.where(coefficients > 0, lower, upper)[used])
    if least < 0 or (least == 0 and not used.any()):
        raise InputError("the objective is a ratio, so its denominator must be one that cannot fall below 0")
    # A sum of counts that is above 0 has at least one of them.
    return Denominator(coefficients, constant, least or float(np.abs(coefficients[used]).min()))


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
