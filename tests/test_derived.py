"""Derived columns: the language, what a model keeps, and the commands that learn with them."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import boxopt
from boxopt import Boxes, InputError, Interval, Missing, Problem, export
from boxopt.cli import main

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "torque": RNG.integers(10, 70, 200),
        "speed": RNG.integers(100, 300, 200) * 1.0,
        "site": RNG.choice(["a", "b"], 200),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 50, 200), "D"),
    }
)
Y = (TABLE["torque"] * TABLE["speed"] > 12_000).rename("fault")
POWER = {"power": "torque * speed"}
MODEL = Problem(TABLE, Y, derive=POWER).make_boxes([[Interval("power", 12_000.5)]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b - 1", 3),
        ("a - (b - 1)", 5),
        ("a / b / 2", 1.5),
        ("a + b * -2", 2),
        ('-(-"A") - -b', 8),
        ("\n.5e1*a", 30),
        ("a / (b - 2)", None),
        ("1 / (a / 0)", None),
        ("1 / (a * 1e308)", None),
    ],
)
def test_arithmetic(text, expected):
    problem = Problem(pd.DataFrame({"a": [6, None], "b": [2, 2]}), [0, 1], derive={"d": text})
    np.testing.assert_array_equal(problem.X[:, 2], np.array([expected, None], dtype=float))


@pytest.mark.parametrize(
    ("derive", "cause"),
    [
        ({"d": ""}, "incomplete"),
        ({"d": "(torque"}, "incomplete"),
        ({"d": "torque)"}, r"'\)'"),
        ({"d": "log(torque)"}, r"'\('"),
        ({"d": "torque ** 2"}, r"'\*'"),
        ({"d": "torque--speed"}, "'--'"),
        ({"d": "torque + 'a'"}, "cannot have"),
        ({"d": "torque * 1e999"}, "1e999"),
        ({"d": "1 + 2"}, "no column"),
        ({"d": "torque + " * 5000 + "1"}, "too long"),
        ({"d": "(" * 50 + "torque" + ")" * 50}, "deeply"),
        ({"d0": "torque"} | {f"d{at + 1}": f"d{at} * d{at}" for at in range(50)}, "too long"),
        ({"d0": "torque"} | {f"d{at + 1}": f"1 / d{at}" for at in range(9)}, "deeply"),
        ({"d": "torqe * 2"}, "nearest is 'torque'"),
        ({"d": "d + 1"}, "not derived before"),
        ({"d": "fault + 1"}, "no column"),
        ({"d": "site + 1"}, "text"),
        ({"d": "day + 1"}, "date"),
        ({"d": "day"}, "date"),
        ({"Speed": "torque"}, "another column"),
        ("d=torque", "must map"),
    ],
)
def test_a_bad_definition_is_refused(derive, cause):
    with pytest.raises(InputError, match=cause):
        Problem(TABLE, Y, derive=derive)


def test_a_model_needs_only_the_raw_columns():
    assert (MODEL.predict(TABLE[["speed", "torque"]].assign(power=0)) == Y).all()
    assert boxopt.evaluate(MODEL, TABLE, Y).recall.value == 1
    assert boxopt.plot(MODEL, TABLE, Y).axes[0].get_xlabel() == "power"
    with pytest.raises(InputError, match="'speed'"):
        MODEL.predict(TABLE[["torque"]].assign(power=0))


@pytest.mark.parametrize("odd", ['a "b"', "a # b", "x = 1", "a\nb", "a\\nb", "*/ --", "a: b", " and "])
def test_odd_names_are_read_back(odd):
    table = pd.DataFrame({odd: [1.0, 4.0, None], "n": [1, 2, 3]})
    derive = {f"{odd}!": '"' + odd.replace('"', '""') + '" / n', "unused": "n + n"}
    model = Problem(table, [0, 1, 0], derive=derive).make_boxes([[Interval(2, 2)], [Missing(2)]])
    module = {}
    exec(export(model, "python"), module)
    assert list(map(module["box"], table.to_dict("records"))) == [0, 1, 2]
    assert Boxes.from_dict(model.to_dict()) == Boxes.parse(export(model), like=model) == model
    for text in (export(model), str(model)):
        assert Boxes.parse(text).apply(table).tolist() == [0, 1, 2]
        assert "unused" not in text


def test_typed_definitions():
    typed = Boxes.parse("Power > 12000 and torque is not missing\nDerived power=torque*speed  # in W")
    assert (typed.predict(TABLE) == Y).all()
    for text, cause in [
        ("Derived p = a *\np > 1", "line 1.*incomplete"),
        ("Derived p = a + a\nDerived p = a + 1\np > 1", "line 2.*twice"),
        ("x > 1\nderived from = web", "line 2.*Box:"),
    ]:
        with pytest.raises(InputError, match=cause):
            Boxes.parse(text)


@pytest.mark.parametrize(
    "change", [{"definition": "torque * power"}, {"definition": 3}, {"definition": ""}, {"kind": "date"}]
)
def test_a_damaged_definition_is_refused(change):
    document = MODEL.to_dict()
    document["features"][-1] |= change
    with pytest.raises(InputError, match="damaged"):
        Boxes.from_dict(document)


def test_kept_rules_bring_their_definitions_and_keep_their_meaning():
    problem = Problem(TABLE, Y, keep=MODEL)
    assert problem.score(problem.keep).loss == 0
    assert Problem(TABLE, Y, keep=MODEL, derive={"power": "(TORQUE*speed)"}).keep.n_boxes == 1
    with pytest.raises(InputError, match="derived otherwise"):
        Problem(TABLE, Y, keep=MODEL, derive={"power": "torque + speed"})
    with pytest.raises(InputError, match="derived otherwise"):
        Problem(TABLE, Y, derive={"power": "torque + speed"}).score(MODEL)
    in_kg, in_g = (TABLE.assign(torque=TABLE["torque"].astype(str) + unit) for unit in (" kg", " g"))
    with pytest.raises(InputError, match="'kg'"):
        Problem(in_g, Y, keep=Problem(in_kg, Y, derive=POWER).make_boxes(MODEL))


def test_an_untested_dialect_refuses_a_difference_of_dates():
    model = Problem(TABLE, Y, derive={"d": "day - day"}).make_boxes([[Missing("d")]])
    assert "NULLIF" not in export(MODEL, "sql", dialect="tsql")
    with pytest.raises(InputError, match="date"):
        export(model, "sql", dialect="tsql")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Fast", "Exact", "Sparse"])
def test_an_estimator_derives_from_an_array(kind):
    X = TABLE[["torque", "speed"]].to_numpy()
    model = clone(getattr(boxopt, f"{kind}BoxesClassifier")(1, derive={"power": "x0 * x1"})).fit(X, Y)
    assert model.n_features_in_ == 2
    assert pickle.loads(pickle.dumps(model)).score(X, Y) > 0.97
    assert (Boxes.parse(export(model.boxes_)).predict(X) == model.predict(X)).all()


@pytest.mark.slow
def test_screening_keeps_operands_and_derived_columns():
    table = pd.DataFrame({"id": np.arange(200), "code": np.arange(200) % 7})
    with pytest.warns(boxopt.errors.InputWarning, match="IDs"):
        model = boxopt.SparseBoxesClassifier(derive={"key": "id + 0 * code"}).fit(table, table["id"] > 150)
    assert model.boxes_.rules() == ["key ≥ 151"]


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(fault=Y).to_csv("data.csv", index=False)
    MODEL.save("model.json")


def answer(capsys, *words):
    assert main([*words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        ["--derive", "power=torque * speed", "--drop", "torque", "--weight", "speed", "--test", "data.csv"],
        ["--derive", "power=torque * speed", "--derive", "none=day - day", "--split-time", "day"],
        ["--derive", "half=torque / 2", "--derive", "power=half * 2 * speed", "--drop", "half"],
        ["--keep", "model.json"],
        ["--warm-start", "model.json"],
    ],
)
def test_fit(data, capsys, options):
    found = answer(capsys, "fit", "data.csv", "--out", "new.json", "--report", "report.html", *options)
    assert [rule.split()[0] for rule in found["rules"]] == ["power"]
    assert found["held_out"]["recall"]["value"] > 0.9
    assert answer(capsys, "evaluate", "new.json", "data.csv")["recall"]["value"] == 1
    assert (
        main(["evaluate", "new.json", "data.csv"])
        == main(["plot", "new.json", "data.csv", "--out", "a.png"])
        == 0
    )
    assert "Derived power" in capsys.readouterr().out
    assert "Derived power" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_dropped_operand_is_in_no_rule(data, capsys):
    found = answer(
        capsys, "solve", "data.csv", "--boxes", "1", "--derive", "d=0 * torque", "--drop", "torque"
    )
    assert "torque" not in " ".join(found["rules"])


def test_inspect_shows_a_derived_column(data, capsys):
    last = answer(capsys, "inspect", "data.csv", "--derive", '"a=b"=torque / 0')["columns"][-1]
    assert (last["name"], last["role"], last["missing"]) == ("a=b", "derived", 200)


@pytest.mark.parametrize(
    ("file", "flag", "cause"),
    [
        ("absent.csv", "power", "--derive needs"),
        ("absent.csv", "power=torque *", "incomplete"),
        ("data.csv", "power=torqe * 2", "'torque'"),
        ("data.csv", "power=fault * 2", "target"),
        ("data.csv", "fault=torque * 2", "another column"),
        ("data.csv", "power=site * 2", "text"),
    ],
)
def test_a_bad_flag_is_refused(data, capsys, file, flag, cause):
    assert main(["fast", file, "--derive", flag]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--amount", "--weight", "--counts", "--split-time", "--target"])
def test_only_rules_can_use_a_derived_column(data, capsys, option):
    assert main(["fit", "data.csv", "--derive", "power=torque * speed", option, "power"]) == 2
    assert "'power' is derived" in capsys.readouterr().err
