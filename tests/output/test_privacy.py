"""What is saved or passed on holds no more of the users' data than its rules and figures need."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boxopt
from boxopt import Boxes, LevelSet, Problem
from boxopt.cli import main
from boxopt.output import report as report_module

CASE = Path(__file__).parents[1] / "samples" / "cases" / "unused_addresses.csv"
QUICK = ["--boxes", "1", "--time-limit", "5"]
EXPORTS = [["--format", "text"], ["--format", "python"], ["--dialect", "sqlite"], ["--dialect", "postgres"]]


@pytest.fixture(autouse=True)
def drawn(tmp_path, monkeypatch):
    """Work in an empty folder, and collect the text of the report's pictures."""
    monkeypatch.chdir(tmp_path)
    texts, picture_bytes = [], report_module.picture_bytes

    def recording(figure, file_format):
        content = picture_bytes(figure, file_format)
        texts.extend(each.get_text() for each in figure.findobj(lambda part: hasattr(part, "get_text")))
        return content

    monkeypatch.setattr(report_module, "picture_bytes", recording)
    Path("out").mkdir()
    return texts


def addresses(*texts):
    """Those in the texts, and in any file that was written."""
    files = [path.read_text(errors="replace") for path in Path("out").rglob("*") if path.is_file()]
    return set(re.findall(r"(?i)user\d+@example", "\n".join([*texts, *files])))


def write_untidy_table():
    """The case, with a title, a second spelling and a marker, which the notes from reading may quote."""
    lines = CASE.read_text().splitlines()
    lines[1] = lines[1].upper()
    Path("t.csv").write_text("\n".join(["Sent by user99@example.com", "", *lines]) + "\n")


def export_all():
    for number, options in enumerate(EXPORTS):
        assert main(["export", "out/m.json", *options, "--out", f"out/export-{number}"]) == 0


@pytest.mark.parametrize(
    "command",
    [
        "fit --out out/m.json --report out/r.html",
        "fit --out out/m.json --report out/r.html --test t.csv",
        "solve --out out/m.json --report out/r.html --condition-cost 1",
        "solve --out out/m.json --report out/r.html --condition-cost 1000",
        "fast --out out/m.json --condition-cost 1",
        "tradeoff --out-dir out --folds 0 --only-above heat --condition-cost 5",
        "alternatives --out-dir out",
        "compare --csv out/c.csv --solver native --warm-start polished --condition-cost 1",
    ],
)
def test_no_output_quotes_a_column_that_no_rule_uses(command, drawn, capsys):
    write_untidy_table()
    assert main([*command.split(), "t.csv", "--json", *QUICK]) == 0
    printed = capsys.readouterr().out
    if Path("out/m.json").exists():
        export_all()
        assert main(["evaluate", "out/m.json", "t.csv", "--json"]) == 0
    assert "heat" in printed
    assert addresses(printed, capsys.readouterr().out, *drawn) == set()


def test_an_experiment_quotes_no_unused_column():
    write_untidy_table()
    Path("s.toml").write_text('data = "t.csv"\nmethod = ["fast", "exact"]\nboxes = 1\ncondition_cost = 1')
    assert main(["experiment", "s.toml", "--out", "out", "--jobs", "1"]) == 0
    assert len(list(Path("out/runs").glob("*.json"))) == 2
    assert addresses() == set()


def test_of_a_used_column_only_the_levels_in_the_rules_are_passed_on(drawn, capsys):
    table = pd.read_csv(CASE)
    table.assign(label=table["contact"].eq("user7@example.com").astype(int)).to_csv("t.csv", index=False)
    command = [
        "solve",
        "t.csv",
        "--json",
        "--out",
        "out/m.json",
        "--report",
        "out/r.html",
        "--category",
        "contact",
    ]
    assert main([*command, *QUICK]) == 0
    export_all()
    assert addresses(capsys.readouterr().out, *drawn) == {"user7@example"}
    assert "user7@example.com" in drawn


def test_a_warning_about_an_unused_column_quotes_none_of_it():
    y = np.arange(200) % 5 == 0
    X = pd.DataFrame({"heat": y * 9.0, "handler": np.where(y, "user1@example.com", "-"), "paid": y * 4321.0})
    problem = Problem(X, y, ignore=["handler", "paid"])
    page = boxopt.report(problem, boxopt.solve(problem, 1))
    assert all(f"{name}&#39; may give the label away" in page for name in X)
    assert not addresses(page)
    assert "at least 4321" not in page


def test_an_earlier_model_that_is_saved_again_loses_its_unused_levels():
    document = json.loads((CASE.parents[1] / "model-v2.json").read_text())
    document["features"].append({"name": "contact", "kind": "category", "levels": ["user1@example.com"]})
    Boxes.from_dict(document).save("out/m.json")
    export_all()
    assert addresses() == set()


def test_a_loaded_model_works_with_its_problem():
    shutil.copy(CASE, "t.csv")
    table = boxopt.read_table("t.csv")
    problem = Problem(table.X, table.y, condition_types="all")
    model = problem.make_boxes([[LevelSet("contact", ("user3@example.com",), negated=True)]])
    model.save("m.json")
    loaded = Boxes.load("m.json")
    assert problem.box_counts(loaded) == problem.box_counts(model)
    assert boxopt.evaluate(loaded, table.X, table.y) == boxopt.evaluate(model, table.X, table.y)
    keeping = Problem(table.X, table.y, keep=loaded)
    assert (keeping.keep, keeping.broken_requirements(loaded)) == (model, [])
    assert boxopt.solve(problem, 1, warm_start=loaded).loss <= problem.score(loaded).loss


def test_a_plot_takes_the_levels_that_a_saved_model_lacks_from_the_table():
    X = pd.DataFrame({"team": ["north", "south", "west", None] * 5})
    Problem(X, [1, 0, 0, 0] * 5).make_boxes([[LevelSet("team", ("north",))]]).save("m.json")
    labels = boxopt.plot(Boxes.load("m.json"), X).axes[0].get_xticklabels(minor=True)
    assert [text.get_text() for text in labels] == ["north", "south", "west", "missing"]
    X.assign(n=range(20)).to_csv("t.csv", index=False)
    assert main(["plot", "m.json", "t.csv", "--out", "p.svg"]) == 0
    assert "west" in Path("p.svg").read_text(encoding="utf-8")
