"""Numbers for people to read. Rounding never makes a figure look perfect, or two different ones equal."""

import math
from collections.abc import Iterable

UNKNOWN = "-"
_SIGNIFICANT_DIGITS = 4
_MAX_EXTRA_DIGITS = 6
# Sums of the same weights in another order differ by about this share.
_ROUNDING = 1e-11


def count(value: float) -> str:
    """A number of rows, which row weights can make fractional."""
    if value == round(value):
        return f"{value:,.0f}"
    return f"{value:,.1f}" if value >= 1000 else f"{value:.{_SIGNIFICANT_DIGITS}g}"


def counted(value: float, one: str, many: str | None = None) -> str:
    return f"{count(value)} {one if value == 1 else many or one + 's'}"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    if share in (0, 1):
        return f"{share:.0%}"
    text = f"{share:.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%" if share < 1 else text}.get(text, text)


def ratio(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.1f}"


def seconds(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if value < 0.01:
        return "<0.01 s"
    return f"{value:,.{2 if value < 1 else 1 if value < 100 else 0}f} s"


def decimals_for(losses: Iterable[float | None]) -> int:
    """Enough decimal places to read these losses, and to tell them apart."""
    known = {float(f"{loss:.11g}") for loss in losses if loss is not None}
    largest = max(map(abs, known), default=0)
    if largest == 0:
        return 2
    min_decimals = max(2, _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(largest)))
    for decimals in range(min_decimals, min_decimals + _MAX_EXTRA_DIGITS):
        if len({round(loss, decimals) for loss in known | {0}}) == len(known | {0}):
            return decimals
    return min_decimals


def amount(value: float | None, decimals: int) -> str:
    """A loss, an objective or a bound."""
    return UNKNOWN if value is None else f"{value:z,.{decimals}f}"


def amount_at_least(value: float, decimals: int) -> str:
    """Format a lower bound, rounded down so that the printed number is a true bound too."""
    return amount(math.floor((value + abs(value) * _ROUNDING) * 10**decimals) / 10**decimals, decimals)
