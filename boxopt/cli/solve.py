from boxopt.cli.destination import check_destination, check_report
from boxopt.cli.options import (
    ColumnOptions,
    CostOptions,
    Data,
    FileOptions,
    OutputOptions,
    Report,
    RequirementOptions,
    SearchOptions,
    SolverOptions,
)


def solve(
    data: Data = None,
    *,
    columns: ColumnOptions,
    search: SearchOptions,
    milp: SolverOptions,
    output: OutputOptions,
    report: Report = None,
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
    search.check()
    arguments = vars(search) | milp.arguments(search.solver)

    from boxopt.cli.learning import announce, deliver, read_job
    from boxopt.cli.progress import monitoring
    from boxopt.exact import api as exact

    job = read_job(data, file, columns, costs, requirements)
    announce(job, output.json, formulation=search.formulation)
    with monitoring("starting") as monitor:
        result = exact.solve(job.problem, **arguments, on_progress=monitor.update, on_note=monitor.note)
    deliver(job, result, output, report_file=report)
