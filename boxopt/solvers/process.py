"""A solver in a process of its own, because a solver's time limit is not a deadline."""

from __future__ import annotations

import importlib.machinery
import math
import pickle
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

import cloudpickle
import numpy as np

from boxopt.errors import BoxoptError, InputError
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.processes import Channel, ChildProcess, describe_error, describe_exit
from boxopt.solvers.contract import Ending, Solver, StartStatus, Task, Vector

# How long a solver has to stop by itself. What it found has arrived already, so little is lost after that.
GRACE_SECONDS = 0.3
_POLL_SECONDS = 0.05


@dataclass
class RunState:
    """What the solver has reported so far. None is unknown. `failure` says how it died, if it did."""

    point: Vector | None = None
    bound: float | None = None
    root_bound: float | None = None
    nodes: int | None = None
    start: str | None = None
    ending: Ending | None = None
    failure: str | None = None
    options_are_checked: bool = False
    started_at: float | None = None
    reported_at: float = 0.0

    @property
    def is_over(self) -> bool:
        return self.ending is not None or self.failure is not None

    @property
    def seconds(self) -> float:
        return 0.0 if self.started_at is None else self.reported_at - self.started_at


class SolverProcess:
    """One run of one solver. The process starts on entry, so that it loads while the caller works.

    It is sent the adapter with its options, then the task with its deadline, and then perhaps a stop. It
    sends back changes to the `RunState`, or an error that the user must put right.
    """

    def __init__(self, solver: Solver, options: Mapping[str, Any]) -> None:
        self._name = solver.name
        self._grace_seconds = getattr(solver, "grace_seconds", GRACE_SECONDS)
        self._run = RunState()
        self._adapter = (_pickle_adapter(solver), dict(options))

    def __enter__(self) -> Self:
        try:
            self._child = ChildProcess(__name__, {"OPENBLAS_NUM_THREADS": "1"})
        except OSError as error:
            raise BoxoptError(f"cannot start a process for the solver {self._name}: {error}") from error
        self._child.send(self._adapter)
        return self

    def __exit__(self, *_: object) -> None:
        self._child.close()

    def wait_for_option_check(self, deadline: Deadline) -> None:
        """Raises `InputError` if the solver refuses an option."""
        while not (self._run.options_are_checked or self._run.is_over or deadline.expired):
            self._receive(_POLL_SECONDS)

    def run(self, task: Task, deadline: Deadline, on_update: Callable[[RunState], None]) -> RunState:
        """Run to the end or just past the deadline, calling `on_update` at each poll and at the end."""
        self._child.send((task, deadline.ends))
        kill_at = math.inf
        while not self._run.is_over and time.monotonic() < kill_at:
            if deadline.expired and kill_at == math.inf:
                self._child.send("stop")
                # A solver that has not started has no point to report, so it needs no extra time.
                grace = GRACE_SECONDS if self._run.started_at is None else self._grace_seconds
                kill_at = time.monotonic() + grace
            self._receive(_POLL_SECONDS)
            on_update(self._run)
        self._child.close()
        if not self._run.is_over:
            self._receive(GRACE_SECONDS)
            self._run.failure = None
            on_update(self._run)
        return self._run

    def _receive(self, seconds: float) -> None:
        """Take in the messages that are waiting, and those that arrive within `seconds`."""
        until = time.monotonic() + seconds
        try:
            while not self._run.is_over and self._run.reported_at <= until:
                message = self._child.receive(max(0.0, until - time.monotonic()))
                if isinstance(message, BoxoptError):
                    raise message
                vars(self._run).update(message)
        except TimeoutError:
            pass
        except EOFError:
            self._run.failure, self._run.reported_at = describe_exit(self._child.close()), time.monotonic()


def _pickle_adapter(solver: Solver) -> bytes:
    """An adapter from a script, notebook or single file is pickled by value: the child cannot import it."""
    module_name = type(solver).__module__
    module, package = sys.modules.get(module_name), module_name.partition(".")[0]
    if module and package != "boxopt" and not importlib.machinery.PathFinder.find_spec(package):
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(solver)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"the solver {solver.name} cannot be sent to its own process: {error}") from error


class _Monitor:
    """Passes on what an adapter reports, as changes to a `RunState`."""

    def __init__(self, send: Callable[[dict[str, Any]], None]) -> None:
        self.should_stop = False
        self._send, self._sending = send, threading.Lock()
        self._bound = -math.inf
        self._nodes: int | None = None

    def found(self, point: Vector) -> None:
        self.report(point=np.array(point, dtype=np.float64))

    def proved(self, bound: float) -> None:
        if self._bound < bound < math.inf:
            self._bound = bound = float(bound)
            # Solvers differ on whether the root counts as a node.
            self.report(bound=bound, **({"root_bound": bound} if self._nodes in (0, 1) else {}))

    def searched(self, nodes: int) -> None:
        # This changes thousands of times a second, so it waits for the next report.
        self._nodes = int(nodes)

    def used_start(self, fate: StartStatus) -> None:
        self.report(start=fate)

    def report(self, **changes: object) -> None:
        with self._sending:
            self._send({**changes, "nodes": self._nodes, "reported_at": time.monotonic()})

    def listen(self, parent: Channel) -> None:
        while True:
            with suppress(TimeoutError):
                parent.receive(_POLL_SECONDS)
                self.should_stop = True
            self.report()


def run_here(solver: Solver, task: Task) -> RunState:
    """Run in this process, which is faster for tiny programs, but keeps no deadline."""
    run = RunState()
    run.ending = solver.run(task, _Monitor(vars(run).update))
    return run


def main(parent: Channel) -> None:
    """The child's side: run the adapter, and report what it finds."""
    monitor = _Monitor(parent.send)
    try:
        pickled_solver, options = parent.receive()
        solver = pickle.loads(pickled_solver)
        solver.check_options(options)
        monitor.report(options_are_checked=True)
        task, ends = parent.receive()
        monitor.report(started_at=time.monotonic())
        threading.Thread(target=monitor.listen, args=(parent,), daemon=True).start()
        ending = solver.run(replace(task, seconds=max(0.0, ends - time.monotonic())), monitor)
        last = {"ending": ending}
        if ending not in get_args(Ending):
            last = {"failure": f"its run returned {ending!r}, which is no Ending"}
    except BoxoptError as error:
        # The parent may not be able to unpickle a class of the adapter's own.
        return parent.send((InputError if isinstance(error, InputError) else BoxoptError)(str(error)))
    except Exception as error:
        last = {"failure": describe_error(error)}
    finally:
        sys.stdout.flush()
    monitor.report(**last)
