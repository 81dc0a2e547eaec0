"""No guess makes different things equal, and what stays ambiguous stops the run with its remedy."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxopt import InputError, Problem, read_table
from boxopt.cli import main
from tests.support.formats import save_csv, save_sheet

CASES = Path(__file__).parents[1] / "samples" / "cases"


@pytest.fixture
def run(capfd):
    def run(*arguments, code=0):
        assert main(list(map(str, arguments))) == code
        out, err = capfd.readouterr()
        return json.loads(out) if "--json" in arguments and not code else out + err

    return run


@pytest.fixture
def save(tmp_path):
    return lambda **columns: save_csv(tmp_path / "t.csv", columns)


def test_versions_need_an_option_and_are_then_levels(run):
    assert "--type firmware=text" in run("fit", CASES / "versions.csv", code=2)
    (rule,) = run("fit", CASES / "versions.csv", "--type", "firmware=text", "--json")["rules"]
    assert rule.replace('"', "") == "firmware is 1.10"


@pytest.mark.parametrize(
    "codes",
    [
        ("250.0", "250.00"),
        ("01", "1"),
        ("1E5", "100000"),
        ("1E2", "100"),
        ("12345678901234567801", "12345678901234567811"),
    ],
    ids=str,
)
def test_codes_that_are_one_number_stop_the_run(save, codes):
    file = save(x=[*codes, "7", "8"] * 15, y=[1, 0, 0, 0] * 15)
    with pytest.raises(InputError, match=f"'{codes[0]}' and '{codes[1]}'.*--type x=text"):
        read_table(file)
    assert read_table(file, types={"x": "text"}).X["x"].nunique() == 4
    assert read_table(file, types={"x": "number"}).X["x"].nunique() == 3


def test_a_rare_code_is_found_late_in_a_tall_table(save):
    cells = ["1.1", "1.2", "1.9"] * 50_000 + ["1.10"] * 20
    with pytest.raises(InputError, match="--type x=text"):
        read_table(save(x=cells, y=[int(cell == "1.10") for cell in cells]))


def test_long_integers_in_a_frame_are_tested_too():
    with pytest.raises(InputError, match="--type card=text"):
        Problem(pd.DataFrame({"card": [2**62 + 1, 2**62 + 2] * 20}), [1, 0] * 20)


@pytest.mark.parametrize(("n_rows", "n_tables", "lift"), [(60, 40, 1), (600, 20, 1), (100_000, 1, 1.6)])
def test_spellings_that_say_little_of_the_label_still_merge(save, n_rows, n_tables, lift):
    for rng in map(np.random.default_rng, range(n_tables)):
        values, is_padded = rng.integers(10, 16, n_rows) / 10, rng.random(n_rows) < 0.5
        y = rng.random(n_rows) < np.where(values > 1.3, 0.3, 0.1) * np.where(is_padded, lift, 1)
        cells = [f"{value:.{1 + padded}f}" for value, padded in zip(values, is_padded, strict=True)]
        X = read_table(save(x=cells, side=np.where(is_padded, "North", "north"), y=y)).X
        assert (X["x"].tolist(), X["side"].nunique()) == (values.tolist(), 1)


def test_rows_with_no_label_tell_nothing_apart(save):
    file = save(x=["1.5"] * 60 + ["1.50"] * 200, y=[0, 0, 1] * 20 + [""] * 200)
    assert read_table(file).X["x"].tolist() == [1.5] * 60


def test_a_rounded_zero_keeps_its_sign_without_an_option(save):
    assert read_table(save(x=["-0.0", "0.0", "1.0"] * 20, y=[1, 0, 0] * 20)).X["x"].dtype == float


def test_genotypes_stay_apart(run, tmp_path, save):
    found = run("fit", CASES / "genotypes.csv", "--json", "--out", tmp_path / "m.json")
    assert found["rules"] == ["genotype is aa"]
    assert "positive: 1 of 3" in run("predict", tmp_path / "m.json", save(genotype=["AA", "aa", "Aa"]))


def test_months_as_decimals_are_split_in_order_of_time(run):
    fit = ["fit", CASES / "months_as_decimals.csv", "--split-time", "month"]
    option = re.search(r"--date-format \S+[^\s,]", run(*fit, code=2))[0]
    periods = re.findall(r"2024-\d\d", json.dumps(run(*fit, *shlex.split(option), "--json")))
    assert periods[-1] == "2024-12"
    assert periods == sorted(periods)


@pytest.mark.parametrize(
    "cells",
    [("2024.01", "2024.1", "2024.12"), ("2024.10", "2024.20", "2024.11"), ("2024.1", "2024.5", "2024.9")],
)
def test_decimals_that_are_in_order_need_no_option(save, cells):
    assert read_table(save(x=cells * 4, y=[0, 1] * 6)).X["x"].dtype == float


def test_placeholder_dates_are_named(run):
    assert "--missing 00.00.0000" in run("fit", CASES / "placeholder_dates.csv", code=2)
    assert read_table(CASES / "placeholder_dates.csv", missing="00.00.0000").X["closed"].dtype.kind == "M"


def test_so_are_words_among_many_numbers(save):
    file = save(x=[*range(20), *["never"] * 30], y=[0, 1] * 25)
    with pytest.raises(InputError, match="--missing never"):
        read_table(file)
    assert read_table(file, missing="never").X["x"].count() == 20


def test_a_labelled_total_is_left_out():
    data = read_table(CASES / "labelled_total_row.csv")
    assert (len(data.X), data.positive, set(data.X["region"])) == (40, 1, {"north", "south"})


def test_a_row_that_may_be_a_total_stops_the_run(save):
    file = save(cost=[*range(0, 24, 2), 132], y=[0, 1] * 6 + [0])
    with pytest.raises(InputError, match=r"line 14.*--type cost=number"):
        read_table(file)
    assert len(read_table(file, types={"cost": "number"}).X) == 13


def test_all_causes_come_at_once_and_inspect_shows_the_table(run, save):
    file = save(
        day=["01/02/2024", "03/04/2024"] * 15,
        cost=["1,234", "5"] * 15,
        load=[*range(28), "high", "low"],
        fine=[3, 5, 4] * 10,
        w=[1] * 29 + [-1],
        y=list("abc") * 10,
    )
    options = ["--date-order", "--decimal", "--missing high", "'low'", "row weight", "--positive"]
    message, shown = run("fit", file, "--weight", "w", code=2), run("inspect", file, "--weight", "w")
    assert message.count("\n") == 1
    assert all(option in message and option in " ".join(shown.split()) for option in options)
    found = run("inspect", file, "--json")
    assert [column["role"] for column in found["columns"]] == ["unclear"] * 3 + ["feature"] * 2 + ["target"]
    assert len(found["causes"]) == 3


@pytest.mark.parametrize("labels", [[""] * 12, ["", "x"] * 6, list(range(12))], ids=["none", "ticks", "many"])
def test_inspect_shows_a_table_whatever_its_labels(run, save, monkeypatch, labels):
    monkeypatch.setattr("boxopt.tables.training.MAX_LEVELS", 5)
    found = run("inspect", save(x=[5, 7] * 6, y=labels), "--json")
    assert (found["columns"][0]["values"], len(found["causes"])) == ("5 to 7", 1)


@pytest.mark.parametrize("n_rows", [300, 30_000])
def test_free_text_with_repeats_is_left_out(save, n_rows):
    remarks = [f"the customer called about order {row}" if row % 2 else "no remark" for row in range(n_rows)]
    data = read_table(save(remark=remarks, x=[1, 2, 5] * (n_rows // 3), y=[0, 0, 1] * (n_rows // 3)))
    assert [column.role for column in data.columns] == ["free text", "feature", "target"]


def test_a_marker_that_the_label_tells_from_a_blank_is_a_level(run, save, tmp_path):
    file, model = save(region=["NA", None, "EU", "AS"] * 15, y=[1, 0, 0, 0] * 15), tmp_path / "m.json"
    (rule,) = run("fit", file, "--out", model, "--json")["rules"]
    assert rule.replace('"', "") == "region is NA"
    assert "positives caught 15, missed 0, false alarms 0" in run("predict", model, file)
    assert read_table(file, missing=["NA"]).X["region"].isna().sum() == 30


def test_markers_that_the_label_treats_alike_are_missing(save):
    file = save(region=["NA", None, "EU", "AS"] * 15, y=[1, 1, 0, 0] * 15)
    assert read_table(file).X["region"].isna().sum() == 30


@pytest.mark.parametrize(
    ("text", "boxes"),
    [
        ("heat\n40\n\n30\n20\n\n\n", [0, 1, 0, 0]),
        ("heat\r\r\n40\r\r\n30\r\r\n20\r\r\n", [0, 0, 0]),
        ("heat\n\n40\n", [1, 0]),
        ("heat\r\r\n40\r\r\n", [0]),
    ],
    ids=["gap", "double-spaced", "first", "one double-spaced"],
)
def test_a_blank_line_in_a_table_of_one_column_is_a_row(run, tmp_path, text, boxes):
    file, rules, out = (tmp_path / name for name in ("t.csv", "rules.txt", "out.csv"))
    file.write_bytes(text.encode())
    rules.write_text("heat is missing")
    run("predict", rules, file, "--out", out)
    assert pd.read_csv(out)["box"].tolist() == boxes


@pytest.mark.parametrize("is_sheet", [False, True])
@pytest.mark.parametrize("last", [[], [["Total", 9, None], [None] * 3, ["Source: us", None, None]]])
def test_predict_writes_a_row_for_one_with_no_cell_filled(run, tmp_path, monkeypatch, is_sheet, last):
    monkeypatch.setattr("boxopt.tables.table._BATCH_CELLS", 1)
    monkeypatch.setattr("boxopt.tables.table._MIN_BATCH_ROWS", 3)
    file, rules, out = (tmp_path / name for name in ("t.xlsx", "rules.txt", "out.csv"))
    rows = [[None] * 3 if row % 7 < 2 else [row, 1, 0] for row in range(29 + is_sheet * 2)] + last
    if is_sheet:
        save_sheet(file, [["heat", "w", "y"], *rows])
    else:
        pd.DataFrame(rows, columns=["heat", "w", "y"]).to_csv(file, index=False)
    rules.write_text("heat is missing")
    run("predict", rules, file, "--out", out)
    written = pd.read_csv(out)
    assert (written["box"] == 1).tolist() == written["heat"].isna().tolist() == [not row[0] for row in rows]
    assert len(read_table(file).y) == sum(row[2] == 0 for row in rows)


def test_an_empty_row_needs_no_weight(run, tmp_path):
    (file := tmp_path / "t.csv").write_text("heat,w,y\n1,2,0\n,,\n9,3,1\n2,1,0\n,,\n")
    run("fast", file, "--weight", "w", "--out", tmp_path / "m.json")
    assert "of 5 rows" in run("predict", tmp_path / "m.json", file, "--weight", "w")
