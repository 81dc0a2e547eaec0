"""Running jobs side by side, each in a process that is replaced when it crashes or overruns.

The processes are on this machine or on a Dask cluster, which repeats the runs of a worker that is lost.
"""

from __future__ import annotations

import hashlib
import itertools
import logging
import math
import os
import pickle
import signal
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import boxopt
from boxopt.errors import BoxoptError, InputError, UnavailableError
from boxopt.runtime.processes import Channel, ChildProcess, describe_error, describe_exit

if TYPE_CHECKING:
    from boxopt.experiments.records import Record
    from boxopt.experiments.runs import Job

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 60
_FETCH_SECONDS = 10
_POLL_SECONDS = 0.1
# Enough to keep the workers busy, without handing the scheduler a million runs and all their data at once.
_TASKS_PER_THREAD = 10
# A client that is killed cannot say that it has finished, so an idle process is stopped after this long.
_IDLE_SECONDS = 5.0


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
        return cls(pickle.dumps(without_data), id(job.data), job.longest_seconds)


def _grouped_by_data(jobs: Sequence[Job]) -> list[Job]:
    """In this order a process needs each data set once, and only one at a time."""
    places: dict[int, int] = {}
    return sorted(jobs, key=lambda job: places.setdefault(id(job.data), len(places)))


def _to_record(job: Job, answer: Record | str) -> Record:
    """A worker answers with the run's record, or with the reason why there is none."""
    return job.failure_record(answer) if isinstance(answer, str) else answer


def run_locally(
    jobs: Sequence[Job], n_workers: int, on_start: Callable[[int], None]
) -> Generator[Record, None, None]:
    """Yield each job's record as soon as it is done. The caller must close the generator, which stops work.

    Jobs start in order, except that those on one data set are kept together. `on_start` is called first,
    with the number that can run at a time.
    """
    processes = [WorkerProcess() for _ in range(min(n_workers, len(jobs)))]
    waiting, closed = iter(_grouped_by_data(jobs)), threading.Event()

    def run(job: Job, process: WorkerProcess) -> Record:
        return _to_record(job, process.run(Task.of(job), lambda: pickle.dumps(job.data), closed.is_set))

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


def run_on_cluster(
    jobs: Sequence[Job], address: str, on_start: Callable[[int], None]
) -> Generator[Record, None, None]:
    """As `run_locally`, but the cluster sets how many run at a time."""
    with _connect(address) as client:
        on_start(min(len(jobs), _wait_for_threads(client, address)))
        yield from _cluster_records(client, address, _grouped_by_data(jobs))


def _cluster_records(client: Any, address: str, jobs: Sequence[Job]) -> Iterator[Record]:
    from distributed import KilledWorker, as_completed

    experiment, function = uuid.uuid4().hex, _portable_task()
    waiting, completed = deque(jobs), as_completed(loop=client.loop)
    running: dict[Any, Job] = {}
    data: dict[int, Any] = {}
    # Dask gives up on every task that shared its lost workers with the one that killed them.
    # So each is tried again at the end, alone.
    suspects: list[Job] = []
    is_isolating = False

    while waiting or running or suspects:
        if not waiting and not running:
            waiting, suspects, is_isolating = deque(suspects), [], True
        n_threads = _wait_for_threads(client, address) if not completed.has_ready() else 0
        while waiting and len(running) < (1 if is_isolating else _TASKS_PER_THREAD * n_threads):
            task = Task.of(job := waiting.popleft())
            if task.data_key not in data:
                # A task, since the scheduler can repeat that. Scattered data dies with its worker.
                with warnings.catch_warnings(action="ignore"):  # Dask advises scattering what is large.
                    data = {task.data_key: client.submit(bytes, pickle.dumps(job.data), pure=False)}
            arguments = (experiment, pickle.dumps(task), data[task.data_key])
            future = client.submit(function, *arguments, key=f"boxopt-{uuid.uuid4().hex}")
            running[future] = job
            completed.add(future)
        if not completed.has_ready():
            time.sleep(_POLL_SECONDS)
            continue
        future = next(completed)
        try:
            yield _to_record(running[future], _fetch(future))
        except TimeoutError:  # Its worker was lost with the result, so Dask is repeating the run.
            completed.add(future)
            continue
        except KilledWorker as error:
            data = {}
            if is_isolating:
                reason = f"{error.allowed_failures + 1} Dask workers in turn were lost while doing it"
                yield running[future].failure_record(reason)
            else:
                suspects.append(running[future])
        del running[future]
        future.release()


def _fetch(future: Any) -> Record | str:
    from distributed import KilledWorker

    try:
        answer = future.result(timeout=_FETCH_SECONDS)
    except Exception as error:
        if future.status != "error" or isinstance(error, KilledWorker | CancelledError):
            raise
        cause = str(error) if isinstance(error, BoxoptError) else describe_error(error)
        raise BoxoptError(f"a Dask worker cannot do runs: {cause}") from error
    if isinstance(answer, str):
        raise BoxoptError(f"{answer}; install boxopt on every worker, from the same source as here")
    return pickle.loads(answer)


def _wait_for_threads(client: Any, address: str) -> int:
    """The number of worker threads, once there are any. Workers may be in a batch system's queue."""
    for attempt in itertools.count():
        # `client.nthreads` also counts the workers that are paused or retiring.
        state = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=_ANSWER_SECONDS)
        if threads := [each["nthreads"] for each in state["workers"].values() if each["status"] == "running"]:
            break
        if attempt == 0:
            logging.getLogger("boxopt").warning(
                "The Dask scheduler has no workers. Waiting for one; start it with: dask worker %s", address
            )
        time.sleep(_POLL_SECONDS)
    return sum(threads)


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    """A client. Each way of failing to reach the scheduler, or of losing it, becomes a one-line error."""
    try:
        from distributed import Client
    except ImportError as error:
        raise UnavailableError('a scheduler needs Dask: pip install "dask[distributed]"') from error
    # Given no address, Dask would start a cluster of its own.
    if not address.strip():
        raise InputError("the scheduler's address is empty; give one such as tcp://HOST:8786")
    with ExitStack() as stack:
        # Dask logs tracebacks for what is reported here in a line.
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        try:
            with warnings.catch_warnings(action="ignore"):
                client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            cause = "nothing answers there" if isinstance(error, OSError) else describe_error(error)
            raise BoxoptError(f"cannot reach a Dask scheduler at {address}: {cause}") from error
        try:
            yield client
        except Exception as error:
            if client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            advice = "run again to do the remaining runs"
            raise BoxoptError(f"lost the Dask scheduler at {address}; {advice}") from error
        finally:
            with suppress(Exception):  # The scheduler cancels the runs however the connection ends.
                client.close(timeout=_CONNECT_SECONDS)


def _portable_task() -> Callable[..., bytes | str]:
    """A nested function is pickled by value. So the scheduler needs no boxopt, and a worker may lack it."""

    def digest(package: Any) -> str:
        """Of the code, since one version number covers many commits. Line ends may differ."""
        folder = Path(package.__file__).parent
        files = [(path.relative_to(folder).parts, path.read_text("utf-8")) for path in folder.rglob("*.py")]
        return hashlib.sha256(repr(sorted(files)).encode()).hexdigest()

    ours = digest(boxopt)

    def task(*arguments: Any) -> bytes | str:
        from distributed import get_worker

        try:
            theirs = import_module("boxopt")
        except ImportError:
            return f"the Dask worker at {get_worker().address} has no boxopt"
        # A worker keeps running the code that it first loaded, whatever is installed later.
        if not hasattr(theirs, "_digest"):
            vars(theirs)["_digest"] = digest(theirs)
        if theirs._digest != ours:
            return f"the Dask worker at {get_worker().address} has other code for boxopt"
        return import_module("boxopt.experiments.workers").run_task(*arguments)

    return task


class _ThreadState(threading.local):
    """Each thread of a Dask worker keeps a process between runs."""

    def __init__(self) -> None:
        self.process = WorkerProcess()
        self.experiment = ""
        self.idle_timer: threading.Timer | None = None


_state = _ThreadState()


def run_task(experiment: str, task: bytes, data: bytes) -> bytes:
    """On a Dask worker: the pickled record, or the pickled reason why there is none."""
    from distributed import Reschedule, Status, get_worker

    worker = get_worker()
    scheduled = worker.state.tasks.get(worker.get_current_task())

    def is_cancelled() -> bool:
        # Dask cannot stop a task that has begun. It only marks it, when its client lets go or is gone.
        is_closing = worker.status in (Status.closing, Status.closed, Status.failed)
        return is_closing or scheduled is None or scheduled.state == "cancelled"

    if _state.idle_timer is not None:
        _state.idle_timer.cancel()
        _state.idle_timer.join()
    if _state.experiment != experiment:
        # No experiment may inherit the modules or the data that another has loaded.
        _state.process.stop()
        _state.experiment = experiment
    try:
        return pickle.dumps(_state.process.run(pickle.loads(task), lambda: data, is_cancelled))
    except CancelledError:
        raise Reschedule from None
    finally:
        _state.idle_timer = threading.Timer(_IDLE_SECONDS, _state.process.stop)
        _state.idle_timer.daemon = True
        _state.idle_timer.start()
