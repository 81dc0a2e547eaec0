"""Computing a model's loss, and checking that it is feasible."""

from __future__ import annotations

from typing import NamedTuple

from boxopt.boxes import Boxes
from boxopt.problem import Problem


class Evaluation(NamedTuple):
    loss: float
    is_feasible: bool


class Candidate(NamedTuple):
    """Feasible boxes, and their loss."""

    boxes: Boxes
    loss: float


class Evaluator:
    """Evaluates boxes by the problem's loss and requirements. A custom formulation has its own subclass."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.tolerance = problem.tolerance
        self.min_loss: float | None = 0.0
        self.has_own_objective = False

    def evaluate(self, boxes: Boxes) -> Evaluation:
        score = self.problem.score(boxes)
        return Evaluation(score.loss, not self.problem.requirements.broken_by(boxes, score))

    def candidate(self, boxes: Boxes | None) -> Candidate | None:
        """The boxes with their loss, or None if they are not feasible."""
        if boxes is None:
            return None
        loss, is_feasible = self.evaluate(boxes)
        return Candidate(boxes, loss) if is_feasible else None


def best_of(*candidates: Candidate | None) -> Candidate | None:
    """Return the candidate with the lowest loss. A tie goes to the first."""
    return min(filter(None, candidates), key=lambda candidate: candidate.loss, default=None)
