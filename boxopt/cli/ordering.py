"""Giving an order to the levels of text columns, as `--order` asks."""

import csv
from collections.abc import Sequence

import pandas as pd

from boxopt.errors import InputError
from boxopt.features import find_name
from boxopt.tables.levels import LevelMatcher
from boxopt.tables.table import listed


def with_ordered_levels(X: pd.DataFrame, orders: Sequence[str]) -> pd.DataFrame:
    """The table with an ordered `Categorical` for each ``COL=a,b,c``."""
    X, done = X.copy(deep=False), set()
    for order in orders:
        name, levels = _split(order, list(X.columns))
        if name in done:
            raise InputError(f"--order names the column {name!r} twice; list its levels once")
        done.add(name)
        X[name] = _ordered(name, X[name], levels)
    return X


def _split(order: str, names: list[str]) -> tuple[str, list[str]]:
    """A name or a level may hold "=" too, so the name is the shortest start that is a column's."""
    cuts = [at for at, character in enumerate(order) if character == "="]
    if not cuts:
        raise InputError(f"--order needs a column and its levels, as COL=low,medium,high, not {order!r}")
    for at in cuts:
        if (position := find_name(order[:at], names)) is not None:
            return names[position], next(csv.reader([_one_line(order[at + 1 :])], skipinitialspace=True))
    raise InputError(f"there is no feature {order[: cuts[0]]!r} for --order; there are {listed(names)}")


def _one_line(text: str) -> str:
    """A list may be pasted over several lines. Levels match whatever their spacing."""
    return " ".join(text.split())


def _ordered(name: str, column: pd.Series, given: list[str]) -> pd.Series:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        raise InputError(
            f"column {name!r} holds numbers or dates, which have an order already; "
            f"for another, add --category {name!r}"
        )
    known = column.cat.categories.tolist()
    matcher = LevelMatcher(known)
    levels = []
    for text in given:
        position = matcher.find(text)
        if position is None:
            hint = "; put a level that has a comma in double quotes" * any("," in str(each) for each in known)
            raise InputError(
                f"column {name!r} has no level {text!r} for --order; it has {listed(known)}{hint}"
            )
        if known[position] in levels:
            raise InputError(f"--order lists the level {text!r} of {name!r} twice")
        levels.append(known[position])
    if left_out := [level for level in known if level not in levels]:
        raise InputError(f"--order leaves out {listed(left_out)} of column {name!r}; list every level")
    return column.cat.reorder_categories(levels, ordered=True)
