"""Splitting the rows as the rules will meet them: at random, by time, or by group."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from boxopt.conditions import threshold_text
from boxopt.errors import InputError, checked_count
from boxopt.features import Feature, Floats, Name, find_name
from boxopt.problem import Problem, row_weights
from boxopt.runtime.text import nearest
from boxopt.search.samples import Copies, relative, stratified_folds
from boxopt.tables.encoding import learn_features

_DAY = 86_400e6
# Dates still count as sorted if this share of their steps goes the other way.
_OUT_OF_ORDER = 0.1


class Split(NamedTuple):
    """The weights to learn from, and those to test on. Each is 0 for the rows outside it."""

    training: Floats
    test: Floats
    name: str


class Scheme(NamedTuple):
    """How to split. `keys` has each row's time or group. A time with no `column` is the rows' order."""

    kind: Literal["random", "time", "group", "test"] = "random"
    column: Feature | None = None
    keys: Floats | None = None


def checked_scheme(problem: Problem, time: Any = None, group: Any = None) -> Scheme:
    """Each is a feature's name, or has a value for each row. A `time` of True is the order of the rows."""
    if time is not None and group is not None:
        raise InputError("validate by time or by group, not by both")
    if time is True:
        columns = zip(problem.features, problem.X.T, strict=True)
        check_oldest_first({feature.name: values for feature, values in columns if feature.kind == "date"})
        return Scheme("time", None, np.arange(problem.n_rows, dtype=np.float64))
    if time is None and group is None:
        return Scheme()
    kind: Any = "group" if time is None else "time"
    column, keys = _column(problem, group if time is None else time, kind)
    if kind == "time" and column.kind == "category" and not column.ordered:
        raise InputError(
            f"the time {column.name!r} is text with no order; give dates, numbers or ordered levels"
        )
    return Scheme(kind, column, keys)


def make_splits(problem: Problem, scheme: Scheme, n_folds: int, seed: int, copies: Copies) -> list[Split]:
    """At most `n_folds` splits, each of which has both classes to learn from."""
    n_folds = checked_count("the number of folds", n_folds, minimum=2)
    if scheme.keys is not None and scheme.kind == "time":
        splits = _by_time(problem, scheme.keys, scheme.column, n_folds)
    else:
        if scheme.keys is None:
            folds = stratified_folds(problem, n_folds, seed=seed, copies=copies)
        else:
            folds = _by_group(problem, scheme.keys, n_folds, seed)
        total = sum(folds, np.zeros(problem.n_rows))
        splits = [Split(total - fold, fold, str(number)) for number, fold in enumerate(folds, start=1)]
    return [each for each in splits if each.training[problem.y].any() and each.training[~problem.y].any()]


def check_oldest_first(dates: Mapping[Name, Any]) -> None:
    """Refuse a table whose only sorted dates fall."""
    steps = {name: np.diff(values[~pd.isna(values)]).astype(np.float64) for name, values in dates.items()}
    rising = {name: np.mean(each[each != 0] > 0) for name, each in steps.items() if each.any()}
    if rising and min(rising.values()) <= _OUT_OF_ORDER and max(rising.values()) < 1 - _OUT_OF_ORDER:
        name = min(rising, key=rising.__getitem__)
        raise InputError(
            f"the dates in {name!r} fall down the table, so the past would be predicted from the future; "
            f"split by that column (--split-time {name!r}), or put the oldest row first"
        )


def _column(problem: Problem, given: Any, kind: str) -> tuple[Feature, Floats]:
    names = [feature.name for feature in problem.features]
    if isinstance(given, str | int):
        if (position := find_name(given, names)) is None:
            raise InputError(f"there is no feature {given!r} for the {kind}{nearest(given, names)}")
        return problem.features[position], problem.X[:, position]
    if np.shape(given) != (problem.n_rows,):
        raise InputError(
            f"the {kind} needs a feature's name, or a value for each of the {problem.n_rows} rows"
        )
    values = pd.Series(given)
    name = kind if values.name is None else str(values.name)
    if kind == "group":
        # Long numeric IDs would merge as floats.
        codes = pd.factorize(values)[0]
        return Feature(name), np.where(codes < 0, np.nan, codes)
    (feature,), matrix = learn_features(values.to_frame(name), keep_order=True)
    return feature, matrix[:, 0]


def _by_time(problem: Problem, times: Floats, column: Feature | None, n_folds: int) -> list[Split]:
    """Cut the rows into periods of about equal size. Each but the first is tested after learning from all
    the earlier ones. Rows of one time stay together, and those with no time are left out.
    """
    is_used = ~np.isnan(times) & (problem.weights > 0)
    distinct, rank = np.unique(times[is_used], return_inverse=True)
    if len(distinct) <= n_folds + 1:
        period_of_time = np.arange(len(distinct))
    else:
        sizes = np.bincount(rank, row_weights(problem)[is_used])
        period_of_time = ((np.cumsum(sizes) - sizes / 2) / sizes.sum() * (n_folds + 1)).astype(np.intp)
    period = np.full(problem.n_rows, np.nan)
    period[is_used] = period_of_time[rank]
    splits = []
    for number in np.unique(period_of_time)[1:]:
        first, last = distinct[period_of_time == number][[0, -1]].tolist()
        if column is None:
            name = f"rows {first + 1:,.0f} to {last + 1:,.0f}"
        else:
            if column.kind == "date" and last - first >= 7 * _DAY:
                first, last = first // _DAY * _DAY, last // _DAY * _DAY
            name = " to ".join(dict.fromkeys(threshold_text(column, end) for end in (first, last)))
        splits.append(Split(problem.weights * (period < number), problem.weights * (period == number), name))
    return splits


def _by_group(problem: Problem, groups: Floats, n_folds: int, seed: int) -> list[Floats]:
    """Each group goes whole to one fold. A row with no group is a group of its own."""
    group = np.unique(groups, return_inverse=True, equal_nan=False)[1]
    sizes, positives = (np.bincount(group, each) for each in (problem.weights, problem.weights * problem.y))
    n_folds = max(2, min(n_folds, int(np.count_nonzero(positives))))
    # Dealing the groups with the most positives first, to and fro, keeps the folds alike.
    order = np.lexsort(
        (np.random.default_rng(seed).permutation(len(sizes)), -relative(sizes), -relative(positives))
    )
    turn = np.arange(len(order)) % (2 * n_folds)
    fold_of = np.empty(len(order), dtype=np.intp)
    fold_of[order] = np.minimum(turn, 2 * n_folds - 1 - turn)
    folds = (problem.weights * (fold_of[group] == number) for number in range(n_folds))
    return [fold for fold in folds if fold.any()]
