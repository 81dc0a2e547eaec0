"""Cross-validation: estimating how the rules will do on new data."""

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
    """A held-out estimate. `counts` has each fold that gave a model; if it is empty, `missing` says why."""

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


class _FoldFit(NamedTuple):
    boxes: Boxes | None
    timed_out: bool = False
    error: str | None = None


def cross_validate(
    problem: Problem,
    final: Result,
    n_folds: int = defaults.FOLDS,
    *,
    boxes: int | Literal["auto"] = defaults.MAX_BOXES,
    time_limit: float | Literal["auto"] | None = "auto",
    threads: int | None = None,
    seed: int = 0,
    digits: int | None = None,
    solver_arguments: Mapping[str, Any] | None = None,
) -> HeldOut:
    """Fit without each fold in turn, and score on that fold. Ctrl-C abandons the estimate.

    `time_limit` is for all folds together. With `solver_arguments`, as a custom formulation needs, each fold
    goes through `solve`. `final`, the result on all rows, is used only for the caveats, and never in a fit.
    """
    from boxopt.exact import quick
    from boxopt.heuristics import polishing

    polishing.prepare(lambda: None)
    is_quick = time_limit == "auto" and solver_arguments is None
    seconds = defaults.TIME_LIMIT if time_limit == "auto" else time_limit
    deadline = Deadline.after(None if is_quick else seconds)
    with deadline.catching_ctrl_c():
        folds = stratified_folds(problem, n_folds, seed=seed)
        if not folds:
            return HeldOut(n_asked=n_folds, missing="each class needs at least two distinct rows")
        max_rows = problem.n_rows
        if is_quick:
            max_rows = quick.max_quick_rows(problem)
        elif solver_arguments is None:
            max_rows = quick.max_sample_rows(problem, len(folds), threads, deadline)
        all_weights = sum(folds, np.zeros(problem.n_rows))
        is_sampled = any(np.count_nonzero(all_weights > fold) > max_rows for fold in folds)

        def part(number: int) -> Problem:
            return _training_problem(
                problem, stratified_sample(problem.y, all_weights - folds[number], max_rows, seed)
            )

        def search(number: int, limit: Deadline) -> _FoldFit:
            if deadline.interrupted:
                return _FoldFit(None)
            training = part(number)
            result = quick.quick_search(training, boxes, seed, limit, limits_work=is_quick)
            return _FoldFit(_rounded(training, result.boxes, digits), result.polished is None)

        if solver_arguments is None:
            fits = quick.run_in_parallel(search, len(folds), threads, deadline)
        else:
            arguments = {
                **solver_arguments,
                "boxes": boxes,
                "threads": threads,
                "seed": seed,
                "digits": digits,
            }
            fits = _solve_folds(part, len(folds), arguments, deadline)
    if deadline.interrupted:
        return HeldOut(n_asked=n_folds, seconds=deadline.elapsed, missing="it was interrupted")
    flags = [None if fit.boxes is None else np.logical_or.reduce(problem.contains(fit.boxes)) for fit in fits]
    counts = tuple(
        Counts.tally(flagged, problem.y, fold)
        for flagged, fold in zip(flags, folds, strict=True)
        if flagged is not None
    )
    caveats = _caveats(problem, final, fits, counts)
    return HeldOut(
        counts,
        n_folds=len(folds),
        n_asked=n_folds,
        seconds=deadline.elapsed,
        used_solver=solver_arguments is not None,
        sample_rows=max_rows if is_sampled else None,
        missing=None if counts else "no fold gave a model",
        caveats=caveats,
    )


def _training_problem(problem: Problem, weights: Floats) -> Problem:
    """The problem on a fold's training rows. A cap on a count is scaled to them."""
    part = weighted_subset(problem, weights)
    if (cap := problem.requirements.max_false_alarms) is not None:
        scaled = cap * part.total_negative / problem.total_negative
        part.requirements = replace(problem.requirements, max_false_alarms=scaled)
    total = problem.total_positive + problem.total_negative
    if (budget := problem.requirements.flagged_limit(total)) is not None:
        part.requirements = replace(part.requirements, max_flagged=budget / total if budget < total else None)
    return part


def _rounded(training: Problem, boxes: Boxes | None, digits: int | None) -> Boxes | None:
    """A fold's model is rounded as the final one is, on its own training rows."""
    from boxopt.exact.evaluator import Evaluator
    from boxopt.exact.rounding import round_thresholds
    from boxopt.exact.tracking import Tracker

    evaluator = Evaluator(training)
    if digits is None or (model := evaluator.candidate(boxes)) is None:
        return boxes
    return round_thresholds(evaluator, model, digits, Tracker(None, None)).boxes


def _solve_folds(
    part: Callable[[int], Problem], n_folds: int, arguments: Mapping[str, Any], deadline: Deadline
) -> list[_FoldFit]:
    from boxopt.exact import solve

    fits = []
    for number in range(n_folds):
        if deadline.expired:
            fits.append(_FoldFit(None, timed_out=True))
            continue
        try:
            result = solve(part(number), time_limit=deadline.remaining / (n_folds - number), **arguments)
        except BoxoptError as error:
            fits.append(_FoldFit(None, error=str(error)))
            continue
        stopped_by = result.solver_report.stopped_by
        if stopped_by == "interrupt":
            deadline.interrupt()
        fits.append(_FoldFit(result.boxes, stopped_by == "time_limit"))
    return fits


def _caveats(
    problem: Problem, final: Result, fits: list[_FoldFit], counts: tuple[Counts, ...]
) -> tuple[str, ...]:
    def folds(number: int) -> str:
        return f"{number} of the {len(fits)} folds"

    caveats = []
    if counts and (n_failed := len(fits) - len(counts)):
        caveats.append(f"No model was found for {folds(n_failed)}, so the figures leave those rows out.")
    if error := next(filter(None, (fit.error for fit in fits)), None):
        caveats.append(f"A fold failed: {error.rstrip('.')}.")
    if n_unflagged := sum(fold.precision is None for fold in counts):
        caveats.append(f"No row was flagged in {folds(n_unflagged)}, which therefore have no precision.")
    if n_timed_out := sum(fit.timed_out for fit in fits):
        caveats.append(
            f"The time ran out early in {folds(n_timed_out)}; a longer time limit may change the estimate."
        )
    used = [problem.features[at] for at in final.boxes.used_features] if final.boxes else []
    if counts and (date := next((feature for feature in used if feature.kind == "date"), None)):
        caveats.append(
            f"The rules use the date {date.name!r}, and the folds mix earlier rows with later ones, so the "
            "estimate may not hold beyond the dates in this table."
        )
    models = [fit.boxes for fit in fits if fit.boxes is not None]
    if final.score is not None and not final.custom_objective:
        clearly_lower = final.score.loss * (1 - _CLEAR_DIFFERENCE)
        if any(
            problem.score(each).loss < clearly_lower and not problem.broken_requirements(each)
            for each in models
        ):
            caveats.append(
                "A fold's rules do clearly better on the whole table than these, so the estimate may flatter "
                "them; fit again with a longer time limit."
            )
    return tuple(caveats)
