"""The user's two labels, and which of them the boxes look for."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.errors import InputError, InputWarning
from boxopt.features import Flags, Floats, Level, Name, plain

_MAX_LISTED = 10


@dataclass(frozen=True)
class Labels:
    """The two labels, and the name of their column. With more than two, `negative` is "not <positive>"."""

    negative: Level = 0
    positive: Level = 1
    target: Name | None = None

    def of(self, is_positive: Flags) -> NDArray[Any]:
        """Return the label of each row."""
        same_type = type(self.negative) is type(self.positive) and not isinstance(self.positive, str)
        pair = np.array([self.negative, self.positive], dtype=None if same_type else object)
        return pair[is_positive.astype(np.intp)]


def learn_labels(y: Any, weights: Floats, positive: Level | None = None) -> tuple[Labels, Flags]:
    """Split the rows into positives and negatives.

    Unless `positive` says otherwise, it is 1 among 0/1 or −1/1 (True among booleans), else the rarer label.
    """
    codes, values = _distinct_labels(y, len(weights))
    totals = np.bincount(codes, weights=weights, minlength=len(values)).astype(np.float64)
    if len(values) < 2:
        raise InputError(f"there is only one class ({values[0]!r}); rules need both positives and negatives")
    if positive is not None:
        if plain(positive) not in values:
            raise InputError(f"no row has the label {positive!r}; the labels are {list_labels(values)}")
        chosen = values.index(plain(positive))
    elif len(values) > 2:
        raise InputError(
            f"there are {len(values)} labels ({list_labels(values)}); choose one of them as positive"
        )
    else:
        chosen = values.index(1) if set(values) in ({0, 1}, {-1, 1}) else rarer(values, totals)
    if totals[chosen] == 0 or np.count_nonzero(totals) < 2:
        raise InputError("only one class has any weight; rules need both positives and negatives")
    negative = values[1 - chosen] if len(values) == 2 else f"not {values[chosen]}"
    name = getattr(y, "name", None)
    target = None if name is None else name if type(name) is int else str(name)
    return Labels(negative, values[chosen], target), codes == chosen


def check_row_order(X: Any, **others: Any) -> None:
    """Warn if pandas objects have one index in two orders, since rows are paired by position."""
    for name, other in others.items():
        if not (isinstance(X, pd.DataFrame) and isinstance(other, pd.Series | pd.DataFrame)):
            continue
        if (
            not X.index.equals(other.index)
            and X.index.isin(other.index).all()
            and other.index.isin(X.index).all()
        ):
            warnings.warn(
                f"X and {name} have the same index in different orders, but rows are paired by position; "
                f"to pair them by index, pass {name}.loc[X.index]",
                InputWarning,
                stacklevel=3,
            )


def rarer(values: list[Level], totals: Floats) -> int:
    """The position of the label with the least weight. A tie goes to the one that sorts last."""
    tied = np.flatnonzero(totals == totals.min())
    return int(max(tied, key=lambda position: str(values[position])))


def list_labels(values: list[Level]) -> str:
    listed = ", ".join(sorted(repr(value) for value in values[:_MAX_LISTED]))
    return listed if len(values) <= _MAX_LISTED else f"{listed}, ..."


def _distinct_labels(y: Any, n_rows: int) -> tuple[NDArray[np.intp], list[Level]]:
    if not isinstance(y, pd.Series):
        y = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.shape != (n_rows,):
        raise InputError(f"y must hold one label for each of the {n_rows} rows, but has shape {y.shape}")
    codes, values = pd.factorize(y)
    missing = np.flatnonzero(codes < 0)
    if len(missing):
        raise InputError(f"{len(missing)} of the rows have no label; the first is row {missing[0] + 1}")
    return codes, [plain(value) for value in values]


def checked_weights(sample_weight: Any, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.array(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"row weights must be numbers: {error}") from error
    if weights.shape != (n_rows,):
        raise InputError(f"there must be one weight for each of the {n_rows} rows, not shape {weights.shape}")
    unusable = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(unusable):
        row = unusable[0]
        raise InputError(f"row weights must be finite and not negative, but row {row + 1} has {weights[row]}")
    if not weights.any():
        raise InputError("every row weight is zero; at least one row of each class needs a weight")
    return weights


def row_weight(weights: Floats) -> float:
    """The weight that stands for one row. Weights that are all below 1 are shares, and cannot be counts."""
    return 1.0 if weights.max() >= 1 else float(weights[weights > 0].mean())
