"""A problem's requirements as constraints on the guaranteed names, so that they fit either formulation."""

from __future__ import annotations

import pyomo.environ as pyo

from boxopt.problem import Problem


def add_requirements(m: pyo.ConcreteModel, problem: Problem) -> None:
    """Add one constraint, named after it, for each requirement that is set.

    ::

        min_recall r          TP ≥ r·P
        min_precision p       (1 − p)·TP ≥ p·FP
        max_false_alarms f    FP ≤ f
        max_conditions n      conditions ≤ n
        only_above j          has_upper[k, j] = 0
        only_below j          has_lower[k, j] = 0
    """
    wanted = problem.requirements
    # Counting in average rows keeps a solver's absolute tolerance from swallowing small weights.
    unit = float(problem.weights[problem.weights > 0].mean())
    hits, false_alarms = m.true_positives / unit, m.false_positives / unit
    if wanted.min_recall:
        m.min_recall = pyo.Constraint(expr=hits >= wanted.min_recall * problem.total_positive / unit)
    if wanted.min_precision:
        share = wanted.min_precision
        m.min_precision = pyo.Constraint(expr=(1 - share) * hits >= share * false_alarms)
    if wanted.max_false_alarms is not None:
        m.max_false_alarms = pyo.Constraint(expr=false_alarms <= wanted.max_false_alarms / unit)
    if wanted.max_conditions is not None:
        m.max_conditions = pyo.Constraint(expr=m.conditions <= wanted.max_conditions)
    if wanted.only_above:
        m.only_above = pyo.Constraint(
            m.boxes, sorted(wanted.only_above), rule=lambda m, k, j: m.has_upper[k, j] == 0
        )
    if wanted.only_below:
        m.only_below = pyo.Constraint(
            m.boxes, sorted(wanted.only_below), rule=lambda m, k, j: m.has_lower[k, j] == 0
        )
