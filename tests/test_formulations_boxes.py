"""What the ladder adds for several boxes: their order, and the floor under the errors."""

from itertools import permutations

import numpy as np
import pyomo.environ as pyo
import pytest

from boxopt import InputError, Problem, solve
from boxopt.formulations import Ladder, floor
from boxopt.testing import brute_force
from tests.problems import random_problem, random_requirements, random_table
from tests.test_formulations import (
    assert_equals_brute_force,
    awkward_problem,
    broken_constraints,
    cloud,
    minimum,
    random_boxes,
)


def relaxed_minimum(model):
    pyo.TransformationFactory("core.relax_integer_vars").apply_to(model)
    return minimum(model)


def free_problem(seed):
    X, y, weights = random_table(seed, n_rows=22)
    return Problem(X, y, sample_weight=weights)


@pytest.mark.parametrize("effort", [0, 1e-4], ids=["no floor", "unfinished floor"])
@pytest.mark.parametrize("seed", range(200, 224))
def test_the_optimum_does_not_depend_on_the_floor(seed, effort):
    make = random_problem if seed % 4 else awkward_problem
    problem = make(seed, **(random_requirements(seed) if seed % 3 == 0 else {}))
    assert_equals_brute_force(Ladder(effort), problem, 2 + (seed % 4 == 1))


@pytest.mark.parametrize("seed", range(20))
def test_a_finished_floor_is_the_least_error(seed):
    problem = free_problem(seed)
    least = problem.score(brute_force(problem, 2)).loss
    bound = relaxed_minimum(Ladder().build(problem, 2))
    assert 0.99 * least - 1e-6 <= bound <= least + 1e-6


@pytest.mark.parametrize("seed", range(20))
def test_groups_of_positives_never_overstate_the_errors(seed, monkeypatch):
    monkeypatch.setattr(floor, "_MOST_POSITIVES", 2)
    monkeypatch.setattr(floor, "_GROUP_SIZE", 4)
    problem = free_problem(seed)
    assert_equals_brute_force(Ladder(), problem, 2)


def test_boxes_encode_to_a_feasible_point_in_every_order():
    problem, ladder, rng = cloud(), Ladder(floor_effort=0.001), np.random.default_rng(0)
    model = ladder.build(problem, 3)
    assert model.error_rows.lb > 0
    for _ in range(12):
        boxes = random_boxes(problem, rng, 3)
        for order in permutations(boxes):
            ladder.encode(model, problem, boxes.with_boxes(order))
            assert not broken_constraints(model)
            assert pyo.value(model.loss) == pytest.approx(problem.score(boxes).loss)


def test_an_unfinished_floor_does_not_bound_another_objective():
    class FewestConditions(Ladder):
        floor_effort = 0.001

        def build(self, problem, n_boxes):
            model = super().build(problem, n_boxes)
            assert model.error_rows.lb > 0
            model.objective.expr = model.conditions
            return model

    result = solve(cloud(), boxes=2, formulation=FewestConditions(), solver="highs")
    assert (result.status, result.loss, result.loss_bound) == ("optimal", 0, 0)


def test_a_negative_effort_is_refused():
    with pytest.raises(InputError, match="effort"):
        Ladder(floor_effort=-1)
