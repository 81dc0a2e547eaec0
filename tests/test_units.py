"""Rules show their units, and rules as text carry each column's reading."""

import numpy as np
import pandas as pd
import pytest

from boxopt import Boxes, InputError, Interval, LevelSet, Problem, export, plot, read_table, solve
from boxopt.features import ColumnReading, Feature


def model(unit, *ends):
    return Boxes((Feature("x", read_as=ColumnReading(unit)),), [[Interval(0, *ends)]])


@pytest.mark.parametrize(
    ("unit", "ends", "rule"),
    [
        ("kg", [28], "x ≥ 28 kg"),
        ("%", [0.76], "x ≥ 76%"),
        ("%", [0.07, 0.575], "7% ≤ x ≤ 57.5%"),
        ("%", [0, 3], "0% ≤ x ≤ 300%"),
        ("%", [np.nextafter(0.29, 1)], "x > 29%"),
        ("$", [-5, 5], "-$5 ≤ x ≤ $5"),
        ("R$", [5.5], "x ≥ R$5.5"),
        ("EUR", [5], "x ≥ 5 EUR"),
        ("s", [90], "x ≥ 90 s"),
        ("M", [2], "x ≥ 2 M"),
        ("m/s2", [1e-7], "x ≥ 1e-07 m/s2"),
        ("or", [1, 2], '"1 or" ≤ x ≤ "2 or"'),
    ],
)
def test_a_rule_shows_its_unit_and_reads_back(unit, ends, rule):
    boxes = model(unit, *ends)
    assert boxes.rules() == [rule]
    assert Boxes.parse(export(boxes)) == boxes


def test_any_percentage_reads_back_exactly():
    rng = np.random.default_rng(0)
    for value in rng.normal(size=200) * 10.0 ** rng.integers(-30, 30, 200):
        assert Boxes.parse(str(model("%", value))) == model("%", value)


@pytest.mark.parametrize(
    ("text", "unit", "value"),
    [
        ("x >= 28kg", "kg", 28),
        ("28 kg <= x", "kg", 28),
        ("x >= 7 %", "%", 0.07),
        ("x >= $-5", "$", -5),
        ("x >= 5 €", "€", 5),
        ("x >= USD 5", "USD", 5),
        ("x >= 5 m", "m", 5),
        ("Column x holds numbers.\nx >= 5 °C", "°C", 5),
    ],
)
def test_a_unit_that_was_typed_is_understood(text, unit, value):
    assert Boxes.parse(text) == model(unit, value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x >= 5k", "needs a number"),
        ("x >= 5 million", "needs a number"),
        ("x >= 1,000 kg", "needs a number"),
        ("x >= 5 kg\nx <= 500 g", "line 2: 'x' is in 'kg'"),
        ("5% <= x <= 80", "need that sign"),
        ("x >= 5 kg\nColumn x holds numbers, read as usual.", "without a unit"),
        ("x >= 5\nColumn x holds numbers, read with units = kg.", "line 2.*'units'"),
        ("x >= 5\nColumn x holds numbers, read with kg.", "line 2.*unit = kg"),
        ("x >= 5\nColumn x holds numbers, read with decimal = 5.", "line 2.*reading of 'x'"),
    ],
)
def test_a_unit_or_reading_that_does_not_fit_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Boxes.parse(text)


def test_text_carries_the_whole_reading():
    markers = ("", "-1", "n/a", "this and that", "{x}, # y")
    features = (
        Feature("a", read_as=ColumnReading("€", ",", True, True, missing=markers)),
        Feature(
            "b", "date", read_as=ColumnReading(date_format="%d.%m.%y.", date_order="dmy", latest_year=2030)
        ),
        Feature("c", "category", ("read with x", "y", "z"), read_as=ColumnReading(merges_spellings=False)),
        Feature("d", read_as=ColumnReading(missing=())),
        Feature("e", read_as=ColumnReading()),
        Feature("f"),
    )
    box = [LevelSet(2, ("y", "read with x")), *(Interval(at, 0) for at in (0, 1, 3, 4, 5))]
    parsed = Boxes.parse(export(Boxes(features, [box])))
    assert parsed == Boxes(features, [box])
    assert [each.read_as for each in parsed.features] == [each.read_as for each in features]


def test_an_edited_rule_may_name_a_level_that_the_text_does_not_list():
    boxes = Boxes((Feature("c", "category", ("a", "b", "c")),), [[LevelSet(0, ("a",))]])
    edited = Boxes.parse(export(boxes).replace("c is a", "c is one of {A, b}"))
    assert edited.predict(pd.DataFrame({"c": ["a", "b", "c"]})).tolist() == [1, 1, 0]


def test_an_axis_shows_the_unit():
    figure = plot(model("%", 0.76), pd.DataFrame({"x": np.linspace(0, 1, 50)}))
    labels = [text.get_text() for text in figure.axes[0].get_xticklabels()]
    assert "76%" in labels
    assert all(label.endswith("%") and len(label) <= 4 for label in labels)


def test_a_kept_rule_a_start_or_a_scored_model_in_another_unit_is_refused():
    table = read_table(pd.DataFrame({"x": [f"{50 * at} g" for at in range(20)], "y": [0] * 12 + [1] * 8}))
    problem = Problem(table.X, table.y)
    with pytest.raises(InputError, match="to keep takes 'x' in 'kg', but here it is in 'g'"):
        Problem(table.X, table.y, keep=model("kg", 28))
    with pytest.raises(InputError, match="in 'kg', but here it is in 'g'"):
        solve(problem, 1, warm_start=model("kg", 28))
    with pytest.raises(InputError, match="in 'kg', but here it is in 'g'"):
        problem.score(model("kg", 28))
    with pytest.raises(InputError, match="is in 'g'"):
        Boxes.parse("x >= 28 kg", like=problem)
    assert problem.score(Boxes.parse("x >= 600")).loss == 0
