"""A model keeps how each column was read, and reads new rows in that way by every route."""

import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_validate

from boxopt import Boxes, FastBoxesClassifier, InputError, Interval, LevelSet, Problem, read_table
from boxopt.boxes import first_box
from boxopt.cli import main
from boxopt.features import from_datetime
from tests.support.formats import save_csv, save_parquet, save_workbook
from tests.support.optional import need_module
from tests.support.tables import read_for_model

CASES = Path(__file__).parents[1] / "samples" / "cases"
MARCH = from_datetime(dt.datetime(2024, 3, 1))


@pytest.fixture
def learn(tmp_path):
    """A saved model with one condition on a column of these cells."""

    def learn(cells, condition, **options):
        columns = {"x": cells * 2, "y": [0, 1] * len(cells)}
        data = read_table(save_csv(tmp_path / "t.csv", columns), **options)
        return Boxes.from_dict(Problem(data.X, data.y).make_boxes([[condition]]).to_dict())

    return learn


@pytest.fixture(params=["file", "frame"])
def flags(request, tmp_path):
    def flags(model, cells):
        if request.param == "file":
            return first_box(
                read_for_model(save_csv(tmp_path / "new.csv", {"x": cells}), model).inside
            ).tolist()
        return model.apply(pd.DataFrame({"x": cells})).tolist()

    return flags


@pytest.mark.parametrize("command", ["predict", "evaluate", "plot"])
def test_another_unit_is_refused(tmp_path, capfd, command):
    model, out = str(tmp_path / "m.json"), ["--out", str(tmp_path / "p.png")] * (command == "plot")
    assert main(["fast", str(CASES / "weight_in_kg.csv"), "--out", model]) == 0
    assert main([command, model, str(CASES / "weight_in_g.csv"), *out]) == 2
    assert "'500 g' is not a number in 'kg'" in capfd.readouterr().err


@pytest.mark.parametrize("library", ["boxopt", "pandas", "polars"])
def test_the_estimators_refuse_it_too(library):
    file = CASES / "weight_in_kg.csv"
    X = read_table(file).X if library == "boxopt" else need_module(library).read_csv(file)[["parcel"]]
    model = FastBoxesClassifier(1).fit(X, read_table(file).y)
    assert model.predict(pd.DataFrame({"parcel": ["50 kg", "50", "2kg"]})).tolist() == [1, 1, 0]
    with pytest.raises(InputError, match="'kg'"):
        model.predict(pd.read_csv(CASES / "weight_in_g.csv"))


def test_the_reading_survives_selection_and_cross_validation():
    data = read_table(CASES / "share_in_percent.csv")
    X = data.X.assign(other=1.0)[["other", "usage"]].iloc[::-1].sort_index().dropna()
    for model in cross_validate(FastBoxesClassifier(1), X, data.y, cv=2, return_estimator=True)["estimator"]:
        assert [feature.read_as.unit for feature in model.boxes_.features] == ["", "%"]


def test_a_share_needs_its_sign_only_as_text(learn, flags):
    model = learn(["12%", "76.5%"], Interval(0, 0.5))
    assert flags(model, ["50%", "49.9 %"]) == [1, 0]
    assert model.apply(pd.DataFrame({"x": [0.5, 0.4]})).tolist() == [1, 0]
    with pytest.raises(InputError, match="'50'"):
        flags(model, ["50"])


@pytest.mark.parametrize(
    ("cells", "pattern"),
    [
        (["13/01/2024", "1/2/2024"], "%d/%m/%Y"),
        (["1/13/24 1:05 PM", "12/1/24 11:00 AM"], "%m/%d/%y %I:%M %p"),
        (["13.01.2024 10:30:15", "01.02.2024 00:00:00"], "%d.%m.%Y %H:%M:%S"),
        (["May 1, 2024", "January 12, 2024"], "%B %d, %Y"),
        (["01MAR2024:10:30:00", "13JAN2024:00:00:00"], "%d%b%Y:%H:%M:%S"),
        (["01/Mar/2024:01:00:00 +0100", "02/Mar/2024:01:00:00 -0500"], "%d/%b/%Y:%H:%M:%S %z"),
        (["2024/01/02", "2024/03/04"], "%Y/%m/%d"),
        (["2024-01", "2024-11"], "%Y-%m"),
        (["2024-01-02", "2024-03-04 10:00"], None),
        (["13/01/2024", "1 Feb 2024"], None),
    ],
    ids=str,
)
def test_the_one_pattern_that_fits_is_kept(learn, cells, pattern):
    assert learn(cells, Interval(0, MARCH)).features[0].read_as.date_format == pattern


def test_dates_are_read_in_the_order_of_training(learn, flags):
    model = learn(["13/01/2024", "01/02/2024"], Interval(0, MARCH))
    assert flags(model, ["01/04/2024"]) == [1]
    assert flags(model, ["1.4.2024 10:00", "2024-01-04", "4 Jan 2024"]) == [1, 0, 0]
    assert flags(model, ["04/13/2024", "01/13/2024"]) == [1, 0]
    with pytest.raises(InputError, match=r"'01/04/2024'.*--date-order"):
        flags(model, ["01/04/2024", "01/13/2024"])


def test_a_model_of_iso_dates_takes_the_order_from_the_new_table(learn, flags):
    model = learn(["2024-01-13", "2024-02-01"], Interval(0, MARCH))
    assert flags(model, ["01/04/2024", "01/13/2024"]) == [0, 0]


def test_the_other_decimal_mark_is_never_mixed_in_however_far_apart(learn, flags):
    model = learn(["1.5", "2,000.5"], Interval(0, 1000))
    assert flags(model, ["1,234", "1.234"]) == [1, 0]
    with pytest.raises(InputError, match=r"'1.234'.*--decimal"):
        flags(model, ["1.234", *["5.5"] * 300_000, "5,5"])


def test_other_columns_show_that_a_table_is_written_in_another_way(learn, tmp_path):
    model = learn(["1.5", "2,000.5"], Interval(0, 1000))
    (tmp_path / "new.csv").write_text("x;z\n1,234;0,5\n")
    with pytest.raises(InputError, match="--decimal"):
        read_for_model(tmp_path / "new.csv", model)
    assert read_for_model(tmp_path / "new.csv", model, decimal="comma").columns[0][0] == 1.234


@pytest.mark.parametrize("route", ["array", "frame", "parquet"])
def test_float32_is_kept(tmp_path, route):
    X = pd.DataFrame({"x0": np.float32([0.1, 0.7])})
    if route == "parquet":
        X = read_table(save_parquet(tmp_path / "t", {"x0": X["x0"].to_numpy(), "y": [0, 1]})).X
    model = Problem(X.to_numpy() if route == "array" else X, [0, 1]).make_boxes([[Interval(0, 0.7)]])
    assert model.apply(pd.DataFrame({"x0": [float(np.float32(0.7)), 0.6999]})).tolist() == [1, 0]


def test_a_number_cannot_stand_for_a_level_that_only_its_spelling_tells_apart(learn, flags):
    model = learn(["1.1", "1.10"], LevelSet(0, ["1.10"]), types={"x": "text"})
    assert flags(model, ["1.10", "1.1", "1.100"]) == [1, 0, 0]
    with pytest.raises(InputError, match="as text"):
        model.apply(pd.DataFrame({"x": [1.1]}))


def test_a_list_of_rows_is_matched_by_name():
    X = pd.DataFrame({"heat": [1, 2, 8, 9], "load": [5, 5, 5, 5]})
    model, row = FastBoxesClassifier(1).fit(X, [0, 0, 1, 1]), pd.Series({"load": 1, "heat": 9})
    assert model.predict([row]).tolist() == model.boxes_.predict([row.to_dict()]).tolist() == [1]


@pytest.mark.parametrize("form", ["{}", "{} kg", "${}", "{}%", " {} "])
def test_each_form_gives_the_float_that_python_does(tmp_path, form):
    rng = np.random.default_rng(0)
    texts = [
        f"{value:.{rng.integers(1, 25)}f}" for value in rng.random(2000) * 10.0 ** rng.integers(0, 9, 2000)
    ]
    file = save_csv(tmp_path / "t.csv", {"x": [*map(form.format, texts), "NA"], "y": [0, 1] * 1000 + [0]})
    assert read_table(file).X["x"][:-1].tolist() == [float(text + "e-2" * ("%" in form)) for text in texts]


@pytest.mark.parametrize(
    ("code", "unit"),
    [
        ("0%", "%"),
        ("0.0%;[Red]-0.0%", "%"),
        ('"$"#,##0.00_);("$"#,##0.00)', "$"),
        ("#,##0.00\\ [$€-407]", "€"),
        ('0.0 "kg"', "kg"),
        ('0"%"', ""),
        ('0,"k"', ""),
        ("0.00E+00", ""),
        ("General", ""),
    ],
)
def test_a_sheet_keeps_the_unit_that_its_cells_show(tmp_path, code, unit):
    book = need_module("openpyxl").Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    for row in [[None, "n", "x", "y"], *([None, 5, value, value > 1] for value in (0.25, 2.5, 0.81, 0.5))]:
        sheet.append(row)
        sheet.cell(sheet.max_row, 3).number_format = code
    book.save(path := tmp_path / "t.xlsx")
    data = read_table(path)
    model = Problem(data.X, data.y).make_boxes([[Interval(1, 0.8)]])
    assert [feature.read_as.unit for feature in model.features] == ["", unit]
    assert first_box(read_for_model(path, model).inside).tolist() == [0, 1, 1, 0]
    shown = ["81%", "79%"] if unit == "%" else [f"0.81{unit}", f"0.79{unit}"]
    assert model.apply(pd.DataFrame({"x": shown})).tolist() == [1, 0]


def test_a_typed_number_beyond_1_is_no_share_unless_the_user_says_so(learn, tmp_path):
    model = learn(["12%", "250%"], Interval(0, 0.5))
    assert model.apply(read_table(tmp_path / "t.csv").X).tolist() == [0, 1, 0, 1]
    with pytest.raises(InputError, match=r"row 2: '14'.*--type x=number"):
        model.apply(pd.DataFrame({"x": [0.5, 14]}))
    stated = read_table(pd.DataFrame({"x": [0.2, 14], "y": [0, 1]}), types={"x": "number"})
    assert model.apply(stated.X).tolist() == [0, 1]
    for save in (save_parquet, save_workbook):
        file = save(tmp_path / "new.xlsx", {"x": [0.2, 14]})
        with pytest.raises(InputError, match="'14'"):
            read_for_model(file, model)
        assert first_box(read_for_model(file, model, types={"x": "number"}).inside).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("change", "unit"),
    [
        (lambda x: x * 1000, ""),
        (lambda x: x / 1000, ""),
        (lambda x: x - x.mean(), ""),
        (lambda x: x.astype("float32"), "kg"),
        (lambda x: x.where(x > x.min(), x.mean()), "kg"),
    ],
)
def test_a_column_that_is_rescaled_loses_its_unit(change, unit):
    data = read_table(CASES / "weight_in_kg.csv")
    data.X["parcel"] = change(data.X["parcel"])
    assert Problem(data.X, data.y).features[0].read_as.unit == unit


def test_a_frame_that_was_read_in_another_unit_is_refused():
    data = read_table(CASES / "weight_in_kg.csv")
    model = FastBoxesClassifier(1).fit(data.X, data.y)
    grams = pd.DataFrame({"parcel": [f"{500 + row} g" for row in range(12)], "y": [0, 1] * 6})
    X = read_table(grams).X
    with pytest.raises(InputError, match="in 'g', not in 'kg'"):
        model.predict(X)
    assert not model.predict(X / 1000).any()
