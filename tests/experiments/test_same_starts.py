"""`compare`, an experiment and `solve` report the same Fast Boxes model and the same polished start."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyomo.environ as pyo
import pytest
from sklearn.datasets import load_breast_cancer

import boxopt
from boxopt import Boxes
from boxopt.formulations import Ladder
from tests.support.clock import LONG
from tests.support.plans import experiment_of

pytestmark = pytest.mark.slow

SEED, BOXES = 3, 2
# The starts are made before the solver runs, so it may stop at any gap.
SEARCH = {"gap": 1, "seed": SEED, "time_limit": LONG}
CANCER = load_breast_cancer(as_frame=True)
# Few rows and distinct values, so that every proof is quick.
X = CANCER.data.iloc[::4, :4].apply(lambda column: pd.qcut(column, 8, labels=False))
y = 1 - CANCER.target[::4]
SHORT = """
import pyomo.environ as pyo
def short(model, problem):
    model.short = pyo.Constraint(expr=model.conditions <= 1)
"""


class Short(Ladder):
    def build(self, problem, n_boxes):
        model = super().build(problem, n_boxes)
        model.short = pyo.Constraint(expr=model.conditions <= 1)
        return model


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def experiment(table, labels, settings, problem=None):
    """The records by method. `problem` brings what a spec has no key for: one-sided features, kept rules."""
    table.assign(malignant=labels).to_csv("t.csv", index=False)
    lines = [f"{name} = {value!r}" for name, value in ({"boxes": BOXES, "seed": SEED} | settings).items()]
    data = 'data = { source = "t.csv", target = "malignant", positive = 1 }'
    Path("s.toml").write_text("\n".join([data, f"time_limit = {LONG}", *lines]))
    jobs = experiment_of("s.toml").plan.jobs
    jobs = [replace(job, data=replace(job.data, problem=problem or job.data.problem)) for job in jobs]
    return {job.settings["method"]: job.run() for job in jobs}


def starts_of_result(result):
    return [
        (stage.boxes.rules(), pytest.approx(stage.loss), stage.meets_requirements)
        for stage in (result.fast_boxes, result.polished)
    ]


def starts_of_rows(rows):
    return [(row.model.rules(), row.loss, row.status == "feasible") for row in rows[:2].itertuples()]


def starts_of_records(records):
    return [
        (Boxes.from_dict(record["model"]).rules(), record["loss"], record["meets_requirements"])
        for record in (records["fast"], records["polished"])
    ]


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"boxes": "auto"},
        {"min_recall": 1.0},
        {"min_precision": 0.99},
        {"max_false_alarms": 1},
        {"max_flagged": 0.1},
        {"max_conditions": 1},
        {"condition_cost": 2.5},
        {"condition_cost": "auto"},
        {"only_above": ["mean radius"], "only_below": ["mean texture"]},
        {"keep": Boxes.parse("mean texture >= 7")},
        {"keep": Boxes.parse("mean texture >= 7"), "boxes": "auto"},
    ],
    ids=lambda given: " ".join(given) or "plain",
)
def test_under_each_requirement(given):
    boxes = given.get("boxes", BOXES)
    problem = boxopt.Problem(X, y, **{name: value for name, value in given.items() if name != "boxes"})
    expected = starts_of_result(boxopt.solve(problem, boxes, **SEARCH))

    rows = boxopt.compare(problem, boxes, solver="native", warm_start="polished", **SEARCH)
    assert starts_of_rows(rows) == expected
    methods = {"method": ["fast", "polished"]}
    if given.keys() & {"only_above", "keep"}:
        assert starts_of_records(experiment(X, y, methods | {"boxes": boxes}, problem)) == expected
    else:
        assert starts_of_records(experiment(X, y, methods | given)) == expected


def test_under_an_extension():
    Path("short.py").write_text(SHORT)
    problem = boxopt.Problem(X, y)
    result = boxopt.solve(problem, BOXES, extend="short.py:short", **SEARCH)
    assert (result.fast_boxes.meets_requirements, result.polished.meets_requirements) == (False, True)

    rows = boxopt.compare(problem, BOXES, Short(), warm_start="polished", **SEARCH)
    priced = rows[rows["group"] == "Short"]
    assert starts_of_rows(priced) == starts_of_result(result)
    assert "constraint of Short" in priced["reason"].iloc[0]
    assert pd.isna(priced["distance"].iloc[0])
    solve = experiment(X, y, {"extend": "short.py:short", "gap": 1})["exact"]["solve"]
    for name in ("fast_boxes", "polished"):
        assert solve[name] | {"seconds": 0} == pytest.approx(getattr(result, name).to_dict() | {"seconds": 0})


def test_under_a_budget_on_the_whole_breast_cancer_table():
    table, labels = CANCER.data.iloc[:, :10], 1 - CANCER.target
    problem = boxopt.Problem(table, labels, max_flagged=0.1)
    search = SEARCH | {"solver": "native"}
    expected = starts_of_result(boxopt.solve(problem, BOXES, **search))
    # The budget is 56 rows, so at best 56 of the 212 positives are caught.
    assert expected[1][1:] == (156, True)
    assert starts_of_rows(boxopt.compare(problem, BOXES, warm_start="polished", **search)) == expected
    records = experiment(table, labels, {"method": ["fast", "polished"], "max_flagged": 0.1})
    assert starts_of_records(records) == expected
