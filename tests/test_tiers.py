"""A model in tiers keeps them when it is saved, printed, edited and applied."""

import csv
import io
import sqlite3
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest

from boxopt import Boxes, InputError, export
from boxopt.cli import main
from boxopt.tiers import Tiers

TEXT = """
Predict state = fault when any of these rules holds
  Tier 1, rate 93.1%
    Box 1: heat >= 90
    Box 2: heat <= 0
  Tier 2, rate 33.33%
    Box 3: heat >= 80
Otherwise predict ok, rate 0.0007%.
"""
MODEL = Boxes.parse(TEXT)
TABLE = pd.DataFrame({"heat": [95, -1, 85, 50, None]})
TIERS, RATES = [1, 1, 2, 0, 0], [0.931, 0.931, 0.3333, 7e-6, 7e-6]


def test_a_row_has_the_tier_and_the_rate_of_its_first_box():
    assert (MODEL.tier(TABLE).tolist(), MODEL.rate(TABLE).tolist()) == (TIERS, RATES)


@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        replace(MODEL, tiers=Tiers((1, 2, 3), (0, 1, 2 / 3, 1e-9))),
        replace(MODEL, boxes=(), features=(), tiers=Tiers((), (0.25,))),
    ],
)
def test_tiers_are_read_back(model, tmp_path):
    model.save(tmp_path / "model.json")
    assert Boxes.load(tmp_path / "model.json") == model
    assert Boxes.parse(export(model)) == model
    assert Boxes.parse(str(model), like=model) == model


def test_exports_give_tiers_and_rates():
    module = {}
    exec(export(MODEL, "python"), module)
    with closing(sqlite3.connect(":memory:")) as database:
        TABLE.to_sql("t", database)
        for name, expected in [("tier", TIERS), ("rate", RATES)]:
            assert list(map(module[name], TABLE.to_dict("records"))) == expected
            sql = export(MODEL, "sql", dialect="sqlite", select=name)
            assert [found for (found,) in database.execute(f"SELECT {sql} FROM t")] == expected
        plain = export(MODEL, "sql", dialect="sqlite")
        assert database.execute(f"SELECT COUNT(*) FROM t WHERE {plain}").fetchone() == (3,)
    assert "--select tier" in plain


def test_predict_adds_tier_and_rate(tmp_path, capsys):
    MODEL.save(tmp_path / "model.json")
    (tmp_path / "new.csv").write_text("heat,rate\n95,1\n-1,1\n85,1\n50,1\n,1\n\nSource: the plant\n")
    assert main(["predict", str(tmp_path / "model.json"), str(tmp_path / "new.csv")]) == 0
    header, *rows, remark = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == ["heat", "input_rate", "prediction", "box", "tier", "rate"]
    assert [(int(row[-2]), float(row[-1])) for row in rows] == list(zip(TIERS, RATES, strict=True))
    assert remark[2:] == [""] * 4


def test_a_model_without_tiers_has_no_rates():
    plain = MODEL.with_boxes(MODEL)
    for call in (plain.tier, plain.rate, lambda _: export(plain, "sql", dialect="sqlite", select="rate")):
        with pytest.raises(InputError, match="no tiers"):
            call(TABLE)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Tier 2", "Tier 3", "line 6.*tier 2"),
        ("93.1%", "0.931", "line 3.*a rate"),
        ("93.1%", "931%", "line 3.*a rate"),
        ("93.1%", "9.31%", "must not rise"),
        (", rate 0.0007%", "", "other rows"),
        ("Box 3: heat >= 80", "", "a rule"),
        ("  Tier 1", "heat >= 99\nTier 1", "numbered"),
    ],
)
def test_mistakes_in_text_are_named(old, new, cause):
    with pytest.raises(InputError, match=cause):
        Boxes.parse(TEXT.replace(old, new))


@pytest.mark.parametrize(
    "tiers",
    [
        None,
        {"of_box": [1, 1, 2]},
        {"of_box": [1, 2], "rates": [0, 1, 0.5]},
        {"of_box": [1, 2, 1], "rates": [0, 1, 0.5]},
        {"of_box": [1, 1, 2.5], "rates": [0, 1, 0.5]},
        {"of_box": [1, 1, 2], "rates": [0, "1", 0.5]},
        {"of_box": [1, 1, 2], "rates": [0, float("nan"), 0.5]},
    ],
)
def test_damaged_tiers_are_refused(tiers):
    with pytest.raises(InputError, match="damaged"):
        Boxes.from_dict(MODEL.to_dict() | {"tiers": tiers})
