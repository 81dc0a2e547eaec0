"""Checking what a MILP solver reports: its points, its bound, and why it stopped."""

from __future__ import annotations

from boxopt.boxes import Boxes
from boxopt.exact.backend import Report
from boxopt.exact.evaluator import Evaluator
from boxopt.exact.keeping import objective_at_no_loss
from boxopt.exact.milp.model import BuiltModel
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.states import StopReason
from boxopt.solvers.process import RunState
from boxopt.solvers.program import Vector

# A solver treats a value this near an integer as integer, which gives the loss the same relative error.
_INTEGRALITY_TOLERANCE = 1e-5
# Some solvers prune a node that cannot beat the incumbent by this share of it, which weakens their bound.
_PRUNING_TOLERANCE = 3e-7


class Incumbent:
    """Checks and rescores each point as it arrives, and keeps the best boxes."""

    def __init__(self, model: BuiltModel, evaluator: Evaluator, report: Report) -> None:
        self._model, self._evaluator, self._report = model, evaluator, report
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
        return None if run.bound is None else run.bound / self._model.scale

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
