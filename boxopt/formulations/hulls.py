"""The negatives that any box must cover if it holds some set of positives, as bitsets."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from boxopt.features import Flags
from boxopt.geometry.grid import MISSING, Grid

_WEIGHT_STEPS = 1024
_MAX_PROBES = 32
# An operation on a bitset costs about as much, apart from its length, as one on this many bits.
_OVERHEAD_BITS = 30_000


class Hulls:
    """A hull is one integer with a run of bits for each face, set for the negatives that pass that face.

    So the hull of several positives is the union of their own, and 0 is the hull of none.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._negatives = grid.codes[:, grid.n_positives :]
        self._run = self._negatives.shape[1]
        self.all_negatives = (1 << self._run) - 1
        # Each fold lays the upper half of the faces on the lower; an odd middle face is in both.
        self._folds = []
        n_faces = 2 * grid.n_features
        self.step_cost = n_faces * self._run + _OVERHEAD_BITS
        while n_faces > 1:
            self._folds.append(n_faces // 2 * self._run)
            n_faces -= n_faces // 2

        # What an error on each example adds to the loss.
        self.costs = grid.weights.copy()
        self.costs[grid.n_positives :] *= grid.problem.negative_weight
        weights = grid.weights[grid.n_positives :]
        unit = weights.min() if self._run else 1.0
        if (weights % unit).any() or (weights > unit * _WEIGHT_STEPS**2).any():
            unit = weights.max() / _WEIGHT_STEPS
        counts = np.floor(weights / unit).astype(np.int64)
        self._unit_cost = float(unit * grid.problem.negative_weight)
        planes = (
            (digit, as_bits(counts >> digit & 1 == 1)) for digit in range(_WEIGHT_STEPS.bit_length() * 2)
        )
        self._planes = [(digit, plane) for digit, plane in planes if plane]

    def of(self, positive: int) -> int:
        """A box that holds a missing value has no condition on its feature, so all negatives pass there."""
        cell, others = self.grid.codes[:, [positive]], self._negatives
        passes = np.stack([others >= cell, others <= cell]) & (others != MISSING)
        passes &= (others == cell) | ~self.grid.is_category[:, None]
        return as_bits(passes | (cell == MISSING))

    def negatives_in(self, hull: int) -> int:
        for shift in self._folds:
            hull &= hull >> shift
        return hull

    def cost(self, negatives: int) -> float:
        """What covering them adds to the loss. Uneven weights are rounded down."""
        count = 0
        for digit, plane in self._planes:
            count += (negatives & plane).bit_count() << digit
        return self._unit_cost * count

    def distance(self, one: int, other: int) -> float:
        """The cost of the negatives in the union of two hulls."""
        return self.cost(self.negatives_in(one | other))

    def outlying_last(self, positives: list[int]) -> dict[int, int]:
        """Each positive's hull, in the order of its summed distance to some of the others."""
        own = {positive: self.of(positive) for positive in positives}
        probes = list(own.values())[:: -(-len(own) // _MAX_PROBES)]
        return dict(sorted(own.items(), key=lambda item: sum(self.distance(item[1], to) for to in probes)))

    def sample(self, most: int) -> list[int]:
        """At most so many positives, evenly spaced."""
        n_positives = self.grid.n_positives
        return list(range(0, n_positives, -(-n_positives // max(1, most))))


def as_bits(flags: Flags) -> int:
    return int.from_bytes(np.packbits(flags, axis=None, bitorder="little").tobytes(), "little")


def members(bits: int) -> NDArray[np.intp]:
    as_bytes = np.frombuffer(bits.to_bytes((bits.bit_length() + 7) // 8, "little"), dtype=np.uint8)
    return np.flatnonzero(np.unpackbits(as_bytes, bitorder="little"))
