"""The common form of every file format: named columns of cells, read in batches."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.features import Name, find_name, normalise_name

MAX_COLUMNS = 20_000
# Small enough to stay in the processor's cache, large enough to hide the cost of each NumPy call.
_BATCH_CELLS = 120_000
_MIN_BATCH_ROWS = 200

# Text as the file has it, or numbers where the format stores them as such.
Cells = NDArray[Any]


@dataclass(frozen=True)
class Batch:
    """Consecutive rows: the line on which each starts in the file, and the cells of each column."""

    lines: Sequence[int]
    columns: Sequence[Cells]


@dataclass
class Table:
    """An open file whose column names are known.

    Each call of `batches` reads the file from the start, so one reader can look ahead of another.
    """

    source: str
    names: list[str]
    batches: Callable[[], Iterator[Batch]]
    notes: list[str] = field(default_factory=list)
    has_header: bool = True
    line_word: str = "line"
    separator: str | None = None
    estimated_rows: int = 0
    declared_text: frozenset[int] = frozenset()
    declared_target: str | None = None

    def __post_init__(self) -> None:
        check_width(self.source, len(self.names))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def location(self, position: int, line: int) -> str:
        return f"{self.source}, {self.line_word} {line}, column {self.names[position]!r}"

    def position(self, name: Name, needed_for: str) -> int:
        """The position of a column. If there is none, the error suggests the closest names."""
        position = find_name(name, self.names)
        if position is not None:
            return position
        spellings = {normalise_name(other): other for other in self.names}
        close = [spellings[match] for match in difflib.get_close_matches(normalise_name(name), spellings)]
        hint = f"did you mean {listed(close, ' or ')}?" if close else f"it has {listed(self.names)}"
        if not self.has_header:
            hint += " (no header row was found; if there is one, pass --header)"
        raise InputError(f"{self.source} has no column {name!r} for {needed_for}; {hint}")


def batch_rows(width: int) -> int:
    return max(_MIN_BATCH_ROWS, _BATCH_CELLS // max(width, 1))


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


def quoted(value: object) -> str:
    """A cell or name, quoted and shortened for a one-line message."""
    return repr(f"{value[:57]}..." if isinstance(value, str) and len(value) > 60 else value)


def listed(values: Sequence[object], separator: str = ", ", limit: int = 12) -> str:
    rest = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return separator.join(map(quoted, values[:limit])) + rest
