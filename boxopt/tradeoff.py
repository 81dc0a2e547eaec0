"""Models to choose among: along a sweep of negative weights, or the best of each size."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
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
)
from boxopt.problem import Problem
from boxopt.requirements import Requirements
from boxopt.result import InterruptionNote, counts_to_dict
from boxopt.runtime import defaults
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.migrations import Migrated
from boxopt.score import Score
from boxopt.search import polishing
from boxopt.search.fast_boxes import load_kmeans
from boxopt.search.samples import stratified_sample, weighted_subset
from boxopt.solving import quick
from boxopt.solving.figures import with_training_figures
from boxopt.solving.short_models import best_by_size, prepare
from boxopt.solving.tracking import COMPILING

_INTERRUPTED = InterruptionNote("Interrupted; these are the models found so far.")
_FACTORS_BELOW = (1 / 8, 1 / 4, 1 / 2)
_STEPS_ABOVE = 9
_MIN_TOP_FACTOR = 16
# However rare the positives, the sweep goes on until a false alarm costs several misses.
_MIN_TOP_WEIGHT = 4


@dataclass(frozen=True)
class TradeoffPoint(Migrated):
    """One model of a `sweep`.

    Attributes
    ----------
    number : int
        Its place in the sweep, counted from 1.
    negative_weight : float
        A weight at which no other model found is better.
    boxes : Boxes
        The model.
    score : Score
        Its training figures under that weight.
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
            "training": counts_to_dict(self.score),
            "model": self.boxes.to_dict(),
        }


def sweep(
    problem: Problem,
    boxes: int | Literal["auto"] = defaults.MAX_BOXES,
    *,
    by: Literal["weight", "size"] = "weight",
    negative_weights: Iterable[float] | None = None,
    time_limit: float | None = defaults.TIME_LIMIT,
    threads: int | None = None,
    seed: int = 0,
    on_note: Callable[[str], None] | None = None,
) -> list[TradeoffPoint]:
    """Trade recall against precision, or accuracy against size. Ctrl-C returns the models so far.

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
    time_limit : float or None
        Seconds for the whole sweep.
    threads : int, optional
        All cores by default.
    seed : int
        Seeds every random choice.
    on_note : callable, optional
        Called with a sentence when the search is compiled, sampled or cut short.

    Returns
    -------
    list of TradeoffPoint
        The distinct models, numbered from 1 by rising weight or size. Empty if none meets the requirements.

    Raises
    ------
    InputError
        An argument is not usable.

    Examples
    --------
    >>> from boxopt import Problem, sweep
    >>> problem = Problem([[x] for x in range(1, 9)], [0, 0, 0, 1, 0, 0, 1, 1], condition_cost=0.1)
    >>> for point in sweep(problem, boxes=1, negative_weights=[0.1, 2]):
    ...     print(point.boxes.rules(), f"recall {point.recall:.0%}, precision {point.precision:.0%}")
    ['x0 ≥ 4'] recall 100%, precision 60%
    ['x0 ≥ 7'] recall 67%, precision 100%
    """
    if not isinstance(problem, Problem):
        raise InputError(f"sweep takes a boxopt.Problem(X, y) first, not {type(problem).__name__}")
    if not (isinstance(by, str) and by in ("weight", "size")):
        raise InputError(f'by must be "weight" or "size", not {by!r}')
    if by == "size" and negative_weights is not None:
        raise InputError("a sweep by size uses the problem's own negative weight, so it takes no others")
    weights = _checked_weights(negative_weights, problem.negative_weight)
    time_limit = checked_time_limit(time_limit)
    seed, note = checked_count("the seed", seed), on_note or (lambda _: None)
    if by == "size":
        n_boxes = checked_boxes(boxes) or defaults.MAX_BOXES
        return _by_size(problem, n_boxes, time_limit, checked_threads(threads), seed, note)
    polishing.prepare(lambda: note(COMPILING))
    load_kmeans()
    deadline = Deadline.after(time_limit)
    with deadline.catching_ctrl_c():
        searched, max_rows = problem, quick.max_sample_rows(problem, len(weights), threads, deadline)
        # A model that only just meets a requirement on a sample would often break it on the whole table.
        if problem.n_rows > max_rows and problem.requirements == Requirements():
            searched = weighted_subset(problem, stratified_sample(problem.y, problem.weights, max_rows, seed))
            note(f"The search used a sample of {searched.n_rows:,} rows; the figures count every row.")
        polished = []

        def search(number: int, limit: Deadline) -> Boxes | None:
            if deadline.expired and number > 0:
                return None
            result = quick.quick_search(searched.with_negative_weight(weights[number]), boxes, seed, limit)
            polished.append(result.polished is not None)
            return result.boxes

        models = quick.run_in_parallel(search, len(weights), threads, deadline)
    if deadline.interrupted:
        note(_INTERRUPTED)
    elif n_cut := len(weights) - sum(polished):
        note(f"The time ran out early at {n_cut} of the {len(weights)} weights; more may give better models.")
    return _best_per_weight(problem, weights, [model for model in models if model is not None])


def _by_size(
    problem: Problem,
    n_boxes: int,
    seconds: float | None,
    threads: int,
    seed: int,
    note: Callable[[str], None],
) -> list[TradeoffPoint]:
    prepare(lambda: note(COMPILING))
    deadline = Deadline.after(seconds)
    with deadline.catching_ctrl_c():
        models = best_by_size(problem, n_boxes, threads, seed, deadline)
    if deadline.interrupted:
        note(_INTERRUPTED)
    weight = problem.negative_weight
    return [
        TradeoffPoint(number, weight, with_training_figures(problem, boxes), problem.score(boxes), is_proved)
        for number, (boxes, is_proved) in enumerate(models, start=1)
    ]


def _checked_weights(given: Iterable[float] | None, base: float) -> list[float]:
    """Return the weights to search at, those nearest the problem's own first."""
    if given is None:
        top = max(_MIN_TOP_FACTOR * base, _MIN_TOP_WEIGHT)
        others = [
            *(base * factor for factor in _FACTORS_BELOW),
            *np.geomspace(base, top, _STEPS_ABOVE + 1)[1:],
        ]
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
        ranks = [
            (round((s.loss + change * s.false_positives) / problem.tolerance), s.n_conditions) for s in scores
        ]
        chosen.setdefault(ranks.index(min(ranks)), weight)
    return [
        TradeoffPoint(
            number,
            weight,
            with_training_figures(problem, models[at]),
            problem.with_negative_weight(weight).score(models[at]),
        )
        for number, (at, weight) in enumerate(sorted(chosen.items(), key=lambda pair: pair[1]), start=1)
    ]
