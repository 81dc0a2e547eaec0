"""What `evaluate` returns. Counts are sums of row weights, and whatever needs labels is None without them."""

from __future__ import annotations

from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from boxopt.evaluation.intervals import Figure


@dataclass(frozen=True)
class Performance:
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


@dataclass(frozen=True, kw_only=True)
class RulePerformance(Performance):
    """A rule as if it were the only one, and what it `adds`: the rows that no other rule flags."""

    rule: str
    adds: Performance


@dataclass(frozen=True, kw_only=True)
class SegmentPerformance(Performance):
    """The model on the rows of one segment or period."""

    segment: str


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
    """

    rules: tuple[RulePerformance, ...]
    segments: tuple[SegmentPerformance, ...]
    against: ModelComparison | None
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Convert to plain values, as ``boxopt evaluate --json`` prints them."""
        return _plain(self)

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)}" for name in ("rows", "flagged", "recall", "precision"))
        return f"Evaluation({', '.join(shown)})"


def _plain(value: Any) -> Any:
    if isinstance(value, Figure):
        return value._asdict()
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value
