"""The rate of positives to expect in each box, and outside them all."""

from __future__ import annotations

import numpy as np
from scipy.optimize import isotonic_regression

from boxopt.boxes import Boxes
from boxopt.features import Floats
from boxopt.problem import Problem, row_weights, unit_weights
from boxopt.validation.figures import Tally

# A box's rate is shrunk halfway to the base rate where its evidence is this much for each condition.
_LUCK_PER_CONDITION = 8
_MIN_RATE = 1e-9


def ranked_rates(problem: Problem, boxes: Boxes, smoothing: float | None) -> tuple[list[int], Floats]:
    """The boxes, surest first; and the rate in each but outside the surer ones, then outside them all.

    The rates never rise down the list, so a row that enters one more box cannot become less likely.
    `smoothing` is a weight of rows at the base rate. Without it, the evidence decides.
    """
    if tiers := boxes.tiers:
        given = np.array(tiers.rates)[[*tiers.of_box, 0]]
        return list(range(boxes.n_boxes)), given.clip(_MIN_RATE, 1 - _MIN_RATE)
    weights, unit, inside = row_weights(problem), unit_weights(problem), problem.contains(boxes)
    total, base = weights.sum(), float(np.average(problem.y, weights=weights))
    is_left, ranking, rates, sizes = np.ones(problem.n_rows, dtype=bool), [], [], []

    def rate_and_size(at: int) -> tuple[float, float]:
        tally = Tally.of(inside[at] & is_left, problem.y, weights, unit)
        size, evidence = sum(tally.totals[:2]), tally.evidence()
        # A rate on the rows that chose the rule is too high, and the more so the more was chosen.
        luck = _LUCK_PER_CONDITION * max(1, sum(part.n_conditions for part in boxes.boxes[at]))
        trust = evidence / (evidence + luck) if smoothing is None else size / (size + smoothing)
        return base + trust * ((tally.counts.precision or 0) - base), size

    rest = list(range(boxes.n_boxes))
    while rest:
        (rate, size), surest = max((rate_and_size(at), at) for at in rest)
        rest.remove(surest)
        ranking.append(surest)
        rates.append(rate)
        sizes.append(size)
        is_left &= ~inside[surest]
    # The other rows get what the boxes leave, so that the mean is the base rate.
    n_left = weights[is_left].sum()
    rates.append((base * total - np.dot(rates, sizes)) / n_left if n_left else base)
    shares = np.maximum(np.array([*sizes, n_left]) / total, _MIN_RATE)
    return ranking, isotonic_regression(rates, weights=shares, increasing=False).x.clip(
        _MIN_RATE, 1 - _MIN_RATE
    )
