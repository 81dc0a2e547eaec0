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
from enum import Enum, auto
from typing import Any, Self, get_args

import cloudpickle
import numpy as np

from boxopt.errors import BoxoptError, InputError
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.processes import Channel, ChildProcess, describe_error, describe_exit
from boxopt.solvers.contract import Ending, Solver, StartStatus, Task
from boxopt.solvers.program import Vector

# How long a solver has to stop by itself. What it found has arrived already, so little is lost after that.
GRACE_SECONDS = 0.3
_POLL_SECONDS = 0.05


class _Reply(Enum):
    """What the child sends, each with its content and its time.

    The parent sends the adapter with its options, then the task with its deadline, and then perhaps a stop.
    """

    OPTIONS_CHECKED = auto()
    STARTED = auto()
    POINT = auto()
    BOUND = auto()
    NODES = auto()
    START_STATUS = auto()
    ENDED = auto()
    USER_ERROR = auto()
    FAILED = auto()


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
    seconds: float = 0.0


class SolverProcess:
    """One run of one solver. The process starts on entry, so that it loads while the caller works."""

    def __init__(self, solver: Solver, options: Mapping[str, Any]) -> None:
        self._name = solver.name
        self._grace_seconds = getattr(solver, "grace_seconds", GRACE_SECONDS)
        self._run = RunState()
        self._options_are_checked = False
        self._started_at: float | None = None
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
        while not (self._options_are_checked or self._is_over or deadline.expired):
            self._receive(_POLL_SECONDS)

    def run(self, task: Task, deadline: Deadline, on_update: Callable[[RunState], None]) -> RunState:
        """Run to the end or just past the deadline, calling `on_update` at each poll and at the end."""
        self._child.send((task, deadline.ends))
        kill_at = math.inf
        while not self._is_over and time.monotonic() < kill_at:
            if deadline.expired and kill_at == math.inf:
                self._child.send("stop")
                # A solver that has not started has no point to report, so it needs no extra time.
                kill_at = time.monotonic() + (
                    GRACE_SECONDS if self._started_at is None else self._grace_seconds
                )
            self._receive(_POLL_SECONDS)
            on_update(self._run)
        self._child.close()
        if not self._is_over:
            self._receive(GRACE_SECONDS)
            self._run.failure = None
            on_update(self._run)
        return self._run

    @property
    def _is_over(self) -> bool:
        return self._run.ending is not None or self._run.failure is not None

    def _receive(self, seconds: float) -> None:
        """Handle the messages that are waiting, and those that arrive within `seconds`."""
        until = time.monotonic() + seconds
        try:
            while not self._is_over:
                kind, content, sent = self._child.receive(max(0.0, until - time.monotonic()))
                self._handle(kind, content, sent)
                if sent > until:
                    return
        except TimeoutError:
            pass
        except EOFError:
            self._handle(_Reply.FAILED, describe_exit(self._child.close()), time.monotonic())

    def _handle(self, kind: _Reply, content: Any, sent: float) -> None:
        if self._started_at is not None:
            self._run.seconds = sent - self._started_at
        match kind:
            case _Reply.POINT:
                self._run.point = content
            case _Reply.BOUND:
                self._run.bound = content
                # Solvers differ on whether the root counts as a node.
                if self._run.nodes in (0, 1):
                    self._run.root_bound = content
            case _Reply.NODES:
                self._run.nodes = content
            case _Reply.START_STATUS:
                self._run.start = content
            case _Reply.OPTIONS_CHECKED:
                self._options_are_checked = True
            case _Reply.STARTED:
                self._started_at = sent
            case _Reply.ENDED if content in get_args(Ending):
                self._run.ending = content
            case _Reply.ENDED:
                self._run.failure = f"its run returned {content!r}, which is no Ending"
            case _Reply.USER_ERROR:
                is_bad_input, message = content
                raise (InputError if is_bad_input else BoxoptError)(message)
            case _Reply.FAILED:
                self._run.failure = content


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
    """The `Monitor` that an adapter is given in the child."""

    def __init__(self, parent: Channel) -> None:
        self.should_stop = False
        self._parent = parent
        self._sending = threading.RLock()
        self._bound = -math.inf
        self._unsent: dict[_Reply, int] = {}

    def found(self, point: Vector) -> None:
        self.send(_Reply.POINT, np.array(point, dtype=np.float64))

    def proved(self, bound: float) -> None:
        if self._bound < bound < math.inf:
            self._bound = float(bound)
            self.send(_Reply.BOUND, self._bound)

    def searched(self, nodes: int) -> None:
        # This changes thousands of times a second, so it is sent only with the next flush.
        self._unsent[_Reply.NODES] = int(nodes)

    def used_start(self, fate: StartStatus) -> None:
        self.send(_Reply.START_STATUS, fate)

    def send(self, kind: _Reply, content: object = None) -> None:
        with self._sending:
            self._flush()
            self._parent.send((kind, content, time.monotonic()))

    def listen(self) -> None:
        while True:
            with suppress(TimeoutError):
                self._parent.receive(_POLL_SECONDS)
                self.should_stop = True
            self._flush()

    def _flush(self) -> None:
        with self._sending:
            while self._unsent:
                self._parent.send((*self._unsent.popitem(), time.monotonic()))


def main(parent: Channel) -> None:
    """The child's side: run the adapter, and report what it finds."""
    monitor = _Monitor(parent)
    try:
        pickled_solver, options = parent.receive()
        solver = pickle.loads(pickled_solver)
        solver.check_options(options)
        monitor.send(_Reply.OPTIONS_CHECKED)
        task, ends = parent.receive()
        threading.Thread(target=monitor.listen, daemon=True).start()
        monitor.send(_Reply.STARTED)
        ending = solver.run(replace(task, seconds=max(0.0, ends - time.monotonic())), monitor)
        last: tuple[_Reply, object] = (_Reply.ENDED, ending)
    except BoxoptError as error:
        last = (_Reply.USER_ERROR, (isinstance(error, InputError), str(error)))
    except Exception as error:
        last = (_Reply.FAILED, describe_error(error))
    sys.stdout.flush()
    monitor.send(*last)
