"""`Problem(keep=...)`: the search solves for the rows that the kept rules leave, and they are added back."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from boxopt.boxes import Boxes
from boxopt.errors import InputError
from boxopt.problem import Problem, has_requirements, is_weighted, row_weights
from boxopt.requirements import PrecisionFloor
from boxopt.result import Result, SolverReport, Stage
from boxopt.runtime.states import Status, StopReason
from boxopt.solving.figures import with_training_figures

# Adding boxes can mend only these.
_FLOORS = ("min_recall", "min_precision")


class Remainder(Problem):
    """The rows that the kept rules flag have weight 0, and the requirements are on what may be added."""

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
        is_kept, sizes = np.logical_or.reduce(whole.contains(whole.keep)), row_weights(whole)
        rest._set_rows(whole.X, whole.y, np.where(is_kept, 0.0, sizes))
        rest._set_costs(whole.negative_weight, whole.box_cost, whole.condition_cost)

        def less(limit: float | None, spent: float) -> float | None:
            return None if limit is None else max(0, limit - spent)

        flagged, left = float(sizes[is_kept].sum()), float(sizes[~is_kept].sum())
        budget = less(required.flagged_limit(flagged + left), flagged)
        hits = less((required.min_recall or 0) * whole.total_positive, kept.true_positives)
        share = required.min_precision
        rest.requirements = replace(
            required,
            keep=(),
            min_recall=min(1.0, hits / rest.total_positive) if hits else None,
            min_precision=None,
            precision_floor=PrecisionFloor(share, kept.true_positives, kept.false_positives)
            if share
            else None,
            max_false_alarms=less(required.max_false_alarms, kept.false_positives),
            max_conditions=None
            if required.max_conditions is None
            else required.max_conditions - kept.n_conditions,
            max_flagged=None if budget is None or budget >= left else budget / left,
        )
        return rest

    def whole_result(self, result: Result) -> Result:
        """The result with the kept rules first. Its trajectory must be in the whole loss already."""
        whole, kept, report = self.whole, self.whole.keep, result.solver_report

        def joined(added: Boxes) -> Boxes:
            return whole.make_boxes([*kept, *added])

        def figures(loss: float | None, boxes: Boxes | None) -> tuple[float | None, float | None]:
            if loss is None:
                return None, None
            loss = (
                whole.score(boxes).loss if boxes and not result.custom_objective else loss + self.loss_offset
            )
            return loss, whole.perfect_objective - loss

        def stage(part: Stage | None) -> Stage | None:
            if part is None:
                return None
            loss, objective = figures(part.loss, joined(part.boxes))
            assert loss is not None and objective is not None
            return replace(part, boxes=joined(part.boxes), loss=loss, objective=objective)

        boxes = result.boxes and with_training_figures(whole, joined(result.boxes))
        loss, objective = figures(result.loss, boxes)
        n_proved = result.proved_conditions
        is_closed = result.loss_bound == result.loss
        loss_bound, bound = (loss, objective) if is_closed else figures(result.loss_bound, None)
        return replace(
            result,
            boxes=boxes,
            loss=loss,
            objective=objective,
            loss_bound=loss_bound,
            bound=bound,
            max_boxes=result.max_boxes + kept.n_boxes,
            score=whole.score(boxes) if boxes else None,
            box_counts=tuple(whole.box_counts(boxes)) if boxes else (),
            fast_boxes=stage(result.fast_boxes),
            polished=stage(result.polished),
            solver_report=replace(
                report,
                lp_bound=figures(report.lp_bound, None)[0],
                root_bound=figures(report.root_bound, None)[0],
            ),
            proved_conditions=None if n_proved is None else n_proved + kept.n_conditions,
            has_requirements=True,
            is_weighted=is_weighted(whole),
        )


def objective_at_no_loss(problem: Problem) -> float:
    """What a custom objective that is maximised would be, at a loss of 0 on this problem."""
    if isinstance(problem, Remainder):
        return problem.whole.perfect_objective - problem.loss_offset
    return problem.perfect_objective


def searched_part(problem: Problem, n_boxes: int | None) -> Problem:
    """The problem that a backend is given."""
    is_open = problem.requirements.keep and not _why_settled(problem, n_boxes)
    return Remainder.of(problem) if is_open else problem


def _why_settled(problem: Problem, n_boxes: int | None) -> str | None:
    kept = problem.keep
    if n_boxes is not None and n_boxes < kept.n_boxes:
        raise InputError(
            f"the number of boxes counts the {kept.n_boxes} that are kept; allow at least that many"
        )
    if beyond_help := [name for name in problem.broken_requirements(kept) if name not in _FLOORS]:
        return f"The kept rules alone break {beyond_help[0]}."
    if n_boxes == kept.n_boxes:
        return "The kept rules use all the boxes that are allowed, so none was added."
    if not problem.score(kept).false_negatives:
        return "The kept rules catch every positive, so none was added."
    return None


def without_search(problem: Problem, n_boxes: int | None, solver: str, is_custom: bool) -> Result:
    """The result where the kept rules alone settle it."""
    kept = problem.keep
    score, broken = problem.score(kept), problem.broken_requirements(kept)
    if is_custom and set(broken) <= set(_FLOORS):
        raise InputError("the rules to keep leave no box to add, or no positive to catch")
    return Result(
        status=Status.INFEASIBLE if broken else Status.OPTIMAL,
        boxes=None if broken else with_training_figures(problem, kept),
        objective=None if broken else score.objective,
        loss=None if broken else score.loss,
        bound=None if broken else score.objective,
        loss_bound=None if broken else score.loss,
        tolerance=problem.tolerance,
        max_boxes=n_boxes or kept.n_boxes,
        score=None if broken else score,
        box_counts=() if broken else tuple(problem.box_counts(kept)),
        solver=solver,
        formulation=None,
        solver_report=SolverReport(stopped_by=StopReason.PROOF),
        seconds=0.0,
        solver_seconds=0.0,
        notes=(str(_why_settled(problem, n_boxes)),),
        has_requirements=has_requirements(problem),
        is_weighted=is_weighted(problem),
    )
