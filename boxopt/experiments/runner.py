"""From a spec to its jobs, running those that have no record, and reporting on all of them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import pandas as pd

from boxopt import model_file
from boxopt.boxes import Boxes
from boxopt.errors import InputError, UnavailableError, checked_count, checked_threads
from boxopt.experiments.cluster import run_on_cluster
from boxopt.experiments.datasets import Dataset, data_file, load_dataset, read_reference
from boxopt.experiments.records import DamagedRecordError, Outcome, Record, Store, runs_frame
from boxopt.experiments.report import write_report
from boxopt.experiments.runs import Job, PluginFile, loaded_settings, why_not_split
from boxopt.experiments.spec import Settings, Spec, read_spec
from boxopt.experiments.workers import run_locally
from boxopt.formulations.contract import find_extensions
from boxopt.formulations.lookup import find_formulation
from boxopt.output.csv_file import csv_of_frame
from boxopt.runtime.files import PathLike, resolve_path, write_text
from boxopt.runtime.plugins import check_syntax, is_plugin, plugin_files, read_plugin
from boxopt.search.fast_boxes import N_FOLDS
from boxopt.solvers.lookup import check_solver_name, find_solver, is_native
from boxopt.solving.api import WARM_STARTS

_PLUGIN_ROLES = ("formulation", "solver", "extend")


@dataclass(frozen=True)
class Plan:
    """A spec's jobs. `skipped_data` gives the reason for each data set that was not found."""

    spec: Spec
    jobs: tuple[Job, ...]
    skipped_data: dict[str, str]
    reference: pd.DataFrame | None
    with_default_formulation: frozenset[str]


def make_plan(
    spec: Spec, data_dir: Path | None, on_note: Callable[[str], None], *, runs_nothing: bool = False
) -> Plan:
    """With `runs_nothing`, the checks that load a custom file or start a solver are left out."""
    if data_dir is not None and not data_dir.is_dir():
        raise InputError(f"the data folder {data_dir} does not exist")
    check = cache(partial(_checked_files, spec.path.parent.absolute(), runs_nothing))
    grids = [[(run, check(_solver_choices(run))) for run in block.grid()] for block in spec.blocks]
    reference = None if spec.reference is None else read_reference(spec.reference)
    datasets, skipped_data = _load_data(spec, data_dir, on_note)
    jobs: dict[tuple[str, str], Job] = {}
    defaulted = set()
    for block, grid in zip(spec.blocks, grids, strict=True):
        for entry, (settings, files) in product(block.data, grid):
            if entry.name in datasets:
                job = Job(datasets[entry.name], settings, files)
                jobs.setdefault((entry.name, job.key), job)
                if "formulation" in settings and "formulation" not in block.axes:
                    defaulted.add(job.key)
    plan = Plan(spec, tuple(jobs.values()), skipped_data, reference, frozenset(defaulted))
    for warning in dict.fromkeys(_warnings(plan)):
        on_note(warning)
    return plan


def _warnings(plan: Plan) -> Iterator[str]:
    """Notes on what can be run, but is probably a mistake."""
    names: dict[str, str] = {}
    for job in {(job.data.name, job.settings["folds"]): job for job in plan.jobs}.values():
        name = job.data.name
        if (first := names.setdefault(job.data.fingerprint, name)) != name:
            yield f"{first} and {name} are the same table. They share their runs, but the report counts both."
        if reason := why_not_split(job.data.problem, job.settings["folds"]):
            yield f"Runs on {name} will fail: {reason}."
    if any(
        job.settings["folds"] and job.settings.get("warm_start", "none") not in WARM_STARTS
        for job in plan.jobs
    ):
        yield "A start of your own may have seen the rows that a fold holds out, and so flatter its score."
    if any(
        job.settings.get("inner_folds", N_FOLDS) != N_FOLDS and job.settings["boxes"] != "auto"
        for job in plan.jobs
    ):
        yield 'inner_folds has no effect on the runs whose boxes are not "auto".'
    if plan.reference is None:
        return
    if len({job.settings["negative_weight"] for job in plan.jobs}) < 2:
        yield "The reference will not be shown, as AUH needs two or more negative weights."
    published = set(zip(plan.reference["data"], plan.reference["method"], strict=True))
    if not any(
        (name, job.settings["method"]) in published
        for job in plan.jobs
        if job.settings["folds"]
        for name in (job.data.name, job.data.source)
    ):
        yield "No row of the reference has the data and the method of a run with folds."


def _load_data(
    spec: Spec, data_dir: Path | None, on_note: Callable[[str], None]
) -> tuple[dict[str, Dataset], dict[str, str]]:
    datasets: dict[str, Dataset] = {}
    skipped_data: dict[str, str] = {}
    for entry in dict.fromkeys(entry for block in spec.blocks for entry in block.data):
        if entry.name in datasets or entry.name in skipped_data:
            raise InputError(f'two data entries are called {entry.name!r}; give one a name = "..."')
        try:
            datasets[entry.name] = load_dataset(entry, spec.path.parent, data_dir, on_note)
        except UnavailableError as error:
            skipped_data[entry.name] = str(error)
    if not datasets:
        raise InputError(f"none of the data is here: {next(iter(skipped_data.values()))}")
    for name, reason in skipped_data.items():
        on_note(f"Skipped {name}: {reason}.")
    return datasets, skipped_data


def _solver_choices(settings: Settings) -> str:
    names = (*_PLUGIN_ROLES, "arguments", "options", "warm_start")
    return json.dumps({name: settings[name] for name in names if name in settings})


def _checked_files(folder: Path, runs_nothing: bool, choices: str) -> tuple[PluginFile, ...]:
    """Check a solver, its options and the custom files, which are given as JSON so as to be cached."""
    settings = json.loads(choices)
    if "solver" not in settings:
        return ()
    files = [
        PluginFile(spec, role, folder, read_plugin(spec, role, folder))
        for role in _PLUGIN_ROLES
        if (spec := settings.get(role)) and (is_plugin(spec) or role == "extend")
    ]
    if (start := settings["warm_start"]) not in WARM_STARTS:
        path = resolve_path(folder, start)
        model, content = Boxes.load(path), model_file.read(path)
        # A run's key hashes this, so it must not change with the version that boxopt writes.
        document = model.to_dict() if isinstance(content, str) else content
        files.append(PluginFile(start, "warm_start", folder, json.dumps(document).encode()))
    if runs_nothing:
        _check_without_running(settings, files)
        return tuple(files)
    loaded = loaded_settings(settings, files)
    find_extensions(loaded.get("extend", ()))
    if not is_native(settings["solver"]):
        find_formulation(loaded["formulation"])
        # A solver that is missing here may be on the workers. If not, its runs are skipped there.
        with suppress(UnavailableError):
            solver = find_solver(loaded["solver"])
            if settings["options"]:
                solver.check_options(settings["options"])
    return tuple(files)


def _check_without_running(settings: Settings, files: Sequence[PluginFile]) -> None:
    for each in files:
        if each.role != "warm_start":
            check_syntax(each.spec, each.role, each.source)
    if is_native(settings["solver"]):
        return
    if not is_plugin(settings["formulation"]):
        find_formulation(loaded_settings(settings, ())["formulation"])
    if not is_plugin(settings["solver"]):
        check_solver_name(settings["solver"])
    # HiGHS is a library. The other solvers check their options in a program, or under a licence.
    if settings["solver"] == "highs" and settings["options"]:
        find_solver("highs").check_options(settings["options"])


def _input_files(spec: Spec, data_dir: Path | None) -> list[Path]:
    folder, files = spec.path.parent, [spec.path, spec.reference]
    for block in spec.blocks:
        files += [data_file(entry, folder, data_dir) for entry in block.data]
        starts = (start for start in block.axes.get("warm_start", ()) if start not in WARM_STARTS)
        files += [resolve_path(folder, start) for start in starts]
        files += plugin_files(*(block.axes.get(role) for role in _PLUGIN_ROLES), folder=folder)
    return [path for path in files if path is not None]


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
        if scheduler is None:
            new = run_locally(self.to_do, self.local_workers(n_workers), on_start)
        else:
            new = run_on_cluster(self.to_do, scheduler, on_start)
        with closing(new):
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
    parsed, data_folder = read_spec(spec, small=small), None if data_dir is None else Path(data_dir)
    path = parsed.path
    store = Store(path.parent / "results" / (path.stem + "-small" * small) if out is None else out)
    store.check_writable(_input_files(parsed, data_folder))
    plan = make_plan(parsed, data_folder, on_note, runs_nothing=read_only)
    with nullcontext() if read_only else store.locked():
        plan = _as_begun(plan, store, on_note)
        jobs = {job.key: job for job in plan.jobs}
        records = {key: record for key, job in jobs.items() if (record := _saved_record(store, job, on_note))}
        # A skipped run is always tried again, since its solver may have been installed since.
        final = (Outcome.DONE,) if retry_failed else (Outcome.DONE, Outcome.FAILED)
        to_do = [job for key, job in jobs.items() if records.get(key, {}).get("outcome") not in final]
        yield Experiment(plan, store, records, to_do)


def _as_begun(plan: Plan, store: Store, on_note: Callable[[str], None]) -> Plan:
    """Stored records may have "ladder" where the spec names no formulation. Such a study goes on with it."""
    keys, ours = plan.with_default_formulation, {job.key for job in plan.jobs}
    jobs = [
        replace(job, settings=job.settings | {"formulation": "ladder"}) if job.key in keys else job
        for job in plan.jobs
    ]
    if any(map(store.has, keys)) or not any(store.has(job.key) for job in jobs if job.key not in ours):
        return plan
    on_note('These runs were begun on ladder, and go on with it. To change that, set formulation = "auto".')
    return replace(plan, jobs=tuple({(job.data.name, job.key): job for job in jobs}.values()))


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
