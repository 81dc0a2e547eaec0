"""The `tradeoff` command."""

import json
import re
from collections.abc import Sequence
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
from boxopt.errors import InputError
from boxopt.runtime import defaults
from boxopt.runtime.files import check_writable, picture_format

if TYPE_CHECKING:
    from boxopt.cli.terminal import Page
    from boxopt.tradeoff import TradeoffPoint

_CAPTION = "Training figures (expect lower on new data)"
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
    conditions: ConditionOptions,
    costs: CostOptions = ANALYST_COSTS,
    requirements: RequirementOptions,
    file: FileOptions,
) -> None:
    """List models from high recall to high precision, to choose among.

    DATA is a table with one row for each example, or - for standard input. The cost of a false alarm is
    varied around --negative-weight. The time limit covers the whole sweep.
    """
    check_destination(plot, data, flag="--plot")
    file_format = None if plot is None else picture_format(plot)
    if out_dir is not None:
        _check_folder(out_dir)

    from boxopt.cli.fit_report import leak_warnings
    from boxopt.cli.learning import load_input, print_problem
    from boxopt.cli.progress import monitoring
    from boxopt.tradeoff import sweep

    loaded = load_input(
        data, file, columns, conditions, costs, requirements, default_types=defaults.CONDITION_TYPES
    )
    print_problem(loaded, as_json, for_analyst=True, with_loss=False)
    warnings = leak_warnings(loaded.problem)
    notes = [*warnings, *loaded.notes]
    with monitoring("sweeping the negative weight", for_analyst=True) as monitor:

        def note(text: str) -> None:
            notes.append(text)
            monitor.note(text)

        monitor.begin()
        points = sweep(loaded.problem, boxes, time_limit=time_limit, threads=threads, seed=seed, on_note=note)
    try:
        if out_dir is not None and points:
            _save_models(points, Path(out_dir))
    finally:
        answer = {"models": [point.to_dict() for point in points], "warnings": warnings, "notes": notes}
        print_out(json.dumps(answer, allow_nan=False) if as_json else str(_page(points, warnings, out_dir)))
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


def _page(points: Sequence["TradeoffPoint"], warnings: Sequence[str], out_dir: str | None) -> "Page":
    from boxopt.cli.fit_report import add_warnings
    from boxopt.cli.terminal import Page
    from boxopt.display import numbers
    from boxopt.display.tables import Table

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
    rows = tuple(
        (
            str(point.number),
            f"{point.negative_weight:.4g}",
            numbers.percent(point.recall),
            numbers.percent(point.precision),
            numbers.count(point.score.false_positives),
            str(point.n_boxes),
            str(point.n_conditions),
        )
        for point in points
    )
    header = ("Model", "Weight", "Recall", "Precision", "False alarms", "Boxes", "Conditions")
    footnote = "Weight: the cost of a false alarm, where a miss costs 1. No model is proved optimal."
    page.add_table(Table(_CAPTION, header, rows, (footnote,)))
    page.add_gap()
    if out_dir is None:
        page.add_paragraph("To save the models, add --out-dir DIR.")
    page.add_paragraph("For an estimate on new data, give a model's weight to boxopt fit --negative-weight.")
    return page
