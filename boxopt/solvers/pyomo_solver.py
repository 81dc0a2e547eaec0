"""Any other solver that Pyomo knows by name. Only what Pyomo itself offers for it can be promised."""

from __future__ import annotations

import io
import logging
import math
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from boxopt.solvers.contract import (
    SOLVER_TOLERANCE,
    Availability,
    Capabilities,
    Ending,
    LinearProgram,
    Monitor,
    Product,
    Task,
)

# The point comes only with the solver's return, so it is asked to stop this much early.
_RETURN_SHARE, _MAX_RETURN_SECONDS = 0.15, 3.0
# These older interfaces take `timelimit=` and ignore it.
_TIME_LIMIT_OPTIONS = {"gurobi_direct": "TimeLimit", "gurobi_persistent": "TimeLimit"}
_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(["optimal", "globallyOptimal"], "finished"),
    **dict.fromkeys(["maxTimeLimit", "userInterrupt"], "stopped"),
    **dict.fromkeys(["feasible", "locallyOptimal", "maxIterations", "maxEvaluations"], "solver_limit"),
}


def is_pyomo_solver(name: str) -> bool:
    """Pyomo runs a program that it does not know through the AMPL interface."""
    return name in pyo.SolverFactory or shutil.which(name) is not None


class PyomoSolver:
    """The adapter for a solver that has no adapter of its own, through Pyomo's `SolverFactory`."""

    grace_seconds = 1.0

    def __init__(self, name: str) -> None:
        self.name = name
        remedy = "install it where Pyomo can find it, or see `boxopt solvers` for the others"
        self._availability = Availability(installed=False, remedy=remedy)
        self.capabilities = Capabilities()
        # Interfaces fail, and log, in many ways when their solver is absent. Some print when made or freed.
        silence = LoggingIntercept(module="pyomo", level=logging.CRITICAL)
        with silence, redirect_stdout(io.StringIO()), suppress(Exception):
            self._describe(pyo.SolverFactory(name))

    def _describe(self, interface: Any) -> None:
        if not interface.available(exception_flag=False):
            return
        config = getattr(interface, "config", ())
        self._gap_setting = next((key for key in ("rel_gap", "mip_gap") if key in config), None)
        takes_start, version = False, None
        with suppress(Exception):
            takes_start = bool(interface.warm_start_capable())
        with suppress(Exception):
            version = ".".join(map(str, interface.version()))
        declares = getattr(interface, "has_capability", lambda _: False)
        self.capabilities = Capabilities(
            takes_start,
            self._gap_setting is not None,
            "threads" in config,
            sos=bool(declares("sos1") and declares("sos2")),
            quadratic=bool(declares("quadratic_objective") and declares("quadratic_constraint")),
        )
        caveat = (
            f"The solver {self.name} runs through Pyomo's own interface: its options are not checked, it "
            "reports only when it returns, and its bound is as Pyomo gives it."
        )
        self._availability = Availability(installed=True, version=version, caveat=caveat)

    def availability(self) -> Availability:
        return self._availability

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Pyomo has no list of a solver's options."""

    def run(self, task: Task, monitor: Monitor) -> Ending:
        stop_at = time.monotonic() + task.seconds - min(_RETURN_SHARE * task.seconds, _MAX_RETURN_SECONDS)
        model = _as_pyomo(task.program)
        interface = pyo.SolverFactory(self.name)
        arguments: dict[str, Any] = {"load_solutions": False}
        if task.start is not None:
            for variable, value in zip(model.x.values(), task.start.tolist(), strict=True):
                variable.set_value(value, skip_validation=True)
            arguments["warmstart"] = True
            monitor.used_start("sent")
        if self._gap_setting:
            interface.config[self._gap_setting] = task.gap
        if self.capabilities.threads:
            interface.config["threads"] = task.threads
        if hasattr(interface, "set_instance"):
            interface.set_instance(model)
        if math.isfinite(task.seconds):
            seconds = max(0.1, stop_at - time.monotonic())
            # Several interfaces take only whole seconds.
            arguments["timelimit"] = int(seconds) or seconds
            if self.name in _TIME_LIMIT_OPTIONS:
                interface.options[_TIME_LIMIT_OPTIONS[self.name]] = seconds
        for name, value in task.options.items():
            interface.options[name] = _parse_value(value)
        return _report_results(interface.solve(model, **arguments), model, task, monitor)


def _parse_value(value: Any) -> Any:
    """Text from the command line, as the number or truth value that a library would want."""
    if not isinstance(value, str):
        return value
    for kind in (int, float):
        with suppress(ValueError):
            return kind(value)
    return {"true": True, "false": False}.get(value.lower(), value)


def _as_pyomo(program: LinearProgram) -> pyo.ConcreteModel:
    def finite_bounds(lower: Any, upper: Any) -> list[float | None]:
        return [float(bound) if math.isfinite(bound) else None for bound in (lower, upper)]

    def linear(columns: Any, coefficients: Any) -> Any:
        terms = zip(coefficients.tolist(), columns.tolist(), strict=True)
        return LinearExpression([MonomialTermExpression((factor, model.x[j])) for factor, j in terms])

    def quadratic(products: Sequence[Product]) -> Any:
        return sum(factor * model.x[i] * model.x[j] for factor, i, j in products)

    model = pyo.ConcreteModel()
    model.x = pyo.Var(
        range(program.n_variables),
        within=lambda _, j: pyo.Integers if program.is_integer[j] else pyo.Reals,
        bounds=lambda _, j: tuple(finite_bounds(program.lower[j], program.upper[j])),
    )
    # Some interfaces leave a constant out of the bound.
    model.one = pyo.Var(bounds=(1, 1), initialize=1)
    with_cost = np.flatnonzero(program.cost)
    cost = linear(with_cost, program.cost[with_cost]) + quadratic(program.cost_products)
    model.cost = pyo.Objective(expr=cost + program.offset * model.one)
    for number, (level, columns) in enumerate(program.ordered_sets):
        model.add_component(f"set{number}", pyo.SOSConstraint(var=model.x, index=columns, sos=level))
    model.rows = pyo.ConstraintList()
    matrix = program.matrix().tocsr()
    for i in range(program.n_constraints):
        span = slice(matrix.indptr[i], matrix.indptr[i + 1])
        body = linear(matrix.indices[span], matrix.data[span]) + quadratic(program.row_products.get(i, ()))
        lower, upper = finite_bounds(program.row_lower[i], program.row_upper[i])
        model.rows.add(body == lower if lower == upper else (lower, body, upper))
    return model


def _report_results(results: Any, model: pyo.ConcreteModel, task: Task, monitor: Monitor) -> Ending:
    """Report the point and the bound. The status "optimal" is no proof, as solvers also give it at a gap."""
    program, condition = task.program, str(results.solver.termination_condition)
    is_bounded = np.isfinite(program.least_value)
    if condition == "infeasible" or (condition == "infeasibleOrUnbounded" and is_bounded):
        return "infeasible"
    is_feasible = False
    if len(results.solution):
        results.solver.status = pyo.SolverStatus.ok  # Any other makes Pyomo warn, or refuse to load.
        model.solutions.load_from(results)
        values = np.array([variable.value or 0.0 for variable in model.x.values()], dtype=np.float64)
        point = np.clip(values, program.lower, program.upper)
        if is_feasible := program.is_feasible(point, SOLVER_TOLERANCE):
            monitor.found(point)
    if condition not in _ENDINGS:
        raise RuntimeError(f"its status was {condition!r}")
    if _ENDINGS[condition] == "finished" and not is_feasible:
        raise RuntimeError("its point is fractional or infeasible; it may not be a solver for integers")
    with suppress(TypeError, ValueError):
        monitor.proved(float(results.problem.lower_bound))
    return _ENDINGS[condition]
