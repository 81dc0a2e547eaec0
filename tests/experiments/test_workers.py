"""Jobs on local processes: isolation, limits, and what a kill leaves behind."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from boxopt import BoxoptError
from boxopt.experiments.workers import run_locally
from tests.support.doubles import PYTHONPATH, TIMEOUT, FakeJob, Leftovers, Table, is_running, until


def start(jobs, n_workers=1, on_start=lambda _: None):
    return run_locally(jobs, n_workers=n_workers, on_start=on_start)


@pytest.mark.slow
def test_each_job_gives_one_record_from_a_few_lasting_processes():
    told = []
    records = list(start([FakeJob(str(key)) for key in range(200)], 2, told.append))
    assert sorted(int(record["key"]) for record in records) == list(range(200))
    assert told == [2]
    processes = {record["pid"] for record in records}
    assert len(processes - {os.getpid()}) == 2
    assert not any(map(is_running, processes))


def test_a_data_set_is_sent_once_and_keeps_its_name_beside_an_equal_one():
    tables = [Table(name, cells=bytes(1_000_000)) for name in "abc"]
    records = list(start([FakeJob(table.name, data=table) for table in tables * 3]))
    assert [record["data"] for record in records] == [record["key"] for record in records]
    assert records[-1]["found"] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        ("exit", "its process ended with exit code 3"),
        ("exit_politely", "SystemExit: no more"),
        ("run_out_of_memory", "its process was ended by signal 9, perhaps for lack of memory"),
    ],
)
@pytest.mark.slow
def test_a_run_that_dies_harms_no_other(tmp_path, act, reason):
    jobs = [FakeJob("beside", "await_go", tmp_path), FakeJob("bad", act, tmp_path), FakeJob("after")]
    records = start(jobs, 2)
    assert next(records) == {"key": "bad", "reason": reason}
    (tmp_path / "go").touch()
    assert {record["key"]: record["reason"] for record in records} == {"beside": None, "after": None}


def test_a_crash_leaves_nothing_behind(tmp_path):
    job = FakeJob("bad", "run_out_of_memory", tmp_path)
    records = start([job, FakeJob("after")])
    next(records)
    assert Leftovers.of(job).is_gone()
    records.close()


@pytest.mark.slow
def test_an_overrun_is_stopped_with_all_that_it_started(tmp_path):
    job = FakeJob("slow", "hang", tmp_path, longest_seconds=2)
    records = start([job, FakeJob("after")])
    assert next(records)["reason"] == "it was stopped after 2 s, the longest that it may take"
    assert Leftovers.of(job).is_gone()
    assert [record["reason"] for record in records] == [None]


@pytest.mark.slow
def test_preparing_does_not_count_towards_the_limit():
    [record] = start([FakeJob("compiles", longest_seconds=1, seconds_to_prepare=1.5)])
    assert record["reason"] is None


def test_a_death_between_runs_is_blamed_on_neither():
    records = start([FakeJob("first"), FakeJob("second")])
    child = next(records)["pid"]
    os.kill(child, signal.SIGKILL)
    until(lambda: not is_running(child))
    assert [record["reason"] for record in records] == [None]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.slow
def test_a_run_that_is_asked_to_end_is_done_again(tmp_path, name):
    job = FakeJob("job", "hang_once", tmp_path)
    with ThreadPoolExecutor() as pool:
        records = pool.submit(list, start([job]))
        first = Leftovers.of(job).child
        os.kill(first, getattr(signal, name))
        [record] = records.result()
    assert record["reason"] is None
    assert record["pid"] != first


def test_what_a_run_prints_goes_nowhere(capfd):
    [record] = start([FakeJob("loud", "chatter")])
    assert record["found"] == ""
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("chosen", "expected"), [(None, ["1", "1"]), ("3", ["3", None])])
def test_libraries_get_one_thread_unless_the_user_chose(monkeypatch, chosen, expected):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if chosen:
        monkeypatch.setenv("OMP_NUM_THREADS", chosen)
    [record] = start([FakeJob("job", "tell_thread_limits")])
    assert record["found"] == expected


def test_no_run_begins_until_the_last_record_is_taken(tmp_path):
    records = start([FakeJob(str(key), "leave_mark", tmp_path) for key in range(50)], 2)
    for taken, _ in enumerate(records):
        assert len(list(tmp_path.iterdir())) <= taken + 2


def test_closing_stops_a_run_in_native_code(tmp_path):
    job = FakeJob("slow", "hang", tmp_path)
    records = start([job, FakeJob("quick")], 2)
    assert next(records)["key"] == "quick"
    leftovers = Leftovers.of(job)
    records.close()
    assert leftovers.is_gone()


@pytest.mark.slow
def test_no_process_imports_the_users_files_or_warns_at_the_end(tmp_path):
    for name in ("argparse", "random"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w').close()")
    script = (
        "from boxopt.experiments.workers import run_locally; from fake_jobs import FakeJob\n"
        "[record] = run_locally([FakeJob('job', 'make_lock')], n_workers=1, on_start=int)\n"
        "print(record['reason'])"
    )
    environment = {**os.environ, "PYTHONPATH": PYTHONPATH}
    # The folder is not on the parent's path, as it is not on that of the command `boxopt`.
    command = [sys.executable, "-c", f"import sys; del sys.path[0]\n{script}"]
    ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (ended.stdout, ended.stderr, (tmp_path / "imported").exists()) == ("None\n", "", False)


def test_a_process_that_cannot_start_is_an_error_and_no_failed_run(monkeypatch):
    monkeypatch.setenv("PYTHONHOME", os.devnull)
    with pytest.raises(BoxoptError, match="cannot start a run: its process ended with exit code 1"):
        next(start([FakeJob("job")]))


SCRIPT_WITH_NO_MAIN_GUARD = """
import sys, time
from contextlib import closing
from pathlib import Path
from boxopt.experiments.workers import run_locally
from fake_jobs import FakeJob

jobs = [FakeJob("slow", "hang", Path.cwd()), FakeJob("quick")]
with closing(run_locally(jobs, n_workers=2, on_start=int)) as records:
    for record in records:
        print(record["key"], flush=True)
        time.sleep(float(sys.argv[1]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "busy_seconds"), [("SIGINT", 0), ("SIGINT", 1000), ("SIGTERM", 0), ("SIGKILL", 0)]
)
def test_ending_the_parent_leaves_nothing_and_records_nothing(tmp_path, name, busy_seconds):
    (tmp_path / "script.py").write_text(SCRIPT_WITH_NO_MAIN_GUARD)
    (temporary := tmp_path / "temporary").mkdir()
    with subprocess.Popen(
        [sys.executable, "script.py", str(busy_seconds)],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": PYTHONPATH, "TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as parent:
        try:
            assert parent.stdout.readline() == "quick\n"
            leftovers = Leftovers.of(FakeJob("slow", folder=tmp_path))
            os.killpg(parent.pid, getattr(signal, name))
            assert parent.wait(TIMEOUT / 2) == -getattr(signal, name)
            assert parent.stdout.read() == ""
        finally:
            parent.kill()
    until(lambda: leftovers.is_gone() and not any(temporary.iterdir()))
