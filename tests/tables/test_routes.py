"""The same rows get the same answer, whichever way they reach a model."""

import csv
import datetime as dt
import io
import random
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.io.arff import loadarff

import boxopt
from boxopt import Boxes, FastBoxesClassifier, InputError, Interval, LevelSet, Missing, Problem, read_table
from boxopt.cli import main
from boxopt.errors import InputWarning
from boxopt.features import Feature, from_datetime
from boxopt.tables.cells import widened
from tests.support import databases
from tests.support.formats import save_arff, save_csv, save_parquet, save_workbook
from tests.support.optional import need_module
from tests.support.tables import read_for_model

N_ROWS = 30
START = dt.datetime(2023, 1, 1)
VALUES = {
    "float": lambda rng: round(rng.uniform(-5, 5), rng.choice([1, 3])),
    "huge": lambda rng: float(f"{rng.uniform(1, 9):.5f}e{rng.randint(-30, 30)}"),
    "int": lambda rng: rng.randint(-3, 2000),
    "bool": lambda rng: rng.random() < 0.5,
    "date": lambda rng: (START + dt.timedelta(rng.randrange(700))).date(),
    "time": lambda rng: START + dt.timedelta(seconds=rng.randrange(10**7)),
    "text": lambda rng: rng.choice(["Köln", "a, b", 'say "x"', "it's", "50% off", "none"]),
    "code": lambda rng: rng.choice(["10115", "80331", "30"]),
}


def random_columns(rng):
    columns = {
        kind: [None if gaps and rng.random() < 0.15 else VALUES[kind](rng) for _ in range(N_ROWS)]
        for kind, gaps in ((kind, rng.random() < 0.5) for kind in rng.sample(list(VALUES), 5))
    }
    return columns | {"label": [("ok", "fault")[row % 4 == 0] for row in range(N_ROWS)]}


def routes(folder, columns):
    polars = need_module("polars")
    files = [
        save_csv(folder / "t.csv", columns),
        save_workbook(folder / "t.xlsx", columns),
        save_parquet(folder / "t.parquet", columns),
        save_arff(folder / "t.arff", columns),
    ]
    frames = [
        pd.DataFrame(columns),
        pd.DataFrame(columns).convert_dtypes(),
        # Before 3.1, pandas can read a number with a large exponent one bit off.
        pd.read_csv(files[0], converters={"huge": lambda text: float(text or "nan")}),
        pd.read_parquet(files[2], dtype_backend="pyarrow"),
        polars.DataFrame(columns),
        polars.read_csv(files[0]),
    ]
    return files, frames


def conditions_with_truth(rng, at, feature, cells):
    """Conditions on one column, each with the rows that meet it, worked out from the cells themselves."""
    pivot = rng.choice([cell for cell in cells if cell is not None])
    yield Missing(at), [cell is None for cell in cells]
    if feature.kind == "category":
        spellings = (str(pivot).lower(), f"{pivot}.0")
        (level,) = (level for level in feature.levels if str(level).lower() in spellings)
        yield LevelSet(at, [level]), [cell == pivot for cell in cells]
        yield LevelSet(at, [level], negated=True), [cell not in (None, pivot) for cell in cells]
        return
    end = from_datetime(pd.Timestamp(pivot).to_pydatetime()) if feature.kind == "date" else float(pivot)
    yield Interval(at, end, end), [cell == pivot for cell in cells]
    yield Interval(at, end), [cell is not None and cell >= pivot for cell in cells]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_model_from_any_route_flags_the_same_rows_by_every_other(tmp_path, seed):
    rng = random.Random(seed)
    columns = random_columns(rng)
    files, frames = routes(tmp_path, columns)
    tables = [read_table(file).X for file in files] + [frame[list(columns)[:-1]] for frame in frames]
    for table in tables:
        problem = Problem(table, columns["label"])
        assert [feature.name for feature in problem.features] == list(columns)[:-1]
        boxes, truth = [], []
        for at, feature in enumerate(problem.features):
            cells = columns[feature.name]
            if feature.name == "code" and feature.kind == "number":
                cells = [cell and int(cell) for cell in cells]
            for condition, rows in conditions_with_truth(rng, at, feature, cells):
                boxes.append([condition])
                truth.append(rows)
        model = Boxes.from_dict(problem.make_boxes(boxes).to_dict())
        assert problem.contains(model).tolist() == truth
        for file in files:
            assert read_for_model(file, model).inside.tolist() == truth
        for rows in frames:
            assert model.contains(rows).tolist() == truth


def test_booleans_from_a_file_match_those_of_pandas(tmp_path):
    file = save_csv(tmp_path / "t.csv", {"alarm": ["TRUE", "FALSE", "FALSE"] * 3, "y": [1, 0, 0] * 3})
    data = read_table(file)
    model = FastBoxesClassifier(1).fit(data.X, data.y)
    assert model.predict(pd.read_csv(file)).tolist() == [1, 0, 0] * 3


def test_a_level_of_digits_matches_its_number():
    model = Boxes((Feature("size", "category", ("30", "40")),), [[LevelSet(0, ["30"])]])
    assert model.apply(pd.DataFrame({"size": [30.0, 40.0, np.nan]})).tolist() == [1, 0, 0]


@pytest.mark.parametrize("dtype", [None, object, "string"])
@pytest.mark.parametrize(
    ("cells", "kind", "levels"),
    [
        (["042", "0042", "042"], "category", ("0042", "042")),
        (["10115", "80331", None], "category", ("10115", "80331")),
        (["NA", "AA", "Aa"], "category", ("AA", "Aa", "NA")),
        (["2024-01-31", "2024-02-01 10:00", None], "date", ()),
    ],
)
def test_text_in_pandas(cells, kind, levels, dtype):
    (feature,) = Problem(pd.DataFrame({"x": pd.Series(cells, dtype=dtype)}), [1, 0, 0]).features
    assert (feature.kind, feature.levels) == (kind, levels)


def test_an_integer_categorical_has_levels():
    assert Problem(pd.DataFrame({"x": pd.Categorical([7, 3, 7])}), [1, 0, 0]).features[0].levels == (3, 7)


def test_a_rule_on_numbers_held_as_text_warns_and_the_override_works():
    rows = pd.DataFrame({"x": ["1.5", "2.5", "9.5"] * 4, "y": [0, 0, 1] * 4})
    with pytest.warns(InputWarning, match="--type x=number.*read_table"):
        FastBoxesClassifier(1).fit(rows[["x"]], rows.y)
    data = read_table(rows, types={"x": "number"})
    assert FastBoxesClassifier(1).fit(data.X, data.y).predict(pd.DataFrame({"x": ["9.6", "1"]})).tolist() == [
        1,
        0,
    ]


def test_the_types_of_polars_are_kept():
    pl = need_module("polars")
    frame = pl.DataFrame(
        {
            "size": pl.Series(["s", "l", None], dtype=pl.Enum(["s", "m", "l"])),
            "zip": ["10115", "80331", "10115"],
            "cost": pl.Series(["1.5", "2.5", None]).cast(pl.Decimal(5, 2)),
            "day": [dt.date(2024, 1, 1), None, dt.date(2024, 1, 3)],
            "wait": [dt.timedelta(minutes=1)] * 3,
        }
    )
    problem = Problem(frame, pl.Series([1, 0, 0]), condition_types="all")
    assert [feature.kind for feature in problem.features] == [
        "category",
        "category",
        "number",
        "date",
        "number",
    ]
    assert (problem.features[0].levels, problem.features[0].ordered) == (("s", "m", "l"), True)
    assert problem.X[0].tolist() == [0, 0, 1.5, from_datetime(dt.datetime(2024, 1, 1)), 60]


@pytest.mark.parametrize(
    ("names", "expected"),
    [("x1 x2 x3 x4", 1), ("a b c d", 1), ("x0 x1 x2 x3", 1), ("x1 x0 x2 x3", 0), ("x2 x1 x3 label", 1)],
)
def test_a_model_of_an_array_does_not_read_a_neighbour(tmp_path, capsys, names, expected):
    model = Problem(np.eye(4), [0, 1, 0, 0]).make_boxes([[Interval(1, 1)]])
    rows = pd.DataFrame([[0, 1, 0, 0]], columns=names.split())
    assert model.apply(rows).tolist() == [expected]
    model.save(tmp_path / "m.json")
    rows.to_csv(tmp_path / "t.csv", index=False)
    assert main(["predict", str(tmp_path / "m.json"), str(tmp_path / "t.csv")]) == 0
    assert next(csv.DictReader(io.StringIO(capsys.readouterr().out)))["box"] == str(expected)


def test_float32_gives_the_rows_of_float64():
    X = np.random.default_rng(0).integers(0, 30, (400, 2)) / 10
    y = (X[:, 0] >= 0.7) & (X[:, 0] <= 1.1) & (X[:, 1] <= 1.3)
    short, long = (
        FastBoxesClassifier(1, expand=False, beta=-1e9).fit(each, y) for each in (X.astype("f4"), X)
    )
    assert short.boxes_ == long.boxes_
    model, module = long.boxes_.with_boxes([[Interval(0, 0.7, 1.1), Interval(1, upper=1.3)]]), {}
    assert model.predict(X.astype("f4")).tolist() == y.tolist()
    exec(boxopt.export(model, "python"), module)
    assert [module["predict"]({"x0": a, "x1": b}) for a, b in X.astype("f4")] == y.tolist()


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_short_floats_are_read_as_they_print(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(20_000), dtype=dtype)
    values = values[~np.isnan(values)]
    assert widened(values).tolist() == [float(str(value)) for value in values]


def test_one_index_in_two_orders_is_an_error():
    X, y = pd.DataFrame({"x": range(4)}), pd.Series([0, 0, 0, 1])
    with pytest.raises(InputError, match=r"y.loc\[X.index\]"):
        Problem(X[::-1], y)


def test_a_bad_cell_in_python_points_to_read_table():
    model = Boxes((Feature("day", "date"),), [[Interval(0, 0)]])
    with pytest.raises(InputError, match=r"row 1: '01/02/2024'.*--date-order.*read_table"):
        model.predict(pd.DataFrame({"day": ["01/02/2024"]}))


def test_an_empty_level_is_missing_in_training_and_in_prediction():
    X = pd.DataFrame({"size": pd.Categorical(["", "s", "l"], ["", "s", "l"], ordered=True)})
    problem = Problem(X, [1, 0, 0], condition_types="all")
    model = problem.make_boxes([[Missing(0)]])
    assert problem.contains(model).tolist() == model.contains(X).tolist() == [[True, False, False]]


def test_the_bytes_of_scipys_arff_reader_match_the_file(tmp_path, request):
    # SciPy lifts this limit for the whole process.
    request.addfinalizer(partial(csv.field_size_limit, csv.field_size_limit()))
    (tmp_path / "t.arff").write_text(
        "@relation r\n@attribute x {a,b}\n@attribute y {p,n}\n@data\na,p\nb,n\nb,n"
    )
    frame, data = pd.DataFrame(loadarff(tmp_path / "t.arff")[0]), read_table(tmp_path / "t.arff")
    for X, y, rows in ((frame[["x"]], frame.y, data.X), (data.X, data.y, frame)):
        assert Problem(X, y).make_boxes([[LevelSet(0, ["a"])]]).predict(rows).tolist() == ["p", "n", "n"]


def test_a_level_saved_as_the_repr_of_bytes_still_matches():
    model = Boxes((Feature("x", "category", ("b'a'", "b'b'")),), [[LevelSet(0, ["b'a'"])]])
    assert model.apply(pd.DataFrame({"x": [b"a", b"b"]})).tolist() == [1, 0]


@pytest.mark.parametrize("dtype", [float, int])
def test_masked_cells_are_missing(dtype):
    X = np.ma.masked_equal(np.array([[1], [2], [8], [9], [999]], dtype=dtype), 999)
    model = FastBoxesClassifier(1).fit(X.data[:4], [0, 0, 1, 1])
    assert model.predict(X).tolist() == model.boxes_.predict(X).tolist() == [0, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (pd.PeriodIndex(["2024Q3", None, "2023Q1"], freq="Q"), ["2024Q3", "2023Q1"]),
        (pd.IntervalIndex.from_tuples([(0.5, 2), None, (2, 9)]), ["(0.5, 2.0]", "(2.0, 9.0]"]),
    ],
)
def test_periods_and_intervals_in_parquet(tmp_path, cells, texts):
    need_module("pyarrow")
    frame = pd.DataFrame({"x": cells, "y": [1, 0, 0]})
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.parquet"):
        assert read_table(source).X["x"].dropna().to_dict() == {0: texts[0], 2: texts[1]}


def test_a_categorical_of_days_matches_its_csv():
    X = pd.DataFrame({"x": pd.to_datetime(["2024-01-01", "2024-02-01", "2024-02-01"])}).astype("category")
    model, module = Problem(X, [1, 0, 0]).make_boxes([[LevelSet(0, ["2024-01-01 00:00:00"])]]), {}
    exec(boxopt.export(model, "python"), module)
    assert model.apply(pd.read_csv(io.StringIO(X.to_csv()))).tolist() == [1, 0, 0]
    assert module["box"]({"x": "2024-01-01"}) == 1


def test_arrow_dictionaries_and_sparse_columns_keep_their_types():
    pa = need_module("pyarrow")
    grade = pa.DictionaryArray.from_arrays([1, 0], [30, 10], ordered=True)
    share = pd.arrays.SparseArray(np.float32([0.7, 0]), fill_value=0)
    X = pd.DataFrame({"grade": pd.arrays.ArrowExtensionArray(grade), "share": share})
    problem = Problem(X, [1, 0], condition_types="all")
    assert (problem.features[0].levels, problem.features[0].ordered) == ((30, 10), True)
    assert problem.X.tolist() == [[1, 0.7], [0, 0]]


def test_an_arrow_table_has_names():
    table = need_module("pyarrow").table({"heat": [1, 2, 9]})
    assert FastBoxesClassifier(1).fit(table, [0, 0, 1]).feature_names_in_.tolist() == ["heat"]
    assert Boxes.parse("heat >= 5").apply(table).tolist() == [0, 0, 1]


def test_digits_are_not_lost_in_silence(tmp_path):
    columns = {"card": [2**62 + 1, 2**61 + 1, 2**61 + 2], "y": [1, 0, 0]}
    file = save_csv(tmp_path / "t.csv", columns)
    for X in (read_table(file).X, pd.DataFrame(columns)[["card"]]):
        with pytest.warns(InputWarning, match=f"last digits of '{2**62 + 1}'.*--type card=text"):
            FastBoxesClassifier(1).fit(X, columns["y"])
    assert read_table(file, types={"card": "text"}).X["card"].nunique() == 3
    assert not read_table(save_csv(file, {"mass": [6e24, 7.1e22, 2**62], "y": [1, 0, 0]})).notes


def test_the_output_of_predict_can_be_predicted_again(tmp_path, capsys):
    columns = {"test": ["+ve", "-ve", "-ve"], "y": ["+ve", "-ve", "-ve"]}
    problem = Problem(pd.DataFrame(columns)[["test"]], pd.Series(columns["y"], name="y"))
    problem.make_boxes([[LevelSet(0, ["+ve"])]]).save(tmp_path / "m.json")
    file = str(save_csv(tmp_path / "t.csv", columns))
    for _ in range(2):
        assert main(["predict", str(tmp_path / "m.json"), file, "--out", file]) == 0
        assert "caught 1, missed 0, false alarms 0" in capsys.readouterr().err


def test_a_model_of_parquet_times_of_day_reads_them_by_other_routes(tmp_path, capsys):
    frame = pd.DataFrame({"at": [dt.time(hour, 30, 5) for hour in range(24)], "y": [0] * 18 + [1] * 6})
    frame.to_parquet(tmp_path / "t.parquet")
    data = read_table(tmp_path / "t.parquet")
    model = FastBoxesClassifier(1).fit(data.X, data.y)
    assert model.predict(frame).tolist() == model.predict(frame.astype(str)).tolist() == frame["y"].tolist()


@pytest.mark.parametrize("engine", [databases.sqlite, databases.duckdb], ids=["sqlite", "duckdb"])
@pytest.mark.parametrize("ending", [" m²", " \xb5g/m³", ",5\xa0€"])
def test_sql_reads_a_unit_as_training_spelt_it(tmp_path, engine, ending):
    cells, labels = [f"{size}{ending}" for size in range(10, 34)], [0] * 18 + [1] * 6
    data = read_table(save_csv(tmp_path / "t.csv", {"x": cells, "y": labels}))
    boxes = FastBoxesClassifier(1).fit(data.X, data.y).boxes_
    with engine() as database:
        database.fill({"x": "VARCHAR"}, [[cell] for cell in cells])
        assert database.select(boxopt.export(boxes, "sql", dialect=engine.__name__)) == labels
