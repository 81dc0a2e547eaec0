"""The `solve` command."""

from boxopt.cli.destination import check_destination, check_report
from boxopt.cli.options import (
    ColumnOptions,
    ConditionOptions,
    CostOptions,
    Data,
    FileOptions,
    OutputOptions,
    Report,
    RequirementOptions,
    SearchOptions,
)
from boxopt.cli.solver_options import SolverOptions


def solve(
    data: Data = None,
    *,
    columns: ColumnOptions,
    search: SearchOptions,
    milp: SolverOptions,
    output: OutputOptions,
    report: Report = None,
    conditions: ConditionOptions,
    costs: CostOptions,
    requirements: RequirementOptions,
    file: FileOptions,
) -> None:
    """Find the best rules, and prove it (Exact Boxes).

    DATA is a table with one row for each example, or - for standard input. Without it, a bundled example
    is solved. Ctrl-C stops the search and keeps the best model so far.
    """
    check_destination(output.out, data)
    check_report(report, output.out, data)
    milp.check_files(data, output.out, report)
    search.check()
    arguments = vars(search) | milp.arguments(search.solver)

    from boxopt.cli.learning import load_input, print_problem, write_result
    from boxopt.cli.progress import monitoring
    from boxopt.solving import api as exact

    loaded = load_input(data, file, columns, conditions, costs, requirements)
    print_problem(loaded, output.json, formulation=(search.extend or [search.formulation])[0])
    with monitoring("starting") as monitor:
        result = exact.solve(loaded.problem, **arguments, on_progress=monitor.update, on_note=monitor.note)
    write_result(loaded, result, output, report_file=report)
