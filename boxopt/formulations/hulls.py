"""Hulls of sets of positives, as bitsets.

The hull is the smallest box around the positives. Any box that holds them covers the negatives in their hull.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from boxopt.features import Flags
from boxopt.geometry.grid import MISSING, Grid

# The work allowed for comparing one positive with all of the candidates.
MAX_BIT_OPERATIONS = 100_000_000
_WEIGHT_STEPS = 1024
_MAX_REFERENCES = 32
# An operation on a bitset costs about as much, apart from its length, as one on this many bits.
_OVERHEAD_BITS = 30_000


class Hulls:
    """A hull is one integer with a block of bits for each face, set for the negatives that pass that face.

    The hull of several positives is then the bitwise OR of their own hulls, and 0 is the hull of none.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._negatives = grid.codes[:, grid.n_positives :]
        self._n_negatives = self._negatives.shape[1]
        self.all_negatives = (1 << self._n_negatives) - 1
        # `negatives_in` ANDs the upper half of the blocks onto the lower half until one block is left.
        # With an odd number of blocks, the middle one is in both halves.
        self._fold_shifts = []
        n_faces = 2 * grid.n_features
        self.operation_cost = n_faces * self._n_negatives + _OVERHEAD_BITS
        while n_faces > 1:
            self._fold_shifts.append(n_faces // 2 * self._n_negatives)
            n_faces -= n_faces // 2

        # What an error on each example adds to the loss.
        self.costs = grid.weights.copy()
        self.costs[grid.n_positives :] *= grid.problem.negative_weight
        # With weights as whole multiples of a unit, a weighted sum is one popcount for each binary digit.
        weights = grid.weights[grid.n_positives :]
        unit = weights.min() if self._n_negatives else 1.0
        if (weights % unit).any() or (weights > unit * _WEIGHT_STEPS**2).any():
            unit = weights.max() / _WEIGHT_STEPS
        counts = np.floor(weights / unit).astype(np.int64)
        self._unit_cost = float(unit * grid.problem.negative_weight)
        planes = (
            (digit, to_bitset(counts >> digit & 1 == 1)) for digit in range(_WEIGHT_STEPS.bit_length() * 2)
        )
        self._bit_planes = [(digit, plane) for digit, plane in planes if plane]

    def of_positive(self, positive: int) -> int:
        """The hull of one positive."""
        cell, others = self.grid.codes[:, [positive]], self._negatives
        passes = np.stack([others >= cell, others <= cell]) & (others != MISSING)
        passes &= (others == cell) | ~self.grid.is_category[:, None]
        # A box that holds a missing value has no condition on that feature, so every negative passes it.
        return to_bitset(passes | (cell == MISSING))

    def negatives_in(self, hull: int) -> int:
        """The negatives that pass every face of the hull."""
        for shift in self._fold_shifts:
            hull &= hull >> shift
        return hull

    def cost(self, negatives: int) -> float:
        """What covering these negatives adds to the loss. Uneven weights are rounded down."""
        count = 0
        for digit, plane in self._bit_planes:
            count += (negatives & plane).bit_count() << digit
        return self._unit_cost * count

    def distance(self, one: int, other: int) -> float:
        """The cost of the negatives in the union of two hulls."""
        return self.cost(self.negatives_in(one | other))

    def sorted_by_distance(self, positives: list[int]) -> dict[int, int]:
        """Each positive's hull, by its summed distance to a sample of the others. Outliers come last."""
        own = {positive: self.of_positive(positive) for positive in positives}
        references = list(own.values())[:: -(-len(own) // _MAX_REFERENCES)]
        return dict(
            sorted(own.items(), key=lambda item: sum(self.distance(item[1], to) for to in references))
        )

    def sample(self, max_size: int) -> list[int]:
        """At most `max_size` positives, evenly spaced."""
        n_positives = self.grid.n_positives
        return list(range(0, n_positives, -(-n_positives // max(1, max_size))))


def to_bitset(flags: Flags) -> int:
    return int.from_bytes(np.packbits(flags, axis=None, bitorder="little").tobytes(), "little")


def members(bits: int) -> NDArray[np.intp]:
    """The positions of the bits that are set."""
    as_bytes = np.frombuffer(bits.to_bytes((bits.bit_length() + 7) // 8, "little"), dtype=np.uint8)
    return np.flatnonzero(np.unpackbits(as_bytes, bitorder="little"))
