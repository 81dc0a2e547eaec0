"""Compiling a Pyomo model to the arrays that a solver is given."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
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
from boxopt.solvers.contract import LinearProgram, OrderedSet, Product, Solver, Task, Vector
from boxopt.solvers.process import run_here

# Solvers prune within about 1e-6 of the incumbent, so our tolerance is scaled to well above that.
_SCALED_TOLERANCE = 1e-5
# They treat a cost near 1e-7 as 0, so the smallest cost is scaled up too, as far as the largest allows.
_MIN_SCALED_COST = 1e-3
_MAX_SCALED_COST = 1e9
_TOLERANCE_PER_COST = 1e-6
_FLOAT_ERROR = 1e-15
_MAX_SECONDS, _MAX_SOLVER_SECONDS = 1.0, 10.0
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


class CompiledModel(NamedTuple):
    """The program's value is the loss times `scale`, and its variables are the Pyomo ones in `columns`."""

    program: LinearProgram
    columns: list[Any]
    constraints: list[Any]  # the Pyomo constraint of each row
    needs: dict[str, str]  # each capability without which no solver can take it, and what calls for that
    denominator: Denominator | None
    scale: float = 1.0
    tolerance: float = 0.0


def compile_model(model: pyo.ConcreteModel, problem: Problem, loss_offset: float) -> CompiledModel:
    """The loss leaves out `loss_offset`."""
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1:
        raise InputError(f"the model must have one active objective, not {len(objectives)}")
    _check_transformed(model)
    _check_fixed_values(model)
    compiled = _standard_form(model, objectives[0])
    program, denominator = compiled.program, compiled.denominator
    # The loss of a maximised objective is what it lacks of the perfect one.
    constant = problem.perfect_objective * (objectives[0].sense == pyo.maximize) - loss_offset
    if denominator is None:
        program = replace(program, offset=program.offset + constant)
        scale, tolerance = _objective_scale(program, problem)
    else:
        scale, tolerance = _objective_scale(program, problem)
        tolerance = max(tolerance / denominator.least, _FLOAT_ERROR * 1000 * problem.perfect_objective)
        program = denominator.linearised(program, -constant)

    undefined = [row for row, terms in program.row_products.items() if not np.isfinite(terms).all()]
    undefined += np.flatnonzero(np.isnan(program.row_lower) | np.isnan(program.row_upper)).tolist()
    for row in (*program.rows[~np.isfinite(program.coefficients)], *undefined):
        name = compiled.constraints[row].name
        raise InputError(f"the constraint {name} has an infinite or undefined coefficient")
    program = _scaled(program, scale)
    _check_bounded(program, compiled.columns, denominator)
    return compiled._replace(program=program, scale=scale, tolerance=tolerance)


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
    sizes = np.abs(program.coefficients)
    if not len(sizes) or sizes.max() <= _MAX_BIG_M * sizes.min():
        return []
    is_integer = np.repeat(program.is_integer, np.diff(program.column_starts))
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


def _standard_form(model: pyo.ConcreteModel, objective: Any) -> CompiledModel:
    """A minimisation, not yet scaled. Its goals are the objective, or a ratio's numerator and denominator."""
    numerator, *denominator = _as_ratio(objective.expr) or [objective.expr]
    goals = [int(objective.sense) * numerator, *denominator]
    # Most models are linear, and looking for products would walk each expression a second time.
    with suppress(InvalidConstraintError, InvalidExpressionError):
        return _split_form(model, objective, goals, ComponentMap())
    if denominator and denominator[0].polynomial_degree() != 1:
        raise InputError(f"the objective {objective.name} is a ratio whose denominator is nonlinear")
    rows, terms = model.component_data_objects(pyo.Constraint, active=True), ComponentMap()
    for part, body in [(objective, goals[0]), *((row, row.body) for row in rows)]:
        if body.polynomial_degree() not in (0, 1):
            terms[part] = generate_standard_repn(body)
    return _split_form(model, objective, goals, terms)


def _split_form(model: pyo.ConcreteModel, objective: Any, goals: list[Any], terms: Any) -> CompiledModel:
    """Pyomo's compiler takes only what is linear, so it gets the linear part of `terms` as objectives."""
    sets = list(model.component_data_objects(pyo.SOSConstraint, active=True))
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
        own = terms[part]
        return own.constant + sum(map(operator.mul, own.linear_coefs, own.linear_vars))

    extra, n_goals = [each for each in terms if each is not objective], len(goals)
    expressions = [linear(objective) if objective in terms else goals[0], *goals[1:], *map(linear, extra)]
    hidden = [objective, *extra, *sets, *model.component_objects(pyo.Suffix, active=True)]
    with replacing(model, hidden, "objectives", expressions):
        form = LinearStandardFormCompiler().write(model, format=StandardFormFormat.MIXED_STANDARD_FORM)

    members = [[member for member, _ in sorted(each.get_items(), key=lambda item: item[1])] for each in sets]
    pairs = [pair for each in terms.values() for pair in each.quadratic_vars]
    columns, position = form.columns, ComponentMap()
    if members or pairs:
        columns = list(ComponentSet(chain(columns, *members, *pairs)))
        position.update(zip(columns, count()))
    if not columns:
        raise InputError("the model has no free variable in its objective or constraints")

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
    costs, (lower, upper) = costs[:n_goals].toarray(), variable_bounds(columns)
    program = LinearProgram(
        cost=costs[0],
        offset=float(offsets[0]),
        lower=lower,
        upper=upper,
        is_integer=np.array([_is_integer(variable) for variable in columns]),
        row_lower=limits[0],
        row_upper=limits[1],
        column_starts=matrix.indptr.astype(np.int32),
        rows=matrix.indices.astype(np.int32),
        coefficients=matrix.data,
        cost_products=products(objective) if objective in terms else [],
        row_products={row: own for row, each in enumerate(extra, len(form.rows)) if (own := products(each))},
        ordered_sets=[
            OrderedSet(each.level, [position[variable] for variable in variables])
            for each, variables in zip(sets, members, strict=True)
            if len(variables) > each.level
        ],
        priorities=_priorities(model, columns),
    )
    denominator = _denominator(costs[1], float(offsets[1]), lower, upper) if n_goals > 1 else None
    constraints = [*(row.constraint for row in form.rows), *extra]
    return CompiledModel(program, columns, constraints, needs, denominator)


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
            (lower, upper), value = variable.bounds, variable.value
            slack = ROUNDING * max(1, abs(value))
            if (lower is not None and value < lower - slack) or (upper is not None and value > upper + slack):
                raise InfeasibleConstraintException(f"variable {variable.name} is fixed outside its bounds")


def _is_integer(variable: Any) -> bool:
    if not ((is_integer := variable.is_integer()) or variable.is_continuous()):
        raise InputError(f"the variable {variable.name} must be continuous, integer or binary")
    return is_integer


def _objective_scale(program: LinearProgram, problem: Problem) -> tuple[float, float]:
    """The scale, and the tolerance to which a proof holds. A power of ten keeps integer costs integer."""
    cost = np.append(program.cost, [each.coefficient for each in program.cost_products])
    if not (np.isfinite(cost).all() and math.isfinite(offset := program.offset)):
        raise InputError("the model's objective has an infinite or undefined coefficient")
    magnitudes = np.abs(cost[cost != 0])
    if not len(magnitudes):
        return 1.0, problem.tolerance
    # A custom objective need not be in units of row weight.
    tolerance = min(problem.tolerance, _TOLERANCE_PER_COST * magnitudes.max())
    needed = max(_SCALED_TOLERANCE / tolerance, _MIN_SCALED_COST / magnitudes.min())
    allowed = _MAX_SCALED_COST / magnitudes.max()
    scale = 10.0 ** min(math.ceil(math.log10(needed) - 1e-9), math.floor(math.log10(allowed)))
    attainable = max(0.5 * _SCALED_TOLERANCE / scale, _FLOAT_ERROR * (magnitudes.sum() + abs(offset)))
    return scale, float(max(tolerance, attainable))


def _scaled(program: LinearProgram, scale: float) -> LinearProgram:
    """Also bring each linear row of only tiny, or only huge, coefficients near 1, by a power of two."""
    smallest, largest = np.full(program.n_constraints, np.inf), np.zeros(program.n_constraints)
    np.minimum.at(smallest, program.rows, np.abs(program.coefficients))
    np.maximum.at(largest, program.rows, np.abs(program.coefficients))
    nearest_to_one = np.where(largest > 0, np.clip(1.0, smallest, largest), 1.0)
    row_scale = np.exp2(-np.floor(np.log2(nearest_to_one)))
    row_scale[list(program.row_products)] = 1
    return replace(
        program,
        cost=program.cost * scale,
        offset=program.offset * scale,
        cost_products=[Product(factor * scale, i, j) for factor, i, j in program.cost_products],
        row_lower=program.row_lower * row_scale,
        row_upper=program.row_upper * row_scale,
        coefficients=program.coefficients * row_scale[program.rows],
    )


def complete(program: LinearProgram, point: Vector, solver: Solver | None) -> Vector:
    """Fill in the NaN entries with the feasible values of least cost. With none, the point is infeasible.

    SciPy solves for them, unless the program is not linear and needs the `solver`.
    """
    is_free = np.isnan(point)
    point = np.where(is_free, 0.0, point)
    lower, upper, is_integer = program.lower[is_free], program.upper[is_free], program.is_integer[is_free]
    if solver is None:
        matrix = program.matrix()
        free_part = matrix[:, np.flatnonzero(is_free)]
        rows = np.unique(free_part.indices)
        room = np.array([program.row_lower[rows], program.row_upper[rows]]) - (matrix @ point)[rows]
        values = milp(
            program.cost[is_free],
            integrality=is_integer,
            bounds=Bounds(lower, upper),
            constraints=LinearConstraint(free_part.tocsr()[rows], *room),
            options={"time_limit": _MAX_SECONDS, "mip_rel_gap": 0},
        ).x
    else:
        # A value outside its bounds stays in the point, which is then infeasible.
        clipped = point.clip(program.lower, program.upper)
        least, most = np.where(is_free, [program.lower, program.upper], clipped)
        task = Task(replace(program, lower=least, upper=most), seconds=_MAX_SOLVER_SECONDS)
        with reporting_errors(f"the solver {solver.name}, as it evaluated boxes,"):
            run = run_here(solver, task)
        values = None if run.point is None else run.point[is_free]
    values = np.zeros(len(lower)) if values is None else values
    point[is_free] = np.clip(np.where(is_integer, np.round(values), values), lower, upper)
    return point
