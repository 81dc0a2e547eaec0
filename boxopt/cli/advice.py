"""Suggestions of what to try next, in terms of the command line's options."""

from boxopt.output.wording import FAST_BOXES
from boxopt.problem import Problem, has_requirements
from boxopt.result import Result, Status

_MAX_READABLE_CONDITIONS = 8


def advice(result: Result, problem: Problem) -> list[str]:
    if result.status == Status.OPTIMAL and result.boxes and result.boxes.n_boxes == 0:
        return [f"No box saves more than it costs. {_suggestion(_steps_to_a_box(problem))}"]
    steps = _steps_to_a_proof(result, problem)
    sentences = [_suggestion(steps)] if steps else []
    is_long = result.boxes and result.boxes.n_conditions > _MAX_READABLE_CONDITIONS
    if is_long and not problem.condition_cost and result.solver != FAST_BOXES:
        sentences.append("For shorter rules, add --condition-cost auto.")
    return sentences


def _suggestion(steps: list[str]) -> str:
    listed = steps[0] if len(steps) == 1 else f"{', '.join(steps[:-1])} or {steps[-1]}"
    return f"Try {listed}."


def _steps_to_a_proof(result: Result, problem: Problem) -> list[str]:
    if result.status == Status.INFEASIBLE:
        return ["looser requirements" if has_requirements(problem) else "looser constraints", "more --boxes"]
    if result.solver == FAST_BOXES:
        return ["boxopt solve, which starts from this model and searches for the best"]
    stopped_by = result.solver_report.stopped_by
    if result.status == Status.OPTIMAL or stopped_by == "interrupt":
        return []
    if stopped_by == "gap":
        return ["a smaller --gap"]
    steps = ["a longer --time-limit" if stopped_by in ("time_limit", "work_limit") else "another --solver"]
    if result.status == Status.NO_SOLUTION:
        if result.polished is None:
            steps.append("--warm-start polished")
        return [*steps, "looser requirements"] if has_requirements(problem) else steps
    if result.formulation == "paper":
        steps.append("--formulation ladder")
    return [*steps, "fewer --boxes" if result.max_boxes > 1 else "fewer columns (--drop)"]


def _steps_to_a_box(problem: Problem) -> list[str]:
    costs = {
        "--box-cost": problem.box_cost,
        "--condition-cost": problem.condition_cost,
        "--negative-weight": problem.negative_weight,
    }
    steps = [f"a lower {option}" for option, cost in costs.items() if cost]
    return [*steps, "looser requirements"] if has_requirements(problem) else steps
