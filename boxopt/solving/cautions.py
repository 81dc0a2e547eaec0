"""What every model takes with it to new rows: cautions about its columns, and figures to detect drift."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import Interval, LevelSet, threshold_text
from boxopt.expressions import raw_positions
from boxopt.features import Feature, Flags, Floats, doubt_warnings
from boxopt.model_file import ColumnFigures, TrainingFigures
from boxopt.problem import Problem, flagged_rows, row_weights
from boxopt.tables.screening import name_words, numbers_the_rows
from boxopt.tables.table import listed, quoted

CHANCE = "These rules may be no better than chance"
_KEPT_CHANCE = "The kept rules may be no better than chance, as their own model said."
_MAX_SAMPLE_ROWS = 20_000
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


def for_new_rows(problem: Problem, boxes: Boxes) -> Boxes:
    """The model as users get it."""
    figures = _training_figures(problem, boxes)
    return replace(boxes, _training=figures, cautions=training_cautions(problem, boxes))


def _training_figures(problem: Problem, boxes: Boxes) -> TrainingFigures:
    flagged = flagged_rows(problem, boxes)
    sample = np.random.default_rng(0).integers(problem.n_rows, size=_MAX_SAMPLE_ROWS)
    columns = []
    for at in boxes.used_features:
        column = problem.X[:, at]
        # This needs a sort, so a large table is sampled.
        some = column[sample] if len(column) > len(sample) else column
        commonest = np.unique(some[~np.isnan(some)], return_counts=True)[1].max(initial=0) / len(some)
        sets = [part for box in boxes for part in box if isinstance(part, LevelSet) and part.feature == at]
        feature, levels = problem.features[at], tuple(level for part in sets for level in part.levels)
        named = float(LevelSet(at, levels).holds(feature, column).mean()) if levels else None
        columns.append(ColumnFigures(feature.name, float(np.isnan(column).mean()), float(commonest), named))
    share = min(1.0, float(row_weights(problem)[flagged].sum() / row_weights(problem).sum()))
    return TrainingFigures(problem.n_rows, int(flagged.sum()), share, tuple(columns))


def training_cautions(problem: Problem, boxes: Boxes, times: Floats | None = None) -> tuple[str, ...]:
    """For doubtful kept rules, and for each column that may record the outcome or only mark time."""
    leaks = (_leak(problem, at, is_used=True) for at in boxes.used_features)
    # No fold can test kept rules that were learnt from these rows.
    kept = [_KEPT_CHANCE] * any(each.startswith((CHANCE, _KEPT_CHANCE)) for each in problem._kept_cautions)
    return (*kept, *filter(None, leaks), *_time_cautions(problem, boxes, times))


def data_warnings(problem: Problem, models: Sequence[Boxes | None]) -> list[str]:
    """The models' cautions, the guesses that they rest on, and the other columns that leak the label."""
    found = [boxes for boxes in models if boxes is not None]
    used = sorted({at for boxes in found for at in boxes.used_features})
    derived = [at for at, feature in enumerate(problem.features) if feature.definition]
    dropped = problem.requirements.ignore.intersection([*derived, *raw_positions(problem.features, derived)])
    offered = [at for at in range(problem.n_features) if at not in dropped]
    leaks = {at: leak for at in offered if (leak := _leak(problem, at, is_used=at in used))}
    words = [word for at in leaks for word in ("--drop", str(problem.features[at].name))]
    flags = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    warnings = [caution for boxes in found for caution in boxes.cautions]
    warnings += [*doubt_warnings(problem.features, used), *leaks.values()]
    if len(leaks) > 1:
        warnings.append(f"To leave out every column that may give the label away, run again with {flags}")
    return list(dict.fromkeys(warnings))


def _leak(problem: Problem, position: int, *, is_used: bool) -> str | None:
    """Why a column seems to record the outcome. This is passed on, so it quotes no cell of an unused one."""
    feature, column = problem.features[position], np.ascontiguousarray(problem.X[:, position])
    base_rate = problem.total_positive / (problem.total_positive + problem.total_negative)
    for condition, vague, rows, min_recall in _suspects(problem, feature, column):
        is_caught = rows & problem.y & (problem.weights > 0)
        caught, n_caught = problem.weights[is_caught].sum(), problem.counts[is_caught].sum()
        if n_caught < _MIN_ROWS or base_rate**n_caught * problem.n_features > _MAX_P_VALUE:
            continue
        precision, recall = caught / problem.weights[rows].sum(), caught / problem.total_positive
        if precision >= max(_MIN_PRECISION, 1 - (1 - base_rate) / 10) and recall >= min_recall:
            return (
                f"Column {feature.name!r} may give the label away: where it is "
                f"{condition if is_used else vague}, {int(100 * precision)}% of the rows are positive "
                f"({int(100 * recall)}% of all positives). "
                f"If it is not known before the outcome, leave it out with --drop {feature.name!r}."
            )
    return None


def _suspects(problem: Problem, feature: Feature, column: Floats) -> Iterator[tuple[str, str, Flags, float]]:
    """Each is a condition, the same in words that quote no cell, its rows, and the recall of a leak."""
    is_missing, negatives = np.isnan(column), column[~problem.y]
    yield "missing", "missing", is_missing, _MIN_LEVEL_RECALL
    # If nearly all negatives share a value, it is their median.
    usual = float(np.partition(negatives, len(negatives) // 2)[len(negatives) // 2])
    is_usual = is_missing if np.isnan(usual) else column == usual
    if np.count_nonzero(is_usual & ~problem.y) / len(negatives) >= _MIN_FLAG_SPECIFICITY:
        text, rows = f"not {_value_text(feature, usual)}", ~is_usual & ~is_missing
        yield text, text if np.isnan(usual) else "not its usual value", rows, _MIN_FLAG_RECALL
    if feature.kind == "category":
        codes = np.nan_to_num(column, nan=len(feature.levels)).astype(np.intp)
        positive, total = np.bincount(codes, problem.weights * problem.y), np.bincount(codes, problem.weights)
        is_common = (np.bincount(codes, problem.counts) >= _MIN_ROWS) & (total > 0)
        telling = np.flatnonzero((is_common & (positive >= _MIN_PRECISION * total))[: len(feature.levels)])
        if len(telling):
            levels = listed([feature.levels[code] for code in telling], " or ", limit=4)
            yield levels, "at certain levels", np.isin(codes, telling), _MIN_LEVEL_RECALL
    elif len(positives := np.sort(column[problem.y & ~is_missing])):
        # These thresholds keep nearly every positive.
        for n_outliers in sorted({0, int((1 - _MIN_THRESHOLD_RECALL) * len(positives))}):
            low, high = float(positives[n_outliers]), float(positives[-1 - n_outliers])
            yield f"at least {_value_text(feature, low)}", "high", column >= low, _MIN_THRESHOLD_RECALL
            yield f"at most {_value_text(feature, high)}", "low", column <= high, _MIN_THRESHOLD_RECALL


def _value_text(feature: Feature, value: float) -> str:
    if np.isnan(value):
        return "missing"
    if feature.kind == "category":
        return quoted(feature.levels[int(value)])
    return threshold_text(feature, value)


_YEAR_WORDS = {"year", "yr", "fy", "jahr", "année", "annee", "año", "ano", "vintage"}
_CALENDAR_WORDS = _YEAR_WORDS | {"month", "quarter", "week", "day", "date", "period", "time", "timestamp"}
# These say when something else happened than the row, so new rows repeat them.
_PAST_WORDS = {"birth", "born", "dob", "birthdate", "built", "founded", "model", "made"}
_FIRST_YEAR, _LAST_YEAR = 1900, 2100
_MIN_TIME_ROWS = 50
# The share, of as many changes from row to row as chance gives, below which the values come in long runs.
_MAX_CHANGES = 0.05
_MIN_SHARE_IN_ORDER = 0.98


def _time_cautions(problem: Problem, boxes: Boxes, times: Floats | None) -> Iterator[str]:
    tested = {
        part.feature
        for box in boxes
        for part in box
        if isinstance(part, LevelSet) or (isinstance(part, Interval) and (part.has_lower or part.has_upper))
    }
    is_sorted_by_label = np.count_nonzero(np.diff(problem.y, prepend=False, append=False)) <= 2
    for at in sorted(tested):
        feature, column = problem.features[at], problem.X[:, at]
        is_counter = not feature.definition and numbers_the_rows(
            feature, column, is_suspect=bool(is_sorted_by_label)
        )
        if reason := "numbers the rows" if is_counter else _why_it_marks_time(feature, column, times):
            yield (
                f"The rules use {feature.name!r}, which {reason}. If it only marks when a row was recorded, "
                f"they will not hold for later rows: leave it out with --drop {feature.name!r}."
            )


def _why_it_marks_time(feature: Feature, column: Floats, times: Floats | None) -> str | None:
    """Without `times`, the file's order may be any, so it counts only if the column's name agrees."""
    words = set(name_words(feature.name))
    in_order = column if times is None else column[np.argsort(times, kind="stable")]
    values = in_order[~np.isnan(in_order)]
    if not words & _PAST_WORDS:
        if feature.kind == "date":
            return "is a date"
        if words & _YEAR_WORDS and _are_years(feature, values):
            return "is a year"
    if len(values) < _MIN_TIME_ROWS or (times is None and not words & _CALENDAR_WORDS):
        return None
    steps = np.diff(values)
    when = "down the file" if times is None else "from the first row in time to the last"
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
