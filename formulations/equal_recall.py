"""A fairness constraint: the recalls of a column's groups differ by at most a few points.

boxopt solve DATA --ignore group --extend formulations/equal_recall.py:equal_recall
boxopt.solve(problem, extend=partial(equal_recall, within=0.02))

It is linear in `covered`, so polishing and the native search honour it.
"""

from itertools import combinations

import numpy as np
import pyomo.environ as pyo

from boxopt import InputError


def equal_recall(model, problem, within=0.05):
    """The groups are the values of the one column that the problem ignores."""
    if len(problem.requirements.ignore) != 1:
        raise InputError("equal_recall takes its groups from one ignored column; name it with ignore")
    (column,) = problem.requirements.ignore
    positives = np.flatnonzero(problem.y & (problem.weights > 0))
    groups = np.unique(problem.X[positives, column], return_inverse=True)[1]

    def recall(rows):
        caught = sum(problem.weights[row] * model.covered[model.example_of_row[row]] for row in rows)
        return caught / problem.weights[rows].sum()

    model.equal_recall = pyo.ConstraintList()
    for one, other in combinations([recall(positives[groups == g]) for g in np.unique(groups)], 2):
        model.equal_recall.add((-within, one - other, within))
