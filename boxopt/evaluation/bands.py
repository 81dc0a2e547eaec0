"""Cutting a column into a few named bands: its levels, ranges of its numbers, or periods of its dates."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.conditions import printable, threshold_text
from boxopt.features import Feature, Floats

_N_RANGES = 5
_PERIODS = ("h", "D", "M", "Q", "Y")


class Bands(NamedTuple):
    """The name of each band that has a row, and each row's band."""

    names: list[str]
    codes: NDArray[np.intp]


def bands_of(
    feature: Feature, column: Floats, max_bands: int, starts: Iterable[float] = (), ends: Iterable[float] = ()
) -> Bands:
    """Ranges start at each of `starts`, and end at each of `ends`. For levels, `starts` are kept apart."""
    is_known = ~np.isnan(column)
    values, code_of_row, counts = np.unique(column[is_known], return_inverse=True, return_counts=True)
    starts, ends = list(starts), list(ends)
    if feature.kind == "category" and not (feature.ordered and len(values) > max_bands):
        names, band_of_value = _levels(feature, values, counts, max_bands, starts)
    elif len(values) <= max_bands:
        names, band_of_value = [threshold_text(feature, x) for x in values.tolist()], np.arange(len(values))
    elif feature.kind == "date" and not starts and not ends:
        names, band_of_value = _periods(values, max_bands)
    else:
        names, band_of_value = _ranges(feature, values, counts, starts, ends)
    codes = np.full(len(column), len(names), dtype=np.intp)
    codes[is_known] = band_of_value[code_of_row]
    return Bands(names if is_known.all() else [*names, "(missing)"], codes)


def _levels(
    feature: Feature, values: Floats, counts: NDArray[np.intp], max_bands: int, wanted: list[float]
) -> tuple[list[str], NDArray[np.intp]]:
    order = np.lexsort((-counts, ~np.isin(values, wanted)))
    n_shown = len(values) if len(values) <= max_bands else max(max_bands - 1, len(set(wanted)))
    shown = np.sort(order[:n_shown])
    band_of_value = np.full(len(values), len(shown), dtype=np.intp)
    band_of_value[shown] = np.arange(len(shown))
    names = [printable(feature.levels[int(code)]) if code >= 0 else "(new levels)" for code in values[shown]]
    return names + [f"({len(values) - len(shown):,} others)"] * (len(values) > len(shown)), band_of_value


def _periods(values: Floats, max_bands: int) -> tuple[list[str], NDArray[np.intp]]:
    """The shortest calendar periods of which there are few enough, or else years."""
    hours, hour_of_value = np.unique(
        values.astype("datetime64[us]").astype("datetime64[h]"), return_inverse=True
    )
    options = (
        pd.factorize(pd.DatetimeIndex(hours.astype("datetime64[us]")).to_period(unit)) for unit in _PERIODS
    )
    for codes, periods in options:  # noqa: B007
        if len(periods) <= max_bands:
            break
    return [str(period) for period in periods], codes[hour_of_value]


def _ranges(
    feature: Feature, values: Floats, counts: NDArray[np.intp], starts: list[float], ends: list[float]
) -> tuple[list[str], NDArray[np.intp]]:
    """About equal shares of the rows, cut again at the given thresholds."""
    shares = np.cumsum(counts) / counts.sum()
    required = {*np.searchsorted(values, starts).tolist(), *np.searchsorted(values, ends, "right").tolist()}
    required = {cut for cut in required if 0 < cut < len(values)}
    even = np.searchsorted(shares, np.arange(1, _N_RANGES) / _N_RANGES - 1e-9) + 1
    # A cut close to a threshold would leave a sliver.
    spare = {
        cut for cut in even.tolist() if all(abs(shares[cut - 1] - shares[at - 1]) > 0.05 for at in required)
    }
    cuts = sorted({0, *required, *spare, len(values)})
    names = []
    for start, end in pairwise(cuts):
        low, high = float(values[start]), float(values[end - 1])
        texts = [
            _short(feature, low, values[start - 1 : start]),
            _short(feature, high, values[end : end + 1]),
        ]
        names.append(texts[0] if low == high else " to ".join(texts))
    return names, np.repeat(np.arange(len(names)), np.diff(cuts))


def _short(feature: Feature, value: float, neighbour: Floats) -> str:
    """A few digits, or as many as tell a band's end from the next band's start."""
    if feature.kind == "number" and not value.is_integer():
        for digits in range(4, 17):
            if all(f"{value:.{digits}g}" != f"{other:.{digits}g}" for other in neighbour):
                return threshold_text(feature, float(f"{value:.{digits}g}"))
    return threshold_text(feature, value)
