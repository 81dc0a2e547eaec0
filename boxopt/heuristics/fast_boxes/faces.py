"""Place each face of each cluster's box in closed form.

Faces are held in arrays whose last three axes are (cluster, side, numeric feature); the lower side is first.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from boxopt.features import Flags, Floats
from boxopt.heuristics.fast_boxes.rows import Positions, Rows
from boxopt.requirements import Requirements
from boxopt.runtime.deadline import Deadline

_OUTWARD = np.array([[-1.0], [1.0]])
# An expanded face stops this share of its way short of the next negative.
_SHORTFALL = 0.01
# A value this close to the middle of a box, in scaled units, is on it however the division rounded.
_ON_THE_MIDDLE = 1e-6


@dataclass(frozen=True)
class Pulls:
    """Each cluster's enclosing box, and the sums A (`own`) and B (`other`) that pull on its faces.

    None depends on the negative weight or on β. `hull` is infinite where a cluster has no known value.
    """

    hull: Floats
    own: Floats
    other: Floats


def face_shift(own: Floats, other: Floats, negative_weight: float, beta: Floats | float) -> Floats:
    """The δ that minimises ``A·exp(−δ) + c·B·exp(δ) − β·δ``; infinite where B is 0."""
    against = negative_weight * other
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        root = np.hypot(beta, 2 * np.sqrt(own) * np.sqrt(against))
        # The two forms are equal; each avoids cancellation for its sign of β.
        growth = np.where(beta < 0, 2 * own / (root - beta), (beta + root) / (2 * against))
        return np.where(against > 0, np.log(growth), np.inf)


def measure_pulls(rows: Rows, cluster: Positions, deadline: Deadline) -> Pulls:
    """Divide the space among the faces and sum each face's rows. Raises `OutOfTimeError`."""
    hull = _hulls(rows, cluster)
    own, other = np.zeros((2, *hull.shape))
    for block, values in rows.blocks(rows.present):
        deadline.check()
        weights, members = rows.weights[block], cluster[block]
        for k, faces in enumerate(hull):
            is_own = members == k
            with np.errstate(over="ignore"):
                beyond, inside = _pull_from_beyond(rows, values, faces, np.where(is_own, 0, weights))
                other[k] += beyond + _pull_from_inside(rows, values, faces, weights, inside & ~is_own, 1)
                own[k] += _pull_from_inside(rows, values, faces, weights, is_own, -1)
    return Pulls(hull, own, other)


def place_faces(
    rows: Rows,
    pulls: Pulls,
    negative_weight: float,
    betas: Floats,
    expands: Flags,
    requirements: Requirements,
) -> Floats:
    """The faces for each pair of β and expansion, along a new first axis. An open face is infinite."""
    scale = rows.scale
    shift = face_shift(pulls.own, pulls.other, negative_weight, betas[:, None, None, None])
    shift[expands] = np.maximum(shift[expands], 0)
    with np.errstate(over="ignore"):
        faces = pulls.hull + _OUTWARD * shift * scale.unit.T
    if expands.any():
        faces[expands] = _pushed_to_negatives(rows, faces[expands])
    banned = [
        np.isin(scale.features, list(named)) for named in (requirements.only_below, requirements.only_above)
    ]
    keeps_nothing_out = _OUTWARD * faces >= np.vstack([-scale.low.T, scale.high.T])
    return np.where(keeps_nothing_out | banned, _OUTWARD * np.inf, faces)


def _hulls(rows: Rows, cluster: Positions) -> Floats:
    hull = np.full((cluster.max() + 1, 2, len(rows.scale.features)), np.nan)
    for k, (lower, upper) in enumerate(hull):
        for _, values in rows.blocks(np.flatnonzero(cluster == k)):
            np.fmin(lower, np.fmin.reduce(values, axis=1), out=lower)
            np.fmax(upper, np.fmax.reduce(values, axis=1), out=upper)
    return np.where(np.isnan(hull), _OUTWARD * np.inf, hull)


def _pull_from_beyond(rows: Rows, values: Floats, faces: Floats, weights: Floats) -> tuple[Floats, Flags]:
    """Sum exp(−s − D) over the rows beyond each face, and say which rows are beyond none.

    For such a row s + D is its whole distance from the box, so one exponential serves all its faces.
    A missing value lies beyond no face and adds no distance.
    """
    lower, upper = faces[:, :, None]
    below, above = values < lower, values > upper
    gaps = np.maximum(values, lower)
    np.minimum(gaps, upper, out=gaps)
    np.abs(np.subtract(gaps, values, out=gaps), out=gaps)
    if rows.scale.has_missing:
        np.fmax(gaps, 0, out=gaps)
    distance = (1 / rows.scale.unit[:, 0]) @ gaps
    pull = weights * np.exp(-distance)
    return np.array([below @ pull, above @ pull]), distance == 0


def _pull_from_inside(
    rows: Rows, values: Floats, faces: Floats, weights: Floats, chosen: Flags, sign: int
) -> Floats:
    """Sum exp(sign·depth) over the chosen rows in each face's half of the box."""
    if not chosen.any():
        return np.zeros(faces.shape)
    with np.errstate(invalid="ignore"):
        depth = (faces[:, :, None] - values[:, chosen]) * (_OUTWARD[:, :, None] / rows.scale.unit)
    is_nearer = (depth <= depth[::-1] + _ON_THE_MIDDLE) & (depth < np.inf)
    return np.where(is_nearer, np.exp(sign * depth), 0) @ weights[chosen]


def _pushed_to_negatives(rows: Rows, faces: Floats) -> Floats:
    """Move each face out to just short of the next value that a negative has on its feature."""
    lower, upper = faces[..., 0, :], faces[..., 1, :]
    stops = np.broadcast_to(_OUTWARD * np.inf, faces.shape).copy()
    below, above = stops[..., 0, :], stops[..., 1, :]
    for _, values in rows.blocks(rows.negatives):
        # The two infinities answer for faces that have no negative beyond them.
        values = np.pad(np.fmin(values, np.inf), ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        values.sort(axis=1)
        for j, column in enumerate(values):
            np.maximum(below[..., j], column[column[1:].searchsorted(lower[..., j])], out=below[..., j])
            np.minimum(
                above[..., j], column[column[:-1].searchsorted(upper[..., j], "right")], out=above[..., j]
            )
    with np.errstate(invalid="ignore"):
        pushed = stops + (_SHORTFALL * faces - _SHORTFALL * stops)
    pushed = np.where(pushed == stops, np.nextafter(stops, faces), pushed)
    return np.where(np.isfinite(stops), pushed, stops)
