"""Warnings about rules that rest on a column which only marks time, and so will not hold later."""

from __future__ import annotations

import re

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import Interval, LevelSet
from boxopt.features import Feature, Floats
from boxopt.problem import Problem
from boxopt.sampling.splits import Scheme

_YEAR_WORDS = {"year", "yr", "fy", "jahr", "année", "annee", "año", "ano", "vintage"}
_CALENDAR_WORDS = _YEAR_WORDS | {"month", "quarter", "week", "day", "date", "period", "time", "timestamp"}
# These say when something else happened than the row, so new rows repeat them.
_PAST_WORDS = {"birth", "born", "dob", "birthdate", "built", "founded", "model", "made"}
_FIRST_YEAR, _LAST_YEAR = 1900, 2100
_MIN_ROWS = 50
# The share, of as many changes from row to row as chance gives, below which the values come in long runs.
_MAX_CHANGES = 0.05
_MIN_SHARE_IN_ORDER = 0.98


def time_warnings(problem: Problem, boxes: Boxes | None, scheme: Scheme = Scheme()) -> list[str]:  # noqa: B008
    times = scheme.keys if scheme.kind == "time" else None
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
    if len(values) < _MIN_ROWS or (times is None and not words & _CALENDAR_WORDS):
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
    if n_changes >= _MIN_ROWS and max(n_rises, n_changes - n_rises) >= _MIN_SHARE_IN_ORDER * n_changes:
        return f"{'rises' if 2 * n_rises > n_changes else 'falls'} steadily {when}"
    return None


def _are_years(feature: Feature, values: Floats) -> bool:
    if feature.kind == "category":
        return all(re.search(r"(?:19|20)\d\d", str(level)) for level in feature.levels)
    return bool(((values >= _FIRST_YEAR) & (values <= _LAST_YEAR)).all())
