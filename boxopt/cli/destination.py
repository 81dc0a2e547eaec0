"""Refusing a file or folder that a command must not write, before any long work is done for it."""

import os
import re
import sys
from pathlib import Path

from boxopt.errors import InputError
from boxopt.runtime.files import check_writable


def check_destination(out: str | None, *inputs: str | None, flag: str = "--out") -> None:
    """Refuse an output that cannot be written, or is one of the `inputs`. "-" is standard input."""
    if out is None:
        return
    if out in ("", "-"):
        raise InputError(f"{flag} needs the name of a file, not {out!r}")
    check_writable(out)
    if Path(out).is_file() and any(_is_same_file(out, source) for source in inputs if source is not None):
        raise InputError(f"{flag} {out} would overwrite this command's own input; choose another file")


def check_report(report: str | None, out: str | None, *inputs: str | None) -> None:
    check_destination(report, *inputs, flag="--report")
    if report is not None and out is not None and Path(report).resolve() == Path(out).resolve():
        raise InputError(f"--report and --out both name {report}; choose two files")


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


def _is_same_file(out: str, source: str) -> bool:
    try:
        read = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).stat()
    except (OSError, ValueError, AttributeError):
        return False  # Reading will say what is wrong with it.
    return os.path.samestat(read, Path(out).stat())
