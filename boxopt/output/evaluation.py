"""Descriptions of what `evaluate` and `validate` found."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from boxopt.boxes import Boxes
from boxopt.output.document import Block, Rules, Table, Text, cautions_of
from boxopt.runtime import text as numbers
from boxopt.score import Counts
from boxopt.solving.cautions import CHANCE
from boxopt.validation.estimates import FINDING, HeldOut, Recurrence, Stability
from boxopt.validation.figures import Evaluation, Figure, ModelComparison, Performance

_RECALL_AND_PRECISION = (
    "Recall: the share of positives that are caught. Precision: the share of flagged rows that are positive."
)
_LIFT = "Lift: how many times likelier a flagged row is to be positive than a row picked at random."
_BALANCED = "Balanced accuracy: the mean of the two classes' shares predicted right; 50% is chance."
_BY_PERIOD = (
    "Lift compares rows within a period. The others also gain if more is flagged when positives are common."
)
_HITS = "Each rule on held-out rows"
_ROWS_TESTED = {
    "random": "cross-validated",
    "time": "later rows",
    "group": "other groups",
    "test": "test rows",
}
_TESTED_ON = {
    "random": "On rows kept back at random, rules learnt in this way",
    "time": "On later rows, rules learnt in this way from earlier ones",
    "group": "On groups kept back, rules learnt in this way",
    "test": "On the test rows, the rules",
}
# The heading of each figure, and how it is written.
_FIGURES: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "share_flagged": ("Share flagged", numbers.percent),
    "recall": ("Recall", numbers.percent),
    "precision": ("Precision", numbers.percent),
    "balanced_accuracy": ("Balanced accuracy", numbers.percent),
    "lift": ("Lift", numbers.ratio),
    "amount_recall": ("Amount caught", numbers.percent),
}


def describe_evaluation(boxes: Boxes, found: Evaluation, by: str | None, other: str | None) -> list[Block]:
    """`by` and `other` name the segments' column and the other model."""
    return [
        *cautions_of(boxes),
        Rules(boxes),
        Text(totals_sentence(found)),
        *(Text(warning, is_warning=True) for warning in found.warnings),
        *_evaluation_tables(found, by, other),
    ]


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


def _figures_table(title: str, found: Performance) -> Table:
    rows = tuple(
        (heading, shown(figure.value), _interval(figure, shown))
        for name, (heading, shown) in _FIGURES.items()
        if (figure := getattr(found, name, None)) is not None
    )
    meanings = () if found.recall is None else (_RECALL_AND_PRECISION, _LIFT)
    return Table(title, ("", "Estimate", "95% interval"), rows, meanings)


def _evaluation_tables(found: Evaluation, by: str | None, other: str | None) -> Iterator[Table]:
    if found.tiers:
        yield _tiers_table("Tier by tier", found)
    yield _figures_table("The whole model", found)
    if found.rules:
        named = [(f"Box {number}", rule) for number, rule in enumerate(found.rules, start=1)]
        shown = ("flagged", "caught", "false_alarms", "precision")
        yield performance_table("Each rule by itself", named, (*shown, "recall", "lift", "amount_caught"))
        if len(named) > 1:
            footnote = "The rows that no other rule flags. Deleting the rule would lose just these."
            added = [(name, rule.adds) for name, rule in named]
            yield performance_table("What each rule adds", added, (*shown, "amount_caught"), footnote)
    if found.segments:
        shown_by = ("rows", "positives", "share_flagged", "recall", "precision", "lift", "amount_caught")
        yield performance_table(
            f"By {by}", [(each.segment, each) for each in found.segments], shown_by, with_intervals=True
        )
    if found.against is not None:
        yield _comparison_table(found, found.against, other)


def _tiers_table(title: str, found: Evaluation | HeldOut) -> Table:
    columns = {
        "": [f"Tier {each.tier}" for each in found.tiers],
    }
    if isinstance(found, Evaluation):
        columns["Rows"] = [numbers.count(each.flagged) for each in found.tiers]
    if rates := [each.precision for each in found.tiers if each.precision]:
        columns["Rate"] = [numbers.percent(rate.value) for rate in rates]
        columns["95% interval"] = [_interval(rate, numbers.percent) for rate in rates]
    for name in ("share_flagged", "recall", "precision", "amount_recall"):
        if figures := [figure for each in found.tiers if (figure := getattr(each.down_to, name))]:
            columns[_FIGURES[name][0]] = [numbers.percent(figure.value) for figure in figures]
    footnotes = [
        "Rate: the share of a tier's own rows that are positive. Later columns count all rows down to it."
    ]
    if found.average_precision is not None:
        footnotes.append(f"The average precision of this ranking is {found.average_precision:.3f}.")
    return Table(title, tuple(columns), tuple(zip(*columns.values(), strict=True)), tuple(footnotes))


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
    return performance_table(f"Against {other}", list(named.items()), shown, *footnotes)


def performance_table(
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
    return Table(title, ("", *(field.replace("_", " ").capitalize() for field in fields)), rows, footnotes)


def _interval(figure: Figure, shown: Callable[[float | None], str]) -> str:
    return numbers.UNKNOWN if figure.low is None else f"{shown(figure.low)} to {shown(figure.high)}"


def describe_held_out(held_out: HeldOut) -> list[Block]:
    if not held_out.counts:
        return [Text(held_out_sentence(held_out))]
    table = _tiers_table(_held_out_title(held_out), held_out) if held_out.tiers else _held_out_table(held_out)
    blocks: list[Block] = [table, Text(held_out_sentence(held_out))]
    if held_out.rules:
        blocks.append(_hits_table(held_out))
    if held_out.test is not None and held_out.test.rules:
        named = [(f"Box {number}", rule) for number, rule in enumerate(held_out.test.rules, start=1)]
        shown = ("caught", "false_alarms", "precision")
        blocks.append(performance_table(_HITS, named, shown, with_intervals=True))
    if held_out.scheme == "time" and held_out.folds:
        blocks.append(_periods_table(held_out))
    if held_out.stability and held_out.stability.conditions:
        blocks.append(_stability_table(held_out.stability))
    return blocks


def outlook(boxes: Boxes, training: Counts, held_out: HeldOut | None) -> str:
    """What to expect of the rules, in a sentence or two."""
    if not boxes.n_boxes:
        return "No rule was found that is worth its false alarms, so no row is flagged."
    if any(CHANCE in caution for caution in boxes.cautions):
        return "Do not rely on these rules: nothing shows that they will find positives in new rows."
    names = ("share_flagged", "recall", "precision", "lift")
    if held_out and held_out.tiers:
        flagged, recall, precision, lift = (getattr(held_out.tiers[0], name).value for name in names)
        return (
            f"Expect the first tier to flag {numbers.percent(flagged)} of new rows, and to catch "
            f"{numbers.percent(recall)} of the positives. Its rate is {numbers.percent(precision)}, which is "
            f"{numbers.ratio(lift)} times what chance gives."
        )
    if held_out is None or not held_out.counts:
        where, (flagged, recall, precision, lift) = (
            "On the training rows, the rules",
            (getattr(training, name) for name in names),
        )
        rest = " They are likely to do worse on others."
    else:
        where, (flagged, recall, precision, lift) = (
            _TESTED_ON[held_out.scheme],
            (held_out.estimate(name).value for name in names),
        )
        caught = numbers.percent(held_out.estimate("amount_recall").value)
        rest = f" By amount, they caught {caught} of what the positives are worth." * bool(held_out.by_amount)
    if precision is None or recall is None:
        return f"{where} flagged {numbers.percent(flagged)} of the rows, and caught no positive."
    return (
        f"{where} flagged {numbers.percent(flagged)} of the rows and caught {numbers.percent(recall)} of the "
        f"positives. Of the flagged rows, {numbers.percent(precision)} were positives, which is "
        f"{numbers.ratio(lift)} times what chance gives.{rest}"
    )


def describe_held_out_sweep(estimates: Sequence[HeldOut], by: str) -> list[Block]:
    """There is an estimate for each model of a sweep, or none at all."""
    first = next((estimate for estimate in estimates if estimate.counts), None)
    if first is None:
        return [Text(held_out_sentence(estimate)) for estimate in estimates[:1]]
    measures = [name for name in first.measures if name != "balanced_accuracy"]
    rows = tuple(
        (str(number), *(_FIGURES[name][1](estimate.estimate(name).value) for name in measures))
        for number, estimate in enumerate(estimates, start=1)
    )
    how = "These very models were scored on the test rows."
    if first.scheme != "test":
        how = f"{_split_sentence(first)} Rules were learnt afresh for each, at each model's {by}."
    header = ("Model", *(_FIGURES[name][0] for name in measures))
    return [Table(_held_out_title(first), header, rows, (" ".join([how, *first.caveats]),))]


def _held_out_title(held_out: HeldOut) -> str:
    return f"Expected on new data ({_ROWS_TESTED[held_out.scheme]})"


def _held_out_table(held_out: HeldOut) -> Table:
    title = _held_out_title(held_out)
    if held_out.test is not None:
        return _figures_table(title, held_out.test)
    rows = []
    for measure in held_out.measures:
        (name, shown), (value, _, lowest, highest) = _FIGURES[measure], held_out.estimate(measure)
        rows.append(
            (name, shown(value), _interval(held_out.interval(measure), shown), shown(lowest), shown(highest))
        )
    header = ("", "Estimate", "95% interval", "Lowest fold", "Highest fold")
    footnotes = (_RECALL_AND_PRECISION, _BALANCED, _LIFT, *[_BY_PERIOD] * (held_out.scheme == "time"))
    return Table(title, header, tuple(rows), footnotes)


def _hits_table(held_out: HeldOut) -> Table:
    rows = []
    for number, (n_folds, tally) in enumerate(held_out.rules, start=1):
        precision, counts = tally.share("precision"), map(numbers.count, tally.totals[:2])
        figures = numbers.percent(precision.value), _interval(precision, numbers.percent)
        verdict = "yes" if tally.evidence() > FINDING else "not shown"
        rows.append((f"Box {number}", f"{n_folds} of {len(held_out.folds)}", *counts, *figures, verdict))
    header = ("", "Found in folds", "Caught", "False alarms", "Precision", "95% interval", "Beats chance")
    footnote = "In each fold that found a rule like this one, what that rule did on the rows held out."
    return Table(_HITS, header, tuple(rows), (footnote,))


def _periods_table(held_out: HeldOut) -> Table:
    rows = tuple(
        (
            fold.name,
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


def _stability_table(stability: Stability) -> Table:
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
    if others := [f"{each.text} ({each.n_folds})" for each in stability.columns if not each.is_in_model]:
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
        f"{_split_sentence(held_out)} Each was predicted by rules learnt afresh from {rest}, {how}. "
        f"This took {numbers.seconds(held_out.seconds)}."
    )
    by_tier = ["A tier's figures are those of the folds' rules like it, weighted to its size."]
    return " ".join([method, *by_tier * bool(held_out.tiers), *held_out.caveats])


def _split_sentence(held_out: HeldOut) -> str:
    n_folds, column = held_out.n_folds, repr(held_out.column)
    if held_out.scheme == "time":
        order = "kept in their order" if held_out.column is None else f"put in order of {column}"
        return f"The rows were {order}, and {numbers.counted(n_folds, 'later period')} held out in turn."
    if held_out.scheme == "group":
        return f"The rows were split into {numbers.counted(n_folds, 'fold')}, with each {column} in only one."
    why = f" (one class has too few rows for {held_out.n_asked})" if n_folds < held_out.n_asked else ""
    return f"The rows were split at random into {n_folds} stratified folds{why}."
