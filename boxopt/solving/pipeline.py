"""The one way to a model: start, search, finish and rescore, under one deadline.

Folds, sweeps, comparisons and experiments all come here, and may stop after the start.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from typing import TypeVar

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, InputError, checked_threads
from boxopt.problem import Problem
from boxopt.result import InterruptionNote, Result, RoutineNote, SolverReport
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.runtime.states import Phase, StopReason, WarmStart
from boxopt.runtime.text import counted
from boxopt.search.evaluator import Candidate, Evaluator, best_of
from boxopt.search.fast_boxes import load_kmeans
from boxopt.search.finishing import finish
from boxopt.search.grid import Grid
from boxopt.search.task import Outcome, SearchTask, heuristic_boxes
from boxopt.solving.backends import Backends
from boxopt.solving.keeping import FLOORS, Remainder, objective_at_no_loss, searched_part, why_settled
from boxopt.solving.rescoring import rescore
from boxopt.solving.starting import Settings, Start
from boxopt.solving.tracking import Tracker

T = TypeVar("T")

INTERRUPTED = "Interrupted; this is the best found so far."
MODELS_SO_FAR = InterruptionNote("Interrupted; these are the models found so far.")
_MAX_FINISHING_SHARE = 0.2
_FACES_PER_START_CONDITION = 4
# How long finishing may go on evaluating a custom formulation after the deadline.
_FINISHING_GRACE_SECONDS = 1.0
_POLISHING_SHARE_WITHOUT_SEARCH = 0.85
_POLL_SECONDS = 0.1
# A search that is given this many cells for each second spends most of its time polishing.
_CELLS_PER_SECOND = 300_000
_MIN_SAMPLE_ROWS = 20_000
_MAX_QUICK_CELLS = 2_000_000


def load(
    note: Callable[[str], None],
    *,
    native: bool,
    polishing: bool = True,
    kmeans: bool = True,
    limits_work: bool = False,
    tiers: bool = False,
) -> None:
    """Import and compile what a run needs, before any clock starts."""
    if native or polishing:
        from boxopt.runtime import machine_code
        from boxopt.search import kernels

        # With no clock, the search by positives can wait until a table turns out to suit it.
        proving = kernels.QUICK_PROOFS if limits_work else kernels.PROOFS
        machine_code.load([*[kernels.rank_boxes] * tiers, *(proving if native else kernels.FINDING)], note)
    if kmeans:
        load_kmeans()


def run(problem: Problem, settings: Settings, tracker: Tracker, backends: Backends | None = None) -> Result:
    """Take the steps under the tracker's deadline. By default the search is native."""
    part = searched_part(problem, settings.n_boxes)
    backends = backends or Backends(part, tracker)
    if isinstance(part, Remainder):
        tracker.loss_offset, n_kept = part.loss_offset, problem.keep.n_boxes
        settings = replace(settings, n_boxes=settings.n_boxes and settings.n_boxes - n_kept)
        tracker.note(RoutineNote(f"Kept {counted(n_kept, 'rule')}, and searched for what to add."))
    start = Start(part, settings, tracker)
    if part.requirements.keep:
        best, outcome = _kept_alone(problem, settings, backends, start, tracker)
    else:
        with backends.held:
            try:
                outcome = _start_and_search(part, settings, backends, start, tracker)
            except OutOfTimeError:
                if not tracker.deadline.interrupted:
                    tracker.note("The time ran out before the solver could start.")
                outcome = _without_search(start, tracker.deadline.stop_reason)
            if tracker.deadline.interrupted:
                tracker.note(INTERRUPTED)
            best = (
                start.best
                if settings.stop_after == WarmStart.FAST
                else _finish(start, outcome, backends, tracker)
            )
    return rescore(problem, part, settings, backends, start, outcome, best, tracker)


def run_by(deadline: Deadline, problem: Problem, settings: Settings) -> Result:
    """Run within another job's deadline, with no callbacks. Its kernels must be loaded."""
    tracker = Tracker(None, None)
    tracker.deadline = deadline
    return run(problem, settings, tracker)


def without_proof(
    n_boxes: int | None, seed: int, *, is_quick: bool = False, digits: int | None = None
) -> Settings:
    """The settings for a fold or a point of a sweep, where polishing may have nearly all the time."""
    stop_after, share = WarmStart.POLISHED, _POLISHING_SHARE_WITHOUT_SEARCH
    return Settings(
        n_boxes, seed, stop_after=stop_after, polishing_share=share, is_quick=is_quick, digits=digits
    )


def _kept_alone(
    problem: Problem, settings: Settings, backends: Backends, start: Start, tracker: Tracker
) -> tuple[Candidate | None, Outcome]:
    if backends.is_custom and set(problem.broken_requirements(problem.keep)) <= FLOORS:
        raise InputError("the rules to keep leave no box to add, or no positive to catch")
    tracker.enter(Phase.FINISHING)
    tracker.note(str(why_settled(problem, settings.n_boxes)))
    start.n_boxes, start.evaluator = settings.n_boxes or problem.keep.n_boxes, Evaluator(problem)
    best = start.evaluator.candidate(problem.keep)
    return best, Outcome(
        None, best.loss if best else None, not best, SolverReport(stopped_by=StopReason.PROOF), 0.0
    )


def _start_and_search(
    problem: Problem, settings: Settings, backends: Backends, start: Start, tracker: Tracker
) -> Outcome:
    deadline, milp = tracker.deadline, backends.milp
    backends.begin(settings.n_boxes or 1)
    if not backends.is_custom:
        start.evaluate_by(Evaluator(problem))
    start.run_fast_boxes()
    start.reconsider_n_boxes()
    is_too_large = _is_too_large(backends, start.n_boxes, settings, tracker)
    if not is_too_large and (evaluator := backends.prepare(start.n_boxes, deadline)):
        start.evaluate_by(evaluator)
    if settings.stop_after == WarmStart.FAST:
        if deadline.expired:
            tracker.note("Fast Boxes was cut short; given longer, it may choose other boxes.")
        return _without_search(start, deadline.stop_reason if deadline.expired else StopReason.FINISHED)
    unmet = "the formulation's constraints" if backends.is_custom else "the requirements"
    grid = start.improve(backends.side_constraints, unmet)
    if milp:
        milp.write_start(start.best.boxes if start.best else None, deadline)
    if start.cannot_be_beaten:
        return _without_search(start, StopReason.PROOF)
    if settings.stop_after:
        return _without_search(start, StopReason.FINISHED)
    if is_too_large:
        return _without_search(start, StopReason.SOLVER_LIMIT, "the model is too large to build")
    return backends.search(_task(grid, start, settings, tracker))


def _is_too_large(backends: Backends, n_boxes: int, settings: Settings, tracker: Tracker) -> bool:
    """If Fast Boxes chose too many boxes to build a MILP, the start is still returned."""
    try:
        if backends.milp and not backends.is_native:
            backends.milp.check_size(n_boxes)
    except BoxoptError as error:
        if backends.is_custom or settings.warm_start == WarmStart.NONE:
            raise
        tracker.note(f"No MILP was built or solved, as {error}.")
        return True
    return False


def _task(grid: Grid, start: Start, settings: Settings, tracker: Tracker) -> SearchTask:
    # Finishing takes about as long as evaluating a model once for each face that it may have.
    n_faces = 2 * grid.problem.n_features * heuristic_boxes(grid.problem.n_rows, start.n_boxes)
    if start.best and settings.warm_start == WarmStart.POLISHED:
        n_faces = min(n_faces, _FACES_PER_START_CONDITION * (start.best.boxes.n_conditions + 1))
    deadline = tracker.deadline
    reserve = min(start.evaluation_seconds * n_faces, _MAX_FINISHING_SHARE * deadline.remaining)
    return SearchTask(
        grid,
        start.n_boxes,
        start.best.boxes if start.best else None,
        replace(deadline, ends=deadline.ends - reserve),
        _gap_in_loss(settings.gap, start),
        settings.threads,
        settings.seed,
        tracker.report,
        start_is_polished=settings.warm_start == WarmStart.POLISHED and settings.tunes_to_start,
        faces=start.faces,
        limits_work=settings.limits_work,
        is_brief=settings.is_draft,
    )


def _gap_in_loss(gap: float, start: Start) -> float:
    """A share of the loss that is within this share of a maximised objective, which can only rise."""
    evaluator, best = start.evaluator, start.best
    if not gap or evaluator is None or not evaluator.maximises_own(best):
        return gap
    objective = objective_at_no_loss(evaluator.problem) - best.loss if best else 0.0
    return min(gap, gap * objective / best.loss) if best and min(objective, best.loss) > 0 else 0.0


def _without_search(start: Start, reason: StopReason, message: str | None = None) -> Outcome:
    report = SolverReport(stopped_by=reason, start="unused" if start.best else "none", message=message)
    return Outcome(None, None, False, report, 0.0)


def _finish(start: Start, outcome: Outcome, backends: Backends, tracker: Tracker) -> Candidate | None:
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
    if polished and best.boxes is polished.boxes and not backends.is_custom:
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
        accepts=accepts if backends.is_custom else None,
        moves_faces=not evaluator.constrains_faces,
    )
    final = evaluator.candidate(boxes) or best
    return final._replace(boxes=evaluator.in_order(final.boxes))


def max_sample_rows(problem: Problem, n_searches: int, threads: int | None, deadline: Deadline) -> int:
    """The largest sample with which every search has time to reach polishing."""
    seconds = (deadline.ends - deadline.began) / math.ceil(n_searches / checked_threads(threads))
    return int(min(problem.n_rows, max(_MIN_SAMPLE_ROWS, seconds * _CELLS_PER_SECOND / problem.n_features)))


def max_quick_rows(problem: Problem) -> int:
    """The largest sample for a search that limits its own work. It is the same on any machine."""
    return min(problem.n_rows, max(_MIN_SAMPLE_ROWS, _MAX_QUICK_CELLS // problem.n_features))


def run_in_parallel(
    search: Callable[[int, Deadline], T], n_searches: int, threads: int | None, deadline: Deadline
) -> list[T]:
    """Call `search` with each number below `n_searches` and a fair share of the time that is left."""
    n_workers = checked_threads(threads)

    def take(number: int) -> T:
        return search(number, deadline.share(1 / math.ceil((n_searches - number) / n_workers)))

    if n_workers == 1:
        return [take(number) for number in range(n_searches)]
    with ThreadPoolExecutor(n_workers) as pool:
        running = [pool.submit(take, number) for number in range(n_searches)]
        try:
            # On Windows, an endless wait cannot be interrupted by Ctrl-C.
            while wait(running, timeout=_POLL_SECONDS).not_done:
                pass
        except BaseException:
            deadline.interrupt()
            pool.shutdown(cancel_futures=True)
            raise
    return [each.result() for each in running]
