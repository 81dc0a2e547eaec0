import sys
from contextlib import redirect_stdout
from dataclasses import replace

from click.exceptions import Exit

from boxopt.cli.experiment import duration
from boxopt.cli.options import (
    ColumnOptions,
    ComparisonOptions,
    ConditionOptions,
    CostOptions,
    Data,
    FileOptions,
    RequirementOptions,
    json_option,
    output_option,
)
from boxopt.cli.streams import print_blocks, print_json, print_note, print_saved
from boxopt.runtime.files import check_outputs, picture_format, write_text
from boxopt.runtime.text import counted


def compare(
    data: Data = None,
    *,
    columns: ColumnOptions,
    search: ComparisonOptions,
    csv: str | None = output_option("Save the rows, with every column, in this file.", "FILE"),
    plot: str | None = output_option("Draw loss and bound over time in a .png, .svg or .pdf file.", "FILE"),
    as_json: bool = json_option(),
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
    from boxopt.runtime.plugins import plugin_files

    arguments = search.arguments()
    plugins = plugin_files(arguments["solver"], arguments["formulation"])
    check_outputs({"--csv": csv, "--plot": plot}, [data, requirements.keep, *plugins])
    if plot is not None:
        picture_format(plot)

    from boxopt.cli.learning import load_input, print_problem
    from boxopt.cli.progress import monitoring
    from boxopt.experiments.comparison import ComparisonPlan
    from boxopt.experiments.report.pictures import save_comparison

    job = load_input(data, file, columns, conditions, costs, requirements)
    # A user's file may print as it loads.
    with redirect_stdout(sys.stderr):
        plan = ComparisonPlan(job.problem, **arguments)
    n_runs, longest = (
        counted(sum("solver" in run for run in plan.runnable), "solver run"),
        plan.longest_seconds,
    )
    runs = f"the heuristics, then {n_runs} of up to {search.time_limit:g} s: {duration(longest)} at most"
    print_problem(job, as_json, formulation=next(iter(plan.custom), None), more={"Runs": runs})
    for reason in plan.absent.values():
        print_note(f"Some runs are left out, as {reason}")
    with monitoring("starting") as monitor:
        comparison = plan.run(monitor.update, monitor.note)
    comparison = replace(comparison, notes=job.shared_notes)
    # Should one output fail, the others still hold the work.
    try:
        if csv is not None:
            write_text(csv, comparison.to_csv())
            print_saved("the rows", csv)
    finally:
        try:
            if as_json:
                print_json(comparison.to_dict())
            else:
                print_blocks(comparison.blocks(), after_gap=True)
        finally:
            if plot is not None:
                save_comparison(comparison, plot)
                print_saved("the picture", plot)
    if all(group.best_loss is None for group in comparison.groups):
        raise Exit(1)
