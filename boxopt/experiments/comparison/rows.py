"""The rows of a comparison, and what they say about one another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from boxopt.boxes import Boxes
from boxopt.experiments import statistics as metrics
from boxopt.experiments.runs import Outcome
from boxopt.result import Progress, relative_gap
from boxopt.runtime.states import Phase, Status, StopReason

FAST, POLISHED, EXACT = "fast", "polished", "exact"
HEURISTICS = {FAST: "Fast Boxes", POLISHED: "Polished start"}
NOT_ALLOWED = "not_allowed"
"""The status of a heuristic's model that breaks a requirement or a constraint."""


@dataclass(frozen=True)
class Row:
    """What one method did. `group` is the custom formulation that evaluates it, if any.

    `status` is a `Status`, `NOT_ALLOWED`, or the `Outcome` of a run that was skipped or failed.
    """

    name: str
    method: str
    status: str
    group: str | None = None
    solver: str | None = None
    formulation: str | None = None
    warm_start: str | None = None
    reason: str | None = None
    model: Boxes | None = None
    objective: float | None = None
    loss: float | None = None
    bound: float | None = None
    loss_bound: float | None = None
    tolerance: float = 0.0
    nodes: int | None = None
    seconds: float | None = None
    solver_seconds: float | None = None
    stopped_by: str | None = None
    start: str | None = None
    start_loss: float | None = None
    trajectory: tuple[Progress, ...] = ()
    notes: tuple[str, ...] = ()
    maximised: bool = False

    @property
    def has_run(self) -> bool:
        return self.status not in (Outcome.SKIPPED, Outcome.FAILED)

    @property
    def allowed_loss(self) -> float | None:
        return None if self.status == NOT_ALLOWED else self.loss

    @property
    def has_used_solver(self) -> bool:
        return any(point.stage == Phase.SOLVING for point in self.trajectory)

    @property
    def has_beaten_start(self) -> bool:
        """Whether the solver itself found a better model. Finishing can lower a start's loss without it."""
        to_beat = math.inf if self.start_loss is None else self.start_loss - self.tolerance
        found = (point.loss for point in self.trajectory if point.stage == Phase.SOLVING)
        return any(loss is not None and loss < to_beat for loss in found)

    @property
    def gap(self) -> float | None:
        if self.maximised and self.objective is not None and self.bound is not None:
            return relative_gap(-self.objective, -self.bound)
        return relative_gap(self.loss, self.loss_bound)

    @property
    def time_to_proof(self) -> float | None:
        if self.status != Status.OPTIMAL:
            return self.seconds if self.status == Status.INFEASIBLE else None
        assert self.loss is not None
        # A proof is of the final model, so both figures must have reached its loss.
        closed = (
            point.seconds
            for point in self.trajectory
            if point.loss is not None and point.loss_bound is not None
            if max(point.loss - self.loss, self.loss - point.loss_bound) <= self.tolerance
        )
        return next(closed, self.seconds)


@dataclass(frozen=True)
class Group:
    """Rows about the same problem: the plain one, or that of one custom `formulation`."""

    formulation: str | None
    rows: tuple[Row, ...]
    horizon: float

    @staticmethod
    def of(formulation: str | None, rows: Sequence[Row], horizon: float) -> Group:
        group = Group(formulation, tuple(rows), horizon)
        return replace(group, rows=tuple(map(group._drop_refuted_bound, rows)))

    @property
    def tolerance(self) -> float:
        return max(row.tolerance for row in self.rows)

    @property
    def best_loss(self) -> float | None:
        return min((row.allowed_loss for row in self.rows if row.allowed_loss is not None), default=None)

    @property
    def loss_bound(self) -> float | None:
        return max((row.loss_bound for row in self.rows if row.loss_bound is not None), default=None)

    @property
    def optimum(self) -> float | None:
        """The least loss, only if some row proved it."""
        return self.best_loss if any(row.status == Status.OPTIMAL for row in self.rows) else None

    def heuristic(self, method: str) -> Row:
        return next(row for row in self.rows if row.method == method)

    def distance(self, row: Row) -> float | None:
        loss, optimum = row.allowed_loss, self.optimum
        if loss is None or optimum is None:
            return None
        share = 0.0 if loss - optimum <= self.tolerance else metrics.distance(loss, optimum)
        return share if math.isfinite(share) else None

    def record(self, row: Row) -> dict[str, Any]:
        """The row's columns, as plain values."""
        trajectory = [point.to_dict() for point in row.trajectory]
        integral = None
        # An interrupted run might have done better by the horizon.
        if row.has_run and row.stopped_by != StopReason.INTERRUPT and self.best_loss is not None:
            integral = metrics.primal_integral(trajectory, self.best_loss, self.horizon)
        return {
            "name": row.name,
            "status": str(row.status),
            "objective": row.objective,
            "loss": row.loss,
            "bound": row.bound,
            "loss_bound": row.loss_bound,
            "gap": row.gap,
            "distance": self.distance(row),
            "nodes": row.nodes,
            "time_to_first": metrics.time_to_first(trajectory),
            "time_to_best": metrics.time_to_best(trajectory, row.tolerance),
            "time_to_proof": row.time_to_proof,
            "primal_integral": integral,
            "seconds": row.seconds,
            "solver_seconds": row.solver_seconds,
            "method": row.method,
            "solver": row.solver,
            "formulation": row.formulation,
            "warm_start": row.warm_start,
            "start": row.start,
            "start_loss": row.start_loss,
            "stopped_by": row.stopped_by and str(row.stopped_by),
            "n_boxes": None if row.model is None else row.model.n_boxes,
            "n_conditions": None if row.model is None else row.model.n_conditions,
            "group": self.formulation,
            "optimal_loss": self.optimum,
            "best_loss": self.best_loss,
            "reason": row.reason,
        }

    def _drop_refuted_bound(self, row: Row) -> Row:
        """Drop a solver's bound or proof if another row's rescored model contradicts it."""
        best = self.best_loss
        claimed = math.inf if row.status == Status.INFEASIBLE else row.loss_bound
        if best is None or claimed is None or claimed <= best + self.tolerance:
            return row
        return replace(
            row,
            status=Status.NO_SOLUTION if row.loss is None else Status.FEASIBLE,
            bound=None,
            loss_bound=None,
            stopped_by=StopReason.FAILURE,
            reason=f"its proof was rejected, as another row has a model with a loss of {best:.8g}",
            trajectory=tuple(replace(point, loss_bound=None) for point in row.trajectory),
        )


@dataclass(frozen=True)
class Comparison:
    """All the rows of a comparison, by group. The plain problem's group comes first."""

    groups: tuple[Group, ...]
    max_boxes: int
    time_limit: float | None
    is_interrupted: bool
    notes: tuple[str, ...]

    @staticmethod
    def of(
        rows: Sequence[Row],
        max_boxes: int,
        time_limit: float | None,
        is_interrupted: bool,
        notes: Sequence[str],
    ) -> Comparison:
        horizon = time_limit or max(row.seconds or 0.0 for row in rows)
        groups = tuple(
            Group.of(label, [row for row in rows if row.group == label], horizon)
            for label in dict.fromkeys(row.group for row in rows)
        )
        return Comparison(groups, max_boxes, time_limit, is_interrupted, tuple(notes))

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group.rows]

    def records(self) -> list[dict[str, Any]]:
        return [
            group.record(row) | {"max_boxes": self.max_boxes} for group in self.groups for row in group.rows
        ]
