"""Measures of a search over time, and the statistics of a report, on plain values.

A trajectory is a list of points in order of time, each with `seconds`, and the `loss` of the best model by
then, which is None while there is no model.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import scipy  # Its submodules load on first use, which keeps the experiment runner quick to start.
from numpy.typing import ArrayLike

from boxopt.errors import InputError
from boxopt.features import Floats

Trajectory = Sequence[Mapping[str, Any]]

# Values are compared to this many decimals, so that rounding errors in a mean do not break a tie.
TIE_DECIMALS = 10


def time_to_first(trajectory: Trajectory) -> float | None:
    """When there first was a model."""
    return next((point["seconds"] for point in trajectory if point["loss"] is not None), None)


def time_to_best(trajectory: Trajectory, tolerance: float) -> float | None:
    """When there first was a model as good as the last one, to within `tolerance`."""
    models = [point for point in trajectory if point["loss"] is not None]
    return next(
        (point["seconds"] for point in models if point["loss"] <= models[-1]["loss"] + tolerance), None
    )


def distance(loss: float, optimum: float) -> float:
    """The share of `loss` that the optimum saves. It has the gap's denominator, so it never exceeds the gap.

    Only a custom objective has an optimum below zero; a loss of zero is then infinitely far from it.
    """
    if loss == optimum:
        return 0.0
    return (loss - optimum) / abs(loss) if loss else math.copysign(math.inf, -optimum)


def primal_integral(trajectory: Trajectory, best_loss: float, horizon: float) -> float:
    """The integral of the distance from `best_loss`, held between 0 and 1, over the first `horizon` seconds.

    The distance is 1 while there is no model, and the last model holds until the horizon.
    """
    steps = [(0.0, None), *((point["seconds"], point["loss"]) for point in trajectory), (math.inf, None)]
    return math.fsum(
        (min(until, horizon) - since) * min(1, height)
        for (since, loss), (until, _) in pairwise(steps)
        if since < horizon and (height := 1 if loss is None else distance(loss, best_loss)) > 0
    )


def auh(false_positive_rates: ArrayLike, true_positive_rates: ArrayLike) -> float:
    """Compute the area under the upper convex hull of classifiers' ROC points, (0, 0) and (1, 1).

    The rates are two equally long lists of numbers from 0 to 1, in any order. The area is 0.5 for chance
    and 1 if some point is perfect. If the points come from test rows it is optimistic, since the hull keeps
    whichever happened to do best there.

    Examples
    --------
    >>> from boxopt.experiments import auh
    >>> round(auh([0.0, 0.5], [0.5, 1.0]), 3)
    0.875
    """
    x, y = _rates("false", false_positive_rates), _rates("true", true_positive_rates)
    if len(x) != len(y):
        raise InputError(f"there are {len(x)} false positive rates but {len(y)} true positive rates")
    # With the corner (1, 0), the hull's area is the area under its upper side.
    return float(scipy.spatial.ConvexHull([(0, 0), (1, 0), (1, 1), *zip(x, y, strict=True)]).volume)


def _rates(kind: str, given: ArrayLike) -> Floats:
    with suppress(TypeError, ValueError):
        rates = np.asarray(given, dtype=float)
        if rates.ndim == 1 and ((rates >= 0) & (rates <= 1)).all():
            return rates
    raise InputError(f"the {kind} positive rates must be a list of numbers between 0 and 1")


def signed_rank_p(advantages: ArrayLike) -> float:
    """Wilcoxon's two-sided test, without the zeros."""
    rounded = np.round(np.asarray(advantages, dtype=float), TIE_DECIMALS)
    return float(scipy.stats.wilcoxon(rounded[rounded != 0]).pvalue) if rounded.any() else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm-Bonferroni adjusted p-values, which control the family-wise error rate. SciPy has none."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return list(np.minimum(adjusted, 1).tolist())


def min_pairs(n_tests: int, level: float) -> int:
    """The fewest pairs with which a Holm-adjusted p can be below `level`, if one side wins them all."""
    return math.floor(math.log2(2 * n_tests / level)) + 1
