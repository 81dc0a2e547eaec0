"""A number below which the errors, FN + c·FP, of no K boxes can fall, found by a short search.

Costs and requirements are ignored, and so the floor holds under any objective and any further constraint.
The work is counted in steps, not seconds, so the same problem always gives the same model.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

import pyomo.environ as pyo

from boxopt.formulations.frame import Model
from boxopt.formulations.hulls import Hulls

_WORK = 8_000_000_000  # in bits handled; under a second
# With few positives the search has a fair chance to finish, and is given longer.
_FEW_POSITIVES = 64
_WORK_FOR_FEW = 8 * _WORK
_MOST_POSITIVES = 256
_GROUP_SIZE = 20
_LEAST_STEPS_PER_GROUP = 1_000
_MOST_BITS_HELD = 400_000_000
_MOST_PACKED = 12
_ROUNDING = 1e-13
_HELD = -1


def add_error_floor(m: Model, hulls: Hulls, effort: float) -> None:
    """FN + c·FP ≥ floor. With several boxes the relaxation alone spreads each row over them and finds 0."""
    problem = hulls.grid.problem
    floor, is_finished = _error_floor(hulls, len(m.boxes), effort)
    floor -= _ROUNDING * problem.total_positive
    if floor <= 0:
        return
    # Counting in average rows keeps a solver's absolute tolerance from swallowing small weights.
    unit = float(problem.weights[problem.weights > 0].mean())
    errors = m.errors.expr / unit
    if is_finished:
        m.error_floor = pyo.Constraint(expr=errors >= floor / unit)
        return
    # The first relaxation of so hard a problem may outlast the time limit. A variable's limit shows at once.
    m.error_rows = pyo.Var(bounds=(floor / unit, 2 * problem.perfect_objective / unit))
    m.error_floor = pyo.Constraint(expr=m.error_rows == errors)
    m.counted_error_rows = pyo.Expression(expr=errors)
    m.errors.expr = unit * m.error_rows


def encode_error_floor(m: Model) -> None:
    if hasattr(m, "error_rows"):
        m.error_rows.set_value(pyo.value(m.counted_error_rows), skip_validation=True)


def _error_floor(hulls: Hulls, n_boxes: int, effort: float) -> tuple[float, bool]:
    """The better of two bounds: from the positives together, and summed over small groups of them.

    Each group is charged only its share of each negative, so the groups' errors add up to the whole.
    The flag says that the search finished on all the positives together.
    """
    n_positives = hulls.grid.n_positives
    steps = int(effort * _WORK / hulls.step_cost)
    first_steps = int(effort * _WORK_FOR_FEW / hulls.step_cost) if n_positives <= _FEW_POSITIVES else steps
    positives = hulls.sample(min(_MOST_POSITIVES, _MOST_BITS_HELD // hulls.step_cost))
    together, is_finished = _Search(hulls, positives, n_boxes, share=1.0).bound(first_steps)
    is_finished &= len(positives) == n_positives
    n_groups = n_positives // _GROUP_SIZE
    if is_finished or n_groups < 2:
        return together, is_finished
    searched = min(n_groups, steps // _LEAST_STEPS_PER_GROUP)
    groups = [list(range(first, n_positives, n_groups)) for first in range(searched)]
    in_groups = sum(
        _Search(hulls, group, n_boxes, share=1 / searched).bound(steps // searched)[0] for group in groups
    )
    return max(together, in_groups), False


class _Node(NamedTuple):
    """Some positives placed in boxes or given up."""

    boxes: tuple[frozenset[int], ...]
    undecided: tuple[int, ...]
    missed: float


class _Growth(dict[int, int]):
    """For each further positive, the negatives in a box's hull once it takes that one in, or `_HELD`."""

    def __init__(self, hulls: Hulls, own: list[int], box: frozenset[int]) -> None:
        self._hulls, self._own, self._hull = hulls, own, 0
        for p in box:
            self._hull |= own[p]
        self.negatives = hulls.negatives_in(self._hull)

    def __missing__(self, p: int) -> int:
        hull = self._hull | self._own[p]
        self[p] = _HELD if hull == self._hull else self._hulls.negatives_in(hull)
        return self[p]


class _Search:
    """Best-first branching on where each positive goes. The least open bound is valid whenever it stops."""

    def __init__(self, hulls: Hulls, positives: list[int], n_boxes: int, share: float) -> None:
        self._hulls, self._n_boxes, self._share = hulls, n_boxes, share
        ranked = hulls.outlying_last(positives)
        own = list(ranked.values())
        self._weights = hulls.grid.weights[list(ranked)].tolist()
        self._steps = 0
        bits_per_box = hulls.step_cost + len(positives) * hulls.grid.n_examples
        self._grown = lru_cache(_MOST_BITS_HELD // bits_per_box)(partial(_Growth, hulls, own))

    def bound(self, most_steps: int) -> tuple[float, bool]:
        """The bound, and whether the search finished."""
        newest_first = count(0, -1)
        heap = [(0.0, 0, _Node((), tuple(range(len(self._weights))), 0.0))]
        while heap[0][2].undecided and self._steps < most_steps:
            inherited, _, node = heappop(heap)
            for bound, child in self._children(node):
                heappush(heap, (max(inherited, bound), next(newest_first) - 1, child))
        return heap[0][0], not heap[0][2].undecided

    def _children(self, node: _Node) -> Iterator[tuple[float, _Node]]:
        """Branch on the positive that is dearest to cover, or else most outlying. Each child has a bound."""
        cost, share = self._hulls.cost, self._share
        boxes = node.boxes + (frozenset(),) * (len(node.boxes) < self._n_boxes)
        grown = [self._grown(box) for box in boxes]
        covered = 0
        for box_grown in grown:
            covered |= box_grown.negatives
        errors = node.missed + share * cost(covered)
        uncovered = self._hulls.all_negatives ^ covered
        self._steps += len(boxes) * (len(node.undecided) + 1)

        options = []
        for p in node.undecided:
            with_p = [box_grown[p] for box_grown in grown]
            if _HELD not in with_p:
                added = [negatives & uncovered for negatives in with_p]
                prices = [share * cost(negatives) for negatives in added]
                # Square roots favour a positive that is dear in every box over one very dear in a few.
                dearness = min(prices) and sum([min(price, self._weights[p]) ** 0.5 for price in prices])
                options.append((dearness, sum(prices), p, added, prices))
        if not options:
            yield errors, node._replace(undecided=())
            return
        options.sort(reverse=True)
        *_, dearest, added, prices = options[0]
        others = [(p, added) for dear, _, p, added, _ in options[1 : 1 + _MOST_PACKED] if dear]
        undecided = tuple(option[2] for option in options[1:])

        weight = self._weights[dearest]
        yield errors + weight + self._packing(others, 0), _Node(node.boxes, undecided, node.missed + weight)
        for k, box in enumerate(boxes):
            placed = (*node.boxes[:k], box | {dearest}, *node.boxes[k + 1 :])
            yield errors + prices[k] + self._packing(others, added[k]), _Node(placed, undecided, node.missed)

    def _packing(self, options: list[tuple[int, list[int]]], paid: int) -> float:
        """Each positive is missed or adds negatives to some box. No negative is charged to two of them."""
        total = 0.0
        for p, added in options:
            unpaid = [negatives ^ (negatives & paid) for negatives in added]
            if all(unpaid):
                total += min(self._weights[p], self._share * min(map(self._hulls.cost, unpaid)))
                for negatives in unpaid:
                    paid |= negatives
        return total
