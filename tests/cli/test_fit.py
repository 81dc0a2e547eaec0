"""`fit` and `tradeoff` from the command line."""

import json
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxopt import Boxes, Problem, Status, read_table, solve, validate
from boxopt.cli import main
from boxopt.solving import pipeline

# The searches end by themselves, long before this limit.
ONE_BOX = ["--boxes", "1", "--time-limit", "600"]
FIT = ["fit", "data.csv", *ONE_BOX, "--folds", "3"]
TRADEOFF = ["tradeoff", "data.csv", *ONE_BOX]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": range(300), "heat": rng.random(300).round(3), "wear": rng.random(300).round(3)}
    )
    table["state"] = np.where(table["heat"] + rng.normal(0, 0.12, 300) > 0.9, "fault", "ok")
    table.to_csv("data.csv", index=False)
    return table


@pytest.mark.slow
def test_fit_gives_rules_then_the_estimate_then_training_figures(capfd):
    assert main([*FIT, "--out", "m.json", "--report", "r.html"]) == 0
    out, page = capfd.readouterr().out, Path("r.html").read_text(encoding="utf-8")
    rule = Boxes.load("m.json").rules()[0]
    parts = [
        "Left out as IDs",
        rule,
        "Expected on new data",
        "This took",
        "Training figures",
        "Proved optimal",
    ]
    places = [out.index(part) for part in parts]
    assert places == sorted(places)
    assert "Expected on new data" in page


def test_fit_has_an_analysts_defaults_and_can_skip_the_folds(capfd, table):
    assert main(["fit", "data.csv", "--folds", "0", "--json", "--time-limit", "0.5"]) == 0
    answer = json.loads(capfd.readouterr().out)
    problem = Problem(table[["heat", "wear"]], table["state"], condition_cost="auto")
    assert answer["loss"] == pytest.approx(problem.score(Boxes.from_dict(answer["model"])).loss)
    assert (answer["max_boxes"], answer["held_out"], answer["warnings"]) == (5, None, [])


def test_the_choice_of_solver_is_shown_by_solve_but_not_by_fit(capfd):
    note = "Solver auto chose native."
    assert main(["solve", "data.csv", *ONE_BOX]) == 0
    assert note in capfd.readouterr().err
    assert main([*FIT, "--folds", "0", "--json"]) == 0
    out, err = capfd.readouterr()
    assert note not in err
    assert note in json.loads(out)["notes"]


def test_leaks_come_with_the_flags_that_drop_them(capfd, table):
    is_fault = (table["state"] == "fault").astype(int)
    table.assign(**{"repair cost": is_fault * 9, "ticket": is_fault}).to_csv("data.csv", index=False)
    assert main([*FIT, "--target", "state", "--json"]) == 0
    answer = json.loads(capfd.readouterr().out)
    assert answer["warnings"][-1].endswith("--drop 'repair cost' --drop ticket")
    assert len(answer["held_out"]["folds"]) == 3


@pytest.mark.parametrize("command", [["fit", "--folds", "0"], ["solve"]])
def test_a_row_counter_is_left_out_unless_it_is_named_and_then_has_a_caution(capfd, table, command):
    table.sort_values("state").drop(columns="id").assign(pos=range(300)).to_csv("data.csv", index=False)
    arguments = [*command, "data.csv", "--target", "state", *ONE_BOX]
    assert main(arguments) == 0
    assert "pos ≤" not in capfd.readouterr().out
    for option in (["--type", "pos=number"], ["--only-below", "pos"]):
        assert main([*arguments, *option]) == 0
        out = capfd.readouterr().out
        assert out.index("The rules use 'pos'") < out.index("pos ≤") < out.index("Training figures")


@pytest.mark.slow
def test_an_unproved_fit_keeps_its_clock_and_its_wording(capfd, monkeypatch):
    def unproved(*given, **named):
        result = solve(*given, **named)
        stop = replace(result.solver_report, stopped_by="time_limit")
        return replace(result, status=Status.FEASIBLE, solver_report=stop, loss_bound=None, seconds=70.0)

    monkeypatch.setattr("boxopt.solving.api.solve", unproved)
    assert main([*FIT, "--report", "r.html"]) == 0
    out, err = capfd.readouterr()
    assert float(next(line for line in err.splitlines() if "cross-validating" in line).split()[0]) >= 70
    assert "These are the best rules found in" in out
    assert "These are the best rules found in" in Path("r.html").read_text(encoding="utf-8")


def test_ctrl_c_during_the_folds_keeps_the_model(capfd, monkeypatch):
    run_in_parallel = pipeline.run_in_parallel
    monkeypatch.setattr(
        pipeline,
        "run_in_parallel",
        lambda *given: signal.raise_signal(signal.SIGINT) or run_in_parallel(*given),
    )
    assert main([*FIT, "--out", "m.json"]) == 0
    out = capfd.readouterr().out
    assert Boxes.load("m.json").rules()[0] in out
    assert "no estimate for new data: it was interrupted" in out


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([*FIT, "--folds", "1"], "--folds needs 2 or more"),
        ([*FIT, "--report", "data.csv"], "--report data.csv would overwrite"),
        (["solve", "data.csv", "--report", "a", "--out", "./a"], "both name"),
        ([*TRADEOFF, "--out-dir", "data.csv"], "needs the name of a folder"),
        ([*TRADEOFF, "--plot", "a.bmp"], "end it in .png"),
    ],
)
def test_bad_options_are_refused_before_any_work(capfd, arguments, reason):
    assert main(arguments) == 2
    out, err = capfd.readouterr()
    assert reason in err
    assert not out


@pytest.mark.slow
def test_tradeoff_saves_exactly_the_models_that_it_lists(capfd, table):
    assert main([*TRADEOFF, "--out-dir", "models", "--plot", "t.svg", "--json"]) == 0
    models = json.loads(capfd.readouterr().out)["models"]
    assert len(models) == len(list(Path("models").iterdir())) > 2
    for model in models:
        flagged = Boxes.load(f"models/model-{model['number']}.json").apply(table) > 0
        assert model["training"]["false_positives"] == (flagged & (table["state"] == "ok")).sum()
    alarms = [model["training"]["false_positives"] for model in models]
    assert alarms == sorted(set(alarms), reverse=True)
    assert "<svg" in Path("t.svg").read_text(encoding="utf-8")
    assert main([*TRADEOFF, "--out-dir", "models"]) == 2


@pytest.mark.slow
def test_tradeoff_without_a_model_exits_1(capfd):
    assert main([*TRADEOFF, "--min-recall", "1", "--max-false-alarms", "0", "--time-limit", "0.5"]) == 1
    assert "No model that meets the requirements was found" in capfd.readouterr().out


def test_fit_estimates_and_warns_as_validate_does(capfd, table):
    is_fault = (table["state"] == "fault").astype(int)
    table.assign(cost=is_fault * 9, ticket=is_fault).to_csv("data.csv", index=False)
    assert main([*FIT, "--target", "state", "--json"]) == 0
    answer = json.loads(capfd.readouterr().out)
    data = read_table("data.csv", target="state")
    problem = Problem(data.X, data.y, condition_cost="auto", condition_types="all")
    held_out = validate(problem, solve(problem, 1), 3, time_limit=600)
    assert answer["held_out"]["folds"] == held_out.to_dict()["folds"]
    assert answer["warnings"] == list(held_out.warnings) != []
