"""The commands that say what a search would work with: the table as it is read, and the solvers."""

from dataclasses import asdict, replace
from typing import Any

from boxopt.cli.options import ColumnOptions, Data, FileOptions, json_option
from boxopt.cli.streams import print_blocks, print_json


def inspect(
    data: Data = None, *, columns: ColumnOptions, as_json: bool = json_option(), file: FileOptions
) -> None:
    """Show how a table is read, without fitting.

    DATA is a table, or - for standard input; without it, a bundled example is used. Each column gets a line
    with its role, its type and what decided that: the file, an option, or a guess from its cells. Below
    it is whatever would stop a fit.
    """
    from boxopt.expressions import definitions_from_flags
    from boxopt.output.problems import describe_table
    from boxopt.tables.training import derived_summaries, load_training

    derive = definitions_from_flags(columns.derive)
    given = vars(columns) | {"derive": derive}
    table = load_training(data, style=file.style(), any_labels=True, any_causes=True, **given)
    if derive and not table.causes:
        table = replace(table, columns=(*table.columns, *derived_summaries(table.X, derive)))
    if as_json:
        facts = {
            "source": table.source,
            "rows": len(table.y),
            "target": table.y.name,
            "positive": table.positive,
        }
        summaries = [column._asdict() for column in table.columns]
        print_json({**facts, "columns": summaries, "notes": table.notes, "causes": table.causes})
    else:
        print_blocks(describe_table(table))


def solvers(as_json: bool = json_option()) -> None:
    """List the solvers that work here, and how to get the others."""
    from boxopt import __version__
    from boxopt.output.problems import describe_solvers
    from boxopt.solvers.contract import Availability, Capabilities
    from boxopt.solvers.lookup import ADAPTERS, NATIVE

    adapters = [make() for make in ADAPTERS.values()]
    built_in = Availability(
        installed=True,
        version=__version__,
        caveat="It takes additions on rows, on structure or on each box alike, and ratios.",
    )
    rows = [_row(NATIVE, built_in, Capabilities(start=True, gap=True, threads=True, seed=True))]
    rows += [_row(adapter.name, adapter.availability(), adapter.capabilities) for adapter in adapters]
    if as_json:
        print_json({"solvers": rows})
    else:
        print_blocks(describe_solvers(rows))


def _row(name: str, availability: Any, capabilities: Any) -> dict[str, Any]:
    honours = [setting for setting, is_honoured in asdict(capabilities).items() if is_honoured]
    return {"name": name, "available": availability.usable, **asdict(availability), "honours": honours}
