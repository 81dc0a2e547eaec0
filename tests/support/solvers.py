"""The solvers under test, a stand-in for one, and the check of a solve's result."""

from functools import cache
from pathlib import Path

import pytest

from boxopt import BoxoptError, Status
from boxopt.solvers import Highs
from boxopt.solvers.lookup import ADAPTERS, find_solver
from boxopt.testing import brute_force
from tests.support.optional import skip_if_absent

FOLDER = Path(__file__).parents[2] / "solvers"
BUILT_IN = list(ADAPTERS)
EXAMPLES = {file.stem: f"{file}:{file.stem.title()}" for file in FOLDER.glob("*.py")}


@cache
def need(name):
    with skip_if_absent(BoxoptError):
        return find_solver(EXAMPLES.get(name, name))


def assert_equals_brute_force(problem, n_boxes, result):
    best = brute_force(problem, n_boxes)
    if best is None:
        assert (result.status, result.boxes, result.bound) == (Status.INFEASIBLE, None, None)
        return
    assert result.status == Status.OPTIMAL, result.notes
    assert result.loss == pytest.approx(problem.score(best).loss, abs=result.tolerance, rel=0)
    assert result.loss == problem.score(result.boxes).loss == result.loss_bound
    assert result.boxes.n_boxes <= n_boxes
    assert not problem.broken_requirements(result.boxes)


def mock_solver(behave, **attributes):
    """A local class and lambdas are pickled by value, so the solver's process need not import this file."""
    return type("Mock", (Highs,), {"name": "mock", "run": staticmethod(behave), **attributes})()
