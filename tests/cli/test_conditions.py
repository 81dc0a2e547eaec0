"""`--condition-types`, `--order` and `--digits`, and the spec key `condition_types`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxopt.cli import main
from boxopt.experiments.runs import split
from boxopt.experiments.spec import read_spec
from boxopt.problem import Problem

ONE_BOX = ["--boxes", "1", "--time-limit", "600"]
PLANTED = "(x ≥ 12 or missing) and team is not C"
SIZES = ["<=5", "6 to 99", "1,000", "huge"]
ORDER = 'a=b=<=5, 6 to 99,"1,000",HUGE'


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [(x, team) for x in (*range(0, 12), 12, 15, None) for team in "ABCDEFGHIJKL"]
    teams = pd.DataFrame(rows, columns=["x", "team"])
    teams["y"] = (((teams["x"] >= 12) | teams["x"].isna()) & (teams["team"] != "C")).astype(int)
    teams.to_csv("teams.csv", index=False)
    sizes = pd.DataFrame({"a=b": SIZES[:2] * 10 + SIZES * 5, "n": [1, 1, 1, 1, 2, 2, 2, 2] * 5})
    sizes.assign(y=sizes["a=b"].isin(SIZES[2:]).astype(int)).to_csv("sizes.csv", index=False)


def answer(capfd, *arguments):
    assert main([*arguments, *ONE_BOX, "--json"]) == 0
    return json.loads(capfd.readouterr().out)


def test_fit_finds_the_planted_rule_and_brackets_its_or(capfd):
    assert main(["fit", "teams.csv", *ONE_BOX, "--folds", "0", "--condition-cost", "0.1"]) == 0
    assert f"Box 1: {PLANTED}\n" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("command", "default"),
    [(["fit", "--folds", "0"], "all"), (["solve"], "basic"), (["fast"], "basic"), (["tradeoff"], "all")],
)
@pytest.mark.slow
def test_each_command_has_its_default_and_takes_the_other(capfd, command, default):
    other = {"all": "basic", "basic": "all"}[default]
    for types, options in ((default, []), (other, ["--condition-types", other])):
        found = answer(capfd, *command, "teams.csv", *options)
        rules = " ".join(rule for each in found.get("models", [found]) for rule in each["rules"])
        assert ("or missing" in rules or "is not C" in rules) == (types == "all")


def test_an_order_gives_a_threshold_on_levels(capfd):
    found = answer(capfd, "solve", "sizes.csv", "--order", ORDER, "--condition-cost", "1")
    assert (found["rules"], found["n_conditions"]) == (['a=b ≥ "1,000"'], 1)
    assert found["model"]["features"][0]["levels"] == SIZES


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--order", ORDER, "--condition-types", "basic"], "--order needs --condition-types all"),
        (["--order", "n"], "as COL=low,medium,high"),
        (["--order", "m=1,2"], "no feature 'm'"),
        (["--order", "n=2,1"], "--category 'n'"),
        (["--order", ORDER + ",tiny"], "no level 'tiny'"),
        (["--order", ORDER.replace('"', "")], "in double quotes"),
        (["--order", ORDER + ",huge"], "level 'huge' of 'a=b' twice"),
        (["--order", ORDER.removesuffix(",HUGE")], "leaves out 'huge'"),
        (["--order", "a=b="], "leaves out"),
        (["--order", ORDER, "--order", ORDER], "column 'a=b' twice"),
        (["--condition-types", "some"], "basic or all"),
        (["--digits", "0"], "1 or more"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(capfd, options, cause):
    assert main(["fit", "sizes.csv", *options]) == 2
    assert cause in capfd.readouterr().err


@pytest.mark.slow
def test_digits_rounds_the_model_and_the_folds_and_says_what_it_cost(capfd):
    x = np.r_[100:130, 140:150]
    pd.DataFrame({"x": x + 0.5, "y": (x >= 140).astype(int)}).to_csv("gap.csv", index=False)
    exact = answer(capfd, "fit", "gap.csv", "--folds", "2", "--condition-cost", "0")
    assert (exact["rounding_cost"], exact["held_out"]["precision"]["value"]) == (None, 1)
    # With one digit the threshold is 100 or 200, so every row is flagged or none is.
    rounded = answer(capfd, "fit", "gap.csv", "--folds", "2", "--condition-cost", "0", "--digits", "1")
    assert rounded["rounding_cost"] == pytest.approx(10)
    assert rounded["held_out"]["balanced_accuracy"]["value"] == 0.5
    assert "Rounding the thresholds to 1 digit added 10 to the loss." in rounded["notes"]


def test_a_spec_chooses_the_condition_types():
    Path("s.toml").write_text(
        'data = "teams.csv"\n[[runs]]\nmethod = ["sparse", "exact"]\n'
        '[[runs]]\nmethod = "sparse"\ncondition_types = ["basic", "all"]\n'
    )
    data = Problem([[0], [1]], [0, 1])
    grid = [settings for block in read_spec("s.toml").blocks for settings in block.grid()]
    assert [split(data, settings)[0].condition_types for settings in grid] == ["all", "basic", "basic", "all"]
    assert data.condition_types == "basic"
