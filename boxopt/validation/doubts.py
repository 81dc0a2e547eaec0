"""Warnings about columns that give the label away, or that only mark time."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import Interval, LevelSet, threshold_text
from boxopt.features import Feature, Flags, Floats, doubt_warnings
from boxopt.problem import Problem
from boxopt.tables.screening import is_counter
from boxopt.tables.table import listed, quoted
from boxopt.validation.splits import Scheme

_MIN_PRECISION = 0.98
# A column that alone catches this share of the positives is the label under another name.
_MIN_THRESHOLD_RECALL = 0.98
# A flag is set in hardly any negative, so a small share of the positives is already suspect.
_MIN_FLAG_RECALL = 0.05
_MIN_LEVEL_RECALL = 0.25
_MIN_FLAG_SPECIFICITY = 0.995
# The limit on the probability of the evidence by chance, times the number of columns.
_MAX_P_VALUE = 1e-6
_MIN_ROWS = 5


class _Evidence(NamedTuple):
    """The rows that meet a condition on one column, and the recall at which that suggests a leak."""

    condition: str
    vague: str
    """The condition in words that quote no cell."""
    rows: Flags
    min_recall: float


def data_warnings(
    problem: Problem, models: Sequence[Boxes | None], scheme: Scheme | None = None
) -> list[str]:
    """Signs in the training table that any of these models will do worse than its figures say."""
    used = (warning for boxes in models for warning in model_warnings(problem, boxes, scheme))
    return [*dict.fromkeys(used), *leak_warnings(problem, models)]


def model_warnings(problem: Problem, boxes: Boxes | None, scheme: Scheme | None = None) -> list[str]:
    return [*rule_warnings(problem, boxes), *time_warnings(problem, boxes, scheme)]


def leak_warnings(problem: Problem, models: Sequence[Boxes | None]) -> list[str]:
    """A warning for each column that leaks the label, and then the flags that drop them all."""
    leaks = find_leaks(problem, {at for boxes in models if boxes for at in boxes.used_features})
    words = [word for at in leaks for word in ("--drop", str(problem.features[at].name))]
    flags = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    return [*leaks.values(), *[f"To leave all of these out, run again with {flags}"] * (len(leaks) > 1)]


def find_leaks(problem: Problem, used: Container[int]) -> dict[int, str]:
    """A warning, by position, for each column that seems to record the outcome rather than predict it.

    Warnings are passed on with the rules, so they quote the values only of the `used` columns.
    """
    warnings = {}
    for position, feature in enumerate(problem.features):
        column = np.ascontiguousarray(problem.X[:, position])
        find_evidence = _level_evidence if feature.kind == "category" else _threshold_evidence
        found = [*_flag_evidence(feature, column, problem), *find_evidence(feature, column, problem)]
        found = found if position in used else [each._replace(condition=each.vague) for each in found]
        warning = next(filter(None, (_warning(feature, evidence, problem) for evidence in found)), None)
        if warning:
            warnings[position] = warning
    return warnings


def kept_rule_notes(problem: Problem, kept: Boxes) -> list[str]:
    """Signs that rules to keep were meant for another label, or misspell a level."""
    notes = []
    theirs, ours = kept.labels.positive, problem.labels.positive
    if kept.labels.target is not None and str(theirs) != str(ours):
        notes.append(f"The kept rules predict {theirs!r}, but here they flag {ours!r}.")
    for part in (condition for box in problem.keep for condition in box if isinstance(condition, LevelSet)):
        feature, column = problem.features[part.feature], problem.X[:, part.feature]
        notes += [
            f"No row has the level {level!r} in column {feature.name!r}, which a kept rule names."
            for level in part.levels
            if feature.levels.index(level) not in column
        ]
    return list(dict.fromkeys(notes))


def rule_warnings(problem: Problem, boxes: Boxes | None) -> list[str]:
    """The warnings about the columns that the rules use."""
    if boxes is None:
        return []
    return [*_counter_warnings(problem, boxes), *doubt_warnings(problem.features, boxes.used_features)]


def _counter_warnings(problem: Problem, boxes: Boxes) -> list[str]:
    """A warning for each row counter that the rules use, if the positives are contiguous."""
    if np.count_nonzero(np.diff(problem.y, prepend=False, append=False)) > 2:
        return []
    used = {at: problem.features[at] for at in boxes.used_features}
    return [
        f"The rules use {feature.name!r}, which counts the rows, and the positives stand together in the "
        f"file. Unless it is a real measurement, they mean nothing: pass --drop {feature.name!r}."
        for at, feature in used.items()
        if feature.kind == "number" and is_counter(problem.X[:, at])
    ]


def _usual_value(column: Floats, problem: Problem) -> tuple[float, Flags]:
    """The negatives' median, which is the value that nearly all of them share if any is, and its rows."""
    negatives = column[~problem.y]
    usual = float(np.partition(negatives, len(negatives) // 2)[len(negatives) // 2])
    return usual, np.isnan(column) if np.isnan(usual) else column == usual


def _is_flag(is_usual: Flags, problem: Problem) -> bool:
    negatives = is_usual[~problem.y]
    return int(np.count_nonzero(negatives)) / len(negatives) >= _MIN_FLAG_SPECIFICITY


def _warning(feature: Feature, evidence: _Evidence, problem: Problem) -> str | None:
    if not evidence.rows.any():
        return None
    caught = problem.weights[evidence.rows & problem.y]
    n_caught, marked = np.count_nonzero(caught), problem.weights[evidence.rows].sum()
    base_rate = problem.total_positive / (problem.total_positive + problem.total_negative)
    if n_caught < _MIN_ROWS or base_rate**n_caught * problem.n_features > _MAX_P_VALUE:
        return None
    precision, share = caught.sum() / marked, caught.sum() / problem.total_positive
    if precision < max(_MIN_PRECISION, 1 - (1 - base_rate) / 10) or share < evidence.min_recall:
        return None
    return (
        f"Column {feature.name!r} may give the label away: where it is {evidence.condition}, "
        f"{int(100 * precision)}% of the rows are positive ({int(100 * share)}% of all positives). "
        f"If it is not known before the outcome, leave it out with --drop {feature.name!r}."
    )


def _flag_evidence(feature: Feature, column: Floats, problem: Problem) -> Iterator[_Evidence]:
    """The rows where the column is missing, and those where it differs from the negatives' usual value."""
    is_missing = np.isnan(column)
    yield _Evidence("missing", "missing", is_missing, _MIN_LEVEL_RECALL)
    usual, is_usual = _usual_value(column, problem)
    if _is_flag(is_usual, problem):
        text, vague = f"not {_value_text(feature, usual)}", "not its usual value"
        yield _Evidence(text, text if np.isnan(usual) else vague, ~is_usual & ~is_missing, _MIN_FLAG_RECALL)


def _level_evidence(feature: Feature, column: Floats, problem: Problem) -> Iterator[_Evidence]:
    codes = np.nan_to_num(column, nan=len(feature.levels)).astype(np.intp)
    positive, total = (
        np.bincount(codes, weights) for weights in (problem.weights * problem.y, problem.weights)
    )
    is_predictive = (positive >= _MIN_PRECISION * total) & (np.bincount(codes) >= _MIN_ROWS) & (total > 0)
    predictive = np.flatnonzero(is_predictive[: len(feature.levels)])
    if len(predictive):
        levels = listed([feature.levels[code] for code in predictive], " or ", limit=4)
        yield _Evidence(levels, "at certain levels", np.isin(codes, predictive), _MIN_LEVEL_RECALL)


def _threshold_evidence(feature: Feature, column: Floats, problem: Problem) -> Iterator[_Evidence]:
    """The rows on one side of a threshold, for thresholds that keep nearly every positive."""
    positives = np.sort(column[problem.y & ~np.isnan(column)])
    if len(positives):
        for n_outliers in sorted({0, int((1 - _MIN_THRESHOLD_RECALL) * len(positives))}):
            low, high = float(positives[n_outliers]), float(positives[-1 - n_outliers])
            yield _Evidence(
                f"at least {_value_text(feature, low)}", "high", column >= low, _MIN_THRESHOLD_RECALL
            )
            yield _Evidence(
                f"at most {_value_text(feature, high)}", "low", column <= high, _MIN_THRESHOLD_RECALL
            )


def _value_text(feature: Feature, value: float) -> str:
    if np.isnan(value):
        return "missing"
    return (
        quoted(feature.levels[int(value)]) if feature.kind == "category" else threshold_text(feature, value)
    )


_YEAR_WORDS = {"year", "yr", "fy", "jahr", "année", "annee", "año", "ano", "vintage"}
_CALENDAR_WORDS = _YEAR_WORDS | {"month", "quarter", "week", "day", "date", "period", "time", "timestamp"}
# These say when something else happened than the row, so new rows repeat them.
_PAST_WORDS = {"birth", "born", "dob", "birthdate", "built", "founded", "model", "made"}
_FIRST_YEAR, _LAST_YEAR = 1900, 2100
_MIN_TIME_ROWS = 50
# The share, of as many changes from row to row as chance gives, below which the values come in long runs.
_MAX_CHANGES = 0.05
_MIN_SHARE_IN_ORDER = 0.98


def time_warnings(problem: Problem, boxes: Boxes | None, scheme: Scheme | None = None) -> list[str]:
    times = scheme.keys if scheme and scheme.kind == "time" else None
    tested = {
        part.feature
        for box in boxes or ()
        for part in box
        if isinstance(part, LevelSet) or (isinstance(part, Interval) and (part.has_lower or part.has_upper))
    }
    warnings = []
    for at in sorted(tested):
        feature = problem.features[at]
        if reason := _why_it_marks_time(feature, problem.X[:, at], times):
            warnings.append(
                f"The rules use {feature.name!r}, which {reason}. If it only marks when a row was recorded, "
                f"they will not hold for later rows: leave it out with --drop {feature.name!r}."
            )
    return warnings


def _why_it_marks_time(feature: Feature, column: Floats, times: Floats | None) -> str | None:
    """Without `times`, the file's order may be any, so it counts only if the column's name agrees."""
    words = {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\dA-Z_]*", str(feature.name))}
    in_order = column if times is None else column[np.argsort(times, kind="stable")]
    values = in_order[~np.isnan(in_order)]
    if not words & _PAST_WORDS:
        if feature.kind == "date":
            return "is a date"
        if words & _YEAR_WORDS and _are_years(feature, values):
            return "is a year"
    if len(values) < _MIN_TIME_ROWS or (times is None and not words & _CALENDAR_WORDS):
        return None
    steps, when = (
        np.diff(values),
        "down the file" if times is None else "from the first row in time to the last",
    )
    n_changes = np.count_nonzero(steps)
    shares = np.unique(values, return_counts=True)[1] / len(values)
    if 0 < n_changes < _MAX_CHANGES * len(steps) * (1 - shares @ shares):
        return f"changes only {'once' if n_changes == 1 else f'{n_changes:,} times'} {when}"
    n_rises = np.count_nonzero(steps > 0)
    if n_changes >= _MIN_TIME_ROWS and max(n_rises, n_changes - n_rises) >= _MIN_SHARE_IN_ORDER * n_changes:
        return f"{'rises' if 2 * n_rises > n_changes else 'falls'} steadily {when}"
    return None


def _are_years(feature: Feature, values: Floats) -> bool:
    if feature.kind == "category":
        return all(re.search(r"(?:19|20)\d\d", str(level)) for level in feature.levels)
    return bool(((values >= _FIRST_YEAR) & (values <= _LAST_YEAR)).all())
