"""What a solve asks for beyond an answer, and which of the two backends can give that."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxopt.errors import InputError
from boxopt.runtime.files import PathLike, check_outputs, check_writable
from boxopt.search.evaluator import Evaluator

if TYPE_CHECKING:
    from boxopt.solving.additions import Additions

NATIVE = "native"
_MAX_SMALL_ROWS = 100
_MAX_STRUCTURES = 500_000
_MAX_COUNTED_SIZE = 40
NO_SOLVER = "none"
"""The name of a solver that does nothing, for writing a model without solving it."""


@dataclass(frozen=True)
class MilpRequests:
    options: Mapping[str, Any] = field(default_factory=dict)
    model_file: Path | None = None
    start_file: Path | None = None
    log_file: Path | None = None
    lp_bound: bool = False

    @classmethod
    def checked(
        cls,
        options: object,
        model_file: object,
        start_file: object,
        log_file: object,
        lp_bound: object,
        inputs: Iterable[PathLike | None] = (),
    ) -> MilpRequests:
        options = {} if options is None else options
        if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
            raise InputError(f"options must map the solver's option names to values, not {options!r}")
        if start_file is not None and model_file is None:
            raise InputError("a start is written in the names of a written model, so write the model too")
        files = checked_model_file(model_file), _checked_file(start_file), _checked_file(log_file)
        check_outputs(dict(zip(("write_model", "write_start", "write_log"), files, strict=True)), inputs)
        return cls(dict(options), *files, bool(lp_bound))


def checked_model_file(path: object) -> Path | None:
    if path is not None and (
        not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".lp", ".mps")
    ):
        raise InputError(f"the file to write the model to must end in .lp or .mps, not {str(path)!r}")
    return _checked_file(path)


def _checked_file(path: object) -> Path | None:
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a file to write is given by its path, not {path!r}")
    check_writable(path)
    return Path(path)


def is_named(choice: object, *names: str) -> bool:
    return isinstance(choice, str) and choice.strip().casefold() in names


def is_native(solver: object) -> bool:
    return is_named(solver, NATIVE)


def native_obstacle(
    formulation: object,
    options: Mapping[str, object],
    model_file: object,
    *,
    asks_solver: bool = False,
    additions: Additions | None = None,
) -> str | None:
    """What the native solver would have to do for this request and cannot, or None if it can run.

    With `additions`, which a subclass or an extension made, those decide in place of the formulation's name.
    """
    if additions is None and not is_named(formulation, "auto", "ladder"):
        return "run a Pyomo formulation"
    if options:
        return "take raw solver options"
    if model_file is not None:
        return "write a MILP file"
    if asks_solver:
        return "give a MILP solver's log or LP bound"
    return additions.obstacle if additions else None


def is_quicker_as_milp(evaluator: Evaluator, n_boxes: int) -> bool:
    """Under a limit on more than counts, a MILP proves long models of a few rows sooner."""
    problem, cap = evaluator.problem, evaluator.max_conditions
    if problem.n_rows > _MAX_SMALL_ROWS or evaluator.count_limits.are_all:
        return False
    n_faces = sum(len(feature.levels) or 2 for feature in problem.features)
    n_slots = min(n_boxes, problem.n_rows) * n_faces * (2 if problem.condition_types == "all" else 1)
    sizes = range(min(n_slots, _MAX_COUNTED_SIZE, n_slots if cap is None else cap) + 1)
    return (
        sum(math.comb(n_slots, size) for size in sizes) // math.factorial(min(n_boxes, 3)) > _MAX_STRUCTURES
    )
