"""How a model does on some rows. Counts are sums of row weights."""

from __future__ import annotations

from dataclasses import dataclass

from boxopt.features import Flags, Floats


@dataclass(frozen=True)
class Counts:
    true_positives: float
    false_positives: float
    false_negatives: float
    true_negatives: float

    @staticmethod
    def tally(flagged: Flags, is_positive: Flags, weights: Floats) -> Counts:
        return Counts(
            float(weights[flagged & is_positive].sum()),
            float(weights[flagged & ~is_positive].sum()),
            float(weights[~flagged & is_positive].sum()),
            float(weights[~flagged & ~is_positive].sum()),
        )

    @property
    def recall(self) -> float | None:
        return _share(self.true_positives, self.false_negatives)

    @property
    def precision(self) -> float | None:
        """None when nothing is flagged."""
        return _share(self.true_positives, self.false_positives)

    @property
    def balanced_accuracy(self) -> float | None:
        specificity = _share(self.true_negatives, self.false_positives)
        return None if self.recall is None or specificity is None else (self.recall + specificity) / 2


@dataclass(frozen=True)
class Score(Counts):
    """A model's counts on its training rows, its size, and what `Problem` makes of them."""

    n_boxes: int
    n_conditions: int
    loss: float
    objective: float


def relative_gap(loss: float | None, loss_bound: float | None) -> float | None:
    """The share of the loss that a better model might still save. None is unknown."""
    if loss is None or loss_bound is None:
        return None
    if loss == 0:
        # Under a custom objective a loss may yet go below 0, by no finite share of itself.
        return 0.0 if loss_bound >= 0 else None
    return max(0.0, loss - loss_bound) / abs(loss)


def _share(part: float, rest: float) -> float | None:
    return part / (part + rest) if part + rest > 0 else None
