"""Saving a list of models in a folder."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from boxopt.cli.options import option
from boxopt.cli.streams import one_line, print_err
from boxopt.errors import InputError
from boxopt.runtime.files import check_writable

if TYPE_CHECKING:
    from boxopt.boxes import Boxes

Folder = Annotated[str | None, option("--out-dir", "DIR", "Save each model in this folder, as model-N.json.")]


def check_folder(name: str | None) -> None:
    """Refuse a folder with an earlier list's models, which may be in use or be mistaken for new ones."""
    if name is None:
        return
    folder = Path(name)
    if not name or (folder.exists() and not folder.is_dir()):
        raise InputError(f"--out-dir needs the name of a folder, not {name!r}")
    check_writable(folder / "model-1.json" if folder.exists() else folder)
    if folder.exists() and any(re.fullmatch(r"model-\d+\.json", each.name) for each in folder.iterdir()):
        raise InputError(f"{name} already holds numbered models; remove them, or choose another --out-dir")


def save_models(models: Sequence["Boxes"], name: str | None) -> None:
    if name is None or not models:
        return
    Path(name).mkdir(exist_ok=True)
    for number, boxes in enumerate(models, start=1):
        boxes.save(Path(name, f"model-{number}.json"))
    print_err(f"Saved each model N to {one_line(Path(name, 'model-N.json'))}")
