"""Rules in tiers: their rates against the truth, their proofs against an enumeration, and each option."""

import json
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import boxopt
from boxopt import Boxes, InputError, Problem, SparseBoxesClassifier
from boxopt.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::boxopt.errors.InputWarning")


def graded(n_rows, seed=0):
    """Three degrees of risk above a low one. Returns each row's true rate too."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(20, size=(n_rows, 3)), columns=["a", "b", "c"])
    X["kind"] = rng.choice(list("pqrs"), n_rows)
    risk = np.select(
        [(X.a >= 16) & (X.b <= 4), X.a >= 17, (X.kind == "p") & (X.c >= 10)], [0.9, 0.45, 0.15], 0.02
    )
    return X, rng.random(n_rows) < risk, risk


def fitted(X, y, tiers=4, **settings):
    return SparseBoxesClassifier(tiers=tiers, **settings).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return fitted(*graded(6000)[:2])


def test_the_tiers_find_the_degrees_of_risk_and_their_true_rates(model):
    X, y, risk = graded(50_000, seed=1)
    tier, rate = model.boxes_.tier(X), model.predict_proba(X)[:, 1]
    assert average_precision_score(y, rate) > average_precision_score(y, risk) - 0.01
    assert rate == pytest.approx(model.boxes_.rate(X))
    assert (model.predict(X) == (tier > 0)).all()
    assert len(model.held_out_.tiers) >= 3
    for each in model.held_out_.tiers:
        assert each.precision.value == pytest.approx(model.boxes_.tiers.rates[each.tier], rel=1e-3)
        assert each.precision.low - 0.01 < risk[tier == each.tier].mean() < each.precision.high + 0.01
        down_to = (tier > 0) & (tier <= each.tier)
        assert each.down_to.share_flagged.value == pytest.approx(down_to.mean(), abs=0.015)
        assert each.down_to.recall.value == pytest.approx(down_to[y].mean(), abs=0.05)


def test_evaluate_gives_each_tier_and_scikit_learns_average_precision(model):
    X, y, _ = graded(3000, seed=2)
    weights, tier = np.random.default_rng(0).random(3000), model.boxes_.tier(X)
    found = boxopt.evaluate(model.boxes_, X, y, sample_weight=weights)
    expected = average_precision_score(y, model.boxes_.rate(X), sample_weight=weights)
    assert found.average_precision == pytest.approx(expected)
    for each in found.tiers:
        assert each.precision.value == pytest.approx(np.average(y, weights=weights * (tier == each.tier)))
    unlabelled = boxopt.evaluate(model.boxes_, X)
    assert unlabelled.average_precision is None
    assert [each.flagged for each in unlabelled.tiers] == np.bincount(tier)[1:].tolist()


def test_a_seed_gives_the_same_tiers_on_any_number_of_threads_and_at_any_scale_of_weights(model):
    X, y, _ = graded(6000)
    assert fitted(X, y, threads=1).boxes_ == model.boxes_ == pickle.loads(pickle.dumps(model)).boxes_
    assert SparseBoxesClassifier(tiers=4).fit(X, y, sample_weight=np.full(6000, 64.0)).boxes_ == model.boxes_


@pytest.mark.parametrize("seed", range(6))
def test_no_rules_as_short_as_is_proved_catch_more_with_no_more_false_alarms(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(12, size=(1500, 3))
    y = rng.random(1500) < (X[:, 0] * X[:, 1] / 130) ** 2 + 0.2 * (X[:, 2] < 2)
    model = fitted(X, y, condition_types="basic")
    ones = [test for column in X.T for at in range(12) for test in (column >= at, column <= at)]
    twos = [each for one, other in combinations(ones, 2) for each in (one & other, one | other)]
    tier, proofs = model.boxes_.tier(X), model.result_.proved_by_tier
    assert len(proofs) >= 2 and min(proofs) >= 1
    for number, proved in enumerate(proofs, start=1):
        others = np.array(ones + twos * (proved > 1)) & ((tier == 0) | (tier >= number))
        is_as_quiet = (others & ~y).sum(axis=1) <= (~y[tier == number]).sum()
        assert (others & y).sum(axis=1)[is_as_quiet].max() <= y[tier == number].sum()


def test_a_time_limit_proves_whole_tiers():
    model = fitted(*graded(2000)[:2], tiers=3, time_limit=None)
    sizes = [sum(part.n_conditions for part in box) for box in model.boxes_]
    assert (np.bincount(model.boxes_.tiers.of_box, sizes)[1:] <= model.result_.proved_by_tier).all()


def test_tiers_that_only_chance_tells_apart_are_merged():
    X, _, _ = graded(4000)
    y = np.random.default_rng(0).random(4000) < np.where(X.a >= 15, 0.5, 0.0)
    boxes = fitted(X, y, tiers=6, condition_cost=0.01).boxes_
    assert boxes.tiers.n_tiers < 4 and max(boxes.tiers.rates) < 0.65


@pytest.mark.slow
@pytest.mark.parametrize("lift", [1, 3])
def test_a_lucky_tier_gets_no_flattering_rate(lift):
    new, n_too_high = graded(50_000, seed=99)[0], 0
    for seed in range(40):
        X = graded(1500, seed)[0]
        model = fitted(X, np.random.default_rng(seed).random(1500) < np.where(X.a > 15, 0.08 * lift, 0.08))
        if model.boxes_.n_boxes:
            truth = np.where(new.a > 15, 0.08 * lift, 0.08)[model.boxes_.tier(new) == 1].mean()
            n_too_high += (model.held_out_.tiers[0].precision.low or 0) > truth
            assert lift > 1 or any("chance" in caution for caution in model.boxes_.cautions), seed
    assert n_too_high <= 3


def test_a_tier_that_is_no_better_than_the_other_rows_shares_their_rate():
    n_pooled = 0
    for seed in range(12):
        X, y = graded(300, seed)[0], np.random.default_rng(seed).random(300) < 0.25
        model = fitted(X, y)
        if model.boxes_.n_boxes and model.held_out_.tiers[0].lift.value < 1:
            n_pooled += 1
            assert model.boxes_.tiers.rates == pytest.approx([y.mean()] * 2, rel=1e-3)
    assert n_pooled


def test_over_time_the_tiers_together_are_the_later_rows_as_they_were(tmp_path, capsys):
    X, _, risk = graded(4000)
    fading = np.linspace(1, 0.2, 4000)
    X.assign(y=np.random.default_rng(0).random(4000) < risk * fading).to_csv(tmp_path / "d.csv", index=False)
    assert main(["fit", str(tmp_path / "d.csv"), "--tiers", "3", "--split-order", "--json"]) == 0
    held_out = json.loads(capsys.readouterr().out)["held_out"]
    assert len(held_out["tiers"]) > 1
    for name in ("precision", "recall", "share_flagged"):
        assert held_out["tiers"][-1]["down_to"][name]["value"] == pytest.approx(
            held_out[name]["value"], rel=0.1
        )


def test_kept_tiers_stay_ranked(model):
    X, y, _ = graded(6000)
    again = fitted(X, y, keep=model.boxes_).boxes_
    assert again.tiers.rates[1:4] == pytest.approx(model.boxes_.tiers.rates[1:4], abs=0.05)


def test_validate_learns_tiers_as_the_fit_did():
    X, y, _ = graded(3000)
    model = fitted(X, y, tiers=2, n_boxes=1)
    again = boxopt.validate(Problem(X, y, condition_cost="auto", condition_types="all"), model.result_)
    assert again.tiers == model.held_out_.tiers


def test_with_no_rule_every_row_has_the_base_rate_and_the_plain_reason():
    model = fitted(np.zeros((40, 1)), np.arange(40) < 10)
    assert model.boxes_.rate([[0]]) == pytest.approx(0.25) and model.result_.status == "optimal"
    assert Boxes.parse(boxopt.export(model.boxes_)).tiers == model.boxes_.tiers


def test_a_few_positives_that_one_rule_separates_give_that_rule():
    assert fitted(np.arange(30)[:, None], np.arange(30) >= 27).boxes_.rules() == ["x0 ≥ 27"]


@pytest.mark.parametrize(
    "required",
    [
        {"max_flagged": 0.08},
        {"min_precision": 0.6},
        {"min_recall": 0.9},
        {"max_conditions": 3},
        {"max_false_alarms": 100},
        {"only_above": ["a", "b"], "ignore": "kind"},
        {"keep": Boxes.parse("kind is p and c >= 10")},
    ],
    ids=lambda required: next(iter(required)),
)
def test_requirements_hold_for_all_the_tiers_together(required):
    X, y, _ = graded(4000)
    boxes = fitted(X, y, **required).boxes_
    assert boxes.tiers.n_tiers >= 2
    assert not Problem(X, y, condition_types="all", **required).broken_requirements(boxes)


def test_rounded_tiers_claim_no_proof():
    X, y, _ = graded(3000)
    model = fitted(X.assign(a=X.a * 1.2345), y, digits=2)
    ends = np.concatenate(model.boxes_.bounds()).ravel()
    assert all(float(f"{end:.2g}") == end for end in ends) and not any(model.result_.proved_by_tier)
    assert model.boxes_.tiers.rates[1] > 0.7


def test_without_folds_the_rates_come_with_a_caution():
    model = SparseBoxesClassifier(tiers=2, condition_cost=0.1, min_recall=1).fit(
        np.arange(40)[:, None], np.arange(40) == 39
    )
    assert model.boxes_.n_boxes and any("training rows, so" in each for each in model.boxes_.cautions)


@pytest.mark.parametrize(
    "settings",
    [
        {"tiers": 0},
        {"tiers": 2.5},
        {"tiers": 99},
        {"solver": "highs"},
        {"negative_weight": 1},
        {"amount": "c"},
    ],
)
def test_what_tiers_cannot_honour_is_refused(settings):
    with pytest.raises(InputError, match="tiers"):
        fitted(*graded(200)[:2], **settings)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--split-order"], ["--test", "t.csv"]], ids=str)
def test_the_commands_show_the_tiers(options, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("d.csv", 0), ("t.csv", 1)):
        X, y, _ = graded(3000, seed)
        X.assign(y=y).to_csv(name, index=False)
    command = ["fit", "d.csv", "--tiers", "3", "--out", "m.json", *options]
    assert main([*command, "--report", "r.html"]) == 0
    printed = capsys.readouterr().out
    assert "What is proved" in printed
    assert (
        Boxes.parse(printed[printed.index("Predict y") :].split("\n\n")[0]).tiers
        == Boxes.load("m.json").tiers
    )
    assert "a mark at the end of each tier" in (tmp_path / "r.html").read_text()
    assert main([*command, "--json"]) == 0
    answer, boxes = json.loads(capsys.readouterr().out), Boxes.load("m.json")
    assert len(answer["held_out"]["tiers"]) == len(answer["proved_by_tier"]) == boxes.tiers.n_tiers == 3
    assert main(["evaluate", "m.json", "t.csv"]) == 0
    assert f"{average_precision_score(y, boxes.rate(X)):.3f}" in capsys.readouterr().out
