"""The `predict` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from boxopt.cli.destination import check_destination
from boxopt.cli.options import FileOptions, Weight, option
from boxopt.errors import InputError

_NOT_CSV = {
    ".xlsx",
    ".xlsm",
    ".xlsb",
    ".xls",
    ".ods",
    ".parquet",
    ".arff",
    ".json",
    ".gz",
    ".bz2",
    ".xz",
    ".zip",
}


def predict(
    model: Annotated[str, Argument(metavar="MODEL", hidden=True)],
    data: Annotated[str, Argument(metavar="DATA", hidden=True)],
    *,
    out: Annotated[str | None, option("--out", "FILE", "Write the CSV here, not to standard output.")] = None,
    weight: Weight = None,
    file: FileOptions,
) -> None:
    """Apply a saved model to a table.

    MODEL is a file saved with --out. DATA is a table, or - for standard input. The result is CSV with DATA's
    columns, then prediction, and box: the first box that holds the row, or 0. If DATA has the labels, the
    predictions are scored on standard error.
    """
    out = None if out == "-" else out
    check_destination(out, model)
    if out is not None and Path(out).suffix.lower() in _NOT_CSV:
        raise InputError(f"predict writes plain CSV, so --out {out} would be misnamed; end it in .csv")

    from boxopt.boxes import Boxes
    from boxopt.cli.predictions import write_predictions
    from boxopt.tables.matching import open_for_model

    boxes = Boxes.load(model)
    with open_for_model(data, boxes, file.style(), weight=weight) as reader:
        write_predictions(boxes, reader, out, is_weighted=weight is not None)
