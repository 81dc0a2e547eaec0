"""Warnings about columns that give the label away."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import threshold_text
from boxopt.data.identifiers import is_counter
from boxopt.data.table import listed, shown
from boxopt.features import Feature, Flags, Floats
from boxopt.problem import Problem

_MIN_PRECISION = 0.98
# A column that alone catches this share of the positives is the label under another name.
_WHOLE_SHARE = 0.98
# A flag is set in hardly any negative, so a small share of the positives is already telling.
_FLAG_SHARE = 0.05
_LEVEL_SHARE = 0.25
_FLAG_QUIET_SHARE = 0.995
# The most that a sign may owe to chance, before allowing for the number of columns.
_CHANCE = 1e-6
_MIN_ROWS = 5


class _Sign(NamedTuple):
    """Rows that a column marks out, and the share of positives they must hold to be suspect."""

    wording: str
    rows: Flags
    least_share: float


def find_leaks(problem: Problem) -> dict[int, str]:
    """A warning, by position, for each column that seems to record the outcome rather than predict it."""
    warnings = {}
    for position, feature in enumerate(problem.features):
        column = np.ascontiguousarray(problem.X[:, position])
        signs = _level_signs if feature.kind == "category" else _threshold_signs
        found = [*_flag_signs(feature, column, problem), *signs(feature, column, problem)]
        warning = next(filter(None, (_warning(feature, sign, problem) for sign in found)), None)
        if warning:
            warnings[position] = warning
    return warnings


def like_neighbours(problem: Problem, leaks: Collection[int]) -> list[int]:
    """The other columns in a run of like flags that holds several leaks.

    A flag for a rare or random cause shows nothing in the figures, but is recorded with the others.
    """
    if len(leaks) < 2:
        return []
    neighbours = []
    for kind, members in groupby(range(problem.n_features), lambda at: _flag_kind(problem, at)):
        run = list(members)
        if kind is not None and sum(at in leaks for at in run) >= 2:
            neighbours += [at for at in run if at not in leaks]
    return neighbours


def counter_warnings(problem: Problem, boxes: Boxes | None) -> list[str]:
    """One for each row counter that the rules use, if the positives stand together."""
    if boxes is None or np.count_nonzero(np.diff(problem.y, prepend=False, append=False)) > 2:
        return []
    used = {at: problem.features[at] for at in boxes.used_features}
    return [
        f"The rules use {feature.name!r}, which counts the rows, and the positives stand together in the "
        f"file. Unless it is a real measurement, they mean nothing: pass --drop {feature.name!r}."
        for at, feature in used.items()
        if feature.kind == "number" and is_counter(problem.X[:, at])
    ]


def _flag_kind(problem: Problem, position: int) -> str | None:
    """The usual value of a column that is set, but in hardly any negative."""
    column = problem.X[:, position]
    usual, is_usual = _usual(column, problem)
    if is_usual.all() or np.mean(is_usual[~problem.y]) < _FLAG_QUIET_SHARE:
        return None
    return _value_text(problem.features[position], usual)


def _usual(column: Floats, problem: Problem) -> tuple[float, Flags]:
    """The negatives' median, which is the value that nearly all of them share if any is, and its rows."""
    negatives = column[~problem.y]
    usual = float(np.partition(negatives, len(negatives) // 2)[len(negatives) // 2])
    return usual, np.isnan(column) if np.isnan(usual) else column == usual


def _warning(feature: Feature, sign: _Sign, problem: Problem) -> str | None:
    caught = problem.weights[sign.rows & problem.y]
    n_caught, marked = np.count_nonzero(caught), problem.weights[sign.rows].sum()
    base_rate = problem.total_positive / (problem.total_positive + problem.total_negative)
    if n_caught < _MIN_ROWS or base_rate**n_caught * problem.n_features > _CHANCE:
        return None
    precision, share = caught.sum() / marked, caught.sum() / problem.total_positive
    if precision < max(_MIN_PRECISION, 1 - (1 - base_rate) / 10) or share < sign.least_share:
        return None
    return (
        f"Column {feature.name!r} may give the label away: where it is {sign.wording}, "
        f"{int(100 * precision)}% of the rows are positive ({int(100 * share)}% of all positives). "
        f"If it is not known before the outcome, leave it out with --drop {feature.name!r}."
    )


def _flag_signs(feature: Feature, column: Floats, problem: Problem) -> Iterator[_Sign]:
    """Being missing, or being anything but the one value that the negatives have."""
    is_missing = np.isnan(column)
    yield _Sign("missing", is_missing, _LEVEL_SHARE)
    usual, is_usual = _usual(column, problem)
    if np.mean(is_usual[~problem.y]) >= _FLAG_QUIET_SHARE:
        yield _Sign(f"not {_value_text(feature, usual)}", ~is_usual & ~is_missing, _FLAG_SHARE)


def _level_signs(feature: Feature, column: Floats, problem: Problem) -> Iterator[_Sign]:
    codes = np.nan_to_num(column, nan=len(feature.levels)).astype(np.intp)
    positive, total = (
        np.bincount(codes, weights) for weights in (problem.weights * problem.y, problem.weights)
    )
    is_telling = (positive >= _MIN_PRECISION * total) & (np.bincount(codes) >= _MIN_ROWS) & (total > 0)
    telling = np.flatnonzero(is_telling[: len(feature.levels)])
    if len(telling):
        levels = listed([feature.levels[code] for code in telling], " or ", most=4)
        yield _Sign(levels, np.isin(codes, telling), _LEVEL_SHARE)


def _threshold_signs(feature: Feature, column: Floats, problem: Problem) -> Iterator[_Sign]:
    """One side of a threshold that holds nearly every positive."""
    positives = np.sort(column[problem.y & ~np.isnan(column)])
    if len(positives):
        for spare in sorted({0, int((1 - _WHOLE_SHARE) * len(positives))}):
            low, high = float(positives[spare]), float(positives[-1 - spare])
            yield _Sign(f"at least {_value_text(feature, low)}", column >= low, _WHOLE_SHARE)
            yield _Sign(f"at most {_value_text(feature, high)}", column <= high, _WHOLE_SHARE)


def _value_text(feature: Feature, value: float) -> str:
    if np.isnan(value):
        return "missing"
    return shown(feature.levels[int(value)]) if feature.kind == "category" else threshold_text(feature, value)
