"""Solver options, profiles and adapter files, as the command line takes them."""

import json

import pytest

from boxopt import InputError
from boxopt.cli import main
from boxopt.runtime.plugins import load_plugin
from tests.support.problems import (
    noisy_problem,
)
from tests.support.solvers import EXAMPLES, FOLDER, need


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problem = noisy_problem(40)
    lines = [f"{a},{b},{label:d}" for (a, b), label in zip(problem.X, problem.y.tolist(), strict=True)]
    (tmp_path / "table.csv").write_text("\n".join(["a,b,y", *lines]))
    return "table.csv"


@pytest.mark.slow
def test_an_option_overrides_the_profile(table, tmp_path, capsys):
    (tmp_path / "stop.toml").write_text("[highs]\ntime_limit = 0\n[cbc]\nother = 1")
    command = ["solve", table, "--boxes=1", "--json", "--solver=highs", "--profile=stop.toml"]
    for more, status in (([], "feasible"), (["--option", "time_limit=60", "--write-model=m.lp"], "optimal")):
        assert main([*command, *more]) == 0
        assert json.loads(capsys.readouterr().out)["status"] == status
    assert (tmp_path / "m.lp").exists()


@pytest.mark.slow
def test_an_adapter_from_a_file_runs_with_a_profile(table, capsys):
    need("scip")
    assert (
        main(["solve", table, "--json", "--solver", EXAMPLES["scip"], f"--profile={FOLDER}/prove.toml"]) == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert (result["solver"], result["status"]) == ("scip", "optimal")


@pytest.mark.parametrize(
    ("argument", "text", "message"),
    [
        ("--option=presolve", "", "key=value"),
        ("--write-model=model.txt", "", "must end in .lp or .mps"),
        ("--write-model=nowhere/model.lp", "", "does not exist"),
        ("--profile=absent.toml", "", "cannot read"),
        ("--profile=own.py", "[highs", "not TOML"),
        ("--profile=own.py", "presolve = 'off'", "under a solver's table"),
        ("--profile=own.py", "[cbc]", "no table [highs]; it has cbc"),
        ("--profile=own.py", "[highs]\npresolve = [1]", "must be a number"),
        ("--solver=own.py", "", "FILE.py:Name"),
        ("--solver=absent.py:Own", "", "cannot read the solver file"),
        ("--solver=own.py:Own", "class Other: pass", "it defines Other"),
        ("--solver=own.py:Own", "class Own: name = 'own'", "has no capabilities"),
        ("--solver=own.py:Own", "\n1 / 0", "(own.py, line 2): ZeroDivisionError"),
        ("--solver=own.py:Own", "\n\ndef (", "(own.py, line 3): SyntaxError"),
        ("--solver=own.py:Own", "raise SystemExit", "SystemExit"),
    ],
)
def test_bad_solver_input_gets_one_line(argument, text, message, table, tmp_path, capsys):
    (tmp_path / "own.py").write_text(text)
    assert main(["solve", table, argument]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err


def test_a_file_is_loaded_once_for_each_version(tmp_path):
    file = tmp_path / "numpy.py"
    source = (
        "from __future__ import annotations\nimport dataclasses, numpy\n@dataclasses.dataclass\nclass A:\n"
    )
    file.write_text(source + "    size: int = int(numpy.sqrt(4))")
    first, again = (load_plugin(f"{file}:A", "solver") for _ in range(2))
    assert (type(first), first.size) == (type(again), 2)
    file.write_text(source + "    size: int")
    with pytest.raises(InputError, match=r"cannot make the solver A\(\).*size"):
        load_plugin(f"{file}:A", "solver")
