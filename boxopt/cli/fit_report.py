"""The report of `fit`, for a reader who knows the data and nothing of solvers."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from boxopt.boxes import Boxes
from boxopt.cli.advice import advice
from boxopt.conditions import printable
from boxopt.output import wording
from boxopt.output.evaluation import training_figures
from boxopt.output.holdout import held_out_sentence, held_out_table, periods_table, stability_table
from boxopt.output.terminal import Page
from boxopt.problem import Problem, row_counts
from boxopt.result import Result, Status
from boxopt.tables.table import listed
from boxopt.validation.doubts import adjacent_flags, find_leaks, rule_warnings, time_warnings
from boxopt.validation.estimates import HeldOut
from boxopt.validation.splits import Scheme


def leak_warnings(problem: Problem) -> list[str]:
    """A warning for each column that leaks the label, and then the flags that drop them all."""
    leaks = find_leaks(problem)
    warnings = list(leaks.values())
    if len(leaks) < 2:
        return warnings
    names = [str(feature.name) for feature in problem.features]
    if neighbours := adjacent_flags(problem, leaks):
        warnings.append(
            f"Also check {listed([names[at] for at in neighbours])}. The figures show no leak there, "
            "but a flag that stands beside leaking ones and looks like them may record the outcome too."
        )
    words = [word for at in sorted([*leaks, *neighbours]) for word in ("--drop", names[at])]
    flags = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    return [*warnings, f"To leave all of these out, run again with {flags}"]


def model_warnings(problem: Problem, models: Iterable[Boxes | None], scheme: Scheme) -> list[str]:
    """The warnings about the columns that any of these models uses, each once."""
    found = ([*rule_warnings(problem, boxes), *time_warnings(problem, boxes, scheme)] for boxes in models)
    return list(dict.fromkeys(chain.from_iterable(found)))


def add_warnings(page: Page, warnings: Sequence[str]) -> None:
    if warnings:
        page.add_gap()
        page.add_paragraph("Warning: the figures below may be too good to be true", "bold red")
    for warning in warnings:
        page.add_paragraph(printable(warning), "yellow", "  ")


def held_out_json(held_out: HeldOut | None) -> dict[str, Any] | None:
    return None if held_out is None else held_out.to_dict() | {"method": held_out_sentence(held_out)}


def fit_page(problem: Problem, result: Result, held_out: HeldOut | None, warnings: Sequence[str]) -> Page:
    page = Page()
    if result.boxes is not None:
        page.add_gap()
        page.add_rules(result.boxes)
    add_warnings(page, warnings)
    if held_out is not None:
        page.add_gap()
        if held_out.counts:
            page.add_table(held_out_table(held_out))
        page.add_paragraph(held_out_sentence(held_out), indent="  " if held_out.counts else "")
        stability = held_out.stability
        details = [
            periods_table(held_out),
            stability_table(stability) if stability and stability.conditions else None,
        ]
        for table in filter(None, details):
            page.add_gap()
            page.add_table(table)
    if training := training_figures(problem, result):
        page.add_gap()
        page.add_table(training)
    page.add_gap()
    verdict = wording.analysts_verdict(result)
    page.add_paragraph(verdict, "green" if result.status == Status.OPTIMAL else "")
    if result.boxes is None or result.boxes.n_boxes == 0:
        for sentence in advice(result, problem):
            page.add_paragraph(sentence)
    elif (counts := row_counts(problem, result.boxes) or result.score) and (
        counts.false_positives > counts.true_positives
    ):
        budget = "set" if problem.requirements.max_flagged is None else "lower"
        # A precision counts cases, so it is refused with an amount.
        precision = f" or {'set ' * (budget != 'set')}--min-precision" * (problem.amounts is None)
        page.add_paragraph(
            "Most flagged rows are false alarms. For fewer, at the price of more misses, see boxopt "
            f"tradeoff, or {budget} --max-flagged{precision}."
        )
    return page
