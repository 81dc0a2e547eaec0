"""Requirements hold on the model that is saved, from Python and from the command line."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boxopt
from boxopt import Boxes, Problem, Status
from boxopt.cli import main
from boxopt.testing import brute_force

X = pd.DataFrame(
    {
        "heat": [10, 15, 20, 25, 30, 35, 40, 40, 45, 50, 55, 60, 65, 70, 75, 80, 45, 42],
        "noise": [5, 4, 6, 5, 5, 4, 5, 5, 6, 4, 5, 5, 6, 4, 5, 6, 1, 9],
    }
)
y = np.array([0, 1, 0, 0, 0, 1, 1, 0, 1, 1, 0, 1, 0, 0, 1, 0, 0, 0])
COSTS = {"negative_weight": 0.6, "condition_cost": 0.05}
EACH = {
    "min_recall": 0.9,
    "min_precision": 0.9,
    "max_false_alarms": 0,
    "max_conditions": 2,
    "only_above": "heat",
    "only_below": "noise",
}
TOGETHER = {"min_recall": 0.8, "min_precision": 0.4, "max_false_alarms": 7, "max_conditions": 3}
SINGLES = [{name: value} for name, value in EACH.items()]
PAIRS = [one | other for one, other in combinations(SINGLES, 2)]
EVERYTHING = EACH | TOGETHER
IMPOSSIBLE = [
    {"min_recall": 1, "max_false_alarms": 0},
    {"min_recall": 0.9, "min_precision": 0.9},
    {"min_recall": 0.1, "min_precision": 0.5, "max_conditions": 0},
    {"min_recall": 1, "max_false_alarms": 5, "only_above": "heat", "only_below": "heat"},
]


def holds(boxes, name, value):
    """From predictions and faces alone."""
    flagged = boxes.predict(X) == 1
    hits, false_alarms = (flagged & (y == 1)).sum(), (flagged & (y == 0)).sum()
    lower, upper = map(np.isfinite, boxes.bounds())
    if name.startswith("only"):
        return not (upper if name == "only_above" else lower)[:, X.columns.get_loc(value)].any()
    return {
        "min_recall": hits >= value * y.sum(),
        "min_precision": hits >= value * flagged.sum(),
        "max_false_alarms": false_alarms <= value,
        "max_conditions": lower.sum() + upper.sum() <= value,
    }[name]


def check_saved(asked, status, loss):
    problem = Problem(X, y, **COSTS, **asked)
    best = brute_force(problem, 2)
    if best is None:
        assert (status, loss, Path("model.json").exists()) == (Status.INFEASIBLE, None, False)
        return
    saved = Boxes.load("model.json")
    assert [name for name, value in asked.items() if not holds(saved, name, value)] == []
    assert (status, loss) == (Status.OPTIMAL, pytest.approx(problem.score(best).loss))
    assert problem.score(problem.make_boxes(saved)).loss == pytest.approx(loss)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_requirement_binds_and_the_cases_are_what_they_claim():
    free = brute_force(Problem(X, y, **COSTS), 2)
    assert [name for name, value in EACH.items() if holds(free, name, value)] == []
    assert brute_force(Problem(X, y, **EVERYTHING), 2) is not None
    assert [brute_force(Problem(X, y, **asked), 2) for asked in IMPOSSIBLE] == [None] * len(IMPOSSIBLE)


@pytest.mark.parametrize(
    ("asked", "formulation", "warm_start"),
    [
        *((asked, "ladder", ["polished", "fast", "none"][n % 3]) for n, asked in enumerate(PAIRS)),
        *((asked, "paper", "polished") for asked in (TOGETHER, EVERYTHING, IMPOSSIBLE[0])),
        *((asked, "ladder", "none") for asked in SINGLES),
    ],
    ids=str,
)
@pytest.mark.parametrize("solver", ["auto", "highs"])
@pytest.mark.slow
def test_from_python(asked, formulation, warm_start, solver):
    problem = Problem(X, y, **COSTS, **asked)
    result = boxopt.solve(problem, 2, formulation, solver, warm_start=warm_start, threads=1)
    if result.boxes is not None:
        result.boxes.save("model.json")
    check_saved(asked, result.status, result.loss)


@pytest.mark.parametrize("asked", [*SINGLES, EVERYTHING, *IMPOSSIBLE], ids=str)
@pytest.mark.slow
def test_from_the_command_line(asked, capfd):
    X.assign(fault=y).to_csv("data.csv", index=False)
    options = [f"--{name.replace('_', '-')}={value}" for name, value in (COSTS | asked).items()]
    code = main(["solve", "data.csv", "--boxes=2", "--threads=1", "--json", "--out=model.json", *options])
    answer = json.loads(capfd.readouterr().out)
    assert code == (1 if asked in IMPOSSIBLE else 0)
    check_saved(asked, answer["status"], answer["loss"])
