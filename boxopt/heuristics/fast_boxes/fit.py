"""Fast Boxes (Goh and Rudin, 2014): cluster the positives, then place each box's faces in closed form."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from boxopt.boxes import Boxes
from boxopt.errors import InputError, checked_count
from boxopt.geometry.finishing import finish
from boxopt.heuristics.fast_boxes.candidates import complete_box
from boxopt.heuristics.fast_boxes.clusters import fit_clusters
from boxopt.heuristics.fast_boxes.faces import compute_face_sums, place_faces
from boxopt.heuristics.fast_boxes.refining import refine
from boxopt.heuristics.fast_boxes.rows import Rows
from boxopt.heuristics.fast_boxes.tuning import N_FOLDS, Settings, tune
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline, OutOfTimeError

MAX_AUTO_BOXES = 5
_TUNING_SHARE = 0.7


@dataclass(frozen=True)
class FastFit:
    """The finished boxes and the settings that gave them. There may be fewer boxes than `n_boxes`."""

    boxes: Boxes
    n_boxes: int
    beta: float
    expand: bool


def fit_fast_boxes(
    problem: Problem,
    n_boxes: int | Literal["auto"] = "auto",
    *,
    beta: float | Literal["auto"] = "auto",
    expand: bool | Literal["auto"] = "auto",
    seed: int = 0,
    deadline: Deadline | None = None,
    n_folds: int = N_FOLDS,
) -> FastFit:
    """Fit Fast Boxes, choosing whatever is "auto" by cross-validation.

    Of the problem's requirements it honours only the one-sided features. It always returns a model: past
    the deadline it stops tuning and fits on a sample of the rows.
    """
    sizes = (
        list(range(1, MAX_AUTO_BOXES + 1))
        if _is_auto(n_boxes)
        else [checked_count('the number of boxes, if not "auto",', n_boxes, minimum=1)]
    )
    if not (_is_auto(beta) or (isinstance(beta, Real) and math.isfinite(beta))):
        raise InputError(f'beta must be a finite number or "auto", not {beta!r}')
    fixed_beta = None if _is_auto(beta) else float(beta)
    if not (_is_auto(expand) or isinstance(expand, bool | np.bool_)):
        raise InputError(f'expand must be True, False or "auto", not {expand!r}')
    fixed_expand = None if _is_auto(expand) else bool(expand)
    seed = checked_count("the seed", seed)
    deadline = deadline or Deadline.after(None)

    rows = Rows.of(problem)
    sample = rows.sample(seed)
    tuning_deadline = deadline.share(_TUNING_SHARE)
    settings = tune(problem, sample, sizes, fixed_beta, fixed_expand, seed, tuning_deadline, n_folds)
    try:
        boxes = _fit_boxes(problem, rows, sample, settings, seed, deadline)
    except OutOfTimeError:
        boxes = _fit_boxes(problem, sample, sample, settings, seed, Deadline.after(None))
    boxes = finish(problem, refine(problem, boxes, deadline), keep_shape=True)
    return FastFit(_without_unprofitable_boxes(problem, boxes), *settings)


def _fit_boxes(
    problem: Problem, rows: Rows, sample: Rows, settings: Settings, seed: int, deadline: Deadline
) -> Boxes:
    """The unfinished boxes for one setting. Raises `OutOfTimeError`."""
    deadline.check()
    assign = fit_clusters(sample, settings.n_boxes, seed)
    sums = compute_face_sums(rows, assign(rows), deadline)
    betas, expands = np.array([settings.beta]), np.array([settings.expand])
    faces = place_faces(rows, sums, problem.negative_weight, betas, expands, problem.requirements)
    cluster = assign(sample)
    candidates = [complete_box(problem, sample, cluster == k, faces[:, k]) for k in range(faces.shape[1])]
    boxes = [candidate.conditions(problem, rows) for candidate in candidates]
    return problem.make_boxes(box for box in boxes if box is not None)


def _without_unprofitable_boxes(problem: Problem, boxes: Boxes) -> Boxes:
    """Drop, worst first, each box that adds more to the loss than it saves."""
    inside = problem.contains(boxes)
    gains = problem.weights * np.where(problem.y, 1, -problem.negative_weight)
    costs = [
        problem.box_cost + problem.condition_cost * sum(part.n_conditions for part in box) for box in boxes
    ]
    kept = list(range(boxes.n_boxes))
    while kept:
        covered_once = inside[kept].sum(axis=0) == 1
        profit, worst = min((gains[inside[k] & covered_once].sum() - costs[k], k) for k in kept)
        if profit >= -problem.tolerance:
            break
        kept.remove(worst)
    fewer = boxes.with_boxes(boxes.boxes[k] for k in kept)
    breaks_more = set(problem.broken_requirements(fewer)) - set(problem.broken_requirements(boxes))
    return boxes if breaks_more else fewer


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"
