"""Finding the formulation that a user names or passes."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from boxopt.errors import InputError
from boxopt.formulations.contract import Formulation
from boxopt.formulations.goh_rudin import GohRudin
from boxopt.formulations.ladder import Ladder
from boxopt.formulations.paper import Paper
from boxopt.formulations.tight import TightLadder
from boxopt.runtime.plugins import is_plugin, load_plugin

_METHODS = ("build", "encode", "decode")
BUILT_IN: dict[str, type[Formulation]] = {
    "auto": Ladder,
    "ladder": Ladder,
    "tight": TightLadder,
    "paper": Paper,
    "goh_rudin": GohRudin,
}


def find_formulation(formulation: str | Formulation | type[Formulation]) -> Formulation:
    """The formulation for a built-in name, ``FILE.py:Name``, a class or an instance."""
    found: Any = formulation
    if isinstance(found, str) and is_plugin(found):
        found = load_plugin(found, "formulation")
    elif isinstance(found, str) and not (found := BUILT_IN.get(found.strip().casefold())):
        names = ", ".join(BUILT_IN)
        raise InputError(f"there is no formulation {formulation!r}; choose {names} or FILE.py:Name")
    kind = found if isinstance(found, type) else type(found)
    if missing := [name for name in _METHODS if not callable(getattr(found, name, None))]:
        raise InputError(f"{kind.__name__} is not a formulation: it has no method {', '.join(missing)}")
    try:
        return found() if found is kind else found
    except TypeError as error:
        raise InputError(f"{kind.__name__}() failed ({error}); pass an instance of it") from error


def with_arguments(name: str, arguments: Mapping[str, Any]) -> Formulation:
    """The built-in formulation of this name, made with these arguments."""
    try:
        return BUILT_IN[name](**arguments)
    except TypeError as error:
        known = ", ".join(inspect.signature(BUILT_IN[name]).parameters) or "no arguments"
        raise InputError(f"the formulation {name} takes {known}, not {', '.join(arguments)}") from error
