"""Which runs a comparison makes. Every name is checked here, before anything runs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
from boxopt.formulations import Formulation
from boxopt.formulations.contract import traits_of
from boxopt.formulations.lookup import find_formulation
from boxopt.output.wording import solver_name
from boxopt.runtime.plugins import is_plugin
from boxopt.runtime.states import WarmStart
from boxopt.solvers.lookup import find_solver
from boxopt.solving.api import WARM_STARTS
from boxopt.solving.native import NATIVE

MAX_FAST_SHARE = 0.25
"""The most of a time limit that `solve` gives to Fast Boxes."""


@dataclass(frozen=True)
class Run:
    """One call of `solve`. `error` is why its solver cannot run here."""

    solver: str
    formulation: str | None
    warm_start: str
    gap: float
    adapter: Any = NATIVE
    error: BoxoptError | None = None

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
        """One time limit for the heuristics, one for each custom formulation, and one for each run."""
        runnable = [run for run in self.runs if run.error is None]
        # Fast Boxes is off the clock when it chooses the number of boxes, and in a run that has no start.
        off_the_clock = (self.n_boxes is None) + sum(run.warm_start == WarmStart.NONE for run in runnable)
        n_limits = 1 + len(self.custom) + len(runnable) + MAX_FAST_SHARE * off_the_clock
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
    names = (
        "auto" if is_auto(given) else traits_of(each).name for given, each in zip(wanted, found, strict=True)
    )
    labels = _labels(wanted, names)
    formulations = dict(zip(labels, found, strict=True))
    return Plan(
        runs=tuple(_runs(_choices("solver", solver), list(formulations), starts, gap)),
        formulations=formulations,
        custom=tuple(label for label, each in formulations.items() if not traits_of(each).is_standard),
        n_boxes=checked_boxes(boxes),
        time_limit=checked_time_limit(time_limit),
        threads=threads,
        seed=checked_count("the seed", seed),
    )


def _runs(solvers: list[Any], formulations: list[str], starts: list[str], gap: float) -> list[Run]:
    # The native solver always runs, so "auto" stands for the default MILP solver.
    wanted = _choices("solver", ["highs" if is_auto(each) else each for each in solvers])
    milp = [each for each in wanted if _normalized(each) != NATIVE]
    if not milp and formulations not in (["ladder"], ["auto"]):
        raise InputError("the native solver cannot run a Pyomo formulation; add a solver such as highs")
    if len(milp) < len(wanted):
        runs = [Run(NATIVE, None, start, gap) for start in dict.fromkeys([*starts, WarmStart.POLISHED.value])]
    else:
        runs = [Run(NATIVE, None, WarmStart.POLISHED.value, 0)]
    found = [_look_up_solver(each) for each in milp]
    solver_labels = _labels(milp, (name for name, _, _ in found))
    for formulation in formulations:
        for label, (_, adapter, error) in zip(solver_labels, found, strict=True):
            runs += [Run(label, formulation, start, gap, adapter, error) for start in starts]
    return runs


def _look_up_solver(solver: Any) -> tuple[str, Any, BoxoptError | None]:
    """A solver's name, its adapter, and why it cannot run. An unknown name raises `InputError`."""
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
    """One choice or several as a list, in order and without repeats."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    choices = [_normalized(each) or each for each in (given if is_several else [given])]
    if not choices:
        raise InputError(f"give at least one {what} to compare")
    return [each for position, each in enumerate(choices) if each not in choices[:position]]


def _normalized(choice: object) -> str | None:
    """A name without spaces around it, and in lower case unless it is a file's. None for an object."""
    if not isinstance(choice, str):
        return None
    return choice.strip() if is_plugin(choice) else choice.strip().lower()


def _labels(given: Sequence[Any], names: Iterable[str]) -> list[str]:
    """A label for each choice: its name, or if two share that, the text given or a numbered name."""
    names = list(names)
    seen: Counter[str] = Counter()
    labels = []
    for each, name in zip(given, names, strict=True):
        seen[name] += 1
        labels.append(
            name if names.count(name) == 1 else each if isinstance(each, str) else f"{name}#{seen[name]}"
        )
    return labels
