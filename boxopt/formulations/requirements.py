"""A problem's requirements as constraints on the guaranteed names, so that they fit either formulation."""

from __future__ import annotations

import numpy as np
import pyomo.environ as pyo

from boxopt.problem import Problem, row_weights


def add_requirements(m: pyo.ConcreteModel, problem: Problem) -> None:
    """Add one constraint, named after it, for each requirement that is set.

    ::

        min_recall r          TP ≥ r·P
        min_precision p       (1 − p)·TP ≥ p·FP
        max_false_alarms f    FP ≤ f
        max_flagged b         TP + FP ≤ b
        max_conditions n      conditions ≤ n
        only_above j          has_upper[k, j] = 0
        only_below j          has_lower[k, j] = 0
    """
    required = problem.requirements
    # In units of the mean weight, so that small weights stay above a solver's absolute tolerance.
    unit = float(problem.weights[problem.weights > 0].mean())
    true_positives, false_positives = m.true_positives / unit, m.false_positives / unit
    if required.min_recall:
        m.min_recall = pyo.Constraint(
            expr=true_positives >= required.min_recall * problem.total_positive / unit
        )
    if required.min_precision:
        share = required.min_precision
        m.min_precision = pyo.Constraint(expr=(1 - share) * true_positives >= share * false_positives)
    if floor := required.precision_floor:
        m.min_precision = pyo.Constraint(
            expr=floor.shortfall(m.true_positives, m.false_positives) / unit <= 0
        )
    if required.max_false_alarms is not None:
        m.max_false_alarms = pyo.Constraint(expr=false_positives <= required.max_false_alarms / unit)
    if (budget := required.flagged_limit(float(row_weights(problem).sum()))) is not None:
        caught = true_positives
        if problem.amounts is not None:
            # The weights of the positives hold their amounts, but the budget counts rows.
            is_kept = m.example_of_row >= 0
            sizes = (np.bincount(m.example_of_row[is_kept], row_weights(problem)[is_kept]) / unit).tolist()
            caught = sum(sizes[i] * m.covered[i] for i in m.positives)
        m.max_flagged = pyo.Constraint(expr=caught + false_positives <= budget / unit)
    if required.max_conditions is not None:
        m.max_conditions = pyo.Constraint(expr=m.conditions <= required.max_conditions)
    if required.only_above:
        m.only_above = pyo.Constraint(
            m.boxes, sorted(required.only_above), rule=lambda m, k, j: m.has_upper[k, j] == 0
        )
    if required.only_below:
        m.only_below = pyo.Constraint(
            m.boxes, sorted(required.only_below), rule=lambda m, k, j: m.has_lower[k, j] == 0
        )
