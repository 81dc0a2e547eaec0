"""The backend that runs a formulation on a MILP solver."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, UnavailableError
from boxopt.formulations import Formulation
from boxopt.formulations.contract import Extended, Traits, traits_of
from boxopt.formulations.core import CoreFormulation, stopping_at_core
from boxopt.formulations.ladder import Ladder, NarrowedLadder, useful_boxes
from boxopt.formulations.rungs import can_narrow
from boxopt.problem import Problem, with_basic_conditions
from boxopt.result import RoutineNote, SolverReport
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.runtime.files import atomic_write, write_text
from boxopt.runtime.states import Phase, StopReason
from boxopt.runtime.text import counted
from boxopt.search.evaluator import Evaluation, Evaluator
from boxopt.search.grid import Grid
from boxopt.search.task import Outcome, Report, SearchTask
from boxopt.solvers.contract import Availability, Solver, Task
from boxopt.solvers.process import RunState, SolverProcess
from boxopt.solvers.program import Vector
from boxopt.solving.additions import Additions, read_additions
from boxopt.solving.built_model import BuiltModel, TriviallyInfeasibleError, build_model
from boxopt.solving.keeping import objective_at_no_loss
from boxopt.solving.pyomo_threads import run_pyomo
from boxopt.solving.ratios import minimise_ratio
from boxopt.solving.selection import NO_SOLVER, MilpRequests
from boxopt.solving.tracking import Tracker

# Pyomo and a solver together need several gigabytes for this many, and no proof comes at this size.
MAX_NONZEROS = 10_000_000
_SAMPLED_CELLS = 1_000_000


def check_size(
    formulation: Formulation, name: str, problem: Problem, n_boxes: int, may_be_reduced: bool = True
) -> None:
    """Raise `BoxoptError` if the estimated size is too large. With no estimate, only the deadline applies."""
    traits = traits_of(formulation)
    built_in = formulation.base if isinstance(formulation, Extended) else formulation
    if isinstance(built_in, CoreFormulation):
        is_whole = getattr(formulation, "whole_model", False)
        formulation = stopping_at_core(built_in, may_be_reduced and not is_whole)
    if traits.is_standard and isinstance(built_in, Ladder):
        n_boxes = useful_boxes(problem, n_boxes)
    estimate = getattr(formulation, "estimate_nonzeros", None)
    nonzeros = estimate(problem, n_boxes) if estimate else 0
    if nonzeros > MAX_NONZEROS and traits.has_guaranteed_names:
        nonzeros *= _share_of_distinct_rows(problem)
    if nonzeros > MAX_NONZEROS:
        fewer = "boxes, rows or columns" if n_boxes > 1 else "rows or columns"
        other = f", the {traits.smaller_formulation} formulation" if traits.smaller_formulation else ""
        native = "the native solver, " if traits.is_standard else ""
        raise BoxoptError(
            f"the {name} model with {n_boxes} box{'es' * (n_boxes > 1)} is too large to build: about "
            f"{nonzeros / 1e6:,.1f} million nonzeros, and the limit is {MAX_NONZEROS / 1e6:g} million; "
            f"use {native}fewer {fewer}{other}, or Fast Boxes alone"
        )


def check_licence(solver: str, availability: Availability, size: int, description: str) -> None:
    limit = availability.size_limit
    if limit is not None and size > limit:
        raise UnavailableError(
            f"the licence of {solver} allows {limit:,} variables and {limit:,} constraints, and this model "
            f"has {description}: {availability.remedy or 'choose another solver'}"
        )


def check_licence_early(
    solver: str, availability: Availability, traits: Traits, problem: Problem, may_be_compact: bool
) -> None:
    """Check a lower bound on the model's size, since building the model could use up the time limit."""
    if availability.size_limit is None:
        return
    if traits.has_guaranteed_names and problem.n_rows > availability.size_limit:
        grid = Grid.of(problem)
        # The compact model merges more of the negatives.
        n_examples = (
            grid.n_positives if may_be_compact and traits.compact_form(problem, 2) else grid.n_examples
        )
        check_licence(solver, availability, n_examples, f"over {n_examples:,} variables")
    if traits.count_constraints:
        n_constraints = traits.count_constraints(problem)
        check_licence(solver, availability, n_constraints, f"over {n_constraints:,} constraints")


def _share_of_distinct_rows(problem: Problem) -> float:
    """Estimated from a sample, which has fewer duplicates than the table, so it errs on the high side."""
    size = min(problem.n_rows, max(100, _SAMPLED_CELLS // problem.n_features), 100_000)
    rows = np.random.default_rng(0).choice(problem.n_rows, size, replace=False)
    return len({row.tobytes() for row in problem.X[rows[problem.weights[rows] > 0]]}) / size


# A solver treats a value this near an integer as integer, which gives the loss the same relative error.
_INTEGRALITY_TOLERANCE = 1e-5
# Some solvers prune a node that cannot beat the incumbent by this share of it, which weakens their bound.
_PRUNING_TOLERANCE = 3e-7


class Incumbent:
    """Checks and rescores each point as it arrives, and keeps the best boxes."""

    def __init__(
        self, model: BuiltModel, evaluator: Evaluator, report: Report, lp_bound: float | None
    ) -> None:
        self._model, self._evaluator, self._report, self._lp_bound = model, evaluator, report, lp_bound
        self._point: Vector | None = None
        self.best: Boxes | None = None
        self._loss: float | None = None
        self.last_point_is_rejected = False

    def update(self, run: RunState) -> None:
        if run.point is not None and run.point is not self._point:
            self._point = run.point
            boxes = self._model.decode(run.point)
            found = self._evaluator.candidate(boxes)
            self.last_point_is_rejected = found is None
            if found and (self._loss is None or found.loss < self._loss):
                self.best, self._loss = found
        self._report(self._loss, self.bound(run))

    def bound(self, run: RunState) -> float | None:
        bounds = (None if run.bound is None else run.bound / self._model.scale, self._lp_bound)
        return max((each for each in bounds if each is not None), default=None)

    def gap_is_closed(self, run: RunState) -> bool:
        """Whether the solver's bound reached the value of its own last point."""
        if run.point is None or run.bound is None or self.last_point_is_rejected:
            return False
        value = self._model.program.value(run.point)
        pruning = (
            _PRUNING_TOLERANCE * self._size(value / self._model.scale) * self._model.scale
            if run.ending == "finished"
            else 0.0
        )
        return value - run.bound <= max(self._model.tolerance * self._model.scale, pruning)

    def rounding_error(self, run: RunState) -> float:
        """How far the true loss is above a closed bound, if the solver's tolerances explain that."""
        bound = self.bound(run)
        if self._loss is None or bound is None:
            return 0.0
        excess = self._loss - bound
        return (
            2 * excess
            if self._model.tolerance < excess <= _INTEGRALITY_TOLERANCE * self._size(self._loss)
            else 0.0
        )

    def _size(self, loss: float) -> float:
        """What a relative tolerance is a share of. The loss of a small maximised objective is a large one."""
        objective = objective_at_no_loss(self._model.problem) - loss
        return min(abs(loss), abs(objective)) if self._model.maximises else abs(loss)


def stop_reason(run: RunState, gap_is_closed: bool, deadline: Deadline) -> StopReason:
    if run.failure:
        return StopReason.FAILURE
    if run.ending == "infeasible" or gap_is_closed:
        return StopReason.PROOF
    if run.ending == "finished":
        return StopReason.SOLVER_LIMIT if run.bound is None else StopReason.GAP
    if deadline.interrupted:
        return StopReason.INTERRUPT
    # An adapter may stop its solver a little early, to have time to fetch the point.
    is_near_deadline = deadline.remaining < max(1.5, min(0.25 * deadline.elapsed, 5))
    return (
        StopReason.TIME_LIMIT
        if run.ending != "solver_limit" and is_near_deadline
        else StopReason.SOLVER_LIMIT
    )


# Freeing a Pyomo model cannot be interrupted, and takes about this share of the time that built it.
_TEARDOWN_SHARE = 0.15
_RELAXATION_SHARE = 0.5


class _InfeasibleModel(Evaluator):
    """Stands for a model that is trivially infeasible, and so allows no boxes."""

    def evaluate(self, boxes: Boxes) -> Evaluation:
        return Evaluation(super().evaluate(boxes).loss, is_feasible=False)


class MilpBackend:
    """Builds the formulation once, and solves it in the solver's own process."""

    def __init__(
        self,
        problem: Problem,
        formulation: Formulation,
        adapter: Solver | None,
        requests: MilpRequests,
        tracker: Tracker,
        may_be_compact: bool = False,
    ) -> None:
        """With no `adapter` it solves nothing. `may_be_compact` allows a smaller, equivalent model."""
        self.traits, self.adapter = traits_of(formulation), adapter
        self._problem = problem if self.traits.has_all_conditions else with_basic_conditions(problem)
        self._formulation, self._may_be_compact = formulation, may_be_compact
        self._requests, self._tracker = requests, tracker
        self._availability = adapter.availability() if adapter else Availability(True)
        self._built: Evaluator | None = None
        self._additions: Additions | None = None
        self._waiting: SolverProcess | None = None
        self._teardown_seconds = 0.0
        self.big_m_constraint: str | None = None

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
        if not self.is_custom and self._requests.model_file is None:
            check_licence_early(
                self.solver, self._availability, self.traits, self._problem, self._may_be_compact
            )
        with SolverProcess(self.adapter, self._requests.options) as process:
            if self._requests.options:
                process.wait_for_option_check(self._tracker.deadline)
            self._waiting = process
            yield

    def _next_process(self, adapter: Solver) -> AbstractContextManager[SolverProcess]:
        """A process serves one run, so only the first is started in advance."""
        waiting, self._waiting = self._waiting, None
        return nullcontext(waiting) if waiting else SolverProcess(adapter, self._requests.options)

    def check_size(self, n_boxes: int) -> None:
        check_size(self._formulation, self.traits.name, self._problem, n_boxes)

    def read_additions(self, n_boxes: int, deadline: Deadline) -> Additions:
        if self._additions is None and self.is_custom and self.traits.has_guaranteed_names:
            model = self._building(
                partial(build_model, self._formulation, self._problem, n_boxes, deadline), deadline
            )
            self._additions = additions = (
                run_pyomo(partial(read_additions, model), deadline)
                if model
                else Additions(obstacle="take a constraint that no model can meet")
            )
            self.evaluator, self.is_constrained = (
                additions.evaluator(self._problem),
                additions.has_constraints,
            )
        return self._additions or Additions()

    def prepare(self, n_boxes: int, deadline: Deadline) -> Evaluator | None:
        """Write the model and check it against the licence, before any time is spent on a start."""
        if self._may_be_compact and (compact := self.traits.compact_form(self._problem, n_boxes)):
            self._choose_compact(compact, n_boxes, deadline)
        self.read_additions(n_boxes, deadline)
        if self._requests.model_file is not None:
            self._write(self._requests.model_file, n_boxes, deadline)
        if self._availability.size_limit is not None:
            model = self._build(n_boxes, deadline)
            if isinstance(model, BuiltModel):
                columns, rows = model.program.n_variables, model.program.n_constraints
                size = f"{columns:,} and {rows:,}"
                check_licence(self.solver, self._availability, max(columns, rows), size)
        return self.evaluator or (self._build(n_boxes, deadline) if self.is_custom else None)

    def _choose_compact(self, compact: Formulation, n_boxes: int, deadline: Deadline) -> None:
        """Take the compact model, unless the licence allows only the other."""
        usual, self._formulation = self._formulation, compact
        if (limit := self._availability.size_limit) is not None:
            model = self._build(n_boxes, deadline)
            if (
                isinstance(model, BuiltModel)
                and max(model.program.n_variables, model.program.n_constraints) > limit
            ):
                self._formulation, self._built = usual, None
                return
        self.formulation = traits_of(compact).name
        self._tracker.note(RoutineNote(f"Formulation auto chose {self.formulation}, as conditions are free."))

    def _narrow(self, task: SearchTask) -> None:
        """Build only what could beat the start. A model that was written to a file is solved as it is."""
        may_narrow = self._may_be_compact and not self.is_custom and self._built is None
        if may_narrow and task.start is not None and can_narrow(self._problem, task.n_boxes):
            self._formulation = NarrowedLadder(self._problem.score(task.start).loss)
            model = self._build(task.n_boxes, task.deadline)
            if isinstance(model, BuiltModel):
                kept = counted(int(model.model.ladders.counts.sum()), "threshold")
                self._tracker.note(
                    RoutineNote(f"Formulation auto ruled out all but {kept} before the solver ran.")
                )

    def search(self, task: SearchTask) -> Outcome:
        self._narrow(task)
        model = self._build(task.n_boxes, task.deadline)
        if not isinstance(model, BuiltModel):
            return Outcome(None, None, True, SolverReport(stopped_by=StopReason.PROOF), 0.0)
        if model.denominator is None:
            return self._solve(
                model, self.evaluator or (model if self.is_custom else Evaluator(self._problem)), task
            )

        def search_at(ratio: float, task: SearchTask) -> Outcome:
            linear = model.linearised(ratio)
            return self._solve(linear, linear, task)

        return minimise_ratio(task, self.evaluator or model, model.denominator.least, search_at)

    def _solve(self, model: BuiltModel, evaluator: Evaluator, task: SearchTask) -> Outcome:
        program = model.program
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
        lp_bound = self._relaxation_bound(adapter, model, task, deadline) if self._requests.lp_bound else None
        point = None if task.start is None else self._start_point(adapter, model, task.start, deadline)
        shift = _objective_shift(model, point) if task.gap == 0 else 0.0
        solver_task = Task(
            replace(model.program, offset=model.program.offset - shift),
            point,
            deadline.remaining,
            task.gap,
            task.threads,
            task.seed,
            self._requests.options,
            model.scale,
            start_is_polished=task.start_is_polished and point is not None,
        )
        incumbent = Incumbent(model, evaluator, task.report, lp_bound)
        deadline.check()
        self._tracker.enter(Phase.SOLVING)
        with self._saving_log() as log_file, self._next_process(adapter) as process:
            run = process.run(
                replace(solver_task, log_file=log_file),
                deadline,
                lambda state: incumbent.update(_shifted(state, shift)),
            )
        run = _shifted(run, shift)

        gap_is_closed = incumbent.gap_is_closed(run)
        report = replace(
            unsolved,
            version=self._availability.version,
            stopped_by=stop_reason(run, gap_is_closed, deadline),
            start=(task.start is not None and run.start) or unsolved.start,
            nodes=run.nodes,
            message=self._note_warnings(run, incumbent),
            lp_bound=lp_bound,
            root_bound=None if run.root_bound is None else run.root_bound / model.scale,
        )
        tolerance = max(model.tolerance, incumbent.rounding_error(run) if gap_is_closed else 0.0)
        is_infeasible = run.ending == "infeasible"
        return Outcome(incumbent.best, incumbent.bound(run), is_infeasible, report, run.seconds, tolerance)

    def _relaxation_bound(
        self, adapter: Solver, model: BuiltModel, task: SearchTask, deadline: Deadline
    ) -> float | None:
        relaxed = replace(model.program, is_integer=np.zeros_like(model.program.is_integer))
        limit = deadline.share(_RELAXATION_SHARE)
        with SolverProcess(adapter, {}) as process:
            run = process.run(
                Task(relaxed, seconds=limit.remaining, threads=task.threads), limit, lambda _: None
            )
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
        if start is not None and isinstance(model := self._built, BuiltModel):
            point, is_feasible = run_pyomo(partial(model.encode, start), deadline)
            if is_feasible:
                write_text(path, model.start_text(point))
                self._tracker.note(f"Wrote the start to {path}.")
                return
        self._tracker.note(f"Nothing was written to {path}, as there is no feasible start.")

    def _note_warnings(self, run: RunState, incumbent: Incumbent) -> str | None:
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
            model = self._build(n_boxes, deadline)
            if not isinstance(model, BuiltModel):
                self._tracker.note(f"Nothing was written to {path}, as the model is plainly infeasible.")
                return
            self._tracker.enter(Phase.WRITING)
            with atomic_write(path) as scratch:
                run_pyomo(partial(model.write, scratch, path.suffix), deadline)
        except OutOfTimeError:
            self._tracker.note(f"Nothing was written to {path}, as the time ran out first.")
            raise
        self._tracker.note(f"Wrote the model to {path}.")

    def _build(self, n_boxes: int, deadline: Deadline) -> Evaluator:
        additions = self.read_additions(n_boxes, deadline)
        if self._built is None:
            if additions.model and additions.model.is_core and additions.directions is None:
                check_size(self._formulation, self.traits.name, self._problem, n_boxes, may_be_reduced=False)
            build = partial(build_model, self._formulation, self._problem, n_boxes, deadline)
            model = self._building(
                partial(additions.model.completed, additions.directions) if additions.model else build,
                deadline,
            )
            self._built = model or self._built
        assert self._built is not None
        return self._built

    def _building(self, build: Callable[[], BuiltModel], deadline: Deadline) -> BuiltModel | None:
        """None if the model is plainly infeasible."""
        self._tracker.enter(Phase.BUILDING)
        started = time.monotonic()
        try:
            model = run_pyomo(build, deadline.share(1 - _TEARDOWN_SHARE))
            for note in model.admit(self.adapter):
                self._tracker.note(note)
            self.big_m_constraint = model.big_m_constraint if self.is_custom else None
            return model
        except TriviallyInfeasibleError as error:
            self._tracker.note(f"The {error}.")
            self._built = _InfeasibleModel(self._problem)
            return None
        finally:
            self._teardown_seconds += _TEARDOWN_SHARE * (time.monotonic() - started)

    def _start_point(
        self, adapter: Solver, model: BuiltModel, start: Boxes, deadline: Deadline
    ) -> Vector | None:
        if not adapter.capabilities.start:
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


def _shifted(run: RunState, shift: float) -> RunState:
    bound, root_bound = (None if each is None else each + shift for each in (run.bound, run.root_bound))
    return replace(run, bound=bound, root_bound=root_bound)
