"""Every benchmark script runs, on a small table."""

import importlib.util
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support.manual import ROOT, commands

EXPERIMENTS = ROOT / "experiments"


def run(script, *arguments, exit_code=0):
    command = [sys.executable, EXPERIMENTS / script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, encoding="utf-8", check=False)
    assert done.returncode == exit_code, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


@pytest.fixture
def data_dir(tmp_path):
    """Positives from 20 up, but for one negative among them."""
    x = np.arange(30)
    pd.DataFrame({"x": x, "label": ((x >= 20) & (x != 25)).astype(int)}).to_csv(
        tmp_path / "line.csv", index=False
    )
    return tmp_path


@pytest.mark.parametrize("line", commands("figures.md"))
def test_a_command_for_a_figure_names_a_file_and_options_that_exist(line):
    file, *arguments = line.removeprefix("boxopt experiment ").removeprefix("python ").split()
    source = (ROOT / file).read_text(encoding="utf-8")
    if file.endswith(".py"):
        assert [word for word in arguments if word.startswith("--") and f'"{word}"' not in source] == []


@pytest.mark.slow
def test_proofs_runs_each_method_once_and_checks_the_reference(data_dir):
    log, reference = data_dir / "log.jsonl", data_dir / "known.csv"
    reference.write_text("dataset,boxes,loss,proved\nline,1,0.1,yes\n")
    arguments = ["--data-dir", data_dir, "--log", log, "--sets", "line", "absent", "--boxes", 1]
    assert "skipped absent" in run("proofs.py", *arguments)
    assert "3 of 3 runs contradict the reference" in run("proofs.py", *arguments, "--reference", reference)
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(record["method"], record["status"], record["loss"]) for record in records] == [
        (method, "optimal", pytest.approx(9 / 21)) for method in ("native", "ladder", "paper")
    ]


@pytest.mark.slow
def test_many_levels():
    printed = run("many_levels.py", "--rows", 3000, "--columns", 2)
    assert "Box 1: x ≥ " in printed
    assert "peak memory" in printed


@pytest.mark.slow
def test_tall_table():
    printed = run("tall_table.py", "--rows", 5000, "--positive-share", 0.03, "--boxes", 3, "--time-limit", 2)
    assert "planted: 3 boxes, 18 conditions" in printed
    assert "found: " in printed


@pytest.mark.slow
def test_reading_speed():
    printed = run("reading_speed.py", "--rows", 3000, "--repeats", 1)
    assert "times pandas.read_csv" in printed
    assert "predict on 3,000 rows" in printed


@pytest.mark.slow
def test_fast_boxes_speed_misses_its_memory_target_on_a_tiny_table():
    """The interpreter alone takes far more than three times this table's 1.2 MB."""
    assert "5,000 rows" in run("fast_boxes_speed.py", "--rows", 5000, "--positives", 0.1, exit_code=1)


@pytest.mark.parametrize(
    ("seconds", "memory", "seconds_for_a_tenth", "exit_code"),
    [(10, 2, 1, 0), (30, 2, 3, 1), (10, 4, 1, 1), (10, 2, 0.5, 1)],
    ids=["all met", "slow", "large", "superlinear"],
)
def test_fast_boxes_speed_fails_only_if_a_target_is_missed(
    seconds, memory, seconds_for_a_tenth, exit_code, monkeypatch
):
    spec = importlib.util.spec_from_file_location("speed", EXPERIMENTS / "fast_boxes_speed.py")
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    times = {("fast", 1000): seconds, ("fast", 100): seconds_for_a_tenth, ("cart", 1000): 100}
    script.measure_alone = lambda method, n_rows, *_: script.Measurement(times[method, n_rows], memory, 1.0)
    monkeypatch.setattr(sys, "argv", ["fast_boxes_speed.py", "--rows", "1000"])
    assert script.main() == exit_code


@pytest.mark.slow
def test_short_rules(data_dir):
    run(
        "short_rules.py",
        "--data-dir",
        data_dir,
        "--sets",
        "line",
        "--conditions",
        1,
        3,
        "--out",
        data_dir / "o",
    )
    runs = pd.read_csv(data_dir / "o")
    assert (runs.status.tolist(), runs.loss.tolist()) == (["optimal"] * 2, pytest.approx([9 / 21, 0]))


@pytest.mark.slow
def test_our_side_of_the_comparison_with_peers(data_dir):
    run("short_rule_peers.py", "boxopt", "--data-dir", data_dir, "--sets", "line", "--log", data_dir / "log")
    assert pd.read_json(data_dir / "log", lines=True).loss.tolist() == pytest.approx([9 / 21, 0, 0, 0.18])


@pytest.mark.slow
def test_tiers(data_dir):
    (data_dir / "real").mkdir()
    x = np.arange(600) % 100
    pd.DataFrame({"x": x, "BAD": (x >= 90) * 1}).to_csv(data_dir / "real" / "hmeq.csv", index=False)
    assert "3 of 3 intervals agree" in run("tiers.py", "--data-dir", data_dir, "--sets", "hmeq")


@pytest.mark.slow
def test_fit_speed(data_dir):
    (data_dir / "real").mkdir()
    pd.read_csv(data_dir / "line.csv").rename(columns={"label": "BAD"}).to_csv(data_dir / "real" / "hmeq.csv")
    printed = run("fit_speed.py", "--data-dir", data_dir, "--sets", "hmeq", "--repeats", 1)
    assert "with 1 conditions" in printed and "times as long as boosting" in printed
