"""Symmetry breaking: the boxes are ordered by anchors, a few positives that are costly to put in one box."""

from __future__ import annotations

from typing import Any

import pyomo.environ as pyo

from boxopt.features import Flags
from boxopt.formulations.base import Model
from boxopt.formulations.hulls import MAX_BIT_OPERATIONS, Hulls

MAX_ANCHORS = 8


def add_box_order(m: Model, hulls: Hulls) -> None:
    """Each positive is assigned to one box at most, and the boxes are in the order of their first anchors.

    ::

        one_box_for_each_positive   Σ_k inside[k, i] ≤ 1
        boxes_in_order              inside[k, a] ≤ Σ inside[k − 1, b]     over the anchors b before a
    """
    m.anchors = pyo.Set(initialize=_anchors(hulls))

    @m.Constraint(m.positives)
    def one_box_for_each_positive(m: Model, i: int) -> Any:
        return sum(m.inside[k, i] for k in m.boxes) <= 1

    @m.Constraint(list(m.boxes)[1:], m.anchors)
    def boxes_in_order(m: Model, k: int, a: int) -> Any:
        earlier = list(m.anchors)[: m.anchors.ord(a) - 1]
        return m.inside[k, a] <= sum(m.inside[k - 1, b] for b in earlier)


def box_order(m: Model, holds: Flags) -> list[int]:
    """An order of the boxes that satisfies `boxes_in_order` if each positive goes to its first box."""
    order: list[int] = []
    for anchor in m.anchors:
        if holds[:, anchor].any() and not holds[order, anchor].any():
            order.append(int(holds[:, anchor].argmax()))
    return order + [k for k in m.boxes if k not in order]


def _anchors(hulls: Hulls) -> list[int]:
    """A farthest-first traversal of the positives, from the most outlying one."""
    others = hulls.sorted_by_distance(hulls.sample(MAX_BIT_OPERATIONS // hulls.operation_cost))
    distances: dict[int, list[float]] = {positive: [] for positive in others}
    anchors = [list(others)[-1]]
    while len(anchors) < min(MAX_ANCHORS, len(distances)):
        newest = others.pop(anchors[-1])
        for positive, hull in others.items():
            distances[positive].append(hulls.distance(newest, hull))
        anchors.append(max(others, key=lambda positive: (min(distances[positive]), sum(distances[positive]))))
    return anchors
