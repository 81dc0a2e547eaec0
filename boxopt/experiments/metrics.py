"""Measures of a search over time, from `Result.to_dict()["trajectory"]`.

A trajectory is a list of points in order of time, each with `seconds`, and the `loss` of the best model by
then, which is None while there is no model.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

Trajectory = Sequence[Mapping[str, Any]]


def time_to_first(trajectory: Trajectory) -> float | None:
    """When there first was a model."""
    return next((point["seconds"] for point in trajectory if point["loss"] is not None), None)


def time_to_best(trajectory: Trajectory, tolerance: float) -> float | None:
    """When there first was a model as good as the last one, to within `tolerance`."""
    models = [point for point in trajectory if point["loss"] is not None]
    return next(
        (point["seconds"] for point in models if point["loss"] <= models[-1]["loss"] + tolerance), None
    )


def distance(loss: float, optimum: float) -> float:
    """The share of `loss` that the optimum saves. It has the gap's denominator, so it never exceeds the gap.

    Only a custom objective has an optimum below zero; a loss of zero is then infinitely far from it.
    """
    if loss == optimum:
        return 0.0
    return (loss - optimum) / abs(loss) if loss else math.copysign(math.inf, -optimum)


def primal_integral(trajectory: Trajectory, best_loss: float, horizon: float) -> float:
    """The integral of the distance from `best_loss`, held between 0 and 1, over the first `horizon` seconds.

    The distance is 1 while there is no model, and the last model holds until the horizon.
    """
    steps = [(0.0, None), *((point["seconds"], point["loss"]) for point in trajectory), (math.inf, None)]
    return math.fsum(
        (min(until, horizon) - since) * height
        for (since, loss), (until, _) in pairwise(steps)
        if since < horizon and (height := _height(loss, best_loss))
    )


def _height(loss: float | None, best_loss: float) -> float:
    return 1.0 if loss is None else min(1.0, max(0.0, distance(loss, best_loss)))
