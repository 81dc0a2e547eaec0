"""The authors' own model, and margins."""

import numpy as np
import pyomo.environ as pyo
import pytest

from boxopt import InputError, Problem, solve
from boxopt.formulations import GohRudin, Paper
from boxopt.testing import brute_force
from tests.support.formulations import minimum


@pytest.mark.parametrize("seed", range(3))
def test_with_a_margin_below_the_spacing_it_has_the_problems_optimum(seed):
    rng = np.random.default_rng(seed)
    problem, n_boxes = Problem(rng.integers(4, size=(10, 2)), np.arange(10) < 4), 1 + seed % 2
    best, formulation = brute_force(problem, n_boxes), GohRudin()
    model = formulation.build(problem, n_boxes)
    assert minimum(model) == pytest.approx(problem.score(best).objective, abs=1e-4)
    boxes = formulation.decode(model, problem)
    assert problem.score(boxes).loss == pytest.approx(problem.score(best).loss)
    formulation.encode(model, problem, boxes)
    assert min(row.slack() for row in model.component_data_objects(pyo.Constraint)) > -1e-9


def test_a_printed_constraint_names_its_data():
    model = GohRudin().build(Problem([[0.0], [1.0]], [0, 1]), 1)
    printed = str(model.lower_test_if[0, 1, 0].expr)
    assert all(name in printed for name in ("x[1,0]", "lower[0,0]", "margin[0]", "big_m"))


def test_its_margin_is_in_the_units_of_the_data():
    problem = Problem([[0.0], [1.0], [1.08], [2.0]], [0, 0, 1, 1])
    result = solve(problem, 1, "Goh_Rudin")
    assert (result.status, result.formulation, result.loss) == ("optimal", "goh_rudin", 1)
    assert (result.custom_objective, result.maximised) == (True, False)


@pytest.mark.parametrize(("margin", "loss"), [({"x0": 0.05, "x1": 0.2}, 0), ({"X0": 0.2, "x1": 0.05}, 1)])
@pytest.mark.parametrize("kind", [GohRudin, Paper])
def test_each_feature_may_have_its_own_margin(kind, margin, loss):
    problem = Problem([[-1, 0], [-0.1, 0], [0.1, 0], [1, 0]], [0, 0, 1, 1])
    value = minimum(kind(margin=margin).build(problem, 1))
    assert (value if kind is Paper else problem.perfect_objective - value) == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (Problem([[0], [2e4]], [0, 1]), "would cut off models"),
        (Problem([[0], [np.nan]], [0, 1]), "only finite numbers"),
        (Problem([[0], [1]], [0, 1], max_flagged=1), "no requirements"),
    ],
)
def test_what_it_does_not_model_is_refused(problem, message):
    with pytest.raises(InputError, match=message):
        solve(problem, 1, "goh_rudin")
