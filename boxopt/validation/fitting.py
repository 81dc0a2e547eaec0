"""An analyst's fit: requirements that are meant for new rows, and cautions where the folds give cause.

A search takes the model that only just meets a floor, which new rows then miss. So the folds choose how much
more to ask of the training rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.features import Flags, Floats
from boxopt.problem import Problem, flagged_rows, row_weights, with_requirements
from boxopt.result import Result
from boxopt.runtime.text import percent
from boxopt.solving.cautions import CHANCE, training_cautions
from boxopt.validation.estimates import HeldOut
from boxopt.validation.figures import FINDING, Tally
from boxopt.validation.folds import Folds, changes_over_time
from boxopt.validation.tiers import TRAINING_RATES, fit_tiers

# Each requirement's measure, and whether it is a floor (1) or a ceiling (−1).
_MEASURES = {
    "min_precision": ("precision", 1),
    "min_recall": ("recall", 1),
    "max_flagged": ("share_flagged", -1),
}
_MAX_TRIALS = 5
# A held-out figure must clear its floor by this many standard errors.
_MARGIN = 0.4
# Each trial asks a little more than the last one lacked, in log-odds, so that few are needed.
_OVERSHOOT = 0.03
# If no trial meets the requirements, a stricter one is taken only if it comes nearer by this much.
_NEARLY = 0.15
_EDGE = 1e-6
# The evidence that chance gives once in 20 times.
_HINT = 2.71
# A search has about this many thresholds on a column that differ enough to count as separate tries.
_TRIES_PER_COLUMN = 200
# Chance gives rules that are taken for certain at most once in so many tables.
_CERTAINTY = 1000


class Trial(NamedTuple):
    """The stricter requirements for the training rows, and what the folds did under them."""

    stricter: dict[str, float]
    held_out: HeldOut | None = None
    may_add_nothing: bool = False
    """Set once the budget is lowered, as no new rule is better than those that would fill it by chance."""


def fit_for_new_rows(
    folds: Folds,
    trials: list[Trial],
    search: Callable[[Problem], Result],
    estimate: Callable[[Result], HeldOut] | None = None,
    on_note: Callable[[str], None] | None = None,
    *,
    is_tested: bool = False,
) -> tuple[Result, HeldOut | None]:
    """The result with its cautions, and any estimate for new rows.

    `search` solves the first of the `trials` that gives rules. If that has no estimate, or if the rules
    are to be tested on other rows, `estimate` makes one. Without it, the folds run only if chance may
    explain the rules.
    """
    problem = folds.problem
    for trial in trials:
        asked, held_out = with_requirements(problem, **trial.stricter), trial.held_out
        result, held_out = (
            fit_tiers(folds, asked, held_out, search, on_note) if folds.n_tiers else (search(asked), held_out)
        )
        has_rules = result.boxes is not None and result.boxes.n_boxes > problem.keep.n_boxes
        if has_rules or result.was_interrupted or (result.boxes and trial.may_add_nothing):
            break
    if result.boxes is None:
        return result, None
    held_out = None if is_tested else held_out
    if held_out is None and estimate is not None:
        held_out = estimate(result)
    elif held_out is None and not result.was_interrupted and _may_be_chance(folds, result.boxes):
        held_out = folds.estimate()
    if held_out and held_out.folds and trial.stricter:
        flattery = (
            "These folds also chose how much to ask of the training rows, which flatters them a little."
        )
        held_out = replace(held_out, caveats=(*held_out.caveats, flattery))
    held_out = held_out and folds.beside(held_out, result)
    boxes = with_cautions(folds, result.boxes, held_out)
    boxes = replace(boxes, cautions=(*boxes.cautions, *_floor_cautions(problem, held_out, boxes)))
    return replace(result, boxes=boxes, stricter=trial.stricter), held_out


def with_cautions(folds: Folds, boxes: Boxes, held_out: HeldOut | None) -> Boxes:
    """The model with a caution if it may be no better than chance, and with those about columns and time."""
    scheme, chance = folds.scheme, None
    if boxes.n_boxes and held_out and held_out.tally.counts.recall is not None:
        chance = _chance_on(held_out)
    elif _may_be_chance(folds, boxes):
        chance = "too few distinct rows support them, and they were not tested on others"
    own = training_cautions(folds.problem, boxes, scheme.keys) if scheme.kind == "time" else boxes.cautions
    own += tuple(caution for caution in boxes.cautions if caution == TRAINING_RATES)
    cautions = (
        *[f"{CHANCE}: {chance}."] * bool(chance),
        *(caution for caution in own if not caution.startswith(CHANCE)),
        *(changes_over_time(held_out) if held_out else ()),
    )
    return replace(boxes, cautions=tuple(dict.fromkeys(cautions)))


def _chance_on(held_out: HeldOut) -> str | None:
    """What the held-out rows show, unless it is a finding."""
    counts, total = held_out.counts, held_out.total
    if not total.share_flagged:
        return "rules learnt in this way flagged no held-out row"
    # Within each fold, so that a period's own rate of positives is not taken for skill.
    positives = np.array([each.true_positives + each.false_negatives for each in counts])
    alarms = [each.false_positives / (each.false_positives + each.true_negatives or 1) for each in counts]
    if held_out.tally.evidence(float(np.average(alarms, weights=positives))) > FINDING:
        return None
    expected = float(positives @ [each.share_flagged or 0 for each in counts])
    at_random = expected / (total.true_positives + total.false_positives)
    return (
        f"on held-out rows, {percent(total.precision)} of the alerts were right, against "
        f"{percent(at_random)} of random ones, and luck could explain the difference"
    )


def _may_be_chance(folds: Folds, boxes: Boxes) -> bool:
    problem = folds.problem
    return boxes.n_boxes > 0 and not _is_certain(
        folds, flagged_rows(problem, boxes), problem.weights, boxes.n_conditions
    )


def _is_certain(folds: Folds, flagged: Flags, weights: Floats, n_conditions: int) -> bool:
    """Whether these training rows show more than the luckiest of all models of this size would."""
    n_tries = sum(max(_TRIES_PER_COLUMN, len(feature.levels)) for feature in folds.problem.features)
    return folds.tally(flagged, weights).evidence() / 2 > n_conditions * math.log(n_tries) + math.log(
        _CERTAINTY
    )


def asked_of_new_rows(problem: Problem) -> dict[str, float]:
    """The floors and the budget, as shares."""
    required, total = problem.requirements, float(row_weights(problem).sum())
    budget = required.flagged_limit(total)
    shares = {
        "min_precision": required.min_precision,
        "min_recall": required.min_recall,
        "max_flagged": budget / total if budget and budget < total else None,
    }
    return {name: share for name, share in shares.items() if share}


def try_requirements(folds: Folds) -> list[Trial]:
    """The trial that does best on held-out rows, then the one that asks no more. Ctrl-C ends the trials."""
    problem, asked = folds.problem, asked_of_new_rows(folds.problem)
    if not asked:
        return [Trial({})]
    deadline = folds.start_clock()
    trials, stricter, ceiling = list[tuple[float, Trial]](), dict[str, float](), None
    for number in range(_MAX_TRIALS):
        # The heuristics end by themselves, but a solver takes all the time that it is given.
        limit = deadline.share(1 / (_MAX_TRIALS - number) if folds.solver_arguments else 1)
        held_out = folds.estimate(with_requirements(problem, **stricter), limit)
        if trials and (deadline.expired or len(held_out.folds) < max(1, held_out.n_folds)):
            break
        room = {name: _room(name, share, _reached(problem, name, held_out)) for name, share in asked.items()}
        trials.append((min(room.values()), Trial(stricter, held_out, ceiling is not None)))
        changed = {
            name: _tightened(problem, name, stricter.get(name, asked[name]), held_out, lacking)
            for name in asked
            if -math.inf < (lacking := room[name]) < 0
        }
        if "max_flagged" in asked and not number and (ceiling := _ceiling(folds, held_out)) is not None:
            # A budget that is filled by chance is no option, whatever else it meets.
            changed["max_flagged"] = min(ceiling, changed.get("max_flagged", asked["max_flagged"]))
            trials[0] = (-math.inf, trials[0][1])
        changed = {name: share for name, share in changed.items() if share != stricter.get(name, asked[name])}
        if not changed:
            break
        stricter = stricter | changed
    most = max(room for room, _ in trials)
    best = next(trial for room, trial in trials if room >= (0 if most >= 0 else most - _NEARLY))
    return [best, *[trials[0][1]] * bool(best.stricter)]


def _is_by_amount(problem: Problem, measure: str) -> bool:
    return measure == "recall" and problem.amounts is not None


def _reached(problem: Problem, name: str, held_out: HeldOut) -> float | None:
    """The worse end of the held-out figure's interval. A figure that could not be better needs no margin."""
    measure, side = _MEASURES[name]
    tally = held_out.amount_tally if _is_by_amount(problem, measure) else held_out.tally
    value, low, high = tally.share(measure, _MARGIN)
    return value if value == (side > 0) else low if side > 0 else high


def _room(name: str, share: float, reached: float | None) -> float:
    """By how much a requirement is met, in log-odds."""
    return -math.inf if reached is None else _MEASURES[name][1] * (_log_odds(reached) - _log_odds(share))


def _tightened(problem: Problem, name: str, share: float, held_out: HeldOut, room: float) -> float:
    """Ask as much more of the training rows as the held-out ones lacked."""
    measure, side = _MEASURES[name]
    # A requirement that did not bind must first come up to what the rules did.
    did = [each for fold in held_out.folds if (each := getattr(fold.training, measure)) is not None]
    if did and not _is_by_amount(problem, measure):
        share = side * max(side * share, side * float(np.median(did)))
    log_odds = _log_odds(share) + side * (min(-room, 1.0) + _OVERSHOOT)
    return _rounded(1 / (1 + math.exp(-log_odds)), side)


def _ceiling(folds: Folds, held_out: HeldOut) -> float | None:
    """The share that the certain rules flag, if the alerts of the others are no better than chance."""
    problem, training, test, shares = folds.problem, list[Tally](), list[Tally](), [0.0]
    for model, split in folds.parts(held_out):
        inside = problem.contains(model)
        is_alone = inside.sum(axis=0) == 1
        is_certain = [
            box in problem.requirements.keep
            or _is_certain(folds, rows & is_alone, split.training, sum(part.n_conditions for part in box))
            for box, rows in zip(model, inside, strict=True)
        ]
        certain = inside[np.array(is_certain, dtype=bool)].any(axis=0)
        shares.append(folds.tally(certain, split.training).counts.share_flagged or 0)
        training.append(folds.tally(inside.any(axis=0) & ~certain, split.training))
        test.append(folds.tally(inside.any(axis=0) & ~certain, split.test))
    before, after = (reduce(Tally.plus, each, Tally()) for each in (training, test))
    if before.counts.lift is None or after.evidence() > _HINT:
        return None
    # A few rows can prove nothing, so alerts also stay if they kept half of their lead.
    return None if (after.counts.lift or 0) > (1 + before.counts.lift) / 2 else _rounded(max(shares), 1)


def _floor_cautions(problem: Problem, held_out: HeldOut | None, boxes: Boxes) -> Iterator[str]:
    for name, share in asked_of_new_rows(problem).items() if boxes.n_boxes else ():
        measure, side = _MEASURES[name]
        wanted = f"A {measure.replace('_', ' ')} of at {'least' if side > 0 else 'most'} {100 * share:.4g}%"
        reached = None if held_out is None else _reached(problem, name, held_out)
        if held_out is None or reached is None:
            yield f"{wanted} is met on the training rows, but could not be checked on others."
        elif _room(name, share, reached) < 0:
            value = (
                held_out.estimate("amount_recall" if _is_by_amount(problem, measure) else measure).value or 0
            )
            yield (
                f"{wanted} may be out of reach on new rows. "
                f"Held-out rows gave {percent(value)}, so about {percent(reached)} can be met."
            )


def _log_odds(share: float) -> float:
    share = min(max(share, _EDGE), 1 - _EDGE)
    return math.log(share / (1 - share))


def _rounded(share: float, side: int) -> float:
    """To three digits, up (1) or down (−1), so that the figure that is stated is the one that was used."""
    if share <= 0:
        return 0.0
    scale = 10 ** (2 - math.floor(math.log10(share)))
    return side * math.ceil(side * share * scale - 1e-9) / scale
