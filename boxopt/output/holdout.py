"""The held-out estimate and the stability of the rules as tables, and how the estimate was made."""

from boxopt.conditions import printable
from boxopt.output.document import Table
from boxopt.output.evaluation import LIFT, RECALL_AND_PRECISION, figures_table, totals_sentence
from boxopt.runtime import text as numbers
from boxopt.validation.estimates import HeldOut, Recurrence, Stability

_BALANCED = "Balanced accuracy: the mean of the two classes' shares predicted right; 50% is chance."
_BY_PERIOD = (
    "Lift compares rows within a period. The others also gain if more is flagged when positives are common."
)
_ROWS_TESTED = {
    "random": "cross-validated",
    "time": "later rows",
    "group": "other groups",
    "test": "test rows",
}


def held_out_title(held_out: HeldOut) -> str:
    return f"Expected on new data ({_ROWS_TESTED[held_out.scheme]})"


def held_out_table(held_out: HeldOut) -> Table:
    title = held_out_title(held_out)
    if held_out.test is not None:
        return figures_table(title, held_out.test)
    rows = []
    for measure in held_out.measures:
        value, std, lowest, highest = held_out.estimate(measure)
        shown, scale = (numbers.ratio, 1) if measure == "lift" else (numbers.percent, 100)
        spread = numbers.UNKNOWN if std is None else f"± {scale * std:.1f}"
        name = "Amount caught" if measure == "amount_recall" else measure.replace("_", " ").capitalize()
        rows.append((name, shown(value), spread, shown(lowest), shown(highest)))
    header = ("", "Estimate", "Std. dev.", "Lowest fold", "Highest fold")
    footnotes = (RECALL_AND_PRECISION, _BALANCED, LIFT, *[_BY_PERIOD] * (held_out.scheme == "time"))
    return Table(title, header, tuple(rows), footnotes)


def periods_table(held_out: HeldOut) -> Table | None:
    if held_out.scheme != "time" or not held_out.folds:
        return None
    rows = tuple(
        (
            printable(fold.name),
            *(numbers.percent(counts.share_flagged) for counts in (fold.training, later)),
            *(numbers.ratio(counts.lift) for counts in (fold.training, later)),
            numbers.percent(later.precision),
            numbers.percent(later.recall),
        )
        for fold, later in zip(held_out.folds, held_out.counts, strict=True)
    )
    header = ("Period", "Flagged before", "Flagged", "Lift before", "Lift", "Precision", "Recall")
    footnote = "Before: the same rules on the earlier rows, from which they were learnt."
    return Table("Period by period", header, rows, (footnote,))


def stability_table(stability: Stability) -> Table:
    def folds(each: Recurrence) -> str:
        return f"{each.n_folds} of {stability.n_folds}"

    column_of = {each.column: each for each in stability.columns}
    rows = tuple(
        (
            each.text,
            folds(column_of[each.column]),
            folds(each),
            " to ".join(dict.fromkeys(filter(None, [each.lowest, each.highest]))) or numbers.UNKNOWN,
        )
        for each in stability.conditions
    )
    footnotes = [
        "The folds whose rules used this column, and this condition with any threshold. Distrust a rare one."
    ]
    if others := [
        f"{printable(each.text)} ({each.n_folds})" for each in stability.columns if not each.is_in_model
    ]:
        footnotes.append(f"Folds also used {', '.join(others)}.")
    return Table("Stability", ("", "Column", "Condition", "Thresholds"), rows, tuple(footnotes))


def held_out_sentence(held_out: HeldOut) -> str:
    if held_out.missing:
        return " ".join([f"There is no estimate for new data: {held_out.missing}.", *held_out.caveats])
    if held_out.test is not None:
        return " ".join(
            [
                f"These very rules were scored on the test rows. {totals_sentence(held_out.test)}",
                *held_out.caveats,
            ]
        )
    rest = "the earlier rows" if held_out.scheme == "time" else "the other rows"
    if held_out.sample_rows is not None:
        rest = f"a sample of about {numbers.count(round(held_out.sample_rows, -3))} of {rest}"
    how = "with the same formulation and solver" if held_out.used_solver else "without the proof"
    method = (
        f"{split_sentence(held_out)} Each was predicted by rules learnt afresh from {rest}, {how}. "
        f"This added {numbers.seconds(held_out.seconds)}."
    )
    return " ".join([method, *held_out.caveats])


def split_sentence(held_out: HeldOut) -> str:
    n_folds, column = held_out.n_folds, repr(held_out.column)
    if held_out.scheme == "time":
        order = "kept in their order" if held_out.column is None else f"put in order of {column}"
        return f"The rows were {order}, and {numbers.counted(n_folds, 'later period')} held out in turn."
    if held_out.scheme == "group":
        return f"The rows were split into {numbers.counted(n_folds, 'fold')}, with each {column} in only one."
    why = f" (one class has too few rows for {held_out.n_asked})" if n_folds < held_out.n_asked else ""
    return f"The rows were split at random into {n_folds} stratified folds{why}."
