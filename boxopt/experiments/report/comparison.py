"""The report of `compare`: a row for each record, two tables, and the findings in a few sentences."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from boxopt.boxes import Boxes
from boxopt.experiments.records import Outcome, Record
from boxopt.experiments.report import cells
from boxopt.experiments.report.runs import MILP_SIZES, judged, on_its_own_clock, tabulate
from boxopt.experiments.spec import HEURISTICS, Settings
from boxopt.experiments.statistics import Trajectory, distance, primal_integral, time_to_best, time_to_first
from boxopt.output.csv_file import csv_of_frame
from boxopt.output.document import Block, Items, Table, Text
from boxopt.output.wording import solver_name
from boxopt.problem import Problem
from boxopt.runtime import text as numbers
from boxopt.runtime.states import Phase, Status, StopReason
from boxopt.runtime.text import printable

INTERRUPTED = "the comparison was interrupted"

_NOT_ALLOWED = "not_allowed"
_TITLES = {"fast": "Fast Boxes", "polished": "Polished start"}
_HEURISTIC_NAMES = {"fast": "Fast Boxes", "polished": "the polished start"}
_START_STAGES = (Phase.FAST_BOXES, Phase.POLISHING, Phase.SEEKING_START, Phase.BUILDING)
_DTYPES = {"float | None": "float64", "int | None": "Int64"}
_STATUSES = {"no_solution": "no model", "not_allowed": "not allowed"}
_TIMES = {
    "First": "time_to_first",
    "Best": "time_to_best",
    "Proof": "time_to_proof",
    "Integral": "primal_integral",
}
_NARROW_TERMINAL = 80
_LEGEND = (
    "A run is named by its solver, formulation and start. Bound: no objective can be higher. "
    "Gap: (bound − objective) / loss. Distance: (loss − proved optimum) / loss.",
    "LP bound: the least loss in the LP relaxation. LP gap, Root gap: (best loss − bound) / best loss, for "
    "that bound and for the solver's before it branched.",
    "First, Best, Proof: the time to a run's first model, to its best, and to its proof. A run's clock "
    "covers making its own start, building the model and solving; not reading the table, compiling, "
    "choosing the number of boxes or finding the LP bound.",
)
# Smaller differences than these come and go between two runs with the same settings.
_MIN_TIME_RATIO = 1.25
_MIN_TIME_DIFFERENCE = 0.25
_MIN_GAP_DIFFERENCE = 0.05
_HELPED, _HURT, _UNCLEAR = "helped", "hurt", "made no clear difference"


@dataclass(frozen=True, kw_only=True)
class Row:
    """The columns that `compare` returns, in order."""

    name: str
    status: str
    objective: float | None = None
    loss: float | None = None
    bound: float | None = None
    loss_bound: float | None = None
    gap: float | None = None
    distance: float | None = None
    nodes: int | None = None
    time_to_first: float | None = None
    time_to_best: float | None = None
    time_to_proof: float | None = None
    primal_integral: float | None = None
    seconds: float | None = None
    solver_seconds: float | None = None
    method: str
    solver: str | None = None
    formulation: str | None = None
    warm_start: str | None = None
    start: str | None = None
    start_loss: float | None = None
    stopped_by: str | None = None
    n_boxes: int | None = None
    n_conditions: int | None = None
    group: str | None = None
    optimal_loss: float | None = None
    best_loss: float | None = None
    reason: str | None = None
    max_boxes: int | None = None
    variables: int | None = None
    constraints: int | None = None
    nonzeros: int | None = None
    lp_bound: float | None = None
    root_bound: float | None = None
    lp_gap: float | None = None
    root_gap: float | None = None
    notes: list[str] = field(default_factory=list)
    trajectory: Trajectory = field(default_factory=list)
    model: Boxes | None = None

    @property
    def has_run(self) -> bool:
        return self.status not in (Outcome.SKIPPED, Outcome.FAILED)

    @property
    def allowed_loss(self) -> float | None:
        return None if self.status == _NOT_ALLOWED else self.loss


@dataclass(frozen=True)
class Group:
    """Rows about the same problem: the plain one, or that of one custom `formulation`."""

    formulation: str | None
    rows: tuple[Row, ...]
    tolerance: float
    horizon: float

    @property
    def best_loss(self) -> float | None:
        return self.rows[0].best_loss

    @property
    def optimum(self) -> float | None:
        return self.rows[0].optimal_loss

    @property
    def loss_bound(self) -> float | None:
        return max((row.loss_bound for row in self.rows if row.loss_bound is not None), default=None)

    @property
    def decimals(self) -> int:
        """Enough to tell the losses apart, and the best loss from an open bound."""
        is_open = self.optimum is None
        return numbers.decimals_for([*(row.loss for row in self.rows), self.loss_bound if is_open else None])

    def amount(self, loss: float | None) -> str:
        return numbers.amount(loss, self.decimals)

    def heuristic(self, method: str) -> Row:
        return next(row for row in self.rows if row.method == method)


@dataclass(frozen=True)
class Comparison:
    """All the rows, by group. The plain problem's group comes first. `notes` are on reading the table."""

    groups: tuple[Group, ...]
    max_boxes: int
    time_limit: float | None
    is_interrupted: bool
    notes: tuple[str, ...] = ()

    @staticmethod
    def of(
        records: Sequence[Record], problem: Problem, custom: Sequence[str], is_interrupted: bool
    ) -> Comparison:
        records = list(map(on_its_own_clock, records))
        runs = tabulate(records)
        labels = runs["formulation"].where(runs["formulation"].isin(custom), "")
        n_boxes, limit = (records[0]["settings"][name] for name in ("boxes", "time_limit"))
        horizon = limit or max(record["seconds"] or 0.0 for record in records)
        groups = []
        for label, group in judged(runs, labels == "", labels).groupby("objective_of", sort=False):
            verdicts = group.to_dict("records")
            _start_polishing_from_fast_boxes(verdicts[0], verdicts[1])
            rows = tuple(
                _row(records[at], verdict, problem, horizon)
                for at, verdict in zip(group.index, verdicts, strict=True)
            )
            groups.append(Group(str(label) or None, rows, group["tolerance"].fillna(0).max(), horizon))
        return Comparison(tuple(groups), n_boxes, limit, is_interrupted)

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group.rows]

    def findings(self) -> list[str]:
        sentences = [each for group in self.groups for each in _group_findings(group, self.max_boxes)]
        if any(_pairs(group, start) for group in self.groups for start in HEURISTICS):
            sentences.append("This is one run of each with one seed; another seed can change the order.")
        if self.is_interrupted:
            sentences.append("Interrupted: these are the rows so far.")
        return sentences

    def blocks(self) -> list[Block]:
        return [
            *(table for group in self.groups for table in _tables(group, self.max_boxes)),
            *(Text(paragraph, tone="aside") for paragraph in _LEGEND),
            Items("Findings", tuple(self.findings())),
        ]

    def to_frame(self) -> pd.DataFrame:
        # A column's type does not depend on whether any row knows its figure.
        dtypes = {name: _DTYPES[kind] for name, kind in Row.__annotations__.items() if kind in _DTYPES}
        frame = pd.DataFrame(map(vars, self.rows)).astype(dtypes)
        frame.attrs.update(self._summary())
        return frame

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        rows = [
            vars(row) | {"model": None if row.model is None else row.model.to_dict()} for row in self.rows
        ]
        return {"rows": rows, **self._summary()}

    def to_csv(self) -> str:
        return csv_of_frame(self.to_frame().drop(columns=["notes", "trajectory", "model"]))

    def _summary(self) -> dict[str, Any]:
        return {
            "max_boxes": self.max_boxes,
            "time_limit": self.time_limit,
            "interrupted": self.is_interrupted,
            "findings": self.findings(),
            "notes": list(self.notes),
        }


def run_name(settings: Settings) -> str:
    if "solver" not in settings:
        return _TITLES[settings["method"]]
    if "formulation" not in settings:
        return f"Native {settings['warm_start']}"
    return f"{solver_name(settings['solver'])} {settings['formulation']} {settings['warm_start']}"


def _start_polishing_from_fast_boxes(fast: Mapping[Hashable, Any], polished: dict[Hashable, Any]) -> None:
    """Polishing has Fast Boxes' model in hand, as a solver has its start."""
    if fast["loss"] >= polished["loss"] and fast["seconds"] <= polished["seconds"]:
        polished["trajectory"] = fast["trajectory"] + polished["trajectory"]


def _row(record: Record, verdict: Mapping[Hashable, Any], problem: Problem, horizon: float) -> Row:
    """`verdict` is the run's row of `judged`."""
    settings, trajectory = record["settings"], verdict["trajectory"]
    names = ("best_loss", "lp_bound", "root_bound", "lp_gap", "root_gap")
    figures: dict[str, Any] = {name: None if math.isnan(verdict[name]) else verdict[name] for name in names}
    best = figures["best_loss"]
    row = Row(
        name=run_name(settings),
        status=record["outcome"],
        **{name: settings.get(name) for name in ("method", "solver", "warm_start")},
        formulation=settings.get("formulation") if "solver" in settings else None,
        group=verdict["objective_of"] or None,
        optimal_loss=best if verdict["has_optimum"] else None,
        **figures,
        reason=record["reason"],
        max_boxes=settings["boxes"],
    )
    if record["outcome"] != Outcome.DONE:
        return row
    row = replace(
        row,
        **{
            name: record[name]
            for name in ("objective", "loss", "seconds", "n_boxes", "n_conditions", "notes")
        },
        time_to_first=time_to_first(trajectory),
        time_to_best=time_to_best(trajectory, record["solve"]["tolerance"] if record["solve"] else 0.0),
        trajectory=trajectory,
        model=record["model"] and Boxes.from_dict(record["model"]),
    )
    row = _with_solve(row, record["solve"]) if record["solve"] else _with_heuristic(row, record, problem)
    if verdict["is_refuted"]:
        row = _without_proof(row)
    if row.allowed_loss is not None and row.optimal_loss is not None:
        share = 0.0 if verdict["is_optimum"] else distance(row.allowed_loss, row.optimal_loss)
        row = replace(row, distance=share if math.isfinite(share) else None)
    # An interrupted run might have done better by the horizon.
    if best is not None and row.has_run and row.stopped_by != StopReason.INTERRUPT:
        row = replace(row, primal_integral=primal_integral(trajectory, best, horizon))
    return row


def _with_heuristic(row: Row, record: Record, problem: Problem) -> Row:
    row = replace(row, status=Status.FEASIBLE.value, reason=" ".join(row.notes) or None)
    if record.get("interrupted"):
        row = replace(row, stopped_by=StopReason.INTERRUPT.value, reason=INTERRUPTED)
    if row.model is None:
        return replace(row, status=Outcome.SKIPPED.value)
    if record["meets_requirements"]:
        return row
    broken = "; ".join(problem.broken_requirements(row.model))
    reason = f"it breaks a requirement: {broken}" if broken else f"it breaks a constraint of {row.group}"
    return replace(row, status=_NOT_ALLOWED, reason=reason)


def _with_solve(row: Row, solve: Record) -> Row:
    report = solve["solver_report"]
    before_solving = [point["loss"] for point in row.trajectory if point["stage"] in _START_STAGES]
    row = replace(
        row,
        **{name: solve[name] for name in ("status", "bound", "loss_bound", "gap", "solver_seconds")},
        **{name: report.get(name) for name in ("nodes", "start", "stopped_by", *MILP_SIZES)},
        start_loss=before_solving[-1] if before_solving else None,
    )
    return replace(
        row, time_to_proof=_time_to_proof(row, solve["tolerance"]), reason=_caveat(row, report.get("message"))
    )


def _without_proof(row: Row) -> Row:
    return replace(
        row,
        status=(Status.NO_SOLUTION if row.loss is None else Status.FEASIBLE).value,
        bound=None,
        loss_bound=None,
        gap=None,
        time_to_proof=None,
        stopped_by=StopReason.FAILURE.value,
        reason=f"its proof was rejected, as another row has a model with a loss of {row.best_loss:.8g}",
        trajectory=[{**point, "loss_bound": None} for point in row.trajectory],
    )


def _time_to_proof(row: Row, tolerance: float) -> float | None:
    if row.status != Status.OPTIMAL:
        return row.seconds if row.status == Status.INFEASIBLE else None
    # A proof is of the final model, so both figures must have reached its loss.
    closed = (
        point["seconds"]
        for point in row.trajectory
        if point["loss"] is not None and point["loss_bound"] is not None
        if max(point["loss"] - row.loss, row.loss - point["loss_bound"]) <= tolerance
    )
    return next(closed, row.seconds)


def _caveat(row: Row, message: str | None) -> str | None:
    """What the figures would hide, such as that the solver had no part in them."""
    if row.stopped_by == StopReason.INTERRUPT:
        return INTERRUPTED
    if row.stopped_by in (StopReason.FAILURE, StopReason.SOLVER_LIMIT):
        return message or "the solver stopped early"
    if not _has_stage(row.trajectory, Phase.SOLVING):
        if row.status == Status.OPTIMAL:
            return "the solver was not needed, as no model could beat the first"
        is_late = row.stopped_by == StopReason.TIME_LIMIT
        return "the time ran out before the solver could start" if is_late else None
    if row.status == Status.FEASIBLE and row.n_boxes == 0:
        return "nothing better than the empty model was found"
    if _has_stage(row.trajectory, Phase.SEEKING_START):
        return "the start was not allowed, so the run looked for another"
    if row.stopped_by == StopReason.GAP and row.status == Status.FEASIBLE:
        return "it stopped at the gap that was asked for"
    return None


def _has_stage(trajectory: Trajectory, stage: Phase) -> bool:
    return any(point["stage"] == stage for point in trajectory)


def _tables(group: Group, max_boxes: int) -> list[Table]:
    """How good each row's model is, how soon it came, and how large and tight each MILP is."""
    rows, ran = group.rows, [row for row in group.rows if row.has_run]
    title = f"Models with at most {numbers.counted(max_boxes, 'box', 'boxes')}"
    if group.formulation is not None:
        title += f", by the objective and constraints of {group.formulation}"
    quality = {
        "Status": [_STATUSES.get(row.status, row.status) for row in rows],
        "Loss": [group.amount(row.loss) for row in rows],
        "Objective": [group.amount(row.objective) for row in rows],
        "Bound": [group.amount(row.bound) for row in rows],
        "Gap": [cells.percent(row.gap) for row in rows],
        "Distance": [cells.percent(row.distance) for row in rows],
    }
    effort = {
        "": [_short_name(group, row) for row in ran],
        "Nodes": [cells.whole(row.nodes) for row in ran],
        **{name: [numbers.seconds(getattr(row, key)) for row in ran] for name, key in _TIMES.items()},
    }
    names = {"": [_short_name(group, row) for row in rows]}
    tables = cells.split_wide_table(title, names, quality, _reasons(group), _NARROW_TERMINAL)
    tables += [cells.make_table("Effort", effort, _integral_note(group))] if ran else []
    if milps := [row for row in rows if row.variables]:
        sizes = {name.title(): [cells.whole(getattr(row, name)) for row in milps] for name in MILP_SIZES}
        strength = {
            "LP bound": [group.amount(row.lp_bound) for row in milps],
            "LP gap": [cells.percent(row.lp_gap) for row in milps],
            "Root gap": [cells.percent(row.root_gap) for row in milps],
        }
        names = {"": [_short_name(group, row) for row in milps]}
        tables += [
            cells.make_table("MILP size", names | sizes),
            cells.make_table("MILP strength", names | strength),
        ]
    return tables


def _short_name(group: Group, row: Row) -> str:
    """A custom formulation is named once, in the title."""
    return row.name.replace(f" {group.formulation} ", " ", 1) if group.formulation else row.name


def _reasons(group: Group) -> list[str]:
    names = defaultdict(list)
    for row in group.rows:
        if row.reason is not None:
            names[row.reason].append(_short_name(group, row))
    return [f"{', '.join(rows)}: {reason.removesuffix('.')}." for reason, rows in names.items()]


def _integral_note(group: Group) -> list[str]:
    if group.best_loss is None:
        return []
    target = "the proved optimum"
    if group.optimum is None:
        target = f"the best loss found ({group.amount(group.best_loss)}, not proved optimal)"
    return [f"Integral: the distance from {target}, summed over {group.horizon:.10g} s; 100% with no model."]


def _group_findings(group: Group, max_boxes: int) -> list[str]:
    sentences = [_optimum(group, max_boxes), _heuristics(group), _milp_gain(group), *_starts(group)]
    prefix = "" if group.formulation is None else f"{printable(group.formulation)}: "
    return [prefix + sentence for sentence in sentences if sentence]


def _optimum(group: Group, max_boxes: int) -> str:
    size = f"with at most {numbers.counted(max_boxes, 'box', 'boxes')}"
    if proofs := [row for row in group.rows if row.time_to_proof is not None]:
        first = min(proofs, key=lambda row: row.time_to_proof or 0.0)
        proof = f"the quickest proof took {numbers.seconds(first.time_to_proof)} ({printable(first.name)})"
        if group.optimum is None:
            return f"No model {size} is allowed; {proof}."
        return f"The optimum {size} is a loss of {group.amount(group.optimum)}; {proof}."
    if group.best_loss is None:
        return f"No allowed model {size} was found, and none is ruled out."
    known = f"The best loss found is {group.amount(group.best_loss)}"
    if group.loss_bound:
        known += f", and none can be below {numbers.amount_at_least(group.loss_bound, group.decimals)}"
    return f"No run proved the optimum {size}, so distances are unknown. {known}."


def _heuristics(group: Group) -> str | None:
    parts = []
    for method, name in _HEURISTIC_NAMES.items():
        row = group.heuristic(method)
        if row.status == _NOT_ALLOWED:
            parts.append(f"{name} gives a model that is not allowed")
        elif (share := row.distance) is not None:
            parts.append(f"{name} is {f'{numbers.percent(share)} from the optimum' if share else 'optimal'}")
    sentence = ", and ".join(parts)
    return f"{sentence[0].upper()}{sentence[1:]}." if parts else None


def _milp_gain(group: Group) -> str | None:
    """What the MILP runs gained over the heuristics. A run gets no credit for its own start."""
    runs = [row for row in group.rows if row.formulation and row.has_run]
    if not runs or group.best_loss is None:
        return None
    loss = min((row.loss for row in runs if row.loss is not None), default=None)
    if loss is None:
        return "No MILP run found a model."
    savings = [
        _saving(group, loss, heuristic_loss, name)
        for method, name in _HEURISTIC_NAMES.items()
        if (heuristic_loss := group.heuristic(method).allowed_loss) is not None
    ]
    found = f"The best MILP run has a loss of {group.amount(loss)}"
    sentences = [f"{found}: {' and '.join(savings)}." if savings else f"{found}."]
    best = [row for row in runs if row.loss is not None and row.loss <= loss + group.tolerance]
    if not any(_has_beaten_start(group, row) for row in best):
        start = min((row.start_loss for row in best if row.start_loss is not None), default=None)
        if start is None:
            sentences.append("That is the empty model.")
        elif start <= loss + group.tolerance:
            sentences.append("That model was its start.")
        else:
            sentences.append("That model is its start with the faces tidied; the solver found none better.")
    return " ".join(sentences)


def _has_beaten_start(group: Group, row: Row) -> bool:
    """Whether the solver itself found a better model. Finishing can lower a start's loss without it."""
    to_beat = math.inf if row.start_loss is None else row.start_loss - group.tolerance
    found = (point["loss"] for point in row.trajectory if point["stage"] == Phase.SOLVING)
    return any(loss is not None and loss < to_beat for loss in found)


def _saving(group: Group, loss: float, heuristic_loss: float, name: str) -> str:
    if abs(heuristic_loss - loss) <= group.tolerance:
        return f"the same as {name}"
    if loss > heuristic_loss:
        return f"{group.amount(loss - heuristic_loss)} more than {name}"
    share = f" ({numbers.percent((heuristic_loss - loss) / heuristic_loss)})" if loss >= 0 else ""
    return f"{group.amount(heuristic_loss - loss)}{share} less than {name}"


def _starts(group: Group) -> Iterator[str]:
    for start in HEURISTICS:
        pairs = _pairs(group, start)
        verdicts = [_verdict(group, warm, cold) for warm, cold in pairs]
        subject = f"the {start} start"
        if any(_has_stage(warm.trajectory, Phase.SEEKING_START) for warm, _ in pairs):
            subject += " (or the allowed model found in its place)"
        if len(pairs) == 1:
            (verdict, evidence), (warm, _) = verdicts[0], pairs[0]
            solver = solver_name(warm.solver or "")
            if len({row.formulation for row in group.rows} - {None}) > 1 and warm.formulation:
                solver += f" on {printable(warm.formulation)}"
            yield f"For {solver}, {subject} {verdict}: {evidence} with none."
        elif pairs:
            counts = Counter(verdict for verdict, _ in verdicts)
            tally = [
                f"{verdict} in {counts[verdict]}" for verdict in (_HELPED, _HURT, _UNCLEAR) if counts[verdict]
            ]
            outcomes = " and ".join(filter(None, [", ".join(tally[:-1]), tally[-1]]))
            yield f"Of {len(pairs)} pairs of runs with and without it, {subject} {outcomes}."


def _pairs(group: Group, start: str) -> list[tuple[Row, Row]]:
    """Runs that differ only in having this start or none, and of which neither was cut short."""
    ended = {
        (row.solver, row.formulation, row.warm_start): row
        for row in group.rows
        if row.solver and row.has_run and row.stopped_by not in (StopReason.INTERRUPT, StopReason.FAILURE)
    }
    return [
        (row, ended[solver, formulation, "none"])
        for (solver, formulation, warm_start), row in ended.items()
        if warm_start == start and row.start_loss is not None and (solver, formulation, "none") in ended
    ]


def _verdict(group: Group, warm: Row, cold: Row) -> tuple[str, str]:
    """Whether the start helped, and the evidence. Proofs decide first, then losses, then gaps."""
    with_start, without = warm.time_to_proof, cold.time_to_proof
    if with_start is not None and without is not None:
        return _by_time("a proof", with_start, without)
    if with_start is not None:
        return _HELPED, f"a proof in {numbers.seconds(with_start)}, against no proof"
    if without is not None:
        return _HURT, f"no proof, against one in {numbers.seconds(without)}"
    if warm.loss is None or cold.loss is None:
        return _HELPED, f"a loss of {group.amount(warm.loss)}, against no model"
    if warm.stopped_by == cold.stopped_by == StopReason.GAP:
        return _by_time("the gap asked for", warm.seconds or 0.0, cold.seconds or 0.0)
    if abs(warm.loss - cold.loss) > group.tolerance:
        evidence = f"a loss of {group.amount(warm.loss)}, against {group.amount(cold.loss)}"
        return _HELPED if warm.loss < cold.loss else _HURT, evidence
    narrowing = 0.0 if warm.gap is None or cold.gap is None else cold.gap - warm.gap
    verdict = _UNCLEAR if abs(narrowing) < _MIN_GAP_DIFFERENCE else _HELPED if narrowing > 0 else _HURT
    return (
        verdict,
        f"the same loss and a gap of {numbers.percent(warm.gap)}, against {numbers.percent(cold.gap)}",
    )


def _by_time(goal: str, with_start: float, without: float) -> tuple[str, str]:
    quicker, slower = sorted((with_start, without))
    is_clear = slower >= max(quicker * _MIN_TIME_RATIO, quicker + _MIN_TIME_DIFFERENCE)
    verdict = _UNCLEAR if not is_clear else _HELPED if with_start < without else _HURT
    return verdict, f"{goal} in {numbers.seconds(with_start)}, against {numbers.seconds(without)}"
