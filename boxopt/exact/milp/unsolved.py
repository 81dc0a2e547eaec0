"""The backend of the solver "none", which builds and writes a model but does not solve it."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from boxopt.exact.backend import Outcome, SearchTask
from boxopt.exact.milp.backend import MilpBackend
from boxopt.exact.milp.model import BuiltModel
from boxopt.exact.requests import NO_SOLVER
from boxopt.result import SolverReport
from boxopt.runtime.states import StopReason


class UnsolvedBackend(MilpBackend):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.solver = NO_SOLVER

    def running(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    def search(self, task: SearchTask) -> Outcome:
        model = self._build(task.n_boxes, task.deadline)
        if not isinstance(model, BuiltModel):
            return super().search(task)
        program = model.program
        report = SolverReport(
            stopped_by=StopReason.FINISHED,
            start="none" if task.start is None else "unused",
            variables=program.n_variables,
            constraints=program.n_constraints,
            nonzeros=program.n_nonzeros,
        )
        return Outcome(None, None, False, report, 0.0)
