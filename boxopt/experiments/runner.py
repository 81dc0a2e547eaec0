"""Running what an experiment still lacks, and reporting on all of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from boxopt.data.writing import csv_of_frame
from boxopt.errors import InputError, checked_count, checked_threads
from boxopt.experiments.frame import runs_frame
from boxopt.experiments.jobs import Job
from boxopt.experiments.plan import Plan, make_plan
from boxopt.experiments.records import DamagedRecordError, Record, Store
from boxopt.experiments.report import write_report
from boxopt.experiments.spec import read_spec
from boxopt.experiments.workers import perform_all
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
    """Do the runs of a spec that have no record yet, write the reports, and return one row for each run.

    The arguments are the options of ``boxopt experiment``. `on_note` is called with each note on the data.
    """
    n_workers = count_workers(jobs, scheduler)
    with open_experiment(spec, out, data_dir, small, retry_failed, on_note or (lambda _: None)) as experiment:
        for _ in experiment.run(n_workers, scheduler, lambda _: None):
            pass
        return experiment.report()


def read_runs(folder: PathLike) -> pd.DataFrame:
    """One row for each record in an experiment's folder, whichever spec it was run for."""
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
        """By default, as many as leave each run a core for each of its threads."""
        most_threads = max((job.settings.get("threads", 1) for job in self.to_do), default=1)
        return max(1, min(asked or checked_threads(None) // most_threads, len(self.to_do)))

    def run(
        self, n_workers: int | None, scheduler: str | None, on_start: Callable[[int], None]
    ) -> Iterator[Record]:
        """Each new record, once it is safely written."""
        if not self.to_do:
            return
        arriving = perform_all(
            self.to_do, n_workers=self.local_workers(n_workers), scheduler=scheduler, on_start=on_start
        )
        with closing(arriving):
            for record in arriving:
                self.store.write(record)
                self.records[record["key"]] = record
                yield record

    def in_order(self) -> list[Record]:
        """A record made under another name for the same data takes the name that the spec now gives."""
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
            skipped=self.plan.absent,
            focus=spec.focus,
            reference=self.plan.reference,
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
    with nullcontext() if read_only else store.claimed():
        jobs = {job.key: job for job in plan.jobs}
        records = {key: record for key, job in jobs.items() if (record := _saved(store, job, on_note))}
        # What was absent may have been installed since.
        settled = ("done",) if retry_failed else ("done", "failed")
        to_do = [job for key, job in jobs.items() if records.get(key, {}).get("outcome") not in settled]
        yield Experiment(plan, store, records, to_do)


def longest_seconds(jobs: Sequence[Job], n_workers: int) -> float:
    """The last run to start does so by the time that the others' mean share is done (Graham's bound)."""
    limits = [job.longest_seconds for job in jobs]
    longest = max(limits, default=0.0)
    return longest if len(limits) <= n_workers else (sum(limits) - longest) / n_workers + longest


def _saved(store: Store, job: Job, on_note: Callable[[str], None]) -> Record | None:
    try:
        record = store.read(job.key)
    except DamagedRecordError as error:
        on_note(f"A run will be done again, as {error}.")
        return None
    if record and record["settings"] != job.settings:
        on_note(f"A run will be done again, as the settings in the record {job.key}.json were changed.")
        return None
    return record
