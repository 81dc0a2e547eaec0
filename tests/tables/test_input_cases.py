"""Inputs that break rule learners, from a file through learning, saving and predicting to the exports."""

import csv
import io
import json
import math
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import boxopt
from boxopt.cli import main
from boxopt.testing import brute_force

SOLVE = ["solve", "--boxes", "1", "--threads", "1"]
FAST = ["fast", "--boxes", "1"]
X = np.array([3, 9, 1, 12, 5, 7, 11, 2, 8, 4, 10, 6], dtype=float)
IS_HIGH = X >= 10
Y = np.where(IS_HIGH, "bad", "ok")


@pytest.fixture
def learn(tmp_path, monkeypatch, capfd):
    """Learn from columns saved as CSV. Gives the JSON result, or the message of a refusal."""
    monkeypatch.chdir(tmp_path)

    def learn(columns, *options, command=FAST, code=0):
        pd.DataFrame(columns).to_csv("t.csv", index=False)
        assert main([*command, "t.csv", "--json", "--out", "m.json", *options]) == code
        out, err = capfd.readouterr()
        return json.loads(out) if out else err

    return learn


@pytest.fixture
def predicted(capfd):
    """The labels from `predict` for the table just learned from, checked against both exports."""

    def predicted():
        assert main(["predict", "m.json", "t.csv"]) == 0
        rows = list(csv.DictReader(io.StringIO(capfd.readouterr().out)))
        boxes, module, table = boxopt.Boxes.load("m.json"), {}, pd.read_csv("t.csv")
        exec(boxopt.export(boxes, "python"), module)
        assert table.apply(module["box"], axis=1).tolist() == [int(row["box"]) for row in rows]
        with closing(sqlite3.connect(":memory:")) as database:
            table.to_sql("t", database, index=False)
            sql = boxopt.export(boxes, "sql", dialect="sqlite")
            flags = database.execute(f"SELECT {sql} FROM t").fetchall()
        assert flags == [(row["box"] != "0",) for row in rows]
        return [row["prediction"] for row in rows]

    return predicted


@pytest.mark.parametrize(
    "name", ['a "b" [c]', "x=1", "select", "温度", "7", "=1+1", "<script>", "'; DROP", "$x$"]
)
def test_awkward_names_survive(learn, predicted, name):
    model = boxopt.Boxes.parse(learn({name: X, "y": Y})["rules"][0])
    assert (str(model.features[0].name), model.boxes) == (name, ((boxopt.Interval(0, 10),),))
    assert predicted() == list(Y)


@pytest.mark.parametrize("level", ["=1+1", "<script>", "'; DROP", "$x$"])
def test_awkward_levels_stay_text(learn, predicted, level):
    assert learn({"kind": np.where(IS_HIGH, level, "plain"), "y": Y}, command=SOLVE)["loss"] == 0
    assert predicted() == list(Y)


@pytest.mark.parametrize(("rare", "common"), [("Yes", "No"), (True, False), (1, -1), (2, 1)])
def test_predictions_come_in_the_files_labels(learn, predicted, rare, common):
    labels = np.where(IS_HIGH, rare, common)
    learn({"x": X, "y": labels})
    assert predicted() == list(map(str, labels))


def test_more_than_two_labels(learn, predicted):
    columns = {"x": X, "y": np.where(X < 4, "low", Y)}
    assert "'bad', 'low', 'ok'" in learn(columns, code=2)
    learn(columns, "--positive", "bad")
    assert predicted() == np.where(IS_HIGH, "bad", "not bad").tolist()


def test_missing_cells_fail_the_rule_everywhere(learn, predicted):
    learn({"x": [*X, "", "NA", "?"], "y": [*Y, "ok", "ok", "ok"]}, command=SOLVE)
    assert predicted() == [*Y, "ok", "ok", "ok"]


@pytest.mark.parametrize("command", [FAST, SOLVE], ids=["fast", "solve"])
@pytest.mark.parametrize(
    "values",
    [X * 1e-9, X + 1.7e9, 1 + X * 1e-12, np.where(X == 12, math.inf, np.where(X == 1, -math.inf, X))],
    ids=["tiny", "timestamps", "close", "infinite"],
)
def test_scale_does_not_change_the_split(learn, capfd, command, values):
    assert learn({"x": values, "y": Y}, command=command)["loss"] == 0
    assert boxopt.Boxes.load("m.json").predict(pd.DataFrame({"x": values})).tolist() == list(Y)


@pytest.mark.parametrize("command", ["fast", "solve"])
def test_few_positives(learn, predicted, command):
    assert "only one class" in learn({"x": X, "y": ["ok"] * 12}, command=[command], code=2)
    labels = np.where(X == 12, "bad", "ok")
    for boxes in ("auto", "4"):
        assert learn({"x": X, "y": labels}, "--boxes", boxes, command=[command])["n_boxes"] == 1
        assert predicted() == list(labels)


def test_degenerate_columns_and_contradicting_rows_give_the_optimum(learn):
    table = pd.DataFrame(
        {"same": 1, "nearly": X == 3, "x": X // 2, "copy": X // 2, "two": X % 2}, dtype=float
    )
    table, labels = pd.concat([table, table[:4]]), [*Y, "bad", "ok", "ok", "ok"]
    problem = boxopt.Problem(table, labels)
    result = learn(table.assign(y=labels), command=SOLVE)
    assert result["status"] == "optimal"
    assert result["loss"] == pytest.approx(problem.score(brute_force(problem, 1)).loss)


def test_dates_are_ordered_and_printed_as_dates(learn, predicted):
    days = [f"2024-03-{day:02.0f}" for day in 2 * X]
    assert learn({"day": days, "y": Y}, command=SOLVE)["rules"] == ["day ≥ 2024-03-19"]
    assert predicted() == list(Y)
    assert "--date-order" in learn({"day": [f"{day:.0f}/3/2024" for day in X], "y": Y}, code=2)
    assert "spreadsheet's dates" in learn({"Order date": 45000 + X, "y": Y})["notes"][0]


def test_a_counter_in_a_short_file_sorted_by_label_gets_a_caution(learn):
    assert "'pos', which numbers the rows" in learn({"pos": range(12), "y": sorted(Y)})["cautions"][0]


@pytest.mark.parametrize("command", [FAST, SOLVE], ids=["fast", "solve"])
def test_a_weight_of_two_is_the_row_twice(learn, command):
    table = pd.DataFrame({"x": X, "y": np.where(X == 6, "bad", Y)})
    twice = learn(pd.concat([table, table[:4]]), command=command)
    weighted = learn(table.assign(w=[2] * 4 + [1] * 8), "--weight", "w", command=command)
    assert (weighted["training"], weighted["rules"]) == (twice["training"], twice["rules"])
