"""Rounding a finished model's thresholds to a given number of significant digits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

from boxopt.boxes import Boxes
from boxopt.conditions import Equals, Interval
from boxopt.runtime.text import printable
from boxopt.search.evaluator import Candidate, Evaluator, best_of
from boxopt.solving.tracking import Tracker


def round_thresholds(evaluator: Evaluator, model: Candidate, digits: int, tracker: Tracker) -> Candidate:
    """Round each threshold in turn, up or down, whichever gives the lower loss and stays feasible."""
    rounded = model
    for k, position, end in _numeric_faces(model.boxes):
        condition = rounded.boxes.boxes[k][position]
        assert isinstance(condition, Interval)
        options = []
        for threshold in _neighbours(getattr(condition, end), digits):
            ends = {"lower": condition.lower, "upper": condition.upper, end: threshold}
            boxes = [list(box) for box in rounded.boxes]
            boxes[k][position] = replace(condition, lower=ends["lower"], upper=ends["upper"])
            if ends["lower"] <= ends["upper"]:
                options.append(evaluator.candidate(rounded.boxes.with_boxes(boxes)))
        if best := best_of(*options):
            rounded = best
        else:
            name = printable(model.boxes.features[condition.feature].name)
            tracker.note(f"A threshold on {name} keeps its digits, as the rules are not allowed with fewer.")
    change = rounded.loss - model.loss
    effect = (
        f"{'added' if change > 0 else 'took'} {abs(change):.4g} {'to' if change > 0 else 'from'} the loss"
    )
    if abs(change) <= evaluator.tolerance:
        effect = "cost nothing"
    tracker.note(f"Rounding the thresholds to {digits} digit{'s' * (digits > 1)} {effect}.")
    return rounded


def _numeric_faces(boxes: Boxes) -> Iterator[tuple[int, int, str]]:
    for k, box in enumerate(boxes):
        for position, condition in enumerate(box):
            is_threshold = isinstance(condition, Interval) and not isinstance(condition, Equals)
            if is_threshold and boxes.features[condition.feature].kind == "number":
                ends = (end for end in ("lower", "upper") if math.isfinite(getattr(condition, end)))
                yield from ((k, position, end) for end in ends)


def _neighbours(threshold: float, digits: int) -> list[float]:
    """The numbers with so many digits on either side, the nearer first."""
    modes = (ROUND_HALF_EVEN, ROUND_FLOOR, ROUND_CEILING)
    rounded = (float(Context(min(digits, 17), mode).plus(Decimal(repr(threshold)))) for mode in modes)
    return [each for each in dict.fromkeys(rounded) if math.isfinite(each)]
