"""`boxopt experiment` from end to end: killed and resumed, and on a cluster that shares no files with it."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import psutil
import pytest

from tests.support.cluster import Cluster
from tests.support.doubles import TIMEOUT, is_running, until

pytestmark = pytest.mark.slow

N_RUNS = 8
SPEC = """
title = "Two boxes at most"
data = ["claims.csv"]
time_limit = 600

[[runs]]
method = "exact"
solver = "highs"
formulation = "logged.py:Logged"
warm_start = "none"
threads = 1
boxes = [1, 2]
negative_weight = [0.5, 1]
folds = 2
"""
# Each run writes a line to the log as it begins. The fourth waits there for as long as `hold` exists.
FORMULATION = """
import os, time
from contextlib import suppress
from pathlib import Path
from boxopt.formulations import Ladder

class Logged(Ladder):
    def build(self, problem, n_boxes):
        model = super().build(problem, n_boxes)
        control = Path({control!r})
        with (control / "log").open("a") as log:
            print(os.getpid(), file=log)
        if len((control / "log").read_text().split()) >= 4:
            with suppress(FileExistsError):
                (control / "held").symlink_to(str(os.getpid()))
                while (control / "hold").exists():
                    time.sleep(0.02)
        return model
"""


class Study:
    """A folder with a spec, its data and its custom formulation."""

    def __init__(self, folder):
        self.folder = folder
        self.inputs = [folder / "claims.csv", folder / "logged.py"]

    def lay_out(self):
        amount, age = np.random.default_rng(0).integers(0, 6, (2, 60))
        fraud = ((amount > 3) & (age < 3)) | (np.arange(60) % 17 == 0)
        pd.DataFrame({"amount": amount, "age": age, "fraud": fraud * 1}).to_csv(self.inputs[0], index=False)
        self.inputs[1].write_text(FORMULATION.format(control=str(self.folder)))
        (self.folder / "spec.toml").write_text(SPEC)
        (self.folder / "log").write_text("")
        for name in ("hold", "held"):
            (self.folder / name).unlink(missing_ok=True)

    @contextmanager
    def started(self, out, *options):
        with subprocess.Popen(
            [sys.executable, "-m", "boxopt", "experiment", "spec.toml", "--json", "--out", out, *options],
            cwd=self.folder,
            env={**os.environ, "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def begun(self):
        """The process of each run that has begun."""
        return [int(line) for line in (self.folder / "log").read_text().split()]

    def held_run(self):
        until((self.folder / "held").is_symlink)
        return psutil.Process(int((self.folder / "held").readlink().name))

    def files(self, out):
        return {file.name: file.read_bytes() for file in (self.folder / out / "runs").glob("[!.]*.json")}

    def findings(self, out):
        return {name: timeless(json.loads(content)) for name, content in self.files(out).items()}


def finish(process):
    output, errors = process.communicate(timeout=2 * TIMEOUT)
    assert process.returncode == 0, output + errors
    return json.loads(output)


def timeless(value):
    if isinstance(value, list):
        return [timeless(each) for each in value]
    if not isinstance(value, dict):
        return value
    varying = ("seconds", "finished", "environment", "trajectory")
    return {key: timeless(each) for key, each in value.items() if not key.endswith(varying)}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("study"))
    study.lay_out()
    with study.started("undisturbed", "--jobs", "2") as process:
        assert finish(process)["done"] == N_RUNS
    assert {record["solve"]["status"] for record in study.findings("undisturbed").values()} == {"optimal"}
    return study


@pytest.fixture
def study(undisturbed):
    undisturbed.lay_out()
    return undisturbed


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def test_a_killed_experiment_resumes_with_nothing_lost_or_done_twice(study):
    (study.folder / "hold").touch()
    with study.started("killed", "--jobs", "1") as process:
        study.held_run()
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    until(lambda: not any(is_running(member.pid) for member in family))
    before = study.files("killed")
    assert len(before) == 3

    with study.started("killed", "--jobs", "1") as process:
        assert finish(process)["to_do"] == N_RUNS - 3
    assert before.items() <= study.files("killed").items()
    assert len(study.begun()) == N_RUNS + 1
    assert study.findings("killed") == study.findings("undisturbed")


def test_a_cluster_without_the_files_gives_the_same_records(study, cluster):
    cluster.scale(0)
    with study.started("cluster", "--scheduler", cluster.address) as process:
        assert any("has no workers" in line for line in process.stderr)
        for file in study.inputs:
            file.unlink()
        (study.folder / "hold").touch()
        cluster.scale(2)
        # While one worker is held, the other must do the rest.
        until(lambda: len(study.begun()) == N_RUNS)
        (study.folder / "hold").unlink()
        finish(process)
    assert len(set(study.begun())) == 2
    assert study.findings("cluster") == study.findings("undisturbed")


def test_a_worker_killed_in_a_run_loses_nothing(study, cluster):
    cluster.scale(2)
    (study.folder / "hold").touch()
    with study.started("worker_lost", "--scheduler", cluster.address) as process:
        run = study.held_run()
        run.parent().parent().kill()
        finish(process)
    assert len(cluster.workers) == 1
    until(lambda: not is_running(run.pid))
    # Dask also repeats any run whose result the lost worker still held.
    assert len(study.begun()) > N_RUNS
    assert study.findings("worker_lost") == study.findings("undisturbed")
