"""What is being solved, and how far the search has come, in plain words."""

from boxopt.conditions import printable
from boxopt.output.wording import target_name
from boxopt.problem import Problem, has_requirements, row_weights
from boxopt.result import Progress
from boxopt.runtime import text as numbers


def problem_facts(problem: Problem, source: str) -> dict[str, str]:
    """The table, the labels and the loss, each under a short heading."""
    labels = problem.labels
    weights = row_weights(problem)
    total, n_positive = float(weights.sum()), float(weights[problem.y].sum())
    size = f"{numbers.counted(problem.n_rows, 'row')}, {numbers.counted(problem.n_features, 'feature')}"
    unit = "by weight" if (weights != 1).any() else "rows"
    positives = f"{numbers.count(n_positive)} of {numbers.count(total)} {unit}"
    share = numbers.percent(n_positive / total)
    facts = {
        "Data": f"{printable(source)} ({size})",
        "Target": target_name(labels),
        "Positive": f"{printable(labels.positive)} ({positives}, {share})",
        "Loss": loss_formula(problem),
    }
    if has_requirements(problem):
        facts["Required"] = "; ".join(_requirements(problem))
    return facts


def loss_formula(problem: Problem) -> str:
    costs = {
        "false alarms": problem.negative_weight,
        "boxes": problem.box_cost,
        "conditions": problem.condition_cost,
    }
    misses = "misses" if problem.amounts is None else "misses (by amount, 1 on average)"
    return " + ".join([misses, *(f"{cost:.4g} × {name}" for name, cost in costs.items() if cost)])


def progress_figures(progress: Progress) -> list[str]:
    if progress.loss is None and progress.loss_bound is None:
        return []
    decimals = numbers.decimals_for([progress.loss or progress.loss_bound])
    return [
        f"best loss {numbers.amount(progress.loss, decimals)}",
        f"loss bound {numbers.amount(progress.loss_bound, decimals)}",
        f"gap {numbers.percent(progress.gap)}",
    ]


def _requirements(problem: Problem) -> list[str]:
    required = problem.requirements
    shares = {"recall": required.min_recall, "precision": required.min_precision}
    caps = {"false alarms": required.max_false_alarms, "conditions": required.max_conditions}
    caps["flagged"] = required.flagged_limit(float(row_weights(problem).sum()))
    sides = {"≥": required.only_above - required.ignore, "≤": required.only_below - required.ignore}
    return [
        *(f"{name} ≥ {100 * share:.10g}%" for name, share in shares.items() if share is not None),
        *(f"{name} ≤ {cap:,.10g}" for name, cap in caps.items() if cap is not None),
        *(
            f"{printable(problem.features[position].name)} only with {sign}"
            for sign, positions in sides.items()
            for position in sorted(positions)
        ),
        *(f"{printable(problem.features[position].name)} in no rule" for position in sorted(required.ignore)),
        *[f"{numbers.counted(len(required.keep), 'rule')} kept"] * bool(required.keep),
    ]
