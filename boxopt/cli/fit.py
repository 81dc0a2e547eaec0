"""The `fit` command."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from boxopt.cli.destination import check_destination, check_report
from boxopt.cli.options import (
    ANALYST_COSTS,
    ColumnOptions,
    ConditionOptions,
    CostOptions,
    FileOptions,
    OutputOptions,
    Report,
    RequiredData,
    RequirementOptions,
    SearchOptions,
)
from boxopt.cli.solver_options import SolverOptions
from boxopt.cli.validating import ValidationOptions
from boxopt.errors import InputError
from boxopt.runtime import defaults

if TYPE_CHECKING:
    from boxopt.problem import Problem
    from boxopt.result import Result
    from boxopt.validation.folds import HeldOut
    from boxopt.validation.splits import Scheme

_DEFAULT_SEARCH = SearchOptions(boxes=defaults.MAX_BOXES, time_limit="auto")


def fit(
    data: RequiredData,
    *,
    columns: ColumnOptions,
    output: OutputOptions,
    report: Report = None,
    validation: ValidationOptions,
    conditions: ConditionOptions,
    costs: CostOptions = ANALYST_COSTS,
    requirements: RequirementOptions,
    search: SearchOptions = _DEFAULT_SEARCH,
    milp: SolverOptions,
    file: FileOptions,
) -> None:
    """Find a few short rules, and estimate how they do on new data.

    DATA is a table with one row for each example, or - for standard input. Ctrl-C stops the search or the
    estimate, and keeps the best model so far.
    """
    validation.check()
    check_destination(output.out, data, validation.test)
    check_destination(report, validation.test, flag="--report")
    check_report(report, output.out, data)
    milp.check_files(data, output.out, report)
    search.check()
    solver_settings = milp.arguments(search.solver)

    from boxopt.cli.fit_report import fit_page, held_out_json, leak_warnings, model_warnings
    from boxopt.cli.learning import load_input, print_problem, write_result
    from boxopt.cli.progress import monitoring
    from boxopt.output.wording import analysts_verdict
    from boxopt.solving import api as exact

    loaded = load_input(
        data,
        file,
        columns,
        conditions,
        costs,
        requirements,
        default_types=defaults.CONDITION_TYPES,
        split_by=validation.columns(),
    )
    scheme, folds = validation.scheme(loaded), validation.folds
    validation.check_test_file(loaded, file)
    print_problem(loaded, output.json, formulation=search.formulation, for_analyst=True)
    warnings = leak_warnings(loaded.problem)
    with monitoring("searching for rules", for_analyst=True) as monitor:
        result = exact.solve(
            loaded.problem,
            **vars(search),
            **solver_settings,
            on_progress=monitor.update,
            on_note=monitor.note,
        )
    warnings = [*model_warnings(loaded.problem, [result.boxes], scheme), *warnings]
    held_out = None
    if validation.test is not None and result.boxes is not None:
        held_out = validation.on_test_file(result.boxes, file, columns, costs)
    elif folds and result.boxes is not None:
        if output.out is not None:
            _save_early(result, output.out)
        with monitoring(f"cross-validating ({folds} folds)", for_analyst=True) as monitor:
            monitor.begin(result.seconds)
            held_out = _estimate(loaded.problem, result, folds, scheme, search, solver_settings["options"])
    warnings += held_out.warnings if held_out else ()
    write_result(
        replace(loaded, notes=(*warnings, *loaded.notes)),
        result,
        output,
        report_file=report,
        held_out=held_out,
        page=fit_page(loaded.problem, result, held_out, warnings),
        verdict=analysts_verdict(result),
        warnings=warnings,
        extra_json={"held_out": held_out_json(held_out), "warnings": warnings},
    )


def _save_early(result: "Result", out: str) -> None:
    """Save the model before the folds, in case they crash. `write_result` reports any failure to save."""
    from contextlib import suppress
    from pathlib import Path

    # A pipe must get the model only once.
    if result.boxes is not None and (Path(out).is_file() or not Path(out).exists()):
        with suppress(InputError):
            result.boxes.save(out)


def _estimate(
    problem: "Problem",
    result: "Result",
    n_folds: int,
    scheme: "Scheme",
    search: SearchOptions,
    options: dict[str, Any],
) -> "HeldOut":
    from boxopt.output.wording import is_custom
    from boxopt.validation.folds import HeldOut, cross_validate

    if result.solver_report.stopped_by == "interrupt":
        return HeldOut(n_asked=n_folds, missing="the search was interrupted")
    shared = {name: getattr(search, name) for name in ("boxes", "time_limit", "threads", "seed", "digits")}
    others = {name: value for name, value in vars(search).items() if name not in shared} | {
        "options": options
    }
    if not isinstance(search.warm_start, str):
        # The user's start may have seen the rows that a fold holds out.
        others["warm_start"] = "polished"
    try:
        return cross_validate(
            problem,
            result,
            n_folds,
            **shared,
            scheme=scheme,
            solver_arguments=others if is_custom(result.formulation) or result.extensions else None,
        )
    except KeyboardInterrupt:
        return HeldOut(n_asked=n_folds, missing="it was interrupted")
    except MemoryError:
        return HeldOut(n_asked=n_folds, missing="it ran out of memory")
