"""What a researcher takes from a solve: bounds, the log, and an instance with its start."""

import highspy
import pyomo.environ as pyo
import pytest

from boxopt import InputError, solve
from boxopt.formulations import Ladder
from tests.support.formulations import minimum
from tests.support.problems import noisy_problem
from tests.support.solvers import need


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["highs", "cbc", "glpk", "gurobi"])
def test_the_relaxation_the_root_and_the_log(solver, tmp_path):
    problem = noisy_problem(40, condition_cost=0.3)
    relaxed = Ladder().build(problem, 1)
    pyo.TransformationFactory("core.relax_integer_vars").apply_to(relaxed)
    result = solve(
        problem, 1, solver=need(solver), lp_bound=True, write_log=tmp_path / "log", warm_start="fast"
    )
    report = result.solver_report
    assert report.lp_bound == pytest.approx(minimum(relaxed), abs=1e-4)
    assert report.lp_bound - 1e-3 <= report.root_bound <= result.loss + 1e-6
    assert solver in (tmp_path / "log").read_text().lower()


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_an_instance_is_written_with_its_start_and_not_solved(suffix, tmp_path):
    model, start = tmp_path / f"model.{suffix}", tmp_path / "start.mst"
    result = solve(noisy_problem(40), 2, solver="none", write_model=model, write_start=start)
    assert (result.status, result.solver, result.solver_seconds) == ("feasible", "none", 0)
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(model))
    for name, value in map(str.split, start.read_text().splitlines()):
        highs.changeColBounds(highs.getColByName(name)[1], float(value), float(value))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(result.loss)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"write_start": "start.mst"}, "write the model too"),
        ({"write_model": "m.lp", "write_log": "m.lp"}, "both name"),
        ({"write_log": "log", "solver": "native"}, "native solver cannot"),
        ({"lp_bound": True, "solver": "none"}, "need a solver"),
    ],
)
def test_an_output_that_cannot_be_given_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        solve(noisy_problem(20), 1, **arguments)
