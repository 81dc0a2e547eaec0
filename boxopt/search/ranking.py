"""Comparing the models that the searches find."""

from __future__ import annotations

from boxopt.boxes import Boxes
from boxopt.problem import row_counts
from boxopt.search.grid import Grid


def sort_key(grid: Grid, boxes: Boxes) -> tuple[bool, float]:
    """Orders models from best to worst: first by whether a constraint is broken, and then by loss."""
    problem, side = grid.problem, grid.side_constraints
    score = problem.score(boxes)
    is_broken = bool(problem.requirements.broken_by(boxes, score, row_counts(problem, boxes)))
    own_loss, fits = (None, True) if side is None else side.evaluate(problem, boxes)
    return is_broken or not fits, score.loss if own_loss is None else own_loss
