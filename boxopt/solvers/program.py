"""A mixed-integer linear program as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

# Loose enough for any solver's own tolerances. The boxes that a point gives are then checked strictly.
SOLVER_TOLERANCE = 1e-4


class Product(NamedTuple):
    coefficient: float
    first: int
    second: int


class OrderedSet(NamedTuple):
    level: int
    columns: list[int]


@dataclass(frozen=True, eq=False)
class LinearProgram:
    """A mixed-integer linear program, as the arrays that a solver is given.

    It minimises ``cost @ x + offset`` where ``row_lower ≤ A @ x ≤ row_upper`` and ``lower ≤ x ≤ upper``.
    The matrix A is in compressed sparse column form. An absent bound is infinite.
    It has quadratic terms or SOS constraints only if the solver's `Capabilities` declare them.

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
    cost_products : sequence of (coefficient, first, second), optional
        The objective's quadratic terms, each ``coefficient * x[first] * x[second]``.
    row_products : mapping, optional
        The same for each constraint that has any, by its row.
    ordered_sets : sequence of (level, columns), optional
        SOS constraints. At most `level` of the columns, 1 or 2, are nonzero, and those are neighbours.
    priorities : ndarray of int of shape (n_variables,), optional
        A variable with a higher priority is branched on sooner.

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
    cost_products: Sequence[Product] = ()
    row_products: Mapping[int, Sequence[Product]] = field(default_factory=dict)
    ordered_sets: Sequence[OrderedSet] = ()
    priorities: NDArray[np.int_] | None = None

    @property
    def is_linear(self) -> bool:
        """Whether it has neither quadratic terms nor SOS constraints."""
        return not (self.cost_products or self.row_products or self.ordered_sets)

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
        products = sum(
            min(
                factor * one * other if one and other else 0.0
                for one in (self.lower[i], self.upper[i])
                for other in (self.lower[j], self.upper[j])
            )
            for factor, i, j in self.cost_products
        )
        return float(self.cost[has_cost] @ cheapest[has_cost] + products + self.offset)

    def matrix(self) -> Any:
        """Return the matrix A, as a ``scipy.sparse.csc_array``."""
        from scipy.sparse import csc_array

        shape = (self.n_constraints, self.n_variables)
        return csc_array((self.coefficients, self.rows, self.column_starts), shape=shape)

    def value(self, point: Vector) -> float:
        """Return the objective's value at this point, with the offset."""
        return float(self.cost @ point + sum(_values(self.cost_products, point)) + self.offset)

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
        for level, columns in self.ordered_sets:
            nonzero = np.flatnonzero(np.abs(point[columns]) > tolerance)
            if len(nonzero) and nonzero[-1] - nonzero[0] >= level:
                return False
        terms = self.coefficients * np.repeat(point, np.diff(self.column_starts))
        activity, size = (
            np.bincount(self.rows, each, self.n_constraints).astype(np.float64)
            for each in (terms, np.abs(terms))
        )
        for row, products in self.row_products.items():
            values = _values(products, point)
            activity[row] += sum(values)
            size[row] += sum(map(abs, values))
        slack = tolerance * np.maximum(1, size)
        return bool(((activity >= self.row_lower - slack) & (activity <= self.row_upper + slack)).all())


def _values(products: Sequence[Product], point: Vector) -> list[float]:
    return [factor * point[i] * point[j] for factor, i, j in products]
