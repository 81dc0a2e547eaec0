"""Descriptions of what comes before a search: the table, the problem, and the solvers at hand."""

from collections.abc import Mapping, Sequence
from typing import Any

from boxopt.output.document import Block, Table, Text
from boxopt.output.wording import target_name
from boxopt.problem import Problem, has_requirements, row_weights
from boxopt.runtime import text as numbers
from boxopt.tables.training import TrainingData


def describe_table(table: TrainingData) -> list[Block]:
    """How each column was read."""
    sought = "" if table.positive is None else f"; rules look for {table.positive!r} in {table.y.name!r}"
    title = f"{table.source}: {numbers.counted(len(table.y), 'row')}{sought}"
    header = ("Column", "Role", "Type", "Decided by", "Missing", "Values")
    rows = tuple(tuple("" if cell is None else str(cell) for cell in column) for column in table.columns)
    causes = [Text(f"Not ready to fit: {cause}.") for cause in table.causes]
    return [Table(title, header, rows, is_text=True), *describe_notes(table.notes), *causes]


def describe_notes(notes: Sequence[str]) -> list[Block]:
    return [Text(f"Note: {note}", tone="aside") for note in notes]


def problem_facts(problem: Problem, source: str) -> dict[str, str]:
    """The table, the labels and the loss, each under a short heading."""
    labels = problem.labels
    weights = row_weights(problem)
    total, n_positive = float(weights.sum()), float(weights[problem.y].sum())
    size = f"{numbers.counted(problem.n_rows, 'row')}, {numbers.counted(problem.n_features, 'feature')}"
    unit = "by weight" if (weights != problem.counts).any() else "rows"
    positives = f"{numbers.count(n_positive)} of {numbers.count(total)} {unit}"
    share = numbers.percent(n_positive / total)
    facts = {
        "Data": f"{source} ({size})",
        "Target": target_name(labels),
        "Positive": f"{labels.positive} ({positives}, {share})",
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
            f"{problem.features[position].name} only with {sign}"
            for sign, positions in sides.items()
            for position in sorted(positions)
        ),
        *(f"{problem.features[position].name} in no rule" for position in sorted(required.ignore)),
        *[f"{numbers.counted(len(required.keep), 'rule')} kept"] * bool(required.keep),
    ]


def describe_solvers(solvers: Sequence[Mapping[str, Any]]) -> list[Block]:
    """Each solver is as ``boxopt solvers --json`` lists it."""
    rows, remarks = [], []
    for each in solvers:
        status = "ready" if each["available"] else "no licence" if each["installed"] else "not installed"
        rows.append((each["name"], status, each["version"] or numbers.UNKNOWN, ", ".join(each["honours"])))
        limit = each["size_limit"] and f"Its licence allows {each['size_limit']:,} variables and constraints."
        remedy = each["remedy"] and f"{'For more' if limit else 'To use it'}: {each['remedy']}."
        if remark := " ".join(filter(None, [each["caveat"], limit, remedy])):
            remarks.append(Text(f"{each['name']}: {remark}"))
    return [
        Table("", ("Solver", "Status", "Version", "Honours"), tuple(rows), is_text=True),
        *remarks,
        Text(
            "Any other solver that Pyomo knows works by name, and your own adapter as --solver FILE.py:Name."
        ),
    ]
