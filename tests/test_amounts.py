"""An amount weighs the positives in the loss, while a budget still counts rows."""

import json
from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import boxopt
from boxopt import InputError, Problem
from boxopt.cli import main


def best_loss(X, y, amounts, budget):
    """Tries every box, with plain NumPy."""
    values = np.where(y, amounts / amounts[y].mean(), 0)
    sides = [
        [
            (column >= low) & (column <= high)
            for low, high in combinations_with_replacement(np.unique(column), 2)
        ]
        for column in X.T
    ]
    boxes = [np.zeros(len(y), dtype=bool), *(first & second for first, second in product(*sides))]
    return min(values[~box].sum() + 0.3 * (box & ~y).sum() for box in boxes if box.sum() <= budget)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "formulation"), [("auto", "ladder"), ("highs", "ladder"), ("highs", "paper")]
)
def test_the_optimum_under_a_budget_equals_enumeration(solver, formulation):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        X, y = rng.integers(0, 5, (20, 2)).astype(float), rng.random(20) < 0.5
        amounts = rng.choice([1, 2, 60], 20)
        problem = Problem(X, y, 0.3, amount=amounts, max_flagged=4)
        result = boxopt.solve(problem, 1, formulation, solver, None)
        assert (result.status, result.loss) == ("optimal", pytest.approx(best_loss(X, y, amounts, 4)))
        assert result.boxes.predict(X).sum() <= 4


@pytest.mark.slow
def test_the_command_catches_money_and_counts_cases(tmp_path, capfd):
    rows = [("small", 10, 1)] * 20 + [("large", 900, 1)] * 10 + [("other", 50, 0)] * 70
    table = pd.DataFrame(rows, columns=["kind", "loan", "bad"]).assign(noise=np.arange(100) % 11 / 2)
    table.to_csv(path := tmp_path / "t.csv", index=False)
    fit = ["fit", str(path), "--target", "bad", "--drop", "loan", "--boxes", "1", "--max-flagged", "25%"]
    fit += ["--time-limit", "600"]
    assert main([*fit, "--folds", "0", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["rules"] == ["kind is small"]
    assert main([*fit, "--folds", "2", "--amount", "loan"]) == 0
    out = capfd.readouterr().out
    assert "Box 1: kind is large\n" in out and "catch 10 of 30 positives, worth 9,000 of 9,200" in out


def test_a_subset_keeps_the_amounts():
    problem = Problem(pd.DataFrame({"loan": [1, 3, 5, np.nan]}), [1, 1, 0, 0], amount="loan")
    assert problem.weights.tolist() == [0.5, 1.5, 1, 1]
    assert problem.subset([1, 2], sample_weight=[2, 2]).weights.tolist() == [3, 2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"amount": [1, np.nan]}, "row 2 has none"),
        ({"amount": [1, 0]}, "mean amount is 0"),
        ({"amount": pd.to_datetime(["2024-01-01", "2024-01-02"])}, "not dates"),
        ({"amount": "x1"}, "the nearest is 'x0'"),
        ({"amount": [1, 1], "min_precision": 0.5}, "cannot go with an amount"),
    ],
)
def test_unusable_amounts_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Problem([[0], [1]], [0, 1], **arguments)


@pytest.mark.slow
def test_a_classifier_passes_on_its_budget_amount_and_kept_rules():
    X = pd.DataFrame(
        [("a", 10)] * 8 + [("b", 900)] * 4 + [("c", 10)] * 2 + [("d", 10)] * 26, columns=["kind", "loan"]
    )
    settings = {
        "max_flagged": 13,  # Room for a or for b, with a margin for new rows.
        "keep": boxopt.Boxes.parse("kind is c"),
        "ignore": "loan",
        "time_limit": None,
    }
    model = boxopt.SparseBoxesClassifier(2, **settings)
    assert clone(model).fit(X, X["kind"] != "d").boxes_.rules() == ["kind is c", "kind is a"]
    assert model.set_params(amount="loan").fit(X, X["kind"] != "d").boxes_.rules() == [
        "kind is c",
        "kind is b",
    ]
