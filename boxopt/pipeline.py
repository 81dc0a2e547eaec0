"""The steps of one solve under one deadline: start, search, finish, and say what is proved."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, replace

from boxopt import starts
from boxopt.boxes import Boxes
from boxopt.deadline import Deadline, OutOfTimeError
from boxopt.engine import Engine, Judge, Outcome
from boxopt.errors import BoxoptError
from boxopt.finishing import finish
from boxopt.grid import Grid
from boxopt.problem import Problem
from boxopt.requirements import Requirements
from boxopt.result import Result, SolverReport, Stage, Status
from boxopt.starts import Candidate, Draft, allowed, best_of
from boxopt.tracking import Tracker

_MOST_FINISHING_SHARE = 0.2
# How long finishing may go on asking a custom formulation, once the time is up.
_FINISHING_GRACE_SECONDS = 1.0


@dataclass(frozen=True)
class Settings:
    n_boxes: int | None
    warm_start: str
    gap: float
    threads: int
    seed: int


class Pipeline:
    def __init__(self, problem: Problem, engine: Engine, settings: Settings, tracker: Tracker) -> None:
        self.problem, self.engine, self.settings, self.tracker = problem, engine, settings, tracker
        self.deadline = tracker.deadline
        self.n_boxes = settings.n_boxes or 1
        self.is_custom = engine.make_judge is not None
        # Nothing can be priced or allowed under a custom formulation until its model is built.
        self.judge = None if self.is_custom else Judge(problem)
        self.drafts: dict[str, Draft] = {}
        self.stages: dict[str, Stage] = {}
        self.start: Candidate | None = None
        self.pricing_seconds = 0.0

    def run(self) -> Result:
        self.engine.check_size(self.n_boxes)
        self.tracker.enter("Fast Boxes")
        fast, self.n_boxes = starts.run_fast_boxes(
            self.problem, self.settings.n_boxes, self.settings.seed, self.deadline
        )
        self.add_draft("fast", fast)
        outcome = None
        with suppress(OutOfTimeError):
            outcome = self.search()
        if outcome is None:
            outcome = self.without_solver("interrupt" if self.deadline.interrupted else "time_limit")
            if not self.deadline.interrupted:
                self.tracker.note("The time ran out before the solver could start.")
        if self.deadline.interrupted:
            self.tracker.note("Interrupted; this is the best found so far.")
        return self.conclude(outcome)

    def search(self) -> Outcome:
        settings = self.settings
        fits = self.chosen_size_fits()
        if fits:
            self.engine.prepare(self.n_boxes, self.deadline)
        if self.engine.make_judge:
            # First, since without the built model the heuristics' work could not be used.
            self.judge = self.engine.make_judge(self.n_boxes, self.deadline)
            self.add_draft("fast", self.drafts["fast"])
        assert self.judge is not None
        grid = Grid.of(self.problem, self.deadline)
        self.improve_start(grid, self.judge)
        if self.cannot_be_beaten(self.judge):
            return self.without_solver("proof")
        if not fits:
            return self.without_solver("solver_limit")
        return self.engine.search(
            self.problem,
            grid,
            self.n_boxes,
            self.start.boxes if self.start else None,
            self.leaving_time_to_finish(),
            settings.gap,
            settings.threads,
            settings.seed,
            self.tracker.report,
        )

    def chosen_size_fits(self) -> bool:
        """If the number of boxes that Fast Boxes chose is too many to build, the start still comes back."""
        try:
            self.engine.check_size(self.n_boxes)
        except BoxoptError as error:
            if self.is_custom or self.settings.warm_start == "none":
                raise
            self.tracker.note(f"No MILP was built or solved, as {error}.")
            return False
        return True

    def add_draft(self, name: str, draft: Draft) -> None:
        self.drafts[name] = draft
        if self.judge is None:
            return
        began = time.monotonic()
        stage = self.stages[name] = draft.priced(self.judge)
        self.pricing_seconds = time.monotonic() - began
        is_usable = stage.meets_requirements and self.settings.warm_start != "none"
        self.offer(Candidate(stage.boxes, stage.loss) if is_usable else None, self.judge)

    def offer(self, candidate: Candidate | None, judge: Judge) -> None:
        self.start = best_of(candidate, self.start)
        self.tracker.report(self.start.loss if self.start else None, judge.least_loss)

    def improve_start(self, grid: Grid, judge: Judge) -> None:
        warm_start, seed = self.settings.warm_start, self.settings.seed
        if warm_start == "polished":
            self.deadline.check()
            self.tracker.enter("polishing")
            rough = self.reconsider_boxes(grid, self.drafts["fast"].boxes)
            patience = self.deadline.share(self.engine.polishing_share)
            self.add_draft("polished", starts.run_polishing(grid, rough, self.n_boxes, seed, patience))
        if warm_start == "none" or self.start is not None:
            return
        self.deadline.check()
        self.tracker.enter("looking for a start")
        self.offer(starts.find_allowed_start(grid, judge, self.n_boxes, seed, self.deadline), judge)
        rules = "the formulation's constraints" if self.is_custom else "the requirements"
        remedy = f"a further search found {'one' if self.start else 'none'} that does"
        self.tracker.note(f"The {warm_start} start does not meet {rules}; {remedy}.")

    def reconsider_boxes(self, grid: Grid, fast: Boxes) -> Boxes:
        """The model to polish. Where Fast Boxes found nothing, its number of boxes means nothing either.

        A MILP keeps that number all the same: it may be built already, and each box makes it far harder.
        """
        is_free = self.settings.n_boxes is None and self.engine.formulation is None
        if not is_free or not starts.is_uninformative(self.problem, fast):
            return fast
        paying = starts.boxes_that_pay(grid, self.settings.seed, self.deadline)
        # Fast Boxes' model is still a candidate, so it must fit.
        n_boxes = max(paying.n_boxes, fast.n_boxes, 1)
        if n_boxes == self.n_boxes:
            return fast
        self.n_boxes = n_boxes
        self.tracker.note(
            f"Fast Boxes found no useful model, so polishing chose the number of boxes: {n_boxes}."
        )
        return paying

    def cannot_be_beaten(self, judge: Judge) -> bool:
        return self.start is not None and judge.least_loss is not None and self.start.loss <= judge.least_loss

    def without_solver(self, stopped_by: str) -> Outcome:
        report = SolverReport(stopped_by=stopped_by, start="unused" if self.start else "none")
        return Outcome(None, None, False, report, 0.0)

    def leaving_time_to_finish(self) -> Deadline:
        """Finishing takes about as long as pricing a model once for each face that it may have."""
        needed = self.pricing_seconds * 2 * self.problem.n_features * self.n_boxes
        spare = min(needed, _MOST_FINISHING_SHARE * self.deadline.remaining)
        return replace(self.deadline, ends=self.deadline.ends - spare)

    def conclude(self, outcome: Outcome) -> Result:
        problem, judge = self.problem, self.judge
        if judge is None:
            self.tracker.note("No model could be checked or priced, as the custom formulation was not built.")
            unchecked = self.drafts["fast"].priced(Judge(problem))
            self.stages["fast"] = replace(unchecked, meets_requirements=False)
            return self.result(Status.NO_SOLUTION, None, None, problem.tolerance, outcome)

        best = best_of(self.start, allowed(judge, outcome.boxes), allowed(judge, problem.make_boxes()))
        tolerance = max(judge.tolerance, outcome.tolerance)
        if best is not None:
            best = self.finished(best, judge)
        if doubt := self.contradiction(outcome, best, tolerance):
            self.tracker.note(f"The solver {self.engine.solver} {doubt}, so its proof was rejected.")
            outcome = outcome._replace(loss_bound=None, report=replace(outcome.report, stopped_by="failure"))
        elif outcome.infeasible:
            return self.result(Status.INFEASIBLE, None, None, tolerance, outcome)
        bound = max((b for b in (outcome.loss_bound, judge.least_loss) if b is not None), default=None)
        if best is None:
            return self.result(Status.NO_SOLUTION, None, bound, tolerance, outcome)

        status = Status.FEASIBLE
        if bound is not None and best.loss - bound <= tolerance:
            status, bound = Status.OPTIMAL, best.loss
        elif outcome.report.stopped_by == "proof":
            self.tracker.note(
                "The solver's proof does not reach the loss of its boxes once they are rescored."
            )
            outcome = outcome._replace(report=replace(outcome.report, stopped_by="failure"))
        if best.boxes.n_boxes == 0:
            self.tracker.note(self.why_empty(status))
        return self.result(status, best, bound, tolerance, outcome)

    def finished(self, best: Candidate, judge: Judge) -> Candidate:
        self.tracker.enter("finishing")
        if "polished" in self.drafts and best.boxes is self.drafts["polished"].boxes:
            return best
        patience = Deadline.after(max(self.deadline.remaining, _FINISHING_GRACE_SECONDS))

        def accepts(boxes: Boxes) -> bool:
            if patience.expired:
                self.tracker.note("The time ran out while finishing, so some conditions may be needless.")
                return False
            candidate = allowed(judge, boxes)
            return candidate is not None and candidate.loss <= best.loss + judge.tolerance / 1000

        boxes = finish(self.problem, best.boxes, accepts=accepts if self.is_custom else None)
        return allowed(judge, boxes) or best

    def contradiction(self, outcome: Outcome, best: Candidate | None, tolerance: float) -> str | None:
        """What the solver claimed that a known model disproves. Fast Boxes' counts even if it is not used."""
        losses = [stage.loss for stage in self.stages.values() if stage.meets_requirements]
        known = min([*losses, best.loss] if best else losses, default=None)
        if known is None:
            return None
        if outcome.infeasible:
            return "called the problem infeasible, though a feasible model is known"
        if outcome.loss_bound is not None and outcome.loss_bound > known + tolerance:
            return f"gave a loss bound of {outcome.loss_bound:.8g}, above a known model's {known:.8g}"
        return None

    def why_empty(self, status: Status) -> str:
        if status != Status.OPTIMAL:
            return "The model is empty: no box that beats predicting no positives was found before the stop."
        if self.is_custom:
            return "The model is empty: under this formulation no box beats predicting no positives."
        problem = self.problem
        prices = {"box cost": problem.box_cost, "condition cost": problem.condition_cost}
        lower = " or ".join([*(name for name, price in prices.items() if price), "negative weight"])
        return f"The model is empty: no allowed box saves more than it costs. A lower {lower} may give one."

    def result(
        self, status: Status, best: Candidate | None, bound: float | None, tolerance: float, outcome: Outcome
    ) -> Result:
        problem, perfect = self.problem, self.problem.perfect_objective
        self.tracker.settle(best.loss if best else None, bound)
        score = problem.score(best.boxes) if best else None
        is_own = self.judge is not None and self.judge.has_own_objective
        if is_own := is_own or bool(best and score and abs(best.loss - score.loss) > tolerance):
            self.tracker.note("The objective is the formulation's own: every loss and bound is priced by it.")
        return Result(
            status=status,
            boxes=best.boxes if best else None,
            objective=perfect - best.loss if best else None,
            loss=best.loss if best else None,
            bound=None if bound is None else perfect - bound,
            loss_bound=bound,
            tolerance=tolerance,
            max_boxes=self.n_boxes,
            score=score,
            box_counts=tuple(problem.box_counts(best.boxes)) if best else (),
            solver=self.engine.solver,
            formulation=self.engine.formulation,
            solver_report=outcome.report,
            seconds=self.deadline.elapsed,
            solver_seconds=outcome.seconds,
            fast_boxes=self.stages["fast"],
            polished=self.stages.get("polished"),
            trajectory=tuple(self.tracker.trajectory),
            notes=tuple(self.tracker.notes),
            custom_objective=is_own,
            has_requirements=problem.requirements != Requirements(),
            is_weighted=bool((problem.weights != 1).any()),
        )
