"""`Problem(keep=...)`: the search solves for the rows that the kept rules leave, and they are added back."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from boxopt.errors import InputError
from boxopt.problem import Problem, flagged_rows, row_weights
from boxopt.requirements import LinearTerms

# Adding boxes can mend only these.
FLOORS = {"min_recall", "min_precision"}


class Remainder(Problem):
    """The rows that the kept rules flag have weight 0, and the limits are on what may be added."""

    whole: Problem
    loss_offset: float
    """The kept rules' false alarms and size, which every model pays for."""

    @classmethod
    def of(cls, whole: Problem) -> Remainder:
        kept, required = whole.score(whole.keep), whole.requirements
        if not kept.true_negatives:
            raise InputError("the rules to keep flag every negative, so there is nothing to learn from")
        rest = cls.__new__(cls)
        vars(rest).update(vars(whole))
        rest.whole, rest.loss_offset = whole, kept.loss - kept.false_negatives
        rest._set_rows(whole.X, whole.y, np.where(flagged_rows(whole, whole.keep), 0.0, row_weights(whole)))
        rest._set_costs(whole.negative_weight, whole.box_cost, whole.condition_cost)
        # No search reads these, but a formulation written from scratch may.
        room = {name: -limit.constant for name, limit in rest._limits().items()}
        left, share = float(row_weights(rest).sum()), -room.get("min_recall", 0) / rest.total_positive
        rest.requirements = replace(
            required,
            keep=(),
            min_recall=min(1.0, share) if share > 0 else None,
            min_precision=None,
            max_false_alarms=room.get("max_false_alarms"),
            max_conditions=round(room["max_conditions"]) if "max_conditions" in room else None,
            max_flagged=room["max_flagged"] / left if room.get("max_flagged", left) < left else None,
        )
        return rest

    def _limits(self) -> dict[str, LinearTerms]:
        whole, kept = self.whole, self.whole.keep
        model = flagged_rows(whole, kept), kept.n_boxes, kept.n_conditions
        return {name: limit.beside(*model) for name, limit in whole._limits().items()}


def objective_at_no_loss(problem: Problem) -> float:
    """What a custom objective that is maximised would be, at a loss of 0 on this problem."""
    if isinstance(problem, Remainder):
        return problem.whole.perfect_objective - problem.loss_offset
    return problem.perfect_objective


def searched_part(problem: Problem, n_boxes: int | None) -> Problem:
    """The problem that the heuristics and the backend are given."""
    is_open = problem.requirements.keep and not why_settled(problem, n_boxes)
    return Remainder.of(problem) if is_open else problem


def why_settled(problem: Problem, n_boxes: int | None) -> str | None:
    """Why the kept rules leave nothing to search for, or None."""
    if not (kept := problem.keep).n_boxes:
        return None
    if n_boxes is not None and n_boxes < kept.n_boxes:
        raise InputError(
            f"the number of boxes counts the {kept.n_boxes} that are kept; allow at least that many"
        )
    if beyond_help := [name for name in problem.broken_requirements(kept) if name not in FLOORS]:
        return f"The kept rules alone break {beyond_help[0]}."
    if n_boxes == kept.n_boxes:
        return "The kept rules use all the boxes that are allowed, so none was added."
    if not problem.score(kept).false_negatives:
        return "The kept rules catch every positive, so none was added."
    return None
