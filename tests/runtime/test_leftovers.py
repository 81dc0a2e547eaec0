"""No traceback, file or changed global state is left, whatever the input or signal."""

import gc
import os
import signal
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from pyomo.common.gc_manager import PauseGC
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_info, threadpool_limits

from boxopt import Boxes, FastBoxesClassifier, Interval
from boxopt.cli import main
from boxopt.features import Feature
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.runtime.processes import cleaning_up_on_signals, kill_descendants
from boxopt.solving.pyomo_threads import run_pyomo
from tests.support.doubles import is_running, until

MODEL = Boxes((Feature("x"),), [[Interval(0, 2)]])
# The command stops itself, at a moment when both the copy of its input and its output are on the disk.
STOPPED_WHILE_WRITING = """
import os, signal, sys
from boxopt.cli import main
os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)
sys.exit(main(["predict", "m.json", "-", "--out", "out.csv"]))
"""
INTERRUPTED_AT_LAUNCH = """
import runpy, signal, sys
sys.addaudithook(lambda event, args: event == "import" and args[0] == "click" and signal.raise_signal(2))
runpy.run_module("boxopt", run_name="__main__")
"""


def python(code, folder, stdin=subprocess.PIPE):
    return subprocess.Popen(
        [sys.executable, "-c", "import signal; signal.signal(2, signal.default_int_handler)\n" + code],
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder)},
        stdin=stdin,
        stderr=subprocess.PIPE,
    )


@pytest.mark.slow
def test_sigterm_leaves_no_file_of_predict(tmp_path):
    MODEL.save(tmp_path / "m.json")
    with python(STOPPED_WHILE_WRITING, tmp_path) as process:
        assert (process.communicate(b"x\n1\n3\n")[1], process.returncode) == (b"", -signal.SIGTERM)
    assert [path.name for path in tmp_path.iterdir()] == ["m.json"]


@pytest.mark.slow
def test_sigterm_leaves_no_copy_of_standard_input(tmp_path):
    with python("from boxopt.cli import main; main(['fit', '-'])", tmp_path) as process:
        until(lambda: list(tmp_path.glob("*/table")))
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (-signal.SIGTERM, b"")
    assert not list(tmp_path.iterdir())


def test_ctrl_c_at_launch_is_quiet(tmp_path):
    with python(INTERRUPTED_AT_LAUNCH, tmp_path) as process:
        assert (process.communicate()[1], process.returncode) == (b"", 130)


def test_ctrl_c_that_a_library_turns_into_another_error_is_still_ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt), cleaning_up_on_signals():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as error:
            raise ImportError from error
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert signal.getsignal(signal.SIGTERM) == before


def test_predict_closes_its_input_before_replacing_it(tmp_path, monkeypatch):
    """Windows refuses to replace an open file."""
    monkeypatch.chdir(tmp_path)
    MODEL.save("m.json")
    with zipfile.ZipFile("t.csv", "w") as archive:
        archive.writestr("t.csv", "x\n1.234\n3.456\n")
    replace, still_open = Path.replace, []

    def noting_open_files(source, target):
        still_open.append([file.path for file in psutil.Process().open_files() if file.path == str(target)])
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", noting_open_files)
    assert main(["predict", "m.json", "t.csv", "--out", "t.csv"]) == 0
    assert still_open == [[]]


def test_descendants_are_killed_without_a_process_group(tmp_path):
    sleeper = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'input()'])"
    with python(sleeper, tmp_path) as process:
        (grandchild,) = until(psutil.Process(process.pid).children)
        kill_descendants(process.pid)
        assert process.wait() == 0
        assert not is_running(grandchild.pid)


def test_the_collector_resumes_when_a_build_is_cut_short():
    deadline, stuck = Deadline.after(None), threading.Event()

    def build():
        with PauseGC():
            deadline.interrupt()
            stuck.wait()

    try:
        with pytest.raises(OutOfTimeError):
            run_pyomo(build, deadline)
        assert gc.isenabled()
    finally:
        stuck.set()


@pytest.mark.slow
def test_fits_in_threads_leave_blas_as_it_was(monkeypatch):
    X = np.random.default_rng(0).random((300, 3))
    fit, running, overlaps = KMeans.fit, [], []

    def noting_overlaps(self, *arguments, **keywords):
        running.append(self)
        overlaps.append(len(running))
        try:
            return fit(self, *arguments, **keywords)
        finally:
            running.pop()

    monkeypatch.setattr(KMeans, "fit", noting_overlaps)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        list(pool.map(lambda _: FastBoxesClassifier(3).fit(X, X[:, 0] > 0.7), range(4)))
        assert threadpool_info() == before
    assert max(overlaps) == 1


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["9999-12-31 23:59:59.999999", "0001-01-01"])
def test_the_ends_of_time(tmp_path, monkeypatch, capfd, moment):
    monkeypatch.chdir(tmp_path)
    rows = [f"{moment},{row},yes" if row % 4 == 0 else f"2024-01-{row + 1:02},{row},no" for row in range(24)]
    Path("t.csv").write_text("\n".join(["end,load,y", *rows]))
    assert (
        main(["fit", "t.csv", "--out", "m.json", "--report", "r.html", "--folds", "2", "--threads", "1"]) == 0
    )
    for command in (
        "export m.json --dialect sqlite",
        "export m.json --format python",
        "plot m.json t.csv --out p.png",
        "predict m.json t.csv",
    ):
        assert main(command.split()) == 0
    assert "caught 6, missed 0, false alarms 0" in capfd.readouterr().err
