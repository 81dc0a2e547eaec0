"""Jobs on the processes of this machine."""

import atexit
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack

from boxopt.experiments.workers.contract import Job, Order, Record, pickled, record_of
from boxopt.experiments.workers.performer import Performer


def perform_locally(jobs: Sequence[Job], n_workers: int, on_start: Callable[[int], None]) -> Iterator[Record]:
    waiting = iter(jobs)
    performers = [Performer() for _ in range(min(n_workers, len(jobs)))]
    on_start(len(performers))
    with ExitStack() as stack:
        for performer in performers:
            stack.callback(performer.close)
        # A traceback can keep this generator open to the very end, when threads no longer run.
        stack.callback(atexit.unregister, atexit.register(stack.close))
        running = {_begin(next(waiting), performer): performer for performer in performers}
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                performer = running.pop(future)
                yield future.result()
                # Only now, so that records never pile up where a kill would lose them.
                if (job := next(waiting, None)) is not None:
                    running[_begin(job, performer)] = performer


def _begin(job: Job, performer: Performer) -> Future[Record]:
    """Not on an executor: Python waits for its threads at exit, so Ctrl-C could wait for a whole run."""
    future: Future[Record] = Future()

    def work() -> None:
        try:
            future.set_result(record_of(job, performer.perform(Order.of(job), lambda: pickled(job.data))))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future
