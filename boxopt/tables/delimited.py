"""Splitting delimited text, such as CSV and TSV, into cells.

`pyarrow.csv` splits the file a chunk of lines at a time. It takes only rows of one length, and does not say
on which line a row starts. So the csv module splits the head, and any chunk that is not a row to each line.
"""

from __future__ import annotations

import csv
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from boxopt.errors import InputError
from boxopt.features import Name, normalise_name
from boxopt.tables.body import Chunk, Row
from boxopt.tables.cells import any_number, clean
from boxopt.tables.layout import find_table
from boxopt.tables.table import BATCH_BYTES, WHITESPACE, FileStyle, Table, batch_rows

ReadLines = Callable[[], Iterator[str]]

# In order of preference: a comma or a space is more often part of a cell than a tab is.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.I)
_BADLY_SPLIT = re.compile(r'[\t;|,"]|^\d+ +-?\d+$')
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 1_000_000


def read_delimited(source: str, read_lines: ReadLines, style: FileStyle, expected: Sequence[Name]) -> Table:
    head = _take(filter(str.strip, read_lines()), _SAMPLE_LINES, _SAMPLE_CHARACTERS)
    declared = _SEPARATOR_LINE.fullmatch(head[0]) if head else None
    if head and re.match(r'\s*(\{\s*("|$)|\[\s*([{\[]|$)|<(\?xml|!doctype|html|table))', head[0], re.I):
        raise InputError(f"{source} holds JSON, XML or HTML rather than a table; save it as CSV")
    separator = style.separator or (declared[1] if declared else _guess_separator(head, expected))

    def read_rows() -> Iterator[Row]:
        rows = _rows(source, read_lines(), separator)
        return islice((row for row in rows if any(row[1])), 1, None) if declared else rows

    chunks = partial(_chunks, source, read_lines, separator)
    return find_table(source, read_rows, chunks, style, expected, separator)


def _chunks(source: str, read_lines: ReadLines, separator: str, line: int, width: int) -> Iterator[Chunk]:
    """The file from this line on, where most rows have `width` cells."""
    rest = islice(read_lines(), line - 1, None)
    while lines := _take(rest, batch_rows(width), BATCH_BYTES):
        if columns := _columns(lines, separator, width):
            yield Chunk(_rows(source, lines, separator, line, width), range(line, line + len(lines)), columns)
        else:
            # A quoted cell may run on past the chunk's last line.
            rows = _rows(source, chain(lines.copy(), _kept(rest, lines)), separator, line, width, len(lines))
            yield Chunk(list(rows))
        line += len(lines)


def _take(lines: Iterator[str], n_lines: int, n_characters: int) -> list[str]:
    taken = []
    for line in islice(lines, n_lines):
        taken.append(line)
        if (n_characters := n_characters - len(line)) < 0:
            break
    return taken


def _kept(lines: Iterator[str], kept: list[str]) -> Iterator[str]:
    for line in lines:
        kept.append(line)
        yield line


def _columns(lines: list[str], separator: str, width: int) -> list[pa.Array] | None:
    """The columns, if each line is one row of `width` cells that `_reader` would split in the same way."""
    # The empty line at the end is a row of its own, unless a quote is still open.
    text = "".join([*lines, "\r\n" if lines[-1].endswith(("\n", "\r")) else "\n\n"])
    has_quotes, names = '"' in text, list(map(str, range(width)))
    if (
        not "\0" < separator < "\x7f"
        or text.startswith("\ufeff")
        or (separator == WHITESPACE and "\t" in text)
        or (has_quotes and '\\"' in text)
    ):
        return None
    content = text.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines) + 1:
        return None
    columns = [column.chunk(0)[:-1] for column in table.combine_chunks().columns]
    if separator == WHITESPACE and any(column.null_count for column in columns):
        return None
    if max(map(len, lines)) > (limit := csv.field_size_limit()) and any(
        pc.any(pc.greater(pc.binary_length(column), limit)).as_py() for column in columns
    ):
        return None
    if " " in text and any(pc.any(pc.starts_with(column, " ")).as_py() for column in columns):
        # Arrow does not look for a quote after spaces.
        if has_quotes:
            return None
        columns = [pc.ascii_ltrim(column, " ") for column in columns]
        return [pc.if_else(pc.equal(column, ""), None, column) for column in columns]
    return columns


def _guess_separator(head: list[str], expected: Sequence[Name]) -> str:
    """The separator that gives rows of one length and well-split cells. One column gets a tab."""
    if head and normalise_name(head[0].strip().strip('"')) in map(normalise_name, expected):
        return "\t"
    scores = [_separator_score(head, separator) - 0.001 * rank for rank, separator in enumerate(_SEPARATORS)]
    return _SEPARATORS[scores.index(max(scores))]


def _separator_score(head: list[str], separator: str) -> float:
    rows: list[list[str]] = []
    try:
        rows.extend(_reader(head, separator))
    except csv.Error:
        rows = rows or [[]]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if widths.total() < len(rows) / 3 or not widths:
        return 0
    width, count = widths.most_common(1)[0]
    cells = [clean(cell) for row in rows if len(row) == width for cell in row[:30]]
    n_badly_split = sum(bool(_BADLY_SPLIT.search(cell)) and any_number(cell) is None for cell in cells)
    share_split = widths.total() / len(rows)
    return (
        (count / len(rows) + share_split) / 2
        + 0.5 * (1 - n_badly_split / len(cells))
        - 0.05 * (separator == WHITESPACE)
    )


def _reader(lines: Iterable[str], separator: str) -> Any:
    if separator == WHITESPACE:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    lines = (_doubled_quotes(line, separator) if '\\"' in line else line for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _doubled_quotes(line: str, separator: str) -> str:
    """A line in which a backslash escapes quotes, as in R's and Spark's files, with them doubled instead.

    The csv module's own `escapechar` would also drop the backslashes of a path.
    """

    def is_well_formed(text: str) -> bool:
        cell = rf'(?: *+"(?:[^"]|"")*+"|[^"{re.escape(separator)}]*+)'
        return re.fullmatch(rf"{cell}(?:{re.escape(separator)}{cell})*+\s*+", text) is not None

    doubled = re.sub(r'\\(["\\])', lambda escape: '""' if escape[1] == '"' else "\\", line)
    return doubled if not is_well_formed(line) and is_well_formed(doubled) else line


def _rows(
    source: str,
    lines: Iterable[str],
    separator: str,
    first: int = 1,
    width: int = 0,
    n_lines: float = math.inf,
) -> Iterator[Row]:
    """The rows that start within `n_lines`. The first line has the number `first`."""
    reader, line = _reader(lines, separator), first
    try:
        while reader.line_num < n_lines and (cells := next(reader, None)) is not None:
            if (n_spanned := first + reader.line_num - line) == 1:
                width = len(cells) or width
            elif _has_unclosed_quote(cells, separator, n_spanned, width):
                raise InputError(f'{source}, line {line}: a quote (") opens here and is not closed')
            yield line, cells
            line += n_spanned
    except csv.Error as error:
        raise InputError(
            f'{source}, line {line}: a quote (") is not closed, '
            f"or a cell is longer than the limit of {csv.field_size_limit():,} characters"
        ) from error


def _has_unclosed_quote(cells: list[str], separator: str, n_lines: int, width: int) -> bool:
    """Whether a record of several lines is really several rows, run together by a stray quote."""
    inner = sum(cell.count(separator) for cell in cells)
    if width < 2 or separator == WHITESPACE or inner < width - 1:
        return False
    ends_open = cells[-1].endswith(("\n", "\r"))
    is_whole_rows = inner + len(cells) - 1 == n_lines * (width - 1)
    return len(cells) < width or (is_whole_rows and (width > 3 or n_lines > 3 or ends_open))
