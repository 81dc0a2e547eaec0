"""Fast Boxes (Goh and Rudin, 2014): cluster the positives, then place each box's faces."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Interval, LevelSet
from boxopt.errors import InputError, checked_boxes, checked_count, is_auto
from boxopt.features import Flags, Floats
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.search.columns import MISSING, Columns, Face, Role, Side
from boxopt.search.fast_faces import Positions, Rows, complete_box, compute_face_sums, place_faces
from boxopt.search.finishing import finish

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

    There are fewer clusters than asked for if the sample has too few distinct positives. Numbers are
    standardised over all rows, a missing one lies at the mean, and a level is 0 or 1. Two levels are then √2
    apart, as two standardised numbers are in root mean square.
    """
    scaled = sample.scaled(sample.numbers())
    shares = np.where(np.isnan(scaled), 0, sample.weights)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), np.finfo(np.float64).tiny)
    mean = np.nansum(scaled * shares, axis=1, keepdims=True)
    spread = np.sqrt(np.nansum(np.square(scaled - mean) * shares, axis=1, keepdims=True))
    spread[spread < 1e-12] = 1
    levels = {feature: _commonest_levels(sample, feature) for feature in sample.categories}

    def embed(X: Floats, numbers: Floats) -> Floats:
        standardised = np.nan_to_num((sample.scaled(numbers) - mean) / spread).T
        indicators = [X[:, [feature]] == common for feature, common in levels.items()]
        return np.hstack([standardised, *indicators]).round(_DECIMALS)

    points = embed(sample.X[sample.y], sample.numbers(sample.y))
    centres = _centres(points, sample.weights[sample.y], n_clusters, seed)
    centres = centres[np.unique(_nearest(points, centres))]

    def assign(rows: Rows) -> Positions:
        cluster = np.full(len(rows.y), -1, dtype=np.intp)
        for block, numbers in rows.blocks(rows.y):
            cluster[block] = _nearest(embed(rows.X[block], numbers), centres)
        return cluster

    return assign


def _nearest(points: Floats, centres: Floats) -> Positions:
    return np.argmin([np.square(points - centre).sum(axis=1) for centre in centres], axis=0)


def _commonest_levels(sample: Rows, feature: int) -> Positions:
    known = sample.y & ~np.isnan(sample.X[:, feature])
    totals = np.bincount(sample.X[known, feature].astype(np.intp), sample.weights[known])
    return np.argsort(-totals, kind="stable")[:_MAX_LEVELS]


def _centres(points: Floats, weights: Floats, n_clusters: int, seed: int) -> Floats:
    if n_clusters == 1:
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
MAX_AUTO_BOXES = 5
_TUNING_SHARE = 0.7
# A face moves outward if A + β > c·B. So a β above 0 is sized by c·(P + N), which bounds c·B, and a β
# below 0 by P, which bounds A. Without the latter, nothing could hold a face in when c is small.
_POSITIVE_BETA_FACTORS = 2.0 ** np.arange(-8, 1.1, 0.5)
_NEGATIVE_BETA_FACTORS = -(2.0 ** np.arange(0, -4.1, -0.5))


class FastFit(NamedTuple):
    """The boxes, and the settings that gave them. There may be fewer boxes than `n_boxes`."""

    boxes: Boxes
    n_boxes: int
    beta: float
    expand: bool


@dataclass(frozen=True)
class _Tuning:
    """The settings to choose among are the pairs of `betas` and `expands`."""

    problem: Problem
    sample: Rows
    betas: Floats
    expands: Flags
    seed: int
    deadline: Deadline

    def choose(self, sizes: Sequence[int], n_folds: int) -> tuple[int, int]:
        """The smallest size within one standard error of the least held-out loss, and its best setting.

        Out of time, it chooses among the sizes that it has finished.
        """
        tolerance, losses = self.problem.tolerance, []
        if len(sizes) * len(self.betas) > 1:
            splits = _splits(self.sample, n_folds, self.seed)
            with suppress(OutOfTimeError):
                for size in sizes:
                    by_fold = np.array([self._losses(train, test, size) for train, test in splits])
                    losses.append(by_fold + self.problem.box_cost * size / len(splits))
        if not losses:
            return sizes[0], 0
        best_settings = [_tied_minima(by_fold.sum(axis=0), tolerance) for by_fold in losses]
        least = [by_fold[:, tied[0]] for by_fold, tied in zip(losses, best_settings, strict=True)]
        chosen = smallest_within_one_error(np.array(least), tolerance)
        size, tied = sizes[chosen], best_settings[chosen]
        if len(tied) > 1:
            with suppress(OutOfTimeError):
                tied = tied[_tied_minima(self._losses(self.sample, self.sample, size, tied), tolerance)]
        # Of tied neighbours, take the one farthest from any worse setting.
        longest_run = max(np.split(tied, np.flatnonzero(np.diff(tied) > 1) + 1), key=len)
        return size, longest_run[(len(longest_run) - 1) // 2]

    def _losses(self, train: Rows, test: Rows, size: int, which: Positions | slice = slice(None)) -> Floats:
        """FN + c·FP on the test rows, for each of these settings."""
        self.deadline.check()
        problem, cluster = self.problem, fit_clusters(train, size, self.seed)(train)
        share = train.weights.sum() / (problem.total_positive + problem.total_negative)
        sums = compute_face_sums(train, cluster, self.deadline)
        faces = place_faces(problem, train, sums, self.betas[which] * share, self.expands[which])
        flagged = np.zeros((len(faces), len(test.y)), dtype=bool)
        for k in range(faces.shape[1]):
            flagged |= complete_box(problem, train, cluster == k, faces[:, k]).contains(test)
        return (flagged != test.y) @ (test.weights * np.where(test.y, 1, problem.negative_weight))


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


def _splits(sample: Rows, n_folds: int, seed: int) -> list[tuple[Rows, Rows]]:
    """Training and test rows for each fold. With too few to hold out, the training loss has to decide."""
    recurring = sample.recurring()
    cases = np.where(recurring, n_folds, 1)
    if min(cases[sample.y].sum(), cases[~sample.y].sum()) < n_folds:
        return [(sample, sample)]
    folds = np.full(len(sample.y), -1)
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(~recurring))
    folds[shuffled[np.argsort(~sample.y[shuffled], kind="stable")]] = np.arange(len(shuffled)) % n_folds
    # Holding out every copy of a common row would test on a pattern that the real fit is sure to see.
    held_out = [sample.weights * np.where(recurring, 1 / n_folds, folds == fold) for fold in range(n_folds)]
    return [(sample.reweighted(sample.weights - test), sample.reweighted(test)) for test in held_out]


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
    gains, tolerance = problem.weights * np.where(problem.y, 1, -problem.negative_weight), problem.tolerance

    def holds(part: Condition | None, rows: Positions) -> Flags:
        if part is None:
            return np.ones(len(rows), dtype=bool)
        return part.holds(problem.features[part.feature], problem.X[rows, part.feature])

    def net_gain(rows: Positions, part: Condition | None) -> int:
        cost = problem.condition_cost * part.n_conditions if part else 0
        return round((gains[rows[holds(part, rows)]].sum() - cost) / tolerance)

    refined, inside = [{part.feature: part for part in box} for box in boxes], problem.contains(boxes)
    for k, box in enumerate(refined):
        rows = np.flatnonzero(~np.delete(inside, k, axis=0).any(axis=0) & (problem.weights > 0))
        n_failed = sum((~holds(part, rows) for part in box.values()), np.zeros(len(rows), int))
        for feature, own in derived.items():
            if deadline.expired:
                break
            current = box.pop(feature, None)
            n_failed -= ~holds(current, rows)
            decided = rows[n_failed == 0]
            source, options = problem.X[decided, feature], [current]
            for j in own:
                for faces in _best_faces(problem, columns, j, source, gains[decided]):
                    options += columns.box_of(faces) or ()
            may_add_blanks = current != Interval(feature) and np.isnan(source).any()
            if isinstance(current, Interval | LevelSet) and may_add_blanks:
                options.append(replace(current, or_missing=True))
            if best := max(options, key=partial(net_gain, decided)):
                box[feature] = best
                n_failed += ~holds(best, rows)
        inside[k] = problem.contains(boxes.with_boxes([box.values()]))[0]
    return boxes.with_boxes(box.values() for box in refined)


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
    if column.may_have_lower and len(by_rank):
        yield [Face(j, Side.LOWER, value_of_rank[by_rank[::-1].cumsum()[::-1].argmax()])]
    if column.may_have_upper and len(by_rank):
        yield [Face(j, Side.UPPER, value_of_rank[by_rank.cumsum().argmax()])]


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
    size = checked_boxes(n_boxes)
    if not (is_auto(beta) or (isinstance(beta, Real) and math.isfinite(beta))):
        raise InputError(f'beta must be a finite number or "auto", not {beta!r}')
    if not isinstance(published, bool | np.bool_):
        raise InputError(f"published must be True or False, not {published!r}")
    grid = _beta_grid(problem, published) if is_auto(beta) else np.array([float(beta)])
    if published and grid.min() < 0:
        raise InputError(f"Fast Boxes as published takes no negative beta, such as {beta!r}")
    if not (is_auto(expand) or isinstance(expand, bool | np.bool_)):
        raise InputError(f'expand must be True, False or "auto", not {expand!r}')
    choices = [True, False] if is_auto(expand) else [bool(expand)]
    betas, expands = np.tile(grid, len(choices)), np.repeat(choices, len(grid))
    seed, deadline = checked_count("the seed", seed), deadline or Deadline.after(None)

    rows = Rows.of(problem)
    sample = rows.sample(seed)
    tuning = _Tuning(problem, sample, betas, expands, seed, deadline.share(_TUNING_SHARE))
    size, best = tuning.choose([size] if size else range(1, MAX_AUTO_BOXES + 1), n_folds)
    assign = fit_clusters(sample, size, seed)
    try:
        deadline.check()
        sums = compute_face_sums(rows, assign(rows), deadline)
    except OutOfTimeError:
        rows, sums = sample, compute_face_sums(sample, assign(sample), Deadline.after(None))
    faces, cluster = place_faces(problem, rows, sums, betas[[best]], expands[[best]]), assign(sample)
    candidates = (complete_box(problem, sample, cluster == k, faces[:, k]) for k in range(faces.shape[1]))
    found = (candidate.conditions(problem, rows) for candidate in candidates)
    boxes = problem.make_boxes(box for box in found if box is not None)
    if not published:
        boxes = finish(problem, refine(problem, boxes, deadline), keep_shape=True)
        boxes = _without_unprofitable_boxes(problem, boxes)
    return FastFit(boxes, size, float(betas[best]), bool(expands[best]))


def _without_unprofitable_boxes(problem: Problem, boxes: Boxes) -> Boxes:
    """Drop, worst first, each box that adds more to the loss than it saves."""
    inside = problem.contains(boxes)
    gains = problem.weights * np.where(problem.y, 1, -problem.negative_weight)
    sizes = np.array([sum(part.n_conditions for part in box) for box in boxes])
    costs = problem.box_cost + problem.condition_cost * sizes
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
