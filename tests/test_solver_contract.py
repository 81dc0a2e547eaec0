"""What every adapter must do, run in its own process as `solve` runs it."""

from dataclasses import replace

import numpy as np
import pytest

from boxopt import InputError
from boxopt.deadline import Deadline
from boxopt.solvers import LinearProgram, Solver, Task
from boxopt.solvers.lookup import ADAPTERS
from boxopt.solvers.process import SolverProcess


@pytest.fixture(params=ADAPTERS)
def solver(request):
    adapter = ADAPTERS[request.param]()
    availability = adapter.availability()
    if not availability.usable:
        pytest.skip(f"{adapter.name}: {availability.remedy}")
    return adapter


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


def run(solver, task, seconds=60, on_news=lambda run, deadline: None):
    deadline = Deadline.after(seconds)
    with SolverProcess(solver, task.options) as process:
        return process.run(task, deadline, lambda run: on_news(run, deadline))


def test_describes_itself(solver):
    assert isinstance(solver, Solver)
    assert solver.availability().version


def test_proves_an_optimum_with_its_offset(solver):
    answer = run(solver, Task(KNAPSACK, threads=2, seed=2**40))
    assert answer.ending == "finished"
    assert answer.point == pytest.approx([0, 1, 1, 0])
    assert answer.bound == pytest.approx(93)
    assert answer.start is None


def test_solves_a_program_with_no_integers(solver):
    answer = run(
        solver, Task(replace(KNAPSACK, is_integer=np.zeros(4, dtype=bool), row_upper=np.array([3.0])))
    )
    assert answer.bound == pytest.approx(100 - 3 - 4 / 3)


def test_proves_infeasibility(solver):
    answer = run(solver, Task(binary_program([1, 1], [[2, 2]], [1], [1])))
    assert (answer.ending, answer.point) == ("infeasible", None)


def test_the_start_reaches_the_solver_and_survives_an_interrupt(solver):
    if not solver.capabilities.start:
        pytest.skip(f"{solver.name} takes no start")
    program, point = planted_equalities()
    answer = run(solver, Task(program, point), on_news=lambda run, clock: run.nodes and clock.interrupt())
    assert (answer.start, answer.failure) == ("accepted", None)
    assert answer.point == pytest.approx(point)
    assert 7 < answer.bound < program.value(point)


def test_a_stop_with_nothing_found_gives_no_point(solver):
    answer = run(solver, Task(planted_equalities()[0]), seconds=1)
    assert (answer.point, answer.failure) == (None, None)
    assert answer.ending in ("stopped", None)


def test_an_unknown_option_is_an_error(solver):
    with pytest.raises(InputError, match="no_such_option"):
        run(solver, Task(KNAPSACK, options={"no_such_option": 1}))


def test_a_raw_option_reaches_highs():
    answer = run(ADAPTERS["highs"](), Task(planted_equalities()[0], options={"mip_max_nodes": "3"}))
    assert (answer.ending, answer.nodes) == ("solver_limit", 3)


@pytest.mark.parametrize("point", [[1, 1, 0, 0], [0.5, 0, 0, 0], [-1, 0, 0, 0], [np.nan, 0, 0, 0], [0, 0]])
def test_a_program_refuses_points_outside_it(point):
    assert KNAPSACK.is_feasible(np.array([0.0, 1, 1, 0]), 1e-9)
    assert not KNAPSACK.is_feasible(np.array(point, dtype=float), 1e-9)
