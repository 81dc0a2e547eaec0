"""Refusing a model that is too large for memory or for the solver's licence, before it is built."""

from __future__ import annotations

import numpy as np

from boxopt.errors import BoxoptError, UnavailableError
from boxopt.formulations import Formulation
from boxopt.formulations.traits import Traits, traits_of
from boxopt.geometry.grid import Grid
from boxopt.problem import Problem
from boxopt.solvers.contract import Availability

# Pyomo and a solver together need several gigabytes for this many, and no proof comes at this size.
MAX_NONZEROS = 10_000_000
_SAMPLED_CELLS = 1_000_000


def check_size(formulation: Formulation, name: str, problem: Problem, n_boxes: int) -> None:
    """Raise `BoxoptError` if the estimated size is too large. With no estimate, only the deadline applies."""
    traits = traits_of(formulation)
    estimate = getattr(formulation, "estimate_nonzeros", None)
    nonzeros = estimate(problem, n_boxes) if estimate else 0
    if nonzeros > MAX_NONZEROS and traits.has_guaranteed_names:
        nonzeros *= _share_of_distinct_rows(problem)
    if nonzeros > MAX_NONZEROS:
        fewer = "boxes, rows or columns" if n_boxes > 1 else "rows or columns"
        other = f", the {traits.smaller_formulation} formulation" if traits.smaller_formulation else ""
        native = "the native solver, " if traits.is_standard else ""
        raise BoxoptError(
            f"the {name} model with {n_boxes} box{'es' * (n_boxes > 1)} is too large to build: about "
            f"{nonzeros / 1e6:,.1f} million nonzeros, and the limit is {MAX_NONZEROS / 1e6:g} million; "
            f"use {native}fewer {fewer}{other}, or Fast Boxes alone"
        )


def check_licence(solver: str, availability: Availability, size: int, description: str) -> None:
    limit = availability.size_limit
    if limit is not None and size > limit:
        raise UnavailableError(
            f"the licence of {solver} allows {limit:,} variables and {limit:,} constraints, and this model "
            f"has {description}: {availability.remedy or 'choose another solver'}"
        )


def check_licence_early(
    solver: str, availability: Availability, traits: Traits, problem: Problem, may_be_compact: bool
) -> None:
    """Check a lower bound on the model's size, since building the model could use up the time limit."""
    if availability.size_limit is None:
        return
    if traits.has_guaranteed_names and problem.n_rows > availability.size_limit:
        grid = Grid.of(problem)
        # The compact model merges more of the negatives.
        n_examples = (
            grid.n_positives if may_be_compact and traits.compact_form(problem, 2) else grid.n_examples
        )
        check_licence(solver, availability, n_examples, f"over {n_examples:,} variables")
    if traits.count_constraints:
        n_constraints = traits.count_constraints(problem)
        check_licence(solver, availability, n_constraints, f"over {n_constraints:,} constraints")


def _share_of_distinct_rows(problem: Problem) -> float:
    """Estimated from a sample, which has fewer duplicates than the table, so it errs on the high side."""
    size = min(problem.n_rows, max(100, _SAMPLED_CELLS // problem.n_features), 100_000)
    rows = np.random.default_rng(0).choice(problem.n_rows, size, replace=False)
    return len({row.tobytes() for row in problem.X[rows[problem.weights[rows] > 0]]}) / size
