"""Jobs on a Dask cluster: one for each worker thread at a time, so that none waits where it could be lost."""

from __future__ import annotations

import logging
import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from boxopt.experiments.workers.connection import Connection, connect
from boxopt.experiments.workers.contract import Job, Record, record_of

if TYPE_CHECKING:
    from distributed import Future

# Workers come and go for many reasons. A run that sees this many go is taken for the cause.
MAX_WORKERS_LOST = 5
_ROLL_CALL_SECONDS = 0.5


def perform_on_cluster(
    jobs: Sequence[Job], address: str, on_start: Callable[[int], None]
) -> Iterator[Record]:
    with connect(address) as connection:
        on_start(min(len(jobs), sum(_await_workers(connection).values())))
        yield from _Dispatch(connection, jobs).records()


def _await_workers(connection: Connection) -> dict[str, int]:
    """For as long as it takes, since they may be in a batch system's queue."""
    if not (threads := connection.threads()):
        logging.getLogger("boxopt").warning(
            "The Dask scheduler has no workers. Waiting for one; start it with: dask worker %s",
            connection.address,
        )
    while not threads:
        time.sleep(_ROLL_CALL_SECONDS)
        threads = connection.threads()
    return threads


@dataclass
class _Run:
    job: Job
    worker: str = ""
    workers_lost: int = 0


class _Dispatch:
    def __init__(self, connection: Connection, jobs: Sequence[Job]) -> None:
        self._connection = connection
        self._waiting = deque(map(_Run, jobs))
        self._interrupted: deque[_Run] = deque()
        self._running: dict[Future, _Run] = {}
        self._finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._threads: dict[str, int] = {}

    def records(self) -> Iterator[Record]:
        next_roll_call = 0.0
        while self._waiting or self._interrupted or self._running:
            if time.monotonic() >= next_roll_call:
                yield from self._call_the_roll()
                next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
            self._fill_threads()
            try:
                future = self._finished.get(timeout=_ROLL_CALL_SECONDS)
            except queue.Empty:
                continue
            if future in self._running:
                yield from self._collect(future)

    def _call_the_roll(self) -> Iterator[Record]:
        before, self._threads = self._threads, self._connection.threads()
        if before.keys() - self._threads.keys():
            self._connection.forget_data()
        for future, run in list(self._running.items()):
            # A worker that retires leaves its results with the others.
            if run.worker not in self._threads and future.status != "finished":
                yield from self._do_again(future)
        if not self._threads and not self._running and (self._waiting or self._interrupted):
            self._threads = _await_workers(self._connection)

    def _fill_threads(self) -> None:
        free = Counter(self._threads) - Counter(run.worker for run in self._running.values())
        # Interrupted runs are kept apart, lest one that kills its workers take the same neighbour each time.
        at_risk = {run.worker for run in self._running.values() if run.workers_lost}
        while free := +free:
            safe = [worker for worker in free if worker not in at_risk]
            if self._interrupted and safe:
                run, worker = self._interrupted.popleft(), safe[0]
                at_risk.add(worker)
            elif self._waiting:
                run, worker = self._waiting.popleft(), max(free, key=free.__getitem__)
            else:
                return
            free[worker] -= 1
            run.worker = worker
            future = self._connection.submit(run.job, worker)
            self._running[future] = run
            future.add_done_callback(self._finished.put)

    def _collect(self, future: Future) -> Iterator[Record]:
        run = self._running[future]
        try:
            outcome = self._connection.outcome(future, run.worker)
        except TimeoutError:
            future.add_done_callback(self._finished.put)
            return
        if outcome is None:
            self._threads.pop(run.worker, None)
            self._connection.forget_data()
            yield from self._do_again(future)
        else:
            del self._running[future]
            future.release()
            yield record_of(run.job, outcome)

    def _do_again(self, future: Future) -> Iterator[Record]:
        run = self._running.pop(future)
        future.release()
        run.workers_lost += 1
        if run.workers_lost < MAX_WORKERS_LOST:
            self._interrupted.append(run)
        else:
            yield run.job.lost(f"{run.workers_lost} Dask workers in turn were lost while doing it")
