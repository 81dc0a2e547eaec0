"""The `alternatives` command."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from boxopt.cli.model_folder import Folder, check_folder, save_models
from boxopt.cli.options import (
    ANALYST_COSTS,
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
from boxopt.cli.parsing import number
from boxopt.cli.streams import print_out
from boxopt.runtime import defaults

if TYPE_CHECKING:
    from boxopt.output.terminal import Page
    from boxopt.solving.near_best import Alternatives

_count = number(whole=True, above_zero=True)


def _share(given: object) -> float:
    text = str(given).strip()
    return float(number()(text.removesuffix("%"))) / (100 if text.endswith("%") else 1)


Within = Annotated[
    float, option("--within", "SHARE", "How far above the best a loss may be, as 0.05 or 5%.", _share)
]
MaxModels = Annotated[int, option("--max-models", "N", "List at most N models.", _count)]
MaxBoxes = Annotated[int, option("--boxes", "K", "The most boxes (rules) in a model.", _count)]


def alternatives(
    data: RequiredData,
    *,
    columns: ColumnOptions,
    within: Within = 0.05,
    max_models: MaxModels = defaults.MAX_ALTERNATIVES,
    out_dir: Folder = None,
    as_json: Json = False,
    boxes: MaxBoxes = defaults.MAX_BOXES,
    time_limit: TimeLimit = defaults.TIME_LIMIT,
    threads: Threads = None,
    seed: Seed = 0,
    conditions: ConditionOptions,
    costs: CostOptions = ANALYST_COSTS,
    requirements: RequirementOptions,
    file: FileOptions,
) -> None:
    """List models nearly as good as the best, on other columns.

    DATA is a table with one row for each example, or - for standard input. Use the list to avoid a column
    that is costly or doubtful. With --max-conditions of 2 to 4, it can usually be proved complete.
    """
    check_folder(out_dir)

    from boxopt.cli.fit_report import leak_warnings, model_warnings
    from boxopt.cli.learning import load_input, print_problem
    from boxopt.cli.progress import monitoring
    from boxopt.solving import near_best
    from boxopt.validation.splits import Scheme

    loaded = load_input(
        data, file, columns, conditions, costs, requirements, default_types=defaults.CONDITION_TYPES
    )
    print_problem(loaded, as_json, for_analyst=True)
    warnings = leak_warnings(loaded.problem)
    notes = [*warnings, *loaded.notes]
    with monitoring("searching for alternatives", for_analyst=True) as monitor:

        def note(text: str) -> None:
            notes.append(text)
            monitor.note(text)

        monitor.begin()
        found = near_best.alternatives(
            loaded.problem,
            within,
            boxes=boxes,
            max_models=max_models,
            time_limit=time_limit,
            threads=threads,
            seed=seed,
            on_note=note,
        )
    about_rules = model_warnings(loaded.problem, (model.boxes for model in found), Scheme())
    warnings, notes = [*warnings, *about_rules], [*notes, *about_rules]
    try:
        save_models([model.boxes for model in found], out_dir)
    finally:
        answer = {**found.to_dict(), "warnings": warnings, "notes": notes}
        print_out(json.dumps(answer, allow_nan=False) if as_json else str(_page(found, warnings)))
    if not found:
        raise typer.Exit(1)


def _page(found: "Alternatives", warnings: Sequence[str]) -> "Page":
    from boxopt.cli.fit_report import add_warnings
    from boxopt.output.document import Table
    from boxopt.output.terminal import Page
    from boxopt.runtime import text as numbers

    page = Page()
    for position, model in enumerate(found, start=1):
        page.add_gap()
        page.add_rules(model.boxes, f"Model {position}. ")
    add_warnings(page, warnings)
    page.add_gap()
    size = f"at most {numbers.counted(found.max_conditions, 'condition')}"
    if not found:
        known = "None exists." if found.complete else "One may exist."
        page.add_paragraph(f"No model with {size} that meets the requirements was found. {known}", "red")
        return page
    least = found[0].loss
    rows = tuple(
        (
            str(position),
            f"{model.loss:,.2f}",
            numbers.percent(max(0.0, model.loss / least - 1) if least else 0.0),
            numbers.percent(model.score.recall),
            numbers.percent(model.score.precision),
            str(model.boxes.n_conditions),
        )
        for position, model in enumerate(found, start=1)
    )
    header = ("Model", "Loss", "Above the best", "Recall", "Precision", "Conditions")
    footnote = "A model is left out if another does as well with just its columns, or some of them."
    page.add_table(Table("Training figures (expect lower on new data)", header, rows, (footnote,)))
    page.add_gap()
    page.add_paragraph(_completeness(found, size))
    return page


def _completeness(found: "Alternatives", size: str) -> str:
    from boxopt.runtime import text as numbers

    if found.complete:
        return f"This list is complete for models with {size}, within {100 * found.within:g}% of the best."
    proved = f" None with at most {numbers.counted(found.proved_conditions, 'condition')} is."
    return (
        f"This list is not proved complete: models with {size} may be missing."
        f"{proved * (found.proved_conditions > 0)} Try a lower --max-conditions, a longer --time-limit or a "
        "higher --max-models."
    )
