"""The `plot` command."""

from typing import Annotated

from typer import Argument

from boxopt.cli.destination import check_destination
from boxopt.cli.options import FileOptions, Weight, option
from boxopt.cli.streams import one_line, print_err, print_note
from boxopt.runtime.files import picture_format


def plot(
    model: Annotated[str, Argument(metavar="MODEL", hidden=True)],
    data: Annotated[str, Argument(metavar="DATA", hidden=True)],
    *,
    out: Annotated[str, option("--out", "FILE", "The picture to write: a .png, .svg or .pdf file.")],
    weight: Weight = None,
    file: FileOptions,
) -> None:
    """Draw a saved model's boxes over a table.

    MODEL is a file saved with --out, or rules as text. DATA is a table, or - for standard input. If DATA has
    the labels, the positives caught, the misses and the false alarms are marked and counted.
    """
    check_destination(out, model, data)
    file_format = picture_format(out)

    from dataclasses import replace

    from boxopt.boxes import Boxes
    from boxopt.output.charts import Scene, features_to_show
    from boxopt.output.figure import save_picture
    from boxopt.output.plots import scene_figure
    from boxopt.tables.matching import read_for_model

    boxes = Boxes.load(model)
    rows = read_for_model(data, boxes, file.style(), weight=weight, extra=features_to_show(boxes))
    for note in rows.notes:
        print_note(note)
    scene = Scene.from_table(boxes, rows.X)
    if rows.is_positive is None:
        lacks = "The model names no" if boxes.labels.target is None else "The table lacks the model's"
        print_note(f"{lacks} label column, so misses and false alarms are not marked.")
    else:
        scene = replace(
            scene, is_positive=rows.is_positive, is_labelled=rows.is_labelled, weights=rows.weights
        )
    save_picture(scene_figure(scene), out, file_format)
    print_err(f"Saved the picture to {one_line(out)}")
