"""Fitting one method under one run's settings, and scoring it on training and held-out rows."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxopt.boxes import Boxes
from boxopt.errors import InputError
from boxopt.exact import solve
from boxopt.exact.native.backend import is_native
from boxopt.exact.quick import quick_search
from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.settings import REQUIREMENTS, Settings
from boxopt.features import Flags
from boxopt.heuristics.fast_boxes import fit_fast_boxes
from boxopt.problem import Problem, with_costs
from boxopt.result import counts_to_dict
from boxopt.runtime.deadline import Deadline
from boxopt.score import Counts
from boxopt.solvers.lookup import find_solver

# With boxes = "auto", this share of the time limit is allowed beforehand for choosing them.
CHOOSING_SHARE = 0.25
_SOLVE_KEYS = (
    *("status", "bound", "loss_bound", "gap", "tolerance", "solver", "custom_objective", "solver_report"),
    *("seconds", "solver_seconds", "fast_boxes", "polished", "trajectory"),
)


@dataclass(frozen=True)
class _Fit:
    """`flagged` covers every row of the data, and is None if there is no model."""

    flagged: Flags | None
    loss: float | None
    figures: dict[str, Any]


def load_method(settings: Settings, plugins: Mapping[str, Any]) -> dict[str, str]:
    """Import and compile what the run needs, and give its versions. Raises `UnavailableError`."""
    method, solver = settings["method"], settings.get("solver")
    if method in BASELINES:
        return dict(BASELINES[method].load())
    # Fast Boxes imports k-means on first use.
    import sklearn.cluster  # noqa: F401

    if is_native(solver):
        from boxopt.exact.native import preparing

        preparing.prepare(lambda: None)
    if method != "fast":
        from boxopt.heuristics.local_search import polish

        polish.prepare(lambda: None)
    if solver is None or is_native(solver):
        return {}
    import boxopt.exact.milp.backend  # noqa: F401

    adapter = find_solver(plugins.get(solver, solver))
    return {adapter.name: adapter.availability().version or "unknown"}


def measure(data: Problem, settings: Settings, plugins: Mapping[str, Any]) -> dict[str, Any]:
    """The figures of a record. `plugins` has the object for each ``FILE.py:Name`` in the settings."""
    is_test = _held_out(data, settings)
    problem = with_costs(
        data.subset(np.flatnonzero(~is_test)),
        settings["negative_weight"],
        settings.get("box_cost", 0),
        settings.get("condition_cost", 0),
        **{name: settings[name] for name in REQUIREMENTS if name in settings},
    )
    if settings["method"] in BASELINES:
        fit = _fit_baseline(problem, data, settings, is_test)
    else:
        fit = _fit_boxes(problem, data, settings, plugins)

    def counts(rows: Flags) -> dict[str, float | None] | None:
        if fit.flagged is None or not rows.any():
            return None
        return counts_to_dict(Counts.tally(fit.flagged[rows], data.y[rows], data.weights[rows]))

    return fit.figures | {
        "loss": fit.loss,
        "objective": None if fit.loss is None else problem.perfect_objective - fit.loss,
        "training": counts(~is_test),
        "test": counts(is_test),
    }


def folds_obstacle(data: Problem, n_folds: int | None) -> str | None:
    labels = data.y[data.weights > 0]
    if n_folds is not None and (fewest := min(labels.sum(), (~labels).sum())) < n_folds:
        return f"{n_folds} folds need {n_folds} rows of each class, and one class has {fewest}"
    return None


def _held_out(data: Problem, settings: Settings) -> Flags:
    from sklearn.model_selection import StratifiedKFold

    is_test, n_folds = np.zeros(data.n_rows, dtype=bool), settings["folds"]
    if n_folds is None:
        return is_test
    if obstacle := folds_obstacle(data, n_folds):
        raise InputError(obstacle)
    rows = np.flatnonzero(data.weights > 0)
    splits = StratifiedKFold(n_folds, shuffle=True, random_state=settings["split_seed"]).split(
        rows, data.y[rows]
    )
    is_test[rows[list(splits)[settings["fold"]][1]]] = True
    return is_test


def _fit_baseline(problem: Problem, data: Problem, settings: Settings, is_test: Flags) -> _Fit:
    baseline = BASELINES[settings["method"]]
    answer = baseline.fit_predict(problem, data.X, settings["seed"], settings["time_limit"])
    flagged = np.asarray(answer.flagged, dtype=bool)
    counts = Counts.tally(flagged[~is_test], problem.y, problem.weights)
    figures = {
        "seconds": answer.seconds,
        "n_boxes": answer.n_boxes,
        "n_conditions": answer.n_conditions,
        "notes": list(answer.notes),
    }
    return _Fit(flagged, counts.false_negatives + problem.negative_weight * counts.false_positives, figures)


def _fit_boxes(problem: Problem, data: Problem, settings: Settings, plugins: Mapping[str, Any]) -> _Fit:
    began = time.monotonic()
    boxes, loss, figures = _search(problem, settings, plugins)
    figures["seconds"] = time.monotonic() - began
    if boxes is None:
        return _Fit(None, None, figures)
    figures |= {
        "n_boxes": boxes.n_boxes,
        "n_conditions": boxes.n_conditions,
        "meets_requirements": not problem.broken_requirements(boxes),
        "model": boxes.to_dict(),
    }
    return _Fit(np.logical_or.reduce(data.contains(boxes)), loss, figures)


def _search(
    problem: Problem, settings: Settings, plugins: Mapping[str, Any]
) -> tuple[Boxes | None, float | None, dict[str, Any]]:
    method, n_boxes, seed, limit = (settings[name] for name in ("method", "boxes", "seed", "time_limit"))
    if method == "fast" or n_boxes == "auto":
        # Choosing here gives every solver and start the same number of boxes, and the whole time limit.
        deadline = Deadline.after(limit if method == "fast" else CHOOSING_SHARE * limit)
        fast = fit_fast_boxes(problem, n_boxes, seed=seed, deadline=deadline, n_folds=settings["inner_folds"])
        n_boxes = fast.n_boxes
        if method == "fast":
            return fast.boxes, problem.score(fast.boxes).loss, {"max_boxes": n_boxes}
    if method == "polished":
        result = quick_search(problem, n_boxes, seed, Deadline.after(limit))
        return result.boxes, result.loss, {"max_boxes": n_boxes, "notes": list(result.notes)}

    formulation, solver = settings.get("formulation", "ladder"), settings["solver"]
    result = solve(
        problem,
        n_boxes,
        plugins.get(formulation, formulation),
        plugins.get(solver, solver),
        limit,
        seed=seed,
        **{name: settings[name] for name in ("warm_start", "gap", "threads", "options")},
    )
    account = result.to_dict()
    figures = {"max_boxes": n_boxes, "notes": account["notes"], "solve": {k: account[k] for k in _SOLVE_KEYS}}
    return result.boxes, result.loss, figures
