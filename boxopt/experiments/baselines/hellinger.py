"""The Hellinger distance tree of Cieslak and Chawla (2008): unpruned, with Laplace-smoothed leaves."""

from __future__ import annotations

from collections import deque

import numpy as np

from boxopt.experiments.baselines.contract import Model, Task, tree_size
from boxopt.features import Flags, Floats

_MIN_SAMPLES_LEAF = 2


def fit(task: Task) -> Model:
    X, positive, negative = task.X, task.weights * task.y, task.weights * ~task.y
    nodes, waiting = list[tuple[int, int, int, float, bool]](), deque([np.arange(len(X))])
    while waiting:
        first_child, rows = len(nodes) + len(waiting), waiting.popleft()
        # The distance ignores the classes' totals, so this is the only place where c can act.
        label = positive[rows].sum() + 1 > task.problem.negative_weight * (negative[rows].sum() + 1)
        if split := best_split(X[rows], positive[rows], negative[rows]):
            nodes.append((first_child, first_child + 1, *split, label))
            is_below = X[rows, split[0]] <= split[1]
            waiting += (rows[is_below], rows[~is_below])
        else:
            nodes.append((-1, -1, -1, 0.0, label))
    left, right, feature, threshold, is_positive = map(np.array, zip(*nodes, strict=True))

    def predict(rows: Floats) -> Flags:
        places = np.zeros(len(rows), dtype=int)
        while len(moving := np.flatnonzero(left[places] >= 0)):
            at = places[moving]
            places[moving] = np.where(rows[moving, feature[at]] <= threshold[at], left[at], right[at])
        return is_positive[places]

    return Model(predict, tree_size(left, right, feature, is_positive))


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
