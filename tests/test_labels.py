"""The positive class is what the user named, by every route."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import boxopt
from boxopt import Boxes, FastBoxesClassifier, InputError, Problem
from boxopt.cli import main

CASES = Path(__file__).parent / "samples" / "cases"
THREE = pd.read_csv(CASES / "three_labels.csv")
BOTH = ["fatal", "serious"]


def test_several_labels_are_positive_together_by_every_route(tmp_path, capfd):
    source, model = str(CASES / "three_labels.csv"), str(tmp_path / "m.json")
    X, y, n_positives = THREE[["load"]], THREE["outcome"], THREE["outcome"].isin(BOTH).sum()
    assert main(["solve", source, "--positive", "fatal", "--positive", "Serious", "--out", model]) == 0
    saved = Boxes.load(model)
    assert saved == Boxes.parse(boxopt.export(saved))
    assert boxopt.evaluate(saved, X, y).caught == n_positives
    capfd.readouterr()
    assert main(["evaluate", model, source, "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["positives"] == n_positives
    assert boxopt.evaluate(Boxes.parse("load >= 0"), X, y, positive=BOTH).positives == n_positives
    data = boxopt.read_table(source, positive=BOTH)
    assert Problem(data.X, data.y, positive=data.positive).total_positive == n_positives
    assert FastBoxesClassifier(1, positive=BOTH).fit(X, y).score(X, y) == 1
    assert Problem(X, y, positive=BOTH[::-1]).labels == saved.labels


@pytest.mark.parametrize("positive", [None, 1])
def test_a_rare_label_stays_positive_when_it_is_weighted_up(positive):
    X, y = THREE[["load"]], THREE["outcome"].isin(BOTH).to_numpy(int)
    model = clone(FastBoxesClassifier(1, positive=positive)).fit(X, y, sample_weight=1 + 50 * y)
    assert model.boxes_.labels.positive == 1


def test_labels_in_another_order_than_their_rows_are_not_scored():
    X, y = THREE[["load"]], THREE["outcome"] == "fatal"
    with pytest.raises(InputError, match="different orders"):
        FastBoxesClassifier(1).fit(X, y).score(X, y[::-1])


@pytest.mark.parametrize("positive", [[], ["fatal", "fatl"], [*BOTH, "fine"]])
def test_labels_that_leave_no_class_or_are_absent_are_refused(positive):
    with pytest.raises(InputError, match="label"):
        Problem(THREE[["load"]], THREE["outcome"], positive=positive)


def test_a_label_that_the_model_lacks_stops_an_evaluation(tmp_path, capfd):
    source, model = str(CASES / "minus_one_labels.csv"), tmp_path / "m.json"
    table = pd.read_csv(source)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    Problem(X, y.clip(lower=0)).make_boxes([[]]).save(model)
    assert main(["evaluate", str(model), source]) == 2
    assert "'-1'" in capfd.readouterr().err
    assert main(["evaluate", str(model), source, "--positive", "1", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["precision"]["value"] == pytest.approx(np.mean(y == 1))


@pytest.mark.parametrize(("theirs", "ours"), [("fine", BOTH), ("serious", "fatal"), (BOTH, "fatal")])
def test_rules_that_look_for_a_negative_cannot_be_kept(theirs, ours):
    X, y = THREE[["load"]], THREE["outcome"]
    kept = boxopt.solve(Problem(X, y, positive=theirs), 1).boxes
    assert Problem(X, y, positive=theirs, keep=kept).keep.rules() == kept.rules()
    with pytest.raises(InputError, match="rules to keep look for"):
        Problem(X, y, positive=ours, keep=kept)
