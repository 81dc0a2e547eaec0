"""A solver's own options: reading them from text and profiles, and the checks that adapters share."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from boxopt.errors import InputError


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
    spellings = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    hint = f"; did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    return InputError(f"{solver} has no option {name!r}{hint}")


def bad_value(solver: str, name: str, value: object) -> InputError:
    return InputError(f"the {solver} option {name!r} cannot be {value!r}")


def check_option_is_safe(solver: str, name: str, value: Any, unsafe: Mapping[str, float | None]) -> None:
    """Refuse an option that would make proofs untrue.

    `unsafe` maps each such option to its greatest safe value, or to None if it has no safe value.
    """
    if name not in unsafe:
        return
    maximum = unsafe[name]
    if maximum is None:
        raise InputError(f"the {solver} option {name!r} would make proofs untrue; leave it out")
    if as_number(solver, name, value) > maximum:
        raise InputError(f"the {solver} option {name!r} would make proofs untrue above {maximum:g}")


def as_number(solver: str, name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise bad_value(solver, name, value) from None
    if number != number:
        raise bad_value(solver, name, value)
    return number
