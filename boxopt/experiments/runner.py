"""From a spec to its jobs, running those that have no record, and reporting on all of them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from itertools import chain, product
from pathlib import Path

import pandas as pd

from boxopt import model_file
from boxopt.boxes import Boxes
from boxopt.errors import InputError, UnavailableError, checked_count, checked_threads
from boxopt.experiments.datasets import load_dataset, read_reference
from boxopt.experiments.records import DamagedRecordError, Record, Store, runs_frame
from boxopt.experiments.report import write_report
from boxopt.experiments.runs import Job, PluginFile, loaded_settings, why_not_split
from boxopt.experiments.spec import Block, DataEntry, Settings, Spec, read_spec
from boxopt.experiments.workers import run_locally, run_on_cluster
from boxopt.formulations.contract import find_extensions
from boxopt.formulations.lookup import find_formulation, with_arguments
from boxopt.output.csv_file import csv_of_frame
from boxopt.runtime.files import PathLike, resolve_path, write_text
from boxopt.runtime.plugins import check_syntax, is_plugin, plugin_files, read_plugin
from boxopt.search.fast_boxes import N_FOLDS
from boxopt.solvers.lookup import check_solver_name, find_solver, is_native
from boxopt.solving.api import WARM_STARTS

_PLUGIN_ROLES = ("formulation", "solver", "extend")
_SOLVER_CHOICES = (*_PLUGIN_ROLES, "arguments", "options", "warm_start")
OnNote = Callable[[str], None]
_Run = tuple[Settings, tuple[PluginFile, ...]]


class Plan:
    """A spec's jobs, with their data and files loaded. `skipped_data` says why each absent data set is so.

    With `runs_nothing`, the checks that load a custom file or start a solver are left out.
    """

    def __init__(self, spec: Spec, folders: Sequence[Path], on_note: OnNote, runs_nothing: bool) -> None:
        self.spec, folder = spec, spec.path.parent
        self._files = cache(partial(_checked_files, folder.absolute(), runs_nothing))
        # Before the data, which may take long to read.
        grids = list(map(self._grid, spec.blocks))
        self.reference = read_reference(folder / spec.reference) if spec.reference else None
        self._load_data(folders, on_note)
        self.jobs = self._jobs(grids)
        for warning in dict.fromkeys(self._warnings()):
            on_note(warning)

    def jobs_on_ladder(self) -> list[Job]:
        """The jobs if "ladder" were the default formulation, as it was for some stored records."""
        blocks = (Block({"formulation": ["ladder"]} | block.axes) for block in self.spec.blocks)
        return self._jobs(map(self._grid, blocks))

    def _grid(self, block: Block) -> Iterator[tuple[DataEntry, _Run]]:
        runs = list(block.grid())
        files = [self._files(json.dumps(list(map(run.get, _SOLVER_CHOICES)))) for run in runs]
        return product(block.axes["data"], zip(runs, files, strict=True))

    def _jobs(self, grids: Iterable[Iterator[tuple[DataEntry, _Run]]]) -> list[Job]:
        jobs = (Job(self._data[entry.name], *run) for entry, run in chain(*grids) if entry.name in self._data)
        return list({(job.data.name, job.key): job for job in jobs}.values())

    def _load_data(self, folders: Sequence[Path], on_note: OnNote) -> None:
        entries: dict[str, DataEntry] = {}
        for entry in (entry for block in self.spec.blocks for entry in block.axes["data"]):
            if entries.setdefault(entry.name, entry) != entry:
                raise InputError(f'two data entries are called {entry.name!r}; give one a name = "..."')
        self._data, self.skipped_data = {}, {}
        for name, entry in entries.items():
            try:
                self._data[name] = load_dataset(entry, folders, on_note)
            except UnavailableError as error:
                self.skipped_data[name] = str(error)
        if not self._data:
            raise InputError(f"none of the data is here: {next(iter(self.skipped_data.values()))}")
        for name, reason in self.skipped_data.items():
            on_note(f"Skipped {name}: {reason}.")

    def _warnings(self) -> Iterator[str]:
        """Notes on what can be run, but is probably a mistake."""
        names: dict[str, str] = {}
        for job in {(job.data.name, job.settings["folds"]): job for job in self.jobs}.values():
            name = job.data.name
            if (first := names.setdefault(job.data.fingerprint, name)) != name:
                yield f"{first} and {name} are the same table. They share runs, but the report counts both."
            if reason := why_not_split(job.data.problem, job.settings["folds"]):
                yield f"Runs on {name} will fail: {reason}."
        runs = [job.settings for job in self.jobs]
        if any(run["folds"] and run.get("warm_start", "none") not in WARM_STARTS for run in runs):
            yield "A start of your own may have seen the rows that a fold holds out, and flatter its score."
        if any(run.get("inner_folds", N_FOLDS) != N_FOLDS and run["boxes"] != "auto" for run in runs):
            yield 'inner_folds has no effect on the runs whose boxes are not "auto".'
        if self.reference is None:
            return
        if len({run["negative_weight"] for run in runs}) < 2:
            yield "The reference will not be shown, as AUH needs two or more negative weights."
        folded = [job for job in self.jobs if job.settings["folds"]]
        ours = {(name, job.settings["method"]) for job in folded for name in (job.data.name, job.data.source)}
        if ours.isdisjoint(zip(self.reference["data"], self.reference["method"], strict=True)):
            yield "No row of the reference has the data and the method of a run with folds."


def _checked_files(folder: Path, runs_nothing: bool, choices: str) -> tuple[PluginFile, ...]:
    """Check a solver, its options and the custom files, which are given as JSON so as to be cached."""
    settings = dict(zip(_SOLVER_CHOICES, json.loads(choices), strict=True))
    solver, options, start = settings["solver"], settings["options"], settings["warm_start"]
    if solver is None:
        return ()
    files = [
        PluginFile(spec, role, folder, read_plugin(spec, role, folder))
        for role in _PLUGIN_ROLES
        if (spec := settings[role]) and (is_plugin(spec) or role == "extend")
    ]
    for each in files:
        check_syntax(each.spec, each.role, each.source)
    if not (is_native(solver) or is_plugin(solver)):
        check_solver_name(solver)
    if settings["arguments"] and not is_plugin(settings["formulation"]):
        with_arguments(settings["formulation"], settings["arguments"])
    if not runs_nothing:
        settings = loaded_settings(settings, files)
        find_extensions(settings["extend"] or ())
        find_formulation(settings["formulation"] or "auto")
    # HiGHS is a library. The other solvers check their options in a program, or under a licence.
    if not is_native(solver) and (solver == "highs" or not runs_nothing):
        # A solver that is missing here may be on the workers. If not, its runs are skipped there.
        with suppress(UnavailableError):
            adapter = find_solver(settings["solver"])
            if options:
                adapter.check_options(options)
    if start not in WARM_STARTS:
        path = resolve_path(folder, start)
        model, content = Boxes.load(path), model_file.read(path)
        # A run's key hashes this, so it must not change with the version that boxopt writes.
        document = model.to_dict() if isinstance(content, str) else content
        files.append(PluginFile(start, "warm_start", folder, json.dumps(document).encode()))
    return tuple(files)


def _input_files(spec: Spec, folders: Sequence[Path]) -> list[Path]:
    beside = spec.path.parent
    files = [spec.path, beside / spec.reference] if spec.reference else [spec.path]
    for axes in (block.axes for block in spec.blocks):
        files += [resolve_path(folder, entry.source) for entry in axes["data"] for folder in folders]
        files += [resolve_path(beside, start) for start in axes.get("warm_start", ())]
        files += plugin_files(*map(axes.get, _PLUGIN_ROLES), folder=beside)
    return files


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

    This is ``boxopt experiment``. Each run is saved as it ends, so the same call resumes after a stop. It
    returns ``runs.csv`` as a frame, where a run that failed has its `reason`. A spec, data file or folder
    that is not usable raises `InputError` before anything runs.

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
    small, retry_failed : bool
        Run the spec's ``[small]`` version; do the failed runs again.
    on_note : callable, optional
        Called with each note on the data, the spec or a damaged record.

    Examples
    --------
    >>> from pathlib import Path
    >>> from boxopt.experiments import run_experiment
    >>> _ = Path("trees.toml").write_text('data = "synthetic:square3D"\\nmethod = ["cart", "prim"]')
    >>> runs = run_experiment("trees.toml", jobs=1)
    >>> runs[["method", "outcome"]].values.tolist()
    [['cart', 'done'], ['prim', 'done']]
    """
    experiment = Experiment(spec, out, data_dir, jobs, scheduler, small, on_note or (lambda _: None))
    with experiment.store.locked():
        experiment.resume(retry_failed)
        experiment.run()
        return experiment.report()


def read_runs(folder: PathLike) -> pd.DataFrame:
    """Read every record in an experiment's folder, whichever spec it was run for.

    Each is a row, in order of key, with the columns of ``runs.csv``. A record that is damaged, a copy, or
    from a newer boxopt raises `InputError`.

    Examples
    --------
    >>> from pathlib import Path
    >>> from boxopt.experiments import read_runs, run_experiment
    >>> _ = Path("folds.toml").write_text('data = "synthetic:square3D"\\nmethod = "cart"\\nfolds = 2')
    >>> _ = run_experiment("folds.toml", "out", jobs=1)
    >>> sorted(read_runs("out")["fold"].tolist())
    [0, 1]
    """
    if not Path(folder, "runs").is_dir():
        raise InputError(f"{folder} holds no experiment: it has no folder named runs")
    store = Store(folder)
    return runs_frame(map(store.read, sorted(store.keys())))


class Experiment:
    """A plan and its folder. The arguments are those of `run_experiment`."""

    def __init__(
        self,
        path: PathLike,
        out: PathLike | None,
        data_dir: PathLike | None,
        jobs: int | None,
        scheduler: str | None,
        small: bool,
        on_note: OnNote,
        is_dry: bool = False,
    ) -> None:
        if jobs is not None and scheduler is not None:
            raise InputError("jobs is for local processes; on a cluster, each worker thread takes one run")
        self._n_workers = None if jobs is None else checked_count("the number of jobs", jobs, minimum=1)
        self._scheduler, self._on_note = scheduler, on_note
        spec = read_spec(path, small=small)
        if data_dir is not None and not Path(data_dir).is_dir():
            raise InputError(f"the data folder {data_dir} does not exist")
        folders = [spec.path.parent] if data_dir is None else [spec.path.parent, Path(data_dir)]
        default = spec.path.parent / "results" / (spec.path.stem + "-small" * small)
        self.store = Store(default if out is None else out)
        self.store.check_writable(_input_files(spec, folders))
        self.plan = Plan(spec, folders, on_note, is_dry)

    def resume(self, retry_failed: bool) -> None:
        """Read the `records` so far, and find the jobs `to_do`."""
        saved = self.store.keys()
        ours = saved & {job.key for job in self.plan.jobs}
        on_ladder = self.plan.jobs_on_ladder() if saved - ours else []
        if ours < saved & {job.key for job in on_ladder}:
            self.plan.jobs = on_ladder
            advice = 'To change that, set formulation = "auto".'
            self._on_note(f"These runs were begun on ladder, and go on with it. {advice}")
        jobs = {job.key: job for job in self.plan.jobs}
        self.records = {key: record for key in jobs if key in saved and (record := self._read(jobs[key]))}
        # A skipped run is always tried again, since its solver may have been installed since.
        final = ("done",) if retry_failed else ("done", "failed")
        finished = {key for key, record in self.records.items() if record["outcome"] in final}
        self.to_do = [job for key, job in jobs.items() if key not in finished]

    def _read(self, job: Job) -> Record | None:
        try:
            if (record := self.store.read(job.key))["settings"] == job.settings:
                return record
            reason = f"the settings in the record {job.key}.json were changed"
        except DamagedRecordError as error:
            reason = str(error)
        self._on_note(f"A run will be done again, as {reason}.")
        return None

    @property
    def n_workers(self) -> int:
        """The number of local processes. By default, each thread of a run gets a core."""
        max_threads = max((job.settings.get("threads", 1) for job in self.to_do), default=1)
        return max(1, min(self._n_workers or checked_threads(None) // max_threads, len(self.to_do)))

    def run(
        self,
        on_start: Callable[[int], None] = lambda _: None,
        on_record: Callable[[Record], None] = lambda _: None,
    ) -> None:
        """Do the runs that are left. `on_record` is called with each new record, once it is saved."""
        if not self.to_do:
            return
        if self._scheduler is None:
            new = run_locally(self.to_do, self.n_workers, on_start)
        else:
            new = run_on_cluster(self.to_do, self._scheduler, on_start)
        with closing(new):
            for record in new:
                self.store.write(record)
                self.records[record["key"]] = record
                on_record(record)

    def report(self) -> pd.DataFrame:
        plan, folder = self.plan, self.store.folder
        # Each record takes the name that the spec now gives its data.
        records = [self.records[job.key] | {"data": job.data.to_dict()} for job in plan.jobs]
        runs = runs_frame(records)
        write_text(folder / "runs.csv", csv_of_frame(runs))
        write_report(folder, records, plan.spec, plan.skipped_data, plan.reference)
        return runs

    def longest_seconds(self, n_workers: int) -> float:
        """The longest that the jobs can take in any order, by Graham's bound for list scheduling."""
        limits = [job.longest_seconds for job in self.to_do]
        longest = max(limits, default=0.0)
        return longest if len(limits) <= n_workers else (sum(limits) - longest) / n_workers + longest
