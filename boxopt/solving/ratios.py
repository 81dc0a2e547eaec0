"""An objective that is a ratio, as a few linear problems: Dinkelbach's iteration.

No model's ratio N / D is below r exactly if none has N − r·D below 0. A model that has gives the next r.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from boxopt.runtime.deadline import OutOfTimeError
from boxopt.search.evaluator import Evaluator, best_of
from boxopt.search.task import Outcome, SearchTask


def minimise_ratio(
    task: SearchTask,
    evaluator: Evaluator,
    least_denominator: float,
    search_at: Callable[[float, SearchTask], Outcome],
) -> Outcome:
    """`search_at(r, task)` minimises N − r·D. May raise `OutOfTimeError` if it has nothing yet."""
    best, last = evaluator.candidate(task.start), None
    bound, seconds = None, 0.0

    def as_ratio(linear: float | None) -> float | None:
        return None if linear is None else ratio + min(0.0, linear) / least_denominator

    with suppress(OutOfTimeError):
        while True:
            ratio, before = evaluator.ratio_to_beat(best), best
            linear = replace(task, start=best and best.boxes, gap=0.0, report=lambda loss, loss_bound: None)
            outcome = search_at(ratio, linear)
            best, seconds = best_of(best, evaluator.candidate(outcome.boxes)), seconds + outcome.seconds
            bound = max(
                (each for each in (bound, as_ratio(outcome.loss_bound)) if each is not None), default=None
            )
            task.report(best and best.loss, bound)
            report = outcome.report
            last = outcome._replace(
                boxes=best and best.boxes,
                loss_bound=bound,
                report=replace(
                    report, lp_bound=as_ratio(report.lp_bound), root_bound=as_ratio(report.root_bound)
                ),
                seconds=seconds,
                tolerance=max(outcome.tolerance, task.grid.tolerance) / least_denominator,
                size_bounds=tuple(as_ratio(each) or 0.0 for each in outcome.size_bounds),
            )
            if best is None or (before and best.loss >= before.loss - evaluator.tolerance):
                return last
            task.deadline.check()
    if last is None:
        raise OutOfTimeError
    return last._replace(report=replace(last.report, stopped_by=task.deadline.stop_reason))
