"""Valid inequalities from the hulls of sets of positives: cliques, and the order of the boxes.

The hull is the smallest box around the positives. Any box that holds them covers the negatives in their hull.

Without them the LP relaxation spreads each positive over the boxes, and its bound is 0. They are valid under
any objective and any further constraint.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
from numpy.typing import NDArray

from boxopt.features import Flags
from boxopt.formulations.contract import Model
from boxopt.search.grid import MISSING, Grid

# The work allowed for comparing one positive with all of the candidates.
_MAX_BIT_OPERATIONS = 100_000_000
_WEIGHT_STEPS = 1024
_MAX_REFERENCES = 32
# An operation on a bitset costs about as much, apart from its length, as one on this many bits.
_OVERHEAD_BITS = 30_000
MAX_ANCHORS = 8
_MAX_CANDIDATES = 256
# A solver may take a smaller coefficient for 0, which would make the inequality false.
_MIN_SHARE = 1e-5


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
        self._operation_cost = n_faces * self._n_negatives + _OVERHEAD_BITS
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
        planes = (to_bitset(counts >> digit & 1 == 1) for digit in range(_WEIGHT_STEPS.bit_length() * 2))
        self._bit_planes = [(digit, plane) for digit, plane in enumerate(planes) if plane]

    def _of_positive(self, positive: int) -> int:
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

    def by_distance(self, max_size: int) -> dict[int, int]:
        """The hulls of evenly spaced positives, by summed distance to some others, so outliers are last."""
        n_positives, size = self.grid.n_positives, min(max_size, _MAX_BIT_OPERATIONS // self._operation_cost)
        own = {p: self._of_positive(p) for p in range(0, n_positives, math.ceil(n_positives / max(1, size)))}
        references = list(own.values())[:: math.ceil(len(own) / _MAX_REFERENCES)]
        order = sorted(own, key=lambda p: sum(self.distance(own[p], other) for other in references))
        return {p: own[p] for p in order}


def to_bitset(flags: Flags) -> int:
    return int.from_bytes(np.packbits(flags, axis=None, bitorder="little").tobytes(), "little")


def members(bits: int) -> NDArray[np.intp]:
    """The positions of the bits that are set."""
    as_bytes = np.frombuffer(bits.to_bytes((bits.bit_length() + 7) // 8, "little"), dtype=np.uint8)
    return np.flatnonzero(np.unpackbits(as_bytes, bitorder="little"))


class Clique(NamedTuple):
    """The errors on these examples cost at least `cost`. Each error counts for its share of that."""

    cost: float
    shares: dict[int, float]


def add_cliques(m: Model, hulls: Hulls) -> None:
    """Add an inequality for each clique, and rewrite `errors` in terms of them.

    In the hull of any two of a clique's positives p, the shares of its negatives n add up to 1 or more. So::

        clique_has_error    clique_errors[q] = Σ_p (1 − covered[p]) + Σ_n share[n]·covered[n] ≥ 1

    No example is in two cliques, and the loss counts their errors through these variables. Their lower
    bounds then bound the loss before the first relaxation is solved.
    """
    # A kept rule may catch a positive that no box of the model holds.
    packing = [] if hulls.grid.problem.requirements.keep else list(_greedy_packing(hulls, len(m.boxes) + 1))
    m.cliques = pyo.Set(initialize=range(len(packing)), dimen=1)
    shares = {i: share for each in packing for i, share in each.shares.items()}
    m.clique_examples = pyo.Set(m.cliques, initialize=lambda _, q: list(packing[q].shares))
    m.clique_cost = pyo.Param(m.cliques, initialize=lambda _, q: packing[q].cost)
    m.clique_share = pyo.Param(m.examples, initialize=shares)
    rest = hulls.costs.copy()
    for clique in packing:
        rest[list(clique.shares)] -= clique.cost
    m.cost_beyond_cliques = pyo.Param(m.examples, initialize=dict(enumerate(rest.clip(0).tolist())))
    m.clique_errors = pyo.Var(m.cliques, bounds=lambda m, q: (1, len(m.clique_examples[q])))

    @m.Constraint(m.cliques)
    def clique_has_error(m: Model, q: int) -> Any:
        return m.clique_errors[q] == _counted_errors(m, q)

    m.errors.expr = sum(m.clique_cost[q] * m.clique_errors[q] for q in m.cliques) + sum(
        cost * _error(m, i) for i, cost in m.cost_beyond_cliques.items() if cost
    )


def encode_cliques(m: Model) -> None:
    """Set `clique_errors` from `covered`, which must be set already."""
    for q in m.cliques:
        m.clique_errors[q].set_value(pyo.value(_counted_errors(m, q)), skip_validation=True)


def _error(m: Model, i: int) -> Any:
    return 1 - m.covered[i] if i in m.positives else m.covered[i]


def _counted_errors(m: Model, q: int) -> Any:
    return sum(m.clique_share[i] * _error(m, i) for i in m.clique_examples[q])


def _greedy_packing(hulls: Hulls, size: int) -> Iterator[Clique]:
    """Disjoint cliques, each a farthest-first traversal from the most outlying positive left."""
    candidates = hulls.by_distance(_MAX_CANDIDATES)
    unused_negatives = hulls.all_negatives
    while len(candidates) >= size:
        chosen = dict([candidates.popitem()])
        nearest = dict.fromkeys(candidates, np.inf)
        while len(chosen) < size:
            newest = next(reversed(chosen.values()))
            for p in nearest:
                between = hulls.negatives_in(newest | candidates[p]) & unused_negatives
                nearest[p] = min(nearest[p], hulls.cost(between))
            farthest = max(nearest, key=nearest.__getitem__)
            if not nearest.pop(farthest):
                break
            chosen[farthest] = candidates[farthest]
        else:
            if clique := _make_clique(hulls, chosen, unused_negatives):
                yield clique
                for i in clique.shares:
                    if i < hulls.grid.n_positives:
                        candidates.pop(i, None)
                    else:
                        unused_negatives ^= 1 << (i - hulls.grid.n_positives)


def _make_clique(hulls: Hulls, chosen: dict[int, int], unused_negatives: int) -> Clique | None:
    """The clique of these positives, each with its hull, or None if its cost is 0.

    Its cost is that of the cheapest error: missing a positive, or covering one pair's hull. From each hull it
    takes just enough negatives, the witnesses, to reach that cost, and prefers those that are in many hulls.
    """
    costs, positives = hulls.costs, list(chosen)
    pairs = (hulls.negatives_in(one | other) for one, other in combinations(chosen.values(), 2))
    inside = [hulls.grid.n_positives + members(negatives & unused_negatives) for negatives in pairs]
    inside = [each[costs[each] >= _MIN_SHARE * min(costs[each].sum(), *costs[positives])] for each in inside]
    cost = float(min(*costs[positives], *(costs[each].sum() for each in inside)))
    if not cost:
        return None
    n_hulls = np.bincount(np.concatenate(inside))
    is_witness = np.zeros(len(n_hulls), dtype=bool)
    for each in inside:
        each = each[np.lexsort((-n_hulls[each], ~is_witness[each]))]
        is_witness[each[: np.searchsorted(costs[each].cumsum(), cost) + 1]] = True
    examples = [*positives, *np.flatnonzero(is_witness).tolist()]
    return Clique(cost, {i: min(1.0, float(costs[i]) / cost) for i in examples})


def add_box_order(m: Model, hulls: Hulls) -> None:
    """Each positive is assigned to one box at most, and the boxes are in the order of their first anchors."""
    m.anchors = pyo.Set(initialize=_anchors(hulls))

    @m.Constraint(m.positives)
    def one_box_for_each_positive(m: Model, i: int) -> Any:
        return sum(m.inside[k, i] for k in m.boxes) <= 1

    @m.Constraint(m.boxes, m.anchors)
    def boxes_in_order(m: Model, k: int, a: int) -> Any:
        earlier = (b for b in m.anchors if m.anchors.ord(b) < m.anchors.ord(a))
        return m.inside[k, a] <= sum(m.inside[k - 1, b] for b in earlier) if k else pyo.Constraint.Skip


def box_order(m: Model, holds: Flags) -> list[int]:
    """An order of the boxes that satisfies `boxes_in_order` if each positive goes to its first box."""
    order: list[int] = []
    for anchor in m.anchors:
        if holds[:, anchor].any() and not holds[order, anchor].any():
            order.append(int(holds[:, anchor].argmax()))
    return order + [k for k in m.boxes if k not in order]


def _anchors(hulls: Hulls) -> list[int]:
    """A farthest-first traversal of the positives, from the most outlying one."""
    others = hulls.by_distance(hulls.grid.n_positives)
    distances: dict[int, list[float]] = {positive: [] for positive in others}
    anchors = [list(others)[-1]]
    while len(anchors) < min(MAX_ANCHORS, len(distances)):
        newest = others.pop(anchors[-1])
        for positive, hull in others.items():
            distances[positive].append(hulls.distance(newest, hull))
        anchors.append(max(others, key=lambda positive: (min(distances[positive]), sum(distances[positive]))))
    return anchors
