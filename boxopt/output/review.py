"""The parts of the report that let a reviewer judge the rules: a summary, event rates and provenance."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from boxopt import __version__
from boxopt.boxes import Boxes
from boxopt.conditions import Interval, LevelSet, printable
from boxopt.output import wording
from boxopt.output.markup import element
from boxopt.problem import Problem, row_weights
from boxopt.result import Result
from boxopt.runtime import text as numbers
from boxopt.score import Counts
from boxopt.validation.estimates import HeldOut
from boxopt.validation.measuring import bands_of

_MAX_BANDS = 12
_TESTED_ON = {
    "random": "rules learnt this way were tested on rows kept back at random. There",
    "time": "rules learnt this way from earlier rows were tested on later ones. There",
    "group": "rules learnt this way were tested on groups kept back from them. There",
    "test": "the rules were tested on a separate table. There",
}


def summary_html(problem: Problem, boxes: Boxes, held_out: HeldOut | None, n_warnings: int) -> str:
    event = f"{wording.target_name(problem.labels)} is {printable(problem.labels.positive)}"
    counts = Counts.tally(np.logical_or.reduce(problem.contains(boxes)), problem.y, row_weights(problem))
    positives = counts.true_positives + counts.false_negatives
    total = positives + counts.false_positives + counts.true_negatives
    sentences = [
        f"In {numbers.count(positives)} of {numbers.counted(total, 'row')} "
        f"({numbers.percent(positives / total)}), {event}. This page calls those rows positives."
    ]
    if not boxes.n_boxes:
        sentences.append("No rule was found that is worth its false alarms, so no row is flagged.")
    else:
        rules = "The rule below tries" if boxes.n_boxes == 1 else f"The {boxes.n_boxes} rules below try"
        sentences[0] += (
            f" {rules} to find them. A row is flagged if it meets every condition of "
            f"{'the rule' if boxes.n_boxes == 1 else 'at least one rule'}. A rule is also called a box."
        )
        if held_out is not None and held_out.counts:
            measured = (
                held_out.estimate(name).value for name in ("share_flagged", "recall", "precision", "lift")
            )
            sentences.append(
                f"To see what to expect in use, {_TESTED_ON[held_out.scheme]} they "
                f"{_achievement(*measured, is_by_time=held_out.scheme == 'time')}"
            )
            if held_out.by_amount:
                caught = numbers.percent(held_out.estimate("amount_recall").value)
                sentences[-1] += f" By amount, they caught {caught} of what the positives are worth."
        else:
            sentences.append(
                "On the rows that they were learnt from, they "
                f"{_achievement(counts.share_flagged, counts.recall, counts.precision, counts.lift)} "
                "They were not tested on other rows, where they are likely to do worse."
            )
    if n_warnings:
        sentences.append(f"Before relying on this, read the {numbers.counted(n_warnings, 'warning')} below.")
    return f'<div class="summary">{"".join(element("p", sentence) for sentence in sentences)}</div>'


def _achievement(
    flagged: float | None,
    recall: float | None,
    precision: float | None,
    lift: float | None,
    *,
    is_by_time: bool = False,
) -> str:
    if precision is None:
        return "flagged no row."
    return (
        f"flagged {numbers.percent(flagged)} of the rows and caught {numbers.percent(recall)} of the "
        f"positives. Of the flagged rows, {numbers.percent(precision)} were positives: "
        f"{numbers.ratio(lift)} times as many as among rows picked at random"
        f"{' from the same periods' * is_by_time}."
    )


def rates_html(problem: Problem, boxes: Boxes) -> str:
    """For each column that the rules use, the share of positives in each band of its values."""
    weights = row_weights(problem)
    tables = {at: list(_band_rates(problem, boxes, at)) for at in boxes.used_features}
    overall = float(np.average(problem.y, weights=weights))
    parts = []
    for at, rows in tables.items():
        body = "".join(
            f"<tr>{element('th', name)}{element('td', numbers.count(size))}"
            f"{element('td', numbers.percent(rate))}"
            f'<td class="bar" style="--rate:{rate:.1%};--overall:{overall:.1%}"></td></tr>'
            for name, size, rate in rows
        )
        head = f"{element('th', problem.features[at].name)}<th>Rows</th><th>Positive</th><td></td>"
        parts.append(f'<table class="rates"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>')
    meaning = (
        "The share of positives among the training rows, for each column that the rules use, taken alone. "
        f"Bars run from 0 to 100%, and the line marks the share among all rows, {numbers.percent(overall)}."
    )
    return f'{element("p", meaning)}<div class="columns">{"".join(parts)}</div>'


def _band_rates(problem: Problem, boxes: Boxes, at: int) -> Iterator[tuple[str, float, float]]:
    feature, starts, ends = problem.features[at], list[float](), list[float]()
    for part in (condition for box in boxes for condition in box if condition.feature == at):
        if isinstance(part, Interval):
            starts, ends = [*starts, part.lower], [*ends, part.upper]
        elif isinstance(part, LevelSet):
            starts += map(feature.levels.index, part.levels)
    names, codes = bands_of(feature, problem.X[:, at], _MAX_BANDS, starts, ends)
    weights = row_weights(problem)
    sizes, positives = (
        np.bincount(codes, each, len(names)).tolist() for each in (weights, weights * problem.y)
    )
    return (
        (name, size, hits / size) for name, size, hits in zip(names, sizes, positives, strict=True) if size
    )


def provenance_facts(problem: Problem, result: Result, source: str, options: str | None) -> dict[str, str]:
    if Path(source).is_file():
        with Path(source).open("rb") as file:
            digest = f"{hashlib.file_digest(file, 'sha256').hexdigest()} (of the file)"
    else:
        table = hashlib.sha256(repr([feature.name for feature in problem.features]).encode())
        for column in (*problem.X.T, problem.y, problem.weights):
            table.update(column.tobytes())
        digest = f"{table.hexdigest()} (of the table in memory)"
    search = (
        f"at most {numbers.counted(result.max_boxes, 'rule')}, {problem.condition_types} conditions, "
        f"{wording.solver_name(result.solver)}"
    )
    return {
        "SHA-256": digest,
        **({"Options": options} if options else {}),
        "Search": search,
        "Version": f"boxopt {__version__}",
    }


def facts_html(facts: Mapping[str, str]) -> str:
    return f"<dl>{''.join(element('dt', name) + element('dd', fact) for name, fact in facts.items())}</dl>"
