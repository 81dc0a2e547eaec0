"""The backend that runs a formulation on a MILP solver."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError
from boxopt.exact.backend import Abilities, Backend, Outcome, SearchTask
from boxopt.exact.evaluator import Evaluation, Evaluator, SideEvaluator
from boxopt.exact.milp.additions import Additions, read_additions
from boxopt.exact.milp.incumbent import Incumbent, stop_reason
from boxopt.exact.milp.interruptible import run_pyomo
from boxopt.exact.milp.model import BuiltModel, TriviallyInfeasibleError
from boxopt.exact.milp.size import check_licence, check_licence_early, check_size
from boxopt.exact.tracking import Tracker
from boxopt.formulations import Formulation
from boxopt.formulations.outline import is_outline
from boxopt.formulations.reductions import OUTLINE, NoOutlineError
from boxopt.formulations.traits import traits_of
from boxopt.geometry.side_constraints import SideConstraints
from boxopt.problem import Problem, with_basic_conditions
from boxopt.result import RoutineNote, SolverReport
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.runtime.defaults import BUILT_IN_FORMULATIONS
from boxopt.runtime.files import atomic_write
from boxopt.runtime.states import Phase, StopReason
from boxopt.solvers.contract import Solver, Task
from boxopt.solvers.process import RunState, SolverProcess
from boxopt.solvers.program import Vector

# Freeing a Pyomo model cannot be interrupted, and takes about this share of the time that built it.
_TEARDOWN_SHARE = 0.15
# Building the model and the solver's root need most of a short time limit.
_POLISHING_SHARE = 0.1


class _InfeasibleModel(Evaluator):
    """Stands for a model that is trivially infeasible, and so allows no boxes."""

    def evaluate(self, boxes: Boxes) -> Evaluation:
        return Evaluation(super().evaluate(boxes).loss, is_feasible=False)


class MilpBackend(Backend):
    """Builds the formulation once, and solves it in the solver's own process."""

    def __init__(
        self,
        problem: Problem,
        formulation: Formulation,
        adapter: Solver,
        options: Mapping[str, Any],
        model_file: Path | None,
        tracker: Tracker,
        may_be_compact: bool = False,
    ) -> None:
        """With `may_be_compact`, a smaller model with the same optimum is solved if there is one."""
        self._may_be_compact = may_be_compact
        self._problem, self._formulation, self._adapter = problem, formulation, adapter
        self._options, self._model_file, self._tracker = options, model_file, tracker
        self._traits, self._availability = traits_of(formulation), adapter.availability()
        if not self._traits.has_all_conditions:
            self._problem = with_basic_conditions(problem)
        self._built: Evaluator | None = None
        self._additions: Additions | None = None
        self._outline_error: BoxoptError | None = None
        self.evaluator: Evaluator | None = None
        """What evaluates boxes with no need for the whole model, once the additions are read."""
        self._teardown_seconds = 0.0

        self.solver, self.formulation = adapter.name, self._traits.name
        self.is_custom, self.extensions = not self._traits.is_standard, self._traits.extensions
        self.is_subclass = self.formulation not in BUILT_IN_FORMULATIONS
        self.abilities = Abilities(
            formulations=True,
            options=True,
            model_file=True,
            all_conditions=self._traits.has_all_conditions,
            gap=adapter.capabilities.gap,
            threads=adapter.capabilities.threads,
            seed=adapter.capabilities.seed,
            # The model may be built already, and each box makes it far harder.
            resizes=False,
            polishing_share=_POLISHING_SHARE,
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        if self._availability.caveat:
            self._tracker.note(self._availability.caveat)
        if not self.is_custom and self._model_file is None:
            check_licence_early(
                self.solver, self._availability, self._traits, self._problem, self._may_be_compact
            )
        with SolverProcess(self._adapter, self._options) as self._process:
            if self._options:
                self._process.wait_for_option_check(self._tracker.deadline)
            yield

    def check_size(self, n_boxes: int) -> None:
        try:
            check_size(self._formulation, self._traits.name, self._problem, n_boxes)
        except BoxoptError as error:
            if self._outline_error is None:
                raise
            raise BoxoptError(
                f"{self._outline_error}; and on more than the guaranteed names, {error}"
            ) from error

    def read_additions(self, n_boxes: int, deadline: Deadline) -> Additions:
        """Run the user's code on the outline of the model, if it needs no more than that."""
        if self._additions is not None:
            return self._additions
        self._additions = Additions()
        if not (self.is_custom and self._traits.has_guaranteed_names):
            return self._additions
        self._tracker.enter(Phase.BUILDING)
        try:
            outline, self._additions = run_pyomo(partial(self._read, n_boxes, deadline), deadline)
        except (NoOutlineError, TriviallyInfeasibleError):
            return self._additions
        except BoxoptError as error:
            # If the fault is the user's, building the whole model raises it again.
            self._outline_error = error
            self._additions = Additions(obstacle="run a model that needs the MILP's own variables")
            return self._additions
        self.evaluator, self.side_constraints = outline, self._additions.side_constraints
        if not is_outline(outline.model):
            self._built = outline
        elif self._additions.obstacle is None:
            self.evaluator = SideEvaluator(self._problem, self.side_constraints or SideConstraints(), outline)
        return self._additions

    def _read(self, n_boxes: int, deadline: Deadline) -> tuple[BuiltModel, Additions]:
        outline = BuiltModel(self._formulation, self._problem, n_boxes, deadline, OUTLINE)
        if not is_outline(outline.model):
            return outline, Additions()
        additions = read_additions(outline)
        # A subclass's own `encode` may need more than the outline too.
        outline.encode(self._problem.make_boxes([[]]))
        if self._traits.has_own_decode:
            additions = additions._replace(obstacle=additions.obstacle or "run a Pyomo formulation")
        return outline, additions

    def prepare(self, n_boxes: int, deadline: Deadline) -> Evaluator | None:
        """Write the model and check it against the licence, before any time is spent on a start."""
        if self._may_be_compact and (compact := self._traits.compact_form(self._problem, n_boxes)):
            self._choose_compact(compact, n_boxes, deadline)
        self.read_additions(n_boxes, deadline)
        if self._model_file is not None:
            self._write(self._model_file, n_boxes, deadline)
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

    def search(self, task: SearchTask) -> Outcome:
        model = self._build(task.n_boxes, task.deadline)
        if not isinstance(model, BuiltModel):
            return Outcome(None, None, True, SolverReport(stopped_by=StopReason.PROOF), 0.0)
        deadline = replace(task.deadline, ends=task.deadline.ends - self._teardown_seconds)
        point = None if task.start is None else self._start_point(model, task.start, deadline)
        solver_task = Task(
            model.program,
            point,
            deadline.remaining,
            task.gap,
            task.threads,
            task.seed,
            self._options,
            model.scale,
            start_is_polished=task.start_is_polished and point is not None,
        )
        incumbent = Incumbent(
            model, self.evaluator or (model if self.is_custom else Evaluator(self._problem)), task.report
        )
        deadline.check()
        self._tracker.enter(Phase.SOLVING)
        run = self._process.run(solver_task, deadline, incumbent.update)

        gap_is_closed = incumbent.gap_is_closed(run)
        report = SolverReport(
            version=self._availability.version,
            stopped_by=stop_reason(run, gap_is_closed, deadline),
            start="none" if task.start is None else run.start or "unused",
            nodes=run.nodes,
            variables=model.program.n_variables,
            constraints=model.program.n_constraints,
            nonzeros=model.program.n_nonzeros,
            message=self._note_warnings(run, incumbent),
        )
        tolerance = max(model.tolerance, incumbent.rounding_error(run) if gap_is_closed else 0.0)
        is_infeasible = run.ending == "infeasible"
        return Outcome(incumbent.best, incumbent.bound(run), is_infeasible, report, run.seconds, tolerance)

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
        if self._built is None:
            self._tracker.enter(Phase.BUILDING)
            started = time.monotonic()
            reductions = self.read_additions(n_boxes, deadline).reductions if self.is_custom else None
            build = partial(BuiltModel, self._formulation, self._problem, n_boxes, deadline, reductions)
            try:
                self._built = run_pyomo(build, deadline.share(1 - _TEARDOWN_SHARE))
            except TriviallyInfeasibleError as error:
                self._tracker.note(f"The {error}.")
                self._built = _InfeasibleModel(self._problem)
            self._teardown_seconds = _TEARDOWN_SHARE * (time.monotonic() - started)
        return self._built

    def _start_point(self, model: BuiltModel, start: Boxes, deadline: Deadline) -> Vector | None:
        if not self._adapter.capabilities.start:
            self._tracker.note(f"The solver {self.solver} is given no start; it is kept as a fallback.")
            return None
        point, is_feasible = run_pyomo(partial(model.encode, start), deadline)
        if not is_feasible:
            self._tracker.note("The start is not feasible in the built model; it is kept as a fallback.")
        return point if is_feasible else None
