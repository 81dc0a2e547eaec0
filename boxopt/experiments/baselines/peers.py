"""Other learners of small models: the trees and rule lists that people would use instead of boxes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import import_module, metadata
from typing import Any

import numpy as np
import pandas as pd

from boxopt.errors import UnavailableError
from boxopt.experiments.baselines.contract import (
    Baseline,
    Encoder,
    Model,
    Task,
    binary_tree_size,
    cost_weights,
    isolated,
    rows_with_blanks,
    size_of_paths,
    tree_size,
    weighted_rows,
)
from boxopt.features import Flags, Floats
from boxopt.problem import Problem

# At the libraries' defaults, 0.05 and 5, both optimal trees are too coarse for a fair comparison.
_LEAF_COST, _THRESHOLDS = 0.02, 10
_N_SEEDS = 2**30


def _has_row_weights(task: Task) -> bool:
    return bool(np.ptp(task.costs[task.y]) or np.ptp(task.costs[~task.y]))


def _cart8(task: Task) -> Model:
    from sklearn.tree import DecisionTreeClassifier

    model = DecisionTreeClassifier(max_leaf_nodes=8, random_state=task.seed)
    model.fit(task.X, task.y, sample_weight=task.costs)
    return Model(model.predict, tree_size(model))


def _figs(task: Task) -> Model:
    from imodels import FIGSClassifier

    model = FIGSClassifier(max_rules=8, random_state=task.seed)
    model.fit(task.X, task.y.astype(int), sample_weight=task.costs)
    # A sum of trees is no union of boxes. Its splits are the least that a reader has to take in.
    return Model(model.predict, (None, int(model.complexity_)))


def _fast_small_tree(task: Task) -> Model:
    from imodels import FastSmallTreeClassifier

    # The cost of a leaf is a share of all the costs, so they must sum to 1 over the rows.
    miss, false_alarm = (task.costs[rows].mean() / task.costs.sum() for rows in (task.y, ~task.y))
    model = FastSmallTreeClassifier(_LEAF_COST, task.time_limit, costs=[[0, miss], [false_alarm, 0]])
    model.fit(task.X, task.y.astype(int))
    notes = ["FastSmallTree takes no row weights, so each row had its class's mean"] * _has_row_weights(task)
    if not model.optimal_:
        notes.append(f"FastSmallTree stopped at its {model.stop_reason_} limit, with no proof")
    return Model(model.predict, tree_size(model.estimator_), tuple(notes), not model.optimal_)


def _streed(task: Task) -> Model:
    from pystreed import STreeDClassifier, STreeDInstanceCostSensitiveClassifier
    from pystreed.binarizer import KThresholdBinarizer

    # Left to itself, the model takes a column of 0 and 1 for binary, whatever new rows hold.
    cuts = KThresholdBinarizer("quantile", _THRESHOLDS).fit(task.X)
    column_of_cut = np.repeat(np.arange(task.X.shape[1]), cuts.n_thresholds_)
    if not len(column_of_cut):
        return _constant(task)
    settings = {"max_depth": 3, "time_limit": task.time_limit, "random_seed": task.seed}
    if not _has_row_weights(task) and np.isclose(
        task.costs[task.y].sum(), task.costs[~task.y].sum(), rtol=1e-9
    ):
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
    return binary_tree_size(*zip(*table, strict=True))


def _constant(task: Task) -> Model:
    flags_all = bool(task.costs[task.y].sum() > task.costs[~task.y].sum())
    return Model(lambda rows: np.full(len(rows), flags_all), (int(flags_all), 0))


def _ripper(task: Task) -> Model:
    from wittgenstein import RIPPER

    model = RIPPER(random_state=task.seed)
    model.fit(task.X.copy(), task.y.astype(int), pos_class=1)
    size = size_of_paths(
        [(test.feature, face) for test in rule.conds for face in _faces(test.val, task.X[test.feature])]
        for rule in model.ruleset_.rules
    )
    notes = ("RIPPER takes no weights, so every error counted the same",) * bool(np.ptp(task.costs))
    return Model(model.predict, size, notes)


def _ripper_tables(problem: Problem, rows: Floats) -> tuple[pd.DataFrame, Flags, Floats, pd.DataFrame]:
    """As `weighted_rows`, but RIPPER reads categories itself, and its rounded bins suit unscaled numbers."""
    counted = problem.weights > 0
    n_counted = int(counted.sum())
    columns: dict[str, Any] = {}
    for feature, column in zip(problem.features, np.vstack([problem.X[counted], rows]).T, strict=True):
        known = column[:n_counted][np.isfinite(column[:n_counted])]
        columns[f"x{len(columns)}"] = (
            [f"={level}" for level in column]
            if feature.kind == "category"
            else np.nan_to_num(column, nan=np.nan, neginf=min(known, default=0), posinf=max(known, default=0))
        )
    table = pd.DataFrame(columns)
    return table[:n_counted], problem.y[counted], cost_weights(problem)[counted], table[n_counted:]


def _faces(value: str | float, column: pd.Series) -> str:
    """The faces of a RIPPER test: a level ("=3"), a bin ("<1.5", "1.5 - 2") or a single value."""
    if isinstance(value, str):
        return value[0] if value[0] in "<=>" else "<>"
    return "<" * bool(value < column.max()) + ">" * bool(value > column.min())


def _peer(
    title: str,
    package: str,
    fit: Callable[[Task], Model],
    *,
    encode: Encoder = weighted_rows,
    is_greedy: bool = False,
) -> Baseline:
    @cache
    def load() -> dict[str, str]:
        with isolated(0):
            try:
                import_module("sklearn" if package == "scikit-learn" else package)
                # A first fit compiles and imports what later ones would otherwise be timed for.
                points = np.random.default_rng(0).random((40, 2))
                tiny = Problem(points, (points > 0.4).all(axis=1))
                fit(Task(tiny, *encode(tiny, points), seed=0, time_limit=60))
            except ImportError as error:
                reason = str(error).partition("\n")[0]
                raise UnavailableError(
                    f"{title} needs a recent {package} ({reason}): in boxopt's folder, pip install '.[bench]'"
                ) from error
        return {package: metadata.version(package)}

    return Baseline(title, load, fit, encode, is_greedy, _N_SEEDS)


PEERS: dict[str, Baseline] = {
    "cart8": _peer("CART, 8 leaves", "scikit-learn", _cart8, encode=rows_with_blanks, is_greedy=True),
    "figs": _peer("FIGS, 8 splits", "imodels", _figs, is_greedy=True),
    "fast_small_tree": _peer("FastSmallTree", "imodels", _fast_small_tree),
    "streed": _peer("STreeD, depth 3", "pystreed", _streed),
    "ripper": _peer("RIPPER (wittgenstein)", "wittgenstein", _ripper, encode=_ripper_tables, is_greedy=True),
}
