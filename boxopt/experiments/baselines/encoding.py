"""A problem's rows and weights as other libraries want them."""

from __future__ import annotations

import numpy as np

from boxopt.features import Flags, Floats
from boxopt.problem import Problem

# A column of identifiers would otherwise make a square matrix.
_MAX_LEVELS = 100
# Its square still fits a float32.
_MAX_MAGNITUDE = 1e18


def cost_weights(problem: Problem) -> Floats:
    """What an error on each row costs: its weight, times c for a negative."""
    return problem.weights * np.where(problem.y, 1.0, problem.negative_weight)


def numeric_matrices(problem: Problem, rows: Floats, *, keep_missing: bool = False) -> tuple[Floats, Floats]:
    """The training rows, and `rows`, as finite numbers that survive float32. Only the former are learnt from.

    A missing number becomes the median, or stays NaN with `keep_missing`. A category becomes one 0/1 column
    for each of its commonest levels.
    """
    columns = []
    for feature, column in zip(problem.features, scaled_columns(problem, rows).T, strict=True):
        if feature.kind != "category":
            columns.append(column if keep_missing else np.nan_to_num(column))
            continue
        known = _known(problem, column)
        levels, counts = np.unique(known if len(known) else [-1], return_counts=True)
        commonest = np.sort(levels[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]])
        columns.extend(column == level for level in commonest)
    matrix = np.column_stack(columns).astype(np.float64)
    return matrix[: problem.n_rows], matrix[problem.n_rows :]


def scaled_columns(problem: Problem, rows: Floats) -> Floats:
    """The training rows above `rows`, with numbers finite and centred on 0. Levels and NaN are kept."""
    matrix = np.vstack([problem.X, rows])
    for position, feature in enumerate(problem.features):
        if feature.kind != "category":
            matrix[:, position] = _scaled(matrix[:, position], _known(problem, matrix[:, position]))
    return matrix


def _known(problem: Problem, column: Floats) -> Floats:
    training = column[: problem.n_rows][problem.weights > 0]
    return training[np.isfinite(training)]


def _scaled(column: Floats, known: Floats) -> Floats:
    known = known if len(known) else np.zeros(1)
    # Quantiles, because one wild value would make a mean and a deviation crush all the others together.
    centre = np.quantile(known, 0.5, method="lower")
    with np.errstate(over="ignore"):
        distances = np.unique(np.abs(known - centre))[1:]
        spread = np.quantile(distances, 0.5, method="lower") if len(distances) else 1.0
        lowest, highest = (np.array([known.min(), known.max()]) - centre) / spread
        scaled = np.nan_to_num((column - centre) / spread, nan=np.nan, neginf=lowest - 1, posinf=highest + 1)
    return np.clip(scaled, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)


def weighted_rows(
    problem: Problem, rows: Floats, *, keep_missing: bool = False
) -> tuple[Floats, Flags, Floats, Floats]:
    """`numeric_matrices` as (train, y, costs, rows), less weightless rows. The costs average 1."""
    train, rows = numeric_matrices(problem, rows, keep_missing=keep_missing)
    counted = problem.weights > 0
    return train[counted], problem.y[counted], scaled_to_mean_one(cost_weights(problem)[counted]), rows


def scaled_to_mean_one(weights: Floats) -> Floats:
    """Penalties and smallest leaves are measured in weight, so they should not move with c or the unit."""
    return weights / weights.mean()
