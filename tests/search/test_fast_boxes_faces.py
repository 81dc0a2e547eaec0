"""The closed form, against a numerical minimiser and a row-by-row reading of the formulas."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from boxopt import FastBoxesClassifier, InputError, Problem
from boxopt.runtime.deadline import Deadline
from boxopt.search import fast_faces as rows_module
from boxopt.search.fast_faces import Rows, compute_face_sums, face_shift, place_faces


def clustered_problem(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 17, (150, 3)).astype(float) if seed % 2 else rng.normal(size=(150, 3))
    cluster = np.where(rng.random(150) < 0.12, rng.integers(0, 2, 150), -1)
    cluster[:2] = 0, 1
    if seed % 3 == 0:
        X[2:][rng.random((148, 3)) < 0.1] = np.nan
    return Problem(X, cluster >= 0, sample_weight=rng.uniform(0.5, 3, 150)), cluster


def plain_sums(problem, is_own):
    """A and B, each of shape (2, n_features). Comparisons with NaN are false, as the method needs."""
    low, high = np.nanmin(problem.X, axis=0), np.nanmax(problem.X, axis=0)
    X = 2 * (problem.X - low) / (high - low) - 1
    lower, upper = np.nanmin(X[is_own], axis=0), np.nanmax(X[is_own], axis=0)
    A, B = np.zeros((2, 2, problem.n_features))
    for x, weight, own in zip(X, problem.weights, is_own, strict=True):
        outside = [max(0, x[p] - upper[p]) + max(0, lower[p] - x[p]) for p in range(len(x))]
        for j in range(len(x)):
            middle = (lower[j] + upper[j]) / 2
            D = sum(outside[:j] + outside[j + 1 :])
            sides = [(lower[j] - x[j], x[j] <= middle + 1e-12), (x[j] - upper[j], x[j] >= middle - 1e-12)]
            for side, (s, is_in_half) in enumerate(sides):
                if s >= 0 or (not any(outside) and is_in_half):
                    if own:
                        A[side, j] += weight * math.exp(s)
                    else:
                        B[side, j] += weight * math.exp(-s - D)
    return A, B


def faces_of(problem, cluster, beta, expand):
    rows = Rows.of(problem)
    sums = compute_face_sums(rows, cluster, Deadline.after(None))
    return sums, place_faces(problem, rows, sums, np.array([beta]), np.array([expand]))[0]


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(rows_module, "_BLOCK_CELLS", 1)


@pytest.mark.parametrize("seed", range(20))
def test_the_shift_minimises_the_exponential_loss(seed):
    A, B, c, beta = 10 ** np.random.default_rng(seed).uniform(-2, 3, 4) * [1, 1, 1, seed % 3 - 1]
    best = minimize_scalar(lambda d: A * np.exp(-d) + c * B * np.exp(d) - beta * d, bracket=(-1, 1))
    assert face_shift(A, B, c, beta) == pytest.approx(best.x, abs=1e-5)


def test_a_face_with_no_other_rows_is_open():
    assert face_shift(np.float64(3), np.float64(0), 0.5, 0.0) == math.inf


@pytest.mark.parametrize("seed", range(12))
def test_sums_and_faces_match_the_formulas(seed):
    problem, cluster = clustered_problem(seed)
    beta, c = seed % 4, problem.negative_weight
    sums, faces = faces_of(problem, cluster, beta, False)
    low, high = np.nanmin(problem.X, axis=0), np.nanmax(problem.X, axis=0)
    for k in range(2):
        A, B = plain_sums(problem, cluster == k)
        np.testing.assert_allclose(sums.own[k], A)
        np.testing.assert_allclose(sums.other[k], B)
        shift = np.log((beta + np.sqrt(beta**2 + 4 * c * A * B)) / (2 * c * B)) * (high - low) / 2
        lower = np.nanmin(problem.X[cluster == k], axis=0) - shift[0]
        upper = np.nanmax(problem.X[cluster == k], axis=0) + shift[1]
        np.testing.assert_allclose(faces[k, 0], np.where(lower <= low, -np.inf, lower))
        np.testing.assert_allclose(faces[k, 1], np.where(upper >= high, np.inf, upper))


@pytest.mark.parametrize("seed", range(12))
def test_expansion_clears_the_cluster_and_stops_just_short_of_the_next_negative(seed):
    problem, cluster = clustered_problem(seed)
    problem = problem.with_negative_weight(0.4)
    sums, plain = faces_of(problem, cluster, 1.0, False)
    _, expanded = faces_of(problem, cluster, 1.0, True)
    for k, side, j in np.ndindex(plain.shape):
        outward = (-1, 1)[side]
        start = max(outward * plain[k, side, j], outward * sums.hull[k, side, j])
        negatives = outward * problem.X[~problem.y, j]
        stop = negatives[negatives > start].min(initial=np.inf)
        face = outward * expanded[k, side, j]
        assert face == stop == np.inf or stop - 0.02 * (stop - start) < face < stop


def published_box(X, y, is_own, c, beta, expand):
    """Steps 1 to 5 for one cluster: the lower and the upper faces."""
    unit = np.ptp(X, axis=0) / 2
    A, B = plain_sums(Problem(X, y), is_own)
    with np.errstate(divide="ignore", invalid="ignore"):
        shift = np.where(B > 0, np.log((beta + np.sqrt(beta**2 + 4 * c * A * B)) / (2 * c * B)), np.inf)
    faces = []
    for outward, delta in zip((-1, 1), shift.clip(min=0) if expand else shift, strict=True):
        values = outward * X
        face = values[is_own].max(axis=0) + delta * unit
        if expand:
            face = 0.99 * np.where(values[~y] > face, values[~y], np.inf).min(axis=0) + 0.01 * face
        faces.append(outward * np.where(face >= values.max(axis=0), np.inf, face))
    return np.concatenate(faces)


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_as_published_it_takes_steps_1_to_5_and_no_more(seed, expand):
    rng = np.random.default_rng(seed)
    clusters = [rng.integers(low, low + 4, (15, 3)) for low in (3, 22)]
    X = np.vstack([*clusters, rng.integers(0, 30, (120, 3))]).astype(float)
    y, c, beta = np.arange(150) < 30, 0.5, 2.0 * seed
    model = FastBoxesClassifier(n_boxes=2, negative_weight=c, beta=beta, expand=expand, published=True).fit(
        X, y
    )
    expected = [published_box(X, y, np.arange(150) // 15 == k, c, beta, expand) for k in range(2)]
    np.testing.assert_allclose(sorted(np.hstack(model.boxes_.bounds()).tolist()), sorted(map(list, expected)))


def test_as_published_no_beta_is_negative():
    X = np.random.default_rng(0).random((600, 2))
    y = (abs(X - 0.5) < 0.15).all(axis=1)
    ours, theirs = (
        FastBoxesClassifier(n_boxes=1, negative_weight=0.05, published=each).fit(X, y)
        for each in (False, True)
    )
    assert ours.beta_ < 0 <= theirs.beta_
    with pytest.raises(InputError, match="negative beta"):
        FastBoxesClassifier(beta=-1, published=True).fit(X, y)
