"""What `evaluate` found, as tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from boxopt.output.document import Table
from boxopt.output.tables import training_table
from boxopt.problem import Problem, row_weights
from boxopt.result import Result
from boxopt.runtime import text as numbers
from boxopt.validation.figures import Evaluation, Figure, ModelComparison, Performance
from boxopt.validation.measuring import Rows, measure

RECALL_AND_PRECISION = (
    "Recall: the share of positives that are caught. Precision: the share of flagged rows that are positive."
)
LIFT = "Lift: how many times likelier a flagged row is to be positive than a row picked at random."

_FIGURES: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "share_flagged": ("Share flagged", numbers.percent),
    "recall": ("Recall", numbers.percent),
    "precision": ("Precision", numbers.percent),
    "lift": ("Lift", numbers.ratio),
    "amount_recall": ("Amount caught", numbers.percent),
}
_HEADINGS = {
    "rows": "Rows",
    "flagged": "Flagged",
    "positives": "Positives",
    "caught": "Caught",
    "false_alarms": "False alarms",
    "amount_caught": "Amount caught",
} | {name: heading for name, (heading, _) in _FIGURES.items() if name != "amount_recall"}


def totals_sentence(found: Performance) -> str:
    text = f"The rules flag {numbers.count(found.flagged)} of {numbers.counted(found.rows, 'row')}"
    if found.amount_flagged is not None:
        text += f", worth {numbers.count(found.amount_flagged)}"
    if found.caught is None or found.positives is None or found.false_alarms is None:
        return f"{text}."
    text += f". They catch {numbers.count(found.caught)} of {numbers.counted(found.positives, 'positive')}"
    if found.amount_caught is not None and found.amount_positive is not None:
        text += f", worth {numbers.count(found.amount_caught)} of {numbers.count(found.amount_positive)}"
    return f"{text}, with {numbers.counted(found.false_alarms, 'false alarm')}."


def figures_table(title: str, found: Performance) -> Table:
    rows = tuple(
        (heading, shown(figure.value), _interval(figure, shown))
        for name, (heading, shown) in _FIGURES.items()
        if (figure := getattr(found, name)) is not None
    )
    meanings = () if found.recall is None else (RECALL_AND_PRECISION, LIFT)
    return Table(title, ("", "Estimate", "95% interval"), rows, meanings)


def training_figures(problem: Problem, result: Result) -> Table | None:
    """With amounts, a result's own counts are weighted by them, so cases and money are counted anew."""
    if result.boxes is None or problem.amounts is None:
        return training_table(result)
    rows = Rows(problem.y.astype(np.int8), row_weights(problem), problem.amounts)
    found = measure(result.boxes, dict(enumerate(problem.X.T)), rows)
    named: list[tuple[str, Performance]] = [
        (f"Box {at}", rule) for at, rule in enumerate(found.rules, start=1)
    ]
    shown = ("caught", "false_alarms", "precision", "recall", "amount_caught")
    title = "Training figures (expect lower on new data)"
    return _table(title, [*named, ("Whole model", found)], shown, totals_sentence(found))


def evaluation_tables(found: Evaluation, by: str | None, other: str | None) -> Iterator[Table]:
    """`by` and `other` name the segments' column and the other model."""
    yield figures_table("The whole model", found)
    if found.rules:
        named = [(f"Box {number}", rule) for number, rule in enumerate(found.rules, start=1)]
        shown = ("flagged", "caught", "false_alarms", "precision")
        yield _table("Each rule by itself", named, (*shown, "recall", "lift", "amount_caught"))
        if len(named) > 1:
            footnote = "The rows that no other rule flags. Deleting the rule would lose just these."
            added = [(name, rule.adds) for name, rule in named]
            yield _table("What each rule adds", added, (*shown, "amount_caught"), footnote)
    if found.segments:
        shown_by = ("rows", "positives", "share_flagged", "recall", "precision", "lift", "amount_caught")
        yield _table(
            f"By {by}", [(each.segment, each) for each in found.segments], shown_by, with_intervals=True
        )
    if found.against is not None:
        yield _comparison_table(found, found.against, other)


def _comparison_table(found: Performance, against: ModelComparison, other: str | None) -> Table:
    def points(value: float | None) -> str:
        return numbers.UNKNOWN if value is None else f"{100 * value:+z.1f}"

    differences = {"recall": against.recall_difference, "precision": against.precision_difference}
    footnotes = (
        f"This model's {name} less the other's: {points(figure.value)} points (95% interval "
        f"{_interval(figure, points)})."
        for name, figure in differences.items()
        if figure is not None and figure.value is not None
    )
    named = {
        "This model": found,
        "The other model": against.other,
        "Both": against.both,
        "Only this one": against.only_this,
        "Only the other": against.only_other,
    }
    shown = ("flagged", "caught", "false_alarms", "precision", "recall", "lift", "amount_caught")
    return _table(f"Against {other}", list(named.items()), shown, *footnotes)


def _table(
    title: str,
    named: Sequence[tuple[str, Performance]],
    fields: Iterable[str],
    *footnotes: str,
    with_intervals: bool = False,
) -> Table:
    def cell(found: Performance, field: str) -> str:
        value = getattr(found, field)
        if not isinstance(value, Figure):
            return numbers.count(value)
        text = _FIGURES[field][1](value.value)
        if with_intervals and field != "lift" and value.low is not None and value.high is not None:
            text += f" ({100 * value.low:.0f}-{100 * value.high:.0f})".ljust(9)
        return text

    fields = [field for field in fields if getattr(named[0][1], field) is not None]
    rows = tuple((name, *(cell(found, field) for field in fields)) for name, found in named)
    footnotes += ("In brackets: the 95% interval.",) * with_intervals
    return Table(title, ("", *(_HEADINGS[field] for field in fields)), rows, footnotes)


def _interval(figure: Figure, shown: Callable[[float | None], str]) -> str:
    return numbers.UNKNOWN if figure.value is None else f"{shown(figure.low)} to {shown(figure.high)}"
