"""The last step of a solve: score the boxes again, check the solver's claims, and say what is proved."""

from __future__ import annotations

from dataclasses import replace

from boxopt.problem import Problem, has_requirements, is_weighted
from boxopt.result import Result, Status
from boxopt.runtime.states import StopReason, WarmStart
from boxopt.solving.backend import Backend, Outcome
from boxopt.solving.evaluator import Candidate, Evaluator
from boxopt.solving.figures import with_training_figures
from boxopt.solving.keeping import Remainder
from boxopt.solving.starting import Start
from boxopt.solving.tracking import Tracker


def rescore(
    problem: Problem,
    backend: Backend,
    start: Start,
    outcome: Outcome,
    best: Candidate | None,
    tracker: Tracker,
    rounded: Candidate | None = None,
) -> Result:
    """The result for `best`, the finished model. No claim that a known model disproves is passed on."""
    evaluator = start.evaluator
    if evaluator is None:
        tracker.note("No model could be checked or evaluated, as the custom formulation was not built.")
        fast = replace(start.fast.evaluated(Evaluator(problem)), meets_requirements=False)
        tolerance, min_loss = problem.tolerance, None
    else:
        fast = start.stages[WarmStart.FAST]
        tolerance, min_loss = max(evaluator.tolerance, outcome.tolerance), evaluator.min_loss

    if claim := _disproved_claim(start, outcome, best, tolerance):
        outcome = _mark_failed(
            outcome, f"The solver {backend.solver} {claim}, so its proof was rejected.", tracker
        )
        outcome = outcome._replace(loss_bound=None, infeasible=False, size_bounds=(), next_size_seconds=None)
    bound = max((each for each in (outcome.loss_bound, min_loss) if each is not None), default=None)
    if outcome.infeasible:
        status, bound = Status.INFEASIBLE, None
    elif best is None:
        status = Status.NO_SOLUTION
    elif bound is not None and best.loss - bound <= tolerance:
        status, bound = Status.OPTIMAL, _closed_bound(problem, best.loss, bound)
    else:
        status = Status.FEASIBLE
        if outcome.report.stopped_by == StopReason.PROOF:
            shortfall = "The solver's proof does not reach the loss of its boxes once they are rescored."
            outcome = _mark_failed(outcome, shortfall, tracker)
    if best is not None and best.boxes.n_boxes == 0:
        tracker.note(_why_empty(problem, status, backend.is_custom))

    rounding_cost = None
    if best is not None and rounded is not None:
        rounding_cost, best = rounded.loss - best.loss, rounded
        if bound is not None:
            is_proved = best.loss - bound <= tolerance
            status = Status.OPTIMAL if is_proved else Status.FEASIBLE
            bound = _closed_bound(problem, best.loss, bound) if is_proved else bound

    tracker.close(best.loss if best else None, bound)
    score = problem.score(best.boxes) if best else None
    has_own_objective = evaluator is not None and evaluator.is_own_objective(best)
    if has_own_objective:
        tracker.note("The objective is the formulation's own: every loss and bound is measured by it.")
    return Result(
        status=status,
        boxes=with_training_figures(problem, best.boxes) if best else None,
        objective=problem.perfect_objective - best.loss if best else None,
        loss=best.loss if best else None,
        bound=None if bound is None else problem.perfect_objective - bound,
        loss_bound=bound,
        tolerance=tolerance,
        max_boxes=start.n_boxes,
        score=score,
        box_counts=tuple(problem.box_counts(best.boxes)) if best else (),
        solver=backend.solver,
        formulation=backend.formulation,
        solver_report=outcome.report,
        seconds=tracker.deadline.elapsed,
        solver_seconds=outcome.seconds,
        fast_boxes=fast,
        polished=start.stages.get(WarmStart.POLISHED),
        trajectory=tuple(tracker.trajectory),
        notes=tuple(tracker.notes),
        custom_objective=has_own_objective,
        maximised=evaluator is not None and evaluator.maximises_own(best),
        extensions=backend.extensions,
        constrained=backend.is_constrained
        or any(
            not stage.meets_requirements and not problem.broken_requirements(stage.boxes)
            for stage in start.stages.values()
        ),
        has_requirements=has_requirements(problem),
        is_weighted=is_weighted(problem),
        rounding_cost=rounding_cost,
        proved_conditions=_proved_conditions(problem, start.n_boxes, outcome, status, best, tolerance),
        next_proof_seconds=None if rounding_cost or status != Status.FEASIBLE else outcome.next_size_seconds,
        was_interrupted=tracker.deadline.interrupted,
    )


def _closed_bound(problem: Problem, loss: float, bound: float) -> float:
    """The loss itself if the bound misses it only by rounding. A tolerance alone never raises a bound."""
    return loss if loss - bound <= problem._negligible_loss() else bound


def _proved_conditions(
    problem: Problem, n_boxes: int, outcome: Outcome, status: Status, best: Candidate | None, tolerance: float
) -> int | None:
    if best is None:
        return None
    if status == Status.OPTIMAL:
        per_box = sum(max(2, len(feature.levels or ()) + 1) for feature in problem.features)
        cap = problem.requirements.max_conditions
        return n_boxes * per_box if cap is None else int(cap)
    n_sizes = sum(best.loss - bound <= tolerance for bound in outcome.size_bounds)
    return n_sizes - 1 if n_sizes else None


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
