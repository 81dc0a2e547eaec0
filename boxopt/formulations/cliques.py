"""Clique inequalities: of any K + 1 positives, K boxes miss one or put two in the same box.

Without them the LP relaxation spreads each positive over the boxes, and its bound is 0. They are valid under
any objective and any further constraint.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo

from boxopt.formulations.base import Model
from boxopt.formulations.hulls import MAX_BIT_OPERATIONS, Hulls, members

_MAX_CANDIDATES = 256
# A solver may take a smaller coefficient for 0, which would make the inequality false.
_MIN_SHARE = 1e-5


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
    grid = hulls.grid
    # A kept rule may catch a positive that no box of the model holds.
    m.packing = packing = (
        () if grid.problem.requirements.keep else tuple(_greedy_packing(hulls, len(m.boxes) + 1))
    )
    m.cliques = pyo.RangeSet(0, len(packing) - 1)
    m.clique_errors = pyo.Var(m.cliques, bounds=lambda m, q: (1, len(packing[q].shares)))

    @m.Constraint(m.cliques)
    def clique_has_error(m: Model, q: int) -> Any:
        return m.clique_errors[q] == _counted_errors(m, packing[q])

    uncounted = hulls.costs.copy()
    for clique in packing:
        for i in clique.shares:
            uncounted[i] = max(0.0, uncounted[i] - clique.cost)
    m.errors.expr = sum(clique.cost * m.clique_errors[q] for q, clique in enumerate(packing)) + sum(
        cost * _error(m, i)
        for i, cost in zip(range(grid.n_examples), uncounted.tolist(), strict=True)
        if cost
    )


def encode_cliques(m: Model) -> None:
    """Set `clique_errors` from `covered`, which must be set already."""
    for q, clique in enumerate(m.packing):
        m.clique_errors[q].set_value(pyo.value(_counted_errors(m, clique)), skip_validation=True)


def _error(m: Model, i: int) -> Any:
    return 1 - m.covered[i] if i in m.positives else m.covered[i]


def _counted_errors(m: Model, clique: Clique) -> Any:
    return sum(share * _error(m, i) for i, share in clique.shares.items())


def _greedy_packing(hulls: Hulls, size: int) -> Iterator[Clique]:
    """Disjoint cliques, each a farthest-first traversal from the most outlying positive left."""
    max_candidates = min(_MAX_CANDIDATES, MAX_BIT_OPERATIONS // hulls.operation_cost)
    candidates = hulls.sorted_by_distance(hulls.sample(max_candidates))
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
            pairs = [
                hulls.negatives_in(one | other) & unused_negatives
                for one, other in combinations(chosen.values(), 2)
            ]
            if clique := _make_clique(hulls, list(chosen), pairs):
                yield clique
                for i in clique.shares:
                    if i < hulls.grid.n_positives:
                        candidates.pop(i, None)
                    else:
                        unused_negatives ^= 1 << (i - hulls.grid.n_positives)


def _make_clique(hulls: Hulls, positives: list[int], pairs: list[int]) -> Clique | None:
    """The clique of these positives, or None if its cost is 0. `pairs` has the negatives of each hull.

    Its cost is that of the cheapest error: missing a positive, or covering one pair's hull. From each hull it
    takes just enough negatives, the witnesses, to reach that cost, and prefers those that are in many hulls.
    """
    costs = hulls.costs
    inside = [hulls.grid.n_positives + members(negatives) for negatives in pairs]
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
