"""From a spec to its jobs. Data, solvers and custom files are checked here, before any run."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from boxopt.boxes import Boxes
from boxopt.errors import InputError, UnavailableError
from boxopt.experiments.datasets import Dataset, load_dataset
from boxopt.experiments.jobs import Job, PluginFile, loaded_settings
from boxopt.experiments.reference import read_reference
from boxopt.experiments.scoring import why_not_split
from boxopt.experiments.settings import Settings
from boxopt.experiments.spec import Spec
from boxopt.formulations.contract import find_extensions
from boxopt.formulations.lookup import find_formulation
from boxopt.runtime.files import resolve_path
from boxopt.runtime.plugins import is_plugin, read_plugin
from boxopt.solvers.lookup import find_solver
from boxopt.solving.api import WARM_STARTS
from boxopt.solving.native import is_native

_PLUGIN_ROLES = ("formulation", "solver", "extend")


@dataclass(frozen=True)
class Plan:
    """A spec's jobs. `skipped_data` gives the reason for each data set that was not found."""

    spec: Spec
    jobs: tuple[Job, ...]
    skipped_data: dict[str, str]
    reference: pd.DataFrame | None


def make_plan(spec: Spec, data_dir: Path | None, on_note: Callable[[str], None]) -> Plan:
    if data_dir is not None and not data_dir.is_dir():
        raise InputError(f"the data folder {data_dir} does not exist")
    grids = [list(block.grid()) for block in spec.blocks]
    checker = _SolverChecker(spec.path.parent.absolute())
    plugins = [[checker.check(settings) for settings in grid] for grid in grids]
    reference = None if spec.reference is None else read_reference(spec.reference)
    datasets, skipped_data = _load_data(spec, data_dir, on_note)
    jobs: dict[tuple[str, str], Job] = {}
    for block, grid, files in zip(spec.blocks, grids, plugins, strict=True):
        for entry in block.data:
            for settings, own in zip(grid, files, strict=True) if entry.name in datasets else ():
                job = Job(datasets[entry.name], settings, own)
                jobs.setdefault((entry.name, job.key), job)
    plan = Plan(spec, tuple(jobs.values()), skipped_data, reference)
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


class _SolverChecker:
    """Checks each solver, set of options and custom file once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checked: dict[str, tuple[PluginFile, ...]] = {}

    def check(self, settings: Settings) -> tuple[PluginFile, ...]:
        if "solver" not in settings:
            return ()
        key = json.dumps(
            [settings.get(name) for name in (*_PLUGIN_ROLES, "arguments", "options", "warm_start")]
        )
        if key not in self._checked:
            self._checked[key] = self._check(settings)
        return self._checked[key]

    def _check(self, settings: Settings) -> tuple[PluginFile, ...]:
        files = [
            PluginFile(spec, role, self._folder, read_plugin(spec, role, self._folder))
            for role in _PLUGIN_ROLES
            if (spec := settings.get(role)) and (is_plugin(spec) or role == "extend")
        ]
        if (start := settings["warm_start"]) not in WARM_STARTS:
            model = Boxes.load(resolve_path(self._folder, start))
            files.append(PluginFile(start, "warm_start", self._folder, json.dumps(model.to_dict()).encode()))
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
