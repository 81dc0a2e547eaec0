"""Gurobi, through gurobipy's matrix interface."""

from __future__ import annotations

import importlib.util
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from boxopt.errors import BoxoptError, InputError
from boxopt.solvers.contract import Availability, Capabilities, Ending, LinearProgram, Monitor, Product, Task
from boxopt.solvers.options import as_number, check_option_is_safe, unknown_option

_FREE_LICENCE_SIZE = 2000
_LICENCE_REMEDY = "point GRB_LICENSE_FILE at a full licence, or use the solver highs"
_UNSAFE_OPTIONS: dict[str, float | None] = {
    **dict.fromkeys(["Cutoff", "ObjScale"]),
    **dict.fromkeys(["OptimalityTol", "FeasibilityTol", "BarQCPConvTol"], 1e-6),
    "BarConvTol": 1e-8,
    "IntFeasTol": 1e-5,
}
_OPTIONS_IN_UNITS_OF_LOSS = ("MIPGapAbs", "BestObjStop", "BestBdStop")
_ENDINGS: dict[str, Ending] = {
    "OPTIMAL": "finished",
    "INFEASIBLE": "infeasible",
    "TIME_LIMIT": "stopped",
    "INTERRUPTED": "stopped",
    **dict.fromkeys(["NODE_LIMIT", "ITERATION_LIMIT", "SOLUTION_LIMIT"], "solver_limit"),
    **dict.fromkeys(["USER_OBJ_LIMIT", "WORK_LIMIT", "MEM_LIMIT"], "solver_limit"),
}


class Gurobi:
    """The adapter for Gurobi, which needs the gurobipy package and a licence.

    The licence that comes with gurobipy allows 2,000 variables and 2,000 constraints, or 200 variables
    with quadratic terms. The log is off; the option ``LogToConsole=1`` sends it to standard error.

    Examples
    --------
    >>> from boxopt.solvers import Gurobi
    >>> Gurobi().capabilities.sos
    True
    """

    name = "gurobi"
    capabilities = Capabilities(
        start=True, gap=True, threads=True, seed=True, priorities=True, sos=True, quadratic=True
    )

    def availability(self) -> Availability:
        if importlib.util.find_spec("gurobipy") is None:
            return Availability(installed=False, remedy="run `pip install gurobipy`")
        import gurobipy

        version = ".".join(map(str, gurobipy.gurobi.version()))
        try:
            # Only a solve shows whether the licence limits the size.
            with _quiet_model() as model:
                model.addVars(_FREE_LICENCE_SIZE + 1)
                model.optimize()
        except gurobipy.GurobiError as error:
            if error.errno == gurobipy.GRB.Error.SIZE_LIMIT_EXCEEDED:
                return Availability(True, True, version, _LICENCE_REMEDY, size_limit=_FREE_LICENCE_SIZE)
            return Availability(True, False, version, f"{' '.join(str(error).split())}; {_LICENCE_REMEDY}")
        return Availability(installed=True, licensed=True, version=version)

    def check_options(self, options: Mapping[str, Any]) -> None:
        if options:
            with _quiet_model() as model:
                _parse_options(model, options)

    def run(self, task: Task, monitor: Monitor) -> Ending:
        import gurobipy

        try:
            with _quiet_model() as model:
                return _solve(model, task, monitor)
        except gurobipy.GurobiError as error:
            if error.errno in (gurobipy.GRB.Error.SIZE_LIMIT_EXCEEDED, gurobipy.GRB.Error.NO_LICENSE):
                raise BoxoptError(f"Gurobi's licence does not cover this model: {_LICENCE_REMEDY}") from error
            raise


@contextmanager
def _quiet_model() -> Iterator[Any]:
    import gurobipy

    with gurobipy.Env(params={"OutputFlag": 0}) as environment, gurobipy.Model(env=environment) as model:
        yield model


def _parse_options(model: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options in Gurobi's spelling and types. It only warns of a wrong name, and clips a wrong value."""
    import gurobipy

    known = {name.lower(): name for name in dir(gurobipy.GRB.Param) if not name.startswith("_")}
    parsed = {}
    for given, value in options.items():
        name = known.get(given.lower().replace("_", ""))
        if name is None:
            raise unknown_option("Gurobi", given, known.values())
        check_option_is_safe("Gurobi", name, value, _UNSAFE_OPTIONS)
        _, kind, _, least, most, _ = model.getParamInfo(name)
        is_text, is_whole = kind is str, kind is int
        parsed[name] = kind(value if is_text else as_number("Gurobi", name, value, least, most, is_whole))
    return parsed


def _solve(model: Any, task: Task, monitor: Monitor) -> Ending:
    from gurobipy import GRB

    ends = time.monotonic() + task.seconds
    x = _load_program(model, task.program)
    if task.start is not None:
        x.Start = task.start
    settings = {
        "TimeLimit": max(0.0, ends - time.monotonic()),
        "MIPGap": task.gap,
        "MIPGapAbs": 0.0,
        "Threads": min(task.threads, 1024),
        "Seed": task.seed % GRB.MAXINT,
        "LogToConsole": 0,
        # The log is the only evidence of what became of the start.
        "OutputFlag": 1,
        # Otherwise it may not tell an unbounded model from an infeasible one.
        "DualReductions": int(np.isfinite(task.program.least_value)),
        **({"LogFile": task.log_file} if task.log_file else {}),
        **_parse_options(model, task.options),
    }
    for name, value in settings.items():
        model.setParam(name, value * task.objective_scale if name in _OPTIONS_IN_UNITS_OF_LOSS else value)
    model.optimize(partial(_on_event, x, monitor))

    ending = next((ending for name, ending in _ENDINGS.items() if model.Status == getattr(GRB, name)), None)
    if model.Status == GRB.INF_OR_UNBD and np.isfinite(task.program.least_value):
        ending = "infeasible"
    # It may give up on a nonconvex model that is unbounded, and not say why.
    is_runaway = model.Status == GRB.SUBOPTIMAL and task.program.least_value == -np.inf
    if model.Status == GRB.UNBOUNDED or (is_runaway and model.ObjBound <= -GRB.INFINITY):
        raise InputError("the objective is unbounded; give the variables that were added bounds")
    if model.SolCount:
        monitor.found(x.X)
    if ending is None:
        raise RuntimeError(f"its status was {model.Status}")
    if model.IsMIP and ending != "infeasible":
        monitor.searched(int(model.NodeCount))
        monitor.proved(model.ObjBound)
    elif ending == "finished":
        monitor.proved(model.ObjVal)
    return ending


def _load_program(model: Any, program: LinearProgram) -> Any:
    from gurobipy import QuadExpr

    def quadratic(products: Sequence[Product]) -> Any:
        return sum((factor * x[i].item() * x[j].item() for factor, i, j in products), QuadExpr())

    kinds = np.where(program.is_integer, "I", "C")
    x = model.addMVar(program.n_variables, program.lower, program.upper, program.cost, kinds)
    model.ObjCon = program.offset
    if program.cost_products:
        model.update()
        model.setObjective(model.getObjective() + quadratic(program.cost_products))
    if program.priorities is not None:
        x.BranchPriority = program.priorities
    for level, columns in program.ordered_sets:
        model.addSOS(level, x[columns].tolist(), list(range(len(columns))))
    matrix, lower, upper = program.matrix().tocsr(), program.row_lower, program.row_upper
    for sense, limit in (("=", lower), (">", lower), ("<", upper)):
        rows = np.flatnonzero(np.isfinite(limit) & ((lower == upper) == (sense == "=")))
        for row in program.row_products.keys() & rows.tolist():
            linear = (matrix[[row]] @ x).item()
            model.addQConstr(quadratic(program.row_products[row]) + linear, sense, limit[row])
        if len(rows := np.setdiff1d(rows, list(program.row_products))):
            model.addMConstr(matrix[rows], x, sense, limit[rows])
    return x


def _on_event(x: Any, monitor: Monitor, model: Any, where: int) -> None:
    from gurobipy import GRB

    codes = GRB.Callback
    if where == codes.MIPSOL:
        monitor.found(model.cbGetSolution(x))
    elif where == codes.MIP:
        monitor.searched(int(model.cbGet(codes.MIP_NODCNT)))
        if abs(bound := model.cbGet(codes.MIP_OBJBND)) < GRB.INFINITY:
            monitor.proved(bound)
    elif where == codes.MESSAGE:
        line = model.cbGet(codes.MSG_STRING)
        if line.startswith(("Loaded user MIP start", "User MIP start produced solution")):
            monitor.used_start("accepted")
        elif line.startswith("User MIP start did not produce"):
            monitor.used_start("rejected")
    if monitor.should_stop:
        model.terminate()
