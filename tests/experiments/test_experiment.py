"""Running an experiment: its figures against oracles, its records, and what it does about failures."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import StratifiedKFold

import boxopt
from boxopt.cli import main
from boxopt.experiments import read_runs, records, run_experiment
from boxopt.experiments.report.runs import score_runs, tabulate
from boxopt.testing import brute_force
from tests.support.plans import experiment_of

SAMPLES = Path(__file__).parents[1] / "samples"
RNG = np.random.default_rng(4)
TABLE = pd.DataFrame({"a": RNG.integers(0, 5, 40), "b": RNG.integers(0, 4, 40), "w": RNG.integers(1, 4, 40)})
TABLE["fault"] = ((TABLE.a >= 3) ^ (RNG.random(40) < 0.2)).astype(int)
DATA = 'data = {source = "t.csv", weight = "w"}\n'
BROKEN = """
from boxopt.formulations import Ladder
class Broken(Ladder):
    def build(self, problem, n_boxes):
        raise KeyError("no such set")
"""
ABSENT = """
from boxopt.solvers import Availability
from boxopt.solvers.highs import Highs
class Absent(Highs):
    def availability(self):
        return Availability(installed=False, remedy="buy it")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)


def spec(text):
    Path("s.toml").write_text(DATA + text)
    return "s.toml"


def run_all(text):
    return [job.run() for job in experiment_of(spec(text)).plan.jobs]


def command(capsys, *arguments):
    code = main(["experiment", "s.toml", "--jobs", "1", *arguments])
    return code, *capsys.readouterr()


@pytest.mark.slow
def test_each_fold_is_learnt_from_its_own_rows_and_scored_on_the_rest():
    X, splits = TABLE[["a", "b"]], StratifiedKFold(3, shuffle=True, random_state=7)
    done = run_all('solver = "native"\nboxes = 2\nfolds = 3\nsplit_seed = 7\ncondition_cost = "auto"')
    for record, (train, test) in zip(done, splits.split(X, TABLE.fault), strict=True):
        problem = boxopt.Problem(
            X.iloc[train], TABLE.fault[train], "balanced", 0, "auto", sample_weight=TABLE.w[train]
        )
        assert record["loss"] == pytest.approx(problem.score(brute_force(problem, 2)).loss)
        flagged = boxopt.Boxes.from_dict(record["model"]).predict(X.iloc[test])
        counts = confusion_matrix(TABLE.fault[test], flagged, sample_weight=TABLE.w[test]).ravel().tolist()
        names = ("true_negatives", "false_positives", "false_negatives", "true_positives")
        assert [record["test"][name] for name in names] == counts


@pytest.mark.slow
def test_the_held_out_rows_change_nothing_that_is_learnt():
    text = 'method = ["fast", "sparse", "cart", "logistic", "svm", "prim"]\nfolds = 2\ninner_folds = 2'
    table = TABLE.assign(a=TABLE.a.where(TABLE.index % 7 > 0), b=TABLE.b.map("pqrs".__getitem__))
    _, test = next(StratifiedKFold(2, shuffle=True, random_state=0).split(table, table.fault))

    def first_folds():
        table.to_csv("t.csv", index=False)
        jobs = experiment_of(spec(text)).plan.jobs
        return [job.run() for job in jobs if job.settings["fold"] == 0]

    before = first_folds()
    table.loc[test, ["a", "b", "w"]] = [-900.5, "p", 50]
    for old, new in zip(before, first_folds(), strict=True):
        assert old["test"] != new["test"]
        assert all(old[name] == new[name] for name in ("loss", "training", "model", "n_conditions"))


@pytest.mark.slow
def test_no_method_beats_the_optimum_and_every_solver_shares_the_chosen_boxes():
    done = run_all(
        'method = ["exact", "polished", "fast"]\nsolver = ["native", "highs"]\nnegative_weight = 0.7'
    )
    native, highs, polished, fast = (record["loss"] for record in done)
    assert native == pytest.approx(highs)
    assert native - 1e-9 <= polished <= fast + 1e-9
    assert len({record["max_boxes"] for record in done}) == 1


def test_requirements_reach_the_solver_and_a_heuristic_says_when_it_breaks_them():
    exact, fast = run_all('method = ["exact", "fast"]\nboxes = 1\nmax_false_alarms = 0')
    assert (exact["training"]["false_positives"], exact["meets_requirements"]) == (0, True)
    assert fast["training"]["false_positives"] > 0
    assert fast["meets_requirements"] is False
    [impossible] = run_all("boxes = 1\nmax_false_alarms = 0\nmin_recall = 1")
    assert (impossible["outcome"], impossible["solve"]["status"]) == ("done", "infeasible")
    assert impossible["loss"] is impossible["training"] is None


def test_too_few_positives_for_the_folds_is_the_reason_of_a_failure():
    assert "30 folds need 30 rows of each class" in run_all('method = "cart"\nfolds = 30')[0]["reason"]


@pytest.mark.slow
def test_failed_and_skipped_runs_are_recorded_and_stop_no_other(capsys):
    Path("broken.py").write_text(BROKEN)
    Path("absent.py").write_text(ABSENT)
    spec(
        'boxes = 1\nwarm_start = "none"\n[[runs]]\nformulation = "broken.py:Broken"\n'
        '[[runs]]\nsolver = "absent.py:Absent"\n[[runs]]\nmethod = "fast"'
    )
    code, out, err = command(capsys)
    assert (code, "Traceback" in err) == (1, False)
    assert all(part in out for part in ("1 done, 1 failed, 1 skipped", "no such set", "buy it"))
    assert err.index("at most") < err.index("3 of 3")
    assert "no such set" in Path("results/s/report.md").read_text(encoding="utf-8")
    assert pd.read_csv("results/s/runs.csv").outcome.tolist() == ["failed", "skipped", "done"]
    assert json.loads(command(capsys, "--dry-run", "--json")[1])["to_do"] == 1
    assert json.loads(command(capsys, "--dry-run", "--json", "--retry-failed")[1])["to_do"] == 2


@pytest.mark.slow
def test_a_wider_grid_adds_only_its_new_runs_and_a_damaged_record_is_done_again():
    first = run_experiment(spec('method = "cart"\nseed = [0, 1]'), "out", jobs=1)
    kept, damaged = (Path(f"out/runs/{key}.json") for key in first.key)
    before, notes = kept.stat(), []
    damaged.write_text(damaged.read_text()[:100])
    second = run_experiment(spec('method = "cart"\nseed = [0, 1, 2]'), "out", jobs=1, on_note=notes.append)
    assert (kept.stat().st_ino, kept.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert second.outcome.tolist() == ["done"] * 3
    assert any("done again" in note for note in notes)
    assert sorted(read_runs("out").key) == sorted(second.key)


@pytest.mark.parametrize(
    "edit",
    [
        {"loss": "n/a"},
        {"loss": float("nan")},
        {"seconds": None},
        {"n_boxes": 1.5},
        {"key": "0" * 32},
        {"outcome": "failed"},
        {"outcome": []},
        {"training": {}},
        {"solve": {"status": "optimal"}},
        {"notes": "checked"},
        {"environment": {"cores": 2}},
    ],
    ids=json.dumps,
)
def test_a_record_that_was_edited_badly_is_never_reported(edit, capsys):
    [record] = run_all('method = "cart"')
    Path("results/s/runs").mkdir(parents=True)
    Path(f"results/s/runs/{record['key']}.json").write_text(json.dumps(record | edit))
    _, out, err = command(capsys, "--dry-run", "--json")
    assert (json.loads(out)["to_do"], "done again" in err) == (1, True)
    with pytest.raises(boxopt.InputError, match=record["key"]):
        read_runs("results/s")


def test_a_solvers_message_is_optional_in_a_record_but_must_be_text():
    [record] = run_all("boxes = 1")
    Path("out/runs").mkdir(parents=True)
    store, report = records.Store("out"), record["solve"]["solver_report"]
    for message in ({"message": "it stopped"}, {"message": None}, {}):
        report.pop("message")
        report.update(message)
        store.write(record)
        assert store.read(record["key"]) == record
    report["message"] = 3
    store.write(record)
    with pytest.raises(boxopt.InputError, match=r"damaged.*solver_report\.message"):
        read_runs("out")


@pytest.mark.parametrize(("time_limit", "to_do"), [(60, 0), (5, 1)])
def test_a_record_counts_only_with_the_settings_of_its_key(time_limit, to_do, capsys):
    [record] = run_all('method = "cart"')
    Path("results/s/runs").mkdir(parents=True)
    records.Store("results/s").write(record | {"settings": record["settings"] | {"time_limit": time_limit}})
    assert json.loads(command(capsys, "--dry-run", "--json")[1])["to_do"] == to_do


@pytest.mark.parametrize("options", ["--out t.csv --dry-run", "--out t.csv/below", "--out taken"])
def test_a_folder_that_cannot_take_the_results_is_refused_before_any_run(options, capsys):
    spec('method = "cart"')
    Path("taken/report.md").mkdir(parents=True)
    code, _, err = command(capsys, *options.split())
    assert (code, "cannot write" in err, Path("taken/runs").exists()) == (2, True, False)


def test_what_a_custom_file_prints_stays_out_of_the_json(capsys):
    Path("loud.py").write_text("from boxopt.formulations import Ladder\nprint('loading')")
    spec('formulation = "loud.py:Ladder"')
    _, out, err = command(capsys, "--json")
    assert (json.loads(out)["runs"], "loading" in err) == (1, True)


@pytest.mark.parametrize("setting", ["formulation", "solver", "extend"])
def test_a_dry_run_loads_no_custom_file(setting, capsys):
    Path("own.py").write_text("open('ran', 'w').close()")
    spec(f'{setting} = "own.py:Own"')
    assert (command(capsys, "--dry-run")[0], Path("ran").exists()) == (0, False)
    Path("own.py").write_text("def Own(:")
    code, _, err = command(capsys, "--dry-run")
    assert (code, "own.py, line 1" in err) == (2, True)


@pytest.mark.skipif(os.name == "nt", reason="the program is a shell script")
@pytest.mark.parametrize("solver", ["cbc", "ownsolver"])
def test_a_dry_run_starts_no_program(solver, capsys, monkeypatch):
    Path("bin").mkdir()
    Path("bin", solver).write_text(f"#!/bin/sh\n: > '{Path('ran').absolute()}'\n")
    Path("bin", solver).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    spec(f'solver = "{solver}"\noptions = {{ cuts = "off" }}')
    assert (command(capsys, "--dry-run")[0], Path("ran").exists()) == (0, False)


@pytest.mark.parametrize(
    "settings",
    ['solver = "nosuch"', 'solver = "highs"\noptions = { nosuch = 1 }', 'formulation = "nosuch.py:Own"'],
)
def test_a_dry_run_refuses_what_is_misspelt(settings, capsys):
    spec(settings)
    code, _, err = command(capsys, "--dry-run")
    assert (code, "nosuch" in err) == (2, True)


def test_a_dry_run_and_a_bad_spec_write_nothing(capsys):
    spec("boxes = [1, 2]\ntime_limit = 40")
    code, out, _ = command(capsys, "--dry-run", "--json")
    assert (code, json.loads(out)) == (0, {"runs": 2, "to_do": 2, "skipped_data": {}, "longest_seconds": 120})
    spec("boxs = 1")
    code, out, err = command(capsys)
    assert (code, out, err) == (2, "", "Error: s.toml: there is no key 'boxs'; the nearest is 'boxes'\n")
    assert not Path("results").exists()


def test_two_experiments_never_share_a_folder(capsys):
    with experiment_of(spec("")).store.locked():
        code, _, err = command(capsys)
    assert (code, "another experiment is running" in err) == (2, True)


def test_a_newer_record_is_refused_and_left_alone(capsys):
    [record] = run_all('method = "cart"')
    file = Path(f"results/s/runs/{record['key']}.json")
    file.parent.mkdir(parents=True)
    file.write_text(newer := json.dumps(record | {"version": records.VERSION + 1}))
    code, _, err = command(capsys)
    assert (code, "upgrade boxopt" in err, file.read_text()) == (2, True, newer)


@pytest.mark.parametrize("version", range(1, records.VERSION + 1))
@pytest.mark.slow
def test_the_records_of_every_version_open_whole_and_still_count_as_done(version, capsys):
    shutil.copytree(SAMPLES / f"experiment-v{version}", ".", dirs_exist_ok=True)
    saved = [json.loads(path.read_text()) for path in sorted(Path("results/s/runs").glob("*.json"))]
    runs = read_runs("results/s")
    assert runs.key.tolist() == [record["key"] for record in saved]
    assert runs.loss.dropna().tolist() == [record["loss"] for record in saved if record["outcome"] == "done"]
    assert set(runs.outcome) == {"done", "failed"}
    assert all(boxopt.Boxes.from_dict(record["model"]).n_boxes for record in saved if record["model"])
    assert json.loads(command(capsys, "--json")[1])["to_do"] == 0


SHORT = """
import pyomo.environ as pyo
def short(model, problem):
    model.short = pyo.Constraint(expr=model.conditions <= 0)
"""
LISTENS = """
from boxopt.solvers import Highs
class Listens(Highs):
    def run(self, task, monitor):
        assert not task.start_is_polished
        return super().run(task, monitor)
"""


@pytest.mark.slow
def test_each_run_is_scored_on_its_own_problem_and_with_the_same_settings():
    for name, text in {"short.py": SHORT, "listens.py": LISTENS, "my_start.txt": "a >= 2"}.items():
        Path(name).write_text(text)
    runs = run_experiment(
        spec("""boxes = 1
        [[runs]]
        solver = "listens.py:Listens"
        warm_start = ["polished", "my_start.txt"]
        [[runs]]
        formulation = { name = "paper", margin = 0.6 }
        [[runs]]
        solver = "native"
        extend = "short.py:short"
        [report]
        latex = true
        """),
        jobs=1,
    )
    assert runs.status.tolist() == ["optimal"] * 4
    assert runs.loss[0] == runs.loss[1] < runs.loss[2:].min()
    scored = score_runs(
        tabulate([json.loads(each.read_text()) for each in Path("results/s/runs").glob("*.json")])
    )
    assert (scored["problem"].nunique(), scored["distance"].max()) == (3, 0)
    latex = Path("results/s/tables.tex").read_text(encoding="utf-8")
    assert latex.count(r"\begin{tabular}") == Path("results/s/report.md").read_text("utf-8").count("\n|:--|")
    assert r"my\_start.txt" in latex


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('formulation = { name = "paper", margn = 1 }', "takes margin, not margn"),
        ("formulation = { margin = 1 }", "takes its arguments as"),
        ('warm_start = "absent.json"', "absent.json"),
        ('extend = "short"', "FILE.py:Name"),
    ],
)
def test_a_bad_formulation_or_start_is_refused_before_any_run(line, message):
    with pytest.raises(boxopt.InputError, match=message):
        experiment_of(spec(line))
