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
    if not isinstance(formulation, str):
        return _instance(formulation)
    if is_plugin(formulation):
        return _instance(load_plugin(formulation, "formulation"))
    name = formulation.strip().casefold()
    if name not in BUILT_IN:
        raise InputError(
            f"there is no formulation {formulation!r}; choose {', '.join(BUILT_IN)} or FILE.py:Name"
        )
    return BUILT_IN[name]()


def with_arguments(name: str, arguments: Mapping[str, Any]) -> Formulation:
    """The built-in formulation of this name, made with these arguments."""
    try:
        return BUILT_IN[name](**arguments)
    except TypeError as error:
        known = ", ".join(inspect.signature(BUILT_IN[name]).parameters) or "no arguments"
        raise InputError(f"the formulation {name} takes {known}, not {', '.join(arguments)}") from error


def _instance(formulation: Any) -> Formulation:
    if missing := [name for name in _METHODS if not callable(getattr(formulation, name, None))]:
        kind = formulation if isinstance(formulation, type) else type(formulation)
        raise InputError(f"{kind.__name__} is not a formulation: it has no method {', '.join(missing)}")
    if not isinstance(formulation, type):
        return formulation
    try:
        return formulation()
    except TypeError as error:
        raise InputError(f"{formulation.__name__}() failed ({error}); pass an instance of it") from error
