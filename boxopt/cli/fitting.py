"""The commands that learn rules from a table."""

import math
import re
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import boxopt
from boxopt.cli.options import (
    ANALYST_COSTS,
    ColumnOptions,
    ConditionOptions,
    CostOptions,
    Data,
    FileOptions,
    OutputOptions,
    RequiredData,
    RequirementOptions,
    SearchOptions,
    SolverOptions,
    ValidationOptions,
    auto_time_limit_option,
    boxes_option,
    json_option,
    output_option,
    report_option,
    search_option,
    seed_option,
    threads_option,
    time_limit_option,
)
from boxopt.cli.parsing import choice, flag_of, one_or_more, share
from boxopt.cli.streams import print_note, print_saved
from boxopt.errors import InputError
from boxopt.runtime import defaults
from boxopt.runtime.files import check_outputs, picture_format

if TYPE_CHECKING:
    from boxopt.problem import Problem
    from boxopt.result import Result
    from boxopt.validation.estimates import HeldOut

_ANALYST_SEARCH = SearchOptions(boxes=defaults.MAX_BOXES, time_limit="auto")
_THREE_FOLDS = ValidationOptions(folds=3)

_folder_option = partial(output_option, "Save each model in this folder, as model-N.json.", "DIR")


def fit(
    data: RequiredData,
    *,
    columns: ColumnOptions,
    output: OutputOptions,
    report: str | None = report_option(),
    requirements: RequirementOptions,
    search: SearchOptions = _ANALYST_SEARCH,
    tiers: int | None = search_option(
        "Rank the rules in at most N tiers, the surest first. --boxes is multiplied by N.", "N", one_or_more
    ),
    validation: ValidationOptions,
    costs: CostOptions = ANALYST_COSTS,
    conditions: ConditionOptions,
    file: FileOptions,
    solver: SolverOptions,
) -> None:
    """Find a few short rules, and estimate how they do on new data.

    DATA is a table with one row for each example, or - for standard input. Ctrl-C stops the search or the
    estimate, and keeps the best model so far.
    """
    _check_outputs(output, report, solver, requirements, data, validation.test)
    arguments = solver.arguments()

    from boxopt.cli.learning import estimated, load_input, print_problem, write_result
    from boxopt.cli.progress import monitoring
    from boxopt.solving.pipeline import load
    from boxopt.validation.fitting import asked_of_new_rows, fit_for_new_rows, try_requirements
    from boxopt.validation.tiers import checked_tiers

    unused: dict[str, object] = {
        "--negative-weight": costs.negative_weight != "balanced",
        "--amount": costs.amount,
        "--folds 0": not validation.folds,
        "the solver's options": solver != SolverOptions(),
    }
    tiers = checked_tiers(tiers, unused)
    loaded = load_input(
        data, file, columns, conditions, costs, requirements, validation, solver.warm_start, for_analyst=True
    )
    print_problem(loaded, output.json)
    folds = replace(loaded.folds, n_folds=validation.folds or defaults.FOLDS, **vars(search))
    folds = replace(folds, solver_arguments=_arguments_for_folds(arguments), n_tiers=tiers)

    def find_rules(problem: "Problem") -> "Result":
        with monitoring("searching for rules", for_analyst=True) as monitor:
            return boxopt.solve(
                problem, **vars(search), **arguments, on_progress=monitor.update, on_note=monitor.note
            )

    def estimate(result: "Result") -> "HeldOut":
        if loaded.on_test_file is not None and result.boxes is not None:
            return loaded.on_test_file(result.boxes)
        if output.out is not None:
            _save_early(result, output.out)
        return estimated(lambda: [wait()], 1, folds.n_folds, result.was_interrupted, result.seconds)[0]

    is_tried, is_tested = tiers or asked_of_new_rows(loaded.problem), validation.test is not None
    stage = "ranking rules" if tiers else "testing the requirements on held-out rows"
    with monitoring(stage, for_analyst=True) as monitor:
        is_native = folds.solver_arguments is None
        load(monitor.note, native=is_native, kmeans=False, limits_work=True, tiers=bool(tiers))
        if is_tried:
            monitor.begin()
        trials = try_requirements(folds)
    is_shown = validation.folds or is_tested
    is_due = validation.folds and not (is_tested or is_tried)
    with folds.estimating() if is_due else nullcontext(folds.estimate) as wait:
        result, held_out = fit_for_new_rows(
            folds, trials, find_rules, estimate if is_shown else None, print_note, is_tested=is_tested
        )
    write_result(loaded, result, output, report, held_out if is_shown else None)


def _check_outputs(
    output: OutputOptions,
    report: str | None,
    solver: SolverOptions,
    requirements: RequirementOptions,
    *tables: str | None,
) -> None:
    from boxopt.runtime.plugins import plugin_files

    written = {flag_of(name): getattr(solver, name) for name in ("write_model", "write_start", "write_log")}
    start = solver.warm_start if isinstance(solver.warm_start, Path) else None
    read = [*tables, solver.profile, start, *plugin_files(solver.solver, solver.formulation, solver.extend)]
    # The new model holds the kept rules, so nothing is lost but any tiers.
    has_tiers = output.out and requirements.keep and boxopt.Boxes.load(requirements.keep).tiers
    may_replace = {"--out": [None if has_tiers else requirements.keep]}
    check_outputs({"--report": report, "--out": output.out, **written}, read, may_replace=may_replace)


def _check_folder(name: str | None, plot: str | None = None) -> None:
    """Refuse a folder with an earlier list's models, which may be in use or be mistaken for new ones.

    Every model is then a new file, so none can overwrite an input.
    """
    if name is None:
        return
    folder = Path(name)
    if not name or (folder.exists() and not folder.is_dir()):
        raise InputError(f"--out-dir needs the name of a folder, not {name!r}")
    check_outputs({"--plot": plot, "--out-dir": folder / "model-1.json" if folder.exists() else folder})
    if folder.exists() and any(re.fullmatch(r"(?i)model-\d+\.json", each.name) for each in folder.iterdir()):
        raise InputError(f"{name} already holds numbered models; remove them, or choose another --out-dir")


def _save_early(result: "Result", out: str) -> None:
    """Save the model before the folds, in case they crash. `write_result` reports any failure to save."""
    # A pipe must get the model only once.
    if result.boxes is not None and (Path(out).is_file() or not Path(out).exists()):
        with suppress(InputError):
            result.boxes.save(out)


def _arguments_for_folds(arguments: dict[str, Any]) -> dict[str, Any] | None:
    """Only under a custom model do the folds need a solver."""
    if not (defaults.is_custom(arguments["formulation"]) or arguments["extend"]):
        return None
    # The user's own start may have seen the rows that a fold holds out.
    start = "polished" if isinstance(arguments["warm_start"], Path) else arguments["warm_start"]
    names = ("solver", "formulation", "extend", "gap", "options")
    return {"warm_start": start, **{name: arguments[name] for name in names}}


def solve(
    data: Data = None,
    *,
    columns: ColumnOptions,
    search: SearchOptions,
    solver: SolverOptions,
    output: OutputOptions,
    report: str | None = report_option(),
    costs: CostOptions,
    requirements: RequirementOptions,
    conditions: ConditionOptions,
    file: FileOptions,
) -> None:
    """Find the best rules, and prove it (Exact Boxes).

    DATA is a table with one row for each example, or - for standard input. Without it, a bundled example
    is solved. Ctrl-C stops the search and keeps the best model so far.
    """
    _check_outputs(output, report, solver, requirements, data)
    arguments = vars(search) | solver.arguments()

    from boxopt.cli.learning import load_input, print_problem, write_result
    from boxopt.cli.progress import monitoring

    loaded = load_input(data, file, columns, conditions, costs, requirements, warm_start=solver.warm_start)
    print_problem(loaded, output.json, formulation=(solver.extend or [solver.formulation])[0])
    with monitoring("starting") as monitor:
        result = boxopt.solve(loaded.problem, **arguments, on_progress=monitor.update, on_note=monitor.note)
    write_result(loaded, result, output, report)


def fast(
    data: Data = None,
    *,
    columns: ColumnOptions,
    boxes: int | Literal["auto"] = boxes_option(default="auto"),
    time_limit: float | None = time_limit_option(default=60),
    seed: int = seed_option(),
    output: OutputOptions,
    conditions: ConditionOptions,
    costs: CostOptions,
    file: FileOptions,
) -> None:
    """Find rules quickly, with no proof (Fast Boxes).

    DATA is a table with one row for each example, or - for standard input. Without it, a bundled example
    is used. Requirements such as --min-recall need boxopt solve.
    """
    check_outputs({"--out": output.out}, [data])

    from boxopt.cli.learning import load_input, print_problem, write_result
    from boxopt.cli.progress import monitoring

    loaded = load_input(data, file, columns, conditions, costs)
    print_problem(loaded, output.json)
    with monitoring("Fast Boxes") as monitor:
        result = boxopt.solve(
            loaded.problem, boxes, time_limit=time_limit, seed=seed, stop_after="fast", on_note=monitor.note
        )
    write_result(loaded, result, output)


def tradeoff(
    data: RequiredData,
    *,
    columns: ColumnOptions,
    by: str = search_option(
        "weight, to vary the cost of a false alarm; or size, for the best model of each size.",
        "WHAT",
        choice("weight", "size"),
        default="weight",
    ),
    boxes: int | Literal["auto"] = boxes_option(default=defaults.MAX_BOXES),
    time_limit: float | Literal["auto"] = auto_time_limit_option(default="auto"),
    threads: int | None = threads_option(),
    seed: int = seed_option(),
    out_dir: str | None = _folder_option(),
    plot: str | None = output_option("Draw the trade-off in a .png, .svg or .pdf file.", "FILE"),
    as_json: bool = json_option(),
    requirements: RequirementOptions,
    validation: ValidationOptions = _THREE_FOLDS,
    costs: CostOptions = ANALYST_COSTS,
    conditions: ConditionOptions,
    file: FileOptions,
) -> None:
    """List models from high recall to high precision, or by size.

    DATA is a table with one row for each example, or - for standard input. The cost of a false alarm is
    varied around --negative-weight. With --by size, the models have up to --max-conditions conditions, or 8.
    A time limit covers the whole sweep, and the folds take at most about as long again.
    """
    check_outputs({"--plot": plot}, [data, validation.test, requirements.keep])
    if plot is not None:
        picture_format(plot)
    _check_folder(out_dir, plot)

    from boxopt.cli.learning import estimated, held_out_json, load_input, print_problem, write_models
    from boxopt.cli.progress import monitoring
    from boxopt.output.results import describe_sweep
    from boxopt.problem import row_counts
    from boxopt.result import InterruptionNote
    from boxopt.validation.fitting import with_cautions

    loaded = load_input(data, file, columns, conditions, costs, requirements, validation, for_analyst=True)
    print_problem(loaded, as_json)
    search = dict[str, Any](by=by, boxes=boxes, time_limit=time_limit, threads=threads, seed=seed)
    stage = "sweeping the negative weight" if by == "weight" else "searching each size"
    with monitoring(stage, for_analyst=True) as monitor:
        monitor.begin()
        points = boxopt.sweep(loaded.problem, **search, on_note=monitor.note)
    was_interrupted = any(isinstance(note, InterruptionNote) for note in monitor.notes)
    estimates: list[HeldOut] = []
    if loaded.on_test_file is not None:
        estimates = [loaded.on_test_file(point.boxes) for point in points]
    elif validation.folds and points:
        validate = partial(
            boxopt.validate, loaded.problem, points, validation.folds, **loaded.split, **search
        )
        estimates = estimated(validate, len(points), validation.folds, was_interrupted)
    listed = []
    for at, (point, held_out) in enumerate(zip_longest(points, estimates)):
        points[at] = replace(point, boxes=with_cautions(loaded.folds, point.boxes, held_out))
        flagged = row_counts(loaded.problem, point.boxes).share_flagged
        listed.append(points[at].to_dict() | {"share_flagged": flagged, "held_out": held_out_json(held_out)})
    shown = {"models": listed} if as_json else partial(describe_sweep, loaded.problem, points, estimates, by)
    write_models(loaded, [point.boxes for point in points], out_dir, shown, monitor.notes, estimates)
    if plot is not None:
        from boxopt.output.figure import save_picture
        from boxopt.output.plots import size_figure, tradeoff_figure

        save_picture((tradeoff_figure if by == "weight" else size_figure)(points), plot, picture_format(plot))
        print_saved("the picture", plot)


def alternatives(
    data: RequiredData,
    *,
    columns: ColumnOptions,
    within: float = search_option(
        "How far above the best a loss may be, as 0.05 or 5%.", "SHARE", share(maximum=math.inf), default=0.05
    ),
    max_models: int = search_option(
        "List at most N models.", "N", one_or_more, default=defaults.MAX_ALTERNATIVES
    ),
    boxes: int = search_option(
        "The most boxes (rules) in a model.", "K", one_or_more, default=defaults.MAX_BOXES
    ),
    time_limit: float | None = time_limit_option(default=defaults.TIME_LIMIT),
    threads: int | None = threads_option(),
    seed: int = seed_option(),
    out_dir: str | None = _folder_option(),
    as_json: bool = json_option(),
    requirements: RequirementOptions,
    costs: CostOptions = ANALYST_COSTS,
    conditions: ConditionOptions,
    file: FileOptions,
) -> None:
    """List models nearly as good as the best, on other columns.

    DATA is a table with one row for each example, or - for standard input. Use the list to avoid a column
    that is costly or doubtful. With --max-conditions of 2 to 4, it can usually be proved complete.
    """
    _check_folder(out_dir)

    from boxopt.cli.learning import load_input, print_problem, write_models
    from boxopt.cli.progress import monitoring
    from boxopt.output.results import describe_alternatives
    from boxopt.validation.fitting import with_cautions

    loaded = load_input(data, file, columns, conditions, costs, requirements, for_analyst=True)
    print_problem(loaded, as_json)
    search: dict[str, Any] = {"boxes": boxes, "time_limit": time_limit, "threads": threads, "seed": seed}
    with monitoring("searching for alternatives", for_analyst=True) as monitor:
        monitor.begin()
        found = boxopt.alternatives(
            loaded.problem, within, max_models=max_models, **search, on_note=monitor.note
        )
    models = tuple(model._replace(boxes=with_cautions(loaded.folds, model.boxes, None)) for model in found)
    found = replace(found, models=models)
    shown = found.to_dict() if as_json else partial(describe_alternatives, found)
    write_models(loaded, [model.boxes for model in found], out_dir, shown, monitor.notes)
