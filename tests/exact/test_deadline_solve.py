"""Solvers and builds that hang, die or lie, Ctrl-C, and the places that `solve` is called from."""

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
from functools import partial

import joblib
import numpy as np
import psutil
import pyomo.environ as pyo
import pytest
from joblib.externals.loky import get_reusable_executor

import boxopt
from boxopt import BoxoptError, Status
from boxopt.formulations import Ladder
from boxopt.solvers import Availability, Capabilities, Highs
from tests.exact.test_solve import noisy_problem
from tests.support.doubles import is_running, until
from tests.support.optional import need_module
from tests.support.patience import given_time
from tests.support.solvers import need

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def mock_solver(behave, **attributes):
    """A local class and lambdas are pickled by value, so the solver's process need not import this file."""
    return type("Mock", (Highs,), {"name": "mock", "run": staticmethod(behave), **attributes})()


@pytest.fixture(autouse=True)
def no_leftovers(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert not list(folder.glob("boxopt-*"))
    children = [child for child in psutil.Process().children() if is_running(child.pid)]
    assert not [child for child in children if "boxopt.solvers.child" in " ".join(child.cmdline())]


def test_a_hanging_solver_is_ended_with_all_that_it_started(tmp_path):
    record = tmp_path / "pid"

    def hang(task, monitor):
        tempfile.mkstemp()
        record.write_text(str(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid))
        monitor.proved(0.5 * task.objective_scale)
        time.sleep(600)

    solve = partial(boxopt.solve, noisy_problem(), 1, "ladder", mock_solver(hang))
    result = given_time(solve, 3, until=lambda result: result.loss_bound)
    assert (result.status, result.solver_report.stopped_by) == (Status.FEASIBLE, "time_limit")
    assert (result.loss, result.loss_bound) == (result.polished.loss, 0.5)
    until(lambda: not is_running(int(record.read_text())))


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


def test_without_a_start_no_heuristic_model_is_a_fallback():
    solver = mock_solver(lambda task, monitor: "solver_limit" if task.start is None else None)
    result = boxopt.solve(noisy_problem(), 1, solver=solver, warm_start="none")
    assert (result.boxes.n_boxes, result.polished) == (0, None)
    assert (result.solver_report.start, result.solver_report.stopped_by) == ("none", "solver_limit")
    assert result.fast_boxes.loss < result.loss
    result = boxopt.solve(noisy_problem(min_recall=0.1), 1, solver=solver, warm_start="none")
    assert (result.status, result.boxes) == (Status.NO_SOLUTION, None)


@pytest.mark.parametrize(
    ("lie", "note"),
    [
        (lambda task, monitor: monitor.proved(1e12) or "finished", "proof was rejected"),
        (lambda task, monitor: "infeasible", "proof was rejected"),
        (lambda task, monitor: monitor.found(np.full_like(task.start, 0.5)) or "finished", "did not pass"),
    ],
)
def test_an_untrue_answer_is_rejected(lie, note):
    result = boxopt.solve(noisy_problem(), 1, solver=mock_solver(lie))
    assert (result.status, result.loss, result.loss_bound) == (Status.FEASIBLE, result.polished.loss, 0)
    assert not any(point.loss_bound for point in result.trajectory)
    assert any(note in text for text in result.notes)


def test_settings_that_a_solver_cannot_honour_are_reported():
    solver = mock_solver(lambda task, monitor: "solver_limit", capabilities=Capabilities())
    result = boxopt.solve(noisy_problem(), 1, solver=solver, gap=0.1, threads=2, seed=5)
    assert result.solver_report.start == "unused"
    for setting in ("gap", "threads", "seed", "start"):
        assert any(setting in note for note in result.notes)


def test_a_solver_without_a_licence_gives_the_remedy():
    solver = mock_solver(Highs().run, availability=lambda self: Availability(True, False, remedy="renew it"))
    with pytest.raises(BoxoptError, match="mock has no valid licence: renew it"):
        boxopt.solve(noisy_problem(), solver=solver)


def endless_build(*_):
    def endless_rule(model):
        while True:
            time.sleep(0.01)

    pyo.ConcreteModel().endless = pyo.Constraint(rule=endless_rule)


def test_a_slow_built_in_build_gives_the_start(monkeypatch, caplog):
    monkeypatch.setattr(Ladder, "build", endless_build)
    solve = partial(boxopt.solve, noisy_problem(), 1, "ladder", "highs")
    result = given_time(solve, 1, until=lambda result: result.polished)
    assert (result.status, result.loss, result.loss_bound) == (Status.FEASIBLE, result.polished.loss, 0)
    assert (result.solver_report.stopped_by, result.solver_report.start) == ("time_limit", "unused")
    until(lambda: "boxopt-build" not in [thread.name for thread in threading.enumerate()])
    assert not caplog.records


def test_a_blocked_custom_build_gives_no_unchecked_model_and_holds_up_no_other():
    release = threading.Event()
    blocked = type("Blocked", (Ladder,), {"build": lambda *_: release.wait()})
    try:
        result = boxopt.solve(noisy_problem(), 1, blocked, time_limit=0.5)
        assert (result.status, result.boxes, result.bound) == (Status.NO_SOLUTION, None, None)
        assert boxopt.solve(noisy_problem(20), 1, solver="highs").status == Status.OPTIMAL
    finally:
        release.set()


def test_the_shortest_time_limit_still_gives_a_model():
    result = boxopt.solve(noisy_problem(), time_limit=1e-9)
    assert result.status == Status.FEASIBLE
    assert result.loss <= result.fast_boxes.loss


@pytest.mark.parametrize("stage", ["Fast Boxes", "polishing", "building the model", "solving"])
def test_ctrl_c_keeps_the_best_model(stage):
    handler, pressed = signal.getsignal(signal.SIGINT), []

    def press_once(progress):
        if progress.stage == stage and not pressed:
            pressed.append(stage)
            signal.raise_signal(signal.SIGINT)

    solver = mock_solver(lambda task, monitor: time.sleep(600))
    result = boxopt.solve(noisy_problem(), 1, solver=solver, time_limit=None, on_progress=press_once)
    assert (result.status, result.solver_report.stopped_by) == (Status.FEASIBLE, "interrupt")
    assert result.boxes.n_boxes == 1
    assert signal.getsignal(signal.SIGINT) is handler


@posix_only
@pytest.mark.parametrize("how", ["time_limit", "interrupt", "failure"])
@pytest.mark.parametrize(("solver", "program"), [("cbc", "cbc"), ("glpk", "glpsol")])
def test_an_external_program_leaves_a_model_and_nothing_else(solver, program, how, no_leftovers):
    seen, over = [], threading.Event()

    def watch():
        while not seen and not over.wait(0.02):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if child.name() == program and "model.mps" in child.cmdline():
                        seen.append(child)
        if seen and how != "time_limit":
            seen[0].kill() if how == "failure" else os.kill(os.getpid(), signal.SIGINT)

    watcher = threading.Thread(target=watch)
    solver, limit = need(solver), 3 if how == "time_limit" else 60
    solve = partial(boxopt.solve, noisy_problem(300, 4), 2, "ladder", solver, warm_start="fast", threads=1)
    watcher.start()
    try:
        result = given_time(solve, limit, until=lambda _: seen or how != "time_limit")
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
    nbclient.NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    printed = "".join(output.text for output in notebook.cells[0].outputs if output.get("name") == "stdout")
    assert printed == "highs optimal\nmine optimal\n"


def test_an_error_in_a_callback_ends_the_solver():
    solver = mock_solver(lambda task, monitor: monitor.proved(1.0) or time.sleep(600))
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
                time.sleep(600)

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


@pytest.mark.parametrize("warm_start", ["polished", "fast", "none"])
def test_a_solver_is_told_whether_its_start_is_polished(warm_start, tmp_path):
    def listen(task, monitor):
        (tmp_path / "told").write_text(str(task.start_is_polished))
        return "stopped"

    boxopt.solve(noisy_problem(), 1, solver=mock_solver(listen), warm_start=warm_start)
    assert (tmp_path / "told").read_text() == str(warm_start == "polished")
