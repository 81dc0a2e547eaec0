"""What an experiment needs from a baseline, and what baselines share: encoded rows, and a tree's size."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from boxopt.errors import UnavailableError
from boxopt.features import Flags, Floats
from boxopt.problem import Problem

# A column of identifiers would otherwise make a square matrix.
_MAX_LEVELS = 100
# Its square still fits a float32.
_MAX_MAGNITUDE = 1e18

Encoder = Callable[[Problem, Floats], Any]
"""Gives the training rows above the rows to flag, as a learner takes them. Only the former shape it."""


class Task:
    """The training rows `X` that have a weight, and the `rows` to flag, both encoded.

    `costs` says what an error on each costs. `weights` leaves out c, for a learner that applies it only to
    its predictions. Penalties and smallest leaves are measured in weight, so both average 1.
    """

    def __init__(self, problem: Problem, rows: Floats, encode: Encoder, seed: int, time_limit: float) -> None:
        self.problem = problem = problem.subset(problem.weights > 0)
        table = encode(problem, rows)
        costs = problem.weights * np.where(problem.y, 1.0, problem.negative_weight)
        self.X, self.y, self.rows = table[: problem.n_rows], problem.y, table[problem.n_rows :]
        self.costs, self.weights = costs / costs.mean(), problem.weights / problem.weights.mean()
        self.seed, self.time_limit = seed, time_limit


@dataclass(frozen=True)
class Model:
    """`size` is boxes and conditions. A learner gives `seconds`, the time to fit, if its call does more."""

    predict: Callable[[Any], Any]
    size: tuple[int | None, int | None] = (None, None)
    notes: tuple[str, ...] = ()
    was_stopped: bool = False
    seconds: float | None = None


def numeric_rows(problem: Problem, rows: Floats, *, keep_missing: bool = False) -> Floats:
    """Finite numbers that survive float32.

    A missing number becomes the median, or stays NaN with `keep_missing`. A category becomes one 0/1 column
    for each of its commonest levels.
    """
    columns = []
    for feature, column in zip(problem.features, scaled_columns(problem, rows).T, strict=True):
        if feature.kind != "category":
            columns.append(column if keep_missing else np.nan_to_num(column))
            continue
        known = known_values(problem, column)
        levels, counts = np.unique(known if len(known) else [-1], return_counts=True)
        commonest = np.sort(levels[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]])
        columns.extend(column == level for level in commonest)
    return np.column_stack(columns).astype(np.float64)


def scaled_columns(problem: Problem, rows: Floats) -> Floats:
    """Numbers are finite and centred on 0. Levels and NaN are kept."""
    matrix = np.vstack([problem.X, rows])
    for feature, column in zip(problem.features, matrix.T, strict=True):
        if feature.kind != "category":
            column[:] = _scaled(column, known_values(problem, column))
    return matrix


def known_values(problem: Problem, column: Floats) -> Floats:
    training = column[: problem.n_rows]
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


@dataclass(frozen=True)
class Baseline:
    """`needs` is the name of a package, or a function that starts a program and gives its versions."""

    title: str
    fit: Callable[[Task], Model]
    needs: str | Callable[[], dict[str, str]] | None = None
    encode: Encoder = numeric_rows
    is_greedy: bool = False

    def load(self) -> dict[str, str]:
        """Load what it needs, and give each part's version. Raises `UnavailableError` with the remedy."""
        return self.needs() if callable(self.needs) else self._warmed_up

    @cached_property
    def _warmed_up(self) -> dict[str, str]:
        """A first fit imports and compiles what later ones would otherwise be timed for."""
        points = np.random.default_rng(0).random((40, 2))
        try:
            with _isolated(0):
                self.fit(Task(Problem(points, (points > 0.4).all(axis=1)), points, self.encode, 0, 60))
        except ImportError as error:
            reason, advice = str(error).partition("\n")[0], "in boxopt's folder, pip install '.[bench]'"
            raise UnavailableError(
                f"{self.title} needs a recent {self.needs} ({reason}): {advice}"
            ) from error
        return {self.needs: version(self.needs)} if isinstance(self.needs, str) else {}

    def fit_predict(
        self, problem: Problem, rows: Floats, seed: int, time_limit: float
    ) -> tuple[Flags, Model]:
        """Fit on a problem's rows and weights, and flag `rows`, which are coded as its `X`."""
        self.load()
        task = Task(problem, rows, self.encode, seed, time_limit)
        with _isolated(seed):
            began = time.perf_counter()
            model = self.fit(task)
            seconds = time.perf_counter() - began if model.seconds is None else model.seconds
            flagged = np.asarray(model.predict(task.rows) if len(rows) else [], dtype=bool)
        is_late = seconds > time_limit and not model.was_stopped
        notes = model.notes + (f"{self.title} ran past the time limit",) * is_late
        return flagged, replace(model, notes=notes, seconds=seconds)


@contextmanager
def _isolated(seed: int) -> Iterator[None]:
    """FIGS and RIPPER draw on NumPy's global generator. It is a worker's own, so it is not restored."""
    from threadpoolctl import threadpool_limits

    np.random.seed(seed)  # noqa: NPY002
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        yield


def size_of_paths(paths: Iterable[Iterable[Hashable]]) -> tuple[int, int]:
    """Boxes and conditions, given the faces on the way to each positive leaf, such as (feature, "<=")."""
    counts = [len(set(faces)) for faces in paths]
    return len(counts), sum(counts)


def tree_size(left: Any, right: Any, feature: Any, is_positive: Any) -> tuple[int, int]:
    """Boxes and conditions of a binary tree. A split whose leaves all agree counts for nothing.

    The arguments are arrays over the nodes, in which children follow parents and a leaf's are −1.
    """
    paths: dict[int, list[frozenset[tuple[int, str]]]] = {}
    everything: list[frozenset[tuple[int, str]]] = [frozenset()]
    for node in reversed(range(len(left))):
        if left[node] < 0:
            paths[node] = everything if is_positive[node] else []
            continue
        below, above = paths.pop(left[node]), paths.pop(right[node])
        sides = {"<=": below, ">": above}
        longer = [faces | {(feature[node], side)} for side, branch in sides.items() for faces in branch]
        paths[node] = everything if below == above == everything else longer
    return size_of_paths(paths[0])
