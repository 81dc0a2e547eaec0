"""The parts of a record that reports read, with their types. Other keys are allowed and are not checked.

msgspec checks records against these classes. Their fields, in order, are also the columns of ``runs.csv``.
A field with a default may be absent.
"""

import sys
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Number = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Whole = Annotated[float, Meta(gt=-(2.0**63), lt=2.0**63, multiple_of=1)]


class Data(Struct):
    name: str
    source: str
    fingerprint: str
    rows: Whole
    features: Whole
    positives: Whole


class Settings(Struct, kw_only=True):
    method: str
    boxes: Number | str | None = None
    negative_weight: Number | str
    box_cost: Number | None = None
    condition_cost: Number | str | None = None
    condition_types: str | None = None
    min_recall: Number | None = None
    min_precision: Number | None = None
    max_false_alarms: Number | None = None
    max_conditions: Whole | None = None
    max_flagged: Number | None = None
    solver: str | None = None
    formulation: str | None = None
    arguments: dict[str, Any] | None = None
    extend: str | None = None
    warm_start: str | None = None
    options: dict[str, Any] | None = None
    gap: Number | None = None
    time_limit: Number
    threads: Whole | None = None
    seed: Whole
    inner_folds: Whole | None = None
    folds: Whole | None = None
    fold: Whole | None = None
    split_seed: Whole | None = None


class Counts(Struct):
    true_positives: Number
    false_positives: Number
    false_negatives: Number
    true_negatives: Number
    recall: Number | None
    precision: Number | None
    balanced_accuracy: Number | None


class SolverReport(Struct):
    version: str | None
    stopped_by: str | None
    start: str | None
    nodes: Whole | None
    variables: Whole | None
    constraints: Whole | None
    nonzeros: Whole | None
    message: str | None = None
    lp_bound: Number | None = None
    root_bound: Number | None = None


class Start(Struct):
    loss: Number | None


class Point(Struct):
    seconds: Number
    stage: str
    loss: Number | None
    loss_bound: Number | None


class Solve(Struct):
    status: str
    loss_bound: Number | None
    bound: Number | None
    gap: Number | None
    tolerance: Number
    custom_objective: bool
    solver: str | None
    seconds: Number
    solver_seconds: Number | None
    solver_report: SolverReport
    fast_boxes: Start | None
    polished: Start | None
    trajectory: list[Point]
    formulation: str | None = None
    constrained: bool | None = None


class Environment(Struct):
    processor: str
    system: str
    cores: Number
    memory_gib: Number | None
    versions: dict[str, Any]


class Run(Struct):
    key: str
    data: Data
    settings: Settings
    files: Any
    outcome: Literal["done", "failed", "skipped"]
    reason: str | None
    seconds: Number | None
    loss: Number | None
    objective: Number | None
    max_boxes: Whole | None
    n_boxes: Whole | None
    n_conditions: Whole | None
    meets_requirements: bool | None
    training: Counts | None
    test: Counts | None
    model: dict[str, Any] | None
    solve: Solve | None
    notes: list[str]
    environment: Environment | None
    finished: Any

    def __post_init__(self) -> None:
        required = "seconds" if self.outcome == "done" else "reason"
        if getattr(self, required) is None:
            raise ValueError(f"its outcome is {self.outcome}, but it gives no {required}")
