"""Validation by time, by group and on a test set; stability; and columns that only mark time."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boxopt
from boxopt import Boxes, InputError, Problem
from boxopt.cli import main
from boxopt.solving import pipeline
from boxopt.solving.cautions import training_cautions
from boxopt.validation.estimates import stability_of
from boxopt.validation.folds import Folds
from boxopt.validation.splits import checked_scheme

ONE_BOX = ["--boxes", "1", "--time-limit", "600", "--folds", "2"]


def drifting(n_rows=600):
    """High values of `x` mark the positives, until the last third, where all values rise and mean nothing."""
    rng, row = np.random.default_rng(0), np.arange(n_rows)
    is_late = row >= 2 * n_rows // 3
    x = rng.integers(0, 10, n_rows)
    y = np.where(is_late, rng.random(n_rows) < 0.2, x >= 8)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(row // 10, "D")
    return pd.DataFrame(
        {"x": x + 5 * is_late, "day": day, "who": rng.integers(0, 40, n_rows), "y": y.astype(int)}
    )


ROWS = drifting()


@pytest.fixture
def fit(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    ROWS.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    ROWS[["x", "y"]].to_csv("ordered.csv", index=False)
    ROWS[["x", "y"]][:400].to_csv("early.csv", index=False)
    ROWS[["x", "y"]][400:].to_csv("late.csv", index=False)

    def run(*arguments, command="fit"):
        assert main([command, *arguments, *ONE_BOX, "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    return run


@pytest.mark.parametrize("seed", range(5))
def test_no_split_learns_from_the_future_or_from_a_tested_group(seed):
    rng = np.random.default_rng(seed)
    keys = np.where(rng.random(200) < 0.05, np.nan, rng.integers(0, rng.choice([4, 30]), 200))
    problem = Problem(rng.random((200, 1)), rng.random(200) < 0.3, sample_weight=rng.integers(0, 3, 200))
    by_time = Folds(problem, 5, checked_scheme(problem, time=keys), seed=seed).splits
    assert len(by_time) >= 3
    for training, test, _ in by_time:
        assert training.tolist() == (problem.weights * (keys < keys[test > 0].min())).tolist()
    by_group = Folds(problem, 3, checked_scheme(problem, group=keys), seed=seed).splits
    assert sum(split.test for split in by_group).tolist() == problem.weights.tolist()
    assert not any(np.isin(keys[test > 0], keys[training > 0]).any() for training, test, _ in by_group)


@pytest.mark.slow
def test_validation_by_time_shows_the_fall_in_lift(fit):
    by_order = fit("ordered.csv", "--split-order")
    by_column = fit("shuffled.csv", "--drop", "who", "--split-time", "day")
    assert [feature["name"] for feature in by_column["model"]["features"]] == ["x"]
    late = ROWS[400:]
    for answer, name in ((by_order, "rows 401 to 600"), (by_column, "2024-02-10 to 2024-02-29")):
        steady, changed = answer["held_out"]["folds"]
        assert (steady["precision"], changed["name"], changed["rules"]) == (1, name, ["x ≥ 8"])
        assert changed["lift"] == pytest.approx(late.y[late.x >= 8].mean() / late.y.mean())
        assert [warning.split(",")[0] for warning in answer["warnings"]] == ["Over time"] * 2


@pytest.mark.slow
def test_groups_expose_rules_that_memorise_them():
    who = np.arange(300) // 15
    X = pd.DataFrame({"postcode": pd.Categorical(who), "noise": np.arange(300)})
    problem = Problem(X, who % 5 == 0, condition_cost=1, ignore="noise")
    result = boxopt.solve(problem, 1, time_limit=None)
    recalls = [
        boxopt.validate(problem, result, 2, time_limit=None, **split).estimate("recall").value
        for split in ({}, {"group": who}, {"group": "postcode"})
    ]
    assert recalls == [1, 0, 0]


@pytest.mark.slow
def test_a_test_file_scores_the_final_rules_and_the_report_says_so(fit):
    answer = fit(str(Path("early.csv").resolve()), "--test", "late.csv", "--report", "r.html")
    late = ROWS[400:]
    assert answer["held_out"]["precision"]["value"] == pytest.approx(late.y[late.x >= 8].mean())
    assert answer["warnings"][-1].startswith("The share flagged has moved")
    page = Path("r.html").read_text(encoding="utf-8")
    assert hashlib.sha256(Path("early.csv").read_bytes()).hexdigest() in page
    assert "boxopt fit early.csv --test late.csv" in page and str(Path.cwd()) not in page
    assert page.index("no better than chance") < page.index("Box 1") < page.index("(test rows)")


@pytest.mark.slow
def test_tradeoff_has_held_out_figures_and_the_share_flagged(fit):
    for options in (["--split-order"], ["--test", "early.csv"]):
        (model,) = fit("early.csv", *options, command="tradeoff")["models"]
        assert model["share_flagged"] == ROWS.y[:400].mean()
        assert model["held_out"]["precision"]["value"] == model["held_out"]["recall"]["value"] == 1


@pytest.mark.slow
def test_tradeoff_warns_of_drift_as_fit_does(fit):
    for arguments in (["ordered.csv", "--split-order"], ["early.csv", "--test", "late.csv"]):
        warnings = fit(*arguments, command="tradeoff")["warnings"]
        assert any("share flagged" in each for each in warnings)


@pytest.mark.parametrize("command", ["fit", "tradeoff", "alternatives"])
def test_every_command_warns_of_a_rule_on_a_year(tmp_path, capfd, command):
    year = np.repeat([2019, 2020, 2021, 2022], 20)
    pd.DataFrame({"Year": year, "y": (year > 2020) & (np.arange(80) % 5 > 1)}).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert main([command, str(tmp_path / "a.csv"), "--boxes", "1", "--time-limit", "600", "--json"]) == 0
    assert (
        sum("'Year', which is a year" in each for each in json.loads(capfd.readouterr().out)["warnings"]) == 1
    )


def test_ctrl_c_in_a_sweep_skips_the_folds(fit, monkeypatch):
    run_in_parallel = pipeline.run_in_parallel

    def interrupted(search, n_searches, threads, deadline):
        models = run_in_parallel(search, 1, threads, deadline)
        deadline.interrupt()
        return models

    monkeypatch.setattr(pipeline, "run_in_parallel", interrupted)
    (model,) = fit("early.csv", command="tradeoff")["models"]
    assert "the search was interrupted" in model["held_out"]["method"]


@pytest.mark.slow
def test_python_validates_a_sweep_and_writes_the_report():
    problem = Problem(ROWS[["x"]], ROWS["y"], condition_cost=1)
    points = boxopt.sweep(problem, 1, negative_weights=[0.1, 2], time_limit=None)
    estimates = boxopt.validate(problem, points, 2, boxes=1, time_limit=None)
    assert estimates[0].estimate("recall").value > estimates[1].estimate("recall").value
    result = boxopt.solve(problem, 1, time_limit=None)
    page = boxopt.report(problem, result, boxopt.validate(problem, result, 2, time=True, time_limit=None))
    assert all(part in page for part in ("Over time", "Period by period", "Stability", "SHA-256"))
    size, rate = (ROWS.x == 9).sum(), ROWS.y[ROWS.x == 9].mean()
    small = Problem(ROWS[["x"]].clip(upper=10), ROWS["y"])
    assert f"<th>9</th><td>{size}</td><td>{rate * size:.0f}</td><td>{rate:.1%}</td>" in boxopt.report(
        small, boxopt.solve(small, 1)
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--split-order", "--test", "late.csv"], "choose one"),
        (["--split-order", "--folds", "0"], "needs folds"),
        (["--split-time", "dya"], "nearest is 'day'"),
        (["--split-time", "who", "--category", "who", "--type", "who=text"], "no order"),
        (["--test", "absent.csv"], "absent.csv"),
        (["--target", "who", "--positive", "1", "--test", "late.csv"], "no column 'who'"),
        (["--max-flagged", "lots"], "--max-flagged"),
    ],
)
def test_bad_options_are_refused_before_the_search(fit, capfd, options, cause):
    assert main(["fit", "shuffled.csv", *options]) == 2
    assert cause in capfd.readouterr().err


def test_stability_counts_folds_and_gives_the_range_of_each_threshold():
    like = pd.DataFrame({"x": [1, 2, 3], "z": [1, 2, 3], "team": list("abc")})
    texts = [
        "x >= 5 and team is not a",
        "x >= 4\nx >= 90 and team is b",
        "x >= 7 and z <= 1",
        "x <= 5 and team is a",
    ]
    final, *models = (Boxes.parse(text, like) for text in texts)
    found = stability_of(final, models)
    assert [(each.text, each.is_in_model, each.n_folds) for each in found.columns] == [
        ("x", True, 3),
        ("team", True, 2),
        ("z", False, 1),
    ]
    assert [(each.text, each.n_folds, each.lowest, each.highest) for each in found.conditions] == [
        ("x ≥ 5", 2, "4", "7"),
        ("team is not a", 1, None, None),
    ]


@pytest.mark.parametrize(
    ("rule", "time", "reason"),
    [
        ("Year >= 2021", None, "is a year"),
        ("opened >= 2024-01-05", None, "is a date"),
        ("month is b", None, "changes only 2 times down the file"),
        ("odometer >= 9", True, "rises steadily"),
        ("odometer >= 9", None, None),
        ("year_of_birth >= 2021", None, None),
        ("weekday >= 3", True, None),
    ],
)
def test_a_rule_on_a_column_that_only_marks_time_gets_a_warning(rule, time, reason):
    row = np.arange(300)
    columns = {
        "Year": 2020 + row % 3,
        "year_of_birth": 2020 + row % 3,
        "odometer": row * 1.5,
        "weekday": row % 7,
    }
    X = pd.DataFrame(columns | {"month": np.repeat(list("abc"), 100), "opened": ROWS["day"][:300]})
    problem = Problem(X, row % 4 == 0)
    warnings = training_cautions(problem, Boxes.parse(rule, problem), checked_scheme(problem, time).keys)
    assert [reason in warning for warning in warnings] == ([True] if reason else [])


def test_a_time_and_a_group_cannot_go_together():
    with pytest.raises(InputError, match="not by both"):
        checked_scheme(Problem([[0], [1]], [0, 1]), [1, 2], [1, 2])


@pytest.mark.slow
def test_kept_rules_stay_in_the_model_and_in_every_fold(fit, capfd):
    Path("ours.txt").write_text("x <= 0")
    keep = ["fit", "early.csv", "--keep", "ours.txt", *ONE_BOX, "--boxes", "2"]
    assert main([*keep, "--json"]) == 0
    answer = json.loads(capfd.readouterr().out)
    assert [each["rules"] for each in (answer, *answer["held_out"]["folds"])] == [["x ≤ 0", "x ≥ 8"]] * 3
    Path("ours.txt").write_text("x <= 0\nxx >= 9")
    assert main(keep) == 2
    assert "ours.txt, line 2: the table has no column 'xx'; the nearest is 'x'" in capfd.readouterr().err


def test_a_kept_rule_is_checked_against_the_table(fit, capfd):
    ROWS.assign(team=np.where(ROWS["who"] < 9, "Sales", "Office")).to_csv("teams.csv", index=False)
    Path("ours.txt").write_text("team is Slaes and who <= 3")
    keep = ["fit", "teams.csv", "--target", "y", "--keep", "ours.txt", "--boxes", "1"]
    assert main([*keep, "--folds", "0"]) == 0
    assert "No row has the level 'Slaes'" in capfd.readouterr().out
    assert main([*keep, "--split-group", "who"]) == 2
    assert "'who', which --split-group leaves out" in capfd.readouterr().err


@pytest.mark.slow
def test_periods_that_are_text_take_an_order(fit, capfd):
    ROWS[["x", "y"]].assign(month=np.repeat(["jan", "feb", "mar"], 200)).to_csv("months.csv", index=False)
    by_month = ["--split-time", "month", "--order", "month=jan,feb,mar"]
    assert main(["fit", "months.csv", "--target", "y", *by_month, *ONE_BOX, "--json"]) == 0
    answer = json.loads(capfd.readouterr().out)
    assert [fold["name"] for fold in answer["held_out"]["folds"]] == ["feb", "mar"]
    assert [feature["name"] for feature in answer["model"]["features"]] == ["x"]


@pytest.mark.slow
def test_each_model_of_a_sweep_by_size_is_validated_at_its_own_size():
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 10, (300, 2)), columns=["a", "b"])
    problem = Problem(X, (X["a"] >= 6) & (X["b"] >= 6), max_conditions=2)
    points = boxopt.sweep(problem, 1, by="size", time_limit=None)
    estimates = boxopt.validate(problem, points, 2, boxes=1, time_limit=None)
    assert [[fold.boxes.n_conditions for fold in each.folds] for each in estimates] == [[1, 1], [2, 2]]


@pytest.mark.slow
def test_validate_drops_no_argument_and_takes_no_other_problem():
    X, y = ROWS[["x", "who"]], ROWS["y"]
    problem = Problem(X, y, amount="who", condition_cost="auto")
    result = boxopt.solve(problem, 1, digits=1)
    flagged = result.boxes.contains(X)[0]
    tested = boxopt.validate(problem, result, test=(X, y, {"amount": "who"}))
    expected = (X["who"] * y)[flagged].sum() / (X["who"] * y).sum()
    assert (tested.estimate("amount_recall").value, tested.caveats) == (pytest.approx(expected), ())
    assert "had amount=" in boxopt.validate(problem, result, test=(X, y)).caveats[0]
    for call, cause in [
        (lambda: boxopt.validate(problem, result), "rounded with digits="),
        (lambda: boxopt.validate(problem, result, test=(X, y), groups="who"), "takes no groups"),
        (lambda: boxopt.validate(Problem(X[["who"]], y), result), "another problem"),
        (lambda: boxopt.report(Problem(X[["who"]], y), result), "another problem"),
        (lambda: boxopt.report(Problem(X[:300], y[:300]), result), "another problem"),
        (lambda: tested.estimate("f1"), "no measure 'f1'"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


def test_a_report_is_made_of_rules_that_sql_cannot_express():
    X = pd.DataFrame({"a": [1, 2, 3, 4], "A": [1, 1, 1, 1]})
    problem = Problem(X, [0, 0, 0, 1], keep=Boxes.parse("a >= 4"))
    assert "There is none: SQL cannot tell" in boxopt.report(problem, boxopt.solve(problem, 1))


def test_the_advice_on_false_alarms_counts_rows_and_fits_the_options(fit, capfd):
    rows = pd.DataFrame({"x": [1] * 5 + [0] * 5, "loan": [99] + [1] * 9, "y": [1, 0, 0, 0, 0, 1, 1, 1, 1, 0]})
    rows.to_csv("loans.csv", index=False)
    Path("ours.txt").write_text("x >= 1")
    options = ["--keep", "ours.txt", "--boxes", "1", "--folds", "0", "--amount", "loan", "--max-flagged", "5"]
    assert main(["fit", "loans.csv", *options]) == 0
    assert "see boxopt tradeoff, or lower --max-flagged." in capfd.readouterr().out
