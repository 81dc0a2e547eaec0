"""Splitting delimited text, such as CSV and TSV, into cells.

`pyarrow.csv` splits the file a block of lines at a time. It takes only rows of one length and quotes that
start a cell. So the csv module splits the head, and any block that is less regular or that has an error.
"""

from __future__ import annotations

import codecs
import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from statistics import median_high
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from boxopt.errors import InputError
from boxopt.features import Flags, Name, normalise_name
from boxopt.tables.cells import MISSING_TEXT, any_number, clean
from boxopt.tables.layout import Chunk, Row, find_body, is_text
from boxopt.tables.table import WHITESPACE, Batch, FileStyle, PlainMarks, Table, batch_rows, map_ahead

# Gives the text from its start in UTF-8, as whole lines of about so many bytes at a time.
ReadBlocks = Callable[..., Iterator[bytes]]

# In order of preference: a comma or a space is more often part of a cell than a tab is.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.I)
_BADLY_SPLIT = re.compile(r'[\t;|,"]|^\d+ +-?\d+$')
_SAMPLE_LINES, _SAMPLE_BLOCKS = 200, 5
_PIECE_LINES = 1000


def read_delimited(table: Table, read_blocks: ReadBlocks, style: FileStyle, expected: Sequence[Name]) -> None:
    source, lines = table.source, lines_of(islice(read_blocks(), _SAMPLE_BLOCKS))
    head = list(islice(filter(str.strip, lines), _SAMPLE_LINES)) or ["\n"]
    declared = _SEPARATOR_LINE.fullmatch(head[0])
    if re.match(r'\s*(\{\s*("|$)|\[\s*([{\[]|$)|<(\?xml|!doctype|html|table))', head[0], re.I):
        raise InputError(f"{source} holds JSON, XML or HTML rather than a table; save it as CSV")
    separator = style.separator or (declared[1] if declared else _guess_separator(head, expected))
    table.separator = separator

    def read_rows() -> Iterator[Row]:
        rows = _rows(source, lines_of(read_blocks()), separator)
        return islice((row for row in rows if any(row[1])), 1, None) if declared else rows

    body = find_body(table, read_rows, style, expected)
    row_bytes = median_high(map(len, head))
    size = row_bytes * batch_rows(body.usual_width, row_bytes)

    def batches(plain: PlainMarks) -> Iterator[Batch]:
        blocks = (
            (block, n_lines, {body.left + at: mark for at, mark in plain.items()})
            for block, n_lines in _from_line(read_blocks(size), body.first_line, body.usual_width)
        )
        return body.batches(_chunks(source, blocks, separator, body.first_line, body.usual_width))

    def rows_on(lines: Any) -> Iterator[Row]:
        first = 1
        for block in read_blocks(1 << 20):
            starts = np.append(0, np.flatnonzero(line_ends(block)[:-1]) + 1)
            for line in lines[(lines >= first) & (lines < first + len(starts))]:
                (stream := io.BytesIO(block)).seek(starts[line - first])
                yield line, next(_reader(io.TextIOWrapper(stream, "utf-8", newline=""), separator))
            first += len(starts)

    table.batches, table.quick_batches = lambda: batches({}), batches
    table.batch_on = lambda lines: body.batch(rows_on(lines))


def lines_of(blocks: Iterable[bytes]) -> Iterator[str]:
    return chain.from_iterable(map(bytes.decode, block.splitlines(keepends=True)) for block in blocks)


def _from_line(blocks: Iterator[bytes], first: int, width: int) -> Iterator[tuple[bytes, int]]:
    """The blocks from line `first` on, and the number of lines in each, which is at most two batches."""
    n_above, size = first - 1, batch_rows(width)
    for block in blocks:
        n_lines = 1 + int(np.count_nonzero(line_ends(block)[:-1]))
        if not n_above and n_lines <= 2 * size:
            yield block, n_lines
            continue
        lines, n_above = block.splitlines(keepends=True)[n_above:], max(0, n_above - n_lines)
        for start in range(0, len(lines), 2 * size):
            yield b"".join(part := lines[start : start + 2 * size]), len(part)


def line_ends(block: bytes) -> Flags:
    """Which bytes end a line of any kind. `bytes.count` is several times slower."""
    codes = np.frombuffer(block, np.uint8)
    is_end = codes == ord("\n")
    if b"\r" in block:
        is_end[:-1] |= (codes[:-1] == ord("\r")) & ~is_end[1:]
        is_end[-1] |= block.endswith(b"\r")
    return is_end


def _chunks(
    source: str, blocks: Iterator[tuple[bytes, int, PlainMarks]], separator: str, line: int, width: int
) -> Iterator[Chunk]:
    """The rows of blocks that start on this line, where most rows have `width` cells."""
    split = map_ahead(lambda block: (*block[:2], _columns(separator, width, *block)), blocks)
    end = line

    def running_on(block: bytes) -> Iterator[str]:
        """A quoted cell may run on into the next block."""
        nonlocal end
        yield from lines_of([block])
        for later, n_lines, _ in split:
            end += n_lines
            yield from lines_of([later])

    for block, n_lines, whole in split:
        end = line + n_lines
        rows = _rows(source, running_on(block), separator, line, width, lambda: end)  # noqa: B023
        if whole:
            starts, columns = whole
            lines = range(line, end) if len(starts) == n_lines else (line + starts).tolist()
            yield Chunk(rows, lines, columns)
        while not whole and (chunk := list(islice(rows, 2 * batch_rows(width)))):
            yield Chunk(chunk)
        line = end


def _columns(
    separator: str, width: int, block: bytes, n_lines: int, numbers: PlainMarks
) -> tuple[Any, list[pa.Array]] | None:
    """Each row's line, from 0, and the columns, if `_reader` would give the same rows of `width` cells.

    The columns at `numbers` are converted, if all of them can be.
    """
    has_quotes, names = b'"' in block, list(map(str, range(width)))
    if (
        not "\0" < separator < "\x7f"
        or len(block) + 1 < n_lines * width
        or block.startswith(codecs.BOM_UTF8)
        or (separator == WHITESPACE and b"\t" in block)
        or (has_quotes and b"\\" in block and b'\\"' in block)
    ):
        return None
    # Arrow would read a hexadecimal code as a number.
    if "" in numbers.values() and any(x in block and b"0" + x in block for x in (b"x", b"X")):
        numbers = {}
    mark = max(numbers.values(), default="") or "."
    kinds = {str(at): "float64" if each else "int64" for at, each in numbers.items() if each in ("", mark)}
    # An empty line at the end is a row of its own, unless a quote is still open.
    content = block + b"\r\n" * (1 if block.endswith((b"\n", b"\r")) else 2) if has_quotes else block
    # Arrow converts numbers faster in pieces that stay in the processor's cache.
    size = len(content) // (1 + n_lines // _PIECE_LINES if numbers and not has_quotes else 1)
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=size + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, "string") | kinds,
                decimal_point=mark,
                null_values=list(MISSING_TEXT) if kinds else [""],
                strings_can_be_null=not kinds,
            ),
        )
    except pa.ArrowInvalid:
        return _columns(separator, width, block, n_lines, {}) if numbers else None
    columns = [column.chunk(0) for column in table.combine_chunks().columns]
    if kinds:
        columns = [_empty_as_null(column) if is_text(column) else column for column in columns]
    if has_quotes and columns[-1][-1].is_valid:
        return None
    columns = [column[: len(table) - has_quotes] for column in columns]
    starts, texts = np.arange(len(columns[0])), list(filter(is_text, columns))
    if len(starts) < n_lines:
        n_breaks, n_separators = (
            sum(pc.count_substring(column, sign).fill_null(0).to_numpy() for column in texts)
            for sign in ("\n", separator)
        )
        # So many separators in a row of several lines suggest a stray quote.
        if len(starts) + np.sum(n_breaks) != n_lines or np.any((n_breaks > 0) & (n_separators >= width - 1)):
            return None
        starts += np.cumsum(n_breaks) - n_breaks
    if separator == WHITESPACE and any(column.null_count for column in columns):
        return _columns(separator, width, block, n_lines, {}) if numbers else None
    if texts and (pc.max(pc.binary_length(pa.chunked_array(texts))).as_py() or 0) > csv.field_size_limit():
        return None
    if b" " in block and any(pc.starts_with(column, " ").true_count for column in texts):
        # Arrow does not look for a quote after spaces.
        if has_quotes:
            return None
        columns = [_empty_as_null(pc.ascii_ltrim(each, " ")) if is_text(each) else each for each in columns]
    return starts, columns


def _empty_as_null(column: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(column, ""), None, column)


def _guess_separator(head: list[str], expected: Sequence[Name]) -> str:
    """The separator that gives rows of one length and well-split cells. One column gets a tab."""
    if normalise_name(head[0].strip().strip('"')) in map(normalise_name, expected):
        return "\t"
    scores = [_separator_score(head, separator) - 0.001 * rank for rank, separator in enumerate(_SEPARATORS)]
    return _SEPARATORS[scores.index(max(scores))]


def _separator_score(head: list[str], separator: str) -> float:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(_reader(head, separator))
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if widths.total() < len(rows) / 3 or not widths:
        return 0
    width, count = widths.most_common(1)[0]
    cells = [clean(cell) for row in rows if len(row) == width for cell in row[:30]]
    n_badly_split = sum(bool(_BADLY_SPLIT.search(cell)) and any_number(cell) is None for cell in cells)
    evenness, neatness = (count + widths.total()) / len(rows), 1 - n_badly_split / len(cells)
    return (evenness + neatness) / 2 - 0.05 * (separator == WHITESPACE)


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
    end: Callable[[], float] = lambda: math.inf,
) -> Iterator[Row]:
    """The rows that start before line `end()`. The first line has the number `first`."""
    reader, line = _reader(lines, separator), first
    try:
        while line < end() and (cells := next(reader, None)) is not None:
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
