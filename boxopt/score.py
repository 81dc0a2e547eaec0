"""Confusion counts and the measures derived from them. Counts are sums of row weights."""

from __future__ import annotations

from dataclasses import dataclass, fields

from boxopt.features import Flags, Floats


@dataclass(frozen=True)
class Counts:
    """Sums of row weights: `true_positives`, `false_positives`, `false_negatives` and `true_negatives`."""

    true_positives: float
    false_positives: float
    false_negatives: float
    true_negatives: float

    @staticmethod
    def tally(flagged: Flags, is_positive: Flags, weights: Floats) -> Counts:
        cells = (rows & of_class for rows in (flagged, ~flagged) for of_class in (is_positive, ~is_positive))
        # On mixed flags, `compress` is several times as fast as indexing.
        return Counts(*(float(weights.compress(cell).sum()) for cell in cells))

    @property
    def recall(self) -> float | None:
        """The share of the positives that are flagged, or None if there is no positive."""
        return _share(self.true_positives, self.false_negatives)

    @property
    def precision(self) -> float | None:
        """The share of the flagged rows that are positive, or None if nothing is flagged."""
        return _share(self.true_positives, self.false_positives)

    @property
    def share_flagged(self) -> float | None:
        """The share of all rows that are flagged, or None if there is no row."""
        return _share(self.true_positives + self.false_positives, self.false_negatives + self.true_negatives)

    @property
    def lift(self) -> float | None:
        """The precision over the share of positives, or None if no row is flagged or none is positive."""
        return self.recall / self.share_flagged if self.recall is not None and self.share_flagged else None

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean of recall and specificity, or None if a class is absent."""
        specificity = _share(self.true_negatives, self.false_positives)
        return None if self.recall is None or specificity is None else (self.recall + specificity) / 2

    def to_dict(self) -> dict[str, float | None]:
        names = [*(each.name for each in fields(Counts)), "recall", "precision", "balanced_accuracy"]
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Score(Counts):
    """A model's `Counts` on its training rows, its `n_boxes` and `n_conditions`, `loss` and `objective`."""

    n_boxes: int
    n_conditions: int
    loss: float
    objective: float


def relative_gap(
    loss: float | None, loss_bound: float | None, maximised_from: float | None = None
) -> float | None:
    """The share of the loss that a better model might still save. None is unknown.

    A user's maximised objective is ``maximised_from − loss``, and the gap is then a share of that.
    """
    if loss is None or loss_bound is None:
        return None
    if maximised_from is not None:
        loss, loss_bound = loss - maximised_from, loss_bound - maximised_from
    if loss == 0:
        # A custom objective can go below 0, and then the relative gap is not finite.
        return 0.0 if loss_bound >= 0 else None
    return max(0.0, loss - loss_bound) / abs(loss)


def _share(part: float, rest: float) -> float | None:
    return part / (part + rest) if part + rest > 0 else None
