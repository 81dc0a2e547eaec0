"""What boxopt asks of a solver. An adapter only translates: boxopt keeps the time and checks the answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from boxopt.solvers.program import LinearProgram, Vector

Ending = Literal["finished", "infeasible", "stopped", "solver_limit"]
"""Why a run ended: the gap asked for was reached; no point is feasible; the time ran out or
`Monitor.should_stop` was set; or a limit of the solver's own, such as a count of nodes, was met."""

StartFate = Literal["accepted", "cutoff", "rejected", "sent"]
"""The solver took the start; only its value was used; the solver refused it; or the solver did not say."""


@dataclass(frozen=True)
class Capabilities:
    """The parts of a `Task` that a solver honours. The user is told when one that was asked for is not."""

    start: bool = False
    gap: bool = False
    threads: bool = False
    seed: bool = False


@dataclass(frozen=True)
class Availability:
    """Whether a solver can run here, and if not, the `remedy`. None is unknown.

    `size_limit` is the most variables, and the most constraints, that the licence allows; `remedy` then says
    how to lift it. `caveat` is a sentence that becomes a note of every solve.
    """

    installed: bool
    licensed: bool | None = None
    version: str | None = None
    remedy: str | None = None
    size_limit: int | None = None
    caveat: str | None = None

    @property
    def usable(self) -> bool:
        return self.installed and self.licensed is not False


@dataclass(frozen=True, eq=False)
class Task:
    """One run of a solver.

    The program's objective is the loss times `objective_scale`, chosen to suit absolute tolerances near
    1e-6. `start` is a feasible value for every variable. `gap` is relative to the incumbent's value,
    offset included. `seconds` may be infinite. `options` are the user's own, and override the rest.
    A polished start is nearly always optimal, so a solver given one may spend its time on the proof.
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


class Monitor(Protocol):
    """Where a solver tells what it knows, as soon as it does: its process may be ended at any moment."""

    @property
    def should_stop(self) -> bool:
        """Set at the deadline and by Ctrl-C. The process is killed a moment later."""

    def found(self, point: Vector) -> None:
        """A feasible value for every variable."""

    def proved(self, bound: float) -> None:
        """No feasible point has a lower value, offset included. `optimal` rests on this alone."""

    def searched(self, nodes: int) -> None:
        """The count of nodes so far."""

    def used_start(self, fate: StartFate) -> None:
        """What became of the start, by the solver's own evidence. Without this call it counts as unused."""


@runtime_checkable
class Solver(Protocol):
    """An adapter for one solver.

    The instance is pickled, and `check_options` and `run` are called in a process of their own, so import
    the solver's library inside them. Files made with `tempfile` there are removed afterwards, and programs
    started there are ended. Let a long native call release the GIL, so that `should_stop` can change.
    A solver that gives its point only as it ends may set `grace_seconds`, its time to do so after a stop.
    """

    name: str
    capabilities: Capabilities

    def availability(self) -> Availability: ...

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Raise `InputError` for a name or value that the solver does not take."""

    def run(self, task: Task, monitor: Monitor) -> Ending:
        """Solve, and give the last point and bound to `monitor` before returning.

        Raise `BoxoptError` for what the user must put right, such as a licence limit: it ends the solve.
        After any other exception the solve still returns the best model so far, with a note.
        """
