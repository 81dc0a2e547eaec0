"""`solve` and `fast` from the command line."""

import io
import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boxopt
from boxopt.cli import COMMANDS, main
from boxopt.testing import brute_force
from tests.support.tables import MACHINES as TABLE

BOXOPT = [sys.executable, "-m", "boxopt"]
QUICK = ["--solver", "highs", "--boxes", "1", "--warm-start", "fast", "--threads", "1"]


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not strict JSON"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    TABLE.to_csv("data.csv", index=False)


@pytest.fixture
def cli(capfd):
    return lambda *arguments: Run(main([str(argument) for argument in arguments]), *capfd.readouterr())


def optimal_loss(**settings):
    problem = boxopt.Problem(TABLE.iloc[:, :2], TABLE["state"], **settings)
    return problem.score(brute_force(problem, 1)).loss


@pytest.mark.slow
def test_with_no_data_it_solves_the_example_and_says_so(cli):
    run = cli("solve", "--solver", "highs", "--boxes", 1, "--threads", 1)
    assert run.code == 0
    assert re.search("Data .*wine", run.out)
    assert re.search(r"Box 1: .*Fast Boxes.*Polished start.*HiGHS.*Proved optimal", run.out, re.DOTALL)
    assert "best loss" in run.err
    assert "best loss" not in run.out


def test_the_report_names_the_target_and_prints_the_saved_model(cli):
    run = cli("solve", "data.csv", *QUICK, "--out", "model.json")
    assert re.search(r"Target +state\nPositive +fault \(4 of 12 rows", run.out)
    assert str(boxopt.Boxes.load("model.json")) in run.out


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ([], {}),
        (["--positive", "ok"], {"positive": "ok"}),
        (["--negative-weight", 2, "--box-cost", 0.25], {"negative_weight": 2, "box_cost": 0.25}),
        (["--condition-cost", "auto", "--formulation", "paper"], {"condition_cost": "auto"}),
        (["--min-recall", 1], {"min_recall": 1}),
        (["--min-precision", 0.9], {"min_precision": 0.9}),
        (["--min-precision", "90%"], {"min_precision": 0.9}),
        (["--min-recall", "100%", "--gap", "0%"], {"min_recall": 1}),
        (["--max-flagged", "25%"], {"max_flagged": 3}),
        (["--max-flagged", 0.25], {"max_flagged": 3}),
        (["--max-flagged", 1], {"max_flagged": 1}),
        (["--max-flagged", "100%"], {}),
        (["--max-false-alarms", 0], {"max_false_alarms": 0}),
        (["--max-conditions", 0], {"max_conditions": 0}),
        (
            ["--only-below", "Torque [Nm]", "--only-above", "Größe"],
            {"only_below": "Torque [Nm]", "only_above": "Größe"},
        ),
    ],
)
def test_options_reach_the_problem(cli, options, settings):
    answer = cli("solve", "data.csv", *QUICK, "--json", *options).json
    assert answer["status"] == "optimal"
    assert answer["loss"] == pytest.approx(optimal_loss(**settings))


def test_columns_can_be_chosen_dropped_and_used_as_weights(cli):
    TABLE.assign(rows=2, leak=TABLE["state"] == "ok").to_csv("wide.csv", index=False)
    run = cli(
        "solve", "wide.csv", *QUICK, "--target", "state", "--drop", "leak", "--weight", "rows", "--json"
    )
    assert run.json["loss"] == pytest.approx(2 * optimal_loss())
    assert "8 of 24 by weight" in run.err


def test_fast_prints_the_same_keys_and_claims_no_proof(cli):
    exact, fast = cli("solve", "data.csv", *QUICK, "--json"), cli("fast", "data.csv", "--boxes", 1, "--json")
    promised = "status objective bound loss gap n_boxes n_conditions solver seconds solver_seconds fast_boxes"
    assert set(fast.json) == set(exact.json) >= set(promised.split())
    assert (fast.code, fast.json["status"], fast.json["bound"], fast.json["gap"]) == (
        0,
        "feasible",
        None,
        None,
    )
    assert fast.json["loss"] == fast.json["fast_boxes"]["loss"] == exact.json["fast_boxes"]["loss"]
    assert "Not proved optimal: Fast Boxes is a heuristic" in cli("fast", "data.csv").out


def test_standard_input_is_read(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("data.csv").read_bytes()), "utf-8"))
    assert cli("solve", "-", *QUICK, "--json").json["loss"] == pytest.approx(optimal_loss())


@pytest.mark.slow
def test_impossible_requirements_exit_1_and_leave_the_old_model(cli):
    Path("model.json").write_text("old")
    command = ["solve", "data.csv", *QUICK, "--min-recall", 1, "--min-precision", 1, "--out", "model.json"]
    run, as_json = cli(*command), cli(*command, "--json")
    assert (run.code, as_json.code) == (1, 1)
    assert "Proved infeasible" in run.out
    assert (as_json.json["status"], as_json.json["loss"]) == ("infeasible", None)
    assert Path("model.json").read_text() == "old"


def test_the_empty_model_is_explained(cli):
    run = cli("solve", "data.csv", *QUICK, "--box-cost", 100)
    assert run.code == 0
    assert "The model is empty" in run.out
    assert "Try a lower --box-cost" in run.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("slove", "slove"),
        ("solve data.csv --boxs 2", "--boxes"),
        ("solve data.csv --boxes", "--boxes"),
        ("solve data.csv --boxes 0", "--boxes"),
        ("solve data.csv --boxes 1.5", "--boxes"),
        ("solve absent.csv --box-cost -1", "--box-cost"),
        ("solve data.csv --condition-cost nan", "--condition-cost"),
        ("solve data.csv --negative-weight 0", "--negative-weight"),
        ("solve data.csv --min-recall 90", "from 0 to 1"),
        ("solve data.csv --min-recall 101%", "--min-recall"),
        ("solve data.csv --min-precision nan", "--min-precision"),
        ("solve data.csv --gap %", "--gap"),
        ("solve data.csv --gap 1e999999999%", "--gap"),
        ("solve data.csv --max-flagged 120%", "--max-flagged"),
        ("solve data.csv --max-flagged 1.5", "--max-flagged"),
        ("solve data.csv --time-limit soon", "--time-limit"),
        ("solve data.csv --warm-start hot", "polished, fast or none"),
        ("solve data.csv --seed -1", "--seed"),
        ("solve data.csv --solver nonesuch --json", "nonesuch"),
        ("solve data.csv --formulation nonesuch --json", "nonesuch"),
        ("solve data.csv --encoding klingon", "klingon"),
        ("solve data.csv --only-above speed", "speed"),
        ("solve data.csv --target speed", "speed"),
        ("solve data.csv --positive broken", "broken"),
        ("solve absent\x1b.csv", "absent\\x1b.csv"),
        ("solve empty.csv", "empty.csv"),
        ("solve one-class.csv", "one class"),
        ("fast absent.csv", "absent.csv"),
        ("fast data.csv --min-recall 1", "--min-recall"),
    ],
)
def test_bad_input_gets_one_line_and_damages_nothing(cli, arguments, cause):
    Path("model.json").write_text("old")
    Path("empty.csv").touch()
    TABLE.assign(state="ok").to_csv("one-class.csv", index=False)
    command, *rest = arguments.split(" ")
    run = cli(command, "--out", "model.json", *rest)
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1)
    assert cause in run.err
    assert Path("model.json").read_text() == "old"


@pytest.mark.parametrize("command", ["solve", "fast"])
@pytest.mark.parametrize("out", ["data.csv", "./link.csv", "absent/model.json", ".", "", "-", "x" * 300])
def test_a_bad_destination_is_refused_before_any_work(cli, command, out):
    Path("link.csv").symlink_to("data.csv")
    before = Path("data.csv").read_bytes()
    run = cli(command, "data.csv", "--out", out)
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1)
    assert Path("data.csv").read_bytes() == before


def test_the_rules_are_printed_even_if_saving_fails(cli, monkeypatch):
    def fail(*_):
        raise boxopt.InputError("the disk is full")

    monkeypatch.setattr(boxopt.Boxes, "save", fail)
    run = cli("solve", "data.csv", *QUICK, "--out", "model.json")
    assert run.code == 2
    assert "Box 1:" in run.out
    assert run.err.endswith("Error: the disk is full\n")


def test_version_and_help(cli):
    assert cli("--version") == Run(0, f"boxopt {boxopt.__version__}\n", "")
    assert all(command.__name__ in cli().out for command in COMMANDS)


def test_help_lists_options_by_purpose_with_the_commonest_first(cli):
    sections = re.split(r"(?m)^\w[\w ]*:\n", cli("fit", "--help").out)[1:]
    options = [re.findall(r"(?m)^  (--[a-z-]+)", section) for section in sections]
    assert options[0][0] == "--target"
    assert any({"--min-recall", "--max-flagged"} <= set(each) and "--solver" not in each for each in options)


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from boxopt.cli import main; main(['-h']); main(['solve', '-h']); print(*sys.modules)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"numpy", "pandas", "numba", "pyomo", "sklearn", "rich"} & set(
        printed.splitlines()[-1].split()
    )


@pytest.mark.parametrize(("encoding", "name"), [("ascii", r"Gr\xf6\xdfe"), ("cp1252", "Größe")])
def test_a_narrow_encoding_keeps_the_rule_readable(monkeypatch, encoding, name):
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, encoding))
    assert main(["solve", "data.csv", *QUICK, "--drop", "Torque [Nm]"]) == 0
    assert f"<= {name} <=" in written.getvalue().decode(encoding)


@pytest.mark.slow
def test_closed_pipes_lose_no_model():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [*BOXOPT, "fast", "data.csv", "--out", "model.json"], stdout=writing, stderr=writing
    )
    os.close(writing)
    assert done.returncode == 0
    assert boxopt.Boxes.load("model.json").labels.positive == "fault"


@pytest.mark.parametrize("arguments", [["--version"], ["fit", "--help"]])
def test_help_into_a_closed_pipe_is_no_error(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*BOXOPT, *arguments], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.skipif(os.name != "posix", reason="names standard output as a file")
def test_no_output_replaces_the_log_that_is_being_added_to():
    Path("rules.txt").write_text("x >= 1")
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        done = subprocess.run([*BOXOPT, "export", "rules.txt", "--out", "/dev/stdout"], stdout=log)
    assert (done.returncode, Path("log").read_text()) == (2, "earlier\n")


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to a process group")
@pytest.mark.slow
def test_ctrl_c_prints_and_saves_the_best_model():
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.random((300, 6))).add_prefix("x").assign(y=(random.random(300) < 0.3) * 1)
    noise.to_csv("noise.csv", index=False)
    options = [*QUICK, "--boxes", "3", "--time-limit", "120", "--out", "model.json", "--json"]
    with subprocess.Popen(
        [*BOXOPT, "solve", "noise.csv", *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        next(line for line in process.stderr if re.search(r"best loss \d", line))
        os.killpg(process.pid, signal.SIGINT)
        out, err = process.communicate()
    answer = json.loads(out)
    assert (process.returncode, answer["status"]) == (0, "feasible")
    assert answer["solver_report"]["stopped_by"] == "interrupt"
    assert boxopt.Boxes.load("model.json").rules() == answer["rules"]
    assert "Traceback" not in err
