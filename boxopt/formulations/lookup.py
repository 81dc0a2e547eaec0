"""From what a user typed or passed to a formulation."""

from __future__ import annotations

from boxopt.errors import InputError
from boxopt.formulations.contract import Formulation
from boxopt.formulations.ladder import Ladder
from boxopt.formulations.paper import Paper

BUILT_IN: dict[str, type[Formulation]] = {"ladder": Ladder, "paper": Paper}


def find_formulation(wanted: str | Formulation | type[Formulation]) -> Formulation:
    """A built-in formulation by its name, an instance of a class, or the object itself."""
    if isinstance(wanted, str):
        name = wanted.strip().casefold()
        if name not in BUILT_IN:
            raise InputError(f"there is no formulation {wanted!r}; choose {' or '.join(BUILT_IN)}")
        return BUILT_IN[name]()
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
