"""The report of `fit`, for a reader who knows the data and nothing of solvers."""

import math
import os
import shlex
import subprocess
from collections.abc import Sequence
from typing import Any

from boxopt.cli.advice import advice
from boxopt.cli.terminal import Page
from boxopt.conditions import printable
from boxopt.data.leaks import find_leaks
from boxopt.holdout import HeldOut
from boxopt.problem import Problem
from boxopt.render import numbers, tables, wording
from boxopt.render.holdout import held_out_sentence, held_out_table
from boxopt.result import Result, Status

_LOW_PRECISION = 0.5
_WIDEST_TELLING_GAP = 0.5


def leak_warnings(problem: Problem) -> list[str]:
    """One for each column that gives the label away, and then the flags that leave them all out."""
    warnings = find_leaks(problem)
    names = [
        str(feature.name)
        for feature in problem.features
        if any(warning.startswith(f"Column {feature.name!r} ") for warning in warnings)
    ]
    if len(names) < 2:
        return warnings
    words = [word for name in names for word in ("--drop", name)]
    flags = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    return [*warnings, f"To leave all of these out, run again with {flags}"]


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
    if training := tables.training_table(result, is_weighted=wording.is_weighted(problem)):
        page.add_gap()
        page.add_table(training)
    page.add_gap()
    page.add_paragraph(_verdict(result, problem), "green" if result.status == Status.OPTIMAL else "")
    if result.boxes is None or result.boxes.n_boxes == 0:
        for sentence in advice(result, problem):
            page.add_paragraph(sentence)
    elif result.score and (result.score.precision or 0) < _LOW_PRECISION:
        page.add_paragraph(
            "Most flagged rows are false alarms. For fewer, at the price of more misses, see boxopt tradeoff "
            "or set --min-precision."
        )
    return page


def _verdict(result: Result, problem: Problem) -> str:
    if result.status == Status.FEASIBLE and result.solver_report.stopped_by == "time_limit":
        found = f"These are the best rules found in {numbers.seconds(result.seconds)}, but not proved optimal"
        if result.gap is None or result.gap > _WIDEST_TELLING_GAP:
            return f"{found}: rules with a lower training loss may exist."
        rivals = wording.rivals(result, problem)
        # Rounded up, so that what is printed is proved too.
        most = math.ceil(100 * result.gap)
        return f"{found}: a {rivals} could have a training loss up to {most}% lower."
    return wording.proof_sentence(result, problem)
