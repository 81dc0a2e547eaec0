"""Fast Boxes (Goh and Rudin, 2014): cluster the positives, then place each box's faces."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Interval, LevelSet
from boxopt.errors import InputError, checked_count, is_auto
from boxopt.features import Flags, Floats
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.search.columns import MISSING, Columns, Face, Role, Side
from boxopt.search.fast_faces import Positions, Rows, complete_box, compute_face_sums, place_faces
from boxopt.search.finishing import finish
from boxopt.search.samples import assign_folds

_RESTARTS = 3
# Only the levels commonest among the positives get a coordinate.
_MAX_LEVELS = 12
# Rounding hides the noise of a change of scale, which would otherwise break ties differently.
_DECIMALS = 6
# KMeans limits the whole process's BLAS and then restores it, so two at once would leave it at one thread.
_KMEANS_LOCK = threading.Lock()


def load_kmeans() -> Any:
    """It takes a second to import, so the default `fit` goes without, and others call this before a clock."""
    from sklearn.cluster import KMeans

    return KMeans


def fit_clusters(sample: Rows, n_clusters: int, seed: int) -> Callable[[Rows], Positions]:
    """A function that gives each row's cluster, numbered from 0, or −1 if the row is not a positive.

    There are fewer clusters than asked for if the sample has too few distinct positives.
    """
    embed = _embedding(sample)
    positives = sample.positives
    points = embed(sample.X[positives], sample.numbers(positives))
    centres = _centres(points, sample.weights[positives], n_clusters, seed)
    centres = centres[np.unique(_nearest(points, centres))]

    def assign(rows: Rows) -> Positions:
        cluster = np.full(len(rows.y), -1, dtype=np.intp)
        for block, numbers in rows.blocks(rows.positives):
            cluster[block] = _nearest(embed(rows.X[block], numbers), centres)
        return cluster

    return assign


def _nearest(points: Floats, centres: Floats) -> Positions:
    return np.argmin([np.square(points - centre).sum(axis=1) for centre in centres], axis=0)


def _embedding(sample: Rows) -> Callable[[Floats, Floats], Floats]:
    """A function that gives rows their coordinates for k-means.

    Numbers are standardised over all rows, a missing one lies at the mean, and a level is 0 or 1. Two levels
    are then √2 apart, as two standardised numbers are in root mean square.
    """
    scaled = sample.scale.scaled(sample.numbers())
    shares = np.where(np.isnan(scaled), 0, sample.weights)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), np.finfo(np.float64).tiny)
    mean = np.nansum(scaled * shares, axis=1, keepdims=True)
    spread = np.sqrt(np.nansum(np.square(scaled - mean) * shares, axis=1, keepdims=True))
    spread[spread < 1e-12] = 1
    levels = {feature: _commonest_levels(sample, feature) for feature in sample.categories}

    def embed(X: Floats, numbers: Floats) -> Floats:
        standardised = np.nan_to_num((sample.scale.scaled(numbers) - mean) / spread).T
        indicators = [X[:, [feature]] == common for feature, common in levels.items()]
        return np.hstack([standardised, *indicators]).round(_DECIMALS)

    return embed


def _commonest_levels(sample: Rows, feature: int) -> Positions:
    known = sample.y & ~np.isnan(sample.X[:, feature])
    totals = np.bincount(sample.X[known, feature].astype(np.intp), sample.weights[known])
    return np.argsort(-totals, kind="stable")[:_MAX_LEVELS]


def _centres(points: Floats, weights: Floats, n_clusters: int, seed: int) -> Floats:
    if n_clusters == 1 or points.shape[1] == 0:
        return points[:1]
    distinct = list({point.tobytes(): point for point in points + 0.0}.values())
    if len(distinct) <= n_clusters:
        return np.array(distinct)
    means = load_kmeans()(n_clusters, n_init=_RESTARTS, random_state=seed % 2**32)
    # On so few points threads cost more than they save, and their sums depend on timing.
    with _KMEANS_LOCK, _thread_pools().limit(limits=1, user_api="openmp"):
        return means.fit(points, sample_weight=weights / weights.mean()).cluster_centers_


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


N_FOLDS = 5
# A face moves outward if A + β > c·B. So a β above 0 is sized by c·(P + N), which bounds c·B, and a β
# below 0 by P, which bounds A. Without the latter, nothing could hold a face in when c is small.
_POSITIVE_BETA_FACTORS = 2.0 ** np.arange(-8, 1.1, 0.5)
_NEGATIVE_BETA_FACTORS = -(2.0 ** np.arange(0, -4.1, -0.5))


class Settings(NamedTuple):
    n_boxes: int
    beta: float
    expand: bool


def tune(
    problem: Problem,
    sample: Rows,
    sizes: Sequence[int],
    grid: Floats,
    expand: bool | None,
    seed: int,
    deadline: Deadline,
    n_folds: int = N_FOLDS,
) -> Settings:
    """The smallest of `sizes` within one standard error of the least held-out loss, with its best setting.

    β is one of `grid`, and None leaves expansion to be chosen. Out of time, it chooses among the sizes that
    it has finished.
    """
    choices = [True, False] if expand is None else [expand]
    betas, expands = np.tile(grid, len(choices)), np.repeat(choices, len(grid))

    losses = []
    if len(sizes) * len(betas) > 1:
        splits = _splits(sample, n_folds, seed)
        with suppress(OutOfTimeError):
            for size in sizes:
                by_fold = [_losses(problem, *split, size, betas, expands, seed, deadline) for split in splits]
                losses.append(np.array(by_fold) + problem.box_cost * size / len(splits))
    if not losses:
        return Settings(sizes[0], float(betas[0]), bool(expands[0]))

    best_settings = [_tied_minima(by_fold.sum(axis=0), problem.tolerance) for by_fold in losses]
    chosen = smallest_within_one_error(
        np.array([by_fold[:, tied[0]] for by_fold, tied in zip(losses, best_settings, strict=True)]),
        problem.tolerance,
    )
    size, tied = sizes[chosen], best_settings[chosen]
    if len(tied) > 1:
        with suppress(OutOfTimeError):
            training = _losses(problem, sample, sample, size, betas[tied], expands[tied], seed, deadline)
            tied = tied[_tied_minima(training, problem.tolerance)]
    best = _middle_of_the_longest_run(tied)
    return Settings(size, float(betas[best]), bool(expands[best]))


def _beta_grid(problem: Problem, published: bool) -> Floats:
    max_other_sum = problem.negative_weight * (problem.total_positive + problem.total_negative)
    negative = np.empty(0) if published else _NEGATIVE_BETA_FACTORS * problem.total_positive
    return np.concatenate([negative, [0], _POSITIVE_BETA_FACTORS * max_other_sum])


def smallest_within_one_error(losses: Floats, tolerance: float) -> int:
    """The first row, of shape (n_sizes, n_folds), whose mean is within one standard error of the least."""
    means = losses.mean(axis=1)
    best = losses[np.argmax(means <= means.min() + tolerance)]
    error = best.std(ddof=1) / np.sqrt(len(best)) if len(best) > 1 else 0
    return int(np.argmax(means <= means.min() + error + tolerance))


def _tied_minima(losses: Floats, tolerance: float) -> Positions:
    return np.flatnonzero(losses <= losses.min() + tolerance)


def _middle_of_the_longest_run(tied: Positions) -> int:
    """Break a tie between neighbouring settings by taking the one farthest from any worse setting."""
    longest_run = max(np.split(tied, np.flatnonzero(np.diff(tied) > 1) + 1), key=len)
    return int(longest_run[(len(longest_run) - 1) // 2])


def _splits(sample: Rows, n_folds: int, seed: int) -> list[tuple[Rows, Rows]]:
    """Training and test rows for each fold. With too few to hold out, the training loss has to decide."""
    recurring = sample.recurring()
    cases = np.where(recurring, n_folds, 1)
    if min(cases[sample.y].sum(), cases[~sample.y].sum()) < n_folds:
        return [(sample, sample)]
    folds = np.full(len(sample.y), -1)
    folds[~recurring] = assign_folds(sample.y[~recurring], n_folds, seed)
    # Holding out every copy of a common row would test on a pattern that the real fit is sure to see.
    held_out = [sample.weights * np.where(recurring, 1 / n_folds, folds == fold) for fold in range(n_folds)]
    return [(sample.reweighted(sample.weights - test), sample.reweighted(test)) for test in held_out]


def _losses(
    problem: Problem,
    train: Rows,
    test: Rows,
    size: int,
    betas: Floats,
    expands: Flags,
    seed: int,
    deadline: Deadline,
) -> Floats:
    """FN + c·FP on the test rows, for each setting."""
    deadline.check()
    cluster = fit_clusters(train, size, seed)(train)
    share = train.weights.sum() / (problem.total_positive + problem.total_negative)
    sums = compute_face_sums(train, cluster, deadline)
    faces = place_faces(train, sums, problem.negative_weight, betas * share, expands, problem.requirements)
    flagged = np.zeros((len(betas), len(test.y)), dtype=bool)
    for k in range(faces.shape[1]):
        flagged |= complete_box(problem, train, cluster == k, faces[:, k]).contains(test)
    return (flagged != test.y) @ (test.weights * np.where(test.y, 1, problem.negative_weight))


def refine(problem: Problem, boxes: Boxes, deadline: Deadline) -> Boxes:
    """For each box and each feature with derived columns, keep the best of a few conditions on it.

    The closed form places only plain faces, so this is one greedy pass over the features afterwards.
    """
    if problem.condition_types == "basic" or (columns := Columns(problem)).are_features:
        return boxes
    derived: dict[int, list[int]] = {}
    for j, column in enumerate(columns):
        has_faces = column.may_have_lower or column.may_have_upper
        is_ordered = problem.features[column.feature].ordered and has_faces
        if column.role is not Role.LEVELS and (column.role is not Role.VALUES or is_ordered):
            derived.setdefault(column.feature, []).append(j)
    gains = problem.weights * np.where(problem.y, 1, -problem.negative_weight)
    refined, inside = [{part.feature: part for part in box} for box in boxes], problem.contains(boxes)
    for k, box in enumerate(refined):
        rows = np.flatnonzero(~np.delete(inside, k, axis=0).any(axis=0) & (problem.weights > 0))
        n_failed = sum((~_holds(problem, part, rows) for part in box.values()), np.zeros(len(rows), int))
        for feature, own in derived.items():
            if deadline.expired:
                break
            if current := box.pop(feature, None):
                n_failed -= ~_holds(problem, current, rows)
            decided = rows[n_failed == 0]
            options = [current, *_options(problem, columns, own, current, decided, gains[decided])]
            if best := _best(problem, options, decided, gains[decided]):
                box[feature] = best
                n_failed += ~_holds(problem, best, rows)
        inside[k] = problem.contains(boxes.with_boxes([box.values()]))[0]
    return boxes.with_boxes(box.values() for box in refined)


def _holds(problem: Problem, condition: Condition, rows: np.ndarray) -> Flags:
    return condition.holds(problem.features[condition.feature], problem.X[rows, condition.feature])


def _best(
    problem: Problem, options: list[Condition | None], rows: np.ndarray, gains: Floats
) -> Condition | None:
    """The option that gains most, net of its cost; among equals, the first. None is no condition."""

    def gain(option: Condition | None) -> int:
        total = gains.sum() if option is None else gains[_holds(problem, option, rows)].sum()
        return round(
            (total - problem.condition_cost * (option.n_conditions if option else 0)) / problem.tolerance
        )

    return max(options, key=gain)


def _options(
    problem: Problem,
    columns: Columns,
    own: list[int],
    current: Condition | None,
    rows: np.ndarray,
    gains: Floats,
) -> Iterator[Condition]:
    """The present condition with "or missing", each column's best face, and all useful exclusions."""
    source = problem.X[rows, columns[own[0]].feature]
    for j in own:
        for faces in _best_faces(problem, columns, j, source, gains):
            yield from columns.box_of(faces) or ()
    if (
        isinstance(current, Interval | LevelSet)
        and current != Interval(current.feature)
        and np.isnan(source).any()
    ):
        yield replace(current, or_missing=True)


def _best_faces(
    problem: Problem, columns: Columns, j: int, source: Floats, gains: Floats
) -> Iterator[list[Face]]:
    """The best face on each side of a column, the missing values, or the best levels to exclude."""
    column, n_levels = columns[j], len(problem.features[columns[j].feature].levels)
    values = column.values(problem, source)
    if column.is_negated:
        by_level = np.bincount(np.nan_to_num(values, nan=n_levels + 1).astype(np.intp), gains, n_levels + 1)
        by_level = by_level[: column.levels.stop]
        excluded = np.union1d(np.flatnonzero(-by_level > problem.condition_cost), by_level.argmin())
        yield [Face(j, Side.LEVEL, level) for level in excluded.tolist()]
    elif column.is_category:
        yield [Face(j, Side.LEVEL, n_levels)]
    if column.is_category:
        return
    known = ~np.isnan(values)
    distinct, ranks = np.unique(values[known], return_inverse=True)
    codes = np.full(len(values), MISSING, dtype=np.int32)
    codes[known] = ranks
    value_of_rank = column.with_blank(distinct)
    by_rank = np.bincount(column.place_blanks(codes, len(distinct)), gains, len(value_of_rank))
    sides = {Side.LOWER: column.may_have_lower, Side.UPPER: column.may_have_upper}
    for side, kept in ((Side.LOWER, by_rank[::-1].cumsum()[::-1]), (Side.UPPER, by_rank.cumsum())):
        if sides[side] and len(kept):
            yield [Face(j, side, value_of_rank[kept.argmax()])]


MAX_AUTO_BOXES = 5
_TUNING_SHARE = 0.7


@dataclass(frozen=True)
class FastFit:
    """The boxes, and the settings that gave them. There may be fewer boxes than `n_boxes`."""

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
    published: bool = False,
    seed: int = 0,
    deadline: Deadline | None = None,
    n_folds: int = N_FOLDS,
) -> FastFit:
    """Fit Fast Boxes, choosing whatever is "auto" by cross-validation.

    Of the problem's requirements it honours only the one-sided features. It always returns a model: past
    the deadline it stops tuning and fits on a sample of the rows. `published` leaves out our additions: a
    negative β, and all that follows the placing of the faces.
    """
    sizes = (
        list(range(1, MAX_AUTO_BOXES + 1))
        if is_auto(n_boxes)
        else [checked_count('the number of boxes, if not "auto",', n_boxes, minimum=1)]
    )
    if not (is_auto(beta) or (isinstance(beta, Real) and math.isfinite(beta))):
        raise InputError(f'beta must be a finite number or "auto", not {beta!r}')
    if not isinstance(published, bool | np.bool_):
        raise InputError(f"published must be True or False, not {published!r}")
    betas = _beta_grid(problem, published) if is_auto(beta) else np.array([float(beta)])
    if published and betas.min() < 0:
        raise InputError(f"Fast Boxes as published takes no negative beta, such as {beta!r}")
    if not (is_auto(expand) or isinstance(expand, bool | np.bool_)):
        raise InputError(f'expand must be True, False or "auto", not {expand!r}')
    fixed_expand = None if is_auto(expand) else bool(expand)
    seed = checked_count("the seed", seed)
    deadline = deadline or Deadline.after(None)

    rows = Rows.of(problem)
    sample = rows.sample(seed)
    tuning_deadline = deadline.share(_TUNING_SHARE)
    settings = tune(problem, sample, sizes, betas, fixed_expand, seed, tuning_deadline, n_folds)
    try:
        boxes = _fit_boxes(problem, rows, sample, settings, seed, deadline)
    except OutOfTimeError:
        boxes = _fit_boxes(problem, sample, sample, settings, seed, Deadline.after(None))
    if published:
        return FastFit(boxes, *settings)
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
