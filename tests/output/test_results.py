"""The description of a result, for results made by hand."""

import io
import re
import sys
from dataclasses import replace
from html import unescape

import pandas as pd
import pytest

import boxopt
from boxopt import Interval, Problem, Result, Status
from boxopt.output.document import Text, to_terminal
from boxopt.output.results import describe_result
from boxopt.output.wording import advice
from boxopt.problem import has_requirements, is_weighted
from boxopt.result import SolverReport, Stage

NAMES = ["[bold]Torque[/bold] [Nm] :smile:", "wear\x1b[2J and\ntear", "温度"]
TABLE = pd.DataFrame([[row] * 3 for row in range(10)], columns=NAMES)
LABELS = pd.Series(["ok"] * 4 + ["fault", "ok", "fault", "fault", "ok", "fault"], name="state")
RULES = [[Interval(0, 3.5, 7.5), Interval(1, lower=-1234.5), Interval(2, upper=99)], [Interval(0, lower=6.5)]]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def make_result(problem, rules=RULES, **changes):
    boxes = problem.make_boxes(rules)
    score = problem.score(boxes)
    result = Result(
        Status.OPTIMAL, boxes, score.objective, score.loss, score.objective, score.loss, 1e-6, 2, score,
        tuple(problem.box_counts(boxes)), "highs", "ladder", SolverReport(stopped_by="proof"), 3.0, 2.0,
        Stage(problem.make_boxes(), 6.0, 4.0, 0.5),
        has_requirements=has_requirements(problem), is_weighted=is_weighted(problem),
    )  # fmt: skip
    return replace(result, **changes)


def unproved(problem, loss_bound, stopped_by="time_limit"):
    return make_result(
        problem,
        status=Status.FEASIBLE,
        loss_bound=loss_bound,
        bound=problem.perfect_objective - loss_bound,
        solver_report=SolverReport(stopped_by=stopped_by),
    )


def report(result, problem):
    return to_terminal([*describe_result(result, problem), *map(Text, advice(result, problem))])


def cells(text, name):
    line = next(line for line in text.splitlines() if line.strip().startswith(name + "  "))
    return re.split(r"\s{2,}", line.strip())[1:]


@pytest.fixture
def problem():
    return Problem(TABLE, LABELS, negative_weight=1)


@pytest.fixture(autouse=True)
def no_forced_colour(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


def test_counts_and_methods_are_labelled(problem):
    text = report(make_result(problem), problem)
    assert "state = fault" in text
    assert re.search("Positives caught +Missed +False alarms +Precision +Recall", text)
    assert cells(text, "Box 1") == ["3", "1", "1", "75.0%", "75.0%"]
    assert cells(text, "Whole model") == ["4", "0", "2", "66.7%", "100%"]
    assert "several boxes" in text
    assert cells(text, "Fast Boxes") == ["0", "0", "4.000", "6.000", "-", "50.0%", "0.50 s"]
    assert cells(text, "HiGHS") == ["2", "5", "2.000", "8.000", "8.000", "0%", "2.0 s"]
    assert re.search("Proved optimal.* 2 boxes.*1e-06", text)
    assert "weighted" not in text


def test_weighted_figures_say_so():
    problem = Problem(TABLE, LABELS, sample_weight=[0.5] * 9 + [2], positive="fault")
    text = report(make_result(problem), problem)
    assert "Training figures, weighted" in text
    assert cells(text, "Whole model")[:3] == ["3.5", "0", "1"]


def test_a_piped_rule_is_one_line_of_plain_text(problem, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    result = make_result(problem)
    text = report(result, problem)
    assert f"  Box 1: {result.boxes.rules()[0]}" in text.splitlines()
    assert NAMES[0] in text
    assert "\x1b" not in text


@pytest.mark.parametrize(("width", "kind"), [(5, "xterm"), (40, "xterm"), (80, "dumb"), (200, "xterm")])
def test_a_terminal_breaks_rules_only_between_conditions(problem, monkeypatch, width, kind):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("TERM", kind)
    monkeypatch.setattr(sys, "stdout", Terminal())
    result = make_result(problem)
    text = re.sub(r"\x1b\[[\d;]*m", "", report(result, problem))
    assert f"Box 1: {result.boxes.rules()[0]}\n" in re.sub(r"\n +and ", " and ", text)
    assert bool(re.search(r"\n +and wear", text)) == (width < 200)
    assert "\x1b" not in text
    for figure in ("Precision", "66.7%", "Objective", "8.000", "2.0 s"):
        assert figure in text
    if width >= 80:
        assert max(map(len, text.splitlines())) <= width


def test_an_unproved_result_says_what_is_known_and_what_to_try(problem):
    text = report(unproved(problem, 1.23456), problem)
    assert re.search("Not proved optimal.* time", text)
    assert re.search(r"below 1\.234\b.*38\.3%", text)
    assert "--time-limit" in text


def test_a_tiny_gap_is_not_shown_as_none(problem):
    text = report(unproved(problem, 1.99999, "gap"), problem)
    assert cells(text, "HiGHS")[2:6] == ["2.00000", "8.00000", "8.00001", "<0.001%"]


def test_a_start_that_breaks_a_requirement_has_no_gap():
    problem = Problem(TABLE, LABELS, negative_weight=1, min_recall=1)
    start = Stage(problem.make_boxes(), 9.0, 1.0, 0.5, meets_requirements=False)
    text = report(make_result(problem, fast_boxes=start), problem)
    assert cells(text, "Fast Boxes*")[5] == "-"
    assert re.search(r"(?s)\n +\* .*requirements.*Proved optimal.*requirements", text)


def test_a_solver_that_never_ran_gets_no_credit(problem):
    text = report(make_result(problem, solver_seconds=0.0), problem)
    assert cells(text, "Final model")[-1] == "-"
    assert "HiGHS was not needed." in text


def test_no_solution_rules_nothing_out():
    problem = Problem(TABLE, LABELS, min_recall=1)
    nothing = dict.fromkeys(["boxes", "objective", "loss", "bound", "loss_bound", "score"])
    result = make_result(problem, status=Status.NO_SOLUTION, solver_report=SolverReport(), **nothing)
    text = report(result, problem)
    assert re.search("No model was found.* may still be", text)
    assert "Proved" not in text


def test_an_infeasible_custom_formulation_is_not_blamed_on_requirements(problem):
    text = str(make_result(problem, status=Status.INFEASIBLE, formulation="Mine"))
    assert "Mine" in text and "constraints" in text and "requirements" not in text


def test_print_a_notebook_and_the_report_say_the_same(problem):
    result = unproved(problem, 1.23456)
    for html in (result._repr_html_(), boxopt.report(problem, result)):
        words = " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())
        for line in str(result).splitlines():
            assert " ".join(re.sub(r"(Box \d):", r"\1", line).split()) in words
