"""The engine that runs a formulation on a solver."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from boxopt.boxes import Boxes
from boxopt.deadline import Deadline, OutOfTimeError
from boxopt.engine import Engine, Judge, Outcome, Price, Report
from boxopt.files import replacing
from boxopt.formulations import Formulation, Ladder
from boxopt.formulations.lookup import BUILT_IN
from boxopt.formulations.tight import TightLadder
from boxopt.grid import Grid
from boxopt.milp.interruptible import run_pyomo
from boxopt.milp.model import BuiltModel, PlainlyInfeasibleError
from boxopt.milp.size import check_licence, check_licence_early, check_size
from boxopt.problem import Problem
from boxopt.result import SolverReport
from boxopt.solvers.contract import Availability, Solver, Task
from boxopt.solvers.process import Run, SolverProcess
from boxopt.solvers.program import Vector
from boxopt.tracking import Tracker

# A solver takes a value this near a whole number as whole, which can move the loss by as much of itself.
_INTEGRALITY = 1e-5
# Some solvers drop a node that cannot beat the incumbent by a share of it, and so prove that much less.
_PRUNING = 3e-7
# Freeing a Pyomo model cannot be interrupted, and takes about this share of the time that built it.
_FREEING_SHARE = 0.15
# Building the model and the solver's root need most of a short time limit.
_POLISHING_SHARE = 0.1


@contextmanager
def milp_engine(
    problem: Problem,
    formulation: Formulation,
    solver: Solver,
    options: Mapping[str, Any],
    tracker: Tracker,
    model_file: Path | None,
    polishes: bool,
) -> Iterator[Engine]:
    """An engine for one search. No process or file outlives the block."""
    names = {kind: name for name, kind in BUILT_IN.items()}
    name = names.get(type(formulation), type(formulation).__name__)
    # A margin changes what the model counts as an error, so only the model can price boxes then.
    is_custom = type(formulation) not in names or bool(getattr(formulation, "margin", 0))
    availability = solver.availability()
    if availability.caveat:
        tracker.note(availability.caveat)
    if type(formulation) in names and model_file is None:
        check_licence_early(solver.name, availability, formulation, problem)
    with SolverProcess(solver, options) as process:
        if options:
            process.await_option_check(tracker.deadline)
        milp = _Milp(problem, formulation, is_custom, solver, availability, options, process, tracker)
        size_check = partial(check_size, formulation, name, problem)
        make_judge = milp.build if is_custom else None
        prepare = partial(milp.prepare, model_file)
        search = partial(milp.search, polishes)
        yield Engine(solver.name, search, name, size_check, make_judge, prepare, _POLISHING_SHARE)


class _NothingAllowed(Judge):
    def price(self, boxes: Boxes) -> Price:
        return Price(super().price(boxes).loss, is_allowed=False)


class _Milp:
    def __init__(
        self,
        problem: Problem,
        formulation: Formulation,
        is_custom: bool,
        solver: Solver,
        availability: Availability,
        options: Mapping[str, Any],
        process: SolverProcess,
        tracker: Tracker,
    ) -> None:
        self._problem, self._formulation, self._is_custom = problem, formulation, is_custom
        self._solver, self._options, self._process, self._tracker = solver, options, process, tracker
        self._availability = availability
        self._built: Judge | None = None
        self._freeing_seconds = 0.0

    def prepare(self, model_file: Path | None, n_boxes: int, deadline: Deadline) -> None:
        """Write the model, and hold it to the licence, before any time is spent on a start."""
        if model_file is not None:
            self._write(model_file, n_boxes, deadline)
        if self._availability.size_limit is not None:
            model = self.build(n_boxes, deadline)
            if isinstance(model, BuiltModel):
                columns, rows = model.program.n_variables, model.program.n_constraints
                size = f"{columns:,} and {rows:,}"
                check_licence(self._solver.name, self._availability, max(columns, rows), size)

    def _write(self, path: Path, n_boxes: int, deadline: Deadline) -> None:
        try:
            model = self.build(n_boxes, deadline)
            if not isinstance(model, BuiltModel):
                self._tracker.note(f"Nothing was written to {path}, as the model is plainly infeasible.")
                return
            self._tracker.enter("writing the model")
            with replacing(path) as scratch:
                run_pyomo(partial(model.write, scratch, path.suffix), deadline)
        except OutOfTimeError:
            self._tracker.note(f"Nothing was written to {path}, as the time ran out first.")
            raise
        self._tracker.note(f"Wrote the model to {path}.")

    def build(self, n_boxes: int, deadline: Deadline) -> Judge:
        if self._built is None:
            self._tracker.enter("building the model")
            began = time.monotonic()
            # Only a ladder that nobody has added to can do without the variables for conditions.
            is_tight = type(self._formulation) is Ladder and TightLadder.fits(self._problem, n_boxes)
            formulation = TightLadder() if is_tight else self._formulation
            build = partial(BuiltModel, formulation, self._problem, n_boxes, deadline)
            try:
                self._built = run_pyomo(build, deadline.share(1 - _FREEING_SHARE))
            except PlainlyInfeasibleError as error:
                self._tracker.note(f"The {error}.")
                self._built = _NothingAllowed(self._problem)
            self._freeing_seconds = _FREEING_SHARE * (time.monotonic() - began)
        return self._built

    def search(
        self,
        polishes: bool,
        problem: Problem,
        grid: Grid,
        n_boxes: int,
        start: Boxes | None,
        deadline: Deadline,
        gap: float,
        threads: int,
        seed: int,
        report: Report,
    ) -> Outcome:
        model = self.build(n_boxes, deadline)
        if not isinstance(model, BuiltModel):
            return Outcome(None, None, True, SolverReport(stopped_by="proof"), 0.0)
        deadline = replace(deadline, ends=deadline.ends - self._freeing_seconds)
        point = None if start is None else self._start_point(model, start, deadline)
        task = Task(model.program, point, deadline.remaining, gap, threads, seed, self._options, model.scale)
        task = replace(task, start_is_polished=polishes and point is not None)
        answers = _Answers(model, model if self._is_custom else Judge(problem), report)
        deadline.check()
        self._tracker.enter("solving")
        run = self._process.run(task, deadline, answers.take)

        name = self._solver.name
        if run.failure:
            self._tracker.note(f"The solver {name} failed: {run.failure}. What it had found is kept.")
        if run.ending == "finished" and run.bound is None:
            self._tracker.note(f"The solver {name} finished but gave no bound, so nothing is proved.")
        if answers.last_is_refused:
            self._tracker.note(f"The last answer from {name} did not pass the checks, and was not used.")
        is_closed = answers.is_closed(run)
        account = SolverReport(
            version=self._availability.version,
            stopped_by=_stopped_by(run, is_closed, deadline),
            start="none" if start is None else run.start or "unused",
            nodes=run.nodes,
            variables=model.program.n_variables,
            constraints=model.program.n_constraints,
            nonzeros=model.program.n_nonzeros,
        )
        tolerance = max(model.tolerance, answers.rounding(run) if is_closed else 0.0)
        is_infeasible = run.ending == "infeasible"
        return Outcome(answers.best, answers.bound(run), is_infeasible, account, run.seconds, tolerance)

    def _start_point(self, model: BuiltModel, start: Boxes, deadline: Deadline) -> Vector | None:
        if not self._solver.capabilities.start:
            self._tracker.note(f"The solver {self._solver.name} is given no start; it is kept as a fallback.")
            return None
        point, is_feasible = run_pyomo(partial(model.encode, start), deadline)
        if not is_feasible:
            self._tracker.note("The start is not feasible in the built model; it is kept as a fallback.")
        return point if is_feasible else None


class _Answers:
    """Checks and rescores each point as it arrives, and keeps the best boxes."""

    def __init__(self, model: BuiltModel, judge: Judge, report: Report) -> None:
        self._model, self._judge, self._report = model, judge, report
        self._point: Vector | None = None
        self.best: Boxes | None = None
        self._loss: float | None = None
        self.last_is_refused = False

    def take(self, run: Run) -> None:
        if run.point is not None and run.point is not self._point:
            self._point = run.point
            boxes = self._model.decode(run.point)
            price = None if boxes is None else self._judge.price(boxes)
            self.last_is_refused = price is None or not price.is_allowed
            if price and price.is_allowed and (self._loss is None or price.loss < self._loss):
                self.best, self._loss = boxes, price.loss
        self._report(self._loss, self.bound(run))

    def bound(self, run: Run) -> float | None:
        return None if run.bound is None else run.bound / self._model.scale

    def is_closed(self, run: Run) -> bool:
        """Whether the solver's bound reached the value of its own last point."""
        if run.point is None or run.bound is None or self.last_is_refused:
            return False
        value = self._model.program.value(run.point)
        pruning = _PRUNING * abs(value) if run.ending == "finished" else 0.0
        return value - run.bound <= max(self._model.tolerance * self._model.scale, pruning)

    def rounding(self, run: Run) -> float:
        """How far the true loss is above a closed bound, if the solver's tolerances explain that."""
        bound = self.bound(run)
        if self._loss is None or bound is None:
            return 0.0
        excess = self._loss - bound
        return 2 * excess if self._model.tolerance < excess <= _INTEGRALITY * abs(self._loss) else 0.0


def _stopped_by(run: Run, is_closed: bool, deadline: Deadline) -> str:
    if run.failure:
        return "failure"
    if run.ending == "infeasible" or is_closed:
        return "proof"
    if run.ending == "finished":
        return "solver_limit" if run.bound is None else "gap"
    if deadline.interrupted:
        return "interrupt"
    # An adapter may stop its solver a little early, to have time to fetch the point.
    is_late = deadline.remaining < max(1.5, min(0.25 * deadline.elapsed, 5))
    return "time_limit" if run.ending != "solver_limit" and is_late else "solver_limit"
