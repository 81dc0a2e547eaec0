"""Comparing the models that the searches find."""

from __future__ import annotations

import numpy as np

from boxopt.boxes import Boxes
from boxopt.geometry.grid import Grid


def sort_key(grid: Grid, boxes: Boxes) -> tuple[bool, float]:
    """Orders models from best to worst: first by whether a constraint is broken, and then by loss."""
    problem, side = grid.problem, grid.side_constraints
    score = problem.score(boxes)
    is_broken = bool(problem.requirements.broken_by(boxes, score))
    if side is None:
        return is_broken, score.loss
    model = np.logical_or.reduce(problem.contains(boxes)), boxes.n_boxes, boxes.n_conditions
    is_broken |= any(limit.value(*model) > 0 for limit in side.limits)
    return is_broken, score.loss if side.loss is None else side.loss.value(*model)
