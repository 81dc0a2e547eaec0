"""Every model of a tiny table, from the definitions alone. No reduction is made."""

from itertools import product

import numpy as np
import pandas as pd

from boxopt import Interval, Problem
from boxopt.testing.oracle import conditions_on


def tiny_problem(seed, n_rows=10, n_values=3, **settings):
    """Ties, duplicates and weights. By turns, x1 is a category and there are missing values."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(n_values, size=(n_rows, 2)).astype(float), columns=["x0", "x1"])
    if seed % 2:
        X["x1"] = pd.Categorical(rng.choice(list("abc"), n_rows))
    if seed % 3 == 0:
        X.iloc[1, 0] = X.iloc[n_rows - 1, 1] = np.nan
    costs = {"negative_weight": rng.choice([0.4, 1.0]), "condition_cost": rng.choice([0, 0.15])}
    weights = rng.integers(1, 4, n_rows)
    return Problem(X, np.arange(n_rows) < n_rows // 2, sample_weight=weights, **costs | settings)


def _conditions_in_a_model(problem, j):
    """On a category with no missing value, a Pyomo model lacks two wordings that only change the size.

    These are "is not missing", and "is not" if there are just two levels.
    """
    feature, conditions = problem.features[j], conditions_on(problem, j)
    if feature.kind != "category" or np.isnan(problem.X[:, j]).any():
        return conditions
    has_two = len(feature.levels) <= 2
    return (
        each
        for each in conditions
        if each != Interval(j) and not (has_two and getattr(each, "negated", False))
    )


def every_box(problem):
    """Each box, and the rows that it holds."""
    options = [[None, *_conditions_in_a_model(problem, j)] for j in range(problem.n_features)]
    boxes = [tuple(filter(None, parts)) for parts in product(*options)]
    return boxes, problem.contains(problem.make_boxes(boxes))


def least_loss(problem, n_boxes, loss, describe=lambda box: sum(part.n_conditions for part in box)):
    """The least `loss(described, inside)` over every list of boxes, or None if it forbids them all.

    `loss` sees a box only through `describe` and its rows, so boxes that agree on both are tried once.
    """
    boxes, inside = every_box(problem)
    distinct = list(
        {
            (describe(box), rows.tobytes()): n
            for n, (box, rows) in enumerate(zip(boxes, inside, strict=True))
        }.items()
    )
    losses = (
        loss([key[0] for key, _ in chosen], inside[[n for _, n in chosen]])
        for size in range(n_boxes + 1)
        for chosen in product(distinct, repeat=size)
    )
    return min((each for each in losses if each is not None), default=None)


def plain_loss(problem, flagged, n_boxes, n_conditions):
    costs = problem.weights * np.where(problem.y, 1, problem.negative_weight)
    return costs @ (flagged != problem.y) + problem.box_cost * n_boxes + problem.condition_cost * n_conditions
