"""Solving and inspecting a formulation's Pyomo model directly, without `solve`."""

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.contrib.solver.common.results import TerminationCondition

from boxopt import Interval, LevelSet
from boxopt.formulations import Ladder, Paper
from boxopt.testing import brute_force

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


def arbitrary_boxes(problem, rng, most):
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
