"""The baselines that scikit-learn has."""

from __future__ import annotations

import hashlib
import pickle
import time
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from boxopt.experiments.baselines.contract import Prediction, scaled_to_mean_one, tree_size, weighted_rows
from boxopt.features import Flags, Floats
from boxopt.problem import Problem

# The defaults of R's rpart: cp, minsplit and minbucket.
_COMPLEXITY, _MIN_SAMPLES_SPLIT, _MIN_SAMPLES_LEAF = 0.01, 20, 7
_N_SEEDS = 2**32

# The forest does not depend on c, so one serves a whole sweep: its votes, its seconds and its notes.
_Votes = tuple[Floats, float, tuple[str, ...]]
_FOREST_CACHE: dict[bytes, _Votes] = {}
_MAX_CACHED_FORESTS = 32


@cache
def load() -> dict[str, str]:
    for part in ("ensemble", "linear_model", "preprocessing", "svm", "tree"):
        import_module(f"sklearn.{part}")
    return {"scikit-learn": import_module("sklearn").__version__}


def logistic(problem: Problem, rows: Floats, seed: int) -> Prediction:
    from sklearn.linear_model import LogisticRegression

    return _standardised(LogisticRegression(max_iter=1000), problem, rows)


def svm(problem: Problem, rows: Floats, seed: int) -> Prediction:
    from sklearn.svm import SVC

    return _standardised(SVC(), problem, rows)


def forest(problem: Problem, rows: Floats, seed: int) -> Prediction:
    """Trees grown until pure hardly feel class weights, so c moves the share of votes that a row needs."""
    train, y, _, rows = weighted_rows(problem, rows)
    weights = scaled_to_mean_one(problem.weights[problem.weights > 0])
    key = hashlib.sha256(pickle.dumps((train, y, weights, rows, seed))).digest()
    if key not in _FOREST_CACHE:
        if len(_FOREST_CACHE) >= _MAX_CACHED_FORESTS:
            del _FOREST_CACHE[next(iter(_FOREST_CACHE))]
        _FOREST_CACHE[key] = _forest_votes(train, y, weights, rows, seed)
    votes, seconds, notes = _FOREST_CACHE[key]
    return Prediction(votes > problem.negative_weight / (1 + problem.negative_weight), seconds, notes=notes)


def _forest_votes(train: Floats, y: Flags, weights: Floats, rows: Floats, seed: int) -> _Votes:
    from sklearn.ensemble import RandomForestClassifier

    model = RandomForestClassifier(random_state=seed % _N_SEEDS)
    seconds, notes = _fit(model, train, y, weights)
    return model.predict_proba(rows)[:, 1] if len(rows) else np.zeros(0), seconds, notes


def adaboost(problem: Problem, rows: Floats, seed: int) -> Prediction:
    from sklearn.ensemble import AdaBoostClassifier

    train, y, costs, rows = weighted_rows(problem, rows)
    model = AdaBoostClassifier(random_state=seed % _N_SEEDS)
    began = time.perf_counter()
    try:
        seconds, notes = _fit(model, train, y, costs)
    except ValueError as error:
        if "worse than random" not in str(error):
            raise
        notes = ("no stump beats chance, so AdaBoost flags nothing",)
        return Prediction(np.zeros(len(rows), dtype=bool), time.perf_counter() - began, notes=notes)
    return Prediction(_flag(model.predict, rows), seconds, notes=notes)


def boosting(problem: Problem, rows: Floats, seed: int) -> Prediction:
    """It estimates probabilities, and c sets the one that a row needs: for "balanced", the base rate."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    train, y, _, rows = weighted_rows(problem, rows, keep_missing=True)
    weights = scaled_to_mean_one(problem.weights[problem.weights > 0])
    # scikit-learn cannot bin a column that has no value.
    train[:, np.isnan(train).all(axis=0)] = 0
    model = HistGradientBoostingClassifier(
        max_depth=4, learning_rate=0.05, max_iter=200, random_state=seed % _N_SEEDS
    )
    seconds, notes = _fit(model, train, y, weights if np.ptp(weights) else None)
    needed = problem.negative_weight / (1 + problem.negative_weight)
    with _thread_pools().limit(limits=1):
        flagged = _flag(lambda some: model.predict_proba(some)[:, 1] > needed, rows)
    return Prediction(flagged, seconds, notes=notes)


def cart(problem: Problem, rows: Floats, seed: int) -> Prediction:
    from sklearn.tree import DecisionTreeClassifier

    train, y, costs, rows = weighted_rows(problem, rows)
    model = DecisionTreeClassifier(
        min_samples_split=_MIN_SAMPLES_SPLIT, min_samples_leaf=_MIN_SAMPLES_LEAF, random_state=seed % _N_SEEDS
    )
    began = time.perf_counter()
    is_positive = pruned_labels(model.fit(train, y, sample_weight=costs).tree_, _COMPLEXITY)
    seconds = time.perf_counter() - began
    flagged = _flag(lambda some: is_positive[model.apply(some)], rows)
    return Prediction(flagged, seconds, *tree_size(model, is_positive))


def pruned_labels(tree: Any, complexity: float) -> Flags:
    """Each node's class in the subtree of least error, if a leaf costs this share of the root's error.

    CART prunes by misclassification cost, where scikit-learn's `ccp_alpha` prunes by impurity.
    """
    masses = tree.value[:, 0] * tree.weighted_n_node_samples[:, None]
    is_positive = masses[:, 1] > masses[:, 0] * (1 + 1e-9)
    cost = masses.min(axis=1) + complexity * masses[0].min()
    children = np.column_stack([tree.children_left, tree.children_right])
    splits = np.flatnonzero(children[:, 0] >= 0)
    is_cut = np.zeros(len(cost), dtype=bool)
    for node in splits[::-1]:
        below = cost[children[node]].sum()
        is_cut[node], cost[node] = cost[node] <= below, min(cost[node], below)
    for node in splits:
        if is_cut[node]:
            is_cut[children[node]], is_positive[children[node]] = True, is_positive[node]
    return is_positive


def _standardised(model: Any, problem: Problem, rows: Floats) -> Prediction:
    from sklearn.preprocessing import StandardScaler

    train, y, costs, rows = weighted_rows(problem, rows)
    scaler = StandardScaler().fit(train, sample_weight=problem.weights[problem.weights > 0])
    seconds, notes = _fit(model, scaler.transform(train), y, costs)
    return Prediction(_flag(lambda some: model.predict(scaler.transform(some)), rows), seconds, notes=notes)


def _fit(model: Any, train: Floats, y: Flags, weights: Floats | None) -> tuple[float, tuple[str, ...]]:
    """The seconds that fitting took on one thread, and the first line of each warning."""
    with _thread_pools().limit(limits=1), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        began = time.perf_counter()
        model.fit(train, y, sample_weight=weights)
        seconds = time.perf_counter() - began
    return seconds, tuple(dict.fromkeys(str(warning.message).partition("\n")[0] for warning in caught))


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    load()
    return ThreadpoolController()


def _flag(predict: Callable[[Floats], Any], rows: Floats) -> Flags:
    return np.asarray(predict(rows) if len(rows) else [], dtype=bool)
