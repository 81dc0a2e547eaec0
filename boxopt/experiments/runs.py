"""One run of one method, and its record. `compare` and `experiment` both make their runs here."""

from __future__ import annotations

import datetime as dt
import hashlib
import json
import os
import platform
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np

from boxopt import __version__
from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, InputError, UnavailableError, checked_threads
from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.datasets import Dataset
from boxopt.experiments.records import Outcome, Record, new_record, to_json
from boxopt.experiments.spec import HEURISTICS, REQUIREMENTS, Settings
from boxopt.features import Flags
from boxopt.formulations.lookup import with_arguments
from boxopt.problem import Problem, flagged_rows, with_costs
from boxopt.result import Progress, Result, counts_to_dict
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
    "lp_bound",
)
_SOLVE_KEYS = (
    *("status", "bound", "loss_bound", "gap", "tolerance", "solver", "custom_objective", "solver_report"),
    *("seconds", "solver_seconds", "fast_boxes", "polished", "trajectory", "formulation", "constrained"),
)


_LIBRARIES = ("numpy", "numba", "pyomo", "scikit-learn")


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
    """One run, with all that it needs, so that it can be sent to any worker.

    The settings are plain values. `plugins` and `objects` stand in for those that are only names.
    """

    data: Dataset
    settings: Settings
    plugins: tuple[PluginFile, ...] = ()
    objects: Settings = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        identity = [self.data.fingerprint, self.settings, self._digests]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]

    @property
    def longest_seconds(self) -> float:
        shares = 1 + _GRACE_SHARE + CHOOSING_SHARE * (self.settings.get("boxes") == "auto")
        return self.settings["time_limit"] * shares + _GRACE_SECONDS

    def prepare(self) -> None:
        """Import and compile, with no time limit."""
        # Whatever goes wrong here goes wrong again in `run`, which records it.
        with suppress(Exception):
            _load_method(self._loaded_settings())

    def run(self) -> Record:
        """The record for an experiment, where what is left when a solver dies is no measurement of it."""
        record = self.attempt()
        if record["solve"] and record["solve"]["solver_report"]["stopped_by"] == StopReason.FAILURE:
            return self.failure_record(" ".join(record["notes"])) | {"environment": record["environment"]}
        return record

    def attempt(
        self,
        on_progress: Callable[[Progress], None] | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> Record:
        """Fit and score. An error becomes the outcome, and is not raised. The callbacks are `solve`'s."""
        data, versions = self.data.problem, {}
        try:
            settings = self._loaded_settings()
            problem, is_test = split(data, settings)
            versions = _load_method(settings)
            if settings["method"] in BASELINES:
                figures, flagged = _fit_baseline(problem, data, is_test, settings)
            else:
                figures, flagged = _fit_boxes(problem, data, settings, on_progress, on_note)
            if flagged is not None:
                figures |= {"objective": problem.perfect_objective - figures["loss"]}
                figures |= _counts(flagged, data, is_test)
            # Figures that cannot be saved fail this run, and not the whole experiment.
            record = self._record(**json.loads(to_json(figures)))
        except Exception as error:
            record = self.failure_record(
                str(error) if isinstance(error, BoxoptError) else describe_error(error),
                Outcome.SKIPPED if isinstance(error, UnavailableError) else Outcome.FAILED,
            )
        return record | {"environment": {**_hardware(), "versions": {**_versions(), **versions}}}

    def failure_record(self, reason: str, outcome: Outcome = Outcome.FAILED) -> Record:
        return self._record(outcome=outcome.value, reason=" ".join(reason.split()))

    @property
    def _digests(self) -> dict[str, str]:
        return {plugin.file: plugin.digest for plugin in self.plugins}

    def _loaded_settings(self) -> Settings:
        return loaded_settings(self.settings, self.plugins) | self.objects

    def _record(self, **fields: Any) -> Record:
        return new_record(
            key=self.key,
            data=self.data.to_dict(),
            settings=self.settings,
            files=self._digests,
            finished=dt.datetime.now(dt.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            **fields,
        )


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


def load_search(
    stop_after: Literal["fast"] | None = None, on_note: Callable[[str], None] | None = None
) -> None:
    """Solve a tiny problem, which imports and compiles what would otherwise count against a run's time."""
    tiny = Problem([[0.0], [1.0], [2.0], [3.0]], [1, 0, 0, 1])
    solve(tiny, 2, solver=NATIVE, threads=1, stop_after=stop_after, on_note=on_note)


_load_search_once = cache(load_search)


def _load_method(settings: Settings) -> dict[str, str]:
    """Load what a run needs, and return the versions. Raises `UnavailableError` if it is not installed."""
    method, solver = settings["method"], settings.get("solver", NATIVE)
    if method in BASELINES:
        return dict(BASELINES[method].load())
    _load_search_once("fast" if method == "fast" else None)
    if is_native(solver):
        return {}
    adapter = find_solver(solver)
    return {adapter.name: adapter.availability().version or "unknown"}


def _fit_baseline(
    problem: Problem, data: Problem, is_test: Flags, settings: Settings
) -> tuple[Record, Flags | None]:
    """A record's figures, and the rows of `data` that are flagged. `problem` has those that are no test."""
    baseline = BASELINES[settings["method"]]
    prediction = baseline.fit_predict(problem, data.X, settings["seed"], settings["time_limit"])
    flagged = np.asarray(prediction.flagged, dtype=bool)
    errors = Counts.tally(flagged[~is_test], problem.y, problem.weights)
    figures = {name: getattr(prediction, name) for name in ("seconds", "notes", "n_boxes", "n_conditions")}
    return figures | {
        "loss": errors.false_negatives + problem.negative_weight * errors.false_positives
    }, flagged


def _fit_boxes(
    problem: Problem,
    data: Problem,
    settings: Settings,
    on_progress: Callable[[Progress], None] | None,
    on_note: Callable[[str], None] | None,
) -> tuple[Record, Flags | None]:
    """The same for boxopt's own methods, which may give no model."""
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
    result = solve(
        problem, n_boxes, **arguments, tune_to_start=False, on_progress=on_progress, on_note=on_note
    )
    figures: Record = {"seconds": choosing_seconds + result.seconds, "max_boxes": n_boxes}
    if result.was_interrupted:
        figures["interrupted"] = True
    if method in HEURISTICS:
        boxes, own = _heuristic_model(problem, result, method)
    else:
        boxes, solved = result.boxes, result.to_dict()
        own = {"loss": result.loss, "notes": result.notes, "solve": {key: solved[key] for key in _SOLVE_KEYS}}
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


def _counts(flagged: Flags, data: Problem, is_test: Flags) -> Record:
    return {
        name: counts_to_dict(Counts.tally(flagged[rows], data.y[rows], data.weights[rows]))
        for name, rows in (("training", ~is_test), ("test", is_test))
        if rows.any()
    }


@cache
def _hardware() -> dict[str, Any]:
    """What a record's times belong to. Nothing here names the host or the user."""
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
