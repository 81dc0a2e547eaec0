"""Warning about rows that look like totals. They may be data, so they are kept."""

import re

import numpy as np
import pandas as pd

from boxopt.columns.table import quoted
from boxopt.features import Floats

_SUBTOTAL = re.compile(r"sub[ -]?totals?|zwischensumme|teilergebnis|sous-total|小计|小計", re.I)
_MIN_TERMS = 8
# The cells may be rounded, and their sum made before that.
_TOLERANCE = 1e-4


def total_warning(X: pd.DataFrame) -> str | None:
    for name, column in X.items():
        if column.dtype == np.float64 and _ends_in_its_sum(column.to_numpy()):
            return (
                f"WARNING: the last row looks like a total, since its {name!r} is the sum of the others, "
                "but it was read as data. If it is a total, delete it."
            )
        levels = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else ()
        if level := next(filter(_SUBTOTAL.fullmatch, map(str, levels)), None):
            return (
                f"WARNING: rows with {quoted(level)} in {name!r} were read as data. "
                "If they are sums of other rows, delete them."
            )
    return None


def _ends_in_its_sum(values: Floats) -> bool:
    others, last = values[:-1], values[-1]
    # The total must exceed every term, because signed terms can sum to an ordinary value by chance.
    if not np.isfinite(last) or np.any(np.abs(others) >= abs(last)):
        return False
    terms = others[np.abs(others) > 0]
    return len(terms) >= _MIN_TERMS and bool(abs(np.sum(terms / last) - 1) <= _TOLERANCE)
