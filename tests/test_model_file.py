"""Model files of each version: reading, saving, and refusing those that are damaged."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxopt import Boxes, InputError, Interval, LevelSet, Problem, evaluate
from boxopt.features import ColumnReading, Feature

V1, V2, V3 = (Path(__file__).parent / "samples" / f"model-v{version}.json" for version in (1, 2, 3))
ROWS = pd.DataFrame(
    {
        7: [1, 1, 1, 1, None, 1],
        "extra": "ignored",
        "Serviced": pd.to_datetime(
            ["2020-01-01", "2020-01-01", "2024-03-05 12:30", "2024-03-05 12:31", "2024-03-02", None],
            format="ISO8601",
        ),
        "Type": ["L", "L", "unseen", "unseen", None, "M"],
        "Torque [Nm]": [65, np.nextafter(65, 0), 70, 70, 70, np.inf],
    }
)


def test_a_version_1_file_opens_whole():
    model = Boxes.load(V1)
    assert model.rules() == [
        "Torque [Nm] ≥ 65 and Type is one of {L, M}",
        "2024-03-01 ≤ Serviced ≤ 2024-03-05 12:30:00 and 7 is not missing",
    ]
    assert (model.n_boxes, model.n_conditions) == (2, 6)
    assert model.apply(ROWS).tolist() == [1, 0, 2, 0, 0, 1]
    assert model.predict(ROWS).tolist() == ["yes", "no", "yes", "no", "no", "yes"]
    assert Boxes.from_dict(model.to_dict()) == model


def test_a_model_survives_saving_and_pickling(tmp_path):
    model = Boxes.load(V1).with_boxes([[Interval(0, 0.1 + 0.2, 1e300), Interval(2, 1.7e15 + 1)], []])
    model.save(tmp_path / "model.json")
    assert Boxes.load(tmp_path / "model.json") == model == pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_model_file_saved_again_by_an_editor_opens(tmp_path, encoding):
    (tmp_path / "model.json").write_text(V1.read_text(), encoding=encoding, newline="\r\n")
    assert Boxes.load(tmp_path / "model.json") == Boxes.load(V1)


def test_a_version_2_file_opens_whole():
    model = Boxes.load(V2)
    assert model.rules() == [
        "(debt ≥ 12 or missing) and team is not C",
        "size ≥ medium and smoker is 1",
        "(team is C or missing) and size is missing",
    ]
    assert model.n_conditions == 7
    rows = [
        (None, "unseen", "small", 0),
        (12, None, "small", 0),
        (11, "A", "large", 1),
        (11, "A", "unseen", 1),
        (12, None, None, 1),
        (12, "C", "unseen", 0),
    ]
    table = pd.DataFrame(rows, columns=["debt", "team", "size", "smoker"])
    assert model.apply(table).tolist() == [1, 0, 2, 0, 3, 0]
    again = Boxes.from_dict(model.to_dict())
    assert again == model
    assert again.apply(table).tolist() == [1, 0, 2, 0, 3, 0]
    assert [feature.levels for feature in again.features] == [(), ("C",), ("small", "medium", "large"), ()]


def test_a_version_3_file_opens_whole():
    model = Boxes.load(V3)
    assert model.to_dict() == json.loads(V3.read_text())
    assert (model.features[0].read_as.unit, model.features[0].read_as.missing) == ("kg", ("-1",))
    assert model.features[-1].read_as is None


@pytest.mark.parametrize("negated", [False, True])
@pytest.mark.parametrize("named", ["aa", "1.10", "north"])
def test_a_level_that_is_not_saved_is_taken_for_no_other(named, negated):
    levels = ["aa", "AA", "1.10", "1.1", "NA", "north", "south"]
    X = pd.DataFrame({"code": pd.Categorical(levels)})
    problem = Problem(X, [1, 0, 0, 0, 0, 0, 0], condition_types="all")
    model = problem.make_boxes([[LevelSet(0, (named,), negated=negated)]])
    loaded = Boxes.from_dict(model.to_dict())
    rows = pd.DataFrame({"code": [*levels, "Aa", "1.100", "NORTH", "South", "new", None]})
    assert "south" not in loaded.features[0].levels
    assert loaded.predict(rows).tolist() == model.predict(rows).tolist()
    assert loaded == model
    assert hash(loaded) == hash(model)
    assert problem.score(loaded) == problem.score(model)
    assert problem.broken_requirements(loaded) == []


def test_a_number_that_two_levels_spell_is_refused_by_a_saved_model_too():
    exact = ColumnReading(merges_spellings=False)
    model = Boxes((Feature("v", "category", ("01", "1"), read_as=exact),), [[LevelSet(0, ("1",))]])
    with pytest.raises(InputError, match="load the column as text"):
        Boxes.from_dict(model.to_dict()).predict(pd.DataFrame({"v": [1]}))


def test_drift_is_judged_by_the_levels_that_a_saved_model_names():
    def warnings(depots):
        X = pd.DataFrame({"parcel": 1, "usage": 0.1, "sent": "2024-01-01", "depot": depots, "size": "S"})
        return [each for each in evaluate(Boxes.load(V3), X).warnings if "depot" in each]

    assert warnings(["South", "West"] * 10) == []
    assert warnings(["South", "West", "North"] * 50) == []
    assert "none of the levels that the rules name" in warnings(["S", "W", "N"] * 50)[0]


@pytest.mark.parametrize(
    ("sample", "old", "new", "message"),
    [
        (V1, '"version": 1', '"version": 4', "upgrade boxopt"),
        (V1, '"version": 1', '"version": "x"', "damaged"),
        (V1, '"boxopt-model"', '"other"', "not a boxopt model"),
        (V1, '"features"', '"feature list"', "lacks 'features'"),
        (V1, "65.0", '"65"', "damaged"),
        (V1, "65.0", "NaN", "damaged"),
        (V1, '["L", "M"]', '["L", "Z"]', "level"),
        (V1, '"feature": 7', '"feature": 8', "not among its features"),
        (V1, "2024-03-01", "March", "damaged"),
        (V1, "\n}", "", "not JSON"),
        (V1, '"2024-03-01', '"2025-03-01', "lower end above its upper"),
        (V1, '["L", "M"]', '["L", "L"]', "level 'L' twice"),
        (V1, '["L", "M"]', '["L", NaN]', "NaN as a level"),
        (V1, '"yes"', r'"\ud800"', "damaged"),
        (V1, '"yes"', '"no"', "both of its labels"),
        (V1, '"upper"', '"or_mising": true, "upper"', "key 'or_mising'"),
        (V1, '"labels"', '"readings": {}, "labels"', "nearest is 'reading'"),
        (V2, '"or_missing": true', '"or_missing": "no"', "damaged"),
        (V2, '"lower": 12.0', '"lower": null', "damaged.*every row"),
        (V2, '"is_missing": true', '"is_missing": 1', "damaged"),
        (V2, '"is_missing": true', '"is_missing": false', "damaged"),
        (V2, '"not_levels": ["C"]', '"not_levels": ["Z"]', "damaged.*level"),
        (V2, '"not_levels": ["C"]', '"not_levels": []', "damaged.*empty"),
        (V2, '"not_levels": ["C"]', '"not_levels": "C"', "damaged"),
        (V2, '"team", "not_levels"', '"smoker", "not_levels"', "damaged.*number"),
        (V2, '"lower": "medium"', '"lower": "huge"', "damaged.*level"),
        (V2, '"lower": "medium"', '"lower": 1', "damaged.*level"),
        (V2, '"ordered": true', '"ordered": false', "damaged.*category"),
        (V2, '"ordered": true', '"ordered": "yes"', "damaged"),
        (V2, '"equals": 1.0', '"equals": null', "damaged"),
        (V2, '"equals": 1.0', '"equals": "1"', "damaged"),
        (V3, '"unit": "kg"', '"units": "kg"', "damaged.*key 'units'"),
        (V3, '"unit": "kg"', '"unit": 5', "damaged"),
        (V3, '"decimal": ","', '"decimal": ";"', "damaged.*decimal"),
        (V3, '["-1"]', "[-1]", "damaged"),
        (V3, '["-1"]', '"-1"', "damaged"),
        (V3, "%d/%m/%Y", "%d/%d", "damaged.*format"),
        (V3, '"dmy"', '"ydm"', "damaged.*order"),
        (V3, '"read_as": {}', '"read_as": null', "damaged"),
        (V3, '"named": 0.25', '"named": 2', "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_with_its_cause(tmp_path, sample, old, new, message):
    (tmp_path / "model.json").write_text(sample.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        Boxes.load(tmp_path / "model.json")
