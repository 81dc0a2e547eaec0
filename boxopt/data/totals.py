"""Warning about rows that look like totals. They may be data, so they are kept."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from boxopt.columns.table import quoted
from boxopt.features import Floats

_SUBTOTAL = re.compile(r"sub[ -]?totals?|zwischensumme|teilergebnis|sous-total|小计|小計", re.I)
_MIN_TERMS = 8
# The cells may be rounded, and their sum made before that.
_TOLERANCE = 1e-4


def total_warning(columns: Mapping[str, Any]) -> str | None:
    """Each column is an array or a `Categorical`."""
    for name, column in columns.items():
        if column.dtype == np.float64 and _ends_in_its_sum(column):
            return (
                f"WARNING: the last row looks like a total, since its {name!r} is the sum of the others, "
                "but it was read as data. If it is a total, delete it."
            )
        levels = column.categories if isinstance(column, pd.Categorical) else ()
        if level := next(filter(_SUBTOTAL.fullmatch, map(str, levels)), None):
            return (
                f"WARNING: rows with {quoted(level)} in {name!r} were read as data. "
                "If they are sums of other rows, delete them."
            )
    return None


def _ends_in_its_sum(values: Floats) -> bool:
    others, last = values[:-1], values[-1]
    # The total must exceed every term, because signed terms can sum to an ordinary value by chance.
    if not np.isfinite(last) or (np.abs(others) >= abs(last)).any():
        return False
    terms = others[np.abs(others) > 0]
    return len(terms) >= _MIN_TERMS and bool(abs(np.sum(terms / last) - 1) <= _TOLERANCE)
