"""Drives one child process through job after job, and replaces it when it dies or overruns."""

from __future__ import annotations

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
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from boxopt.errors import BoxoptError
from boxopt.experiments.workers import keeper
from boxopt.experiments.workers.contract import Order, Outcome, pickled
from boxopt.runtime.spawning import cause_of_death, python_command

_POLL_SECONDS = 0.1
_CLEAR_UP_SECONDS = 10
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_ASKED_TO_END = (-signal.SIGTERM, -signal.SIGINT)


class StoppedError(Exception):
    """The run is no longer wanted, and has no record."""


class _DiedError(Exception):
    """The child is gone."""


class Performer:
    """One thread calls `perform`; any thread may call `close`."""

    def __init__(self) -> None:
        self._child: _Child | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def perform(
        self, order: Order, data: Callable[[], bytes], is_wanted: Callable[[], bool] = lambda: True
    ) -> Outcome:
        """`data` gives the pickled data set, and is called only if the child does not have it."""
        may_repeat = True
        while True:
            child = self._living_child()
            try:
                return child.perform(order, data, lambda: not self._is_closed and is_wanted())
            except _DiedError:
                code = child.end()
            if self._is_closed:
                raise StoppedError
            # Neither a death between runs nor a request to end, as at a shutdown, is the run's doing.
            if may_repeat and (not child.has_order or code in _ASKED_TO_END):
                may_repeat = False
            elif child.has_order:
                return cause_of_death(code)
            else:
                raise BoxoptError(f"cannot start a run: {cause_of_death(code)}")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._child:
            self._child.end()

    def _living_child(self) -> _Child:
        with self._lock:
            if self._is_closed:
                raise StoppedError
            if self._child is None or self._child.has_ended:
                self._child = _Child()
            return self._child


class _Child:
    def __init__(self) -> None:
        self.has_order = False
        self.has_ended = False
        self._data_key: int | None = None
        self._inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        # Only named here. The child makes it, once there is a keeper to remove it.
        self._folder = ""
        with suppress(OSError):
            self._folder = str(Path(tempfile.gettempdir(), f"boxopt-{uuid.uuid4().hex[:12]}"))
        command = python_command("boxopt.experiments.workers.child", self._folder)
        if os.name == "posix":
            command = [sys.executable, "-P", "-S", keeper.__file__, str(os.getpid()), self._folder, *command]
        # The BLAS libraries fall back on OpenMP's limit, so a user who sets that sets them all.
        limits = {} if "OMP_NUM_THREADS" in os.environ else dict.fromkeys(_THREAD_LIMITS, "1")
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**limits, **os.environ, "TMPDIR": self._folder},
                # Ctrl-C then reaches only the parent.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            raise BoxoptError(f"cannot start a process for the runs: {error}") from error
        self._orders = cast(IO[bytes], self._process.stdin)
        threading.Thread(target=self._read, daemon=True).start()

    def perform(self, order: Order, data: Callable[[], bytes], is_wanted: Callable[[], bool]) -> Outcome:
        """The child outlives this call only if it gives a record."""
        self.has_order = False
        outcome = None
        try:
            self._send(order.job, None if order.data_key == self._data_key else data())
            self._data_key = order.data_key
            outcome = self._await_outcome(order.longest_seconds, is_wanted)
            return outcome
        finally:
            if not isinstance(outcome, dict):
                self.end()

    def end(self) -> int:
        """End the child and all that it started. Gives its exit code, which is negative for a signal."""
        self.has_ended = True
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLEAR_UP_SECONDS)
        self._process.kill()
        code = self._process.wait()
        with suppress(OSError):
            self._orders.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        return keeper.SIGNALLED - code if 0 < code - keeper.SIGNALLED < signal.NSIG else code

    def _send(self, job: bytes, data: bytes | None) -> None:
        # If the child has died, the reader says so.
        with suppress(OSError, ValueError):
            self._orders.write(pickled((job, data)))
            self._orders.flush()

    def _await_outcome(self, longest_seconds: float, is_wanted: Callable[[], bool]) -> Outcome:
        ends = math.inf
        while is_wanted():
            # Judged before the wait, so that a record that came while we were suspended still counts.
            is_late = time.monotonic() > ends
            try:
                kind, content = self._inbox.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if is_late:
                    return f"it was stopped after {longest_seconds:g} s, the longest that it may take"
                kind, content = "nothing" if self._process.poll() is None else "gone", None
            match kind:
                case "received":
                    self.has_order = True
                case "began":
                    ends = time.monotonic() + longest_seconds
                case "done" | "raised":
                    return cast(Outcome, content)
                case "unreadable":
                    raise BoxoptError(f"a run cannot be loaded in its own process: {content}")
                case "gone":
                    # Let the keeper see the cause for itself, before it is told to end.
                    with suppress(subprocess.TimeoutExpired):
                        self._process.wait(_CLEAR_UP_SECONDS)
                    raise _DiedError
        raise StoppedError

    def _read(self) -> None:
        try:
            with cast(IO[bytes], self._process.stdout) as pipe:
                while True:
                    self._inbox.put(pickle.load(pipe))
        except Exception:  # A message that is cut short can fail in many ways.
            self._inbox.put(("gone", None))
