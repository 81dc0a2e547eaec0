"""Runs jobs side by side, on this machine or on a Dask cluster.

Either way, a `Performer` drives one long-lived process (child.py), which a keeper (keeper.py) clears up
after. So a run has the same isolation and the same limit wherever it is done.
"""

from collections.abc import Callable, Generator, Sequence

from boxopt.errors import checked_count
from boxopt.experiments.workers.cluster import perform_on_cluster
from boxopt.experiments.workers.contract import Job, Record, grouped_by_data
from boxopt.experiments.workers.local import perform_locally

__all__ = ["perform_all"]


def perform_all(
    jobs: Sequence[Job], *, n_workers: int, scheduler: str | None, on_start: Callable[[int], None]
) -> Generator[Record, None, None]:
    """One record a job, each as soon as it is done. Closing the generator stops all work.

    Jobs begin in their order, except that those on one data set are brought together. `on_start` is told
    how many can run at a time, before the first does. With a scheduler the cluster sets that number, not
    `n_workers`.
    """
    n_workers = checked_count("the number of runs at a time", n_workers, minimum=1)
    if not jobs:
        return
    if scheduler is None:
        yield from perform_locally(grouped_by_data(jobs), n_workers, on_start)
    else:
        yield from perform_on_cluster(grouped_by_data(jobs), scheduler, on_start)
