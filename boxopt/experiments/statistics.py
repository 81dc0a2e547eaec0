"""The statistics of a report, on plain arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from boxopt.errors import InputError
from boxopt.features import Floats

# Means of the same figures in another order differ beyond this, and must still tie.
TIE_DECIMALS = 10


def auh(false_positive_rates: ArrayLike, true_positive_rates: ArrayLike) -> float:
    """The area under the upper convex hull of some classifiers' ROC points, with (0, 0) and (1, 1).

    It is 0.5 for chance and 1 if some point is perfect. If the points come from test rows it is
    optimistic, since the hull keeps whichever happened to do best there.

    Parameters
    ----------
    false_positive_rates, true_positive_rates : array-like of shape (n_classifiers,)
        Between 0 and 1, in any order.

    Raises
    ------
    InputError
        The rates are not two equally long lists of numbers between 0 and 1.
    """
    across, up = _rates("false", false_positive_rates), _rates("true", true_positive_rates)
    if len(across) != len(up):
        raise InputError(f"there are {len(across)} false positive rates but {len(up)} true positive rates")
    hull: list[tuple[float, float]] = []
    for x, y in sorted({(0.0, 0.0), (1.0, 1.0), *zip(across, up, strict=True)}):
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (x - x0) > (y - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append((x, y))
    xs, ys = zip(*hull, strict=True)
    return float(np.trapezoid(ys, xs))


def _rates(kind: str, given: ArrayLike) -> list[float]:
    problem = InputError(f"the {kind} positive rates must be a list of numbers between 0 and 1")
    try:
        rates = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise problem from None
    if rates.ndim != 1 or not ((rates >= 0) & (rates <= 1)).all():
        raise problem
    return list(rates.tolist())


@dataclass(frozen=True)
class SignedRankTest:
    wins: int
    ties: int
    losses: int
    p: float


def signed_rank_test(advantages: ArrayLike) -> SignedRankTest:
    """Wilcoxon's two-sided test. Zeros are dropped, and p is exact even if sizes tie."""
    rounded = np.round(np.asarray(advantages, dtype=float), TIE_DECIMALS)
    decided = rounded[rounded != 0]
    _, position, repeats = np.unique(np.abs(decided), return_inverse=True, return_counts=True)
    # Twice a mid-rank is a whole number, so the chance of each sum can be tabulated.
    ranks = (2 * np.cumsum(repeats) - repeats + 1)[position]
    smaller_sum = min(ranks[decided > 0].sum(), ranks[decided < 0].sum())
    chances = np.zeros(smaller_sum + 1)
    chances[0] = 1
    for rank in ranks:
        chances[rank:] = chances[rank:] + chances[:-rank]
        chances /= 2
    wins = int((decided > 0).sum())
    p = min(1.0, 2 * float(chances.sum()))
    return SignedRankTest(wins, len(rounded) - len(decided), len(decided) - wins, p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding in the family is at most the level read off."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return list(np.minimum(adjusted, 1).tolist())


def least_pairs(n_tests: int, level: float) -> int:
    """With fewer pairs than this, not even a clean sweep takes a Holm-adjusted p below `level`."""
    pairs = 1
    while n_tests * 2 / 2**pairs >= level:
        pairs += 1
    return pairs


def performance_ratios(costs: Floats) -> Floats:
    """Dolan and Moré's ratios, for positive costs of shape (instances, competitors).

    An infinite cost is a failure, and has an infinite ratio. NaN, for "did not run", stays NaN.
    """
    least = np.where(np.isnan(costs), np.inf, costs).min(axis=1, keepdims=True)
    return np.asarray(costs / np.where(np.isinf(least), 1, least))
