"""Making a comparison's runs, one after another so that their times can be compared."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from boxopt.errors import BoxoptError, UnavailableError
from boxopt.exact import solve, starts
from boxopt.exact.backend import Abilities
from boxopt.exact.evaluator import Evaluator
from boxopt.exact.milp.interruptible import run_pyomo
from boxopt.exact.milp.model import BuiltModel, TriviallyInfeasibleError
from boxopt.exact.milp.size import check_size
from boxopt.exact.starts import TimedBoxes
from boxopt.experiments.comparison.plan import MAX_FAST_SHARE, Plan, Run
from boxopt.experiments.comparison.rows import (
    EXACT,
    FAST,
    HEURISTICS,
    POLISHED,
    SEEKING_START,
    Comparison,
    Row,
)
from boxopt.geometry.grid import Grid
from boxopt.problem import Problem
from boxopt.result import Progress, Result, Status
from boxopt.runtime.deadline import Deadline, OutOfTimeError

_COMPILING = "Compiling the search (first run only); no clock counts that."
_INTERRUPTED = "the comparison was interrupted"
_START_STAGES = ("Fast Boxes", "polishing", SEEKING_START, "building the model")


def run_comparison(
    problem: Problem,
    plan: Plan,
    on_progress: Callable[[Progress], None] | None = None,
    on_note: Callable[[str], None] | None = None,
) -> Comparison:
    return _Runner(problem, plan, on_progress, on_note).run()


class _CallbackError(Exception):
    """Carries a caller's own error past the handler that turns a run's errors into rows."""


class _Runner:
    def __init__(
        self,
        problem: Problem,
        plan: Plan,
        on_progress: Callable[[Progress], None] | None,
        on_note: Callable[[str], None] | None,
    ) -> None:
        self.problem, self.plan, self.on_progress, self.on_note = problem, plan, on_progress, on_note
        self.n_boxes = plan.n_boxes or 1
        self.drafts: dict[str, TimedBoxes] = {}
        self.notes: list[str] = []
        self.told: set[object] = set()
        self.is_interrupted = False

    def run(self) -> Comparison:
        plan = self.plan
        try:
            self.load_kernels()
            self.run_heuristics()
            rows = self.price_heuristics(None)
            for label in plan.custom:
                rows += self.price_heuristics(label)
            rows += [self.row_for(run, number) for number, run in enumerate(plan.runs, start=1)]
        except _CallbackError as carrier:
            raise carrier.args[0] from None
        return Comparison.of(rows, self.n_boxes, plan.time_limit, self.is_interrupted, self.notes)

    def load_kernels(self) -> None:
        from boxopt.exact.native import preparing
        from boxopt.heuristics.local_search import polish

        for prepare in (preparing.prepare, polish.prepare):
            prepare(partial(self.tell, _COMPILING))
        # The first fit in a process loads libraries, which no later run would pay for.
        starts.run_fast_boxes(Problem([[0.0], [1.0], [2.0], [3.0]], [1, 0, 0, 1]), 2, 0, Deadline.after(None))

    def run_heuristics(self) -> None:
        problem, seed = self.problem, self.plan.seed
        deadline = Deadline.after(self.plan.time_limit)
        with deadline.catching_ctrl_c():
            if self.plan.n_boxes is None:
                self.show(Progress(0, "choosing the number of boxes", None, None))
                chosen, self.n_boxes = starts.run_fast_boxes(problem, None, seed, deadline)
                if starts.is_uninformative(problem, chosen.boxes):
                    self.note(
                        f"Fast Boxes found no useful model, so its choice of {self.n_boxes} for the number "
                        "of boxes means little; try other numbers."
                    )
            # Timed afresh, as each run repeats it: with the number of boxes given, and a whole time limit.
            deadline = replace(deadline, ends=deadline.ends + deadline.elapsed)
            self.show(Progress(0, "Fast Boxes and polishing", None, None))
            fast, _ = starts.run_fast_boxes(problem, self.n_boxes, seed, deadline)
            self.drafts[FAST] = fast
            began = deadline.elapsed
            with suppress(OutOfTimeError):
                deadline.check()
                grid = Grid.of(problem, deadline)
                patience = deadline.share(Abilities.polishing_share)
                polished = starts.run_polishing(grid, fast.boxes, self.n_boxes, seed, patience)
                self.drafts[POLISHED] = TimedBoxes(polished.boxes, fast.seconds + deadline.elapsed - began)
        self.is_interrupted = deadline.interrupted

    def price_heuristics(self, group: str | None) -> list[Row]:
        """The same two models for each group, by that group's own objective and constraints."""
        blanks = [Row(name, method, "skipped", group) for method, name in HEURISTICS.items()]
        if group is not None and self.is_interrupted:
            return [replace(blank, reason=_INTERRUPTED) for blank in blanks]
        try:
            evaluator = Evaluator(self.problem) if group is None else self.build_evaluator(group)
            return [self.heuristic_row(blank, evaluator) for blank in blanks]
        except _CallbackError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            return [self.without_result(blank, error) for blank in blanks]

    def build_evaluator(self, label: str) -> Evaluator:
        self.show(Progress(0, f"pricing the heuristics by {label}", None, None))
        formulation, deadline = self.plan.formulations[label], Deadline.after(self.plan.time_limit)
        check_size(formulation, label, self.problem, self.n_boxes)
        return run_pyomo(partial(BuiltModel, formulation, self.problem, self.n_boxes, deadline), deadline)

    def heuristic_row(self, blank: Row, evaluator: Evaluator) -> Row:
        if blank.method not in self.drafts:
            return replace(blank, reason=_INTERRUPTED if self.is_interrupted else "the time ran out first")
        stages = {method: draft.evaluated(evaluator) for method, draft in self.drafts.items()}
        stage = stages[blank.method]
        row = replace(
            blank,
            status="feasible",
            model=stage.boxes,
            objective=stage.objective,
            loss=stage.loss,
            tolerance=evaluator.tolerance,
            seconds=stage.seconds,
        )
        if self.is_interrupted and blank.method == list(self.drafts)[-1]:
            row = replace(row, stopped_by="interrupt", reason=_INTERRUPTED)
        if not stage.meets_requirements:
            broken = "; ".join(self.problem.broken_requirements(stage.boxes))
            reason = (
                f"it breaks a requirement: {broken}" if broken else f"it breaks a constraint of {row.group}"
            )
            return replace(row, status="not_allowed", reason=reason)
        # Polishing begins with Fast Boxes' model in hand, unless that is ruled out or is priced lower.
        first = stages[FAST]
        has_both = first is not stage and first.meets_requirements and first.loss >= stage.loss
        steps = [FAST, POLISHED] if has_both else [blank.method]
        points = (Progress(stages[step].seconds, HEURISTICS[step], stages[step].loss, None) for step in steps)
        return replace(row, trajectory=tuple(points))

    def row_for(self, run: Run, number: int) -> Row:
        plan = self.plan
        group = run.formulation if run.formulation in plan.custom else None
        blank = Row(run.name, EXACT, "skipped", group, run.solver, run.formulation, run.warm_start)
        if run.obstacle is not None:
            return self.without_result(blank, run.obstacle)
        if self.is_interrupted:
            return replace(blank, reason=_INTERRUPTED)
        stage = f"{number}/{len(plan.runs)} {run.name}"
        try:
            result = solve(
                self.problem,
                self.n_boxes,
                "ladder" if run.formulation is None else plan.formulations[run.formulation],
                run.adapter,
                self.time_limit_for(run),
                warm_start=run.warm_start,
                gap=run.gap,
                threads=plan.threads,
                seed=plan.seed,
                on_progress=lambda point: self.show(replace(point, stage=stage)),
                on_note=lambda text: self.tell(f"{run.name}: {text}", (run.solver, text)),
            )
            self.is_interrupted = result.was_interrupted
            return _filled(blank, result)
        except _CallbackError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            return self.without_result(blank, error)

    def time_limit_for(self, run: Run) -> float | None:
        """`solve` runs Fast Boxes even when it is not the start. Such a run gets that time back."""
        limit = self.plan.time_limit
        if limit is None or run.warm_start != "none":
            return limit
        return limit + min(self.drafts[FAST].seconds, MAX_FAST_SHARE * limit)

    def without_result(self, blank: Row, error: BaseException) -> Row:
        if isinstance(error, KeyboardInterrupt):
            self.is_interrupted = True
            return replace(blank, reason=_INTERRUPTED)
        if isinstance(error, OutOfTimeError):
            return replace(blank, reason="the time ran out before the formulation could price it")
        if isinstance(error, TriviallyInfeasibleError):
            return replace(blank, status="not_allowed", reason=f"the {error}")
        reason = str(error) if isinstance(error, BoxoptError) else f"{type(error).__name__}: {error}"
        status = "skipped" if isinstance(error, UnavailableError) else "failed"
        return replace(blank, status=status, reason=" ".join(reason.split()))

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.tell(text)

    def tell(self, text: str, topic: object = None) -> None:
        if (topic or text) not in self.told:
            self.told.add(topic or text)
            _call(self.on_note, text)

    def show(self, point: Progress) -> None:
        _call(self.on_progress, point)


def _call(callback: Callable[..., None] | None, argument: object) -> None:
    try:
        if callback is not None:
            callback(argument)
    except Exception as error:
        raise _CallbackError(error) from error


def _filled(blank: Row, result: Result) -> Row:
    report = result.solver_report
    is_cold = blank.warm_start == "none"
    unused = result.fast_boxes.seconds if is_cold and result.fast_boxes else 0.0
    trajectory = tuple(
        replace(point, seconds=max(0.0, point.seconds - unused)) for point in result.trajectory
    )
    before_solving = [point.loss for point in trajectory if point.stage in _START_STAGES]
    return replace(
        blank,
        status=result.status.value,
        reason=_caveat(result),
        model=result.boxes,
        objective=result.objective,
        loss=result.loss,
        bound=result.bound,
        loss_bound=result.loss_bound,
        tolerance=result.tolerance,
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
    if stopped_by == "interrupt":
        return _INTERRUPTED
    if stopped_by in ("failure", "solver_limit"):
        return result.solver_report.message or "the solver stopped early"
    if all(point.stage != "solving" for point in result.trajectory):
        if result.status == Status.OPTIMAL:
            return "the solver was not needed, as no model could beat the first"
        return "the time ran out before the solver could start" if stopped_by == "time_limit" else None
    if result.status == Status.FEASIBLE and result.boxes is not None and result.boxes.n_boxes == 0:
        return "nothing better than the empty model was found"
    if any(point.stage == SEEKING_START for point in result.trajectory):
        return "the start was not allowed, so the run looked for another"
    if stopped_by == "gap" and result.status == Status.FEASIBLE:
        return "it stopped at the gap that was asked for"
    return None
