"""Cross-validation: estimating how the rules will do on new data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, checked_boxes, checked_threads
from boxopt.features import Floats
from boxopt.problem import Problem, flagged_rows, row_weights
from boxopt.result import Result
from boxopt.runtime import defaults
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.states import StopReason
from boxopt.runtime.text import counted, percent
from boxopt.score import Counts
from boxopt.search.samples import stratified_sample, weighted_subset
from boxopt.solving import pipeline
from boxopt.solving.api import solve
from boxopt.tradeoff import best_by_size, search_weights
from boxopt.validation.estimates import Fold, HeldOut, stability_of
from boxopt.validation.splits import Scheme, Split, make_splits

# Losses that differ by this share suggest that one of the searches stopped well short.
_CLEAR_DIFFERENCE = 0.1
# A lift or a share flagged that changes by this factor is worth a warning, if enough rows show it.
_LARGE_CHANGE = 1.5
_MIN_FLAGGED = 30
_TOO_FEW_ROWS = {
    "random": "each class needs at least two distinct rows",
    "time": "no period has earlier rows of both classes to learn from",
    "group": "each class needs rows in at least two groups",
}


class _FoldFit(NamedTuple):
    """What was learnt from one fold's training rows: a model, or None, for each estimate that is asked."""

    models: Sequence[Boxes | None]
    timed_out: bool = False
    error: str | None = None


def _estimates(
    problem: Problem,
    learn: Callable[[Problem, Deadline], _FoldFit],
    n_models: int,
    n_folds: int,
    scheme: Scheme,
    seed: int,
    seconds: float | None,
    threads: int | None,
    max_rows: Callable[[int, Deadline], int],
) -> list[HeldOut]:
    """Learn without each fold in turn, and score on that fold. Ctrl-C abandons the estimates.

    `seconds` is for all folds together, and `max_rows` gives the largest sample for so many of them.
    """
    pipeline.load(lambda _: None, native=False, kmeans=False)
    deadline = Deadline.after(seconds)
    with deadline.catching_ctrl_c():
        splits = make_splits(problem, scheme, n_folds, seed)
        if not splits:
            return [
                HeldOut(n_asked=n_folds, missing=_TOO_FEW_ROWS[scheme.kind], scheme=scheme.kind)
            ] * n_models
        n_rows = max_rows(len(splits), deadline)

        def fit(number: int, limit: Deadline) -> _FoldFit:
            if deadline.interrupted:
                return _FoldFit([None] * n_models)
            weights = stratified_sample(problem.y, splits[number].training, n_rows, seed)
            try:
                return learn(training_problem(problem, weights), limit)
            except BoxoptError as error:
                return _FoldFit([None] * n_models, error=str(error))

        fits = pipeline.run_in_parallel(fit, len(splits), threads, deadline)
    if deadline.interrupted:
        return [HeldOut(n_asked=n_folds, seconds=deadline.elapsed, missing="it was interrupted")] * n_models
    is_sampled = any(np.count_nonzero(split.training) > n_rows for split in splits)
    estimates = (
        scored(problem, scheme, splits, models)
        for models in zip(*(each.models for each in fits), strict=True)
    )
    return [
        replace(
            estimate,
            n_asked=n_folds,
            seconds=deadline.elapsed,
            sample_rows=n_rows if is_sampled else None,
            caveats=_fold_caveats(problem, fits, estimate.counts, scheme),
        )
        for estimate in estimates
    ]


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
    scheme: Scheme = Scheme(),  # noqa: B008
) -> HeldOut:
    """The estimate for one result, which is compared with the folds' models and is in no fit.

    With `solver_arguments`, as a custom formulation needs, each fold runs that solver, one after another.
    """
    is_quick = time_limit == "auto" and solver_arguments is None
    seconds = defaults.TIME_LIMIT if time_limit == "auto" else time_limit
    settings = pipeline.without_proof(checked_boxes(boxes), seed, is_quick=is_quick, digits=digits)

    def polish(part: Problem, limit: Deadline) -> _FoldFit:
        result = pipeline.run_by(limit, part, settings)
        return _FoldFit([result.boxes], result.polished is None)

    def solve_fold(part: Problem, limit: Deadline) -> _FoldFit:
        if limit.expired:
            return _FoldFit([None], timed_out=True)
        arguments = {**(solver_arguments or {}), "threads": threads, "seed": seed, "digits": digits}
        result = solve(part, boxes, time_limit=limit.remaining, **arguments)
        if result.was_interrupted:
            limit.interrupt()
        return _FoldFit([result.boxes], result.solver_report.stopped_by == StopReason.TIME_LIMIT)

    def max_rows(n_splits: int, deadline: Deadline) -> int:
        if solver_arguments is not None:
            return problem.n_rows
        return (
            pipeline.max_quick_rows(problem)
            if is_quick
            else pipeline.max_sample_rows(problem, n_splits, threads, deadline)
        )

    learn, n_threads = (polish, threads) if solver_arguments is None else (solve_fold, 1)
    (held_out,) = _estimates(
        problem, learn, 1, n_folds, scheme, seed, None if is_quick else seconds, n_threads, max_rows
    )
    if not held_out.n_folds:
        return held_out
    models = [fold.boxes for fold in held_out.folds]
    return replace(
        held_out,
        used_solver=solver_arguments is not None,
        caveats=(*held_out.caveats, *_model_caveats(problem, final, models, scheme)),
        stability=stability_of(final.boxes, models) if final.boxes is not None and len(models) > 1 else None,
    )


def cross_validate_sweep(
    problem: Problem,
    weights: Sequence[float],
    n_folds: int,
    scheme: Scheme,
    *,
    boxes: int | Literal["auto"],
    time_limit: float | None,
    threads: int | None,
    seed: int,
) -> list[HeldOut]:
    """An estimate for each negative weight of a sweep."""

    def learn(part: Problem, limit: Deadline) -> _FoldFit:
        models, n_cut = search_weights(
            part, weights, checked_boxes(boxes), seed, checked_threads(threads), limit
        )
        # As in the sweep itself, a model found at one weight may be the best at another.
        return _FoldFit([_best(part.with_negative_weight(weight), models) for weight in weights], n_cut > 0)

    def max_rows(n_splits: int, deadline: Deadline) -> int:
        return pipeline.max_sample_rows(problem, n_splits * len(weights), threads, deadline)

    return _estimates(problem, learn, len(weights), n_folds, scheme, seed, time_limit, 1, max_rows)


def cross_validate_sizes(
    problem: Problem,
    sizes: Sequence[int],
    n_folds: int,
    scheme: Scheme,
    *,
    boxes: int | Literal["auto"],
    time_limit: float | None,
    threads: int | None,
    seed: int,
) -> list[HeldOut]:
    """The same for the best model of each number of conditions, without the proofs."""

    def learn(part: Problem, limit: Deadline) -> _FoldFit:
        found = [point.boxes for point in best_by_size(part, checked_boxes(boxes), seed, limit)]
        return _FoldFit(
            [next((each for each in found[::-1] if each.n_conditions <= size), None) for size in sizes]
        )

    n_rows = pipeline.max_quick_rows(problem)
    return _estimates(
        problem, learn, len(sizes), n_folds, scheme, seed, time_limit, threads, lambda *_: n_rows
    )


def scored(
    problem: Problem, scheme: Scheme, splits: Sequence[Split], models: Sequence[Boxes | None]
) -> HeldOut:
    """Score each split's model on its held-out rows. A row counts as a row, whatever its amount."""
    counts, by_amount, folds = [], [], []
    for split, model in zip(splits, models, strict=True):
        if model is None:
            continue
        flagged = flagged_rows(problem, model)
        training, test = (row_weights(problem, weights) for weights in (split.training, split.test))
        counts.append(Counts.tally(flagged, problem.y, test))
        if problem.amounts is not None:
            by_amount.append(Counts.tally(flagged, problem.y, test * problem.amounts))
        folds.append(Fold(split.name, model, Counts.tally(flagged, problem.y, training)))
    held_out = HeldOut(
        tuple(counts),
        n_folds=len(splits),
        missing=None if counts else "no fold gave a model",
        scheme=scheme.kind,
        column=None if scheme.column is None else scheme.column.name,
        folds=tuple(folds),
        by_amount=tuple(by_amount),
    )
    return replace(held_out, warnings=_changes_over_time(held_out))


def training_problem(problem: Problem, weights: Floats) -> Problem:
    """The problem on a fold's training rows. A cap on a count is scaled to them."""
    part = weighted_subset(problem, weights)
    if (cap := problem.requirements.max_false_alarms) is not None:
        scaled = cap * part.total_negative / problem.total_negative
        part.requirements = replace(problem.requirements, max_false_alarms=scaled)
    total = float(row_weights(problem).sum())
    if (budget := problem.requirements.flagged_limit(total)) is not None:
        part.requirements = replace(part.requirements, max_flagged=budget / total if budget < total else None)
    return part


def _changes_over_time(held_out: HeldOut) -> tuple[str, ...]:
    """The period in which the lift fell most, and that in which the share flagged moved most."""
    if held_out.scheme != "time":
        return ()
    falls, moves = [], []
    for fold, later in zip(held_out.folds, held_out.counts, strict=True):
        earlier = fold.training
        before, after = earlier.share_flagged or 0, later.share_flagged or 0
        if max(before, after) * sum(astuple(later)) < _MIN_FLAGGED:
            continue
        if earlier.lift and later.lift is not None and after * sum(astuple(later)) >= _MIN_FLAGGED:
            change = f"from {earlier.lift:.1f} on the earlier rows to {later.lift:.1f} on {fold.name}"
            falls.append((later.lift / earlier.lift, f"Over time, the lift of a fold's rules fell {change}."))
        change = f"from {percent(before)} of the earlier rows to {percent(after)} of {fold.name}"
        moves.append(
            (min(before, after) / max(before, after), f"Over time, the share flagged went {change}.")
        )
    return tuple(min(found)[1] for found in (falls, moves) if found and min(found)[0] < 1 / _LARGE_CHANGE)


def _fold_caveats(
    problem: Problem, fits: list[_FoldFit], counts: tuple[Counts, ...], scheme: Scheme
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
    if counts and problem.requirements.keep:
        caveats.append(
            "Every fold has the kept rules, which flatters them if they were learnt from these rows."
        )
    if scheme.kind == "time" and scheme.keys is not None and (n_undated := int(np.isnan(scheme.keys).sum())):
        caveats.append(f"The folds leave out {counted(n_undated, 'row')} with no time.")
    return tuple(caveats)


def _model_caveats(problem: Problem, final: Result, models: list[Boxes], scheme: Scheme) -> Iterator[str]:
    used = [problem.features[at] for at in final.boxes.used_features] if final.boxes else []
    date = next((feature for feature in used if feature.kind == "date"), None)
    if models and scheme.kind != "time" and date:
        yield (
            f"The rules use the date {date.name!r}, and the folds mix earlier rows with later ones, so the "
            "estimate may not hold beyond the dates in this table."
        )
    if final.score is not None and not final.custom_objective:
        clearly_lower = final.score.loss * (1 - _CLEAR_DIFFERENCE)
        if any(
            problem.score(each).loss < clearly_lower and not problem.broken_requirements(each)
            for each in models
        ):
            yield (
                "A fold's rules do clearly better on the whole table than these, so the estimate may flatter "
                "them; fit again with a longer time limit."
            )


def _best(problem: Problem, models: Sequence[Boxes]) -> Boxes | None:
    return min(models, key=lambda model: problem.score(model).loss, default=None)
