"""Cross-validation: estimating how the rules will do on new data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, checked_boxes
from boxopt.features import Floats
from boxopt.problem import Problem, row_weights
from boxopt.result import Result
from boxopt.runtime import defaults
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.text import counted, percent
from boxopt.score import Counts
from boxopt.search.samples import stratified_sample, weighted_subset
from boxopt.validation.estimates import Fold, stability_of
from boxopt.validation.estimates import HeldOut as HeldOut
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
    scheme: Scheme = Scheme(),  # noqa: B008
) -> HeldOut:
    """Fit without each fold in turn, and score on that fold. Ctrl-C abandons the estimate.

    `time_limit` is for all folds together. With `solver_arguments`, as a custom formulation needs, each fold
    goes through `solve`. `final`, the result on all rows, is compared with the folds, and is in no fit.
    """
    from boxopt.search import polishing
    from boxopt.solving import quick

    polishing.prepare(lambda: None)
    is_quick = time_limit == "auto" and solver_arguments is None
    seconds = defaults.TIME_LIMIT if time_limit == "auto" else time_limit
    deadline = Deadline.after(None if is_quick else seconds)
    with deadline.catching_ctrl_c():
        splits = make_splits(problem, scheme, n_folds, seed)
        if not splits:
            return no_splits(scheme, n_folds)
        max_rows = problem.n_rows
        if is_quick:
            max_rows = quick.max_quick_rows(problem)
        elif solver_arguments is None:
            max_rows = quick.max_sample_rows(problem, len(splits), threads, deadline)
        is_sampled = any(np.count_nonzero(split.training) > max_rows for split in splits)

        def part(number: int) -> Problem:
            return training_problem(
                problem, stratified_sample(problem.y, splits[number].training, max_rows, seed)
            )

        def search(number: int, limit: Deadline) -> _FoldFit:
            if deadline.interrupted:
                return _FoldFit(None)
            training = part(number)
            result = quick.quick_search(training, boxes, seed, limit, limits_work=is_quick)
            return _FoldFit(_rounded(training, result.boxes, digits), result.polished is None)

        if solver_arguments is None:
            fits = quick.run_in_parallel(search, len(splits), threads, deadline)
        else:
            arguments = {
                **solver_arguments,
                "boxes": boxes,
                "threads": threads,
                "seed": seed,
                "digits": digits,
            }
            fits = _solve_folds(part, len(splits), arguments, deadline)
    if deadline.interrupted:
        return HeldOut(n_asked=n_folds, seconds=deadline.elapsed, missing="it was interrupted")
    held_out = scored(problem, scheme, splits, [fit.boxes for fit in fits])
    models = [fold.boxes for fold in held_out.folds]
    return replace(
        held_out,
        n_asked=n_folds,
        seconds=deadline.elapsed,
        used_solver=solver_arguments is not None,
        sample_rows=max_rows if is_sampled else None,
        caveats=_caveats(problem, final, fits, held_out.counts, scheme),
        stability=stability_of(final.boxes, models) if final.boxes is not None and len(models) > 1 else None,
    )


def no_splits(scheme: Scheme, n_folds: int) -> HeldOut:
    return HeldOut(n_asked=n_folds, missing=_TOO_FEW_ROWS[scheme.kind], scheme=scheme.kind)


def scored(
    problem: Problem, scheme: Scheme, splits: Sequence[Split], models: Sequence[Boxes | None]
) -> HeldOut:
    """Score each split's model on its held-out rows. A row counts as a row, whatever its amount."""
    counts, by_amount, folds = [], [], []
    for split, model in zip(splits, models, strict=True):
        if model is None:
            continue
        flagged = np.logical_or.reduce(problem.contains(model))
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


def _rounded(training: Problem, boxes: Boxes | None, digits: int | None) -> Boxes | None:
    """A fold's model is rounded as the final one is, on its own training rows."""
    from boxopt.solving.evaluator import Evaluator
    from boxopt.solving.rounding import round_thresholds
    from boxopt.solving.tracking import Tracker

    evaluator = Evaluator(training)
    if digits is None or (model := evaluator.candidate(boxes)) is None:
        return boxes
    return round_thresholds(evaluator, model, digits, Tracker(None, None)).boxes


def _solve_folds(
    part: Callable[[int], Problem], n_folds: int, arguments: Mapping[str, Any], deadline: Deadline
) -> list[_FoldFit]:
    from boxopt.solving.api import solve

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
    problem: Problem, final: Result, fits: list[_FoldFit], counts: tuple[Counts, ...], scheme: Scheme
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
    used = [problem.features[at] for at in final.boxes.used_features] if final.boxes else []
    if scheme.kind == "time" and scheme.keys is not None and (n_undated := int(np.isnan(scheme.keys).sum())):
        caveats.append(f"The folds leave out {counted(n_undated, 'row')} with no time.")
    if (
        counts
        and scheme.kind != "time"
        and (date := next((feature for feature in used if feature.kind == "date"), None))
    ):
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
    """An estimate for each negative weight. `time_limit` is for all together, and Ctrl-C abandons them."""
    from boxopt.search import polishing
    from boxopt.solving import quick

    polishing.prepare(lambda: None)
    deadline = Deadline.after(time_limit)
    with deadline.catching_ctrl_c():
        splits = make_splits(problem, scheme, n_folds, seed)
        if not splits:
            return [no_splits(scheme, n_folds)] * len(weights)
        max_rows = quick.max_sample_rows(problem, len(splits) * len(weights), threads, deadline)
        chosen, n_cut = [], 0
        for number, split in enumerate(splits):
            part = training_problem(problem, stratified_sample(problem.y, split.training, max_rows, seed))
            variants = [part.with_negative_weight(weight) for weight in weights]
            share = deadline.share(1 / (len(splits) - number))
            found = quick.run_in_parallel(
                partial(_search, variants, boxes, seed), len(weights), threads, share
            )
            if deadline.interrupted:
                return [HeldOut(n_asked=n_folds, missing="it was interrupted")] * len(weights)
            n_cut += sum(is_cut for _, is_cut in found)
            models = [model for model, _ in found if model is not None]
            # As in the sweep itself, a model found at one weight may be the best at another.
            chosen.append([_best(variant, models) for variant in variants])
    cut = f"The time ran out early in {n_cut} of their searches, which may lower the figures."
    return [
        replace(
            scored(problem, scheme, splits, models),
            n_asked=n_folds,
            seconds=deadline.elapsed,
            caveats=(cut,) * (n_cut > 0),
        )
        for models in zip(*chosen, strict=True)
    ]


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
    from boxopt.solving import quick
    from boxopt.solving.short_models import best_by_size

    deadline, n_boxes = Deadline.after(time_limit), checked_boxes(boxes) or defaults.MAX_BOXES
    with deadline.catching_ctrl_c():
        splits = make_splits(problem, scheme, n_folds, seed)
        if not splits:
            return [no_splits(scheme, n_folds)] * len(sizes)
        max_rows = quick.max_quick_rows(problem)

        def search(number: int, limit: Deadline) -> list[Boxes | None]:
            part = training_problem(
                problem, stratified_sample(problem.y, splits[number].training, max_rows, seed)
            )
            found = [each.boxes for each in best_by_size(part, n_boxes, 1, seed, limit, proves=False)]
            return [next((each for each in found[::-1] if each.n_conditions <= size), None) for size in sizes]

        chosen = quick.run_in_parallel(search, len(splits), threads, deadline)
    if deadline.interrupted:
        return [HeldOut(n_asked=n_folds, missing="it was interrupted")] * len(sizes)
    estimates = (scored(problem, scheme, splits, models) for models in zip(*chosen, strict=True))
    return [replace(each, n_asked=n_folds, seconds=deadline.elapsed) for each in estimates]


def _search(
    variants: Sequence[Problem], boxes: int | Literal["auto"], seed: int, number: int, limit: Deadline
) -> tuple[Boxes | None, bool]:
    from boxopt.solving import quick

    if limit.interrupted:
        return None, True
    result = quick.quick_search(variants[number], boxes, seed, limit)
    return result.boxes, result.polished is None


def _best(problem: Problem, models: Sequence[Boxes]) -> Boxes | None:
    return min(models, key=lambda model: problem.score(model).loss, default=None)
