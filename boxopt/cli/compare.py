import json
import math
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boxopt.cli.destination import check_destination
from boxopt.cli.options import (
    ColumnOptions,
    ComparisonOptions,
    ConditionOptions,
    CostOptions,
    Data,
    FileOptions,
    Json,
    RequirementOptions,
    option,
)
from boxopt.cli.streams import one_line, print_err, print_note, print_out
from boxopt.errors import InputError
from boxopt.runtime.files import picture_format, write_text

if TYPE_CHECKING:
    from boxopt.experiments.comparison.plan import Plan
    from boxopt.experiments.comparison.rows import Comparison
    from boxopt.output.terminal import Page

Csv = Annotated[str | None, option("--csv", "FILE", "Save the rows, with every column, in this file.")]
Picture = Annotated[
    str | None, option("--plot", "FILE", "Draw loss and bound over time in a .png, .svg or .pdf file.")
]


def compare(
    data: Data = None,
    *,
    columns: ColumnOptions,
    search: ComparisonOptions,
    csv: Csv = None,
    plot: Picture = None,
    as_json: Json = False,
    conditions: ConditionOptions,
    costs: CostOptions,
    requirements: RequirementOptions,
    file: FileOptions,
) -> None:
    """Compare the heuristics with solvers, formulations and starts.

    DATA is a table with one row for each example, or - for standard input. Without it, a bundled example
    is used. Fast Boxes, polishing and the native solver run first, then each solver on each formulation
    from each start, one after another. Ctrl-C stops, and keeps the rows so far.
    """
    arguments = search.arguments()
    plugins = [each.rpartition(":")[0] for each in (*arguments["solver"], *arguments["formulation"])]
    check_destination(csv, data, *plugins, flag="--csv")
    check_destination(plot, data, *plugins, flag="--plot")
    if plot is not None:
        picture_format(plot)
        if csv is not None and Path(csv).resolve() == Path(plot).resolve():
            raise InputError(f"--csv and --plot both name {plot}; choose two files")

    from boxopt.cli.learning import load_input, print_problem
    from boxopt.cli.progress import monitoring
    from boxopt.experiments.comparison import save_plot, to_csv, to_dict
    from boxopt.experiments.comparison.plan import make_plan
    from boxopt.experiments.comparison.runs import run_comparison

    # A user's file may print as it loads.
    with redirect_stdout(sys.stderr):
        plan = make_plan(**arguments)
    job = load_input(data, file, columns, conditions, costs, requirements)
    print_problem(job, as_json, formulation=next(iter(plan.custom), None))
    _announce_runs(plan, as_json)
    with monitoring("starting") as monitor:
        comparison = run_comparison(job.problem, plan, monitor.update, monitor.note)
    comparison = replace(comparison, notes=job.notes + comparison.notes)
    # Should one output fail, the others still hold the work.
    try:
        if csv is not None:
            write_text(csv, to_csv(comparison))
            print_err(f"Saved the rows to {one_line(csv)}")
    finally:
        try:
            print_out(json.dumps(to_dict(comparison), allow_nan=False) if as_json else str(_page(comparison)))
        finally:
            if plot is not None:
                save_plot(comparison, plot)
                print_err(f"Saved the picture to {one_line(plot)}")
    if all(group.best_loss is None for group in comparison.groups):
        raise typer.Exit(1)


def _announce_runs(plan: "Plan", as_json: bool) -> None:
    from boxopt.output.terminal import Page
    from boxopt.runtime import text as numbers

    n_runs = sum(run.error is None for run in plan.runs)
    runs = f"the heuristics, then {numbers.counted(n_runs, 'solver run')} of up to {plan.time_limit:g} s"
    page = Page(for_stderr=as_json)
    # As wide as the longest heading above it.
    page.add_facts({"Runs".ljust(len("Positive")): f"{runs}: {_duration(plan.longest_seconds)} at most"})
    (print_err if as_json else print_out)(str(page))
    for reason in dict.fromkeys(str(run.error) for run in plan.runs if run.error):
        print_note(f"Some runs are left out, as {reason}")


def _duration(seconds: float) -> str:
    if seconds <= 90:
        return f"about {math.ceil(seconds)} s"
    if seconds <= 2 * 3600:
        return f"about {math.ceil(seconds / 60)} min"
    return f"about {seconds / 3600:,.1f} h"


def _page(comparison: "Comparison") -> "Page":
    from boxopt.experiments.comparison.findings import findings
    from boxopt.experiments.comparison.tables import LEGEND, group_tables
    from boxopt.output.terminal import Page

    page = Page()
    for group in comparison.groups:
        for table in group_tables(group, comparison.max_boxes):
            page.add_gap()
            page.add_table(table)
    page.add_gap()
    for paragraph in LEGEND:
        page.add_paragraph(paragraph, "dim")
    page.add_gap()
    page.add_paragraph("Findings", "bold")
    for sentence in findings(comparison):
        page.add_paragraph(sentence, indent="  ")
    return page
