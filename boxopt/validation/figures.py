"""What `evaluate` returns, with 95% confidence intervals. Counts are sums of row weights."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields, is_dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from boxopt.errors import InputError
from boxopt.features import Flags, Floats
from boxopt.runtime.migrations import Migrated

_Z = NormalDist().inv_cdf(0.975)
_MAX_WEIGHT = 1e100


class Figure(NamedTuple):
    """A measure and its 95% confidence interval. All are None where the measure is undefined."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


class Cells(NamedTuple):
    """Rows sorted into cells: each cell's total weight, and the variance of that total."""

    totals: Floats
    variances: Floats

    @classmethod
    def tally(cls, cell_of_row: np.ndarray, n_cells: int, weights: Floats, unit: Floats) -> Cells:
        """`unit` is the weight of one independent observation of each row."""
        if (largest := unit.max()) and not 1 / _MAX_WEIGHT < largest < _MAX_WEIGHT:
            raise InputError(f"weights or amounts of about {largest:.0e} cannot be squared; rescale them")
        sums = (np.bincount(cell_of_row, each, n_cells) for each in (weights, weights * unit))
        return cls(*(each.astype(np.float64) for each in sums))

    def part(self, start: int, size: int) -> Cells:
        return Cells(self.totals[start : start + size], self.variances[start : start + size])

    def share(self, part: list[int], whole: list[int], z: float = _Z) -> Figure:
        """Wilson's interval. scipy's takes only whole counts, and is slow to import."""
        total = float(self.totals[whole].sum())
        if total <= 0:
            return Figure()
        share = min(1.0, float(self.totals[part].sum()) / total)
        # z² over Kish's effective number of rows.
        spread = z**2 * float(self.variances[whole].sum()) / total / total
        centre = (share + spread / 2) / (1 + spread)
        margin = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
        return Figure(share, 0.0 if share == 0 else centre - margin, 1.0 if share == 1 else centre + margin)

    def lift(self, flagged: list[int], positive: list[int]) -> Figure:
        """The precision over the share of positives, by the delta method on its log."""
        caught, everything = sorted({*flagged} & {*positive}), list(range(len(self.totals)))
        precision, base = self.share(caught, flagged), self.share(positive, everything).value
        if precision.value is None or precision.high is None or not base:
            return Figure()
        if precision.value == 0:
            return Figure(0.0, 0.0, precision.high / base)
        cells = self._smoothed()
        gradient = sum(
            sign * cells._has(members) / cells.totals[members].sum()
            for sign, members in ((1, caught), (-1, flagged), (-1, positive), (1, everything))
        )
        factor, lift = math.exp(cells._margin(np.asarray(gradient))), precision.value / base
        return Figure(lift, lift / factor, lift * factor)

    def difference(self, first: tuple[list[int], list[int]], second: tuple[list[int], list[int]]) -> Figure:
        """The first share less the second, each a part and a whole. They are of the same rows, so paired."""
        one, other = self.share(*first).value, self.share(*second).value
        if one is None or other is None:
            return Figure()
        cells = self._smoothed()
        margin = cells._margin(cells._share_gradient(*first) - cells._share_gradient(*second))
        return Figure(one - other, max(-1.0, one - other - margin), min(1.0, one - other + margin))

    def _smoothed(self) -> Cells:
        """Half a row more in each cell, since an empty cell would claim to be certain."""
        row = float(self.variances.sum() / self.totals.sum())
        return Cells(self.totals + row / 2, self.variances + row**2 / 2)

    def _has(self, members: list[int]) -> Flags:
        return np.array([cell in members for cell in range(len(self.totals))])

    def _share_gradient(self, part: list[int], whole: list[int]) -> Floats:
        total = self.totals[whole].sum()
        return (self._has(part) - self._has(whole) * self.totals[part].sum() / total) / total

    def _margin(self, gradient: Floats) -> float:
        return _Z * math.sqrt(gradient**2 @ self.variances)


@dataclass(frozen=True)
class Performance(Migrated):
    """What flagging some rows achieves.

    Attributes
    ----------
    rows, flagged : int or float
        All rows, and the flagged ones, whether or not they have a label.
    share_flagged : Figure
        A figure has a `value`, and the `low` and `high` ends of its 95% confidence interval.
    positives, negatives, caught, false_alarms : int or float, optional
        The rows of each class, and those of each that are flagged.
    recall, precision, lift : Figure, optional
        Lift is the precision over the share of positives among all labelled rows.
    amount_flagged, amount_positive, amount_caught : float, optional
        The total amount of the flagged rows, of the positives, and of the flagged positives.
    amount_recall : Figure, optional
        The share of the positives' amount that is caught.
    """

    rows: float
    flagged: float
    share_flagged: Figure
    positives: float | None = None
    negatives: float | None = None
    caught: float | None = None
    false_alarms: float | None = None
    recall: Figure | None = None
    precision: Figure | None = None
    lift: Figure | None = None
    amount_flagged: float | None = None
    amount_positive: float | None = None
    amount_caught: float | None = None
    amount_recall: Figure | None = None
    # The labelled rows as a `Tally` orders them, and then any amounts.
    _cells: tuple[Cells, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class RulePerformance(Performance):
    """A rule as if it were the only one, and what it `adds`: the rows that no other rule flags."""

    rule: str
    adds: Performance


@dataclass(frozen=True, kw_only=True)
class SegmentPerformance(Performance):
    """The model on the rows of one segment or period."""

    segment: str


@dataclass(frozen=True, kw_only=True)
class TierPerformance(Performance):
    """A tier's own rows, whose `precision` is its rate, and all the rows `down_to` it."""

    tier: int
    down_to: Performance


@dataclass(frozen=True)
class ModelComparison:
    """Another model on the same rows. A difference is this model's figure less the other's."""

    other: Performance
    both: Performance
    only_this: Performance
    only_other: Performance
    recall_difference: Figure | None
    precision_difference: Figure | None


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Performance):
    """The `Performance` of a whole model, and of its parts.

    Attributes
    ----------
    rules : tuple
        The performance of each `rule` alone, and of what it `adds`: the rows that no other rule flags.
    segments : tuple
        With `by`, the performance in each `segment`.
    against : object or None
        With `against`, the performance of the `other` model, and of the rows flagged by `both`, `only_this`
        and `only_other`; and the `recall_difference` and `precision_difference` in this model's favour.
    warnings : tuple of str
        How these rows differ from the training rows.
    tiers : tuple
        For each `tier`, the performance of its own rows, whose `precision` is its rate, and of all the rows
        `down_to` it.
    average_precision : float or None
        Of the ranking that the tiers give.
    """

    rules: tuple[RulePerformance, ...]
    segments: tuple[SegmentPerformance, ...]
    against: ModelComparison | None
    warnings: tuple[str, ...]
    tiers: tuple[TierPerformance, ...] = ()
    average_precision: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Convert to plain values, as ``boxopt evaluate --json`` prints them."""
        return as_plain(self)

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)}" for name in ("rows", "flagged", "recall", "precision"))
        return f"Evaluation({', '.join(shown)})"


def as_plain(value: Any) -> Any:
    if isinstance(value, Figure):
        return value._asdict()
    if is_dataclass(value):
        return {each.name: as_plain(getattr(value, each.name)) for each in fields(value) if each.repr}
    return [as_plain(item) for item in value] if isinstance(value, tuple) else value


def g_statistic(share: float, n_rows: float, other: float, n_other: float) -> float:
    """Twice the log of the likelihood ratio, for whether two shares differ."""
    pooled = (share * n_rows + other * n_other) / (n_rows + n_other)
    return sum(
        2 * size * seen * math.log(seen / expected)
        for part, size in ((share, n_rows), (other, n_other))
        for seen, expected in ((part, pooled), (1 - part, 1 - pooled))
        if seen > 0 and expected > 0
    )
