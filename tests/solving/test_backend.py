"""What the MILP backend makes of a solver's answers, and of a build that meets the deadline."""

import threading
import time

import numpy as np
import pyomo.environ as pyo
import pytest

import boxopt
from boxopt import BoxoptError, Status
from boxopt.formulations import Ladder
from boxopt.solvers import Availability, Capabilities, Highs
from tests.support.clock import LONG
from tests.support.doubles import until
from tests.support.problems import noisy_problem
from tests.support.solvers import mock_solver

pytestmark = pytest.mark.usefixtures("no_leftovers", "clock")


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


@pytest.mark.parametrize("warm_start", ["polished", "fast", "none"])
def test_a_solver_is_told_whether_its_start_is_polished(warm_start, tmp_path):
    def listen(task, monitor):
        (tmp_path / "told").write_text(str(task.start_is_polished))
        return "stopped"

    boxopt.solve(noisy_problem(), 1, solver=mock_solver(listen), warm_start=warm_start)
    assert (tmp_path / "told").read_text() == str(warm_start == "polished")


def test_a_slow_built_in_build_gives_the_start(monkeypatch, caplog, clock):
    def endless_rule(model):
        clock.expire()
        while True:
            time.sleep(0.01)

    def endless_build(*_):
        pyo.ConcreteModel().endless = pyo.Constraint(rule=endless_rule)

    monkeypatch.setattr(Ladder, "_build_reduced", endless_build)
    result = boxopt.solve(noisy_problem(), 1, "ladder", "highs", time_limit=LONG)
    assert (result.status, result.loss, result.loss_bound) == (Status.FEASIBLE, result.polished.loss, 0)
    assert (result.solver_report.stopped_by, result.solver_report.start) == ("time_limit", "unused")
    until(lambda: "boxopt-build" not in [thread.name for thread in threading.enumerate()])
    assert not caplog.records


def test_a_blocked_custom_build_gives_no_unchecked_model_and_holds_up_no_other(clock):
    release = threading.Event()

    class Blocked(Ladder):
        def build(self, problem, n_boxes):
            clock.expire()
            release.wait()

    try:
        result = boxopt.solve(noisy_problem(), 1, Blocked, time_limit=LONG)
        assert (result.status, result.boxes, result.bound) == (Status.NO_SOLUTION, None, None)
        assert boxopt.solve(noisy_problem(20), 1, solver="highs").status == Status.OPTIMAL
    finally:
        release.set()
