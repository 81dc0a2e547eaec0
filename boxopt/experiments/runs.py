"""One run of one method, and its record. `compare` and `experiment` both make their runs here."""

from __future__ import annotations

import datetime as dt
import hashlib
import json
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from boxopt import __version__
from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, InputError, UnavailableError, checked_threads
from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.datasets import Dataset
from boxopt.experiments.records import Record, Solve, new_record, to_json
from boxopt.experiments.spec import HEURISTICS, REQUIREMENTS, Settings
from boxopt.features import Flags
from boxopt.formulations.lookup import with_arguments
from boxopt.problem import Problem, flagged_rows, with_costs
from boxopt.result import Result
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.plugins import load_plugin
from boxopt.runtime.processes import describe_error
from boxopt.runtime.states import StopReason
from boxopt.score import Counts
from boxopt.solvers.lookup import NATIVE, find_solver, is_native
from boxopt.solving.api import solve
from boxopt.solving.starting import choose_n_boxes

CHOOSING_SHARE = 0.25
"""With boxes = "auto", this share of the time limit is allowed beforehand for choosing them."""

# A run is stopped by force this long after its time limit. Some baselines take no limit at all.
_GRACE_SHARE, _GRACE_SECONDS = 0.25, 10.0
_SOLVE_SETTINGS = (
    *("formulation", "solver", "time_limit", "warm_start", "gap", "threads", "seed", "options", "extend"),
    *("lp_bound", "on_progress", "on_note"),
)
# A record's figures and, if there is a model, the rows of the whole data that it flags.
_Fitted = tuple[Record, Flags | None]


@dataclass(frozen=True)
class PluginFile:
    """A user's file as the spec names it, with its content when the spec was read. `role` is its setting."""

    spec: str
    role: str
    folder: Path
    source: bytes

    @property
    def identity(self) -> tuple[str, str]:
        """The file's name and hash. A checkout on Windows has other line ends, and is the same file."""
        name = self.spec if self.role == "warm_start" else self.spec.rpartition(":")[0]
        return name, hashlib.sha256(self.source.replace(b"\r\n", b"\n")).hexdigest()

    def load(self, arguments: Settings | None) -> object:
        if self.role == "warm_start":
            return Boxes.from_dict(json.loads(self.source))
        return load_plugin(self.spec, self.role, folder=self.folder, source=self.source, arguments=arguments)


def loaded_settings(settings: Settings, files: Sequence[PluginFile]) -> Settings:
    """The settings, with an object in place of each file's name, and of a formulation with arguments."""
    arguments = settings.get("arguments")
    loaded = {each.role: each.load(arguments if each.role == "formulation" else None) for each in files}
    if arguments and "formulation" not in loaded:
        loaded["formulation"] = with_arguments(settings["formulation"], arguments)
    return settings | loaded


@dataclass(frozen=True)
class Job:
    """One run, with the files that its settings name, so that it can be sent to any worker."""

    data: Dataset
    settings: Settings
    plugins: tuple[PluginFile, ...] = ()

    @cached_property
    def key(self) -> str:
        identity = [self.data.fingerprint, self.settings, dict(each.identity for each in self.plugins)]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]

    @property
    def longest_seconds(self) -> float:
        shares = 1 + _GRACE_SHARE + CHOOSING_SHARE * (self.settings.get("boxes") == "auto")
        return self.settings["time_limit"] * shares + _GRACE_SECONDS

    def prepare(self) -> None:
        """Import and compile, with no time limit."""
        # Whatever goes wrong here goes wrong again in `run`, which records it.
        with suppress(Exception):
            _load_method(loaded_settings(self.settings, self.plugins))

    def run(self) -> Record:
        """The record for an experiment, where what is left when a solver dies is no measurement of it."""
        record = self.attempt()
        if solver_report(record).get("stopped_by") == StopReason.FAILURE:
            return self.failure_record(" ".join(record["notes"])) | {"environment": record["environment"]}
        return record

    def attempt(self, **changes: Any) -> Record:
        """Fit and score. An error becomes the outcome, and is not raised. `changes` are passed to `solve`."""
        data, versions = self.data.problem, {}
        try:
            settings = loaded_settings(self.settings, self.plugins) | changes
            problem, is_test = split(data, settings)
            versions = _load_method(settings)
            if settings["method"] in BASELINES:
                figures, flagged = _fit_baseline(problem, data, is_test, settings)
            else:
                figures, flagged = _fit_boxes(problem, data, settings)
            if flagged is not None:
                figures["objective"] = problem.perfect_objective - figures["loss"]
                for name, rows in (("training", ~is_test), ("test", is_test)):
                    counts = Counts.tally(flagged[rows], data.y[rows], data.weights[rows])
                    figures[name] = counts.to_dict() if rows.any() else None
            # Figures that cannot be saved fail this run, and not the whole experiment.
            record = self._record(**json.loads(to_json(figures)))
        except Exception as error:
            reason = str(error) if isinstance(error, BoxoptError) else describe_error(error)
            outcome = "skipped" if isinstance(error, UnavailableError) else "failed"
            record = self.failure_record(reason, outcome)
        return record | {"environment": _environment() | {"versions": _environment()["versions"] | versions}}

    def failure_record(self, reason: str, outcome: str = "failed") -> Record:
        return self._record(outcome=outcome, reason=" ".join(reason.split()))

    def _record(self, **fields: Any) -> Record:
        return new_record(
            key=self.key,
            data=self.data.to_dict(),
            settings=self.settings,
            files=dict(each.identity for each in self.plugins),
            finished=dt.datetime.now(dt.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            **fields,
        )


def solver_report(record: Record) -> Record:
    return record["solve"]["solver_report"] if record["solve"] else {}


def why_not_split(data: Problem, n_folds: int | None) -> str | None:
    """Why the data cannot be split into this many folds, or None."""
    labels = data.y[data.weights > 0]
    if n_folds is not None and (fewest := min(labels.sum(), (~labels).sum())) < n_folds:
        return f"{n_folds} folds need {n_folds} rows of each class, and one class has {fewest}"
    return None


def split(data: Problem, settings: Settings) -> tuple[Problem, Flags]:
    """The run's training problem, and which rows of the data are held out.

    The folds are scikit-learn's, and not those of `validation`, so that other tools can repeat them and a
    stored record keeps its meaning. Settings that give no negative weight take the problem as it is posed.
    """
    is_test, n_folds = np.zeros(data.n_rows, dtype=bool), settings.get("folds")
    if "negative_weight" not in settings:
        return data, is_test
    if reason := why_not_split(data, n_folds):
        raise InputError(reason)
    if n_folds is not None:
        from sklearn.model_selection import StratifiedKFold

        rows = np.flatnonzero(data.weights > 0)
        folds = StratifiedKFold(n_folds, shuffle=True, random_state=settings["split_seed"])
        _, test = list(folds.split(rows, data.y[rows]))[settings["fold"]]
        is_test[rows[test]] = True
    problem = with_costs(
        data.subset(np.flatnonzero(~is_test)),
        settings["negative_weight"],
        settings.get("box_cost", 0),
        settings.get("condition_cost", 0),
        **{name: settings[name] for name in REQUIREMENTS if name in settings},
    )
    problem.condition_types = settings.get("condition_types", "basic")
    return problem, is_test


def load_search(**arguments: Any) -> None:
    """Solve a tiny problem, which imports and compiles what would otherwise count against a run's time."""
    solve(Problem([[0.0], [1.0], [2.0], [3.0]], [1, 0, 0, 1]), 2, solver=NATIVE, threads=1, **arguments)


_load_search_once = cache(load_search)


def _load_method(settings: Settings) -> dict[str, str]:
    """Load what a run needs, and return the versions. Raises `UnavailableError` if it is not installed."""
    method, solver = settings["method"], settings.get("solver", NATIVE)
    if method in BASELINES:
        return BASELINES[method].load()
    _load_search_once(stop_after="fast" if method == "fast" else None)
    if is_native(solver):
        return {}
    adapter = find_solver(solver)
    return {adapter.name: adapter.availability().version or "unknown"}


def _fit_baseline(problem: Problem, data: Problem, is_test: Flags, settings: Settings) -> _Fitted:
    baseline = BASELINES[settings["method"]]
    flagged, model = baseline.fit_predict(problem, data.X, settings["seed"], settings["time_limit"])
    errors = Counts.tally(flagged[~is_test], problem.y, problem.weights)
    loss = errors.false_negatives + problem.negative_weight * errors.false_positives
    size = dict(zip(("n_boxes", "n_conditions"), model.size, strict=True))
    return {"loss": loss, "seconds": model.seconds, "notes": model.notes, **size}, flagged


def _fit_boxes(problem: Problem, data: Problem, settings: Settings) -> _Fitted:
    method, n_boxes, choosing_seconds = settings["method"], settings["boxes"], 0.0
    arguments = {name: settings[name] for name in _SOLVE_SETTINGS if name in settings}
    arguments.setdefault("threads", 1)
    if n_boxes == "auto":
        # Choosing here gives every solver and start the same number of boxes, and the whole time limit.
        deadline = Deadline.after(CHOOSING_SHARE * settings["time_limit"])
        n_boxes = choose_n_boxes(
            problem, settings["seed"], deadline, settings["inner_folds"], by_fast_boxes_alone=method == "fast"
        )
        choosing_seconds = deadline.elapsed
        if isinstance(start := settings.get("warm_start"), Boxes):
            n_boxes = max(n_boxes, start.n_boxes)
    if method in HEURISTICS:
        arguments["stop_after"] = method
    elif method == "fit":
        arguments["time_limit"] = "auto"
    # Runs that differ only in their start must not differ in the solver's settings too.
    result = solve(problem, n_boxes, **arguments, tune_to_start=False)
    figures: Record = {"seconds": choosing_seconds + result.seconds, "max_boxes": n_boxes}
    if result.was_interrupted:
        figures["interrupted"] = True
    if method in HEURISTICS:
        boxes, own = _heuristic_model(problem, result, method)
    else:
        boxes, solved = result.boxes, result.to_dict()
        figures["solve"] = {key: solved[key] for key in Solve.__struct_fields__}
        own = {"loss": result.loss, "notes": result.notes}
    if boxes is None:
        return figures | own, None
    figures |= {
        "n_boxes": boxes.n_boxes,
        "n_conditions": boxes.n_conditions,
        "meets_requirements": not problem.broken_requirements(boxes),
        "model": boxes.to_dict(),
    }
    return figures | own, flagged_rows(data, boxes)


def _heuristic_model(problem: Problem, result: Result, method: str) -> tuple[Boxes | None, Record]:
    """The model as the heuristic left it. `result.boxes` is another if this one is not allowed."""
    stage, notes = result.fast_boxes if method == "fast" else result.polished, []
    if stage is None and result.fast_boxes is not None:
        stage, notes = result.fast_boxes, ["Polishing did not run, so this is Fast Boxes' model."]
    if stage is None:
        return result.boxes, {"loss": result.loss, "notes": result.notes}
    if not (stage.meets_requirements or result.constrained or problem.broken_requirements(stage.boxes)):
        return None, {"notes": ["The time ran out before the formulation could price it."]}
    return stage.boxes, {"loss": stage.loss, "meets_requirements": stage.meets_requirements, "notes": notes}


@cache
def _environment() -> dict[str, Any]:
    """What a record's times belong to. Nothing here names the host or the user."""
    processor = platform.processor() or platform.machine()
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text(errors="replace")):
            processor = named[1].strip()
    libraries = {name: version(name) for name in ("numpy", "numba", "pyomo", "scikit-learn")}
    return {
        "processor": processor,
        "cores": checked_threads(None),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "system": platform.system(),
        "versions": {"boxopt": __version__, "python": platform.python_version(), **libraries},
    }
