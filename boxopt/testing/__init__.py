"""Tools for testing a formulation or a solver of your own."""

from importlib import import_module
from typing import TYPE_CHECKING

from boxopt.testing.oracle import brute_force

__all__ = ["brute_force", "check_formulation"]

if TYPE_CHECKING:
    from boxopt.testing.formulation import check_formulation
else:
    # So that `brute_force` can be used without loading Pyomo.
    def __getattr__(name: str) -> object:
        if name != "check_formulation":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.formulation").check_formulation
