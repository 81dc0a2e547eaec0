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
    """A mixed-integer linear program, as the arrays that a solver is given.

    It minimises ``cost @ x + offset`` where ``row_lower ≤ A @ x ≤ row_upper`` and ``lower ≤ x ≤ upper``.
    The matrix A is in compressed sparse column form. An absent bound is infinite.

    Parameters
    ----------
    cost : ndarray of shape (n_variables,)
        The objective's coefficients.
    offset : float
        The objective's constant.
    lower, upper : ndarray of shape (n_variables,)
        The variables' bounds.
    is_integer : ndarray of bool of shape (n_variables,)
        Which variables are integer.
    row_lower, row_upper : ndarray of shape (n_constraints,)
        The constraints' bounds.
    column_starts : ndarray of int32 of shape (n_variables + 1,)
        Column j has the nonzeros from ``column_starts[j]`` up to ``column_starts[j + 1]``.
    rows : ndarray of int32 of shape (n_nonzeros,)
        The row of each nonzero.
    coefficients : ndarray of shape (n_nonzeros,)
        The value of each nonzero.

    Examples
    --------
    Minimise −3x − 2y over binary x and y, where x + y ≤ 1:

    >>> import numpy as np
    >>> from boxopt.solvers import LinearProgram
    >>> program = LinearProgram(
    ...     cost=np.array([-3.0, -2.0]),
    ...     offset=0.0,
    ...     lower=np.zeros(2),
    ...     upper=np.ones(2),
    ...     is_integer=np.array([True, True]),
    ...     row_lower=np.array([-np.inf]),
    ...     row_upper=np.array([1.0]),
    ...     column_starts=np.array([0, 1, 2], dtype=np.int32),
    ...     rows=np.array([0, 0], dtype=np.int32),
    ...     coefficients=np.ones(2),
    ... )
    >>> program.value(np.array([1.0, 0.0]))
    -3.0
    >>> program.is_feasible(np.array([1.0, 1.0]), tolerance=1e-9)
    False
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
        """The number of columns."""
        return len(self.cost)

    @property
    def n_constraints(self) -> int:
        """The number of rows."""
        return len(self.row_lower)

    @property
    def n_nonzeros(self) -> int:
        """The number of entries stored in the matrix."""
        return len(self.coefficients)

    @property
    def least_value(self) -> float:
        """The least objective value within the variables' bounds alone, which may be minus infinity."""
        has_cost = self.cost != 0
        cheapest = np.where(self.cost > 0, self.lower, self.upper)
        return float(self.cost[has_cost] @ cheapest[has_cost] + self.offset)

    def matrix(self) -> Any:
        """Return the matrix A, as a ``scipy.sparse.csc_array``."""
        from scipy.sparse import csc_array

        shape = (self.n_constraints, self.n_variables)
        return csc_array((self.coefficients, self.rows, self.column_starts), shape=shape)

    def value(self, point: Vector) -> float:
        """Return the objective's value at this point, with the offset."""
        return float(self.cost @ point + self.offset)

    def is_feasible(self, point: Vector, tolerance: float) -> bool:
        """Whether the point meets every bound, constraint and integrality condition.

        The tolerance is absolute for a variable, and relative to the size of its terms for a constraint.
        """
        if point.shape != self.cost.shape or not np.isfinite(point).all():
            return False
        integers = point[self.is_integer]
        if (np.abs(integers - np.round(integers)) > tolerance).any():
            return False
        if ((point < self.lower - tolerance) | (point > self.upper + tolerance)).any():
            return False
        terms = self.coefficients * np.repeat(point, np.diff(self.column_starts))
        activity = np.bincount(self.rows, terms, self.n_constraints)
        slack = tolerance * np.maximum(1, np.bincount(self.rows, np.abs(terms), self.n_constraints))
        return bool(((activity >= self.row_lower - slack) & (activity <= self.row_upper + slack)).all())
