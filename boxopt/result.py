"""What a solve gives back: frozen, serialisable, with no live solver inside."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from boxopt.boxes import Boxes
from boxopt.score import Counts, Score


class Status(StrEnum):
    OPTIMAL = "optimal"
    """Proved: no model within `max_boxes` has a loss lower by more than `tolerance`."""
    FEASIBLE = "feasible"
    """A model that meets every requirement, without that proof."""
    INFEASIBLE = "infeasible"
    """Proved: no model meets the requirements."""
    NO_SOLUTION = "no_solution"
    """No model was found, and none is ruled out."""


@dataclass(frozen=True)
class Progress:
    """The best loss and the proved lower bound on it, `seconds` after the solve began. None is unknown."""

    seconds: float
    stage: str
    loss: float | None
    loss_bound: float | None

    @property
    def gap(self) -> float | None:
        return relative_gap(self.loss, self.loss_bound)


@dataclass(frozen=True)
class Stage:
    """A heuristic's model, priced by the same objective as the solver's."""

    boxes: Boxes
    objective: float
    loss: float
    seconds: float
    meets_requirements: bool = True

    def to_dict(self) -> dict[str, Any]:
        return {
            "objective": self.objective,
            "loss": self.loss,
            "n_boxes": self.boxes.n_boxes,
            "n_conditions": self.boxes.n_conditions,
            "seconds": self.seconds,
            "meets_requirements": self.meets_requirements,
        }


@dataclass(frozen=True)
class SolverReport:
    """The solver's own account of its run. None is unknown.

    `start` is "none", "accepted" (the solver took it), "cutoff" (only its loss was used), "rejected",
    "sent" (the solver did not say) or "unused". `stopped_by` is "proof", "gap", "time_limit", "interrupt",
    "solver_limit" or "failure"; or "finished", for a heuristic alone that ran to its end.
    """

    version: str | None = None
    stopped_by: str = "time_limit"
    start: str = "none"
    nodes: int | None = None
    variables: int | None = None
    constraints: int | None = None
    nonzeros: int | None = None


@dataclass(frozen=True, repr=False)
class Result:
    """The model found, and how good it is proved to be.

    `objective` and `loss` are rescored from `boxes`. `bound` is a proved upper bound on the objective and
    `loss_bound` the same as a lower bound on the loss; None means that none is known. `seconds` covers the
    whole solve, and `solver_seconds` the solver alone, without the start or model building. With
    `custom_objective`, the figures are the formulation's own, and `score` has the problem's plain loss.
    `has_requirements` and `is_weighted` say whether the problem had requirements, and row weights.
    """

    status: Status
    boxes: Boxes | None
    objective: float | None
    loss: float | None
    bound: float | None
    loss_bound: float | None
    tolerance: float
    max_boxes: int
    score: Score | None
    box_counts: tuple[Counts, ...]
    solver: str
    formulation: str | None
    solver_report: SolverReport
    seconds: float
    solver_seconds: float
    fast_boxes: Stage | None = None
    polished: Stage | None = None
    trajectory: tuple[Progress, ...] = ()
    notes: tuple[str, ...] = ()
    custom_objective: bool = False
    has_requirements: bool = False
    is_weighted: bool = False

    @property
    def gap(self) -> float | None:
        """(bound − objective) / loss: the share of the loss that a better model might still save."""
        return relative_gap(self.loss, self.loss_bound)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON: unknown is None, never NaN or infinity."""
        boxes = self.boxes
        return {
            "status": self.status.value,
            "objective": self.objective,
            "bound": self.bound,
            "loss": self.loss,
            "loss_bound": self.loss_bound,
            "gap": self.gap,
            "tolerance": self.tolerance,
            "max_boxes": self.max_boxes,
            "n_boxes": boxes and boxes.n_boxes,
            "n_conditions": boxes and boxes.n_conditions,
            "rules": boxes and boxes.rules(),
            "training": self.score and counts_to_dict(self.score),
            "box_counts": [counts_to_dict(counts) for counts in self.box_counts],
            "solver": self.solver,
            "formulation": self.formulation,
            "custom_objective": self.custom_objective,
            "solver_report": asdict(self.solver_report),
            "seconds": self.seconds,
            "solver_seconds": self.solver_seconds,
            "fast_boxes": self.fast_boxes and self.fast_boxes.to_dict(),
            "polished": self.polished and self.polished.to_dict(),
            "trajectory": [asdict(point) for point in self.trajectory],
            "notes": list(self.notes),
            "model": boxes and boxes.to_dict(),
        }

    def __repr__(self) -> str:
        figures = {"objective": self.objective, "loss": self.loss, "gap": self.gap}
        shown = [f"{name}={value if value is None else f'{value:.6g}'}" for name, value in figures.items()]
        return f"Result(status={self.status.value!r}, {', '.join(shown)}, boxes={self.boxes!r})"

    def __str__(self) -> str:
        from boxopt.render.summary import result_text

        return result_text(self)

    def _repr_html_(self) -> str:
        from boxopt.render.markup import result_html

        return result_html(self)


def relative_gap(loss: float | None, loss_bound: float | None) -> float | None:
    if loss is None or loss_bound is None:
        return None
    if loss == 0:
        # Under a custom objective a loss may yet go below 0, by no finite share of itself.
        return 0.0 if loss_bound >= 0 else None
    return max(0.0, loss - loss_bound) / abs(loss)


def counts_to_dict(counts: Counts) -> dict[str, float | None]:
    return {
        "true_positives": counts.true_positives,
        "false_positives": counts.false_positives,
        "false_negatives": counts.false_negatives,
        "true_negatives": counts.true_negatives,
        "recall": counts.recall,
        "precision": counts.precision,
        "balanced_accuracy": counts.balanced_accuracy,
    }
