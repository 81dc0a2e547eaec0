"""The solver's side of its process. Messages in both directions are pickled (kind, content) pairs."""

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
from boxopt.runtime.spawning import take_standard_streams
from boxopt.solvers.contract import StartFate
from boxopt.solvers.program import Vector

_TICK_SECONDS = 0.05


class _Link:
    """The `Monitor` that an adapter is given, and the watch on the parent."""

    def __init__(self, folder: str, parent: int) -> None:
        self.should_stop = False
        self.orders: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._folder, self._parent = folder, parent
        self._incoming, self._outgoing = take_standard_streams()
        self._sending = threading.RLock()
        self._bound = -math.inf
        self._unsent: dict[str, float] = {}
        for job in (self._listen, self._tick):
            threading.Thread(target=job, daemon=True).start()

    def found(self, point: Vector) -> None:
        self.send("point", np.array(point, dtype=np.float64))

    def proved(self, bound: float) -> None:
        if self._bound < bound < math.inf:
            self._bound = float(bound)
            self.send("bound", self._bound)

    def searched(self, nodes: int) -> None:
        # This changes thousands of times a second, so it travels with the next tick.
        self._unsent["nodes"] = int(nodes)

    def used_start(self, fate: StartFate) -> None:
        self.send("start", fate)

    def send(self, kind: str, content: object = None) -> None:
        with self._sending:
            self._flush()
            self._write(kind, content)

    def _flush(self) -> None:
        with self._sending:
            while self._unsent:
                self._write(*self._unsent.popitem())

    def _write(self, kind: str, content: object) -> None:
        try:
            pickle.dump((kind, content), self._outgoing)
            self._outgoing.flush()
        except OSError:
            self._vanish()

    def _listen(self) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                kind, content = pickle.load(self._incoming)
                if kind == "stop":
                    self.should_stop = True
                else:
                    self.orders.put(content)
        self._vanish()

    def _tick(self) -> None:
        # A fork of the parent keeps the pipe open, so its end is not the only sign to watch for.
        while os.name != "posix" or _is_alive(self._parent):
            time.sleep(_TICK_SECONDS)
            self._flush()
        self._vanish()

    def _vanish(self) -> NoReturn:
        """The parent is gone: leave no file, and no process of this group."""
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        if os.name == "posix":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)


def main(folder: str, parent: int) -> None:
    link = _Link(folder, parent)
    try:
        pickled_solver, options = link.orders.get()
        solver = pickle.loads(pickled_solver)
        solver.check_options(options)
        link.send("ready")
        task, ends = link.orders.get()
        link.send("began")
        ending = solver.run(replace(task, seconds=max(0.0, ends - time.monotonic())), link)
        last: tuple[str, object] = ("ended", ending)
    except BoxoptError as error:
        last = ("refused", (isinstance(error, InputError), str(error)))
    except Exception as error:
        last = ("failed", f"{type(error).__name__}: {error}")
    sys.stdout.flush()
    link.send(*last)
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
