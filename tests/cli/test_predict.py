"""The predict command, and reading a file for a saved model."""

import csv
import datetime as dt
import io
import subprocess
import sys
import tracemalloc

import pandas as pd
import pytest

from boxopt import Boxes, Interval, LevelSet
from boxopt.cli import main
from boxopt.features import Feature, from_datetime
from boxopt.labels import Labels
from tests.support.optional import need_module

FEATURES = (
    Feature("Torque"),
    Feature("Type", "category", ("1", "H", "L")),
    Feature("Day", "date"),
    Feature("Unused"),
)
JUNE = from_datetime(pd.Timestamp("2024-06-01").to_pydatetime())
MODEL = Boxes(
    FEATURES,
    ((Interval(0, 1234.5), LevelSet(1, ("L", "1"))), (Interval(2, JUNE),)),
    Labels("ok", "fail", "State"),
)
TORQUE_ONLY = MODEL.with_boxes([[Interval(0, 1234.5)]])
PLAIN = (
    "Torque,Type,Day\n1234.5,L,2024-01-20\n1234.49,L,2024-01-20\n2000,H,2024-06-01\n,L,\n2000,1,2024-07-01\n"
)
BOXES = ["1", "0", "2", "0", "1"]


@pytest.fixture
def predict(tmp_path, capsys):
    def predict(content, *options, model=MODEL, code=0):
        model.save(tmp_path / "m.json")
        if content is not None:
            (tmp_path / "d.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        assert main(["predict", str(tmp_path / "m.json"), str(tmp_path / "d.csv"), *options]) == code
        out, err = capsys.readouterr()
        return list(csv.reader(io.StringIO(out, newline=""))), err

    return predict


def boxes_of(rows):
    return [row[-1] for row in rows[1:]]


def test_output_has_the_input_then_prediction_and_box(predict):
    rows, err = predict(PLAIN)
    assert [row[:-2] for row in rows] == [line.split(",") for line in PLAIN.splitlines()]
    assert [row[-2] for row in rows] == ["prediction", "fail", "ok", "fail", "ok", "fail"]
    assert (rows[0][-1], boxes_of(rows)) == ("box", BOXES)
    assert err == "Predicted positive: 3 of 5 rows.\n"


def test_another_style_predicts_the_same(predict):
    text = (
        "Report\r\n\r\nDAY;extra; type ;torque\r\n20.01.2024;é;l;1.234,5\r\n20.01.2024;b;L;1.234,49\r\n"
        "01.06.2024;c;H;2.000\r\nn/a;d;L;?\r\n01.07.2024;e;1,0;2.000\r\n"
    )
    rows, _ = predict(text.encode("utf-16"))
    assert boxes_of(rows) == BOXES
    assert rows[1][:4] == ["20.01.2024", "é", "l", "1.234,5"]


@pytest.mark.parametrize(("module", "save"), [("pyarrow", "to_parquet"), ("openpyxl", "to_excel")])
def test_binary_formats_predict_the_same(predict, module, save):
    need_module(module)
    saved = io.BytesIO()
    getattr(pd.read_csv(io.StringIO(PLAIN), parse_dates=["Day"]), save)(saved, index=False)
    rows, _ = predict(saved.getvalue())
    assert boxes_of(rows) == BOXES
    assert [row[0] for row in rows[1:]] == ["1234.5", "1234.49", "2000", "", "2000"]


def test_unseen_levels_fail_with_a_note(predict):
    names_all = MODEL.with_boxes([[LevelSet(1, ("1", "H", "L"))]])
    rows, err = predict("Torque,Type,Day\n2000,XL,\n", model=names_all)
    assert boxes_of(rows) == ["0"]
    assert "never saw in 1 row, such as 'XL'" in err


def test_a_level_that_the_file_does_not_list_is_not_called_unseen(predict):
    assert "never saw" not in predict("Torque,Type,Day\n2000,H,\n")[1]


@pytest.mark.parametrize(
    ("text", "boxes"),
    [
        ('Torque\n1234,5\n""\n7,5\n', ["1", "0", "0"]),
        ("Torque,note\n", []),
        ("Torque,note\n,a\n,b\n", ["0", "0"]),
        ("2000,L,2024-01-01,7\n3,L,2024-01-01,2000\n", ["1", "0"]),
        ("2000,L,2024-01-01,7,ok\n3,L,2024-01-01,2000,fail\n", ["1", "0"]),
        ("name,a,Torque,b\nx,1,2000,2\ny,,,\n", ["1", "0"]),
    ],
)
def test_small_and_headerless_files(predict, text, boxes):
    assert boxes_of(predict(text, model=TORQUE_ONLY)[0]) == boxes


@pytest.mark.parametrize(
    ("last", "box"),
    [
        ("Pump 12 north,2000,,,", "1"),
        ("Pump 12,2000", "1"),
        ("Total,2000,7,7,7", "1"),
        ("Note: to be checked,,,,", "0"),
        ("Signed:,Ann", ""),
    ],
)
def test_the_last_row_is_written_whatever_it_looks_like(predict, tmp_path, last, box):
    text = "name,Torque,a,b,c\n" + "".join(f"Pump {n} north,{n},1,2,3\n" for n in range(12)) + last
    predict(text, "--out", str(tmp_path / "d.csv"), model=TORQUE_ONLY)
    lines = (tmp_path / "d.csv").read_text().splitlines()
    assert all(line.startswith(given) for line, given in zip(lines, text.splitlines(), strict=True))
    assert lines[-1].split(",")[-1] == box


def test_a_first_row_of_rare_levels_is_a_row(predict):
    rows, _ = predict("Torque,a,b,c\n,p,q,r\n" + "2000,x,y,z\n" * 30, model=TORQUE_ONLY)
    assert boxes_of(rows) == ["0"] + ["1"] * 30


def test_times_of_day_are_written_as_they_were(predict):
    saved = io.BytesIO()
    times = [dt.time(22), None, dt.time(0, 0, 10, 500_000)]
    pd.DataFrame({"Torque": [1, 2, 3], "start": times}).to_parquet(saved)
    rows, _ = predict(saved.getvalue(), model=TORQUE_ONLY)
    assert [row[1] for row in rows[1:]] == ["22:00:00", "", "00:00:10.5"]


def test_models_without_conditions(predict):
    assert boxes_of(predict("a,b\n1,2\n", model=MODEL.with_boxes([]))[0]) == ["0"]
    assert boxes_of(predict("a,b\n1,2\n", model=MODEL.with_boxes([[]]))[0]) == ["1"]


def test_a_headerless_model_follows_columns_that_shift_without_the_label(predict):
    model = Boxes((Feature("column2"), Feature("column3")), ((Interval(0, 5),),), Labels(0, 1, "column1"))
    assert boxes_of(predict("0,9,1\n1,1,9\n", model=model)[0]) == ["1", "0"]
    assert boxes_of(predict("9,1\n1,9\n", model=model)[0]) == ["1", "0"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Torqe,Type,Day\n1,L,\n", "no column 'Torque' for the rules; it has 'Torqe'"),
        ("a,Type\n1,L\n", "no columns 'Torque', 'Day'"),
        ("Torque,Type,Day\nhigh,L,\n", "line 2, column 'Torque': 'high' is not a number"),
        ("Torque,Type,Day\n1,L,01/06/2024\n", "--date-order"),
        ("Torque,Type,Day\n1,L,45444\n", "--date-format Day="),
        ('Torque,Type,Day\n"1,234",L,\n', "--decimal"),
    ],
)
def test_bad_input_prints_one_line_and_leaves_the_output_alone(predict, tmp_path, text, message):
    rows, err = predict(text, code=2)
    assert (rows, err.count("\n")) == ([], 1)
    assert message in err
    (tmp_path / "out.csv").write_text("kept")
    predict(text, "--out", str(tmp_path / "out.csv"), code=2)
    assert (tmp_path / "out.csv").read_text() == "kept"


def test_formulas_stay_text(predict):
    cells = ["=1+1", "@SUM(A1)", "-1+1", "+cmd", "\t=1", "-5", "-1,5", "-1e-3", "-", "a\rb", 'say "x"']
    text = io.StringIO()
    csv.writer(text).writerows([["Torque", "=name"], *([-1, cell] for cell in cells)])
    rows, _ = predict(text.getvalue(), model=TORQUE_ONLY)
    assert [row[1] for row in rows] == [f"'{cell}" for cell in ["=name", *cells[:5]]] + cells[5:]
    assert {row[0] for row in rows[1:]} == {"-1"}


def test_predicting_in_place_twice(predict, tmp_path):
    path = tmp_path / "d.csv"
    predict(PLAIN, "--out", str(path))
    predict(None, "--out", str(path))
    table = pd.read_csv(path, dtype=str)
    assert list(table)[3:] == ["input_prediction", "input_box", "prediction", "box"]
    assert table["box"].tolist() == BOXES


@pytest.mark.parametrize("name", ["m.json", "out.xlsx"])
def test_out_is_neither_the_model_nor_misnamed(predict, tmp_path, name):
    assert "--out" in predict(PLAIN, "--out", str(tmp_path / name), code=2)[1]


def test_scoring_counts_a_weight_of_two_as_two_rows(predict):
    head, rest = "Torque,State,w\n", "2000,ok,1\n1,fail,1\n1,ok,1\n1,,1\n"
    _, weighted = predict(head + "2000,FAIL,2\n" + rest, "--weight", "w", model=TORQUE_ONLY)
    _, repeated = predict(head + "2000,fail,1\n" * 2 + rest, model=TORQUE_ONLY)
    for err in (weighted, repeated):
        assert "caught 2, missed 1, false alarms 1" in err
        assert "recall 66.7%, precision 66.7%, balanced accuracy 58.3%" in err
        assert "1 row with no label" in err
    _, unknown = predict(head + rest + "2000,odd,1\n", model=TORQUE_ONLY)
    assert "such as 'odd'" in unknown and "precision" not in unknown


def test_one_label_against_the_rest_is_scored(predict):
    model = Boxes(FEATURES, TORQUE_ONLY.boxes, Labels("not 3", 3, "State"))
    rows, err = predict("Torque,State\n2000,3.0\n2000,1\n1,2\n", model=model)
    assert [row[-2] for row in rows[1:]] == ["3", "3", "not 3"]
    assert "caught 1, missed 0, false alarms 1" in err


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(predict, tmp_path, monkeypatch):
    monkeypatch.setattr("boxopt.tables.table._BATCH_CELLS", 1000)
    peaks = []
    for n_rows in (2000, 2000, 30_000):
        (tmp_path / "d.csv").write_text("Torque,Type,Day\n" + "".join(f"{n},t{n},\n" for n in range(n_rows)))
        tracemalloc.start()
        predict(None, "--out", str(tmp_path / "out.csv"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1_000_000


@pytest.mark.slow
def test_a_closed_pipe_is_no_error_and_nothing_heavy_is_loaded(tmp_path):
    MODEL.save(tmp_path / "m.json")
    (tmp_path / "d.csv").write_text(PLAIN + "1,L,\n" * 100_000)
    script = (
        "import sys; from boxopt.cli import main; code = main(sys.argv[1:]); "
        "print(code, {'pyomo', 'numba', 'sklearn'} & set(sys.modules), file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, "predict", tmp_path / "m.json", "-"]
    with (
        (tmp_path / "d.csv").open() as data,
        subprocess.Popen(command, stdin=data, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process,
    ):
        assert process.stdout.readline() == b"Torque,Type,Day,prediction,box\n"
        process.stdout.close()
        assert process.stderr.read() == b"0 set()\n"
