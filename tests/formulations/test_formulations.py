import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.contrib.solver.common.results import TerminationCondition
from pyomo.core.expr import identify_variables

from boxopt import InputError, Interval, LevelSet, Problem
from boxopt.formulations import Formulation, Ladder, Paper
from boxopt.formulations.lookup import find_formulation
from boxopt.testing import brute_force
from tests.support.problems import random_prices, random_problem, random_requirements, random_table

both = pytest.mark.parametrize("formulation", [Ladder(), Paper()], ids=["ladder", "paper"])


def minimum(model):
    """The optimum, with its solution loaded, or None if the model is infeasible."""
    results = SolverFactory("highs").solve(
        model, rel_gap=0, load_solutions=False, raise_exception_on_nonoptimal_result=False
    )
    if results.termination_condition == TerminationCondition.provenInfeasible:
        return None
    assert results.termination_condition == TerminationCondition.convergenceCriteriaSatisfied
    results.solution_loader.load_vars()
    return results.incumbent_objective


def broken_constraints(model):
    for variable in model.component_data_objects(pyo.Var):
        assert variable.lb <= variable.value <= variable.ub
        assert variable.is_continuous() or variable.value in (0, 1)
    rows = model.component_data_objects(pyo.Constraint)
    return {row.parent_component().name for row in rows if row.slack() < -1e-9}


def assert_equals_brute_force(formulation, problem, n_boxes):
    best = brute_force(problem, n_boxes)
    model = formulation.build(problem, n_boxes)
    found = minimum(model)
    if best is None:
        assert found is None
        return
    loss = pytest.approx(problem.score(best).loss, abs=1e-4)
    boxes = formulation.decode(model, problem)
    assert found == loss
    assert problem.score(boxes).loss == loss
    assert not problem.broken_requirements(boxes)
    formulation.encode(model, problem, best)
    assert pyo.value(model.loss) == loss
    assert not broken_constraints(model)


def awkward_problem(seed, **settings):
    """Infinities, rows of weight 0, and a feature that no positive has."""
    rng = np.random.default_rng([seed, 3])
    X, y, _ = random_table(seed, n_rows=12)
    X["x0"] = X["x0"].replace({0.0: -np.inf, X["x0"].max(): np.inf})
    X["rare"] = np.where((y == 0) & (rng.random(12) < seed % 2 / 2), 1.0, np.nan)
    weights = rng.integers(0, 3, 12)
    weights[[y.argmax(), y.argmin()]] = 1
    return Problem(X, y, sample_weight=weights, **random_prices(seed), **settings)


def random_boxes(problem, rng, most):
    def condition(j):
        levels = problem.features[j].levels
        if levels:
            return LevelSet(j, rng.choice(levels, rng.integers(1, 4)))
        lower, upper = rng.integers(-1, 8) / 2, rng.integers(2, 14) / 2
        return Interval(j, rng.choice([-np.inf, lower]), rng.choice([np.inf, upper]))

    return problem.make_boxes(
        [condition(j) for j in range(problem.n_features) if rng.random() < 0.6]
        for _ in range(rng.integers(most + 1))
    )


@both
@pytest.mark.parametrize("seed", range(45))
def test_equals_brute_force(formulation, seed):
    n_boxes = 1 + seed % 3
    assert_equals_brute_force(formulation, random_problem(seed, n_features=2 + (n_boxes == 1)), n_boxes)


@both
@pytest.mark.parametrize("seed", range(100, 150))
def test_equals_brute_force_under_requirements(formulation, seed):
    assert_equals_brute_force(formulation, random_problem(seed, **random_requirements(seed)), 1 + seed % 2)


@both
@pytest.mark.parametrize("seed", range(24))
def test_equals_brute_force_on_awkward_data(formulation, seed):
    requirements = random_requirements(seed) if seed % 3 else {}
    assert_equals_brute_force(formulation, awkward_problem(seed, **requirements), 1 + seed // 12)


@both
@pytest.mark.parametrize("seed", range(30))
def test_any_boxes_encode_to_a_feasible_point(formulation, seed):
    problem = awkward_problem(seed) if seed % 2 else random_problem(seed, n_features=3)
    model = formulation.build(problem, 3)
    rng = np.random.default_rng(seed)
    for _ in range(8):
        boxes = random_boxes(problem, rng, 3)
        score = problem.score(boxes)
        formulation.encode(model, problem, boxes)
        assert not broken_constraints(model)
        assert pyo.value(model.true_positives) == pytest.approx(score.true_positives)
        assert pyo.value(model.false_positives) == pytest.approx(score.false_positives)
        decoded = problem.score(formulation.decode(model, problem))
        assert decoded.loss - 1e-9 <= pyo.value(model.loss) <= score.loss + 1e-9


@both
def test_boxes_in_any_order_encode_to_their_loss(formulation):
    problem = Problem(np.arange(7.0)[:, None], [0, 1, 0, 1, 1, 0, 0], box_cost=0.2, condition_cost=0.1)
    first, second = [Interval(0, upper=1.5)], [Interval(0, 2.5, 5.5)]
    model = formulation.build(problem, 3)
    for boxes in map(problem.make_boxes, [[first, second], [second, first], [[]], [second], []]):
        formulation.encode(model, problem, boxes)
        assert not broken_constraints(model)
        assert pyo.value(model.objective) == pytest.approx(problem.score(boxes).loss)


@both
@pytest.mark.parametrize(
    "requirement",
    [
        {"min_recall": 0.9},
        {"min_precision": 0.9},
        {"max_false_alarms": 0},
        {"max_conditions": 1},
        {"only_above": "x0"},
        {"only_below": "x0"},
    ],
    ids=lambda requirement: next(iter(requirement)),
)
def test_a_broken_requirement_breaks_the_constraint_of_its_name(formulation, requirement):
    problem = Problem(np.arange(7.0)[:, None], [0, 1, 0, 1, 0, 1, 0], **requirement)
    model = formulation.build(problem, 1)
    formulation.encode(model, problem, problem.make_boxes([[Interval(0, 1, 3)]]))
    assert broken_constraints(model) == set(requirement)


@both
@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e300, 0), (1e-3, 1e12)])
def test_the_scale_of_the_data_does_not_matter(formulation, scale, offset):
    X, y, _ = random_table(5, messy=False)
    assert_equals_brute_force(formulation, Problem(X * scale + offset, y, condition_cost=0.1), 2)


@both
def test_dates_are_numeric(formulation):
    days = pd.to_datetime(["2024-01-01", "2024-02-01", None, "2024-03-01", "2024-04-01"])
    problem = Problem(pd.DataFrame({"day": days}), [0, 1, 0, 1, 0])
    model = formulation.build(problem, 1)
    assert minimum(model) == pytest.approx(0)
    assert formulation.decode(model, problem).rules() == ["2024-02-01 ≤ day ≤ 2024-03-01"]


@pytest.mark.parametrize("seed", range(25))
def test_neighbour_cuts_keep_the_optimum(seed):
    problem = random_problem(seed, n_rows=60, n_features=3, **(random_requirements(seed) if seed % 2 else {}))
    assert_equals_brute_force(Ladder(), problem, 1)


def cloud(**prices):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3)).round(1)
    return Problem(X, np.abs(X - 0.3).sum(axis=1) + rng.normal(size=80) < 1.5, **prices)


@pytest.mark.parametrize(
    ("formulation", "n_boxes", "condition_cost", "bound"),
    [
        (Ladder(), 1, 0, 7.271186),
        (Ladder(), 1, 0.5, 9.669492),
        (Ladder(), 2, 0, 2.067797),
        (Ladder(), 2, 0.5, 3.281780),
        (Paper(), 1, 0, 0),
        (Paper(), 2, 0.5, 0),
    ],
)
def test_lp_bound_is_pinned(formulation, n_boxes, condition_cost, bound):
    model = formulation.build(cloud(condition_cost=condition_cost), n_boxes)
    pyo.TransformationFactory("core.relax_integer_vars").apply_to(model)
    assert minimum(model) == pytest.approx(bound, abs=1e-5)


@both
@pytest.mark.parametrize("n_boxes", [1, 3])
def test_nonzeros_are_estimated_from_above(formulation, n_boxes):
    problem = cloud()
    rows = formulation.build(problem, n_boxes).component_data_objects(pyo.Constraint)
    nonzeros = sum(len(list(identify_variables(row.body))) for row in rows)
    assert nonzeros <= formulation.estimate_nonzeros(problem, n_boxes) <= 1.5 * nonzeros


@both
def test_misuse_is_explained(formulation):
    problem = random_problem(0)
    model = formulation.build(problem, 1)
    with pytest.raises(InputError, match="no solution to decode"):
        formulation.decode(model, problem)
    with pytest.raises(InputError, match="2 boxes do not fit"):
        formulation.encode(model, problem, problem.make_boxes([[], []]))
    with pytest.raises(InputError, match="number of boxes"):
        formulation.build(problem, 0)


def test_formulations_are_found_by_name_class_or_object():
    paper = Paper(margin=0.1)
    assert isinstance(paper, Formulation)
    assert find_formulation(paper) is paper
    assert type(find_formulation("ladder")) is type(find_formulation(Ladder)) is Ladder
    with pytest.raises(InputError, match="choose ladder or paper"):
        find_formulation("stairs")
    with pytest.raises(InputError, match="no method build, decode"):
        find_formulation(type("Half", (), {"encode": print})())
