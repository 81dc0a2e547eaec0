"""What a solve gives back: frozen, serialisable, with no live solver inside."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from boxopt.boxes import Boxes
from boxopt.display.markup import result_html
from boxopt.display.summary import result_text
from boxopt.runtime.states import Status, StopReason
from boxopt.score import Counts, Score, relative_gap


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
    "solver_limit" or "failure"; or "finished", for a heuristic alone that ran to its end. After a failure
    or a solver's limit, `message` says what happened.
    """

    version: str | None = None
    stopped_by: str = StopReason.TIME_LIMIT
    start: str = "none"
    nodes: int | None = None
    variables: int | None = None
    constraints: int | None = None
    nonzeros: int | None = None
    message: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "stopped_by", str(self.stopped_by))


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
    was_interrupted: bool = False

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
        return result_text(self)

    def _repr_html_(self) -> str:
        return result_html(self)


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
