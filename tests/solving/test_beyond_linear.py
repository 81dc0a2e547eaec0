"""SOS constraints, quadratic terms, priorities and disjunctions, and additions beyond a solver's reach."""

import re
import subprocess

import highspy
import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunction

from boxopt import InputError, Problem, solve
from boxopt.solvers import Capabilities
from tests.support.enumeration import least_loss, plain_loss, tiny_problem
from tests.support.solvers import mock_solver, need

PROBLEM = Problem(np.arange(12.0)[:, None], [0, 0, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0], 1)
CATCHES, PRICES = [0, 1, 2, 3, 20], [0, 1.5, -0.5, 2, 2]


def one_of_the_first_rows(m, problem):
    examples = list(dict.fromkeys(m.example_of_row[np.flatnonzero(problem.y & (problem.weights > 0))]))[:3]
    m.choice = pyo.SOSConstraint(var=m.covered, index=examples, sos=1)

    def price(flagged):
        return 0 if sum(flagged[m.example_of_row == i].any() for i in examples) <= 1 else None

    return price


def piecewise_price(m, problem):
    m.share = pyo.Var(range(len(CATCHES)), within=pyo.NonNegativeReals)
    m.choice = pyo.SOSConstraint(var=m.share, sos=2)
    m.whole = pyo.Constraint(expr=sum(m.share.values()) == 1)
    m.tied = pyo.Constraint(expr=pyo.sum_product(CATCHES, m.share) == m.true_positives)
    m.objective.expr = m.loss + pyo.sum_product(PRICES, m.share)
    return lambda flagged: np.interp(problem.weights @ (flagged & problem.y), CATCHES, PRICES)


def squared_excess(m, problem):
    m.excess = pyo.Var(within=pyo.NonNegativeReals)
    m.tied = pyo.Constraint(expr=m.excess >= m.true_positives - 1)
    m.objective.expr, m.objective.sense = problem.perfect_objective - m.loss - 0.4 * m.excess**2, pyo.maximize
    return lambda flagged: 0.4 * max(0, problem.weights @ (flagged & problem.y) - 1) ** 2


def product_in_a_range(m, problem):
    m.choice = pyo.Constraint(expr=(2, m.true_positives * m.false_positives + m.true_positives + 1, 4))

    def price(flagged):
        caught, alarms = (problem.weights @ (flagged & rows) for rows in (problem.y, ~problem.y))
        return 0 if 1 <= caught * alarms + caught <= 3 else None

    return price


def as_extension(addition, prices):
    return lambda m, problem: prices.append(addition(m, problem))


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 5))])
@pytest.mark.parametrize(
    ("addition", "solver"),
    [
        *((each, name) for each in (one_of_the_first_rows, piecewise_price) for name in ("cbc", "gurobi")),
        (squared_excess, "gurobi"),
        (product_in_a_range, "gurobi"),
    ],
)
def test_the_optimum_is_that_of_enumeration(addition, solver, seed):
    problem, n_boxes, prices = tiny_problem(seed, 8, 3), 1 + seed % 2, []
    result = solve(problem, n_boxes, solver=need(solver), extend=as_extension(addition, prices), threads=1)

    def loss(sizes, inside):
        price = prices[0](inside.any(axis=0))
        return (
            None if price is None else price + plain_loss(problem, inside.any(axis=0), len(sizes), sum(sizes))
        )

    best = least_loss(problem, n_boxes, loss, lambda box: sum(part.n_conditions for part in box))
    assert result.status == "optimal", result.notes
    assert result.loss == pytest.approx(best, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("addition", [piecewise_price, squared_excess, product_in_a_range])
def test_pyomo_passes_on_what_its_solver_declares(addition):
    direct, through = (
        solve(PROBLEM, 1, solver=name, extend=as_extension(addition, []))
        for name in (need("gurobi"), "gurobi_direct")
    )
    assert (through.status, through.loss) == ("optimal", pytest.approx(direct.loss, abs=1e-5))


@pytest.mark.parametrize(
    "solver",
    ["auto", "native", "highs", mock_solver(print, capabilities=Capabilities(True, True, True, True))],
)
@pytest.mark.parametrize(
    ("addition", "message"),
    [
        (one_of_the_first_rows, "choice is an SOS constraint.*cbc or gurobi"),
        (product_in_a_range, "constraint choice has a quadratic term.*gurobi"),
        (squared_excess, "objective has a quadratic term.*gurobi"),
    ],
)
def test_other_solvers_refuse_it_by_name(addition, message, solver):
    with pytest.raises(InputError, match=message):
        solve(PROBLEM, 1, solver=solver, extend=as_extension(addition, []))


@pytest.mark.parametrize(
    ("solver", "evidence"), [("cbc", "priorities"), ("gurobi", "branch priorities"), ("auto", None)]
)
def test_priorities_reach_the_solver_or_get_a_note(solver, evidence, tmp_path, caplog):
    def boxes_first(m, problem):
        m.priority = pyo.Suffix(direction=pyo.Suffix.EXPORT, datatype=pyo.Suffix.INT)
        m.priority[m.used] = 5

    asked = {"solver": need(solver), "write_log": tmp_path / "log"} if evidence else {}
    result = solve(PROBLEM, 1, extend=boxes_first, warm_start="none", **asked)
    assert (result.status, result.loss, caplog.records) == ("optimal", 1, [])
    assert any("branching priorities" in note for note in result.notes) == (not evidence)
    assert not evidence or evidence in (tmp_path / "log").read_text().lower()


def test_a_disjunction_is_told_the_transformation_that_makes_it_solvable():
    def either(m, problem):
        m.either = Disjunction(expr=[[m.true_positives <= 1], [m.true_positives >= 4]])

    with pytest.raises(InputError, match="either is a Disjunction") as raised:
        solve(PROBLEM, 1, extend=either)

    def transform(m, problem):
        pyo.TransformationFactory(re.search(r'"(.+)"', str(raised.value))[1]).apply_to(m)

    result = solve(PROBLEM, 1, extend=[either, transform])
    assert (result.status, result.loss) == ("optimal", 3)


@pytest.mark.parametrize("settings", [{}, {"solver": "highs"}, {"stop_after": "polished"}])
def test_an_unbounded_addition_is_named(settings):
    def reward(m, problem):
        m.bonus = pyo.Var()
        m.floor = pyo.Constraint(expr=m.bonus >= m.true_positives)
        m.objective.expr = m.loss - m.bonus

    with pytest.raises(InputError, match=r"unbounded.*bonus"):
        solve(PROBLEM, 1, extend=reward, **settings)


@pytest.mark.parametrize(("big_m", "status"), [(100, "optimal"), (1e8, "feasible")])
def test_a_big_m_beyond_the_tolerances_gives_no_proof(big_m, status):
    def fee(m, problem):
        m.pays = pyo.Var(within=pyo.Binary)
        m.switch = pyo.Constraint(expr=m.true_positives <= 1 + big_m * m.pays)
        m.objective.expr = m.loss + 0.5 * m.pays

    result = solve(PROBLEM, 1, solver=need("cbc"), extend=fee)
    assert result.status == status
    assert result.loss_bound <= 1.5 + 1e-6
    assert any("switch" in note for note in result.notes) == (status == "feasible")


@pytest.mark.parametrize(("solver", "option"), [("gurobi", "ObjScale"), ("cbc", "integerTolerance")])
def test_an_option_that_loosens_the_tolerances_is_refused(solver, option):
    with pytest.raises(InputError, match="proofs untrue"):
        solve(PROBLEM, 1, solver=need(solver), options={option: 0.01})


def test_every_reader_finds_the_same_optimum_in_a_maximised_mps_file(tmp_path):
    def most_right(m, problem):
        m.objective.expr, m.objective.sense = 20 - m.loss, pyo.maximize

    path = str(tmp_path / "model.mps")
    solve(PROBLEM, 1, solver="none", extend=most_right, write_model=path)
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(path)
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(-19)
    for solver, command in (("cbc", ["cbc", path, "solve"]), ("glpsol", ["glpsol", "--freemps", path])):
        need(solver)
        log = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert float(re.findall(r"(?:Objective value:|mip =) +(\S+)", log)[-1]) == pytest.approx(-19)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_cbc_agrees_with_gurobi_on_overlapping_sets_of_integers(seed):
    def sets(m, problem):
        rng = np.random.default_rng(seed)
        m.amount = pyo.Var(range(12), within=pyo.Integers, bounds=(0, 3))
        m.limits = pyo.Constraint(
            range(5), rule=lambda m, _: pyo.sum_product(rng.integers(-2, 6, 12).tolist(), m.amount) <= 9
        )
        members = {n: rng.permutation(12)[:5].tolist() for n in range(3)}
        m.sets = pyo.SOSConstraint(range(3), var=m.amount, index=members, sos=1 + seed % 2)
        m.objective.expr = m.loss - pyo.sum_product(rng.integers(1, 9, 12).tolist(), m.amount)

    cbc, gurobi = (solve(PROBLEM, 1, solver=need(name), extend=sets) for name in ("cbc", "gurobi"))
    assert (cbc.status, cbc.loss) == ("optimal", pytest.approx(gurobi.loss))
