"""From what a user typed or passed to a formulation."""

from __future__ import annotations

from typing import Any

from boxopt.errors import InputError
from boxopt.formulations.contract import Formulation
from boxopt.formulations.ladder import Ladder
from boxopt.formulations.paper import Paper
from boxopt.runtime.plugins import is_plugin, load_plugin

BUILT_IN: dict[str, type[Formulation]] = {"ladder": Ladder, "paper": Paper}


def find_formulation(wanted: str | Formulation | type[Formulation]) -> Formulation:
    """A built-in one by its name, a user's from ``FILE.py:Name``, an instance of a class, or the object."""
    if not isinstance(wanted, str):
        return _instance(wanted)
    if is_plugin(wanted):
        return _instance(load_plugin(wanted, "formulation"))
    name = wanted.strip().casefold()
    if name not in BUILT_IN:
        raise InputError(
            f"there is no formulation {wanted!r}; choose {' or '.join(BUILT_IN)}, or your own as FILE.py:Name"
        )
    return BUILT_IN[name]()


def _instance(wanted: Any) -> Formulation:
    lacking = [name for name in ("build", "encode", "decode") if not callable(getattr(wanted, name, None))]
    if lacking:
        kind = wanted if isinstance(wanted, type) else type(wanted)
        raise InputError(f"{kind.__name__} is not a formulation: it has no method {', '.join(lacking)}")
    if not isinstance(wanted, type):
        return wanted
    try:
        return wanted()
    except TypeError as error:
        raise InputError(f"{wanted.__name__}() failed ({error}); pass an instance of it instead") from error
