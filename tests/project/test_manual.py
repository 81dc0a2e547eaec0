"""The README's and the manual's examples run, and their links lead somewhere."""

import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.support.manual import DOCS, INSTALL, MAIN_JOB, ROOT, blocks, commands, run_page
from tests.support.solvers import need

README = "../README.md"
PAGES = [
    os.path.relpath(path, DOCS)
    for pattern in ("README.md", "docs/*.md", "[!.]*/README.md")
    for path in sorted(ROOT.glob(pattern))
]
# The commands in figures.md take minutes and need data, so test_benchmarks.py and test_studies.py run them.
RUNNABLE = [page for page in PAGES if blocks(page) and page != "figures.md"]
SHORT_RUNS = {"tradeoff": "--time-limit 2", "alternatives": "--time-limit 2", "solve": "--boxes 1"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A reader's folder, with the examples of a clone and a table for them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"heat": rng.integers(0, 12, 120), "site": ["a", "b"] * 60})
    table["state"] = np.where(rng.random(120) < (table["heat"] / 12) ** 2, "fault", "ok")
    table.to_csv("data.csv", index=False)
    for name in ("formulations", "solvers"):
        shutil.copytree(ROOT / name, name)


@pytest.mark.parametrize("page", RUNNABLE)
@pytest.mark.slow
def test_a_pages_examples(page, folder):
    if page == "../solvers/README.md":
        need("scip")
    run_page(page, SHORT_RUNS)


def test_the_readmes_install_commands_are_those_that_are_tested():
    """test_install.py installs the package and runs the first, and .ci/run runs the second."""
    main_job, tests = (line for line in commands(README) if line.startswith(INSTALL))
    assert f"{main_job} --json" == f"{INSTALL}. && .venv/bin/python -m boxopt {' '.join(MAIN_JOB)}"
    assert "-m pytest" in tests
    assert "'-m pytest' README.md" in (ROOT / ".ci" / "run").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES)
def test_no_example_escapes_the_tests(page):
    assert {block.language for block in blocks(page)} <= {"python", "sh", "toml", "text"}
    prose = re.sub(r"```.*?```", "", (DOCS / page).read_text(encoding="utf-8"), flags=re.DOTALL)
    assert not re.findall(r"(?m)^ {4,}(?:boxopt|python|import|from) .*", prose), "put it in a fenced block"


@pytest.mark.parametrize("name", [*PAGES, "../CHANGELOG.md", "../CONTRIBUTING.md"])
def test_links_lead_to_a_file_and_a_heading(name):
    page = DOCS / name
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.is_file(), f"{path} is not a file, and the site cannot link to a folder"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
