"""Reading a spec: its grid, the keys of its runs, and what it refuses."""

import pandas as pd
import pytest

from boxopt import InputError
from tests.support.plans import experiment_of

TABLE = pd.DataFrame({"x": [0.5 * i for i in range(12)], "kind": list("abc") * 4, "fault": [0] * 8 + [1] * 4})
MINE = "from boxopt.formulations import Ladder\nclass Mine(Ladder):\n    pass\n"


@pytest.fixture
def plan(tmp_path):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "mine.py").write_text(MINE)

    def make(text, *, data='data = "t.csv"\n', small=False, data_dir=None, encoding="utf-8", newline=None):
        (tmp_path / "spec.toml").write_text(data + text, encoding=encoding, newline=newline)
        return experiment_of(tmp_path / "spec.toml", data_dir, small=small).plan

    return make


def keys(plan):
    return [job.key for job in plan.jobs]


def chosen(plan, *names):
    return [tuple(job.settings.get(name) for name in names) for job in plan.jobs]


def test_the_default_formulation_is_that_of_solve(plan):
    assert chosen(plan('solver = "highs"'), "formulation") == [("auto",)]


def test_a_grid_is_every_combination_and_every_fold(plan):
    made = plan('boxes = [1, 2]\nsolver = ["highs", "cbc"]\nseed = [3, 4]\nfolds = 2')
    assert sorted(chosen(made, "boxes", "solver", "seed", "fold")) == [
        (k, solver, seed, fold)
        for k in (1, 2)
        for solver in ("cbc", "highs")
        for seed in (3, 4)
        for fold in (0, 1)
    ]
    assert len(set(keys(made))) == 16 == made.spec.blocks[0].count()


def test_an_axis_that_cannot_change_a_run_does_not_repeat_it(plan):
    made = plan(
        'method = ["exact", "fast", "cart"]\nsolver = ["native", "highs"]\nformulation = ["ladder", "paper"]'
    )
    assert chosen(made, "method", "solver", "formulation") == [
        ("exact", "native", None),
        ("exact", "highs", "ladder"),
        ("exact", "highs", "paper"),
        ("fast", None, None),
        ("cart", None, None),
    ]


def test_auto_is_native_unless_a_milp_is_called_for(plan):
    assert chosen(plan('formulation = ["ladder", "mine.py:Mine"]'), "solver") == [("native",), ("highs",)]


def test_blocks_override_the_top_and_small_overrides_both(plan):
    text = "boxes = 3\n[[runs]]\nfolds = 3\n[[runs]]\nboxes = 2\n[small]\nboxes = 1\nfolds = 2"
    assert chosen(plan(text), "boxes", "fold") == [(3, 0), (3, 1), (3, 2), (2, None)]
    assert chosen(plan(text, small=True), "boxes", "fold") == [(1, 0), (1, 1), (1, None)]


def test_a_key_ignores_spelling_and_how_the_data_was_saved(plan, tmp_path):
    TABLE.to_csv(tmp_path / "other.txt", index=False, sep=";", decimal=",", encoding="utf-16")
    spelt_out = 'method = "Exact"\nsolver = "native"\nnegative_weight = 1.0\nseed = 0\ntime_limit = 60'
    assert keys(plan(spelt_out, data='data = "other.txt"\n')) == keys(plan("negative_weight = 1"))


def test_a_key_changes_with_a_setting_a_cell_or_a_custom_file(plan, tmp_path):
    text = 'formulation = "mine.py:Mine"\n'
    seen = keys(plan(text)) + keys(plan(text + "seed = 1"))
    (tmp_path / "mine.py").write_text(MINE + "    margin = 0\n")
    seen += keys(plan(text))
    TABLE.replace({"x": {0.5: 0.25}}).to_csv(tmp_path / "t.csv", index=False)
    assert len({*seen, *keys(plan(text))}) == 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"], ids=["crlf", "cr"])
def test_a_spec_reads_alike_however_it_was_saved(plan, encoding, newline):
    text = 'title = "Größe der Störung"\nboxes = 2\n'
    made = plan(text, encoding=encoding, newline=newline)
    assert (made.spec.title, keys(made)) == ("Größe der Störung", keys(plan(text)))


def test_absent_data_is_skipped_with_a_reason_and_found_in_the_data_folder(plan, tmp_path):
    data = 'data = ["t.csv", "private.csv"]\n'
    assert "pass --data-dir" in plan("", data=data).skipped_data["private"]
    (tmp_path / "store").mkdir()
    TABLE[2:].to_csv(tmp_path / "store" / "private.csv", index=False)
    made = plan("", data=data, data_dir=tmp_path / "store")
    assert (made.skipped_data, [job.data.problem.n_rows for job in made.jobs]) == ({}, [12, 10])


def test_a_data_entry_takes_the_options_of_the_command_line(plan):
    [job] = plan("", data='data = {source = "t.csv", target = "kind", positive = "b", drop = "fault"}\n').jobs
    assert (job.data.problem.n_features, job.data.problem.y.tolist()) == (1, list(TABLE.kind == "b"))
    [job] = plan("", data='data = {source = "t.csv", target = "kind", positive = ["a", "b"]}\n').jobs
    assert job.data.problem.y.tolist() == list(TABLE.kind != "c")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time-limit = 3", "no key 'time-limit'; the nearest is 'time_limit'"),
        (
            "[[runs]]\n[[runs]]\nsolvers = 'cbc'",
            "block 2: there is no key 'solvers'; the nearest is 'solver'",
        ),
        ("[small]\nsead = 1", "the nearest is 'seed'"),
        ("[reports]\nfocus = 'exact'", "the nearest is 'report'"),
        ("[report]\nfocal = 'exact'", "the nearest is 'focus'"),
        ("[report]\nfocus = 'cart'", "no run of the method 'cart'"),
        ("[report]\nreference = 't.csv'", "no column 'data'"),
        ("[[runs]]\ntitle = 'late'", "belongs at the top"),
        ("[[runs]]\ndata = {source = 't.csv', traget = 'x'}", "the nearest is 'target'"),
        ("[[runs]]\ndata = {source = 't.csv', target = 'y'}", "no column 'y'"),
        ("[[runs]]\ndata = 'kell:iris0'", "the nearest is 'keel'"),
        ("[[runs]]\ndata = 'synthetic:sqare'", "square"),
        ("[[runs]]\ndata = 'absent.csv'", "none of the data is here"),
        ("[[runs]]\ndata = ['t.csv', {source = 't.csv', drop = 'x'}]", "two data entries are called 't'"),
        ("method = 'exakt'", "the nearest is 'exact'"),
        ("solver = 'hihgs'", "no solver 'hihgs'"),
        ("formulation = 'mine.py:Yours'", "it defines Mine"),
        ("formulation = 'absent.py:Mine'", "cannot read the formulation file"),
        ("options = {presolv = 'off'}", "the nearest is 'presolve'"),
        ("solver = 'native'\nformulation = 'paper'", "native solver cannot"),
        ("method = 'cart'\nsolver = 'highs'", "solver has no effect on the method cart"),
        ("[[runs]]\n[[runs]]\nmethod = 'fast'\ngap = 0.1", "gap has no effect on the method fast"),
        ("boxes = []", "empty list"),
        ("boxes = 1.5", "whole number"),
        ("time_limit = inf", "finite"),
        ("folds = 1", "2 or more"),
        ("folds = 2000000", "the most is 1,000,000"),
        ("boxes = [1", "not TOML"),
        ("method = exact", "text goes in quotes"),
        ("method = “exact”", "straight quotes"),
        ("boxes = 1, 2", "in brackets"),
        ("boxes = 1\nboxes = 2", "given twice"),
        (r'formulation = "C:\Users\mine.py:Mine"', "write paths with /"),
        (r'formulation = "my\formulation.py:Mine"', "write paths with /"),
        ('[report]\nreference = "\\u0000"', "control character"),
        ("[[runs]]\ndata = '~no-such-user.csv'", "none of the data is here"),
        ("[[runs]]\ndata = 'tt.csv'", "the nearest is 't.csv'"),
        ("target = 'fault'", "belongs in the entry of a data file"),
        ("[report]\nboxes = 1", "boxes belongs at the top"),
        ("time_limit = 1e308", "at most 1,000,000,000 seconds"),
        ("split_seed = [0, 1]", "split_seed has no effect on a grid without folds"),
        ("boxes = 1\ninner_folds = [2, 3]", "inner_folds has no effect"),
        ("method = 'cart'\n[small]\ngap = 0.1", "small.: gap has no effect"),
        ("[small]\nfolds = 2", "small.: folds has no effect"),
        ("formulation = 'paper'\n[small]\nsolver = 'native'", "small.: the native solver cannot"),
    ],
)
def test_a_mistake_is_named_before_any_run(plan, text, message):
    with pytest.raises(InputError, match=message):
        plan(text)


def test_a_default_may_serve_just_one_block(plan):
    made = plan("split_seed = 4\ninner_folds = 3\n[[runs]]\nboxes = 1\nfolds = 2\n[[runs]]")
    assert chosen(made, "split_seed", "inner_folds") == [(4, None), (4, None), (None, 3)]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("data = ['t.csv', {source = 't.csv', name = 'u'}]", "t and u are the same table"),
        ("data = 't.csv'\nmethod = 'fast'\nboxes = 1\ninner_folds = 3", "inner_folds has no effect"),
        ("data = 't.csv'\nfolds = 5", "Runs on t will fail: 5 folds need 5 rows"),
        (
            "data = 't.csv'\nfolds = 2\nnegative_weight = [1, 2]\n"
            "method = 'cart'\nreport.reference = 'r.csv'",
            "No row of the reference",
        ),
        (
            "data = 't.csv'\nfolds = 4\nnegative_weight = [1, 2]\n"
            "report = {reference = 'r.csv', focus = 'Exact'}",
            None,
        ),
        ("data = 't.csv'\nfolds = 4\nreport.reference = 'r.csv'", "two or more negative weights"),
    ],
)
def test_what_is_unlikely_to_be_meant_gets_a_note(tmp_path, text, warning):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "r.csv").write_text("data,method,auh,sd\nt,EXACT,0.8,\n")
    (tmp_path / "spec.toml").write_text(text)
    notes = []
    experiment_of(tmp_path / "spec.toml", on_note=notes.append)
    assert [warning in note for note in notes if "the positives are" not in note] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("row", "message"), [(",exact,0.8,0", "without its data"), ("t,exact,0.8,3", "an sd")]
)
def test_an_unusable_reference_is_refused(plan, tmp_path, row, message):
    (tmp_path / "r.csv").write_text(f"data,method,auh,sd\nu,fast,0.7,0.1\n{row}\n")
    with pytest.raises(InputError, match=message):
        plan("[report]\nreference = 'r.csv'")


@pytest.mark.parametrize("n_workers", [1, 2, 3, 9])
def test_the_longest_time_covers_any_order_of_the_runs(plan, tmp_path, n_workers):
    jobs = plan("boxes = 1\ntime_limit = [1, 2, 3, 50]").jobs
    experiment = experiment_of(tmp_path / "spec.toml")
    experiment.resume(retry_failed=False)
    longest = experiment.longest_seconds(n_workers)
    for order in (jobs, jobs[::-1]):
        busy_until = [0.0] * n_workers
        for job in order:
            busy_until[busy_until.index(min(busy_until))] += job.longest_seconds
        assert max(busy_until) <= longest <= sum(job.longest_seconds for job in jobs)
