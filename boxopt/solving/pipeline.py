"""The steps of one solve under one deadline: start, search, finish and rescore."""

from __future__ import annotations

from dataclasses import replace

from boxopt.boxes import Boxes
from boxopt.problem import Problem
from boxopt.result import Result, RoutineNote, SolverReport
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.runtime.states import Phase, StopReason, WarmStart
from boxopt.runtime.text import counted
from boxopt.search.finishing import finish
from boxopt.search.grid import Grid
from boxopt.solving.backend import Backend, Outcome, SearchTask
from boxopt.solving.evaluator import Candidate, best_of
from boxopt.solving.keeping import Remainder, objective_at_no_loss, searched_part, without_search
from boxopt.solving.rescoring import rescore
from boxopt.solving.rounding import round_thresholds
from boxopt.solving.starting import Settings, Start
from boxopt.solving.starts import heuristic_boxes
from boxopt.solving.tracking import Tracker

_MAX_FINISHING_SHARE = 0.2
_FACES_PER_START_CONDITION = 4
# How long finishing may go on evaluating a custom formulation after the deadline.
_FINISHING_GRACE_SECONDS = 1.0


def run_steps(problem: Problem, backend: Backend, settings: Settings, tracker: Tracker) -> Result:
    """Solve the problem on a backend that is loaded and running, under the tracker's deadline."""
    if problem.requirements.keep:
        return _add_to_kept(problem, backend, settings, tracker)
    start = Start(problem, backend, settings, tracker)
    try:
        grid = start.improve()
        backend.take_start(start.best.boxes if start.best else None, tracker.deadline)
        outcome = _search(grid, start, backend, settings, tracker)
    except OutOfTimeError:
        outcome = _out_of_time(start, tracker)
    if tracker.deadline.interrupted:
        tracker.note("Interrupted; this is the best found so far.")
    best = _finish(start, outcome, backend, tracker)
    rounded = None
    if best and start.evaluator and settings.digits:
        rounded = round_thresholds(start.evaluator, best, settings.digits, tracker)
    return rescore(problem, backend, start, outcome, best, tracker, rounded)


def _add_to_kept(problem: Problem, backend: Backend, settings: Settings, tracker: Tracker) -> Result:
    rest = searched_part(problem, settings.n_boxes)
    if not isinstance(rest, Remainder):
        result = without_search(problem, settings.n_boxes, backend.solver, backend.is_custom)
        tracker.note(*result.notes)
        return result
    tracker.loss_offset = rest.loss_offset
    settings = replace(settings, n_boxes=settings.n_boxes and settings.n_boxes - problem.keep.n_boxes)
    tracker.note(RoutineNote(f"Kept {counted(problem.keep.n_boxes, 'rule')}, and searched for what to add."))
    return rest.whole_result(run_steps(rest, backend, settings, tracker))


def _search(grid: Grid, start: Start, backend: Backend, settings: Settings, tracker: Tracker) -> Outcome:
    if settings.stop_after:
        return _without_search(start, StopReason.FINISHED)
    if start.cannot_be_beaten:
        return _without_search(start, StopReason.PROOF)
    if start.is_too_large:
        return _without_search(start, StopReason.SOLVER_LIMIT, "the model is too large to build")
    # Finishing takes about as long as evaluating a model once for each face that it may have.
    n_faces = 2 * grid.problem.n_features * heuristic_boxes(grid.problem, start.n_boxes)
    if start.best and settings.warm_start == WarmStart.POLISHED:
        n_faces = min(n_faces, _FACES_PER_START_CONDITION * (start.best.boxes.n_conditions + 1))
    finishing_seconds = start.evaluation_seconds * n_faces
    deadline = tracker.deadline
    reserve = min(finishing_seconds, _MAX_FINISHING_SHARE * deadline.remaining)
    task = SearchTask(
        grid,
        start.n_boxes,
        start.best.boxes if start.best else None,
        replace(deadline, ends=deadline.ends - reserve),
        _gap_in_loss(settings.gap, start),
        settings.threads,
        settings.seed,
        tracker.report,
        start_is_polished=settings.warm_start == WarmStart.POLISHED and settings.tunes_to_start,
        side_constraints=grid.side_constraints,
        faces=start.faces,
        limits_work=settings.limits_work,
    )
    return backend.search(task)


def _gap_in_loss(gap: float, start: Start) -> float:
    """A share of the loss that is within this share of a maximised objective, which can only rise."""
    evaluator, best = start.evaluator, start.best
    if not gap or evaluator is None or not evaluator.maximises_own(best):
        return gap
    objective = objective_at_no_loss(evaluator.problem) - best.loss if best else 0.0
    return min(gap, gap * objective / best.loss) if best and min(objective, best.loss) > 0 else 0.0


def _out_of_time(start: Start, tracker: Tracker) -> Outcome:
    if not tracker.deadline.interrupted:
        tracker.note("The time ran out before the solver could start.")
    return _without_search(start, tracker.deadline.stop_reason)


def _without_search(start: Start, reason: StopReason, message: str | None = None) -> Outcome:
    report = SolverReport(stopped_by=reason, start="unused" if start.best else "none", message=message)
    return Outcome(None, None, False, report, 0.0)


def _finish(start: Start, outcome: Outcome, backend: Backend, tracker: Tracker) -> Candidate | None:
    """The best feasible model known, simplified and with short thresholds."""
    evaluator = start.evaluator
    if evaluator is None:
        return None
    empty = evaluator.problem.make_boxes()
    best = best_of(start.best, evaluator.candidate(outcome.boxes), evaluator.candidate(empty))
    if best is None:
        return None
    tracker.enter(Phase.FINISHING)
    polished = start.stages.get(WarmStart.POLISHED)
    if polished and best.boxes is polished.boxes and not backend.is_custom:
        # Polishing has finished it already.
        return best
    limit = Deadline.after(max(tracker.deadline.remaining, _FINISHING_GRACE_SECONDS))

    def accepts(boxes: Boxes) -> bool:
        if limit.expired:
            tracker.note("The time ran out while finishing, so some conditions may be needless.")
            return False
        return evaluator.is_no_worse(boxes, best)

    boxes = evaluator.with_faces_on_values(best.boxes) if evaluator.constrains_faces else best.boxes
    boxes = finish(
        evaluator.problem,
        boxes,
        accepts=accepts if backend.is_custom else None,
        moves_faces=not evaluator.constrains_faces,
    )
    return evaluator.candidate(boxes) or best
