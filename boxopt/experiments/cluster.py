"""Jobs on a Dask cluster. Dask places the runs, and repeats those of a worker that is lost."""

from __future__ import annotations

import hashlib
import logging
import pickle
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import boxopt
from boxopt.errors import BoxoptError, InputError, UnavailableError
from boxopt.experiments.workers import Task, WorkerProcess, grouped_by_data, pickled, to_record
from boxopt.runtime.processes import describe_error

if TYPE_CHECKING:
    from boxopt.experiments.records import Record
    from boxopt.experiments.runs import Job

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 60
_FETCH_SECONDS = 10
_POLL_SECONDS = 0.1
# Enough to keep the workers busy, without handing the scheduler a million runs and all their data at once.
_TASKS_PER_THREAD = 10
# A client that is killed cannot say that it has finished, so an idle process is stopped after this long.
_IDLE_SECONDS = 5.0


def run_on_cluster(
    jobs: Sequence[Job], address: str, on_start: Callable[[int], None]
) -> Generator[Record, None, None]:
    """As `run_locally`, but the cluster sets how many run at a time."""
    with _connect(address) as client:
        on_start(min(len(jobs), _wait_for_threads(client, address)))
        for job, answer in _answers(client, address, grouped_by_data(jobs)):
            yield to_record(job, answer)


def _answers(client: Any, address: str, jobs: Sequence[Job]) -> Iterator[tuple[Job, Record | str]]:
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
                    data = {task.data_key: client.submit(bytes, pickled(job.data), pure=False)}
            arguments = (experiment, pickled(task), data[task.data_key])
            future = client.submit(function, *arguments, key=f"boxopt-{uuid.uuid4().hex}")
            running[future] = job
            completed.add(future)
        if not completed.has_ready():
            time.sleep(_POLL_SECONDS)
            continue
        future = next(completed)
        try:
            yield running[future], _fetch(future)
        except TimeoutError:  # Its worker was lost with the result, so Dask is repeating the run.
            completed.add(future)
            continue
        except KilledWorker as error:
            data = {}
            if is_isolating:
                n_lost = error.allowed_failures + 1
                yield running[future], f"{n_lost} Dask workers in turn were lost while doing it"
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

    def count() -> int:
        # `client.nthreads` also counts the workers that are paused or retiring.
        workers = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=_ANSWER_SECONDS)[
            "workers"
        ]
        return sum(worker["nthreads"] for worker in workers.values() if worker["status"] == "running")

    if not (n_threads := count()):
        logging.getLogger("boxopt").warning(
            "The Dask scheduler has no workers. Waiting for one; start it with: dask worker %s", address
        )
    while not n_threads:
        time.sleep(_POLL_SECONDS)
        n_threads = count()
    return n_threads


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
        files = {
            path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in folder.rglob("*.py")
        }
        return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()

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
        return cast(bytes, import_module("boxopt.experiments.cluster").run_task(*arguments))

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
        return pickled(_state.process.run(pickle.loads(task), lambda: data, is_cancelled))
    except CancelledError:
        raise Reschedule from None
    finally:
        _state.idle_timer = threading.Timer(_IDLE_SECONDS, _state.process.stop)
        _state.idle_timer.daemon = True
        _state.idle_timer.start()
