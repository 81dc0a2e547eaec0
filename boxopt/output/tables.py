"""The tables of a report, as text cells."""

from collections.abc import Iterable

from boxopt.output.document import Row, Table
from boxopt.output.views import BoxesView, ResultView, StageView
from boxopt.output.wording import restrictions, solver_name
from boxopt.runtime import text as numbers
from boxopt.runtime.states import Status
from boxopt.score import Counts, relative_gap


def counts_table(title: str, box_counts: Iterable[Counts], whole: Counts) -> Table:
    named = [(f"Box {number}", counts) for number, counts in enumerate(box_counts, start=1)]
    overlap = any(
        sum(getattr(counts, name) for _, counts in named) > getattr(whole, name) * (1 + 1e-9)
        for name in ("true_positives", "false_positives")
    )
    rows = tuple(
        (
            name,
            numbers.count(counts.true_positives),
            numbers.count(counts.false_negatives),
            numbers.count(counts.false_positives),
            numbers.percent(counts.precision),
            numbers.percent(counts.recall),
        )
        for name, counts in [*named, ("Whole model", whole)]
    )
    header = ("", "Positives caught", "Missed", "False alarms", "Precision", "Recall")
    footnotes = ("A row in several boxes counts for each, and once for the whole model.",) if overlap else ()
    return Table(title, header, rows, footnotes)


def training_table(result: ResultView) -> Table | None:
    if result.score is None:
        return None
    title = "Training figures" + (", weighted" if result.is_weighted else "") + " (expect lower on new data)"
    return counts_table(title, result.box_counts, result.score)


def methods_table(result: ResultView) -> Table:
    """A row for each heuristic that ran and for the solver, all under one objective and one bound."""
    stages = {"Fast Boxes": result.fast_boxes, "Polished start": result.polished}
    ran = {name: stage for name, stage in stages.items() if stage is not None}
    decimals = loss_decimals(result)
    maximised_from = next((each.loss + each.objective for each in ran.values() if result.maximised), None)

    def row(
        name: str, fit: StageView | ResultView, bound: float | None, gap: float | None, seconds: float | None
    ) -> Row:
        amounts = (numbers.amount(value, decimals) for value in (fit.loss, fit.objective, bound))
        return (name, *_size(fit.boxes), *amounts, numbers.percent(gap), numbers.seconds(seconds))

    rows = [
        row(name, stage, None, relative_gap(stage.loss, result.loss_bound, maximised_from), stage.seconds)
        if stage.meets_requirements
        else row(f"{name}*", stage, None, None, stage.seconds)
        for name, stage in ran.items()
    ]
    solver, footnotes = solver_name(result.solver), []
    if solver not in ran:
        has_run = result.solver_seconds > 0
        name = solver if has_run else "Final model"
        rows.append(row(name, result, result.bound, result.gap, result.solver_seconds if has_run else None))
        if not has_run:
            footnotes.append(f"{solver} was not {'needed' if result.status == Status.OPTIMAL else 'run'}.")
    if not all(stage.meets_requirements for stage in ran.values()):
        footnotes.append(f"* Does not meet {restrictions(result)}.")
    if result.custom_objective:
        footnotes.append("Losses and objectives are the formulation's own.")
    if (lp_bound := result.solver_report.lp_bound) is not None:
        bounds = {"the LP relaxation": lp_bound, "the solver's root": result.solver_report.root_bound}
        shown = (
            f"{numbers.amount_at_least(x, decimals)} from {name}"
            for name, x in bounds.items()
            if x is not None
        )
        footnotes.append(f"Bounds on the loss: {', '.join(shown)}.")
    if result.bound is not None:
        base = "objective" if result.maximised else "loss"
        footnotes.append(f"Bound: no objective can be higher. Gap: (bound − objective) / {base}.")
    header = ("", "Boxes", "Conditions", "Loss", "Objective", "Bound", "Gap", "Time")
    return Table(f"Methods ({numbers.seconds(result.seconds)} in all)", header, tuple(rows), tuple(footnotes))


def loss_decimals(result: ResultView) -> int:
    losses = [fit.loss for fit in (result.fast_boxes, result.polished, result) if fit is not None]
    shows_bound = result.status != Status.OPTIMAL
    if result.maximised:
        return numbers.decimals_for([result.objective, result.bound if shows_bound else None])
    return numbers.decimals_for([*losses, result.loss_bound if shows_bound else None])


def _size(boxes: BoxesView | None) -> Row:
    if boxes is None:
        return (numbers.UNKNOWN, numbers.UNKNOWN)
    return (str(boxes.n_boxes), str(boxes.n_conditions))
