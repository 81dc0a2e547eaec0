"""The commands that use a saved model."""

import re
import sys
from collections.abc import Sequence
from dataclasses import MISSING
from functools import partial
from pathlib import Path

import boxopt
from boxopt.cli.options import (
    FileOptions,
    Model,
    RequiredData,
    column_option,
    counts_option,
    json_option,
    output_option,
    weight_option,
)
from boxopt.cli.parsing import option
from boxopt.cli.streams import (
    is_terminal,
    print_blocks,
    print_bytes,
    print_err,
    print_json,
    print_note,
    print_out,
    print_saved,
)
from boxopt.errors import InputError
from boxopt.runtime.files import atomic_write, check_outputs, picture_format, write_text
from boxopt.runtime.text import printable

_FORMAT_OF_SUFFIX = {".sql": "sql", ".py": "python"}
_NOT_CSV = r"(?i)\.(xls[xmb]?|ods|parquet|arff|json|gz|bz2|xz|zip)"
_CONTROL_CODE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_breakdown = partial(option, purpose="Comparisons")


def evaluate(
    model: Model,
    data: RequiredData,
    *,
    by: str | None = _breakdown("Also measure each segment, range or period of this column.", "COL"),
    against: str | None = _breakdown("Compare with another model on the same rows.", "MODEL"),
    target: str | None = column_option("The column of labels.  [default: the model's]", "COL"),
    positive: Sequence[str] | None = column_option(
        "A label that the rules look for. Repeatable.  [default: the model's]", "LABEL"
    ),
    amount: str | None = column_option("What each row is worth, to measure the money caught.", "COL"),
    weight: str | None = weight_option(),
    counts: str | None = counts_option(),
    as_json: bool = json_option(),
    file: FileOptions,
) -> None:
    """Measure a model on a table, with confidence intervals.

    MODEL is a file saved with --out, or rules as text. DATA is a table, or - for standard input. Without
    labels, it gives the share flagged. It warns if the rows are unlike those that the model was learnt from.
    """
    from boxopt.output.evaluation import describe_evaluation
    from boxopt.validation.evaluating import evaluate_file

    boxes, other = boxopt.Boxes.load(model), None if against is None else boxopt.Boxes.load(against)
    found, notes = evaluate_file(
        boxes,
        data,
        file.style(),
        target=target,
        positive=positive,
        weight=weight,
        counts=counts,
        by=by,
        amount=amount,
        against=other,
        is_shared=as_json,
    )
    for note in notes:
        print_note(note)
    if as_json:
        print_json(found.to_dict() | {"cautions": boxes.cautions, "notes": notes})
    else:
        print_blocks(describe_evaluation(boxes, found, by, against))


def predict(
    model: Model,
    data: RequiredData,
    *,
    out: str | None = output_option("Write the CSV here, not to standard output.", "FILE"),
    weight: str | None = weight_option(),
    file: FileOptions,
) -> None:
    """Apply a saved model to a table.

    MODEL is a file saved with --out. DATA is a table, or - for standard input. The result is CSV with DATA's
    columns, then prediction, and box: the first box that holds the row, or 0. A model with tiers adds tier
    and rate. If DATA has the labels, the predictions are scored on standard error.
    """
    out = None if out == "-" else out
    check_outputs({"--out": out}, [model], may_replace={"--out": [data]})
    if out is not None and re.fullmatch(_NOT_CSV, Path(out).suffix):
        raise InputError(f"predict writes plain CSV, so --out {out} would be misnamed; end it in .csv")

    from boxopt.output.csv_file import Predictions
    from boxopt.validation.matching import open_for_model

    boxes = boxopt.Boxes.load(model)
    with open_for_model(data, boxes, file.style(), weight=weight) as reader:
        predictions = Predictions(boxes, reader)
        if out is not None:
            with atomic_write(out) as scratch, scratch.open("wb") as written:
                written.writelines(predictions.csv())
                # `out` may be the input, and Windows cannot replace a file that is open.
                reader.table.close()
        elif not all(map(print_bytes, predictions.csv())):
            return
        for note in reader.notes():
            print_note(note)
    print_err("\n".join(map(printable, predictions.summary(is_weighted=weight is not None))))


def export(
    model: Model,
    *,
    format: str | None = output_option(
        "By default text, or what an --out in .sql or .py implies.", "text|sql|python"
    ),
    dialect: str | None = output_option(
        "The database, which SQL needs: sqlite, duckdb, postgres, mysql, spark or another of sqlglot's.",
        "NAME",
    ),
    which_rule: bool = output_option(
        "Write SQL that gives the number of the first rule that holds, or 0.", default=False
    ),
    select: str | None = output_option("Write SQL that gives this column of predict.", "box|tier|rate"),
    out: str | None = output_option("Write here, not to standard output.", "FILE"),
) -> None:
    """Write a saved model as text, SQL or Python.

    MODEL is a file saved with --out, or rules as text. The text can be edited, and used as a MODEL. The SQL
    is one expression for a WHERE clause, for the database that --dialect names. The Python is a module with
    predict(row), box(row) and, for tiers, tier(row) and rate(row). It needs only the standard library.
    """
    out = None if out == "-" else out
    check_outputs({"--out": out}, [model])
    implied = _FORMAT_OF_SUFFIX.get(Path(out or "").suffix.lower(), "text")
    if dialect is not None or which_rule or select is not None:
        implied = "sql"
    format = implied if format is None else format.lower()
    text = boxopt.export(
        boxopt.Boxes.load(model), format, dialect=dialect, which_rule=which_rule, select=select
    )
    if out is not None:
        write_text(out, text)
    elif format == "text":
        print_out(text.removesuffix("\n"))
    elif is_terminal(sys.stdout) and re.search(_CONTROL_CODE, text):
        raise InputError("a name or level holds control codes, which SQL cannot escape; use --out FILE")
    else:
        # Code must stay exact, so no character is replaced for a narrow encoding.
        print_bytes(text.encode("utf-8"))


def plot(
    model: Model,
    data: RequiredData,
    *,
    out: str = output_option("The picture to write: a .png, .svg or .pdf file.", "FILE", default=MISSING),
    weight: str | None = weight_option(),
    file: FileOptions,
) -> None:
    """Draw a saved model's boxes over a table.

    MODEL is a file saved with --out, or rules as text. DATA is a table, or - for standard input. If DATA has
    the labels, the positives caught, the misses and the false alarms are marked and counted.
    """
    check_outputs({"--out": out}, [model, data])
    file_format = picture_format(out)

    from boxopt.output.charts import Scene, features_to_show
    from boxopt.output.figure import save_picture
    from boxopt.output.plots import scene_figure
    from boxopt.validation.matching import open_for_model
    from boxopt.validation.measuring import POSITIVE, UNLABELLED

    boxes = boxopt.Boxes.load(model)
    with open_for_model(data, boxes, file.style(), weight=weight, to_draw=features_to_show(boxes)) as reader:
        rows = reader.joined(list(map(reader.read, reader.table.batches())))
    for note in (*boxes.cautions, *reader.notes()):
        print_note(note)
    is_labelled = rows.outcomes != UNLABELLED
    if not is_labelled.any():
        target = boxes.labels.target
        lacks = "The model names no label column" if target is None else f"No row has a label in {target!r}"
        print_note(f"{lacks}, so misses and false alarms are not marked.")
    scene = Scene(rows.boxes, rows.columns, rows.outcomes == POSITIVE, is_labelled, rows.weights)
    save_picture(scene_figure(scene), out, file_format)
    print_saved("the picture", out)
