"""A comparison's tables, as text cells. Two narrow ones fit a terminal where one of 12 columns would not."""

from __future__ import annotations

from collections import defaultdict

from boxopt.experiments.comparison.findings import decimals_of
from boxopt.experiments.comparison.rows import Group, Row
from boxopt.output.document import Table
from boxopt.runtime import text as numbers
from boxopt.runtime.text import printable

_STATUSES = {"no_solution": "no model", "not_allowed": "not allowed"}
_TIMES = ("time_to_first", "time_to_best", "time_to_proof", "primal_integral")
_NARROW_TERMINAL = 80
_PADDING = 2

LEGEND = (
    "A run is named by its solver, formulation and start. Bound: no objective can be higher. "
    "Gap: (bound − objective) / loss. Distance: (loss − proved optimum) / loss.",
    "First, Best, Proof: the time to a run's first model, to its best, and to its proof. A run's clock "
    "covers making its own start, building the model and solving; not reading the table, compiling or "
    "choosing the number of boxes.",
)


def group_tables(group: Group, max_boxes: int) -> list[Table]:
    """How good each row's model is, then how soon it came."""
    decimals = decimals_of(group)
    quality = [["", "Status", "Loss", "Objective", "Bound", "Gap", "Distance"]]
    speed = [["", "Nodes", "First", "Best", "Proof", "Integral"]]
    for row in group.rows:
        record, name = group.record(row), _short_name(group, row)
        amounts = (numbers.amount(value, decimals) for value in (row.loss, row.objective, row.bound))
        shares = map(numbers.percent, (row.gap, record["distance"]))
        quality.append([name, _STATUSES.get(row.status, row.status), *amounts, *shares])
        if row.has_run:
            nodes = numbers.UNKNOWN if row.nodes is None else numbers.count(row.nodes)
            speed.append([name, nodes, *(numbers.seconds(record[key]) for key in _TIMES)])
    title = f"Models with at most {numbers.counted(max_boxes, 'box', 'boxes')}"
    if group.formulation is not None:
        title += f", by the objective and constraints of {printable(group.formulation)}"
    tables = [_table(title, quality, _reasons(group))]
    if _width(quality) > _NARROW_TERMINAL:
        # Too wide for one table. The objective is a constant less the loss, so they go in separate ones.
        objectives = [[*cells[:2], *cells[3:5]] for cells in quality]
        losses = [[cells[0], cells[2], *cells[5:]] for cells in quality]
        tables = [_table(title, objectives, _reasons(group)), _table("Losses", losses, [])]
    if len(speed) > 1:
        tables.append(_table("Effort", speed, _integral_note(group)))
    return tables


def _table(title: str, cells: list[list[str]], footnotes: list[str]) -> Table:
    header, *rows = map(tuple, cells)
    return Table(title, header, tuple(rows), tuple(footnotes))


def _width(cells: list[list[str]]) -> int:
    return sum(_PADDING + max(map(len, column)) for column in zip(*cells, strict=True))


def _short_name(group: Group, row: Row) -> str:
    """A custom formulation is named once, in the title."""
    if group.formulation is None:
        return printable(row.name)
    return printable(row.name.replace(f" {group.formulation} ", " ", 1))


def _reasons(group: Group) -> list[str]:
    names = defaultdict(list)
    for row in group.rows:
        if row.reason is not None:
            names[row.reason].append(_short_name(group, row))
    return [f"{', '.join(rows)}: {printable(reason).removesuffix('.')}." for reason, rows in names.items()]


def _integral_note(group: Group) -> list[str]:
    if group.best_loss is None:
        return []
    target = "the proved optimum"
    if group.optimum is None:
        target = (
            f"the best loss found ({numbers.amount(group.best_loss, decimals_of(group))}, not proved optimal)"
        )
    return [f"Integral: the distance from {target}, summed over {group.horizon:.10g} s; 100% with no model."]
