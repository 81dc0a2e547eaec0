"""Running jobs side by side, each in a process that is replaced when it crashes or overruns."""

from __future__ import annotations

import math
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from boxopt.errors import BoxoptError
from boxopt.runtime.processes import Channel, ChildProcess, describe_error, describe_exit

if TYPE_CHECKING:
    from boxopt.experiments.records import Record
    from boxopt.experiments.runs import Job

_POLL_SECONDS = 0.1
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@dataclass(frozen=True)
class Task:
    """A pickled job without its data, which is sent to each process only once."""

    job: bytes
    data_key: int
    longest_seconds: float

    @classmethod
    def of(cls, job: Job) -> Task:
        without_data = replace(job, data=None)  # type: ignore[arg-type]
        # Not the fingerprint: equal tables may have different names, which their records must keep.
        return cls(pickled(without_data), id(job.data), job.longest_seconds)


def grouped_by_data(jobs: Sequence[Job]) -> list[Job]:
    """In this order a process needs each data set once, and only one at a time."""
    groups: dict[int, list[Job]] = {}
    for job in jobs:
        groups.setdefault(id(job.data), []).append(job)
    return [job for group in groups.values() for job in group]


def to_record(job: Job, answer: Record | str) -> Record:
    """A worker answers with the run's record, or with the reason why there is none."""
    return job.failure_record(answer) if isinstance(answer, str) else answer


def pickled(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def run_locally(
    jobs: Sequence[Job], n_workers: int, on_start: Callable[[int], None]
) -> Generator[Record, None, None]:
    """Yield each job's record as soon as it is done. The caller must close the generator, which stops work.

    Jobs start in order, except that those on one data set are kept together. `on_start` is called first,
    with the number that can run at a time.
    """
    processes = [WorkerProcess() for _ in range(min(n_workers, len(jobs)))]
    waiting, closed = iter(grouped_by_data(jobs)), threading.Event()

    def run(job: Job, process: WorkerProcess) -> Record:
        return to_record(job, process.run(Task.of(job), lambda: pickled(job.data), closed.is_set))

    on_start(len(processes))
    threads = ThreadPoolExecutor(n_workers)
    try:
        running = {threads.submit(run, next(waiting), process): process for process in processes}
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                process = running.pop(future)
                yield future.result()
                # The next run starts only now, so that a kill never loses a backlog of records.
                if (job := next(waiting, None)) is not None:
                    running[threads.submit(run, job, process)] = process
    finally:
        closed.set()
        threads.shutdown()
        for process in processes:
            process.stop()


class WorkerProcess:
    """A process that does run after run. It starts on demand."""

    def __init__(self) -> None:
        self._child: ChildProcess | None = None
        self._data_keys: list[int] = []

    def run(
        self, task: Task, data: Callable[[], bytes], is_cancelled: Callable[[], bool], may_retry: bool = True
    ) -> Record | str:
        """The run's record, or the reason why it has none. Raises `CancelledError` once `is_cancelled`.

        `data` gives the pickled data set, and is called only if the process does not have it.
        """
        child = self._child = self._child or _start_child()
        has_started, answer = False, None
        try:
            new_data = None if task.data_key in self._data_keys else data()
            # The data set before is kept too, since a scheduler may reorder the runs where two sets meet.
            self._data_keys = [*[key for key in self._data_keys if key != task.data_key][-1:], task.data_key]
            child.send((task.job, self._data_keys, new_data))
            has_started = _next_reply(child, is_cancelled)
            failure = _next_reply(child, is_cancelled)
            answer = failure or _next_reply(child, is_cancelled, task.longest_seconds)
            return answer
        except TimeoutError:
            return f"it was stopped after {task.longest_seconds:g} s, the longest that it may take"
        except EOFError:
            code = child.close()
        finally:
            if not isinstance(answer, dict):
                self.stop()
        # Neither a death between runs nor a request to end, as at a shutdown, is the run's fault.
        if may_retry and (not has_started or code in (-signal.SIGTERM, -signal.SIGINT)):
            return self.run(task, data, is_cancelled, may_retry=False)
        if not has_started:
            raise BoxoptError(f"cannot start a run: {describe_exit(code)}")
        return describe_exit(code)

    def stop(self) -> None:
        """End the process and all that it started."""
        if self._child is not None:
            self._child.close()
        self._child, self._data_keys = None, []


def _start_child() -> ChildProcess:
    # The BLAS libraries fall back on OpenMP's limit, so a user who sets that sets them all.
    limits = () if "OMP_NUM_THREADS" in os.environ else _THREAD_LIMITS
    try:
        return ChildProcess(__name__, dict.fromkeys(limits, "1"), is_quiet=True)
    except OSError as error:
        raise BoxoptError(f"cannot start a process for the runs: {error}") from error


def _next_reply(child: ChildProcess, is_cancelled: Callable[[], bool], seconds: float = math.inf) -> Any:
    deadline = time.monotonic() + seconds
    while not is_cancelled():
        # Read before the wait, so that a record that came while this process was suspended still counts.
        is_late = time.monotonic() > deadline
        try:
            reply = child.receive(_POLL_SECONDS)
        except TimeoutError:
            if is_late:
                raise
            continue
        if isinstance(reply, BoxoptError):
            raise reply
        return reply
    raise CancelledError


def main(parent: Channel) -> None:
    """The child's side. It says when it has a job, when that is prepared, and what came of it."""
    tables: dict[int, object] = {}
    while True:
        pickled_job, keys, data = parent.receive()
        parent.send(True)
        try:
            tables = {key: tables[key] for key in keys if key in tables}
            if data is not None:
                tables[keys[-1]] = pickle.loads(data)
                del data
            job = replace(pickle.loads(pickled_job), data=tables[keys[-1]])
        except Exception as error:
            parent.send(BoxoptError(f"a run cannot be loaded in its own process: {describe_error(error)}"))
            return
        try:
            job.prepare()
            parent.send(None)
            parent.send(job.run())
        except BaseException as error:
            parent.send(describe_error(error))
