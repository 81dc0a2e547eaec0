"""The backend that runs a formulation on a MILP solver."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pyomo.common.errors import InfeasibleConstraintException

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, UnavailableError
from boxopt.formulations import Formulation, GohRudin, Paper
from boxopt.formulations.contract import base_of, traits_of
from boxopt.formulations.core import CoreFormulation, stopping_at_core
from boxopt.formulations.ladder import Ladder, NarrowedLadder, useful_boxes
from boxopt.formulations.paper import count_face_tests
from boxopt.formulations.rungs import can_narrow
from boxopt.formulations.tight import TightLadder, tight_is_quicker
from boxopt.problem import Problem, with_basic_conditions
from boxopt.requirements import LinearTerms
from boxopt.result import RoutineNote, SolverReport
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.runtime.files import atomic_write, write_text
from boxopt.runtime.states import Phase, StopReason
from boxopt.runtime.text import counted
from boxopt.search.evaluator import Candidate, Evaluator, SideConstraints, best_of
from boxopt.search.grid import Grid
from boxopt.search.task import Outcome, Report, SearchTask
from boxopt.solvers.contract import Availability, Solver, Task, Vector
from boxopt.solvers.lookup import NO_SOLVER
from boxopt.solvers.options import MilpRequests
from boxopt.solvers.process import RunState, SolverProcess
from boxopt.solving.additions import Additions, read_additions
from boxopt.solving.built_model import BuiltModel, build_model
from boxopt.solving.compiling import Denominator
from boxopt.solving.keeping import objective_at_no_loss
from boxopt.solving.pyomo_threads import run_pyomo
from boxopt.solving.tracking import Tracker

# Pyomo and a solver together need several gigabytes for this many, and no proof comes at this size.
MAX_NONZEROS = 10_000_000
_SAMPLED_CELLS = 1_000_000
# A solver treats a value this near an integer as integer, which gives the loss the same relative error.
_INTEGRALITY_TOLERANCE = 1e-5
# Some solvers prune a node that cannot beat the incumbent by this share of it, which weakens their bound.
_PRUNING_TOLERANCE = 3e-7
# Freeing a Pyomo model cannot be interrupted, and takes about this share of the time that built it.
_TEARDOWN_SHARE = 0.15
_RELAXATION_SHARE = 0.5


def check_size(formulation: Formulation, problem: Problem, n_boxes: int, may_be_reduced: bool = True) -> None:
    """Raise `BoxoptError` if the estimated size is too large. With no estimate, only the deadline applies."""
    traits, built_in = traits_of(formulation), base_of(formulation)
    if isinstance(built_in, CoreFormulation):
        is_whole = getattr(formulation, "whole_model", False)
        built_in = stopping_at_core(built_in, may_be_reduced and not is_whole)
    if traits.is_standard and isinstance(built_in, Ladder):
        n_boxes = useful_boxes(problem, n_boxes)
    estimate = getattr(built_in, "estimate_nonzeros", None)
    nonzeros = estimate(problem, n_boxes) if estimate else 0
    if nonzeros > MAX_NONZEROS and traits.has_guaranteed_names:
        nonzeros *= _share_of_distinct_rows(problem)
    if nonzeros > MAX_NONZEROS:
        fewer = "boxes, rows or columns" if n_boxes > 1 else "rows or columns"
        other = ", the ladder formulation" if isinstance(built_in, Paper | GohRudin) else ""
        native = "the native solver, " if traits.is_standard else ""
        raise BoxoptError(
            f"the {traits.name} model with {n_boxes} box{'es' * (n_boxes > 1)} is too large to build: about "
            f"{nonzeros / 1e6:,.1f} million nonzeros, and the limit is {MAX_NONZEROS / 1e6:g} million; "
            f"use {native}fewer {fewer}{other}, or Fast Boxes alone"
        )


def _share_of_distinct_rows(problem: Problem) -> float:
    """Estimated from a sample, which has fewer duplicates than the table, so it errs on the high side."""
    size = min(problem.n_rows, max(100, _SAMPLED_CELLS // problem.n_features), 100_000)
    rows = np.random.default_rng(0).choice(problem.n_rows, size, replace=False)
    return len({row.tobytes() for row in problem.X[rows[problem.weights[rows] > 0]]}) / size


class _Incumbent:
    """Checks and rescores each point as it arrives, and keeps the best boxes."""

    def __init__(
        self, model: BuiltModel, evaluator: Evaluator, report: Report, lp_bound: float | None
    ) -> None:
        self._model, self._evaluator, self._report, self._lp_bound = model, evaluator, report, lp_bound
        self._point: Vector | None = None
        self.shift = 0.0
        """The constant that the solver's objective lacks."""
        self.best: Candidate | None = None
        self.last_point_is_rejected = False

    def update(self, run: RunState) -> None:
        if run.point is not None and run.point is not self._point:
            self._point, found = run.point, self._evaluator.candidate(self._model.decode(run.point))
            self.best, self.last_point_is_rejected = best_of(self.best, found), found is None
        self._report(self.best and self.best.loss, self.bound(run))

    def as_loss(self, value: float | None) -> float | None:
        return None if value is None else (value + self.shift) / self._model.scale

    def bound(self, run: RunState) -> float | None:
        bounds = self.as_loss(run.bound), self._lp_bound
        return max((each for each in bounds if each is not None), default=None)

    def gap_is_closed(self, run: RunState) -> bool:
        """Whether the solver's bound reached the value of its own last point."""
        if run.point is None or (bound := self.as_loss(run.bound)) is None or self.last_point_is_rejected:
            return False
        loss = self._model.loss_at(run.point)
        pruning = _PRUNING_TOLERANCE * self._size(loss) if run.ending == "finished" else 0.0
        return loss - bound <= max(self._model.tolerance, pruning)

    def tolerance(self, run: RunState) -> float:
        """The model's, or more if the solver's tolerances explain a true loss above a closed bound."""
        if self.best and (bound := self.bound(run)) is not None and self.gap_is_closed(run):
            excess = self.best.loss - bound
            if self._model.tolerance < excess <= _INTEGRALITY_TOLERANCE * self._size(self.best.loss):
                return 2 * excess
        return self._model.tolerance

    def _size(self, loss: float) -> float:
        """What a relative tolerance is a share of. The loss of a small maximised objective is a large one."""
        objective = objective_at_no_loss(self._model.problem) - loss
        return min(abs(loss), abs(objective)) if self._model.maximises else abs(loss)


def _stop_reason(run: RunState, gap_is_closed: bool, deadline: Deadline) -> StopReason:
    if run.failure:
        return StopReason.FAILURE
    if run.ending == "infeasible" or gap_is_closed:
        return StopReason.PROOF
    if run.ending == "finished":
        return StopReason.SOLVER_LIMIT if run.bound is None else StopReason.GAP
    if deadline.interrupted:
        return StopReason.INTERRUPT
    # An adapter may stop its solver a little early, to have time to fetch the point.
    is_late = deadline.remaining < max(1.5, min(0.25 * deadline.elapsed, 5))
    return StopReason.TIME_LIMIT if is_late and run.ending != "solver_limit" else StopReason.SOLVER_LIMIT


class MilpBackend:
    """Builds the formulation once, and solves it in the solver's own process."""

    def __init__(
        self,
        problem: Problem,
        formulation: Formulation,
        adapter: Solver | None,
        requests: MilpRequests,
        tracker: Tracker,
        may_be_compact: bool,
    ) -> None:
        """With no `adapter` it solves nothing. `may_be_compact` allows a smaller, equivalent model."""
        self.traits, self.adapter = traits_of(formulation), adapter
        self._problem = problem if self.traits.has_all_conditions else with_basic_conditions(problem)
        self._formulation, self._may_be_compact = formulation, may_be_compact
        self._requests, self._tracker = requests, tracker
        self._availability = adapter.availability() if adapter else Availability(True)
        self._built: BuiltModel | None = None
        self._is_infeasible, self._additions = False, Additions()
        self._waiting: SolverProcess | None = None
        self._teardown_seconds = 0.0
        self.big_m_constraint: str | None = None
        self.denominator: Denominator | None = None

        self.solver, self.formulation = adapter.name if adapter else NO_SOLVER, self.traits.name
        self.is_custom = not self.traits.is_standard
        """Whether its objective or constraints go beyond the problem's."""
        self.is_constrained = False
        """Whether constraints are known to be added."""
        self.evaluator: Evaluator | None = None
        """What evaluates boxes with no need for the whole model, once the additions are read."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hold the solver's process, which starts while the heuristics run."""
        if self.adapter is None:
            yield
            return
        if self._availability.caveat:
            self._tracker.note(self._availability.caveat)
        if self._availability.size_limit and not self.is_custom and self._requests.model_file is None:
            self._check_licence_early(self._availability.size_limit)
        with SolverProcess(self.adapter, self._requests.options) as process:
            if self._requests.options:
                process.wait_for_option_check(self._tracker.deadline)
            self._waiting = process
            yield

    def _check_licence_early(self, limit: int) -> None:
        """Check a lower bound on the model's size, since building the model could use up the time limit."""
        problem = self._problem
        if self.traits.has_guaranteed_names and problem.n_rows > limit:
            grid = Grid.of(problem)
            # The tight model merges more of the negatives.
            is_tight = self._may_be_compact and tight_is_quicker(problem, 2)
            size = grid.n_positives if is_tight else grid.n_examples
            self._check_licence(size, f"over {size:,} variables")
        if isinstance(self._formulation, Paper):
            self._check_licence(size := count_face_tests(problem), f"over {size:,} constraints")

    def _check_licence(self, size: int, description: str) -> None:
        limit, remedy = self._availability.size_limit, self._availability.remedy or "choose another solver"
        if limit is not None and size > limit:
            raise UnavailableError(
                f"the licence of {self.solver} allows {limit:,} variables and {limit:,} constraints, and "
                f"this model has {description}: {remedy}"
            )

    def _licensed_size(self, n_boxes: int, deadline: Deadline) -> tuple[int, int]:
        """The numbers of variables and constraints, or zeros if no licence limits them."""
        model = self._build(n_boxes, deadline) if self._availability.size_limit else None
        return (model.program.n_variables, model.program.n_constraints) if model else (0, 0)

    def check_size(self, n_boxes: int) -> None:
        check_size(self._formulation, self._problem, n_boxes)

    def read_additions(self, n_boxes: int, deadline: Deadline) -> Additions:
        if self.is_custom and self.traits.has_guaranteed_names:
            if model := self._build_further(n_boxes, deadline):
                self._additions = run_pyomo(partial(read_additions, model), deadline)
            else:
                self._additions = Additions(obstacle="take a constraint that no model can meet")
            self.evaluator = self._additions.evaluator(self._problem)
            self.is_constrained = self._additions.has_constraints
        return self._additions

    def prepare(self, n_boxes: int, deadline: Deadline) -> Evaluator | None:
        """Write the model and check it against the licence, before any time is spent on a start."""
        if self._may_be_compact and tight_is_quicker(self._problem, n_boxes):
            self._choose_tight(n_boxes, deadline)
        if self._requests.model_file is not None:
            self._write(self._requests.model_file, n_boxes, deadline)
        columns, rows = self._licensed_size(n_boxes, deadline)
        self._check_licence(max(columns, rows), f"{columns:,} and {rows:,}")
        if not self.is_custom:
            return None
        unmeetable = SideConstraints((LinearTerms(np.zeros(self._problem.n_rows), constant=1.0),))
        return self.evaluator or self._build(n_boxes, deadline) or Evaluator(self._problem, unmeetable)

    def _choose_tight(self, n_boxes: int, deadline: Deadline) -> None:
        """Take the tight model, unless the licence allows only the other."""
        usual, self._formulation = self._formulation, TightLadder()
        if max(self._licensed_size(n_boxes, deadline)) > (self._availability.size_limit or 0):
            self._formulation, self._built = usual, None
        else:
            self.formulation = "tight"
            self._tracker.note(RoutineNote("Formulation auto chose tight, as conditions are free."))

    def _narrow(self, task: SearchTask) -> None:
        """Build only what could beat the start. A model that was written to a file is solved as it is."""
        may_narrow = self._may_be_compact and self._built is None and can_narrow(self._problem, task.n_boxes)
        if may_narrow and task.start is not None:
            self._formulation = NarrowedLadder(self._problem.score(task.start).loss)
            if model := self._build(task.n_boxes, task.deadline):
                kept = counted(int(model.model.ladders.counts.sum()), "threshold")
                note = f"Formulation auto ruled out all but {kept} before the solver ran."
                self._tracker.note(RoutineNote(note))

    def search(self, task: SearchTask, ratio: float | None) -> Outcome:
        """Minimise the loss, or else the numerator less `ratio` times the denominator."""
        self._narrow(task)
        if not (model := self._build(task.n_boxes, task.deadline)):
            return Outcome(None, None, True, SolverReport(stopped_by=StopReason.PROOF), 0.0)
        if ratio is not None:
            linear = model.linearised(ratio)
            return self._solve(linear, linear, task)
        evaluator = self.evaluator or (model if self.is_custom else Evaluator(self._problem))
        return self._solve(model, evaluator, task)

    def _solve(self, model: BuiltModel, evaluator: Evaluator, task: SearchTask) -> Outcome:
        program, options = model.program, self._requests.options
        unsolved = SolverReport(
            stopped_by=StopReason.FINISHED,
            start="none" if task.start is None else "unused",
            variables=program.n_variables,
            constraints=program.n_constraints,
            nonzeros=program.n_nonzeros,
        )
        if (adapter := self.adapter) is None:
            return Outcome(None, None, False, unsolved, 0.0)
        deadline = replace(task.deadline, ends=task.deadline.ends - self._teardown_seconds)
        lp_bound = self._lp_bound(adapter, model, task.threads, deadline) if self._requests.lp_bound else None
        point = None if task.start is None else self._start_point(model, task.start, deadline)
        incumbent = _Incumbent(model, evaluator, task.report, lp_bound)
        incumbent.shift = _objective_shift(model, point) if task.gap == 0 else 0.0
        deadline.check()
        self._tracker.enter(Phase.SOLVING)
        # A process serves one run, so only the first is started in advance.
        waiting, self._waiting = self._waiting and nullcontext(self._waiting), None
        with self._saving_log() as log_file, waiting or SolverProcess(adapter, options) as process:
            solver_task = Task(
                replace(program, offset=program.offset - incumbent.shift),
                point,
                deadline.remaining,
                task.gap,
                task.threads,
                task.seed,
                options,
                model.scale,
                start_is_polished=task.start_is_polished and point is not None,
                log_file=log_file,
            )
            run = process.run(solver_task, deadline, incumbent.update)

        report = replace(
            unsolved,
            version=self._availability.version,
            stopped_by=_stop_reason(run, incumbent.gap_is_closed(run), deadline),
            start=(task.start is not None and run.start) or unsolved.start,
            nodes=run.nodes,
            message=self._note_warnings(run, incumbent),
            lp_bound=lp_bound,
            root_bound=incumbent.as_loss(run.root_bound),
        )
        boxes, is_infeasible = incumbent.best and incumbent.best.boxes, run.ending == "infeasible"
        tolerance = incumbent.tolerance(run)
        return Outcome(boxes, incumbent.bound(run), is_infeasible, report, run.seconds, tolerance)

    def _lp_bound(self, adapter: Solver, model: BuiltModel, threads: int, deadline: Deadline) -> float | None:
        relaxed = replace(model.program, is_integer=np.zeros_like(model.program.is_integer))
        limit = deadline.share(_RELAXATION_SHARE)
        with SolverProcess(adapter, {}) as process:
            run = process.run(Task(relaxed, threads=threads), limit, lambda _: None)
        if run.ending == "finished" and run.bound is not None:
            return run.bound / model.scale
        reason = "is infeasible" if run.ending == "infeasible" else "was not solved in its share of the time"
        self._tracker.note(f"The LP relaxation {reason}.")
        return None

    @contextmanager
    def _saving_log(self) -> Iterator[str | None]:
        if (path := self._requests.log_file) is None:
            yield None
            return
        with atomic_write(path) as scratch:
            scratch.touch()
            yield str(scratch)
            has_log = scratch.stat().st_size > 0
        self._tracker.note(
            f"Saved the solver's log to {path}." if has_log else f"The solver {self.solver} gave no log."
        )

    def write_start(self, start: Boxes | None, deadline: Deadline) -> None:
        if (path := self._requests.start_file) is None:
            return
        if start is not None and (model := self._built):
            point, is_feasible = run_pyomo(partial(model.encode, start), deadline)
            if is_feasible:
                write_text(path, model.start_text(point))
                self._tracker.note(f"Wrote the start to {path}.")
                return
        self._tracker.note(f"Nothing was written to {path}, as there is no feasible start.")

    def _note_warnings(self, run: RunState, incumbent: _Incumbent) -> str | None:
        """Add a note for each thing that went wrong in the run, and return them as one message."""
        warnings = []
        if run.failure:
            warnings.append(f"The solver {self.solver} failed: {run.failure}. What it had found is kept.")
        if run.ending == "finished" and run.bound is None:
            warnings.append(f"The solver {self.solver} finished but gave no bound, so nothing is proved.")
        if incumbent.last_point_is_rejected:
            warnings.append(f"The last answer from {self.solver} did not pass the checks, and was not used.")
        for warning in warnings:
            self._tracker.note(warning)
        return " ".join(warnings) or None

    def _write(self, path: Path, n_boxes: int, deadline: Deadline) -> None:
        try:
            if not (model := self._build(n_boxes, deadline)):
                self._tracker.note(f"Nothing was written to {path}, as the model is plainly infeasible.")
                return
            self._tracker.enter(Phase.WRITING)
            with atomic_write(path) as scratch:
                run_pyomo(partial(model.write, scratch, path.suffix), deadline)
        except OutOfTimeError:
            self._tracker.note(f"Nothing was written to {path}, as the time ran out first.")
            raise
        self._tracker.note(f"Wrote the model to {path}.")

    def _build(self, n_boxes: int, deadline: Deadline) -> BuiltModel | None:
        """The whole model, or None if it is plainly infeasible."""
        if self._built is None and not self._is_infeasible:
            if (core := self._additions.model) and core.is_core and self._additions.directions is None:
                check_size(self._formulation, self._problem, n_boxes, may_be_reduced=False)
            self._built = self._build_further(n_boxes, deadline)
        return self._built

    def _build_further(self, n_boxes: int, deadline: Deadline) -> BuiltModel | None:
        """Run the formulation's code, or if that has been done for the additions, complete its model."""
        build = partial(build_model, self._formulation, self._problem, n_boxes, deadline)
        if self._additions.model:
            build = partial(self._additions.model.completed, self._additions.directions)
        self._tracker.enter(Phase.BUILDING)
        started = time.monotonic()
        try:
            model = run_pyomo(build, deadline.share(1 - _TEARDOWN_SHARE))
            for note in model.admit(self.adapter):
                self._tracker.note(note)
            self.big_m_constraint = model.big_m_constraint if self.is_custom else None
            self.denominator = model.denominator
            return model
        except InfeasibleConstraintException as error:
            self._tracker.note(f"The {error}.")
            self._is_infeasible = True
            return None
        finally:
            self._teardown_seconds += _TEARDOWN_SHARE * (time.monotonic() - started)

    def _start_point(self, model: BuiltModel, start: Boxes, deadline: Deadline) -> Vector | None:
        if self.adapter and not self.adapter.capabilities.start:
            self._tracker.note(f"The solver {self.solver} is given no start; it is kept as a fallback.")
            return None
        point, is_feasible = run_pyomo(partial(model.encode, start), deadline)
        if not is_feasible:
            self._tracker.note("The start is not feasible in the built model; it is kept as a fallback.")
        return point if is_feasible else None


def _objective_shift(model: BuiltModel, start: Vector | None) -> float:
    """The constant to leave out of a maximised objective's loss, if the objective stays the smaller.

    A solver prunes, and prints its bound, to a share of the value. That constant would swamp a ratio.
    """
    constant = objective_at_no_loss(model.problem) * model.scale
    value = model.program.least_value
    if np.isinf(value) and start is not None:
        value = model.program.value(start)
    return constant if model.maximises and abs(value - constant) < abs(value) else 0.0
