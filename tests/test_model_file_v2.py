"""Version 2 of the model file, which has the conditions beyond the basic ones."""

import json
from pathlib import Path

import pandas as pd
import pytest

from boxopt import Boxes, InputError

SAMPLE = Path(__file__).parent / "samples" / "model-v2.json"


def test_a_version_2_file_opens_whole():
    model = Boxes.load(SAMPLE)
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
    assert model.apply(pd.DataFrame(rows, columns=["debt", "team", "size", "smoker"])).tolist() == [
        1,
        0,
        2,
        0,
        3,
        0,
    ]
    assert model.to_dict() == json.loads(SAMPLE.read_text())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2', '"version": 3', "upgrade boxopt"),
        ('"or_missing": true', '"or_missing": "no"', "damaged"),
        ('"lower": 12.0', '"lower": null', "damaged.*every row"),
        ('"is_missing": true', '"is_missing": 1', "damaged"),
        ('"is_missing": true', '"is_missing": false', "damaged"),
        ('"not_levels": ["C"]', '"not_levels": ["Z"]', "damaged.*level"),
        ('"not_levels": ["C"]', '"not_levels": []', "damaged.*empty"),
        ('"not_levels": ["C"]', '"not_levels": "C"', "damaged"),
        ('"team", "not_levels"', '"smoker", "not_levels"', "damaged.*number"),
        ('"lower": "medium"', '"lower": "huge"', "damaged.*level"),
        ('"lower": "medium"', '"lower": 1', "damaged.*level"),
        ('"ordered": true', '"ordered": false', "damaged.*category"),
        ('"ordered": true', '"ordered": "yes"', "damaged"),
        ('"equals": 1.0', '"equals": null', "damaged"),
        ('"equals": 1.0', '"equals": "1"', "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_with_its_cause(tmp_path, old, new, message):
    (tmp_path / "model.json").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        Boxes.load(tmp_path / "model.json")
