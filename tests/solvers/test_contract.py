"""What every adapter must do, run in its own process as `solve` runs it."""

from copy import copy
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from boxopt import InputError
from boxopt.runtime.deadline import Deadline
from boxopt.solvers import LinearProgram, Solver, Task
from boxopt.solvers.options import read_profile
from boxopt.solvers.process import SolverProcess
from tests.support.clock import LONG
from tests.support.solvers import BUILT_IN, EXAMPLES, FOLDER, need


@pytest.fixture(params=[*BUILT_IN, *EXAMPLES])
def solver(request):
    return need(request.param)


def binary_program(cost, matrix, row_lower, row_upper, offset=0.0):
    matrix = np.array(matrix, dtype=float)
    n_rows, n = matrix.shape
    return LinearProgram(
        cost=np.array(cost, dtype=float),
        offset=offset,
        lower=np.zeros(n),
        upper=np.ones(n),
        is_integer=np.ones(n, dtype=bool),
        row_lower=np.array(row_lower, dtype=float),
        row_upper=np.array(row_upper, dtype=float),
        column_starts=np.arange(n + 1, dtype=np.int32) * n_rows,
        rows=np.tile(np.arange(n_rows, dtype=np.int32), n),
        coefficients=matrix.T.ravel(),
    )


KNAPSACK = binary_program([-5, -4, -3, -2], [[4, 3, 2, 2]], [-np.inf], [5], offset=100)


def planted_equalities():
    """No solver finds a point of this by itself, so any point shows that the start arrived."""
    rng = np.random.default_rng(0)
    matrix, point = rng.integers(1, 1000, (10, 80)), rng.integers(0, 2, 80) * 1.0
    return binary_program(rng.integers(1, 9, 80), matrix, matrix @ point, matrix @ point, offset=7), point


def run(solver, task, seconds=LONG, on_update=lambda run, deadline: None):
    """The solver is never killed after a stop, so one that ignores the stop hangs the test."""
    solver = copy(solver)
    solver.grace_seconds = LONG
    deadline = Deadline.after(seconds)
    with SolverProcess(solver, task.options) as process:
        return process.run(task, deadline, lambda run: on_update(run, deadline))


def test_describes_itself(solver):
    assert isinstance(solver, Solver)
    assert solver.availability().version


def test_proves_an_optimum_with_its_offset(solver):
    answer = run(solver, Task(KNAPSACK, threads=2, seed=2**40))
    assert answer.ending == "finished"
    assert answer.point == pytest.approx([0, 1, 1, 0])
    assert answer.bound == pytest.approx(93)
    assert answer.start is None


@pytest.mark.slow
def test_solves_a_program_with_no_integers(solver):
    answer = run(
        solver, Task(replace(KNAPSACK, is_integer=np.zeros(4, dtype=bool), row_upper=np.array([3.0])))
    )
    assert answer.bound == pytest.approx(100 - 3 - 4 / 3)


@pytest.mark.slow
def test_proves_infeasibility(solver):
    answer = run(solver, Task(binary_program([1, 1], [[2, 2]], [1], [1])))
    assert (answer.ending, answer.point) == ("infeasible", None)


@pytest.mark.slow
def test_keeps_every_digit_and_every_kind_of_limit(solver):
    """x0 is free, x1 a negative integer, x2 has only an upper limit, and the second row is a range."""
    third = 1 / 3
    program = replace(
        binary_program([1, 1, -1], [[1, 0, 0], [0, 3, 0]], [-1000 * third, -20], [np.inf, 5], offset=-third),
        lower=np.array([-np.inf, -50, -np.inf]),
        upper=np.array([np.inf, np.inf, -third]),
        is_integer=np.array([False, True, False]),
    )
    answer = run(solver, Task(program))
    assert answer.point == pytest.approx([-1000 * third, -6, -third], rel=1e-12)
    assert -1e-4 < answer.bound - program.value(answer.point) < 1e-10


@pytest.mark.slow
def test_the_start_reaches_the_solver_and_survives_an_interrupt(solver):
    program, point = planted_equalities()

    def interrupt_once_under_way(run, deadline):
        if run.start not in (None, "sent") and run.bound is not None and run.bound > 7:
            deadline.interrupt()

    answer = run(solver, Task(program, point), on_update=interrupt_once_under_way)
    assert (answer.start, answer.failure) == ("cutoff" if solver.name == "glpk" else "accepted", None)
    assert answer.point == pytest.approx(point)
    assert 7 < answer.bound < program.value(point)


@pytest.mark.slow
def test_an_optimal_start_is_proved_and_a_poor_one_is_beaten(solver):
    for start in ([0.0, 1, 1, 0], [0.0, 0, 0, 1]):
        answer = run(solver, Task(KNAPSACK, np.array(start)))
        assert (answer.ending, answer.point) == ("finished", pytest.approx([0, 1, 1, 0]))
        assert 93 - 2e-5 < answer.bound < 93 + 1e-9


def hard_knapsack(n=150, n_rows=20):
    rng = np.random.default_rng(1)
    sizes = rng.integers(1, 1000, (n_rows, n))
    gains = sizes.mean(axis=0) + rng.uniform(0, 500, n)
    return binary_program(-gains, sizes, [-np.inf] * n_rows, sizes.sum(axis=1) / 2, offset=gains.sum())


@pytest.mark.slow
@pytest.mark.parametrize("how", ["deadline", "interrupt"])
def test_an_incumbent_survives_a_stop(solver, how, clock):
    program = hard_knapsack()

    def stop_at_the_first_incumbent(run, deadline):
        # CBC gives its point only as it exits. It has one after the root node, where it first counts nodes.
        has_incumbent = run.nodes is not None if solver.name == "cbc" else run.point is not None
        if has_incumbent and run.bound is not None and run.bound > 0:
            clock.expire() if how == "deadline" else deadline.interrupt()

    answer = run(solver, Task(program), on_update=stop_at_the_first_incumbent)
    assert (answer.ending, answer.failure) == ("stopped", None)
    assert program.is_feasible(answer.point, 1e-5)
    assert 0 < answer.bound < program.value(answer.point)


@pytest.mark.slow
def test_cbc_stops_itself_before_the_deadline_and_gives_its_point(monkeypatch):
    """It runs in this process. After the root node its clock jumps to half a second before the limit."""
    program, monitor = hard_knapsack(), Mock(should_stop=False)
    monkeypatch.setattr(
        "boxopt.solvers.cbc.time",
        Mock(monotonic=lambda: LONG - 0.5 if monitor.searched.call_count > 1 else 0.0),
    )
    assert need("cbc").run(Task(program, seconds=LONG), monitor) == "stopped"
    (point,) = monitor.found.call_args.args
    assert program.is_feasible(point, 1e-5)


@pytest.mark.slow
def test_a_stop_at_the_gap_gives_a_bound_short_of_the_point(solver):
    program = hard_knapsack()
    answer = run(solver, Task(program, gap=0.2))
    assert answer.ending == "finished"
    assert 1e-4 < 1 - answer.bound / program.value(answer.point) <= 0.2


@pytest.mark.slow
def test_a_solver_stops_at_its_own_time_limit_and_with_nothing_found_gives_no_point(solver, clock):
    """The deadline's clock stands still, so no stop is sent, and only the solver's own limit ends the run."""
    answer = run(solver, Task(planted_equalities()[0]), seconds=1)
    assert (answer.point, answer.failure) == (None, None)
    assert answer.ending == "stopped"


@pytest.mark.slow
def test_an_unknown_option_is_an_error(solver):
    with pytest.raises(InputError, match="no_such_option"):
        run(solver, Task(KNAPSACK, options={"no_such_option": 1}))


# For each solver: a limit of its own, and an option that would spoil proofs.
OPTIONS = {
    "highs": ("mip_max_nodes", {"mip_feasibility_tolerance": 0.1}),
    "cbc": ("maxN", {"CUTOFF": 5}),
    "glpk": ("tmlim", {"nomip": True}),
    "gurobi": ("node_limit", {"cutoff": 5}),
    "scip": ("limits/nodes", {"numerics/epsilon": 0.001}),
}


@pytest.mark.slow
def test_a_raw_option_reaches_the_solver(solver):
    answer = run(solver, Task(planted_equalities()[0], options={OPTIONS[solver.name][0]: "1"}))
    assert (answer.ending, answer.point) == ("solver_limit", None)


def test_a_wrong_value_and_an_option_that_spoils_proofs_are_refused(solver):
    limit, unsafe = OPTIONS[solver.name]
    for value in ("many", -7):
        with pytest.raises(InputError, match="cannot be"):
            solver.check_options({limit: value})
    with pytest.raises(InputError, match="untrue"):
        solver.check_options(unsafe)


@pytest.mark.parametrize("name", ["export", "max", "logLevel"])
def test_cbc_takes_no_command_as_an_option(name):
    with pytest.raises(InputError, match=name):
        need("cbc").check_options({name: "0"})


@pytest.mark.slow
@pytest.mark.parametrize("profile", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.stem)
def test_every_profile_works(solver, profile):
    options = read_profile(profile, solver.name)
    assert options
    assert run(solver, Task(KNAPSACK, options=options)).bound == pytest.approx(93)


@pytest.mark.parametrize("point", [[1, 1, 0, 0], [0.5, 0, 0, 0], [-1, 0, 0, 0], [np.nan, 0, 0, 0], [0, 0]])
def test_a_program_refuses_points_outside_it(point):
    assert KNAPSACK.is_feasible(np.array([0.0, 1, 1, 0]), 1e-9)
    assert not KNAPSACK.is_feasible(np.array(point, dtype=float), 1e-9)
