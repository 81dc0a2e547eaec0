"""What a user asks of a MILP solver: files, and its own options, with the checks that adapters share."""

from __future__ import annotations

import math
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from boxopt.errors import InputError
from boxopt.runtime.files import PathLike, check_outputs
from boxopt.runtime.text import nearest


@dataclass(frozen=True)
class MilpRequests:
    """What a solve asks for beyond an answer."""

    options: Mapping[str, Any] = field(default_factory=dict)
    model_file: Path | None = None
    start_file: Path | None = None
    log_file: Path | None = None
    lp_bound: bool = False

    @classmethod
    def checked(
        cls,
        options: object,
        model_file: PathLike | None,
        start_file: PathLike | None,
        log_file: PathLike | None,
        lp_bound: object,
        inputs: Iterable[PathLike | None] = (),
    ) -> MilpRequests:
        options = {} if options is None else options
        if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
            raise InputError(f"options must map the solver's option names to values, not {options!r}")
        if start_file is not None and model_file is None:
            raise InputError("a start is written in the names of a written model, so write the model too")
        files = {"write_model": model_file, "write_start": start_file, "write_log": log_file}
        for name, path in files.items():
            if not isinstance(path, str | os.PathLike | None):
                raise InputError(f"{name} takes the path of a file, not {path!r}")
        if model_file is not None and Path(model_file).suffix.lower() not in (".lp", ".mps"):
            raise InputError(f"the file to write the model to must end in .lp or .mps, not '{model_file}'")
        check_outputs(files, inputs)
        model, start, log = (Path(path) if path else None for path in files.values())
        return cls(dict(options), model, start, log, bool(lp_bound))


def parse_options(pairs: Iterable[str]) -> dict[str, str]:
    """Parse ``key=value`` pairs. The values stay text: each adapter reads them by the option's type."""
    options = {}
    for pair in pairs:
        name, _, value = (part.strip() for part in pair.partition("="))
        if not (name and value):
            raise InputError(f"a solver option is written key=value, not {pair!r}")
        options[name] = value
    return options


def read_profile(path: str, solver: str) -> dict[str, Any]:
    """One solver's table from a TOML file. A dotted key is one option's name."""
    try:
        profile = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the profile {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"the profile {path} is not TOML in UTF-8: {error}") from error
    for name, table in profile.items():
        if not isinstance(table, dict):
            raise InputError(f"in the profile {path}, put {name!r} under a solver's table, as [{solver}]")
    tables = {name.lower(): table for name, table in profile.items()}
    if solver.lower() not in tables:
        others = f"; it has {', '.join(profile)}" if profile else ""
        raise InputError(f"the profile {path} has no table [{solver}]{others}")
    options = tables[solver.lower()]
    for name, value in options.items():
        if not isinstance(value, str | int | float):
            raise InputError(f"in the profile {path}, {name!r} must be a number, text, true or false")
    return options


def unknown_option(solver: str, name: str, known: Iterable[str]) -> InputError:
    return InputError(f"{solver} has no option {name!r}{nearest(name, known, cutoff=0.6)}")


def bad_value(solver: str, name: str, value: object) -> InputError:
    return InputError(f"the {solver} option {name!r} cannot be {value!r}")


def check_option_is_safe(solver: str, name: str, value: Any, unsafe: Mapping[str, float | None]) -> None:
    """Refuse an option that would make proofs untrue.

    `unsafe` maps each such option to its greatest safe value, or to None if it has no safe value.
    """
    if name in unsafe and ((most := unsafe[name]) is None or as_number(solver, name, value) > most):
        remedy = "; leave it out" if most is None else f" above {most:g}"
        raise InputError(f"the {solver} option {name!r} would make proofs untrue{remedy}")


def as_number(
    solver: str, name: str, value: Any, least: float = -math.inf, most: float = math.inf, whole: bool = False
) -> float:
    """The option's value, which may be text. True and false are 1 and 0."""
    try:
        number = float({"true": 1, "false": 0}.get(str(value).lower(), value))
    except (TypeError, ValueError):
        number = math.nan
    if not least <= number <= most or (whole and number % 1):
        raise bad_value(solver, name, value)
    return number
