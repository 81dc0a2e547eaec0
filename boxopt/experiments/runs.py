"""One run of one method, and its record. `compare` and `experiment` both make their runs here."""

from __future__ import annotations

import datetime as dt
import hashlib
import json
import os
import platform
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from boxopt import __version__
from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, InputError, UnavailableError, checked_threads
from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.baselines.contract import Prediction
from boxopt.experiments.datasets import Dataset
from boxopt.experiments.records import Record, new_record, to_json
from boxopt.experiments.spec import REQUIREMENTS, Settings
from boxopt.features import Flags, Floats
from boxopt.formulations.lookup import with_arguments
from boxopt.problem import Problem, with_costs
from boxopt.result import Progress, Result, counts_to_dict
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.plugins import load_plugin
from boxopt.runtime.states import StopReason
from boxopt.score import Counts
from boxopt.search.fast_boxes import fit_fast_boxes, load_kmeans
from boxopt.solvers.lookup import find_solver
from boxopt.solving.api import solve
from boxopt.solving.native import is_native
from boxopt.solving.quick import quick_search

CHOOSING_SHARE = 0.25
"""With boxes = "auto", this share of the time limit is allowed beforehand for choosing them."""

_SOLVE_SETTINGS = (
    "formulation",
    "solver",
    "time_limit",
    "warm_start",
    "gap",
    "threads",
    "seed",
    "options",
    "extend",
    "lp_bound",
)


class Outcome(StrEnum):
    """How a run ended. It is skipped if its solver or library is unavailable."""

    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class RunResult:
    """What a run gave. `result` is that of `solve`, and `prediction` that of a baseline."""

    outcome: Outcome = Outcome.DONE
    reason: str | None = None
    seconds: float | None = None
    max_boxes: int | None = None
    boxes: Boxes | None = None
    loss: float | None = None
    notes: tuple[str, ...] = ()
    result: Result | None = None
    prediction: Prediction | None = None
    versions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_error(cls, error: Exception) -> RunResult:
        reason = str(error) if isinstance(error, BoxoptError) else f"{type(error).__name__}: {error}"
        outcome = Outcome.SKIPPED if isinstance(error, UnavailableError) else Outcome.FAILED
        return cls(outcome, " ".join(reason.split()))


def run_method(
    problem: Problem,
    settings: Mapping[str, Any],
    rows: Floats | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_note: Callable[[str], None] | None = None,
) -> RunResult:
    """Fit ``settings["method"]`` to the problem. An error becomes the outcome, and is not raised.

    The settings are named as in a spec, but a solver or formulation may also be an object. A baseline gives
    no model, so it flags `rows` instead. The callbacks are those of `solve`.
    """
    versions: Mapping[str, str] = {}
    try:
        versions = load_method(settings["method"], settings.get("solver"))
        if baseline := BASELINES.get(settings["method"]):
            rows = problem.X if rows is None else rows
            prediction = baseline.fit_predict(problem, rows, settings["seed"], settings["time_limit"])
            run = RunResult(seconds=prediction.seconds, notes=prediction.notes, prediction=prediction)
        else:
            began = time.monotonic()
            run = _fit_boxes(problem, settings, on_progress, on_note)
            run = replace(run, seconds=time.monotonic() - began)
    except Exception as error:
        run = RunResult.from_error(error)
    return replace(run, versions=versions)


def load_method(
    method: str, solver: Any = None, on_compile: Callable[[], None] = lambda: None
) -> dict[str, str]:
    """Import and compile what a run needs, so that no clock counts it, and return the versions.

    Raises `UnavailableError` if its library or solver is not installed.
    """
    if method in BASELINES:
        return dict(BASELINES[method].load())
    _warm_up_fast_boxes()
    if method != "fast":
        from boxopt.search import polishing

        polishing.prepare(on_compile)
    if is_native(solver):
        from boxopt.search import native as preparing

        preparing.prepare(on_compile)
    if solver is None or is_native(solver):
        return {}
    import boxopt.solving.milp  # noqa: F401

    adapter = find_solver(solver)
    return {adapter.name: adapter.availability().version or "unknown"}


@cache
def _warm_up_fast_boxes() -> None:
    """The first fit in a process loads k-means, which no later one would pay for."""
    load_kmeans()
    fit_fast_boxes(
        Problem([[0.0], [1.0], [2.0], [3.0]], [1, 0, 0, 1]), 2, seed=0, deadline=Deadline.after(None)
    )


def _fit_boxes(
    problem: Problem,
    settings: Mapping[str, Any],
    on_progress: Callable[[Progress], None] | None,
    on_note: Callable[[str], None] | None,
) -> RunResult:
    method, n_boxes, seed, limit = (settings[name] for name in ("method", "boxes", "seed", "time_limit"))
    if method == "fast" or n_boxes == "auto":
        # Choosing here gives every solver and start the same number of boxes, and the whole time limit.
        deadline = Deadline.after(limit if method == "fast" else CHOOSING_SHARE * limit)
        fast = fit_fast_boxes(problem, n_boxes, seed=seed, deadline=deadline, n_folds=settings["inner_folds"])
        n_boxes = fast.n_boxes
        if method == "fast":
            return RunResult(max_boxes=n_boxes, boxes=fast.boxes, loss=problem.score(fast.boxes).loss)
    if method == "polished":
        result = quick_search(problem, n_boxes, seed, Deadline.after(limit))
        return RunResult(max_boxes=n_boxes, boxes=result.boxes, loss=result.loss, notes=result.notes)

    arguments = {name: settings[name] for name in _SOLVE_SETTINGS if name in settings}
    if isinstance(start := arguments.get("warm_start"), Boxes) and settings["boxes"] == "auto":
        n_boxes = max(n_boxes, start.n_boxes)
    if method == "fit":
        arguments["time_limit"] = "auto"
    # Runs that differ only in their start must not differ in the solver's settings too.
    result = solve(
        problem, n_boxes, **arguments, tune_to_start=False, on_progress=on_progress, on_note=on_note
    )
    run = RunResult(
        max_boxes=n_boxes, boxes=result.boxes, loss=result.loss, notes=result.notes, result=result
    )
    if result.solver_report.stopped_by == StopReason.FAILURE:
        # `solve` falls back on its start when a solver dies. That is no measurement of the solver.
        return replace(run, outcome=Outcome.FAILED, reason=" ".join(" ".join(result.notes).split()))
    return run


_SOLVE_KEYS = (
    *("status", "bound", "loss_bound", "gap", "tolerance", "solver", "custom_objective", "solver_report"),
    *("seconds", "solver_seconds", "fast_boxes", "polished", "trajectory", "formulation", "constrained"),
)


def why_not_split(data: Problem, n_folds: int | None) -> str | None:
    """Why the data cannot be split into this many folds, or None."""
    labels = data.y[data.weights > 0]
    if n_folds is not None and (fewest := min(labels.sum(), (~labels).sum())) < n_folds:
        return f"{n_folds} folds need {n_folds} rows of each class, and one class has {fewest}"
    return None


def split(data: Problem, settings: Settings) -> tuple[Problem, Flags]:
    """The run's training problem, and which rows of the data are held out."""
    from sklearn.model_selection import StratifiedKFold

    is_test, n_folds = np.zeros(data.n_rows, dtype=bool), settings["folds"]
    if reason := why_not_split(data, n_folds):
        raise InputError(reason)
    if n_folds is not None:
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


def score_run(run: RunResult, problem: Problem, data: Problem, is_test: Flags) -> dict[str, Any]:
    """The figures of the record of a run that is done. `problem` has the rows of `data` that trained it."""
    figures: dict[str, Any] = {"seconds": run.seconds, "max_boxes": run.max_boxes, "notes": list(run.notes)}
    if run.result is not None:
        solved = run.result.to_dict()
        figures["solve"] = {key: solved[key] for key in _SOLVE_KEYS}
    if run.prediction is not None:
        flagged = np.asarray(run.prediction.flagged, dtype=bool)
        errors = Counts.tally(flagged[~is_test], problem.y, problem.weights)
        loss = errors.false_negatives + problem.negative_weight * errors.false_positives
        figures |= {"n_boxes": run.prediction.n_boxes, "n_conditions": run.prediction.n_conditions}
    elif run.boxes is not None and run.loss is not None:
        flagged, loss = np.logical_or.reduce(data.contains(run.boxes)), run.loss
        figures |= {
            "n_boxes": run.boxes.n_boxes,
            "n_conditions": run.boxes.n_conditions,
            "meets_requirements": not problem.broken_requirements(run.boxes),
            "model": run.boxes.to_dict(),
        }
    else:
        return figures
    for name, rows in (("training", ~is_test), ("test", is_test)):
        if rows.any():
            figures[name] = counts_to_dict(Counts.tally(flagged[rows], data.y[rows], data.weights[rows]))
    return figures | {"loss": loss, "objective": problem.perfect_objective - loss}


_LIBRARIES = ("numpy", "numba", "pyomo", "scikit-learn")


def describe_environment(versions: Mapping[str, str]) -> dict[str, Any]:
    return {**_hardware(), "versions": {**_versions(), **versions}}


@cache
def _hardware() -> dict[str, Any]:
    processor, memory = platform.processor() or platform.machine(), None
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text(errors="replace")):
            processor = named[1].strip()
    with suppress(AttributeError, ValueError, OSError):
        memory = round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30)
    return {
        "processor": processor,
        "cores": checked_threads(None),
        "memory_gib": memory,
        "system": platform.system(),
    }


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"boxopt": __version__, "python": platform.python_version(), **libraries}


# A run is stopped by force this long after its time limit. Some baselines take no limit at all.
_GRACE_SHARE, _GRACE_SECONDS = 0.25, 10.0


@dataclass(frozen=True)
class PluginFile:
    """A user's file as the spec names it, with its content when the spec was read. `role` is its setting."""

    spec: str
    role: str
    folder: Path
    source: bytes

    @property
    def file(self) -> str:
        return self.spec if self.role == "warm_start" else self.spec.rpartition(":")[0]

    @property
    def digest(self) -> str:
        # A checkout on Windows has other line ends, and is the same file.
        return hashlib.sha256(self.source.replace(b"\r\n", b"\n")).hexdigest()

    def load(self, arguments: Settings | None = None) -> object:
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
    """One run of an experiment, as `workers.protocol.Job` describes it."""

    data: Dataset
    settings: Settings
    plugins: tuple[PluginFile, ...] = ()

    @cached_property
    def key(self) -> str:
        identity = [self.data.fingerprint, self.settings, self._digests]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]

    @property
    def longest_seconds(self) -> float:
        is_choosing = self.settings["method"] != "fast" and self.settings.get("boxes") == "auto"
        shares = 1 + _GRACE_SHARE + CHOOSING_SHARE * is_choosing
        return self.settings["time_limit"] * shares + _GRACE_SECONDS

    def prepare(self) -> None:
        # Whatever goes wrong here goes wrong again in `run`, which records it.
        with suppress(Exception):
            load_method(self.settings["method"], self._loaded_settings().get("solver"))

    def run(self) -> Record:
        run, figures = RunResult(), {}
        try:
            problem, is_test = split(self.data.problem, self.settings)
            run = run_method(problem, self._loaded_settings(), self.data.problem.X)
            if run.outcome == Outcome.DONE:
                # Figures that cannot be saved fail this run, and not the whole experiment.
                figures = json.loads(to_json(score_run(run, problem, self.data.problem, is_test)))
        except Exception as error:
            run = replace(RunResult.from_error(error), versions=run.versions)
        return self._record(run, environment=describe_environment(run.versions), **figures)

    def failure_record(self, reason: str) -> Record:
        return self._record(RunResult(Outcome.FAILED, reason))

    @property
    def _digests(self) -> dict[str, str]:
        return {plugin.file: plugin.digest for plugin in self.plugins}

    def _loaded_settings(self) -> Settings:
        return loaded_settings(self.settings, self.plugins)

    def _record(self, run: RunResult, **figures: Any) -> Record:
        return new_record(
            key=self.key,
            data=self.data.to_dict(),
            settings=self.settings,
            files=self._digests,
            outcome=run.outcome.value,
            reason=run.reason,
            finished=dt.datetime.now(dt.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            **figures,
        )
