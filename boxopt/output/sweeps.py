"""The models of a sweep as tables."""

from collections.abc import Sequence

from boxopt.boxes import Boxes
from boxopt.output.document import Table
from boxopt.output.holdout import held_out_title, split_sentence
from boxopt.problem import Problem, row_counts
from boxopt.runtime import text as numbers
from boxopt.score import Counts
from boxopt.tradeoff import TradeoffPoint
from boxopt.validation.estimates import HeldOut

_SECOND_COLUMNS = {
    "weight": (
        "Weight",
        "Weight: the cost of a false alarm, where a miss costs 1. No model is proved optimal.",
    ),
    "size": ("Proved", "Proved: no model with as many conditions or fewer does better on this table."),
}


def training_counts(problem: Problem, boxes: Boxes) -> Counts:
    """Counts of rows, whatever their amounts."""
    return row_counts(problem, boxes) or problem.score(boxes)


def sweep_table(title: str, problem: Problem, points: Sequence[TradeoffPoint], by: str) -> Table:
    has_amounts, rows = problem.amounts is not None, []
    for point in points:
        counts = training_counts(problem, point.boxes)
        rows.append(
            (
                str(point.number),
                f"{point.negative_weight:.4g}" if by == "weight" else "yes" if point.proved else "no",
                numbers.percent(counts.recall),
                numbers.percent(counts.precision),
                numbers.count(counts.false_positives),
                str(point.n_boxes),
                str(point.n_conditions),
                numbers.percent(counts.share_flagged),
                *[numbers.percent(point.recall)] * has_amounts,
            )
        )
    heading, footnote = _SECOND_COLUMNS[by]
    header = ("Model", heading, "Recall", "Precision", "False alarms", "Boxes", "Conditions", "Flagged")
    return Table(title, header + ("Amount caught",) * has_amounts, tuple(rows), (footnote,))


def held_out_sweep_table(points: Sequence[TradeoffPoint], estimates: Sequence[HeldOut], by: str) -> Table:
    first = next(estimate for estimate in estimates if estimate.counts)
    headings = {"recall": "Recall", "precision": "Precision", "share_flagged": "Flagged", "lift": "Lift"}
    headings |= {"amount_recall": "Amount caught"} if "amount_recall" in first.measures else {}
    rows = tuple(
        (
            str(point.number),
            *(
                (numbers.ratio if name == "lift" else numbers.percent)(estimate.estimate(name).value)
                for name in headings
            ),
        )
        for point, estimate in zip(points, estimates, strict=True)
    )
    how = "These very models were scored on the test rows."
    if first.scheme != "test":
        how = f"{split_sentence(first)} Rules were learnt afresh for each, at each model's {by}."
    return Table(
        held_out_title(first), ("Model", *headings.values()), rows, (" ".join([how, *first.caveats]),)
    )
