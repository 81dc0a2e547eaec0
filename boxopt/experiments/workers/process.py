"""One worker process that runs job after job, and is replaced when it crashes or overruns."""

from __future__ import annotations

import math
import multiprocessing.resource_tracker
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, wait
from functools import cache
from typing import Any

from loky import BrokenProcessPool, ProcessPoolExecutor
from loky.backend import resource_tracker
from loky.backend.context import LokyContext

from boxopt.errors import BoxoptError
from boxopt.experiments.workers import child
from boxopt.experiments.workers.protocol import Record, Task
from boxopt.experiments.workers.supervisor import SIGNAL_OFFSET
from boxopt.runtime.processes import describe_exit

_POLL_SECONDS = 0.1
_CLEANUP_SECONDS = 10
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_ENVIRONMENT = {
    # A file in the user's folder must not stand in for a module of the standard library.
    "PYTHONSAFEPATH": "1",
    # Otherwise loky replaces a worker that has grown by 300 MB, as one does that loads a large table.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}
_starting = threading.Lock()


@cache
def _start_resource_trackers() -> None:
    """Start loky's two helper processes, which take their environment only from this process.

    They too must not import the user's files, and after a kill they should remove semaphores in silence.
    """
    original = dict(os.environ)
    os.environ.update(PYTHONSAFEPATH="1", PYTHONWARNINGS="ignore")
    try:
        resource_tracker.ensure_running()
        if os.name == "posix":
            multiprocessing.resource_tracker.ensure_running()
    finally:
        for name in ("PYTHONSAFEPATH", "PYTHONWARNINGS"):
            del os.environ[name]
            os.environ.update({name: original[name]} if name in original else {})


class _Context(LokyContext):
    """Keeps the process that it makes, since an executor does not give its exit code."""

    def Process(self, **arguments: Any) -> Any:
        self.process = super().Process(**arguments)
        return self.process


class WorkerProcess:
    """A loky executor with one process, since a crash fails every job of an executor. It starts on demand."""

    def __init__(self) -> None:
        self._context = _Context()
        self._executor: ProcessPoolExecutor | None = None
        self._data_keys: list[int] = []

    def run(
        self, task: Task, data: Callable[[], bytes], is_cancelled: Callable[[], bool], may_retry: bool = True
    ) -> Record | str:
        """The run's record, or the reason why it has none. Raises `CancelledError` once `is_cancelled`.

        `data` gives the pickled data set, and is called only if the process does not have it.
        """
        has_started, answer = False, None
        try:
            has_started = self._call(is_cancelled, math.inf, os.getpid) > 0
            new_data = None if task.data_key in self._data_keys else data()
            # The data set before is kept too, since a scheduler may reorder the runs where two sets meet.
            self._data_keys = [*[key for key in self._data_keys if key != task.data_key][-1:], task.data_key]
            failure = self._call(is_cancelled, math.inf, child.prepare, task.job, self._data_keys, new_data)
            answer = failure or self._call(is_cancelled, task.longest_seconds, child.run)
            return answer
        except TimeoutError:
            return f"it was stopped after {task.longest_seconds:g} s, the longest that it may take"
        except BrokenProcessPool:
            pass
        finally:
            if not isinstance(answer, dict):
                self.stop()
        code = self._context.process.exitcode
        if code is not None and 0 < code - SIGNAL_OFFSET < signal.NSIG:
            code = SIGNAL_OFFSET - code
        # Neither a death between runs nor a request to end, as at a shutdown, is the run's fault.
        if may_retry and (not has_started or code in (-signal.SIGTERM, -signal.SIGINT)):
            return self.run(task, data, is_cancelled, may_retry=False)
        if not has_started:
            raise BoxoptError(f"cannot start a run: {describe_exit(code)}")
        return describe_exit(code)

    def stop(self) -> None:
        """End the process and all that it started."""
        if self._executor is not None:
            self._context.process.terminate()
            self._context.process.join(_CLEANUP_SECONDS)
            self._executor.shutdown(kill_workers=True)
        self._executor, self._data_keys = None, []

    def _call(
        self, is_cancelled: Callable[[], bool], seconds: float, function: Callable[..., Any], *arguments: Any
    ) -> Any:
        self._executor = self._executor or self._start()
        future, deadline = self._executor.submit(function, *arguments), time.monotonic() + seconds
        while not is_cancelled():
            # Read before the wait, so that a record that came while this process was suspended still counts.
            is_late = time.monotonic() > deadline
            if wait([future], _POLL_SECONDS).done:
                return future.result()
            if is_late:
                raise TimeoutError
        raise CancelledError

    def _start(self) -> ProcessPoolExecutor:
        # A Dask worker is a daemon, which may not have children lest it orphan them. Ours have a supervisor.
        multiprocessing.current_process().daemon = False
        # The BLAS libraries fall back on OpenMP's limit, so a user who sets that sets them all.
        limits = () if "OMP_NUM_THREADS" in os.environ else _THREAD_LIMITS
        environment = _ENVIRONMENT | {name: os.environ.get(name, "1") for name in limits}
        try:
            with _starting:
                _start_resource_trackers()
            executor = ProcessPoolExecutor(
                1,
                context=self._context,
                initializer=child.initialize,
                initargs=[os.getpid()],
                env=environment,
            )
            executor.submit(os.getpid)  # The first call starts the process.
        except OSError as error:
            raise BoxoptError(f"cannot start a process for the runs: {error}") from error
        return executor
