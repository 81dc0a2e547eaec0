from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxopt import Boxes, InputError, Interval, LevelSet, Problem

SAMPLE = Path(__file__).parent / "samples" / "model-v1.json"


def test_only_the_columns_that_rules_use_are_needed():
    model = Boxes.load(SAMPLE).with_boxes([[Interval(0, 65)]])
    assert model.apply(pd.DataFrame({" torque  [nm]": [64, 66]})).tolist() == [0, 1]
    with pytest.raises(InputError, match=r"no column 'Torque \[Nm\]'"):
        model.predict(pd.DataFrame({"Type": ["L"]}))
    with pytest.raises(InputError, match=r"2 columns.*fitted on 4"):
        model.predict(np.zeros((3, 2)))


def test_control_codes_in_names_are_spelled_out():
    problem = Problem(pd.DataFrame({"a\x1b[2J\n": ["p and q", "r"]}), [1, 0])
    assert problem.make_boxes([[LevelSet(0, ("p and q",))]]).rules() == ['a\\x1b[2J\\n is "p and q"']
