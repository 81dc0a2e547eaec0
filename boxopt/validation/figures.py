"""What `evaluate` returns, with 95% confidence intervals. Counts are sums of row weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from boxopt.errors import InputError
from boxopt.features import Flags, Floats
from boxopt.result import plain_fields
from boxopt.runtime.migrations import Migrated
from boxopt.score import Counts

Z_95 = NormalDist().inv_cdf(0.975)
_MAX_WEIGHT = 1e100
FINDING = 6.63
"""The `Tally.evidence` that chance gives once in 200 times."""

# The cells of a part, and those of its whole.
Share = tuple[list[int], list[int]]
_POSITIVES, _NEGATIVES, _FLAGGED, _ALL = [0, 2], [1, 3], [0, 1], [0, 1, 2, 3]
_SHARES: dict[str, Share] = {
    "recall": ([0], _POSITIVES),
    "precision": ([0], _FLAGGED),
    "share_flagged": (_FLAGGED, _ALL),
    "specificity": ([3], _NEGATIVES),
}


class Figure(NamedTuple):
    """A measure and its 95% confidence interval. All are None where the measure is undefined."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


class Tally(NamedTuple):
    """Rows sorted into cells: each cell's total weight, and the variance of that total.

    A measure that has a name needs the four cells of `Counts`, in their order.
    """

    totals: tuple[float, ...] = (0.0,) * 4
    variances: tuple[float, ...] = (0.0,) * 4

    @classmethod
    def of(cls, flagged: Flags, is_positive: Flags, weights: Floats, unit: Floats) -> Tally:
        return cls.of_cells(2 * ~flagged + ~is_positive, 4, weights, unit)

    @classmethod
    def of_cells(cls, cell_of_row: np.ndarray, n_cells: int, weights: Floats, unit: Floats) -> Tally:
        """`unit` is the weight of one independent observation of each row."""
        if (largest := unit.max()) and not 1 / _MAX_WEIGHT < largest < _MAX_WEIGHT:
            raise InputError(f"weights or amounts of about {largest:.0e} cannot be squared; rescale them")
        sums = (np.bincount(cell_of_row, each, n_cells) for each in (weights, weights * unit))
        return cls(*(tuple(map(float, each)) for each in sums))

    def plus(self, other: Tally) -> Tally:
        return Tally(*(tuple(np.add(*pair).tolist()) for pair in zip(self, other, strict=True)))

    def part(self, cells: Sequence[int]) -> Tally:
        return Tally(*(tuple(each[at] for at in cells) for each in self))

    def total(self, cells: Sequence[int]) -> float:
        return sum(self.totals[at] for at in cells)

    @property
    def counts(self) -> Counts:
        return Counts(*self.totals)

    def share(self, measure: str | Share, z: float = Z_95) -> Figure:
        """Wilson's interval. scipy's takes only whole counts, and is slow to import."""
        part, whole = _SHARES[measure] if isinstance(measure, str) else measure
        if self.total(whole) <= 0:
            return Figure()
        share, spread = min(1.0, self.total(part) / self.total(whole)), z**2 * self._per_row(whole)
        centre = (share + spread / 2) / (1 + spread)
        margin = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
        return Figure(share, 0.0 if share == 0 else centre - margin, 1.0 if share == 1 else centre + margin)

    def lift(self) -> Figure:
        """The precision over the share of positives, by the delta method on its log."""
        precision, base = self.share("precision"), self.share((_POSITIVES, _ALL)).value
        if precision.value is None or precision.high is None or not base:
            return Figure()
        if precision.value == 0:
            return Figure(0.0, 0.0, precision.high / base)
        margin = self._margin(_SHARES["precision"], (_POSITIVES, _ALL), of_logs=True)
        lift, factor = precision.value / base, math.exp(margin)
        return Figure(lift, lift / factor, lift * factor)

    def difference(self, first: Share, second: Share) -> Figure:
        """The first share less the second. They are of the same rows, so paired."""
        one, other = self.share(first).value, self.share(second).value
        if one is None or other is None:
            return Figure()
        margin = self._margin(first, second)
        return Figure(one - other, max(-1.0, one - other - margin), min(1.0, one - other + margin))

    def evidence(self, by_chance: float | None = None) -> float:
        """The G statistic for catching more than chance would, with one catch taken away as luck.

        `by_chance` is the share of the negatives that are flagged, if it is not that of this tally.
        """
        if not all(any(self.part(cells).variances) for cells in (_POSITIVES, _NEGATIVES)):
            return 0.0
        n_positives, n_negatives = 1 / self._per_row(_POSITIVES), 1 / self._per_row(_NEGATIVES)
        recall = self.totals[0] / self.total(_POSITIVES) - 1 / n_positives
        alarms = self.totals[1] / self.total(_NEGATIVES) if by_chance is None else by_chance
        return g_statistic(recall, n_positives, alarms, n_negatives) if recall > alarms else 0.0

    def _per_row(self, cells: list[int]) -> float:
        """One over Kish's effective number of rows."""
        return sum(self.variances[at] for at in cells) / self.total(cells) / self.total(cells)

    def _margin(self, first: Share, second: Share, of_logs: bool = False) -> float:
        """Half the interval of a difference of shares, or of their logs, by the delta method."""
        # Half a row more in each cell, since an empty cell would claim to be certain.
        row = sum(self.variances) / sum(self.totals)
        totals, variances = np.add(self.totals, row / 2), np.add(self.variances, row**2 / 2)

        def gradient(share: Share) -> Floats:
            part, whole = (np.bincount(cells, minlength=len(totals)) for cells in share)
            of_log = part / (part @ totals) - whole / (whole @ totals)
            return of_log if of_logs else of_log * (part @ totals) / (whole @ totals)

        return Z_95 * math.sqrt((gradient(first) - gradient(second)) ** 2 @ variances)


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
    # Of the labelled rows, and then of any amounts.
    _tallies: tuple[Tally, ...] = field(default=(), compare=False, repr=False)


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
        return plain_fields(self)

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)}" for name in ("rows", "flagged", "recall", "precision"))
        return f"Evaluation({', '.join(shown)})"


def g_statistic(share: float, n_rows: float, other: float, n_other: float) -> float:
    """Twice the log of the likelihood ratio, for whether two shares differ."""
    pooled = (share * n_rows + other * n_other) / (n_rows + n_other)
    return sum(
        2 * size * seen * math.log(seen / expected)
        for part, size in ((share, n_rows), (other, n_other))
        for seen, expected in ((part, pooled), (1 - part, 1 - pooled))
        if seen > 0 and expected > 0
    )
