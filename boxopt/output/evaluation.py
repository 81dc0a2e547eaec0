"""Descriptions of what `evaluate` and `validate` found."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

from boxopt.boxes import Boxes
from boxopt.output.document import Block, Rules, Table, Text, cautions_of
from boxopt.runtime import text as numbers
from boxopt.score import Counts
from boxopt.solving.cautions import CHANCE
from boxopt.validation.estimates import HeldOut, Stability
from boxopt.validation.figures import FINDING, Evaluation, Figure, ModelComparison, Performance

_RECALL_AND_PRECISION = (
    "Recall: the share of positives that are caught. Precision: the share of flagged rows that are positive."
)
_LIFT = "Lift: how many times likelier a flagged row is to be positive than a row picked at random."
_BALANCED = "Balanced accuracy: the mean of the two classes' shares predicted right; 50% is chance."
_BY_PERIOD = (
    "Lift compares rows within a period. The others also gain if more is flagged when positives are common."
)
_BRACKETS = "In brackets: the 95% interval."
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
# The measures that are not counts, and how each is written.
_FIGURES: dict[str, Callable[[Any], str]] = {
    "share_flagged": numbers.percent,
    "recall": numbers.percent,
    "precision": numbers.percent,
    "balanced_accuracy": numbers.percent,
    "lift": numbers.ratio,
    "amount_recall": numbers.percent,
}
# Any other measure is headed by its own name.
_HEADINGS = {
    "amount_recall": "Amount caught",
    "true_positives": "Positives caught",
    "false_negatives": "Missed",
    "false_positives": "False alarms",
    "n_boxes": "Boxes",
    "n_conditions": "Conditions",
}


def _heading(measure: str) -> str:
    return _HEADINGS.get(measure, measure.replace("_", " ").capitalize())


def _shown(measure: str, value: Figure | float | None, with_interval: bool = False) -> str:
    if not isinstance(value, Figure):
        return _FIGURES.get(measure, numbers.count)(value)
    text = _shown(measure, value.value)
    if with_interval and measure != "lift" and value.low is not None and value.high is not None:
        text += f" ({100 * value.low:.0f}-{100 * value.high:.0f})".ljust(9)
    return text


def _interval(figure: Figure, shown: Callable[[float | None], str] = numbers.percent) -> str:
    return numbers.UNKNOWN if figure.low is None else f"{shown(figure.low)} to {shown(figure.high)}"


def cells_of(found: Iterable[Any], measure: str, with_intervals: bool = False) -> list[str]:
    return [_shown(measure, getattr(each, measure), with_intervals) for each in found]


def columns_of(found: Sequence[Any], *measures: str, with_intervals: bool = False) -> dict[str, list[str]]:
    """A column for each measure, but for those that a `Performance` lacks for want of labels or amounts."""
    return {
        _heading(measure): cells_of(found, measure, with_intervals)
        for measure in measures
        if not any(isinstance(each, Performance) and getattr(each, measure) is None for each in found)
    }


def numbered(things: Sized, word: str = "") -> list[str]:
    return [f"{word} {at + 1}".lstrip() for at in range(len(things))]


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


def _estimates(figures: Mapping[str, Figure]) -> dict[str, Iterable[str]]:
    return {
        "": map(_heading, figures),
        "Estimate": [_shown(name, figure) for name, figure in figures.items()],
        "95% interval": [_interval(figure, _FIGURES[name]) for name, figure in figures.items()],
    }


def _figures_table(title: str, found: Performance) -> Table:
    figures = {name: figure for name in _FIGURES if (figure := getattr(found, name, None))}
    return Table.of(title, _estimates(figures), *((_RECALL_AND_PRECISION, _LIFT) if found.recall else ()))


def _evaluation_tables(found: Evaluation, by: str | None, other: str | None) -> Iterator[Table]:
    if found.tiers:
        yield _tiers_table("Tier by tier", found)
    yield _figures_table("The whole model", found)
    names, hits = {"": numbered(found.rules, "Box")}, ("flagged", "caught", "false_alarms", "precision")
    if found.rules:
        columns = columns_of(found.rules, *hits, "recall", "lift", "amount_caught")
        yield Table.of("Each rule by itself", names | columns)
    if len(found.rules) > 1:
        columns = columns_of([rule.adds for rule in found.rules], *hits, "amount_caught")
        footnote = "The rows that no other rule flags. Deleting the rule would lose just these."
        yield Table.of("What each rule adds", names | columns, footnote)
    if found.segments:
        shown = ("rows", "positives", "share_flagged", "recall", "precision", "lift", "amount_caught")
        columns = columns_of(found.segments, *shown, with_intervals=True)
        yield Table.of(f"By {by}", {"": [each.segment for each in found.segments]} | columns, _BRACKETS)
    if found.against is not None:
        yield _comparison_table(found, found.against, other)


def _tiers_table(title: str, found: Evaluation | HeldOut) -> Table:
    columns = {"": numbered(found.tiers, "Tier")}
    if isinstance(found, Evaluation):
        columns["Rows"] = cells_of(found.tiers, "flagged")
    if rates := [each.precision for each in found.tiers if each.precision]:
        columns |= {
            "Rate seen": cells_of(found.tiers, "precision"),
            "95% interval": list(map(_interval, rates)),
        }
    down_to, average = [each.down_to for each in found.tiers], found.average_precision
    return Table.of(
        title,
        columns | columns_of(down_to, "share_flagged", "recall", "precision", "amount_recall"),
        "Rate seen: the share of positives among a tier's own rows. Later columns count all rows down to it.",
        "" if average is None else f"The average precision of this ranking is {average:.3f}.",
    )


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
    names = ["This model", "The other model", "Both", "Only this one", "Only the other"]
    parts = [found, against.other, against.both, against.only_this, against.only_other]
    shown = ("flagged", "caught", "false_alarms", "precision", "recall", "lift", "amount_caught")
    return Table.of(f"Against {other}", {"": names} | columns_of(parts, *shown), *footnotes)


def describe_held_out(held_out: HeldOut) -> list[Block]:
    if not held_out.counts:
        return [Text(held_out_sentence(held_out))]
    table = _tiers_table(_held_out_title(held_out), held_out) if held_out.tiers else _held_out_table(held_out)
    blocks: list[Block] = [table, Text(held_out_sentence(held_out))]
    if held_out.rules:
        blocks.append(_hits_table(held_out))
    if rules := held_out.test and held_out.test.rules:
        columns = columns_of(rules, "caught", "false_alarms", "precision", with_intervals=True)
        blocks.append(Table.of(_HITS, {"": numbered(rules, "Box")} | columns, _BRACKETS))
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
    # A tier's lift would mix the periods, whose own rates of positives differ.
    if held_out and held_out.tiers and held_out.scheme != "time":
        flagged, recall, precision, lift = (cells_of(held_out.tiers, name)[0] for name in names)
        return (
            f"{_TESTED_ON[held_out.scheme]} flagged {flagged} of the rows in the first tier, which caught "
            f"{recall} of the positives. Its rate was {precision}, which is {lift} times what chance gives."
        )
    where, rest = "On the training rows, the rules", " They are likely to do worse on others."
    values = {name: getattr(training, name) for name in names}
    if held_out and held_out.counts:
        where, values = _TESTED_ON[held_out.scheme], {name: held_out.estimate(name).value for name in names}
        caught = numbers.percent(held_out.estimate("amount_recall").value)
        rest = f" By amount, they caught {caught} of what the positives are worth." * bool(held_out.by_amount)
    flagged, recall, precision, lift = map(_shown, values, values.values())
    if values["precision"] is None or values["recall"] is None:
        return f"{where} flagged {flagged} of the rows, and caught no positive."
    return (
        f"{where} flagged {flagged} of the rows and caught {recall} of the positives. Of the flagged rows, "
        f"{precision} were positives, which is {lift} times what chance gives.{rest}"
    )


def describe_held_out_sweep(estimates: Sequence[HeldOut], by: str) -> list[Block]:
    """There is an estimate for each model of a sweep, or none at all."""
    first = next((estimate for estimate in estimates if estimate.counts), None)
    if first is None:
        return [Text(held_out_sentence(estimate)) for estimate in estimates[:1]]
    columns = {"Model": numbered(estimates)}
    for name in (name for name in first.measures if name != "balanced_accuracy"):
        columns[_heading(name)] = [_shown(name, each.estimate(name).value) for each in estimates]
    how = "These very models were scored on the test rows."
    if first.scheme != "test":
        how = f"{_split_sentence(first)} Rules were learnt afresh for each, at each model's {by}."
    return [Table.of(_held_out_title(first), columns, " ".join([how, *first.caveats]))]


def _held_out_title(held_out: HeldOut) -> str:
    return f"Expected on new data ({_ROWS_TESTED[held_out.scheme]})"


def _held_out_table(held_out: HeldOut) -> Table:
    title = _held_out_title(held_out)
    if held_out.test is not None:
        return _figures_table(title, held_out.test)
    names = held_out.measures
    columns = _estimates({name: held_out.interval(name) for name in names})
    columns["Lowest fold"] = [_shown(name, held_out.estimate(name).lowest) for name in names]
    columns["Highest fold"] = [_shown(name, held_out.estimate(name).highest) for name in names]
    by_period = _BY_PERIOD * (held_out.scheme == "time")
    return Table.of(title, columns, _RECALL_AND_PRECISION, _BALANCED, _LIFT, by_period)


def _hits_table(held_out: HeldOut) -> Table:
    tallies = [rule.tally for rule in held_out.rules]
    columns = {
        "": numbered(tallies, "Box"),
        "Found in folds": [f"{rule.n_folds} of {len(held_out.folds)}" for rule in held_out.rules],
        "Caught": [numbers.count(tally.counts.true_positives) for tally in tallies],
        **columns_of([tally.counts for tally in tallies], "false_positives", "precision"),
        "95% interval": [_interval(tally.share("precision")) for tally in tallies],
        "Beats chance": ["yes" if tally.evidence() > FINDING else "not shown" for tally in tallies],
    }
    footnote = "In each fold that found a rule like this one, what that rule did on the rows held out."
    return Table.of(_HITS, columns, footnote)


def _periods_table(held_out: HeldOut) -> Table:
    before = [fold.training for fold in held_out.folds]
    columns = {
        "Period": [fold.name for fold in held_out.folds],
        "Flagged before": cells_of(before, "share_flagged"),
        "Flagged": cells_of(held_out.counts, "share_flagged"),
        "Lift before": cells_of(before, "lift"),
        **columns_of(held_out.counts, "lift", "precision", "recall"),
    }
    footnote = "Before: the same rules on the earlier rows, from which they were learnt."
    return Table.of("Period by period", columns, footnote)


def _stability_table(stability: Stability) -> Table:
    conditions, n_using = stability.conditions, {each.column: each.n_folds for each in stability.columns}
    ranges = (dict.fromkeys(filter(None, [each.lowest, each.highest])) for each in conditions)
    columns = {
        "": [each.text for each in conditions],
        "Column": [f"{n_using[each.column]} of {stability.n_folds}" for each in conditions],
        "Condition": [f"{each.n_folds} of {stability.n_folds}" for each in conditions],
        "Thresholds": [" to ".join(ends) or numbers.UNKNOWN for ends in ranges],
    }
    meaning = (
        "The folds whose rules used this column, and this condition with any threshold. Distrust a rare one."
    )
    others = ", ".join(f"{each.text} ({each.n_folds})" for each in stability.columns if not each.is_in_model)
    return Table.of("Stability", columns, meaning, others and f"Folds also used {others}.")


def held_out_sentence(held_out: HeldOut) -> str:
    return " ".join([_method(held_out), *held_out.caveats])


def _method(held_out: HeldOut) -> str:
    if held_out.missing:
        return f"There is no estimate for new data: {held_out.missing}."
    if held_out.test is not None:
        return f"These very rules were scored on the test rows. {totals_sentence(held_out.test)}"
    rest = "the earlier rows" if held_out.scheme == "time" else "the other rows"
    if held_out.sample_rows is not None:
        rest = f"a sample of about {numbers.count(round(held_out.sample_rows, -3))} of {rest}"
    how = "with the same formulation and solver" if held_out.used_solver else "without the proof"
    weighted = "" if held_out.scheme == "time" else ", weighted to its size and training rate"
    by_tier = f" A tier's figures are those of the folds' rules like it{weighted}."
    return (
        f"{_split_sentence(held_out)} Each was predicted by rules learnt afresh from {rest}, {how}. "
        f"This took {numbers.seconds(held_out.seconds)}.{by_tier * bool(held_out.tiers)}"
    )


def _split_sentence(held_out: HeldOut) -> str:
    n_folds, column = held_out.n_folds, repr(held_out.column)
    if held_out.scheme == "time":
        order = "kept in their order" if held_out.column is None else f"put in order of {column}"
        return f"The rows were {order}, and {numbers.counted(n_folds, 'later period')} held out in turn."
    if held_out.scheme == "group":
        return f"The rows were split into {numbers.counted(n_folds, 'fold')}, with each {column} in only one."
    why = f" (one class has too few rows for {held_out.n_asked})" if n_folds < held_out.n_asked else ""
    return f"The rows were split at random into {n_folds} stratified folds{why}."
