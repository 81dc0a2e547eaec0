import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxopt import Boxes, InputError, Interval, LevelSet, Problem

SAMPLE = Path(__file__).parent / "samples" / "model-v1.json"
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
    model = Boxes.load(SAMPLE)
    assert model.rules() == [
        "Torque [Nm] ≥ 65 and Type is one of {L, M}",
        "2024-03-01 ≤ Serviced ≤ 2024-03-05 12:30:00 and 7 is not missing",
    ]
    assert (model.n_boxes, model.n_conditions) == (2, 6)
    assert model.apply(ROWS).tolist() == [1, 0, 2, 0, 0, 1]
    assert model.predict(ROWS).tolist() == ["yes", "no", "yes", "no", "no", "yes"]
    assert model.to_dict() == json.loads(SAMPLE.read_text()) | {"version": 2}


def test_a_model_survives_saving_and_pickling(tmp_path):
    model = Boxes.load(SAMPLE).with_boxes([[Interval(0, 0.1 + 0.2, 1e300), Interval(2, 1.7e15 + 1)], []])
    model.save(tmp_path / "model.json")
    assert Boxes.load(tmp_path / "model.json") == model == pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_model_file_saved_again_by_an_editor_opens(tmp_path, encoding):
    (tmp_path / "model.json").write_text(SAMPLE.read_text(), encoding=encoding, newline="\r\n")
    assert Boxes.load(tmp_path / "model.json") == Boxes.load(SAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "upgrade boxopt"),
        ('"version": 1', '"version": "x"', "damaged"),
        ('"boxopt-model"', '"other"', "not a boxopt model"),
        ('"features"', '"feature list"', "lacks 'features'"),
        ("65.0", '"65"', "damaged"),
        ("65.0", "NaN", "damaged"),
        ('["L", "M"]', '["L", "Z"]', "level"),
        ('"feature": 7', '"feature": 8', "not among its features"),
        ("2024-03-01", "March", "damaged"),
        ("\n}", "", "not JSON"),
        ('"2024-03-01', '"2025-03-01', "lower end above its upper"),
        ('["L", "M"]', '["L", "L"]', "level 'L' twice"),
        ('["L", "M"]', '["L", NaN]', "NaN as a level"),
        ('"yes"', r'"\ud800"', "damaged"),
        ('"yes"', '"no"', "both of its labels"),
        ('"upper"', '"or_mising": true, "upper"', "key 'or_mising'"),
        ('"labels"', '"readings": {}, "labels"', "meant for 'reading'"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_with_its_cause(tmp_path, old, new, message):
    (tmp_path / "model.json").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        Boxes.load(tmp_path / "model.json")


def test_only_the_columns_that_rules_use_are_needed():
    model = Boxes.load(SAMPLE).with_boxes([[Interval(0, 65)]])
    assert model.apply(pd.DataFrame({" torque  [nm]": [64, 66]})).tolist() == [0, 1]
    with pytest.raises(InputError, match=r"no column 'Torque \[Nm\]'"):
        model.predict(ROWS.drop(columns="Torque [Nm]"))
    with pytest.raises(InputError, match=r"2 columns.*fitted on 4"):
        model.predict(np.zeros((3, 2)))


def test_control_codes_in_names_are_spelled_out():
    problem = Problem(pd.DataFrame({"a\x1b[2J\n": ["p and q", "r"]}), [1, 0])
    assert problem.make_boxes([[LevelSet(0, ("p and q",))]]).rules() == ['a\\x1b[2J\\n is "p and q"']
