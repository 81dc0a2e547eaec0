"""What both built-in formulations must do, against brute force."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo.core.expr import identify_variables

from boxopt import InputError, Interval, Problem
from boxopt.formulations import Formulation, Ladder, Paper
from boxopt.formulations.contract import traits_of
from boxopt.formulations.lookup import find_formulation
from boxopt.runtime.deadline import Deadline
from boxopt.solving.built_model import build_model
from tests.support.formulations import (
    arbitrary_boxes,
    assert_equals_brute_force,
    both,
    broken_constraints,
    minimum,
)
from tests.support.marks import slow_after
from tests.support.problems import (
    awkward_problem,
    cloud,
    random_problem,
    random_requirements,
    random_table,
)


@both
@pytest.mark.parametrize("seed", slow_after(3, range(45)))
def test_equals_brute_force(formulation, seed):
    n_boxes = 1 + seed % 3
    assert_equals_brute_force(formulation, random_problem(seed, n_features=2 + (n_boxes == 1)), n_boxes)


@both
@pytest.mark.parametrize("seed", slow_after(3, range(100, 150)))
def test_equals_brute_force_under_requirements(formulation, seed):
    assert_equals_brute_force(formulation, random_problem(seed, **random_requirements(seed)), 1 + seed % 2)


@both
@pytest.mark.parametrize("seed", slow_after(3, range(24)))
def test_equals_brute_force_on_awkward_data(formulation, seed):
    requirements = random_requirements(seed) if seed % 3 else {}
    assert_equals_brute_force(formulation, awkward_problem(seed, **requirements), 1 + seed // 12)


@both
@pytest.mark.parametrize("seed", slow_after(3, range(30)))
def test_any_boxes_encode_to_a_feasible_point(formulation, seed):
    problem = awkward_problem(seed) if seed % 2 else random_problem(seed, n_features=3)
    model = formulation.build(problem, 3)
    rng = np.random.default_rng(seed)
    for _ in range(8):
        boxes = arbitrary_boxes(problem, rng, 3)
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


@pytest.mark.parametrize("seed", slow_after(3, range(25)))
def test_neighbour_cuts_keep_the_optimum(seed):
    problem = random_problem(seed, n_rows=60, n_features=3, **(random_requirements(seed) if seed % 2 else {}))
    assert_equals_brute_force(Ladder(), problem, 1)


@pytest.mark.parametrize(
    ("formulation", "n_boxes", "condition_cost", "bound"),
    [
        (Ladder(), 1, 0, 7.271186),
        (Ladder(), 1, 0.5, 9.983051),
        (Ladder(), 2, 0, 2.656221),
        (Ladder(), 2, 0.5, 5.765395),
        (Paper(), 1, 0, 0),
        (Paper(), 2, 0.5, 0),
    ],
)
def test_lp_bound_is_pinned(formulation, n_boxes, condition_cost, bound):
    model = build_model(
        formulation, cloud(condition_cost=condition_cost), n_boxes, Deadline.after(None)
    ).model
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
    with pytest.raises(InputError, match="there is no formulation"):
        find_formulation("stairs")
    with pytest.raises(InputError, match="no method build, decode"):
        find_formulation(type("Half", (), {"encode": print})())


@pytest.mark.parametrize("base", [Ladder, Paper])
def test_a_subclass_keeps_the_guaranteed_names_but_is_not_taken_for_the_standard_model(base):
    own, inherited = traits_of(base()), traits_of(type("Mine", (base,), {})())
    assert (own.name, own.is_standard) == (base.__name__.lower(), True)
    assert (inherited.name, inherited.is_standard, inherited.has_guaranteed_names) == ("Mine", False, True)
