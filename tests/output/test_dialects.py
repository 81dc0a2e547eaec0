"""The SQL of each tested dialect, run on a real engine, against `predict`."""

import datetime as dt
import math
import os
import random
from dataclasses import replace

import pandas as pd
import pytest
import sqlglot

from boxopt import Boxes, InputError, Interval, LevelSet, export
from boxopt.cli import main
from boxopt.features import ColumnReading, Feature, from_datetime
from tests.support import databases
from tests.support.models import NAMES, any_condition, any_float, around, random_column

# Spark takes minutes, so it runs only when asked for.
ENGINES = ["sqlite", "duckdb", "postgres", "mysql", *["spark"] * bool(os.environ.get("BOXOPT_TEST_SPARK"))]
RULES = Boxes.parse("(load >= 43.68 or missing) and team is not C\nday <= 2024-01-05 and 1 <= n <= 3")
MORE_LEVELS = [("Koln", "Köln", "e", "é"), ("C:\\new", "50%", "a_b", "${env:HOME}", "x'); --"), ("Yes", "No")]


def typed_column(rng, name, dialect):
    """As `random_column`, but with only what this engine's own types can hold."""
    feature, kind, cells, ends = random_column(rng, name)
    if feature.kind == "date":
        # SQLite's times have milliseconds.
        tick = dt.timedelta(microseconds=1000 if dialect == "sqlite" else 1)
        moments = [dt.datetime(2020, 10, 10), dt.datetime(2020, 10, 20, 23, 30) + tick]
        cells = [
            moment + step * size
            for moment in moments
            for step in (-1, 0, 1)
            for size in (tick, dt.timedelta(1))
        ]
        kind, ends = rng.choice(["DATE", "TIMESTAMP", "TIMESTAMPTZ"]), list(map(from_datetime, moments))
        if kind == "DATE":
            cells = [cell.date() for cell in cells]
        elif kind == "TIMESTAMPTZ" and dialect != "mysql":
            zone = dt.timezone(dt.timedelta(hours=-7))
            cells = [cell.replace(tzinfo=dt.UTC).astimezone(zone) for cell in cells]
    elif feature.kind == "number" and rng.random() < 0.3:
        kind, cells, ends = "BIGINT", [-2, 0, 1, 2, 3], [0.5, 2.0]
    elif feature.kind == "number" and dialect == "mysql":
        cells = [cell for cell in cells if math.isfinite(cell)]
    elif kind == "VARCHAR" and rng.random() < 0.4:
        levels = rng.choice(MORE_LEVELS)
        feature, cells = replace(feature, levels=levels), [*levels, "unseen"]
    return replace(feature, ordered=bool(feature.levels) and rng.random() < 0.3), kind, cells, ends


def check_random_models(database, dialect):
    for seed in range(20):
        rng = random.Random(seed)
        names = rng.sample(NAMES, 4)
        features, types, cells, ends = zip(*(typed_column(rng, name, dialect) for name in names), strict=True)
        rows = [[rng.choice([*column, None]) for column in cells] for _ in range(50)]
        database.fill(dict(zip(names, types, strict=True)), rows)
        table = pd.DataFrame(rows, columns=names, dtype=object)
        for _ in range(5):
            shapes = [rng.sample(range(4), rng.choice([1, 1, 2, 2, 2, 0])) for _ in range(rng.randint(0, 3))]
            boxes = Boxes(
                features, [[any_condition(rng, at, features[at], ends[at]) for at in one] for one in shapes]
            )
            expected = boxes.apply(table).tolist()
            sql = export(boxes, "sql", dialect=dialect, which_rule=True)
            assert database.select(sql) == expected, sql
            sql = export(boxes, "sql", dialect=dialect)
            assert database.select(f"NOT {sql}") == [number == 0 for number in expected], sql


def check_thresholds(database, dialect):
    rng = random.Random(0)
    values = [any_float(rng) for _ in range(40)] + [0.1, 43.68, 0.1 + 0.2, 1e-7, 2.0**53]
    cells = [cell for value in values for cell in around(value)]
    database.fill({"x": "DOUBLE"}, [[cell] for cell in cells])
    boxes = Boxes((Feature("x"),), [[Interval(0, value, value)] for value in values])
    expected = boxes.apply(pd.DataFrame({"x": cells})).tolist()
    assert database.select(export(boxes, "sql", dialect=dialect, which_rule=True)) == expected


def check_spellings(database, dialect):
    spellings = {
        "Bonn": ["Bonn", " BONN ", "bonn.", "Bonn\r", "\tBonn\xa0"],
        "Köln": ["KÖLN", "kÖln", "Ko\u0308ln"],
        "New York": ["new york", "New   York", "NEW\xa0YORK"],
        "Москва": ["МОСКВА", "мОсКва"],
        "Straße": ["STRASSE", "straße"],
        "unseen": ["Bönn", "Koln", "NewYork", "Омск", "Na", "Nan"],
        None: ["", "NA", " n/a\r", "#N/A", "\\N", None],
    }
    levels = [level for level, cells in spellings.items() for _ in cells]
    database.fill({"town": "VARCHAR"}, [[cell] for cells in spellings.values() for cell in cells])
    expected = {"town is missing": [level is None for level in levels]}
    for named in list(spellings)[:5]:
        expected[f"town is {named}"] = [level == named for level in levels]
        expected[f"town is not {named}"] = [level not in (named, None) for level in levels]
        expected[f"town is not {named} or missing"] = [level != named for level in levels]
    for rule, flags in expected.items():
        assert database.select(export(Boxes.parse(rule), "sql", dialect=dialect)) == flags, rule
    town = Feature("town", "category", ("Bonn",), read_as=ColumnReading(merges_spellings=False))
    flags = database.select(export(Boxes((town,), [[LevelSet(0, ["Bonn"])]]), "sql", dialect=dialect))
    assert [row for row, flag in enumerate(flags) if flag] == [0, 3, 4]
    for cell in ["'Bonn'", "\ufeffBonn", "Bonn\u200b", "\uff22\uff4f\uff4e\uff4e"]:
        database.fill({"town": "VARCHAR"}, [[cell]])
        with pytest.raises(database.error, match="cannot read"):
            database.select(export(Boxes.parse("town is Bonn"), "sql", dialect=dialect))


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ENGINES)
def test_the_sql_selects_the_rows_that_predict_flags(dialect):
    # One test for each engine, so that its server starts once however the tests are shared out.
    with getattr(databases, dialect)() as database:
        check_random_models(database, dialect)
        check_thresholds(database, dialect)
        if dialect != "spark":
            check_spellings(database, dialect)


def test_a_plain_model_has_one_short_line_for_each_condition():
    sql = export(Boxes.parse("(load >= 43.68 or missing) and x < 2\n1 <= n <= 3"), "sql", dialect="postgres")
    assert len(sql.splitlines()) == 6
    assert max(map(len, sql.splitlines())) < 80


@pytest.mark.parametrize(
    "dialect", ["bigquery", "snowflake", "tsql", "oracle", "redshift", "trino", "clickhouse"]
)
def test_another_dialect_parses_and_is_marked_as_untested(dialect):
    sql = export(RULES, "sql", dialect=dialect)
    assert sql.startswith("/* Untested")
    columns = sqlglot.parse_one(f"SELECT 1 FROM t WHERE {sql}", dialect).find_all(sqlglot.exp.Column)
    assert {column.name for column in columns} == {"load", "team", "day", "n"}


@pytest.mark.parametrize(
    ("dialect", "rule", "wanted"),
    [
        ("tsql", "town is 東京", "COLLATE Latin1_General_100_BIN2 IN (N'東京'"),
        ("tsql", "day <= 2024-01-05", "CAST('2024-01-05T00:00:00' AS DATETIME2)"),
        ("bigquery", "x >= 1 or missing", "IF(IS_NAN(`x`), NULL, `x`) IS NULL"),
        ("bigquery", "day <= 2024-01-05", "CAST(`day` AS TIMESTAMP) <= TIMESTAMP '2024-01-05 00:00:00'"),
        ("oracle", "day <= 2024-01-05", "<= TIMESTAMP '2024-01-05 00:00:00'"),
        ("oracle", "x >= 1", 'NANVL("x", NULL) >= 1'),
        ("oracle", "x is missing", 'TRIM(TO_NCHAR("x")) IS NULL'),
        ("redshift", "x >= 1", """CAST("x" AS VARCHAR) <> 'NaN'"""),
    ],
)
def test_an_untested_dialect_follows_its_manual(dialect, rule, wanted):
    assert wanted in export(Boxes.parse(rule), "sql", dialect=dialect)


@pytest.mark.parametrize("dialect", ["spark", "tsql", "oracle", "redshift", "hive"])
@pytest.mark.parametrize(
    ("kind", "reading"),
    [("number", {"unit": "%"}), ("number", {"decimal": ","}), ("date", {"date_format": "%d/%m/%Y"})],
)
def test_a_dialect_that_might_misread_text_is_refused(dialect, kind, reading):
    boxes = Boxes((Feature("x", kind, read_as=ColumnReading(**reading)),), [[Interval(0, 0)]])
    with pytest.raises(InputError, match="cannot read 'x'"):
        export(boxes, "sql", dialect=dialect)


def test_the_command_and_its_refusals(tmp_path, capsys):
    RULES.save(model := str(tmp_path / "m.json"))
    assert main(["export", model, "--dialect", "PostgreSQL", "--which-rule"]) == 0
    assert capsys.readouterr().out == export(RULES, "sql", dialect="postgres", which_rule=True)
    with pytest.raises(InputError, match="the nearest is 'postgres'"):
        export(RULES, "sql", dialect="postgress")
    with pytest.raises(InputError, match="for the format sql"):
        export(RULES, "python", dialect="mysql")


@pytest.mark.parametrize(("name", "unit"), [("*/ x", "kg"), ("x", "*/"), ("x'", "'); --"), ("{0}", "{1}\\")])
@pytest.mark.parametrize("dialect", ["sqlite", "duckdb"])
def test_a_name_and_a_unit_stay_text(dialect, name, unit):
    boxes = Boxes((Feature(name, read_as=ColumnReading(unit, missing=("'",))),), [[Interval(0, 2)]])
    with getattr(databases, dialect)() as database:
        database.fill({name: "VARCHAR"}, [["1"], ["3"], ["'"]])
        assert database.select(export(boxes, "sql", dialect=dialect)) == [False, True, False]


@pytest.mark.parametrize("cell", ["'31/01/2024'", "45000"])
def test_duckdb_refuses_a_date_in_another_form(cell):
    duckdb = pytest.importorskip("duckdb")
    sql = export(Boxes.parse("day <= 2024-01-05"), "sql", dialect="duckdb")
    with pytest.raises(duckdb.Error):
        duckdb.sql(f"SELECT {sql} FROM (SELECT {cell} AS day)").fetchall()


@pytest.mark.parametrize(
    ("rule", "sql", "passing"),
    [
        ("x > 0", " > 0", [2, 3]),
        ("x < 2", " < 2", [0, 1, 2]),
        ("0 < x ≤ 2 or missing", " > 0 AND", [2, 3, 4]),
        ("-1 ≤ x < 0.5", " < 0.5", [0, 1]),
    ],
)
def test_a_strict_sign_is_written_as_it_was_typed(rule, sql, passing):
    boxes = Boxes.parse(rule)
    written = export(boxes, "sql", dialect="sqlite")
    assert boxes.rules() == [rule]
    assert sql in written
    with databases.sqlite() as database:
        database.fill({"x": "DOUBLE"}, [[-1], [0], [0.5], [2], [None]])
        assert database.select(written) == [row in passing for row in range(5)]
