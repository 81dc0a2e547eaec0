"""The exports, run in real SQLite, DuckDB and Python, against `predict`."""

import csv
import datetime as dt
import io
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import boxopt
from boxopt import Boxes, InputError, Interval, LevelSet, Missing, Problem
from boxopt.cli import main
from boxopt.conditions import Equals
from boxopt.features import Feature, from_datetime
from boxopt.labels import Labels
from tests.support.models import NAMES, any_condition, any_float, random_column, random_condition
from tests.support.optional import need_module

duckdb = need_module("duckdb")


def exported(boxes):
    module = {}
    exec(boxopt.export(boxes, "python"), module)
    return module


def dialect_of(database):
    return "sqlite" if isinstance(database, sqlite3.Connection) else "duckdb"


def selected(database, boxes):
    sql = boxopt.export(boxes, "sql", dialect=dialect_of(database))
    flags = [flag for (flag,) in database.execute(f"SELECT {sql} FROM t ORDER BY rowid").fetchall()]
    assert None not in flags
    assert database.execute(f"SELECT COUNT(*) FROM t WHERE NOT {sql}").fetchone() == (flags.count(0),)
    return [bool(flag) for flag in flags]


@pytest.fixture
def databases():
    with closing(sqlite3.connect(":memory:")) as lite, duckdb.connect(config={"threads": 1}) as duck:
        yield lite, duck


def fill(database, types, rows):
    columns = ", ".join('"{}" {}'.format(str(name).replace('"', '""'), kind) for name, kind in types.items())
    database.execute(f"CREATE TABLE t ({columns})")
    if isinstance(database, sqlite3.Connection):
        rows = [[str(cell) if isinstance(cell, dt.date) else cell for cell in row] for row in rows]
    marks = ", ".join([f"({', '.join('?' * len(types))})"] * len(rows))
    database.execute(f"INSERT INTO t VALUES {marks}", [cell for row in rows for cell in row])


@pytest.mark.parametrize("make_condition", [random_condition, any_condition])
@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 60))]
)
def test_random_models_agree_on_every_row(seed, make_condition, databases):
    rng = random.Random(seed)
    names = rng.sample(NAMES, 3)
    features, types, cells, ends = zip(*(random_column(rng, name) for name in names), strict=True)
    if make_condition is any_condition:
        features = tuple(replace(one, ordered=bool(one.levels) and rng.random() < 0.5) for one in features)
    rows = [[rng.choice([*column, None]) for column in cells] for _ in range(50)]
    table = pd.DataFrame(rows, columns=names, dtype=object)
    for database in databases:
        fill(database, dict(zip(names, types, strict=True)), rows)
    for _ in range(5):
        shapes = [rng.sample(range(3), rng.randint(1, 2)) for _ in range(rng.randint(1, 2))]
        parts = [[make_condition(rng, at, features[at], ends[at]) for at in shape] for shape in shapes]
        boxes = Boxes(features, parts, rng.choice([Labels(), Labels('"""', "'\\\n"), Labels(False, True)]))
        numbers, module = boxes.apply(table).tolist(), exported(boxes)
        assert [module["box"](dict(zip(names, row, strict=True))) for row in rows] == numbers
        assert [module["predict"](row) for _, row in table.iterrows()] == boxes.predict(table).tolist()
        # SQLite's times have milliseconds, so test_dialects.py gives it other dates.
        has_dates = any(features[at].kind == "date" for at in boxes.used_features)
        for database in databases[has_dates:]:
            assert selected(database, boxes) == [number > 0 for number in numbers]


@pytest.mark.slow
def test_thresholds_are_read_to_the_last_bit(databases):
    rng = random.Random(0)
    values = [any_float(rng) for _ in range(2000)] + [5e-324, sys.float_info.max, 2.0**53, 2.0**-30]
    for database, count in zip(databases, (len(values), 150), strict=True):
        for value in values[-count:]:
            boxes = Boxes((Feature("x"),), [[Interval(0, value, value)]])
            sql = boxopt.export(boxes, "sql", dialect=dialect_of(database))
            query = f"SELECT {sql} FROM (SELECT CAST(? AS DOUBLE) AS x)"
            assert database.execute(query, [value]).fetchone()[0], value


def test_huge_integers_are_rounded_as_predict_rounds_them(databases):
    boxes, rows = Boxes((Feature("x"),), [[Interval(0, upper=2.0**60)]]), [[2**60 + 1], [2**60 + 999]]
    for database in databases:
        fill(database, {"x": "BIGINT"}, rows)
        assert selected(database, boxes) == boxes.predict(np.array(rows)).tolist() == [True, False]


@pytest.mark.parametrize(("parts", "number"), [([], 0), ([[]], 1), ([[Interval(0, 5)], []], 2)])
def test_models_without_conditions(databases, parts, number):
    boxes = Boxes((Feature("x"),), parts)
    assert exported(boxes)["box"]({"x": None}) == number
    for database in databases:
        fill(database, {"x": "DOUBLE"}, [[None]])
        assert selected(database, boxes) == [number > 0]


MESSY = """\
load,kind,flag,answer,code,day,town,state
9,L,True,Yes,01,2024-01-05,Köln,bad
10, l ,False,No,2,2024-02-05,KÖLN,ok
?,M,True,Yes,3,,Bonn,ok
NA,L.,False,No,01,2024-03-05,Évry,bad
100.5,NA,,Yes,,2024-02-06,?,ok
,?,TRUE,No,2,2024-02-04,évry,ok
-3,m,false,No,3,2024-01-05,,ok
"""


def test_a_csv_loaded_as_analysts_load_it_agrees_with_the_predict_command(tmp_path, capsys, databases):
    from boxopt.tables.table import FileStyle
    from boxopt.tables.training import load_training

    path, model = tmp_path / "t.csv", tmp_path / "m.json"
    path.write_text(MESSY, encoding="utf-8")
    data = load_training(path, style=FileStyle(categories=("code",)))
    problem = boxopt.Problem(data.X, data.y)
    lite, duck = databases
    pd.read_csv(path).to_sql("t", lite)
    duck.execute("CREATE TABLE t AS FROM read_csv(?, nullstr = ['', 'NA', '?'])", [str(path)])
    day = from_datetime(dt.datetime(2024, 2, 5))
    conditions = [
        Interval(0),
        Interval(0, 10),
        Interval(0, upper=9.5),
        Interval(5, day),
        Interval(5, upper=day),
    ]
    conditions += [LevelSet(at, [level]) for at, one in enumerate(problem.features) for level in one.levels]
    for condition in conditions:
        boxes = problem.make_boxes([[condition]])
        boxes.save(model)
        assert main(["predict", str(model), str(path)]) == 0
        expected = [row["box"] == "1" for row in csv.DictReader(io.StringIO(capsys.readouterr().out))]
        assert any(expected)
        box = exported(boxes)["box"]
        assert [box(row) for row in csv.DictReader(io.StringIO(MESSY))] == expected, boxes
        assert [box(row) for _, row in pd.read_csv(path).iterrows()] == expected, boxes
        assert selected(lite, boxes) == selected(duck, boxes) == expected, boxes


@pytest.mark.slow
def test_files_with_blanks_and_unseen_levels_in_every_column_agree_everywhere(tmp_path, capsys, databases):
    rng = random.Random(0)
    features = (
        Feature("load"),
        Feature("day", "date"),
        Feature("team", "category", ("A", "B", "C")),
        Feature("size", "category", ("small", "medium", "large"), ordered=True),
    )
    ends = [[2.0, 5.0], [from_datetime(dt.datetime(2024, 1, day)) for day in (2, 5)], [], []]
    cells = [
        ["1", "2", "3.5", "5", "9"],
        [f"2024-01-0{day}" for day in (1, 2, 3, 5, 9)],
        ["A", "B", "C", " b", "D", "unseen"],
        ["small", "medium", "large", "LARGE", "huge"],
    ]
    names, markers = [feature.name for feature in features], ["", "NA", "?"]
    rows = [[rng.choice([*column, *markers]) for column in cells] for _ in range(120)]
    path, model = tmp_path / "t.csv", tmp_path / "m.json"
    path.write_text("".join(",".join(row) + ",x\n" for row in [names, *rows]))
    lite, duck = databases
    # SQLite keeps the markers as text, as its own CSV import does. DuckDB does so in the text columns.
    fill(lite, dict.fromkeys(names, "TEXT"), rows)
    typed = [[None if cell in markers else cell for cell in row[:2]] + row[2:] for row in rows]
    fill(duck, dict(zip(names, ["DOUBLE", "DATE", "VARCHAR", "VARCHAR"], strict=True)), typed)
    for _ in range(50):
        shapes = [rng.sample(range(4), rng.randint(1, 2)) for _ in range(rng.randint(1, 2))]
        parts = [[any_condition(rng, at, features[at], ends[at]) for at in shape] for shape in shapes]
        boxes = Boxes(features, parts)
        boxes.save(model)
        assert main(["predict", str(model), str(path)]) == 0
        expected = [int(row["box"]) for row in csv.DictReader(io.StringIO(capsys.readouterr().out))]
        box = exported(boxes)["box"]
        assert [box(dict(zip(names, row, strict=True))) for row in rows] == expected, boxes
        assert selected(lite, boxes) == selected(duck, boxes) == [number > 0 for number in expected], boxes


@pytest.mark.parametrize(
    ("condition", "passing"),
    [
        (LevelSet(0, ["low"]), ["low"]),
        (LevelSet(0, ["low"], or_missing=True), ["low", ""]),
        (LevelSet(0, ["low"], negated=True), ["mid", "high", "new"]),
        (LevelSet(0, ["low"], negated=True, or_missing=True), ["mid", "high", "new", ""]),
        (Interval(0, upper=1), ["low", "mid"]),
        (Interval(0, lower=1, or_missing=True), ["mid", "high", ""]),
        (Interval(0), ["low", "mid", "high", "new"]),
        (Missing(0), [""]),
    ],
)
def test_the_stated_rule_for_a_blank_and_an_unseen_level(tmp_path, capsys, condition, passing):
    boxes = Boxes((Feature("risk", "category", ("low", "mid", "high"), ordered=True),), [[condition]])
    boxes.save(tmp_path / "m.json")
    (tmp_path / "t.csv").write_text("n,risk\n1,low\n2,mid\n3,high\n4,new\n5,\n")
    assert main(["predict", str(tmp_path / "m.json"), str(tmp_path / "t.csv")]) == 0
    out, err = capsys.readouterr()
    assert [row["risk"] for row in csv.DictReader(io.StringIO(out)) if row["box"] == "1"] == passing
    # Only a threshold needs every level, so only then does the file tell which are new.
    assert ("such as 'new'" in err) == ("≤" in str(boxes) or "≥" in str(boxes))


def learnt(tmp_path, cells, rule, **overrides):
    """A model with this rule over a column x, which was read from a file of these cells."""
    table = pd.DataFrame({"x": cells * 3, "y": [0, 1, 0] * len(cells)})
    table.to_csv(tmp_path / "t.csv", index=False)
    data = boxopt.read_table(tmp_path / "t.csv", **overrides)
    return Boxes.from_dict(Problem(data.X, data.y).make_boxes([[rule]]).to_dict())


def routes(databases, boxes, cells, kind="VARCHAR"):
    """A function for each export that gives the flags of these cells."""

    def in_database(database):
        database.execute("DROP TABLE IF EXISTS t")
        fill(database, {"x": kind}, [[cell] for cell in cells])
        return selected(database, boxes)

    box = exported(boxes)["box"]
    return [
        lambda: [box({"x": cell}) > 0 for cell in cells],
        *(partial(in_database, one) for one in databases),
    ]


@pytest.mark.parametrize(
    ("cells", "lower", "foreign"),
    [
        (["5 kg", "7 kg", "27.9 kg", "28 kg", "31 kg"], 28, "500 g"),
        (["6%", "60%", "75.9%", "76%", "79%"], 0.76, "0.8"),
        (["-$5", "$12.50", "$1,199.99", "$1,200", "$20,000"], 1200, "€1,300"),
        (["0,5", "1,25", "2,69", "2,7", "1.000,5"], 2.7, "2,7,1"),
    ],
)
def test_exports_read_the_training_cells_and_fail_on_a_foreign_one(
    tmp_path, databases, cells, lower, foreign
):
    boxes = learnt(tmp_path, cells, Interval(0, lower))
    for route in routes(databases, boxes, cells):
        assert route() == [False, False, False, True, True]
    for route in routes(databases, boxes, [*cells, foreign]):
        with pytest.raises((ValueError, sqlite3.Error, duckdb.Error), match=f"x.*{foreign}"):
            route()


def test_a_float32_is_the_same_once_it_is_widened(databases):
    table = pd.DataFrame({"x": np.float32([0.1, 0.7] * 5)})
    boxes = Problem(table, table["x"] > 0.5).make_boxes([[Equals(0, 0.7, 0.7)]])
    # The last two lie on either side of the edge between 0.7 and the float32 below it.
    cells = [0.1, 0.7, float(np.float32(0.7)), 0.69999996, 0.69999995]
    for route in routes(databases, boxes, cells, "DOUBLE"):
        assert route() == [False, True, True, True, False]


def test_codes_that_a_loader_made_numbers_match_unless_two_became_equal(tmp_path, databases):
    boxes = learnt(tmp_path, ["1.1", "1.10", "2.0", "03"], LevelSet(0, ["1.10", "03"]), types={"x": "text"})
    for route in routes(databases, boxes, ["1.1", "1.10", "03", "3"]):
        assert route() == [False, True, True, False]
    for route in routes(databases, boxes, [2.0, 3.0], "DOUBLE"):
        assert route() == [False, True]
    for route in routes(databases, boxes, [1.1], "DOUBLE"):
        with pytest.raises((ValueError, sqlite3.Error, duckdb.Error), match=r"1\.1"):
            route()


def test_python_reads_magnitudes_and_sql_fails_on_them(tmp_path, databases):
    cells = ["<1200", "1.1k", "1.2k", "3M", "1,500"]
    boxes = learnt(tmp_path, cells, Interval(0, 1200), types={"x": "number"})
    in_python, *in_sql = routes(databases, boxes, cells)
    assert in_python() == [False, False, True, True, True]
    for route in in_sql:
        with pytest.raises((sqlite3.Error, duckdb.Error), match="<1200"):
            route()


def test_python_reads_bytes_as_predict_does():
    table = pd.DataFrame({"team": [b"caf\xc3\xa9", b"tea"]})
    problem = Problem(table, [1, 0])
    boxes = problem.make_boxes([[LevelSet(0, ["café"])]])
    assert (
        [exported(boxes)["predict"](row) for row in table.to_dict("records")]
        == boxes.predict(table).tolist()
        == [1, 0]
    )


def test_python_names_a_missing_column_and_a_typo():
    box = exported(Boxes((Feature("Load"),), [[Interval(0, 1)]]))["box"]
    assert [box({"\ufeff load": cell}) for cell in ("2", pd.NA, np.float32("nan"), True)] == [1, 0, 0, 1]
    with pytest.raises(KeyError, match="no column 'Load'"):
        box({"other": 1})
    with pytest.raises(ValueError, match="more than one column is named 'Load'"):
        box({"load": 1, "LOAD": 2})
    with pytest.raises(ValueError, match="'Load': '1,5' is not a plain number"):
        box({"Load": "1,5"})


@pytest.mark.parametrize("rule", ["x >= 0", "x <= 2024-01-01", "x is not a", "x is missing"])
def test_sqlite_reports_a_misspelt_column(databases, rule):
    fill(databases[0], {"other": "DOUBLE"}, [[1]])
    with pytest.raises(sqlite3.OperationalError, match="no such column: x"):
        selected(databases[0], Boxes.parse(rule))


@pytest.mark.parametrize(("names", "cause"), [(["a", "A"], "cannot tell"), ([""], "empty"), (["a\0"], "NUL")])
def test_names_that_sql_cannot_hold_are_refused(names, cause):
    with pytest.raises(InputError, match=cause):
        boxopt.export(Boxes(tuple(map(Feature, names)), [[Interval(0, 1)]]), "sql", dialect="sqlite")


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boxes = Boxes((Feature("Größe\x1b"),), [[Interval(0, 1.5)]], Labels("ok", "bad", "state"))
    boxes.save("m.json")
    assert main(["export", "m.json"]) == 0
    assert "state = bad when this rule holds\n  Box 1: Größe\\x1b ≥ 1.5\n" in capsys.readouterr().out
    assert main(["export", "m.json", "--out", "rules.py"]) == 0
    assert (tmp_path / "rules.py").read_text(encoding="utf-8") == boxopt.export(boxes, "python")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for options, cause in {
        "--format=c": "sql or",
        "--out=m.json": "overwrite",
        "--dialect=sqlite": "control",
        "--format=sql": "--dialect, or dialect= in Python. Tested: sqlite, duckdb, postgres",
        "--out=rules.sql": "needs a dialect",
    }.items():
        assert main(["export", "m.json", options]) == 2
        assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_code_is_utf_8_in_any_locale_and_nothing_heavy_is_loaded(tmp_path, monkeypatch):
    boxes = Boxes((Feature("温度"),), [[Interval(0, 1.5)]])
    boxes.save(tmp_path / "m.json")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    script = (
        "import sys; from boxopt.cli import main; main(['export', 'm.json', '--dialect', 'duckdb']); "
        "assert not {'pyomo', 'numba', 'sklearn'} & set(sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert run.stdout.decode() == boxopt.export(boxes, "sql", dialect="duckdb")


def test_sql_for_unnamed_columns_says_how_they_are_counted(tmp_path, capsys):
    Boxes((Feature("column1"),), [[Interval(0, 1)]]).save(tmp_path / "m.json")
    assert main(["export", str(tmp_path / "m.json"), "--dialect", "duckdb"]) == 0
    assert "counts from column0" in capsys.readouterr().err
