"""The child side of `SolverProcess`: it runs the adapter, and reports to the parent through a pipe."""

from __future__ import annotations

import math
import os
import pickle
import queue
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from boxopt.errors import BoxoptError, InputError
from boxopt.runtime.processes import kill_descendants, reserve_standard_streams
from boxopt.solvers.contract import StartStatus
from boxopt.solvers.messages import Reply, Request
from boxopt.solvers.program import Vector

_POLL_SECONDS = 0.05


class _PipeMonitor:
    """The `Monitor` that an adapter is given. It also ends this process if the parent dies."""

    def __init__(self, folder: str, parent: int) -> None:
        self.should_stop = False
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._folder, self._parent = folder, parent
        self._incoming, self._outgoing = reserve_standard_streams()
        self._send_lock = threading.RLock()
        self._bound = -math.inf
        self._unsent: dict[Reply, float] = {}
        for job in (self._listen, self._watch_parent):
            threading.Thread(target=job, daemon=True).start()

    def found(self, point: Vector) -> None:
        self.send(Reply.POINT, np.array(point, dtype=np.float64))

    def proved(self, bound: float) -> None:
        if self._bound < bound < math.inf:
            self._bound = float(bound)
            self.send(Reply.BOUND, self._bound)

    def searched(self, nodes: int) -> None:
        # This changes thousands of times a second, so it is sent only with the next flush.
        self._unsent[Reply.NODES] = int(nodes)

    def used_start(self, fate: StartStatus) -> None:
        self.send(Reply.START_STATUS, fate)

    def send(self, kind: Reply, content: object = None) -> None:
        with self._send_lock:
            self._flush()
            self._write(kind, content)

    def _flush(self) -> None:
        with self._send_lock:
            while self._unsent:
                self._write(*self._unsent.popitem())

    def _write(self, kind: Reply, content: object) -> None:
        try:
            pickle.dump((kind, content), self._outgoing)
            self._outgoing.flush()
        except OSError:
            self._exit_as_orphan()

    def _listen(self) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                kind, content = pickle.load(self._incoming)
                if kind is Request.STOP:
                    self.should_stop = True
                else:
                    self.requests.put(content)
        self._exit_as_orphan()

    def _watch_parent(self) -> None:
        # A fork of the parent keeps the pipe open, so the parent's death may not close it.
        while os.name != "posix" or _is_alive(self._parent):
            time.sleep(_POLL_SECONDS)
            self._flush()
        self._exit_as_orphan()

    def _exit_as_orphan(self) -> NoReturn:
        """Remove the temporary folder and kill this process group, as the parent no longer can."""
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        if os.name == "posix":
            os.killpg(0, signal.SIGKILL)
        kill_descendants(os.getpid())
        os._exit(1)


def main(folder: str, parent: int) -> None:
    monitor = _PipeMonitor(folder, parent)
    try:
        pickled_solver, options = monitor.requests.get()
        solver = pickle.loads(pickled_solver)
        solver.check_options(options)
        monitor.send(Reply.OPTIONS_CHECKED)
        task, ends = monitor.requests.get()
        monitor.send(Reply.STARTED)
        ending = solver.run(replace(task, seconds=max(0.0, ends - time.monotonic())), monitor)
        last: tuple[Reply, object] = (Reply.ENDED, ending)
    except BoxoptError as error:
        last = (Reply.USER_ERROR, (isinstance(error, InputError), str(error)))
    except Exception as error:
        last = (Reply.FAILED, f"{type(error).__name__}: {error}")
    sys.stdout.flush()
    monitor.send(*last)
    # Stay until killed, so that the clean-up happens even if the parent dies just now.
    threading.Event().wait()


def _is_alive(process: int) -> bool:
    if os.getppid() == 1 and process != 1:
        return False
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True
