"""Cautions, and requirements that are meant for new rows. New rows come from the same generator."""

import json
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boxopt
from boxopt import Boxes, BoxoptError, InputError, Problem, SparseBoxesClassifier
from boxopt.cli import main
from boxopt.errors import InputWarning
from boxopt.validation.folds import Folds
from boxopt.validation.splits import checked_scheme

CASES = Path(__file__).parents[1] / "samples" / "cases"
CHANCE = "no better than chance"
pytestmark = pytest.mark.filterwarnings("ignore::boxopt.errors.InputWarning")


@pytest.fixture
def fit(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(table, *options, command="fit"):
        if isinstance(table, pd.DataFrame):
            table.to_csv(table := "table.csv", index=False)
        source = CASES / table if (CASES / table).exists() else table
        assert main([command, str(source), *options, "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    return run


def noisy(n_rows, seed):
    """The rate rises smoothly with two of eight columns, so that a search has much to overfit."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 8)).round(2)
    return X, rng.random(n_rows) < 1 / (1 + np.exp(3 - 1.5 * X[:, 0] - X[:, 1]))


def test_a_caution_goes_wherever_the_rules_go(fit, capfd):
    (caution,) = fit("outcome_in_a_column.csv", "--out", "m.json", "--report", "r.html")["cautions"]
    assert "'refund'" in caution
    boxes, table = Boxes.load("m.json"), pd.read_csv(CASES / "outcome_in_a_column.csv")
    assert boxes.cautions == Boxes.parse(boxopt.export(boxes)).cautions == (caution,)
    assert caution in boxopt.export(boxes, "python").splitlines()[0]
    sql = boxopt.export(boxes, "sql", dialect="postgres")
    # This is how several drivers fill in parameters.
    assert "'refund' may give the label away" in (sql % ()).splitlines()[0]
    page = Path("r.html").read_text(encoding="utf-8")
    assert page.index("may give the label away") < page.index("Box 1") < page.index("Proved optimal")
    assert main(["fit", str(CASES / "outcome_in_a_column.csv")]) == 0
    out = capfd.readouterr().out
    assert out.index(caution) < out.index("Box 1") and "caution" in out.splitlines()[-1]
    for command in ("predict", "evaluate"):
        assert main([command, "m.json", str(CASES / "outcome_in_a_column.csv")]) == 0
        assert caution in "".join(capfd.readouterr())
    with pytest.warns(InputWarning, match="'refund'"):
        SparseBoxesClassifier().fit(table[["load", "refund"]], table["label"])
    assert boxopt.solve(Problem(table[["load", "refund"]], table["label"])).boxes.cautions == (caution,)


@pytest.mark.parametrize("name", ["a */ OR 1 /* b", "a\nimport os", "coding: rot13", "a */*/ b"])
def test_a_name_in_a_caution_stays_a_comment(name):
    X = pd.DataFrame({name: np.arange(100) % 5 * 1.5})
    boxes = boxopt.solve(Problem(X, X[name] > 5), 1).boxes
    assert boxes.cautions
    database, module = sqlite3.connect(":memory:"), {}
    X.to_sql("t", database, index=False)
    query = f"SELECT COUNT(*) FROM t WHERE {boxopt.export(boxes, 'sql', dialect='sqlite')}"
    assert database.execute(query).fetchone() == (20,)
    exec(boxopt.export(boxes, "python").encode(), module)
    assert "os" not in module and module["box"]({name: 6}) == 1


@pytest.mark.parametrize("options", [[], ["--folds", "0"]])
def test_rules_on_noise_say_so_first(fit, options):
    assert CHANCE in fit("pure_noise.csv", *options)["model"]["cautions"][0]


def test_kept_rules_and_alternatives_on_noise_say_so_too(fit):
    listed = fit("pure_noise.csv", "--max-conditions", "1", command="alternatives")["models"]
    assert all(CHANCE in each["model"]["cautions"][0] for each in listed if each["rules"])
    fit("pure_noise.csv", "--out", "m.json")
    for options in ([], ["--split-order"]):
        answer = fit("pure_noise.csv", "--keep", "m.json", "--out", "m.json", *options)
        assert CHANCE in answer["cautions"][0]
        assert "time ran out" not in answer["held_out"]["method"]


def test_a_caution_is_the_same_whatever_the_scale_of_the_weights(fit):
    table = pd.read_csv(CASES / "pure_noise.csv")
    scaled = fit(table.assign(w=1 / 1024), "--weight", "w")
    assert scaled["cautions"] == fit("pure_noise.csv")["cautions"]


@pytest.mark.parametrize("weight", [1e-170, 1e160])
def test_weights_too_extreme_for_an_interval_are_refused(weight):
    with pytest.raises(InputError, match="rescale"):
        boxopt.evaluate(Boxes.parse("x0 >= 1"), [[0], [1]], [0, 1], sample_weight=[weight] * 2)


def test_a_test_file_decides_on_chance_and_on_floors(fit):
    def table(n_rows, seed, step=1):
        X, y = noisy(n_rows, seed)
        return pd.DataFrame(X[:, :3]).add_prefix("x").assign(y=y[::step])

    table(3000, 5).to_csv("alike.csv", index=False)
    table(3000, 5, step=-1).to_csv("noise.csv", index=False)
    assert CHANCE in fit(table(50, 0))["cautions"][0]
    assert not fit("table.csv", "--test", "alike.csv")["cautions"]
    answer = fit(table(1000, 0), "--test", "noise.csv", "--min-precision", "30%")
    chance, floor = answer["cautions"]
    assert CHANCE in chance and f"{answer['held_out']['precision']['value']:.1%}" in floor


def test_a_caution_about_time_quotes_no_time(fit):
    table = pd.DataFrame({"day": pd.date_range("2031-01-01", periods=900), "x": np.arange(900) % 5})
    answer = fit(table.assign(y=table["x"] == np.where(table.index < 700, 4, 0)), "--split-time", "day")
    assert "Over time" in "".join(answer["cautions"]) and "203" not in "".join(answer["cautions"])


@pytest.mark.slow
def test_shuffled_labels_get_the_caution_and_true_ones_do_not():
    for seed in range(10):
        X, y = noisy(800, seed)
        real, noise = (SparseBoxesClassifier().fit(X, labels).boxes_ for labels in (y, y[::-1]))
        assert not real.cautions
        assert not noise.n_boxes or CHANCE in noise.cautions[0]


def test_oversampled_noise_gets_no_flattering_estimate(fit):
    answer = fit("oversampled_noise.csv")
    assert answer["held_out"]["recall"]["value"] is None and "oversampling" in answer["held_out"]["method"]
    assert CHANCE in answer["cautions"][0]
    X, y = noisy(300, 0)
    rows = np.repeat(np.arange(300), np.where(y[::-1], 8, 1))
    assert CHANCE in SparseBoxesClassifier().fit(X[rows], y[::-1][rows]).boxes_.cautions[0]


def test_a_positive_class_that_is_the_commoner_is_not_taken_for_oversampled(fit):
    table = pd.DataFrame({"x": [0, 0, 1, 1], "n": [60, 40, 380, 20], "y": ["pass", "fail"] * 2})
    assert fit(table, "--counts", "n", "--positive", "pass")["held_out"]["recall"]["value"] == 380 / 440


def test_one_lucky_catch_is_no_finding():
    X, y = np.arange(4000)[:, None] % 2000 * 0.5, np.isin(np.arange(4000), [1999, 5, 2700, 3300])
    problem = Problem(X, y, keep=Boxes.parse("x0 >= 999.5"))
    result = boxopt.solve(problem, 1)
    assert CHANCE in boxopt.validate(problem, result).warnings[0]
    assert CHANCE in boxopt.validate(problem, result, test=(X, y)).warnings[0]
    assert "--bar:#4a9bd1" not in boxopt.report(problem, result).split("<th>999.5</th>")[1].split("</tr>")[0]


def test_the_bars_of_a_very_rare_event_are_visible():
    x = np.arange(60_000) % 4
    problem = Problem(x[:, None], (x == 3) & (np.arange(60_000) < 240), condition_cost=1)
    page = boxopt.report(problem, boxopt.solve(problem, 1))
    assert "<td>60</td><td>0.4%</td>" in page and "--share:95.2%" in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "share", "measure", "side"),
    [
        ("min_precision", 0.55, "precision", 1),
        ("min_recall", 0.9, "recall", 1),
        ("max_flagged", 0.08, "share_flagged", -1),
    ],
)
def test_a_requirement_holds_on_new_rows_and_on_the_training_rows(name, share, measure, side):
    new, reached, n_as_given = noisy(100_000, 99), [], 0
    for seed in range(4):
        X, y = noisy(2000, seed)
        model = SparseBoxesClassifier(**{name: share}).fit(X, y)
        trained, stricter = getattr(model.result_.score, measure), model.result_.stricter
        if name in stricter:
            assert side * trained >= side * stricter[name] > side * share
        else:
            # No more is asked only if the held-out rows already clear the requirement.
            assert min(side * trained, side * model.held_out_.estimate(measure).value) > side * share
            n_as_given += 1
        reached.append(getattr(boxopt.evaluate(model.boxes_, *new), measure).value)
    assert n_as_given <= (name == "max_flagged")
    assert side * np.mean(reached) >= side * share
    folds = boxopt.validate(Problem(X, y, condition_cost="auto", **{name: share}), model.result_).folds
    assert (
        min(side * getattr(fold.training, measure) for fold in folds) >= side * model.result_.stricter[name]
    )


@pytest.mark.slow
def test_a_floor_out_of_reach_has_a_caution_and_the_result_states_its_own(fit):
    X, y = noisy(600, 1)
    answer = fit(pd.DataFrame(X).add_prefix("x").assign(y=y), "--min-precision", "97%", "--min-recall", "10%")
    caution = next(each for each in answer["cautions"] if "precision of at least 97%" in each)
    assert "out of reach" in caution and f"{answer['held_out']['precision']['value']:.1%}" in caution
    assert answer["training"]["precision"] >= answer["stricter"].get("min_precision", 0.97)


def test_a_floor_that_the_training_rows_cannot_meet_is_an_error():
    with pytest.raises(BoxoptError, match="requirements"):
        SparseBoxesClassifier(1, min_recall=1, max_false_alarms=0).fit([[1], [2], [3]], [1, 0, 1])


@pytest.mark.slow
def test_a_budget_is_not_filled_by_chance():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 10)).round(3)
    y = rng.random(1500) < np.where(X[:, 0] > 0.98, 0.8, 0.06)
    filled = boxopt.solve(Problem(X, y, condition_cost="auto", max_flagged=0.3), 5, time_limit="auto")
    assert filled.score.share_flagged > 0.1
    clear = SparseBoxesClassifier(max_flagged=0.3).fit(X, y).boxes_
    assert clear.used_features == (0,)
    assert SparseBoxesClassifier(max_flagged=0.3, keep=clear).fit(X, y).boxes_.rules() == clear.rules()
    assert not SparseBoxesClassifier(max_flagged=0.3).fit(X, y[::-1]).boxes_.n_boxes


def test_each_rule_has_its_held_out_hits():
    X = np.random.default_rng(0).integers(0, 10, (1000, 3))
    problem = Problem(X, (X[:, 0] == 9) | (X[:, 1] == 0), condition_cost="auto")
    result = boxopt.solve(problem, 2)
    hits = boxopt.validate(problem, result).to_dict()["rules"]
    assert [(each["n_folds"], each["caught"]) for each in hits] == [
        (5, each.true_positives) for each in result.box_counts
    ]


@pytest.mark.slow
def test_the_scale_of_weights_changes_no_rule_and_no_interval(fit):
    plain = fit("survey_weights.csv", "--weight", "w", "--drop", "w1000", "--out", "m.json")
    scaled = fit("survey_weights.csv", "--weight", "w1000", "--drop", "w")
    assert scaled["rules"] == plain["rules"]
    table = pd.read_csv(CASES / "survey_weights.csv")
    found = [
        boxopt.evaluate(Boxes.load("m.json"), table, table["label"], sample_weight=table[name])
        for name in ("w", "w1000")
    ]
    for measure in ("recall", "precision", "lift"):
        assert scaled["held_out"][measure] == pytest.approx(plain["held_out"][measure])
        assert getattr(found[1], measure) == pytest.approx(getattr(found[0], measure))


def test_a_table_of_counts_is_its_rows_written_out(fit):
    table = pd.DataFrame({"x": [0, 0, 1, 1], "n": [900, 10, 20, 70], "y": ["b", "a", "b", "a"]})
    counted = fit(table, "--counts", "n", "--out", "m.json")
    measured = fit("m.json", "table.csv", "--counts", "n", command="evaluate")
    written = fit(table.loc[table.index.repeat(table["n"]), ["x", "y"]])
    assert (counted["rules"], counted["loss"]) == (written["rules"], written["loss"])
    assert counted["held_out"]["recall"] == written["held_out"]["recall"]
    assert measured["recall"] == fit("m.json", "table.csv", command="evaluate")["recall"]
    with pytest.raises(InputError, match="whole"):
        Problem(table[["x"]], table["y"], counts=table["n"] / 7)


@pytest.mark.parametrize("n_groups", [2, 3, 4, 9])
def test_each_fold_of_groups_has_positives(n_groups):
    group = np.arange(200) % 20
    problem = Problem(np.arange(200)[:, None], (group < n_groups) & (np.arange(200) < 60))
    splits = Folds(problem, 5, checked_scheme(problem, group=group)).splits
    assert len(splits) == min(5, n_groups) and all(split.test[problem.y].any() for split in splits)


@pytest.mark.parametrize("options", [[], ["--drop", "day"]])
def test_a_file_whose_dates_fall_is_not_split_in_its_order(fit, capfd, options):
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60), "x": np.arange(60) % 7})
    table["y"] = table["x"] > 5
    assert fit(table, "--split-order", *options)["held_out"]["scheme"] == "time"
    table[::-1].to_csv("falling.csv", index=False)
    assert main(["fit", "falling.csv", "--split-order", *options]) == 2
    assert "--split-time 'day'" in capfd.readouterr().err


@pytest.mark.slow
def test_the_default_sweep_does_not_read_the_clock(monkeypatch):
    problem = Problem(*noisy(300, 0), condition_cost="auto")
    idle = [[point.boxes for point in boxopt.sweep(problem, by=by)] for by in ("weight", "size")]
    hours = iter(range(0, 10**12, 3600))
    monkeypatch.setattr("boxopt.runtime.deadline.time", type("Busy", (), {"monotonic": lambda: next(hours)}))
    assert [[point.boxes for point in boxopt.sweep(problem, by=by)] for by in ("weight", "size")] == idle


@pytest.mark.slow
def test_the_intervals_hold_what_the_final_rules_do_on_new_rows():
    new, plain, rates = noisy(100_000, 999), [], []
    for seed in range(25):
        X, y = noisy(1500, seed)
        problem = Problem(X, y, condition_cost="auto")
        result = boxopt.solve(problem, boxes=5, time_limit="auto")
        held_out, later = boxopt.validate(problem, result), boxopt.evaluate(result.boxes, *new)
        names = ("recall", "precision", "share_flagged", "lift")
        plain += [(held_out.interval(name), getattr(later, name)) for name in names]
        ranked = SparseBoxesClassifier(tiers=4).fit(X, y)
        tiers = zip(ranked.held_out_.tiers, boxopt.evaluate(ranked.boxes_, *new).tiers, strict=True)
        rates += [(ours.precision, theirs.precision) for ours, theirs in tiers]
    for pairs in (plain, rates):
        assert np.mean([ours.low <= theirs.value <= ours.high for ours, theirs in pairs]) >= 0.88
