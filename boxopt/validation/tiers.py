"""An analyst's fit in tiers: each has the rate that rules like its own had on held-out rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from boxopt.errors import InputError, checked_count, is_auto
from boxopt.problem import Problem
from boxopt.result import Result
from boxopt.runtime.states import Phase, WarmStart
from boxopt.solving import pipeline
from boxopt.solving.tiering import Tier, all_boxes, find_tiers, prove_tiers, result_of, rounded, with_grid
from boxopt.solving.tracking import Tracker
from boxopt.tiers import Tiers
from boxopt.validation.estimates import HeldOut
from boxopt.validation.figures import FINDING, Tally
from boxopt.validation.folds import Folds

_MAX_TIERS = 20
# Two tiers are told apart if their rates differ by about a standard error.
_MIN_EVIDENCE = 1.0
TRAINING_RATES = "The tiers' rates are those of the training rows, so they are likely to be too high."


def checked_tiers(tiers: object, given: dict[str, object]) -> int | None:
    """`given` says of each option that tiers cannot honour whether it was given."""
    if tiers is None:
        return None
    if (n_tiers := checked_count("the number of tiers", tiers, minimum=1)) > _MAX_TIERS:
        raise InputError(f"there can be at most {_MAX_TIERS} tiers, not {n_tiers}")
    for name in filter(given.get, given):
        raise InputError(f"tiers cannot go with {name}: the native search ranks rows by held-out rates")
    return n_tiers


def fit_tiers(
    folds: Folds,
    problem: Problem,
    known: HeldOut | None,
    search: Callable[[Problem], Result],
    on_note: Callable[[str], None] | None,
) -> tuple[Result, HeldOut]:
    """`problem` is that of the folds, under any stricter requirements, for which the estimate is `known`.

    If no ranking is found, the plain `search` gives one tier, or says why there is no model.
    """
    tracker, settings, is_quick = Tracker(None, on_note), folds.tier_settings, is_auto(folds.time_limit)
    pipeline.load(tracker.note, native=True, kmeans=False, limits_work=is_quick, tiers=True)
    # Under a time limit the tiers are merged first, as the proofs take all of it.
    known = known if is_quick else known or folds.estimate()
    deadline = tracker.start_clock(None if folds.time_limit == "auto" else folds.time_limit)
    with folds.estimating(known) as wait, deadline.catching_ctrl_c():
        tracker.enter(Phase.POLISHING)
        settings = with_grid(problem, settings, deadline)
        proving = replace(settings, warm_start=WarmStart.GIVEN, stop_after=None, limits_work=is_quick)
        tiers = find_tiers(problem, folds.n_tiers or 1, settings, deadline, n_chains=2)
        plain = None
        if not deadline.expired and (not tiers or problem.broken_requirements(all_boxes(problem, tiers))):
            plain = search(problem)
            tiers = [Tier(plain.boxes.boxes)] if plain.boxes and plain.boxes.n_boxes else []
        tiers = _merged(folds, problem, known, tiers)[0] if known else tiers
        tiers, held_out = prove_tiers(problem, tiers, proving, deadline), wait()
        if (merged := _merged(folds, problem, held_out, tiers))[0] != tiers or folds.digits:
            tiers = merged[0] if merged[0] == tiers else prove_tiers(problem, merged[0], proving, deadline)
            merged = _merged(folds, problem, held_out, rounded(problem, tiers, folds.digits, tracker))
        tiers, rates = merged
        result = plain if plain and not tiers else result_of(problem, tiers, settings, tracker)
    if (boxes := result.boxes) is not None:
        cautions = (*boxes.cautions, *[TRAINING_RATES] * bool(tiers and not held_out.folds))
        boxes = replace(boxes, tiers=Tiers(_numbers(tiers), rates), cautions=cautions)
    return replace(result, boxes=boxes, max_tiers=folds.n_tiers), held_out


def _numbers(tiers: list[Tier]) -> tuple[int, ...]:
    return tuple(number for number, tier in enumerate(tiers, start=1) for _ in tier.boxes)


def _merged(
    folds: Folds, problem: Problem, held_out: HeldOut, tiers: list[Tier]
) -> tuple[list[Tier], tuple[float, ...]]:
    """Merge neighbours until each tier clearly beats the next, and the last the other rows. Gives the rates.

    The last tier is dropped if it does not, unless a requirement needs it. Rules that may be no better than
    chance are all kept as one tier, since the luckiest of them would have too high a rate.
    """
    while True:
        rows, tier = folds.held_out_tiers(held_out, all_boxes(problem, tiers), _numbers(tiers))
        numbers, weights, is_positive = [*range(1, len(tiers) + 1), 0], rows.row_weights, rows.outcomes > 0
        evidence = [
            Tally.of(tier == own, is_positive, weights * np.isin(tier, (own, below)), rows.unit).evidence()
            for own, below in pairwise(numbers)
        ]
        if len(tiers) == 1 or (tiers and problem.broken_requirements(all_boxes(problem, tiers[:-1]))):
            evidence[-1] = math.inf
        is_chance = held_out.folds and held_out.tally.evidence() <= FINDING
        if len(tiers) > (1 if is_chance else folds.n_tiers or 1):
            evidence[-1] = math.inf
        elif min(evidence, default=math.inf) >= _MIN_EVIDENCE:
            break
        at = int(np.argmin(evidence))
        both = [Tier(tiers[at].boxes + below.boxes) for below in tiers[at + 1 : at + 2]]
        tiers = [*tiers[:at], *both, *tiers[at + 2 :]]
    hits, totals = (np.bincount(tier, weights * each, len(numbers))[numbers] for each in (is_positive, 1))
    # A tier that had to stay may be no better than the other rows, and then shares their rate.
    rates = hits / np.where(totals > 0, totals, 1)
    pooled = hits[::-1].cumsum()[::-1] / np.maximum(totals[::-1].cumsum()[::-1], np.finfo(float).tiny)
    rates[pooled.argmin() :] = pooled.min()
    return tiers, tuple(float(f"{rate:.4g}") for rate in np.roll(rates, 1))
