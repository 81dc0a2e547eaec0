"""`Result` and its parts. They are frozen and serialisable, and hold no live solver."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from boxopt.boxes import Boxes
from boxopt.runtime.migrations import Migrated
from boxopt.runtime.states import Status, StopReason
from boxopt.score import Counts, Score, relative_gap


class RoutineNote(str):
    """A note that needs no attention, so that a front end may leave it out of what it shows."""


class InterruptionNote(str):
    """A note that Ctrl-C ended the search, so that a front end starts no further work."""


@dataclass(frozen=True)
class Progress(Migrated):
    """One point of a solve's trajectory.

    Attributes
    ----------
    seconds : float
        The time since the solve began.
    stage : str
        What the solve was doing, such as "polishing" or "solving".
    loss, loss_bound : float or None
        The best loss so far, and the proved lower bound on it. None is unknown.
    maximised_from : float or None
        Set if a custom objective is maximised. Its value is this less the loss.
    """

    seconds: float
    stage: str
    loss: float | None
    loss_bound: float | None
    maximised_from: float | None = None

    @property
    def gap(self) -> float | None:
        """The relative gap at this point, as in `Result.gap`."""
        return relative_gap(self.loss, self.loss_bound, self.maximised_from)

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, but=["maximised_from"])


@dataclass(frozen=True)
class Stage:
    """A heuristic's `boxes`, their `objective` and `loss` as the solver would count them, and its `seconds`.

    `meets_requirements` covers any custom constraints too.
    """

    boxes: Boxes
    objective: float
    loss: float
    seconds: float
    meets_requirements: bool = True

    def to_dict(self) -> dict[str, Any]:
        size = {"n_boxes": self.boxes.n_boxes, "n_conditions": self.boxes.n_conditions}
        return plain_fields(self, but=["boxes"]) | size


@dataclass(frozen=True)
class SolverReport(Migrated):
    """What the solver said about its own run. None is unknown.

    Attributes
    ----------
    version : str or None
        The solver's version.
    stopped_by : str
        "proof", "gap", "time_limit", "interrupt", "solver_limit" or "failure"; "work_limit", under a time
        limit of "auto"; or "finished", for a heuristic alone that ran to its end.
    start : str
        What became of the warm start: "none", "accepted", "cutoff" (only its loss was used), "rejected",
        "sent" (the solver did not say) or "unused".
    nodes, variables, constraints, nonzeros : int or None
        The number of branch-and-bound nodes, and the size of the MILP.
    message : str or None
        What happened, after a failure or a solver's limit.
    lp_bound : float or None
        The bound on the loss from the LP relaxation, if `solve` was asked for it.
    root_bound : float or None
        The solver's bound on the loss before it branched, with its presolve and cuts.
    """

    version: str | None = None
    stopped_by: str = StopReason.TIME_LIMIT
    start: str = "none"
    nodes: int | None = None
    variables: int | None = None
    constraints: int | None = None
    nonzeros: int | None = None
    message: str | None = None
    lp_bound: float | None = None
    root_bound: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "stopped_by", str(self.stopped_by))


@dataclass(frozen=True, repr=False)
class Result(Migrated):
    """The model that `solve` found, and how good it is proved to be.

    Attributes
    ----------
    status : Status
        Whether the model is proved optimal, only feasible, or absent.
    boxes : Boxes or None
        The best model found.
    objective, loss : float or None
        Computed again from `boxes`, never taken from the solver.
    bound, loss_bound : float or None
        A proved upper bound on the objective, and the same as a lower bound on the loss. None is unknown.
    tolerance : float
        "optimal" means that no model's loss is lower by more than this.
    max_boxes : int
        The bounds hold for models with at most this many boxes.
    score : Score or None
        The model's counts, recall and precision on the training rows.
    box_counts : tuple of Counts
        The counts of each box alone.
    solver, formulation : str
        What ran. The formulation is None if there was no MILP.
    solver_report : SolverReport
        Why the solver stopped, and what else it said of its run.
    seconds, solver_seconds : float
        The time of the whole solve, and of the solver alone, without the start or building the model.
    fast_boxes, polished : Stage or None
        The models of the heuristics that ran.
    trajectory : tuple of Progress
        The best loss and the bound over time.
    notes : tuple of str
        Sentences about choices that were made, and anything that went wrong.
    custom_objective : bool
        Whether the losses and bounds are a custom formulation's own. `score` then has the plain loss.
    maximised : bool
        Whether that objective is maximised. Its value is then `objective`, and `gap` is a share of it.
    extensions : tuple of str
        The names of the functions that `extend` gave.
    constrained : bool
        Whether a custom model is known to rule out boxes that the problem allows.
    has_requirements, is_weighted : bool
        Whether the problem had requirements, and row weights.
    was_interrupted : bool
        Whether Ctrl-C ended the search.
    rounding_cost : float or None
        What rounding the thresholds added to the loss, if `digits` asked for that.
    proved_conditions : int or None
        No model with this many conditions or fewer, within `max_boxes`, has a lower loss. For an optimal
        result it is `max_conditions`, or else as many as the boxes can hold. None if nothing is proved.
    next_proof_seconds : float or None
        A prediction of how long the search would need to prove that for one more condition.
    stricter : dict
        The `min_precision`, `min_recall` or `max_flagged`, as shares, that an analyst's fit asked of the
        training rows so that the user's own hold on new rows. The status and the bound refer to these.
    max_tiers : int or None
        How many tiers were asked for.
    proved_by_tier : tuple of int
        For each of any tiers: with those above it kept, no rules with this many conditions or fewer catch
        more positives without more false alarms.

    Examples
    --------
    >>> from boxopt import Problem, solve
    >>> problem = Problem([[1], [2], [3], [4], [5], [6]], [0, 0, 0, 1, 0, 1], condition_cost=0.25)
    >>> result = solve(problem, boxes=1)
    >>> result
    Result(status='optimal', objective=3.25, loss=0.75, gap=0, boxes=Boxes(['x0 ≥ 4']))
    >>> result.score.recall, result.loss_bound
    (1.0, 0.75)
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
    rounding_cost: float | None = None
    maximised: bool = False
    extensions: tuple[str, ...] = ()
    proved_conditions: int | None = None
    next_proof_seconds: float | None = None
    constrained: bool = False
    stricter: dict[str, float] = field(default_factory=dict, hash=False)
    proved_by_tier: tuple[int, ...] = ()
    max_tiers: int | None = None

    @property
    def gap(self) -> float | None:
        """(bound − objective) / loss: the share of the loss that a better model might save, or None.

        Under a custom objective that is maximised, it is (bound − objective) / objective.
        """
        if self.maximised and self.objective is not None and self.bound is not None:
            return relative_gap(-self.objective, -self.bound)
        return relative_gap(self.loss, self.loss_bound)

    def to_dict(self) -> dict[str, Any]:
        """What ``boxopt solve --json`` prints. An unknown figure is None, never NaN or infinity."""
        boxes, unlisted = self.boxes, ("boxes", "score", "has_requirements", "is_weighted", "was_interrupted")
        return plain_fields(self, but=unlisted) | {
            "status": self.status.value,
            "gap": self.gap,
            "n_boxes": boxes and boxes.n_boxes,
            "n_conditions": boxes and boxes.n_conditions,
            "cautions": boxes and list(boxes.cautions),
            "rules": boxes and boxes.rules(),
            "training": as_plain(self.score),
            "model": as_plain(boxes),
        }

    def __repr__(self) -> str:
        figures = {"objective": self.objective, "loss": self.loss, "gap": self.gap}
        shown = [f"{name}={value if value is None else f'{value:.6g}'}" for name, value in figures.items()]
        return f"Result(status={self.status.value!r}, {', '.join(shown)}, boxes={self.boxes!r})"

    def __str__(self) -> str:
        from boxopt.output.document import to_text
        from boxopt.output.results import describe_result

        return to_text(describe_result(self))

    def _repr_html_(self) -> str:
        from boxopt.output.document import to_notebook
        from boxopt.output.results import describe_result

        return to_notebook(describe_result(self))


def plain_fields(record: Any, but: Container[str] = ()) -> dict[str, Any]:
    """The public fields of a dataclass, as JSON has them."""
    names = (each.name for each in fields(record) if each.repr and each.name not in but)
    return {name: as_plain(getattr(record, name)) for name in names}


def as_plain(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if is_dataclass(value):
        return plain_fields(value)
    if isinstance(value, tuple):
        return value._asdict() if hasattr(value, "_asdict") else list(map(as_plain, value))
    return dict(value) if isinstance(value, dict) else value
