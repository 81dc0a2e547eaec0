"""All that is said to a Dask scheduler, with each way of failing turned into one line."""

from __future__ import annotations

import logging
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import boxopt
from boxopt.errors import BoxoptError, InputError, UnavailableError
from boxopt.experiments.workers.contract import Job, Order, Outcome, data_key, one_line, pickled

if TYPE_CHECKING:
    from distributed import Future

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 60
_FETCH_SECONDS = 10


@contextmanager
def connect(address: str) -> Iterator[Connection]:
    try:
        from distributed import Client
    except ImportError as error:
        raise UnavailableError('a scheduler needs Dask: pip install "dask[distributed]"') from error
    # Given no address, Dask would start a cluster of its own.
    if not address.strip():
        raise InputError("the scheduler's address is empty; give one such as tcp://HOST:8786")
    with ExitStack() as stack:
        # Dask logs tracebacks for what we report in a line.
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        try:
            with warnings.catch_warnings(action="ignore"):
                client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            cause = "nothing answers there" if isinstance(error, OSError) else one_line(error)
            raise BoxoptError(f"cannot reach a Dask scheduler at {address}: {cause}") from error
        try:
            yield Connection(client, address)
        finally:
            with suppress(Exception):  # The scheduler calls off our runs however the connection ends.
                client.close(timeout=_CONNECT_SECONDS)


class Connection:
    def __init__(self, client: Any, address: str) -> None:
        self.address = address
        self._client = client
        self._experiment = uuid.uuid4().hex
        self._task = _portable_task()
        self._data: dict[int, Future] = {}

    def threads(self) -> dict[str, int]:
        """The workers of the moment, by address."""
        with self._in_contact():
            return dict(self._client.nthreads(callback_timeout=_ANSWER_SECONDS))

    def submit(self, job: Job, worker: str) -> Future:
        """Only `worker` will do the run. Dask would pile our runs on whichever has their data."""
        with self._in_contact():
            data = self._data_of(job, worker)
            arguments = (boxopt.__version__, self._experiment, pickled(Order.of(job)), data)
            return self._client.submit(self._task, *arguments, key=_new_key("run"), workers=[worker])

    def forget_data(self) -> None:
        """After the loss of a worker: Dask might restore its data only when some long run has ended."""
        self._data = {}

    def outcome(self, future: Future, worker: str) -> Outcome | None:
        """None if the run must be done again. Raises `TimeoutError` if its worker does not hand it over."""
        from distributed import KilledWorker

        try:
            answer = future.result(timeout=_FETCH_SECONDS)
        except KilledWorker:
            return None
        except TimeoutError:
            raise
        except Exception as error:
            if future.status != "error" or isinstance(error, CancelledError):
                raise self._lost() from error
            cause = str(error) if isinstance(error, BoxoptError) else one_line(error)
            raise BoxoptError(f"the Dask worker at {worker} cannot do runs: {cause}") from error
        if isinstance(answer, str):
            remedy = f"install boxopt {boxopt.__version__} on every worker"
            raise BoxoptError(f"the Dask worker at {worker} has {answer}; {remedy}")
        return None if answer is None else pickle.loads(answer)

    def _data_of(self, job: Job, worker: str) -> Future:
        if data_key(job) not in self._data:
            # A task, since the scheduler can do that again. Scattered data dies with its worker.
            with warnings.catch_warnings(action="ignore"):  # Dask advises scattering what is large.
                data = self._client.submit(
                    bytes, pickled(job.data), key=_new_key("data"), workers=[worker], allow_other_workers=True
                )
            self._data = {data_key(job): data}
        return self._data[data_key(job)]

    @contextmanager
    def _in_contact(self) -> Iterator[None]:
        try:
            if self._client.status == "running":
                yield
                return
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError):
                raise
        raise self._lost()

    def _lost(self) -> BoxoptError:
        return BoxoptError(f"lost the Dask scheduler at {self.address}; run again to do the remaining runs")


def _new_key(kind: str) -> str:
    return f"boxopt-{kind}-{uuid.uuid4().hex}"


def _portable_task() -> Callable[..., object]:
    """A nested function travels by value: the scheduler needs no boxopt, and a worker can say it has none."""

    def task(version: str, *arguments: Any) -> object:
        try:
            from boxopt import __version__ as found
        except ImportError:
            return "no boxopt"
        if found != version:
            return f"boxopt {found}"
        from boxopt.experiments.workers.remote import perform

        return perform(*arguments)

    return task
