"""No output replaces an input, or another output."""

import os
import shlex
from pathlib import Path

import pytest

import boxopt
from boxopt.cli import main
from boxopt.experiments import run_experiment

TABLE = "heat,fault\n" + "".join(f"{heat * 7 % 40},{int(heat * 7 % 40 >= 30)}\n" for heat in range(40))
# Loading it leaves a trace, which shows that work began.
PLUGIN = "open('loaded', 'w').close()\ndef f(model, problem): pass\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("t.csv", "test.csv", "t.png", "t.lp"):
        Path(name).write_text(TABLE)
    Path("e.py").write_text(PLUGIN)
    Path("p.toml").write_text("[highs]\n")
    for name in ("k.json", "k.lp", "k.png"):
        boxopt.Boxes.parse("heat >= 35").save(name)
    Path("sub").mkdir()
    os.link("t.csv", "hard.csv")
    if os.name != "nt":
        Path("soft.csv").symlink_to("t.csv")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "fit t.csv --extend e.py:f --out e.py",
        "fit t.csv --keep k.json --report k.json",
        "fit t.csv --test test.csv --out test.csv",
        "fit t.csv --out sub/../t.csv",
        "fit t.csv --out hard.csv",
        pytest.param("fit soft.csv --out t.csv", marks=pytest.mark.skipif(os.name == "nt", reason="no link")),
        "solve t.csv --formulation e.py:f --write-log e.py",
        "solve t.csv --solver e.py:f --report e.py",
        "solve t.csv --warm-start k.json --out k.json",
        "solve t.csv --profile p.toml --write-log p.toml",
        "solve t.lp --write-model t.lp",
        "solve t.csv --keep k.lp --write-model k.lp",
        "solve t.csv --write-model m.lp --write-start t.csv",
        "fast t.csv --out t.csv",
        "tradeoff t.csv --keep k.png --plot k.png",
        "compare t.csv --keep k.json --csv k.json",
        "compare t.csv --formulation ladder,e.py:f --csv e.py",
        "predict k.json t.csv --out k.json",
        "export k.json --out k.json",
        "plot k.json t.png --out t.png",
    ],
)
def test_an_output_that_is_an_input_is_refused_before_any_work(command, capsys):
    before = contents()
    assert main(shlex.split(command)) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "solve t.csv --write-model m.lp --out sub/../m.lp",
        "solve t.csv --write-log a --report a",
        "tradeoff t.csv --plot a.png --out-dir a.png",
    ],
)
def test_two_outputs_are_never_one_file(command, capsys):
    assert main(shlex.split(command)) == 2
    assert "both name" in capsys.readouterr().err


def test_predict_may_replace_its_table_and_a_fit_the_model_that_it_keeps():
    assert main(["predict", "k.json", "test.csv", "--out", "test.csv"]) == 0
    assert Path("test.csv").read_text().startswith("heat,fault,prediction")
    assert main(["solve", "t.csv", "--keep", "k.json", "--boxes", "2", "--out", "k.json"]) == 0
    assert boxopt.Boxes.load("k.json").rules()[0] == "heat ≥ 35"


@pytest.mark.parametrize(
    "arguments",
    [{"extend": ["e.py:f"], "write_log": "e.py"}, {"warm_start": Path("k.lp"), "write_model": "k.lp"}],
)
def test_solve_overwrites_none_of_its_files(arguments):
    before = contents()
    with pytest.raises(boxopt.InputError, match="would overwrite"):
        boxopt.solve(boxopt.Problem([[1], [2]], [0, 1]), 1, **arguments)
    assert contents() == before


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("runs.csv", 'data = "runs.csv"\nextend = "e.py:f"'),
        ("report-size.png", 'data = "report-size.png"'),
        ("runs.csv", 'data = "t.csv"\n[report]\nreference = "runs.csv"'),
        ("report.html", 'data = "t.csv"\nwarm_start = "report.html"'),
    ],
)
def test_an_experiment_overwrites_none_of_its_files(name, spec):
    Path(name).write_text(TABLE)
    Path("s.toml").write_text(spec)
    before = contents()
    with pytest.raises(boxopt.InputError, match=f"{name} would overwrite"):
        run_experiment("s.toml", ".")
    assert contents() == before
