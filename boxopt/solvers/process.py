"""A solver in a process of its own, because a solver's time limit is not a deadline."""

from __future__ import annotations

import importlib.machinery
import math
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Self, cast, get_args

import cloudpickle

from boxopt.errors import BoxoptError, InputError
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.processes import describe_exit, kill_descendants, python_command
from boxopt.solvers.contract import Ending, Solver, Task
from boxopt.solvers.messages import Reply, Request
from boxopt.solvers.program import Vector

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
    seconds: float = 0.0


class SolverProcess:
    """One run of one solver. The process starts on entry, so that it loads while the caller works."""

    def __init__(self, solver: Solver, options: Mapping[str, Any]) -> None:
        self._name = solver.name
        self._grace_seconds = getattr(solver, "grace_seconds", GRACE_SECONDS)
        self._run = RunState()
        self._options_are_checked = False
        self._started_at: float | None = None
        self._inbox: queue.SimpleQueue[tuple[Reply, Any, float]] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[tuple[Request, Any] | None] = queue.SimpleQueue()
        self._outbox.put((Request.LOAD, (_pickle_adapter(solver), dict(options))))
        self._folder = ""
        self._is_closed = False

    def __enter__(self) -> Self:
        with suppress(OSError):  # With nowhere to write, a solver that needs no file still works.
            self._folder = tempfile.mkdtemp(prefix="boxopt-")
        try:
            self._process = subprocess.Popen(
                python_command("boxopt.solvers.child", self._folder, os.getpid()),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "TMPDIR": self._folder},
                # Ctrl-C then reaches only the parent, and one signal ends all that the solver started.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            self._remove_folder()
            raise BoxoptError(f"cannot start a process for the solver {self._name}: {error}") from error
        self._threads = [threading.Thread(target=job, daemon=True) for job in (self._read, self._write)]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def wait_for_option_check(self, deadline: Deadline) -> None:
        """Raises `InputError` if the solver refuses an option."""
        while not (self._options_are_checked or self._is_over or deadline.expired):
            self._receive(_POLL_SECONDS)

    def run(self, task: Task, deadline: Deadline, on_update: Callable[[RunState], None]) -> RunState:
        """Run to the end or just past the deadline, calling `on_update` at each poll and at the end."""
        self._outbox.put((Request.RUN, (task, deadline.ends)))
        kill_at = math.inf
        while not self._is_over and time.monotonic() < kill_at:
            if deadline.expired and kill_at == math.inf:
                self._outbox.put((Request.STOP, None))
                # A solver that has not started has no point to report, so it needs no extra time.
                kill_at = time.monotonic() + (
                    GRACE_SECONDS if self._started_at is None else self._grace_seconds
                )
            self._receive(_POLL_SECONDS)
            on_update(self._run)
        if not self._is_over:
            self._close()
            self._receive(0)
            self._run.failure = None
            on_update(self._run)
        self._close()
        return self._run

    @property
    def _is_over(self) -> bool:
        return self._run.ending is not None or self._run.failure is not None

    def _receive(self, seconds: float) -> None:
        """Handle the messages that are waiting, and those that arrive within `seconds`."""
        until = time.monotonic() + seconds
        with suppress(queue.Empty):
            while not self._is_over:
                kind, content, arrived = self._inbox.get(timeout=max(0.0, until - time.monotonic()))
                self._handle(kind, content, arrived)
                if seconds and arrived > until:
                    return
        # A program that the solver started may hold the pipe open after the solver's own death.
        if not self._is_over and self._inbox.empty() and self._process.poll() is not None:
            self._threads[0].join(_POLL_SECONDS)
            if self._inbox.empty():
                self._handle(Reply.EXITED, None, time.monotonic())

    def _handle(self, kind: Reply, content: Any, arrived: float) -> None:
        if self._started_at is not None:
            self._run.seconds = arrived - self._started_at
        match kind:
            case Reply.POINT:
                self._run.point = content
            case Reply.BOUND:
                self._run.bound = content
                # Solvers differ on whether the root counts as a node.
                if self._run.nodes in (0, 1):
                    self._run.root_bound = content
            case Reply.NODES:
                self._run.nodes = content
            case Reply.START_STATUS:
                self._run.start = content
            case Reply.OPTIONS_CHECKED:
                self._options_are_checked = True
            case Reply.STARTED:
                self._started_at = arrived
            case Reply.ENDED if content in get_args(Ending):
                self._run.ending = content
            case Reply.ENDED:
                self._run.failure = f"its run returned {content!r}, which is no Ending"
            case Reply.USER_ERROR:
                is_bad_input, message = content
                raise (InputError if is_bad_input else BoxoptError)(message)
            case Reply.FAILED:
                self._run.failure = " ".join(content.split())
            case Reply.EXITED:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(GRACE_SECONDS)
                self._run.failure = describe_exit(self._process.returncode)

    def _read(self) -> None:
        with (
            suppress(EOFError, OSError, pickle.UnpicklingError),
            cast(IO[bytes], self._process.stdout) as pipe,
        ):
            while True:
                kind, content = pickle.load(pipe)
                self._inbox.put((kind, content, time.monotonic()))
        self._inbox.put((Reply.EXITED, None, time.monotonic()))

    def _write(self) -> None:
        """Send the requests. This has its own thread, since a hung solver would block a write to its pipe."""
        with suppress(OSError), cast(IO[bytes], self._process.stdin) as pipe:
            while (message := self._outbox.get()) is not None:
                pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
                pipe.flush()

    def _close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if os.name == "posix":
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        else:
            kill_descendants(self._process.pid)
        self._process.kill()
        self._process.wait()
        self._outbox.put(None)
        for thread in self._threads:
            thread.join(GRACE_SECONDS)
        self._remove_folder()

    def _remove_folder(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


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
