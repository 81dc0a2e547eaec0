"""What was asked, and what is proved, in plain words."""

import math

from boxopt.boxes import Boxes
from boxopt.conditions import printable
from boxopt.labels import Labels
from boxopt.problem import Problem
from boxopt.render import numbers
from boxopt.requirements import Requirements
from boxopt.result import Progress, Result, Status

FAST_BOXES = "fast_boxes"
"""`Result.solver` when Fast Boxes ran alone."""

_WIDEST_TELLING_GAP = 0.5
_SOLVER_NAMES = {
    FAST_BOXES: "Fast Boxes",
    "highs": "HiGHS",
    "cbc": "CBC",
    "glpk": "GLPK",
    "gurobi": "Gurobi",
    "native": "Native solver",
}
_STOPS = {
    "gap": "the search reached the gap that was asked for",
    "time_limit": "the time ran out",
    "interrupt": "the search was interrupted",
    "solver_limit": "the solver reached one of its limits",
    "failure": "the solver failed",
}


def solver_name(solver: str) -> str:
    return _SOLVER_NAMES.get(solver, printable(solver))


def is_weighted(problem: Problem) -> bool:
    return bool((problem.weights != 1).any())


def has_requirements(problem: Problem) -> bool:
    return problem.requirements != Requirements()


def problem_facts(problem: Problem, source: str) -> dict[str, str]:
    """The table, the labels and the prices in force, each under a short heading."""
    labels = problem.labels
    total = problem.total_positive + problem.total_negative
    size = f"{numbers.counted(problem.n_rows, 'row')}, {numbers.counted(problem.n_features, 'feature')}"
    unit = "by weight" if is_weighted(problem) else "rows"
    positives = f"{numbers.count(problem.total_positive)} of {numbers.count(total)} {unit}"
    share = numbers.percent(problem.total_positive / total)
    facts = {
        "Data": f"{printable(source)} ({size})",
        "Target": _target(labels),
        "Positive": f"{printable(labels.positive)} ({positives}, {share})",
        "Loss": loss_formula(problem),
    }
    if has_requirements(problem):
        facts["Required"] = "; ".join(_requirements(problem))
    return facts


def loss_formula(problem: Problem) -> str:
    prices = {
        "false alarms": problem.negative_weight,
        "boxes": problem.box_cost,
        "conditions": problem.condition_cost,
    }
    return " + ".join(["misses", *(f"{price:.4g} × {name}" for name, price in prices.items() if price)])


def rules_heading(boxes: Boxes) -> str:
    labels = boxes.labels
    if boxes.n_boxes == 0:
        return f"The model is empty: predict {_target(labels)} = {printable(labels.negative)} for every row"
    which = "this rule holds" if boxes.n_boxes == 1 else "any of these rules holds"
    return f"Predict {_target(labels)} = {printable(labels.positive)} when {which}"


def progress_figures(progress: Progress) -> list[str]:
    if progress.loss is None and progress.loss_bound is None:
        return []
    decimals = numbers.decimals_for([progress.loss or progress.loss_bound])
    return [
        f"best loss {numbers.amount(progress.loss, decimals)}",
        f"loss bound {numbers.amount(progress.loss_bound, decimals)}",
        f"gap {numbers.percent(progress.gap)}",
    ]


def is_custom(formulation: str | None) -> bool:
    return formulation not in (None, "ladder", "paper")


def restrictions(result: Result, problem: Problem | None = None) -> str:
    """What a model that is not allowed has failed to meet."""
    if not is_custom(result.formulation):
        return "the requirements"
    is_asked = result.has_requirements if problem is None else has_requirements(problem)
    return f"{'the requirements and ' if is_asked else ''}the formulation's constraints"


def rivals(result: Result, problem: Problem | None = None) -> str:
    """The kind of model that a bound or a proof is about."""
    kind = f"model with at most {numbers.counted(result.max_boxes, 'box', 'boxes')}"
    if is_custom(result.formulation):
        kind += f" in the formulation {printable(result.formulation)}"
    is_asked = result.has_requirements if problem is None else has_requirements(problem)
    return f"{kind} that meets the requirements" if is_asked and result.status != Status.INFEASIBLE else kind


def proof_sentence(result: Result, problem: Problem | None = None) -> str:
    """Whether the result is proved and among which models, or else what is known."""
    rival = rivals(result, problem)
    if result.status == Status.INFEASIBLE:
        return f"Proved infeasible: no {rival} meets {restrictions(result, problem)}."
    if result.status == Status.OPTIMAL:
        return f"Proved optimal: no {rival} has a lower training loss (tolerance {result.tolerance:.3g})."
    if result.solver == FAST_BOXES:
        return "Not proved optimal: Fast Boxes is a heuristic, and gives no bound."
    stop = _STOPS.get(result.solver_report.stopped_by, "the solver ended without a proof")
    if result.loss is None:
        return f"No model was found: {stop}. There may still be a {rival}."
    if not result.loss_bound:
        return f"Not proved optimal: {stop}. No useful bound is known, so a {rival} may do far better."
    decimals = numbers.decimals_for([result.loss, result.loss_bound])
    return (
        f"Not proved optimal: {stop}. This model's loss is {numbers.amount(result.loss, decimals)}, and no "
        f"{rival} has a loss below {numbers.amount_at_least(result.loss_bound, decimals)} "
        f"(gap {numbers.percent(result.gap)})."
    )


def analysts_verdict(result: Result, problem: Problem) -> str:
    """The proof sentence, without bounds and gaps."""
    if result.status == Status.FEASIBLE and result.solver_report.stopped_by == "time_limit":
        found = f"These are the best rules found in {numbers.seconds(result.seconds)}, but not proved optimal"
        if result.gap is None or result.gap > _WIDEST_TELLING_GAP:
            return f"{found}: rules with a lower training loss may exist."
        # Rounded up, so that what is printed is proved too.
        most = math.ceil(100 * result.gap)
        return f"{found}: a {rivals(result, problem)} could have a training loss up to {most}% lower."
    return proof_sentence(result, problem)


def _target(labels: Labels) -> str:
    return "the label" if labels.target is None else printable(labels.target)


def _requirements(problem: Problem) -> list[str]:
    asked = problem.requirements
    shares = {"recall": asked.min_recall, "precision": asked.min_precision}
    caps = {"false alarms": asked.max_false_alarms, "conditions": asked.max_conditions}
    sides = {"≥": asked.only_above, "≤": asked.only_below}
    return [
        *(f"{name} ≥ {100 * share:.10g}%" for name, share in shares.items() if share is not None),
        *(f"{name} ≤ {cap:,.10g}" for name, cap in caps.items() if cap is not None),
        *(
            f"{printable(problem.features[position].name)} only with {sign}"
            for sign, positions in sides.items()
            for position in sorted(positions)
        ),
    ]
