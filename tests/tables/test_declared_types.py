"""A type that a file declares is never guessed again."""

import datetime as dt
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from boxopt import InputError, Problem, read_table
from tests.support.formats import save_parquet

Y = ["no", "yes", "no"]


@pytest.fixture
def arff(tmp_path):
    def arff(attributes, rows, more=""):
        head = "".join(f"@attribute {attribute}\n" for attribute in [*attributes, "y {n,y}"])
        (tmp_path / "t.arff").write_text(f"@relation r\n{head}{more}@data\n{rows}")
        return read_table(tmp_path / "t.arff")

    return arff


def test_parquet_text_is_kept_as_it_is(tmp_path):
    columns = {"zip": ["10115", "80331", None], "code": ["AA", "Aa", "aa"], "region": ["NA", "?", "EU"]}
    data = read_table(save_parquet(tmp_path / "t", columns | {"y": Y}))
    assert data.X.astype(object).where(data.X.notna(), None).to_dict("list") == columns
    assert {column.decided_by for column in data.columns} == {"file"}


def test_a_parquet_decimal_has_a_point(tmp_path):
    cost = pa.array([Decimal("1.234"), None, Decimal("5.678")], pa.decimal128(10, 3))
    data = read_table(save_parquet(tmp_path / "t", {"cost": cost, "note": ["1,2", "3,4", "1,2"], "y": Y}))
    assert data.X["cost"].dropna().tolist() == [1.234, 5.678]


def test_sparks_timestamps_reach_9999(tmp_path):
    days = [dt.datetime(9999, 12, 31), dt.datetime(2024, 1, 1), dt.datetime(1500, 1, 1)]
    file = save_parquet(tmp_path / "t", {"end": days, "y": Y}, use_deprecated_int96_timestamps=True)
    assert read_table(file).X["end"].to_numpy().tolist() == days


def test_times_with_a_zone_need_no_database_of_zones(tmp_path):
    # No database has this zone, as Windows has none at all.
    seen = pa.array([0, 3600, None], pa.timestamp("s", "Nowhere/Atlantis"))
    data = read_table(save_parquet(tmp_path / "t", {"seen": seen, "y": Y}))
    assert data.X["seen"].dropna().tolist() == [pd.Timestamp("1970-01-01"), pd.Timestamp("1970-01-01 01:00")]
    assert "converted to UTC" in data.notes[0]


def test_the_categoricals_of_pandas_survive_parquet(tmp_path):
    size = pd.Categorical(["s", "l", "s"], ["s", "m", "l"], ordered=True)
    pd.DataFrame({"code": pd.Categorical([7, 3, 7]), "size": size, "y": Y}).to_parquet(tmp_path / "t")
    data = read_table(tmp_path / "t")
    code, size = Problem(data.X, data.y, condition_types="all").features
    assert (code.levels, size.levels, size.ordered) == ((3, 7), ("s", "m", "l"), True)


def test_ordered_integers_survive_parquet(tmp_path):
    grade = pd.Categorical([10, 0, None, 2], [0, 2, 10], ordered=True)
    pd.DataFrame({"grade": grade, "y": [*Y, "no"]}).to_parquet(tmp_path / "t")
    data = read_table(tmp_path / "t")
    (feature,) = Problem(data.X, data.y, condition_types="all").features
    assert (feature.levels, feature.ordered) == ((0, 2, 10), True)
    # The file does not hold the order, so that it rises is a guess.
    assert "--type grade=text" in feature.doubt
    assert not read_table(tmp_path / "t", types={"grade": "text"}).X["grade"].cat.ordered


@pytest.mark.parametrize("stored", [pa.time32("ms"), pa.time64("us")], ids=str)
def test_parquet_times_of_day_are_seconds_since_midnight(tmp_path, stored):
    start = pa.array([dt.time(0, 0, 30), dt.time(22), None], stored)
    data = read_table(save_parquet(tmp_path / "t", {"start": start, "y": Y}))
    assert data.X["start"].fillna(-1).tolist() == [30, 22 * 3600, -1]


def test_dates_stored_as_text_stay_text_until_overridden(tmp_path):
    file = save_parquet(tmp_path / "t", {"day": ["2024-01-01", "2024-01-02", "2024-01-01"], "y": Y})
    assert "--type day=date" in read_table(file).notes[0]
    assert read_table(file, types={"day": "date"}).X["day"].dtype.kind == "M"


def test_arff_levels_are_kept_as_they_are(arff):
    data = arff(["zip string", "code {AA,Aa,aa,NA,'?'}"], "10115,AA,n\n042,Aa,y\n?,aa,n\n1,NA,n\n1,'?',n\n")
    assert data.X["zip"].dropna().tolist() == ["10115", "042", "1", "1"]
    assert data.X["code"].tolist() == ["AA", "Aa", "aa", "NA", "?"]


def test_arff_dates_have_their_own_formats(arff):
    attributes = ['a date "yy-MM-dd"', "b date dd/MM/yyyy", "c DATE \"MM/dd/yyyy'T'H:mm\"", "d date"]
    data = arff(attributes, "24-01-31,01/02/2024,01/02/2024T9:30,2024-03-04T05:06:07,n\n?,?,?,?,y\n")
    assert list(map(str, data.X.iloc[0])) == [
        "2024-01-31 00:00:00",
        "2024-02-01 00:00:00",
        "2024-01-02 09:30:00",
        "2024-03-04 05:06:07",
    ]


def test_arff_comments_and_weights(arff):
    data = arff(
        ["x numeric % in mm", "note string"],
        "2,'5 % off',y % checked\n1,5%,y,{5}\n3,a,n% no\n{0 4, 1 b}, {.5}\n",
    )
    assert (data.y.tolist(), data.weights.tolist()) == (["y", "y", "n", "n"], [1, 5, 1, 0.5])
    assert data.X["note"].tolist() == ["5 % off", "5%", "a", "b"]


def test_a_keel_column_that_is_no_input_is_left_out(arff):
    data = arff(["a real", "b real"], "1,2,n\n3,4,y\n", "@inputs a\n@outputs y\n")
    assert [column.role for column in data.columns] == ["feature", "not an input", "target"]


@pytest.mark.parametrize(
    ("attribute", "row", "message"),
    [
        ("x numeric", "high,n", "line 5, column 'x': 'high' is not a number"),
        ("x numeric", "1,n,{-1}", "line 5: a row's weight"),
        ("x {a, b}", "a,n\nc,y", "line 6, column 'x': 'c' is not among the values"),
        ("x relational", "1,n", "one flat table"),
        ("x date 'yyyy ww'", "1,n", "date format 'yyyy ww'"),
    ],
)
def test_arff_refusals(arff, attribute, row, message):
    with pytest.raises(InputError, match=message):
        arff([attribute], f"{row}\n")


def test_damaged_pandas_metadata_in_parquet(tmp_path):
    table = pa.table({"x": [5, 7], "y": [0, 1]}, metadata={"pandas": '{"columns'})
    pq.write_table(table, tmp_path / "t")
    with pytest.raises(InputError, match="damaged Parquet file"):
        read_table(tmp_path / "t")
