"""Reading delimited text, such as CSV and TSV, in its encoding.

Rows are split by the csv module. `pd.read_csv` pads a short row in silence and does not say on which line a
row starts, and our messages need both. It is quicker only if it types the columns itself, which loses the
cells that `predict` writes back; as text, it takes nearly twice as long.
"""

from __future__ import annotations

import codecs
import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any

from boxopt.errors import InputError
from boxopt.features import Name, normalise_name
from boxopt.tables.cells import any_number, clean
from boxopt.tables.layout import Row, find_table
from boxopt.tables.table import WHITESPACE, FileStyle, Table

OpenBytes = Callable[[], IO[bytes]]

_BYTE_ORDER_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8-sig",
}
_LEGACY = ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp850", "mac_roman"]
_LEGACY += ["koi8_r", "cp932", "cp949", "gb18030", "big5"]
# In Western text, letters beyond ASCII come in short runs, and symbols do not occur inside words.
_NOT_WESTERN = re.compile(r"[^\x00-\x7f]{4}|[A-Za-z][¡-¬®-±³¶¸-¿ƒ„†‡ˆ‰‹›˜][a-z]|[a-z][ŽŠŸŒ][a-z]|\ufffd")


def detect_encoding(source: str, open_bytes: OpenBytes, notes: list[str]) -> str:
    """The encoding of a small file, or of part of a large one. If it is a guess, a note says so."""
    with open_bytes() as stream:
        block = stream.read(4096)
        for mark, encoding in _BYTE_ORDER_MARKS.items():
            if block.startswith(mark):
                return encoding
        even, odd = block[::2].count(0), block[1::2].count(0)
        if max(even, odd) > max(len(block) / 8, 8 * min(even, odd)):
            return "utf-16-be" if even > odd else "utf-16-le"
        if len(re.findall(rb"[\x01-\x08\x0e-\x19]", block)) > len(block) / 50 or set(block) == {0}:
            raise InputError(
                f"{source} is not a table that boxopt reads (CSV, TSV, Excel, Parquet, KEEL or ARFF)"
            )
        block += stream.read()
    # A few bad bytes among many good characters mean damaged UTF-8, which is refused when it is read.
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(block)
    n_bad = text.count("\ufffd") - block.count("\ufffd".encode())
    if block.isascii() or len(text) - len(text.encode("ascii", "ignore")) > 5 * n_bad:
        return "utf-8"
    encoding = _guess_legacy(block)
    notes.append(
        f"{source} is not UTF-8 and was read as {encoding}; if its text looks wrong, pass --encoding."
    )
    return encoding


def _guess_legacy(block: bytes) -> str:
    # Numbers and repeated cells mislead chardet.
    cells = dict.fromkeys(cell for cell in re.split(rb"[,;\t\r\n]", block) if not cell.isascii())
    sample = b" ".join(cells)[:20_000]
    # It also misjudges a few accents or symbols, such as Genève or £5, in the commonest legacy encoding.
    if not _NOT_WESTERN.search(sample.decode("cp1252", "replace")):
        return "cp1252"
    import chardet

    guess = chardet.detect(sample, include_encodings=_LEGACY, compat_names=False, no_match_encoding=None)
    return guess["encoding"] or "latin-1"


ReadLines = Callable[[], Iterator[str]]

# In order of preference: a comma or a space is more often part of a cell than a tab is.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.I)
_BADLY_SPLIT = re.compile(r'[\t;|,"]|^\d+ +-?\d+$')
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 200_000


def read_delimited(source: str, read_lines: ReadLines, style: FileStyle, expected: Sequence[Name]) -> Table:
    head = _head(read_lines())
    declared = _SEPARATOR_LINE.fullmatch(head[0]) if head else None
    if head and re.match(r'\s*(\{\s*("|$)|\[\s*([{\[]|$)|<(\?xml|!doctype|html|table))', head[0], re.I):
        raise InputError(f"{source} holds JSON, XML or HTML rather than a table; save it as CSV")
    separator = style.separator or (declared[1] if declared else _guess_separator(head, expected))
    return find_table(
        source, lambda: _rows(source, read_lines(), separator, bool(declared)), style, expected, separator
    )


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in islice(filter(str.strip, lines), _SAMPLE_LINES):
        head.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS and len(head) > 4:
            break
    return head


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


def _rows(source: str, lines: Iterator[str], separator: str, has_separator_line: bool) -> Iterator[Row]:
    reader = _reader(lines, separator)
    line, width = 1, 0
    try:
        for cells in reader:
            if has_separator_line and any(cells):
                has_separator_line = False
            elif reader.line_num == line:
                width = len(cells) or width
                yield line, cells
            elif _has_unclosed_quote(cells, separator, reader.line_num - line + 1, width):
                raise InputError(f'{source}, line {line}: a quote (") opens here and is not closed')
            else:
                yield line, cells
            line = reader.line_num + 1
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
