"""Making a comparison's runs, one after another so that their times can be compared."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from boxopt.experiments.comparison.plan import MAX_FAST_SHARE, Plan, Run
from boxopt.experiments.comparison.rows import EXACT, FAST, HEURISTICS, NOT_ALLOWED, POLISHED, Comparison, Row
from boxopt.experiments.runs import Outcome, RunResult, load_method, run_method
from boxopt.problem import Problem
from boxopt.result import Progress, Result
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.runtime.states import Phase, Status, StopReason, WarmStart
from boxopt.search.grid import Grid
from boxopt.solving import starts
from boxopt.solving.backend import Abilities
from boxopt.solving.built_model import BuiltModel, TriviallyInfeasibleError, run_pyomo
from boxopt.solving.evaluator import Evaluator
from boxopt.solving.milp import check_size
from boxopt.solving.native import NATIVE
from boxopt.solving.starts import TimedBoxes

_COMPILING = "Compiling the search (first run only); no clock counts that."
_INTERRUPTED = "the comparison was interrupted"
_START_STAGES = (Phase.FAST_BOXES, Phase.POLISHING, Phase.SEEKING_START, Phase.BUILDING)


def run_comparison(
    problem: Problem,
    plan: Plan,
    on_progress: Callable[[Progress], None] | None = None,
    on_note: Callable[[str], None] | None = None,
) -> Comparison:
    return _ComparisonLoop(problem, plan, on_progress, on_note).run()


class _CallbackError(BaseException):
    """Wraps an error of the caller's callback. It is no `Exception`, so it is not taken for a failed run."""


class _ComparisonLoop:
    def __init__(
        self,
        problem: Problem,
        plan: Plan,
        on_progress: Callable[[Progress], None] | None,
        on_note: Callable[[str], None] | None,
    ) -> None:
        self.problem, self.plan, self.on_progress, self.on_note = problem, plan, on_progress, on_note
        self.n_boxes = plan.n_boxes or 1
        self.heuristics: dict[str, TimedBoxes] = {}
        self.notes: list[str] = []
        self.notified: set[object] = set()
        self.is_interrupted = False

    def run(self) -> Comparison:
        plan = self.plan
        try:
            load_method(EXACT, NATIVE, partial(self.notify, _COMPILING))
            self.run_heuristics()
            rows = self.heuristic_rows(None)
            for label in plan.custom:
                rows += self.heuristic_rows(label)
            rows += [self.solver_row(run, number) for number, run in enumerate(plan.runs, start=1)]
        except _CallbackError as wrapper:
            raise wrapper.args[0] from None
        return Comparison.of(rows, self.n_boxes, plan.time_limit, self.is_interrupted, self.notes)

    def run_heuristics(self) -> None:
        """Time the two starts of `solve` alone, as it makes them. Neither is repaired if it is infeasible."""
        problem, seed = self.problem, self.plan.seed
        deadline = Deadline.after(self.plan.time_limit)
        with deadline.catching_ctrl_c():
            if self.plan.n_boxes is None:
                self.report_progress(Progress(0, "choosing the number of boxes", None, None))
                chosen, self.n_boxes = starts.run_fast_boxes(problem, None, seed, deadline)
                if starts.is_uninformative(problem, chosen.boxes):
                    self.note(
                        f"Fast Boxes found no useful model, so its choice of {self.n_boxes} for the number "
                        "of boxes means little; try other numbers."
                    )
            # Timed afresh, as each run repeats it: with the number of boxes given, and a whole time limit.
            deadline = replace(deadline, ends=deadline.ends + deadline.elapsed)
            self.report_progress(Progress(0, "Fast Boxes and polishing", None, None))
            fast, _ = starts.run_fast_boxes(problem, self.n_boxes, seed, deadline)
            self.heuristics[FAST] = fast
            began = deadline.elapsed
            with suppress(OutOfTimeError):
                deadline.check()
                grid = Grid.of(problem, deadline)
                polishing_deadline = deadline.share(Abilities.polishing_share)
                polished = starts.run_polishing(grid, fast.boxes, self.n_boxes, seed, polishing_deadline)
                self.heuristics[POLISHED] = TimedBoxes(
                    polished.boxes, fast.seconds + deadline.elapsed - began
                )
        self.is_interrupted = deadline.interrupted

    def heuristic_rows(self, group: str | None) -> list[Row]:
        """The heuristics' two models, evaluated by this group's objective and constraints."""
        blanks = [Row(name, method, Outcome.SKIPPED, group) for method, name in HEURISTICS.items()]
        if group is not None and self.is_interrupted:
            return [replace(blank, reason=_INTERRUPTED) for blank in blanks]
        status: str = Outcome.SKIPPED
        try:
            evaluator = Evaluator(self.problem) if group is None else self.build_evaluator(group)
            return [self.heuristic_row(blank, evaluator) for blank in blanks]
        except KeyboardInterrupt:
            self.is_interrupted, reason = True, _INTERRUPTED
        except OutOfTimeError:
            reason = "the time ran out before the formulation could price it"
        except TriviallyInfeasibleError as error:
            status, reason = NOT_ALLOWED, f"the {error}"
        except Exception as error:
            return [_without_result(blank, RunResult.from_error(error)) for blank in blanks]
        return [replace(blank, status=status, reason=reason) for blank in blanks]

    def build_evaluator(self, label: str) -> Evaluator:
        self.report_progress(Progress(0, f"pricing the heuristics by {label}", None, None))
        formulation, deadline = self.plan.formulations[label], Deadline.after(self.plan.time_limit)
        check_size(formulation, label, self.problem, self.n_boxes)
        return run_pyomo(partial(BuiltModel, formulation, self.problem, self.n_boxes, deadline), deadline)

    def heuristic_row(self, blank: Row, evaluator: Evaluator) -> Row:
        if blank.method not in self.heuristics:
            return replace(blank, reason=_INTERRUPTED if self.is_interrupted else "the time ran out first")
        stages = {method: timed.evaluated(evaluator) for method, timed in self.heuristics.items()}
        stage = stages[blank.method]
        row = replace(
            blank,
            status=Status.FEASIBLE,
            model=stage.boxes,
            objective=stage.objective,
            loss=stage.loss,
            tolerance=evaluator.tolerance,
            seconds=stage.seconds,
        )
        if self.is_interrupted and blank.method == list(self.heuristics)[-1]:
            row = replace(row, stopped_by=StopReason.INTERRUPT, reason=_INTERRUPTED)
        if not stage.meets_requirements:
            broken = "; ".join(self.problem.broken_requirements(stage.boxes))
            reason = (
                f"it breaks a requirement: {broken}" if broken else f"it breaks a constraint of {row.group}"
            )
            return replace(row, status=NOT_ALLOWED, reason=reason)
        # Polishing begins with Fast Boxes' model in hand, unless that is ruled out or has a lower loss.
        first = stages[FAST]
        has_both = first is not stage and first.meets_requirements and first.loss >= stage.loss
        steps = [FAST, POLISHED] if has_both else [blank.method]
        points = (Progress(stages[step].seconds, HEURISTICS[step], stages[step].loss, None) for step in steps)
        return replace(row, trajectory=tuple(points))

    def solver_row(self, run: Run, number: int) -> Row:
        plan = self.plan
        group = run.formulation if run.formulation in plan.custom else None
        blank = Row(run.name, EXACT, Outcome.SKIPPED, group, run.solver, run.formulation, run.warm_start)
        if run.error is not None:
            return _without_result(blank, RunResult.from_error(run.error))
        if self.is_interrupted:
            return replace(blank, reason=_INTERRUPTED)
        settings = {
            "method": EXACT,
            "boxes": self.n_boxes,
            "solver": run.adapter,
            "time_limit": self.time_limit_for(run),
            "warm_start": run.warm_start,
            "gap": run.gap,
            "threads": plan.threads,
            "seed": plan.seed,
        }
        if run.formulation is not None:
            settings["formulation"] = (
                "auto" if run.formulation == "auto" else plan.formulations[run.formulation]
            )
        stage = f"{number}/{len(plan.runs)} {run.name}"
        try:
            ended = run_method(
                self.problem,
                settings,
                on_progress=lambda point: self.report_progress(replace(point, stage=stage)),
                on_note=lambda text: self.notify(f"{run.name}: {text}", (run.solver, text)),
            )
        except KeyboardInterrupt:
            self.is_interrupted = True
            return replace(blank, reason=_INTERRUPTED)
        if ended.result is None:
            return _without_result(blank, ended)
        self.is_interrupted = ended.result.was_interrupted
        return _with_result(blank, ended.result)

    def time_limit_for(self, run: Run) -> float | None:
        """`solve` runs Fast Boxes even when it is not the start. Such a run gets that time back."""
        limit = self.plan.time_limit
        if limit is None or run.warm_start != WarmStart.NONE:
            return limit
        return limit + min(self.heuristics[FAST].seconds, MAX_FAST_SHARE * limit)

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.notify(text)

    def notify(self, text: str, topic: object = None) -> None:
        """Pass a note to the caller, unless one on the same topic has been passed."""
        if (topic or text) not in self.notified:
            self.notified.add(topic or text)
            _call(self.on_note, text)

    def report_progress(self, point: Progress) -> None:
        _call(self.on_progress, point)


def _call(callback: Callable[..., None] | None, argument: object) -> None:
    try:
        if callback is not None:
            callback(argument)
    except Exception as error:
        raise _CallbackError(error) from error


def _without_result(blank: Row, run: RunResult) -> Row:
    return replace(blank, status=run.outcome, reason=run.reason)


def _with_result(blank: Row, result: Result) -> Row:
    report = result.solver_report
    is_cold = blank.warm_start == WarmStart.NONE
    unused = result.fast_boxes.seconds if is_cold and result.fast_boxes else 0.0
    trajectory = tuple(
        replace(point, seconds=max(0.0, point.seconds - unused)) for point in result.trajectory
    )
    before_solving = [point.loss for point in trajectory if point.stage in _START_STAGES]
    return replace(
        blank,
        status=result.status,
        reason=_caveat(result),
        model=result.boxes,
        objective=result.objective,
        loss=result.loss,
        bound=result.bound,
        loss_bound=result.loss_bound,
        tolerance=result.tolerance,
        maximised=result.maximised,
        nodes=report.nodes,
        seconds=result.seconds - unused,
        solver_seconds=result.solver_seconds,
        stopped_by=report.stopped_by,
        start=report.start,
        start_loss=before_solving[-1] if before_solving else None,
        trajectory=trajectory,
        notes=result.notes,
    )


def _caveat(result: Result) -> str | None:
    """What the figures would hide, such as that the solver had no part in them."""
    stopped_by = result.solver_report.stopped_by
    if stopped_by == StopReason.INTERRUPT:
        return _INTERRUPTED
    if stopped_by in (StopReason.FAILURE, StopReason.SOLVER_LIMIT):
        return result.solver_report.message or "the solver stopped early"
    if all(point.stage != Phase.SOLVING for point in result.trajectory):
        if result.status == Status.OPTIMAL:
            return "the solver was not needed, as no model could beat the first"
        return (
            "the time ran out before the solver could start" if stopped_by == StopReason.TIME_LIMIT else None
        )
    if result.status == Status.FEASIBLE and result.boxes is not None and result.boxes.n_boxes == 0:
        return "nothing better than the empty model was found"
    if any(point.stage == Phase.SEEKING_START for point in result.trajectory):
        return "the start was not allowed, so the run looked for another"
    if stopped_by == StopReason.GAP and result.status == Status.FEASIBLE:
        return "it stopped at the gap that was asked for"
    return None
