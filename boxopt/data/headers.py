"""Making one name for each column from the rows of a header."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest


def joined_names(rows: Sequence[list[str]], main: int | None = None) -> list[str]:
    """Names such as "Inlet temp", from a heading that spans columns and the names below it.

    A name in the `main` row that is that column's alone is left as it is. With no `main` row, the first is
    used alone if it names every column.
    """
    columns = [list(cells) for cells in zip_longest(*rows, fillvalue="")]
    first = [cells[0] for cells in columns if any(cells)]
    if main is None and "" not in first and len(set(first)) == len(first):
        return rows[0]
    for at, cells in enumerate(columns[1:], start=1):
        for level in range(len(rows) - 1):
            if not cells[level] and any(cells[level + 1 :]) and any(columns[at - 1][level + 1 :]):
                cells[level] = columns[at - 1][level]
    counts = Counter(cells[main] for cells in columns) if main is not None else Counter()
    return [
        cells[main]
        if main is not None and cells[main] and counts[cells[main]] == 1
        else " ".join(dict.fromkeys(filter(None, cells)))
        for cells in columns
    ]


def count_unclear(names: list[str], width: int) -> int:
    """How many columns lack a name of their own. The first often has none, above row numbers."""
    names = (names + [""] * width)[:width]
    counts = Counter(names)
    return sum(counts[name] > 1 if name else at > 0 for at, name in enumerate(names))
