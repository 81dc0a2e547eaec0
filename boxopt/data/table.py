"""What the readers of all formats share: the limits on a file, the size of a batch, and names for columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from boxopt.columns.table import listed
from boxopt.errors import InputError

MAX_COLUMNS = 20_000
MAX_LINE_BYTES = 1 << 24
# Small enough to stay in the processor's cache, large enough to hide the cost of each NumPy call.
_BATCH_CELLS = 120_000
_MIN_BATCH_ROWS = 200
BATCH_BYTES = 1 << 25


def batch_rows(width: int, row_bytes: int = 0) -> int:
    rows = max(_MIN_BATCH_ROWS, _BATCH_CELLS // max(width, 1))
    return max(1, min(rows, BATCH_BYTES // max(row_bytes, 1)))


def check_width(source: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}")


def default_name(position: int) -> str:
    return f"column{position + 1}"


def unique_names(header: Sequence[str], notes: list[str]) -> list[str]:
    """Name the blank columns by position, and number the repeats of a name."""
    names = [name or default_name(position) for position, name in enumerate(header)]
    taken, repeats, renamed = set(names), Counter[str](), []
    for position, name in enumerate(names):
        repeats[name] += 1
        if repeats[name] > 1:
            while f"{name}_{repeats[name]}" in taken:
                repeats[name] += 1
            names[position] = f"{name}_{repeats[name]}"
            taken.add(names[position])
            renamed.append(names[position])
    if renamed:
        notes.append(f"Columns that repeat a name were renamed to {listed(renamed)}.")
    return names
