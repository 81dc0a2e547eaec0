"""The `solvers` command."""

import json as json_module
from dataclasses import asdict
from typing import Annotated, Any

from boxopt.cli.options import option
from boxopt.cli.streams import print_out

_OTHERS = "Any other solver that Pyomo knows works by name, and your own adapter as --solver FILE.py:Name."


def solvers(json: Annotated[bool, option("--json", None, "Print one JSON object.")] = False) -> None:
    """List the solvers that work here, and how to get the others."""
    from boxopt import __version__
    from boxopt.solvers.contract import Availability, Capabilities
    from boxopt.solvers.lookup import ADAPTERS
    from boxopt.solving.native import NATIVE

    adapters = [make() for make in ADAPTERS.values()]
    built_in = Availability(
        installed=True,
        version=__version__,
        caveat="Of a custom model, it takes only linear constraints on rows and size.",
    )
    rows = [_row(NATIVE, built_in, Capabilities(start=True, gap=True, threads=True, seed=True))]
    rows += [_row(adapter.name, adapter.availability(), adapter.capabilities) for adapter in adapters]
    print_out(json_module.dumps({"solvers": rows}) if json else _listing(rows))


def _row(name: str, availability: Any, capabilities: Any) -> dict[str, Any]:
    honours = [setting for setting, is_honoured in asdict(capabilities).items() if is_honoured]
    return {"name": name, "available": availability.usable, **asdict(availability), "honours": honours}


def _listing(rows: list[dict[str, Any]]) -> str:
    lines = [("Solver", "Status", "Version", "Honours")]
    remarks = []
    for row in rows:
        status = "ready" if row["available"] else "no licence" if row["installed"] else "not installed"
        lines.append((row["name"], status, row["version"] or "-", ", ".join(row["honours"])))
        limit = row["size_limit"] and f"Its licence allows {row['size_limit']:,} variables and constraints."
        remedy = row["remedy"] and f"{'For more' if limit else 'To use it'}: {row['remedy']}."
        if remark := " ".join(filter(None, [row["caveat"], limit, remedy])):
            remarks.append(f"{row['name']}: {remark}")
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([*table, "", *remarks, _OTHERS])
