"""Compiling a Pyomo model to the arrays that a solver is given."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
import scipy.sparse
from pyomo.common.collections import ComponentMap, ComponentSet
from pyomo.common.errors import InfeasibleConstraintException, InvalidConstraintError, InvalidExpressionError
from pyomo.common.modeling import unique_component_name
from pyomo.core.expr import DivisionExpression, NegationExpression, ProductExpression, SumExpression, is_fixed
from pyomo.gdp import Disjunct, Disjunction
from pyomo.repn import generate_standard_repn
from pyomo.repn.plugins.standard_form import LinearStandardFormCompiler, StandardFormFormat
from scipy.optimize import Bounds, LinearConstraint, milp

from boxopt.errors import InputError
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING
from boxopt.runtime.plugins import reporting_errors
from boxopt.solvers.contract import Solver, StartStatus, Task
from boxopt.solvers.program import LinearProgram, OrderedSet, Product, Vector

# Solvers prune within about 1e-6 of the incumbent, so our tolerance is scaled to well above that.
_SCALED_TOLERANCE = 1e-5
# They treat a cost near 1e-7 as 0, so the smallest cost is scaled up too, as far as the largest allows.
_MIN_SCALED_COST = 1e-3
_MAX_SCALED_COST = 1e9
_TOLERANCE_PER_COST = 1e-6
_FLOAT_ERROR = 1e-15
# A solver takes a binary within about 1e-6 of 0 for 0, which frees a whole unit if its coefficient is larger.
_MAX_BIG_M = 1e6
_TRANSFORMATIONS = {
    **dict.fromkeys([Disjunction, Disjunct], "gdp.bigm"),
    pyo.LogicalConstraint: "contrib.logical_to_disjunctive",
}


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
    denominator: Denominator | None
    needs: dict[str, str]  # each capability without which no solver can take it, and what calls for that


def compile_model(model: pyo.ConcreteModel, problem: Problem) -> CompiledModel:
    """Raises Pyomo's `InfeasibleConstraintException` for a constraint that has no variable and is false."""
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1:
        raise InputError(f"the model must have one active objective, not {len(objectives)}")
    _check_transformed(model)
    _check_fixed_values(model)
    (objective,), ratio = objectives, _as_ratio(objectives[0].expr)
    form = _standard_form(model, objective, ratio)
    if not form.columns:
        raise InputError("the model has no free variable in its objective or constraints")
    lower, upper = variable_bounds(form.columns)
    costs, offsets = form.costs, form.offsets
    cost, offset, denominator = costs[0], float(offsets[0]), None
    scale, tolerance = _objective_scale(
        np.append(cost, [each.coefficient for each in form.cost_products]),
        offset + problem.perfect_objective * (objective.sense == pyo.maximize and not ratio),
        problem,
    )
    if ratio:
        denominator = _denominator(costs[1], float(offsets[1]), lower, upper)
        tolerance = max(tolerance / denominator.least, _FLOAT_ERROR * 1000 * problem.perfect_objective)
    if objective.sense == pyo.maximize:
        cost = cost + problem.perfect_objective * (costs[1] if ratio else 0)
        offset += problem.perfect_objective * (float(offsets[1]) if ratio else 1)

    matrix = form.matrix
    undefined = [row for row, terms in form.row_products.items() if not np.isfinite(terms).all()]
    undefined += np.flatnonzero(np.isnan(form.limits).any(axis=0)).tolist()
    for row in (*matrix.indices[~np.isfinite(matrix.data)], *undefined):
        name = form.constraints[row].name
        raise InputError(f"the constraint {name} has an infinite or undefined coefficient")
    row_scale = _row_scale(matrix)
    row_scale[list(form.row_products)] = 1
    program = LinearProgram(
        cost=cost * scale,
        offset=offset * scale,
        lower=lower,
        upper=upper,
        is_integer=np.array([_is_integer(variable) for variable in form.columns]),
        row_lower=form.limits[0] * row_scale,
        row_upper=form.limits[1] * row_scale,
        column_starts=matrix.indptr.astype(np.int32),
        rows=matrix.indices.astype(np.int32),
        coefficients=matrix.data * row_scale[matrix.indices],
        cost_products=[Product(factor * scale, i, j) for factor, i, j in form.cost_products],
        row_products=form.row_products,
        ordered_sets=form.ordered_sets,
        priorities=_priorities(model, form.columns),
    )
    _check_bounded(program, form.columns, denominator)
    return CompiledModel(program, form.columns, form.constraints, scale, tolerance, denominator, form.needs)


def _check_transformed(model: pyo.ConcreteModel) -> None:
    for kind, transformation in _TRANSFORMATIONS.items():
        for part in model.component_data_objects(kind, active=True):
            raise InputError(
                f"{part.name} is a {kind.__name__}, which no MILP solver takes; end your code with "
                f'pyo.TransformationFactory("{transformation}").apply_to(model)'
            )


def _priorities(model: pyo.ConcreteModel, columns: list[Any]) -> Any:
    suffix = model.component("priority")
    if not (isinstance(suffix, pyo.Suffix) and suffix.active and suffix):
        return None
    priorities = [suffix.get(each, suffix.get(each.parent_component(), 0)) for each in columns]
    if not all(isinstance(each, Real) and abs(float(each)) < 1e9 and each % 1 == 0 for each in priorities):
        raise InputError("each branching priority must be a whole number, below a billion")
    return np.array(priorities, dtype=int)


def _check_bounded(program: LinearProgram, columns: list[Any], denominator: Denominator | None) -> None:
    """Look for a ray along which the objective falls. Only variables that lack a bound can be in it."""
    if program.least_value > -math.inf:
        return
    is_free = np.isinf(program.lower) | np.isinf(program.upper)
    for products in (program.cost_products, *program.row_products.values()):
        is_free[[j for product in products for j in product[1:]]] = False
    is_free[[j for each in program.ordered_sets for j in each.columns]] = False
    free = np.flatnonzero(is_free & (denominator.coefficients == 0) if denominator else is_free)
    if not program.cost[free].any():
        return
    cost = program.cost[free] / np.abs(program.cost[free]).max()
    limits = (np.where(np.isinf(each), each, 0) for each in (program.row_lower, program.row_upper))
    ray = milp(
        cost,
        bounds=Bounds(-1.0 * np.isinf(program.lower[free]), 1.0 * np.isinf(program.upper[free])),
        constraints=LinearConstraint(program.matrix()[:, free], *limits),
    )
    if ray.success and ray.fun < -_TOLERANCE_PER_COST:
        name = columns[free[np.argmin(cost * ray.x)]].name
        raise InputError(f"the objective is unbounded, as nothing limits {name}; give that variable bounds")


def big_m_rows(program: LinearProgram) -> list[int]:
    """The rows whose coefficients, in order of size, leap out of a solver's reach, up to an integer's."""
    sizes, is_integer = (
        np.abs(program.coefficients),
        np.repeat(program.is_integer, np.diff(program.column_starts)),
    )
    if not len(sizes) or sizes.max() <= _MAX_BIG_M * sizes.min():
        return []
    order = np.lexsort((sizes, program.rows))
    rows, sizes = program.rows[order], sizes[order]
    leaps = (rows[1:] == rows[:-1]) & (sizes[1:] > _MAX_BIG_M * sizes[:-1]) & is_integer[order][1:]
    return rows[1:][leaps].tolist()


def _as_ratio(expression: Any) -> tuple[Any, Any] | None:
    """The numerator and the denominator, if this is a ratio, perhaps with a constant factor or term."""
    if not getattr(expression, "is_expression_type", bool)() or expression.polynomial_degree() is not None:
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


class _Form(NamedTuple):
    """A minimisation. `costs` has a second row for a denominator, and `limits` are lower and upper."""

    columns: list[Any]
    constraints: list[Any]
    costs: Vector
    offsets: Vector
    matrix: Any
    limits: Vector
    cost_products: list[Product]
    row_products: dict[int, list[Product]]
    ordered_sets: list[OrderedSet]
    needs: dict[str, str]


def _standard_form(model: pyo.ConcreteModel, objective: Any, ratio: tuple[Any, Any] | None) -> _Form:
    goals = [int(objective.sense) * (ratio[0] if ratio else objective.expr), *(ratio[1:] if ratio else ())]
    sets = list(model.component_data_objects(pyo.SOSConstraint, active=True))
    # Most models are linear, and looking for products would walk each expression a second time.
    with suppress(InvalidConstraintError, InvalidExpressionError):
        return _split_form(model, objective, goals, [], sets)
    parts = [objective, *model.component_data_objects(pyo.Constraint, active=True)]
    nonlinear = [each for each in parts if _body(each, goals).polynomial_degree() not in (0, 1)]
    if ratio and ratio[1].polynomial_degree() != 1:
        raise InputError(f"the objective {objective.name} is a ratio whose denominator is nonlinear")
    return _split_form(model, objective, goals, nonlinear, sets)


def _body(part: Any, goals: list[Any]) -> Any:
    return goals[0] if part.ctype is pyo.Objective else part.body


def _split_form(
    model: pyo.ConcreteModel, objective: Any, goals: list[Any], nonlinear: list[Any], sets: list[Any]
) -> _Form:
    """Pyomo's compiler takes only what is linear, so it gets the linear part of the rest as objectives."""
    terms = ComponentMap((each, generate_standard_repn(_body(each, goals))) for each in nonlinear)
    needs: dict[str, str] = {}
    for part, each in terms.items():
        name = f"the {part.ctype.__name__.lower()} {part.name}"
        if each.nonlinear_expr is not None:
            raise InputError(f"{name} is nonlinear, and not quadratic")
        if each.quadratic_vars:
            needs.setdefault("quadratic", f"{name} has a quadratic term")
    for each in sets:
        if each.level > 2:
            raise InputError(f"the SOS constraint {each.name} must be of type 1 or 2")
        needs.setdefault("sos", f"{each.name} is an SOS constraint")

    def linear(part: Any) -> Any:
        return terms[part].constant + sum(
            map(operator.mul, terms[part].linear_coefs, terms[part].linear_vars)
        )

    extra, n_goals = [each for each in nonlinear if each is not objective], len(goals)
    expressions = [linear(objective) if objective in terms else goals[0], *goals[1:], *map(linear, extra)]
    hidden = [objective, *extra, *sets, *model.component_objects(pyo.Suffix, active=True)]
    with replacing(model, hidden, "objectives", expressions):
        form = LinearStandardFormCompiler().write(model, format=StandardFormFormat.MIXED_STANDARD_FORM)

    members = [
        [variable for variable, _ in sorted(each.get_items(), key=lambda item: item[1])] for each in sets
    ]
    pairs = [pair for each in terms.values() for pair in each.quadratic_vars]
    columns, position = form.columns, ComponentMap()
    if members or pairs:
        columns = list(ComponentSet(chain(columns, *members, *pairs)))
        position.update(zip(columns, count()))

    def products(part: Any) -> list[Product]:
        found = zip(terms[part].quadratic_coefs, terms[part].quadratic_vars, strict=True)
        return [Product(float(factor), position[one], position[other]) for factor, (one, other) in found]

    costs, matrix = scipy.sparse.csr_array(form.c), scipy.sparse.csc_array(form.A)
    offsets, limit = np.asarray(form.c_offset, dtype=np.float64), np.asarray(form.rhs, dtype=np.float64)
    side = np.array([row.bound_type for row in form.rows], dtype=int)
    limits = np.array([np.where(side <= 0, limit, -np.inf), np.where(side >= 0, limit, np.inf)])
    if extra:
        matrix = scipy.sparse.vstack([matrix, costs[n_goals:]], format="csc")
        ends = [
            (-np.inf if each.lb is None else each.lb, np.inf if each.ub is None else each.ub)
            for each in extra
        ]
        limits = np.hstack([limits, np.transpose(ends) - offsets[n_goals:]])
    for each in (costs, matrix):
        each.resize(each.shape[0], len(columns))
    return _Form(
        columns,
        [*(row.constraint for row in form.rows), *extra],
        costs[:n_goals].toarray(),
        offsets,
        matrix,
        limits,
        products(objective) if objective in terms else [],
        {row: found for row, each in enumerate(extra, len(form.rows)) if (found := products(each))},
        [
            OrderedSet(each.level, [position[variable] for variable in variables])
            for each, variables in zip(sets, members, strict=True)
            if len(variables) > each.level
        ],
        needs,
    )


@contextmanager
def replacing(model: pyo.ConcreteModel, parts: list[Any], name: str, goals: Iterable[Any]) -> Iterator[None]:
    """For a while, the model lacks these parts, and has an objective that minimises each goal."""
    objectives = pyo.ObjectiveList()
    model.add_component(unique_component_name(model, name), objectives)
    try:
        for part in parts:
            part.deactivate()
        for goal in goals:
            objectives.add(goal)
        yield
    finally:
        model.del_component(objectives)
        for part in parts:
            part.activate()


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


_MAX_SECONDS, _MAX_SOLVER_SECONDS = 1.0, 10.0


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


class LastPoint:
    """A `Monitor` for a small run in this process."""

    should_stop = False
    point: Vector | None = None

    def found(self, point: Vector) -> None:
        self.point = point

    def proved(self, bound: float) -> None: ...

    def searched(self, nodes: int) -> None: ...

    def used_start(self, fate: StartStatus) -> None: ...


def complete_by(solver: Solver, program: LinearProgram, point: Vector) -> Vector:
    """As `complete`, for a program that is not linear, which SciPy cannot solve."""
    is_free, last = np.isnan(point), LastPoint()
    # A value outside its bounds is kept below, so that the point is then infeasible.
    lower, upper = (
        np.where(is_free, end, point.clip(program.lower, program.upper))
        for end in (program.lower, program.upper)
    )
    with reporting_errors(f"the solver {solver.name}, as it evaluated boxes,"):
        solver.run(Task(replace(program, lower=lower, upper=upper), seconds=_MAX_SOLVER_SECONDS), last)
    values = np.zeros(len(point)) if last.point is None else last.point
    return np.where(
        is_free, np.clip(np.where(program.is_integer, np.round(values), values), lower, upper), point
    )
