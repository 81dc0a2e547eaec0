"""Making one run of one method. Both `compare` and `experiment` make their runs here."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from typing import Any

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, UnavailableError
from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.baselines.contract import Prediction
from boxopt.features import Floats
from boxopt.problem import Problem
from boxopt.result import Progress, Result
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.states import StopReason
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
