"""The `fast` command."""

from typing import TYPE_CHECKING

from boxopt.cli.destination import check_destination
from boxopt.cli.options import (
    BoxCount,
    ColumnOptions,
    ConditionOptions,
    CostOptions,
    Data,
    FileOptions,
    OutputOptions,
    Seed,
    TimeLimit,
)
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.states import StopReason

if TYPE_CHECKING:
    from boxopt.problem import Problem
    from boxopt.result import Result
    from boxopt.search.fast_boxes import FastFit


def fast(
    data: Data = None,
    *,
    columns: ColumnOptions,
    boxes: BoxCount = "auto",
    time_limit: TimeLimit = 60,
    seed: Seed = 0,
    output: OutputOptions,
    conditions: ConditionOptions,
    costs: CostOptions,
    file: FileOptions,
) -> None:
    """Find rules quickly, with no proof (Fast Boxes).

    DATA is a table with one row for each example, or - for standard input. Without it, a bundled example
    is used. Requirements such as --min-recall need boxopt solve.
    """
    check_destination(output.out, data)

    from boxopt.cli.learning import load_input, print_problem, write_result
    from boxopt.cli.progress import monitoring
    from boxopt.search.fast_boxes import fit_fast_boxes, load_kmeans

    loaded = load_input(data, file, columns, conditions, costs)
    print_problem(loaded, output.json)
    load_kmeans()
    deadline = Deadline.after(time_limit)
    with monitoring("Fast Boxes") as monitor, deadline.catching_ctrl_c():
        fit = fit_fast_boxes(loaded.problem, boxes, seed=seed, deadline=deadline)
        result = _as_result(loaded.problem, fit, deadline)
        for note in result.notes:
            monitor.note(note)
    write_result(loaded, result, output)


def _as_result(problem: "Problem", fit: "FastFit", deadline: Deadline) -> "Result":
    from boxopt.output.wording import FAST_BOXES
    from boxopt.problem import is_weighted
    from boxopt.result import Result, SolverReport, Stage, Status
    from boxopt.solving.figures import with_training_figures

    seconds = deadline.elapsed
    stopped_by = deadline.stop_reason if deadline.expired else StopReason.FINISHED
    notes = (
        ("Fast Boxes was cut short; given longer, it may choose other boxes.",) if deadline.expired else ()
    )
    score = problem.score(fit.boxes)
    return Result(
        status=Status.FEASIBLE,
        boxes=with_training_figures(problem, fit.boxes),
        objective=score.objective,
        loss=score.loss,
        bound=None,
        loss_bound=None,
        tolerance=problem.tolerance,
        max_boxes=fit.n_boxes,
        score=score,
        box_counts=tuple(problem.box_counts(fit.boxes)),
        solver=FAST_BOXES,
        formulation=None,
        solver_report=SolverReport(stopped_by=stopped_by),
        seconds=seconds,
        solver_seconds=seconds,
        fast_boxes=Stage(fit.boxes, score.objective, score.loss, seconds),
        notes=notes,
        is_weighted=is_weighted(problem),
        was_interrupted=deadline.interrupted,
    )
