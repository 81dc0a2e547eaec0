"""What an experiment needs from a baseline, and what baselines share: encoded rows, and a tree's size."""

from __future__ import annotations

import io
import random
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxopt.features import Flags, Floats
from boxopt.problem import Problem

# A column of identifiers would otherwise make a square matrix.
_MAX_LEVELS = 100
# Its square still fits a float32.
_MAX_MAGNITUDE = 1e18


@dataclass(frozen=True)
class Prediction:
    """`seconds` is the time to fit. A size is None where the model has no such parts."""

    flagged: Flags
    seconds: float
    n_boxes: int | None = None
    n_conditions: int | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Task:
    """The rows that have a weight, what an error on each costs, and the `rows` to flag, all encoded."""

    problem: Problem
    X: Any
    y: Flags
    costs: Floats
    rows: Any
    seed: int
    time_limit: float

    @property
    def weights(self) -> Floats:
        """The rows' own weights, for a learner that applies c only to its predictions."""
        return scaled_to_mean_one(self.problem.weights[self.problem.weights > 0])


@dataclass(frozen=True)
class Model:
    """`size` is boxes and conditions. `seconds` is given by a learner that does more than fit in its call."""

    predict: Callable[[Any], Any]
    size: tuple[int | None, int | None] = (None, None)
    notes: tuple[str, ...] = ()
    was_stopped: bool = False
    seconds: float | None = None


def cost_weights(problem: Problem) -> Floats:
    """What an error on each row costs: its weight, times c for a negative."""
    return problem.weights * np.where(problem.y, 1.0, problem.negative_weight)


def numeric_matrices(problem: Problem, rows: Floats, *, keep_missing: bool = False) -> tuple[Floats, Floats]:
    """The training rows, and `rows`, as finite numbers that survive float32. Only the former are learnt from.

    A missing number becomes the median, or stays NaN with `keep_missing`. A category becomes one 0/1 column
    for each of its commonest levels.
    """
    columns = []
    for feature, column in zip(problem.features, scaled_columns(problem, rows).T, strict=True):
        if feature.kind != "category":
            columns.append(column if keep_missing else np.nan_to_num(column))
            continue
        known = _known(problem, column)
        levels, counts = np.unique(known if len(known) else [-1], return_counts=True)
        commonest = np.sort(levels[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]])
        columns.extend(column == level for level in commonest)
    matrix = np.column_stack(columns).astype(np.float64)
    return matrix[: problem.n_rows], matrix[problem.n_rows :]


def scaled_columns(problem: Problem, rows: Floats) -> Floats:
    """The training rows above `rows`, with numbers finite and centred on 0. Levels and NaN are kept."""
    matrix = np.vstack([problem.X, rows])
    for position, feature in enumerate(problem.features):
        if feature.kind != "category":
            matrix[:, position] = _scaled(matrix[:, position], _known(problem, matrix[:, position]))
    return matrix


def _known(problem: Problem, column: Floats) -> Floats:
    training = column[: problem.n_rows][problem.weights > 0]
    return training[np.isfinite(training)]


def _scaled(column: Floats, known: Floats) -> Floats:
    known = known if len(known) else np.zeros(1)
    # Quantiles, because one wild value would make a mean and a deviation crush all the others together.
    centre = np.quantile(known, 0.5, method="lower")
    with np.errstate(over="ignore"):
        distances = np.unique(np.abs(known - centre))[1:]
        spread = np.quantile(distances, 0.5, method="lower") if len(distances) else 1.0
        lowest, highest = (np.array([known.min(), known.max()]) - centre) / spread
        scaled = np.nan_to_num((column - centre) / spread, nan=np.nan, neginf=lowest - 1, posinf=highest + 1)
    return np.clip(scaled, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)


def weighted_rows(
    problem: Problem, rows: Floats, *, keep_missing: bool = False
) -> tuple[Floats, Flags, Floats, Floats]:
    """`numeric_matrices` as (train, y, costs, rows), less weightless rows. The costs average 1."""
    train, rows = numeric_matrices(problem, rows, keep_missing=keep_missing)
    counted = problem.weights > 0
    return train[counted], problem.y[counted], scaled_to_mean_one(cost_weights(problem)[counted]), rows


def rows_with_blanks(problem: Problem, rows: Floats) -> tuple[Floats, Flags, Floats, Floats]:
    return weighted_rows(problem, rows, keep_missing=True)


def scaled_to_mean_one(weights: Floats) -> Floats:
    """Penalties and smallest leaves are measured in weight, so they should not move with c or the unit."""
    return weights / weights.mean()


Encoder = Callable[[Problem, Floats], tuple[Any, Flags, Floats, Any]]


@dataclass(frozen=True)
class Baseline:
    title: str
    load: Callable[[], Mapping[str, str]]
    """Load what it needs, and give the version of each part. Raises `UnavailableError` with the remedy."""
    fit: Callable[[Task], Model]
    encode: Encoder = weighted_rows
    is_greedy: bool = False
    n_seeds: int = 2**32

    def fit_predict(self, problem: Problem, rows: Floats, seed: int, time_limit: float) -> Prediction:
        """Fit on a problem's rows and weights, and flag `rows`, which are coded as its `X`."""
        self.load()
        task = Task(problem, *self.encode(problem, rows), seed % self.n_seeds, time_limit)
        with isolated(task.seed):
            began = time.perf_counter()
            model = self.fit(task)
            seconds = time.perf_counter() - began if model.seconds is None else model.seconds
            flagged = np.asarray(model.predict(task.rows) if len(rows) else [], dtype=bool)
        is_late = seconds > time_limit and not model.was_stopped
        notes = model.notes + (f"{self.title} ran past the time limit",) * is_late
        return Prediction(flagged, seconds, *model.size, notes=notes)


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """One thread and no output. FIGS and RIPPER draw on the global generators, so those are seeded."""
    from threadpoolctl import threadpool_limits

    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    discarded = io.StringIO()
    try:
        with (
            threadpool_limits(1),
            redirect_stdout(discarded),
            redirect_stderr(discarded),
            warnings.catch_warnings(record=True, action="ignore"),
        ):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def size_of_paths(paths: Iterable[Iterable[Hashable]]) -> tuple[int, int]:
    """Boxes and conditions, given the faces on the way to each positive leaf, such as (feature, "<=")."""
    counts = [len(set(faces)) for faces in paths]
    return len(counts), sum(counts)


def tree_size(model: Any, is_positive: Flags | None = None) -> tuple[int, int]:
    """Boxes and conditions of a fitted scikit-learn tree: a box for each positive leaf.

    A split whose leaves all agree counts for nothing. `is_positive` labels the nodes, by default as
    the tree does.
    """
    tree = model.tree_
    if is_positive is None:
        is_positive = model.classes_[np.argmax(tree.value[:, 0], axis=1)] == 1
    return binary_tree_size(tree.children_left, tree.children_right, tree.feature, is_positive)


def binary_tree_size(left: Any, right: Any, feature: Any, is_positive: Any) -> tuple[int, int]:
    """`tree_size` from arrays over the nodes, in which children follow parents and a leaf's are −1."""
    paths: dict[int, list[frozenset[tuple[int, str]]]] = {}
    everything: list[frozenset[tuple[int, str]]] = [frozenset()]
    for node in reversed(range(len(left))):
        if left[node] < 0:
            paths[node] = everything if is_positive[node] else []
            continue
        below, above = paths.pop(left[node]), paths.pop(right[node])
        if below == above == everything:
            paths[node] = everything
        else:
            paths[node] = [
                faces | {(feature[node], side)}
                for side, branch in (("<=", below), (">", above))
                for faces in branch
            ]
    return size_of_paths(paths[0])
