"""Rules in tiers: finding them all together, and then proving each as a problem with those above it kept."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from boxopt.boxes import Boxes, first_box
from boxopt.conditions import Box
from boxopt.problem import Problem, with_costs
from boxopt.result import Result, SolverReport
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.runtime.states import StopReason
from boxopt.search.evaluator import Evaluation, Evaluator
from boxopt.search.grid import Grid
from boxopt.search.task import Outcome
from boxopt.solving import pipeline
from boxopt.solving.backends import Backends
from boxopt.solving.keeping import searched_part, why_settled
from boxopt.solving.rescoring import rescore, round_thresholds
from boxopt.solving.starting import Settings, Start
from boxopt.solving.tracking import Tracker

# In a tier's proof, false alarms have a limit, and this share of their usual cost only breaks ties.
_TIE_BREAK = 1e-3


class Tier(NamedTuple):
    boxes: tuple[Box, ...]
    proved_conditions: int = 0


def all_boxes(problem: Problem, tiers: Sequence[Tier]) -> Boxes:
    return problem.make_boxes(box for tier in tiers for box in tier.boxes)


def with_grid(problem: Problem, settings: Settings, deadline: Deadline) -> Settings:
    """One grid serves the ranking and every tier's proof."""
    with suppress(OutOfTimeError):
        return replace(settings, grid=Grid.of(problem, deadline))
    return settings


def find_tiers(
    problem: Problem, n_tiers: int, settings: Settings, deadline: Deadline, n_chains: int = 1
) -> list[Tier]:
    """The surest first, and perhaps infeasible. Beside kept rules each rule is a tier, to be merged."""
    from boxopt.search.face_table import make_table
    from boxopt.search.ranking import rank

    kept = start = problem.keep
    if problem.broken_requirements(start):
        start = pipeline.run_by(deadline, problem, settings).boxes or start
    found = [start.with_boxes(start.boxes[kept.n_boxes :])]
    if not (why_settled(problem, settings.n_boxes) or problem.broken_requirements(start)):
        with suppress(OutOfTimeError):
            # A threshold that cannot pay for itself at one cost of a false alarm may at another.
            part = searched_part(problem, settings.n_boxes).with_condition_cost(0)
            grid = (
                settings.grid.reused_for(part)
                if settings.grid and not kept.n_boxes
                else Grid.of(part, deadline)
            )
            if table := make_table(grid, 1, deadline, is_brief=n_chains == 1):
                n_boxes, seed = (settings.n_boxes or 1) - kept.n_boxes, settings.seed
                found = rank(table, found[0], n_tiers, n_boxes, problem, seed, deadline, n_chains) or found
    if kept.n_boxes:
        found = [kept.with_boxes([box]) for each in (kept, *found) for box in each]
        found.sort(key=lambda each: -(problem.score(each).precision or 0))
    return [Tier(each.boxes) for each in found if each.n_boxes]


def prove_tiers(
    problem: Problem, tiers: Sequence[Tier], settings: Settings, deadline: Deadline
) -> list[Tier]:
    """Each tier is finished, or gives way to rules that catch more with no more conditions or alarms."""
    tiers = [Tier(tier.boxes) for tier in tiers]
    for at, tier in enumerate(tiers):
        above, own = all_boxes(problem, tiers[:at]), problem.make_boxes(tier.boxes)
        left, so_far = problem.score(above), problem.score(all_boxes(problem, tiers[: at + 1]))
        is_kept = set(tier.boxes) & set(problem.requirements.keep)
        if is_kept or not (left.true_negatives and left.false_negatives):
            continue
        limits: dict[str, Any] = dict.fromkeys(["min_recall", "min_precision", "max_flagged"])
        limits |= {"max_false_alarms": so_far.false_positives, "max_conditions": so_far.n_conditions}
        asked = with_costs(problem, _TIE_BREAK * problem.negative_weight, 0, 0, keep=above.boxes, **limits)
        given = replace(settings, n_boxes=above.n_boxes + own.n_conditions, given=own)
        result = pipeline.run_by(deadline.share(1 / (len(tiers) - at)), asked, given)
        if result.boxes is not None and (boxes := result.boxes.boxes[above.n_boxes :]):
            tiers[at] = Tier(boxes, max(0, (result.proved_conditions or 0) - above.n_conditions))
            whole = all_boxes(problem, tiers)
            if problem.broken_requirements(whole) or whole.n_boxes > (settings.n_boxes or 0):
                tiers[at] = tier
    return tiers


class _ByRanking(Evaluator):
    """Its loss is the positives' weight times what the average precision of some tiers lacks of 1."""

    def __init__(self, problem: Problem, tiers: Sequence[Tier]) -> None:
        super().__init__(problem)
        self._places = np.array([len(tiers), *(at for at, tier in enumerate(tiers) for _ in tier.boxes)])

    def evaluate(self, boxes: Boxes) -> Evaluation:
        problem, place = self.problem, self._places[first_box(self.problem.contains(boxes))]
        caught, flagged = (np.bincount(place, problem.weights * each) for each in (problem.y, 1))
        value = caught @ (caught.cumsum() / np.maximum(flagged.cumsum(), self.tolerance))
        return super().evaluate(boxes)._replace(loss=problem.total_positive - value)


def rounded(problem: Problem, tiers: Sequence[Tier], digits: int | None, tracker: Tracker) -> list[Tier]:
    """Nothing is proved of rounded rules."""
    evaluator = _ByRanking(problem, tiers)
    if not (digits and (model := evaluator.candidate(all_boxes(problem, tiers)))):
        return list(tiers)
    boxes = iter(round_thresholds(evaluator, model, digits, tracker).boxes)
    return [Tier(tuple(next(boxes) for _ in tier.boxes)) for tier in tiers]


def result_of(problem: Problem, tiers: Sequence[Tier], settings: Settings, tracker: Tracker) -> Result:
    """The figures of all the tiers' boxes together."""
    settings = replace(settings, is_draft=False)
    start, evaluator = Start(problem, settings, tracker), Evaluator(problem)
    start.evaluate_by(evaluator)
    if tracker.deadline.interrupted:
        tracker.note(pipeline.INTERRUPTED)
    stopped_by = tracker.deadline.stop_reason if tracker.deadline.expired else StopReason.FINISHED
    outcome = Outcome(None, None, False, SolverReport(stopped_by=stopped_by), 0.0)
    best = evaluator.candidate(all_boxes(problem, tiers))
    result = rescore(problem, problem, settings, Backends(problem, tracker), start, outcome, best, tracker)
    return replace(result, proved_by_tier=tuple(tier.proved_conditions for tier in tiers))
