"""What rules achieved on rows that they were not learnt from, and how stable they were."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Equals, Interval, LevelSet, Missing, threshold_text
from boxopt.errors import InputError
from boxopt.features import Level, Name
from boxopt.result import as_plain
from boxopt.runtime.migrations import Migrated
from boxopt.score import Counts
from boxopt.validation.figures import Z_95, Evaluation, Figure, Tally, TierPerformance


@dataclass(frozen=True)
class Recurrence:
    """A column or a condition, and the number of folds that used it. A threshold has its range there."""

    column: Name
    text: str
    is_in_model: bool
    n_folds: int
    lowest: str | None = None
    highest: str | None = None


@dataclass(frozen=True)
class Stability:
    """`n_folds` counts the folds that gave a model. `conditions` are those of the final model."""

    n_folds: int
    columns: tuple[Recurrence, ...]
    conditions: tuple[Recurrence, ...]


class _Test(NamedTuple):
    """One end of an interval, or one level. Tests of one `kind` differ at most in their threshold."""

    kind: object
    threshold: float | None
    condition: Condition
    levels_named: tuple[Level, ...] = ()


def stability_of(final: Boxes, models: Sequence[Boxes]) -> Stability:
    columns = []
    for at, feature in enumerate(final.features):
        n_folds, is_used = sum(at in model.used_features for model in models), at in final.used_features
        if n_folds or is_used:
            columns.append(Recurrence(feature.name, str(feature.name), is_used, n_folds))
    columns.sort(key=lambda each: (not each.is_in_model, -each.n_folds))
    conditions = []
    for test in dict.fromkeys(_tests(final)):
        feature = final.features[test.condition.feature]
        matches = [[other for other in _tests(model) if _agrees(test, other)] for model in models]
        ends = sorted(_nearest(test, found) for found in matches if found and test.threshold is not None)
        span = [threshold_text(feature, end) for end in (ends[:1] + ends[-1:])]
        text = test.condition.describe(feature)
        conditions.append(Recurrence(feature.name, text, True, sum(map(bool, matches)), *span))
    return Stability(len(models), tuple(columns), tuple(conditions))


def _agrees(test: _Test, other: _Test) -> bool:
    """A fold's "is a" also says "is not b", and its "is not b" lets a through."""
    mine, theirs = test.condition, other.condition
    if isinstance(mine, LevelSet) and isinstance(theirs, LevelSet) and mine.negated != theirs.negated:
        return mine.feature == theirs.feature and mine.levels[0] not in other.levels_named
    return test.kind == other.kind


def _nearest(test: _Test, others: list[_Test]) -> float:
    """A fold may have several thresholds on one side of a column."""
    return min(
        (other.threshold or 0.0 for other in others), key=lambda end: abs(end - (test.threshold or 0.0))
    )


def _tests(boxes: Boxes) -> Iterator[_Test]:
    for part in (condition for box in boxes for condition in box):
        at = part.feature
        if part.or_missing:
            yield _Test((at, "missing"), None, Missing(at))
        if isinstance(part, LevelSet):
            for level in part.levels:
                yield _Test(
                    (at, part.negated, level), None, LevelSet(at, (level,), negated=part.negated), part.levels
                )
        elif isinstance(part, Equals):
            yield _Test((at, "is", part.lower), None, Equals(at, part.lower, part.upper))
        elif isinstance(part, Interval):
            if part.has_lower:
                yield _Test((at, "lower"), part.lower, Interval(at, lower=part.lower))
            if part.has_upper:
                yield _Test((at, "upper"), part.upper, Interval(at, upper=part.upper))
            if not (part.has_lower or part.has_upper):
                yield _Test((at, "present"), None, part)


MEASURES = ("recall", "precision", "balanced_accuracy", "share_flagged", "lift")
_LISTED = ("n_folds", "seconds", "scheme", "stability", "rules", "tiers", "average_precision", "test")
_NO_ROWS = Tally()


class Estimate(NamedTuple):
    """A measure over all held-out rows together, and its spread over the folds. None is undefined."""

    value: float | None
    std: float | None
    lowest: float | None
    highest: float | None


class RuleHits(NamedTuple):
    """What a rule's like did on held-out rows, in the `n_folds` that learnt one."""

    n_folds: int
    tally: Tally

    def to_dict(self) -> dict[str, Any]:
        hits = dict(zip(("caught", "false_alarms"), self.tally.totals, strict=False))
        return {"n_folds": self.n_folds, **hits, "precision": as_plain(self.tally.share("precision"))}


class Fold(NamedTuple):
    """A fold's rules, and their counts on the rows that they were learnt from."""

    name: str
    boxes: Boxes
    training: Counts


@dataclass(frozen=True)
class HeldOut(Migrated):
    """What `validate` returns.

    Attributes
    ----------
    counts : tuple of Counts
        On the held-out rows of each fold that gave a model.
    missing : str or None
        Why there is no estimate, if `counts` is empty.
    scheme : {"random", "time", "group", "test"}
        How the rows were split.
    folds : tuple
        For each of `counts`, the fold's `name`, its `boxes`, and their `training` counts.
    stability : object or None
        For the `columns` used and the model's `conditions`, the `n_folds` that used each, and the `lowest`
        and `highest` of its thresholds.
    rules : tuple
        For each rule, the `n_folds` that learnt one like it, and the `tally` of those on their held-out rows.
    tiers, average_precision
        As in `evaluate`, for a model with tiers.
    test : Evaluation or None
        On a test set.
    caveats, warnings : tuple of str
        The limits of this estimate, and signs that the rules will do worse than it says.
    """

    counts: tuple[Counts, ...] = ()
    n_folds: int = 0
    n_asked: int = 0
    seconds: float = 0.0
    used_solver: bool = False
    sample_rows: int | None = None
    """About how many rows each fold learnt from, if that was a sample."""
    missing: str | None = None
    caveats: tuple[str, ...] = ()
    scheme: str = "random"
    column: Name | None = None
    """The name of the time or the group. None for the order of the rows."""
    folds: tuple[Fold, ...] = ()
    by_amount: tuple[Counts, ...] = ()
    """As `counts`, but of amounts, if there are any."""
    stability: Stability | None = None
    test: Evaluation | None = None
    warnings: tuple[str, ...] = ()
    tally: Tally = _NO_ROWS
    amount_tally: Tally = _NO_ROWS
    rules: tuple[RuleHits, ...] = ()
    tiers: tuple[TierPerformance, ...] = ()
    average_precision: float | None = None

    @property
    def total(self) -> Counts:
        """The counts of all folds together."""
        return _summed(self.counts)

    @property
    def measures(self) -> tuple[str, ...]:
        """The measures that `estimate` takes."""
        return MEASURES + ("amount_recall",) * bool(self.by_amount)

    def estimate(self, measure: str) -> Estimate:
        """Give a measure's `value` on all held-out rows, and its `std`, `lowest` and `highest` by fold.

        It is "recall", "precision", "balanced_accuracy", "share_flagged", "lift" or "amount_recall".
        """
        if measure not in (*MEASURES, "amount_recall"):
            raise InputError(f"there is no measure {measure!r}; there are {', '.join(self.measures)}")
        counts = self.counts
        if measure == "amount_recall":
            counts, measure = self.by_amount, "recall"
        values, std = _spread(counts, measure)
        value = _pooled_lift(counts) if measure == "lift" else getattr(_summed(counts), measure)
        return Estimate(value, std, min(values, default=None), max(values, default=None))

    def interval(self, measure: str) -> Figure:
        """Give a measure's `value`, and the `low` and `high` ends of its 95% interval. None is undefined.

        The final rules differ from the folds' as those do from each other, so that spread is included.
        """
        value, tally = self.estimate(measure).value, self.tally
        if value is None or self.test or not any(tally.totals):
            return getattr(self.test, measure, None) or Figure(value)
        if measure == "amount_recall":
            measure, tally = "recall", self.amount_tally
        if measure == "balanced_accuracy":
            parts = np.array([tally.share("recall"), tally.share("specificity")]) / 2
        elif measure == "lift":
            # The value compares rows within each fold, so the pooled interval is moved to it.
            pooled, *ends = (each or 0.0 for each in tally.lift())
            parts = np.array([[pooled, *ends]]) * (value / pooled if pooled else 1)
        else:
            parts = np.array([tally.share(measure)])
        spread = Z_95 * (_spread([fold.training for fold in self.folds], measure)[1] or 0.0)
        # Zou's method of variance estimates recovery.
        below, above = (math.hypot(*(parts[:, at] - parts[:, 0]), spread) for at in (1, 2))
        return Figure(
            value, max(value - below, 0.0), min(value + above, math.inf if measure == "lift" else 1.0)
        )

    def to_dict(self) -> dict[str, Any]:
        """Convert to plain values, as ``boxopt fit --json`` prints them under "held_out"."""
        folds = list(map(_figures, self.counts))
        for figures, fold in zip(folds, self.folds, strict=False):
            figures |= {"name": fold.name, "rules": fold.boxes.rules(), "training": _figures(fold.training)}
        return {
            **{name: as_plain(self.estimate(name)) | as_plain(self.interval(name)) for name in self.measures},
            **{name: as_plain(getattr(self, name)) for name in _LISTED},
            "folds": folds,
        }


def _spread(counts: Sequence[Counts], measure: str) -> tuple[list[float], float | None]:
    values = [value for fold in counts if (value := getattr(fold, measure)) is not None]
    return values, statistics.stdev(values) if len(values) > 1 else None


def _figures(counts: Counts) -> dict[str, Any]:
    return counts.to_dict() | {"share_flagged": counts.share_flagged, "lift": counts.lift}


def _summed(counts: tuple[Counts, ...]) -> Counts:
    return Counts(*(sum(astuple(fold)[at] for fold in counts) for at in range(4)))


def _pooled_lift(counts: tuple[Counts, ...]) -> float | None:
    """Against chance within each fold, so that a period's own rate of positives is not taken for skill."""
    by_chance = sum(
        (fold.share_flagged or 0) * (fold.true_positives + fold.false_negatives) for fold in counts
    )
    return sum(fold.true_positives for fold in counts) / by_chance if by_chance else None
