"""The `evaluate` command."""

import json
from typing import Annotated

from typer import Argument

from boxopt.cli.options import FileOptions, Json, Weight, option
from boxopt.cli.streams import one_line, print_note, print_out


def evaluate(
    model: Annotated[str, Argument(metavar="MODEL", hidden=True)],
    data: Annotated[str, Argument(metavar="DATA", hidden=True)],
    *,
    by: Annotated[
        str | None, option("--by", "COL", "Also measure each segment, range or period of this column.")
    ] = None,
    amount: Annotated[
        str | None, option("--amount", "COL", "What each row is worth, to measure the money caught.")
    ] = None,
    against: Annotated[
        str | None, option("--against", "MODEL", "Compare with another model on the same rows.")
    ] = None,
    target: Annotated[
        str | None, option("--target", "COL", "The column of labels.  [default: the model's]")
    ] = None,
    positive: Annotated[
        str | None,
        option("--positive", "LABEL", "The label that the rules look for.  [default: the model's]"),
    ] = None,
    weight: Weight = None,
    as_json: Json = False,
    file: FileOptions,
) -> None:
    """Measure a model on a table, with confidence intervals.

    MODEL is a file saved with --out, or rules as text. DATA is a table, or - for standard input. Without
    labels, it gives the share flagged. It warns if the rows are unlike those that the model was learnt from.
    """
    from boxopt.boxes import Boxes
    from boxopt.output.evaluation import evaluation_tables, totals_sentence
    from boxopt.output.terminal import Page
    from boxopt.validation.evaluating import evaluate_file

    boxes, other = Boxes.load(model), None if against is None else Boxes.load(against)
    found, notes = evaluate_file(
        boxes,
        data,
        file.style(),
        target=target,
        positive=positive,
        weight=weight,
        by=by,
        amount=amount,
        against=other,
    )
    for note in notes:
        print_note(note)
    if as_json:
        print_out(json.dumps(found.to_dict() | {"notes": notes}, allow_nan=False))
        return
    page = Page()
    page.add_rules(boxes)
    page.add_gap()
    page.add_paragraph(totals_sentence(found))
    for warning in found.warnings:
        page.add_paragraph(f"Warning: {one_line(warning)}", "yellow")
    for table in evaluation_tables(found, one_line(by), one_line(against)):
        page.add_gap()
        page.add_table(table)
    print_out(str(page))
