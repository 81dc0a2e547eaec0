"""Reading ARFF files, and KEEL's .dat files, which are a dialect of ARFF.

SciPy's reader knows neither text, sparse rows nor weights, and liac-arff knows no dates and no KEEL.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from boxopt.errors import InputError
from boxopt.features import ColumnReading, Reading
from boxopt.tables.cells import plain_number
from boxopt.tables.table import (
    Batch,
    ColumnType,
    Table,
    batch_rows,
    check_width,
    listed,
    quoted,
    unique_names,
)

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s++({_QUOTED}|[^\s{{]+)\s*+(.*)", re.I)
_CELL = re.compile(rf"(?:^|,)\s*+((?:\d++\s++)?(?:{_QUOTED})(?=\s*+(?:,|$))|[^,]*+)\s*+")
# A % outside quotes starts a comment. KEEL's files also have it in names and in cells such as 5%.
_HEADER_COMMENT = re.compile(rf"(?<![^\s,{{])(?:{_QUOTED})|(?<![^\s'\"}}])(%)")
_ROW_COMMENT = re.compile(rf"{_HEADER_COMMENT.pattern}|(%)(?![^\s,%]*+\s*+,|\s*+$)")
_WEIGHT = re.compile(r"(?<=[\s,}])\{([^{},]*+)\}$")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_NO_VALUE = {"?", "<null>", ""}
# Java's letters for the parts of a date, by the letter or by its whole run.
_DATE_PARTS = {"y": "%Y", "yy": "%y", "M": "%B", "MM": "%m", "MMM": "%b", "d": "%d", "H": "%H", "h": "%I"}
_DATE_PARTS |= {"m": "%M", "s": "%S", "S": "%f", "a": "%p", "E": "%a", "EEEE": "%A", "D": "%j"}
_DATE_PARTS |= {"z": "%Z", "Z": "%z", "X": "%z"}


def is_arff(lines: Iterator[str]) -> bool:
    first = next(filter(lambda text: text and not text.startswith("%"), map(str.strip, lines)), "")
    return re.match(r"@(relation|attribute)\s", first, re.I) is not None


def read_arff(table: Table, read_lines: Callable[[], Iterator[str]]) -> None:
    source, names = table.source, list[str]()
    defaults: list[str | None] = []  # The value of each attribute where a sparse row omits it.
    levels: dict[int, list[str | None]] = {}
    roles: dict[str, list[str]] = {}
    for data_line, text in _statements(read_lines()):
        if attribute := _ATTRIBUTE.match(text):
            at = len(names)
            names.append(_unquoted(attribute[1]))
            check_width(source, len(names))
            table.declared[at] = _column_type(f"{source}, line {data_line}", names[at], attribute[2])
            if attribute[2].startswith("{"):
                listing = attribute[2][1:].rsplit("}", 1)[0]
                # KEEL does not quote a value that has spaces, even if it is the only one.
                levels[at] = list(dict.fromkeys(map(_value, [*_split(listing), *_CELL.findall(listing)])))
            defaults.append(levels.get(at, ["0" if table.declared[at].kind == "number" else None])[0])
        elif role := re.match(r"@(input|output)s?\s+(.+)", text, re.I):
            roles.setdefault(role[1].lower(), []).extend(map(_unquoted, _CELL.findall(role[2])))
        elif text.lower().startswith("@data") and names:
            break
    else:
        raise InputError(f"{source} starts like an ARFF or KEEL file, but lacks @attribute lines or @data")

    def batches() -> Iterator[Batch]:
        rows = ((line, text) for line, text in _statements(read_lines()) if line > data_line)
        for first in rows:
            chunk = [first, *islice(rows, batch_rows(len(names), len(first[1])) - 1)]
            read = ((line, *_row(f"{source}, line {line}", text, defaults)) for line, text in chunk)
            lines, cells, weights = zip(*read, strict=True)
            columns = list(np.array(cells, dtype=object).T)
            batch = Batch(lines, columns, None if set(weights) == {1} else np.array(weights))
            for at, declared in levels.items():
                _check_levels(table, batch, at, declared)
            yield batch

    table.names, table.batches = unique_names(names, table.note), batches
    outputs, inputs = roles.get("output", []), set(roles.get("input", []))
    table.declared_target = outputs[0] if len(outputs) == 1 and outputs[0] in names else None
    # Some of KEEL's own files misspell an input, and so say nothing reliable about the rest.
    if strange := inputs - set(names):
        table.note(f"@inputs was ignored, since it names {quoted(min(strange))}, which is no attribute.")
    elif inputs:
        table.declared_unused = frozenset(at for at, name in enumerate(names) if name not in inputs)


def _check_levels(table: Table, batch: Batch, at: int, levels: list[str | None]) -> None:
    if strange := set(cells := batch.columns[at]).difference(levels, [None]):
        row = next(row for row, cell in enumerate(cells) if cell in strange)
        raise InputError(
            f"{table.location(at, batch.lines[row])}: {quoted(cells[row])} is not among the values that "
            f"its @attribute line declares ({listed(levels)}); correct it, or add it there"
        )


def _column_type(location: str, name: str, declaration: str) -> ColumnType:
    word = re.split(r"[\s\[]", declaration, maxsplit=1)[0].lower()
    if declaration.startswith("{") or word == "string":
        return ColumnType("category", is_declared=True)
    if word == "relational":
        raise InputError(f"{location}: {name!r} is a relational attribute; save the data as one flat table")
    if word != "date":
        return ColumnType("number", is_declared=True)
    written = _unquoted(declaration[len(word) :])
    try:
        pattern = re.sub(r"'([^']*)'|([A-Za-z])\2*|%", _date_part, written)
        Reading(date_formats={name: pattern} if pattern else {})
    except (KeyError, InputError):
        raise InputError(
            f"{location}: boxopt cannot read the date format {quoted(written)}; use yyyy-MM-dd"
        ) from None
    return ColumnType("date", is_declared=True, reading=ColumnReading(date_format=pattern or None))


def _date_part(part: re.Match[str]) -> str:
    if part[2] is None:
        return (part[1] or part[0][0]).replace("%", "%%")
    return "%m" if part[0] == "M" else _DATE_PARTS.get(part[0]) or _DATE_PARTS[part[2]]


def _statements(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    for line, text in enumerate(lines, start=1):
        if "%" in text:
            comment = _HEADER_COMMENT if text.lstrip().startswith("@") else _ROW_COMMENT
            text = text[: next((found.start() for found in comment.finditer(text) if found.lastindex), None)]
        if text := text.strip():
            yield line, text


def _row(location: str, text: str, defaults: list[str | None]) -> tuple[list[str | None], float]:
    weight: float | None = 1.0
    if text.endswith("}") and (found := _WEIGHT.search(text)):
        text, weight = text[: found.start()].rstrip().removesuffix(",").rstrip(), plain_number(found[1])
    if weight is None or not 0 <= weight < math.inf:
        raise InputError(f"{location}: a row's weight, in braces, must be a finite number of 0 or more")
    if text.startswith("{") and text.endswith("}"):
        return _sparse_cells(location, text[1:-1], defaults), weight
    cells = _split(text)
    if len(cells) != len(defaults):
        raise InputError(
            f"{location} has {len(cells)} values, but the file declares {len(defaults)} attributes"
        )
    return list(map(_value, cells)), weight


def _split(text: str) -> list[str]:
    """Values are separated by commas, or else by spaces."""
    cells = _CELL.findall(text) if "'" in text or '"' in text else text.split(",")
    return re.findall(rf"{_QUOTED}|\S+", text) if len(cells) == 1 else cells


def _sparse_cells(location: str, text: str, defaults: list[str | None]) -> list[str | None]:
    cells = defaults.copy()
    for entry in filter(None, _CELL.findall(text)):
        parts = re.fullmatch(r"(\d{1,9})\s++(.+)", entry)
        if parts is None or int(parts[1]) >= len(cells):
            raise InputError(
                f"{location}: {quoted(entry)} is not an attribute's number followed by its value"
            )
        cells[int(parts[1])] = _value(parts[2])
    return cells


def _value(text: str) -> str | None:
    return None if text.strip() in _NO_VALUE else _unquoted(text)


def _unquoted(text: str) -> str:
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return re.sub(r"""\\(['"\\%nrt])""", lambda escape: _ESCAPES.get(escape[1], escape[1]), text[1:-1])
    return text
