"""HiGHS, through highspy's public interface."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from boxopt.solvers.contract import Availability, Capabilities, Ending, Monitor, Task
from boxopt.solvers.options import bad_value, check_option_is_safe, unknown_option

_ENDINGS: dict[str, Ending] = {
    "kOptimal": "finished",
    "kInfeasible": "infeasible",
    "kTimeLimit": "stopped",
    "kInterrupt": "stopped",
    "kIterationLimit": "solver_limit",
    "kMemoryLimit": "solver_limit",
    "kObjectiveTarget": "solver_limit",
    "kSolutionLimit": "solver_limit",
}
_UNSAFE_OPTIONS: dict[str, float | None] = {
    **dict.fromkeys(["objective_bound", "infinite_bound", "infinite_cost", "solve_relaxation"]),
    **dict.fromkeys(["user_objective_scale", "user_cost_scale", "user_bound_scale"]),
    **dict.fromkeys(["dual_feasibility_tolerance", "kkt_tolerance", "optimality_tolerance"], 1e-7),
    **dict.fromkeys(["mip_feasibility_tolerance", "primal_feasibility_tolerance"], 1e-6),
    "small_matrix_value": 1e-9,
}
_OPTIONS_IN_UNITS_OF_LOSS = ("mip_abs_gap", "objective_target")
# A polished start is seldom beaten, and general cuts seldom raise the bound, so the time goes to branching.
_POLISHED_START_OPTIONS = {
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_pool_soft_limit": 1,
    "mip_pscost_minreliable": 0,
    "mip_find_analytic_centre": False,
    # The bit for probing, which can take minutes on a ladder's long chains of implications.
    "presolve_rule_off": 1 << 15,
}


class Highs:
    """The adapter for HiGHS, the default MILP solver, which is installed with boxopt.

    The log is off; the option ``log_to_console=true`` sends it to standard error.

    Examples
    --------
    >>> from boxopt import Problem, solve
    >>> from boxopt.solvers import Highs
    >>> problem = Problem([[1], [2], [3], [4], [5]], [0, 1, 1, 0, 0])
    >>> result = solve(problem, boxes=1, solver=Highs(), warm_start="none")
    >>> print(result.solver, result.status)
    highs optimal
    """

    name = "highs"
    capabilities = Capabilities(start=True, gap=True, threads=True, seed=True)

    def availability(self) -> Availability:
        if importlib.util.find_spec("highspy") is None:
            return Availability(installed=False, remedy="run `pip install highspy`")
        from importlib import metadata  # It is slow to load, and most runs need no MILP solver.

        try:
            version = metadata.version("highspy")
        except metadata.PackageNotFoundError:
            version = None
        return Availability(installed=True, licensed=True, version=version)

    def check_options(self, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            check_option_is_safe("HiGHS", name, value, _UNSAFE_OPTIONS)
        _set_options(_quiet_highs(), {**options, "log_to_console": False, "log_file": ""})

    def run(self, task: Task, monitor: Monitor) -> Ending:
        import highspy

        highs, program = _quiet_highs(), task.program
        _configure(highs, task)
        status = highs.passModel(
            program.n_variables,
            program.n_constraints,
            program.n_nonzeros,
            int(highspy.MatrixFormat.kColwise),
            int(highspy.ObjSense.kMinimize),
            program.offset,
            program.cost,
            program.lower,
            program.upper,
            program.row_lower,
            program.row_upper,
            program.column_starts,
            program.rows,
            program.coefficients,
            program.is_integer.astype(np.int32),
        )
        if status == highspy.HighsStatus.kError:
            raise RuntimeError("it refused the model, which may have a huge or undefined coefficient")
        if task.start is not None:
            # A full vector needs no completing, so it survives the shortest time limit.
            solution = highspy.HighsSolution()
            solution.col_value = task.start.tolist()
            highs.setSolution(solution)
            monitor.used_start("sent")
        _subscribe(highs, task, monitor)
        highs.run()

        status, info = highs.getModelStatus(), highs.getInfo()
        ending = _ENDINGS.get(status.name)
        if status.name == "kUnboundedOrInfeasible" and np.isfinite(program.least_value):
            ending = "infeasible"
        if info.primal_solution_status == highspy.kSolutionStatusFeasible:
            monitor.found(np.array(highs.getSolution().col_value))
        if ending is None:
            raise RuntimeError(f"its status was {highs.modelStatusToString(status)!r}")
        if program.is_integer.any() and info.mip_node_count >= 0:
            monitor.searched(info.mip_node_count)
            monitor.proved(info.mip_dual_bound)
        elif ending == "finished":
            monitor.proved(info.objective_function_value)
        return ending


class RelaxationOnly(Highs):
    """For a solve that is wanted only for its LP bound. It gives up on any program with integers."""

    def run(self, task: Task, monitor: Monitor) -> Ending:
        return "solver_limit" if task.program.is_integer.any() else super().run(task, monitor)


def _quiet_highs() -> Any:
    import highspy

    highs = highspy.Highs()
    highs.setOptionValue("log_to_console", False)
    return highs


def _configure(highs: Any, task: Task) -> None:
    defaults = {
        "time_limit": task.seconds,
        "mip_rel_gap": task.gap,
        "mip_abs_gap": 0.0,
        "threads": task.threads,
        "random_seed": task.seed % 2**31,
    }
    if task.log_file:
        highs.setOptionValue("log_file", task.log_file)
    if task.start_is_polished and not float(task.options.get("mip_heuristic_effort", 0)):
        # An older HiGHS lacks some of these.
        defaults |= {
            name: value for name, value in _POLISHED_START_OPTIONS.items() if _has_option(highs, name)
        }
    _set_options(highs, {**defaults, **task.options})
    for name in _OPTIONS_IN_UNITS_OF_LOSS:
        highs.setOptionValue(name, highs.getOptionValue(name)[1] * task.objective_scale)


def _set_options(highs: Any, options: Mapping[str, Any]) -> None:
    """HiGHS only logs a wrong name or value, so each status is checked."""
    for name, value in options.items():
        if not _has_option(highs, name):
            raise unknown_option("HiGHS", name, dir(highs.getOptions()))
        # As text, so that a value from the command line and one from Python are read alike.
        if highs.setOptionValue(name, str(value)).name != "kOk":
            raise bad_value("HiGHS", name, value)


def _has_option(highs: Any, name: str) -> bool:
    return highs.getOptionType(name)[0].name == "kOk"


def _subscribe(highs: Any, task: Task, monitor: Monitor) -> None:
    pending_start = task.start

    def on_incumbent(event: Any) -> None:
        nonlocal pending_start
        point = np.array(event.data_out.mip_solution)
        if pending_start is not None:
            # HiGHS announces a start that it took as its first incumbent, before it has any bound.
            if np.allclose(point, pending_start) and event.data_out.mip_dual_bound == -np.inf:
                monitor.used_start("accepted")
            elif task.program.value(point) > task.program.value(pending_start) + 1e-6:
                monitor.used_start("rejected")
            pending_start = None
        monitor.found(point)

    def on_interrupt_check(event: Any) -> None:
        monitor.searched(event.data_out.mip_node_count)
        monitor.proved(event.data_out.mip_dual_bound)
        if monitor.should_stop:
            event.interrupt()

    def on_log(event: Any) -> None:
        # Presolve may map a start to another point, which is then not announced as an incumbent.
        if verdict := re.search(r"feasibility of MIP solution.*: (in)?feasible", event.message):
            monitor.used_start("rejected" if verdict[1] else "accepted")

    if task.start is not None:
        highs.cbLogging.subscribe(on_log)
    highs.cbMipImprovingSolution.subscribe(on_incumbent)
    highs.cbMipInterrupt.subscribe(on_interrupt_check)
