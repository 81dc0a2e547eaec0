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


def _share(part: float, rest: float) -> float | None:
    return part / (part + rest) if part + rest > 0 else None
