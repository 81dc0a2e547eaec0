"""What to try next, in the command line's own options."""

from boxopt.problem import Problem
from boxopt.render.wording import FAST_BOXES, has_requirements
from boxopt.result import Result, Status


def advice(result: Result, problem: Problem) -> str | None:
    steps = _steps(result, problem)
    if not steps:
        return None
    listed = steps[0] if len(steps) == 1 else f"{', '.join(steps[:-1])} or {steps[-1]}"
    is_proved_empty = result.status == Status.OPTIMAL
    return f"No box saves more than it costs. Try {listed}." if is_proved_empty else f"Try {listed}."


def _steps(result: Result, problem: Problem) -> list[str]:
    if result.status == Status.INFEASIBLE:
        return ["looser requirements", "more --boxes"]
    if result.solver == FAST_BOXES:
        return ["boxopt solve, which starts from this model and searches for the best"]
    if result.status == Status.OPTIMAL:
        return _towards_a_box(problem) if result.boxes and result.boxes.n_boxes == 0 else []
    stopped_by = result.solver_report.stopped_by
    if stopped_by == "interrupt":
        return []
    if stopped_by == "gap":
        return ["a smaller --gap"]
    steps = ["a longer --time-limit" if stopped_by == "time_limit" else "another --solver"]
    if result.status == Status.NO_SOLUTION:
        if result.polished is None:
            steps.append("--warm-start polished")
        return [*steps, "looser requirements"] if has_requirements(problem) else steps
    if result.formulation == "paper":
        steps.append("--formulation ladder")
    return [*steps, "fewer --boxes" if result.max_boxes > 1 else "fewer columns (--drop)"]


def _towards_a_box(problem: Problem) -> list[str]:
    prices = {
        "--box-cost": problem.box_cost,
        "--condition-cost": problem.condition_cost,
        "--negative-weight": problem.negative_weight,
    }
    steps = [f"a lower {option}" for option, price in prices.items() if price]
    return [*steps, "looser requirements"] if has_requirements(problem) else steps
