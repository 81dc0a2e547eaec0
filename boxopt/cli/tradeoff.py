"""The `tradeoff` command."""

import json
import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boxopt.cli.destination import check_destination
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
from boxopt.cli.streams import one_line, print_err, print_out
from boxopt.cli.validating import ValidationOptions
from boxopt.errors import InputError
from boxopt.runtime import defaults
from boxopt.runtime.files import check_writable, picture_format

if TYPE_CHECKING:
    from boxopt.cli.terminal import Page
    from boxopt.evaluation.estimates import HeldOut
    from boxopt.problem import Problem
    from boxopt.tradeoff import TradeoffPoint

_CAPTION = "Training figures (expect lower on new data)"
_THREE_FOLDS = ValidationOptions(folds=3)
Folder = Annotated[str | None, option("--out-dir", "DIR", "Save each model in this folder, as model-N.json.")]
Picture = Annotated[str | None, option("--plot", "FILE", "Draw the trade-off in a .png, .svg or .pdf file.")]


def tradeoff(
    data: RequiredData,
    *,
    columns: ColumnOptions,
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
    """List models from high recall to high precision, to choose among.

    DATA is a table with one row for each example, or - for standard input. The cost of a false alarm is
    varied around --negative-weight. The time limit covers the whole sweep, and the folds take about as long
    again.
    """
    validation.check()
    check_destination(plot, data, validation.test, flag="--plot")
    file_format = None if plot is None else picture_format(plot)
    if out_dir is not None:
        _check_folder(out_dir)

    from boxopt.cli.fit_report import held_out_json, leak_warnings
    from boxopt.cli.learning import load_input, print_problem
    from boxopt.cli.progress import monitoring
    from boxopt.evaluation.sweeps import cross_validate_sweep
    from boxopt.evaluation.time_markers import time_warnings
    from boxopt.render.sweeps import training_counts
    from boxopt.tradeoff import sweep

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
    with monitoring("sweeping the negative weight", for_analyst=True) as monitor:

        def note(text: str) -> None:
            notes.append(text)
            monitor.note(text)

        monitor.begin()
        points = sweep(loaded.problem, boxes, time_limit=time_limit, threads=threads, seed=seed, on_note=note)
    dated = dict.fromkeys(
        each for point in points for each in time_warnings(loaded.problem, point.boxes, scheme)
    )
    warnings, notes = [*warnings, *dated], [*notes, *dated]
    estimates: list[HeldOut] = []
    if validation.test is not None:
        estimates = [validation.on_test_file(point.boxes, file, columns, costs) for point in points]
    elif validation.folds and points:
        with monitoring(f"cross-validating ({validation.folds} folds)", for_analyst=True) as monitor:
            monitor.begin()
            weights = [point.negative_weight for point in points]
            estimates = cross_validate_sweep(
                loaded.problem,
                weights,
                validation.folds,
                scheme,
                boxes=boxes,
                time_limit=time_limit,
                threads=threads,
                seed=seed,
            )
    try:
        if out_dir is not None and points:
            _save_models(points, Path(out_dir))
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
            else str(_page(loaded.problem, points, estimates, warnings, out_dir))
        )
    if not points:
        raise typer.Exit(1)
    if out_dir is not None:
        print_err(f"Saved each model N to {one_line(Path(out_dir, 'model-N.json'))}")
    if plot is not None and file_format is not None:
        from boxopt.render.figure import save_picture
        from boxopt.render.tradeoff_plot import tradeoff_figure

        save_picture(tradeoff_figure(points, _CAPTION), plot, file_format)
        print_err(f"Saved the picture to {one_line(plot)}")


def _check_folder(name: str) -> None:
    """Refuse a folder with an earlier sweep's models, which may be in use or be mistaken for new ones."""
    folder = Path(name)
    if not name or (folder.exists() and not folder.is_dir()):
        raise InputError(f"--out-dir needs the name of a folder, not {name!r}")
    check_writable(folder / "model-1.json" if folder.exists() else folder)
    if folder.exists() and any(re.fullmatch(r"model-\d+\.json", each.name) for each in folder.iterdir()):
        raise InputError(f"{name} already holds numbered models; remove them, or choose another --out-dir")


def _save_models(points: Sequence["TradeoffPoint"], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for point in points:
        point.boxes.save(folder / f"model-{point.number}.json")


def _page(
    problem: "Problem",
    points: Sequence["TradeoffPoint"],
    estimates: Sequence["HeldOut"],
    warnings: Sequence[str],
    out_dir: str | None,
) -> "Page":
    from boxopt.cli.fit_report import add_warnings
    from boxopt.cli.terminal import Page
    from boxopt.render.holdout import held_out_sentence
    from boxopt.render.sweeps import held_out_sweep_table, sweep_table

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
    page.add_table(sweep_table(_CAPTION, problem, points))
    page.add_gap()
    if any(estimate.counts for estimate in estimates):
        page.add_table(held_out_sweep_table(points, estimates))
        page.add_gap()
    elif estimates:
        page.add_paragraph(held_out_sentence(estimates[0]))
    if out_dir is None:
        page.add_paragraph("To save the models, add --out-dir DIR.")
    page.add_paragraph(
        "For a longer search and a fuller estimate, give a model's weight to boxopt fit --negative-weight."
    )
    return page
