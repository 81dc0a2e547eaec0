"""The baselines that a Python library has. Each imports it when it is first used."""

from __future__ import annotations

import hashlib
import pickle
import time
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from boxopt.experiments.baselines.contract import Model, Task, known_values, size_of_paths, tree_size
from boxopt.features import Flags, Floats
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline
from boxopt.search.fast_boxes import fit_fast_boxes

# At the libraries' defaults, 0.05 and 5, both optimal trees are too coarse for a fair comparison.
_LEAF_COST, _THRESHOLDS = 0.02, 10
# The defaults of R's rpart: cp, minsplit and minbucket.
_COMPLEXITY, _MIN_SAMPLES_SPLIT, _MIN_SAMPLES_LEAF = 0.01, 20, 7

# The forest does not depend on c, so one serves a whole sweep: its votes, its seconds and its notes.
_FORESTS: dict[bytes, tuple[Floats, float, tuple[str, ...]]] = {}
_MAX_FORESTS = 32


def fast_published(task: Task) -> Model:
    """Fast Boxes with none of our additions, and with the three inner folds of Goh and Rudin's protocol."""
    problem = Problem(task.X, task.y, task.problem.negative_weight, sample_weight=task.weights, positive=True)
    deadline = Deadline.after(task.time_limit)
    boxes = fit_fast_boxes(problem, published=True, seed=task.seed, deadline=deadline, n_folds=3).boxes
    return Model(lambda rows: boxes.apply(rows) > 0, (boxes.n_boxes, boxes.n_conditions))


def logistic(task: Task) -> Model:
    from sklearn.linear_model import LogisticRegression

    return _standardised(LogisticRegression(max_iter=1000), task)


def svm(task: Task) -> Model:
    from sklearn.svm import SVC

    return _standardised(SVC(), task)


def forest(task: Task) -> Model:
    """Trees grown until pure hardly feel class weights, so c moves the share of votes that a row needs."""
    from sklearn.ensemble import RandomForestClassifier

    key = hashlib.sha256(pickle.dumps((task.X, task.y, task.weights, task.rows, task.seed))).digest()
    if key not in _FORESTS:
        if len(_FORESTS) >= _MAX_FORESTS:
            del _FORESTS[next(iter(_FORESTS))]
        model, began = RandomForestClassifier(random_state=task.seed), time.perf_counter()
        notes, seconds = _fit(model, task.X, task.y, task.weights), time.perf_counter() - began
        votes = model.predict_proba(task.rows)[:, 1] if len(task.rows) else np.zeros(0)
        _FORESTS[key] = votes, seconds, notes
    votes, seconds, notes = _FORESTS[key]
    return Model(lambda _: votes > _needed_probability(task), notes=notes, seconds=seconds)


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
    return Model(lambda rows: is_positive[model.apply(rows)], _size_of(model, is_positive))


def cart8(task: Task) -> Model:
    from sklearn.tree import DecisionTreeClassifier

    model = DecisionTreeClassifier(max_leaf_nodes=8, random_state=task.seed)
    model.fit(task.X, task.y, sample_weight=task.costs)
    return Model(model.predict, _size_of(model))


def _size_of(model: Any, is_positive: Flags | None = None) -> tuple[int, int]:
    """Of a scikit-learn tree. `is_positive` labels the nodes, by default as the tree does."""
    tree = model.tree_
    if is_positive is None:
        is_positive = model.classes_[np.argmax(tree.value[:, 0], axis=1)] == 1
    return tree_size(tree.children_left, tree.children_right, tree.feature, is_positive)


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


def _has_row_weights(task: Task) -> bool:
    return bool(np.ptp(task.costs[task.y]) or np.ptp(task.costs[~task.y]))


def figs(task: Task) -> Model:
    from imodels import FIGSClassifier

    model = FIGSClassifier(max_rules=8, random_state=task.seed)
    model.fit(task.X, task.y.astype(int), sample_weight=task.costs)
    # A sum of trees is no union of boxes. Its splits are the least that a reader has to take in.
    return Model(model.predict, (None, int(model.complexity_)))


def fast_small_tree(task: Task) -> Model:
    from imodels import FastSmallTreeClassifier

    # The cost of a leaf is a share of all the costs, so they must sum to 1 over the rows.
    miss, false_alarm = (task.costs[rows].mean() / task.costs.sum() for rows in (task.y, ~task.y))
    model = FastSmallTreeClassifier(_LEAF_COST, task.time_limit, costs=[[0, miss], [false_alarm, 0]])
    model.fit(task.X, task.y.astype(int))
    notes = ["FastSmallTree takes no row weights, so each row had its class's mean"] * _has_row_weights(task)
    if not model.optimal_:
        notes.append(f"FastSmallTree stopped at its {model.stop_reason_} limit, with no proof")
    return Model(model.predict, _size_of(model.estimator_), tuple(notes), not model.optimal_)


def streed(task: Task) -> Model:
    from pystreed import STreeDClassifier, STreeDInstanceCostSensitiveClassifier
    from pystreed.binarizer import KThresholdBinarizer

    # Left to itself, the model takes a column of 0 and 1 for binary, whatever new rows hold.
    cuts = KThresholdBinarizer("quantile", _THRESHOLDS).fit(task.X)
    column_of_cut = np.repeat(np.arange(task.X.shape[1]), cuts.n_thresholds_)
    if not len(column_of_cut):
        return _constant(task)
    settings = {"max_depth": 3, "time_limit": task.time_limit, "random_seed": task.seed % 2**30}
    is_balanced = np.isclose(task.costs[task.y].sum(), task.costs[~task.y].sum(), rtol=1e-9)
    if is_balanced and not _has_row_weights(task):
        model, target = STreeDClassifier("balanced-accuracy", **settings), task.y.astype(int)
    else:
        model = STreeDInstanceCostSensitiveClassifier(**settings)
        target = np.column_stack([task.costs * task.y, task.costs * ~task.y])
    model.fit(cuts.transform(task.X).to_numpy(), target)
    if not model.is_fitted():
        notes = ("STreeD stopped at its time limit with no tree, so every row gets the cheaper class",)
        return replace(_constant(task), notes=notes, was_stopped=True)
    was_stopped = not model.fit_result.is_optimal()
    return Model(
        lambda rows: model.predict(cuts.transform(rows).to_numpy()),
        _streed_size(model.tree_, column_of_cut),
        ("STreeD stopped at its time limit, with no proof",) * was_stopped,
        was_stopped,
    )


def _streed_size(root: Any, column_of_cut: Any) -> tuple[int, int]:
    nodes, table = [root], []
    for node in nodes:
        if node.is_leaf_node():
            table.append((-1, -1, -1, node.label == 1))
        else:
            table.append((len(nodes), len(nodes) + 1, column_of_cut[node.feature], False))
            nodes.extend([node.right_child, node.left_child])
    return tree_size(*zip(*table, strict=True))


def _constant(task: Task) -> Model:
    flags_all = bool(task.costs[task.y].sum() > task.costs[~task.y].sum())
    return Model(lambda rows: np.full(len(rows), flags_all), (int(flags_all), 0))


def ripper(task: Task) -> Model:
    from wittgenstein import RIPPER

    model = RIPPER(random_state=task.seed)
    model.fit(task.X.copy(), task.y.astype(int), pos_class=1)
    size = size_of_paths(
        [(test.feature, face) for test in rule.conds for face in _faces(test.val, task.X[test.feature])]
        for rule in model.ruleset_.rules
    )
    notes = ("RIPPER takes no weights, so every error counted the same",) * bool(np.ptp(task.costs))
    return Model(model.predict, size, notes)


def ripper_rows(problem: Problem, rows: Floats) -> pd.DataFrame:
    """RIPPER reads categories itself, and its rounded bins suit unscaled numbers."""
    columns: dict[str, Any] = {}
    for feature, column in zip(problem.features, np.vstack([problem.X, rows]).T, strict=True):
        known = known_values(problem, column)
        columns[f"x{len(columns)}"] = (
            [f"={level}" for level in column]
            if feature.kind == "category"
            else np.nan_to_num(column, nan=np.nan, neginf=min(known, default=0), posinf=max(known, default=0))
        )
    return pd.DataFrame(columns)


def _faces(value: str | float, column: pd.Series) -> str:
    """The faces of a RIPPER test: a level ("=3"), a bin ("<1.5", "1.5 - 2") or a single value."""
    if isinstance(value, str):
        return value[0] if value[0] in "<=>" else "<>"
    return "<" * bool(value < column.max()) + ">" * bool(value > column.min())
