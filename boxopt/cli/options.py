"""The arguments and options that commands share. Keep this module light: `--help` loads it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from boxopt.cli.parsing import choice, flag_of, number, one_or_more, option, share, share_or_count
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
json_option = partial(
    output_option, "Print one JSON object in place of the report.", flag="--json", default=False
)
report_option = partial(output_option, "Write one page with the rules, figures and plots.", "FILE.html")
weight_option = partial(column_option, "A column of weights: how much rows matter beside each other.", "COL")
counts_option = partial(column_option, "A column that says how many equal rows each row stands for.", "COL")
boxes_option = partial(
    search_option,
    "The most boxes (rules) allowed. auto lets Fast Boxes choose by cross-validation.",
    "K|auto",
    number(whole=True, above_zero=True, word="auto"),
)
seed_option = partial(
    search_option,
    "Seeds every random choice.",
    "N",
    number(whole=True, maximum=defaults.LARGEST_SEED),
    default=0,
)
threads_option = partial(search_option, "The most threads to use.  [default: all cores]", "N", one_or_more)
time_limit_option = partial(
    search_option, "Seconds allowed, once the table is read.", "S", number(above_zero=True)
)
_gap_option = partial(
    _solver_option, "Stop once the gap is this small, as 0.05 or 5%.", "SHARE", share(), default=0
)


@dataclass(frozen=True)
class ColumnOptions:
    """What the columns of a training table are for, under the names that `load_training` takes."""

    target: str | None = column_option("The column of labels.  [default: the last]", "COL")
    positive: Sequence[str] | None = column_option(
        "A label that rules look for. Repeatable.  [default: the rarer]", "LABEL"
    )
    drop: Sequence[str] | None = column_option("Leave this column out. Repeatable.", "COL")
    weight: str | None = weight_option()
    counts: str | None = counts_option()
    derive: Sequence[str] | None = column_option(
        "Add a column, as 'power=torque * speed'. Repeatable.", "NAME=EXPR"
    )


@dataclass(frozen=True)
class OutputOptions:
    """Where the result is written."""

    out: str | None = output_option("Save the model to this file.", "MODEL.json")
    json: bool = json_option()


auto_time_limit_option = partial(
    search_option,
    "Seconds allowed, once the table is read; or auto, to stop when more time would buy little.",
    "S",
    number(above_zero=True, word="auto"),
)


@dataclass(frozen=True)
class SearchOptions:
    """How to search, under the names that `boxopt.solve` and `boxopt.validate` take."""

    boxes: int | Literal["auto"] = boxes_option(default="auto")
    time_limit: float | Literal["auto"] = auto_time_limit_option(default=60)
    digits: int | None = search_option(
        "Round the thresholds to N significant digits, and say what that cost.", "N", one_or_more
    )
    threads: int | None = threads_option()
    seed: int = seed_option()


@dataclass(frozen=True)
class RequirementOptions:
    """What the whole model must satisfy, under the names that `Problem` takes."""

    max_flagged: float | None = _requirement(
        "An alert budget: flag at most this many rows, or a share of them, as 0.05 or 5%.",
        "N|SHARE",
        share_or_count,
    )
    min_precision: float | None = _requirement(
        "At least this share of the flagged rows is positive, as 0.3 or 30%.", "SHARE", share()
    )
    min_recall: float | None = _requirement("Catch at least this share of the positives.", "SHARE", share())
    max_conditions: int | None = _requirement(
        "Use at most this many conditions in all.", "N", number(whole=True)
    )
    keep: str | None = _requirement(
        "Keep these rules as they are, and find what to add. They count in --boxes.", "MODEL"
    )
    max_false_alarms: float | None = _requirement("Flag at most this many negatives.", "N", number())
    ignore: Sequence[str] | None = _requirement(
        "Keep this column for constraints, but use it in no rule. Repeatable.", "COL"
    )
    only_above: Sequence[str] | None = _requirement("Use this column only as COL >= t. Repeatable.", "COL")
    only_below: Sequence[str] | None = _requirement("Use this column only as COL <= t. Repeatable.", "COL")


@dataclass(frozen=True)
class ValidationOptions:
    """How `fit` and `tradeoff` hold rows out."""

    folds: int = _validation_option(
        "Cross-validate with N folds, which in all take at most about the time limit again. 0 skips it.",
        "N",
        number(whole=True, maximum=_MAX_FOLDS),
        default=defaults.FOLDS,
    )
    split_time: str | None = _validation_option(
        "Learn on earlier rows and test on later ones. No rule uses COL.", "COL"
    )
    split_order: bool = _validation_option(
        "The same, for a file whose rows are in order of time.", default=False
    )
    split_group: str | None = _validation_option(
        "Keep each customer, say, on one side of a split. No rule uses COL.", "COL"
    )
    test: str | None = _validation_option("Score the rules on this table, in place of the folds.", "FILE")

    def __post_init__(self) -> None:
        if self.folds == 1:
            raise InputError("--folds needs 2 or more, or 0 to skip the estimate")
        ways = ("split_time", "split_order", "split_group", "test")
        flags = [flag_of(name) for name in ways if getattr(self, name) not in (None, False)]
        if len(flags) > 1:
            raise InputError(f"{' and '.join(flags)} are different ways to hold rows out; choose one")
        if flags and self.test is None and not self.folds:
            raise InputError(f"{flags[0]} needs folds, but --folds is 0")
        if self.test == "-":
            raise InputError("--test needs the name of a file, not '-'")


@dataclass(frozen=True)
class CostOptions:
    """The costs in the loss, under the names that `Problem` takes."""

    negative_weight: float | str = _cost(
        "The cost of a false alarm, where a miss costs 1. balanced is positives / negatives.",
        "C|balanced",
        number(above_zero=True, word="balanced"),
        default="balanced",
    )
    box_cost: float = _cost("The cost of each box.", "X", number(), default=0)
    condition_cost: float | str = _cost(
        "The cost of each condition. auto gives short rules: it is sqrt(positives) / 4.",
        "X|auto",
        number(word="auto"),
        default=0,
    )
    amount: str | None = _cost(
        "Weigh each positive by this column, to catch money and not just cases.", "COL"
    )


ANALYST_COSTS = CostOptions(condition_cost=defaults.CONDITION_COST)


@dataclass(frozen=True)
class ConditionOptions:
    """The kinds of condition that rules may use."""

    condition_types: Literal["basic", "all"] | None = _condition_option(
        'all adds "is missing", "or missing" and "is not" to thresholds and sets of levels.  '
        "[default: all for fit, tradeoff and alternatives, else basic]",
        "basic|all",
        choice("basic", "all"),
    )
    order: Sequence[str] | None = _condition_option(
        "A text column's levels, lowest first, for rules such as COL >= b. Implies all. Repeatable.",
        "COL=a,b,c",
    )

    def types(self, default: "ConditionTypes") -> "ConditionTypes":
        if self.order and self.condition_types == "basic":
            raise InputError("--order needs --condition-types all, as basic has no thresholds on levels")
        return "all" if self.order else self.condition_types or default


@dataclass(frozen=True)
class SolverOptions:
    """Which solver proves the rules best, and on which model."""

    solver: str = _solver_option(
        "native, highs, cbc, glpk, gurobi, any that Pyomo knows, or FILE.py:Name. "
        "auto takes native where it applies, and highs otherwise.",
        "NAME",
        default="auto",
    )
    formulation: str = _solver_option(
        "The MILP: ladder, tight, paper, goh_rudin or FILE.py:Name. auto chooses ladder or tight.",
        "NAME",
        default="auto",
    )
    extend: Sequence[str] | None = _solver_option(
        "A function f(model, problem) that adds to the model. Repeatable.", "FILE.py:f"
    )
    warm_start: object = _solver_option(
        "The solver's first model: polished (Fast Boxes, then polishing), fast, none, or your own.",
        "NAME|FILE",
        choice("polished", "fast", "none", or_file=True),
        default="polished",
    )
    gap: float = _gap_option()
    pairs: Sequence[str] | None = _solver_option(
        "One of the solver's own options. Repeatable; overrides --profile.", "KEY=VALUE", flag="--option"
    )
    profile: str | None = _solver_option("Solver options, in a table for each solver.", "FILE.toml")
    write_model: str | None = _solver_option(
        "Write the MILP to this file. --solver none stops there.", "FILE.lp|.mps"
    )
    write_start: str | None = _solver_option("Write the start of that MILP to this file.", "FILE.mst")
    write_log: str | None = _solver_option("Save the MILP solver's own log.", "FILE")
    lp_bound: bool = _solver_option("Also solve the LP relaxation, for its bound.", default=False)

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
            is_default = self.solver == "auto" or is_native(self.solver)
            name = "highs" if is_default else find_solver(self.solver).name
            options = read_profile(self.profile, name) | options
        MilpRequests.checked(options, self.write_model, self.write_start, self.write_log, self.lp_bound)
        given = {name: value for name, value in vars(self).items() if name not in ("pairs", "profile")}
        return given | {"options": options}


@dataclass(frozen=True)
class ComparisonOptions:
    """The searches to compare, under the names that `boxopt.compare` takes."""

    boxes: int | Literal["auto"] = boxes_option(default="auto")
    solver: Sequence[str] | None = _solver_option(
        "highs, cbc, glpk, gurobi, any that Pyomo knows, or FILE.py:Name. native always runs; name it to "
        "try it from each start. Repeatable.  [default: highs]",
        "NAME,...",
    )
    formulation: Sequence[str] | None = _solver_option(
        "auto, ladder, tight, paper, goh_rudin or FILE.py:Name. Repeatable.  [default: auto]", "NAME,..."
    )
    warm_start: Sequence[str] | None = _solver_option(
        "none, fast or polished. Repeatable.  [default: all three]", "NAME,..."
    )
    time_limit: float = search_option(
        "Seconds allowed for each run.", "S", number(above_zero=True), default=60
    )
    gap: float = _gap_option()
    threads: int | None = threads_option()
    seed: int = seed_option()

    def arguments(self) -> dict[str, Any]:
        return vars(self) | {
            "solver": _split_names(self.solver or ["highs"]),
            "formulation": _split_names(self.formulation or ["auto"]),
            "warm_start": _split_names(self.warm_start or ["none", "fast", "polished"]),
        }


def _split_names(values: Sequence[str]) -> list[str]:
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

    separator: str | None = _file_option("One character, tab or space. Detected if not given.", "CHAR")
    encoding: str | None = _file_option("The text encoding, such as cp1252. Detected if not given.", "NAME")
    decimal: str | None = _file_option("The decimal mark. Detected if not given.", "point|comma")
    header: bool | None = _file_option(
        "Whether a row names the columns. Detected if not given.", flag="--header/--no-header"
    )
    date_order: str | None = _file_option(
        "Whether 03/04/2025 has its day or its month first.", "dmy|mdy", choice("dmy", "mdy")
    )
    sheet: str | None = _file_option("The sheet of a workbook to read.", "NAME")
    categories: Sequence[str] | None = _file_option(
        "Read this column as text, even if it holds numbers. Repeatable.", "COL", flag="--category"
    )
    types: Sequence[str] | None = _file_option(
        "A column's type. number also reads 1.2k and <0.5. Repeatable.", "COL=number|date|text", flag="--type"
    )
    date_formats: Sequence[str] | None = _file_option(
        "A pattern such as %d/%m/%Y, or excel, unix or unix-ms. Repeatable.",
        "COL=FORMAT",
        flag="--date-format",
    )
    missing: Sequence[str] | None = _file_option(
        'A missing value, in place of NA, NULL, ? and so on; "" for none. Repeatable.', "TEXT"
    )
    header_rows: str | None = _file_option("The line or lines that hold the header, from 1.", "N|N-M")
    latest_year: int | None = _file_option(
        "The latest year that two digits can mean.  [default: 2068]", "YEAR", number(whole=True)
    )

    def style(self) -> "FileStyle":
        from boxopt.tables.table import FileStyle

        given = vars(self).copy()
        given["types"] = _by_column("--type", self.types)
        given["date_formats"] = _by_column("--date-format", self.date_formats)
        return FileStyle(**given)


def _by_column(flag: str, pairs: Sequence[str] | None) -> dict[str, str]:
    """Split each COL=VALUE at its last "=", since a name may hold one."""
    for pair in pairs or ():
        if "=" not in pair:
            raise InputError(f"{flag} needs a column and a value, as COL=VALUE, not {pair!r}")
    return {name: value for name, _, value in (pair.rpartition("=") for pair in pairs or ())}
