"""The last step of a solve: round if asked, score the boxes again, check claims, and say what is proved."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

from boxopt.boxes import Boxes
from boxopt.conditions import Equals, Interval
from boxopt.problem import Problem, has_requirements, is_weighted, most_conditions
from boxopt.result import Result, Stage, Status
from boxopt.runtime.states import StopReason, WarmStart
from boxopt.runtime.text import printable
from boxopt.search.evaluator import Candidate, Evaluator, best_of
from boxopt.search.task import Outcome
from boxopt.solving.backends import Backends
from boxopt.solving.cautions import for_new_rows
from boxopt.solving.keeping import Remainder
from boxopt.solving.starting import Settings, Start
from boxopt.solving.tracking import Tracker

_HEURISTIC_NAMES = {WarmStart.FAST: "fast_boxes", WarmStart.POLISHED: "polishing"}
_BIG_M = (
    "Nothing is proved, as a coefficient in the constraint {} is over a million times the next, which is "
    "beyond a solver's tolerances. Use a smaller big M."
)


def rescore(
    problem: Problem,
    part: Problem,
    settings: Settings,
    backends: Backends,
    start: Start,
    outcome: Outcome,
    best: Candidate | None,
    tracker: Tracker,
) -> Result:
    """The result for `best`, the finished model of `part`. A claim that is disproved is dropped."""
    evaluator, stages = start.evaluator, dict(start.stages)
    if evaluator is None:
        tracker.note("No model could be checked or evaluated, as the custom formulation was not built.")
        fast = start.found[WarmStart.FAST].evaluated(Evaluator(part))
        stages[WarmStart.FAST] = replace(fast, meets_requirements=False)
    tolerance = max(evaluator.tolerance, outcome.tolerance) if evaluator else part.tolerance
    big_m = backends.milp.big_m_constraint if backends.milp and not backends.is_native else None
    if big_m and (outcome.infeasible or outcome.loss_bound is not None):
        tracker.note(message := _BIG_M.format(big_m))
        stopped_by = outcome.report.stopped_by.replace(StopReason.PROOF, StopReason.SOLVER_LIMIT)
        report = replace(outcome.report, stopped_by=stopped_by, message=message, root_bound=None)
        outcome = outcome._replace(loss_bound=None, infeasible=False, report=report)
    if claim := _disproved_claim(start, outcome, best, tolerance):
        outcome = _mark_failed(
            outcome, f"The solver {backends.solver} {claim}, so its proof was rejected.", tracker
        )
        outcome = outcome._replace(loss_bound=None, infeasible=False, size_bounds=(), next_size_seconds=None)
    bounds = (outcome.loss_bound, evaluator.min_loss if evaluator else None)
    bound = None if outcome.infeasible else max((each for each in bounds if each is not None), default=None)

    def is_proved(model: Candidate) -> bool:
        return bound is not None and model.loss - bound <= tolerance

    if best and not is_proved(best) and outcome.report.stopped_by == StopReason.PROOF:
        shortfall = "The solver's proof does not reach the loss of its boxes once they are rescored."
        outcome = _mark_failed(outcome, shortfall, tracker)
    rounding_cost = None
    if best and evaluator and settings.digits and not part.requirements.keep:
        rounded = round_thresholds(evaluator, best, settings.digits, tracker)
        rounding_cost, best = rounded.loss - best.loss, rounded
    if best is None:
        status = Status.INFEASIBLE if outcome.infeasible else Status.NO_SOLUTION
    else:
        status = Status.OPTIMAL if is_proved(best) else Status.FEASIBLE
        if best.boxes.n_boxes == 0:
            tracker.note(_why_empty(part, status, backends.is_custom))
    if status == Status.OPTIMAL and best and bound is not None:
        bound = _closed_bound(part, best.loss, bound)
    elif settings.stop_after:
        bound = None
    tracker.close(best.loss if best else None, bound)
    has_own_objective = evaluator is not None and evaluator.is_own_objective(best)
    if has_own_objective:
        tracker.note("The objective is the formulation's own: every loss and bound is measured by it.")

    # From here on, the figures are those of the whole model, with any kept rules first.
    kept = problem.keep if isinstance(part, Remainder) else problem.make_boxes()

    def whole_loss(loss: float | None) -> float | None:
        return None if loss is None else loss + tracker.loss_offset

    def whole(model: Candidate | Stage) -> Candidate:
        boxes = problem.make_boxes([*kept, *model.boxes])
        is_plain = kept.n_boxes and not has_own_objective
        return Candidate(boxes, problem.score(boxes).loss if is_plain else model.loss + tracker.loss_offset)

    def whole_stage(heuristic: WarmStart) -> Stage | None:
        if heuristic not in stages:
            return None
        boxes, loss = whole(stages[heuristic])
        return replace(stages[heuristic], boxes=boxes, loss=loss, objective=problem.perfect_objective - loss)

    final, report, milp = best and whole(best), outcome.report, backends.milp
    loss_bound = final.loss if final and best and bound == best.loss else whole_loss(bound)
    n_boxes = start.n_boxes + kept.n_boxes
    return Result(
        status=status,
        boxes=final and (final.boxes if settings.is_draft else for_new_rows(problem, final.boxes)),
        objective=problem.perfect_objective - final.loss if final else None,
        loss=final.loss if final else None,
        bound=None if loss_bound is None else problem.perfect_objective - loss_bound,
        loss_bound=loss_bound,
        tolerance=tolerance,
        max_boxes=n_boxes,
        score=problem.score(final.boxes) if final else None,
        box_counts=tuple(problem.box_counts(final.boxes)) if final else (),
        solver=_HEURISTIC_NAMES[settings.stop_after] if settings.stop_after else backends.solver,
        formulation=None if settings.stop_after and not backends.is_custom else backends.formulation,
        solver_report=replace(
            report, lp_bound=whole_loss(report.lp_bound), root_bound=whole_loss(report.root_bound)
        ),
        seconds=tracker.deadline.elapsed,
        solver_seconds=outcome.seconds,
        fast_boxes=whole_stage(WarmStart.FAST),
        polished=whole_stage(WarmStart.POLISHED),
        trajectory=tuple(tracker.trajectory),
        notes=tuple(tracker.notes),
        custom_objective=has_own_objective,
        maximised=evaluator is not None and evaluator.maximises_own(best),
        extensions=milp.traits.extensions if milp else (),
        constrained=(milp is not None and milp.is_constrained)
        or any(
            not each.meets_requirements and not part.broken_requirements(each.boxes)
            for each in start.stages.values()
        ),
        has_requirements=has_requirements(problem),
        is_weighted=is_weighted(problem),
        rounding_cost=rounding_cost,
        proved_conditions=most_conditions(problem, n_boxes)
        if status == Status.OPTIMAL
        else _proved_conditions(outcome, best, tolerance, kept),
        next_proof_seconds=None if rounding_cost or status != Status.FEASIBLE else outcome.next_size_seconds,
        was_interrupted=tracker.deadline.interrupted,
    )


def _closed_bound(problem: Problem, loss: float, bound: float) -> float:
    """The loss itself if the bound misses it only by rounding. A tolerance alone never raises a bound."""
    return loss if loss - bound <= problem._negligible_loss() else bound


def _proved_conditions(outcome: Outcome, best: Candidate | None, tolerance: float, kept: Boxes) -> int | None:
    n_sizes = sum(best.loss - bound <= tolerance for bound in outcome.size_bounds) if best else 0
    return kept.n_conditions + n_sizes - 1 if n_sizes else None


def _disproved_claim(start: Start, outcome: Outcome, best: Candidate | None, tolerance: float) -> str | None:
    """Describe a solver's claim that a known model disproves, even one that was not used as the start."""
    losses = [stage.loss for stage in start.stages.values() if stage.meets_requirements]
    known = min([*losses, best.loss] if best else losses, default=None)
    if known is None:
        return None
    if outcome.infeasible:
        return "called the problem infeasible, though a feasible model is known"
    if outcome.loss_bound is not None and outcome.loss_bound > known + tolerance:
        return f"gave a loss bound of {outcome.loss_bound:.8g}, above a known model's {known:.8g}"
    return None


def _mark_failed(outcome: Outcome, message: str, tracker: Tracker) -> Outcome:
    tracker.note(message)
    return outcome._replace(report=replace(outcome.report, stopped_by=StopReason.FAILURE, message=message))


def _why_empty(problem: Problem, status: Status, is_custom: bool) -> str:
    if isinstance(problem, Remainder):
        verdict = "is worth adding" if status == Status.OPTIMAL else "was found to add"
        return f"No box {verdict} to the kept rules."
    if status != Status.OPTIMAL:
        return "The model is empty: no box that beats predicting no positives was found before the stop."
    if is_custom:
        return "The model is empty: under this formulation no box beats predicting no positives."
    costs = {"box cost": problem.box_cost, "condition cost": problem.condition_cost}
    lower = " or ".join([*(name for name, cost in costs.items() if cost), "negative weight"])
    return f"The model is empty: no allowed box saves more than it costs. A lower {lower} may give one."


def round_thresholds(evaluator: Evaluator, model: Candidate, digits: int, tracker: Tracker) -> Candidate:
    """Round each threshold in turn, up or down, whichever gives the lower loss and stays feasible."""
    rounded = model
    for k, position, end in _numeric_faces(model.boxes):
        condition = rounded.boxes.boxes[k][position]
        assert isinstance(condition, Interval)
        options = []
        for threshold in _neighbours(getattr(condition, end), digits):
            ends = {"lower": condition.lower, "upper": condition.upper, end: threshold}
            boxes = [list(box) for box in rounded.boxes]
            boxes[k][position] = replace(condition, lower=ends["lower"], upper=ends["upper"])
            if ends["lower"] <= ends["upper"]:
                options.append(evaluator.candidate(rounded.boxes.with_boxes(boxes)))
        if best := best_of(*options):
            rounded = best
        else:
            name = printable(model.boxes.features[condition.feature].name)
            tracker.note(f"A threshold on {name} keeps its digits, as the rules are not allowed with fewer.")
    change = rounded.loss - model.loss
    effect = (
        f"{'added' if change > 0 else 'took'} {abs(change):.4g} {'to' if change > 0 else 'from'} the loss"
    )
    if abs(change) <= evaluator.tolerance:
        effect = "cost nothing"
    tracker.note(f"Rounding the thresholds to {digits} digit{'s' * (digits > 1)} {effect}.")
    return rounded


def _numeric_faces(boxes: Boxes) -> Iterator[tuple[int, int, str]]:
    for k, box in enumerate(boxes):
        for position, condition in enumerate(box):
            is_threshold = isinstance(condition, Interval) and not isinstance(condition, Equals)
            if is_threshold and boxes.features[condition.feature].kind == "number":
                ends = (end for end in ("lower", "upper") if math.isfinite(getattr(condition, end)))
                yield from ((k, position, end) for end in ends)


def _neighbours(threshold: float, digits: int) -> list[float]:
    """The numbers with so many digits on either side, the nearer first."""
    modes = (ROUND_HALF_EVEN, ROUND_FLOOR, ROUND_CEILING)
    rounded = (float(Context(min(digits, 17), mode).plus(Decimal(repr(threshold)))) for mode in modes)
    return [each for each in dict.fromkeys(rounded) if math.isfinite(each)]
