"""A side constraint: catch a share of the positives within each group, not just overall.

boxopt solve --formulation formulations/group_recall.py:GroupRecall
boxopt.solve(problem, formulation=GroupRecall(recall=0.8, column="site"))
"""

import numpy as np
import pyomo.environ as pyo

from boxopt import InputError, Problem
from boxopt.formulations import Ladder, Paper


class _RecallInEachGroup:
    """Σ weight·covered ≥ recall·Σ weight, over the positive rows of each group."""

    def __init__(self, recall: float = 0.95, column: str | None = None) -> None:
        self.recall, self.column = recall, column

    def build(self, problem: Problem, n_boxes: int) -> pyo.ConcreteModel:
        model = super().build(problem, n_boxes)
        groups = positives_by_group(problem, self.column)

        @model.Constraint(range(len(groups)))
        def group_recall(m, g):
            # An example can merge rows of several groups, so the sum runs over rows.
            caught = sum(problem.weights[row] * m.covered[m.example_of_row[row]] for row in groups[g])
            return caught / problem.weights[groups[g]].sum() >= self.recall

        return model


class GroupRecall(_RecallInEachGroup, Ladder):
    """On the ladder formulation."""


class PaperGroupRecall(_RecallInEachGroup, Paper):
    """On the paper's formulation."""


def positives_by_group(problem: Problem, column: str | None) -> list[np.ndarray]:
    """A category has a group for each level, and a number one on each side of the positives' median.

    Missing values form one more. With no `column`, the first category is used, or else the first column.
    """
    names = [feature.name for feature in problem.features]
    categories = [feature.name for feature in problem.features if feature.kind == "category"]
    column = [*categories, *names][0] if column is None else column
    if column not in names:
        raise InputError(f"there is no column {column!r} to group by")
    rows = np.flatnonzero(problem.y & (problem.weights > 0))
    values = problem.X[rows, names.index(column)]
    known = ~np.isnan(values)
    if column not in categories and known.any():
        values = values > np.median(values[known])
    groups = np.where(known, values, -1)
    return [rows[groups == group] for group in np.unique(groups)]
