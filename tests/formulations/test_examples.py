"""The files in formulations/, against plain enumeration of the problems that they state."""

import ast
import json
import re
import runpy
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boxopt
from boxopt import Boxes, InputError, Problem, Status
from boxopt.cli import main
from boxopt.testing import brute_force, check_formulation
from tests.support.problems import (
    every_condition,
    random_problem,
)

FOLDER = Path(__file__).parents[2] / "formulations"
FILES = sorted(FOLDER.glob("*.py"))
SPECS = {
    name: f"{file}:{name}"
    for file in FILES
    for name in re.findall(r"^class ([A-Z]\w*)", file.read_text(encoding="utf-8"), flags=re.MULTILINE)
}
# The best plain rule gives up the one fault at site b.
TABLE = pd.DataFrame(
    {
        "heat": [20, 25, 30, 35, 40, 45, 50, 55, 60, 65, 70, 75],
        "noise": [3, 6, 5, 5, 6, 2, 9, 4, 5, 6, 1, 7],
        "site": list("aabbbaaaaaaa"),
        "fault": [0, 0, 1, 0, 0, 0, 0, 0, 1, 1, 0, 1],
    }
)
PRICES = {"negative_weight": 1, "condition_cost": 0.1}
OPTIONS = ["--boxes", "1", "--threads", "1", "--negative-weight", "1", "--condition-cost", "0.1"]


def example(name, **settings):
    return runpy.run_path(SPECS[name].rpartition(":")[0])[name](**settings)


def faults(**settings):
    return Problem(TABLE.drop(columns="fault"), TABLE["fault"], **PRICES, **settings)


def least(loss, problem, n_boxes):
    choices = [[None, *every_condition(problem, feature)] for feature in range(problem.n_features)]
    distinct = {}
    for parts in product(*choices):
        alone = problem.make_boxes([filter(None, parts)])
        distinct[problem.contains(alone).tobytes(), alone.n_conditions, alone.used_features] = alone.boxes[0]
    unions = (boxes for size in range(n_boxes + 1) for boxes in combinations(distinct.values(), size))
    losses = (loss(problem, problem.make_boxes(union)) for union in unions)
    return min(value for value in losses if value is not None)


def group_loss(recall, column):
    def loss(problem, boxes):
        rows = problem.y & (problem.weights > 0)
        values = pd.Series(problem.X[rows, column])
        if problem.features[column].kind != "category":
            values = np.sign(values - values.median()).clip(lower=0)
        weights = problem.weights[rows]
        caught = weights * problem.contains(boxes).any(axis=0)[rows]
        groups = values.fillna(-1).to_numpy()
        passes = all(caught[groups == g].sum() >= recall * weights[groups == g].sum() - 1e-9 for g in groups)
        return problem.score(boxes).loss if passes else None

    return loss


def sensor_loss(*prices):
    return lambda problem, boxes: problem.score(boxes).loss + sum(prices[j] for j in boxes.used_features)


@pytest.fixture
def solve_table(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    TABLE.to_csv("faults.csv", index=False)

    def run(formulation, *more):
        spec = SPECS.get(formulation, formulation)
        code = main(["solve", "faults.csv", *OPTIONS, "--out", "model.json", "--formulation", spec, *more])
        return code, *capfd.readouterr()

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECS)
def test_every_example_passes_the_checker(name):
    unsupported = ["requirements"] if name == "ConditionMenu" else []
    check_formulation(SPECS[name], boxes=1 if name.startswith("Paper") else 2, unsupported=unsupported)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GroupRecall", "SensorPrice"])
def test_extensions_run_on_the_bundled_data(name, capfd, clock):
    assert main(["solve", "--threads=1", "--json", "--formulation", SPECS[name]]) == 0
    assert json.loads(capfd.readouterr().out)["training"]["recall"] > (0.95 if name == "GroupRecall" else 0.5)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_examples_are_listed_and_use_only_public_names(file):
    assert file.name in (FOLDER / "README.md").read_text(encoding="utf-8")
    nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
    ours = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and "boxopt" in node.module}
    assert ours <= {"boxopt", "boxopt.formulations"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("name", "settings", "loss"),
    [
        ("GroupRecall", {"recall": 0.6, "column": "x1"}, group_loss(0.6, 1)),
        ("SensorPrice", {"price": 0.3, "prices": {"x1": 0.8}}, sensor_loss(0.3, 0.8)),
    ],
)
def test_extensions_equal_enumeration_on_both_bases(name, settings, loss, seed):
    n_boxes = 1 + seed % 2
    problem = random_problem(seed, n_rows=14 if n_boxes == 1 else 7, most_positives=4, negative_weight=1.5)
    expected = pytest.approx(least(loss, problem, n_boxes))
    for base, warm_start in (("", "polished"), ("Paper", "none")):
        formulation = example(base + name, **settings)
        result = boxopt.solve(problem, n_boxes, formulation, warm_start=warm_start, threads=1)
        assert result.status == Status.OPTIMAL
        assert result.loss == expected
        assert loss(problem, result.boxes) == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_menu_equals_brute_force(seed):
    problem = random_problem(seed)
    result = boxopt.solve(problem, 2, SPECS["ConditionMenu"], warm_start=["fast", "none"][seed % 2])
    assert (result.status, result.formulation) == (Status.OPTIMAL, "ConditionMenu")
    assert result.score.loss == pytest.approx(problem.score(brute_force(problem, 2)).loss)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("GroupRecall", group_loss(0.95, 2)),
        ("SensorPrice", sensor_loss(1, 1, 1)),
        ("ConditionMenu", sensor_loss(0, 0, 0)),
    ],
)
def test_the_command_line_saves_the_optimum(solve_table, name, loss):
    problem = faults()
    code, out, _ = solve_table(name, "--json")
    answer, saved = json.loads(out), Boxes.load("model.json")
    assert (code, answer["status"], answer["formulation"]) == (0, "optimal", name)
    assert answer["loss"] == pytest.approx(loss(problem, problem.make_boxes(saved)))
    if name == "GroupRecall":
        problem, loss = faults(min_recall=1), sensor_loss(0, 0, 0)
    # The plain optimum for each set of sensors, since enumerating three features is slow.
    subsets = (list(names) for size in (1, 2, 3) for names in combinations(TABLE.columns[:3], size))
    floor = problem.requirements.min_recall
    parts = [Problem(TABLE[names], TABLE["fault"], **PRICES, min_recall=floor) for names in subsets]
    assert answer["loss"] == pytest.approx(min(loss(part, brute_force(part, 1)) for part in parts))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GroupRecall", "PaperGroupRecall"])
def test_a_start_that_breaks_the_constraint_is_marked_and_not_returned(solve_table, name):
    assert "Polished start*" not in solve_table(name, "--negative-weight", "5")[1]
    code, out, err = solve_table(name, "--negative-weight", "5", "--warm-start", "fast")
    assert code == 0
    assert "Fast Boxes*" in out
    assert "start does not meet" in err
    assert Boxes.load("model.json").predict(TABLE)[2] == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GroupRecall", "PaperGroupRecall"])
def test_an_impossible_constraint_is_infeasible(solve_table, name):
    result = boxopt.solve(faults(max_false_alarms=0), 1, example(name, recall=0.5, column="site"))
    assert (result.status, result.boxes) == (Status.INFEASIBLE, None)
    code, out, _ = solve_table(name, "--max-false-alarms", "0")
    assert (code, "Proved infeasible" in out, Path("model.json").exists()) == (1, True, False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SensorPrice", "PaperSensorPrice"])
def test_every_method_is_evaluated_by_the_custom_objective(solve_table, name):
    problem = faults()
    result = boxopt.solve(problem, 1, SPECS[name], threads=1)
    report = solve_table(name, "--solver", "highs")[1]
    for label, fit in (
        ("Fast Boxes", result.fast_boxes),
        ("Polished start", result.polished),
        ("HiGHS", result),
    ):
        price = sensor_loss(1, 1, 1)(problem, fit.boxes)
        assert fit.loss == pytest.approx(price)
        assert float(re.search(rf"{label} +\d+ +\d+ +([\d.]+)", report)[1]) == pytest.approx(price, abs=0.01)
    assert result.loss <= result.polished.loss < result.fast_boxes.loss


@pytest.mark.parametrize(
    ("name", "settings", "problem", "message"),
    [
        ("ConditionMenu", {}, faults(max_false_alarms=0), "does not support max_false_alarms"),
        ("ConditionMenu", {"most_levels": 1}, faults(), "'site' has 2"),
        ("ConditionMenu", {}, Problem([[1], [np.inf]], [0, 1]), "infinite"),
        ("GroupRecall", {"column": "plant"}, faults(), "no column 'plant'"),
        ("SensorPrice", {"prices": {"haet": 1}}, faults(), "no column 'haet'"),
        ("SensorPrice", {"price": -1}, faults(), "negative"),
    ],
)
def test_examples_refuse_what_they_cannot_do(name, settings, problem, message):
    with pytest.raises(InputError, match=message):
        boxopt.solve(problem, 1, example(name, **settings))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("absent.py:Mine", "cannot read"),
        ("mine.py", "FILE.py:Name"),
        ("mine.py:Other", "it defines Mine"),
        ("mine.py:Mine", "no method build, encode, decode"),
        ("mine.py:NAME", "str is not a formulation"),
    ],
)
def test_a_wrong_file_or_name_gets_one_line(solve_table, spec, message):
    Path("mine.py").write_text("class Mine: ...\nNAME = 'ladder'\n", encoding="utf-8")
    code, out, err = solve_table(spec)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def function(name):
    return f"{FOLDER / name}.py:{name}"


@pytest.mark.slow
def test_the_best_f1_equals_enumeration():
    def minus_f1(problem, boxes):
        score = problem.score(boxes)
        return (
            -2
            * score.true_positives
            / (problem.total_positive + score.true_positives + score.false_positives)
        )

    problem = random_problem(1, n_rows=14)
    result = boxopt.solve(problem, 1, extend=function("best_f1"))
    assert (result.status, result.gap, result.maximised) == ("optimal", 0, True)
    assert -result.objective == pytest.approx(least(minus_f1, problem, 1)) == minus_f1(problem, result.boxes)


def precise_rules_loss(problem, boxes):
    inside = problem.contains(boxes) * problem.weights
    return problem.score(boxes).loss if (inside @ problem.y >= inside.sum(axis=1) / 2 - 1e-9).all() else None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "loss"), [("sensor_price", sensor_loss(1, 1)), ("rule_precision", precise_rules_loss)]
)
def test_the_native_search_takes_a_price_for_sensors_and_a_floor_for_each_rule(name, loss):
    x, y = np.mgrid[:3, :3].reshape(2, -1)
    weights, labels = [1, 1, 1, 5, 5, 2.5, 5, 5, 1], [1, 1, 1, 0, 0, 0, 0, 0, 1]
    problem = Problem(np.column_stack([x, y]), labels, 0.05, condition_cost=0.15, sample_weight=weights)
    result = boxopt.solve(problem, 2, extend=function(name))
    assert (result.status, result.solver) == ("optimal", "native")
    assert result.loss == pytest.approx(least(loss, problem, 2)) == loss(problem, result.boxes)
    assert loss(problem, brute_force(problem, 2)) != pytest.approx(result.loss)


@pytest.mark.slow
def test_no_overlap_equals_enumeration():
    def loss(problem, boxes):
        return problem.score(boxes).loss if problem.contains(boxes).sum(axis=0).max() <= 1 else None

    x, y = np.mgrid[:3, :3].reshape(2, -1)
    problem = Problem(np.column_stack([x, y]), (x == 1) | (y == 1), 1, condition_cost=0.01, positive=True)
    result = boxopt.solve(problem, 2, extend=function("no_overlap"))
    assert loss(problem, result.boxes) == pytest.approx(least(loss, problem, 2))
    assert result.loss > problem.score(brute_force(problem, 2)).loss


@pytest.mark.slow
def test_equal_recall_from_the_command_line_and_ones_own_start(solve_table):
    def loss(problem, boxes):
        caught = problem.contains(boxes).any(axis=0)[problem.y]
        is_fair = abs(caught[0] - caught[1:].mean()) <= 0.05
        return problem.score(boxes).loss if is_fair and 2 not in boxes.used_features else None

    Path("start.txt").write_text("heat >= 30")
    more = "--extend", function("equal_recall"), "--ignore", "site", "--warm-start", "start.txt", "--json"
    code, out, _ = solve_table("auto", *more)
    answer = json.loads(out)
    assert (code, answer["solver"], answer["solver_report"]["start"]) == (0, "native", "accepted")
    assert answer["loss"] == pytest.approx(least(loss, faults(), 1))


def test_a_note_says_that_the_menu_does_not_cover_is_not_missing_on_text():
    problem = Problem(pd.DataFrame({"code": [*"abcd", *[None] * 4]}), [1] * 4 + [0] * 4, condition_cost=0.3)
    result = boxopt.solve(problem, 1, SPECS["ConditionMenu"])
    assert result.loss > problem.score(brute_force(problem, 1)).loss
    assert any("condition_types" in note for note in result.notes)
