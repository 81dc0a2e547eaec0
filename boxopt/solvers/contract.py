"""What boxopt asks of a solver. An adapter only translates: boxopt keeps the time and checks the answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

# Loose enough for any solver's own tolerances. The boxes that a point gives are then checked strictly.
SOLVER_TOLERANCE = 1e-4

Ending = Literal["finished", "infeasible", "stopped", "solver_limit"]
"""Why a run ended, as `Solver.run` returns it.

It reached the gap that was asked for; no point is feasible; the time ran out, or `Monitor.should_stop` was
set; or it met a limit of the solver's own, such as a number of nodes.

Examples
--------
>>> from typing import get_args
>>> from boxopt.solvers import Ending
>>> get_args(Ending)
('finished', 'infeasible', 'stopped', 'solver_limit')
"""

StartStatus = Literal["accepted", "cutoff", "rejected", "sent"]


@dataclass(frozen=True)
class Capabilities:
    """The parts of a `Task` that a solver honours. The user is told when one that was asked for is not.

    They are a warm start, a relative gap, threads, a seed, branching priorities, SOS constraints and
    quadratic terms. A model with either of the last two is refused unless the solver declares them.

    Examples
    --------
    >>> from boxopt.solvers import Capabilities
    >>> Capabilities(start=True, gap=True).threads
    False
    """

    start: bool = False
    gap: bool = False
    threads: bool = False
    seed: bool = False
    priorities: bool = False
    sos: bool = False
    quadratic: bool = False


@dataclass(frozen=True)
class Availability:
    """Whether a solver can run on this machine. None stands for unknown.

    Parameters
    ----------
    remedy : str, optional
        How to install or license it, or how to lift `size_limit`.
    size_limit : int, optional
        The most variables, and the most constraints, that the licence allows.
    caveat : str, optional
        A sentence that becomes a note of every solve.

    Examples
    --------
    >>> from boxopt.solvers import Availability
    >>> Availability(installed=True, licensed=False, remedy="renew the licence").usable
    False
    """

    installed: bool
    licensed: bool | None = None
    version: str | None = None
    remedy: str | None = None
    size_limit: int | None = None
    caveat: str | None = None

    @property
    def usable(self) -> bool:
        """Whether it is installed, and not known to lack a licence."""
        return self.installed and self.licensed is not False


class Product(NamedTuple):
    coefficient: float
    first: int
    second: int


class OrderedSet(NamedTuple):
    level: int
    columns: list[int]


@dataclass(frozen=True, eq=False)
class LinearProgram:
    """A mixed-integer linear program, as the arrays that a solver is given.

    It minimises ``cost @ x + offset`` where ``row_lower ≤ A @ x ≤ row_upper`` and ``lower ≤ x ≤ upper``.
    `is_integer` marks the integer variables, an absent bound is infinite, and A is in compressed columns.
    It has quadratic terms or SOS constraints only if the solver's `Capabilities` declare them.

    Parameters
    ----------
    column_starts : ndarray of int32 of shape (n_variables + 1,)
        Column j has the nonzeros from ``column_starts[j]`` up to ``column_starts[j + 1]``.
    rows, coefficients : ndarray of shape (n_nonzeros,)
        The row and the value of each nonzero.
    cost_products : sequence of (coefficient, first, second), optional
        The objective's quadratic terms, each ``coefficient * x[first] * x[second]``.
    row_products : mapping, optional
        The same for each constraint that has any, by its row.
    ordered_sets : sequence of (level, columns), optional
        SOS constraints. At most `level` of the columns, 1 or 2, are nonzero, and those are neighbours.
    priorities : ndarray of int of shape (n_variables,), optional
        A variable with a higher priority is branched on sooner.

    Examples
    --------
    >>> from scipy.optimize import milp
    >>> from boxopt.solvers import LinearProgram
    >>> def lp_bound(program: LinearProgram):
    ...     rows = program.matrix(), program.row_lower, program.row_upper
    ...     answer = milp(program.cost, bounds=(program.lower, program.upper), constraints=rows)
    ...     return program.value(answer.x)
    """

    cost: Vector
    offset: float
    lower: Vector
    upper: Vector
    is_integer: NDArray[np.bool_]
    row_lower: Vector
    row_upper: Vector
    column_starts: NDArray[np.int32]
    rows: NDArray[np.int32]
    coefficients: Vector
    cost_products: Sequence[Product] = ()
    row_products: Mapping[int, Sequence[Product]] = field(default_factory=dict)
    ordered_sets: Sequence[OrderedSet] = ()
    priorities: NDArray[np.int_] | None = None

    @property
    def is_linear(self) -> bool:
        """Whether it has neither quadratic terms nor SOS constraints."""
        return not (self.cost_products or self.row_products or self.ordered_sets)

    @property
    def n_variables(self) -> int:
        """The number of columns."""
        return len(self.cost)

    @property
    def n_constraints(self) -> int:
        """The number of rows."""
        return len(self.row_lower)

    @property
    def n_nonzeros(self) -> int:
        """The number of entries stored in the matrix."""
        return len(self.coefficients)

    @property
    def least_value(self) -> float:
        """The least objective value within the variables' bounds alone, which may be minus infinity."""
        has_cost = self.cost != 0
        cheapest = np.where(self.cost > 0, self.lower, self.upper)
        products = sum(
            min(
                factor * one * other if one and other else 0.0
                for one in (self.lower[i], self.upper[i])
                for other in (self.lower[j], self.upper[j])
            )
            for factor, i, j in self.cost_products
        )
        return float(self.cost[has_cost] @ cheapest[has_cost] + products + self.offset)

    def matrix(self) -> Any:
        """Return the matrix A, as a ``scipy.sparse.csc_array``."""
        from scipy.sparse import csc_array

        shape = (self.n_constraints, self.n_variables)
        return csc_array((self.coefficients, self.rows, self.column_starts), shape=shape)

    def value(self, point: Vector) -> float:
        """Return the objective's value at this point, with the offset."""
        return float(self.cost @ point + sum(_values(self.cost_products, point)) + self.offset)

    def is_feasible(self, point: Vector, tolerance: float) -> bool:
        """Whether the point meets every bound, constraint and integrality condition.

        The tolerance is absolute for a variable, and relative to the size of its terms for a constraint.
        """
        if point.shape != self.cost.shape or not np.isfinite(point).all():
            return False
        integers = point[self.is_integer]
        if (np.abs(integers - np.round(integers)) > tolerance).any():
            return False
        if ((point < self.lower - tolerance) | (point > self.upper + tolerance)).any():
            return False
        for level, columns in self.ordered_sets:
            nonzero = np.flatnonzero(np.abs(point[columns]) > tolerance)
            if len(nonzero) and nonzero[-1] - nonzero[0] >= level:
                return False
        terms = self.coefficients * np.repeat(point, np.diff(self.column_starts))
        activity, size = (
            np.bincount(self.rows, each, self.n_constraints).astype(np.float64)
            for each in (terms, np.abs(terms))
        )
        for row, products in self.row_products.items():
            values = _values(products, point)
            activity[row] += sum(values)
            size[row] += sum(map(abs, values))
        slack = tolerance * np.maximum(1, size)
        return bool(((activity >= self.row_lower - slack) & (activity <= self.row_upper + slack)).all())


def _values(products: Sequence[Product], point: Vector) -> list[float]:
    return [factor * point[i] * point[j] for factor, i, j in products]


@dataclass(frozen=True, eq=False)
class Task:
    """One run of a solver: the program to minimise, and the time limit, threads, seed and other settings.

    Parameters
    ----------
    start : ndarray of shape (n_variables,), optional
        A feasible value for every variable.
    gap : float, default 0
        The gap to stop at, relative to the incumbent's value with the offset included.
    options : mapping, optional
        The user's options for the solver, which override the other settings.
    objective_scale : float, default 1
        The program's objective is the loss times this, chosen to suit absolute tolerances near 1e-6.
    start_is_polished : bool, default False
        A polished start is nearly always optimal, so a solver given one may spend its time on the proof.
    log_file : str, optional
        A file to which the solver's own log is appended.

    Examples
    --------
    >>> from boxopt.solvers import Task
    >>> def options_for_scipy(task: Task):
    ...     return {"time_limit": task.seconds, "mip_rel_gap": task.gap}
    """

    program: LinearProgram
    start: Vector | None = None
    seconds: float = float("inf")
    gap: float = 0.0
    threads: int = 1
    seed: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)
    objective_scale: float = 1.0
    start_is_polished: bool = False
    log_file: str | None = None


class Monitor(Protocol):
    """Receives a solver's progress. boxopt passes one to `Solver.run`.

    An adapter reports each point and bound as soon as it has them, since its process may be killed at any
    moment.

    Examples
    --------
    An adapter that reports its start and the trivial bound, and then gives up:

    >>> from boxopt import Problem, solve
    >>> from boxopt.solvers import Highs
    >>> class KeepsTheStart(Highs):
    ...     def run(self, task, monitor):
    ...         monitor.used_start("accepted")
    ...         monitor.found(task.start)
    ...         monitor.proved(task.program.least_value)
    ...         monitor.searched(0)
    ...         return "solver_limit"
    >>> problem = Problem([[1], [2], [3], [4], [5]], [0, 1, 0, 1, 0])
    >>> report = solve(problem, boxes=1, solver=KeepsTheStart(), warm_start="fast").solver_report
    >>> print(report.start, report.nodes)
    accepted 0
    """

    @property
    def should_stop(self) -> bool:
        """Set at the deadline and by Ctrl-C. The process is killed a moment later."""

    def found(self, point: Vector) -> None:
        """Report a feasible point, with a value for every variable."""

    def proved(self, bound: float) -> None:
        """Report a lower bound, with the offset included. The status `optimal` rests on this alone."""

    def searched(self, nodes: int) -> None:
        """Report the number of branch-and-bound nodes so far."""

    def used_start(self, fate: StartStatus) -> None:
        """Report what became of the start, by the solver's own evidence. Without this call it is unused.

        It is "accepted", "rejected", "cutoff" if only its value was used, or "sent" if the solver is silent.
        """


@runtime_checkable
class Solver(Protocol):
    """An adapter for one solver. Its `name` is that in reports, and of its table in a profile.

    The instance is pickled, and `check_options` and `run` are called in a process of their own, so import
    the solver's library inside them. Files made with `tempfile` there are removed afterwards, and programs
    started there are ended. Let a long native call release the GIL, so that `should_stop` can change.
    A solver that gives its point only as it ends may set `grace_seconds`, its time to do so after a stop.

    Examples
    --------
    An adapter for SciPy's MILP solver:

    >>> from boxopt import InputError, Problem, solve
    >>> from boxopt.solvers import Availability, Capabilities
    >>> class Scipy:
    ...     name = "scipy"
    ...     capabilities = Capabilities(gap=True)
    ...
    ...     def availability(self):
    ...         return Availability(installed=True)
    ...
    ...     def check_options(self, options):
    ...         if options:
    ...             raise InputError("scipy takes no options")
    ...
    ...     def run(self, task, monitor):
    ...         from scipy.optimize import milp
    ...
    ...         program = task.program
    ...         answer = milp(
    ...             program.cost,
    ...             integrality=program.is_integer,
    ...             bounds=(program.lower, program.upper),
    ...             constraints=(program.matrix(), program.row_lower, program.row_upper),
    ...             options={"time_limit": task.seconds, "mip_rel_gap": task.gap},
    ...         )
    ...         if answer.x is not None:
    ...             monitor.found(answer.x)
    ...             monitor.proved(answer.mip_dual_bound + program.offset)
    ...         return {0: "finished", 1: "stopped", 2: "infeasible"}[answer.status]
    >>> problem = Problem([[1], [2], [3], [4], [5]], [0, 1, 0, 1, 0])
    >>> result = solve(problem, boxes=1, solver=Scipy(), warm_start="none")
    >>> print(result.solver, result.status)
    scipy optimal
    """

    name: str
    capabilities: Capabilities

    def availability(self) -> Availability:
        """Return the solver's version, or what the user must do to get it."""

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Raise `InputError` for a wrong name or value. Values from the command line are text."""

    def run(self, task: Task, monitor: Monitor) -> Ending:
        """Solve, and give the last point and bound to `monitor` before returning the `Ending`.

        Raise `BoxoptError` for what the user must put right, such as a licence limit. After any other
        exception the solve still returns the best model so far, with a note.
        """
