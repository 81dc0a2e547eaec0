"""A solver's process: hanging, dying, Ctrl-C, and the places that `solve` is called from."""

import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import joblib
import psutil
import pytest
from joblib.externals.loky import get_reusable_executor

import boxopt
from boxopt import Status
from boxopt.solvers import Highs
from boxopt.solvers.process import GRACE_SECONDS
from tests.support.clock import LONG
from tests.support.doubles import is_running, until
from tests.support.optional import need_module
from tests.support.problems import (
    noisy_problem,
)
from tests.support.solvers import mock_solver, need

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_leftovers", "clock")]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def expiring_at_the_first_bound(clock):
    def on_progress(progress):
        if progress.loss_bound:
            clock.expire()

    return on_progress


def test_a_hanging_solver_is_ended_with_all_that_it_started(tmp_path, clock):
    record = tmp_path / "pid"

    def hang(task, monitor):
        tempfile.mkstemp()
        record.write_text(
            str(subprocess.Popen([sys.executable, "-c", f"import time; time.sleep({LONG})"]).pid)
        )
        monitor.proved(0.5 * task.objective_scale)
        time.sleep(LONG)

    solver = mock_solver(hang)
    result = boxopt.solve(
        noisy_problem(), 1, solver=solver, time_limit=LONG, on_progress=expiring_at_the_first_bound(clock)
    )
    assert (result.status, result.solver_report.stopped_by) == (Status.FEASIBLE, "time_limit")
    assert (result.loss, result.loss_bound) == (result.polished.loss, 0.5)
    until(lambda: not is_running(int(record.read_text())))


def test_a_solver_may_ask_for_more_time_to_report_after_a_stop(clock):
    def report_late(task, monitor):
        monitor.proved(0.25 * task.objective_scale)
        while not monitor.should_stop:
            time.sleep(0.01)
        time.sleep(2 * GRACE_SECONDS)
        monitor.proved(0.5 * task.objective_scale)
        return "stopped"

    solver = mock_solver(report_late, grace_seconds=LONG)
    result = boxopt.solve(
        noisy_problem(), 1, solver=solver, time_limit=LONG, on_progress=expiring_at_the_first_bound(clock)
    )
    assert (result.solver_report.stopped_by, result.loss_bound) == ("time_limit", 0.5)


@pytest.mark.parametrize(
    ("die", "cause"),
    [
        (lambda: os._exit(3), "exit code 3"),
        pytest.param(lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9", marks=posix_only),
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: None, "no Ending"),
    ],
)
def test_a_dying_solver_leaves_what_it_found(die, cause):
    def solve_then_die(task, monitor):
        proved, monitor.proved = monitor.proved, lambda bound: None
        Highs().run(task, monitor)
        proved(0.5 * task.objective_scale)
        return die()

    result = boxopt.solve(noisy_problem(30), 1, solver=mock_solver(solve_then_die), warm_start="none")
    assert (result.status, result.solver_report.stopped_by) == (Status.FEASIBLE, "failure")
    assert (result.boxes.n_boxes, result.loss_bound) == (1, 0.5)
    assert any(cause in note for note in result.notes)


@pytest.mark.parametrize("stage", ["Fast Boxes", "polishing", "building the model", "solving"])
def test_ctrl_c_keeps_the_best_model(stage):
    handler, pressed = signal.getsignal(signal.SIGINT), []

    def press_once(progress):
        if progress.stage == stage and not pressed:
            pressed.append(stage)
            signal.raise_signal(signal.SIGINT)

    solver = mock_solver(lambda task, monitor: time.sleep(LONG))
    result = boxopt.solve(noisy_problem(), 1, solver=solver, time_limit=None, on_progress=press_once)
    assert (result.status, result.solver_report.stopped_by) == (Status.FEASIBLE, "interrupt")
    assert result.boxes.n_boxes == 1
    assert signal.getsignal(signal.SIGINT) is handler


@posix_only
@pytest.mark.parametrize("how", ["time_limit", "interrupt", "failure"])
@pytest.mark.parametrize(("solver", "program"), [("cbc", "cbc"), ("glpk", "glpsol")])
def test_an_external_program_leaves_a_model_and_nothing_else(solver, program, how, no_leftovers, clock):
    seen, over = [], threading.Event()

    def watch():
        while not seen and not over.wait(0.02):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if child.name() == program and "model.mps" in child.cmdline():
                        seen.append(child)
        if seen:
            stop[how]()

    stop = {
        "time_limit": clock.expire,
        "interrupt": lambda: os.kill(os.getpid(), signal.SIGINT),
        "failure": lambda: seen[0].kill(),
    }
    watcher = threading.Thread(target=watch)
    problem, solver = noisy_problem(300, 4), need(solver)
    watcher.start()
    try:
        result = boxopt.solve(problem, 2, "ladder", solver, time_limit=LONG, warm_start="fast", threads=1)
    finally:
        over.set()
        watcher.join()
    assert (result.status, result.solver_report.stopped_by) == (Status.FEASIBLE, how)
    assert result.loss <= result.fast_boxes.loss
    until(lambda: not is_running(seen[0].pid))
    assert not list(no_leftovers.iterdir())


def test_a_notebook_can_solve_with_an_adapter_from_a_cell(tmp_path):
    nbclient = need_module("nbclient")
    from nbformat.v4 import new_code_cell, new_notebook

    code = """
        import boxopt
        from boxopt.solvers import Highs

        class Mine(Highs):
            name = "mine"

        problem = boxopt.Problem([[0], [1], [2], [3], [4]], [0, 1, 0, 1, 0])
        for solver in ("highs", Mine()):
            result = boxopt.solve(problem, 1, solver=solver, warm_start="none")
            print(result.solver, result.status)
    """
    notebook = new_notebook(cells=[new_code_cell(textwrap.dedent(code))])
    nbclient.NotebookClient(notebook, timeout=None, resources={"metadata": {"path": tmp_path}}).execute()
    printed = "".join(output.text for output in notebook.cells[0].outputs if output.get("name") == "stdout")
    assert printed == "highs optimal\nmine optimal\n"


def test_an_error_in_a_callback_ends_the_solver():
    solver = mock_solver(lambda task, monitor: monitor.proved(1.0) or time.sleep(LONG))
    with pytest.raises(ZeroDivisionError):
        boxopt.solve(noisy_problem(), 1, solver=solver, on_progress=lambda now: now.loss_bound and 1 / 0)


def test_threads_and_joblib_workers_agree():
    def solved(seed):
        result = boxopt.solve(
            noisy_problem(30, seed=seed), 1, solver="highs", warm_start="none", threads=seed + 1
        )
        return result.status, result.loss

    with ThreadPoolExecutor(3) as pool:
        in_threads = list(pool.map(solved, range(3)))
    assert in_threads == joblib.Parallel(2)(joblib.delayed(solved)(seed) for seed in range(3))
    get_reusable_executor().shutdown()
    assert {status for status, _ in in_threads} == {Status.OPTIMAL}


@posix_only
def test_a_bare_script_among_namesakes_works_and_its_death_ends_the_solver(tmp_path, no_leftovers):
    folder = tmp_path / "work"
    folder.mkdir()
    for name in ("solvers", "highspy"):
        (folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    script = """
        import os, time, boxopt
        from boxopt.solvers import Highs

        class Hanging(Highs):
            def run(self, task, monitor):
                open("pid.part", "w").write(str(os.getpid()))
                os.rename("pid.part", "pid")
                time.sleep(100_000)

        problem = boxopt.Problem([[0], [1], [2], [3], [4]], [0, 1, 0, 1, 0])
        open("numpy.py", "w").write("raise SystemExit('the wrong module')")
        print(boxopt.solve(problem, 1, solver="highs", warm_start="none").status, flush=True)
        boxopt.solve(problem, 1, solver=Hanging(), warm_start="none")
    """
    (folder / "script.py").write_text(textwrap.dedent(script))
    with subprocess.Popen([sys.executable, "script.py"], cwd=folder, stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline().strip() == b"optimal"
            until((folder / "pid").exists)
            assert list(no_leftovers.iterdir())
        finally:
            parent.kill()
    until(lambda: not is_running(int((folder / "pid").read_text())))
    # The supervisor removes the folder once the solver has ended.
    until(lambda: not list(no_leftovers.iterdir()))
