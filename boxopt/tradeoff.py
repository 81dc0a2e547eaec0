"""Models to choose among: along a sweep of negative weights, or the best of each size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from boxopt.boxes import Boxes
from boxopt.errors import (
    InputError,
    checked_boxes,
    checked_count,
    checked_number,
    checked_threads,
    checked_time_limit,
    is_auto,
)
from boxopt.problem import Problem, check_call, has_requirements, with_costs
from boxopt.result import Result
from boxopt.runtime import defaults
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.migrations import Migrated
from boxopt.runtime.states import Status, WarmStart
from boxopt.score import Score
from boxopt.search.samples import stratified_sample, weighted_subset
from boxopt.solving import pipeline
from boxopt.solving.cautions import for_new_rows
from boxopt.solving.keeping import why_settled
from boxopt.solving.starting import Settings

_FACTORS_BELOW = (1 / 8, 1 / 4, 1 / 2)
_STEPS_ABOVE = 9
_MIN_TOP_FACTOR = 16
# However rare the positives, the sweep goes on until a false alarm costs several misses.
_MIN_TOP_WEIGHT = 4
_DEFAULT_MAX_SIZE, _MAX_SIZE = 8, 40
_POLISHING_SHARE = 0.5
# About how many times longer each size takes to prove than the one before, at the least.
_GROWTH = 5
# Where the user set no size and no time, the proofs get this long.
_UNASKED_SECONDS = 60


@dataclass(frozen=True)
class TradeoffPoint(Migrated):
    """One model of a `sweep`.

    Attributes
    ----------
    number : int
        Its place in the sweep, counted from 1.
    negative_weight : float
        A weight at which no other model found is better.
    boxes, score
        The model, and its training figures under that weight.
    proved : bool
        Whether it is proved that no model with as many conditions or fewer does better, their cost aside.
        Only a sweep by size proves that.
    """

    number: int
    negative_weight: float
    boxes: Boxes
    score: Score
    proved: bool = False

    @property
    def recall(self) -> float | None:
        """The recall on the training rows."""
        return self.score.recall

    @property
    def precision(self) -> float | None:
        """The precision on the training rows, or None if nothing is flagged."""
        return self.score.precision

    @property
    def n_boxes(self) -> int:
        """The number of boxes."""
        return self.score.n_boxes

    @property
    def n_conditions(self) -> int:
        """The number of conditions."""
        return self.score.n_conditions

    def to_dict(self) -> dict[str, Any]:
        """Convert the point to plain values, as ``boxopt tradeoff --json`` prints them."""
        return {
            "number": self.number,
            "negative_weight": self.negative_weight,
            "n_boxes": self.n_boxes,
            "n_conditions": self.n_conditions,
            "loss": self.score.loss,
            "proved": self.proved,
            "rules": self.boxes.rules(),
            "training": self.score.to_dict(),
            "model": self.boxes.to_dict(),
        }


def sweep(
    problem: Problem,
    boxes: int | Literal["auto"] = defaults.MAX_BOXES,
    *,
    by: Literal["weight", "size"] = "weight",
    negative_weights: Iterable[float] | None = None,
    time_limit: float | Literal["auto"] | None = "auto",
    threads: int | None = None,
    seed: int = 0,
    on_note: Callable[[str], None] | None = None,
) -> list[TradeoffPoint]:
    """Trade recall against precision, or accuracy against size. Ctrl-C returns the models so far.

    The distinct models are numbered from 1 by rising weight or size. All meet the requirements, so there
    may be none.

    Parameters
    ----------
    problem : Problem
        Its costs and requirements hold at every weight. For short rules, give it ``condition_cost="auto"``.
    boxes : int or "auto"
        The maximum number of boxes in a model.
    by : "weight" or "size"
        "weight" runs Fast Boxes and polishing at each of several negative weights, and proves nothing.
        "size" finds the best model of each number of conditions, up to the problem's `max_conditions` or
        else 8, and proves as many as the time allows. A size that gains nothing is left out.
    negative_weights : numbers, optional
        By default 13, from an eighth of the problem's own to 16 times it, or to 4 if that is more.
    time_limit : float, "auto" or None
        Seconds for the whole sweep. "auto" stops by the work done, so any machine gives the same models.
    threads, seed
        As for `solve`.
    on_note : callable, optional
        Called with a sentence when the search is compiled, sampled or cut short.

    Examples
    --------
    >>> from boxopt import Problem, sweep
    >>> problem = Problem([[x] for x in range(1, 9)], [0, 0, 0, 1, 0, 0, 1, 1], condition_cost=0.1)
    >>> for point in sweep(problem, boxes=1, negative_weights=[0.1, 2]):
    ...     print(point.boxes.rules(), f"recall {point.recall:.0%}, precision {point.precision:.0%}")
    ['x0 ≥ 4'] recall 100%, precision 60%
    ['x0 ≥ 7'] recall 67%, precision 100%
    """
    check_call("sweep", problem, on_note=on_note)
    if not (isinstance(by, str) and by in ("weight", "size")):
        raise InputError(f'by must be "weight" or "size", not {by!r}')
    if by == "size" and negative_weights is not None:
        raise InputError("a sweep by size uses the problem's own negative weight, so it takes no others")
    weights = _checked_weights(negative_weights, problem.negative_weight)
    is_quick = is_auto(time_limit)
    seed, note = checked_count("the seed", seed), on_note or (lambda _: None)
    n_boxes, n_threads = checked_boxes(boxes), checked_threads(threads)
    if by == "size" and why_settled(problem, n_boxes or defaults.MAX_BOXES):
        raise InputError("the rules to keep leave nothing that can be added")
    pipeline.load(note, native=by == "size", kmeans=by == "weight" and not (is_quick and n_boxes))
    deadline = Deadline.after(None if is_quick else checked_time_limit(time_limit))
    with deadline.catching_ctrl_c():
        if by == "size":
            points = best_by_size(problem, n_boxes, seed, deadline, n_threads, limits_work=is_quick)
        else:
            searched, max_rows = problem, pipeline.max_sample_rows(problem, len(weights), n_threads, deadline)
            max_rows = pipeline.max_quick_rows(problem) if is_quick else max_rows
            # A model that only just meets a requirement on a sample would often break it on the whole table.
            if problem.n_rows > max_rows and not has_requirements(problem):
                sample = stratified_sample(problem.y, problem.weights, max_rows, seed)
                searched = weighted_subset(problem, sample)
                note(f"The search used a sample of {searched.n_rows:,} rows; the figures count every row.")
            models, n_cut = search_weights(searched, weights, n_boxes, seed, n_threads, deadline, is_quick)
            points = _best_per_weight(problem, weights, models)
            if n_cut and not deadline.interrupted:
                where = f"at {n_cut} of the {len(weights)} weights"
                note(f"The time ran out early {where}; more may give better models.")
    if deadline.interrupted:
        note(pipeline.MODELS_SO_FAR)
    return points


def search_weights(
    problem: Problem,
    weights: Sequence[float],
    n_boxes: int | None,
    seed: int,
    threads: int,
    deadline: Deadline,
    is_quick: bool,
) -> tuple[list[Boxes], int]:
    """The models found at these negative weights, and at how many the time ran out before polishing."""
    settings = pipeline.without_proof(n_boxes, seed, is_quick=is_quick)

    def search(number: int, limit: Deadline) -> Result | None:
        if deadline.expired and number > 0:
            return None
        return pipeline.run_by(limit, problem.with_negative_weight(weights[number]), settings)

    results = list(filter(None, pipeline.run_in_parallel(search, len(weights), threads, deadline)))
    n_cut = len(weights) - sum(result.polished is not None for result in results)
    return [result.boxes for result in results if result.boxes is not None], n_cut


def best_by_size(
    problem: Problem,
    n_boxes: int | None,
    seed: int,
    deadline: Deadline,
    proof_threads: int | None = None,
    limits_work: bool = False,
) -> list[TradeoffPoint]:
    """Each model that makes fewer errors than all shorter ones. Without `proof_threads`, none is proved."""
    cap, n_kept = problem.requirements.max_conditions, problem.keep.n_conditions
    largest = n_kept + _DEFAULT_MAX_SIZE if cap is None else min(int(cap), n_kept + _MAX_SIZE)
    # Conditions are counted, and cost nothing.
    costs = problem.negative_weight, problem.box_cost, 0
    capped = [with_costs(problem, *costs, max_conditions=size) for size in range(n_kept, largest + 1)]
    polishing = deadline.share(_POLISHING_SHARE if proof_threads else 1)
    quick = pipeline.without_proof(n_boxes or defaults.MAX_BOXES, seed, is_quick=True)
    models: list[Boxes | None] = []
    for number, each in enumerate(capped):
        settings = replace(quick, given=_added(problem, models[-1]) if models else None)
        models.append(pipeline.run_by(polishing.share(1 / (len(capped) - number)), each, settings).boxes)

    is_endless = cap is None and deadline.ends == math.inf and not limits_work
    proving, n_proved = deadline.share(1, max_seconds=_UNASKED_SECONDS) if is_endless else deadline, 0
    exact = Settings(quick.n_boxes, seed, threads=proof_threads or 1, is_quick=True, limits_work=limits_work)
    for number, each in enumerate(capped if proof_threads else ()):
        start = _added(problem, models[number])
        settings = replace(exact, warm_start=WarmStart.GIVEN if start else WarmStart.NONE, given=start)
        result = pipeline.run_by(proving, each, settings)
        models[number] = result.boxes or models[number]
        n_proved += result.status in (Status.OPTIMAL, Status.INFEASIBLE)
        if n_proved == number or _GROWTH * result.solver_seconds > proving.remaining:
            break

    listed, least = list[Boxes](), math.inf
    for model in models:
        if model is not None and (loss := capped[0].score(model).loss) < least - problem.tolerance:
            # A model that is not proved may be shorter than its cap, and so replace some before it.
            listed = [*(each for each in listed if each.n_conditions < model.n_conditions), model]
            least = loss
    weight, first_unproved = problem.negative_weight, n_kept + n_proved
    return [
        TradeoffPoint(number, weight, model, problem.score(model), model.n_conditions < first_unproved)
        for number, model in enumerate([each for each in listed if each.n_conditions] or listed, start=1)
    ]


def _added(problem: Problem, model: Boxes | None) -> Boxes | None:
    """A model without the kept rules that it begins with."""
    return model and model.with_boxes(model.boxes[problem.keep.n_boxes :])


def _checked_weights(given: Iterable[float] | None, base: float) -> list[float]:
    """Return the weights to search at, those nearest the problem's own first."""
    if given is None:
        top = max(_MIN_TOP_FACTOR * base, _MIN_TOP_WEIGHT)
        others = [*(base * np.array(_FACTORS_BELOW)), *np.geomspace(base, top, _STEPS_ABOVE + 1)[1:]]
        given = [base, *(float(f"{weight:.2g}") for weight in others)]
    if not isinstance(given, Iterable):
        raise InputError(f"negative_weights must be a list of numbers, not {given!r}")
    weights = {checked_number("each negative weight", weight, positive=True) for weight in given}
    if not weights:
        raise InputError("negative_weights needs at least one weight")
    return sorted(weights, key=lambda weight: (max(weight / base, base / weight), weight))


def _best_per_weight(problem: Problem, weights: list[float], models: list[Boxes]) -> list[TradeoffPoint]:
    """A model found at one weight may be the best at another, so every model is scored at each."""
    scores = [problem.score(model) for model in models]
    chosen: dict[int, float] = {}
    for weight in weights if models else ():
        change = weight - problem.negative_weight
        losses = [round((each.loss + change * each.false_positives) / problem.tolerance) for each in scores]
        _, _, best = min((loss, scores[at].n_conditions, at) for at, loss in enumerate(losses))
        chosen.setdefault(best, weight)
    points: list[TradeoffPoint] = []
    for weight, at in sorted((weight, at) for at, weight in chosen.items()):
        score = problem.with_negative_weight(weight).score(models[at])
        points.append(TradeoffPoint(len(points) + 1, weight, for_new_rows(problem, models[at]), score))
    return points
