"""Every solver through `solve` and the command line: optima, names, remedies and written models."""

import json
import re
import subprocess

import highspy
import pyomo.environ as pyo
import pytest

import boxopt
from boxopt import Status
from boxopt.cli import main
from boxopt.formulations import Ladder
from boxopt.testing import brute_force
from tests.support.problems import (
    noisy_problem,
    random_problem,
)
from tests.support.solvers import BUILT_IN, EXAMPLES, assert_equals_brute_force, need

STARTS = ["polished", "fast", "none"]
REQUIREMENTS = {
    "free": {},
    "min_recall": {"min_recall": 0.9},
    "min_precision": {"min_precision": 0.9},
    "max_false_alarms": {"max_false_alarms": 0},
    "max_conditions": {"max_conditions": 1},
    "one_sided": {"only_above": ["x0"]},
}


def least_loss(problem, n_boxes):
    best = brute_force(problem, n_boxes)
    return None if best is None else problem.score(best).loss


def problem_that_needs_a_solver(first_seed, n_boxes, requirements):
    """Its optimum is above 0, which would prove itself, and the requirement changes it."""
    for seed in range(first_seed, first_seed + 1000):
        free, problem = random_problem(seed), random_problem(seed, **requirements)
        loss = least_loss(problem, n_boxes)
        if loss and (not requirements or loss > least_loss(free, n_boxes) + 1e-6):
            return problem
    raise AssertionError("no such problem")


@pytest.mark.slow
@pytest.mark.parametrize("requirement", REQUIREMENTS)
@pytest.mark.parametrize("warm_start", STARTS)
@pytest.mark.parametrize("formulation", ["ladder", "paper"])
@pytest.mark.parametrize("solver", BUILT_IN)
def test_equals_brute_force(solver, formulation, warm_start, requirement):
    case = STARTS.index(warm_start) + 3 * list(REQUIREMENTS).index(requirement)
    n_boxes = 1 + case % 2
    problem = problem_that_needs_a_solver(50 * case, n_boxes, REQUIREMENTS[requirement])
    result = boxopt.solve(problem, n_boxes, formulation, need(solver), warm_start=warm_start, threads=1)
    assert_equals_brute_force(problem, n_boxes, result)
    assert (result.solver, result.solver_report.stopped_by) == (solver, "proof")
    assert result.solver_seconds > 0
    assert result.solver_report.version and result.solver_report.nonzeros


@pytest.mark.slow
@pytest.mark.parametrize("solver", [*BUILT_IN, *EXAMPLES])
def test_infeasible_requirements_are_proved(solver):
    problem = noisy_problem(30, min_recall=1, max_false_alarms=0)
    result = boxopt.solve(problem, 1, solver=need(solver), warm_start="none")
    assert (result.status, brute_force(problem, 1)) == (Status.INFEASIBLE, None)


class Maximised(Ladder):
    def build(self, problem, n_boxes):
        model = super().build(problem, n_boxes)
        model.objective.deactivate()
        model.own = pyo.Objective(expr=-1000 - model.loss, sense=pyo.maximize)
        return model


@pytest.mark.slow
@pytest.mark.parametrize("solver", [*BUILT_IN, *EXAMPLES])
def test_a_negative_maximum_with_a_constant_and_a_start(solver):
    problem = noisy_problem(30)
    result = boxopt.solve(problem, 2, Maximised(), need(solver), warm_start="fast")
    assert result.status == Status.OPTIMAL
    assert result.objective == result.bound == pytest.approx(-1000 - least_loss(problem, 2), abs=1e-6)
    assert result.solver_report.start == ("cutoff" if solver == "glpk" else "accepted")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "needs"), [("appsi_highs", "highs"), ("gurobi_direct", "gurobi")])
def test_another_pyomo_solver_works_by_name(name, needs):
    need(needs)
    problem = noisy_problem(30)
    result = boxopt.solve(problem, 1, solver=name, seed=3)
    assert_equals_brute_force(problem, 1, result)
    assert result.solver_report.start in ("sent", "unused")
    assert any("cannot honour the seed" in note for note in result.notes)
    assert any("options are not checked" in note for note in result.notes)


@pytest.mark.parametrize(("name", "remedy"), [("cbc", "coinor-cbc"), ("glpk", "glpk-utils"), ("ipopt", "")])
def test_a_missing_solver_gives_the_remedy(name, remedy, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["solve", "--solver", name]) == 2
    assert re.fullmatch(f"Error: the solver {name} is not installed: .*{remedy}.*\n", capsys.readouterr().err)


@pytest.mark.slow
@pytest.mark.parametrize("formulation", ["ladder", "paper"])
@pytest.mark.parametrize(("suffix", "flag"), [(".lp", "--lp"), (".mps", "--freemps")])
def test_a_written_model_has_the_same_optimum_elsewhere(formulation, suffix, flag, tmp_path):
    file = tmp_path / f"model{suffix}"
    result = boxopt.solve(noisy_problem(20, box_cost=0.1), 2, formulation, write_model=file)
    assert list(tmp_path.iterdir()) == [file]
    assert "covered(0)" in file.read_text()
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.readModel(str(file))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(result.loss, abs=1e-4)
    need("glpk")
    log = subprocess.run(["glpsol", flag, file, "--pcost"], capture_output=True, text=True, check=True).stdout
    assert float(re.findall(r"mip = +(\S+)", log)[-1]) == pytest.approx(result.loss, abs=1e-4)


def test_a_model_is_written_even_if_the_start_needs_no_solver(tmp_path):
    result = boxopt.solve(boxopt.Problem([[0], [1]], [0, 1]), 1, write_model=tmp_path / "model.LP")
    assert (result.loss, result.solver_seconds) == (0, 0)
    assert "covered" in (tmp_path / "model.LP").read_text()


def test_a_model_not_written_in_time_leaves_the_old_file(tmp_path):
    file = tmp_path / "model.lp"
    file.write_text("old")
    result = boxopt.solve(noisy_problem(), 1, time_limit=1e-9, write_model=file)
    assert file.read_text() == "old"
    assert any("Nothing was written" in note for note in result.notes)


def test_the_solvers_command_lists_each_with_its_remedy(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["solvers", "--json"]) == 0
    rows = {row["name"]: row for row in json.loads(capsys.readouterr().out)["solvers"]}
    assert set(BUILT_IN) <= set(rows)
    assert (rows["highs"]["available"], rows["cbc"]["available"]) == (True, False)
    assert main(["solvers"]) == 0
    assert re.search(r"cbc +not installed.*coinor-cbc", capsys.readouterr().out, re.DOTALL)
