"""Each guess says how to correct it, the correction works, and the model keeps it."""

import csv
import datetime as dt
import io
import json
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boxopt
from boxopt import Boxes, InputError, Interval, LevelSet, Missing, Problem, read_table
from boxopt.cli import main
from boxopt.experiments.datasets import load_dataset
from boxopt.experiments.spec import read_entry
from tests.support.formats import save_csv, save_sheet, save_workbook

N_ROWS = 40
Y = ["no"] * 30 + ["yes"] * 10
DAYS = [dt.date(2023, 1, 5) + dt.timedelta(17 * row) for row in range(N_ROWS)]
LOAD = [row * 7 % 11 + 0.5 for row in range(N_ROWS)]


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        assert main(list(arguments)) == code
        out, err = capfd.readouterr()
        return json.loads(out) if "--json" in arguments and not code else out + err

    return run


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_text(text)
        return read_table(tmp_path / "t.csv", **options)

    return read


def predictions(run, file="t.csv"):
    run("predict", "m.json", file, "--out", "out.csv")
    return [row["prediction"] for row in csv.DictReader(io.StringIO(Path("out.csv").read_text()))]


@pytest.mark.parametrize(
    ("cells", "rule"),
    [
        ([*range(900, 930), *(f"1.{digit}k" for digit in range(10))], r"x ≥ (9[3-9]\d|1000)$"),
        (
            [*(f"${row}0K" for row in range(1, 31)), *(f"${row}.5M" for row in range(10))],
            r"x ≥ \$?[345]\d{5} ?\$?$",
        ),
        ([*["<0.5"] * 3, *range(1, 38)], r"x ≥ 2[78]"),
        ([f"{day:%Y%m%d}" for day in DAYS], "x ≥ 2024-0[56]"),
        ([(day - dt.date(1899, 12, 30)).days for day in DAYS], "x ≥ 2024-0[56]"),
        ([f"13/01/{year}" for year in range(60, 100)], "x ≥ 19(89|90)"),
        (["EU", "APAC", "MEA"] * 10 + ["NA"] * 10, "x is NA$"),
        (["1.1"] * 30 + ["1.10"] * 10, 'x is "?1.10'),
    ],
    ids=["k", "M", "limit", "yyyymmdd", "serial", "birth", "NA", "version"],
)
def test_the_override_that_a_message_names_works_and_is_kept(run, cells, rule):
    save_csv(Path("t.csv"), {"x": cells, "y": Y})
    try:
        said = " ".join(read_table("t.csv").notes)
    except InputError as error:
        said = str(error)
    option = re.search(r"--(type|date-format|missing|latest-year) [^ ,]*[^ ,.]", said)[0]
    result = run("fast", "t.csv", "--boxes", "1", "--out", "m.json", "--json", *shlex.split(option))
    assert re.match(rule, result["rules"][0])
    assert not any("pass --" in note for note in result["notes"])
    assert predictions(run) == Y
    assert Boxes.load("m.json").predict(pd.read_csv("t.csv", keep_default_na=False, dtype=str)).tolist() == Y


@pytest.mark.parametrize("cells", [["950", "1.2k", "15k"], ["950", "1.2M", "15M"], ["3 bn", "4 bn", "950"]])
def test_a_suffix_that_multiplies_is_never_dropped(read, cells):
    text = "x,y\n" + "".join(f"{cell},{row % 2}\n" for row, cell in enumerate(cells))
    with pytest.raises(InputError, match="--type x=number"):
        read(text)
    factors = {"k": "e3", "M": "e6", " bn": "e9"}
    expected = [float(re.sub("k|M| bn", lambda suffix: factors[suffix[0]], cell)) for cell in cells]
    assert read(text, types={"x": "number"}).X["x"].tolist() == expected


def test_only_a_rule_on_a_doubtful_column_gets_a_warning(run):
    stamps = [f"{day:%Y%m%d}" for day in DAYS]
    save_csv(Path("t.csv"), {"opened": stamps, "load": LOAD, "y": Y})
    assert "The rules rest on a guess. Column 'opened'" in " ".join(
        run("fast", "t.csv", "--boxes", "1").split()
    )
    save_csv(Path("t.csv"), {"opened": stamps, "load": LOAD, "y": [load > 8 for load in LOAD]})
    printed = run("fast", "t.csv", "--boxes", "1", "--condition-cost", "1")
    assert "--date-format" in printed
    assert "rest on a guess" not in printed


@pytest.mark.slow
def test_the_exports_apply_the_overrides(tmp_path):
    columns = {
        "x": [1, -999, 5, ""],
        "region": ["NA", "?", "void", "EU"],
        "day": ["24.31.01"] * 2 + ["99.01.02"] * 2,
    }
    file = save_csv(tmp_path / "t.csv", columns | {"y": [1, 0, 0, 0]})
    data = read_table(file, missing=["-999", "void"], date_formats={"day": "%y.%d.%m"})
    problem, table = Problem(data.X, data.y), pd.read_csv(file, keep_default_na=False, na_values=[""])
    expected = {
        Interval(0, upper=3): [1, 0, 0, 0],
        Missing(0): [0, 1, 0, 1],
        Missing(1): [0, 0, 1, 0],
        LevelSet(1, ["EU"], negated=True): [1, 1, 0, 0],
        Interval(2, 1.5e15): [1, 1, 0, 0],
    }
    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("t", database)
        for condition, rows in expected.items():
            model, module = Boxes.from_dict(problem.make_boxes([[condition]]).to_dict()), {}
            exec(boxopt.export(model, "python"), module)
            assert model.apply(table).tolist() == table.apply(module["box"], axis=1).tolist() == rows
            query = f"SELECT {boxopt.export(model, 'sql', dialect='sqlite')} FROM t"
            assert [flag for (flag,) in database.execute(query)] == rows


def test_kept_header_rows_apply_only_where_the_new_file_has_them(run):
    body = "".join(f"{row},{label}\n" for row, label in enumerate(Y))
    Path("t.csv").write_text(f"x,y\nmm,state\n{body}")
    run("fast", "t.csv", "--header-rows", "1-2", "--boxes", "1", "--out", "m.json")
    assert predictions(run) == Y
    assert run("evaluate", "m.json", "t.csv", "--json")["flagged"] == Y.count("yes")
    for rows, expected in [(body, Y), ("39,yes\n", ["yes"])]:
        Path("plain.csv").write_text(f"x,y\n{rows}")
        assert predictions(run, "plain.csv") == expected


@pytest.mark.parametrize(
    ("head", "rows", "names"),
    [
        ("a,b,c,y\n,Answer,Answer,Answer", None, "a,b,c,y"),
        ('a,b,c,y\nTime,Plan,Town,Left\n"{""k"":1}","{""k"":2}","{""k"":3}","{""k"":4}"', None, "a,b,c,y"),
        ("n,Home,,y\n,plan,town,", None, "n,Home,column3,y"),
        ("n,Home,,y\n,plan,town,", (1, 2), "n,Home plan,Home town,y"),
        ("n,2023,,y\n,1,2,", (1, 2), "n,2023 1,2023 2,y"),
        ("p,q,r,s\n1,2,3,4\na,b,c,y", 3, "a,b,c,y"),
    ],
)
def test_headers_of_several_rows(read, head, rows, names):
    body = "".join(f"{row % 7},{'AB'[row % 2]},{'CD'[row % 3 % 2]},{y}\n" for row, y in enumerate(Y))
    data = read(f"{head}\n{body}", header_rows=rows)
    assert (",".join(column.name for column in data.columns), data.y.tolist()) == (names, Y)
    assert rows or "--header-rows" in data.notes[0]


def test_merged_cells(tmp_path):
    head = [["site", "Inlet", None, "Outlet", None, "y"], [None, "temp", "flow", "temp", "flow"]]
    rows = [[{0: "West", 30: "East"}.get(row), *[LOAD[row]] * 4, y] for row, y in enumerate(Y)]
    data = read_table(
        save_sheet(
            tmp_path / "t.xlsx", head + rows, ["A1:A2", "B1:C1", "D1:E1", "F1:F2", "A3:A32", "A33:A42"]
        )
    )
    assert list(data.X) == ["site", "Inlet temp", "Inlet flow", "Outlet temp", "Outlet flow"]
    assert data.X["site"].tolist() == ["West"] * 30 + ["East"] * 10


def test_durations_name_their_unit(tmp_path):
    data = read_table(save_workbook(tmp_path / "t.xlsx", {"x": [dt.timedelta(hours=30)] * N_ROWS, "y": Y}))
    assert (data.X["x"][0], data.notes) == (108_000, ("Durations in 'x' were read as seconds.",))


@pytest.mark.parametrize(
    ("name", "cells", "role", "kind"),
    [
        (
            "batch",
            [f"{1980 + row % 15}{'XY' if row % 9 == 0 else 'AB'}" for row in range(N_ROWS)],
            "feature",
            "text",
        ),
        ("opened", [f"{day:%d%b%Y}:10:30:00".upper() for day in DAYS], "feature", "date"),
        ("customer_id", ["", *range(5003, 5120, 3)], "ID", "number"),
        ("", [row * row for row in range(N_ROWS)], "ID", "number"),
    ],
)
def test_roles_and_types(tmp_path, name, cells, role, kind):
    column = read_table(save_csv(tmp_path / "t.csv", {name: cells, "load": LOAD, "y": Y})).columns[0]
    assert (column.role, column.type) == (role, kind)


@pytest.mark.parametrize(
    ("last", "n_rows"), [("Max,34,", 4), ("Min,28,\nMax,51,", 3), ("Total,7,x", 4), ("Total,118,", 3)]
)
def test_a_last_row_is_a_footer_only_if_it_can_be_one(read, last, n_rows):
    text = f"name,age,team\nAnn,51,x\nBob,28,x\nCy,39,z\n{last}\n"
    assert len(read(text, target="age").y) == n_rows


def test_rs_row_names_and_escaped_quotes(read):
    rows = [
        f'"{row * 3 + 1}" {load} "say \\"no\\" now" "{y}"'
        for row, (load, y) in enumerate(zip(LOAD, Y, strict=True))
    ]
    data = read("\n".join(['"load" "note" "y"', *rows]))
    assert data.X.to_dict("list") == {"load": LOAD, "note": ['say "no" now'] * N_ROWS}
    assert read('path,y\n"C:\\dir\\",0\n"a \\"b\\", c",1\n').X["path"].tolist() == ["C:\\dir\\", 'a "b", c']


def test_inspect_shows_each_column_without_fitting(run):
    save_csv(Path("t.csv"), {"id": range(N_ROWS), "load": LOAD, "w": [1] * N_ROWS, "y": list("abcd") * 10})
    found = run("inspect", "t.csv", "--weight", "w", "--type", "LOAD=text", "--json")
    assert [(each["role"], each["type"], each["decided_by"]) for each in found["columns"]] == [
        ("ID", "number", "guess"),
        ("feature", "text", "option"),
        ("weight", "number", "option"),
        ("target", "text", "guess"),
    ]
    assert (found["rows"], found["positive"]) == (N_ROWS, None)
    assert re.search(r"load +feature +number +guess +0 +0.5 to 10.5", run("inspect", "t.csv"))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--type x", "COL=VALUE"),
        ("--type x=float", "number, date or text"),
        ("--type z=text", "no column 'z'"),
        ("--date-format x=dd/mm", "a pattern such as"),
        ("--date-format x=%d%d", "a pattern such as"),
        ("--date-format x=%Y%m%d", "not a date in the format"),
        ("--header-rows 2-1", "--header-rows must be"),
        ("--header-rows 99", "no header with rows below it"),
        ("--latest-year 25", "a year in full"),
        ("--max-false-alarms 0.05", "a count, not a share.*give 1.5"),
    ],
)
def test_a_wrong_option_is_one_line(run, option, message):
    save_csv(Path("t.csv"), {"x": LOAD, "y": Y})
    printed = run("fit", "t.csv", *option.split(), code=2)
    assert re.fullmatch(f"Error: .*{message}.*\n", printed)


def test_a_saved_sample_keeps_every_override():
    sample = Path(__file__).parents[1] / "samples" / "model-v2-reading.json"
    model = Boxes.load(sample)
    rows = pd.DataFrame({"cost": ["1.5k", "2.5k", "-1", "7"], "born": ["311250"] * 3 + ["311225"]})
    assert model.apply(rows).tolist() == [1, 0, 0, 0]
    assert model.to_dict() | {"version": 2} == json.loads(sample.read_text())


def test_a_spec_takes_the_overrides(tmp_path):
    save_csv(tmp_path / "t.csv", {"x": ["1k", "-1", "3"], "y": [1, 0, 0]})
    entry = read_entry({"source": "t.csv", "types": {"x": "number"}, "missing": -1, "header_rows": 1})
    assert load_dataset(entry, [tmp_path], print).problem.X[[0, 2], 0].tolist() == [1000, 3]


@pytest.mark.parametrize(
    ("marker", "cells"),
    [
        ("-999,0", ["-999,0", "1,5"]),
        ("-999,0", ["-999", "1,5"]),
        ("9,999", ["9,999", "1,5"]),
        ("1900-01-01", ["1900-01-01 00:00:00", "2024-01-31 10:00:00"]),
        ("9999-12-31", ["31.12.9999 00:00", "31.01.2024 10:00"]),
        ("31/12/9999", ["9999-12-31", "2024-01-31"]),
        (np.array([-9, -8]), ["-8", "1"]),
        (frozenset("x"), ["x", "y"]),
    ],
    ids=str,
)
def test_a_missing_marker_stands_for_its_value(tmp_path, marker, cells):
    (tmp_path / "t.csv").write_text("x;y\n" + f"{cells[0]};1\n{cells[1]};0\n" * 3)
    assert read_table(tmp_path / "t.csv", missing=marker).X["x"].isna().tolist() == [True, False] * 3


def test_a_kept_date_marker_holds_for_real_dates_and_in_exported_python():
    data = read_table(pd.DataFrame({"x": ["2024-01-31", "2024-02-01"], "y": [0, 1]}), missing="31/12/9999")
    model, module = Problem(data.X, data.y).make_boxes([[Interval(0, 0)]]), {}
    days = [dt.datetime(9999, 12, 31), dt.datetime(2024, 1, 1)]
    exec(boxopt.export(model, "python"), module)
    assert model.apply(pd.DataFrame({"x": pd.Series(days, dtype=object)})).tolist() == [0, 1]
    assert [module["box"]({"x": day}) for day in days] == [0, 1]


def test_missing_markers_for_one_column_are_refused():
    with pytest.raises(InputError, match="apply to every column"):
        read_table(pd.DataFrame({"x": [1, -9], "y": [0, 1]}), missing={"x": [-9]})


@pytest.mark.parametrize(("drop", "kept"), [(None, ["0", "1"]), (0, ["1"])])
def test_drop_may_be_none_or_a_name_that_is_a_number(drop, kept):
    assert list(read_table(pd.DataFrame([[5, 7, 0], [6, 2, 1]]), drop=drop).X) == kept


def test_a_kept_decimal_comma_settles_an_undecided_point(tmp_path):
    data = read_table(save_csv(tmp_path / "t.csv", {"x": ["1.200", "5"], "y": [1, 0]}), decimal="comma")
    model = Problem(data.X, data.y).make_boxes([[Interval(0, 1000)]])
    assert model.apply(pd.DataFrame({"x": ["1.200", "5"]})).tolist() == [1, 0]
    assert model.apply(pd.DataFrame({"x": ["1200.5", "5,5"]})).tolist() == [1, 0]
    with pytest.raises(InputError, match=r"'1.200'.*--decimal"):
        model.apply(pd.DataFrame({"x": ["1.200", "5.5"]}))
