"""The report and the notebook display, read back with an HTML parser."""

import base64
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import boxopt
from boxopt import Interval, LevelSet, Problem, Result, Status
from boxopt.problem import has_requirements, is_weighted
from boxopt.result import SolverReport
from boxopt.score import Counts
from boxopt.validation.estimates import HeldOut

NAME = '<script>alert("$x$")</script>'
LEVEL = '"><img src=x onerror=y> &amp;'
TARGET = "</title><i>"
ROWS = pd.DataFrame({NAME: np.arange(20.0), "kind": [LEVEL, "b"] * 10, "third": np.arange(20.0) % 7})
LABELS = pd.Series(np.where(np.arange(20) >= 14, "<u>", "fine"), name=TARGET)
RULES = [[Interval(0, 12), LevelSet(1, [LEVEL])], [Interval(0, 15), Interval(2, 4)]]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text, self.style, self._open = [], "", "", []
        self.feed(html)
        assert not self._open

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag not in ("meta", "link", "img"):
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag
        self.text += "|" * (tag in ("td", "th"))

    def handle_data(self, data):
        if self._open[-1:] == ["style"]:
            self.style += data
        else:
            self.text += data

    def all(self, *tags):
        return [attributes for tag, attributes in self.elements if tag in tags]


def result_for(problem, rules=RULES):
    boxes = problem.make_boxes(rules)
    score = problem.score(boxes)
    return Result(
        Status.OPTIMAL, boxes, score.objective, score.loss, score.objective, score.loss, 1e-6, 2, score,
        tuple(problem.box_counts(boxes)), "highs", "ladder", SolverReport(stopped_by="proof"), 3.0, 2.0,
        notes=("<i>from the search",),
        has_requirements=has_requirements(problem), is_weighted=is_weighted(problem),
    )  # fmt: skip


def without_model(result):
    unknown = dict.fromkeys(["boxes", "objective", "loss", "bound", "loss_bound", "score"])
    return replace(result, status=Status.INFEASIBLE, box_counts=(), **unknown)


@pytest.fixture(scope="module")
def problem():
    return Problem(ROWS, LABELS)


@pytest.fixture(scope="module")
def page(problem):
    return Parsed(boxopt.report(problem, result_for(problem), source="<u>.csv"))


def test_the_page_has_rules_counts_proof_notes_and_sql(page, problem):
    boxes = result_for(problem).boxes
    assert all(rule in page.text for rule in boxes.rules())
    assert "Positives caught|Missed|False alarms|Precision|Recall|" in page.text
    assert "Whole model|4|2|1|80.0%|66.7%|" in page.text
    assert "Proved optimal: no model with at most 2 boxes" in page.text
    assert page.text.count("<i>from the search") == 1
    assert boxopt.export(boxes, "sql", dialect="postgres").strip() in page.text


def test_the_page_names_no_folder_and_no_loss_that_was_not_used(problem):
    result = replace(without_model(result_for(problem)), custom_objective=True, formulation="Mine")
    source = "/home/me/claims.csv"
    text = Parsed(
        boxopt.report(problem, replace(result, notes=(f"{source} is not UTF-8",)), source=source)
    ).text
    assert "claims.csv" in text and "/home" not in text
    assert "the objective of the formulation Mine" in text and "misses +" not in text


def test_users_text_makes_no_element(page):
    assert all(text in page.text for text in (NAME, LEVEL, TARGET, "<u>.csv"))
    assert not page.all("script", "i", "u")
    assert not [name for _, attributes in page.elements for name in attributes if name.startswith("on")]


def test_the_page_is_self_contained(page):
    links = [each[name] for _, each in page.elements for name in ("src", "href") if name in each]
    assert all(link.startswith("data:") for link in links)
    assert "url(" not in page.style and "@import" not in page.style
    assert len(page.all("img")) == 2
    for number, image in enumerate(page.all("img"), start=1):
        assert base64.b64decode(image["src"].split(",")[1]).startswith(b"\x89PNG")
        assert f"Box {number}, {NAME} ≥" in image["alt"]


def test_pages_for_the_empty_model_and_for_none(problem):
    empty = Parsed(boxopt.report(problem, result_for(problem, [])))
    assert "The model is empty" in empty.text and not empty.all("img")
    none = Parsed(boxopt.report(problem, without_model(result_for(problem))))
    assert "Proved infeasible" in none.text and not none.all("img", "pre")


@pytest.mark.slow
def test_held_out_figures_stand_apart_from_the_training_figures(problem):
    def section(held_out):
        html = boxopt.report(problem, result_for(problem), held_out=held_out)
        return Parsed(html).text.split("Box 2")[1].split("Training figures")[0]

    estimate = section(HeldOut((Counts(1, 1, 2, 6), Counts(1, 2, 2, 5)), n_folds=2, n_asked=2))
    assert "Recall|33.3%|" in estimate and "Precision|40.0%|" in estimate and "66.7%" not in estimate
    missing = section(HeldOut(missing="it was interrupted"))
    assert "it was interrupted" in missing and "Recall" not in missing


def test_weighted_counts_are_called_so():
    problem = Problem(ROWS, LABELS, sample_weight=np.full(20, 2))
    page = Parsed(boxopt.report(problem, result_for(problem)))
    assert "Training figures, weighted" in page.text and "Positives caught: 8" in page.text


def test_notebook_display_keeps_text_and_styles_to_itself(problem):
    result = result_for(problem)
    for shown in (result, result.boxes):
        html = shown._repr_html_()
        cell = Parsed(html)
        assert all(rule in cell.text for rule in result.boxes.rules())
        assert not cell.all("script", "img", "i", "u") and "$x$" not in html
        selectors = [each for group in re.findall(r"([^{}]+)\{", cell.style) for each in group.split(",")]
        assert selectors and all(each.strip().startswith(".boxopt") for each in selectors)
        assert not re.search(r"[{;]color:", cell.style)
    assert "Proved infeasible" in Parsed(without_model(result)._repr_html_()).text


def test_a_result_prints_as_a_short_report(problem):
    result = result_for(problem)
    assert re.search(r"Whole model +4 +2 +1 +80.0% +66.7%", str(result))
    assert f"Box 1: {result.boxes.rules()[0]}" in str(result) and "Proved optimal" in str(result)
    assert repr(result).startswith("Result(status='optimal', objective=") and len(repr(result)) < 300
    assert repr(without_model(result)).endswith("loss=None, gap=None, boxes=None)")


def test_a_solved_result_knows_its_requirements_and_weights():
    problem = Problem(ROWS, LABELS, sample_weight=np.full(20, 2), min_recall=0.5)
    text = str(boxopt.solve(problem, 1, solver="highs", warm_start="none"))
    assert "that meets the requirements" in text and "Training figures, weighted" in text


@pytest.mark.slow
def test_a_figure_shows_itself_in_a_notebook(problem):
    image, _ = boxopt.plot(result_for(problem).boxes, ROWS, LABELS)._repr_png_()
    assert image.startswith(b"\x89PNG")
