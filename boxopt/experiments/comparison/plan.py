"""Which runs a comparison makes. Every name is checked here, before anything runs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from boxopt.display.wording import solver_name
from boxopt.errors import (
    BoxoptError,
    InputError,
    checked_boxes,
    checked_count,
    checked_number,
    checked_threads,
    checked_time_limit,
    is_auto,
)
from boxopt.exact.api import WARM_STARTS
from boxopt.exact.native.backend import NATIVE
from boxopt.formulations import Formulation
from boxopt.formulations.lookup import BUILT_IN, find_formulation
from boxopt.runtime.plugins import is_plugin
from boxopt.solvers.lookup import find_solver

MAX_FAST_SHARE = 0.25
"""The most of a time limit that `solve` gives to Fast Boxes."""


@dataclass(frozen=True)
class Run:
    """One call of `solve`. `obstacle` is why its solver cannot run here."""

    solver: str
    formulation: str | None
    warm_start: str
    gap: float
    adapter: Any = NATIVE
    obstacle: BoxoptError | None = None

    @property
    def name(self) -> str:
        if self.formulation is None:
            return f"Native {self.warm_start}"
        return f"{solver_name(self.solver)} {self.formulation} {self.warm_start}"


@dataclass(frozen=True)
class Plan:
    """`formulations` are by label, and `custom` has the labels of those that may pose another problem."""

    runs: tuple[Run, ...]
    formulations: Mapping[str, Formulation]
    custom: tuple[str, ...]
    n_boxes: int | None
    time_limit: float | None
    threads: int | None
    seed: int

    @property
    def longest_seconds(self) -> float:
        """A limit for the heuristics, one to price them by each custom formulation, and one for each run."""
        able = [run for run in self.runs if run.obstacle is None]
        # Fast Boxes is off the clock when it chooses the number of boxes, and in a run that has no start.
        off_the_clock = (self.n_boxes is None) + sum(run.warm_start == "none" for run in able)
        n_limits = 1 + len(self.custom) + len(able) + MAX_FAST_SHARE * off_the_clock
        return (self.time_limit or math.inf) * n_limits


def make_plan(
    *,
    boxes: Any,
    formulation: Any,
    solver: Any,
    warm_start: Any,
    time_limit: Any,
    gap: Any,
    threads: Any,
    seed: Any,
) -> Plan:
    gap = checked_number("the gap", gap, maximum=1)
    checked_threads(threads)
    starts = _choices("warm start", warm_start)
    for start in starts:
        if not (isinstance(start, str) and start in WARM_STARTS):
            raise InputError(f"the warm start must be polished, fast or none, not {start!r}")
    wanted = _choices("formulation", formulation)
    found = [find_formulation(each) for each in wanted]
    formulations = dict(zip(_labels(wanted, map(_formulation_name, found)), found, strict=True))
    return Plan(
        runs=tuple(_runs(_choices("solver", solver), list(formulations), starts, gap)),
        formulations=formulations,
        custom=tuple(label for label, each in formulations.items() if _is_custom(each)),
        n_boxes=checked_boxes(boxes),
        time_limit=checked_time_limit(time_limit),
        threads=threads,
        seed=checked_count("the seed", seed),
    )


def _runs(solvers: list[Any], formulations: list[str], starts: list[str], gap: float) -> list[Run]:
    # The native solver runs anyway, which leaves to "auto" only the MILPs.
    wanted = _choices("solver", ["highs" if is_auto(each) else each for each in solvers])
    milp = [each for each in wanted if _word(each) != NATIVE]
    if not milp and formulations != ["ladder"]:
        raise InputError("the native solver cannot run a Pyomo formulation; add a solver such as highs")
    if len(milp) < len(wanted):
        runs = [Run(NATIVE, None, start, gap) for start in dict.fromkeys([*starts, "polished"])]
    else:
        runs = [Run(NATIVE, None, "polished", 0)]
    found = [_find(each) for each in milp]
    solver_labels = _labels(milp, (name for name, _, _ in found))
    for formulation in formulations:
        for label, (_, adapter, obstacle) in zip(solver_labels, found, strict=True):
            runs += [Run(label, formulation, start, gap, adapter, obstacle) for start in starts]
    return runs


def _find(solver: Any) -> tuple[str, Any, BoxoptError | None]:
    """Its name, its adapter, and why it cannot run. A name that means nothing is an error."""
    try:
        adapter = find_solver(solver)
    except InputError:
        raise
    except BoxoptError as error:
        if isinstance(solver, str):
            return solver.rpartition(":")[2], None, error
        return str(solver.name), None, error
    return adapter.name, adapter, None


def _choices(what: str, given: Any) -> list[Any]:
    """One or several, in order, and each once."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    tidy = [_word(each) or each for each in (given if is_several else [given])]
    if not tidy:
        raise InputError(f"give at least one {what} to compare")
    return [each for position, each in enumerate(tidy) if each not in tidy[:position]]


def _word(choice: object) -> str | None:
    """A built-in name has no case, but a file's has."""
    if not isinstance(choice, str):
        return None
    return choice.strip() if is_plugin(choice) else choice.strip().lower()


def _labels(given: Sequence[Any], names: Iterable[str]) -> list[str]:
    """Short names, unless two are the same: then what was typed, or else a number."""
    names = list(names)
    seen: Counter[str] = Counter()
    labels = []
    for each, name in zip(given, names, strict=True):
        seen[name] += 1
        labels.append(
            name if names.count(name) == 1 else each if isinstance(each, str) else f"{name}#{seen[name]}"
        )
    return labels


def _formulation_name(formulation: Formulation) -> str:
    kind = type(formulation)
    return next((name for name, built_in in BUILT_IN.items() if kind is built_in), kind.__name__)


def _is_custom(formulation: Formulation) -> bool:
    """A margin changes what a built-in model counts as an error."""
    return type(formulation) not in BUILT_IN.values() or bool(getattr(formulation, "margin", 0))
