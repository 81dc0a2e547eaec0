"""`evaluate`, in Python and on the command line, against counts made with pandas."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from boxopt import Boxes, InputError, Problem, evaluate
from boxopt.cli import main
from boxopt.features import Feature, Reading
from boxopt.labels import Labels
from boxopt.solving.cautions import for_new_rows
from boxopt.validation.measuring import Rows, differences

RULES = "Predict state = bad when any of these rules holds\nheat >= 80\nteam is C\nOtherwise predict ok."


def table(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "heat": rng.integers(0, 100, n_rows).astype(float),
            "team": rng.choice(list("ABCDEFGH"), n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, n_rows), "D"),
            "loan": rng.lognormal(5, 0.7, n_rows).round(),
        }
    )
    risk = 0.08 + 0.5 * (rows["heat"] >= 80) + 0.2 * (rows["team"] == "C")
    return rows.assign(state=np.where(rng.random(n_rows) < risk, "bad", "ok"))


ROWS = table()
HOT, IN_C, BAD = ROWS["heat"] >= 80, ROWS["team"] == "C", ROWS["state"] == "bad"
FLAGGED = HOT | IN_C


def test_the_figures_and_their_intervals():
    found = evaluate(Boxes.parse(RULES), ROWS, ROWS["state"], amount="loan")
    caught = (FLAGGED & BAD).sum()
    assert (found.rows, found.flagged, found.caught) == (400, FLAGGED.sum(), caught)
    for figure, whole in ((found.recall, BAD), (found.precision, FLAGGED)):
        interval = binomtest(caught, whole.sum()).proportion_ci(method="wilson")
        assert figure == pytest.approx((caught / whole.sum(), *interval))
    assert found.lift.value == pytest.approx(BAD[FLAGGED].mean() / BAD.mean())
    assert found.amount_recall.value == pytest.approx(ROWS.loan[FLAGGED & BAD].sum() / ROWS.loan[BAD].sum())
    assert [rule.flagged for rule in found.rules] == [HOT.sum(), IN_C.sum()]
    assert [rule.adds.caught for rule in found.rules] == [
        (HOT & ~IN_C & BAD).sum(),
        (IN_C & ~HOT & BAD).sum(),
    ]


def test_a_count_is_the_row_repeated():
    weights = np.arange(400) % 3
    repeated = ROWS.loc[ROWS.index.repeat(weights)]
    once = evaluate(Boxes.parse(RULES), ROWS, ROWS["state"], counts=weights, amount="loan")
    assert (
        once.to_dict() == evaluate(Boxes.parse(RULES), repeated, repeated["state"], amount="loan").to_dict()
    )


@pytest.mark.parametrize(("by", "key"), [("team", ROWS["team"]), ("day", ROWS["day"].dt.strftime("%Y-%m"))])
def test_segments_and_periods(by, key):
    found = evaluate(Boxes.parse(RULES), ROWS, ROWS["state"], by=by)
    expected = FLAGGED[BAD].groupby(key).mean().to_dict()
    assert {each.segment: each.recall.value for each in found.segments} == pytest.approx(expected)


def test_many_numbers_are_cut_into_ranges_that_their_names_describe():
    rows = ROWS.assign(loan=ROWS["loan"].mask(ROWS.index < 7))
    *ranges, missing = evaluate(Boxes.parse(RULES), rows, by="loan").segments
    assert (len(ranges), missing.segment, missing.rows) == (5, "(missing)", 7)
    for each in ranges:
        assert each.rows == rows["loan"].between(*map(float, each.segment.split(" to "))).sum()


def test_against_another_model():
    against = evaluate(Boxes.parse(RULES), ROWS, ROWS["state"], against=Boxes.parse("heat >= 70")).against
    other = ROWS["heat"] >= 70
    parts = (against.other, against.both, against.only_this, against.only_other)
    expected = (other, other & FLAGGED, FLAGGED & ~other, other & ~FLAGGED)
    assert [part.flagged for part in parts] == [rows.sum() for rows in expected]
    assert against.recall_difference.value == pytest.approx(FLAGGED[BAD].mean() - other[BAD].mean())


def test_rows_without_a_label_count_only_in_the_share_flagged():
    found = evaluate(Boxes.parse(RULES), ROWS)
    assert (found.share_flagged.value, found.recall) == (FLAGGED.mean(), None)
    found = evaluate(Boxes.parse(RULES), ROWS, ROWS["state"].mask(ROWS.index >= 100))
    assert (found.flagged, found.precision.value) == (FLAGGED.sum(), BAD[:100][FLAGGED[:100]].mean())


def test_one_class_and_no_flagged_row_leave_figures_undefined():
    found = evaluate(Boxes.parse("heat >= 500"), ROWS, np.zeros(400), against=Boxes.parse(RULES)).to_dict()
    assert found["recall"] == found["precision"] == found["lift"] == dict.fromkeys(["value", "low", "high"])
    json.dumps(found, allow_nan=False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": ROWS["team"]}, "neither of the model's"),
        ({"y": [1]}, "one label for each"),
        ({"by": "taem"}, "the nearest is 'team'"),
        ({"y": ROWS["state"], "amount": -ROWS["loan"]}, "an amount of 0 or more"),
        ({"against": "other.json"}, "takes Boxes"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(Boxes.parse(RULES), ROWS, **arguments)


@pytest.mark.slow
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_intervals_cover_the_truth_in_93_to_98_percent_of_draws(is_weighted):
    rng, n_draws, n_rows = np.random.default_rng(1), 2000, 600
    # The chance of a positive is 0.5 from 0.9 up, and 0.05 below. Weights and amounts are independent of it.
    truth = [0.1, 0.05 / 0.095, 0.5, 0.5 / 0.095, 0.05 / 0.095, 0.02 / 0.095, 0.5 - 0.03 / 0.15]
    covered = np.zeros(len(truth))
    for _ in range(n_draws):
        x = rng.random(n_rows)
        y = rng.random(n_rows) < np.where(x >= 0.9, 0.5, 0.05)
        weights = rng.uniform(0.2, 3, n_rows) if is_weighted else np.ones(n_rows)
        rows = Rows(y.astype(np.int8), weights, rng.lognormal(0, 0.7, n_rows))
        found = rows.performance(x >= 0.9)
        figures = [found.share_flagged, found.recall, found.precision, found.lift, found.amount_recall]
        figures += differences(rows, x >= 0.9, (x >= 0.8) & (x <= 0.95))
        covered += [each.low <= value <= each.high for each, value in zip(figures, truth, strict=True)]
    assert (covered / n_draws).min() >= 0.93 and (covered / n_draws).max() <= 0.98, covered / n_draws


@pytest.fixture
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problem = Problem(ROWS.drop(columns="state"), ROWS["state"])
    for_new_rows(problem, Boxes.parse(RULES, like=problem)).save("m.json")
    ROWS.to_csv("rows.csv", index=False)
    return Boxes.load("m.json")


def test_new_rows_like_the_training_rows_get_no_warning(trained):
    assert not [seed for seed in range(30) if evaluate(trained, table(25 + 40 * seed, seed + 1)).warnings]


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"heat": ROWS["heat"] + 30}, "The share flagged has moved"),
        ({"heat": np.nan}, "Column 'heat' has gone blank"),
        ({"heat": ROWS["heat"].mask(ROWS["heat"] < 30)}, "Column 'heat' has gone blank"),
        ({"team": "A"}, "Column 'team' has none of the levels that the rules name"),
        ({"team": "C"}, "Column 'team' has gone constant"),
    ],
)
def test_evaluate_and_predict_warn_of_drift(trained, capsys, change, warning):
    ROWS.assign(**change).drop(columns="state").to_csv("new.csv", index=False)
    for command in ("evaluate", "predict"):
        assert main([command, "m.json", "new.csv"]) == 0
        assert f"Warning: {warning}" in "".join(capsys.readouterr())


def test_edited_rules_forget_the_training_figures_and_warn_of_a_level_that_no_row_has(trained):
    assert "training" not in trained.with_boxes(trained.boxes[:1]).to_dict()
    (warning,) = evaluate(Boxes.parse("heat >= 1\nteam is Z"), ROWS).warnings
    assert "No row has the level 'Z'" in warning and "line 2" in warning


def test_the_command_gives_what_python_gives(trained, capsys, tmp_path):
    (tmp_path / "other.txt").write_text("loan >= 200")
    options = ["--by", "day", "--amount", "loan", "--against", "other.txt", "--weight", "heat"]
    assert main(["evaluate", "m.json", "rows.csv", *options, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    arguments = {
        "by": "day",
        "amount": "loan",
        "against": Boxes.load("other.txt"),
        "sample_weight": ROWS.heat,
    }
    assert printed == evaluate(trained, ROWS, ROWS["state"], **arguments).to_dict() | {
        "cautions": [],
        "notes": [],
    }
    assert main(["evaluate", "m.json", "rows.csv", *options]) == 0
    out = capsys.readouterr().out
    assert all(title in out for title in ("What each rule adds", "By day", "Against other.txt"))


def test_rules_with_no_heading_take_their_labels_from_options(trained, capsys, tmp_path):
    (tmp_path / "rules.txt").write_text("heat >= 80")
    for options, caught in (
        ([], None),
        (["--target", "state"], (HOT & BAD).sum()),
        (["--target", "team", "--positive", "c"], (HOT & IN_C).sum()),
    ):
        assert main(["evaluate", "rules.txt", "rows.csv", *options, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["caught"] == caught


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("n_blank", [0, 7])
def test_every_type_of_label_gives_the_same_counts(dtype, n_blank):
    is_labelled = ROWS.index >= n_blank
    found = evaluate(Boxes.parse(RULES), ROWS, ROWS["state"].where(is_labelled).astype(dtype))
    assert (found.flagged, found.caught) == (FLAGGED.sum(), (FLAGGED & BAD & is_labelled).sum())
    assert (found.positives, found.negatives) == ((BAD & is_labelled).sum(), (~BAD & is_labelled).sum())


def test_a_column_that_varies_only_in_its_last_row_is_not_constant():
    problem = Problem(ROWS[["heat"]], BAD)
    boxes = for_new_rows(problem, Boxes.parse("heat >= 1000", problem))
    assert not evaluate(boxes, pd.DataFrame({"heat": [1] * 2000 + [2]})).warnings
    assert "gone constant" in evaluate(boxes, pd.DataFrame({"heat": [1] * 2001})).warnings[0]


@pytest.mark.parametrize(("argument", "column"), [("y", "state"), ("by", "team"), ("amount", "loan")])
def test_rows_in_another_order_are_refused(argument, column):
    with pytest.raises(InputError, match=f"pass {argument}.loc"):
        evaluate(Boxes.parse(RULES), ROWS, **{argument: ROWS[column].sort_values()})


def test_another_model_that_looks_for_another_label_gets_a_warning():
    def warnings(text):
        return evaluate(Boxes.parse(RULES), ROWS, ROWS["state"], against=Boxes.parse(text)).warnings

    assert "looks for 'ok'" in warnings("Predict state = ok when this rule holds\nheat <= 9")[0]
    assert warnings("heat >= 9") == warnings(RULES) == ()


def test_the_models_overrides_apply_to_segments_and_amounts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame({"day": [45292, 45293] * 2, "loan": [5, -999, 7, 1], "state": ["bad", "ok"] * 2})
    rows.to_csv("rows.csv", index=False)
    reading = Reading(date_formats={"day": "excel"}, missing=["-999"])
    boxes = Boxes((Feature("loan", reading=reading),), [[]], Labels("ok", "bad", "state"))
    boxes.save("model.json")
    command = ["evaluate", "model.json", "rows.csv", "--json"]
    assert main([*command, "--by", "day", "--amount", "loan"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [each["segment"] for each in found["segments"]] == ["2024-01-01", "2024-01-02"]
    assert found["amount_flagged"] == 13
    assert main([*command, "--positive", "ok"]) == 0
    assert "where 'state' is 'ok'" in json.loads(capsys.readouterr().out)["notes"][-1]
    assert main([*command, "--by", ""]) == 2
