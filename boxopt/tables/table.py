"""The common form of every input, the options for reading a file, and the limits on one."""

from __future__ import annotations

import codecs
import shlex
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any, NamedTuple

from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.features import ColumnReading, Floats, Kind, Level, Name, Reading, find_name
from boxopt.runtime.text import nearest

# Text as the input has it, or numbers, dates and durations where it stores them as such. None is missing.
Cells = NDArray[Any]
# The decimal mark of each column of plain numbers, by position. Whole numbers have none.
PlainMarks = Mapping[int, str]
OpenBytes = Callable[[], IO[bytes]]


class ColumnType(NamedTuple):
    """How a column's cells are read."""

    kind: Kind
    is_declared: bool = False
    """The input states the type: its levels are taken as they are, and its numbers have a decimal point."""
    is_given: bool = False
    """The user states the type."""
    may_hold_values: bool = False
    """The text is a frame's, which holds as text the numbers and dates that it did not parse."""
    order: tuple[Level, ...] = ()
    doubt: str = ""
    """Why the type may be wrong, and how to override it. The note puts the column's name before it."""
    reading: ColumnReading = ColumnReading()
    """An input declares only its `date_format` and `is_float32`."""
    kept: Collection[str] = ()
    """The fields of the reading that a model has settled."""


@dataclass(frozen=True)
class Batch:
    """Consecutive rows: the line on which each starts in the file, and the cells of each column."""

    lines: Sequence[int]
    columns: Sequence[Cells]
    weights: Floats | None = None
    """The row weights, in a format that has a place for them."""


@dataclass
class Table:
    """An open input, which the reader of its format fills in. One that is in memory has no `source`.

    Each call of `batches` reads it from the start, so one reader can look ahead of another.
    """

    source: str
    names: list[str] = field(default_factory=list)
    batches: Callable[[], Iterator[Batch]] = lambda: iter(())
    notes: dict[str, None] = field(default_factory=dict)
    has_header: bool = True
    has_row_names: bool = False
    """Whether the header leaves only the first column unnamed, as R and pandas do with row names."""
    line_word: str = "line"
    separator: str | None = None
    estimated_rows: int = 0
    footer: Sequence[Batch] = ()
    """The totals and remarks below the table. They are known once `batches` has ended."""
    keeps_empty_rows: bool = False
    """Whether a row with several cells, none of them filled, is a row of missing values."""
    units: dict[int, str] = field(default_factory=dict)
    """The unit of a column's typed numbers, where the input states it."""
    declared: dict[int, ColumnType] = field(default_factory=dict)
    declared_target: str | None = None
    declared_unused: frozenset[int] = frozenset()
    times_of_day: frozenset[int] = frozenset()
    """The columns of durations that count from midnight."""
    header_advice: dict[int, str] = field(default_factory=dict)
    """For each of the first lines of data, how to say that it belongs to the header."""
    doubts: dict[int, str] = field(default_factory=dict)
    close: Callable[[], None] = lambda: None
    quick_batches: Callable[[PlainMarks], Iterator[Batch]] | None = None
    """Like `batches`, but these columns may come as numbers. The caller may change them as it goes."""
    batch_on: Callable[[NDArray[Any]], Batch] | None = None
    """The rows on these lines, which rise, at a small part of the cost of all."""

    def note(self, text: str) -> None:
        self.notes[text] = None

    def doubt(self, position: int, text: str) -> None:
        """Note a guess about a column, after its name. A rule on the column repeats it as a warning."""
        if (sentence := f"Column {self.names[position]!r} {text}.") not in self.notes:
            self.doubts[position] = f"{self.doubts.get(position, '')} {sentence}".lstrip()
            self.note(sentence)

    def location(self, position: int, line: int) -> str:
        if not self.source:
            return f"column {self.names[position]!r}, {self.line_word} {line}"
        return f"{self.source}, {self.line_word} {line}, column {self.names[position]!r}"

    def position(self, name: Name, needed_for: str) -> int:
        if (position := find_name(name, self.names)) is not None:
            return position
        hint = f"it has {listed(self.names)}{nearest(name, self.names)}"
        if not self.has_header:
            hint += " (no header row was found; if there is one, pass --header)"
        raise InputError(f"{self.source or 'the table'} has no column {name!r} for {needed_for}; {hint}")


def override(flag: str, name: str, value: str) -> str:
    """An option for one column, as it would be typed in a shell."""
    return f"{flag} {shlex.quote(f'{name}={value}')}"


def quoted(value: object) -> str:
    """A cell or name, quoted and shortened for a one-line message."""
    return repr(f"{value[:57]}..." if isinstance(value, str) and len(value) > 60 else value)


def listed(values: Sequence[object], separator: str = ", ", limit: int = 12) -> str:
    rest = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return separator.join(map(quoted, values[:limit])) + rest


WHITESPACE = " "
_SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "pipe": "|",
    "space": WHITESPACE,
    "whitespace": WHITESPACE,
}


@dataclass(frozen=True)
class FileStyle(Reading):
    """Adds the options that describe one file, which no model keeps. `categories` are read as text."""

    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    categories: tuple[str, ...] = ()
    kept_header_rows: Sequence[int] | None = None
    """Where a model's training file had its header. It counts only if this file has it there too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.header is False and self.header_rows:
            raise InputError("pass either --no-header or --header-rows")
        self._set("categories", tuple(self.categories or ()))
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or separator in '"\r\n':
                raise InputError(f"--separator must be one character, tab or space, not {self.separator!r}")
            self._set("separator", separator)
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            raise InputError(f"--encoding {self.encoding!r} is unknown; try utf-8, utf-16 or cp1252")


def _is_text_encoding(name: str) -> bool:
    try:
        return isinstance(codecs.decode("a".encode(name), name), str)
    except (LookupError, ValueError):
        return False


MAX_COLUMNS = 20_000
MAX_LINE_BYTES = 1 << 24
# Small enough to stay in the processor's cache, large enough to hide the cost of each call on a column.
_BATCH_CELLS = 250_000
_MIN_BATCH_ROWS = 400
BATCH_BYTES = 1 << 25
_N_THREADS = 2


def map_ahead(function: Callable[[Any], Any], items: Iterator[Any]) -> Iterator[Any]:
    """Like `Executor.map`, which would take all the items at once."""
    # Many callers want only the first, and it settles how the rest are read.
    yield from map(function, islice(items, 1))
    pool = ThreadPoolExecutor(_N_THREADS)
    try:
        futures = (pool.submit(function, item) for item in items)
        pending = deque(islice(futures, 2 * _N_THREADS))
        while pending:
            pending.extend(islice(futures, 1))
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def batch_rows(width: int, row_bytes: int = 0) -> int:
    rows = max(_MIN_BATCH_ROWS, _BATCH_CELLS // max(width, 1))
    return max(1, min(rows, BATCH_BYTES // max(row_bytes, 1)))


def check_width(source: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}")


def unique_names(header: Sequence[str], note: Callable[[str], None]) -> list[str]:
    """Name the blank columns by position, and number the repeats of a name."""
    names = [name or f"column{position + 1}" for position, name in enumerate(header)]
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
        note(f"Columns that repeat a name were renamed to {listed(renamed)}.")
    return names
