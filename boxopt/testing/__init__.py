"""Tools for testing a formulation or a solver of your own."""

from boxopt.testing.formulation import check_formulation
from boxopt.testing.oracle import brute_force

__all__ = ["brute_force", "check_formulation"]
