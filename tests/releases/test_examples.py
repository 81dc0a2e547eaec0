"""The examples in each release's user docs still run. What they print may differ."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boxopt
from tests.releases.freeze import SAMPLES
from tests.support.manual import ROOT, run_command
from tests.support.solvers import need

# Its commands need data that is not in the repository.
LEFT_OUT = {"benchmarks.md"}
PAGES = {
    f"{path.parent.name}/{page}": examples
    for path in sorted(SAMPLES.glob("*/examples.json"))
    for page, examples in json.loads(path.read_text(encoding="utf-8")).items()
    if page not in LEFT_OUT and any(language in ("python", "sh") for language, _ in examples)
}
# The changelog's upgrade steps, as a user would apply them to these examples.
UPGRADES = {
    'export(boxes, "sql")': 'export(boxes, "sql", dialect="sqlite")',
    "--format sql": "--format sql --dialect sqlite",
}
SHORT_RUNS = {
    "fit": "--time-limit 1",
    "solve": "--time-limit 1",
    "compare": "data.csv --boxes 1 --warm-start fast",
    # A page uses its fourth model, so no clock may cut it short.
    "tradeoff": "--boxes 1 --time-limit 600",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The files that the pages take for granted."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(120), "heat": rng.integers(0, 12, 120), "site": ["a", "b"] * 60})
    table["state"] = np.where(rng.random(120) < (table["heat"] / 12) ** 2, "fault", "ok")
    for name in ("data", "new", "readings", "new-readings", "faults"):
        table.to_csv(f"{name}.csv", index=False)
    problem = boxopt.Problem(table[["heat", "site"]], table["state"])
    problem.make_boxes([[boxopt.Interval(0, lower=8)]]).save("model.json")
    for name in ("formulations", "solvers"):
        shutil.copytree(ROOT / name, name)


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.slow
def test_a_pages_examples_run(page):
    for _, code in PAGES[page]:
        if file := re.match(r"# (\w+\.(py|toml))\n", code):
            Path(file[1]).write_text(code, encoding="utf-8")
    namespace, optional = {"__name__": "manual"}, []
    for language, code in PAGES[page]:
        for before, after in UPGRADES.items():
            code = code.replace(before, after)
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
        for line in code.splitlines() if language == "sh" else ():
            if solver := re.search("cbc|gurobi", line):
                optional.append((solver[0], line))
            elif "pip install" not in line:
                run_command(line, SHORT_RUNS)
    # These come last, so that a solver that is not installed skips nothing else.
    for solver, line in optional:
        need(solver)
        run_command(line, SHORT_RUNS)
