"""The `export` command."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from boxopt.cli.destination import check_destination
from boxopt.cli.options import option
from boxopt.cli.streams import is_terminal, print_note, print_out
from boxopt.errors import InputError
from boxopt.runtime.files import write_text

_FORMAT_OF_SUFFIX = {".sql": "sql", ".py": "python"}


def export(
    model: Annotated[str, Argument(metavar="MODEL", hidden=True)],
    *,
    format: Annotated[
        str | None,
        option("--format", "text|sql|python", "By default text, or what an --out in .sql or .py implies."),
    ] = None,
    dialect: Annotated[
        str | None,
        option(
            "--dialect",
            "NAME",
            "Write SQL for sqlite, duckdb, postgres, mysql or spark, or another that sqlglot knows.",
        ),
    ] = None,
    which_rule: Annotated[
        bool,
        option("--which-rule", None, "Write SQL that gives the number of the first rule that holds, or 0."),
    ] = False,
    out: Annotated[str | None, option("--out", "FILE", "Write here, not to standard output.")] = None,
) -> None:
    """Write a saved model as text, SQL or Python.

    MODEL is a file saved with --out, or rules as text. The text can be edited, and used as a MODEL. The SQL
    is one expression for a WHERE clause, by default for SQLite or DuckDB. The Python is a module with
    predict(row) and box(row) that needs only the standard library.
    """
    out = None if out == "-" else out
    check_destination(out, model)
    implied = (
        "sql"
        if dialect is not None or which_rule
        else _FORMAT_OF_SUFFIX.get(Path(out or "").suffix.lower(), "text")
    )
    format = implied if format is None else format.lower()

    from boxopt.boxes import Boxes
    from boxopt.cli.predictions import print_bytes
    from boxopt.output import exporting

    boxes = Boxes.load(model)
    text = exporting.export(boxes, format, dialect=dialect, which_rule=which_rule)
    if (
        format == "sql"
        and (dialect or "duckdb").strip().lower() == "duckdb"
        and any(re.fullmatch(r"column\d+", str(boxes.features[index].name)) for index in boxes.used_features)
    ):
        print_note(
            "The rules count unnamed columns from column1, but DuckDB's read_csv counts from column0. "
            "Give the table's columns the names that the rules use."
        )
    if out is not None:
        write_text(out, text)
    elif format == "text":
        print_out(text.removesuffix("\n"))
    elif is_terminal(sys.stdout) and any(_is_control_code(char) for char in text):
        raise InputError("a name or level holds control codes, which SQL cannot escape; use --out FILE")
    else:
        # Code must stay exact, so no character is replaced for a narrow encoding.
        print_bytes(text.encode("utf-8"))


def _is_control_code(char: str) -> bool:
    return (char < " " and char not in "\n\t") or "\x7f" <= char <= "\x9f"
