"""Amounts: what each row is worth, such as a loan or a claim."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from boxopt.errors import InputError
from boxopt.features import Feature, Flags, Floats, find_name
from boxopt.runtime.quoting import nearest

# A row of weight 0 would drop out of the search, but a positive worth nothing still uses up a budget.
_MIN_RELATIVE_AMOUNT = 1e-3


def checked_amounts(amount: Any, features: Sequence[Feature], matrix: Floats, is_positive: Flags) -> Floats:
    """Amounts from a feature's name, or as `usable_amounts` takes them."""
    if isinstance(amount, str | int):
        names = [feature.name for feature in features]
        if (position := find_name(amount, names)) is None:
            raise InputError(f"there is no feature {amount!r} for the amount{nearest(amount, names)}")
        if features[position].kind != "number":
            raise InputError(f"the amount must be a number, but {amount!r} is a {features[position].kind}")
        amount = matrix[:, position]
    return usable_amounts(amount, is_positive)


def usable_amounts(amount: Any, is_positive: Flags) -> Floats:
    """One for each row. A positive must have one of 0 or more; any other row that lacks one counts as 0."""
    if np.shape(amount) != is_positive.shape:
        raise InputError(
            f"the amount needs a column's name, or a number for each of the {len(is_positive)} rows"
        )
    column = pd.Series(amount)
    if column.dtype.kind in "mM":
        raise InputError("amounts must be numbers, not dates or durations")
    try:
        amounts = column.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"amounts must be numbers: {error}") from error
    if len(unusable := np.flatnonzero(is_positive & ~(np.isfinite(amounts) & (amounts >= 0)))):
        found = "none" if np.isnan(amounts[unusable[0]]) else f"{amounts[unusable[0]]:g}"
        raise InputError(
            f"each positive needs an amount of 0 or more, but row {unusable[0] + 1:,} has {found} "
            f"({len(unusable):,} in all); fill those in, or leave the rows out"
        )
    return np.where(np.isfinite(amounts), amounts, 0)


def mean_amount(amounts: Floats, is_positive: Flags, weights: Floats) -> float:
    mean = float(np.average(amounts[is_positive], weights=weights[is_positive]))
    if not 0 < mean < np.inf:
        raise InputError(f"the positives' mean amount is {mean:g}, so they cannot be weighed by it")
    return mean


def relative_amounts(amounts: Floats, mean: float, is_positive: Flags) -> Floats:
    """Factors for the row weights. They average 1, so the costs keep their meaning in any currency."""
    return np.where(is_positive, np.maximum(amounts / mean, _MIN_RELATIVE_AMOUNT), 1.0)
