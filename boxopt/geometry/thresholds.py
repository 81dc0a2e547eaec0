"""Choosing a short number for a face, given the gap in which it may lie."""

import math
import sys

import numpy as np

from boxopt.features import Floats, Kind

_DAY = 86_400_000_000
_CLOCK_UNITS = (3_600_000_000, 60_000_000, 1_000_000, 1_000, 1)


def short_threshold(
    kind: Kind, excluded: float, kept: float, near: float | None = None, *, is_whole: bool = False
) -> float:
    """A short t with ``excluded < t ≤ kept``, within a quarter of that gap of `near`, or of the middle.

    With `is_whole`, the ends are whole numbers, and so is t.
    """
    low, high = _finite_gap(excluded, kept)
    radius = high / 4 - low / 4
    centre = low / 2 + high / 2 if near is None else min(max(near, low), high)
    start, end = max(low, centre - radius), min(high, centre + radius)
    centre = start / 2 + end / 2
    if kind == "date":
        # A whole day reads best, wherever in the gap it falls.
        candidates = [float(math.floor(centre / _DAY + half) * _DAY) for half in (0.5, 1, 0)]
        rounded = (float(round(centre / unit) * unit) for unit in _CLOCK_UNITS)
        candidates += [t for t in rounded if start <= t <= end]
    else:
        magnitude = math.floor(math.log10(max(abs(start), abs(end), sys.float_info.min)))
        digits = range(max(-magnitude - 1, -sys.float_info.max_10_exp + 2), -magnitude + 17)
        candidates = [t for places in digits if start <= (t := _rounded(centre, places)) <= end]
        if is_whole:
            candidates = [*(t for t in candidates if t.is_integer()), math.ceil(centre), math.ceil(high)]
    return float(next((t for t in candidates if excluded < t <= kept), high))


def has_whole_values(values: Floats) -> bool:
    return bool((np.isnan(values) | (values == np.floor(values))).all())


def _finite_gap(excluded: float, kept: float) -> tuple[float, float]:
    """Replace an infinite end with a value on the scale of the other end."""
    if math.isinf(excluded) and math.isinf(kept):
        return -1.0, 1.0
    if math.isinf(excluded):
        return max(kept - (abs(kept) or 1), -sys.float_info.max), kept
    if math.isinf(kept):
        return excluded, min(excluded + (abs(excluded) or 1), sys.float_info.max)
    return excluded, kept


def _rounded(number: float, places: int) -> float:
    try:
        return round(number, places)
    except OverflowError:
        return number
