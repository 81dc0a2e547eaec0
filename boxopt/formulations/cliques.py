"""Inequalities from K + 1 positives: K boxes miss one of them, or put two of them in one box.

Without them the relaxation spreads each positive over the boxes and finds no error at all. They use neither
costs nor requirements, so they hold under any objective and any further constraint.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo

from boxopt.formulations.frame import Model
from boxopt.formulations.hulls import Hulls, members

_MAX_CANDIDATES = 256
_MAX_CANDIDATE_BITS = 100_000_000
# A solver may take a smaller coefficient for 0, which would make the inequality false.
_MIN_SHARE = 1e-5


class Clique(NamedTuple):
    """The errors on these examples cost at least `cost`. Each error counts for its share of that."""

    cost: float
    shares: dict[int, float]


def add_cliques(m: Model, hulls: Hulls) -> None:
    """In the hull of any two of a clique's positives, the shares of its negatives add up to 1 or more. So::

        clique_errors[q] = Σ_p (1 − covered[p]) + Σ_n share[n]·covered[n] ≥ 1

    No example is in two cliques, and the loss counts their errors through these variables. Their lower
    limits then give a bound before the first relaxation is solved.
    """
    grid = hulls.grid
    m.packing = packing = tuple(_packing(hulls, len(m.boxes) + 1))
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
    """Needs `covered`."""
    for q, clique in enumerate(m.packing):
        m.clique_errors[q].set_value(pyo.value(_counted_errors(m, clique)), skip_validation=True)


def _error(m: Model, i: int) -> Any:
    return 1 - m.covered[i] if i in m.positives else m.covered[i]


def _counted_errors(m: Model, clique: Clique) -> Any:
    return sum(share * _error(m, i) for i, share in clique.shares.items())


def _packing(hulls: Hulls, size: int) -> Iterator[Clique]:
    """Greedily: the most outlying positive left, and then each time the one farthest from those before."""
    most = min(_MAX_CANDIDATES, _MAX_CANDIDATE_BITS // hulls.step_cost)
    candidates = hulls.outlying_last(hulls.sample(most))
    free = hulls.all_negatives
    while len(candidates) >= size:
        chosen = dict([candidates.popitem()])
        nearest = dict.fromkeys(candidates, np.inf)
        while len(chosen) < size:
            newest = next(reversed(chosen.values()))
            for p in nearest:
                between = hulls.negatives_in(newest | candidates[p]) & free
                nearest[p] = min(nearest[p], hulls.cost(between))
            farthest = max(nearest, key=nearest.__getitem__)
            if not nearest.pop(farthest):
                break
            chosen[farthest] = candidates[farthest]
        else:
            pairs = [
                hulls.negatives_in(one | other) & free for one, other in combinations(chosen.values(), 2)
            ]
            if clique := _clique(hulls, list(chosen), pairs):
                yield clique
                for i in clique.shares:
                    if i < hulls.grid.n_positives:
                        candidates.pop(i, None)
                    else:
                        free ^= 1 << (i - hulls.grid.n_positives)


def _clique(hulls: Hulls, positives: list[int], pairs: list[int]) -> Clique | None:
    """As few witnesses as make each pair as dear as the cheapest way out. Those in many hulls come first."""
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
