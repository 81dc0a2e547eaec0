"""The arguments and option groups that commands share. Keep this module light: `--help` loads it.

A command takes a whole group as one parameter, such as ``file: FileOptions``; see `boxopt.cli.groups`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from boxopt.cli.parsing import choice, choice_or_file, number
from boxopt.errors import InputError
from boxopt.runtime import defaults

if TYPE_CHECKING:
    from boxopt.problem import ConditionTypes
    from boxopt.tables.table import FileStyle


def option(names: str, metavar: str | None, text: str, parser: Any = None) -> Any:
    return Option(names, metavar=metavar, help=text, parser=parser)


# Each command describes DATA in its own help.
Data = Annotated[str | None, Argument(metavar="DATA", hidden=True)]
RequiredData = Annotated[str, Argument(metavar="DATA", hidden=True)]
Json = Annotated[bool, option("--json", None, "Print one JSON object in place of the report.")]
Report = Annotated[
    str | None, option("--report", "FILE.html", "Write one page with the rules, figures and plots.")
]
Threads = Annotated[
    int | None,
    option(
        "--threads",
        "N",
        "The most threads to use.  [default: all cores]",
        number(whole=True, above_zero=True),
    ),
]
Weight = Annotated[str | None, option("--weight", "COL", "A column of row weights: 2 counts a row twice.")]
# Typer takes no union of types, so an option that is a number or a word is `Any`, and its parser decides.
BoxCount = Annotated[
    Any,
    option(
        "--boxes",
        "K|auto",
        "The most boxes (rules) allowed. auto lets Fast Boxes choose by cross-validation.",
        number(whole=True, above_zero=True, word="auto"),
    ),
]
Seed = Annotated[
    int,
    option("--seed", "N", "Seeds every random choice.", number(whole=True, maximum=defaults.LARGEST_SEED)),
]
Gap = Annotated[
    float, option("--gap", "G", "Stop once the gap is this small; 0.05 is 5%.", number(maximum=1))
]
TimeLimit = Annotated[
    float | None,
    option("--time-limit", "S", "Seconds allowed, once the table is read.", number(above_zero=True)),
]


@dataclass(frozen=True)
class FileOptions:
    """How the file was saved, for when detecting it fails."""

    separator: Annotated[
        str | None, option("--separator", "CHAR", "One character, tab or space. Detected if not given.")
    ] = None
    encoding: Annotated[
        str | None, option("--encoding", "NAME", "The text encoding, such as cp1252. Detected if not given.")
    ] = None
    decimal: Annotated[
        str | None, option("--decimal", "point|comma", "The decimal mark. Detected if not given.")
    ] = None
    header: Annotated[
        bool | None,
        option("--header/--no-header", None, "Whether a row names the columns. Detected if not given."),
    ] = None
    date_order: Annotated[
        str | None,
        option(
            "--date-order",
            "dmy|mdy",
            "Whether 03/04/2025 has its day or its month first.",
            choice("dmy", "mdy"),
        ),
    ] = None
    sheet: Annotated[str | None, option("--sheet", "NAME", "The sheet of a workbook to read.")] = None
    category: Annotated[
        list[str] | None,
        option("--category", "COL", "Read this column as text, even if it holds numbers. Repeatable."),
    ] = None
    types: Annotated[
        list[str] | None,
        option(
            "--type", "COL=number|date|text", "A column's type. number also reads 1.2k and <0.5. Repeatable."
        ),
    ] = None
    date_formats: Annotated[
        list[str] | None,
        option(
            "--date-format",
            "COL=FORMAT",
            "A pattern such as %d/%m/%Y, or excel, unix or unix-ms. Repeatable.",
        ),
    ] = None
    missing: Annotated[
        list[str] | None,
        option(
            "--missing",
            "TEXT",
            'A missing value, in place of NA, NULL, ? and so on; "" for none. Repeatable.',
        ),
    ] = None
    header_rows: Annotated[
        str | None, option("--header-rows", "N|N-M", "The line or lines that hold the header, from 1.")
    ] = None
    latest_year: Annotated[
        int | None,
        option(
            "--latest-year",
            "YEAR",
            "The latest year that two digits can mean.  [default: 2068]",
            number(whole=True),
        ),
    ] = None

    def style(self) -> "FileStyle":
        from boxopt.tables.table import FileStyle

        given = {name: value for name, value in vars(self).items() if name != "category"}
        given["types"] = _by_column("--type", self.types)
        given["date_formats"] = _by_column("--date-format", self.date_formats)
        given["missing"] = self.missing or None
        return FileStyle(**given, categories=tuple(self.category or ()))


def _by_column(flag: str, pairs: list[str] | None) -> dict[str, str]:
    """Split each COL=VALUE at its last "=", since a name may hold one."""
    for pair in pairs or ():
        if "=" not in pair:
            raise InputError(f"{flag} needs a column and a value, as COL=VALUE, not {pair!r}")
    return {name: value for name, _, value in (pair.rpartition("=") for pair in pairs or ())}


@dataclass(frozen=True)
class ColumnOptions:
    """What the columns of a training table are for."""

    target: Annotated[str | None, option("--target", "COL", "The column of labels.  [default: the last]")] = (
        None
    )
    positive: Annotated[
        str | None, option("--positive", "LABEL", "The label that rules look for.  [default: the rarer]")
    ] = None
    drop: Annotated[list[str] | None, option("--drop", "COL", "Leave this column out. Repeatable.")] = None
    weight: Weight = None


@dataclass(frozen=True)
class ConditionOptions:
    """The kinds of condition that rules may use."""

    condition_types: Annotated[
        Any,
        option(
            "--condition-types",
            "basic|all",
            'all adds "is missing", "or missing" and "is not" to thresholds and sets of levels.  '
            "[default: all for fit and tradeoff, else basic]",
            choice("basic", "all"),
        ),
    ] = None
    order: Annotated[
        list[str] | None,
        option(
            "--order",
            "COL=a,b,c",
            "A text column's levels, lowest first, for rules such as COL >= b. Implies all. Repeatable.",
        ),
    ] = None

    def types(self, default: "ConditionTypes") -> "ConditionTypes":
        if self.order and self.condition_types == "basic":
            raise InputError("--order needs --condition-types all, as basic has no thresholds on levels")
        return "all" if self.order else self.condition_types or default


@dataclass(frozen=True)
class CostOptions:
    """The costs in the loss, under the names that `Problem` takes."""

    negative_weight: Annotated[
        Any,
        option(
            "--negative-weight",
            "C|balanced",
            "The cost of a false alarm, where a miss costs 1. balanced is positives / negatives.",
            number(above_zero=True, word="balanced"),
        ),
    ] = "balanced"
    box_cost: Annotated[float, option("--box-cost", "X", "The cost of each box.", number())] = 0
    condition_cost: Annotated[
        Any,
        option(
            "--condition-cost",
            "X|auto",
            "The cost of each condition. auto gives short rules: it is sqrt(positives) / 4.",
            number(word="auto"),
        ),
    ] = 0
    amount: Annotated[
        str | None,
        option("--amount", "COL", "Weigh each positive by this column, to catch money and not just cases."),
    ] = None


ANALYST_COSTS = CostOptions(condition_cost=defaults.CONDITION_COST)


@dataclass(frozen=True)
class RequirementOptions:
    """What the whole model must satisfy, under the names that `Problem` takes."""

    max_flagged: Annotated[
        str | None,
        option(
            "--max-flagged", "N|P%", "An alert budget: flag at most this many rows, or this share of them."
        ),
    ] = None
    keep: Annotated[
        str | None,
        option(
            "--keep", "MODEL", "Keep these rules as they are, and find what to add. They count in --boxes."
        ),
    ] = None
    min_recall: Annotated[
        float | None,
        option("--min-recall", "R", "Catch at least this share of the positives.", number(maximum=1)),
    ] = None
    min_precision: Annotated[
        float | None,
        option(
            "--min-precision", "P", "At least this share of the flagged rows is positive.", number(maximum=1)
        ),
    ] = None
    max_false_alarms: Annotated[
        float | None, option("--max-false-alarms", "N", "Flag at most this many negatives.", number())
    ] = None
    max_conditions: Annotated[
        int | None,
        option("--max-conditions", "N", "Use at most this many conditions in all.", number(whole=True)),
    ] = None
    ignore: Annotated[
        list[str] | None,
        option("--ignore", "COL", "Keep this column for constraints, but use it in no rule. Repeatable."),
    ] = None
    only_above: Annotated[
        list[str] | None, option("--only-above", "COL", "Use this column only as COL >= t. Repeatable.")
    ] = None
    only_below: Annotated[
        list[str] | None, option("--only-below", "COL", "Use this column only as COL <= t. Repeatable.")
    ] = None


@dataclass(frozen=True)
class SearchOptions:
    """How to search, under the names that `boxopt.solve` takes."""

    boxes: BoxCount = "auto"
    solver: Annotated[
        str,
        option(
            "--solver",
            "NAME",
            "native, highs, cbc, glpk, gurobi, any that Pyomo knows, or FILE.py:Name. "
            "auto takes native where it applies, and highs otherwise.",
        ),
    ] = "auto"
    formulation: Annotated[
        str,
        option(
            "--formulation",
            "NAME",
            "The MILP: ladder, tight, paper, goh_rudin or FILE.py:Name. auto chooses ladder or tight.",
        ),
    ] = "auto"
    extend: Annotated[
        list[str] | None,
        option("--extend", "FILE.py:f", "A function f(model, problem) that adds to the model. Repeatable."),
    ] = None
    warm_start: Annotated[
        Any,
        option(
            "--warm-start",
            "NAME|FILE",
            "The solver's first model: polished (Fast Boxes, then polishing), fast, none, or your own.",
            choice_or_file("polished", "fast", "none"),
        ),
    ] = "polished"
    time_limit: Annotated[
        Any,
        option(
            "--time-limit",
            "S",
            "Seconds allowed, once the table is read; or auto, to stop when more time would buy little.",
            number(above_zero=True, word="auto"),
        ),
    ] = 60
    gap: Gap = 0
    threads: Threads = None
    seed: Seed = 0
    digits: Annotated[
        int | None,
        option(
            "--digits",
            "N",
            "Round the thresholds to N significant digits, and say what that cost.",
            number(whole=True, above_zero=True),
        ),
    ] = None

    def check(self) -> None:
        """Refuse a solver or a formulation that cannot be used, before a large table is read for it."""
        from boxopt.solvers.lookup import find_solver
        from boxopt.solving.native import NATIVE
        from boxopt.solving.requests import NO_SOLVER
        from boxopt.solving.selection import is_named

        if self.formulation.strip().casefold() not in defaults.BUILT_IN_FORMULATIONS:
            from boxopt.formulations.lookup import find_formulation

            find_formulation(self.formulation)
        if self.extend:
            from boxopt.formulations.contract import find_extensions

            find_extensions(self.extend)
        if isinstance(self.warm_start, Path):
            from boxopt.boxes import Boxes

            Boxes.load(self.warm_start)
        if not is_named(self.solver, "auto", NATIVE, NO_SOLVER):
            find_solver(self.solver)


@dataclass(frozen=True)
class OutputOptions:
    """Where the result is written."""

    out: Annotated[str | None, option("--out", "MODEL.json", "Save the model to this file.")] = None
    json: Json = False
