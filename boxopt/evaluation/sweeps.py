"""Held-out figures for each model of a sweep."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from boxopt.boxes import Boxes
from boxopt.errors import checked_boxes
from boxopt.evaluation.estimates import HeldOut
from boxopt.evaluation.holdout import no_splits, scored, training_problem
from boxopt.problem import Problem
from boxopt.runtime import defaults
from boxopt.runtime.deadline import Deadline
from boxopt.sampling.folds import stratified_sample
from boxopt.sampling.splits import Scheme, make_splits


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
    from boxopt.exact import quick
    from boxopt.heuristics import polishing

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
    from boxopt.exact import quick
    from boxopt.exact.short_models.by_size import best_by_size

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
    from boxopt.exact import quick

    if limit.interrupted:
        return None, True
    result = quick.quick_search(variants[number], boxes, seed, limit)
    return result.boxes, result.polished is None


def _best(problem: Problem, models: Sequence[Boxes]) -> Boxes | None:
    return min(models, key=lambda model: problem.score(model).loss, default=None)
