"""A mixed-integer linear program as plain arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

# Loose enough for any solver's own tolerances. The boxes that a point gives are then checked strictly.
SOLVER_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class LinearProgram:
    """Minimise ``cost @ x + offset`` where ``row_lower ≤ A @ x ≤ row_upper`` and ``lower ≤ x ≤ upper``.

    A is stored by columns: column j has the `coefficients` from ``column_starts[j]`` up to
    ``column_starts[j + 1]``, in the `rows` at the same positions. An absent limit is infinite.
    """

    cost: Vector
    offset: float
    lower: Vector
    upper: Vector
    is_integer: NDArray[np.bool_]
    row_lower: Vector
    row_upper: Vector
    column_starts: NDArray[np.int32]
    rows: NDArray[np.int32]
    coefficients: Vector

    @property
    def n_variables(self) -> int:
        return len(self.cost)

    @property
    def n_constraints(self) -> int:
        return len(self.row_lower)

    @property
    def n_nonzeros(self) -> int:
        return len(self.coefficients)

    @property
    def least_value(self) -> float:
        """The bound that the variables' own limits give; minus infinity if they give none."""
        priced = self.cost != 0
        cheapest = np.where(self.cost > 0, self.lower, self.upper)
        return float(self.cost[priced] @ cheapest[priced] + self.offset)

    def matrix(self) -> Any:
        """A, as a SciPy `csc_array`."""
        from scipy.sparse import csc_array

        shape = (self.n_constraints, self.n_variables)
        return csc_array((self.coefficients, self.rows, self.column_starts), shape=shape)

    def value(self, point: Vector) -> float:
        return float(self.cost @ point + self.offset)

    def is_feasible(self, point: Vector, tolerance: float) -> bool:
        """The tolerance is absolute for a variable, and relative to the size of its terms for a row."""
        if point.shape != self.cost.shape or not np.isfinite(point).all():
            return False
        whole = point[self.is_integer]
        if (np.abs(whole - np.round(whole)) > tolerance).any():
            return False
        if ((point < self.lower - tolerance) | (point > self.upper + tolerance)).any():
            return False
        terms = self.coefficients * np.repeat(point, np.diff(self.column_starts))
        activity = np.bincount(self.rows, terms, self.n_constraints)
        slack = tolerance * np.maximum(1, np.bincount(self.rows, np.abs(terms), self.n_constraints))
        return bool(((activity >= self.row_lower - slack) & (activity <= self.row_upper + slack)).all())
