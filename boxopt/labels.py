"""The user's labels, which of them the boxes look for, and how much each row counts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.features import Flags, Floats, Level, Name, plain
from boxopt.runtime.migrations import Migrated

_MAX_LISTED = 10


@dataclass(frozen=True)
class Labels(Migrated):
    """The two labels, and the name of their column. With more than two, `negative` is "not <positive>"."""

    negative: Level = 0
    positive: Level = 1
    target: Name | None = None
    together: tuple[Level, ...] = ()
    """The labels that `positive` stands for, if there are several."""

    @property
    def known(self) -> list[Level]:
        """The negative label, and then each that is positive."""
        return [self.negative, self.positive, *self.together]

    @property
    def is_against_rest(self) -> bool:
        """Whether every label that is not known is negative."""
        return self.negative == f"not {self.positive}"

    def of(self, is_positive: Flags) -> NDArray[Any]:
        """Return the label of each row."""
        same_type = type(self.negative) is type(self.positive) and not isinstance(self.positive, str)
        pair = np.array([self.negative, self.positive], dtype=None if same_type else object)
        return pair[is_positive.astype(np.intp)]


def named_labels(positive: Level | Iterable[Level] | None) -> list[Level]:
    """The distinct labels that the user named, as one or as a list."""
    if positive is None:
        return []
    is_many = isinstance(positive, Iterable) and not isinstance(positive, str | bytes)
    if not (named := list(dict.fromkeys(map(plain, positive if is_many else [positive])))):  # type: ignore[arg-type]
        raise InputError("positive needs at least one label")
    return named


def learn_labels(
    y: Any, weights: Floats, positive: Level | Sequence[Level] | None = None
) -> tuple[Labels, Flags]:
    """Split the rows into positives and negatives.

    Unless `positive` says otherwise, it is 1 among 0/1 or −1/1 (True among booleans), else the rarer label.
    """
    codes, distinct = pd.factorize(label_column(y, len(weights)))
    if len(missing := np.flatnonzero(codes < 0)):
        raise InputError(f"{len(missing)} of the rows have no label; the first is row {missing[0] + 1}")
    values = [plain(value) for value in distinct]
    totals = np.bincount(codes, weights=weights, minlength=len(values)).astype(np.float64)
    if len(values) < 2:
        raise InputError(f"there is only one class ({values[0]!r}); rules need both positives and negatives")
    if named := named_labels(positive):
        if absent := [label for label in named if label not in values]:
            raise InputError(f"no row has the label {absent[0]!r}; the labels are {list_labels(values)}")
        # The same labels in another order are the same class.
        chosen = list(map(values.index, sorted(named, key=str)))
    elif len(values) > 2:
        raise InputError(
            f"there are {len(values)} labels ({list_labels(values)}); choose one of them as positive"
        )
    else:
        chosen = [values.index(1) if set(values) in ({0, 1}, {-1, 1}) else rarer(values, totals)]
    if not (others := [value for at, value in enumerate(values) if at not in chosen]):
        raise InputError("every label is named as positive; rules need both positives and negatives")
    if not (totals[chosen].any() and np.delete(totals, chosen).any()):
        raise InputError("only one class has any weight; rules need both positives and negatives")
    together = tuple(values[at] for at in chosen) if len(chosen) > 1 else ()
    sought = " or ".join(map(str, together)) if together else values[chosen[0]]
    name = getattr(y, "name", None)
    target = None if name is None else name if type(name) is int else str(name)
    negative = others[0] if len(others) == 1 else f"not {sought}"
    return Labels(negative, sought, target, together), np.isin(codes, chosen)


def check_row_order(X: Any, **others: Any) -> None:
    """Refuse pandas objects with one index in two orders, since rows are paired by position."""
    for name, other in others.items() if isinstance(X, pd.DataFrame) else ():
        is_unlike = isinstance(other, pd.Series | pd.DataFrame) and not X.index.equals(other.index)
        if is_unlike and X.index.isin(other.index).all() and other.index.isin(X.index).all():
            raise InputError(
                f"X and {name} have the same index in different orders; to pair their rows by index, pass "
                f"{name}.loc[X.index], or by position, {name}.to_numpy()"
            )


def rarer(values: list[Level], totals: Floats) -> int:
    """The position of the label with the least weight. A tie goes to the one that sorts last."""
    tied = np.flatnonzero(totals == totals.min())
    return int(max(tied, key=lambda position: str(values[position])))


def list_labels(values: list[Level]) -> str:
    listed = ", ".join(sorted(repr(value) for value in values[:_MAX_LISTED]))
    return listed if len(values) <= _MAX_LISTED else f"{listed}, ..."


def label_column(y: Any, n_rows: int) -> Any:
    if not isinstance(y, pd.Series):
        y = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.shape != (n_rows,):
        raise InputError(f"y must hold one label for each of the {n_rows} rows, but has shape {y.shape}")
    return y


def checked_weights(sample_weight: Any, n_rows: int, noun: str = "weight") -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.array(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"row {noun}s must be numbers: {error}") from error
    if weights.shape != (n_rows,):
        raise InputError(f"there must be one {noun} for each of the {n_rows} rows, not shape {weights.shape}")
    unusable = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(unusable):
        row = unusable[0]
        raise InputError(f"row {noun}s must be finite and not negative, but row {row + 1} has {weights[row]}")
    if not weights.any():
        raise InputError(f"every row {noun} is zero; at least one row of each class needs a {noun}")
    return weights


def checked_counts(counts: Any, n_rows: int) -> Floats:
    """How many equal rows each row stands for."""
    counts = checked_weights(counts, n_rows, "count")
    if len(broken := np.flatnonzero(counts % 1)):
        raise InputError(
            f"row counts must be whole, but row {broken[0] + 1} has {counts[broken[0]]:g}; "
            "if they say how much rows matter, give them as weights"
        )
    return counts


def per_copy(weights: Floats, counts: Floats) -> Floats:
    """The weight of one of the equal rows that each row stands for."""
    return weights / np.where(counts > 0, counts, 1)
