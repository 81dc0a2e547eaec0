"""Running jobs side by side, on this machine or on a Dask cluster.

Either way each job runs in a `WorkerProcess`, so it has the same isolation and the same hard limit.
"""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from boxopt.experiments.workers.cluster import run_on_cluster
from boxopt.experiments.workers.process import WorkerProcess
from boxopt.experiments.workers.protocol import Job, Record, Task, grouped_by_data, pickled, to_record


def run_jobs(
    jobs: Sequence[Job], *, n_workers: int, scheduler: str | None, on_start: Callable[[int], None]
) -> Generator[Record, None, None]:
    """Yield each job's record as soon as it is done. The caller must close the generator, which stops work.

    Jobs start in order, except that those on one data set are kept together. `on_start` is called first,
    with the number that can run at a time. With a scheduler, the cluster sets that number.
    """
    if scheduler is None:
        yield from _run_locally(grouped_by_data(jobs), n_workers, on_start)
    else:
        yield from run_on_cluster(grouped_by_data(jobs), scheduler, on_start)


def _run_locally(jobs: Sequence[Job], n_workers: int, on_start: Callable[[int], None]) -> Iterator[Record]:
    processes = [WorkerProcess() for _ in range(min(n_workers, len(jobs)))]
    waiting, closed = iter(jobs), threading.Event()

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
