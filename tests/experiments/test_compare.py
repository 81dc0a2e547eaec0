"""`compare`, from Python and from the command line."""

import csv
import json
import re
import signal
from pathlib import Path

import pandas as pd
import pyomo.environ as pyo
import pytest

import boxopt
from boxopt.cli import main
from boxopt.experiments.runs import Job
from boxopt.formulations import Ladder, Paper
from boxopt.solvers import Availability
from boxopt.solvers.highs import Highs
from boxopt.testing import brute_force
from tests.support.problems import random_problem, random_requirements
from tests.support.tables import MACHINES as TABLE

X, y = TABLE.drop(columns="state"), TABLE["state"]
PROBLEM = boxopt.Problem(X, y)
QUICK = {"boxes": 1, "threads": 1, "warm_start": "fast"}


class Surcharge(Ladder):
    def build(self, problem, n_boxes):
        model = super().build(problem, n_boxes)
        model.objective.expr = model.loss + 0.5 * sum(model.used[k] for k in model.boxes)
        return model


class CatchAll(Ladder):
    def build(self, problem, n_boxes):
        model = super().build(problem, n_boxes)
        model.catch_all = pyo.Constraint(model.positives, rule=lambda m, i: m.covered[i] == 1)
        return model


class Broken(Ladder):
    def build(self, problem, n_boxes):
        raise ZeroDivisionError("a slip")


class Absent(Highs):
    name = "absent"

    def availability(self):
        return Availability(installed=False, remedy="install it")


class Trial(Highs):
    name = "trial"

    def availability(self):
        return Availability(installed=True, size_limit=3, remedy="buy it")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)
    monkeypatch.delenv("FORCE_COLOR", raising=False)


@pytest.fixture
def nothing_may_run(monkeypatch):
    monkeypatch.setattr(Job, "attempt", lambda *_: pytest.fail("the comparison began"))


def least_loss(problem, n_boxes):
    boxes = brute_force(problem, n_boxes)
    return None if boxes is None else problem.score(boxes).loss


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_every_row_is_held_against_the_brute_force_optimum(seed):
    problem = random_problem(seed, **random_requirements(seed))
    rows = boxopt.compare(problem, 2, "paper" if seed % 2 else "ladder", warm_start="none", threads=1)
    optimum = least_loss(problem, 2)
    assert list(rows["method"]) == ["fast", "polished", "exact", "exact"]
    assert set(rows["status"][2:]) == {"infeasible" if optimum is None else "optimal"}
    for row in rows[rows["model"].notna()].itertuples():
        score = problem.score(row.model)
        assert (row.loss, row.objective) == pytest.approx((score.loss, score.objective))
        if problem.broken_requirements(row.model):
            assert row.status == "not_allowed"
            assert pd.isna(row.distance)
        else:
            assert row.optimal_loss == pytest.approx(optimum)
            assert row.distance * row.loss == pytest.approx(row.loss - optimum, abs=1e-6)
            assert 0 <= row.time_to_first <= row.time_to_best <= row.seconds
    proved = rows[rows["status"] == "optimal"]
    assert proved["time_to_proof"].between(proved["time_to_best"], proved["seconds"]).all()


def test_a_milp_has_the_size_and_the_lp_bound_that_solve_reports():
    problem = random_problem(1)
    row = boxopt.compare(problem, **QUICK).iloc[-1]
    report = boxopt.solve(problem, solver="highs", lp_bound=True, **QUICK).solver_report
    assert (row.variables, row.constraints, row.nonzeros) == (
        report.variables,
        report.constraints,
        report.nonzeros,
    )
    assert row.lp_bound == pytest.approx(report.lp_bound)
    assert row.lp_gap == pytest.approx(1 - report.lp_bound / least_loss(problem, 1), abs=1e-5)
    assert 0 <= row.root_gap <= row.lp_gap + 1e-5


def test_runs_share_the_boxes_that_fast_boxes_chose_and_a_cold_one_pays_for_no_start(monkeypatch):
    results = []

    def spy(*arguments, **keywords):
        result = boxopt.solve(*arguments, **keywords)
        # A tiny problem is solved first, to load the search.
        results.extend([result] * (arguments[0].n_rows == PROBLEM.n_rows))
        return result

    monkeypatch.setattr("boxopt.experiments.runs.solve", spy)
    rows = boxopt.compare(PROBLEM, solver="native", threads=1, time_limit=None).set_index("name")
    chosen = boxopt.solve(PROBLEM, warm_start="fast", threads=1).max_boxes
    assert {result.max_boxes for result in results[-5:]} == set(rows["max_boxes"]) == {chosen}
    assert list(rows.index[2:]) == ["Native none", "Native fast", "Native polished"]
    cold, warm, _ = results[-3:]
    assert rows.loc["Native none", "seconds"] == cold.seconds - cold.fast_boxes.seconds
    assert rows.loc["Native fast", "seconds"] == warm.seconds
    assert pd.isna(rows.loc["Native none", "start_loss"])
    assert list(rows["start_loss"].iloc[3:]) == list(rows["loss"].iloc[:2])


@pytest.mark.slow
def test_each_custom_formulation_is_a_problem_of_its_own():
    problem = boxopt.Problem(X, y, 3)
    rows = boxopt.compare(problem, formulation=[Surcharge(), CatchAll], **QUICK)
    plain, priced, bound = (rows[rows["group"].fillna("") == name] for name in ("", "Surcharge", "CatchAll"))
    optima = [
        least_loss(boxopt.Problem(X, y, 3, **more), 1) for more in ({}, {"box_cost": 0.5}, {"min_recall": 1})
    ]
    assert len(set(optima)) == 3
    for group, optimum in zip((plain, priced, bound), optima, strict=True):
        assert list(group["optimal_loss"]) == pytest.approx([optimum] * 3)
    assert priced["loss"].iloc[0] == pytest.approx(plain["loss"].iloc[0] + 0.5)
    assert all(problem.score(model).recall == 1 for model in bound["model"])


def test_a_start_that_was_replaced_is_not_passed_off_as_fast_boxes():
    problem = boxopt.Problem(X, y, max_conditions=1, min_recall=1)
    rows = boxopt.compare(problem, 1, solver="native", warm_start=["none", "fast"], threads=1)
    assert (rows["status"][0], rows["reason"][0]) == (
        "not_allowed",
        "it breaks a requirement: max_conditions",
    )
    assert rows["reason"][3] == "the start was not allowed, so the run looked for another"
    assert "the fast start (or the allowed model found in its place)" in " ".join(rows.attrs["findings"])


def test_a_run_that_cannot_be_made_stops_no_other():
    rows = boxopt.compare(PROBLEM, formulation=[Broken, "ladder"], solver=[Absent, Trial(), "highs"], **QUICK)
    outcomes = {row.name: (row.status, row.reason) for row in rows.itertuples() if row.method == "exact"}
    assert outcomes["absent ladder fast"] == ("skipped", "the solver absent is not installed: install it")
    assert (outcomes["trial ladder fast"][0], outcomes["HiGHS Broken fast"][0]) == ("skipped", "failed")
    assert "the licence of trial allows 3 variables" in outcomes["trial ladder fast"][1]
    assert "ZeroDivisionError: a slip" in outcomes["HiGHS Broken fast"][1]
    assert outcomes["HiGHS ladder fast"][0] == "optimal"
    assert rows.loc[rows["status"].isin(["skipped", "failed"]), "primal_integral"].isna().all()


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_keeps_the_rows_so_far(presses):
    left = [presses]

    def press(point):
        while "HiGHS" in point.stage and left[0]:
            left[0] -= 1
            signal.raise_signal(signal.SIGINT)

    rows = boxopt.compare(PROBLEM, 1, threads=1, on_progress=press, plot="runs.svg")
    assert list(rows["status"][[0, 1, 2, 4, 5]]) == ["feasible", "feasible", "optimal", "skipped", "skipped"]
    assert set(rows["reason"][3:]) == {"the comparison was interrupted"}
    assert rows["primal_integral"][3:].isna().all()
    assert rows.attrs["interrupted"]
    assert "<svg" in Path("runs.svg").read_text(encoding="utf-8")


def test_an_error_in_a_callback_is_the_callers_and_not_a_failed_run():
    with pytest.raises(ZeroDivisionError):
        boxopt.compare(PROBLEM, **QUICK, on_progress=lambda point: "Native" in point.stage and 1 / 0)


@pytest.mark.slow
def test_a_limit_too_short_for_anything_proves_nothing():
    rows = boxopt.compare(PROBLEM, 1, time_limit=1e-9, warm_start="none", threads=1, plot="runs.png")
    assert rows["status"][0] == "feasible"
    assert rows[["distance", "optimal_loss", "time_to_proof"]].isna().all(axis=None)


def test_kept_rules_that_leave_nothing_to_search_are_a_model_from_the_start():
    problem = boxopt.Problem([[0], [1], [2], [3]], [0, 1, 0, 1], keep=boxopt.Boxes.parse("x0 >= 3"))
    rows = boxopt.compare(problem, **QUICK)
    assert (rows["primal_integral"] <= rows["seconds"]).all()


def test_a_solver_gets_no_credit_for_a_perfect_start():
    rows = boxopt.compare(boxopt.Problem([[0], [1], [2], [3]], [0, 0, 0, 1]), **QUICK)
    assert rows["reason"][3].startswith("the solver was not needed")
    assert "That model was its start." in " ".join(rows.attrs["findings"])


def test_a_name_that_is_repeated_runs_once_and_the_native_solver_proves_whatever_the_gap():
    rows = boxopt.compare(PROBLEM, 1, solver=["HiGHS", "auto", " highs"], warm_start=["Fast", "fast"], gap=1)
    assert list(rows["name"][2:]) == ["Native polished", "HiGHS auto fast"]
    assert rows["status"][2] == "optimal"


def test_formulations_with_one_name_are_told_apart():
    twins = ["paper", Paper(margin=0.1), Surcharge(), Surcharge()]
    rows = boxopt.compare(PROBLEM, formulation=twins, solver=Absent, **QUICK)
    assert list(rows["group"].dropna().unique()) == ["paper#2", "Surcharge#1", "Surcharge#2"]


def test_a_solver_that_dies_keeps_its_start():
    class Dies(Highs):
        def run(self, task, monitor):
            raise MemoryError

    rows = boxopt.compare(PROBLEM, solver=Dies(), **QUICK)
    assert list(rows.loc[3, ["status", "stopped_by"]]) == ["feasible", "failure"]
    assert "MemoryError" in rows["reason"][3]
    assert rows["loss"][3] <= rows["loss"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"solver": []}, "at least one solver"),
        ({"solver": ["highs", 3]}, "must be a name or an adapter"),
        ({"warm_start": None}, "polished, fast or none"),
        ({"boxes": 0}, "number of boxes"),
        ({"time_limit": -1}, "time limit"),
        ({"plot": "runs.txt"}, "end it in .png"),
        ({"plot": "absent/runs.png"}, "does not exist"),
    ],
    ids=["no-solver", "odd-solver", "start", "boxes", "time", "plot-kind", "plot-folder"],
)
def test_bad_arguments(nothing_may_run, arguments, message):
    with pytest.raises(boxopt.InputError, match=message):
        boxopt.compare(PROBLEM, **arguments)


@pytest.mark.slow
def test_the_command_gives_the_same_rows_as_json_and_csv(capsys):
    Path("a,b.py").write_text(
        "from boxopt.formulations import Ladder\nprint('loading')\nclass Mine(Ladder): pass\n",
        encoding="utf-8",
    )
    choices = "--formulation paper --formulation a,b.py:Mine --warm-start fast, --boxes 1 --threads 1"
    assert main(["compare", "data.csv", *choices.split(), "--json", "--csv", "r.csv", "--plot", "r.pdf"]) == 0
    out, err = capsys.readouterr()
    answer = json.loads(out, parse_constant=lambda name: pytest.fail(f"{name} is not strict JSON"))
    saved = list(csv.DictReader(Path("r.csv").read_text(encoding="utf-8").splitlines()))
    assert saved == [
        {name: "" if row[name] is None else str(row[name]).removesuffix(".0") for name in saved[0]}
        for row in answer["rows"]
    ]
    assert [row["formulation"] for row in saved if row["formulation"]] == ["paper", "Mine"]
    assert "3 solver runs of up to 60 s: 9 min at most" in err
    assert Path("r.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_the_command_with_no_options_answers_both_questions(capsys):
    assert main(["compare"]) == 0
    out = capsys.readouterr().out
    assert out.index("at most\n") < out.index("Models with")
    assert max(len(line) for line in out.splitlines() if re.match(r"  (HiGHS|Fast Boxes  )", line)) <= 80
    for words in ("less than Fast Boxes", "the fast start", "the polished start", "clock covers"):
        assert words in out


@pytest.mark.slow
def test_the_command_exits_1_when_no_model_is_allowed(capsys):
    impossible = ["--min-recall", "1", "--max-false-alarms", "0", "--solver", "native", "--plot", "r.png"]
    assert main(["compare", "data.csv", "--boxes", "1", *impossible]) == 1
    out = capsys.readouterr().out
    assert "No model with at most 1 box is allowed" in out
    assert "it breaks a requirement" in out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--solver highs,hihgs", "there is no solver 'hihgs'"),
        ("--formulation ladder,papr", "there is no formulation 'papr'"),
        ("--warm-start none,warm", "not 'warm'"),
        ("--solver native --formulation paper", "native solver cannot"),
        ("--csv data.csv", "would overwrite"),
        ("--csv absent/rows.csv", "does not exist"),
        ("--plot runs.gif", "what kind of picture"),
        ("--csv r.png --plot r.png", "both name"),
    ],
)
def test_the_command_refuses_before_any_work(nothing_may_run, capsys, options, message):
    assert main(["compare", "data.csv", *options.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
