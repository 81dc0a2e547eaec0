"""Computing a model's loss, and checking that it is feasible."""

from __future__ import annotations

from typing import NamedTuple

from boxopt.boxes import Boxes
from boxopt.problem import Problem, row_counts
from boxopt.search.side_constraints import SideConstraints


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
        self.maximises = False
        self.constrains_faces = False
        """Whether a face matters even where moving it changes no row, so that finishing must leave it."""

    def evaluate(self, boxes: Boxes) -> Evaluation:
        score = self.problem.score(boxes)
        broken = self.problem.requirements.broken_by(boxes, score, row_counts(self.problem, boxes))
        return Evaluation(score.loss, not broken)

    def with_faces_on_values(self, boxes: Boxes) -> Boxes:
        """The boxes with their faces where the constraints take them to be."""
        return boxes

    def maximises_own(self, known: Candidate | None) -> bool:
        """Whether a gap is a share of the objective. A model from scratch shows it only by a known value."""
        return self.maximises and self.is_own_objective(known)

    def is_own_objective(self, known: Candidate | None) -> bool:
        if self.has_own_objective or known is None:
            return self.has_own_objective
        return abs(known.loss - self.problem.score(known.boxes).loss) > self.tolerance

    def candidate(self, boxes: Boxes | None) -> Candidate | None:
        """The boxes with their loss, or None if they are not feasible."""
        if boxes is None:
            return None
        loss, is_feasible = self.evaluate(boxes)
        return Candidate(boxes, loss) if is_feasible else None

    def is_no_worse(self, boxes: Boxes, than: Candidate) -> bool:
        candidate = self.candidate(boxes)
        return candidate is not None and candidate.loss <= than.loss + self.tolerance / 1000


class SideEvaluator(Evaluator):
    """Evaluates boxes by side constraints too, which is far quicker than by the model that they came from."""

    def __init__(self, problem: Problem, side: SideConstraints, source: Evaluator | None = None) -> None:
        super().__init__(problem)
        self._side = side
        if source and side.loss:
            self.tolerance, self.min_loss = source.tolerance, source.min_loss
        if source:
            self.has_own_objective = source.has_own_objective
            self.maximises = source.maximises

    def evaluate(self, boxes: Boxes) -> Evaluation:
        loss, is_feasible = super().evaluate(boxes)
        own, fits = self._side.evaluate(self.problem, boxes)
        # Where the two agree, the problem's figure has less rounding in it.
        if own is not None and abs(own - loss) >= self.tolerance / 10:
            loss = own
        return Evaluation(loss, is_feasible and fits)


def best_of(*candidates: Candidate | None) -> Candidate | None:
    """Return the candidate with the lowest loss. A tie goes to the first."""
    return min(filter(None, candidates), key=lambda candidate: candidate.loss, default=None)
