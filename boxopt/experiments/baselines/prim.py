"""PRIM, the patient rule induction method of Friedman and Fisher (1999): peel, paste, and cover.

PRIM leaves the choice of a box along the peeling trajectory to its user. Here the box with the greatest
gain, TP − c·FP, is chosen.
"""

from __future__ import annotations

import math

import numpy as np

from boxopt.experiments.baselines.contract import Model, Task
from boxopt.features import Flags, Floats

# The share of a box's rows that one step peels or pastes.
_PEEL_FRACTION = 0.05
# As for CART. The usual support of 5% would be wider than many a rare class.
_MIN_BOX_ROWS = 7
_MIN_GAIN = 0.01


def fit(task: Task) -> Model:
    boxes = _cover(_mirrored(task.X), np.where(task.y, task.costs, -task.costs))

    def predict(rows: Floats) -> Flags:
        flagged, sides = np.zeros(len(rows), dtype=bool), _mirrored(rows)
        for box in boxes:
            flagged |= _inside(sides, box)
        return flagged

    return Model(predict, (len(boxes), int(np.isfinite(boxes).sum())))


def _mirrored(X: Floats) -> Floats:
    """A line for each feature and one for its negation, so that every face of a box is a lower one."""
    return np.vstack([X.T, -X.T])


def _inside(sides: Floats, box: Floats) -> Flags:
    return np.asarray((sides >= box[:, None]).all(axis=0))


def _cover(sides: Floats, gains: Floats) -> list[Floats]:
    boxes = []
    min_gain = _MIN_GAIN * gains[gains > 0].sum()
    while len(gains) >= _MIN_BOX_ROWS:
        box = _paste(sides, gains, _peel(sides, gains))
        inside = _inside(sides, box)
        if gains[inside].sum() <= min_gain:
            break
        boxes.append(box)
        sides, gains = sides[:, ~inside], gains[~inside]
    return boxes


def _peel(sides: Floats, gains: Floats) -> Floats:
    """Each step takes the slice of lowest mean, and the heaviest of equals.

    Seeking the highest mean among the rows left would let a run of ties take nearly all of them at once.
    """
    box = np.full(len(sides), -np.inf)
    best, best_gain = box.copy(), gains.sum()
    order = np.argsort(sides, axis=1, kind="stable")
    faces, masses = np.arange(len(sides)), np.abs(gains)
    while (n_rows := order.shape[1]) > _MIN_BOX_ROWS and gains[order[0]].min() < 0 < gains[order[0]].max():
        values = np.take_along_axis(sides, order, axis=1)
        # Stop short of a run of equal values, unless that would peel nothing.
        n_peeled = (values < values[:, [math.ceil(_PEEL_FRACTION * n_rows)]]).sum(axis=1)
        n_peeled = np.maximum(n_peeled, (values == values[:, :1]).sum(axis=1))
        gain, mass = (np.cumsum(column[order], axis=1)[faces, n_peeled - 1] for column in (gains, masses))
        is_allowed = n_rows - n_peeled >= _MIN_BOX_ROWS
        if not is_allowed.any():
            break
        face = np.lexsort((-mass, np.where(is_allowed, gain / mass, np.inf)))[0]
        box[face] = _between(*values[face, n_peeled[face] - 1 : n_peeled[face] + 1])
        order = order[(sides[face] >= box[face])[order]].reshape(len(sides), -1)
        if (kept_gain := gains[order[0]].sum()) > best_gain:
            best, best_gain = box.copy(), kept_gain
    return best


def _paste(sides: Floats, gains: Floats, box: Floats) -> Floats:
    """Take back a slice while that gains, and open any face that does no good."""
    while True:
        is_outside = sides < box[:, None]
        n_failed = is_outside.sum(axis=0)
        n_pasted = math.ceil(_PEEL_FRACTION * np.count_nonzero(n_failed == 0))
        moves = []
        for face in np.flatnonzero(np.isfinite(box)):
            alone = is_outside[face] & (n_failed == 1)
            values, beyond = sides[face, alone], gains[alone]
            if beyond.sum() >= 0:
                moves.append((beyond.sum(), face, -np.inf))
            if len(values) > n_pasted:
                pasted = values >= np.sort(values)[-n_pasted]
                if beyond[pasted].sum() > 0 and not pasted.all():
                    place = _between(values[~pasted].max(), values[pasted].min())
                    moves.append((beyond[pasted].sum(), face, place))
        if not moves:
            return box
        _, face, place = max(moves)
        box[face] = place


def _between(excluded: float, included: float) -> float:
    return max((excluded + included) / 2, math.nextafter(excluded, included))
