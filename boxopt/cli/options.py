"""The arguments and options that commands share. Keep this module light: `--help` loads it."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from boxopt.cli.parsing import choice, choice_or_file, number, option, share, share_or_count
from boxopt.errors import InputError
from boxopt.runtime import defaults

if TYPE_CHECKING:
    from boxopt.problem import ConditionTypes
    from boxopt.tables.table import FileStyle

_MAX_FOLDS = 100

# The sections of the help.
column_option = partial(option, purpose="Columns")
output_option = partial(option, purpose="Output")
search_option = partial(option, purpose="Search")
_requirement = partial(option, purpose="Requirements")
_validation_option = partial(option, purpose="Estimate for new data")
_cost = partial(option, purpose="Costs")
_condition_option = partial(option, purpose="Conditions")
_solver_option = partial(option, purpose="Solver")
_file_option = partial(option, purpose="Reading the table")

# Each command describes its arguments in its own help.
Data = Annotated[str | None, "DATA"]
RequiredData = Annotated[str, "DATA"]
Model = Annotated[str, "MODEL"]
Json = Annotated[bool, output_option("--json", None, "Print one JSON object in place of the report.")]
Report = Annotated[
    str | None, output_option("--report", "FILE.html", "Write one page with the rules, figures and plots.")
]
Weight = Annotated[
    str | None,
    column_option("--weight", "COL", "A column of weights: how much rows matter beside each other."),
]
RowCounts = Annotated[
    str | None,
    column_option("--counts", "COL", "A column that says how many equal rows each row stands for."),
]
BoxCount = Annotated[
    Any,
    search_option(
        "--boxes",
        "K|auto",
        "The most boxes (rules) allowed. auto lets Fast Boxes choose by cross-validation.",
        number(whole=True, above_zero=True, word="auto"),
    ),
]
Seed = Annotated[
    int,
    search_option(
        "--seed", "N", "Seeds every random choice.", number(whole=True, maximum=defaults.LARGEST_SEED)
    ),
]
Threads = Annotated[
    int | None,
    search_option(
        "--threads",
        "N",
        "The most threads to use.  [default: all cores]",
        number(whole=True, above_zero=True),
    ),
]
TimeLimit = Annotated[
    float | None,
    search_option("--time-limit", "S", "Seconds allowed, once the table is read.", number(above_zero=True)),
]
Gap = Annotated[
    float, _solver_option("--gap", "SHARE", "Stop once the gap is this small, as 0.05 or 5%.", share())
]


@dataclass(frozen=True)
class ColumnOptions:
    """What the columns of a training table are for, under the names that `load_training` takes."""

    target: Annotated[
        str | None, column_option("--target", "COL", "The column of labels.  [default: the last]")
    ] = None
    positive: Annotated[
        list[str] | None,
        column_option(
            "--positive", "LABEL", "A label that rules look for. Repeatable.  [default: the rarer]"
        ),
    ] = None
    drop: Annotated[
        list[str] | None, column_option("--drop", "COL", "Leave this column out. Repeatable.")
    ] = None
    weight: Weight = None
    counts: RowCounts = None
    derive: Annotated[
        list[str] | None,
        column_option("--derive", "NAME=EXPR", "Add a column, as 'power=torque * speed'. Repeatable."),
    ] = None


@dataclass(frozen=True)
class OutputOptions:
    """Where the result is written."""

    out: Annotated[str | None, output_option("--out", "MODEL.json", "Save the model to this file.")] = None
    json: Json = False


AutoTimeLimit = Annotated[
    Any,
    search_option(
        "--time-limit",
        "S",
        "Seconds allowed, once the table is read; or auto, to stop when more time would buy little.",
        number(above_zero=True, word="auto"),
    ),
]


@dataclass(frozen=True)
class SearchOptions:
    """How to search, under the names that `boxopt.solve` and `boxopt.validate` take."""

    boxes: BoxCount = "auto"
    time_limit: AutoTimeLimit = 60
    digits: Annotated[
        int | None,
        search_option(
            "--digits",
            "N",
            "Round the thresholds to N significant digits, and say what that cost.",
            number(whole=True, above_zero=True),
        ),
    ] = None
    threads: Threads = None
    seed: Seed = 0


@dataclass(frozen=True)
class RequirementOptions:
    """What the whole model must satisfy, under the names that `Problem` takes."""

    max_flagged: Annotated[
        float | None,
        _requirement(
            "--max-flagged",
            "N|SHARE",
            "An alert budget: flag at most this many rows, or a share of them, as 0.05 or 5%.",
            share_or_count,
        ),
    ] = None
    min_precision: Annotated[
        float | None,
        _requirement(
            "--min-precision",
            "SHARE",
            "At least this share of the flagged rows is positive, as 0.3 or 30%.",
            share(),
        ),
    ] = None
    min_recall: Annotated[
        float | None,
        _requirement("--min-recall", "SHARE", "Catch at least this share of the positives.", share()),
    ] = None
    max_conditions: Annotated[
        int | None,
        _requirement("--max-conditions", "N", "Use at most this many conditions in all.", number(whole=True)),
    ] = None
    keep: Annotated[
        str | None,
        _requirement(
            "--keep", "MODEL", "Keep these rules as they are, and find what to add. They count in --boxes."
        ),
    ] = None
    max_false_alarms: Annotated[
        float | None, _requirement("--max-false-alarms", "N", "Flag at most this many negatives.", number())
    ] = None
    ignore: Annotated[
        list[str] | None,
        _requirement(
            "--ignore", "COL", "Keep this column for constraints, but use it in no rule. Repeatable."
        ),
    ] = None
    only_above: Annotated[
        list[str] | None, _requirement("--only-above", "COL", "Use this column only as COL >= t. Repeatable.")
    ] = None
    only_below: Annotated[
        list[str] | None, _requirement("--only-below", "COL", "Use this column only as COL <= t. Repeatable.")
    ] = None


@dataclass(frozen=True)
class ValidationOptions:
    """How `fit` and `tradeoff` hold rows out."""

    folds: Annotated[
        int,
        _validation_option(
            "--folds",
            "N",
            "Cross-validate with N folds, which in all take at most about the time limit again. 0 skips it.",
            number(whole=True, maximum=_MAX_FOLDS),
        ),
    ] = defaults.FOLDS
    split_time: Annotated[
        str | None,
        _validation_option(
            "--split-time", "COL", "Learn on earlier rows and test on later ones. No rule uses COL."
        ),
    ] = None
    split_order: Annotated[
        bool,
        _validation_option("--split-order", None, "The same, for a file whose rows are in order of time."),
    ] = False
    split_group: Annotated[
        str | None,
        _validation_option(
            "--split-group", "COL", "Keep each customer, say, on one side of a split. No rule uses COL."
        ),
    ] = None
    test: Annotated[
        str | None,
        _validation_option("--test", "FILE", "Score the rules on this table, in place of the folds."),
    ] = None

    def check(self) -> None:
        if self.folds == 1:
            raise InputError("--folds needs 2 or more, or 0 to skip the estimate")
        flags = [
            f"--{name.replace('_', '-')}"
            for name, value in vars(self).items()
            if name != "folds" and value not in (None, False)
        ]
        if len(flags) > 1:
            raise InputError(f"{' and '.join(flags)} are different ways to hold rows out; choose one")
        if flags and self.test is None and not self.folds:
            raise InputError(f"{flags[0]} needs folds, but --folds is 0")
        if self.test == "-":
            raise InputError("--test needs the name of a file, not '-'")


@dataclass(frozen=True)
class CostOptions:
    """The costs in the loss, under the names that `Problem` takes."""

    negative_weight: Annotated[
        Any,
        _cost(
            "--negative-weight",
            "C|balanced",
            "The cost of a false alarm, where a miss costs 1. balanced is positives / negatives.",
            number(above_zero=True, word="balanced"),
        ),
    ] = "balanced"
    box_cost: Annotated[float, _cost("--box-cost", "X", "The cost of each box.", number())] = 0
    condition_cost: Annotated[
        Any,
        _cost(
            "--condition-cost",
            "X|auto",
            "The cost of each condition. auto gives short rules: it is sqrt(positives) / 4.",
            number(word="auto"),
        ),
    ] = 0
    amount: Annotated[
        str | None,
        _cost("--amount", "COL", "Weigh each positive by this column, to catch money and not just cases."),
    ] = None


ANALYST_COSTS = CostOptions(condition_cost=defaults.CONDITION_COST)


@dataclass(frozen=True)
class ConditionOptions:
    """The kinds of condition that rules may use."""

    condition_types: Annotated[
        Any,
        _condition_option(
            "--condition-types",
            "basic|all",
            'all adds "is missing", "or missing" and "is not" to thresholds and sets of levels.  '
            "[default: all for fit, tradeoff and alternatives, else basic]",
            choice("basic", "all"),
        ),
    ] = None
    order: Annotated[
        list[str] | None,
        _condition_option(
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
class SolverOptions:
    """Which solver proves the rules best, and on which model."""

    solver: Annotated[
        str,
        _solver_option(
            "--solver",
            "NAME",
            "native, highs, cbc, glpk, gurobi, any that Pyomo knows, or FILE.py:Name. "
            "auto takes native where it applies, and highs otherwise.",
        ),
    ] = "auto"
    formulation: Annotated[
        str,
        _solver_option(
            "--formulation",
            "NAME",
            "The MILP: ladder, tight, paper, goh_rudin or FILE.py:Name. auto chooses ladder or tight.",
        ),
    ] = "auto"
    extend: Annotated[
        list[str] | None,
        _solver_option(
            "--extend", "FILE.py:f", "A function f(model, problem) that adds to the model. Repeatable."
        ),
    ] = None
    warm_start: Annotated[
        Any,
        _solver_option(
            "--warm-start",
            "NAME|FILE",
            "The solver's first model: polished (Fast Boxes, then polishing), fast, none, or your own.",
            choice_or_file("polished", "fast", "none"),
        ),
    ] = "polished"
    gap: Gap = 0
    pairs: Annotated[
        list[str] | None,
        _solver_option(
            "--option", "KEY=VALUE", "One of the solver's own options. Repeatable; overrides --profile."
        ),
    ] = None
    profile: Annotated[
        str | None, _solver_option("--profile", "FILE.toml", "Solver options, in a table for each solver.")
    ] = None
    write_model: Annotated[
        str | None,
        _solver_option(
            "--write-model", "FILE.lp|.mps", "Write the MILP to this file. --solver none stops there."
        ),
    ] = None
    write_start: Annotated[
        str | None, _solver_option("--write-start", "FILE.mst", "Write the start of that MILP to this file.")
    ] = None
    write_log: Annotated[
        str | None, _solver_option("--write-log", "FILE", "Save the MILP solver's own log.")
    ] = None
    lp_bound: Annotated[
        bool, _solver_option("--lp-bound", None, "Also solve the LP relaxation, for its bound.")
    ] = False

    def arguments(self) -> dict[str, Any]:
        """The options under the names that `boxopt.solve` takes, checked before a large table is read."""
        from boxopt.boxes import Boxes
        from boxopt.solvers.lookup import NATIVE, NO_SOLVER, find_solver, is_named, is_native
        from boxopt.solvers.options import MilpRequests, parse_options, read_profile

        if self.formulation.strip().casefold() not in defaults.BUILT_IN_FORMULATIONS:
            from boxopt.formulations.lookup import find_formulation

            find_formulation(self.formulation)
        if self.extend:
            from boxopt.formulations.contract import find_extensions

            find_extensions(self.extend)
        if isinstance(self.warm_start, Path):
            Boxes.load(self.warm_start)
        if not is_named(self.solver, "auto", NATIVE, NO_SOLVER):
            find_solver(self.solver)
        options = parse_options(self.pairs or ())
        if self.profile is not None:
            name = (
                "highs" if self.solver == "auto" or is_native(self.solver) else find_solver(self.solver).name
            )
            options = read_profile(self.profile, name) | options
        MilpRequests.checked(options, self.write_model, self.write_start, self.write_log, self.lp_bound)
        given = {name: value for name, value in vars(self).items() if name not in ("pairs", "profile")}
        return given | {"options": options}


@dataclass(frozen=True)
class ComparisonOptions:
    """The searches to compare, under the names that `boxopt.compare` takes."""

    boxes: BoxCount = "auto"
    solver: Annotated[
        list[str] | None,
        _solver_option(
            "--solver",
            "NAME,...",
            "highs, cbc, glpk, gurobi, any that Pyomo knows, or FILE.py:Name. native always runs; name it to "
            "try it from each start. Repeatable.  [default: highs]",
        ),
    ] = None
    formulation: Annotated[
        list[str] | None,
        _solver_option(
            "--formulation",
            "NAME,...",
            "auto, ladder, tight, paper, goh_rudin or FILE.py:Name. Repeatable.  [default: auto]",
        ),
    ] = None
    warm_start: Annotated[
        list[str] | None,
        _solver_option(
            "--warm-start", "NAME,...", "none, fast or polished. Repeatable.  [default: all three]"
        ),
    ] = None
    time_limit: Annotated[
        float, search_option("--time-limit", "S", "Seconds allowed for each run.", number(above_zero=True))
    ] = 60
    gap: Gap = 0
    threads: Threads = None
    seed: Seed = 0

    def arguments(self) -> dict[str, Any]:
        return vars(self) | {
            "solver": _split_names(self.solver or ["highs"]),
            "formulation": _split_names(self.formulation or ["auto"]),
            "warm_start": _split_names(self.warm_start or ["none", "fast", "polished"]),
        }


def _split_names(values: list[str]) -> list[str]:
    """Split values at commas, except in the path of a FILE.py:Name that exists."""
    names: list[str] = []
    for value in values:
        # Unlike pathlib's, these take any text without raising.
        is_one_file = os.path.isfile(os.path.expanduser(value.rpartition(":")[0]))  # noqa: PTH111, PTH113
        names += [value] if is_one_file else filter(str.strip, value.split(","))
    return names


@dataclass(frozen=True)
class FileOptions:
    """How the file was saved, for when detecting it fails."""

    separator: Annotated[
        str | None, _file_option("--separator", "CHAR", "One character, tab or space. Detected if not given.")
    ] = None
    encoding: Annotated[
        str | None,
        _file_option("--encoding", "NAME", "The text encoding, such as cp1252. Detected if not given."),
    ] = None
    decimal: Annotated[
        str | None, _file_option("--decimal", "point|comma", "The decimal mark. Detected if not given.")
    ] = None
    header: Annotated[
        bool | None,
        _file_option("--header/--no-header", None, "Whether a row names the columns. Detected if not given."),
    ] = None
    date_order: Annotated[
        str | None,
        _file_option(
            "--date-order",
            "dmy|mdy",
            "Whether 03/04/2025 has its day or its month first.",
            choice("dmy", "mdy"),
        ),
    ] = None
    sheet: Annotated[str | None, _file_option("--sheet", "NAME", "The sheet of a workbook to read.")] = None
    category: Annotated[
        list[str] | None,
        _file_option("--category", "COL", "Read this column as text, even if it holds numbers. Repeatable."),
    ] = None
    types: Annotated[
        list[str] | None,
        _file_option(
            "--type", "COL=number|date|text", "A column's type. number also reads 1.2k and <0.5. Repeatable."
        ),
    ] = None
    date_formats: Annotated[
        list[str] | None,
        _file_option(
            "--date-format",
            "COL=FORMAT",
            "A pattern such as %d/%m/%Y, or excel, unix or unix-ms. Repeatable.",
        ),
    ] = None
    missing: Annotated[
        list[str] | None,
        _file_option(
            "--missing",
            "TEXT",
            'A missing value, in place of NA, NULL, ? and so on; "" for none. Repeatable.',
        ),
    ] = None
    header_rows: Annotated[
        str | None, _file_option("--header-rows", "N|N-M", "The line or lines that hold the header, from 1.")
    ] = None
    latest_year: Annotated[
        int | None,
        _file_option(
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
