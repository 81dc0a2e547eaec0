"""The README's and the manual's examples run, and their links lead somewhere."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.manual import DOCS, run_page

README = DOCS.parent / "README.md"


def test_the_readmes_walk_through(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    walk_through = re.findall(r"```sh\n(.*?)```", README.read_text(encoding="utf-8"), flags=re.DOTALL)[2]
    for line in walk_through.splitlines():
        program, *arguments = shlex.split(line)
        hurry = ["--time-limit", "2"] if arguments[0] == "fit" else []
        module = ["-m", "boxopt"] if program == "boxopt" else []
        subprocess.run([sys.executable, *module, *arguments, *hurry], check=True, capture_output=True)
    assert {"model.json", "report.html", "rules.png", "flagged.csv"} <= {
        path.name for path in tmp_path.iterdir()
    }
    assert run_page("../README.md")["result"].status == "optimal"


def test_the_methods_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page("method.md")["result"].score.precision >= 0.9


@pytest.mark.parametrize("page", [README, *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
