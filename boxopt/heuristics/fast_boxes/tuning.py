"""Choose K, β and expansion for Fast Boxes by cross-validation."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from boxopt.features import Flags, Floats
from boxopt.heuristics.fast_boxes.candidates import complete_box
from boxopt.heuristics.fast_boxes.clusters import fit_clusters
from boxopt.heuristics.fast_boxes.faces import compute_face_sums, place_faces
from boxopt.heuristics.fast_boxes.rows import Positions, Rows
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.sampling.folds import assign_folds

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
    beta: float | None,
    expand: bool | None,
    seed: int,
    deadline: Deadline,
    n_folds: int = N_FOLDS,
) -> Settings:
    """The smallest of `sizes` within one standard error of the least held-out loss, with its best setting.

    None leaves β or expansion to be chosen. Out of time, it chooses among the sizes that it has finished.
    """
    grid = _beta_grid(problem) if beta is None else np.array([beta])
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


def _beta_grid(problem: Problem) -> Floats:
    max_other_sum = problem.negative_weight * (problem.total_positive + problem.total_negative)
    return np.concatenate(
        [_NEGATIVE_BETA_FACTORS * problem.total_positive, [0], _POSITIVE_BETA_FACTORS * max_other_sum]
    )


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
