"""What the columns of a training file become, and the warnings about them."""

import math

import numpy as np
import pandas as pd
import pytest

from boxopt import InputError, Problem
from boxopt.solving.cautions import data_warnings
from boxopt.tables import training
from boxopt.tables.table import FileStyle
from boxopt.tables.training import load_training


@pytest.fixture
def load(tmp_path):
    """Save columns of cells, adding labels if there are none, and load them."""

    def load(columns, separator=",", style=None, **options):
        n_rows = len(next(iter(columns.values())))
        table = pd.DataFrame(columns | {"y": columns.get("y", [int(row == 1) for row in range(n_rows)])})
        table.to_csv(tmp_path / "t.csv", sep=separator, index=False)
        return load_training(tmp_path / "t.csv", style=FileStyle(**style or {}), **options)

    return load


def test_bundled_example():
    data = load_training(None)
    assert (data.X.shape, data.positive, int(data.y.sum())) == ((178, 13), 1, 71)
    assert "wine" in data.source


@pytest.mark.parametrize("mark", [".", ","])
def test_floats_are_rounded_as_python_rounds_them(load, mark):
    rng = np.random.default_rng(0)
    texts = [f"{value:.19e}" for value in rng.normal(size=3000) * 10.0 ** rng.integers(-300, 300, 3000)]
    data = load({"x": [text.replace(".", mark) for text in texts]}, ";")
    assert data.X["x"].tolist() == list(map(float, texts))


@pytest.mark.parametrize(("zone", "hour"), [("+01:00", 8), ("-0500", 14), ("+00:00", 9), ("Z", 9), ("", 9)])
def test_times_that_move_to_utc_get_a_note(load, zone, hour):
    data = load({"seen": [f"2024-03-0{day}T09:30:00{zone}" for day in (1, 2, 3)]})
    assert data.X["seen"][0].hour == hour
    assert any("converted to UTC" in note for note in data.notes) == (hour != 9)


@pytest.mark.parametrize(
    ("word", "n_rows", "note"),
    [
        *((word, 12, "1 line below the table") for word in ("Gesamtergebnis", "Totale", "Total (12 rows)")),
        *((word, 12, "as a total") for word in ("Sum", "Razem", "")),
    ],
)
def test_a_total_under_any_name_is_left_out(load, word, n_rows, note):
    data = load({"site": [*"ab" * 6, word], "cost": [*range(0, 24, 2), 132]})
    assert len(data.X) == n_rows
    assert any(note in each for each in data.notes)


def test_subtotals_are_pointed_out_and_a_large_last_value_is_not(load):
    assert "'Subtotal' in 'site'" in load({"site": ["a", "a", "Subtotal", "b"]}).notes[0]
    assert not load({"cost": [*range(0, 24, 2), 140]}).notes


def test_european_months_and_web_server_times_are_dates(load):
    cells = ["1. März 2024", "01. Mrz 24", "1 mars 2024", "1-marzo-2024", "01/Mar/2024:01:00:00 +0100"]
    assert load({"seen": cells}).X["seen"].tolist() == [pd.Timestamp("2024-03-01")] * 5


def test_spreadsheet_errors_in_other_languages_are_missing(load):
    assert load({"x": ["1", "2", "#NV", "#WERT!", "#N/D"]}).X["x"].isna().sum() == 3


def test_codes_with_leading_zeros_get_a_note(load):
    (note,) = load({"zip": ["01067", "80331", "01067"], "month": ["01", "02", "12"]}).notes
    assert "'01067' looks like a code" in note


def test_a_label_that_only_ticks_the_positives_is_explained(load):
    with pytest.raises(InputError, match="is empty in 2 rows; if those are the other class"):
        load({"x": [1, 2, 3], "y": ["", "x", ""]})


def test_missing_markers_and_infinities(load):
    data = load({"x": ["1", "inf", "-∞", "NA", "?", "", "none", "-", "#DIV/0!"]})
    assert data.X["x"][:3].tolist() == [1, math.inf, -math.inf]
    assert data.X["x"][3:].isna().all()


def test_none_is_a_level_of_text(load):
    column = load({"x": ["none", "1 year", "more than 4", "NA", "?", "Na"]}).X["x"]
    assert set(column.cat.categories) == {"none", "1 year", "more than 4", "Na"}
    assert column.isna().sum() == 2


@pytest.mark.parametrize("typo", ["1O", "12 kg", "1_0", "1.2.3", "5%", "twelve"])
@pytest.mark.parametrize("row", [0, 17])
def test_a_typo_is_named_and_never_makes_a_category(load, typo, row):
    cells = [str(value % 7) for value in range(30)]
    cells[row] = typo
    with pytest.raises(InputError, match=rf"line {row + 2}, column 'x': '{typo}' .*--type x=text"):
        load({"x": cells})
    assert load({"x": cells}, style={"categories": ("X",)}).X["x"][row] == typo


def test_two_currencies_are_not_added_up(load):
    with pytest.raises(InputError, match="'€5'"):
        load({"x": ["$1", "$2", "$3", "€5"]})


@pytest.mark.parametrize(("cell", "separator", "mark"), [("1,234", ",", "."), ("1.234", ";", ",")])
def test_ambiguous_numbers_need_an_option_or_other_evidence(load, cell, separator, mark):
    cells = ["12", cell, "7"]
    with pytest.raises(InputError, match=r"line 3.*--decimal"):
        load({"x": cells}, separator)
    assert load({"x": cells}, separator, {"decimal": mark}).X["x"][1] == 1234
    assert load({"x": cells, "z": ["1", "2", f"0{mark}5"]}, separator).X["x"][1] == 1234


@pytest.mark.slow
def test_evidence_may_come_at_the_end_of_a_long_file(load):
    data = load({"x": ["1,234"] * 70_000 + ["0,5"], "day": ["01/02/2024"] * 70_000 + ["01/13/2024"]}, ";")
    assert data.X.iloc[0].tolist() == [1.234, pd.Timestamp("2024-01-02")]


def test_mixed_decimal_marks_are_refused(load):
    with pytest.raises(InputError, match=r"'3,5' is not a number with .*--decimal"):
        load({"x": ["1.5", "2.5", "3,5"]})


def test_dates(load):
    cells = ["01/02/2024", "03/04/2024 13:30"]
    with pytest.raises(InputError, match="--date-order"):
        load({"day": cells})
    assert load({"day": cells}, style={"date_order": "dmy"}).X["day"][1] == pd.Timestamp("2024-04-03 13:30")
    zoned = load({"day": ["2024-01-01T01:00:00+02:00", "2024-01-01 00:00:00.000001Z"]}).X["day"]
    assert zoned.tolist() == [pd.Timestamp("2023-12-31 23:00"), pd.Timestamp("2024-01-01 00:00:00.000001")]
    with pytest.raises(InputError, match=r"line 4.*'2024-02-30' is not a date"):
        load({"day": ["2024-02-01", "2024-02-02", "2024-02-30"]})


def test_spellings_are_merged_with_a_note(load):
    data = load({"x": ["Red", "red ", "Red", "Blue", "Blue"], "y": ["Yes", "yes ", "no", "no", "no"]})
    assert data.X["x"].tolist() == ["Red"] * 3 + ["Blue"] * 2
    assert (data.positive, data.y.nunique()) == ("Yes", 2)
    assert sum("merged" in note for note in data.notes) == 2


def test_numeric_labels_stay_numbers(load):
    data = load({"x": [5, 6, 7, 9], "y": ["1.0", "-1", "'-1'", "1"]}, positive="+1")
    assert repr((data.positive, data.y.tolist())) == "(1, [1, -1, -1, 1])"


def test_the_default_positive_is_rarer_by_weight(load):
    columns = {"x": [5, 6, 7], "w": [1, 1, 5], "y": ["a", "a", "b"]}
    assert load(columns).positive == "b"
    data = load(columns, weight="W")
    assert (data.positive, data.weights.tolist(), list(data.X)) == ("a", [1, 1, 5], ["x"])


def test_rows_without_a_label_are_counted_and_left_out(load):
    data = load({"x": [5, 6, 7, 8], "w": [1, 2, 3, 4], "y": ["a", "", "b", "?"]}, weight="w")
    assert (data.X["x"].tolist(), data.weights.tolist()) == ([5, 7], [1, 3])
    assert "2 rows with no label in 'y', first on line 3" in data.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"3 labels \('a', 'b', 'c'\); choose one with --positive"),
        ({"positive": "d"}, "no label 'd'"),
        ({"target": "same"}, "only one class"),
        ({"target": "torqe"}, "nearest is 'Torque'"),
        ({"drop": ["zzz"]}, "no column 'zzz' for --drop; it has 'Torque'"),
        ({"target": "y", "drop": ["y"]}, "is the target"),
        ({"drop": ["torque", "same"], "positive": "a"}, "no column left"),
        ({"weight": "torque"}, "line 3.*'-2'.*row weight"),
    ],
)
def test_wrong_choices(load, options, message):
    with pytest.raises(InputError, match=message):
        load({"Torque": [1, -2, 3], "same": [0, 0, 0], "y": ["a", "b", "c"]}, **options)


def test_ids_are_left_out_or_flagged(load):
    rows = range(30)
    data = load(
        {
            "": rows,
            "customerId": [row * 37 % 101 for row in rows],
            "serial code": [f"M-{row}" for row in rows],
            "hour": rows,
            "Batch number": [row % 4 for row in rows],
        }
    )
    assert list(data.X) == ["hour", "Batch number"]
    assert "'column1', 'customerId', 'serial code'" in data.notes[0]


def test_limits(load, monkeypatch):
    monkeypatch.setattr(training, "MAX_LEVELS", 20)
    assert list(load({"name": [f"n-{row}" for row in range(90)], "x": [1] * 90}).X) == ["x"]
    towns = {"town": [f"n-{row % 30}" for row in range(90)], "x": [1] * 90}
    assert [column.role for column in load(towns).columns] == ["free text", "feature", "target"]
    with pytest.raises(InputError, match="more levels than the limit of 20"):
        load(towns, style={"types": {"town": "text"}})
    monkeypatch.setattr(training, "MAX_ROWS", 50)
    with pytest.raises(InputError, match="limit for training of 50 rows"):
        load({"x": range(90)})


def test_leaks_are_told_from_strong_predictors():
    rng = np.random.default_rng(0)
    y = np.arange(3000) < 150
    mode = rng.integers(0, 8, len(y))
    honest = {
        "strong": rng.normal(size=len(y)) + 4 * y,
        "grade": np.minimum(rng.poisson(1 + 7 * y), 10),
        "alarm": (rng.random(len(y)) < np.where(y, 0.9, 0.01)).astype(int),
        "rare": (np.arange(len(y)) < 2).astype(int),
        "town": rng.choice(list("abc"), len(y)),
    }
    leaking = {
        "flag": (y & (mode == 0)).astype(int),
        "refund": np.where(y & (mode < 4), rng.random(len(y)), 0),
        "repaired": np.where(y, rng.random(len(y)), np.nan),
        "next reading": np.where(y, np.nan, rng.random(len(y))),
        "status": np.where(y, "scrapped", rng.choice(["idle", "busy"], len(y))),
        "score": y + 0.5 * rng.random(len(y)),
    }
    *warnings, _ = data_warnings(Problem(pd.DataFrame(honest | leaking), y), [])
    assert [warning.split("'")[1] for warning in warnings] == list(leaking)
