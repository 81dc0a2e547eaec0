"""Finding the columns and rows that are no measurements: identifiers, free text, counters and totals.

And the test of any guess that makes different cells equal.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.features import ColumnReading, Feature, Floats
from boxopt.tables.cells import parse_formatted_date
from boxopt.tables.table import quoted

Role = Literal["feature", "levels", "ID", "free text"]
NOTES: dict[Role, str] = {
    "ID": "Left out as IDs, which number the rows or differ from row to row: {names}.",
    "free text": "Left out as free text: {names}.",
    "levels": "Read as levels, since an identifier has no order: {names}.",
}
MAX_LEVELS = 10_000
_MIN_ROWS = 10
# With fewer rows, a measurement can be distinct and in order by chance.
_MIN_ROWS_UNNAMED = 50
_UNIQUE_SHARE, _MIN_SHARE_IN_ORDER = 0.9, 0.98
# A measurement would have this many pairs of equal values, and a tenth of them is then too few.
_MIN_EXPECTED_TIES = 15
# A measurement thins out: its highest or lowest tenth spans this many times what a usual tenth does.
_THIN_TAIL = 2.5
_MIN_REMARKS, _MIN_WORDS = 50, 4
_ALLOWED_ODDS, _SIGNIFICANCE = 2, 0.005
_ID_WORDS = {"id", "uid", "udi", "uuid", "rowid", "key", "code", "zip", "zipcode", "postcode", "sku"}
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


def screen(
    feature: Feature, values: NDArray[Any], *, is_alone: bool = False, is_row_name: bool = False
) -> Role:
    """What a column is good for. A level's value is its position, and is negative or NaN where missing.

    A column that `is_alone` in its table has nothing to identify, so only its name can make it an ID.
    """
    reading = feature.read_as or ColumnReading()
    if feature.kind == "category":
        counts = np.bincount(values[values >= 0].astype(np.intp), minlength=len(feature.levels))
        n_levels = int(np.count_nonzero(counts))
        if is_unique(n_levels, int(counts.sum())):
            return "ID"
        is_varied = n_levels >= _MIN_REMARKS and np.sum(counts == 1) >= _UNIQUE_SHARE * n_levels
        is_wordy = is_varied and np.median([len(str(each).split()) for each in feature.levels]) >= _MIN_WORDS
        return "free text" if is_wordy or n_levels > MAX_LEVELS else "feature"
    if feature.kind == "date" or reading.unit or not _is_whole(values[:100][~np.isnan(values[:100])]):
        return "feature"
    last = (name_words(feature.name) or [str(feature.name)])[-1]
    if last in _ID_WORDS | _COUNTER_WORDS:
        known = values[~np.isnan(values)]
        n_distinct = len(pd.unique(known))
        if len(known) < _MIN_ROWS or not _is_whole(known):
            return "feature"
        if last in _ID_WORDS:
            # Longer numbers have lost the digits that tell them apart.
            is_usable = n_distinct <= MAX_LEVELS and np.abs(known).max() < 2**53
            return "levels" if is_usable and not is_unique(n_distinct, len(known)) else "ID"
        if n_distinct == len(known) and (is_row_name or float(np.ptp(known)) < 1.5 * len(known)):
            return "ID"
    return "ID" if not is_alone and numbers_the_rows(feature, values) else "feature"


def as_levels(values: Floats) -> pd.Categorical:
    codes, levels = pd.factorize(values, sort=True)
    return pd.Categorical.from_codes(codes, pd.Index(levels.astype(np.int64).tolist(), dtype=object))


def is_unique(n_distinct: int, n_known: int) -> bool:
    return n_known >= _MIN_ROWS and n_distinct >= _UNIQUE_SHARE * n_known


def numbers_the_rows(feature: Feature, values: Floats, *, is_suspect: bool = False) -> bool:
    """Whether whole numbers are too distinct for a measurement, or distinct, in order and evenly spread."""
    # The first rows settle it for nearly every column.
    head = values[:1000][~np.isnan(values[:1000])]
    if feature.kind != "number" or (feature.read_as and feature.read_as.unit) or not _is_whole(head):
        return False
    if not is_unique(len(pd.unique(head)), len(head)) or _DATE_WORDS & set(name_words(feature.name)):
        return False
    known = values[~np.isnan(values)]
    n_rows, n_ties = len(known), len(known) - len(pd.unique(known))
    is_long = n_rows >= _MIN_ROWS_UNNAMED or is_suspect
    if not (is_long and is_unique(n_rows - n_ties, n_rows) and _is_whole(known)):
        return False
    tenths = np.diff(np.quantile(known, np.linspace(0, 1, 11)))
    expected_ties = n_rows**2 / (20 * max(1.0, float(np.median(tenths))))
    if expected_ties >= _MIN_EXPECTED_TIES and n_ties < min(expected_ties, n_rows) / 10:
        return True
    steps = np.diff(known)
    is_in_order = max(np.mean(steps > 0), np.mean(steps < 0)) >= _MIN_SHARE_IN_ORDER - 1 / n_rows
    return bool(is_in_order and not n_ties and tenths[[0, -1]].max() < _THIN_TAIL * np.median(tenths))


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
        p_value = np.exp(logsumexp(weights[k >= n_hits]) - logsumexp(weights))
        if p_value * np.count_nonzero(others) < _SIGNIFICANCE:
            is_other = (value == group[found]) & (cell != found) & ~is_positive
            return rows[[np.argmax(cell == found), np.argmax(is_other)]].tolist()
    return []


def likely_date_format(name: str, values: Floats) -> str | None:
    """The format, if these numbers look like dates."""
    if (low := np.nanmin(values)) < _DAYS[0] or low == (high := np.nanmax(values)):
        return None
    known, is_named = values[~np.isnan(values)], bool(_DATE_WORDS & set(name_words(name)))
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


def name_words(name: object) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\dA-Z_]*", str(name))]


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
