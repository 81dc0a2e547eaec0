"""Detecting ID columns, row counters and spreadsheet date serials."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray

from boxopt.features import Floats

_MIN_ROWS = 10
_UNIQUE_SHARE = 0.9
_ID_WORDS = {"id", "uid", "udi", "uuid", "rowid", "key"}
_COUNTER_WORDS = {"", "index", "idx", "i", "n", "row", "rownum", "line", "no", "nr", "num", "number", "seq"}
_COUNTER_WORDS |= {"serial", "record", "case", "sample", "obs", "counter", "column", "unnamed", "rownames"}
_COUNTER_WORDS |= {"#", "№"}
_DATE_WORDS = {"date", "day", "datetime", "timestamp", "time", "when", "datum", "fecha", "dob", "at", "on"}
# A spreadsheet's numbers for the days from about 1954 to 2064.
_FIRST_DAY, _LAST_DAY = 20_000, 60_000


def is_unique_text(n_levels: int, n_known: int) -> bool:
    return n_known >= _MIN_ROWS and n_levels >= _UNIQUE_SHARE * n_known


def is_counter(values: Floats) -> bool:
    """Whether the column goes up or down by one from row to row, but for a few gaps."""
    if len(values) < _MIN_ROWS or not _is_whole(values):
        return False
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    return bool(steps.min() >= 1 and np.mean(steps == 1) >= _UNIQUE_SHARE)


def is_numeric_id(name: str, values: Floats) -> bool:
    """Values alone cannot tell a row number from an hour or a cycle, so the name has to agree."""
    last = (_words(name) or [name])[-1]
    if last not in _ID_WORDS | _COUNTER_WORDS or len(values) < _MIN_ROWS or not _is_whole(values):
        return False
    n_distinct = len(np.unique(values))
    if last in _ID_WORDS:
        return is_unique_text(n_distinct, len(values))
    return is_counter(values) or (n_distinct == len(values) and float(np.ptp(values)) < 1.5 * len(values))


def is_sorted_by_label(labels: NDArray[np.intp]) -> bool:
    """Whether the rows of each label, coded from 0, are contiguous."""
    return bool(np.count_nonzero(np.diff(labels)) == labels.max())


def is_date_serial(name: str, values: Floats) -> bool:
    """Whether these look like dates that lost their format in a spreadsheet."""
    if not _DATE_WORDS & set(_words(name)):
        return False
    return bool(np.nanmin(values) >= _FIRST_DAY and np.nanmax(values) <= _LAST_DAY)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+", name)]


def _is_whole(values: Floats) -> bool:
    return bool(np.isfinite(values).all() and (values == np.round(values)).all())
