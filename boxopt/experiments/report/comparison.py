"""The report of `compare`: a row for each record, its tables, and the findings in a few sentences."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import pandas as pd

from boxopt.boxes import Boxes
from boxopt.experiments.records import Record, runs_frame
from boxopt.experiments.report import cells
from boxopt.experiments.report.runs import MILP_SIZES, judged, on_its_own_clock, tabulate
from boxopt.experiments.spec import HEURISTICS, Settings
from boxopt.experiments.statistics import distance, primal_integral, time_to_best, time_to_first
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
_PHRASES = {"fast": "Fast Boxes", "polished": "the polished start"}
_START_STAGES = (Phase.FAST_BOXES, Phase.POLISHING, Phase.SEEKING_START, Phase.BUILDING)
_STATUSES = {"no_solution": "no model", "not_allowed": "not allowed"}
_TIMES = ("time_to_first", "time_to_best", "time_to_proof", "primal_integral")
_HEADERS = dict(zip(_TIMES, ("First", "Best", "Proof", "Integral"), strict=True))
_HEADERS |= {"label": "", "lp_bound": "LP bound", "lp_gap": "LP gap", "root_gap": "Root gap"}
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

_COLUMNS = [
    *("name", "status", "objective", "loss", "bound", "loss_bound", "gap", "distance", "nodes"),
    *("time_to_first", "time_to_best", "time_to_proof", "primal_integral", "seconds", "solver_seconds"),
    *("method", "solver", "formulation", "warm_start", "start", "start_loss", "stopped_by"),
    *("n_boxes", "n_conditions", "group", "optimal_loss", "best_loss", "reason", "max_boxes"),
    *(*MILP_SIZES, "lp_bound", "root_bound", "lp_gap", "root_gap", "notes", "trajectory", "model"),
]
_JUDGED = ("best_loss", "lp_bound", "root_bound", "lp_gap", "root_gap")
_DERIVED = ("optimal_loss", "start_loss", "distance", "time_to_proof", "primal_integral")


class Row(SimpleNamespace):
    """A run's row of `runs_frame`, with the further columns that `compare` returns. Unknowns are None."""

    @property
    def has_run(self) -> bool:
        return self.status not in ("skipped", "failed")

    @property
    def allowed_loss(self) -> float | None:
        return None if self.status == _NOT_ALLOWED else self.loss

    @property
    def label(self) -> str:
        """The name in a table, whose title has any custom formulation."""
        return self.name.replace(f" {self.group} ", " ", 1) if self.group else self.name

    def losses_in(self, *stages: Phase) -> list[float | None]:
        return [point["loss"] for point in self.trajectory if point["stage"] in stages]


@dataclass(frozen=True)
class Group:
    """Rows about the same problem: the plain one, or that of one custom `formulation`."""

    formulation: str | None
    rows: tuple[Row, ...]
    tolerance: float
    best_loss: float | None
    optimum: float | None

    @property
    def heuristics(self) -> tuple[Row, ...]:
        return self.rows[: len(HEURISTICS)]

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


@dataclass(frozen=True)
class Comparison:
    """All the rows, by group. The plain problem's group comes first. `notes` are on reading the table."""

    groups: tuple[Group, ...]
    max_boxes: int
    time_limit: float | None
    horizon: float
    is_interrupted: bool
    notes: tuple[str, ...] = ()

    @staticmethod
    def of(
        records: Sequence[Record], problem: Problem, custom: Sequence[str], is_interrupted: bool
    ) -> Comparison:
        frame = runs_frame(map(on_its_own_clock, records))
        figures = frame.astype(object).where(frame.notna(), None).to_dict("records")
        labels = frame["formulation"].where(frame["formulation"].isin(custom), "")
        n_boxes, limit = figures[0]["boxes"], records[0]["settings"]["time_limit"]
        horizon, groups = limit or frame["seconds"].fillna(0).max(), []
        for _, runs in judged(tabulate(records), labels == "", labels).groupby("objective_of", sort=False):
            verdicts = runs.to_dict("index")
            fast, polished, *_ = verdicts.values()
            # Polishing has Fast Boxes' model in hand, as a solver has its start.
            if fast["loss"] >= polished["loss"] and fast["seconds"] <= polished["seconds"]:
                polished["trajectory"] = fast["trajectory"] + polished["trajectory"]
            rows = tuple(_row(figures[at], records[at], verdicts[at], problem, horizon) for at in runs.index)
            tolerance = runs["tolerance"].fillna(0).max()
            groups.append(Group(rows[0].group, rows, tolerance, rows[0].best_loss, rows[0].optimal_loss))
        return Comparison(tuple(groups), n_boxes, limit, horizon, is_interrupted)

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group.rows]

    @property
    def size(self) -> str:
        return f"with at most {numbers.counted(self.max_boxes, 'box', 'boxes')}"

    def findings(self) -> list[str]:
        sentences = []
        for group in self.groups:
            prefix = f"{printable(group.formulation)}: " if group.formulation else ""
            found = [_optimum(group, self.size), _heuristics(group), _milp_gain(group), *_starts(group)]
            sentences += [prefix + sentence for sentence in found if sentence]
        if any(_pairs(group, start) for group in self.groups for start in HEURISTICS):
            sentences.append("This is one run of each with one seed; another seed can change the order.")
        if self.is_interrupted:
            sentences.append("Interrupted: these are the rows so far.")
        return sentences

    def blocks(self) -> list[Block]:
        return [
            *(table for group in self.groups for table in _tables(group, self.size, self.horizon)),
            *(Text(paragraph, tone="aside") for paragraph in _LEGEND),
            Items("Findings", tuple(self.findings())),
        ]

    def to_frame(self) -> pd.DataFrame:
        # A column's type does not depend on whether any row knows its figure.
        dtypes = {**runs_frame([]).select_dtypes("number").dtypes, **dict.fromkeys(_JUDGED + _DERIVED, float)}
        frame = pd.DataFrame(map(vars, self.rows)).astype(dtypes)[_COLUMNS]
        frame.attrs = {key: value for key, value in self.to_dict().items() if key != "rows"}
        return frame

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        rows = [{name: getattr(row, name) for name in _COLUMNS} for row in self.rows]
        for row in rows:
            row["model"] = None if row["model"] is None else row["model"].to_dict()
        return {
            "rows": rows,
            "max_boxes": self.max_boxes,
            "time_limit": self.time_limit,
            "interrupted": self.is_interrupted,
            "findings": self.findings(),
            "notes": list(self.notes),
        }

    def to_csv(self) -> str:
        return csv_of_frame(self.to_frame().drop(columns=["notes", "trajectory", "model"]))


def run_name(settings: Settings) -> str:
    if "solver" not in settings:
        return _TITLES[settings["method"]]
    if "formulation" not in settings:
        return f"Native {settings['warm_start']}"
    return f"{solver_name(settings['solver'])} {settings['formulation']} {settings['warm_start']}"


def _row(figures: Any, record: Record, verdict: Any, problem: Problem, horizon: float) -> Row:
    """`figures` is the run's row of `runs_frame`, and `verdict` its row of `judged`."""
    judgements = {name: None if math.isnan(verdict[name]) else verdict[name] for name in _JUDGED}
    row = Row(**figures | judgements | dict.fromkeys(_DERIVED))
    row.name, row.group = run_name(record["settings"]), verdict["objective_of"] or None
    row.max_boxes, row.status = row.boxes, row.status or row.outcome
    row.formulation = row.formulation if row.solver else None
    row.notes, row.trajectory = record["notes"], verdict["trajectory"]
    row.model = record["model"] and Boxes.from_dict(record["model"])
    row.optimal_loss = row.best_loss if verdict["has_optimum"] else None
    row.time_to_first = time_to_first(row.trajectory)
    row.time_to_best = time_to_best(row.trajectory, row.tolerance or 0.0)
    if record["solve"]:
        row.start_loss = [None, *row.losses_in(*_START_STAGES)][-1]
        row.time_to_proof = _time_to_proof(row)
        row.reason = _caveat(row, record["solve"]["solver_report"].get("message"))
    elif row.has_run:
        _judge_heuristic(row, problem, record.get("interrupted", False))
    if verdict["is_refuted"]:
        row.status = (Status.NO_SOLUTION if row.loss is None else Status.FEASIBLE).value
        row.bound = row.loss_bound = row.gap = row.time_to_proof = None
        row.stopped_by = StopReason.FAILURE.value
        row.reason = f"its proof was rejected, as another row has a model with a loss of {row.best_loss:.8g}"
        row.trajectory = [point | {"loss_bound": None} for point in row.trajectory]
    if row.allowed_loss is not None and row.optimal_loss is not None:
        share = 0.0 if verdict["is_optimum"] else distance(row.loss, row.optimal_loss)
        row.distance = share if math.isfinite(share) else None
    # An interrupted run might have done better by the horizon.
    if row.best_loss is not None and row.has_run and row.stopped_by != StopReason.INTERRUPT:
        row.primal_integral = primal_integral(row.trajectory, row.best_loss, horizon)
    return row


def _judge_heuristic(row: Row, problem: Problem, was_interrupted: bool) -> None:
    row.status, row.reason = Status.FEASIBLE.value, " ".join(row.notes) or None
    if was_interrupted:
        row.stopped_by, row.reason = StopReason.INTERRUPT.value, INTERRUPTED
    if row.model is None:
        row.status = "skipped"
    elif not row.meets_requirements:
        broken = "; ".join(problem.broken_requirements(row.model))
        what = f"a requirement: {broken}" if broken else f"a constraint of {row.group}"
        row.status, row.reason = _NOT_ALLOWED, f"it breaks {what}"


def _time_to_proof(row: Row) -> float | None:
    if row.status != Status.OPTIMAL:
        return row.seconds if row.status == Status.INFEASIBLE else None
    # A proof is of the final model, so both figures must have reached its loss.
    closed = (
        point["seconds"]
        for point in row.trajectory
        if point["loss"] is not None and point["loss_bound"] is not None
        if max(point["loss"] - row.loss, row.loss - point["loss_bound"]) <= row.tolerance
    )
    return next(closed, row.seconds)


def _caveat(row: Row, message: str | None) -> str | None:
    """What the figures would hide, such as that the solver had no part in them."""
    if row.stopped_by == StopReason.INTERRUPT:
        return INTERRUPTED
    if row.stopped_by in (StopReason.FAILURE, StopReason.SOLVER_LIMIT):
        return message or "the solver stopped early"
    if not row.losses_in(Phase.SOLVING):
        if row.status == Status.OPTIMAL:
            return "the solver was not needed, as no model could beat the first"
        is_late = row.stopped_by == StopReason.TIME_LIMIT
        return "the time ran out before the solver could start" if is_late else None
    if row.status == Status.FEASIBLE and row.n_boxes == 0:
        return "nothing better than the empty model was found"
    if row.losses_in(Phase.SEEKING_START):
        return "the start was not allowed, so the run looked for another"
    if row.stopped_by == StopReason.GAP and row.status == Status.FEASIBLE:
        return "it stopped at the gap that was asked for"
    return None


def _tables(group: Group, size: str, horizon: float) -> Iterator[Table]:
    """How good each row's model is, how soon it came, and how large and tight each MILP is."""

    def columns(rows: Sequence[Row], format_cell: Callable[[Any], str], *names: str) -> dict[str, list[str]]:
        return {
            _HEADERS.get(name, name.title()): [format_cell(getattr(row, name)) for row in rows]
            for name in names
        }

    rows, reasons = group.rows, defaultdict(list)
    for row in rows:
        reasons[row.reason].append(row.label)
    whose = f", by the objective and constraints of {group.formulation}" if group.formulation else ""
    yield from cells.split_wide_table(
        f"Models {size}{whose}",
        columns(rows, str, "label"),
        columns(rows, lambda status: _STATUSES.get(status, status), "status")
        | columns(rows, group.amount, "loss", "objective", "bound")
        | columns(rows, cells.percent, "gap", "distance"),
        *(f"{', '.join(names)}: {why.removesuffix('.')}." for why, names in reasons.items() if why),
        page=_NARROW_TERMINAL,
    )
    if ran := [row for row in rows if row.has_run]:
        times = columns(ran, numbers.seconds, *_TIMES)
        best = f"the best loss found ({group.amount(group.best_loss)}, not proved optimal)"
        target = best if group.optimum is None else "the proved optimum"
        note = f"Integral: the distance from {target}, summed over {horizon:.10g} s; 100% with no model."
        effort = columns(ran, str, "label") | columns(ran, cells.whole, "nodes") | times
        yield cells.make_table("Effort", effort, "" if group.best_loss is None else note)
    if milps := [row for row in rows if row.variables]:
        names, gaps = columns(milps, str, "label"), columns(milps, cells.percent, "lp_gap", "root_gap")
        yield cells.make_table("MILP size", names | columns(milps, cells.whole, *MILP_SIZES))
        yield cells.make_table("MILP strength", names | columns(milps, group.amount, "lp_bound") | gaps)


def _optimum(group: Group, size: str) -> str:
    if proofs := [row for row in group.rows if row.time_to_proof is not None]:
        first = min(proofs, key=lambda row: row.time_to_proof)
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
    for row, name in zip(group.heuristics, _PHRASES.values(), strict=True):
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
    savings = [_saving(group, loss, row) for row in group.heuristics if row.allowed_loss is not None]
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
    return any(loss is not None and loss < to_beat for loss in row.losses_in(Phase.SOLVING))


def _saving(group: Group, loss: float, heuristic: Row) -> str:
    saved, name = heuristic.loss - loss, _PHRASES[heuristic.method]
    if abs(saved) <= group.tolerance:
        return f"the same as {name}"
    share = f" ({numbers.percent(saved / heuristic.loss)})" if saved > 0 and loss >= 0 else ""
    return f"{group.amount(abs(saved))}{share} {'less' if saved > 0 else 'more'} than {name}"


def _starts(group: Group) -> Iterator[str]:
    for start in HEURISTICS:
        pairs = _pairs(group, start)
        verdicts = [_verdict(group, warm, cold) for warm, cold in pairs]
        subject = f"the {start} start"
        if any(warm.losses_in(Phase.SEEKING_START) for warm, _ in pairs):
            subject += " (or the allowed model found in its place)"
        if len(pairs) == 1:
            (verdict, evidence), (warm, _) = verdicts[0], pairs[0]
            solver = solver_name(warm.solver)
            if len({row.formulation for row in group.rows} - {None}) > 1 and warm.formulation:
                solver += f" on {printable(warm.formulation)}"
            yield f"For {solver}, {subject} {verdict}: {evidence} with none."
        elif pairs:
            counts = Counter(verdict for verdict, _ in verdicts)
            tally = [f"{each} in {counts[each]}" for each in (_HELPED, _HURT, _UNCLEAR) if counts[each]]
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
        return _by_time("the gap asked for", warm.seconds, cold.seconds)
    if abs(warm.loss - cold.loss) > group.tolerance:
        evidence = f"a loss of {group.amount(warm.loss)}, against {group.amount(cold.loss)}"
        return _HELPED if warm.loss < cold.loss else _HURT, evidence
    narrowing = 0.0 if warm.gap is None or cold.gap is None else cold.gap - warm.gap
    verdict = _UNCLEAR if abs(narrowing) < _MIN_GAP_DIFFERENCE else _HELPED if narrowing > 0 else _HURT
    gaps = f"{numbers.percent(warm.gap)}, against {numbers.percent(cold.gap)}"
    return verdict, f"the same loss and a gap of {gaps}"


def _by_time(goal: str, with_start: float, without: float) -> tuple[str, str]:
    quicker, slower = sorted((with_start, without))
    is_clear = slower >= max(quicker * _MIN_TIME_RATIO, quicker + _MIN_TIME_DIFFERENCE)
    verdict = _UNCLEAR if not is_clear else _HELPED if with_start < without else _HURT
    return verdict, f"{goal} in {numbers.seconds(with_start)}, against {numbers.seconds(without)}"
