"""The `tradeoff` command."""

import json
from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boxopt.cli.destination import check_destination
from boxopt.cli.model_folder import Folder, check_folder, save_models
from boxopt.cli.options import (
    ANALYST_COSTS,
    BoxCount,
    ColumnOptions,
    ConditionOptions,
    CostOptions,
    FileOptions,
    Json,
    RequiredData,
    RequirementOptions,
    Seed,
    Threads,
    TimeLimit,
    option,
)
from boxopt.cli.parsing import choice
from boxopt.cli.streams import one_line, print_err, print_out
from boxopt.cli.validating import ValidationOptions
from boxopt.runtime import defaults
from boxopt.runtime.files import picture_format

if TYPE_CHECKING:
    from boxopt.output.terminal import Page
    from boxopt.problem import Problem
    from boxopt.tradeoff import TradeoffPoint
    from boxopt.validation.estimates import HeldOut

_CAPTION = "Training figures (expect lower on new data)"
_THREE_FOLDS = ValidationOptions(folds=3)
By = Annotated[
    Any,
    option(
        "--by",
        "WHAT",
        "weight, to vary the cost of a false alarm; or size, for the best model of each size.",
        choice("weight", "size"),
    ),
]
Picture = Annotated[str | None, option("--plot", "FILE", "Draw the trade-off in a .png, .svg or .pdf file.")]


def tradeoff(
    data: RequiredData,
    *,
    columns: ColumnOptions,
    by: By = "weight",
    out_dir: Folder = None,
    plot: Picture = None,
    as_json: Json = False,
    boxes: BoxCount = defaults.MAX_BOXES,
    time_limit: TimeLimit = defaults.TIME_LIMIT,
    threads: Threads = None,
    seed: Seed = 0,
    validation: ValidationOptions = _THREE_FOLDS,
    conditions: ConditionOptions,
    costs: CostOptions = ANALYST_COSTS,
    requirements: RequirementOptions,
    file: FileOptions,
) -> None:
    """List models from high recall to high precision, or by size.

    DATA is a table with one row for each example, or - for standard input. The cost of a false alarm is
    varied around --negative-weight. With --by size, the models have up to --max-conditions conditions, or 8.
    The time limit covers the whole sweep, and the folds take at most about as long again.
    """
    validation.check()
    check_destination(plot, data, validation.test, flag="--plot")
    file_format = None if plot is None else picture_format(plot)
    check_folder(out_dir)

    from boxopt.cli.fit_report import held_out_json, leak_warnings, model_warnings
    from boxopt.cli.learning import load_input, print_problem
    from boxopt.cli.progress import monitoring
    from boxopt.output.sweeps import training_counts
    from boxopt.result import InterruptionNote
    from boxopt.tradeoff import sweep
    from boxopt.validation.estimates import HeldOut
    from boxopt.validation.folds import cross_validate_sizes, cross_validate_sweep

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
    scheme = validation.scheme(loaded)
    validation.check_test_file(loaded, file)
    print_problem(loaded, as_json, for_analyst=True, with_loss=False)
    warnings = leak_warnings(loaded.problem)
    notes = [*warnings, *loaded.notes]
    search: dict[str, Any] = {"time_limit": time_limit, "threads": threads, "seed": seed}
    with monitoring(
        "sweeping the negative weight" if by == "weight" else "searching each size", for_analyst=True
    ) as monitor:

        def note(text: str) -> None:
            notes.append(text)
            monitor.note(text)

        monitor.begin()
        points = sweep(loaded.problem, boxes, by=by, **search, on_note=note)
    estimates: list[HeldOut] = []
    if validation.test is not None:
        estimates = [validation.on_test_file(point.boxes, file, columns, costs) for point in points]
    elif validation.folds and any(isinstance(each, InterruptionNote) for each in notes):
        estimates = [HeldOut(n_asked=validation.folds, missing="the search was interrupted")] * len(points)
    elif validation.folds and points:
        with monitoring(f"cross-validating ({validation.folds} folds)", for_analyst=True) as monitor:
            monitor.begin()
            values: list[Any] = [
                each.negative_weight if by == "weight" else each.n_conditions for each in points
            ]
            validate = cross_validate_sweep if by == "weight" else cross_validate_sizes
            estimates = validate(loaded.problem, values, validation.folds, scheme, boxes=boxes, **search)
    found = model_warnings(loaded.problem, (point.boxes for point in points), scheme) + [
        f"Model {point.number}: {warning}"
        for point, estimate in zip(points, estimates, strict=False)
        for warning in estimate.warnings
    ]
    warnings, notes = [*warnings, *found], [*notes, *found]
    try:
        save_models([point.boxes for point in points], out_dir)
    finally:
        models = [
            point.to_dict()
            | {
                "share_flagged": training_counts(loaded.problem, point.boxes).share_flagged,
                "held_out": held_out_json(estimate),
            }
            for point, estimate in zip_longest(points, estimates)
        ]
        answer = {"models": models, "warnings": warnings, "notes": notes}
        print_out(
            json.dumps(answer, allow_nan=False)
            if as_json
            else str(_page(loaded.problem, points, estimates, warnings, out_dir, by))
        )
    if not points:
        raise typer.Exit(1)
    if plot is not None and file_format is not None:
        from boxopt.output.figure import save_picture
        from boxopt.output.tradeoff_plot import size_figure, tradeoff_figure

        draw = tradeoff_figure if by == "weight" else size_figure
        save_picture(draw(points, _CAPTION), plot, file_format)
        print_err(f"Saved the picture to {one_line(plot)}")


def _page(
    problem: "Problem",
    points: Sequence["TradeoffPoint"],
    estimates: Sequence["HeldOut"],
    warnings: Sequence[str],
    out_dir: str | None,
    by: str,
) -> "Page":
    from boxopt.cli.fit_report import add_warnings
    from boxopt.output.holdout import held_out_sentence
    from boxopt.output.sweeps import held_out_sweep_table, sweep_table
    from boxopt.output.terminal import Page

    page = Page()
    for point in points:
        page.add_gap()
        page.add_rules(point.boxes, f"Model {point.number}. ")
    add_warnings(page, warnings)
    page.add_gap()
    if not points:
        page.add_paragraph("No model that meets the requirements was found, though one may exist.", "red")
        page.add_paragraph("Try looser requirements, more --boxes or a longer --time-limit.")
        return page
    page.add_table(sweep_table(_CAPTION, problem, points, by))
    page.add_gap()
    if any(estimate.counts for estimate in estimates):
        page.add_table(held_out_sweep_table(points, estimates, by))
        page.add_gap()
    elif estimates:
        page.add_paragraph(held_out_sentence(estimates[0]))
    if out_dir is None:
        page.add_paragraph("To save the models, add --out-dir DIR.")
    if by == "weight":
        page.add_paragraph(
            "For a longer search and a fuller estimate, give a model's weight to boxopt fit "
            "--negative-weight."
        )
    elif not all(point.proved for point in points):
        page.add_paragraph("A longer --time-limit may prove more. Each size takes 10 to 100 times the last.")
    return page
