"""How rules found in this way do on rows that they were not learnt from."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError
from boxopt.features import Floats
from boxopt.problem import Problem
from boxopt.result import Result, counts_to_dict
from boxopt.runtime import defaults
from boxopt.runtime.deadline import Deadline
from boxopt.sampling.folds import stratified_folds, stratified_sample, weighted_subset
from boxopt.score import Counts

MEASURES = ("recall", "precision", "balanced_accuracy")
# Losses that differ by this share suggest that one of the searches stopped well short.
_CLEAR_DIFFERENCE = 0.1


class Estimate(NamedTuple):
    """A measure over all held-out rows together, and its spread over the folds. None is undefined."""

    value: float | None
    std: float | None
    lowest: float | None
    highest: float | None


@dataclass(frozen=True)
class HeldOut:
    """`counts` has each fold that gave a model. If it is empty, `missing` says why."""

    counts: tuple[Counts, ...] = ()
    n_folds: int = 0
    n_asked: int = 0
    seconds: float = 0.0
    used_solver: bool = False
    sample_rows: int | None = None
    """About how many rows each fold learnt from, if that was a sample."""
    missing: str | None = None
    caveats: tuple[str, ...] = ()

    @property
    def total(self) -> Counts:
        return Counts(*(sum(astuple(fold)[at] for fold in self.counts) for at in range(4)))

    def estimate(self, measure: str) -> Estimate:
        values = [value for fold in self.counts if (value := getattr(fold, measure)) is not None]
        std = statistics.stdev(values) if len(values) > 1 else None
        value = getattr(self.total, measure)
        return Estimate(value, std, min(values, default=None), max(values, default=None))

    def to_dict(self) -> dict[str, Any]:
        return {
            **{measure: self.estimate(measure)._asdict() for measure in MEASURES},
            "n_folds": self.n_folds,
            "folds": [counts_to_dict(fold) for fold in self.counts],
            "seconds": self.seconds,
        }


class _Trial(NamedTuple):
    boxes: Boxes | None
    was_cut_short: bool = False
    error: str | None = None


def cross_validate(
    problem: Problem,
    delivered: Result,
    n_folds: int = defaults.FOLDS,
    *,
    boxes: int | Literal["auto"] = defaults.MAX_BOXES,
    time_limit: float | None = defaults.TIME_LIMIT,
    threads: int | None = None,
    seed: int = 0,
    solver_arguments: Mapping[str, Any] | None = None,
) -> HeldOut:
    """Learn afresh without each fold, and count on that fold. Ctrl-C gives up the estimate.

    `time_limit` is for all folds together. With `solver_arguments`, as a custom formulation needs, each fold
    goes through `solve`. `delivered` reaches no fit: it only tells whether the folds are a fair likeness.
    """
    from boxopt.exact import quick
    from boxopt.heuristics.local_search import polish

    polish.prepare(lambda: None)
    deadline = Deadline.after(time_limit)
    with deadline.catching_ctrl_c():
        folds = stratified_folds(problem, n_folds, seed=seed)
        if not folds:
            return HeldOut(n_asked=n_folds, missing="each class needs at least two distinct rows")
        most_rows = problem.n_rows
        if solver_arguments is None:
            most_rows = quick.max_sample_rows(problem, len(folds), threads, deadline)
        dealt = sum(folds, np.zeros(problem.n_rows))
        is_sampled = any(np.count_nonzero(dealt > fold) > most_rows for fold in folds)

        def part(number: int) -> Problem:
            return _training_part(
                problem, stratified_sample(problem.y, dealt - folds[number], most_rows, seed)
            )

        def search(number: int, patience: Deadline) -> _Trial:
            if deadline.interrupted:
                return _Trial(None)
            result = quick.quick_search(part(number), boxes, seed, patience)
            return _Trial(result.boxes, result.polished is None)

        if solver_arguments is None:
            trials = quick.run_in_parallel(search, len(folds), threads, deadline)
        else:
            arguments = {**solver_arguments, "boxes": boxes, "threads": threads, "seed": seed}
            trials = _solve_each(part, len(folds), arguments, deadline)
    if deadline.interrupted:
        return HeldOut(n_asked=n_folds, seconds=deadline.elapsed, missing="it was interrupted")
    flags = [
        None if trial.boxes is None else np.logical_or.reduce(problem.contains(trial.boxes))
        for trial in trials
    ]
    counts = tuple(
        Counts.tally(flagged, problem.y, fold)
        for flagged, fold in zip(flags, folds, strict=True)
        if flagged is not None
    )
    caveats = _caveats(problem, delivered, trials, counts)
    return HeldOut(
        counts,
        n_folds=len(folds),
        n_asked=n_folds,
        seconds=deadline.elapsed,
        used_solver=solver_arguments is not None,
        sample_rows=most_rows if is_sampled else None,
        missing=None if counts else "no fold gave a model",
        caveats=caveats,
    )


def _training_part(problem: Problem, weights: Floats) -> Problem:
    """A cap on false alarms is a count, so it shrinks with the negatives."""
    part = weighted_subset(problem, weights)
    if (cap := problem.requirements.max_false_alarms) is not None:
        scaled = cap * part.total_negative / problem.total_negative
        part.requirements = replace(problem.requirements, max_false_alarms=scaled)
    return part


def _solve_each(
    part: Callable[[int], Problem], n_folds: int, arguments: Mapping[str, Any], deadline: Deadline
) -> list[_Trial]:
    from boxopt.exact import solve

    trials = []
    for number in range(n_folds):
        if deadline.expired:
            trials.append(_Trial(None, was_cut_short=True))
            continue
        try:
            result = solve(part(number), time_limit=deadline.remaining / (n_folds - number), **arguments)
        except BoxoptError as error:
            trials.append(_Trial(None, error=str(error)))
            continue
        stopped_by = result.solver_report.stopped_by
        if stopped_by == "interrupt":
            deadline.interrupt()
        trials.append(_Trial(result.boxes, stopped_by == "time_limit"))
    return trials


def _caveats(
    problem: Problem, delivered: Result, trials: list[_Trial], counts: tuple[Counts, ...]
) -> tuple[str, ...]:
    def folds(number: int) -> str:
        return f"{number} of the {len(trials)} folds"

    caveats = []
    if counts and (n_failed := len(trials) - len(counts)):
        caveats.append(f"No model was found for {folds(n_failed)}, so the figures leave those rows out.")
    if error := next(filter(None, (trial.error for trial in trials)), None):
        caveats.append(f"A fold failed: {error.rstrip('.')}.")
    if n_silent := sum(fold.precision is None for fold in counts):
        caveats.append(f"No row was flagged in {folds(n_silent)}, which therefore have no precision.")
    if n_cut := sum(trial.was_cut_short for trial in trials):
        caveats.append(
            f"The time ran out early in {folds(n_cut)}; a longer time limit may change the estimate."
        )
    used = [problem.features[at] for at in delivered.boxes.used_features] if delivered.boxes else []
    if counts and (date := next((feature for feature in used if feature.kind == "date"), None)):
        caveats.append(
            f"The rules use the date {date.name!r}, and the folds mix earlier rows with later ones, so the "
            "estimate may not hold beyond the dates in this table."
        )
    models = [trial.boxes for trial in trials if trial.boxes is not None]
    if delivered.score is not None and not delivered.custom_objective:
        ceiling = delivered.score.loss * (1 - _CLEAR_DIFFERENCE)
        if any(
            problem.score(each).loss < ceiling and not problem.broken_requirements(each) for each in models
        ):
            caveats.append(
                "A fold's rules do clearly better on the whole table than these, so the estimate may flatter "
                "them; fit again with a longer time limit."
            )
    return tuple(caveats)
