"""The README's and the manual's examples run, and their links lead somewhere."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boxopt
from tests.support.manual import DOCS, MAIN_JOB, ROOT, blocks, commands, run_command, run_page, save_files
from tests.support.solvers import need

README = "../README.md"
PAGES = [
    os.path.relpath(path, DOCS)
    for pattern in ("README.md", "docs/*.md", "[!.]*/README.md")
    for path in sorted(ROOT.glob(pattern))
]
# The pages with a test of their own. Every other page, new ones too, gets `test_a_pages_examples`.
OWN_TESTS = {
    README: "test_manual.py",
    "compare.md": "test_manual.py",
    "custom-formulations.md": "test_manual.py",
    "benchmarks.md": "test_benchmarks.py",
    "experiments.md": "test_experiment.py",
    "studies.md": "test_studies.py",
}
SOLVERS = {"solvers.md": ["cbc", "gurobi"], "../solvers/README.md": ["scip"]}
SHORT_RUNS = {
    "fit": "--time-limit 1",
    "solve": "--time-limit 1",
    "compare": "--boxes 1 --warm-start fast",
    # A page uses its fourth model, so no clock may cut it short.
    "tradeoff": "--boxes 1 --time-limit 600",
}
INSTALL = "python3 -m venv .venv && .venv/bin/pip install -q "


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The files that the pages take for granted."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(120), "heat": rng.integers(0, 12, 120), "site": ["a", "b"] * 60})
    table["state"] = np.where(rng.random(120) < (table["heat"] / 12) ** 2, "fault", "ok")
    for name in ("data", "new", "readings", "new-readings"):
        table.to_csv(f"{name}.csv", index=False)
    problem = boxopt.Problem(table[["heat", "site"]], table["state"])
    problem.make_boxes([[boxopt.Interval(0, lower=8)]]).save("model.json")
    for name in ("formulations", "solvers"):
        shutil.copytree(ROOT / name, name)


def assert_outputs_exist(page):
    for name in re.findall(r"--(?:out|out-dir|report|plot|csv) (\S+)", " ".join(commands(page))):
        assert Path(name).stat().st_size


@pytest.mark.parametrize("page", [page for page in PAGES if page not in OWN_TESTS and blocks(page)])
@pytest.mark.slow
def test_a_pages_examples(page):
    for solver in SOLVERS.get(page, []):
        need(solver)
    save_files(page)
    for line in commands(page):
        # A custom formulation gives no model until it is built, so it gets all its time.
        run_command(line, None if "--formulation" in line else SHORT_RUNS)
    assert_outputs_exist(page)
    run_page(page)


@pytest.mark.slow
def test_the_readmes_walk_through():
    for line in commands(README):
        if not line.startswith(INSTALL):
            run_command(line, SHORT_RUNS)
    assert_outputs_exist(README)
    assert run_page(README)["result"].status == "optimal"


def test_the_readmes_install_commands_are_those_that_are_tested():
    """test_install.py installs the package and runs the first, and .ci/run runs the second."""
    main_job, tests = (line for line in commands(README) if line.startswith(INSTALL))
    assert f"{main_job} --json" == f"{INSTALL}. && .venv/bin/python -m boxopt {' '.join(MAIN_JOB)}"
    assert "-m pytest" in tests
    assert "'-m pytest' README.md" in (ROOT / ".ci" / "run").read_text(encoding="utf-8")


@pytest.mark.slow
def test_comparing():
    need("cbc")
    for line in commands("compare.md"):
        run_command(f"{line} data.csv", SHORT_RUNS)
    assert len(pd.read_csv("rows.csv")) == 3 + 4
    assert_outputs_exist("compare.md")
    assert run_page("compare.md")["best_rules"].n_boxes == 1


@pytest.mark.slow
def test_the_tutorial_and_its_command(capfd):
    run_page("custom-formulations.md")["table"].to_csv("faults.csv", index=False)
    capfd.readouterr()
    (line,) = commands("custom-formulations.md")
    run_command(f"{line} --json")
    assert json.loads(capfd.readouterr().out)["training"]["recall"] == pytest.approx(1)


@pytest.mark.parametrize("page", PAGES)
def test_no_example_escapes_the_tests(page):
    examples = [block for block in blocks(page) if block.language != "text"]
    assert {block.language for block in examples} <= {"python", "sh", "toml"}
    for block in examples:
        if block.language == "toml":
            file = re.match(r"# (\w+\.toml)\n", block.code)
            assert file, "a TOML block begins with its file's name"
            assert any(file[1] in other.code for other in examples if other != block), "nothing uses it"
    prose = re.sub(r"```.*?```", "", (DOCS / page).read_text(encoding="utf-8"), flags=re.DOTALL)
    assert not re.findall(r"(?m)^ {4,}(?:boxopt|python|import|from) .*", prose), "put it in a fenced block"
    if examples and page in OWN_TESTS:
        (test_file,) = (ROOT / "tests").rglob(OWN_TESTS[page])
        assert f'"{page}"' in test_file.read_text(encoding="utf-8")


def test_every_page_is_listed_in_the_readme_and_in_the_index():
    readme, index = ((DOCS / page).read_text(encoding="utf-8") for page in (README, "index.md"))
    assert [page.name for page in DOCS.glob("*.md") if f"](docs/{page.name}" not in readme] == []
    assert [page for page in PAGES if f"]({page}) |" not in index] == ["index.md"]


@pytest.mark.parametrize("name", [*PAGES, "../CONTRIBUTING.md"])
def test_links_lead_to_a_file_and_a_heading(name):
    page = DOCS / name
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.is_file(), f"{path} is not a file, and the site cannot link to a folder"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
