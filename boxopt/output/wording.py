"""What a model predicts, what is proved of it, and what to try next, in plain words."""

import math

from boxopt.boxes import Boxes
from boxopt.labels import Labels
from boxopt.problem import Problem, has_requirements, row_counts
from boxopt.result import Progress, Result
from boxopt.runtime import text as numbers
from boxopt.runtime.defaults import is_custom
from boxopt.runtime.states import Status, StopReason
from boxopt.runtime.text import printable

FAST_BOXES = "fast_boxes"
"""`Result.solver` when Fast Boxes ran alone."""

_MAX_INFORMATIVE_GAP = 0.5
_MAX_READABLE_CONDITIONS = 8
_PREDICTION_MARGIN = 3
_TIME_LIMITS = (10, 20, 60, 120, 300, 600, 1800, 3600, 7200, 14400)
_SOLVER_NAMES = {
    FAST_BOXES: "Fast Boxes",
    "polishing": "Polished start",
    "highs": "HiGHS",
    "cbc": "CBC",
    "glpk": "GLPK",
    "gurobi": "Gurobi",
    "native": "Native solver",
    "none": "A solver",
}
_STOP_PHRASES: dict[str, str] = {
    # A proof without the status "optimal" is one of the model before it was rounded.
    StopReason.PROOF: "the thresholds were rounded after the proof",
    StopReason.GAP: "the search reached the gap that was asked for",
    StopReason.TIME_LIMIT: "the time ran out",
    StopReason.WORK_LIMIT: "the search stopped when more time would have bought little",
    StopReason.INTERRUPT: "the search was interrupted",
    StopReason.SOLVER_LIMIT: "the solver reached one of its limits",
    StopReason.FAILURE: "the solver failed",
    StopReason.FINISHED: "no solver was run",
}


def solver_name(solver: str) -> str:
    return _SOLVER_NAMES.get(solver, printable(solver))


def rules_heading(boxes: Boxes) -> str:
    labels = boxes.labels
    if boxes.n_boxes == 0:
        return (
            f"The model is empty: predict {target_name(labels)} = {printable(labels.negative)} for every row"
        )
    which = "this rule holds" if boxes.n_boxes == 1 else "any of these rules holds"
    return f"Predict {target_name(labels)} = {printable(labels.positive)} when {which}"


def training_title(is_weighted: bool = False) -> str:
    return f"Training figures{', weighted' * is_weighted} (expect lower on new data)"


def restrictions(result: Result) -> str:
    """Name the constraints that an infeasible model breaks."""
    if not (is_custom(result.formulation) or result.extensions):
        return "the requirements"
    added = "the formulation's constraints" if is_custom(result.formulation) else "the added constraints"
    return f"{'the requirements and ' if result.has_requirements else ''}{added}"


def model_class(result: Result) -> str:
    """The kind of model that a bound or a proof is about."""
    kind = f"model with at most {numbers.counted(result.max_boxes, 'box', 'boxes')}"
    if is_custom(result.formulation):
        kind += f" in the formulation {printable(result.formulation)}"
    if result.extensions:
        kind += f" under {' and '.join(map(printable, result.extensions))}"
    if result.has_requirements and result.status != Status.INFEASIBLE:
        return f"{kind} that meets the {'stricter ' * bool(result.stricter)}requirements"
    return kind


def stricter_sentence(result: Result) -> str:
    limits = {"min_precision": "precision ≥", "min_recall": "recall ≥", "max_flagged": "share flagged ≤"}
    asked = " and ".join(f"{limits[name]} {100 * share:.6g}%" for name, share in result.stricter.items())
    return f"With new rows in view, the training rows had to meet stricter requirements: {asked}."


def proof_sentence(result: Result) -> str:
    """Whether the result is proved and among which models, or else what is known."""
    return f"{_bound_sentence(result)} {size_sentence(result)}".rstrip()


def _bound_sentence(result: Result) -> str:
    other = model_class(result)
    if result.status == Status.INFEASIBLE:
        return f"Proved infeasible: no {other} meets {restrictions(result)}."
    if result.status == Status.OPTIMAL:
        better = "a higher objective" if result.maximised else "a lower training loss"
        return f"Proved optimal: no {other} has {better} (tolerance {result.tolerance:.3g})."
    if result.solver == FAST_BOXES:
        return "Not proved optimal: Fast Boxes is a heuristic, and gives no bound."
    stop = _STOP_PHRASES.get(result.solver_report.stopped_by, "the solver ended without a proof")
    if result.loss is None:
        return f"No model was found: {stop}. There may still be a {other}."
    if result.maximised and result.objective is not None and result.bound is not None:
        decimals = numbers.decimals_for([result.objective, result.bound])
        # The bound is rounded up, so that the printed number is a true bound too.
        bound = math.ceil(result.bound * 10**decimals) / 10**decimals
        return (
            f"Not proved optimal: {stop}. This model's objective is "
            f"{numbers.amount(result.objective, decimals)}, and no {other} has one above "
            f"{numbers.amount(bound, decimals)} (gap {numbers.percent(result.gap)})."
        )
    if not result.loss_bound:
        return f"Not proved optimal: {stop}. No useful bound is known, so a {other} may do far better."
    decimals = numbers.decimals_for([result.loss, result.loss_bound])
    return (
        f"Not proved optimal: {stop}. This model's loss is {numbers.amount(result.loss, decimals)}, and no "
        f"{other} has a loss below {numbers.amount_at_least(result.loss_bound, decimals)} "
        f"(gap {numbers.percent(result.gap)})."
    )


def size_sentence(result: Result) -> str:
    """What is proved of the shorter models, if the whole proof is not complete. Otherwise empty."""
    size = result.proved_conditions
    if result.status != Status.FEASIBLE or not size:
        return ""
    rules = f"rules with {numbers.counted(size, 'condition')}{' or fewer' * (size > 1)}"
    if size > result.max_boxes:
        rules += f", in at most {numbers.counted(result.max_boxes, 'box', 'boxes')},"
    if result.has_requirements or result.extensions or is_custom(result.formulation):
        rules += " that meet the constraints"
    return f"No {rules} do better on this table."


def analysts_verdict(result: Result) -> str:
    """The proof sentence, without bounds and gaps."""
    stop = result.solver_report.stopped_by
    if result.status != Status.FEASIBLE or stop not in (StopReason.TIME_LIMIT, StopReason.WORK_LIMIT):
        return proof_sentence(result)
    when = f" in {numbers.seconds(result.seconds)}" if stop == StopReason.TIME_LIMIT else ""
    found, proved = f"These are the best rules found{when}, but not proved optimal", size_sentence(result)
    if result.gap is None or result.gap > _MAX_INFORMATIVE_GAP:
        found += f": {'longer ' * bool(proved)}rules with a lower training loss may exist."
    else:
        # Rounded up, so that the printed number is a true bound too.
        percent = math.ceil(100 * result.gap)
        found += f": a {model_class(result)} could have a training loss up to {percent}% lower."
    return " ".join(filter(None, [proved, found, _next_proof(result)]))


def _next_proof(result: Result) -> str:
    if result.next_proof_seconds is None or result.proved_conditions is None:
        return ""
    size = numbers.counted(result.proved_conditions + 1, "condition")
    # The prediction is rough, and the heuristics run first.
    needed = _PREDICTION_MARGIN * (result.next_proof_seconds + result.seconds)
    limit = next((each for each in _TIME_LIMITS if each >= needed), None)
    if limit is None:
        return f"A proof for {size} would probably take hours or more."
    return f"A --time-limit of {limit} would probably extend the proof to {size}."


def target_name(labels: Labels) -> str:
    return "the label" if labels.target is None else printable(labels.target)


def progress_figures(progress: Progress) -> list[str]:
    if progress.loss is None and progress.loss_bound is None:
        return []
    decimals = numbers.decimals_for([progress.loss or progress.loss_bound])
    return [
        f"best loss {numbers.amount(progress.loss, decimals)}",
        f"loss bound {numbers.amount(progress.loss_bound, decimals)}",
        f"gap {numbers.percent(progress.gap)}",
    ]


def analysts_advice(result: Result, problem: Problem) -> list[str]:
    """As `advice`, but about the rules and not their proof."""
    if result.boxes is None or result.boxes.n_boxes == 0:
        return advice(result, problem)
    counts = row_counts(problem, result.boxes)
    if counts.false_positives <= counts.true_positives or result.boxes.tiers:
        return []
    budget = "set" if problem.requirements.max_flagged is None else "lower"
    # A precision counts cases, so it is refused with an amount.
    precision = f" or {'set ' * (budget != 'set')}--min-precision" * (problem.amounts is None)
    return [
        "Most flagged rows are false alarms. For fewer, at the price of more misses, see boxopt tradeoff, "
        f"or {budget} --max-flagged{precision}."
    ]


def advice(result: Result, problem: Problem) -> list[str]:
    """What to try next, in terms of the command line's options."""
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
