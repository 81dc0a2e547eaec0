"""The small version of each study runs, and the whole one can be planned."""

import os
from pathlib import Path

import pandas as pd
import pytest

from boxopt.cli import main
from boxopt.experiments.datasets import load_dataset
from boxopt.experiments.spec import read_spec
from tests.support.manual import ROOT
from tests.support.optional import skip_if_absent
from tests.support.plans import experiment_of

FOLDER = ROOT / "experiments"
# No package has the tables of real.toml, so not even its small version can run here.
SECTIONS = {
    "gaps": ["Solving", "Number of boxes"],
    "paper": ["AUH"],
    "peers": ["Held-out accuracy"],
    "warm_start": ["Solving", "Starts"],
}


def need_data(spec):
    with skip_if_absent():
        for entry in spec.blocks[0].axes["data"]:
            load_dataset(entry, [FOLDER], lambda _: None)


@pytest.mark.parametrize("study", SECTIONS)
@pytest.mark.slow
def test_the_small_version_runs_and_the_whole_one_is_sound(study, tmp_path):
    file = FOLDER / f"{study}.toml"
    need_data(read_spec(file, small=True))
    assert main(["experiment", str(file), "--small", "--jobs", "1", "--out", str(tmp_path)]) == 0
    runs, report = (
        pd.read_csv(tmp_path / "runs.csv"),
        Path(tmp_path / "report.md").read_text(encoding="utf-8"),
    )
    done = runs[runs.outcome == "done"]
    if os.environ.get("BOXOPT_REQUIRE_SOLVERS"):
        assert set(done.method) == set(runs.method)
        assert set(done.solver.dropna()) == set(runs.solver.dropna())
    # A margin makes another objective.
    for _, same in done[(done.status == "optimal") & done.custom_objective.ne(True)].groupby(
        ["data", "negative_weight", "max_boxes", "fold"], dropna=False
    ):
        assert same.loss.max() - same.loss.min() < 1e-5
    assert all(f"## {section}" in report for section in SECTIONS[study])
    if study != "warm_start":
        assert len(experiment_of(file).plan.jobs) > len(runs)
