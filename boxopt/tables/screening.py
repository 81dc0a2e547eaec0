"""Finding the columns and rows that are no measurements: identifiers, free text, counters and totals.

And the test of any guess that makes different cells equal.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.features import Floats
from boxopt.tables.cells import parse_formatted_date
from boxopt.tables.table import quoted

_MIN_ROWS = 10
_UNIQUE_SHARE = 0.9
_MIN_REMARKS, _MIN_WORDS = 50, 4
_ALLOWED_ODDS, _SIGNIFICANCE = 2, 0.005
_ID_WORDS = {"id", "uid", "udi", "uuid", "rowid", "key"}
_COUNTER_WORDS = {"", "index", "idx", "i", "n", "row", "rownum", "line", "no", "nr", "num", "number", "seq"}
_COUNTER_WORDS |= {"serial", "record", "case", "sample", "obs", "counter", "column", "unnamed", "rownames"}
_COUNTER_WORDS |= {"#", "№"}
_DATE_WORDS = {"date", "day", "datetime", "timestamp", "time", "when", "datum", "fecha", "dob", "at", "on"}
# A spreadsheet's numbers for the days from about 1954 to 2064.
_DAYS = (20_000, 60_000)
# Those from 2000 to 2039, a range so narrow that it needs no telling name.
_RECENT_DAYS = (36_526, 51_135)
# The seconds since 1970 from 1990 to 2039.
_SECONDS = (6.3e8, 2.2e9)


def is_unique_text(n_levels: int, n_known: int) -> bool:
    return n_known >= _MIN_ROWS and n_levels >= _UNIQUE_SHARE * n_known


def is_free_text(column: pd.Categorical) -> bool:
    """Whether the levels are remarks: many, of several words, and nearly all written only once."""
    counts = np.bincount(column.codes[column.codes >= 0])
    if len(counts) < _MIN_REMARKS or np.mean(counts == 1) < _UNIQUE_SHARE:
        return False
    return bool(np.median([len(str(level).split()) for level in column.categories]) >= _MIN_WORDS)


def told_apart(values: NDArray[Any], spellings: NDArray[np.integer], labels: NDArray[np.int8]) -> list[int]:
    """Two rows with one value whose spellings the label tells apart, if there are any.

    `labels` are 1, 0, or -1 for none.

    That is Fisher's exact test of each spelling against the others, with Bonferroni's correction. It allows
    twice the odds, since in a tall table that was joined from two sources any difference is significant.
    """
    from scipy.special import gammaln, logsumexp

    rows = np.flatnonzero(labels >= 0)
    value, is_positive = pd.factorize(values[rows])[0], labels[rows] == 1
    cell, pairs = pd.factorize(value.astype(np.int64) << 32 | spellings[rows])
    sizes, hits, group = np.bincount(cell), np.bincount(cell[is_positive], minlength=len(pairs)), pairs >> 32
    others, other_hits = (np.bincount(group, each).astype(np.int64)[group] - each for each in (sizes, hits))
    is_higher = hits * (others - other_hits) > _ALLOWED_ODDS * other_hits * (sizes - hits)
    tables, firsts = np.unique(
        np.c_[sizes, hits, others, hits + other_hits][is_higher], axis=0, return_index=True
    )
    for (size, n_hits, n_others, total), found in zip(tables, np.flatnonzero(is_higher)[firsts], strict=True):
        k = np.arange(max(0, total - n_others), min(size, total) + 1)
        cells = np.array([k, size - k, total - k, n_others - total + k])
        weights = k * np.log(_ALLOWED_ODDS) - gammaln(cells + 1).sum(axis=0)
        if (
            np.exp(logsumexp(weights[k >= n_hits]) - logsumexp(weights)) * np.count_nonzero(others)
            < _SIGNIFICANCE
        ):
            is_other = (value == group[found]) & (cell != found) & ~is_positive
            return rows[[np.argmax(cell == found), np.argmax(is_other)]].tolist()
    return []


def is_counter(values: Floats) -> bool:
    """Whether the column goes up or down by one from row to row, but for a few gaps."""
    if (
        len(values) < _MIN_ROWS
        or abs(float(values[-1]) - float(values[0])) < len(values) - 1
        or not _is_whole(values)
    ):
        return False
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    return bool(steps.min() >= 1 and np.mean(steps == 1) >= _UNIQUE_SHARE)


def is_numeric_id(name: str, values: Floats, is_row_name: bool) -> bool:
    """Values alone cannot tell a row number from an hour or a cycle, so the name has to agree."""
    last = (_words(name) or [name])[-1]
    if last not in _ID_WORDS | _COUNTER_WORDS:
        return False
    values = values[~np.isnan(values)]
    if len(values) < _MIN_ROWS or not _is_whole(values):
        return False
    n_distinct = len(np.unique(values))
    if is_row_name:
        return n_distinct == len(values)
    if last in _ID_WORDS:
        return is_unique_text(n_distinct, len(values))
    return is_counter(values) or (n_distinct == len(values) and float(np.ptp(values)) < 1.5 * len(values))


def is_sorted_by_label(labels: NDArray[np.intp]) -> bool:
    """Whether the rows of each label, coded from 0, are contiguous."""
    return bool(np.count_nonzero(np.diff(labels)) == labels.max())


def likely_date_format(name: str, values: Floats) -> str | None:
    """The format, if these numbers look like dates."""
    if (low := np.nanmin(values)) < _DAYS[0] or low == (high := np.nanmax(values)):
        return None
    known, is_named = values[~np.isnan(values)], bool(_DATE_WORDS & set(_words(name)))
    for pattern, scale in (("%Y%m", 1e2), ("%Y%m%d", 1e4), ("%Y%m%d%H%M%S", 1e10)):
        if 1900 * scale < low and high < 2100 * scale and _is_whole(known):
            is_date = all(parse_formatted_date(f"{value:.0f}", pattern) is not None for value in known[:100])
            return pattern if is_date else None
    first, last = _DAYS if is_named else _RECENT_DAYS
    if first <= low and high <= last and (is_named or (len(known) >= _MIN_ROWS and _is_whole(known))):
        return "excel"
    for pattern, scale in (("unix", 1), ("unix-ms", 1000)):
        if is_named and _SECONDS[0] * scale <= low and high <= _SECONDS[1] * scale:
            return pattern
    return None


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+", name)]


def _is_whole(values: Floats) -> bool:
    return bool(np.isfinite(values).all() and (values == np.round(values)).all())


_SUBTOTAL = re.compile(r"sub[ -]?totals?|zwischensumme|teilergebnis|sous-total|小计|小計", re.I)
_MIN_TERMS = 8
# The cells may be rounded, and their sum made before that.
_TOLERANCE = 1e-4


def subtotal_warning(columns: Mapping[str, Any]) -> str | None:
    """Each column is an array or a `Categorical`."""
    for name, column in columns.items():
        if level := next(filter(_SUBTOTAL.fullmatch, map(str, getattr(column, "categories", ()))), None):
            return (
                f"WARNING: rows with {quoted(level)} in {name!r} were read as data. "
                "If they are sums of other rows, delete them."
            )
    return None


def ends_in_its_own_level(column: pd.Categorical) -> bool:
    """Whether the last cell is like no other, in a column whose other cells nearly all repeat."""
    counts = np.bincount(column.codes.astype(np.intp) + 1)
    return bool(counts[int(column.codes[-1]) + 1] == 1 and np.sum(counts == 1) == 1)


def ends_in_its_sum(values: Floats) -> bool:
    others, last = values[:-1], values[-1]
    # The total must exceed every term, because signed terms can sum to an ordinary value by chance.
    if not np.isfinite(last) or any((np.abs(part) >= abs(last)).any() for part in (others[:1000], others)):
        return False
    terms = others[np.abs(others) > 0]
    return len(terms) >= _MIN_TERMS and bool(abs(np.sum(terms / last) - 1) <= _TOLERANCE)
