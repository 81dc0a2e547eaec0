"""The `inspect` command."""

import json

from boxopt.cli.options import ColumnOptions, Data, FileOptions, Json
from boxopt.cli.streams import one_line, print_out


def inspect(data: Data = None, *, columns: ColumnOptions, file: FileOptions, as_json: Json = False) -> None:
    """Show how a table is read, without fitting.

    DATA is a table, or - for standard input; without it, a bundled example is used. Each column gets a line
    with its role, its type and what decided that: the file, an option, or a guess from its cells.
    """
    from boxopt.runtime.text import counted
    from boxopt.tables.training import load_training

    table = load_training(
        data,
        target=columns.target,
        positive=columns.positive,
        drop=columns.drop or (),
        weight=columns.weight,
        style=file.style(),
        any_labels=True,
    )
    if as_json:
        facts = {
            "source": table.source,
            "rows": len(table.y),
            "target": table.y.name,
            "positive": table.positive,
        }
        summaries = [column._asdict() for column in table.columns]
        print_out(json.dumps({**facts, "columns": summaries, "notes": table.notes}))
        return
    sought = "" if table.positive is None else f"; rules look for {table.positive!r} in {table.y.name!r}"
    print_out(one_line(f"{table.source}: {counted(len(table.y), 'row')}{sought}") + "\n")
    rows = [["Column", "Role", "Type", "Decided by", "Missing", "Values"]]
    rows += [["" if cell is None else one_line(cell) for cell in column] for column in table.columns]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    print_out("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    if table.notes:
        print_out("\n" + "\n".join(f"Note: {one_line(note)}" for note in table.notes))
