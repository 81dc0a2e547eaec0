"""The option groups about MILP solvers. Like `boxopt.cli.options`, this must stay light."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

from boxopt.cli.destination import check_destination
from boxopt.cli.options import BoxCount, Gap, Seed, Threads, option
from boxopt.cli.parsing import number


@dataclass(frozen=True)
class ComparisonOptions:
    """The searches to compare, under the names that `boxopt.compare` takes."""

    boxes: BoxCount = "auto"
    solver: Annotated[
        list[str] | None,
        option(
            "--solver",
            "NAME,...",
            "highs, cbc, glpk, gurobi, any that Pyomo knows, or FILE.py:Name. native always runs; name it to "
            "try it from each start. Repeatable.  [default: highs]",
        ),
    ] = None
    formulation: Annotated[
        list[str] | None,
        option(
            "--formulation",
            "NAME,...",
            "auto, ladder, tight, paper, goh_rudin or FILE.py:Name. Repeatable.  [default: ladder]",
        ),
    ] = None
    warm_start: Annotated[
        list[str] | None,
        option("--warm-start", "NAME,...", "none, fast or polished. Repeatable.  [default: all three]"),
    ] = None
    time_limit: Annotated[
        float, option("--time-limit", "S", "Seconds allowed for each run.", number(above_zero=True))
    ] = 60
    gap: Gap = 0
    threads: Threads = None
    seed: Seed = 0

    def arguments(self) -> dict[str, Any]:
        return vars(self) | {
            "solver": _split_names(self.solver or ["highs"]),
            "formulation": _split_names(self.formulation or ["ladder"]),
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
class SolverOptions:
    """The options that only a MILP solver takes."""

    pairs: Annotated[
        list[str] | None,
        option("--option", "KEY=VALUE", "One of the solver's own options. Repeatable; overrides --profile."),
    ] = None
    profile: Annotated[
        str | None, option("--profile", "FILE.toml", "Solver options, in a table for each solver.")
    ] = None
    write_model: Annotated[
        str | None,
        option("--write-model", "FILE.lp|.mps", "Write the MILP to this file. --solver none stops there."),
    ] = None
    write_start: Annotated[
        str | None, option("--write-start", "FILE.mst", "Write the start of that MILP to this file.")
    ] = None
    write_log: Annotated[str | None, option("--write-log", "FILE", "Save the MILP solver's own log.")] = None
    lp_bound: Annotated[bool, option("--lp-bound", None, "Also solve the LP relaxation, for its bound.")] = (
        False
    )

    def check_files(self, *others: str | None) -> None:
        """Refuse to write over the table, or over another of the command's files."""
        check_destination(self.write_start, *others, flag="--write-start")
        check_destination(self.write_log, *others, flag="--write-log")

    def arguments(self, solver: str) -> dict[str, Any]:
        """Return the checked options, under the names that `boxopt.solve` takes."""
        from boxopt.solvers.lookup import find_solver
        from boxopt.solvers.options import parse_options, read_profile
        from boxopt.solving.native import is_native
        from boxopt.solving.requests import MilpRequests

        options = parse_options(self.pairs or ())
        if self.profile is not None:
            name = "highs" if solver == "auto" or is_native(solver) else find_solver(solver).name
            options = read_profile(self.profile, name) | options
        given = {
            name: getattr(self, name) for name in ("write_model", "write_start", "write_log", "lp_bound")
        }
        MilpRequests.checked(options, *given.values())
        return {"options": options, **given}
