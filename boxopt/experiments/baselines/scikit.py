"""The baselines that scikit-learn has."""

from __future__ import annotations

import hashlib
import pickle
import time
import warnings
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from boxopt.experiments.baselines.contract import Model, Task, tree_size
from boxopt.features import Flags, Floats

# The defaults of R's rpart: cp, minsplit and minbucket.
_COMPLEXITY, _MIN_SAMPLES_SPLIT, _MIN_SAMPLES_LEAF = 0.01, 20, 7

# The forest does not depend on c, so one serves a whole sweep: its votes, its seconds and its notes.
_Votes = tuple[Floats, float, tuple[str, ...]]
_FOREST_CACHE: dict[bytes, _Votes] = {}
_MAX_CACHED_FORESTS = 32


@cache
def load() -> dict[str, str]:
    for part in ("ensemble", "linear_model", "preprocessing", "svm", "tree"):
        import_module(f"sklearn.{part}")
    return {"scikit-learn": import_module("sklearn").__version__}


def logistic(task: Task) -> Model:
    from sklearn.linear_model import LogisticRegression

    return _standardised(LogisticRegression(max_iter=1000), task)


def svm(task: Task) -> Model:
    from sklearn.svm import SVC

    return _standardised(SVC(), task)


def forest(task: Task) -> Model:
    """Trees grown until pure hardly feel class weights, so c moves the share of votes that a row needs."""
    key = hashlib.sha256(pickle.dumps((task.X, task.y, task.weights, task.rows, task.seed))).digest()
    if key not in _FOREST_CACHE:
        if len(_FOREST_CACHE) >= _MAX_CACHED_FORESTS:
            del _FOREST_CACHE[next(iter(_FOREST_CACHE))]
        _FOREST_CACHE[key] = _forest_votes(task)
    votes, seconds, notes = _FOREST_CACHE[key]
    return Model(lambda _: votes > _needed_probability(task), notes=notes, seconds=seconds)


def _forest_votes(task: Task) -> _Votes:
    from sklearn.ensemble import RandomForestClassifier

    model, began = RandomForestClassifier(random_state=task.seed), time.perf_counter()
    notes = _fit(model, task.X, task.y, task.weights)
    seconds = time.perf_counter() - began
    return model.predict_proba(task.rows)[:, 1] if len(task.rows) else np.zeros(0), seconds, notes


def adaboost(task: Task) -> Model:
    from sklearn.ensemble import AdaBoostClassifier

    model = AdaBoostClassifier(random_state=task.seed)
    try:
        return Model(model.predict, notes=_fit(model, task.X, task.y, task.costs))
    except ValueError as error:
        if "worse than random" not in str(error):
            raise
        notes = ("no stump beats chance, so AdaBoost flags nothing",)
        return Model(lambda rows: np.zeros(len(rows)), notes=notes)


def boosting(task: Task) -> Model:
    """It estimates probabilities, and c sets the one that a row needs: for "balanced", the base rate."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    # scikit-learn cannot bin a column that has no value.
    task.X[:, np.isnan(task.X).all(axis=0)] = 0
    model = HistGradientBoostingClassifier(
        max_depth=4, learning_rate=0.05, max_iter=200, random_state=task.seed
    )
    notes = _fit(model, task.X, task.y, task.weights if np.ptp(task.weights) else None)
    return Model(lambda rows: model.predict_proba(rows)[:, 1] > _needed_probability(task), notes=notes)


def _needed_probability(task: Task) -> float:
    return task.problem.negative_weight / (1 + task.problem.negative_weight)


def cart(task: Task) -> Model:
    from sklearn.tree import DecisionTreeClassifier

    model = DecisionTreeClassifier(
        min_samples_split=_MIN_SAMPLES_SPLIT, min_samples_leaf=_MIN_SAMPLES_LEAF, random_state=task.seed
    )
    is_positive = pruned_labels(model.fit(task.X, task.y, sample_weight=task.costs).tree_, _COMPLEXITY)
    return Model(lambda rows: is_positive[model.apply(rows)], tree_size(model, is_positive))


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


def _standardised(model: Any, task: Task) -> Model:
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(task.X, sample_weight=task.weights)
    notes = _fit(model, scaler.transform(task.X), task.y, task.costs)
    return Model(lambda rows: model.predict(scaler.transform(rows)), notes=notes)


def _fit(model: Any, train: Floats, y: Flags, weights: Floats | None) -> tuple[str, ...]:
    """Fit, and return the first line of each warning."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        model.fit(train, y, sample_weight=weights)
    return tuple(dict.fromkeys(str(warning.message).partition("\n")[0] for warning in caught))
