"""What boxopt asks of a solver. An adapter only translates: boxopt keeps the time and checks the answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from boxopt.solvers.program import LinearProgram, Vector

Ending = Literal["finished", "infeasible", "stopped", "solver_limit"]
"""Why a run ended, as `Solver.run` returns it.

``"finished"``
    The gap that was asked for was reached.
``"infeasible"``
    No point is feasible.
``"stopped"``
    The time ran out, or `Monitor.should_stop` was set.
``"solver_limit"``
    A limit of the solver's own was met, such as a number of nodes.

Examples
--------
>>> from typing import get_args
>>> from boxopt.solvers import Ending
>>> get_args(Ending)
('finished', 'infeasible', 'stopped', 'solver_limit')
"""

StartStatus = Literal["accepted", "cutoff", "rejected", "sent"]
"""The solver took the start; only its value was used; the solver refused it; or the solver did not say."""


@dataclass(frozen=True)
class Capabilities:
    """The parts of a `Task` that a solver honours. The user is told when one that was asked for is not.

    Parameters
    ----------
    start : bool, default False
        It uses a warm start.
    gap : bool, default False
        It stops at a relative gap.
    threads : bool, default False
        It takes a number of threads.
    seed : bool, default False
        It takes a random seed.
    priorities : bool, default False
        It takes branching priorities.
    sos, quadratic : bool, default False
        It takes SOS constraints, or quadratic terms. A model that has them is otherwise refused.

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
    installed : bool
        Whether its library or program was found.
    licensed : bool, optional
        Whether it has a valid licence.
    version : str, optional
        The solver's version.
    remedy : str, optional
        How to install or license it, or how to lift `size_limit`.
    size_limit : int, optional
        The most variables, and the most constraints, that the licence allows.
    caveat : str, optional
        A sentence that becomes a note of every solve.

    Examples
    --------
    >>> from boxopt.solvers import Availability
    >>> Availability(installed=True, version="1.0").usable
    True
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


@dataclass(frozen=True, eq=False)
class Task:
    """One run of a solver: the program, and the settings for it.

    Parameters
    ----------
    program : LinearProgram
        What to minimise.
    start : ndarray of shape (n_variables,), optional
        A feasible value for every variable.
    seconds : float, default inf
        The time limit.
    gap : float, default 0
        The gap to stop at, relative to the incumbent's value with the offset included.
    threads : int, default 1
        The number of threads to use.
    seed : int, default 0
        The random seed.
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
    >>> import numpy as np
    >>> from boxopt.solvers import LinearProgram, Task
    >>> program = LinearProgram(
    ...     cost=np.array([-3.0, -2.0]),
    ...     offset=0.0,
    ...     lower=np.zeros(2),
    ...     upper=np.ones(2),
    ...     is_integer=np.array([True, True]),
    ...     row_lower=np.array([-np.inf]),
    ...     row_upper=np.array([1.0]),
    ...     column_starts=np.array([0, 1, 2], dtype=np.int32),
    ...     rows=np.array([0, 0], dtype=np.int32),
    ...     coefficients=np.ones(2),
    ... )
    >>> task = Task(program, start=np.array([0.0, 1.0]), seconds=10)
    >>> task.program.value(task.start)
    -2.0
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
        """Report a feasible point.

        Parameters
        ----------
        point : ndarray of shape (n_variables,)
            A value for every variable.
        """

    def proved(self, bound: float) -> None:
        """Report a lower bound. The status `optimal` rests on this alone.

        Parameters
        ----------
        bound : float
            No feasible point has a lower value, with the offset included.
        """

    def searched(self, nodes: int) -> None:
        """Report the size of the search.

        Parameters
        ----------
        nodes : int
            The number of branch-and-bound nodes so far.
        """

    def used_start(self, fate: StartStatus) -> None:
        """Report what became of the start, by the solver's own evidence. Without this call it is unused.

        Parameters
        ----------
        fate : {"accepted", "cutoff", "rejected", "sent"}
            The solver took the start, used only its value, refused it, or did not say.
        """


@runtime_checkable
class Solver(Protocol):
    """An adapter for one solver.

    The instance is pickled, and `check_options` and `run` are called in a process of their own, so import
    the solver's library inside them. Files made with `tempfile` there are removed afterwards, and programs
    started there are ended. Let a long native call release the GIL, so that `should_stop` can change.
    A solver that gives its point only as it ends may set `grace_seconds`, its time to do so after a stop.

    Attributes
    ----------
    name : str
        Its name in reports, and of its table in a profile.
    capabilities : Capabilities
        The settings that it honours.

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
        """Find out whether the solver can run on this machine.

        Returns
        -------
        Availability
            Its version, or what the user must do to get it.
        """

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Check the user's options, before any time is spent on a solve.

        Parameters
        ----------
        options : mapping
            Values by the option's name. Those from the command line are text.

        Raises
        ------
        InputError
            For a name or value that the solver does not take.
        """

    def run(self, task: Task, monitor: Monitor) -> Ending:
        """Solve, and give the last point and bound to `monitor` before returning.

        Parameters
        ----------
        task : Task
            The program and the settings.
        monitor : Monitor
            Where to report progress.

        Returns
        -------
        {"finished", "infeasible", "stopped", "solver_limit"}
            Why the run ended; see `Ending`.

        Raises
        ------
        BoxoptError
            For what the user must put right, such as a licence limit. It ends the solve. After any other
            exception the solve still returns the best model so far, with a note.
        """
