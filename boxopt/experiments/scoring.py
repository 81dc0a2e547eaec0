"""Splitting a run's data into training and held-out rows, and scoring its model on both."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxopt.errors import InputError
from boxopt.experiments.methods import RunResult
from boxopt.experiments.settings import REQUIREMENTS, Settings
from boxopt.features import Flags
from boxopt.problem import Problem, with_costs
from boxopt.result import counts_to_dict
from boxopt.score import Counts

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
