"""The statistics of a report, on plain arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # Its submodules load on first use, which keeps the experiment runner quick to start.
from numpy.typing import ArrayLike

from boxopt.errors import InputError
from boxopt.features import Floats

# Values are compared to this many decimals, so that rounding errors in a mean do not break a tie.
TIE_DECIMALS = 10


def auh(false_positive_rates: ArrayLike, true_positive_rates: ArrayLike) -> float:
    """Compute the area under the upper convex hull of classifiers' ROC points, (0, 0) and (1, 1).

    It is 0.5 for chance and 1 if some point is perfect. If the points come from test rows it is
    optimistic, since the hull keeps whichever happened to do best there.

    Parameters
    ----------
    false_positive_rates, true_positive_rates : array-like of shape (n_classifiers,)
        Between 0 and 1, in any order.

    Returns
    -------
    float
        The area, from 0.5 to 1.

    Raises
    ------
    InputError
        The rates are not two equally long lists of numbers between 0 and 1.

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


def _rates(kind: str, given: ArrayLike) -> list[float]:
    error = InputError(f"the {kind} positive rates must be a list of numbers between 0 and 1")
    try:
        rates = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise error from None
    if rates.ndim != 1 or not ((rates >= 0) & (rates <= 1)).all():
        raise error
    return list(rates.tolist())


@dataclass(frozen=True)
class SignedRankTest:
    wins: int
    ties: int
    losses: int
    p: float


def signed_rank_test(advantages: ArrayLike) -> SignedRankTest:
    """Wilcoxon's two-sided test. Zeros are dropped, and p is exact even with tied ranks.

    `scipy.stats.wilcoxon` is exact with ties only by trying all 2**n signs, which is too slow for a report.
    """
    rounded = np.round(np.asarray(advantages, dtype=float), TIE_DECIMALS)
    nonzero = rounded[rounded != 0]
    # Twice a mid-rank is a whole number, so the probability of each sum can be tabulated.
    ranks = (2 * scipy.stats.rankdata(np.abs(nonzero))).astype(int)
    smaller_sum = min(ranks[nonzero > 0].sum(), ranks[nonzero < 0].sum())
    probabilities = np.zeros(smaller_sum + 1)
    probabilities[0] = 1
    for rank in ranks:
        probabilities[rank:] = probabilities[rank:] + probabilities[:-rank]
        probabilities /= 2
    wins = int((nonzero > 0).sum())
    p = min(1.0, 2 * float(probabilities.sum()))
    return SignedRankTest(wins, len(rounded) - len(nonzero), len(nonzero) - wins, p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm-Bonferroni adjusted p-values, which control the family-wise error rate. SciPy has none."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return list(np.minimum(adjusted, 1).tolist())


def min_pairs(n_tests: int, level: float) -> int:
    """The fewest pairs with which a Holm-adjusted p can be below `level`, if one side wins them all."""
    pairs = 1
    while n_tests * 2 / 2**pairs >= level:
        pairs += 1
    return pairs


def performance_ratios(costs: Floats) -> Floats:
    """Dolan and Moré's ratios, for positive costs of shape (instances, competitors).

    An infinite cost is a failure, and has an infinite ratio. NaN, for "did not run", stays NaN.
    """
    best = np.where(np.isnan(costs), np.inf, costs).min(axis=1, keepdims=True)
    return np.asarray(costs / np.where(np.isinf(best), 1, best))
