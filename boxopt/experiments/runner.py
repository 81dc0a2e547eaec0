"""Running what an experiment still lacks, and reporting on all of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from boxopt.errors import InputError, checked_count, checked_threads
from boxopt.experiments.frame import runs_frame
from boxopt.experiments.jobs import Job
from boxopt.experiments.methods import Outcome
from boxopt.experiments.plan import Plan, make_plan
from boxopt.experiments.records import DamagedRecordError, Record, Store
from boxopt.experiments.report import write_report
from boxopt.experiments.spec import read_spec
from boxopt.experiments.workers import run_jobs
from boxopt.output.csv_file import csv_of_frame
from boxopt.runtime.files import PathLike, write_text


def run_experiment(
    spec: PathLike,
    out: PathLike | None = None,
    *,
    data_dir: PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    small: bool = False,
    retry_failed: bool = False,
    on_note: Callable[[str], None] | None = None,
) -> pd.DataFrame:
    """Do the runs of a spec that have no record yet, and write the reports.

    This is ``boxopt experiment``. Each run is saved as it ends, so the same call resumes after a stop.

    Parameters
    ----------
    spec : path
        The TOML file that names the data, the methods and their settings.
    out : path, optional
        The folder for records and reports. By default ``results/SPEC``, beside the spec.
    data_dir : path, optional
        Where to look for a data file that is not beside the spec.
    jobs : int, optional
        Runs at a time on this machine. By default, the cores divided by the most threads of any run.
    scheduler : str, optional
        The address of a Dask scheduler, to run on its cluster instead.
    small : bool
        Run the spec's ``[small]`` version.
    retry_failed : bool
        Do the failed runs again.
    on_note : callable, optional
        Called with each note on the data, the spec or a damaged record.

    Returns
    -------
    DataFrame
        One row for each run of the spec, as in ``runs.csv``. A run that failed has its `reason` there.

    Raises
    ------
    InputError
        The spec, a data file or the folder is not usable. Nothing has been run.
    BoxoptError
        Another experiment is using the folder, or the workers or the scheduler cannot be used.

    Examples
    --------
    >>> from pathlib import Path
    >>> from boxopt.experiments import run_experiment
    >>> _ = Path("trees.toml").write_text('data = "synthetic:square3D"\\nmethod = ["cart", "prim"]')
    >>> runs = run_experiment("trees.toml", jobs=1)
    >>> runs[["method", "outcome"]].values.tolist()
    [['cart', 'done'], ['prim', 'done']]
    """
    n_workers = count_workers(jobs, scheduler)
    with open_experiment(spec, out, data_dir, small, retry_failed, on_note or (lambda _: None)) as experiment:
        experiment.run(n_workers, scheduler)
        return experiment.report()


def read_runs(folder: PathLike) -> pd.DataFrame:
    """Read every record in an experiment's folder, whichever spec it was run for.

    Parameters
    ----------
    folder : path
        The experiment's output folder, which holds ``runs``.

    Returns
    -------
    DataFrame
        One row for each record, in order of key, with the columns of ``runs.csv``.

    Raises
    ------
    InputError
        The folder holds no experiment, or a record is damaged, a copy, or from a newer boxopt.

    Examples
    --------
    >>> from pathlib import Path
    >>> from boxopt.experiments import read_runs, run_experiment
    >>> _ = Path("folds.toml").write_text('data = "synthetic:square3D"\\nmethod = "cart"\\nfolds = 2')
    >>> _ = run_experiment("folds.toml", "out", jobs=1)
    >>> sorted(read_runs("out")["fold"].tolist())
    [0, 1]
    """
    return runs_frame(Store(folder).read_all())


def count_workers(jobs: int | None, scheduler: str | None) -> int | None:
    if jobs is not None and scheduler is not None:
        raise InputError("jobs is for local processes; on a cluster, each worker thread takes one run")
    return None if jobs is None else checked_count("the number of jobs", jobs, minimum=1)


@dataclass
class Experiment:
    """A plan, and the records that it has so far."""

    plan: Plan
    store: Store
    records: dict[str, Record]
    to_do: list[Job]

    def local_workers(self, asked: int | None) -> int:
        """The number of worker processes. By default, each thread of a run gets a core."""
        max_threads = max((job.settings.get("threads", 1) for job in self.to_do), default=1)
        return max(1, min(asked or checked_threads(None) // max_threads, len(self.to_do)))

    def run(
        self,
        n_workers: int | None,
        scheduler: str | None,
        on_start: Callable[[int], None] = lambda _: None,
        on_record: Callable[[Record], None] = lambda _: None,
    ) -> None:
        """Do the runs that are left. `on_record` is called with each new record, once it is saved."""
        if not self.to_do:
            return
        n_workers = self.local_workers(n_workers)
        with closing(
            run_jobs(self.to_do, n_workers=n_workers, scheduler=scheduler, on_start=on_start)
        ) as new:
            for record in new:
                self.store.write(record)
                self.records[record["key"]] = record
                on_record(record)

    def in_order(self) -> list[Record]:
        """The records in the spec's order, each with the name that the spec now gives its data."""
        return [
            self.records[job.key] | {"data": job.data.to_dict()}
            for job in self.plan.jobs
            if job.key in self.records
        ]

    def report(self) -> pd.DataFrame:
        records, spec = self.in_order(), self.plan.spec
        runs = runs_frame(records)
        write_text(self.store.folder / "runs.csv", csv_of_frame(runs))
        write_report(
            self.store.folder,
            records,
            title=spec.title,
            description=spec.description,
            skipped=self.plan.skipped_data,
            focus=spec.focus,
            reference=self.plan.reference,
            latex=spec.latex,
        )
        return runs


@contextmanager
def open_experiment(
    spec: PathLike,
    out: PathLike | None,
    data_dir: PathLike | None,
    small: bool,
    retry_failed: bool,
    on_note: Callable[[str], None],
    *,
    read_only: bool = False,
) -> Iterator[Experiment]:
    plan = make_plan(read_spec(spec, small=small), None if data_dir is None else Path(data_dir), on_note)
    path = plan.spec.path
    store = Store(path.parent / "results" / (path.stem + "-small" * small) if out is None else out)
    store.check_writable()
    with nullcontext() if read_only else store.locked():
        jobs = {job.key: job for job in plan.jobs}
        records = {key: record for key, job in jobs.items() if (record := _saved_record(store, job, on_note))}
        # A skipped run is always tried again, since its solver may have been installed since.
        final = (Outcome.DONE,) if retry_failed else (Outcome.DONE, Outcome.FAILED)
        to_do = [job for key, job in jobs.items() if records.get(key, {}).get("outcome") not in final]
        yield Experiment(plan, store, records, to_do)


def longest_seconds(jobs: Sequence[Job], n_workers: int) -> float:
    """The longest that the jobs can take in any order, by Graham's bound for list scheduling."""
    limits = [job.longest_seconds for job in jobs]
    longest = max(limits, default=0.0)
    return longest if len(limits) <= n_workers else (sum(limits) - longest) / n_workers + longest


def _saved_record(store: Store, job: Job, on_note: Callable[[str], None]) -> Record | None:
    try:
        record = store.read(job.key)
    except DamagedRecordError as error:
        on_note(f"A run will be done again, as {error}.")
        return None
    if record and record["settings"] != job.settings:
        on_note(f"A run will be done again, as the settings in the record {job.key}.json were changed.")
        return None
    return record
