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
_EXPANSION_MARGIN = 0.01
# A value this close to the middle of a box, in scaled units, counts as on it, whatever the rounding.
_MIDPOINT_TOLERANCE = 1e-6


@dataclass(frozen=True)
class FaceSums:
    """Each cluster's enclosing box, and for each face the sums A (`own`) and B (`other`) of `face_shift`.

    None depends on the negative weight or on β. `hull` is infinite where a cluster has no known value.
    """

    hull: Floats
    own: Floats
    other: Floats


def face_shift(own: Floats, other: Floats, negative_weight: float, beta: Floats | float) -> Floats:
    """The δ that minimises ``A·exp(−δ) + c·B·exp(δ) − β·δ``; infinite where B is 0."""
    weighted_other = negative_weight * other
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        root = np.hypot(beta, 2 * np.sqrt(own) * np.sqrt(weighted_other))
        # The two forms are equal; each avoids cancellation for its sign of β.
        growth = np.where(beta < 0, 2 * own / (root - beta), (beta + root) / (2 * weighted_other))
        return np.where(weighted_other > 0, np.log(growth), np.inf)


def compute_face_sums(rows: Rows, cluster: Positions, deadline: Deadline) -> FaceSums:
    """Divide the space among the faces and sum each face's rows. Raises `OutOfTimeError`."""
    hull = _hulls(rows, cluster)
    own, other = np.zeros((2, *hull.shape))
    for block, values in rows.blocks(rows.present):
        deadline.check()
        weights, members = rows.weights[block], cluster[block]
        for k, faces in enumerate(hull):
            is_own = members == k
            with np.errstate(over="ignore"):
                beyond, inside = _sum_outside(rows, values, faces, np.where(is_own, 0, weights))
                other[k] += beyond + _sum_inside(rows, values, faces, weights, inside & ~is_own, 1)
                own[k] += _sum_inside(rows, values, faces, weights, is_own, -1)
    return FaceSums(hull, own, other)


def place_faces(
    rows: Rows,
    sums: FaceSums,
    negative_weight: float,
    betas: Floats,
    expands: Flags,
    requirements: Requirements,
) -> Floats:
    """The faces for each pair of β and expansion, along a new first axis. An open face is infinite."""
    scale = rows.scale
    shift = face_shift(sums.own, sums.other, negative_weight, betas[:, None, None, None])
    shift[expands] = np.maximum(shift[expands], 0)
    with np.errstate(over="ignore"):
        faces = sums.hull + _OUTWARD * shift * scale.unit.T
    if expands.any():
        faces[expands] = _expand_to_negatives(rows, faces[expands])
    banned = [
        np.isin(scale.features, list(named)) for named in (requirements.only_below, requirements.only_above)
    ]
    excludes_nothing = _OUTWARD * faces >= np.vstack([-scale.low.T, scale.high.T])
    return np.where(excludes_nothing | banned, _OUTWARD * np.inf, faces)


def _hulls(rows: Rows, cluster: Positions) -> Floats:
    hull = np.full((cluster.max() + 1, 2, len(rows.scale.features)), np.nan)
    for k, (lower, upper) in enumerate(hull):
        for _, values in rows.blocks(np.flatnonzero(cluster == k)):
            np.fmin(lower, np.fmin.reduce(values, axis=1), out=lower)
            np.fmax(upper, np.fmax.reduce(values, axis=1), out=upper)
    return np.where(np.isnan(hull), _OUTWARD * np.inf, hull)


def _sum_outside(rows: Rows, values: Floats, faces: Floats, weights: Floats) -> tuple[Floats, Flags]:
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
    terms = weights * np.exp(-distance)
    return np.array([below @ terms, above @ terms]), distance == 0


def _sum_inside(
    rows: Rows, values: Floats, faces: Floats, weights: Floats, chosen: Flags, sign: int
) -> Floats:
    """Sum exp(sign·depth) over the chosen rows in each face's half of the box."""
    if not chosen.any():
        return np.zeros(faces.shape)
    with np.errstate(invalid="ignore"):
        depth = (faces[:, :, None] - values[:, chosen]) * (_OUTWARD[:, :, None] / rows.scale.unit)
    is_nearer = (depth <= depth[::-1] + _MIDPOINT_TOLERANCE) & (depth < np.inf)
    return np.where(is_nearer, np.exp(sign * depth), 0) @ weights[chosen]


def _expand_to_negatives(rows: Rows, faces: Floats) -> Floats:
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
        expanded = stops + (_EXPANSION_MARGIN * faces - _EXPANSION_MARGIN * stops)
    expanded = np.where(expanded == stops, np.nextafter(stops, faces), expanded)
    return np.where(np.isfinite(stops), expanded, stops)
