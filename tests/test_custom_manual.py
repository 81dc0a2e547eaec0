"""The tutorial runs, and prints what it shows."""

import json

import pytest

from boxopt.cli import main
from tests.manual import run_page


def test_the_tutorial_and_its_command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    run_page("custom-formulations.md")["table"].to_csv("faults.csv", index=False)
    capfd.readouterr()
    command = "solve faults.csv --boxes 1 --formulation first_fault.py:CatchFirstFault --json"
    assert main(command.split()) == 0
    assert json.loads(capfd.readouterr().out)["training"]["recall"] == pytest.approx(1)
