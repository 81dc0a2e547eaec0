"""The Hellinger distance tree of Cieslak and Chawla (2008): unpruned, with Laplace-smoothed leaves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from boxopt.experiments.baselines.contract import (
    Model,
    Task,
    binary_tree_size,
)
from boxopt.features import Flags, Floats

_MIN_SAMPLES_LEAF = 2


@dataclass
class _Node:
    is_positive: bool
    feature: int = -1
    threshold: float = 0.0
    left: int = -1
    right: int = -1


def fit(task: Task) -> Model:
    nodes = _grow(task.X, task.weights * task.y, task.weights * ~task.y, task.problem.negative_weight)
    columns = zip(*((node.left, node.right, node.feature, node.is_positive) for node in nodes), strict=True)
    return Model(lambda rows: _flag(nodes, rows), binary_tree_size(*columns))


def best_split(X: Floats, positive: Floats, negative: Floats) -> tuple[int, float] | None:
    """The feature and threshold that set the two classes' distributions farthest apart, if any does.

    `positive` and `negative` hold each row's weight in that class.
    """
    if len(X) < 2 * _MIN_SAMPLES_LEAF or not (positive.any() and negative.any()):
        return None
    order = np.argsort(X, axis=0, kind="stable")
    values = np.take_along_axis(X, order, axis=0)
    sums = (np.cumsum(weights[order], axis=0) for weights in (positive, negative))
    p, n = (running[:-1] / running[-1] for running in sums)
    squared = (np.sqrt(p) - np.sqrt(n)) ** 2 + (np.sqrt(1 - p) - np.sqrt(1 - n)) ** 2
    squared[values[:-1] == values[1:]] = 0
    squared[: _MIN_SAMPLES_LEAF - 1] = squared[len(X) - _MIN_SAMPLES_LEAF :] = 0
    rank, feature = np.unravel_index(np.argmax(squared), squared.shape)
    if squared[rank, feature] < 1e-12:
        return None
    below, above = values[rank : rank + 2, feature]
    # Between neighbouring floats the middle can round up to the value above.
    return int(feature), float(min((below + above) / 2, np.nextafter(above, below)))


def _grow(X: Floats, positive: Floats, negative: Floats, negative_weight: float) -> list[_Node]:
    nodes: list[_Node] = []
    pending = {0: np.arange(len(X))}
    while pending:
        members = pending.pop(len(nodes))
        # The distance ignores the classes' totals, so this is the only place where c can act.
        node = _Node(positive[members].sum() + 1 > negative_weight * (negative[members].sum() + 1))
        nodes.append(node)
        if split := best_split(X[members], positive[members], negative[members]):
            node.feature, node.threshold = split
            node.left = len(nodes) + len(pending)
            node.right = node.left + 1
            is_below = X[members, node.feature] <= node.threshold
            pending[node.left], pending[node.right] = members[is_below], members[~is_below]
    return nodes


def _flag(nodes: list[_Node], rows: Floats) -> Flags:
    flagged = np.zeros(len(rows), dtype=bool)
    pending = {0: np.arange(len(rows))}
    for position, node in enumerate(nodes):
        members = pending.pop(position)
        if node.left < 0:
            flagged[members] = node.is_positive
        else:
            is_below = rows[members, node.feature] <= node.threshold
            pending[node.left], pending[node.right] = members[is_below], members[~is_below]
    return flagged
